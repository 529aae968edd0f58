"""Log weights taken apart by how they depend on a count's state, which is a whole number from zero up."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.discrete.positions import shrunk
from ppl_logp.compiler.tensor.batching import batch
from ppl_logp.compiler.tensor.elementwise import cast, name_of, select
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import FLOAT, INT, Input, Node, dependents, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.views import View, broadcast_to, compact, constant, data_of, number_of

_ZERO = constant(0.0)
_STEEP = -1e250
"""A slope that rules out every state but the first. Times zero it is zero, as -inf is not."""


class Parts(NamedTuple):
    """They add up as `level + slope * state + known + rest`. The first two do not read the state."""

    level: Node = _ZERO
    slope: Node = _ZERO
    #: Of the state and data alone.
    known: Node = _ZERO
    rest: Node = _ZERO

    @property
    def is_line(self) -> bool:
        return number_of(self.known) == number_of(self.rest) == 0

    def each(self, change: Callable[..., Node], *others: "Parts") -> "Parts":
        """For a linear change, which leaves zeros as they are."""
        columns = zip(self, *others, strict=True)
        return Parts(*(compact(change(*x)) if any(number_of(y) != 0 for y in x) else _ZERO for x in columns))


def separated(log_weights: Node, state: Node, most: int) -> Parts:
    """The sum is the same at any state, or is not finite either. Up to `most` it also has the same digits."""
    return _Separation(log_weights, state, most).parts(log_weights)


def at_each(part: Node, state: Node, states: np.ndarray) -> Node:
    """With each row of the states in place of the placeholder, along a new first axis."""
    stacked = {state: broadcast_to(constant(states), (len(states), *state.shape))}
    for node in postorder([part]):
        if any(x in stacked for x in node.args):
            many = batch(node, [stacked.get(x) for x in node.args], len(states))
            assert many, node
            # Rows that are at the same value of their counts then share what is computed from it.
            if many.kind == INT and (counts := data_of(many)) is not None:
                many = broadcast_to(constant(shrunk(counts)), many.shape)
            stacked[node] = many
    return stacked.get(part) or broadcast_to(part, (len(states), *part.shape))


class _Separation:
    def __init__(self, root: Node, state: Node, most: int) -> None:
        order, self._state, self._most = postorder([root]), state, most
        self._varying = dependents(order, [state])
        self._unknown = dependents(order, [x for x in order if isinstance(x.op, Input) and x is not state])
        self._found = {state: Parts(slope=constant(1.0))}
        for node in order:
            if node in self._varying and node is not state:
                parts, whole = self._by_rule(node), cast(node, FLOAT)
                if node in self._unknown:
                    self._found[node] = parts or Parts(rest=whole)
                else:
                    self._found[node] = parts if parts and parts.is_line else Parts(known=whole)

    def parts(self, node: Node) -> Parts:
        return self._found.get(node) or Parts(cast(node, FLOAT))

    def _by_rule(self, node: Node) -> Parts | None:
        op, name, (first, *others) = node.op, name_of(node), node.args
        if name in ("copy", "to_float"):
            return self.parts(first)
        if name in ("add", "sub", "neg"):
            return self.parts(first).each(op.build, *map(self.parts, others))
        if name == "select":
            return self._chosen(*node.args)
        if name == "mul" and first not in self._varying:
            return self._scaled(others[0], op.build, first)
        if not self._varying.isdisjoint(others):
            return None
        if name in ("mul", "div"):
            return self._scaled(first, op.build, others[0])
        is_linear = isinstance(op, View | Reshape | Take | Scatter)
        if (is_linear and self._unknown.isdisjoint(others)) or (isinstance(op, Reduce) and op.name == "add"):
            return self.parts(first).each(lambda x: op.build(broadcast_to(x, first.shape), *others))
        return None

    def _scaled(self, node: Node, scale: Callable[[Node, Node], Node], factor: Node) -> Parts | None:
        parts = self.parts(node)
        if factor in self._unknown and not parts.is_line:
            return None
        # An infinite factor makes NaN of a level of zero too.
        return parts.each(lambda x: scale(x, factor))._replace(level=scale(parts.level, factor))

    def _chosen(self, condition: Node, first: Node, second: Node) -> Parts | None:
        if condition not in self._varying:
            one, other = self.parts(first), self.parts(second)
            if condition in self._unknown and compact(one.known) is not compact(other.known):
                return None
            return one.each(lambda *both: select(condition, *both), other)
        if _is_saddle_point(first) and not (
            self._may_hold(condition, 0) or self._may_hold(condition, self._most)
        ):
            return self.parts(second)
        if number_of(first) != 0:
            return None
        if name_of(condition) == "eq" and number_of(condition.args[1]) == 0:
            return self._weighted(condition.args[0], second)
        if name_of(condition) == "le" and number_of(condition.args[0]) == 0 and number_of(second) == -np.inf:
            return self._not_negative(condition.args[1])
        return None

    def _may_hold(self, condition: Node, state: int) -> bool:
        given = {self._state: broadcast_to(constant(state), self._state.shape)}
        flags = data_of(rebuild([condition], given)[0])
        return flags is None or bool(flags.any())

    def _product(self, node: Node) -> tuple[Node, Node] | None:
        """A line in the state, and the factor that it is multiplied by."""
        if name_of(node) == "mul":
            for line, factor in (node.args, node.args[::-1]):
                if factor not in self._varying and self.parts(line).is_line:
                    return line, factor
        return None

    def _weighted(self, count: Node, node: Node) -> Parts | None:
        """A count times a logarithm, which is zero where the count is, whatever the logarithm."""
        is_negated = name_of(node) == "neg"
        product = self._product(node.args[0] if is_negated else node)
        if product is None or compact(product[0]) is not compact(count) or not self._never_cancels(count):
            return None
        log = -product[1] if is_negated else product[1]
        return self.parts(count).each(lambda x: x * select(abs(log) < -_STEEP, log, _STEEP))

    def _never_cancels(self, count: Node) -> bool:
        """Whether its level and slope cannot differ in sign. Steep ones that did would swallow all else."""
        if name_of(count) == "select" and count.args[0] not in self._varying:
            return all(map(self._never_cancels, count.args[1:]))
        level, slope = map(data_of, self.parts(count)[:2])
        return level is not None and slope is not None and not (level * slope < 0).any()

    def _not_negative(self, node: Node) -> Parts | None:
        """The log of a condition on a multiple of a count."""
        product = self._product(node)
        ends = [data_of(x) for x in self.parts(product[0])[:2]] if product else [None]
        if any(x is None or not (x >= 0).all() for x in ends):
            return None
        level, slope = self.parts(node)[:2]
        return Parts(select(level >= 0, 0.0, -np.inf), select(slope >= 0, 0.0, _STEEP))


def _is_saddle_point(node: Node) -> bool:
    """Whether it is what a family switches to for large counts: the same function, with more digits."""
    seen, stack = set(), [node]
    while stack and name_of(top := stack.pop()) != "stirling_error":
        if top not in seen and name_of(top) in ("add", "sub"):
            seen.add(top)
            stack += top.args
    return name_of(top) == "stirling_error"
