"""A Kronecker product of symmetric matrices plus a multiple of the identity, by one eigendecomposition each.

No derivative goes through the eigenvectors, whose own are infinite where eigenvalues repeat.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_logp.compiler.linalg.matrices import by_rows, identity
from ppl_logp.compiler.linalg.spectral import symmetric_eigen
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import ChainRule, Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import all_of, sum_of
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import constant, move_axis, subscript, transpose


class _Product:
    def __init__(self, noise: Node, *matrices: Node):
        self.args, self.matrices = (noise, *matrices), matrices
        self.shape = tuple(matrix.shape[0] for matrix in matrices)
        pairs = [symmetric_eigen(matrix, lower=True, any_signs=True) for matrix in matrices]
        self.vectors = [vectors for _, vectors in pairs]
        self.values = [
            subscript(x, slice(None), *[None] * (len(pairs) - 1 - k)) for k, (x, _) in enumerate(pairs)
        ]
        spectrum = math.prod(self.values, start=constant(1.0)) + noise
        self.is_positive = all_of(spectrum > 0)
        self.spectrum = select(self.is_positive, spectrum, np.nan)

    def unfolded(self, columns: Node, axis: int) -> Node:
        """Vectors on the grid, with a row for each point of one axis."""
        moved = move_axis(reshape(columns, (*self.shape, columns.size // math.prod(self.shape))), axis, 0)
        return reshape(moved, (self.shape[axis], columns.size // self.shape[axis]))

    def times(self, matrices: Sequence[Node | None], columns: Node) -> Node:
        """The Kronecker product of the matrices times the columns. None stands for an identity."""
        for axis, matrix in enumerate(matrices):
            if matrix:
                others = (*self.shape[:axis], *self.shape[axis + 1 :], columns.size // math.prod(self.shape))
                product = reshape(matmul(matrix, self.unfolded(columns, axis)), (self.shape[axis], *others))
                columns = reshape(move_axis(product, 0, axis), columns.shape)
        return columns

    def _along_eigenvectors(self, right: Node) -> tuple[Node, Node]:
        """The columns, and their solutions."""
        rotated = self.times(list(map(transpose, self.vectors)), right)
        return rotated, rotated / by_rows(reshape(self.spectrum, right.shape[:1]), right)

    def solve(self, right: Node) -> Node:
        _, solved = self._along_eigenvectors(right)
        return KroneckerSolution().build(self.times(self.vectors, solved), right, *self.args)

    def forms(self, columns: Node) -> Node:
        rotated, solved = self._along_eigenvectors(columns)
        return KroneckerForms().build(sum_of(rotated * solved, [0]), columns, *self.args)

    def shares(self, a: Node, b: Node) -> list[Node]:
        """The cotangents of the noise and the matrices, when that of the whole is `a @ b.T`."""
        shares = [sum_of(a * b)]
        for axis in range(len(self.shape)):
            others = self.times([None if k == axis else x for k, x in enumerate(self.matrices)], b)
            shares.append(matmul(self.unfolded(a, axis), transpose(self.unfolded(others, axis))))
        return shares

    def if_positive(self, shares: Sequence[Node]) -> list[Node]:
        """A factor that failed can only have a zero cotangent, wherever the density is finite."""
        return [select(self.is_positive, share, 0.0) for share in shares]


@dataclass(frozen=True)
class KroneckerSolution(CustomDerivative):
    """Of the right-hand side, the noise and the matrices."""

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node]:
        product = _Product(*node.args[2:])
        solved = product.solve(cotangent)
        return product.if_positive([solved, *product.shares(-solved, node)])


@dataclass(frozen=True)
class KroneckerForms(CustomDerivative):
    """Of the columns, the noise and the matrices. Its gradient takes one solve, where a product takes two."""

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node]:
        product = _Product(*node.args[2:])
        solved = product.solve(node.args[1])
        weighted = cotangent * solved
        return product.if_positive([2 * weighted, *product.shares(-weighted, solved)])


@dataclass(frozen=True)
class KroneckerLogDeterminant(CustomDerivative):
    """Of the noise and the matrices."""

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node]:
        product = _Product(*node.args[1:])
        if chain.higher_order:  # By solves, whose derivatives are known, though they take a whole inverse.
            ones = identity(product.spectrum.size)
            return product.if_positive(product.shares(cotangent * product.solve(ones), ones))
        weights = cotangent / product.spectrum
        shares = [sum_of(weights)]
        for axis, vectors in enumerate(product.vectors):
            others = [k for k in range(weights.ndim) if k != axis]
            own = sum_of(math.prod((product.values[k] for k in others), start=weights), others)
            shares.append(matmul(vectors * own, transpose(vectors)))
        return product.if_positive(shares)


class Kronecker:
    """The product of the `matrices`, plus `noise` on the diagonal. Row i is the product's row `cells[i]`."""

    is_triangular = False

    def __init__(self, matrices: Sequence[Node], noise: Node, cells: np.ndarray):
        self._product = _Product(noise, *matrices)
        self._cells, self._order = constant(cells), constant(np.argsort(cells))

    def describe(self) -> str:
        return f"Kronecker product on a grid of {' x '.join(f'{n:,}' for n in self._product.shape)}"

    def is_positive(self) -> Node:
        return self._product.is_positive

    def log_determinant(self) -> Node:
        return KroneckerLogDeterminant().build(sum_of(f.log(self._product.spectrum)), *self._product.args)

    def solve(self, right: Node) -> Node:
        return take(self._product.solve(take(right, self._order)), self._cells)

    def forms(self, columns: Node) -> Node:
        """Each column times its solution."""
        return self._product.forms(take(columns, self._order))
