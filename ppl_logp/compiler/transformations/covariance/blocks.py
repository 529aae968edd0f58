"""Sums of products of many whitened columns, a block of rows at a time, so that they take no memory."""

import numpy as np

from ppl_logp.compiler.linalg.matrices import by_rows
from ppl_logp.compiler.linalg.semiseparable import Semiseparable
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import INT, Node, placeholder
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.views import broadcast_to, constant, full, transpose
from ppl_logp.compiler.transformations.covariance.entries import Entries

_BLOCK_ROWS = 128
_LARGE = 2**20
"""Fewer elements are simply stored."""


def whitened_products(route: Semiseparable, columns: Node, pairs: bool) -> Node:
    """`A.T @ A`, or without `pairs` only its diagonal, for `A = route.whiten(columns)`."""

    def products(white: Node) -> Node:
        return matmul(transpose(white), white) if pairs else sum_of(f.square(white), [0])

    if columns.ndim == 1 or columns.size < _LARGE or route.n <= _BLOCK_ROWS:
        return products(route.whiten(columns))
    entries, (n, m) = Entries(columns.shape), columns.shape
    formula = entries.read(columns)
    if any(leaf.offsets for leaf in entries.leaves_of(formula).values()):  # It is stored anyway.
        return products(route.whiten(columns))
    positions = np.arange(n + -n % _BLOCK_ROWS).reshape(-1, _BLOCK_ROWS)
    rows, weights = placeholder((_BLOCK_ROWS,), INT), placeholder((_BLOCK_ROWS,))
    padded = constant(np.minimum(positions, n - 1))
    sequences = [
        Rows(rows, padded),
        Rows(weights, select(positions < n, 1 / take(route.diagonal, padded), 0.0)),
    ]
    block = entries.at(formula, by_rows(take(route.order, rows), columns), entries.indices[1])
    states = [placeholder((m,)) for _ in range(route.states)]
    last, innovations = route.sweep(broadcast_to(block, (_BLOCK_ROWS, m)), rows, states)
    added = products(innovations * by_rows(weights, columns))
    total = placeholder(added.shape)
    carries = [
        Carry(x, full(x.shape, 0.0), new)
        for x, new in zip([total, *states], [total + added, *last], strict=True)
    ]
    return scan(len(positions), carries, sequences, [])[0][0]
