"""The inner loop of the small routines: part of a row is held in registers while other rows are added."""

from collections.abc import Callable, Iterator, Sequence

from ppl_logp.assembler.builder import Builder, Operand, Value, Variable
from ppl_logp.compiler.tensor.node import FLOAT, INT

_ACCUMULATORS = 8
"""Enough independent sums to hide the latency of a multiply-add."""


class Array:
    """Elements of one kind in memory."""

    def __init__(self, pointer: Value, kind: str = FLOAT):
        self.builder, self.pointer, self.kind = pointer.builder, pointer, kind

    def __getitem__(self, position: Operand) -> Value:
        return self.builder.load(self.builder.offset(self.pointer, position, self.kind), self.kind)

    def __setitem__(self, position: Operand, value: Value) -> None:
        self.builder.store(self.builder.offset(self.pointer, position, self.kind), value)


class Matrix:
    """Doubles in memory, with a stride for each axis."""

    def __init__(self, pointer: Value, row_stride: int, column_stride: int = 1):
        self.builder, self.pointer, self.strides = pointer.builder, pointer, (row_stride, column_stride)

    @classmethod
    def stored(cls, pointer: Value, rows: int, columns: int, transposed: bool) -> "Matrix":
        return cls(pointer, 1, rows) if transposed else cls(pointer, columns)

    def address(self, row: Operand, column: Operand) -> Value:
        pointer = self.pointer
        for position, stride in zip((row, column), self.strides, strict=True):
            pointer = self.builder.offset(pointer, position if stride == 1 else position * stride)
        return pointer

    def load(self, row: Operand, column: Operand, lanes: int = 1) -> Value:
        return self.builder.load(self.address(row, column), FLOAT, lanes)

    def store(self, row: Operand, column: Operand, value: Value) -> None:
        self.builder.store(self.address(row, column), value)


class Panel:
    """Neighbouring columns, cut into vectors. The last ones are narrower, so that no row is overrun."""

    def __init__(self, builder: Builder, start: Operand, length: int):
        self.builder, self.start = builder, start
        self.spans: list[tuple[int, int]] = []
        offset, lanes = 0, builder.cpu.width
        while offset < length:
            while offset + lanes > length:
                lanes //= 2
            self.spans.append((offset, lanes))
            offset += lanes

    def _addresses(self, matrix: Matrix, row: Operand) -> list[tuple[Value, int]]:
        first = matrix.address(row, self.start)
        return [(self.builder.offset(first, offset), lanes) for offset, lanes in self.spans]

    def load(self, matrix: Matrix, row: Operand) -> list[Value]:
        return [self.builder.load(address, FLOAT, lanes) for address, lanes in self._addresses(matrix, row)]

    def store(self, matrix: Matrix, row: Operand, values: Sequence[Value]) -> None:
        for (address, _), value in zip(self._addresses(matrix, row), values, strict=True):
            self.builder.store(address, value)

    def zeros(self) -> list[Value]:
        return [self.builder.constant(0.0, FLOAT, lanes) for _, lanes in self.spans]

    def columns(self) -> list[Value]:
        """The number of each lane's column."""
        start = self.builder.coerce(self.start, INT, 1)
        return [start + self.builder.sequence(range(offset, offset + lanes)) for offset, lanes in self.spans]

    def add_rows(
        self,
        initial: Sequence[Sequence[Value]],
        matrix: Matrix,
        rows: tuple[Operand, Operand, int],
        weights: Callable[[Value], Sequence[Value]],
    ) -> list[list[Value]]:
        """Each initial row, plus every row `k` in `range(*rows)` times its own entry of `weights(k)`."""
        builder = self.builder
        sums = [[Variable(builder, value) for value in row] for row in initial]
        with builder.count(*rows) as k:
            values = self.load(matrix, k)
            for row, weight in zip(sums, weights(k), strict=True):
                for total, value in zip(row, values, strict=True):
                    total.set(builder.fma(weight, value, total.get()))
        return [[total.get() for total in row] for row in sums]


def each_panel(builder: Builder, columns: int, vectors: int = _ACCUMULATORS) -> Iterator[Panel]:
    """Panels that cover the columns: one inside a loop over the whole ones, and one for what is left."""
    length = vectors * builder.cpu.width
    whole = columns - columns % length
    if whole:
        with builder.count(0, whole, length) as start:
            yield Panel(builder, start, length)
    if whole < columns:
        yield Panel(builder, whole, columns - whole)


def each_vector(builder: Builder, start: Operand, stop: Operand) -> Iterator[tuple[Value, int]]:
    """The position and lanes of a loop over vectors, and then those of a loop over the elements left."""
    width = builder.cpu.width
    middle = stop - ((stop - builder.coerce(start, INT, 1)) & (width - 1))
    with builder.count(start, middle, width) as position:
        yield position, width
    with builder.count(middle, stop) as position:
        yield position, 1


def fill(target: Value, length: Operand, source: Value | float, factor: Value | None = None) -> None:
    """Set `length` doubles to a number, or to those at another address, times any factor."""
    builder = target.builder
    for position, lanes in each_vector(builder, 0, length):
        if isinstance(source, Value):
            value = builder.load(builder.offset(source, position), FLOAT, lanes)
        else:
            value = builder.constant(source, FLOAT, lanes)
        builder.store(builder.offset(target, position), value if factor is None else value * factor)
