"""Differences of log-gamma functions, with the large terms of Stirling's formula cancelled by hand."""

import math
from collections.abc import Callable

from ppl_logp.ops.special.coefficients import STIRLING, STIRLING_SLOPE
from ppl_logp.ops.special.formulas.logarithms import deviance
from ppl_logp.ops.special.namespace import Namespace, Real

__all__ = [
    "log_beta",
    "log_rising",
    "log_rising_da",
    "log_rising_ratio",
    "log_rising_ratio_da",
    "log_rising_ratio_dn",
    "stirling_error",
    "stirling_error_dx",
]

_TWO_POINT_NODES = (0.5 - math.sqrt(1 / 12), 0.5 + math.sqrt(1 / 12))
_SHORT_STEP = 1e-3


def _inverse_past_one(f: Namespace, x: Real) -> Real:
    """1 / x, or 1 / (x + 1) where the recurrence must take a step to reach the fitted range."""
    return 1.0 / f.select(x < 1.0, x + 1.0, x)


def stirling_error(f: Namespace, x: Real) -> Real:
    inverse = _inverse_past_one(f, x)
    fitted = inverse * f.ratio(inverse, STIRLING)
    return f.where_any(x < 1.0, lambda: ((x + 0.5) * (f.log1p(x) - f.log(x)) - 1.0) + fitted, fitted)


def stirling_error_dx(f: Namespace, x: Real) -> Real:
    inverse = _inverse_past_one(f, x)
    fitted = inverse * inverse * f.ratio(inverse, STIRLING_SLOPE)

    def stepped() -> Real:
        step = (f.log1p(x) - f.log(x)) - (x + 0.5) * inverse / x
        return f.select(f.eq(x, 0.0), -math.inf, step + fitted)

    return f.where_any(x < 1.0, stepped, fitted)


def _log_growth(f: Namespace, a: Real, n: Real) -> Real:
    """log((a + n) / a)."""
    share = n / a
    near = f.log1p(share)
    return f.where_any((share < -0.5) | (share > 1e300) | (a < 0.0), lambda: f.log(a + n) - f.log(a), near)


def _change(f: Namespace, slope: Callable[[Real], Real], a: Real, n: Real, difference: Real) -> Real:
    """`difference`, or the integral of `slope` from a to a + n where so short a step would cancel."""
    is_short = (abs(n) < _SHORT_STEP) & (abs(n) < _SHORT_STEP * a) & (abs(n) > 0.0)
    first, second = _TWO_POINT_NODES
    return f.where_any(is_short, lambda: 0.5 * n * (slope(a + first * n) + slope(a + second * n)), difference)


def _error_change(f: Namespace, a: Real, n: Real) -> Real:
    return f.stirling_error(a + n) - f.stirling_error(a)


def _slope_change(f: Namespace, a: Real, n: Real) -> Real:
    """The change in digamma(x) - log(x) from a to a + n."""
    return 0.5 * (n / (a + n)) / a + (f.stirling_error_dx(a + n) - f.stirling_error_dx(a))


def log_rising(f: Namespace, a: Real, n: Real) -> Real:
    log_end = f.log(a + n)
    value = (a - 0.5) * _log_growth(f, a, n) + n * (log_end - 1.0) + _error_change(f, a, n)
    value = _change(f, f.digamma, a, n, value)
    return f.select(f.eq(a + n, math.inf) & (a > 0.0), f.select(f.eq(n, 0.0), 0.0, n * log_end), value)


def log_rising_da(f: Namespace, a: Real, n: Real) -> Real:
    return _change(f, f.trigamma, a, n, _log_growth(f, a, n) + _slope_change(f, a, n))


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
    value = f.lgamma(smaller) - f.log_rising(larger, smaller)
    return f.select(
        smaller < 0.0, math.nan, f.select(f.eq(smaller, math.inf) & (larger > 0.0), -math.inf, value)
    )
