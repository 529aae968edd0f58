"""The gamma function, its logarithm and that one's derivatives.

Below 8, a ratio of polynomials covers [1, 8] and one step of the recurrence reaches (0, 1). Above 8,
Stirling's series applies. Negative arguments are reflected, out of line.
"""

import math
from collections.abc import Callable

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import fma, polynomial, ratio, select
from ppl_logp.compiler.emitters.special.exponential import log
from ppl_logp.compiler.emitters.special.trigonometric import sin_cos_pi
from ppl_logp.ops.special.coefficients import (
    DIGAMMA,
    DIGAMMA_ROOT,
    LGAMMA,
    STIRLING_SLOPE_TAIL,
    STIRLING_TAIL,
    TRIGAMMA,
)

_STIRLING_FROM = 8.0
_NEAR_POLE = 2.0**-60
"""This close to zero, each function is even or odd to the last digit."""


def _reflected(
    x: Value, of_size: Callable[[Value], Value], reflect: Callable[[Value, Value], Value]
) -> Value:
    """`of_size(x)`, and `reflect(x, of_size(-x))` where x is negative."""
    builder, value = x.builder, of_size(abs(x))
    return builder.where_any(
        builder.bits(x) < 0, lambda: builder.outline(reflect.__name__, reflect, x, value), value
    )


def _past_one(x: Value) -> Value:
    """The t in [0, 7] such that 1 + t is x, or x + 1."""
    return select(x < 1.0, x, x - 1.0)


def _lgamma_of_positive(x: Value) -> Value:
    t, log_x, inverse = _past_one(x), log(x), 1.0 / x
    near = fma(t * (t - 1.0), ratio(t, LGAMMA), select(x < 1.0, -log_x, 0.0))
    series = fma(inverse, polynomial(inverse * inverse, STIRLING_TAIL), (math.log(2 * math.pi) - 1) / 2)
    return select(x < _STIRLING_FROM, near, fma(x - 0.5, log_x - 1.0, series))


def _reflect_lgamma(x: Value, mirrored: Value) -> Value:
    sine, _ = sin_cos_pi(x)
    value = select(x.eq(-math.inf), math.inf, -log(abs(sine * x) * (1 / math.pi)) - mirrored)
    return select(x > -_NEAR_POLE, mirrored, select(sine.eq(0.0), math.inf, value))


def lgamma(x: Value) -> Value:
    return _reflected(x, _lgamma_of_positive, _reflect_lgamma)


def _digamma_of_positive(x: Value) -> Value:
    t, inverse = _past_one(x), 1.0 / x
    from_root = (t - DIGAMMA_ROOT[0]) - DIGAMMA_ROOT[1]
    near = fma(from_root, ratio(t, DIGAMMA), select(x < 1.0, -inverse, 0.0))
    series = fma(inverse, polynomial(inverse * inverse, STIRLING_SLOPE_TAIL), -0.5)
    return select(x < _STIRLING_FROM, near, fma(inverse, series, log(x)))


def _reflect_digamma(x: Value, mirrored: Value) -> Value:
    sine, cosine = sin_cos_pi(x)
    value = select(sine.eq(0.0), math.nan, (mirrored - 1.0 / x) - math.pi * cosine / sine)
    return select(x > -_NEAR_POLE, -mirrored, value)


def digamma(x: Value) -> Value:
    return _reflected(x, _digamma_of_positive, _reflect_digamma)


def _trigamma_of_positive(x: Value) -> Value:
    is_small = x < 1.0
    inverse = 1.0 / select(is_small, x + 1.0, x)
    value = fma(inverse * inverse, fma(inverse, ratio(inverse, TRIGAMMA), 0.5), inverse)
    return value + select(is_small, (1.0 / x) / x, 0.0)


def _reflect_trigamma(x: Value, mirrored: Value) -> Value:
    cosecant = math.pi / sin_cos_pi(x)[0]
    return select(x > -_NEAR_POLE, mirrored, cosecant * cosecant - (mirrored - (1.0 / x) / x))


def trigamma(x: Value) -> Value:
    return _reflected(x, _trigamma_of_positive, _reflect_trigamma)
