"""Cheaper forms of a density's rows, which only the data or the shapes make valid."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.bounds import is_surely_finite, range_of
from ppl_logp.compiler.tensor.broadcasts import is_unfolded_data
from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import BOOL, INT, Input, Node, postorder
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.shaping import Reshape
from ppl_logp.compiler.tensor.views import View, broadcast_to, constant, data_of, is_data, number_of
from ppl_logp.compiler.transformations.patterns import apply_rules, capture, like, operation, rule

_MANY = 50
"""Fewer rows would gain too little for a change in their last digits."""
_MAX_DEPTH = 6  # Shared factors are opened once for each use.


def _is_long(node: Node) -> bool:
    return node.size >= _MANY


_X, _K = capture("x"), capture("k")
_POWER = like.pow(_X, capture("y")).where(_is_long)


@rule(_POWER, valid="For exponents that are data, and all 0 or 1.")
def _power_of_flag(node: Node, x: Node, y: Node) -> Node | None:
    flags = data_of(y)
    return select(y, x, 1.0) if flags is not None and np.isin(flags, (0, 1)).all() else None


class _Logarithm(NamedTuple):
    """That of a base, but where the data flags `is_zero` say that the base vanishes."""

    value: Node
    is_zero: Node


def _logarithm(base: Node, depth: int = _MAX_DEPTH) -> _Logarithm | None:
    """The logarithm of a product of exponentials, sigmoids and data that is not negative."""
    name = name_of(base)
    if (values := data_of(base)) is not None:
        is_zero = f.eq(base, 0)
        is_plain = np.isfinite(values).all() and not np.signbit(values).any()
        return _Logarithm(f.log(select(is_zero, 1.0, base)), is_zero) if is_plain else None
    if name == "exp":
        return _Logarithm(base.args[0], constant(False))
    if name == "sigmoid":
        return _Logarithm(-f.softplus(-base.args[0]), constant(False))
    # Data behind a copy would fold to a large table.
    is_moved = (name == "copy" and not is_data(base.args[0])) or isinstance(base.op, View | Reshape | Take)
    if not depth or not (is_moved or name in ("mul", "div")):
        return None
    if not (first := _logarithm(base.args[0], depth - 1)):
        return None
    if is_moved:
        value, is_zero = (base.op.build(broadcast_to(x, base.args[0].shape), *base.args[1:]) for x in first)
        return _Logarithm(value, is_zero) if is_data(is_zero) else None
    if not (second := _logarithm(base.args[1], depth - 1)):
        return None
    if name == "mul":
        return _Logarithm(first.value + second.value, first.is_zero | second.is_zero)
    return (
        _Logarithm(first.value - second.value, first.is_zero) if number_of(second.is_zero) is False else None
    )


_WHOLE = frozenset({"floor", "ceil", "trunc", "rint", "sign", "floordiv"})


def _varies_smoothly(root: Node) -> bool:
    """If not, as for `2.0 ** k` of a count, a comparison or a floor may rely on its exact value."""
    smooth: set[Node] = set()
    for node in postorder([root]):
        is_step = node.kind in (INT, BOOL) or name_of(node) in _WHOLE
        if not is_step and (isinstance(node.op, Input) or not smooth.isdisjoint(node.args)):
            smooth.add(node)
    return root in smooth


def _finite(node: Node) -> Node:
    if is_unfolded_data(node) and is_surely_finite(node):
        return node
    return f.max(f.min(node, sys.float_info.max), -sys.float_info.max)


@rule(
    _POWER.where(_varies_smoothly),
    valid="For a base made of exponentials, sigmoids and finite data that is not negative. The relative "
    "error is a rounding of the result's logarithm. Where the base would overflow, the result is the limit. "
    "NaN ** 0 and 1 ** NaN are NaN.",
)
def _power_by_logarithm(node: Node, x: Node, y: Node) -> Node | None:
    if not (logarithm := _logarithm(x)):
        return None
    power = f.exp(_finite(y) * _finite(logarithm.value))  # So that 1 ** inf and inf ** 0 are one.
    of_zero = select(y > 0, 0.0, select(y < 0, np.inf, f.stop_gradient(y + 1.0)))
    return broadcast_to(select(logarithm.is_zero, of_zero, power), node.shape)


_SHARE, _REST = like.sigmoid(_X), like.sigmoid(like.neg(_X))
_SHARES = (_SHARE * _K + _REST * _K) | (_X * _K + like.sub(1, _X) * _K)


@rule(_SHARES.where(_is_long), valid="For a finite share; one that is NaN no longer shows in the sum.")
def _whole_of_shares(node: Node, x: Node, k: Node) -> Node | None:
    """`p * k + (1 - p) * k` becomes `k`."""
    return broadcast_to(k, node.shape) if k.size < node.size else None


@rule(
    like.log_beta(capture("a"), capture("b")).where(_is_long),
    valid="For positive shapes that share a finite sum. The absolute error is a rounding of its log-gamma.",
)
def _beta_of_one_size(node: Node, a: Node, b: Node) -> Node | None:
    for (k,) in _SHARES.tuples(a + b, "k"):
        if k.size < node.size:
            return f.lgamma(a) + f.lgamma(b) - f.lgamma(k)
    return None


@rule(
    operation(Reduce, like.select(capture("mask", is_data), _X - _K, 0), name="add"),
    valid="Where the data picks one entry along the summed axes, and `k` is the same along them.",
)
def _pick_before_normalising(node: Node, mask: Node, x: Node, k: Node) -> Node | None:
    """An entry of a log-softmax: its normaliser is then a term by itself."""
    rows = node.args[0].shape
    is_same = k.shape == node.shape[node.ndim - k.ndim :]
    if not is_same or number_of(node.op.build(broadcast_to(mask, rows))) != 1:
        return None
    return node.op.build(broadcast_to(select(mask, x, 0), rows)) - k


@rule(like.le(capture("a"), capture("b")).where(_is_long), valid="Always: such a check fails only at NaN.")
def _check_within_range(node: Node, a: Node, b: Node) -> Node | None:
    """`p <= 1` for a probit or a complementary log-log, which then need not be computed."""
    floor, ceiling = number_of(a), number_of(b)
    low, high, source = range_of(b if ceiling is None else a)
    holds = high <= ceiling if ceiling is not None else floor is not None and floor <= low
    return broadcast_to(f.eq(source, source), node.shape) if holds else None


@rule(like.eq(_X, _X).where(_is_long), valid="Always.")
def _check_for_nan(node: Node, x: Node) -> Node:
    source = range_of(x).source
    return broadcast_to(f.eq(source, source), node.shape)


_RULES = (
    _check_within_range,
    _check_for_nan,
    _power_of_flag,
    _power_by_logarithm,
    _whole_of_shares,
    _beta_of_one_size,
    _pick_before_normalising,
)


def apply_identities(outputs: Sequence[Node]) -> list[Node]:
    return apply_rules(outputs, _RULES)
