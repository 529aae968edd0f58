"""A log density as a sum of terms that each read few labels, and of conditions that reject a state."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.discrete.positions import (
    every_position,
    in_operand,
    in_reduction,
    lookup,
    rearranges,
    sources,
)
from ppl_logp.compiler.tensor.elementwise import cast, name_of, select
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, Node, Shape
from ppl_logp.compiler.tensor.reductions import Reduce, all_of, sum_of
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, data_of, number_of

_MOST_VISITS = 16
"""A node that is added many times over is not taken apart again, as each sum of it would double the work."""
_SMALL_GRID = 2**16


class Guard(NamedTuple):
    """The node must be `holds` at these positions, wherever `when` is true."""

    node: Node
    positions: np.ndarray
    holds: bool
    when: Node

    @property
    def passed(self) -> Node:
        flags = cast(lookup(self.node, self.positions), BOOL)
        return (flags if self.holds else ~flags) | ~self.when


@dataclass
class Terms:
    """The density is the sum of all elements of all terms, where every guard passes."""

    terms: list[Node] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    #: The scalars that read no label: sums, and flags that must be true.
    other_sums: list[Node] = field(default_factory=list)
    other_flags: list[Node] = field(default_factory=list)

    def with_guards(self) -> list[Node]:
        return [*self.terms, *(select(guard.passed, 0.0, -np.inf) for guard in self.guards)]

    def other_guards(self) -> list[Node]:
        return [select(flag, 0.0, -np.inf) for flag in self.other_flags]


class _Part(NamedTuple):
    """A node's elements at `positions`, over a `grid`. They are added with a weight, or else must `hold`."""

    node: Node
    positions: np.ndarray
    grid: Shape
    weight: Node
    when: Node
    holds: bool | None = None

    def operand(self, k: int) -> "_Part":
        arg = self.node.args[k]
        return self._replace(node=arg, positions=in_operand(self.node, arg, self.positions))

    def value_of(self, k: int) -> Node:
        return compact(lookup(*self.operand(k)[:2]))


def split(density: Node, dependent: Collection[Node]) -> Terms:
    """The graph must be in plain ops, of which the `dependent` ones read labels."""
    found, visits = Terms(), Counter[Node]()
    stack = [_Part(density, every_position(density), (1,), constant(1.0), constant(True))]
    while stack:
        part = stack.pop()
        if number_of(part.when) is False:
            continue
        visits[part.node] += 1
        may_split = part.node in dependent and visits[part.node] <= _MOST_VISITS
        if may_split and (parts := _parts(part, dependent)) is not None:
            stack.extend(reversed(parts))
        elif part.holds is not None:
            guard = Guard(part.node, part.positions, part.holds, part.when)
            if part.node in dependent:
                found.guards.append(guard)
            else:
                found.other_flags.append(all_of(compact(guard.passed)))
        else:
            values = select(part.when, part.weight * lookup(part.node, part.positions), 0.0)
            if part.node in dependent:
                found.terms.append(broadcast_to(values, part.grid))
            else:
                found.other_sums.append(sum_of(broadcast_to(values, part.grid), compensated=True))
    return found


def _parts(part: _Part, dependent: Collection[Node]) -> list[_Part] | None:
    node, name = part.node, name_of(part.node)
    if rearranges(node):
        return [part._replace(node=node.args[0], positions=sources(node, part.positions))]
    if name in ("copy", "to_float") or (name == "to_int" and node.args[0].kind == BOOL):
        return [part.operand(0)]
    adds = part.holds is None or (not part.holds and _is_count(node))
    if adds and isinstance(node.op, Reduce) and node.op.name == "add":
        length = node.args[0].size // node.size
        if length * np.prod(part.grid) > max(_SMALL_GRID, 4 * node.args[0].size):
            return None
        inner = in_reduction(node, part.positions)
        return [part._replace(node=node.args[0], positions=inner, grid=(length, *part.grid))]
    if adds and name == "add":
        return [part.operand(0), part.operand(1)]
    if name == "select" and node.args[0] not in dependent and _rejected_branch(part) is None:
        flags, (first, second) = part.value_of(0), map(part.operand, (1, 2))
        return [first._replace(when=part.when & flags), second._replace(when=part.when & ~flags)]
    return _addends(part, dependent) if part.holds is None else _conditions(part)


def _rejected_branch(part: _Part) -> int | None:
    weights = data_of(part.weight)
    if part.holds is None and weights is not None and (weights > 0).all():
        return next((k for k in (1, 2) if number_of(part.node.args[k]) == -np.inf), None)
    return None


def _addends(part: _Part, dependent: Collection[Node]) -> list[_Part] | None:
    name, weight, varies = name_of(part.node), part.weight, [x in dependent for x in part.node.args]
    if name == "sub":
        return [part.operand(0), part.operand(1)._replace(weight=-weight)]
    if name == "neg":
        return [part.operand(0)._replace(weight=-weight)]
    if name == "mul" and not all(varies):
        k = varies.index(True)
        return [part.operand(k)._replace(weight=weight * cast(part.value_of(1 - k), FLOAT))]
    if name == "div" and not varies[1]:
        return [part.operand(0)._replace(weight=weight / part.value_of(1))]
    if name == "select" and (rejected := _rejected_branch(part)):
        return [part.operand(0)._replace(holds=rejected == 2), part.operand(3 - rejected)]
    return None


def _conditions(part: _Part) -> list[_Part] | None:
    node, name = part.node, name_of(part.node)
    if node.kind == BOOL and name == "not":
        return [part.operand(0)._replace(holds=not part.holds)]
    if node.kind == BOOL and name == ("and" if part.holds else "or"):
        return [part.operand(0), part.operand(1)]
    if name == ("eq" if part.holds else "ne") and number_of(node.args[1]) == 0 and _is_count(node.args[0]):
        return [part.operand(0)._replace(holds=False)]
    if name == "mul" and not part.holds and _is_count(node):
        return [part.operand(1)]
    return None


def _is_count(node: Node) -> bool:
    """Whether it adds up flags, as `all` and `any` do. Then it is zero only if none is set."""
    name = name_of(node)
    if node.kind == BOOL:
        return True
    if name == "mul":
        return (number_of(node.args[0]) or 0) > 0 and _is_count(node.args[1])
    is_sum = isinstance(node.op, Reduce) and node.op.name == "add"
    return (is_sum or rearranges(node) or name in ("copy", "to_float", "to_int")) and _is_count(node.args[0])
