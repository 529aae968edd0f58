"""Products with the covariance between a series' points and new ones, which is not stored if it is large."""

import contextlib
import itertools

import numpy as np

from ppl_logp.compiler.linalg.matrices import by_rows
from ppl_logp.compiler.linalg.semiseparable import Semiseparable, Term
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
_MAX_PAIRINGS = 24
_MAX_STORED = 2**20
_BLOCK_ROWS = 128


def smoother_for(route: Semiseparable, cross: Node) -> Smoother | None:
    """One for a matrix that holds some of the route's terms, between its inputs and others."""
    if cross.ndim != 2 or cross.size < _MIN_SMOOTHED or route.states > _MAX_STATES:
        return None
    entries = Entries(cross.shape)
    formula = with_related_data(entries, entries.read(cross))
    leaves = entries.leaves_of(formula)
    rows, columns = ([x for x in leaves if leaves[x].side == side] for side in (ROW, COLUMN))
    # A kernel reads the old and the new points alike. A wrong pairing of their data only hides its symmetry.
    for order in itertools.islice(
        itertools.permutations(columns), _MAX_PAIRINGS * (len(rows) == len(columns))
    ):
        with contextlib.suppress(NoStructureError):
            return _smoother(route, entries, formula, list(zip(rows, order, strict=True)))
    return None


def _smoother(
    route: Semiseparable, entries: Entries, formula: Node, pairs: list[tuple[Node, Node]]
) -> Smoother:
    """Reads the cross kernel as one on the old points, to match its terms, and as one on both."""
    leaves = entries.leaves_of(formula)
    vectors = {x: concatenate([leaves[a].values, leaves[b].values]) for a, b in pairs for x in (a, b)}
    signs = {}
    for x in (x for x in leaves if leaves[x].side == BOTH):
        vectors[x], signs[x] = _gaps_in(route.inputs, table_of(entries, leaves[x]))

    def read(length: int) -> tuple[Node, list[Term]]:
        square, symbols = Entries((length, length)), {}
        for x, vector in vectors.items():
            symbol = square.symbol(Leaf(leaves[x].side, subscript(vector, slice(length))))
            symbols[x] = symbol if x not in signs else signs[x] * symbol if signs[x] else abs(symbol)
        return read_terms(square, in_gaps(square, rebuild([formula], symbols)[0]))

    (old_inputs, old_terms), (inputs, terms) = read(route.n), read(sum(entries.shape))
    if len(old_terms) != len(terms) or abs(gap_ratio(old_inputs, route.inputs)) != 1:
        raise NoStructureError
    scales = {
        (old.rate, old.scale, *old.coefficients): term.scale
        for old, term in zip(old_terms, terms, strict=True)
        if old._replace(scale=term.scale) == term
    }
    matched = [scales.pop((term.rate, term.scale, *term.coefficients), None) for term in route.terms]
    if sum(map(bool, matched)) < len(terms):
        raise NoStructureError
    return Smoother(route, inputs, matched)


def _gaps_in(inputs: Node, table: np.ndarray | None) -> tuple[Node, int]:
    """The inputs and then the points to which a table holds their gaps, and its sign: 0 for distances."""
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
            return constant(np.concatenate([old, new])), 0 if power else sign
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
