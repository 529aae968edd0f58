"""Exponentials. Each writes x as k log(2) + r with |r| <= log(2) / 2, and none has a branch."""

import math

from ppl_logp.compiler.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import (
    ROUNDER,
    at_least,
    at_most,
    copysign,
    fma,
    polynomial,
    select,
)
from ppl_logp.ops.special.coefficients import COTH, EXPM1, LN2

__all__ = ["decay", "decay_gap", "exp", "exp2", "exp_of_sum", "expm1"]

_UNDERFLOW, _OVERFLOW = -746.0, 710.0
_BIAS = 1023
_HEADROOM = 64
"""Binary orders by which `decay` raises its power of two, so that it stays a normal number."""


def _reduce(x: Value, bias: int) -> tuple[Value, Value]:
    """An integer whose low bits are k + bias, and r."""
    shifted = fma(x, 1 / math.log(2), ROUNDER + bias)
    k = shifted - (ROUNDER + bias)
    return x.builder.bits(shifted), fma(k, -LN2[1], fma(k, -LN2[0], x))


def _expm1_near_zero(r: Value) -> Value:
    return fma(r * r, polynomial(r, EXPM1), r)


def _power_of_two(biased: Value) -> Value:
    return biased.builder.from_bits(biased << 52)


def _two_factors(doubly_biased: Value) -> tuple[Value, Value]:
    """2^k as a product of normal numbers, so that only the last multiplication can leave their range."""
    half = doubly_biased >> 1
    return _power_of_two(half), _power_of_two(doubly_biased - half)


def _scaled_exp(doubly_biased: Value, r: Value) -> Value:
    first, second = _two_factors(doubly_biased)
    return fma(first, _expm1_near_zero(r), first) * second


def _reduce_any(x: Value) -> tuple[Value, Value]:
    return _reduce(at_most(at_least(x, _UNDERFLOW), _OVERFLOW), 2 * _BIAS)


def exp(x: Value) -> Value:
    return _scaled_exp(*_reduce_any(x))


def exp_of_sum(high: Value, low: Value) -> Value:
    """exp(high + low), where `low` is a rounding error of `high`. It is ignored far out of range."""
    exponent, r = _reduce_any(high)
    return _scaled_exp(exponent, r + select(abs(high) < -_UNDERFLOW, low, 0.0))


def exp2(x: Value) -> Value:
    x = at_most(at_least(x, -1076.0), 1025.0)
    shifted = x + (ROUNDER + 2 * _BIAS)
    fraction = x - (shifted - (ROUNDER + 2 * _BIAS))
    return _scaled_exp(x.builder.bits(shifted), fraction * math.log(2))


def expm1(x: Value) -> Value:
    exponent, r = _reduce_any(x)
    first, second = _two_factors(exponent)
    scale = first * second
    # The scale overflows a little before the result does.
    return copysign(select(x > 700.0, exp(x), fma(scale, _expm1_near_zero(r), scale - 1.0)), x)


def _decay_parts(x: Value) -> tuple[Value, Value, Value, Value]:
    """exp(-|x|) = 2^k (even + r odd) / (even - r odd). Gives 2^k with its headroom, r, even and odd."""
    exponent, r = _reduce(-at_most(abs(x), -_UNDERFLOW), _BIAS + _HEADROOM)
    even, odd = (polynomial(r * r, part) for part in COTH)
    return _power_of_two(exponent), r, even, odd


def decay(x: Value) -> tuple[Value, Value]:
    """exp(-|x|) as a numerator and a denominator.

    A ratio takes half the terms of a polynomial, and its users have a division to make anyway.
    """
    raised, r, even, odd = _decay_parts(x)
    return fma(r, odd, even) * raised, fma(-r, odd, even) * 2.0**_HEADROOM


def decay_gap(x: Value) -> Value:
    """The denominator of `decay` less its numerator, without their cancellation."""
    raised, r, even, odd = _decay_parts(x)
    return fma(even, 2.0**_HEADROOM - raised, -(r * odd) * (raised + 2.0**_HEADROOM))
