"""Solving with a triangular matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.linalg.matrices import TINY, as_stored, band, order_of, outer, solved_cotangent
from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, Shape
from ppl_logp.compiler.tensor.routine import Results, Routine, call, result_of
from ppl_logp.compiler.tensor.shaping import stack
from ppl_logp.compiler.tensor.views import subscript, transpose


def solve_triangular(matrix: Node, right: Node, lower: bool, unit: bool = False) -> Node:
    """`inverse(matrix) @ right`, for a vector or a matrix. Only one triangle of `matrix` is read.

    With `unit`, the diagonal counts as ones.
    """
    n, matrix, right = order_of(matrix, right), cast(matrix, FLOAT), cast(right, FLOAT)
    if not right.size:
        return right
    if n <= TINY:
        return _substitute(matrix, right, lower, unit)
    stored, transposed = as_stored(matrix)
    return call(TriangularSolve(right.shape, lower, unit, transposed), stored, right)[0]


def _substitute(matrix: Node, right: Node, lower: bool, unit: bool) -> Node:
    solved: dict[int, Node] = {}
    for i in range(matrix.shape[0])[:: 1 if lower else -1]:
        row = subscript(right, i)
        for k, earlier in solved.items():
            row = row - subscript(matrix, i, k) * earlier
        solved[i] = row if unit else row * (1 / subscript(matrix, i, i))
    return stack([solved[i] for i in sorted(solved)])


@dataclass(frozen=True)
class TriangularSolve(Routine):
    shape: Shape
    """That of the right-hand side."""
    lower: bool
    unit: bool
    transposed: bool
    """The argument is the transpose of the matrix that `lower` describes."""

    @property
    def columns(self) -> int:
        return self.shape[1] if len(self.shape) == 2 else 1

    def results(self) -> Results:
        return [(self.shape, FLOAT)]

    def cost(self) -> float:
        return self.shape[0] * (15 + self.shape[0] * (0.3 + self.columns / 10))

    def describe(self) -> str:
        return f"triangular solve for shape {self.shape}"

    def evaluate(self, stored: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg.blas import dtrsm

        matrix, columns = stored.T if self.transposed else stored, right.reshape(len(right), -1)
        return [dtrsm(1.0, matrix, columns, lower=self.lower, diag=self.unit).reshape(self.shape)]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        solution, stored = result_of(node, 0), node.args[0]
        flipped = stored if self.transposed else transpose(stored)
        solved = solve_triangular(flipped, cotangent[0], not self.lower, self.unit)
        right = solved_cotangent(chain, solution, cotangent[0], solved)
        if not wanted[0]:
            return [None, right]
        share, is_lower = -outer(chain, right, solution, self.transposed), self.lower != self.transposed
        return [band(share, highest=-self.unit) if is_lower else band(share, lowest=self.unit), right]
