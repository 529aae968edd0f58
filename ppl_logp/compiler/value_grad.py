"""A log density and its gradient, as one native function of a flat vector."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.compiler.arguments import as_point, checked_options, with_root_inputs
from ppl_logp.compiler.executable import Executable
from ppl_logp.compiler.native.workspace import Workspace
from ppl_logp.compiler.pipeline import Provenance, compile_logp
from ppl_logp.compiler.reference import Reference, reference_gradient
from ppl_logp.compiler.tensor.node import Shape

__all__ = ["ValueGradFunction"]


class ValueGradFunction:
    """`f(q)` gives the log density and its gradient. `q` holds the variables, flattened, one after another.

    The data is that of the moment when it was made. Where the density is not finite the gradient means
    nothing. Threads may share one function.
    """

    def __init__(
        self,
        logp: Variable,
        variables: Sequence[Variable],
        shapes: Sequence[Shape],
        *,
        exclude: str | Iterable[str] = (),
        backend: str = "llvm",
    ):
        excluded = checked_options(backend, exclude)
        if logp.type.ndim:
            raise ValueError(f"The log density must be a scalar, but {logp} has {logp.type.ndim} axes.")
        variables, [logp] = with_root_inputs(variables, [logp])
        self._shapes = [tuple(map(int, shape)) for shape in shapes]
        ends = list(itertools.accumulate(map(math.prod, self._shapes), initial=0))
        self._spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self.ndim: int = ends[-1]
        self._idle: list[_Caller] = []
        self._reference: Reference | None = None
        if backend == "pytensor":
            self._reference = Reference(variables, [logp, *reference_gradient(logp, variables)])
            self._provenance = Provenance({}, ["PyTensor's own Ops and gradient, one at a time, in NumPy."])
        else:
            self._executable, self._provenance = compile_logp(logp, variables, self._shapes, excluded)

    def __call__(self, q: Any) -> tuple[float, np.ndarray]:
        if type(q) is not np.ndarray or q.shape != (self.ndim,) or q.dtype.char != "d":
            q = as_point(q, self.ndim)
        try:
            caller = self._idle.pop()
        except IndexError:
            if self._reference:
                return self._call_reference(self._reference, q)
            caller = _Caller(self._executable, self.ndim)
        caller.q[...] = q
        logp = caller.call(*caller.arguments)
        if logp != logp:
            caller.workspace.raise_if_failed()
        result = logp, caller.gradient.copy()
        self._idle.append(caller)
        return result

    def _call_reference(self, reference: Reference, q: np.ndarray) -> tuple[float, np.ndarray]:
        logp, *shares = reference(
            *[q[span].reshape(n) for span, n in zip(self._spans, self._shapes, strict=True)]
        )
        return float(logp), np.concatenate([np.empty(0), *map(np.ravel, shares)])

    def explain(self) -> str:
        """The rewrites that fired, what was done once, the loops and their widths, and any fallback."""
        return "\n".join([*self._provenance.notes, *([] if self._reference else self._executable.describe())])

    def is_current(self) -> bool:
        """Whether every shared variable still holds the array that it held when this was compiled."""
        return self._provenance.is_current()

    @property
    def _native(self) -> Executable:
        if self._reference:
            raise ValueError("The 'pytensor' back end has no native function.")
        return self._executable

    @property
    def address(self) -> int:
        """The address of `double f(const double *q, double *gradient, void *workspace)`."""
        return self._native.code.address

    @property
    def cost(self) -> float:
        """Processor cycles for one call, counted rather than timed."""
        return self._native.cost

    def new_workspace(self, threads: int = 1) -> Workspace:
        """Memory for one caller of the native function at a time. Long loops are shared by `threads`."""
        return self._native.new_workspace(threads)


class _Caller:
    """Arrays at fixed addresses: copying a point is quicker than asking NumPy where it lies."""

    __slots__ = ("arguments", "call", "gradient", "q", "workspace")

    def __init__(self, executable: Executable, ndim: int):
        self.workspace, self.call = executable.new_workspace(), executable.code.call
        self.q, self.gradient = np.empty(ndim), np.empty(ndim)
        addresses = (self.q.ctypes.data, self.gradient.ctypes.data, self.workspace.address)
        self.arguments = tuple(map(ctypes.c_void_p, addresses))
