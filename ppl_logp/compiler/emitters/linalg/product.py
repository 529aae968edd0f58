"""Products of two matrices that are too big to be written out, and what is made of products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_logp.assembler.builder import Builder, Operand, Value, Variable
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.fortran import blas
from ppl_logp.compiler.emitters.linalg.panels import Array, Matrix, Panel, each_panel, fill
from ppl_logp.compiler.linalg.convolution import CrossCorrelation
from ppl_logp.compiler.linalg.matrices import SMALL, as_stored
from ppl_logp.compiler.linalg.spectral import MatrixExponential
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node
from ppl_logp.compiler.tensor.routine import Results, Routine, call
from ppl_logp.compiler.tensor.views import transpose

_NARROW = 8
"""A result with so few columns is one panel, so the first matrix is read only once."""
_BLOCK_ROWS, _BLOCK_VECTORS = 4, 2
"""The part of the result that is held in registers."""


def _is_inline(rows: int, inner: int, columns: int, a_transposed: bool) -> bool:
    """The loops are not blocked for the cache, so they suit what stays in it or is read in order."""
    if columns <= _NARROW:
        return not a_transposed or min(rows, inner) <= SMALL
    if rows <= _NARROW and min(inner, columns) <= SMALL:
        return True
    return rows * inner * columns <= SMALL**3 and max(rows, columns) * inner <= 4 * SMALL**2


def matrix_product(a: Node, b: Node) -> Node:
    """`a @ b`, for code that has already been differentiated."""
    (rows, inner), columns = a.shape, b.shape[1]
    if rows <= _NARROW < columns and not _is_inline(rows, inner, columns, False):
        return transpose(matrix_product(transpose(b), transpose(a)))
    a, a_transposed = as_stored(a)
    # The loops read whole rows of the second matrix.
    b, b_transposed = (b, False) if _is_inline(rows, inner, columns, a_transposed) else as_stored(b)
    return call(Product(rows, inner, columns, a_transposed, b_transposed), a, b)[0]


@dataclass(frozen=True)
class Product(Routine):
    """A `MatMul` whose operands are laid out as its code reads them."""

    rows: int
    inner: int
    columns: int
    a_transposed: bool
    b_transposed: bool

    def results(self) -> Results:
        return [((self.rows, self.columns), FLOAT)]

    def cost(self) -> float:
        return 20 + self.rows * self.inner * self.columns / 6

    def describe(self) -> str:
        return f"matrix product of shapes {self.rows, self.inner} and {self.inner, self.columns}"

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
        return [(a.T if self.a_transposed else a) @ (b.T if self.b_transposed else b)]


class ProductEmitter(Emitter[Product]):
    @property
    def library(self) -> str | None:
        op = self.op
        return None if _is_inline(op.rows, op.inner, op.columns, op.a_transposed) else "dgemm"

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        rows, inner, columns = self.op.rows, self.op.inner, self.op.columns
        if self.library:
            flip_a, a_stride = ("T", rows) if self.op.a_transposed else ("N", inner)
            flip_b, b_stride = ("T", inner) if self.op.b_transposed else ("N", columns)
            operands = (args[1], b_stride, args[0], a_stride, 0.0, results[0], columns)
            return blas(builder, "dgemm", flip_b, flip_a, columns, rows, inner, 1.0, *operands)
        a = Matrix.stored(args[0], rows, inner, self.op.a_transposed)
        b, result = Matrix(args[1], columns), Matrix(results[0], columns)

        def block(panel: Panel, some_rows: Sequence[Operand]) -> None:
            zeros = [panel.zeros()] * len(some_rows)
            sums = panel.add_rows(zeros, b, (0, inner, 1), lambda k: [a.load(i, k) for i in some_rows])
            for i, row in zip(some_rows, sums, strict=True):
                panel.store(result, i, row)

        whole = rows - rows % _BLOCK_ROWS
        for panel in each_panel(builder, columns, _BLOCK_VECTORS):
            with builder.count(0, whole, _BLOCK_ROWS) as i:
                block(panel, [i + offset for offset in range(_BLOCK_ROWS)])
            if whole < rows:
                block(panel, range(whole, rows))


class CrossCorrelationEmitter(Emitter[CrossCorrelation]):
    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        (rows, columns), (height, width) = ((1, *shape)[-2:] for shape in (self.op.shape, self.op.kernel))
        signal, kernel = Matrix(args[0], self.op.signal[-1]), Matrix(args[1], width)
        result = Matrix(results[0], columns)
        with builder.count(0, rows) as i:
            for panel in each_panel(builder, columns):
                panel.store(result, i, panel.zeros())
                with builder.count(0, height) as j:
                    shifts = Matrix(signal.address(i + j, 0), 1)
                    so_far = [panel.load(result, i)]
                    [row] = panel.add_rows(so_far, shifts, (0, width, 1), lambda k: [kernel.load(j, k)])
                    panel.store(result, i, row)


_MAX_NORM, _TERMS = 1.0, 18
"""At this norm, the first term left out of the series is 1/19!, which is less than 1e-17."""


class MatrixExponentialEmitter(Emitter[MatrixExponential]):
    """Halves the matrix until Taylor's series converges quickly, and squares the sum as often."""

    def scratch(self) -> int:
        return 2 * self.op.n**2

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, (result,), scaled, product = self.op.n, results, scratch, builder.offset(scratch, self.op.n**2)

        def multiply_into_result(left: Value, factor: Value | None = None) -> None:
            ProductEmitter(Product(n, n, n, False, False)).emit(builder, [left, result], [product], scratch)
            fill(result, n * n, product, factor)

        def add_identity() -> None:
            with builder.count(0, n * n, n + 1) as k:
                Array(result)[k] += 1.0

        scale, squarings = self._emit_scaling(builder, Matrix(args[0], n))
        fill(scaled, n * n, args[0], scale)
        fill(result, n * n, 0.0)
        with builder.count(_TERMS, 0, -1) as k:
            add_identity()
            multiply_into_result(scaled, 1.0 / builder.convert("sitofp", k, FLOAT))
        add_identity()
        with builder.count(0, squarings):
            multiply_into_result(result)

    def _emit_scaling(self, builder: Builder, matrix: Matrix) -> tuple[Value, Value]:
        """The power of a half that makes the norm small, or NaN if none does, and its exponent."""
        norm = Variable(builder, builder.constant(0.0))
        with builder.count(0, self.op.n) as i:
            row = Variable(builder, builder.constant(0.0))
            with builder.count(0, self.op.n) as j:
                row.set(row.get() + abs(matrix.load(i, j)))
            norm.set(builder.select((row.get() > norm.get()) | row.get().isnan(), row.get(), norm.get()))
        scale = Variable(builder, builder.select(norm.get() < math.inf, 1.0, math.nan))
        squarings = Variable(builder, builder.constant(0, INT))
        with builder.repeat_while(lambda: scale.get() * norm.get() > _MAX_NORM):
            scale.set(0.5 * scale.get())
            squarings.set(squarings.get() + 1)
        return scale.get(), squarings.get()
