"""The product of a matrix with its own transpose, whose derivative takes one product and not two."""

from collections.abc import Sequence
from dataclasses import dataclass

from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.node import ChainRule, Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.views import transpose


def weighted_gram(matrix: Node, weights: Node) -> Node:
    """`(matrix * weights) @ matrix.T`, for a finite matrix."""
    return WeightedGram().build(matmul(matrix * weights, transpose(matrix)), matrix, weights)


@dataclass(frozen=True)
class WeightedGram(CustomDerivative):
    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node]:
        _, matrix, weights = node.args
        product = matmul(cotangent + transpose(cotangent), matrix)
        return [product * weights, 0.5 * sum_of(product * matrix, [0])]
