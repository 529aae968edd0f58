"""Any PyTensor graph as a callable."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable

from ppl_logp.compiler.arguments import checked_options, with_root_inputs
from ppl_logp.compiler.arrays import ArrayFunction, LastSteps
from ppl_logp.compiler.lowering import NeedsValuesError
from ppl_logp.compiler.lowering.scope import is_real
from ppl_logp.compiler.pipeline import Provenance, compile_graph
from ppl_logp.compiler.reference import Reference
from ppl_logp.compiler.tensor.node import DTYPES, kind_of, placeholder
from ppl_logp.compiler.tensor.views import constant

_MAX_VERSIONS = 16
"""Each version holds its own prepared data, so calls with ever new shapes must not keep them all."""
_NEXT_CALL = "Not compiled yet: the code depends on the shapes of {}, which the first call gives."


def function(
    inputs: Sequence[Variable], outputs: Any, *, exclude: str | Iterable[str] = (), backend: str = "llvm"
) -> Function:
    """Compile the PyTensor graph from `inputs` to `outputs`. One output gives an array, and a list a list.

    `exclude` turns off rewrites, by the name of a rule or a phase. `backend="pytensor"` runs the graph as it
    was written, in NumPy. Results are float64, int64 or boolean.
    """
    return Function(inputs, outputs, checked_options(backend, exclude), backend)


def batched_function(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Function:
    """As `function`, applied to each row of arguments that have one more axis, at the front."""
    return Function(inputs, list(outputs), frozenset(), "llvm", batched=True)


class _Version(NamedTuple):
    """A function's code for one set of shapes, and of the values of the inputs that it is not passed."""

    native: ArrayFunction
    last_steps: LastSteps
    provenance: Provenance
    passed: list[int]

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.last_steps(self.native([arrays[k] for k in self.passed]))


class Function:
    """A graph that is compiled for the shapes of its arguments when it is called. Threads may share it."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Any,
        exclude: frozenset[str],
        backend: str,
        batched: bool = False,
    ):
        if isinstance(inputs, Variable):
            raise TypeError(f"inputs must be a list of variables: write [{inputs}].")
        for position, x in enumerate(inputs := list(inputs)):
            if not isinstance(x, Variable) or isinstance(x, Constant) or not is_real(x):
                raise TypeError(f"The input {x} is not a symbolic array of real numbers.")
            if x in inputs[:position]:
                raise ValueError(f"The input {x} is listed twice.")
        self._is_list = isinstance(outputs, list | tuple)
        listed = outputs if self._is_list else [outputs]
        listed = [x if isinstance(x, Variable) else pt.as_tensor(x) for x in listed]
        self.inputs, self.outputs = with_root_inputs(inputs, listed)
        self.exclude, self.batched = exclude, batched
        self._dtypes = [DTYPES[kind_of(x.type.dtype)] for x in self.inputs]
        self._reference = Reference(self.inputs, self.outputs) if backend == "pytensor" else None
        self._decisive: frozenset[int] = frozenset()
        """The inputs whose values decide a shape, and so need new code when they change."""
        self._versions: dict[tuple[Any, ...], _Version] = {}
        self._latest: _Version | None = None

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self.inputs):
            raise TypeError(f"Expected a value for each of {self.inputs}, but got {len(args)}.")
        arrays = list(map(_as_argument, args, self._dtypes, self.inputs))
        results = self._reference(*arrays) if self._reference else self._version(arrays).run(arrays)
        return results if self._is_list else results[0]

    def explain(self) -> str:
        """The rewrites that fired, what was done once, and the loops, for the shapes of the latest call."""
        if self._reference:
            return "PyTensor's own Ops, one at a time, in NumPy."
        version = self._latest
        if version is None:
            shapes = [getattr(x.type, "shape", ()) for x in self.inputs]
            if unknown := [str(x) for x, shape in zip(self.inputs, shapes, strict=True) if None in shape]:
                return _NEXT_CALL.format(", ".join(unknown))
            shapes = [(1,) * self.batched + shape for shape in shapes]
            version = self._version(list(map(np.zeros, shapes, self._dtypes)))
        return "\n".join([*version.provenance.notes, *version.native.executable.describe()])

    def _version(self, arrays: Sequence[np.ndarray]) -> _Version:
        while True:
            decisive = self._decisive
            key = (*[x.shape for x in arrays], decisive, *[arrays[k].tobytes() for k in sorted(decisive)])
            version = self._versions.get(key)
            if version is not None and version.provenance.is_current():
                self._latest = version
                return version
            self._check_shapes(arrays)
            nodes = [
                constant(x.copy()) if k in decisive else placeholder(x.shape, kind_of(x.dtype))
                for k, x in enumerate(arrays)
            ]
            arguments = dict(zip(self.inputs, nodes, strict=True))
            try:
                compiled = compile_graph(self.outputs, arguments, self.exclude, self.batched)
            except NeedsValuesError as needed:
                self._decisive |= {k for k, node in enumerate(nodes) if node in needed.inputs}
            else:
                version = _Version(*compiled, [k for k in range(len(nodes)) if k not in decisive])
                # A version that was made for earlier data would only keep that data alive.
                current = [each for each in self._versions.items() if each[1].provenance.is_current()]
                self._versions = dict(current[1 - _MAX_VERSIONS :]) | {key: version}

    def _check_shapes(self, arrays: Sequence[np.ndarray]) -> None:
        for x, array in zip(self.inputs, arrays, strict=True):
            declared = arrays[0].shape[: self.batched] + getattr(x.type, "shape", ())
            shape = array.shape
            if len(shape) != len(declared) or any(n not in (None, shape[k]) for k, n in enumerate(declared)):
                raise ValueError(f"The input {x} has shape {declared}, but its value has shape {shape}.")


def _as_argument(value: Any, dtype: np.dtype, variable: Variable) -> np.ndarray:
    try:
        given = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"The value for the input {variable} is not an array: {error}") from None
    if given.dtype == dtype:
        return given if given.flags.c_contiguous and given.flags.aligned else given.copy()
    if given.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            array = given.astype(dtype, order="C")
        if dtype.kind == "f" or np.array_equal(array, given):
            return array
    declared = variable.type.dtype
    raise TypeError(f"The input {variable} holds {declared}, which cannot hold its {given.dtype} value.")


def call_padded(
    function: Callable[..., list[np.ndarray]], arrays: Sequence[np.ndarray], rows: int
) -> list[np.ndarray]:
    """Call a batched function on exactly `rows` rows, since it would compile again for any other number."""
    count = len(arrays[0])
    if count < rows:
        repeated = np.minimum(np.arange(rows), count - 1)
        arrays = [x[repeated] for x in arrays]
    return [x[:count] for x in function(*arrays)]
