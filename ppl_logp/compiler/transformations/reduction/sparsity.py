"""Turns the product with a data matrix of mostly zeros, such as dummy variables or a spline, into gathers."""

import numpy as np

from ppl_logp.compiler.tensor import cost
from ppl_logp.compiler.tensor.indexing import MIN_MEAN_RUN, take
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.views import compact, constant, subscript
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows
from ppl_logp.compiler.transformations.reduction.rows import array_of, is_block, substitute, walk

_MIN_COLUMNS, _SAMPLE = 8, 256
_MAX_DENSITY = 0.3
"""A column with more of its entries filled stays in the product."""
_MAX_GATHERS = 16  # Each lengthens the code.
_SORTED = 1.0
"""Cycles for a gather that `sort_rows` can be expected to take out of the loop."""


def gather_sparse_products(summand: Node) -> tuple[Node, list[str]]:
    """The same row expression wherever the coefficients are finite, and a note for each product."""
    new, notes = {}, []
    for node in filter(is_block, walk([summand])):
        if found := _as_gathers(array_of(node.args[0]), node.args[1]):
            new[node], note = found
            notes.append(note)
    return substitute([summand], new)[0] if new else summand, notes


def _as_gathers(matrix: np.ndarray, vector: Node) -> tuple[Node, str] | None:
    rows = len(matrix)
    is_sparse = (matrix[:: max(1, rows // _SAMPLE)] != 0).mean(axis=0) < _MAX_DENSITY
    sparse, dense = np.flatnonzero(is_sparse), np.flatnonzero(~is_sparse)
    if sparse.size < _MIN_COLUMNS:
        return None
    is_filled = (matrix != 0)[:, sparse]
    count = int(is_filled.sum(axis=1).max())
    if not 0 < count <= _MAX_GATHERS:
        return None
    gathers, terms = [], []
    for chosen, is_used in _by_factor(is_filled, count) or _by_rank(is_filled, count):
        columns = sparse[chosen]
        gathers.append(take(vector, constant(columns)))
        terms.append(constant(np.where(is_used, matrix[np.arange(rows), columns], 0.0)) * gathers[-1])
    if _row_cost(gathers, rows) >= cost.PRODUCT * sparse.size:
        return None
    if dense.size == 1:
        terms.append(constant(matrix[:, dense[0]]) * subscript(vector, int(dense[0])))
    elif dense.size:
        terms.append(matmul(constant(matrix[:, dense]), take(vector, constant(dense))))
    note = f"{sparse.size:,} columns to {count} {'gathers' if count > 1 else 'gather'}"
    return compact(sum(terms[1:], terms[0])), note


_Entries = list[tuple[np.ndarray, np.ndarray]]
"""For each gather, a column for each row, and whether that entry counts."""


def _by_factor(is_filled: np.ndarray, count: int) -> _Entries | None:
    """Runs of columns that share no row, as the levels of one factor do; unless they are too many."""
    starts, taken = [0], np.zeros(len(is_filled), bool)
    for k, column in enumerate(is_filled.T):
        if not (taken & column).any():
            taken |= column
        elif len(starts) < count:
            starts, taken = [*starts, k], column.copy()
        else:
            return None
    runs = zip(starts, np.split(is_filled, starts[1:], axis=1), strict=True)
    return [(start + run.argmax(axis=1), run.any(axis=1)) for start, run in runs]


def _by_rank(is_filled: np.ndarray, count: int) -> _Entries:
    """Each row's first entry, its second, and so on."""
    left, entries = is_filled.copy(), []
    for _ in range(count):
        entries.append((chosen := left.argmax(axis=1), left.any(axis=1)))
        left[np.arange(len(left)), chosen] = False
    return entries


def _row_cost(gathers: list[Node], rows: int) -> float:
    distinct = DistinctRows(rows)
    keys = list(map(distinct.keys, gathers))
    lead = max(keys, key=distinct.count)
    is_sortable = distinct.count(lead) * MIN_MEAN_RUN <= rows
    prices = [_SORTED if is_sortable and distinct.determines(lead, own) else cost.INDEXED for own in keys]
    return sum(prices) + cost.PRODUCT * len(gathers)
