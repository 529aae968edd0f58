"""A row for each special function, with its derivatives, shared by our PyTensor Ops and by the compiler.

Each rule is `rule(f, result, *arguments)` and gives one derivative for each argument, or None.
`f.NAME` applies a function by name to whichever kind of graph the arguments belong to.
A rule may be differentiated in turn, so a special case at a point goes through `f.surrogate(value, smooth)`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Partials = Callable[..., Sequence[Any]]

BY = "_by"
"""A function's name, this and a position name its derivative in that argument, where no rule gives one."""

_ERF_SLOPE = 2 / math.sqrt(math.pi)


@dataclass(frozen=True)
class Row:
    """A float64 function of float64 arguments, applied elementwise."""

    arity: int
    cost: float
    """Processor cycles for one element of a vectorised loop, roughly."""
    partials: Partials | None = None
    scalar_op: str | None = None
    """The class name of PyTensor's scalar Op, if it has one."""
    total: bool = False
    """Finite wherever its arguments are, overflow aside."""
    positive: bool = False
    """Greater than zero wherever its arguments are finite, underflow aside."""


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


def _i1(f: Any, result: Any, x: Any) -> Sequence[Any]:
    return _bessel_slope(f, x, f.i0(x), result, f.ive(2.0, x) * f.exp(abs(x)))


def _ive(f: Any, result: Any, v: Any, x: Any) -> Sequence[Any]:
    return [None, 0.5 * (f.ive(v - 1.0, x) + f.ive(v + 1.0, x)) - f.sign(x) * result]


def _pow(f: Any, result: Any, x: Any, y: Any) -> Sequence[Any]:
    # x ** 0 and x ** ±∞ are flat in x, and 0 ** y in y, even where the other factor is infinite.
    power = f.select(f.isinf(y), 0.0, y)
    is_flat = f.eq(power, 0.0)
    quick = power * f.pow(x, f.select(is_flat, 1.0, y) - 1.0)
    return [f.surrogate(quick, _guard(f, is_flat, power * f.pow(x, power - 1.0))), f.xlogy(result, x)]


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


def _gammainc(f: Any, result: Any, a: Any, x: Any) -> Sequence[Any]:
    return [result * f.log_gammainc_da(a, x), f.gamma_density(a, x)]


def _gammaincc(f: Any, result: Any, a: Any, x: Any) -> Sequence[Any]:
    return [result * f.log_gammaincc_da(a, x), -f.gamma_density(a, x)]


def _betainc(f: Any, result: Any, a: Any, b: Any, x: Any) -> Sequence[Any]:
    return [result * f.log_betainc_da(a, b, x), result * f.log_betainc_db(a, b, x), f.beta_density(a, b, x)]


def _gammaincinv(f: Any, x: Any, a: Any, _: Any) -> Sequence[Any]:
    return [-f.log_gammainc_da(a, x) / f.log_gammainc_dx(a, x), 1.0 / f.gamma_density(a, x)]


def _gammainccinv(f: Any, x: Any, a: Any, _: Any) -> Sequence[Any]:
    return [-f.log_gammaincc_da(a, x) / f.log_gammaincc_dx(a, x), -1.0 / f.gamma_density(a, x)]


def _betaincinv(f: Any, x: Any, a: Any, b: Any, _: Any) -> Sequence[Any]:
    in_a, in_b, in_x = _by_helpers("log_betainc", "a", "b", "x")(f, _, a, b, x)
    return [-in_a / in_x, -in_b / in_x, 1.0 / f.beta_density(a, b, x)]


ROWS = {
    "exp": Row(1, 5, lambda f, r, x: [r], "Exp", total=True, positive=True),
    "exp2": Row(1, 5, lambda f, r, x: [math.log(2) * r], "Exp2", total=True, positive=True),
    "expm1": Row(1, 5, lambda f, _, x: [f.exp(x)], "Expm1", total=True),
    "log": Row(1, 6, lambda f, _, x: [1.0 / x], "Log"),
    "log2": Row(1, 12, lambda f, _, x: [math.log2(math.e) / x], "Log2"),
    "log10": Row(1, 12, lambda f, _, x: [math.log10(math.e) / x], "Log10"),
    "log1p": Row(1, 6, lambda f, _, x: [1.0 / (1.0 + x)], "Log1p"),
    "log1pmx": Row(1, 11, lambda f, _, x: [-x / (1.0 + x)]),
    "pow": Row(2, 16, _pow, "Pow"),
    "softplus": Row(1, 7, lambda f, _, x: [f.sigmoid(x)], "Softplus", total=True, positive=True),
    "sigmoid": Row(1, 5, lambda f, r, x: [r * f.sigmoid(-x)], "Sigmoid", total=True, positive=True),
    "log1mexp": Row(1, 12, lambda f, _, x: [-(f.exp(x) / (0.0 - f.expm1(x)))], "Log1mexp"),
    "logaddexp": Row(2, 8, _logaddexp, total=True),
    "xlogy": Row(2, 7, lambda f, _, x, y: [f.log(y), _scaled_ratio(f, x, y)]),
    "xlog1py": Row(2, 8, lambda f, _, x, y: [f.log1p(y), _scaled_ratio(f, x, 1.0 + y)]),
    "sinh": Row(1, 9, lambda f, _, x: [f.cosh(x)], "Sinh", total=True),
    "cosh": Row(1, 6, lambda f, _, x: [f.sinh(x)], "Cosh", total=True, positive=True),
    "tanh": Row(1, 5, lambda f, _, x: [4.0 * f.sigmoid(2.0 * x) * f.sigmoid(-(2.0 * x))], "Tanh", total=True),
    "arcsinh": Row(1, 11, lambda f, _, x: [1.0 / f.hypot(x, 1.0)], "ArcSinh", total=True),
    "arccosh": Row(1, 10, lambda f, _, x: [1.0 / (f.sqrt(x - 1.0) * f.sqrt(x + 1.0))], "ArcCosh"),
    "arctanh": Row(1, 9, lambda f, _, x: [1.0 / ((1.0 - x) * (1.0 + x))], "ArcTanh"),
    "sin": Row(1, 6, lambda f, _, x: [f.cos(x)], "Sin", total=True),
    "cos": Row(1, 6, lambda f, _, x: [-f.sin(x)], "Cos", total=True),
    "tan": Row(1, 6, lambda f, r, x: [1.0 + r * r], "Tan", total=True),
    "arcsin": Row(1, 8, lambda f, _, x: [1.0 / f.sqrt((1.0 - x) * (1.0 + x))], "ArcSin"),
    "arccos": Row(1, 9, lambda f, _, x: [-1.0 / f.sqrt((1.0 - x) * (1.0 + x))], "ArcCos"),
    "arctan": Row(1, 6, lambda f, _, x: [1.0 / (1.0 + x * x)], "ArcTan", total=True),
    "arctan2": Row(2, 9, _arctan2, "ArcTan2"),
    "hypot": Row(2, 5, lambda f, r, x, y: [_scaled_ratio(f, x, r), _scaled_ratio(f, y, r)], total=True),
    "gamma": Row(1, 29, lambda f, r, x: [r * f.digamma(x)], "Gamma"),
    "lgamma": Row(1, 13, lambda f, _, x: [f.digamma(x)], "GammaLn"),
    "digamma": Row(1, 13, lambda f, _, x: [f.trigamma(x)], "Psi"),
    "trigamma": Row(1, 7, lambda f, _, x: [f.polygamma(2.0, x)], "TriGamma"),
    "polygamma": Row(2, 410, lambda f, _, n, x: [None, f.polygamma(n + 1.0, x)], "PolyGamma"),
    "stirling_error": Row(1, 13, _by_helpers("stirling_error", "x")),
    "stirling_error_dx": Row(1, 13),
    "log_rising": Row(2, 30, lambda f, _, a, n: [f.log_rising_da(a, n), f.digamma(a + n)]),
    "log_rising_da": Row(2, 23),
    "log_rising_ratio": Row(2, 32, _by_helpers("log_rising_ratio", "a", "n")),
    "log_rising_ratio_da": Row(2, 34),
    "log_rising_ratio_dn": Row(2, 15),
    "log_beta": Row(2, 44, lambda f, _, a, b: [-f.log_rising_da(a, b), -f.log_rising_da(b, a)]),
    "erf": Row(1, 13, lambda f, _, x: [_ERF_SLOPE * f.exp(-(x * x))], "Erf", total=True),
    "erfc": Row(1, 14, lambda f, _, x: [-_ERF_SLOPE * f.exp(-(x * x))], "Erfc", total=True, positive=True),
    "erfcx": Row(1, 11, _by_helpers("erfcx", "x"), "Erfcx", total=True, positive=True),
    "erfcx_dx": Row(1, 8),
    "erfinv": Row(1, 18, lambda f, r, x: [f.exp(r * r) / _ERF_SLOPE], "Erfinv"),
    "erfcinv": Row(1, 22, lambda f, r, x: [f.exp(r * r) / -_ERF_SLOPE], "Erfcinv"),
    "log_ndtr": Row(1, 20, _by_helpers("log_ndtr", "x"), total=True),
    "log_ndtr_dx": Row(1, 12, _log_ndtr_dx, total=True, positive=True),
    "ndtri_exp": Row(1, 82, lambda f, r, x: [1.0 / f.log_ndtr_dx(r)], "NdtriExp"),
    "owens_t": Row(2, 460, _owens_t, "Owens_t", total=True),
    "i0": Row(1, 7, lambda f, _, x: [f.i1(x)], "I0", total=True, positive=True),
    "i1": Row(1, 5, _i1, "I1", total=True),
    "log_i0e": Row(1, 12, _by_helpers("log_i0e", "x"), total=True),
    "log_i0e_dx": Row(1, 14, _log_i0e_dx, total=True),
    "j0": Row(1, 78, lambda f, _, x: [-f.j1(x)], "J0", total=True),
    "j1": Row(1, 51, lambda f, r, x: _bessel_slope(f, x, f.j0(x), r, -f.jv(2.0, x)), "J1", total=True),
    "jv": Row(2, 1700, lambda f, _, v, x: [None, 0.5 * (f.jv(v - 1.0, x) - f.jv(v + 1.0, x))], "Jv"),
    "ive": Row(2, 1200, _ive, "Ive"),
    "kve": Row(2, 1400, lambda f, r, v, x: [None, r - 0.5 * (f.kve(v - 1.0, x) + f.kve(v + 1.0, x))], "Kve"),
    "hyp2f1": Row(4, 930, _hyp2f1, "Hyp2F1"),
    "gammainc": Row(2, 260, _gammainc, "GammaInc"),
    "gammaincc": Row(2, 260, _gammaincc, "GammaIncC"),
    "betainc": Row(3, 270, _betainc, "BetaInc"),
    "log_gammainc": Row(2, 250, _by_helpers("log_gammainc", "a", "x")),
    "log_gammaincc": Row(2, 250, _by_helpers("log_gammaincc", "a", "x")),
    "log_betainc": Row(3, 400, _by_helpers("log_betainc", "a", "b", "x")),
    "log_betainc_logit": Row(3, 400, _by_helpers("log_betainc_logit", "a", "b", "t")),
    "gamma_density": Row(2, 27),
    "beta_density": Row(3, 60),
    "gammaincinv": Row(2, 1600, _gammaincinv, "GammaIncInv"),
    "gammainccinv": Row(2, 2700, _gammainccinv, "GammaIncCInv"),
    "betaincinv": Row(3, 5900, _betaincinv, "BetaIncInv"),
    **{f"hyp2f1_d{x}": Row(4, 1000) for x in "abc"},
    **{f"log_gamma{tail}_d{x}": Row(2, 250) for tail in ("inc", "incc") for x in "ax"},
    **{f"log_betainc_d{x}": Row(3, 400) for x in "abx"},
    **{f"log_betainc_logit_d{x}": Row(3, 400) for x in "abt"},
}


def rule_for(name: str) -> Partials:
    """The rule in the table, or else one that differentiates the function's formula."""
    if name in ROWS and (rule := ROWS[name].partials):
        return rule
    return lambda f, _, *x: [getattr(f, f"{name}{BY}{k}")(*x) for k in range(len(x))]
