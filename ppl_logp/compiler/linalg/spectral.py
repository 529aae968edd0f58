"""Eigenvalues and eigenvectors of a symmetric matrix, and the exponential of any square one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ppl_logp.compiler.linalg.matrices import band, order_of, without_slope
from ppl_logp.compiler.tensor.elementwise import cast, f, guard, select
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import reduce
from ppl_logp.compiler.tensor.routine import Results, SquareRoutine, call, result_of
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import full, subscript, transpose

_LEAST_GAP = 1e-12
"""Dividing by a smaller relative gap leaves fewer than four digits."""


def symmetric_eigen(matrix: Node, lower: bool, any_signs: bool = False) -> tuple[Node, Node]:
    """The eigenvalues in rising order, and the eigenvectors as columns. Only one triangle is read."""
    n = order_of(matrix)
    if not n:
        return full((0,), 0.0), full((0, 0), 0.0)
    values, rows = call(SymmetricEigen(n, lower, any_signs), transpose(cast(matrix, FLOAT)))
    return values, transpose(rows)


@dataclass(frozen=True)
class SymmetricEigen(SquareRoutine):
    """Matrices are stored column by column, so the vectors have SciPy's signs. NaN stands for failure."""

    title = "eigendecomposition"
    lower: bool
    #: Whether the vectors' signs do not matter, which allows a quicker method.
    any_signs: bool = False

    @property
    def driver(self) -> Literal["evd", "evr"]:
        return "evd" if self.any_signs else "evr"

    def results(self) -> Results:
        return [((self.n,), FLOAT), ((self.n, self.n), FLOAT)]

    def cost(self) -> float:
        return 3000 + 300 * self.n**2 + self.n**3

    def evaluate(self, columns: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg import eigh

        if not np.isfinite(columns).all():
            return [np.full(shape, np.nan) for shape, _ in self.results()]
        values, vectors = eigh(columns.T, lower=self.lower, driver=self.driver)
        return [values, vectors.T]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        values, rows = result_of(node, 0), result_of(node, 1)
        on_diagonal = np.eye(self.n, dtype=bool)
        gaps = select(on_diagonal, np.inf, values - subscript(values, slice(None), None))
        middle = select(on_diagonal, cotangent[0] or 0.0, 0.0)
        if cotangent[1] is not None:
            middle += chain.times(matmul(rows, transpose(cotangent[1])), 1 / gaps)
        share = matmul(transpose(rows), matmul(middle, rows))
        share = select(on_diagonal, share, share + transpose(share))
        share = select(f.isnan(subscript(values, 0)), 0.0, share)
        if cotangent[0] is not None:  # The values' second derivatives divide by the gaps too.
            is_repeated = reduce("min", abs(gaps), [0]) <= _LEAST_GAP * reduce("max", abs(values))
            share = without_slope(share, is_repeated, cotangent[0])
        return [band(share, lowest=0) if self.lower else band(share, highest=0)]


def exponential(matrix: Node) -> Node:
    n, matrix = order_of(matrix), cast(matrix, FLOAT)
    return call(MatrixExponential(n), matrix)[0] if n else matrix


class MatrixExponential(SquareRoutine):
    title = "matrix exponential"

    def cost(self) -> float:
        return 22 * (20 + self.n**2 + self.n**3 / 6)  # About so many matrix products.

    def evaluate(self, matrix: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg import expm

        return [expm(matrix) if np.isfinite(matrix).all() else np.full(matrix.shape, np.nan)]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        # The derivative at A in the direction E is the upper right block of exp([[A, E], [0, A]]).
        flipped, largest = transpose(node.args[0]), f.stop_gradient(reduce("max", abs(cotangent[0])))
        size = select(largest <= 1e-300, 1.0, largest)  # A smaller number may have no reciprocal.
        top = concatenate([flipped, cotangent[0] / size], 1)
        whole = exponential(concatenate([top, concatenate([full(flipped.shape, 0.0), flipped], 1)]))
        return [guard(largest <= 0, size * subscript(whole, slice(self.n), slice(self.n, None)))]
