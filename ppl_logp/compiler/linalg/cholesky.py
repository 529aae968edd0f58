"""The Cholesky factorisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.linalg.matrices import TINY, band, entries, from_entries, order_of, symmetric
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.routine import SquareRoutine, call, result_of
from ppl_logp.compiler.tensor.views import constant, subscript, transpose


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


class Cholesky(SquareRoutine):
    """The upper factor."""

    title = "Cholesky factorisation"

    def cost(self) -> float:
        return 50 * self.n + self.n**3 / 20

    def evaluate(self, matrix: np.ndarray) -> list[np.ndarray]:
        try:
            upper = np.linalg.cholesky(matrix.T).T
        except np.linalg.LinAlgError:
            upper = np.zeros(matrix.shape)
        return [upper if upper[-1, -1] > 0 else np.full(matrix.shape, np.nan)]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        # With M the symmetric matrix that has the upper triangle of `cotangent @ U.T`, it is U⁻¹ M U⁻ᵀ.
        upper = result_of(node, 0)
        # The zeros under the diagonal are constants, so a NaN slope there must not spread.
        is_finite = chain.is_finite(cotangent[0], may_overflow=True)
        share = cotangent[0] if is_finite else band(cotangent[0], lowest=0)
        middle = symmetric(matmul(share, transpose(upper)), lower=False)
        half = solve_triangular(upper, middle, False)
        return [through_triangle(upper, solve_triangular(upper, transpose(half), False))]
