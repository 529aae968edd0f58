"""Which nodes are finite wherever the log density is. The chain rule needs no guard for those."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np

from ppl_logp.compiler.tensor.elementwise import Map, definition, name_of
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import FLOAT, Input, Node, postorder
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce, Total
from ppl_logp.compiler.tensor.routine import Result
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.views import Const, View, compact, number_of


class Level(IntEnum):
    UNKNOWN = 0
    REGULAR = 1
    """Finite unless an exponential overflows."""
    BOUNDED = 2
    """Finite."""


class Sign(IntEnum):
    UNKNOWN = 0
    NONNEGATIVE = 1
    POSITIVE = 2


_STRICT = frozenset(["add", "sub", "mul", "neg", "abs", "square", "sqrt", "log", "log1p", "lgamma", "copy"])
"""A finite result of these means finite arguments."""

_LINEAR = (Total, Assemble, Reshape, MatMul)
_FINITE_IF_POSITIVE = frozenset(["div", "log", "log1p", "sqrt", "lgamma", "digamma"])
_EXPONENTIAL = frozenset(["exp", "exp2", "expm1", "sinh", "cosh", "erfcx", "i0", "i1"])


class Finiteness:
    def __init__(self, density: Node | None = None, inputs: dict[Node, Level] | None = None):
        """The facts that follow from a finite `density`, and from what is known of the inputs."""
        self._levels: dict[Node, Level] = dict(inputs or {})
        self._signs = dict.fromkeys(self._levels, Sign.UNKNOWN)
        self.required: set[Node] = set()
        """One element of these that is not finite makes the density not finite."""
        self._nonzero: set[Node] = set()
        self._with_zeros: set[Node] = set()
        if density is not None:
            self.required.add(density)
            for node in reversed(postorder([density])):
                if node in self.required:
                    self.required.update(self._required_arguments(node))

    def _required_arguments(self, node: Node) -> Iterable[Node]:
        op, name = node.op, name_of(node)
        if name in ("log", "div"):
            self._nonzero.add(node.args[-1])
        if name in ("log", "div", "surrogate"):
            return node.args[:1]
        if name == "log1p":
            self._nonzero.add(1.0 + node.args[0])
        if name == "select":
            branch = self.accepted_branch(node)
            return [] if branch is None else [node.args[branch]]
        if isinstance(op, View):
            return node.args if compact(node).size == node.args[0].size else []
        is_linear = op.name == "add" if isinstance(op, Reduce) else isinstance(op, _LINEAR)
        return node.args if is_linear or name in _STRICT else []

    def accepted_branch(self, node: Node) -> int | None:
        """For a select whose other branch would reject the point, the argument that it gives."""
        if node in self.required:
            for branch, other in ((1, 2), (2, 1)):
                if number_of(node.args[other]) == -np.inf:
                    return branch
        return None

    def level(self, node: Node) -> Level:
        if node not in self._levels:
            for new in postorder([node], self._levels):
                self._levels[new] = self._level(new)
                if self._makes_zeros(new):
                    self._with_zeros.add(new)
        return self._levels[node]

    def is_nonzero(self, node: Node) -> bool:
        self.level(node)
        return node in self._nonzero

    def has_zeros(self, node: Node) -> bool:
        """Whether a switch, the data or an index puts exact zeros in the node. Others come only by chance."""
        self.level(node)
        return node in self._with_zeros

    def within(self, arguments: Sequence[tuple[Node, Node]]) -> Finiteness:
        """The facts for another graph, given pairs of its input and the node here that it stands for."""
        inner = Finiteness(None, {x: self.level(value) for x, value in arguments})
        inner._with_zeros.update(x for x, value in arguments if self.has_zeros(value))
        return inner

    def _makes_zeros(self, node: Node) -> bool:
        op, name = node.op, name_of(node)
        if isinstance(op, Const):
            return node not in self._nonzero
        passed = [arg in self._with_zeros for arg in node.args]
        if name in ("add", "sub"):
            return all(passed)
        if name == "select":
            condition = node.args[0]
            is_guard = name_of(condition) == "ne" and number_of(condition.args[1]) == 0  # The chain rule's.
            if is_guard:
                return passed[1] or (passed[2] and condition.args[0] in self._with_zeros)
            return any(passed[1:])
        if name in ("mul", "neg") or isinstance(op, View | Reshape | Reduce | MatMul):
            return any(passed)
        if name in ("div", "surrogate") or isinstance(op, Take):
            return passed[0]
        return name == "to_float" or isinstance(op, Assemble | Scatter)

    def _level(self, node: Node) -> Level:
        op, name = node.op, name_of(node)
        if isinstance(op, Const):
            if op.array.all():
                self._nonzero.add(node)
            return Level.BOUNDED if np.isfinite(op.array).all() else Level.UNKNOWN
        if node.kind != FLOAT or node in self.required:
            return Level.BOUNDED
        if isinstance(op, Input | Result):
            return Level.UNKNOWN
        if name == "surrogate":
            return self._levels[node.args[0]]
        least = min(self._levels[arg] for arg in node.args)
        if name is None:
            return least
        if name in _EXPONENTIAL:
            return min(least, Level.REGULAR)
        if definition(name).total or (name == "div" and node.args[1] in self._nonzero):
            return least
        # A positive divisor or argument may still underflow to zero.
        if name in _FINITE_IF_POSITIVE and self._sign_of(node.args[-1]) == Sign.POSITIVE:
            return min(least, Level.REGULAR)
        return Level.UNKNOWN

    def _sign_of(self, node: Node) -> Sign:
        """Found only when asked, so that a trace holds for data of either sign."""
        for new in postorder([node], self._signs):
            self._signs[new] = self._sign(new)
        return self._signs[node]

    def _sign(self, node: Node) -> Sign:
        op, name = node.op, name_of(node)
        signs = [self._signs[arg] for arg in node.args]
        if isinstance(op, Const):
            least = op.array.min() if op.array.size else 0
            return Sign.POSITIVE if least > 0 else Sign.NONNEGATIVE if least >= 0 else Sign.UNKNOWN
        if isinstance(op, View | Reshape | Take | Reduce) or name in ("sqrt", "copy", "surrogate"):
            return signs[0]
        if name == "add":
            return max(signs) if all(signs) else Sign.UNKNOWN
        if name in ("mul", "div", "min", "select"):
            return min(signs[-2:])
        if name == "max":
            return max(signs)
        if name == "log1p" and signs[0]:
            return Sign.NONNEGATIVE
        if name in ("square", "abs"):
            return Sign.POSITIVE if signs[0] == Sign.POSITIVE else Sign.NONNEGATIVE
        if isinstance(op, Map) and definition(op.name).positive:
            return Sign.POSITIVE if min(map(self._levels.__getitem__, node.args)) else Sign.NONNEGATIVE
        return Sign.UNKNOWN
