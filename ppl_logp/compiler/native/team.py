"""Threads that share the pieces of a loop. They meet in native code, so that a hand-over takes no lock."""

import ctypes
import functools
import threading
import weakref

import numpy as np

from ppl_logp.assembler.builder import POINTER, Builder, Module, Value, Variable
from ppl_logp.assembler.cpu import Cpu
from ppl_logp.assembler.jit import Library, compile_module
from ppl_logp.compiler.loops.table import aligned_empty
from ppl_logp.compiler.tensor.node import BOOL, INT

# The words of a team. A job is a function and its three arguments.
_SHARE, _UNCLAIMED, _UNFINISHED, _JOB = 0, 1, 2, 3
_WORDS = 8

_PATIENCE = 200_000
"""Polls that find no work before a helper goes to sleep: some milliseconds at most."""
_SHORTEST_SLEEP, _LONGEST_SLEEP = 1e-4, 0.05
"""Seconds. Native code cannot wake a helper, so an idle one looks for work ever more seldom."""


def _atomic_load(builder: Builder, team: Value, word: int) -> Value:
    return builder.effect(f"load atomic i64, {builder.offset(team, word, INT)} acquire, align 8", INT)


def _wait(builder: Builder) -> None:
    if builder.cpu.triple.startswith("x86_64"):
        builder.call("llvm.x86.sse2.pause", [], "void")


def _run_a_piece(builder: Builder, team: Value, unclaimed: Value) -> None:
    """Try to claim the last unclaimed piece. The job cannot change while a claimed piece is unfinished."""
    piece, counter = unclaimed - 1, builder.offset(team, _UNCLAIMED, INT)
    exchange = builder.effect(f"cmpxchg {counter}, {unclaimed}, {piece} acquire monotonic", "{ i64, i1 }")
    with builder.when(builder.effect(f"extractvalue {exchange}, 1", BOOL)):
        function, *arguments = (builder.load(builder.offset(team, _JOB + k, INT), POINTER) for k in range(4))
        builder.write(f"call void {function.text}({', '.join(map(str, [*arguments, piece]))})")
        builder.effect(f"atomicrmw sub {builder.offset(team, _UNFINISHED, INT)}, i64 1 release", INT)


def _write_share(module: Module) -> None:
    """share(team, function, q, gradient, table, pieces). The caller works too, so it needs no helper."""
    builder = Builder(module, "share", [(POINTER, 1)] * 5 + [(INT, 1)])
    team, *job, pieces = builder.arguments
    for word, value in enumerate([pieces, *job], _UNFINISHED):
        builder.store(builder.offset(team, word, INT), value)
    builder.write(f"store atomic {pieces}, {builder.offset(team, _UNCLAIMED, INT)} release, align 8")
    with builder.repeat_while(lambda: _atomic_load(builder, team, _UNFINISHED) > 0):
        unclaimed = _atomic_load(builder, team, _UNCLAIMED)
        builder.either(unclaimed > 0, lambda: _run_a_piece(builder, team, unclaimed), lambda: _wait(builder))
    builder.finish(exported=True)


def _write_help(module: Module) -> None:
    """help(team) runs pieces until none has come for a while. It returns whether there were any."""
    builder = Builder(module, "help", [(POINTER, 1)])
    [team] = builder.arguments
    idle, worked = (Variable(builder, builder.constant(0, INT)) for _ in range(2))

    def work() -> None:
        _run_a_piece(builder, team, unclaimed)
        idle.set(0)
        worked.set(1)

    with builder.repeat_while(lambda: idle.get() < _PATIENCE):
        idle.set(idle.get() + 1)
        unclaimed = _atomic_load(builder, team, _UNCLAIMED)
        builder.either(unclaimed > 0, work, lambda: _wait(builder))
    builder.finish(worked.get(), exported=True)


@functools.cache
def _library(cpu: Cpu) -> Library:
    module = Module(cpu)
    _write_share(module)
    _write_help(module)
    return Library(compile_module(str(module), cpu), cpu, ["share", "help"])


def _help(library: Library, words: np.ndarray, dismissed: threading.Event) -> None:
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library.addresses["help"])
    sleep = _SHORTEST_SLEEP
    while not dismissed.wait(sleep):
        sleep = _SHORTEST_SLEEP if run(words.ctypes.data) else min(4 * sleep, _LONGEST_SLEEP)


class Team:
    """The calling thread and `threads - 1` helpers, which end when the team is dropped.

    Native code finds `share` in the first word at `address`.
    """

    def __init__(self, cpu: Cpu, threads: int):
        self._words = aligned_empty(8 * _WORDS).view(np.int64)
        self._words[:] = 0
        self._words[_SHARE] = _library(cpu).addresses["share"]
        self.address: int = self._words.ctypes.data
        dismissed = threading.Event()
        weakref.finalize(self, dismissed.set)
        for _ in range(threads - 1):
            arguments = (_library(cpu), self._words, dismissed)
            threading.Thread(target=_help, args=arguments, name="ppl_logp helper", daemon=True).start()
