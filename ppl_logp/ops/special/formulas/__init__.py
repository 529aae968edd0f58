"""Special functions that are written once, for NumPy arrays and for generated code.

Each is `formula(f, *arguments)`, where `f` is a `Namespace`.
"""

import functools
import inspect
from collections.abc import Callable

from ppl_logp.ops.special.formulas import bessel, incomplete, logarithms, rare
from ppl_logp.ops.special.namespace import Real
from ppl_logp.ops.special.table import BY
from ppl_logp.ops.special.tangents import derivative

__all__ = ["formula_for"]

_FORMULAS: dict[str, Callable[..., Real]] = {
    **{
        name: formula
        for module in (bessel, incomplete, logarithms, rare)
        for name, formula in inspect.getmembers(module, inspect.isfunction)
    },
    **{f"hyp2f1_d{x}": derivative(rare.hyp2f1_series, k) for k, x in enumerate("abc")},
    "gammainc": lambda f, a, x: f.exp(f.log_gammainc(a, x)),
    "gammaincc": lambda f, a, x: f.exp(f.log_gammaincc(a, x)),
    "betainc": lambda f, a, b, x: f.exp(f.log_betainc(a, b, x)),
    "log_gammainc_da": derivative(incomplete.log_gammainc, 0),
    "log_gammaincc_da": derivative(incomplete.log_gammaincc, 0),
    **{f"log_betainc_d{x}": derivative(incomplete.log_betainc, k) for k, x in enumerate("ab")},
    **{f"log_betainc_logit_d{x}": derivative(incomplete.log_betainc_logit, k) for k, x in enumerate("ab")},
}


def formula_for(name: str) -> Callable[..., Real] | None:
    """The formula of a function, or of one of its derivatives of any order, if it has one."""
    base, *positions = name.split(BY)
    return functools.reduce(derivative, map(int, positions), _FORMULAS[base]) if base in _FORMULAS else None
