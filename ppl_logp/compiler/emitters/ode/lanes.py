"""Arrays of vectors, and loops that are written out when they are short."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from ppl_logp.assembler.builder import FLOAT, INT, Builder, Operand, Value
from ppl_logp.compiler.emitters.special.arithmetic import bits_of

Position: TypeAlias = Value | int


class Rows:
    """Vectors of `lanes` doubles in memory."""

    def __init__(self, pointer: Value, lanes: int):
        self.builder, self.pointer, self.lanes = pointer.builder, pointer, lanes

    def after(self, count: Position) -> "Rows":
        return Rows(self.builder.offset(self.pointer, count * self.lanes), self.lanes)

    def __getitem__(self, position: Position) -> Value:
        return self.builder.load(self.after(position).pointer, FLOAT, self.lanes)

    def __setitem__(self, position: Position, value: Operand) -> None:
        """A wider value gives its first lane."""
        if isinstance(value, Value) and self.lanes == 1:
            value = self.builder.lane(value, 0)
        self.builder.store(self.after(position).pointer, self.builder.coerce(value, FLOAT, self.lanes))


def carved(memory: Rows, lengths: Mapping[str, int]) -> dict[str, Rows]:
    """An array of each length, one after another."""
    arrays, used = {}, 0
    for name, length in lengths.items():
        arrays[name], used = memory.after(used), used + length
    return arrays


def span(builder: Builder, start: Position, stop: Position, is_unrolled: bool) -> Iterator[Position]:
    """`for k in span(...)` writes its body once for each number, or once inside a loop."""
    if is_unrolled:
        assert isinstance(start, int) and isinstance(stop, int)
        yield from range(start, stop)
    else:
        with builder.count(start, stop) as k:
            yield k


def at_most(position: Position, limit: int) -> Position:
    return (
        min(position, limit)
        if isinstance(position, int)
        else position.builder.intrinsic("smin", position, limit)
    )


def lesser(a: Value, b: Operand) -> Value:
    return a.builder.select(a < b, a, b)


def greater(a: Value, b: Operand) -> Value:
    return a.builder.select(a > b, a, b)


def worse(a: Value, b: Value) -> Value:
    """The greater of two values with no sign bit. As integers, NaN is the greatest of all."""
    builder = a.builder
    return builder.from_bits(builder.intrinsic("smax", builder.bits(a), builder.bits(b)))


def worst_lane(value: Value) -> Value:
    """In every lane."""
    for bit in range(value.lanes.bit_length() - 1):
        value = worse(value, value.builder.shuffle(value, [k ^ 1 << bit for k in range(value.lanes)]))
    return value


def rough_root(value: Value, order: float, scale: float) -> Value:
    """`scale * value ** (-1 / order)` within 6%: a double's bits are nearly linear in its logarithm."""
    builder, slope = value.builder, round(2**16 / order)
    return builder.from_bits(
        bits_of(scale) + (bits_of(1.0) >> 16) * slope - (builder.bits(value) >> 16) * slope
    )


def combined(weights: Iterable[Operand], values: Sequence[Value], start: Value | None = None) -> Value:
    """The sum of the products, added to `start`. A weight that is the number zero costs nothing."""
    builder = values[0].builder
    pairs = [(w, x) for w, x in zip(weights, values, strict=True) if isinstance(w, Value) or w]
    if start is None:
        (weight, value), *pairs = pairs
        start = value * weight
    return functools.reduce(lambda total, pair: builder.fma(pair[1], pair[0], total), pairs, start)


def is_same(builder: Builder, a: Position, b: Position) -> Value:
    return builder.coerce(a, INT, 1).eq(b)
