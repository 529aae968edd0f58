"""Pieces of quantile functions, and the inverse of any cumulative distribution by a search."""

import math
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from ppl_logp.ops.special import log_beta

_FLOAT = np.finfo(np.float64)
# One halving finds the sign, 12 the exponent, and the rest the digits.
_HALVINGS = 68
# A probability this close to a step of a discrete cdf is on it: rounding could put it on either side.
_FUZZ = 1e-13


def normal_quantile(q: TensorVariable) -> TensorVariable:
    return -math.sqrt(2) * pt.erfcinv(2 * q)


def half_normal_quantile(q: TensorVariable) -> TensorVariable:
    return math.sqrt(2) * pt.switch(q < 0.5, pt.erfinv(q), pt.erfcinv(1 - q))


def beta_logit_quantile(a: Any, b: Any, q: TensorVariable) -> TensorVariable:
    """The log odds of a beta's quantile, which itself may round to one or underflow."""

    def log_quantile(a: Any, b: Any, p: TensorVariable) -> TensorVariable:
        power_law = (pt.log(p) + pt.log(a) + log_beta(a, b)) / a
        return pt.switch(power_law + pt.log1p(b) < -40, power_law, pt.log(pt.betaincinv(a, b, p)))

    is_low = q < 0.5
    near, far, p = pt.switch(is_low, a, b), pt.switch(is_low, b, a), pt.minimum(q, 1 - q)
    log_x = log_quantile(near, far, p)
    log_rest = pt.switch(log_x < -1e-8, pt.log1mexp(log_x), log_quantile(far, near, 1 - p))
    return pt.switch(is_low, log_x - log_rest, log_rest - log_x)


def polished(dist: Any, q: TensorVariable, guess: TensorVariable) -> TensorVariable:
    """A continuous quantile from a close guess, by Newton's method on the log of the nearer tail.

    The steps also carry the derivatives, of which two steps get the first three right.
    """
    is_low, x = q < 0.5, disconnected_grad(guess)
    target = pt.log(pt.switch(is_low, q, 1 - q))
    for _ in range(2):
        tail = pt.switch(is_low, dist.logcdf(x), dist.logccdf(x))
        step = (tail - target) * pt.exp(tail - dist.logp(x))
        # Where the density vanishes, or the quantile rounds to an end of the support, the guess stands.
        is_close = pt.abs(tail - target) < 0.01
        x = x - pt.switch(is_close & (pt.abs(step) < np.inf), pt.switch(is_low, step, -step), 0.0)
    return x


def by_search(dist: Any, q: TensorVariable) -> TensorVariable:
    """The quantile of a univariate distribution, by bisection among the floats or the whole numbers."""
    is_low, support, is_whole = q < 0.5, dist.support, dist.is_discrete
    fuzz = _FUZZ * is_whole
    target = pt.log(pt.switch(is_low, q * (1 - fuzz), (1 - q) * (1 + fuzz) + is_whole * _FLOAT.epsneg / 2))
    centre = dist.support_point()
    zeros = pt.zeros_like(q + centre)
    reach = 2.0**53 if is_whole else _FLOAT.max

    def halve(low: TensorVariable, high: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        x = _between(low, high, 1.0 if is_whole else _FLOAT.tiny)
        x = pt.ceil(x) if is_whole else x
        excess = pt.switch(is_low, dist.logcdf(x) - target, target - dist.logccdf(x))
        # A formula may fail at values as extreme as the first that are tried.
        is_reached = pt.switch(pt.isnan(excess), x > centre, excess >= 0)
        return pt.switch(is_reached, low, x), pt.switch(is_reached, x, high)

    lower = zeros + (np.array(-reach) if support.lower is None else pt.maximum(support.lower, -reach))
    upper = zeros + (np.array(reach) if support.upper is None else pt.minimum(support.upper, reach))
    ends = [lower - 1 if is_whole else lower, upper]
    found = pytensor.scan(halve, outputs_info=ends, n_steps=_HALVINGS, return_updates=False)[1][-1]
    found = disconnected_grad(pt.switch(found >= _FLOAT.max, np.inf, found))
    if is_whole:
        return found
    smooth = polished(dist, q, found)
    return pt.switch(dist.logcdf(lower) >= pt.log(q), lower, smooth) if dist.has_mass_at_lower else smooth


def _between(low: TensorVariable, high: TensorVariable, least: float) -> TensorVariable:
    """Zero if it lies between them, else their geometric mean if they differ in size, else their middle."""
    near = pt.maximum(pt.minimum(pt.abs(low), pt.abs(high)), np.array(least))
    far, middle = pt.maximum(pt.abs(low), pt.abs(high)), 0.5 * low + 0.5 * high
    inner = pt.switch(0.25 * far > near, pt.sign(middle) * pt.sqrt(near) * pt.sqrt(far), middle)
    return pt.switch((low < 0) & (high > 0), 0.0, inner)
