"""Combinations of logarithms that lose their digits when written plainly."""

import math
from collections.abc import Callable

from ppl_logp.ops.special.coefficients import ATANH_HALF
from ppl_logp.ops.special.namespace import Namespace, Real

__all__ = ["deviance", "log1pmx", "log_quotient", "xlog1py", "xlogy"]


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
