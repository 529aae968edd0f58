"""The loop IR. A program is hashable and holds no data, so equal programs share their machine code.

Everything that data decides lies in a table of 64-bit words, which the code reads as it runs: addresses,
constants, and lengths of more than `MAX_LITERAL`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ppl_logp.compiler.emitters.emitter import Emitter

MAX_LITERAL = 16
"""The lanes of the widest vector. Any longer loop can step back to make its last vector whole."""
STATUS_SLOT = 0
"""This word stays zero until a check or a call into Python fails."""
GUARDED_SLOT = 1
"""The address of the code that has every guard, with that of its table in the next word."""
MONITOR_SLOT = 3
"""The first of a `Monitor`'s words."""

ARGUMENT, TABLE, LOCAL = "argument", "table", "local"


class Size(NamedTuple):
    """`plus`, added to the table's word at `slot` if there is one."""

    plus: int
    slot: int = -1


class Buffer(NamedTuple):
    """The function's argument `number`, the array whose address is in slot `number`, or a few locals."""

    home: str
    number: int
    kind: str
    length: int = 0
    """For local buffers only."""


class Address(NamedTuple):
    """An element: `offset`, plus each counter times its stride, plus an instruction's value times `scale`.

    Counters are numbered from the outermost `Repeat` to the innermost loop of the kernel.
    """

    buffer: Buffer
    offset: Size = Size(0)
    strides: tuple[tuple[int, Size], ...] = ()
    index: int = -1  # type: ignore[assignment]
    scale: Size = Size(1)
    has_runs: bool = False
    """The index never decreases along the innermost loop, and mostly repeats."""


@dataclass(frozen=True, slots=True)
class Constant:
    kind: str
    text: str
    """The number as Python writes it, or empty for the table's word at `slot`."""
    slot: int = -1


@dataclass(frozen=True, slots=True)
class Load:
    kind: str
    address: Address


@dataclass(frozen=True, slots=True)
class Compute:
    kind: str
    name: str
    args: tuple[int, ...]
    """Positions of earlier instructions."""
    is_repeated: bool = False
    """Other kernels compute it too. A fused multiply-add here could make it differ from their maximum."""


Instruction: TypeAlias = Constant | Load | Compute


@dataclass(frozen=True, slots=True)
class Store:
    """Writes the value to the element, or combines the two with the elementwise function `name`."""

    address: Address
    value: int
    name: str = ""
    overwrites: bool = True
    """The element starts from nothing. Its address must not depend on loops inside one that it ignores."""
    compensated: bool = False
    logarithm: str = ""
    """As in `Reduce`. The innermost loop must be long, and must not change the address."""


@dataclass(frozen=True)
class Kernel:
    """Nested loops, the innermost vectorised, or with no extents straight-line code.

    A kernel never loads from a buffer that it writes, so its iterations may run in any order.
    """

    extents: tuple[Size, ...]
    instructions: tuple[Instruction, ...]
    effects: tuple[Store, ...]
    is_wide: bool = False
    """It may take twice the lanes, so its innermost loop has at least twice `MAX_LITERAL` rows."""


@dataclass(frozen=True)
class Repeat:
    steps: Size
    backwards: bool
    body: tuple[Statement, ...]
    team: int = -1
    """If the steps are independent, the slot of the team of threads that may share them."""
    gate: Address | None = None
    """A flag without which a step is skipped."""
    is_endless: bool = False
    """The body repeats for as long as the gate is open, however many the steps."""
    is_rare: bool = False
    """The gate opens only if the call before this could not do the same work."""


@dataclass(frozen=True)
class Call:
    routine: Emitter | int
    """Or the slot of a function in Python, which takes an array of the operands' addresses."""
    args: tuple[Address, ...]
    results: tuple[Address, ...]
    """An emitter's scratch memory comes last."""


Statement: TypeAlias = Kernel | Repeat | Call


@dataclass(frozen=True)
class Program:
    """The body of `double f(const double *q, double *gradient, int64_t *table)`."""

    body: tuple[Statement, ...]
    table_length: int
    result: Buffer | None
    """Holds the value to return, unless the status is set, which gives NaN."""
    status: Buffer | None
    """Holds the number of the check that failed, or zero."""
    deoptimize: Buffer | None
    """If this flag is set, the call passes to the guarded code."""

    @functools.cached_property
    def is_monitored(self) -> bool:
        routines = (x.routine for x in walk(self.body) if isinstance(x, Call))
        return any(isinstance(routine, Emitter) and routine.is_monitored for routine in routines)


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Repeat):
            yield from walk(statement.body)


def operands(item: Instruction | Store) -> tuple[int, ...]:
    """The instructions whose values an instruction or an effect uses."""
    if isinstance(item, Compute):
        return item.args
    if isinstance(item, Constant):
        return ()
    index = () if item.address.index < 0 else (item.address.index,)
    return index if isinstance(item, Load) else (item.value, *index)


def addresses(statements: Sequence[Statement]) -> Iterator[tuple[Address, bool]]:
    """Each address that the statements use, in order, and whether they write to it."""
    for statement in walk(statements):
        if isinstance(statement, Kernel):
            yield from ((each.address, False) for each in statement.instructions if isinstance(each, Load))
            yield from ((effect.address, True) for effect in statement.effects)
        elif isinstance(statement, Call):
            yield from ((address, False) for address in statement.args)
            yield from ((address, True) for address in statement.results)
        elif statement.gate:
            yield statement.gate, False
