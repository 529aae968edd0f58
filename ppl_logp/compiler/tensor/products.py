"""Matrix products. They stay whole through differentiation; `expand` then picks a way to compute each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, Op
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.views import View, make, subscript, transpose

_ALL = slice(None)


@dataclass(frozen=True)
class MatMul(Op):
    """A matrix times a vector or a matrix, all of doubles, with no axis of length 0 or 1."""

    def build(self, a: Node, b: Node) -> Node:
        return matmul(a, b)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        a, b = node.args
        if b.ndim == 2:
            safe = chain.clamped(cotangent)
            return [
                matmul(safe, transpose(chain.finite_part(b))) if wanted[0] else None,
                matmul(transpose(chain.finite_part(a)), safe) if wanted[1] else None,
            ]
        column = subscript(cotangent, _ALL, None)
        shares: list[Any] = [None, None]
        if wanted[0] and isinstance(a.op, View) and transpose(a) is a.args[0]:  # In the order of its memory.
            shares[0] = transpose(chain.times(cotangent, subscript(b, _ALL, None)))
        elif wanted[0]:
            shares[0] = chain.times(column, b)
        if wanted[1] and chain.is_finite(a):
            shares[1] = matmul(transpose(a), chain.clamped(cotangent))
        elif wanted[1]:
            shares[1] = sum_of(chain.times(column, a), [0])
        return shares


def matmul_by_elements(a: Node, b: Node) -> Node:
    """The product of a matrix and a vector or matrix, as a sum of elementwise products."""
    return sum_of(a * b if b.ndim == 1 else subscript(a, _ALL, _ALL, None) * b, [1])


def matmul(a: Node, b: Node) -> Node:
    """`a @ b` for vectors and matrices."""
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not line up for a matrix product")
    if a.ndim == 1:
        return sum_of(a * b) if b.ndim == 1 else matmul(transpose(b), a)
    if b.ndim == 2 and b.shape[1] == 1:
        return subscript(matmul(a, subscript(b, _ALL, 0)), _ALL, None)
    if a.shape[0] == 1:
        return subscript(matmul(subscript(a, 0), b), None)
    if a.shape[1] == 1 or not (a.size and b.size) or FLOAT not in (a.kind, b.kind):
        return matmul_by_elements(a, b)
    return make(MatMul(), [cast(a, FLOAT), cast(b, FLOAT)], (a.shape[0], *b.shape[1:]), FLOAT)
