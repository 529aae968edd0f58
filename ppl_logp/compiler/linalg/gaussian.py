"""The two terms of a multivariate normal density, whose gradients need not go back through the factorisation.

That takes a sixth of the multiplications. Any other use of a Cholesky factor is differentiated as usual.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.linalg.cholesky import cholesky, solve_with_factor, through_triangle
from ppl_logp.compiler.linalg.matrices import SMALL, band, outer, symmetric
from ppl_logp.compiler.linalg.triangular import solve_triangular
from ppl_logp.compiler.tensor.elementwise import f, guard
from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.node import ChainRule, Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import all_of
from ppl_logp.compiler.tensor.routine import SquareRoutine, call, result_of
from ppl_logp.compiler.tensor.views import transpose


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
        solved = solve_with_factor(transpose(upper), right)
        share = chain.times(2.0 * cotangent, solved)
        return [through_triangle(upper, -outer(chain, share, solved)), share]


@dataclass(frozen=True)
class InverseFromFactor(SquareRoutine):
    """`inverse(U.T @ U)`. Only one triangle of it is to be read."""

    title = "inverse from a Cholesky factor"
    lower: bool

    def cost(self) -> float:
        return 30 * self.n + self.n**3 / 12

    def evaluate(self, upper: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg.lapack import dpotri

        inverse = np.triu(dpotri(upper)[0])
        return [inverse.T if self.lower else inverse]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        # With X the inverse, it is -U X (X̄ + X̄ᵀ) X, where U X = U⁻ᵀ.
        (upper,), share = node.args, cotangent[0] + transpose(cotangent[0])
        product = matmul(share, symmetric(result_of(node, 0), self.lower))
        solved = solve_triangular(transpose(upper), product, True)
        return [guard(all_of(f.eq(share, 0)), band(-solved, lowest=0))]
