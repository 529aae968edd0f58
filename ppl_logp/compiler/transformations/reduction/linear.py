"""Reads a row expression as a sum of columns of data times coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.arithmetic import rounding_error
from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import compact, constant, is_data, number_of, subscript
from ppl_logp.compiler.transformations.algebra import is_sum, signed_sum
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows
from ppl_logp.compiler.transformations.reduction.rows import array_of, is_block, is_inner

_MAX_STEPS = 4000
"""Shared nodes are read once for each use, which could otherwise take exponential time."""
_MAX_EXPLODED = 16
"""A data matrix whose coefficients differ among rows is read column by column, up to so many."""
_DISTANCE = 100.0
"""A column is distant if it is this many times further from zero than it is wide."""
_MAX_MOVED = 32  # Each adds a dozen scalar steps to the intercept.


@dataclass
class LinearForm:
    """The sum of `column * coefficient` over `columns`, and of `column * (matrix @ vector)` over `blocks`.

    A coefficient is any row expression. The offset is the column whose coefficient is the number 1.
    """

    columns: dict[Node, Node] = field(default_factory=dict)
    """By coefficient."""
    blocks: dict[tuple[Node, Node], Node] = field(default_factory=dict)
    """The vectors, by column and matrix."""

    def add_block(self, column: Node, matrix: Node, vector: Node) -> None:
        if (number := number_of(column)) is not None:
            column, vector = constant(1.0), number * vector
        self.blocks[column, matrix] = self.blocks.get((column, matrix), constant(0.0)) + vector

    def add(self, coefficient: Node, column: Node, taken: Node) -> None:
        # A coefficient may be NaN in rows that take another branch, and a zero would not hide that.
        coefficient = compact(coefficient)
        coefficient = select(taken, coefficient, 0.0) if coefficient.shape else coefficient
        known = self.columns.get(coefficient, constant(0.0))
        self.columns[coefficient] = compact(known + select(taken, column, 0.0))


class _Addend(NamedTuple):
    """`node * column * factor` in the rows where `taken` holds. The column and `taken` are data."""

    node: Node
    column: Node
    factor: Node
    taken: Node


class LinearReader:
    """Reads the forms that row expressions have where `mask` holds."""

    def __init__(self, mask: Node, distinct: DistinctRows):
        self.mask, self.distinct, self.steps = mask, distinct, 0

    def read(self, root: Node, taken: Node, blocks: bool) -> LinearForm:
        form, one = LinearForm(), constant(1.0)
        stack = [_Addend(root, one, one, taken)]
        while stack:
            node, column, factor, taken = part = stack.pop()
            self.steps += 1
            if is_data(node):
                form.add(factor, column * node, taken)
            elif is_block(node) and blocks and not factor.shape:
                form.add_block(select(taken, column, 0.0), node.args[0], factor * node.args[1])
            elif self.steps < _MAX_STEPS and (parts := self._opened(part)):
                stack.extend(reversed(parts))
            else:
                form.add(factor * node, column, taken)
        return form

    def _has_data(self, node: Node) -> bool:
        return bool(self.distinct.keys(node) & ~self.distinct.indices)

    def _opened(self, part: _Addend) -> list[_Addend]:
        node, column, factor, taken = part
        name = name_of(node) if is_inner(node) else None
        if is_block(node) and node.args[1].size <= _MAX_EXPLODED:
            matrix, vector = node.args
            columns = [column * subscript(matrix, slice(None), k) for k in range(vector.size)]
            return [_Addend(subscript(vector, k), own, factor, taken) for k, own in enumerate(columns)]
        if is_sum(node):
            last = _Addend(node.args[-1], column if name == "add" else -column, factor, taken)
            return [*(part._replace(node=arg) for arg in node.args[:-1]), last]
        if name == "select" and is_data(condition := node.args[0]):
            branches = zip(node.args[1:], (taken & condition, taken & ~condition), strict=True)
            return [
                _Addend(branch, column, factor, compact(rows))
                for branch, rows in branches
                if number_of(rows & self.mask) is not False
            ]
        if name == "div":
            a, b = node.args
            column, factor = (column / b, factor) if is_data(b) else (column, factor / b)
            return [_Addend(a, column, factor, taken)]
        if name != "mul":
            return []
        a, b = sorted(node.args, key=lambda arg: (not is_data(arg), self._has_data(arg), arg.size))
        if is_data(a):
            return [_Addend(b, column * a, factor, taken)]
        if not self._has_data(a):
            return [_Addend(b, column, factor * a, taken)]
        first = self.read(a, taken, blocks=False).columns
        return [_Addend(b, column * own, factor * coefficient, taken) for coefficient, own in first.items()]


def moved_to_origin(form: LinearForm, rows: np.ndarray | None, distinct: DistinctRows) -> LinearForm:
    """The same form, whose intercept takes up what distant columns lose. `rows` are those that count.

    QR is exact for data that is off by a rounding of each column's size. For a predictor near 1e6 that is an
    error of 1e-10 in every row alike, which adds up where the rows' own roundings would have averaged out.
    """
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
