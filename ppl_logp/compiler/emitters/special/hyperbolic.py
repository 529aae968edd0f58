"""The hyperbolic and logistic functions. Of the latter, all that take x or -x share one exp(-|x|)."""

import math

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import at_least, copysign, fma, polynomial, select, sqrt
from ppl_logp.compiler.emitters.special.exponential import decay, decay_gap, exp, expm1, log1p, log_of_sum
from ppl_logp.ops.special.coefficients import ATANH_HALF

_LARGE = 2.0**28
"""Beyond this, 1 + x^2 rounds to x^2."""


def _mending_overflow(size: Value, ordinary: Value) -> Value:
    """exp(x) overflows a little before exp(x) / 2 does."""

    def in_halves() -> Value:
        root = exp(size * 0.5)
        return (root * 0.5) * root

    return size.builder.where_any(size > 709.0, in_halves, ordinary)


def sinh(x: Value) -> Value:
    excess = expm1(abs(x))
    return copysign(_mending_overflow(abs(x), (excess + excess / (excess + 1.0)) * 0.5), x)


def cosh(x: Value) -> Value:
    growth = exp(abs(x))
    return _mending_overflow(abs(x), fma(growth, 0.5, 0.5 / growth))


def _log_of_double_or(size: Value, excess: Value) -> Value:
    """log(2 size) for a large size, else log1p(excess)."""
    is_large = size > _LARGE
    return log1p(select(is_large, size - 1.0, excess)) + select(is_large, math.log(2), 0.0)


def arcsinh(x: Value) -> Value:
    size, square = abs(x), x * x
    return copysign(_log_of_double_or(size, size + square / (sqrt(square + 1.0) + 1.0)), x)


def arccosh(x: Value) -> Value:
    t = select(x < 1.0, math.nan, x - 1.0)
    return _log_of_double_or(x, t + sqrt(fma(t, t, t + t)))


def arctanh(x: Value) -> Value:
    size = abs(x)
    return copysign(log1p(select(size > 1.0, math.nan, (size + size) / (1.0 - size))) * 0.5, x)


def _log1p_of_decay(x: Value) -> Value:
    """log(1 + e) = 2 atanh(s / 2) with s = e / (1 + e / 2). As e = exp(-|x|) <= 1, the range is short."""
    top, bottom = decay(x)
    s = top / fma(top, 0.5, bottom)
    square = s * s
    return fma(s * square, polynomial(square, ATANH_HALF), s)


def softplus(x: Value) -> Value:
    return at_least(x, 0.0) + _log1p_of_decay(x)


def sigmoid(x: Value) -> Value:
    top, bottom = decay(x)
    return select(x < 0.0, top, bottom) / (top + bottom)


def logaddexp(x: Value, y: Value) -> Value:
    return at_least(x, y) + _log1p_of_decay(select(x.eq(y), 0.0, x - y))


def log1mexp(x: Value) -> Value:
    rest = -expm1(x)
    # Near one, `rest` has rounded away the digits that its logarithm consists of.
    return log_of_sum(rest, select(x < -math.log(2), (1.0 - rest) - exp(x), 0.0))


def tanh(x: Value) -> Value:
    # Spelled as the derivative spells it, so that they share the exponential.
    doubled = x.builder.constant(2.0) * x
    (top, _), gap = decay(doubled), decay_gap(doubled)
    return copysign(gap / fma(top, 2.0, gap), x)
