"""Logarithms. Each writes x as 2^k (1 + f) with 1 + f between sqrt(1/2) and sqrt(2), and none has a branch.

With s = f / (2 + f), log(1 + f) = 2 atanh(s), whose series in s^2 is short.
"""

import math
import sys
from collections.abc import Sequence

from ppl_logp.compiler.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import (
    at_least,
    bits_of,
    copysign,
    fma,
    polynomial,
    select,
    two_product,
    two_sum,
)
from ppl_logp.ops.special.coefficients import ATANH, ATANH_REMAINDER, LN2, LOG2_E, LOG10_E, TWO_THIRDS

__all__ = ["log", "log1p", "log2", "log10", "log_in_two_pieces", "log_of_sum"]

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
