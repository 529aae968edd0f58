"""Combinations of logarithms and of log-gamma functions that lose their digits when written plainly.

In the latter, the large terms of Stirling's formula are cancelled by hand.
"""

import math
from collections.abc import Callable

from ppl_logp.ops.special.coefficients import ATANH_HALF, STIRLING, STIRLING_SLOPE
from ppl_logp.ops.special.namespace import Namespace, Real

CANCELS_FROM = 10.0
"""The shape from which plain sums of log-gamma functions lose more than Stirling's form does."""

_SHORT_STEP = 0.01  # A three-point rule errs by the sixth power of its step, with a small factor.
_OUTER_NODE = math.sqrt(0.15)
"""How far from the middle of a unit interval the outer nodes of the three-point Gauss rule lie."""


def xlogy(f: Namespace, x: Real, y: Real) -> Real:
    return f.select(f.eq(x, 0.0) & f.eq(y, y), 0.0, x * f.log(y))


def xlog1py(f: Namespace, x: Real, y: Real) -> Real:
    return f.select(f.eq(x, 0.0) & f.eq(y, y), 0.0, x * f.log1p(y))


def log1pmx(f: Namespace, x: Real) -> Real:
    # log(1 + x) = 2 atanh(s / 2), and s - x = -s x / 2.
    s = x / (1.0 + 0.5 * x)
    square = s * s
    near = s * (square * f.polynomial(square, ATANH_HALF) - 0.5 * x)
    is_far = (x < -0.5) | (x > 1.0)
    return f.where_any(is_far, lambda: f.select(x < math.inf, f.log1p(x), 0.0) - x, near)


def log_quotient(f: Namespace, x: Real, y: Real, difference: Callable[[], Real]) -> Real:
    """log(x / y), or the `difference` of their logs where any of the three is nearly out of range."""
    quotient = x / y
    is_extreme = (quotient < 1e-100) | (quotient > 1e100) | (x < 1e-300) | (y < 1e-300)
    return f.where_any(is_extreme, difference, f.log(quotient))


def deviance(f: Namespace, count: Real, gap: Real, log_ratio: Real) -> Real:
    """count log(mean / count) - gap, given gap = mean - count and the log of mean / count."""
    is_near = (gap > -0.5 * count) & (gap < count)
    share = f.select(is_near, gap / count, 0.0)
    # The square of a tiny share underflows before its product with the count does.
    plain = count * f.log1pmx(share)
    near = f.surrogate(f.select(abs(share) < 1e-100, -0.5 * gap * share, plain), plain)
    return f.select(is_near, near, count * log_ratio - gap)


def _past_one(f: Namespace, x: Real) -> Real:
    """x, or x + 1 where one step of the recurrence is needed to leave the pole at zero."""
    return f.select(x < 1.0, x + 1.0, x)


def stirling_error(f: Namespace, x: Real) -> Real:
    inverse = 1.0 / _past_one(f, x)
    fitted = inverse * f.ratio(inverse, STIRLING)
    return f.where_any(x < 1.0, lambda: ((x + 0.5) * (f.log1p(x) - f.log(x)) - 1.0) + fitted, fitted)


def stirling_error_dx(f: Namespace, x: Real) -> Real:
    inverse = 1.0 / _past_one(f, x)
    fitted = inverse * inverse * f.ratio(inverse, STIRLING_SLOPE)

    def stepped() -> Real:
        step = (f.log1p(x) - f.log(x)) - (x + 0.5) * inverse / x
        return f.select(f.eq(x, 0.0), -math.inf, step + fitted)

    return f.where_any(x < 1.0, stepped, fitted)


def stirling_rest(f: Namespace, x: Real) -> Real:
    """x log(x) - x - lgamma(x)."""
    return 0.5 * f.log(x) - math.log(2 * math.pi) / 2 - f.stirling_error(x)


def _log_growth(f: Namespace, a: Real, n: Real) -> Real:
    """log((a + n) / a)."""
    share = n / a
    near = f.log1p(share)
    return f.where_any((share < -0.5) | (share > 1e300) | (a < 0.0), lambda: f.log(a + n) - f.log(a), near)


def _change(f: Namespace, slope: Callable[[Real], Real], a: Real, n: Real, difference: Real) -> Real:
    """`difference`, or the integral of `slope` from a >= 1 to a + n where so short a step would cancel."""

    def integral() -> Real:
        left, middle, right = (slope(a + (0.5 + side * _OUTER_NODE) * n) for side in (-1, 0, 1))
        return n * (5 / 18 * (left + right) + 8 / 18 * middle)

    return f.where_any((abs(n) < _SHORT_STEP) & (abs(n) > 0.0), integral, difference)


def _error_change(f: Namespace, a: Real, n: Real) -> Real:
    return f.stirling_error(a + n) - f.stirling_error(a)


def _slope_change(f: Namespace, a: Real, n: Real) -> Real:
    """The change in digamma(x) - log(x) from a to a + n."""
    return 0.5 * (n / (a + n)) / a + (f.stirling_error_dx(a + n) - f.stirling_error_dx(a))


def log_rising(f: Namespace, a: Real, n: Real) -> Real:
    start = _past_one(f, a)
    log_end, growth = f.log(start + n), _log_growth(f, start, n)
    value = (start - 0.5) * growth + n * (log_end - 1.0) + _error_change(f, start, n)
    value = _change(f, f.digamma, start, n, f.select(f.eq(n, 1.0), log_end - growth, value))
    value = f.select(f.eq(a + n, math.inf), f.select(f.eq(n, 0.0), 0.0, n * log_end), value)
    return f.where_any((a < 1.0) & (n < math.inf), lambda: value - _log_growth(f, a, n), value)


def log_rising_da(f: Namespace, a: Real, n: Real) -> Real:
    start = _past_one(f, a)
    value = _change(f, f.trigamma, start, n, _log_growth(f, start, n) + _slope_change(f, start, n))
    return value + f.select(a < 1.0, n / (a + n) / a, 0.0)


def log_rising_ratio(f: Namespace, a: Real, n: Real) -> Real:
    growth = _log_growth(f, a, n)
    value = deviance(f, a, n, growth) + (n - 0.5) * growth + _error_change(f, a, n)
    return f.select(f.eq(a, math.inf), 0.0 * n, value)


def log_rising_ratio_da(f: Namespace, a: Real, n: Real) -> Real:
    return deviance(f, 1.0, n / a, _log_growth(f, a, n)) + _slope_change(f, a, n)


def log_rising_ratio_dn(f: Namespace, a: Real, n: Real) -> Real:
    return _log_growth(f, a, n) - 0.5 / (a + n) + f.stirling_error_dx(a + n)


def log_beta(f: Namespace, a: Real, b: Real) -> Real:
    smaller, larger = f.select(a < b, a, b), f.select(a < b, b, a)

    def without_leading_terms() -> Real:
        rests = stirling_rest(f, a + b) - stirling_rest(f, a) - stirling_rest(f, b)
        return rests - (a * f.log1p(b / a) + b * f.log1p(a / b))

    plain = f.lgamma(smaller) - f.log_rising(larger, smaller)
    value = f.where_any(smaller > CANCELS_FROM, without_leading_terms, plain)
    value = f.select(f.eq(larger, math.inf) & (smaller > 0.0), -math.inf, value)
    return f.select(smaller < 0.0, math.nan, value)
