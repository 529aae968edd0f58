"""The matrix exponential."""

import math
from collections.abc import Sequence

from ppl_logp.compiler.assembler.builder import Builder, Value, Variable
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.panels import Matrix, each_vector, fill
from ppl_logp.compiler.emitters.linalg.product import Product, ProductEmitter
from ppl_logp.compiler.linalg.exponential import MatrixExponential
from ppl_logp.compiler.tensor.node import FLOAT, INT

__all__ = ["MatrixExponentialEmitter"]

_MAX_NORM, _TERMS = 1.0, 18
"""At this norm, the first term left out of the series is 1/19!, which is less than 1e-17."""


class MatrixExponentialEmitter(Emitter[MatrixExponential]):
    """Halves the matrix until Taylor's series converges quickly, and squares the sum as often."""

    def scratch(self) -> int:
        return 2 * self.op.n**2

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, (result,), scaled, product = self.op.n, results, scratch, builder.offset(scratch, self.op.n**2)

        def multiply_into_result(left: Value, factor: Value | float) -> None:
            ProductEmitter(Product(n, n, n, False, False)).emit(builder, [left, result], [product], scratch)
            _scale(result, product, n * n, factor)

        def add_identity() -> None:
            with builder.count(0, n * n, n + 1) as k:
                builder.store(builder.offset(result, k), builder.load(builder.offset(result, k)) + 1.0)

        scale, squarings = self._emit_scaling(builder, Matrix(args[0], n))
        _scale(scaled, args[0], n * n, scale)
        fill(result, n * n, 0.0)
        with builder.count(_TERMS, 0, -1) as k:
            add_identity()
            multiply_into_result(scaled, 1.0 / builder.convert("sitofp", k, FLOAT))
        add_identity()
        with builder.count(0, squarings):
            multiply_into_result(result, 1.0)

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


def _scale(target: Value, source: Value, length: int, factor: Value | float) -> None:
    builder = target.builder
    for k, lanes in each_vector(builder, 0, length):
        builder.store(
            builder.offset(target, k), builder.load(builder.offset(source, k), FLOAT, lanes) * factor
        )
