"""The hyperbolic functions and their inverses; tanh belongs to the logistic family."""

import math

from ppl_logp.compiler.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import copysign, fma, select, sqrt
from ppl_logp.compiler.emitters.special.exponential import exp, expm1
from ppl_logp.compiler.emitters.special.logarithm import log1p

__all__ = ["arccosh", "arcsinh", "arctanh", "cosh", "sinh"]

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
