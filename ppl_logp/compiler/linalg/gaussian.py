"""The two terms of a multivariate normal density, whose gradients need not go back through the factorisation.

That takes a sixth of the multiplications. Any other use of a Cholesky factor is differentiated as usual.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.linalg.cholesky import Cholesky, cholesky, through_triangle
from ppl_logp.compiler.linalg.matrices import SMALL, band, outer, symmetric
from ppl_logp.compiler.linalg.triangular import TriangularSolve, solve_triangular
from ppl_logp.compiler.tensor.custom import CustomDerivative
from ppl_logp.compiler.tensor.elementwise import f, guard, name_of
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, Shape, postorder, rebuild
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import Reduce, all_of, sum_of
from ppl_logp.compiler.tensor.routine import Result, Routine, call, result_of
from ppl_logp.compiler.tensor.views import Step, View, aligned, diagonal, transpose, view

__all__ = ["InverseFromFactor", "with_gaussian_formulas"]


def with_gaussian_formulas(density: Node) -> Node:
    """Finds `sum(log(diagonal(L)))` and `sum(square(solve(L, r)))`, where `L` is a Cholesky factor."""
    if not any(isinstance(node.op, Cholesky) for node in postorder([density])):
        return density
    return rebuild([density], visit=lambda node, args: _recognised(node.with_args(args)))[0]


def _routine_behind(node: Node, kind: type) -> Node | None:
    return node.args[0] if isinstance(node.op, Result) and isinstance(node.args[0].op, kind) else None


def _recognised(node: Node) -> Node:
    op = node.op
    if not (isinstance(op, Reduce) and op.name == "add" and name_of(node.args[0]) in ("log", "square")):
        return node
    (terms,) = node.args[0].args
    base, index = (
        (terms.args[0], terms.op.index) if isinstance(terms.op, View) else (terms, aligned(terms.shape))
    )
    if name_of(node.args[0]) == "log":
        factorisation = _routine_behind(base, Cholesky)
        is_diagonal = factorisation is not None and terms is diagonal(base)
        return (
            HalfLogDeterminant().build(node, *factorisation.args) if factorisation and is_diagonal else node
        )
    solve = _routine_behind(base, TriangularSolve)
    factorisation = solve and _routine_behind(solve.args[0], Cholesky)
    if solve is None or factorisation is None or solve.op != TriangularSolve(base.shape, True, False, True):
        return node
    # Each column has to be summed whole, so that its entries share one cotangent.
    axis = index[0].axis
    is_whole = index[0] == Step(0, axis, 1) and terms.shape[axis] == base.shape[0]
    if axis not in op.axes or not is_whole or any(position.axis == axis for position in index[1:]):
        return node
    squares = sum_of(f.square(base), [0], keepdims=True, compensated=op.compensated)
    distances = SquaredDistances().build(squares, *factorisation.args, solve.args[1])
    return op.build(
        view(distances, (*terms.shape[:axis], 1, *terms.shape[axis + 1 :]), (Step(0), *index[1:]))
    )


@dataclass(frozen=True)
class HalfLogDeterminant(CustomDerivative):
    """Of the matrix that its argument's upper triangle describes."""

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node]:
        upper = cholesky(node.args[1], lower=False)
        routine = InverseFromFactor(upper.shape[0], lower=upper.shape[0] <= SMALL)
        [inverse] = call(routine, upper)
        return [through_triangle(upper, cotangent * (transpose(inverse) if routine.lower else inverse))]


@dataclass(frozen=True)
class SquaredDistances(CustomDerivative):
    """`r @ inverse(matrix) @ r`, for each column `r` of the last argument."""

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node]:
        _, matrix, right = node.args
        upper = cholesky(matrix, lower=False)
        solved = solve_triangular(upper, solve_triangular(transpose(upper), right, True), False)
        share = chain.times(2.0 * cotangent, solved)
        return [through_triangle(upper, -outer(chain, share, solved)), share]


@dataclass(frozen=True)
class InverseFromFactor(Routine):
    """`inverse(U.T @ U)`. Only one triangle of it is to be read."""

    n: int
    lower: bool

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [((self.n, self.n), FLOAT)]

    def cost(self) -> float:
        return 30 * self.n + self.n**3 / 12

    def describe(self) -> str:
        return f"inverse from a Cholesky factor of order {self.n}"

    def evaluate(self, upper: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg.lapack import dpotri

        inverse = np.triu(dpotri(upper)[0])
        return [inverse.T if self.lower else inverse]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        # With X the inverse, it is -U X (X̄ + X̄ᵀ) X, where U X = U⁻ᵀ.
        (upper,), share = node.args, cotangent[0] + transpose(cotangent[0])
        product = matmul(share, symmetric(result_of(node, 0), self.lower))
        return [
            guard(all_of(f.eq(share, 0)), band(-solve_triangular(transpose(upper), product, True), lowest=0))
        ]
