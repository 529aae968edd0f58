"""Products with the covariance between a series' points and new ones, which is not stored if it is large."""

import contextlib

import numpy as np

from ppl_logp.compiler.linalg.matrices import by_rows
from ppl_logp.compiler.linalg.semiseparable import Semiseparable
from ppl_logp.compiler.linalg.smoother import Smoother
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import INT, Node, placeholder, rebuild
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import (
    broadcast_to,
    constant,
    data_of,
    full,
    is_data,
    number_of,
    subscript,
    transpose,
)
from ppl_logp.compiler.transformations.covariance.entries import BOTH, COLUMN, ROW, Entries, Leaf
from ppl_logp.compiler.transformations.covariance.kernels import in_gaps, table_of, with_related_data
from ppl_logp.compiler.transformations.covariance.polynomials import NoStructureError
from ppl_logp.compiler.transformations.covariance.series import gap_ratio, has_gaps, read_terms

_MIN_SMOOTHED = 2**16
"""Fewer entries do not repay compiling the smoother."""
_MAX_STATES = 12
"""The smoother's code grows as the cube of this."""
_MAX_STORED = 2**20
_BLOCK_ROWS = 128


def smoother_for(route: Semiseparable, cross: Node) -> Smoother | None:
    """One for a matrix that holds some of the route's terms, between its inputs and others."""
    with contextlib.suppress(NoStructureError):
        if cross.ndim == 2 and cross.size >= _MIN_SMOOTHED and route.states <= _MAX_STATES:
            return _smoother(route, cross)
    return None


def _smoother(route: Semiseparable, cross: Node) -> Smoother:
    entries, joint = Entries(cross.shape), Entries((sum(cross.shape),) * 2)
    formula = with_related_data(entries, entries.read(cross))
    leaves = entries.leaves_of(formula)
    by_side = {leaf.side: leaf for leaf in leaves.values()}
    if len(leaves) == 2 and by_side.keys() == {ROW, COLUMN}:
        old = by_side[ROW].values
        both = concatenate([old, by_side[COLUMN].values])
        symbols = {x: joint.symbol(Leaf(leaf.side, both)) for x, leaf in leaves.items()}
    elif len(leaves) == 1 and BOTH in by_side:
        both = old = route.inputs
        symbols = dict.fromkeys(leaves, _as_gap(joint, old, table_of(entries, by_side[BOTH])))
    else:
        raise NoStructureError
    inputs, terms = read_terms(joint, in_gaps(joint, rebuild([formula], symbols)[0]))
    first = subscript(inputs, slice(route.n)) if is_data(inputs) else rebuild([inputs], {both: old})[0]
    own = {(term.rate, *term.coefficients): term for term in terms if number_of(term.scale) == 1}
    flags = [number_of(x.scale) == 1 and bool(own.pop((x.rate, *x.coefficients), None)) for x in route.terms]
    if sum(flags) < len(terms) or abs(gap_ratio(first, route.inputs)) != 1:
        raise NoStructureError
    return Smoother(route, inputs, flags)


def _as_gap(joint: Entries, inputs: Node, table: np.ndarray | None) -> Node:
    """A table of the gaps or the distances from the inputs to other points, as a formula on both."""
    if table is None or (old := data_of(inputs)) is None:
        raise NoStructureError
    low, high = np.argmin(old), np.argmax(old)
    below, above = old[low] - table[low], old[low] + table[low]
    misses = [abs(abs(old[high] - new) - table[high]) for new in (below, above)]
    for new, sign, power in [
        (np.where(misses[0] < misses[1], below, above), 1, 1),
        (below, 1, None),
        (above, -1, None),
    ]:
        if has_gaps(table, old, new, sign, power):
            gap = joint.symbol(Leaf(BOTH, constant(np.concatenate([old, new]))))
            return abs(gap) if power else sign * gap
    raise NoStructureError


def whitened_products(route: Semiseparable, columns: Node, pairs: bool) -> Node:
    """`A.T @ A`, or without `pairs` its diagonal, for `A = route.whiten(columns)`, by blocks of rows."""

    def products(white: Node) -> Node:
        return matmul(transpose(white), white) if pairs else sum_of(f.square(white), [0])

    if columns.ndim == 1 or columns.size < _MAX_STORED or route.n <= _BLOCK_ROWS:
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
    last, innovations = route.sweep(broadcast_to(block, (_BLOCK_ROWS, m)), block=rows, start=states)
    added = products(innovations * by_rows(weights, columns))
    total = placeholder(added.shape)
    carries = [
        Carry(x, full(x.shape, 0.0), new)
        for x, new in zip([total, *states], [total + added, *last], strict=True)
    ]
    return scan(len(positions), carries, sequences, [])[0][0]
