"""Functions that few models need, written for brevity before speed."""

import math
from collections.abc import Sequence

from ppl_logp.ops.special.coefficients import ERFCX_SLOPE, EULER_MACLAURIN
from ppl_logp.ops.special.formulas.expansions import series
from ppl_logp.ops.special.namespace import Flag, Namespace, Real

_LARGEST_ORDER = 170
"""The factorial of any larger order overflows."""
_LARGEST_PARAMETER = 1e6
"""SciPy's hyp2f1 runs recurrences that are as long as its parameters are large."""
_MOST_TERMS = 100_000  # Gauss's series converges slowly near z = 1.


def erfcx_dx(f: Namespace, x: Real) -> Real:
    bounded = f.select(x > 1e15, 1e15, x)
    shrink = f.select(x > 1e15, 1e15 / x, 1.0)
    fitted = f.ratio(bounded, ERFCX_SLOPE) * shrink * shrink
    return f.where_any(x < 0.0, lambda: 2.0 * x * f.erfcx(x) - 2 / math.sqrt(math.pi), fitted)


def _scaled_zeta(f: Namespace, active: Flag, n: Real, x: Real) -> Real:
    """n! zeta(n + 1, x) for a positive x: the first terms, then the Euler-Maclaurin formula."""
    start_of_tail = n + 12.0

    def step(k: Real, total: Real, _: Real) -> tuple[Sequence[Real], Flag]:
        return [total + f.pow(x / (x + (k - 1.0)), n + 1.0), x + k], x + k < start_of_tail

    is_short = active & (x < start_of_tail) & (x > 0.0)
    head, q = f.iterate(is_short, step, [0.0, x], _LARGEST_ORDER + 13)
    tail, factor = 1.0 + 0.5 * n / q, n / q * (n + 1.0) / q
    for j, coefficient in enumerate(EULER_MACLAURIN, 1):
        tail = tail + coefficient * factor
        factor = factor * ((n + 2.0 * j) / q) * ((n + (2.0 * j + 1.0)) / q)
    total = f.select(is_short, head * n / x + f.pow(x / q, n) * tail, tail)
    # x^-n may underflow where its product with the factorial does not.
    root = f.pow(x, -0.5 * n)
    return f.select(f.eq(x, 0.0), math.inf, f.gamma(n) * root * total * root)


def polygamma(f: Namespace, n: Real, x: Real) -> Real:
    is_valid = f.eq(f.floor(n), n) & (n >= 1.0) & (n <= _LARGEST_ORDER)
    sign = f.select(f.eq(f.floor(0.5 * n), 0.5 * n), -1.0, 1.0)

    def across_zero() -> Real:
        # The terms at negative points are those of 1 - fraction, less those of 1 - x.
        fraction, rest = x - f.floor(x), (f.floor(x) + 1.0) - x
        negative_terms = _scaled_zeta(f, is_valid, n, rest) - _scaled_zeta(f, is_valid, n, 1.0 - x)
        return _scaled_zeta(f, is_valid, n, fraction) + sign * negative_terms

    value = sign * f.where_any(x < 0.0, across_zero, _scaled_zeta(f, is_valid, n, x))
    return f.where_any(f.eq(n, 0.0), lambda: f.digamma(x), f.select(is_valid, value, math.nan))


def hyp2f1(f: Namespace, a: Real, b: Real, c: Real, z: Real) -> Real:
    is_valid = (abs(a) + abs(b) + abs(c) < _LARGEST_PARAMETER) & f.eq(z, z)
    return f.select(is_valid, f.scipy_hyp2f1(*(f.select(is_valid, x, 0.0) for x in (a, b, c, z))), math.nan)


def hyp2f1_series(f: Namespace, a: Real, b: Real, c: Real, z: Real) -> Real:
    """Gauss's series for z < 1, whose derivatives are those in the parameters."""
    # Pfaff's transformation takes a negative z into (0, 1).
    is_negative = z < 0.0
    b, w = f.select(is_negative, c - b, b), f.select(is_negative, z / (z - 1.0), z)

    def ratio(k: Real) -> Real:
        return (a + (k - 1.0)) * (b + (k - 1.0)) / ((c + (k - 1.0)) * k) * w

    value = 1.0 + series(f, w < 1.0, ratio, limit=_MOST_TERMS)
    return f.select(w < 1.0, value * f.exp(-a * f.log1p(f.select(is_negative, -z, 0.0))), math.nan)
