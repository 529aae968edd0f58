"""Divides once where a long loop would divide many times by one value, at the price of a second rounding."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.node import Node, postorder, rebuild
from ppl_logp.compiler.tensor.views import data_of

_LONG = 64  # A shorter loop would gain too little for the rounding.
_STEPS = frozenset({"floor", "ceil", "trunc", "rint", "mod", "floordiv", "to_int"})
"""These would turn the last bit of 49 / 49 into a whole unit."""


def share_reciprocals(outputs: Sequence[Node]) -> list[Node]:
    divisions: Counter[Node] = Counter()
    for node in postorder(outputs):
        if name_of(node) in _STEPS:
            return list(outputs)
        if _is_long_division(node):
            divisions[node.args[1]] += node.size
    shared = {divisor for divisor, count in divisions.items() if _pays(divisor, count)}

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        is_shared = _is_long_division(node) and node.args[1] in shared
        return args[0] * (1.0 / args[1]) if is_shared else node.with_args(args)

    return rebuild(outputs, visit=visit) if shared else list(outputs)


def _is_long_division(node: Node) -> bool:
    return name_of(node) == "div" and node.size >= _LONG


def _pays(divisor: Node, divisions: int) -> bool:
    if (array := data_of(divisor)) is None:
        return divisions > divisor.size
    return bool(np.all((abs(array) > 1e-300) & (abs(array) < 1e300)))
