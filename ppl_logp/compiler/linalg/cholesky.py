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
        return call(CholeskyPullback(self.n), result_of(node, 0), cotangent[0])


def _halved(n: int) -> np.ndarray:
    """Ones above the diagonal, and halves on it."""
    return np.triu(np.ones((n, n))) - 0.5 * np.eye(n)


class CholeskyPullback(SquareRoutine):
    """From an upper factor U and its cotangent, that of the triangle which was factored.

    That is the upper triangle, with half the diagonal, of the symmetric S for which `U @ S` agrees with the
    cotangent on and above the diagonal. It takes n³ / 3 multiplications, as does the inverse, which is the S
    of a log determinant. It is zero for a factor that failed, which no finite density can have used.
    """

    title = "derivative of a Cholesky factorisation"

    def cost(self) -> float:
        return 60 * self.n + self.n**3 / 12

    def evaluate(self, upper: np.ndarray, cotangent: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg.blas import dtrsm

        middle = np.triu(np.triu(cotangent) @ upper.T)
        whole = dtrsm(1.0, upper, dtrsm(1.0, upper, middle + np.triu(middle, 1).T).T)
        return [np.where(np.isnan(upper[0, 0]), 0.0, whole * _halved(self.n))]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        upper, result = node.args[0], result_of(node, 0)
        half = solve_triangular(transpose(upper), symmetric(cotangent[0], lower=False), True)
        share = matmul(solve_triangular(transpose(upper), transpose(half), True) * _halved(self.n), upper)
        shares = [-band(matmul(share, result + transpose(result)), lowest=0), share]
        return [select(f.isnan(subscript(upper, 0, 0)), 0.0, x) for x in shares]
