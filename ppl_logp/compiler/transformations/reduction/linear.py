"""Reads a row expression as a sum of columns of data times coefficients."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ppl_logp.compiler.tensor.elementwise import name_of, select
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import compact, constant, is_data, number_of, subscript
from ppl_logp.compiler.transformations.algebra import is_sum
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows
from ppl_logp.compiler.transformations.reduction.rows import is_block, is_inner

__all__ = ["LinearForm", "linear_form"]

_MAX_STEPS = 4000
"""Shared nodes are read once for each use, which could otherwise take exponential time."""
_MAX_EXPLODED = 16
"""A data matrix whose coefficients differ among rows is read column by column, up to so many."""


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


def linear_form(root: Node, mask: Node, distinct: DistinctRows) -> LinearForm:
    """The form of `root` in the rows where `mask` holds."""
    return _LinearReader(mask, distinct).read(root, constant(True), blocks=True)


class _Addend(NamedTuple):
    """`node * column * factor` in the rows where `taken` holds. The column and `taken` are data."""

    node: Node
    column: Node
    factor: Node
    taken: Node


class _LinearReader:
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
            return [
                _Addend(a, column / b, factor, taken) if is_data(b) else _Addend(a, column, factor / b, taken)
            ]
        if name != "mul":
            return []
        a, b = sorted(node.args, key=lambda arg: (not is_data(arg), self._has_data(arg), arg.size))
        if is_data(a):
            return [_Addend(b, column * a, factor, taken)]
        if not self._has_data(a):
            return [_Addend(b, column, factor * a, taken)]
        first = self.read(a, taken, blocks=False).columns
        return [_Addend(b, column * own, factor * coefficient, taken) for coefficient, own in first.items()]
