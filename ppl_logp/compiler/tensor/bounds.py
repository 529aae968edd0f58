"""Bounds on an expression of data, which show that a table of all pairs is finite without computing it."""

import itertools
from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import BOOL, Node, postorder
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.views import Const, View

_MONOTONE = frozenset(
    ["add", "sub", "mul", "div", "neg", "abs", "square", "sqrt", "exp", "log", "max", "min"]
)
"""In each argument, on either side of zero. So their extremes lie at the bounds or at zero."""
_UNKNOWN = np.array([np.nan, np.nan])


def is_surely_finite(root: Node) -> bool:
    known: dict[Node, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for node in postorder([root]):
            values = _extremes(node, [known[arg] for arg in node.args])
            known[node] = (
                np.array([values.min(), values.max()], float) if np.isfinite(values).all() else _UNKNOWN
            )
    return known[root] is not _UNKNOWN


def _extremes(node: Node, args: Sequence[np.ndarray]) -> np.ndarray:
    """Values whose range holds the node's."""
    op, name = node.op, name_of(node)
    if node.kind == BOOL or not node.size:
        return np.array([0.0, 1.0])
    if isinstance(op, Const):
        return op.array
    if isinstance(op, View | Reshape | Take) or name in ("copy", "to_float"):
        return args[0]
    if name in ("sin", "cos"):
        return np.array([-1.0, 1.0]) + 0 * args[0]
    if name in _MONOTONE:
        corners = itertools.product(*([low, np.clip(0, low, high), high] for low, high in args))
        return op.evaluate(*np.transpose(list(corners)))
    if name == "select":
        condition, bound, value = node.args
        if name_of(condition) == "lt" and condition.args == (value, bound):  # As in `clip`.
            return np.maximum(args[1], args[2])
        return np.concatenate(args[1:])
    return _UNKNOWN
