"""The incomplete gamma and beta functions, as logarithms that stay accurate far into both tails.

Each computes the tail on the far side of x from the bulk, and takes the other as its complement. The
method depends on the shapes: a series whose every term vanishes with a shape below one, quadrature for
large shapes, and a series or continued fraction between. The shape derivatives are those of these
same expansions.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ppl_logp.ops.special.formulas.expansions import PEAKED, continued_fraction, series, tail_integral
from ppl_logp.ops.special.formulas.logarithms import CANCELS_FROM, deviance, log_quotient, stirling_rest
from ppl_logp.ops.special.namespace import Flag, Namespace, Real
from ppl_logp.ops.special.tangents import derivative


class _UnitPoint(NamedTuple):
    """A point x of the unit interval and y = 1 - x, with logarithms that outlast their underflow."""

    x: Real
    y: Real
    log_x: Real
    log_y: Real


def _at(f: Namespace, x: Real) -> _UnitPoint:
    return _UnitPoint(x, 1.0 - x, f.log(x), f.log1p(-x))


def _gamma_kernel(f: Namespace, a: Real, x: Real) -> Real:
    """The log of x^a exp(-x) / gamma(a)."""
    return deviance(f, a, x - a, log_quotient(f, x, a, lambda: f.log(x) - f.log(a))) + stirling_rest(f, a)


def _beta_kernel(f: Namespace, a: Real, b: Real, point: _UnitPoint) -> Real:
    """The log of x^a y^b / beta(a, b)."""
    x, y, log_x, log_y = point
    n, gap = a + b, b * x - a * y
    spread = deviance(f, a, gap, log_quotient(f, x, a / n, lambda: log_x + (f.log(n) - f.log(a))))
    spread = spread + deviance(f, b, -gap, log_quotient(f, y, b / n, lambda: log_y + (f.log(n) - f.log(b))))
    return spread + (stirling_rest(f, a) + stirling_rest(f, b) - stirling_rest(f, n))


def _small_shape(f: Namespace, active: Flag, a: Real, log_x: Real, ratio: Callable[[Real], Real]) -> Real:
    """The log of a / gamma(a + 1) times the integral to x of t^(a - 1) g(t).

    The k-th Taylor term of g at x is `ratio(k)` times the one before, and g(0) is one.
    """
    total = series(f, active, ratio, lambda k: 1.0 / (a + k))
    return a * log_x - f.log_rising(1.0, a) + f.log1p(a * total)


def _gamma_tail(f: Namespace, active: Flag, is_lower: Flag, a: Real, x: Real) -> Real:
    peaked, small = active & (a >= PEAKED), active & is_lower & (a < 1.0)
    lower, upper = (active & ~peaked & ~small & side for side in (is_lower, ~is_lower))

    def by_quadrature() -> Real:
        rate = f.select(is_lower, -1.0, 1.0)
        return tail_integral(f, peaked, rate * ((x - a) + 1.0), [(a - 1.0, rate)])

    def by_fraction() -> Real:
        start = (x - a) + 1.0
        return 1.0 / continued_fraction(f, upper, start, lambda k: (k * (a - k), start + 2.0 * k))

    factor = f.where_any(lower, lambda: (1.0 + series(f, lower, lambda k: x / (a + k))) / a, 1.0)
    factor = f.where_any(peaked, by_quadrature, f.where_any(upper, by_fraction, factor))
    tail = _gamma_kernel(f, a, x) + f.log(factor)
    return f.where_any(small, lambda: _small_shape(f, small, a, f.log(x), lambda k: -x / k), tail)


def _beta_tail(f: Namespace, active: Flag, a: Real, b: Real, point: _UnitPoint) -> Real:
    """The lower tail, for an x below (a + 1) / (a + b + 2)."""
    peaked, small = active & (a >= PEAKED) & (b >= PEAKED), active & (a < 1.0)
    between = active & ~peaked & ~small
    x, y = point.x, point.y
    lead = (a * y - b * x) + 1.0

    def terms(k: Real) -> tuple[Real, Real]:
        below, shrinking = a + (2.0 * k - 1.0), k * ((b - k) * x)
        p = ((a + (k - 1.0)) / below) * ((a + b + (k - 1.0)) * x / below) * shrinking
        return p, k + shrinking / below + (a + k) / (below + 2.0) * (lead + k * (1.0 + y))

    def by_quadrature() -> Real:
        return tail_integral(f, peaked, (lead - 2.0 * y) / y, [(a - 1.0, -1.0), (b - 1.0, x / y)]) / y

    def by_series() -> Real:
        return _small_shape(f, small, a, point.log_x, lambda k: (k - b) * x / k) + f.log_rising(b, a)

    fraction = continued_fraction(f, between, a / (a + 1.0) * lead, terms)
    factor = f.where_any(peaked, by_quadrature, 1.0 / fraction)
    return f.where_any(small, by_series, _beta_kernel(f, a, b, point) + f.log(factor))


def _wanted_tail(
    f: Namespace, tail: Real, is_other: Flag, is_empty: Flag, is_whole: Flag, is_valid: Flag
) -> Real:
    """`tail` or its complement, or the limit where the wanted tail holds none or all of the mass."""
    value = f.where_any(is_other, lambda: f.log1mexp(tail), tail)
    value = f.select(is_empty, -math.inf, f.select(is_whole, 0.0, value))
    return f.select(is_valid & ~(is_empty & is_whole), value, math.nan)


def _log_gamma_tail(f: Namespace, a: Real, x: Real, *, upper: bool) -> Real:
    is_valid = (a >= 0.0) & (x >= 0.0)
    all_above, all_below = f.eq(x, 0.0) | f.eq(a, math.inf), f.eq(a, 0.0) | f.eq(x, math.inf)
    is_lower = x - a < 1.0
    tail = _gamma_tail(f, is_valid & ~all_above & ~all_below, is_lower, a, x)
    if upper:
        return _wanted_tail(f, tail, is_lower, all_below, all_above, is_valid)
    return _wanted_tail(f, tail, ~is_lower, all_above, all_below, is_valid)


def log_gammainc(f: Namespace, a: Real, x: Real) -> Real:
    return _log_gamma_tail(f, a, x, upper=False)


def log_gammaincc(f: Namespace, a: Real, x: Real) -> Real:
    return _log_gamma_tail(f, a, x, upper=True)


def _log_beta_cdf(f: Namespace, a: Real, b: Real, point: _UnitPoint) -> Real:
    x, y, log_x, log_y = point
    all_at_zero, all_at_one = f.eq(a, 0.0) | f.eq(b, math.inf), f.eq(b, 0.0) | f.eq(a, math.inf)
    is_valid = (a >= 0.0) & (b >= 0.0) & (x >= 0.0) & (y >= 0.0) & ~(all_at_zero & all_at_one)
    is_zero, is_one = f.eq(log_x, -math.inf), f.eq(log_y, -math.inf)
    is_empty, is_whole = is_zero | (all_at_one & ~is_one), is_one | (all_at_zero & ~is_zero)
    is_upper = (b + 1.0) * x > (a + 1.0) * y
    pairs = zip((b, a, y, x, log_y, log_x), (a, b, *point), strict=True)
    a, b, *mirrored = (f.select(is_upper, other, own) for other, own in pairs)
    tail = _beta_tail(f, is_valid & ~is_empty & ~is_whole, a, b, _UnitPoint(*mirrored))
    return _wanted_tail(f, tail, is_upper, is_empty, is_whole, is_valid)


def log_betainc(f: Namespace, a: Real, b: Real, x: Real) -> Real:
    return _log_beta_cdf(f, a, b, _at(f, x))


def log_betainc_logit(f: Namespace, a: Real, b: Real, t: Real) -> Real:
    return _log_beta_cdf(f, a, b, _UnitPoint(f.sigmoid(t), f.sigmoid(-t), -f.softplus(-t), -f.softplus(t)))


def _log_gamma_density(f: Namespace, a: Real, x: Real) -> Real:
    plain = f.select(f.eq(x, math.inf), -x, f.xlogy(a - 1.0, x) - x) - f.lgamma(a)
    cancels = (a > CANCELS_FROM) & (x > 0.0) & (x < math.inf)
    value = f.where_any(cancels, lambda: _gamma_kernel(f, a, x) - f.log(x), plain)
    return f.select((a >= 0.0) & (x >= 0.0), value, math.nan)


def _log_beta_density(f: Namespace, a: Real, b: Real, x: Real) -> Real:
    plain = f.xlogy(a - 1.0, x) + f.xlog1py(b - 1.0, -x) - f.log_beta(a, b)
    cancels = (a > CANCELS_FROM) & (b > CANCELS_FROM) & (x > 0.0) & (x < 1.0)
    value = f.where_any(cancels, lambda: _beta_kernel(f, a, b, _at(f, x)) - f.log(x * (1.0 - x)), plain)
    return f.select((x >= 0.0) & (x <= 1.0), value, math.nan)


def gamma_density(f: Namespace, a: Real, x: Real) -> Real:
    return f.exp(_log_gamma_density(f, a, x))


def beta_density(f: Namespace, a: Real, b: Real, x: Real) -> Real:
    return f.exp(_log_beta_density(f, a, b, x))


# Inside the support these differentiate the expansions too: the density over the tail's mass is
# simpler, but far out the difference of their logs has no digits left.


def log_gammainc_dx(f: Namespace, a: Real, x: Real) -> Real:
    return f.select(f.eq(x, 0.0) & (a > 0.0), math.inf, derivative(log_gammainc, 1)(f, a, x))


def log_gammaincc_dx(f: Namespace, a: Real, x: Real) -> Real:
    slope = f.select(f.eq(x, math.inf) & (a > 0.0), -1.0, derivative(log_gammaincc, 1)(f, a, x))
    # Near zero the lower tail underflows before the density does.
    return f.where_any(abs(slope * x) < 1e-290, lambda: -f.gamma_density(a, x), slope)


def log_betainc_dx(f: Namespace, a: Real, b: Real, x: Real) -> Real:
    slope = f.select(f.eq(x, 0.0) & (a > 0.0) & (b > 0.0), math.inf, derivative(log_betainc, 2)(f, a, b, x))
    # Near one the upper tail underflows before the density does.
    return f.where_any(abs(slope * (1.0 - x)) < 1e-290, lambda: f.beta_density(a, b, x), slope)


def log_betainc_logit_dt(f: Namespace, a: Real, b: Real, t: Real) -> Real:
    is_end = f.eq(t, -math.inf) & (a > 0.0) & (b > 0.0)
    return f.select(is_end, a, derivative(log_betainc_logit, 2)(f, a, b, t))
