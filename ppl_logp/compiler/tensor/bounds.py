"""Bounds on the values of a node, found without computing them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, Node, postorder
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.views import Const, View, number_of

_AFFINE = frozenset(["neg", "add", "sub", "mul"])
_SATURATING = frozenset(["exp", "expm1", "sigmoid", "tanh", "erf", "erfc"])
_MONOTONE = _AFFINE | _SATURATING | {"div", "abs", "square", "sqrt", "log", "max", "min"}
"""In each argument, on either side of zero. So their extremes lie at the bounds or at zero."""
_UNKNOWN = np.array([np.nan, np.nan])


class Range(NamedTuple):
    low: float
    high: float
    source: Node
    """The node is NaN just where this one is."""


def range_of(node: Node, depth: int = 6) -> Range:
    """For any values of the variables. Only a chain of monotone functions of one node is bounded."""
    name = name_of(node)
    # Adding any other number, or multiplying by it, makes no NaN.
    varying = [x for x in node.args if not 0 < abs(number_of(x) or 0) < np.inf]
    if not (depth and name in _AFFINE | _SATURATING and node.kind == FLOAT and len(varying) == 1):
        return Range(-np.inf, np.inf, node)
    low, high, source = range_of(varying[0], depth - 1)
    if name in _SATURATING:  # Code may round otherwise than NumPy, but not at zero or at a limit.
        low, high = 0.0 if low >= 0 else -np.inf, 0.0 if high <= 0 else np.inf
    args = [np.array([low, high] if x is varying[0] else [number_of(x)] * 2, float) for x in node.args]
    with np.errstate(all="ignore"):
        values = _extremes(node, args)
    return Range(values.min(), values.max(), source)


def is_surely_finite(root: Node) -> bool:
    """For an expression of data, such as a table of all pairs."""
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
