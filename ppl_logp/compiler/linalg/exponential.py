"""The matrix exponential."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.assembler.builder import Builder, Variable
from ppl_logp.compiler.assembler.values import INT, Value
from ppl_logp.compiler.linalg.matrices import order_of
from ppl_logp.compiler.linalg.panels import Matrix, each_vector, fill
from ppl_logp.compiler.linalg.product import Product
from ppl_logp.compiler.tensor.chain import Chain
from ppl_logp.compiler.tensor.elementwise import cast, select
from ppl_logp.compiler.tensor.node import FLOAT, Node, Shape
from ppl_logp.compiler.tensor.reductions import reduce
from ppl_logp.compiler.tensor.routine import NativeRoutine, call
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import full, subscript, transpose

__all__ = ["exponential"]

_MAX_NORM, _TERMS = 1.0, 18
"""At this norm, the first term left out of the series is 1/19!, which is less than 1e-17."""


def exponential(matrix: Node) -> Node:
    n, matrix = order_of(matrix), cast(matrix, FLOAT)
    return call(Exponential(n), matrix)[0] if n else matrix


@dataclass(frozen=True)
class Exponential(NativeRoutine):
    """Halves the matrix until Taylor's series converges quickly, and squares the sum as often."""

    n: int

    @property
    def _product(self) -> Product:
        return Product(self.n, self.n, self.n, False, False)

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [((self.n, self.n), FLOAT)]

    def scratch(self) -> int:
        return 2 * self.n**2

    def cost(self) -> float:
        return (_TERMS + 4) * (self._product.cost() + self.n**2)

    def describe(self) -> str:
        return f"matrix exponential of order {self.n}"

    def evaluate(self, matrix: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg import expm

        return [expm(matrix) if np.isfinite(matrix).all() else np.full(matrix.shape, np.nan)]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: Chain) -> list[Any]:
        # The derivative at A in the direction E is the upper right block of exp([[A, E], [0, A]]).
        flipped, size = transpose(node.args[0]), reduce("max", abs(cotangent[0]))
        top = concatenate([flipped, cotangent[0] / size], 1)
        whole = exponential(concatenate([top, concatenate([full(flipped.shape, 0.0), flipped], 1)]))
        return [select(size <= 0, 0.0, size * subscript(whole, slice(self.n), slice(self.n, None)))]

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, (result,), scaled, product = self.n, results, scratch, builder.offset(scratch, self.n**2)

        def multiply_into_result(left: Value, factor: Value | float) -> None:
            self._product.emit(builder, [left, result], [product], scratch)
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
        with builder.count(0, self.n) as i:
            row = Variable(builder, builder.constant(0.0))
            with builder.count(0, self.n) as j:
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
