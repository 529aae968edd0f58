"""The memory that one thread needs to run a program."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.loops.ir import GUARDED_SLOT, STATUS_SLOT
from ppl_logp.compiler.loops.table import Table, aligned_empty
from ppl_logp.compiler.native.code import SIGNATURE, Code
from ppl_logp.compiler.native.team import Team
from ppl_logp.compiler.tensor.node import DTYPES, FLOAT, Shape
from ppl_logp.compiler.tensor.routine import PythonRoutine

__all__ = ["Workspace"]

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))
_PYTHON_FAILED = -1


class Workspace:
    """A copy of the table, and an arena for temporaries. Data is shared, and kept alive with the code."""

    def __init__(
        self,
        code: Code,
        table: Table,
        errors: Sequence[Callable[[], Exception]],
        team: Team | None,
    ):
        self._code, self._table, self._errors, self._team = code, table, errors, team
        self._arena = aligned_empty(table.arena_bytes)
        self.words = aligned_empty(8 * code.table_length).view(np.int64)
        self.words[: len(table.words)] = table.words
        self.words[[buffer.number for buffer in table.temporaries]] += self._arena.ctypes.data
        if team is not None:
            self.words[table.team] = team.address
        self.address: int = self.words.ctypes.data
        self._raised: list[BaseException] = []
        self._callbacks: list[Any] = []
        self._others: list[Workspace] = []
        for slot, (routine, args) in table.callbacks.items():
            self._install(slot, _CALLBACK(functools.partial(_run, routine, args, self.words, self._raised)))

    def prepare_deoptimization(self, new_workspace: Callable[[], Workspace]) -> None:
        """The first call of the guarded code comes through Python, which compiles it for the later ones."""
        words, others, raised = self.words, self._others, self._raised

        def first(q: int, gradient: int, _: int) -> float:
            try:
                others.append(other := new_workspace())
                words[GUARDED_SLOT : GUARDED_SLOT + 2] = other._code.address, other.address
                return other._code.call(q, gradient, other.address)
            except BaseException as error:
                raised.append(error)
                words[STATUS_SLOT] = _PYTHON_FAILED
                return math.nan

        self._install(GUARDED_SLOT, SIGNATURE(first))

    def _install(self, slot: int, callback: Any) -> None:
        self._callbacks.append(callback)
        self.words[slot] = ctypes.cast(callback, ctypes.c_void_p).value or 0

    def raise_if_failed(self) -> None:
        """Raise the first failure since this was last called."""
        for other in self._others:
            other.raise_if_failed()
        if status := int(self.words[STATUS_SLOT]):
            self.words[STATUS_SLOT] = 0
            raise self._raised.pop() if status == _PYTHON_FAILED else self._errors[status - 1]()


def _array_at(address: int, shape: Shape, kind: str) -> np.ndarray:
    size = math.prod(shape) * DTYPES[kind].itemsize
    return np.ndarray(shape, DTYPES[kind], (ctypes.c_char * size).from_address(address) if size else None)


def _run(
    routine: PythonRoutine,
    args: Sequence[tuple[Shape, str]],
    words: np.ndarray,
    raised: list[BaseException],
    pointers: Any,
) -> None:
    """An exception cannot cross native code, so it waits in `raised` while the call ends on NaNs."""
    types = [*args, *routine.results()]
    arrays = [_array_at(pointers[k], *each) for k, each in enumerate(types)]
    if not words[STATUS_SLOT]:
        try:
            # The routine gets copies, since it may keep or change them.
            with np.errstate(all="ignore"):
                results = routine.evaluate(*[array.copy() for array in arrays[: len(args)]])
            for target, result in zip(arrays[len(args) :], results, strict=True):
                target[...] = result
            return
        except BaseException as error:
            raised.append(error)
            words[STATUS_SLOT] = _PYTHON_FAILED
    for target, (_, kind) in zip(arrays[len(args) :], routine.results(), strict=True):
        target[...] = np.nan if kind == FLOAT else 0
