"""A circuit's instructions on panels: `linalg/circuit.py` says what they do, and defines them in NumPy."""

from collections.abc import Callable

from ppl_logp.assembler.builder import INT, POINTER, Builder, Operand, Value, Variable
from ppl_logp.compiler.emitters.linalg.panels import Array
from ppl_logp.compiler.linalg.circuit import PANEL_HEAD, PANEL_LANES
from ppl_logp.compiler.tensor.node import FLOAT

_MOST_VECTORS = 4
"""Of one row, in registers at a time. Each has two sums, so that additions need not wait for each other."""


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
    out: Value, weights: Value, stride: Value, rows: Value, count: Value, start: Value, width: Value
) -> None:
    """`out[start:width] = Σ weights[i * stride] * rows[i, start:width]`, by a shared function."""
    builder, arguments = out.builder, [out, weights, stride, rows, count, start, width]
    if "combine" not in builder.module.definitions:
        inner = Builder(builder.module, "combine", [(x.kind, 1) for x in arguments])
        _write_combine(*inner.arguments)
        inner.finish()
    builder.call("combine", arguments, "void")


def _write_combine(
    out: Value, weights: Value, stride: Value, rows: Value, count: Value, start: Value, width: Value
) -> None:
    builder = out.builder

    def chunk(first: Value, vectors: int) -> None:
        offsets, zero = (
            range(0, vectors * PANEL_LANES, PANEL_LANES),
            builder.constant(0.0, FLOAT, PANEL_LANES),
        )
        even, odd = ([Variable(builder, zero) for _ in offsets] for _ in range(2))

        def add(sums: list[Variable], i: Value) -> None:
            weight, row = Array(weights)[i * stride], builder.offset(rows, i * width + first)
            for each, offset in zip(sums, offsets, strict=True):
                each.set(builder.fma(weight, _load(row, offset), each.get()))

        with builder.count(0, count - 1, 2) as i:
            add(even, i)
            add(odd, i + 1)
        with builder.when((count & 1).eq(1)):
            add(even, count - 1)
        for a, b, offset in zip(even, odd, offsets, strict=True):
            _store(out, first + offset, a.get() + b.get())

    with builder.count(start, width, _MOST_VECTORS * PANEL_LANES) as first:
        vectors = builder.intrinsic("smin", width - first, _MOST_VECTORS * PANEL_LANES)
        for n in range(1, _MOST_VECTORS + 1):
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

        def update(p: Value, count: Value) -> None:
            _combine(
                scratch, builder.offset(factor, p), self.width, values, count, p & -PANEL_LANES, self.width
            )

        with builder.count(0, self.count) as j:
            row, first = self._row(values, j), self._after(j)
            with builder.when((j > 0) & (self.inner > 0)):
                update(j, j)
                Array(pivots)[j] = Array(pivots)[j] + Array(scratch)[j]
                self._each_vector(
                    first, lambda at, inside: _store(row, at, inside(_load(row, at) + _load(scratch, at)))
                )
            inverse = -1.0 / Array(pivots)[j]
            self._each_vector(first, lambda at, _: _store(self._row(factor, j), at, _load(row, at) * inverse))

        def scatter(_: Value, q: Value, cell: Value) -> None:
            Array(self.cells)[cell] = Array(self.cells)[cell] + Array(scratch)[q]

        self._each_outer_row(lambda p: update(p, self.count), scatter)

    def factorise_backward(self, shares: Value) -> None:
        builder, (pivots, values, *_) = self.builder, self._places(self.cells)
        of_pivots, of_values, of_factor, later = self._places(shares)
        product, one = self._row(later, self.width), builder.constant(1, INT)

        def gather(p: Value, q: Value, cell: Value) -> None:
            Array(later)[p * self.width + q] = Array(later)[q * self.width + p] = Array(shares)[cell]

        self._each_outer_row(lambda _: None, gather)
        with builder.count(self.inner, self.inner + self.outer) as p:
            Array(later)[p * self.width + p] = 2.0 * Array(later)[p * self.width + p]
        with builder.count(self.count - 1, -1, -1) as j:
            row, of_row, first = self._row(values, j), self._row(of_values, j), self._after(j)
            rest, inverse = self.inner + self.outer - first, -1.0 / Array(pivots)[j]
            _combine(
                product,
                builder.offset(row, first),
                one,
                self._row(later, first),
                rest,
                first & -PANEL_LANES,
                self.width,
            )
            dot = Variable(builder, builder.constant(0.0, FLOAT, PANEL_LANES))

            def write(at: Value, inside: Callable[[Value], Value]) -> None:
                through, own = inside(_load(product, at)), inside(_load(self._row(of_factor, j), at))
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
