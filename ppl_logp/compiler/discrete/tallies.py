"""Sums that stay right when they are corrected for each change, and not computed again.

Taking an addend back out leaves its rounding error behind, or NaN if it was infinite. A rate that should be
zero would then be negative, and its state rejected. So the addends of each sign and the infinite ones are
counted beside the sum, in integers, which corrections keep exact.
"""

import sys
from collections.abc import Collection, Sequence

import numpy as np

from ppl_logp.compiler.tensor.elementwise import Map, f, name_of, select
from ppl_logp.compiler.tensor.finiteness import Finiteness, Level
from ppl_logp.compiler.tensor.node import FLOAT, Input, Node, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import Reduce, sum_of

_SMOOTH = frozenset(["add", "sub", "mul", "neg", "square", "copy", "select"])
"""Nothing special happens to these at any finite value."""


def with_tallies(terms: Sequence[Node], sums: Collection[Node]) -> list[Node]:
    """The same terms, in which these sums have the tallies that their addends and their readers call for."""
    order, delicate = postorder(terms), set[Node]()
    finiteness = Finiteness(None, {x: Level.BOUNDED for x in order if isinstance(x.op, Input)})
    for node in reversed(order):
        if node in delicate or (isinstance(node.op, Map) and name_of(node) not in _SMOOTH):
            is_scaling = name_of(node) == "div" and node not in delicate
            delicate.update(node.args[1:] if is_scaling else node.args)

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        if old not in sums or old.kind != FLOAT:
            return old.with_args(args)
        assert isinstance(old.op, Reduce)
        add = _signed_sum if old in delicate else _sum
        if finiteness.level(old.args[0]):
            return add(args[0], old.op.axes)
        finite = add(select(abs(args[0]) < np.inf, args[0], 0.0), old.op.axes)
        # A NaN counts as both, and so comes back.
        high, low = (_sum(~is_short, old.op.axes) > 0 for is_short in (args[0] < np.inf, args[0] > -np.inf))
        return finite + select(high, np.inf, 0.0) + select(low, -np.inf, 0.0)

    return rebuild(terms, visit=visit)


def _sum(addends: Node, axes: Sequence[int]) -> Node:
    return sum_of(addends, axes, keepdims=True)


def _signed_sum(addends: Node, axes: Sequence[int]) -> Node:
    """It has the sign that its addends share, if they share one."""
    value, rises, falls = _sum(addends, axes), _sum(addends > 0, axes) > 0, _sum(addends < 0, axes) > 0
    above, below = f.max(value, sys.float_info.min), f.min(value, -sys.float_info.min)
    return select(rises, select(falls, value, above), select(falls, below, 0.0))
