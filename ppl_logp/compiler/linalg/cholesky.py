"""The Cholesky factorisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.assembler.builder import Builder, Variable
from ppl_logp.compiler.assembler.values import BOOL, Value
from ppl_logp.compiler.linalg.fortran import lapack, method
from ppl_logp.compiler.linalg.matrices import SMALL, TINY, band, entries, from_entries, order_of, symmetric
from ppl_logp.compiler.linalg.panels import Matrix, Panel, each_vector, fill
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.tensor.chain import Chain
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.node import FLOAT, Node, Shape
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.routine import NativeRoutine, call, result_of
from ppl_logp.compiler.tensor.views import constant, subscript, transpose

__all__ = ["Cholesky", "cholesky", "solve_with_factor", "through_triangle"]

_PANEL_VECTORS = 6


def cholesky(matrix: Node, lower: bool = True) -> Node:
    """The factor, from the same triangle of `matrix`. It is all NaN if that is not positive definite."""
    if lower:
        return transpose(cholesky(transpose(matrix), lower=False))
    n, matrix = order_of(matrix), cast(matrix, FLOAT)
    return _written_out(matrix) if n <= TINY else call(Cholesky(n), matrix)[0]


def solve_with_factor(factor: Node, right: Node) -> Node:
    """`inverse(factor @ factor.T) @ right`, for a lower triangular factor."""
    return solve_triangular(transpose(factor), solve_triangular(factor, right, True), False)


def through_triangle(upper: Node, share: Node) -> Node:
    """The cotangent of the triangle that gave the factor `upper`, from twice that of the symmetric matrix."""
    weights = np.triu(np.ones(upper.shape)) - 0.5 * np.eye(upper.shape[0])
    # A factor that failed can only have a zero cotangent, wherever the density is finite.
    return select(f.isnan(subscript(upper, 0, 0)), 0.0, share) * weights


def _written_out(matrix: Node) -> Node:
    rows, n, is_positive = entries(matrix), matrix.shape[0], constant(True)
    for i, row in enumerate(rows):
        for earlier in rows[:i]:
            row[i:] = [x - earlier[i] * y for x, y in zip(row[i:], earlier[i:], strict=True)]
        # A pivot that is not positive makes every later one NaN or -inf, so the last one tells.
        is_positive, root = row[i] > 0, f.sqrt(row[i])
        row[:] = [*[constant(0.0)] * i, root, *(row[j] * (1 / root) for j in range(i + 1, n))]
    return from_entries([[select(is_positive, x, np.nan) for x in row] for row in rows])


@dataclass(frozen=True)
class Cholesky(NativeRoutine):
    """The upper factor, whose rows are sums of the rows above them."""

    n: int

    @property
    def _library(self) -> str | None:
        return "dpotrf" if self.n > SMALL else None

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [((self.n, self.n), FLOAT)]

    def cost(self) -> float:
        return 50 * self.n + self.n**3 / 20

    def describe(self) -> str:
        return f"Cholesky factorisation of order {self.n}, {method(self._library)}"

    def evaluate(self, matrix: np.ndarray) -> list[np.ndarray]:
        try:
            upper = np.linalg.cholesky(matrix.T).T
        except np.linalg.LinAlgError:
            upper = np.zeros(matrix.shape)
        return [upper if upper[-1, -1] > 0 else np.full(matrix.shape, np.nan)]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: Chain) -> list[Any]:
        # With M the symmetric matrix that has the upper triangle of `cotangent @ U.T`, it is U⁻¹ M U⁻ᵀ.
        upper = result_of(node, 0)
        # The zeros under the diagonal are constants, so a NaN slope there must not spread.
        share = cotangent[0] if chain.finiteness.level(cotangent[0]) else band(cotangent[0], lowest=0)
        middle = symmetric(matmul(share, transpose(upper)), lower=False)
        half = solve_triangular(upper, middle, False)
        return [through_triangle(upper, solve_triangular(upper, transpose(half), False))]

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, matrix, upper = self.n, Matrix(args[0], self.n), Matrix(results[0], self.n)
        fill(upper.pointer, n * n, 0.0)
        if self._library:
            with builder.count(0, n) as i:
                for j, lanes in each_vector(builder, i, n):
                    upper.store(i, j, matrix.load(i, j, lanes))
            succeeded = lapack(builder, "dpotrf", "L", n, upper.pointer, n)
        else:
            succeeded = builder.constant(True, BOOL)
            self._emit_loops(builder, matrix, upper)
        # Not every LAPACK reports a NaN pivot. The last entry shows any failure on the way to it.
        with builder.when(~(succeeded & (upper.load(n - 1, n - 1) > 0.0)), rare=True):
            fill(upper.pointer, n * n, math.nan)

    def _emit_loops(self, builder: Builder, matrix: Matrix, upper: Matrix) -> None:
        """Panels from left to right: first their rows above the diagonal, then those that cross it."""
        length = _PANEL_VECTORS * builder.cpu.width
        for start in range(0, self.n, length):
            stop = min(start + length, self.n)
            panel = Panel(builder, start, stop - start)
            with builder.count(0, stop) as i:
                [row] = panel.add_rows(
                    [panel.load(matrix, i)], upper, (0, i, 1), lambda k: [-upper.load(k, i)]
                )
                root = Variable(builder, upper.load(i, i))
                with builder.when(i >= start):
                    panel.store(upper, i, row)
                    root.set(builder.intrinsic("sqrt", upper.load(i, i)))
                pivot = root.get()
                scale = 1.0 / pivot
                row = [
                    builder.select(j > i, value * scale, builder.select(j.eq(i), pivot, 0.0))
                    for j, value in zip(panel.columns(), row, strict=True)
                ]
                panel.store(upper, i, row)
