"""The matrix exponential."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.linalg.matrices import order_of
from ppl_logp.compiler.tensor.elementwise import cast, f, guard, select
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, Shape
from ppl_logp.compiler.tensor.reductions import reduce
from ppl_logp.compiler.tensor.routine import Routine, call
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import full, subscript, transpose

__all__ = ["MatrixExponential", "exponential"]


def exponential(matrix: Node) -> Node:
    n, matrix = order_of(matrix), cast(matrix, FLOAT)
    return call(MatrixExponential(n), matrix)[0] if n else matrix


@dataclass(frozen=True)
class MatrixExponential(Routine):
    n: int

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [((self.n, self.n), FLOAT)]

    def cost(self) -> float:
        return 22 * (20 + self.n**2 + self.n**3 / 6)  # About so many matrix products.

    def describe(self) -> str:
        return f"matrix exponential of order {self.n}"

    def evaluate(self, matrix: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg import expm

        return [expm(matrix) if np.isfinite(matrix).all() else np.full(matrix.shape, np.nan)]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        # The derivative at A in the direction E is the upper right block of exp([[A, E], [0, A]]).
        flipped, largest = transpose(node.args[0]), f.stop_gradient(reduce("max", abs(cotangent[0])))
        size = select(largest <= 0, 1.0, largest)
        top = concatenate([flipped, cotangent[0] / size], 1)
        whole = exponential(concatenate([top, concatenate([full(flipped.shape, 0.0), flipped], 1)]))
        return [guard(largest <= 0, size * subscript(whole, slice(self.n), slice(self.n, None)))]
