"""Small helpers on matrices of the tensor IR."""

from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.tensor.broadcasts import unfolded
from ppl_logp.compiler.tensor.elementwise import f, guard, select
from ppl_logp.compiler.tensor.node import ChainRule, Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import all_of, sum_of
from ppl_logp.compiler.tensor.shaping import assemble, contiguous
from ppl_logp.compiler.tensor.views import Placement, Step, constant, is_data, subscript, transpose

TINY = 4
"""Matrices up to this order are written out entry by entry."""
SMALL = 120
"""Up to this order our own loops are quicker than the libraries', and spare the time to import them."""

_ALL = slice(None)


def order_of(matrix: Node, right: Node | None = None) -> int:
    """The order of a square matrix, which `right` must match if it is to be solved for."""
    rows, columns = matrix.shape
    if rows != columns:
        raise ValueError(f"a square matrix is needed, but the shape is {matrix.shape}")
    if right is not None and right.shape[0] != rows:
        raise ValueError(f"shapes {matrix.shape} and {right.shape} do not line up for a linear solve")
    return rows


def as_stored(matrix: Node) -> tuple[Node, bool]:
    """The matrix, or its transpose if only that can be read without a copy, and whether it is the latter."""
    flipped = transpose(matrix)
    if not is_data(matrix) and contiguous(matrix) is not matrix and contiguous(flipped) is flipped:
        return flipped, True
    return matrix, False


def entries(matrix: Node) -> list[list[Node]]:
    return [[subscript(matrix, i, j) for j in range(matrix.shape[1])] for i in range(matrix.shape[0])]


def from_entries(rows: Sequence[Sequence[Node]]) -> Node:
    pieces = [Placement(x, (Step(i), Step(j))) for i, row in enumerate(rows) for j, x in enumerate(row)]
    return assemble((len(rows), len(rows)), pieces)


def identity(n: int) -> Node:
    return constant(np.eye(n))


def on_diagonal(rows: int, columns: int, offset: int = 0) -> Node:
    """The mask of one diagonal. A large one takes no memory."""
    return f.eq(*unfolded([constant(np.arange(rows)[:, None] + offset), constant(np.arange(columns))]))


def by_rows(vector: Node, like: Node) -> Node:
    """A vector that broadcasts along the rows of `like`."""
    return subscript(vector, _ALL, *[None] * (like.ndim - 1))


def band(matrix: Node, lowest: float = -np.inf, highest: float = np.inf) -> Node:
    """The diagonals from `lowest` to `highest`, with zeros elsewhere. Those above the main one count up."""
    rows, columns = (np.arange(n, dtype=float) for n in matrix.shape)
    offsets = columns - rows[:, None]
    return select(constant((lowest <= offsets) & (offsets <= highest)), matrix, 0.0)


def symmetric(matrix: Node, lower: bool) -> Node:
    """The symmetric matrix that one triangle describes."""
    below = np.tri(order_of(matrix), dtype=bool)
    return select(constant(below if lower else below.T), matrix, transpose(matrix))


def outer(chain: ChainRule, cotangent: Node, values: Node, transposed: bool = False) -> Node:
    """`cotangent @ values.T` for vectors or matrices. Values that failed count only where they are used."""
    if values.ndim == 1:
        column, row = (_ALL, None), (None, _ALL)
        a, b = (row, column) if transposed else (column, row)
        return chain.times(subscript(cotangent, *a), subscript(values, *b))
    left, right = (cotangent, chain.finite_part(values))[:: -1 if transposed else 1]
    return matmul(left, transpose(right))


def solved_cotangent(chain: ChainRule, solution: Node, cotangent: Node, solved: Node) -> Node:
    """`solved`, with zeros for each column whose cotangent is zero, even if the matrix is singular or NaN."""
    return solved if chain.is_finite(solution) else guard(all_of(f.eq(cotangent, 0), [0]), solved)


def without_slope(share: Node, where: Node, source: Node) -> Node:
    """A share whose own derivative in `source` is NaN in places, since its formula would give a wrong one."""
    return f.surrogate(share, share + sum_of(select(where, np.nan, 0.0) * source))
