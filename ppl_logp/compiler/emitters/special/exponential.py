"""Exponentials, logarithms and powers.

An exponential writes x as k log(2) + r with |r| <= log(2) / 2. A logarithm writes x as 2^k (1 + f) with 1 + f
between sqrt(1/2) and sqrt(2): with s = f / (2 + f), log(1 + f) = 2 atanh(s), whose series in s^2 is short.
Neither has a branch.
"""

import math
import sys
from collections.abc import Sequence

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import (
    ROUNDER,
    at_least,
    at_most,
    bits_of,
    copysign,
    fma,
    nearest_integer,
    polynomial,
    select,
    sqrt,
    two_product,
    two_sum,
)
from ppl_logp.ops.special.coefficients import (
    ATANH,
    ATANH_REMAINDER,
    COTH,
    EXPM1,
    LN2,
    LOG2_E,
    LOG10_E,
    TWO_THIRDS,
)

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


_ONE, _ROOT_HALF = bits_of(1.0), bits_of(math.sqrt(0.5))
_FRACTION_BITS = (1 << 52) - 1
_SUBNORMAL_SHIFT = 54


def _decompose(x: Value) -> tuple[Value, Value, Value]:
    """k, f and 2^-k of a positive normal number; the last is zero where it would be subnormal."""
    builder = x.builder
    moved = builder.bits(x) + (_ONE - _ROOT_HALF)
    # Placing the exponent in the low bits of 2^52 converts it; few processors do that for 64-bit lanes.
    k = builder.from_bits((moved >> 52) | bits_of(2.0**52)) - (2.0**52 + 1023)
    f = builder.from_bits((moved & _FRACTION_BITS) + _ROOT_HALF) - 1.0
    return k, f, at_least(builder.from_bits(2 * _ONE - (moved & ~_FRACTION_BITS)), 0.0)


def _decompose_any(x: Value) -> tuple[Value, Value, Value]:
    is_subnormal = x < sys.float_info.min
    k, f, scale = _decompose(select(is_subnormal, x * 2.0**_SUBNORMAL_SHIFT, x))
    return k - select(is_subnormal, float(_SUBNORMAL_SHIFT), 0.0), f, scale


def _assemble(k: Value, f: Value) -> Value:
    s = f / (f + 2.0)
    square = s * s
    # 2 s = f - s f, so the leading term f carries no rounding error.
    correction = fma(s, fma(square, polynomial(square, ATANH), -f), k * LN2[1])
    return fma(k, LN2[0], f + correction)


def _with_limits(x: Value, ordinary: Value) -> Value:
    """`ordinary` where x is positive and finite, and log(x) elsewhere."""
    return select(x > 0.0, select(x < math.inf, ordinary, x), select(x.eq(0.0), -math.inf, math.nan))


def log(x: Value) -> Value:
    k, f, _ = _decompose_any(x)
    return _with_limits(x, _assemble(k, f))


def log_of_sum(high: Value, low: Value) -> Value:
    """log(high + low), where `low` is a rounding error of `high`, and zero if that is subnormal."""
    k, f, scale = _decompose_any(high)
    return _with_limits(high, _assemble(k, fma(low, scale, f)))


def log1p(x: Value) -> Value:
    total = x + 1.0
    k, f, scale = _decompose(total)
    return copysign(_with_limits(total, _assemble(k, fma(x - (total - 1.0), scale, f))), x)


def log_in_two_pieces(x: Value) -> tuple[Value, Value]:
    """log(x) to about 66 bits. The second piece means nothing where the first is not finite."""
    k, f, _ = _decompose_any(x)
    divisor, divisor_error = two_sum(x.builder.constant(2.0), f)
    inverse = 1.0 / divisor
    s = f * inverse
    back, back_error = two_product(s, divisor)
    s_error = (((f - back) - back_error) - s * divisor_error) * inverse

    square, square_error = two_product(s, s)
    cube, cube_error = two_product(square, s)
    cubic, cubic_error = two_product(cube, TWO_THIRDS[0])
    cubic_error += fma(cube, TWO_THIRDS[1], fma(square_error, s, cube_error) * TWO_THIRDS[0])
    slope = fma(square, fma(square, 2.0, 2.0), 2.0)
    rest = fma(cube * square, polynomial(square, ATANH_REMAINDER), fma(s_error, slope, cubic_error))

    series, series_error = two_sum(s + s, cubic)
    total, total_error = two_sum(k * LN2[0], series)
    high, low = two_sum(total, fma(k, LN2[1], (series_error + total_error) + rest))
    return _with_limits(x, high), low


def _in_base(x: Value, factor: Sequence[float]) -> Value:
    """Rounds once, so that exact powers of the base give integers."""
    high, low = log_in_two_pieces(x)
    product, error = two_product(high, factor[0])
    return _with_limits(x, product + fma(high, factor[1], fma(low, factor[0], error)))


def log2(x: Value) -> Value:
    return _in_base(x, LOG2_E)


def log10(x: Value) -> Value:
    return _in_base(x, LOG10_E)


def power(x: Value, y: Value) -> Value:
    """x ** y, with the special cases of C's pow."""
    high, low = log_in_two_pieces(abs(x))
    exponent, error = two_product(y, high)
    size = exp_of_sum(exponent, fma(y, low, error))
    size = select(y.eq(0.0) | x.eq(1.0), 1.0, size)
    is_signed = x.builder.bits(x) < 0
    return x.builder.where_any(is_signed, lambda: _of_negative_base(x, y, size), size, rare=False)


def _of_negative_base(x: Value, y: Value, size: Value) -> Value:
    is_whole = nearest_integer(y).eq(y)
    is_odd = is_whole & nearest_integer(y * 0.5).ne(y * 0.5)
    size = select(x.eq(-1.0), select(is_whole, 1.0, math.nan), size)
    is_complex = ~is_whole & (x < 0.0) & (x > -math.inf)
    return select(is_complex, math.nan, select(is_odd, copysign(size, x), size))


def hypot(x: Value, y: Value) -> Value:
    x, y = abs(x), abs(y)
    larger = at_least(x, y)
    scale = select(larger > 2.0**500, 2.0**-600, select(larger < 2.0**-450, 2.0**600, 1.0))
    u, v = larger * scale, at_most(y, x) * scale
    return select(x.eq(math.inf) | y.eq(math.inf), math.inf, sqrt(fma(u, u, v * v)) / scale)
