"""Cumulative distributions from the masses on either side of a value, and ways to find those masses."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Distribution, Tails
from ppl_logp.distributions.formulas import HALF_LOG_2PI, LOG_2, magnitude
from ppl_logp.ops.special import log_ndtr

# An integral stops where its integrand has fallen by this many factors of e.
NEGLIGIBLE = 40.0
# Enough quadrature nodes to integrate such a fall to rounding error.
_NODES = 32
_ROOT_HALF = math.sqrt(0.5)


class ByTails(Distribution):
    """A family that defines `_log_tails`. The smaller tail sets the digits of both cumulative functions."""

    def _log_tails(self, value: TensorVariable) -> Tails:
        """The logs of the mass up to `value` and of the mass above it. They may share any offset."""
        raise NotImplementedError

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        below, above = self._log_tails(value)
        return -pt.softplus(above - below), -pt.softplus(below - above)


def log_sum(terms: TensorVariable, axis: int) -> TensorVariable:
    """log(sum(exp(terms))), safe without rewriting, which PyTensor 3.0's own is not."""
    peak = terms.max(axis=axis, keepdims=True)
    peak = pt.switch(pt.isinf(peak), 0.0, peak)
    return pt.log(pt.exp(terms - peak).sum(axis=axis)) + peak.squeeze(axis)


def summed_tails(
    dist: Distribution, value: TensorVariable, first: TensorVariable, last: TensorVariable
) -> Tails:
    """The tails of a distribution on the whole numbers from `first` to `last`, by adding up every term."""
    span = pt.concatenate([(last - first).ravel(), np.zeros(1)]).max()
    steps = pt.arange(span.astype("int64") + 1)
    points = first + pt.shape_padright(steps, max(value.ndim, dist.ndim))
    terms = pt.switch(points <= last, dist._logp(pt.minimum(points, last)), -np.inf)
    return (
        log_sum(pt.switch(points <= value, terms, -np.inf), axis=0),
        log_sum(pt.switch(points <= value, -np.inf, terms), axis=0),
    )


def gaussian_reach(distance: TensorVariable) -> TensorVariable:
    """How far beyond `distance` from its peak a unit Gaussian becomes negligible."""
    return 2 * NEGLIGIBLE / (distance + pt.sqrt(pt.square(distance) + 2 * NEGLIGIBLE))


def log_mean(log_f: Callable[[TensorVariable], TensorVariable], length: TensorVariable) -> TensorVariable:
    """The log of the mean of exp(log_f(t)) over [0, length], by Gauss-Legendre quadrature.

    It is exact to rounding for a smooth integrand that falls by little more than `NEGLIGIBLE`.
    `length` must have as many dimensions as any tensor inside `log_f`.
    """
    nodes, weights = (x.reshape(-1, *[1] * length.ndim) for x in _legendre_rule())
    return log_sum(log_f(nodes * length) + np.log(weights), axis=0)


@cache
def _legendre_rule() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return 0.5 * (nodes + 1), 0.5 * weights


# ---- masses under the standard normal curve, with their digits kept in far tails and on narrow intervals


def log_erf(x: TensorVariable) -> TensorVariable:
    """log(erf(x / sqrt 2)): the mass within x of zero."""
    x = x * _ROOT_HALF
    return pt.switch(x < 0.5, pt.log(pt.erf(x)), pt.log1p(-pt.erfc(x)))


def log_erfc(x: TensorVariable) -> TensorVariable:
    """log(erfc(x / sqrt 2)): the mass further than x from zero."""
    near = pt.log1p(-pt.erf(pt.minimum(x, 1.0) * _ROOT_HALF))
    return pt.switch(x < 0.5, near, LOG_2 + log_ndtr(-x))


def log_scaled_tail(x: TensorVariable) -> TensorVariable:
    """The log of the mass above x, plus max(x, 0)^2 / 2."""
    return pt.log(_scaled_tail(x))


def log_scaled_mass(lower: TensorVariable, upper: TensorVariable, width: TensorVariable) -> TensorVariable:
    """The log of the mass between two bounds, plus half the square of the point between them nearest to zero.

    `width` is upper - lower, from before the bounds were shifted and rounded.
    """
    mirrored = upper < -lower
    near, far = pt.switch(mirrored, -upper, lower), pt.switch(mirrored, -lower, upper)
    drop = pt.switch(near > 0, width * (near + far), pt.square(far))
    wide = _scaled_tail(near) - 0.5 * pt.erfcx(far * _ROOT_HALF) * pt.exp(-0.5 * drop)

    # Where that difference would cancel, the density is a cubic to within rounding.
    is_narrow = width * (far + 1) < 1e-4
    step = pt.switch(is_narrow, width, 0.0)
    start = pt.switch(is_narrow, near, 0.0)
    fall = 0.5 * (step * start + pt.square(pt.switch(start > 0, 0.0, start))) + pt.square(step) / 6
    narrow = step * math.exp(-HALF_LOG_2PI) * (1 - fall + pt.square(step * start) / 6)
    return pt.log(pt.switch(is_narrow, narrow, wide))


def log_mills_drop(x: TensorVariable, step: TensorVariable) -> TensorVariable:
    """log(pdf(x) (R(x) - R(x + step))), where R, Mills' ratio, is the upper tail over the pdf."""
    start = pt.minimum(x, 0.0)
    rise = pt.minimum(step, -start)
    wide = log_scaled_tail(x + step) - log_scaled_tail(x) + rise * (start + 0.5 * rise)

    middle = x + 0.5 * step
    hazard = pt.exp(-0.5 * pt.square(pt.minimum(middle, 0.0)) - HALF_LOG_2PI) / _scaled_tail(middle)
    slope = pt.switch(middle > 1e4, -1 / pt.maximum(middle, 1.0), middle - hazard)
    log_ratio = pt.switch(step < 1e-5 * pt.maximum(x, 1.0), step * slope, wide)
    return log_ndtr(-x) + pt.log1mexp(log_ratio)


def _scaled_tail(x: TensorVariable) -> TensorVariable:
    beyond = 0.5 * pt.erfcx(magnitude(x) * _ROOT_HALF)
    return pt.switch(x > 0, beyond, 1 - beyond * pt.exp(-0.5 * pt.square(x)))
