"""The derivatives of the special functions, shared by our PyTensor Ops and by the compiler.

Each rule is `rule(f, result, *arguments)` and gives one derivative for each argument, or None.
`f.NAME` applies a function by name to whichever kind of graph the arguments belong to.
A rule may be differentiated in turn, so a special case at a point goes through `f.surrogate(value, smooth)`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

__all__ = ["BY", "PARTIALS", "Partials", "rule_for"]

Partials = Callable[..., Sequence[Any]]

BY = "_by"
"""A function's name, this and a position name its derivative in that argument, where no rule gives one."""

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _by_helpers(name: str, *arguments: str) -> Partials:
    return lambda f, _, *values: [getattr(f, f"{name}_d{argument}")(*values) for argument in arguments]


def _guard(f: Any, is_zero: Any, value: Any) -> Any:
    return f.surrogate(f.select(is_zero, 0.0, value), value)


def _scaled_ratio(f: Any, x: Any, divisor: Any) -> Any:
    """x / divisor, and zero at x = 0 whatever the divisor."""
    return f.surrogate(x / f.select(f.eq(x, 0.0), 1.0, divisor), _guard(f, f.eq(x, 0.0), x / divisor))


def _logaddexp(f: Any, _: Any, x: Any, y: Any) -> Sequence[Any]:
    # Equal infinities weigh the same, where their difference would be NaN.
    gap = _guard(f, f.eq(x, y), x - y)
    return [f.sigmoid(gap), f.sigmoid(-gap)]


def _log_ndtr_dx(f: Any, slope: Any, x: Any) -> Sequence[Any]:
    # Far to the left, the slope and -x agree in all their digits.
    left = slope * slope * f.erfcx_dx(-math.sqrt(0.5) * f.select(x < 0.0, x, 0.0)) / _ERF_SLOPE
    return [f.select(x < 0.0, left, -slope * (x + slope))]


def _log_i0e_dx(f: Any, slope: Any, x: Any) -> Sequence[Any]:
    ratio = slope + f.sign(x)
    smooth = 0.5 + 0.5 * f.ive(2.0, x) / f.ive(0.0, x) - ratio * ratio
    return [f.surrogate(f.select(f.eq(x, 0.0), 0.5, -slope * (ratio + f.sign(x)) - ratio / x), smooth)]


def _bessel_slope(f: Any, x: Any, zeroth: Any, first: Any, second: Any) -> Sequence[Any]:
    """That of the first order, whose quick recurrence divides by x."""
    return [f.surrogate(f.select(abs(x) < 1e-8, 0.5, zeroth - first / x), 0.5 * (zeroth + second))]


def _pow(f: Any, result: Any, x: Any, y: Any) -> Sequence[Any]:
    # x ** 0 is flat in x, and 0 ** y in y, even where the other factor is infinite.
    quick = y * f.pow(x, f.select(f.eq(y, 0.0), 1.0, y) - 1.0)
    return [f.surrogate(quick, _guard(f, f.eq(y, 0.0), y * f.pow(x, y - 1.0))), f.xlogy(result, x)]


def _arctan2(f: Any, _: Any, y: Any, x: Any) -> Sequence[Any]:
    radius = f.hypot(x, y)
    return [f.select(f.isinf(radius), 0.0, side / radius / radius) for side in (x, -y)]


def _owens_t(f: Any, _: Any, h: Any, a: Any) -> Sequence[Any]:
    spread = 1.0 + a * a
    return [
        f.exp(-0.5 * h * h) * f.erf(a * h * math.sqrt(0.5)) * (-0.5 / math.sqrt(2 * math.pi)),
        f.exp(-0.5 * h * h * spread) / (2 * math.pi * spread),
    ]


def _hyp2f1(f: Any, _: Any, a: Any, b: Any, c: Any, z: Any) -> Sequence[Any]:
    in_parameters = _by_helpers("hyp2f1", "a", "b", "c")(f, _, a, b, c, z)
    return [*in_parameters, a * b / c * f.hyp2f1(a + 1.0, b + 1.0, c + 1.0, z)]


def _betainc(f: Any, result: Any, a: Any, b: Any, x: Any) -> Sequence[Any]:
    return [result * f.log_betainc_da(a, b, x), result * f.log_betainc_db(a, b, x), f.beta_density(a, b, x)]


def _gammaincinv(f: Any, x: Any, a: Any, _: Any) -> Sequence[Any]:
    return [-f.log_gammainc_da(a, x) / f.log_gammainc_dx(a, x), 1.0 / f.gamma_density(a, x)]


def _gammainccinv(f: Any, x: Any, a: Any, _: Any) -> Sequence[Any]:
    return [-f.log_gammaincc_da(a, x) / f.log_gammaincc_dx(a, x), -1.0 / f.gamma_density(a, x)]


def _betaincinv(f: Any, x: Any, a: Any, b: Any, _: Any) -> Sequence[Any]:
    in_a, in_b, in_x = _by_helpers("log_betainc", "a", "b", "x")(f, _, a, b, x)
    return [-in_a / in_x, -in_b / in_x, 1.0 / f.beta_density(a, b, x)]


PARTIALS: dict[str, Partials] = {
    "exp": lambda f, r, x: [r],
    "exp2": lambda f, r, x: [math.log(2) * r],
    "expm1": lambda f, _, x: [f.exp(x)],
    "log": lambda f, _, x: [1.0 / x],
    "log2": lambda f, _, x: [math.log2(math.e) / x],
    "log10": lambda f, _, x: [math.log10(math.e) / x],
    "log1p": lambda f, _, x: [1.0 / (1.0 + x)],
    "pow": _pow,
    "softplus": lambda f, _, x: [f.sigmoid(x)],
    "sigmoid": lambda f, r, x: [r * f.sigmoid(-x)],
    "log1mexp": lambda f, _, x: [-(f.exp(x) / (0.0 - f.expm1(x)))],
    "sinh": lambda f, _, x: [f.cosh(x)],
    "cosh": lambda f, _, x: [f.sinh(x)],
    "tanh": lambda f, _, x: [4.0 * f.sigmoid(2.0 * x) * f.sigmoid(-(2.0 * x))],
    "arcsinh": lambda f, _, x: [1.0 / f.hypot(x, 1.0)],
    "arccosh": lambda f, _, x: [1.0 / (f.sqrt(x - 1.0) * f.sqrt(x + 1.0))],
    "arctanh": lambda f, _, x: [1.0 / ((1.0 - x) * (1.0 + x))],
    "sin": lambda f, _, x: [f.cos(x)],
    "cos": lambda f, _, x: [-f.sin(x)],
    "tan": lambda f, r, x: [1.0 + r * r],
    "arcsin": lambda f, _, x: [1.0 / f.sqrt((1.0 - x) * (1.0 + x))],
    "arccos": lambda f, _, x: [-1.0 / f.sqrt((1.0 - x) * (1.0 + x))],
    "arctan": lambda f, _, x: [1.0 / (1.0 + x * x)],
    "arctan2": _arctan2,
    "hypot": lambda f, r, x, y: [_scaled_ratio(f, x, r), _scaled_ratio(f, y, r)],
    "gamma": lambda f, r, x: [r * f.digamma(x)],
    "lgamma": lambda f, _, x: [f.digamma(x)],
    "digamma": lambda f, _, x: [f.trigamma(x)],
    "trigamma": lambda f, _, x: [f.polygamma(2.0, x)],
    "polygamma": lambda f, _, n, x: [None, f.polygamma(n + 1.0, x)],
    "erf": lambda f, _, x: [_ERF_SLOPE * f.exp(-(x * x))],
    "erfc": lambda f, _, x: [-_ERF_SLOPE * f.exp(-(x * x))],
    "erfcx": _by_helpers("erfcx", "x"),
    "erfinv": lambda f, r, x: [f.exp(r * r) / _ERF_SLOPE],
    "erfcinv": lambda f, r, x: [f.exp(r * r) / -_ERF_SLOPE],
    "ndtri_exp": lambda f, r, x: [1.0 / f.log_ndtr_dx(r)],
    "owens_t": _owens_t,
    "i0": lambda f, _, x: [f.i1(x)],
    "i1": lambda f, r, x: _bessel_slope(f, x, f.i0(x), r, f.ive(2.0, x) * f.exp(abs(x))),
    "j0": lambda f, _, x: [-f.j1(x)],
    "j1": lambda f, r, x: _bessel_slope(f, x, f.j0(x), r, -f.jv(2.0, x)),
    "jv": lambda f, _, v, x: [None, 0.5 * (f.jv(v - 1.0, x) - f.jv(v + 1.0, x))],
    "ive": lambda f, r, v, x: [None, 0.5 * (f.ive(v - 1.0, x) + f.ive(v + 1.0, x)) - f.sign(x) * r],
    "kve": lambda f, r, v, x: [None, r - 0.5 * (f.kve(v - 1.0, x) + f.kve(v + 1.0, x))],
    "hyp2f1": _hyp2f1,
    "gammainc": lambda f, r, a, x: [r * f.log_gammainc_da(a, x), f.gamma_density(a, x)],
    "gammaincc": lambda f, r, a, x: [r * f.log_gammaincc_da(a, x), -f.gamma_density(a, x)],
    "betainc": _betainc,
    "gammaincinv": _gammaincinv,
    "gammainccinv": _gammainccinv,
    "betaincinv": _betaincinv,
    "xlogy": lambda f, _, x, y: [f.log(y), _scaled_ratio(f, x, y)],
    "xlog1py": lambda f, _, x, y: [f.log1p(y), _scaled_ratio(f, x, 1.0 + y)],
    "logaddexp": _logaddexp,
    "log1pmx": lambda f, _, x: [-x / (1.0 + x)],
    "log_ndtr": _by_helpers("log_ndtr", "x"),
    "log_ndtr_dx": _log_ndtr_dx,
    "log_i0e": _by_helpers("log_i0e", "x"),
    "log_i0e_dx": _log_i0e_dx,
    "stirling_error": _by_helpers("stirling_error", "x"),
    "log_rising": lambda f, _, a, n: [f.log_rising_da(a, n), f.digamma(a + n)],
    "log_rising_ratio": _by_helpers("log_rising_ratio", "a", "n"),
    "log_beta": lambda f, _, a, b: [-f.log_rising_da(a, b), -f.log_rising_da(b, a)],
    "log_gammainc": _by_helpers("log_gammainc", "a", "x"),
    "log_gammaincc": _by_helpers("log_gammaincc", "a", "x"),
    "log_betainc": _by_helpers("log_betainc", "a", "b", "x"),
    "log_betainc_logit": _by_helpers("log_betainc_logit", "a", "b", "t"),
}


def rule_for(name: str) -> Partials:
    """The rule in the table, or else one that differentiates the function's formula."""
    return PARTIALS.get(name) or (lambda f, _, *x: [getattr(f, f"{name}{BY}{k}")(*x) for k in range(len(x))])
