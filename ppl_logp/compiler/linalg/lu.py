"""The LU factorisation with partial pivoting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl_logp.compiler.linalg.matrices import band, entries, from_entries, identity
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.tensor.elementwise import f, guard, select
from ppl_logp.compiler.tensor.indexing import scatter
from ppl_logp.compiler.tensor.node import FLOAT, INT, ChainRule, Node, Shape
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import all_of
from ppl_logp.compiler.tensor.routine import Routine, call, result_of
from ppl_logp.compiler.tensor.shaping import stack
from ppl_logp.compiler.tensor.views import constant, subscript, transpose

__all__ = ["LU", "Factors", "eliminate", "factorise"]


class Factors(NamedTuple):
    """`matrix[rows] = L @ U`."""

    packed: Node
    """U, and below it L without its unit diagonal."""
    rows: Node
    sign: Node
    """That of the permutation."""


def factorise(matrix: Node) -> Factors:
    packed, rows, sign = call(LU(matrix.shape[0]), transpose(matrix))
    return Factors(transpose(packed), rows, sign)


def eliminate(matrix: Node, right: Node) -> tuple[Node, Node, Node]:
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


@dataclass(frozen=True)
class LU(Routine):
    """As in LAPACK, the argument and the factors are stored column by column."""

    n: int

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [((self.n, self.n), FLOAT), ((self.n,), INT), ((), FLOAT)]

    def cost(self) -> float:
        return 4 * self.n**2 + self.n**3 / 10

    def describe(self) -> str:
        return f"LU factorisation of order {self.n}"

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
