"""The derivatives of our special functions, shared by their PyTensor Ops and by the compiler.

Each rule is `rule(f, result, *arguments)` and gives one derivative for each argument. `f.NAME` applies a
function by name to whichever kind of graph the arguments belong to.
"""

from collections.abc import Callable, Sequence
from typing import Any

__all__ = ["PARTIALS", "Rule"]

Rule = Callable[..., Sequence[Any]]


def _by_helpers(name: str, *arguments: str) -> Rule:
    return lambda f, _, *values: [getattr(f, f"{name}_d{argument}")(*values) for argument in arguments]


def _scaled_ratio(f: Any, x: Any, divisor: Any) -> Any:
    """x / divisor, and zero at x = 0 whatever the divisor."""
    return x / f.select(f.eq(x, 0.0), 1.0, divisor)


def _logaddexp(f: Any, _: Any, x: Any, y: Any) -> Sequence[Any]:
    # Equal infinities weigh the same, where their difference would be NaN.
    gap = f.select(f.eq(x, y), 0.0, x - y)
    return [f.sigmoid(gap), f.sigmoid(-gap)]


def _log_rising_ratio_da(f: Any, _: Any, a: Any, n: Any) -> Sequence[Any]:
    return [f.trigamma(a + n) - f.trigamma(a) + n / (a * a), f.trigamma(a + n) - 1.0 / a]


def _log_i0e_dx(f: Any, slope: Any, x: Any) -> Sequence[Any]:
    ratio = slope + f.sign(x)
    return [f.select(f.eq(x, 0.0), 0.5, 1.0 - ratio * ratio - _scaled_ratio(f, ratio, x))]


PARTIALS: dict[str, Rule] = {
    "xlogy": lambda f, _, x, y: [f.log(y), _scaled_ratio(f, x, y)],
    "xlog1py": lambda f, _, x, y: [f.log1p(y), _scaled_ratio(f, x, 1.0 + y)],
    "logaddexp": _logaddexp,
    "log1pmx": lambda f, _, x: [-x / (1.0 + x)],
    "log_ndtr": _by_helpers("log_ndtr", "x"),
    "log_ndtr_dx": lambda f, slope, x: [-slope * (x + slope)],
    "log_i0e": _by_helpers("log_i0e", "x"),
    "log_i0e_dx": _log_i0e_dx,
    "stirling_error": _by_helpers("stirling_error", "x"),
    "stirling_error_dx": lambda f, _, x: [f.trigamma(x + 1.0) - (1.0 - 0.5 / x) / x],
    "log_rising": lambda f, _, a, n: [f.log_rising_da(a, n), f.digamma(a + n)],
    "log_rising_da": lambda f, _, a, n: [f.trigamma(a + n) - f.trigamma(a), f.trigamma(a + n)],
    "log_rising_ratio": _by_helpers("log_rising_ratio", "a", "n"),
    "log_rising_ratio_da": _log_rising_ratio_da,
    "log_rising_ratio_dn": lambda f, _, a, n: [f.trigamma(a + n) - 1.0 / a, f.trigamma(a + n)],
    "log_beta": lambda f, _, a, b: [-f.log_rising_da(a, b), -f.log_rising_da(b, a)],
    "log_gammainc": _by_helpers("log_gammainc", "a", "x"),
    "log_gammaincc": _by_helpers("log_gammaincc", "a", "x"),
    "log_betainc": _by_helpers("log_betainc", "a", "b", "x"),
}
