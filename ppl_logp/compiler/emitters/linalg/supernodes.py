"""A circuit's instructions on panels: `linalg/circuit.py` says what they do, and defines them in NumPy."""

from collections.abc import Callable
from itertools import product

from ppl_logp.assembler.builder import INT, POINTER, Builder, Operand, Value, Variable
from ppl_logp.compiler.emitters.linalg.panels import Array
from ppl_logp.compiler.linalg.circuit import PANEL_HEAD, PANEL_LANES, PANEL_ROWS
from ppl_logp.compiler.tensor.node import FLOAT

_MOST_VECTORS = 4
"""Of one row, in registers at a time. A lone row has two sums, so that additions need not wait."""


def _load(row: Value, position: Operand) -> Value:
    return row.builder.load(row.builder.offset(row, position), FLOAT, PANEL_LANES)


def _store(row: Value, position: Operand, value: Value) -> None:
    row.builder.store(row.builder.offset(row, position), value)


def total(vector: Value) -> Value:
    builder = vector.builder
    while (half := vector.lanes // 2) > 0:
        vector = builder.shuffle(vector, range(half)) + builder.shuffle(vector, range(half, 2 * half))
    return vector


def _combine(
    height: int,
    out: Value,
    weights: Value,
    strides: tuple[Value, Value],
    rows: Value,
    count: Value,
    start: Value,
    width: Value,
) -> None:
    """`out[:height, start:width] = weights[:height, :count] @ rows[:count, start:width]`."""
    builder, arguments = out.builder, [out, weights, *strides, rows, count, start, width]
    if (name := f"combine{height}") not in builder.module.definitions:
        inner = Builder(builder.module, name, [(x.kind, 1) for x in arguments])
        _write_combine(height, *inner.arguments)
        inner.finish()
    builder.call(name, arguments, "void")


def _write_combine(height: int, *arguments: Value) -> None:
    out, weights, down, across, rows, count, start, width = arguments
    builder = out.builder
    most = _MOST_VECTORS if height == 1 or builder.cpu.width == PANEL_LANES else 1
    turns, zero = 2 if height == 1 else 1, builder.constant(0.0, FLOAT, PANEL_LANES)

    def chunk(first: Value, vectors: int) -> None:
        offsets = range(0, vectors * PANEL_LANES, PANEL_LANES)
        sums = {key: Variable(builder, zero) for key in product(range(turns), range(height), offsets)}

        def add(turn: int, i: Value) -> None:
            row = builder.offset(rows, i * width + first)
            loaded = {offset: _load(row, offset) for offset in offsets}
            for r in range(height):
                weight = Array(weights)[down * r + i * across]
                for offset, x in loaded.items():
                    sums[turn, r, offset].set(builder.fma(weight, x, sums[turn, r, offset].get()))

        with builder.count(0, count - (turns - 1), turns) as i:
            for turn in range(turns):
                add(turn, i + turn)
        if turns > 1:
            with builder.when((count & 1).eq(1)):
                add(0, count - 1)
        for r, offset in product(range(height), offsets):
            value, *other = (sums[turn, r, offset].get() for turn in range(turns))
            _store(out, width * r + first + offset, sum(other, value))

    with builder.count(start, width, most * PANEL_LANES) as first:
        vectors = builder.intrinsic("smin", width - first, most * PANEL_LANES)
        for n in range(1, most + 1):
            with builder.when(vectors.eq(n * PANEL_LANES)):
                chunk(first, n)


class PanelWriter:
    """`head` points to the panel's description, which its listed cells follow."""

    def __init__(self, head: Value, cells: Value) -> None:
        assert head.kind == POINTER
        self.builder, self.head, self.cells = head.builder, head, cells
        self.count, self.inner, self.outer, self.width, *self._starts = (
            self._word(k) for k in range(len(PANEL_HEAD))
        )

    def _word(self, position: Operand) -> Value:
        return self.builder.convert("zext", Array(self.head, "i32")[position], INT)

    def _listed(self, position: Value) -> Value:
        return self._word(position + len(PANEL_HEAD))

    def _places(self, memory: Value) -> list[Value]:
        return [self.builder.offset(memory, start) for start in self._starts]

    def _row(self, matrix: Value, row: Operand) -> Value:
        return self.builder.offset(matrix, self.width * row)

    def _after(self, j: Value) -> Value:
        """The first position of a column's row that is under the diagonal."""
        return self.builder.intrinsic("smin", j + 1, self.inner)

    def _each_vector(self, first: Value, write: Callable[[Value, Callable[[Value], Value]], None]) -> None:
        """With a function that clears the lanes before `first` and in the padding."""
        builder = self.builder
        with builder.count(first & -PANEL_LANES, self.width, PANEL_LANES) as position:
            lanes = builder.sequence(range(PANEL_LANES))
            is_inside = (lanes >= first - position) & (lanes < self.inner + self.outer - position)
            write(position, lambda x: builder.select(is_inside, x, 0.0))

    def _each_outer_row(
        self, before: Callable[[Value], None], write: Callable[[Value, Value, Value], None]
    ) -> None:
        """For each pair of rows under the panel, in the listed order: their positions, and their cell."""
        builder, end = self.builder, self.inner + self.outer
        first = Variable(builder, builder.constant(0, INT))
        with builder.count(self.inner, end) as p:
            before(p)
            shift = first.get() - p
            with builder.count(p, end) as q:
                write(p, q, self._listed(shift + q))
            first.set(shift + end)

    def factorise(self) -> None:
        builder, (pivots, values, factor, scratch) = self.builder, self._places(self.cells)

        def update(height: int, p: Value, count: Value) -> None:
            weights, strides = builder.offset(factor, p), (builder.constant(1, INT), self.width)
            _combine(height, scratch, weights, strides, values, count, p & -PANEL_LANES, self.width)

        with builder.count(0, self.count) as j:
            row, first = self._row(values, j), self._after(j)
            with builder.when((j > 0) & (self.inner > 0)):
                update(1, j, j)
                Array(pivots)[j] = Array(pivots)[j] + Array(scratch)[j]
                self._each_vector(
                    first, lambda at, inside: _store(row, at, inside(_load(row, at) + _load(scratch, at)))
                )
            inverse = -1.0 / Array(pivots)[j]
            self._each_vector(first, lambda at, _: _store(self._row(factor, j), at, _load(row, at) * inverse))

        def before(p: Value) -> None:
            """The last rows may lie past the end. Their weights are other cells, and nothing reads them."""
            with builder.when(((p - self.inner) & PANEL_ROWS - 1).eq(0)):
                update(PANEL_ROWS, p, self.count)

        def scatter(p: Value, q: Value, cell: Value) -> None:
            row = self._row(scratch, (p - self.inner) & PANEL_ROWS - 1)
            Array(self.cells)[cell] = Array(self.cells)[cell] + Array(row)[q]

        self._each_outer_row(before, scatter)

    def factorise_backward(self, shares: Value) -> None:
        builder, (pivots, values, *_) = self.builder, self._places(self.cells)
        of_pivots, of_values, of_factor, later = self._places(shares)
        products, strides = self._row(later, self.width), (self.width, builder.constant(1, INT))
        # The columns of a fan do not wait for each other, so all but its last few go several at a time.
        n_together = builder.select(self.inner > 0, 0, self.count & -PANEL_ROWS)

        def multiply(height: int, j: Value, first: Value) -> None:
            out, weights = (
                self._row(products, j & PANEL_ROWS - 1),
                builder.offset(self._row(values, j), first),
            )
            rest, start = self.inner + self.outer - first, first & -PANEL_LANES
            _combine(height, out, weights, strides, self._row(later, first), rest, start, self.width)

        def gather(p: Value, q: Value, cell: Value) -> None:
            Array(later)[p * self.width + q] = Array(later)[q * self.width + p] = Array(shares)[cell]

        self._each_outer_row(lambda _: None, gather)
        with builder.count(self.inner, self.inner + self.outer) as p:
            Array(later)[p * self.width + p] = 2.0 * Array(later)[p * self.width + p]
        with builder.count(self.count - 1, -1, -1) as j:
            row, of_row, first = self._row(values, j), self._row(of_values, j), self._after(j)
            place, inverse = j & PANEL_ROWS - 1, -1.0 / Array(pivots)[j]
            with builder.when(j >= n_together):
                multiply(1, j, first)
            with builder.when((j < n_together) & place.eq(PANEL_ROWS - 1)):
                multiply(PANEL_ROWS, j - place, first)
            dot = Variable(builder, builder.constant(0.0, FLOAT, PANEL_LANES))

            def write(at: Value, inside: Callable[[Value], Value]) -> None:
                through, own = (
                    inside(_load(x, at)) for x in (self._row(products, place), self._row(of_factor, j))
                )
                dot.set(builder.fma(_load(row, at), 0.5 * through + own, dot.get()))
                _store(of_row, at, builder.fma(through + own, inverse, _load(of_row, at)))

            self._each_vector(first, write)
            Array(of_pivots)[j] = of_pivot = Array(of_pivots)[j] + total(dot.get()) * inverse * inverse
            with builder.when(self.inner > 0):
                self._each_vector(first, lambda at, _: _store(self._row(later, j), at, _load(of_row, at)))
                with builder.count(first, self.inner + self.outer) as p:
                    Array(later)[p * self.width + j] = Array(of_row)[p]
                Array(later)[j * self.width + j] = 2.0 * of_pivot

    def _known(self, vector: Value) -> None:
        """Fill it with the solution in the rows under the panel."""
        builder = self.builder
        self._each_vector(
            builder.constant(0, INT),
            lambda at, _: _store(vector, at, builder.constant(0.0, FLOAT, PANEL_LANES)),
        )
        with builder.count(0, self.outer) as p:
            Array(vector)[self.inner + p] = Array(self.cells)[self._listed(p)]

    def solve(self) -> None:
        builder, (x, _, factor, known) = self.builder, self._places(self.cells)
        self._known(known)
        with builder.count(self.count - 1, -1, -1) as j:
            dot, row = Variable(builder, builder.constant(0.0, FLOAT, PANEL_LANES)), self._row(factor, j)
            self._each_vector(
                self._after(j),
                lambda at, _: dot.set(builder.fma(_load(row, at), _load(known, at), dot.get())),
            )
            Array(x)[j] = value = Array(x)[j] + total(dot.get())
            with builder.when(self.inner > 0):
                Array(known)[j] = value

    def solve_backward(self, shares: Value) -> None:
        builder, (x, _, factor, _) = self.builder, self._places(self.cells)
        of_x, _, of_factor, known = self._places(shares)
        of_known, zero = self._row(known, 1), builder.constant(0.0, FLOAT, PANEL_LANES)
        self._known(known)
        self._each_vector(builder.constant(0, INT), lambda at, _: _store(of_known, at, zero))
        with builder.count(0, self.inner) as j:
            Array(known)[j] = Array(x)[j]
        with builder.count(0, self.count) as j:
            with builder.when(self.inner > 0):
                Array(of_x)[j] = Array(of_x)[j] + Array(of_known)[j]
            share, of_row = Array(of_x)[j], self._row(of_factor, j)

            def write(at: Value, _: object) -> None:
                _store(of_row, at, builder.fma(share, _load(known, at), _load(of_row, at)))
                _store(of_known, at, builder.fma(share, _load(self._row(factor, j), at), _load(of_known, at)))

            self._each_vector(self._after(j), write)
        with builder.count(0, self.outer) as p:
            cell = self._listed(p)
            Array(shares)[cell] = Array(shares)[cell] + Array(of_known)[self.inner + p]
