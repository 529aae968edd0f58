"""Masses under the standard normal curve, with their digits kept in the far tails and on narrow intervals."""

import math

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.formulas import HALF_LOG_2PI, LOG_2, magnitude
from ppl_logp.ops.special import log_ndtr

__all__ = ["log_erf", "log_erfc", "log_mills_drop", "log_scaled_mass", "log_scaled_tail"]

_ROOT_HALF = math.sqrt(0.5)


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
