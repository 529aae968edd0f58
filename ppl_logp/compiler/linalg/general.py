"""Solves, inverses and determinants of square matrices, by the LU factorisation with partial pivoting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.linalg.cholesky import cholesky, solve_with_factor
from ppl_logp.compiler.linalg.matrices import (
    TINY,
    band,
    entries,
    from_entries,
    identity,
    order_of,
    outer,
    solved_cotangent,
    without_slope,
)
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.tensor.elementwise import cast, f, guard, select
from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import FLOAT, INT, ChainRule, Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import all_of, reduce, sum_of
from ppl_logp.compiler.tensor.routine import Results, SquareRoutine, call, result_of
from ppl_logp.compiler.tensor.shaping import stack
from ppl_logp.compiler.tensor.views import constant, diagonal, full, subscript, transpose


def solve(matrix: Node, right: Node, positive: bool = False) -> Node:
    """`inverse(matrix) @ right`. With `positive`, the matrix is symmetric and has to be positive definite."""
    n, matrix, right = order_of(matrix, right), cast(matrix, FLOAT), cast(right, FLOAT)
    if not right.size:
        return right
    if positive:
        solution = solve_with_factor(cholesky(matrix), right)
    elif n <= TINY:
        upper, reduced, _ = _eliminate(matrix, right)
        solution = solve_triangular(upper, reduced, False)
    else:
        packed, rows, _ = _factorise(matrix)
        solution = solve_triangular(packed, solve_triangular(packed, take(right, rows), True, True), False)
    return solution if n <= TINY else Solution(positive).build(solution, matrix, right)


def inverse(matrix: Node) -> Node:
    return solve(matrix, identity(order_of(matrix)))


def _solve_transposed(matrix: Node, right: Node) -> Node:
    packed, rows, _ = _factorise(matrix)
    halfway = solve_triangular(transpose(packed), right, True)
    return scatter(solve_triangular(transpose(packed), halfway, False, True), rows, rows.size)


@dataclass(frozen=True)
class Solution(CustomDerivative):
    positive: bool

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node]:
        matrix = node.args[1]
        solved = solve(matrix, cotangent, True) if self.positive else _solve_transposed(matrix, cotangent)
        right = solved_cotangent(chain, node, cotangent, solved)
        return [-outer(chain, right, node), right]


def _pivots(matrix: Node) -> tuple[Node, Node]:
    """The diagonal of U, and the sign of the permutation."""
    n = order_of(matrix)
    if not n:
        return full((0,), 1.0), constant(1.0)
    upper, _, sign = _eliminate(matrix, full((n,), 0.0)) if n <= TINY else _factorise(matrix)
    return diagonal(upper), sign


def determinant(matrix: Node) -> Node:
    matrix = cast(matrix, FLOAT)
    pivots, sign = _pivots(matrix)
    value = sign * reduce("mul", pivots)
    if pivots.size <= TINY:  # Elimination treats a zero pivot as a special case.
        return f.surrogate(value, _by_minors(entries(matrix)))
    return Determinant(logarithm=False).build(value, matrix)


def _by_minors(rows: list[list[Node]]) -> Node:
    if not rows:
        return constant(1.0)
    minors = [_by_minors([row[:k] + row[k + 1 :] for row in rows[1:]]) for k in range(len(rows))]
    return sum(((-1) ** k * rows[0][k] * minor for k, minor in enumerate(minors)), constant(0.0))


def log_determinant(matrix: Node) -> tuple[Node, Node]:
    """The determinant's sign, and the logarithm of its size."""
    matrix = cast(matrix, FLOAT)
    pivots, sign = _pivots(matrix)
    value = sum_of(f.log(abs(pivots)))
    sign = f.stop_gradient(sign * reduce("mul", f.sign(pivots)))
    return sign, value if pivots.size <= TINY else Determinant(logarithm=True).build(value, matrix)


@dataclass(frozen=True)
class Determinant(CustomDerivative):
    logarithm: bool

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node]:
        matrix = node.args[1]
        scale = cotangent if self.logarithm else chain.times(cotangent, node)
        share = chain.times(scale, transpose(inverse(matrix)))
        return [share if self.logarithm else without_slope(share, f.eq(node, 0) & f.ne(cotangent, 0), matrix)]


def _factorise(matrix: Node) -> tuple[Node, Node, Node]:
    """For `matrix[rows] = L @ U`: U with L below its diagonal, `rows`, and the sign of that permutation."""
    packed, rows, sign = call(LU(matrix.shape[0]), transpose(matrix))
    return transpose(packed), rows, sign


def _eliminate(matrix: Node, right: Node) -> tuple[Node, Node, Node]:
    """For a tiny matrix: U, `right` after the same steps, and the sign of the permutation."""
    rows = [[*row, subscript(right, i)] for i, row in enumerate(entries(matrix))]
    n, sign = len(rows), constant(1.0)
    for k in range(n):
        for i in range(k + 1, n):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            sign = select(swap, -sign, sign)
            for j in range(k, n + 1):
                a, b = rows[k][j], rows[i][j]
                rows[k][j], rows[i][j] = select(swap, b, a), select(swap, a, b)
        pivot = select(f.eq(rows[k][k], 0), 1.0, rows[k][k])
        for row in rows[k + 1 :]:
            ratio = row[k] / pivot
            row[k:] = [constant(0.0), *(row[j] - ratio * rows[k][j] for j in range(k + 1, n + 1))]
    return from_entries([row[:n] for row in rows]), stack([row[n] for row in rows]), sign


class LU(SquareRoutine):
    """As in LAPACK, the argument and the factors are stored column by column."""

    title = "LU factorisation"

    def results(self) -> Results:
        return [((self.n, self.n), FLOAT), ((self.n,), INT), ((), FLOAT)]

    def cost(self) -> float:
        return 4 * self.n**2 + self.n**3 / 10

    def evaluate(self, columns: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg.lapack import dgetrf

        packed, pivots, _ = dgetrf(columns.T)
        rows = np.arange(self.n)
        for k, pivot in enumerate(pivots):
            rows[[k, pivot]] = rows[[pivot, k]]
        return [packed.T, rows, (-1.0) ** np.sum(pivots != np.arange(self.n))]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        if cotangent[0] is None:  # The sign is constant.
            return [None]
        # With F the sum of Lᵀ L̄ below the diagonal and Ū Uᵀ on and above it, it is L⁻ᵀ F U⁻ᵀ.
        packed, share = transpose(result_of(node, 0)), transpose(cotangent[0])
        lower, upper = band(packed, highest=-1) + identity(self.n), band(packed, lowest=0)
        middle = band(matmul(transpose(lower), band(share, highest=-1)), highest=-1)
        middle += band(matmul(band(share, lowest=0), transpose(upper)), lowest=0)
        half = solve_triangular(transpose(packed), middle, False, True)
        permuted = transpose(solve_triangular(packed, transpose(half), False))
        return [guard(all_of(f.eq(share, 0)), transpose(scatter(permuted, result_of(node, 1), self.n)))]
