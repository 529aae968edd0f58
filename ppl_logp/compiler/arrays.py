"""Calls compiled code on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.loops.table import Place
from ppl_logp.compiler.lowering import Deferred, Evaluation, announce
from ppl_logp.compiler.native.executable import Executable, Workspace
from ppl_logp.compiler.tensor.node import DTYPES, Node


class ArrayFunction:
    """Calls code on row-major arrays of its inputs' shapes and dtypes. Threads may share it."""

    def __init__(self, executable: Executable, inputs: list[Place], outputs: list[tuple[Node, Place]]):
        self.executable = executable
        self._inputs = [place.buffer.number for place in inputs]
        self._outputs = [(node.shape, DTYPES[node.kind], place.buffer.number) for node, place in outputs]
        self._idle: list[Workspace] = []

    @property
    def failed_solves(self) -> int:
        """The finished calls in which a differential equation could not be solved."""
        return sum(workspace.failed_solves for workspace in self._idle)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.executable.new_workspace()
        words, results = workspace.words, []
        for slot, array in zip(self._inputs, arrays, strict=True):
            words[slot] = array.ctypes.data
        for shape, dtype, slot in self._outputs:
            results.append(np.empty(shape, dtype))
            words[slot] = results[-1].ctypes.data
        self.executable.code.call(None, None, workspace.address)
        if self.executable.can_fail:
            workspace.raise_if_failed()
        self._idle.append(workspace)
        return results


class LastSteps:
    """Finishes in Python the outputs that native code cannot hold, such as a selection by a varying mask."""

    def __init__(self, outputs: Sequence[Node | Deferred], batched: bool):
        self._is_native, self._batched = [isinstance(x, Node) for x in outputs], batched
        deferred = [x for x in outputs if isinstance(x, Deferred)]
        self._evaluation = Evaluation(deferred)
        self.nodes = [*(x for x in outputs if isinstance(x, Node)), *self._evaluation.nodes]
        """What native code has to compute."""
        self.notes = [f"Last, fallback to Python: {self._evaluation.describe()}"] if deferred else []
        announce(self._evaluation.notices())

    def __call__(self, results: list[np.ndarray]) -> list[np.ndarray]:
        if not self.notes:
            return results
        count = sum(self._is_native)
        native, args = iter(results[:count]), results[count:]
        finished = iter(self._for_each_row(args) if self._batched else self._evaluation(*args))
        return [next(native if is_native else finished) for is_native in self._is_native]

    def _for_each_row(self, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        rows = [self._evaluation(*row) for row in zip(*args, strict=True)]
        if not rows:
            return [np.empty((0,) * (x.type.ndim + 1), x.type.dtype) for x in self._evaluation.outputs]
        if len({tuple(map(np.shape, row)) for row in rows}) > 1:
            raise ValueError(f"The shape that {self._evaluation.describe()} gives differs from draw to draw.")
        return [np.stack(each) for each in zip(*rows, strict=True)]
