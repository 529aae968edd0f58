"""Bounds that stay plain numbers where they can, and sums and differences of masses in logs."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Tails
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.transforms.scalar import Interval
from ppl_logp.ops.special import logaddexp

#: A float wherever it is known to be one number, and otherwise a tensor.
Bound = Any
Bounds = tuple[Bound, Bound]
REAL_LINE: Bounds = (-math.inf, math.inf)
# Two ways to compute a point of mass may differ by this share of it.
_SLACK = 1e-13


def tensor(x: Any) -> TensorVariable:
    return as_float(x) if isinstance(x, Variable) else pt.constant(np.asarray(x, np.float64))


def known(x: Any) -> np.ndarray | None:
    return constant_value(x) if isinstance(x, Variable) else np.asarray(x)


def folded(x: Any) -> Bound:
    if (value := known(x)) is None:
        return tensor(x)
    return float(value.flat[0]) if value.size and (value == value.flat[0]).all() else tensor(value)


def is_known(a: Any, relation: Callable[[Any, Any], Any], b: Any) -> bool:
    """Whether both are constants, and `relation` holds throughout."""
    return (x := known(a)) is not None and (y := known(b)) is not None and bool(np.all(relation(x, y)))


def is_whole_number(x: Any) -> bool:
    if isinstance(x, Variable) and np.dtype(x.dtype).kind != "f":
        return True
    return is_known(x, lambda x, limit: (np.floor(x) == x) & (abs(x) < limit), 2.0**53)


def _extreme(bounds: Iterable[Bound], pick: Callable[..., Any], winner: float) -> Bound:
    rivals = [x for x in map(folded, bounds) if not (isinstance(x, float) and x == -winner)]
    if any(isinstance(x, float) and x == winner for x in rivals):
        return winner
    return folded(reduce(pick, map(tensor, rivals))) if rivals else -winner


def least(bounds: Iterable[Bound]) -> Bound:
    return _extreme(bounds, pt.minimum, -math.inf)


def greatest(bounds: Iterable[Bound]) -> Bound:
    return _extreme(bounds, pt.maximum, math.inf)


def finite_ends(bounds: Bounds) -> Bounds:
    """With None for an end that is known to be infinite."""
    lower, upper = (None if isinstance(x, float) and math.isinf(x) else x for x in bounds)
    return lower, upper


def is_close(value: TensorVariable, target: TensorVariable) -> TensorVariable:
    return pt.eq(value, target) | (abs(value - target) < _SLACK * abs(target))


def log_total(terms: Iterable[TensorVariable]) -> TensorVariable:
    terms = list(terms)
    return reduce(logaddexp, terms) if terms else tensor(-np.inf)


def _log_difference(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    is_positive = b < a
    return pt.switch(is_positive, a + pt.log1mexp(pt.switch(is_positive, b - a, -1.0)), -np.inf)


def mass_between(start: Tails, end: Tails) -> TensorVariable:
    """The log of the mass between two cuts, from the tails that are smaller there."""
    is_low = end[0] < start[1]
    return _log_difference(pt.switch(is_low, end[0], start[1]), pt.switch(is_low, start[0], end[1]))


def point_within(point: TensorVariable, bounds: Bounds, may_touch: bool) -> TensorVariable:
    """`point` if it lies between the bounds, else their middle, or one step in from the only one."""
    lower, upper = map(tensor, bounds)
    if may_touch:
        return pt.clip(point, lower, upper)
    from_lower = lower + pt.maximum(1.0, 1e-6 * abs(lower))
    step_in = pt.switch(pt.isinf(upper), from_lower, upper - pt.maximum(1.0, 1e-6 * abs(upper)))
    fallback = pt.switch(pt.isinf(lower) | pt.isinf(upper), step_in, 0.5 * lower + 0.5 * upper)
    return pt.switch((lower < point) & (point < upper), point, fallback)


def constrain(bounds: Bounds, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """The value between the bounds for unconstrained `u`, and the log Jacobian of each element."""
    if all(x is None for x in finite_ends(bounds)):
        return u, pt.zeros_like(u)
    interval = Interval(*finite_ends(bounds))
    return interval.backward(u), interval.log_jac_det(u)


def release(bounds: Bounds, value: TensorVariable) -> TensorVariable:
    """The inverse of `constrain`."""
    ends = finite_ends(bounds)
    return value if all(x is None for x in ends) else Interval(*ends).forward(value)
