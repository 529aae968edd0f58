"""One triangle of a symmetric matrix as a vector, so that a loop over its entries does half the work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node
from ppl_logp.compiler.tensor.routine import Results, SquareRoutine, call
from ppl_logp.compiler.tensor.views import full


class Unpack(SquareRoutine):
    """The matrix with these entries above its diagonal, row by row, this diagonal, and zeros below."""

    title = "unpacking a triangle"

    def cost(self) -> float:
        return 10 * self.n + self.n**2 / 4

    def evaluate(self, above: np.ndarray, diagonal: np.ndarray) -> list[np.ndarray]:
        matrix = np.diag(diagonal)
        matrix[np.triu_indices(self.n, 1)] = above
        return [matrix]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        return call(Pack(self.n), cotangent[0])


class Pack(SquareRoutine):
    """The entries above the diagonal, and those on it."""

    title = "packing a triangle"

    def results(self) -> Results:
        return [((self.n * (self.n - 1) // 2,), FLOAT), ((self.n,), FLOAT)]

    def cost(self) -> float:
        return 10 * self.n + self.n**2 / 8

    def evaluate(self, matrix: np.ndarray) -> list[np.ndarray]:
        return [matrix[np.triu_indices(self.n, 1)], matrix.diagonal()]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        parts = [x or full(shape, 0.0) for x, (shape, _) in zip(cotangent, self.results(), strict=True)]
        return call(Unpack(self.n), *parts)
