"""Powers and roots."""

import math

from ppl_logp.compiler.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import (
    at_least,
    at_most,
    copysign,
    fma,
    nearest_integer,
    select,
    sqrt,
    two_product,
)
from ppl_logp.compiler.emitters.special.exponential import exp_of_sum
from ppl_logp.compiler.emitters.special.logarithm import log_in_two_pieces

__all__ = ["hypot", "power"]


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
