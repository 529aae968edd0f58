"""A log density and its gradient, as one native function of a flat vector."""

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.compiler.arguments import checked_options, with_root_inputs
from ppl_logp.compiler.native.executable import Executable, NativeFunction, Workspace
from ppl_logp.compiler.pipeline import Latents, Provenance, compile_logp
from ppl_logp.compiler.reference import Reference, reference_gradient
from ppl_logp.compiler.tensor.node import Shape


class DensityFunction:
    """A function of a log density at the point `q`, which holds its variables, flattened, one after another.

    The data is that of the moment when it was made. Threads may share one function.
    """

    _provenance: Provenance
    _originals_are_current: Callable[[], bool] | None = None

    def __init__(self, logp: Variable, shapes: Sequence[Shape]):
        if logp.type.ndim:
            raise ValueError(f"The log density must be a scalar, but {logp} has {logp.type.ndim} axes.")
        self._shapes = [tuple(map(int, shape)) for shape in shapes]
        self.ndim: int = sum(map(math.prod, self._shapes))

    def is_current(self) -> bool:
        """Whether every shared variable still holds the array that it held when this was compiled."""
        return (self._originals_are_current or self._provenance.is_current)()

    def watch(self, originals_are_current: Callable[[], bool]) -> None:
        """Where the graph's shared variables are copies, make `is_current` answer for their originals."""
        self._originals_are_current = originals_are_current

    def _as_point(self, q: Any) -> np.ndarray:
        point = np.asarray(q)
        if point.dtype.kind not in "biuf":
            raise TypeError(f"q must hold real numbers, not {point.dtype}.")
        if point.shape != (self.ndim,):
            raise ValueError(f"q must have shape ({self.ndim},), but has shape {point.shape}.")
        return point.astype(np.float64)

    def _split(self, q: np.ndarray) -> list[np.ndarray]:
        """A view of each variable."""
        parts = np.split(q, np.cumsum([math.prod(shape) for shape in self._shapes], dtype=int))
        return list(map(np.reshape, parts, self._shapes))


class ValueGradFunction(DensityFunction):
    """`f(q)` gives the log density and its gradient, which means nothing where the density is not finite."""

    _learned: Sequence[np.ndarray] = ()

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
        super().__init__(logp, shapes)
        variables, [logp] = with_root_inputs(variables, [logp])
        self._idle: list[_Caller] = []
        self._reference: Reference | None = None
        if backend == "pytensor":
            self._reference = Reference(variables, [logp, *reference_gradient(logp, variables)])
            self._provenance = Provenance({}, ["PyTensor's own Ops and gradient, one at a time, in NumPy."])
        else:
            self._executable, self._provenance, self._latents = compile_logp(
                logp, variables, self._shapes, excluded
            )

    def __call__(self, q: Any) -> tuple[float, np.ndarray]:
        if type(q) is not np.ndarray or q.shape != (self.ndim,) or q.dtype.char != "d":
            q = self._as_point(q)
        try:
            caller = self._idle.pop()
        except IndexError:
            if self._reference:
                value, *shares = self._reference(*self._split(q))
                return float(value), np.concatenate([np.empty(0), *map(np.ravel, shares)])
            caller = _Caller(self.bound())
        caller.q[...] = q
        logp = caller.call(*caller.arguments)
        if logp != logp:
            caller.workspace.raise_if_failed()
        result = logp, caller.gradient.copy()
        self._idle.append(caller)
        return result

    def explain(self) -> str:
        """The rewrites that fired, what was done once, the loops and their widths, and any fallback."""
        return "\n".join([*self._notes(), *([] if self._reference else self._executable.describe())])

    def _notes(self) -> list[str]:
        return self._provenance.notes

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
        return self.bound().new_workspace(threads)

    def bound(self) -> NativeFunction:
        """Its native code, with the data that it has been given."""
        return NativeFunction(self.ndim, self._native, self._learned)


def latents_of(function: ValueGradFunction) -> Latents:
    return function._latents


def notes_of(function: ValueGradFunction) -> list[str]:
    """What `explain` says of the stages that know no back end."""
    return function._notes()


class _Caller:
    """Arrays at fixed addresses: copying a point is quicker than asking NumPy where it lies."""

    __slots__ = ("arguments", "call", "gradient", "q", "workspace")

    def __init__(self, function: NativeFunction):
        self.workspace, self.call = function.new_workspace(), function.executable.code.call
        self.q, self.gradient = np.empty(function.size), np.empty(function.size)
        addresses = (self.q.ctypes.data, self.gradient.ctypes.data, self.workspace.address)
        self.arguments = tuple(map(ctypes.c_void_p, addresses))
