"""What the compiler knows of a function of doubles, and one row for each special function."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ppl_logp.ops.special.arrays import on_arrays
from ppl_logp.ops.special.derivatives import BY, rule_for

__all__ = ["FUNCTIONS", "ScalarFunction", "special_function"]


@dataclass(frozen=True)
class ScalarFunction:
    """A float64 function of float64 arguments, applied elementwise.

    `partials(f, result, *arguments)` gives one derivative for each argument, or None where there is
    none. It works on tensor nodes, which have arithmetic operators, `<`, `>`, `&`, `|` and `abs`;
    `f.NAME(...)` applies any function by name, and `f.select`, `f.eq` and `f.sign` among them.
    """

    name: str
    arity: int
    reference: Callable[..., Any]
    """The function on NumPy arrays. It folds constants, so every back end must agree with it."""
    partials: Callable[..., Sequence[Any]]
    cost: float
    """Processor cycles for one element of a vectorised loop, roughly."""
    scalar_op: str | None = None
    """The class name of PyTensor's scalar Op, if it has one."""
    total: bool = False
    """Finite wherever its arguments are, overflow aside."""
    positive: bool = False
    """Greater than zero wherever its arguments are finite, underflow aside."""


def _row(
    name: str, arity: int, cost: float, scalar_op: str | None = None, traits: str = ""
) -> ScalarFunction:
    return ScalarFunction(
        name,
        arity,
        functools.partial(on_arrays.apply, name),
        rule_for(name),
        cost,
        scalar_op,
        **dict.fromkeys(traits.split(), True),
    )


_ROWS = [
    _row("exp", 1, 5, "Exp", "total positive"),
    _row("exp2", 1, 5, "Exp2", "total positive"),
    _row("expm1", 1, 5, "Expm1", "total"),
    _row("log", 1, 6, "Log"),
    _row("log2", 1, 12, "Log2"),
    _row("log10", 1, 12, "Log10"),
    _row("log1p", 1, 6, "Log1p"),
    _row("log1pmx", 1, 11),
    _row("pow", 2, 16, "Pow"),
    _row("softplus", 1, 7, "Softplus", "total positive"),
    _row("sigmoid", 1, 5, "Sigmoid", "total positive"),
    _row("log1mexp", 1, 12, "Log1mexp"),
    _row("logaddexp", 2, 8, None, "total"),
    _row("xlogy", 2, 7),
    _row("xlog1py", 2, 8),
    _row("sinh", 1, 9, "Sinh", "total"),
    _row("cosh", 1, 6, "Cosh", "total positive"),
    _row("tanh", 1, 5, "Tanh", "total"),
    _row("arcsinh", 1, 11, "ArcSinh", "total"),
    _row("arccosh", 1, 10, "ArcCosh"),
    _row("arctanh", 1, 9, "ArcTanh"),
    _row("sin", 1, 6, "Sin", "total"),
    _row("cos", 1, 6, "Cos", "total"),
    _row("tan", 1, 6, "Tan", "total"),
    _row("arcsin", 1, 8, "ArcSin"),
    _row("arccos", 1, 9, "ArcCos"),
    _row("arctan", 1, 6, "ArcTan", "total"),
    _row("arctan2", 2, 9, "ArcTan2"),
    _row("hypot", 2, 5, None, "total"),
    _row("gamma", 1, 29, "Gamma"),
    _row("lgamma", 1, 13, "GammaLn"),
    _row("digamma", 1, 13, "Psi"),
    _row("trigamma", 1, 7, "TriGamma"),
    _row("polygamma", 2, 410, "PolyGamma"),
    _row("stirling_error", 1, 13),
    _row("stirling_error_dx", 1, 13),
    _row("log_rising", 2, 30),
    _row("log_rising_da", 2, 23),
    _row("log_rising_ratio", 2, 32),
    _row("log_rising_ratio_da", 2, 34),
    _row("log_rising_ratio_dn", 2, 15),
    _row("log_beta", 2, 44),
    _row("erf", 1, 13, "Erf", "total"),
    _row("erfc", 1, 14, "Erfc", "total positive"),
    _row("erfcx", 1, 11, "Erfcx", "total positive"),
    _row("erfcx_dx", 1, 8),
    _row("erfinv", 1, 18, "Erfinv"),
    _row("erfcinv", 1, 22, "Erfcinv"),
    _row("log_ndtr", 1, 20, None, "total"),
    _row("log_ndtr_dx", 1, 12, None, "total positive"),
    _row("ndtri_exp", 1, 82, "NdtriExp"),
    _row("owens_t", 2, 460, "Owens_t", "total"),
    _row("i0", 1, 7, "I0", "total positive"),
    _row("i1", 1, 5, "I1", "total"),
    _row("log_i0e", 1, 12, None, "total"),
    _row("log_i0e_dx", 1, 14, None, "total"),
    _row("j0", 1, 78, "J0", "total"),
    _row("j1", 1, 51, "J1", "total"),
    _row("jv", 2, 1700, "Jv"),
    _row("ive", 2, 1200, "Ive"),
    _row("kve", 2, 1400, "Kve"),
    _row("hyp2f1", 4, 930, "Hyp2F1"),
    *[_row(f"hyp2f1_d{parameter}", 4, 1000) for parameter in "abc"],
    _row("gammainc", 2, 260, "GammaInc"),
    _row("gammaincc", 2, 260, "GammaIncC"),
    _row("betainc", 3, 270, "BetaInc"),
    *[_row(f"log_gamma{tail}{d}", 2, 250) for tail in ("inc", "incc") for d in ("", "_da", "_dx")],
    *[_row(f"log_betainc{d}", 3, 400) for d in ("", "_da", "_db", "_dx")],
    *[_row(f"log_betainc_logit{d}", 3, 400) for d in ("", "_da", "_db", "_dt")],
    _row("gamma_density", 2, 27),
    _row("beta_density", 3, 60),
    _row("gammaincinv", 2, 1600, "GammaIncInv"),
    _row("gammainccinv", 2, 2700, "GammaIncCInv"),
    _row("betaincinv", 3, 5900, "BetaIncInv"),
]

FUNCTIONS = {function.name: function for function in _ROWS}


@functools.cache
def special_function(name: str) -> ScalarFunction:
    """A function of the table, or a derivative that is made from its formula. Each order doubles the work."""
    base = FUNCTIONS[name.partition(BY)[0]]
    return base if name == base.name else _row(name, base.arity, base.cost * 2 ** name.count(BY))
