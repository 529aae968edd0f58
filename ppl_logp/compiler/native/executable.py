"""A program's code with its data bound, and the memory that one thread needs to run it."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl_logp.assembler.cpu import Cpu
from ppl_logp.compiler.emitters import monitor
from ppl_logp.compiler.loops.ir import GUARDED_SLOT, MONITOR_SLOT, STATUS_SLOT, Program
from ppl_logp.compiler.loops.report import cost_of, describe
from ppl_logp.compiler.loops.table import Table, aligned_empty
from ppl_logp.compiler.native.code import SIGNATURE, Code
from ppl_logp.compiler.native.team import Team
from ppl_logp.compiler.tensor.node import DTYPES, Shape

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))
_POLL = ctypes.CFUNCTYPE(ctypes.c_int64)
_PYTHON_FAILED = -1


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
    learned_slots: Sequence[int] = ()
    """The words that point to arrays which each workspace is given."""
    source: Any = None
    """The `LoweredDensity` of a log density's code, which another back end can compile too."""

    @property
    def can_fail(self) -> bool:
        return bool(self.errors or self.table.callbacks or self.program.is_monitored)

    @functools.cached_property
    def cost(self) -> float:
        return cost_of(self.program.body, self.table)

    def new_workspace(self, threads: int = 1, learned: Sequence[np.ndarray] = ()) -> Workspace:
        return Workspace(self, threads, learned)

    def describe(self) -> list[str]:
        head = f"Native code for {self.cpu.name}, about {self.cost:,.0f} cycles a call:"
        return [head, *describe(self.program.body, self.table, (self.cpu.lanes, self.cpu.wide_lanes))]


class NativeFunction(NamedTuple):
    """`double f(const double *input, double *output, void *workspace)`, with the arrays that it is given."""

    size: int
    executable: Executable
    learned: Sequence[np.ndarray]

    def new_workspace(self, threads: int = 1) -> Workspace:
        return self.executable.new_workspace(threads, self.learned)

    def on_rows(
        self, rows: np.ndarray, written: int, held: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The result for each row, and the `written` numbers of its output."""
        workspace, rows = (
            self.new_workspace(),
            np.ascontiguousarray(rows, np.float64).reshape(len(rows), self.size),
        )
        if held is not None and len(held):
            workspace.hold(np.ascontiguousarray(held, np.float64))
        results, outputs = np.empty(len(rows)), np.zeros((len(rows), written))
        for k, (row, output) in enumerate(zip(rows, outputs, strict=True)):
            results[k] = self.executable.code.call(row.ctypes.data, output.ctypes.data, workspace.address)
            workspace.raise_if_failed()
        return results, outputs

    def __call__(
        self, row: np.ndarray, written: int, held: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        [result], [output] = self.on_rows(row[None], written, held)
        return float(result), output


class Workspace:
    """A copy of the table, and an arena for temporaries. Data is shared, and kept alive with the code."""

    def __init__(self, executable: Executable, threads: int, learned: Sequence[np.ndarray]):
        self._errors, table = executable.errors, executable.table
        self._arena = aligned_empty(table.arena_bytes)
        self.words = words = aligned_empty(8 * executable.code.table_length).view(np.int64)
        words[: len(table.words)] = table.words
        words[[buffer.number for buffer in table.temporaries]] += self._arena.ctypes.data
        self._slots, self._learned = executable.learned_slots, (learned := list(learned))
        for slot, array in zip(self._slots, learned, strict=True):
            words[slot] = array.ctypes.data
        self.address: int = words.ctypes.data
        if table.team is not None:
            self._team = Team(executable.cpu, threads)
            words[table.team] = self._team.address
        self._python = python = _PythonCalls(executable, words, threads, learned)
        self._callbacks = {slot: _CALLBACK(python.running(slot)) for slot in table.callbacks}
        if executable.guarded:
            self._callbacks[GUARDED_SLOT] = SIGNATURE(python.deoptimize)
        if executable.program.is_monitored:
            self._callbacks[MONITOR_SLOT + monitor.POLL] = _POLL(python.polling())
        for slot, callback in self._callbacks.items():
            words[slot] = ctypes.cast(callback, ctypes.c_void_p).value or 0

    @property
    def failed_solves(self) -> int:
        """How many calls were rejected because a differential equation could not be solved."""
        return int(self.words[MONITOR_SLOT + monitor.FAILURES])

    def watch(self, check: Callable[[], None]) -> None:
        """Call this now and then inside a long solve. What it raises ends the call, as Ctrl-C does."""
        self._python.check = check

    def hold(self, array: np.ndarray) -> None:
        """Read the last of the given arrays from this one, which its owner may change between calls."""
        if array.shape != self._learned[-1].shape:
            raise ValueError(
                f"an array of shape {array.shape} cannot be held for one of {self._learned[-1].shape}"
            )
        self._learned[-1], self.words[self._slots[-1]] = array, array.ctypes.data
        if self._python.guarded:
            self._python.guarded.hold(array)

    def raise_if_failed(self) -> None:
        """Raise the first failure since this was last called."""
        if self._python.guarded:
            self._python.guarded.raise_if_failed()
        if status := int(self.words[STATUS_SLOT]):
            self.words[[STATUS_SLOT, MONITOR_SLOT + monitor.STOPPED]] = 0
            raise self._python.raised.pop() if status == _PYTHON_FAILED else self._errors[status - 1]()


class _PythonCalls:
    """What native code calls back. An exception cannot cross it, so it waits while the call ends on NaNs."""

    def __init__(
        self, executable: Executable, words: np.ndarray, threads: int, learned: Sequence[np.ndarray]
    ):
        self._executable, self._words, self._threads, self._learned = executable, words, threads, learned
        self.raised: list[BaseException] = []
        self.guarded: Workspace | None = None
        self.check: Callable[[], None] = lambda: None

    def _fail(self, error: BaseException) -> float:
        self.raised.append(error)
        self._words[STATUS_SLOT] = _PYTHON_FAILED
        return math.nan

    def polling(self) -> Callable[[], int]:
        """A function that says whether to stop."""

        def poll(_: None) -> None:
            if not self._words[STATUS_SLOT]:
                self.check()

        return self._served(poll).__next__

    def running(self, slot: int) -> Callable[[Any], int]:
        return self._served(functools.partial(self._run, slot)).send

    def _served(self, work: Callable[[Any], None]) -> Generator[int, Any, None]:
        """It works on what it is sent, and answers whether the call has failed.

        Python handles a pending Ctrl-C as it enters a function, before any `try`. A generator resumes in one.
        """

        def answers() -> Generator[int, Any, None]:
            has_failed = False
            while True:
                try:
                    while True:
                        work((yield has_failed))
                        has_failed = bool(self._words[STATUS_SLOT])
                except GeneratorExit:
                    return
                except BaseException as error:
                    has_failed = True
                    self._fail(error)

        next(generator := answers())
        return generator

    def deoptimize(self, q: int, gradient: int, _: int) -> float:
        """The first call of the guarded code comes through here, which compiles it for the later ones."""
        try:
            assert self._executable.guarded
            executable = self._executable.guarded()
            self.guarded = executable.new_workspace(self._threads, self._learned)
            self.guarded.watch(self.check)
            self._words[GUARDED_SLOT : GUARDED_SLOT + 2] = executable.code.address, self.guarded.address
            return executable.code.call(q, gradient, self.guarded.address)
        except BaseException as error:
            return self._fail(error)

    def _run(self, slot: int, pointers: Any) -> None:
        routine, args = self._executable.table.callbacks[slot]
        arrays = [_array_at(pointers[k], *each) for k, each in enumerate([*args, *routine.results()])]
        sources, targets = arrays[: len(args)], arrays[len(args) :]
        if not self._words[STATUS_SLOT]:
            try:
                with np.errstate(all="ignore"):  # The routine gets copies, since it may keep or change them.
                    results = routine.evaluate(*[array.copy() for array in sources])
                for target, result in zip(targets, results, strict=True):
                    target[...] = result
                return
            except BaseException as error:
                self._fail(error)
        for target in targets:
            target[...] = np.nan if target.dtype.kind == "f" else 0


def _array_at(address: int, shape: Shape, kind: str) -> np.ndarray:
    size = math.prod(shape) * DTYPES[kind].itemsize
    return np.ndarray(shape, DTYPES[kind], (ctypes.c_char * size).from_address(address) if size else None)
