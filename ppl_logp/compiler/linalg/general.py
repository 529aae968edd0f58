"""Solves, inverses and determinants of square matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ppl_logp.compiler.linalg.cholesky import cholesky, solve_with_factor
from ppl_logp.compiler.linalg.lu import eliminate, factorise
from ppl_logp.compiler.linalg.matrices import (
    TINY,
    entries,
    identity,
    order_of,
    outer,
    solved_cotangent,
    without_slope,
)
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.tensor.custom import CustomDerivative
from ppl_logp.compiler.tensor.elementwise import cast, f
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node
from ppl_logp.compiler.tensor.reductions import reduce, sum_of
from ppl_logp.compiler.tensor.views import constant, diagonal, full, transpose

__all__ = ["determinant", "inverse", "log_determinant", "solve"]


def solve(matrix: Node, right: Node, positive: bool = False) -> Node:
    """`inverse(matrix) @ right`. With `positive`, the matrix is symmetric and has to be positive definite."""
    n, matrix, right = order_of(matrix, right), cast(matrix, FLOAT), cast(right, FLOAT)
    if not right.size:
        return right
    if positive:
        solution = solve_with_factor(cholesky(matrix), right)
    elif n <= TINY:
        upper, reduced, _ = eliminate(matrix, right)
        solution = solve_triangular(upper, reduced, False)
    else:
        packed, rows, _ = factorise(matrix)
        solution = solve_triangular(packed, solve_triangular(packed, take(right, rows), True, True), False)
    return solution if n <= TINY else Solution(positive).build(solution, matrix, right)


def inverse(matrix: Node) -> Node:
    return solve(matrix, identity(order_of(matrix)))


def _solve_transposed(matrix: Node, right: Node) -> Node:
    packed, rows, _ = factorise(matrix)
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
    upper, _, sign = eliminate(matrix, full((n,), 0.0)) if n <= TINY else factorise(matrix)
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
