"""Finds the code of a special function by name, and writes it inline or as a call."""

import functools
from collections.abc import Callable

from ppl_logp.compiler.native.values import Value
from ppl_logp.compiler.special import (
    exponential,
    gamma,
    hyperbolic,
    logarithm,
    logistic,
    power,
    trigonometric,
)
from ppl_logp.compiler.special.arithmetic import select
from ppl_logp.compiler.special.foreign import SCIPY_FUNCTIONS, from_scipy
from ppl_logp.compiler.special.table import FUNCTIONS

__all__ = ["write"]

_KERNELS: dict[str, Callable[..., Value]] = {
    **{
        name: getattr(module, name)
        for module in (exponential, gamma, hyperbolic, logarithm, logistic, power, trigonometric)
        for name in module.__all__
    },
    **{name: functools.partial(from_scipy, name) for name in SCIPY_FUNCTIONS},
    "pow": power.power,
    "xlogy": lambda x, y: select(x.eq(0.0) & y.eq(y), 0.0, x * logarithm.log(y)),
    "xlog1py": lambda x, y: select(x.eq(0.0) & y.eq(y), 0.0, x * logarithm.log1p(y)),
}


def write(name: str, *arguments: Value) -> Value:
    builder = arguments[0].builder
    if FUNCTIONS[name].inline:
        return _KERNELS[name](*builder.unify(*arguments))
    return builder.outline(f"special.{name}", _KERNELS[name], *arguments)
