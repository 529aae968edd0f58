"""Moves columns that lie far from zero, such as dates, to the origin before they are factorised.

QR is exact for data that is off by a rounding of each column's size. For a predictor near 1e6 that is an
error of 1e-10 in every row alike, which adds up where the rows' own roundings would have averaged out.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.tensor.arithmetic import rounding_error
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import compact, constant, number_of, subscript
from ppl_logp.compiler.transformations.algebra import signed_sum
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows
from ppl_logp.compiler.transformations.reduction.linear import LinearForm
from ppl_logp.compiler.transformations.reduction.rows import array_of

__all__ = ["moved_to_origin", "origins_of"]

_DISTANCE = 100.0
"""A column is distant if it is this many times further from zero than it is wide."""
_MAX_MOVED = 32  # Each adds a dozen scalar steps to the intercept.


def moved_to_origin(form: LinearForm, rows: np.ndarray | None, distinct: DistinctRows) -> LinearForm:
    """The same form, whose intercept takes up what distant columns lose. `rows` are those that count."""
    length = distinct.rows if rows is None else rows.size
    sample = np.arange(0, length, max(1, length // 64))  # Any origin is exact, so a few rows can choose it.
    sample = sample if rows is None else rows[sample]
    origins = {
        coefficient: origins_of(array_of(column)[sample]) if column.shape else array_of(column)
        for coefficient, column in form.columns.items()
    }
    distant = [node for node, origin in origins.items() if origin and form.columns[node].shape]
    shifts, count = [], len(distant)
    for column, matrix in form.blocks:
        values = array_of(matrix)[sample]
        shifts.append(origins_of(values) * (not column.shape))
        count += int(np.count_nonzero(shifts[-1] * np.ptp(values, axis=0)))
    if not 0 < count <= _MAX_MOVED:
        return form

    # The intercept must not tie together coefficients that vary over different groups.
    constants = [node for node, column in form.columns.items() if not column.shape]
    keys = next(filter(None, map(distinct.keys, distant + constants)), 0)
    result, moved = LinearForm(), []
    for coefficient, column in form.columns.items():
        if origins[coefficient] and distinct.determines(keys, distinct.keys(coefficient)):
            moved.append((float(origins[coefficient]), coefficient))
            column = compact(column - origins[coefficient])
        if number_of(column) != 0:
            result.columns[coefficient] = column
    for ((column, matrix), vector), shift in zip(form.blocks.items(), shifts, strict=True):
        moved += [(shift[k], subscript(vector, int(k))) for k in np.flatnonzero(shift)]
        result.add_block(column, matrix - shift, vector)
    result.add(_accurate_dot(moved), constant(1.0), constant(True))
    return result


def _halves(x: Node) -> tuple[Node, Node]:
    """Veltkamp's split, into numbers so short that their products are exact."""
    scaled = x * (2.0**27 + 1)
    leading = scaled - (scaled - x)
    return leading, x - leading


def origins_of(values: np.ndarray) -> np.ndarray:
    """For each column, a short number near it if it is distant, and otherwise zero."""
    is_distant = np.abs(values[0]) > _DISTANCE * np.ptp(values, axis=0)
    return np.where(is_distant, array_of(_halves(constant(values[0]))[0]), 0.0)


def _accurate_dot(pairs: Sequence[tuple[float, Node]]) -> Node:
    """The sum of products, as if in twice the precision. Its gradient is that of the plain sum."""
    running = error = constant(0.0)
    for number, node in pairs:
        leading, trailing = _halves(constant(number))
        high, low = (node, constant(0.0)) if abs(number) == 1 else _halves(node)
        before, term = running, leading * high
        running = before + term
        error = error + rounding_error(before, term, running) + leading * low
        error = error + trailing * node if number_of(trailing) else error
    plain = signed_sum((number * node, 1) for number, node in pairs)
    correction = (running - plain) + error
    return plain + f.stop_gradient(select(f.isnan(correction), 0.0, correction))
