"""Building blocks of the kernels: polynomials, clamps and arithmetic that keeps its rounding error."""

import struct
from collections.abc import Sequence

from ppl_logp.assembler.builder import Operand, Value

ROUNDER = 1.5 * 2.0**52
"""Adding this rounds a number below 2^51 to an integer, which the low bits of the sum then hold."""

_SPLIT_MASK = -(1 << 27)


def bits_of(number: float) -> int:
    return struct.unpack("<q", struct.pack("<d", number))[0]


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return condition.builder.select(condition, if_true, if_false)


def fma(a: Value, b: Operand, c: Operand) -> Value:
    return a.builder.fma(a, b, c)


def sqrt(x: Value) -> Value:
    return x.builder.intrinsic("sqrt", x)


def copysign(magnitude: Operand, sign: Value) -> Value:
    return sign.builder.intrinsic("copysign", magnitude, sign)


def at_least(x: Value, bound: Operand) -> Value:
    """max(x, bound), and NaN where x is."""
    return select(x < bound, bound, x)


def at_most(x: Value, bound: Operand) -> Value:
    """min(x, bound), and NaN where x is."""
    return select(x > bound, bound, x)


def nearest_integer(x: Value) -> Value:
    """rint(x), which some processors lack as an instruction."""
    size = abs(x)
    return select(size < 2.0**52, copysign((size + 2.0**52) - 2.0**52, x), x)


def floor(x: Value) -> Value:
    nearest = nearest_integer(x)
    return select(nearest > x, nearest - 1.0, nearest)


def sign(x: Value) -> Value:
    one = x.builder.constant(1, x.kind)
    return select(x > 0, one, select(x < 0, -one, x))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme, whose chain of dependent operations grows with the log of the degree."""
    builder = x.builder
    terms = [builder.constant(coefficient, lanes=x.lanes) for coefficient in coefficients]
    while len(terms) > 1:
        paired = [fma(x, terms[i + 1], terms[i]) for i in range(0, len(terms) - 1, 2)]
        terms = paired + terms[2 * len(paired) :]
        if len(terms) > 1:
            x = x * x
    return terms[0]


def ratio(x: Value, coefficients: Sequence[Sequence[float]]) -> Value:
    numerator, denominator = coefficients
    return polynomial(x, numerator) / polynomial(x, denominator)


def two_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error. `larger` may also be zero."""
    total = larger + smaller
    return total, smaller - (total - larger)


def two_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """The rounded product and its error, which is right to about 100 bits of the product."""
    builder = a.builder
    a, b = builder.unify(a, b)
    product = a * b
    if builder.cpu.has_fma:
        return product, fma(a, b, -product)
    a_high, b_high = (builder.from_bits(builder.bits(x) & _SPLIT_MASK) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low
