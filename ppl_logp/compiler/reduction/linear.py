"""Reads a row expression as a sum of columns of data times coefficients."""

from __future__ import annotations

from dataclasses import dataclass, field

from ppl_logp.compiler.reduction.algebra import is_sum
from ppl_logp.compiler.reduction.census import Census
from ppl_logp.compiler.reduction.rows import is_block, is_inner
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import compact, constant, is_data, subscript

__all__ = ["LinearForm", "linear_form"]

_MAX_STEPS = 4000
"""Shared nodes are read once for each use, which could otherwise take exponential time."""
_MAX_EXPLODED = 16


@dataclass
class LinearForm:
    """The sum of `column * coefficient` over `columns`, and of `column * (matrix @ vector)` over `blocks`.

    A coefficient is any row expression. The offset is the column whose coefficient is the number 1.
    """

    columns: dict[Node, Node] = field(default_factory=dict)
    """By coefficient."""
    blocks: list[tuple[Node, Node, Node]] = field(default_factory=list)

    def add(self, coefficient: Node, column: Node) -> None:
        coefficient = compact(coefficient)
        known = self.columns.get(coefficient)
        self.columns[coefficient] = compact(column if known is None else known + column)


def linear_form(root: Node, census: Census) -> LinearForm:
    return _Reader(census).read(root, blocks=True)


class _Reader:
    def __init__(self, census: Census):
        self.census, self.steps = census, 0

    def has_data(self, node: Node) -> bool:
        return bool(self.census.keys(node) & ~self.census.indices)

    def read(self, root: Node, blocks: bool) -> LinearForm:
        form, one = LinearForm(), constant(1.0)
        stack = [(root, one, one)]
        while stack:
            node, column, factor = stack.pop()  # Stands for their product. Only `column` is known to be data.
            self.steps += 1
            if is_data(node):
                form.add(factor, column * node)
            elif is_block(node) and blocks and not factor.shape:
                form.blocks.append((compact(column), node.args[0], factor * node.args[1]))
            elif self.steps < _MAX_STEPS and (parts := self._opened(node, column, factor)):
                stack.extend(reversed(parts))
            else:
                form.add(factor * node, column)
        return form

    def _opened(self, node: Node, column: Node, factor: Node) -> list[tuple[Node, Node, Node]]:
        if is_block(node) and node.args[1].size <= _MAX_EXPLODED:
            matrix, vector = node.args
            columns = [compact(subscript(matrix, slice(None), k)) for k in range(vector.size)]
            return [(subscript(vector, k), column * own, factor) for k, own in enumerate(columns)]
        if not is_inner(node):
            return []
        name = name_of(node)
        if is_sum(node):
            last = (node.args[-1], column if name == "add" else -column, factor)
            return [*((arg, column, factor) for arg in node.args[:-1]), last]
        if name == "div":
            a, b = node.args
            return [(a, column / b, factor) if is_data(b) else (a, column, compact(factor / b))]
        if name == "mul":
            a, b = sorted(node.args, key=lambda arg: (not is_data(arg), self.has_data(arg), arg.size))
            if is_data(a):
                return [(b, column * a, factor)]
            if not self.has_data(a):
                return [(b, column, compact(factor * a))]
            first = self.read(a, blocks=False).columns
            return [(b, column * own, compact(factor * coefficient)) for coefficient, own in first.items()]
        if name == "select" and is_data(node.args[0]):
            # A branch's coefficients count as zero where it is not taken, even if they are infinite.
            condition, first, second = node.args
            return [(first, column * condition, factor), (second, column * ~condition, factor)]
        return []
