"""What the pipeline makes: machine code with its data bound, and the ways to call it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_logp.compiler.assembler.cpu import Cpu
from ppl_logp.compiler.loops.ir import Program
from ppl_logp.compiler.loops.report import cost_of, describe
from ppl_logp.compiler.loops.table import Place, Table
from ppl_logp.compiler.lowering import Deferred, Evaluation, announce
from ppl_logp.compiler.native.code import Code
from ppl_logp.compiler.native.team import Team
from ppl_logp.compiler.native.workspace import Workspace
from ppl_logp.compiler.tensor.node import DTYPES, Node

__all__ = ["ArrayFunction", "Executable", "LastSteps"]


@dataclass(eq=False, repr=False)
class Executable:
    code: Code
    program: Program
    table: Table
    cpu: Cpu
    errors: Sequence[Callable[[], Exception]]
    """What each run-time check raises."""
    guarded: Callable[[], Executable] | None = None
    """Compiles the code to which a speculative gradient deoptimizes, when a call first needs it."""

    @property
    def can_fail(self) -> bool:
        return bool(self.errors or self.table.callbacks)

    @functools.cached_property
    def cost(self) -> float:
        return cost_of(self.program.body, self.table)

    def new_workspace(self, threads: int = 1) -> Workspace:
        team = None if self.table.team is None else Team(self.cpu, threads)
        workspace = Workspace(self.code, self.table, self.errors, team)
        if guarded := self.guarded:
            workspace.prepare_deoptimization(lambda: guarded().new_workspace(threads))
        return workspace

    def describe(self) -> list[str]:
        head = f"Native code for {self.cpu.name}, about {self.cost:,.0f} cycles a call:"
        return [head, *describe(self.program.body, self.table, self.cpu.lanes)]


class ArrayFunction:
    """Calls code on row-major arrays of its inputs' shapes and dtypes. Threads may share it."""

    def __init__(
        self,
        executable: Executable,
        inputs: Sequence[tuple[Node, Place]],
        outputs: Sequence[tuple[Node, Place]],
    ):
        self.executable = executable
        self._inputs = [place.buffer.number for _, place in inputs]
        self._outputs = [(node.shape, DTYPES[node.kind], place.buffer.number) for node, place in outputs]
        self._idle: list[Workspace] = []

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
        self._evaluation = Evaluation([x for x in outputs if isinstance(x, Deferred)])
        self.nodes = [*(x for x in outputs if isinstance(x, Node)), *self._evaluation.nodes]
        """What native code has to compute."""
        self.notes = (
            [] if all(self._is_native) else [f"Last, fallback to Python: {self._evaluation.describe()}"]
        )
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
