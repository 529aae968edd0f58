"""The error functions and the normal log-cdf. Their tails all come from one fit of erfcx."""

import math

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import (
    at_most,
    copysign,
    fma,
    polynomial,
    ratio,
    select,
    sqrt,
    two_product,
)
from ppl_logp.compiler.emitters.special.exponential import exp_of_sum, log, log_of_sum
from ppl_logp.ops.special.coefficients import ERF, ERFCINV, ERFCX, ERFINV

_RECIPROCAL_FROM = 1e16
"""From here on erfcx falls as 1 / x, and the polynomials of its fit would soon overflow."""


def _erfcx_of_size(size: Value) -> Value:
    shrink = at_most(_RECIPROCAL_FROM / size, 1.0)
    return ratio(at_most(size, _RECIPROCAL_FROM), ERFCX) * shrink


def _gaussian(x: Value, factor: float) -> Value:
    """exp(factor x^2) for a power of two. Rounding the square would cost x^2 units in the last place."""
    return exp_of_sum(*two_product(x * factor, x))


def erfcx(x: Value) -> Value:
    value = _erfcx_of_size(abs(x))
    return x.builder.where_any(x < 0.0, lambda: fma(_gaussian(x, 1.0), 2.0, -value), value, rare=False)


def _tail(x: Value) -> Value:
    """erfc(|x|)."""
    return _gaussian(x, -1.0) * _erfcx_of_size(abs(x))


def _erf_near_zero(x: Value) -> Value:
    return fma(x, polynomial(x * x, ERF), x)


def erf(x: Value) -> Value:
    return select(abs(x) < 0.5, _erf_near_zero(x), copysign(1.0 - _tail(x), x))


def erfc(x: Value) -> Value:
    return select(abs(x) < 0.5, 1.0 - _erf_near_zero(x), select(x < 0.0, 2.0 - _tail(x), _tail(x)))


def _scaled_normal_tail(x: Value) -> Value:
    """The normal cdf at -|x|, over exp(-x^2 / 2)."""
    return _erfcx_of_size(abs(x) * math.sqrt(0.5)) * 0.5


def log_ndtr(x: Value) -> Value:
    scaled, is_left = _scaled_normal_tail(x), x < 0.0
    tail = scaled * _gaussian(x, -0.5)
    bulk = 1.0 - tail
    value = log_of_sum(select(is_left, scaled, bulk), select(is_left, 0.0, (1.0 - bulk) - tail))
    return value + select(is_left, (x * -0.5) * x, 0.0)


def log_ndtr_dx(x: Value) -> Value:
    scaled, is_left, gaussian = _scaled_normal_tail(x), x < 0.0, _gaussian(x, -0.5)
    density = select(is_left, 1.0, gaussian) * (1 / math.sqrt(2 * math.pi))
    return density / select(is_left, scaled, 1.0 - scaled * gaussian)


def _inverse(x: Value, rest: Value) -> Value:
    """erfinv(x), given 1 - |x|."""

    def from_tail() -> Value:
        w = sqrt(-log(rest))
        return copysign(select(rest.eq(0.0), math.inf, w * ratio(sqrt(w) - 1.0, ERFCINV)), x)

    return x.builder.where_any(rest < 0.25, from_tail, x * ratio(fma(x, -x, 0.5625), ERFINV), rare=False)


def erfinv(x: Value) -> Value:
    return _inverse(x, 1.0 - abs(x))


def erfcinv(y: Value) -> Value:
    return _inverse(1.0 - y, at_most(y, 2.0 - y))
