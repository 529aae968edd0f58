"""Pieces of formulas that several families share, written to keep their digits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.constants import argument_of, constant_value

LOG_2 = math.log(2)
LOG_PI = math.log(math.pi)
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)

Branch = Callable[[], TensorVariable]


def either(condition: TensorVariable, then: Branch, otherwise: Branch) -> TensorVariable:
    """A switch that builds only one branch where the condition is known already.

    The branch that is built may then lack axes that only the condition has.
    """
    if (known := constant_value(condition)) is not None:
        if not known.any():
            return otherwise()
        if known.all():
            return then()
    return pt.switch(condition, then(), otherwise())


def weighted(count: TensorVariable, log_term: TensorVariable) -> TensorVariable:
    """count * log_term, and zero for a count of zero even if the term is -inf."""
    return pt.switch(pt.eq(count, 0), 0.0, count * log_term)


def log_power(log_base: TensorVariable, exponent: TensorVariable) -> TensorVariable:
    """exponent * log_base, where 0 ** 0 is 1. Unlike `weighted`, it has a slope at exponent zero."""

    def at_zero() -> TensorVariable:
        return pt.switch(pt.eq(exponent, 0), 0.0, exponent * log_base)

    return either(log_base > -np.inf, lambda: exponent * log_base, at_zero)


def capped(dispersion: Any) -> Any:
    """A parameter that may be infinite, held at a size where its family has long reached its limit."""
    return (pt if isinstance(dispersion, TensorVariable) else np).minimum(dispersion, np.array(1e100))


def magnitude(x: TensorVariable) -> TensorVariable:
    """|x|, whose slope at zero is that of the negative side, so that it agrees with a switch on x > 0."""
    return pt.switch(x > 0, x, -x)


def log1p_square(x: TensorVariable) -> TensorVariable:
    """log(1 + x^2) from one logarithm. A square that would overflow is scaled down by 2^1024."""
    # PyTensor 3.0 would try such bare literals as float32, and warn.
    is_huge = pt.abs(x) > np.array(2.0**511)
    flag = is_huge.astype("float64")
    return pt.log1p(pt.square(x * pt.switch(is_huge, np.array(2.0**-512), 1.0)) - flag) + 1024 * LOG_2 * flag


def log_share(part: TensorVariable, rest: TensorVariable) -> TensorVariable:
    """log(part / (part + rest)), accurate whichever is the larger."""
    return pt.switch(part < rest, pt.log(part / (part + rest)), pt.log1p(-rest / (part + rest)))


def log_odds(p: TensorVariable) -> TensorVariable:
    logit = logit_behind(p)
    return pt.log(p) - pt.log1p(-p) if logit is None else logit


def logit_behind(p: TensorVariable) -> TensorVariable | None:
    """x, if `p` is sigmoid(x) or a named copy of it. Formulas in x are leaner and keep more digits."""
    return argument_of(p, ps.Sigmoid)


def log1mexp_exp(x: TensorVariable) -> TensorVariable:
    """log(1 - exp(-exp(x))), which is x where exp(x) would underflow."""
    return pt.switch(x < -40, x, pt.log1mexp(-pt.exp(pt.maximum(x, -41.0))))


def log_probabilities(p: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """log(p) and log(1 - p)."""
    logit = logit_behind(p)
    return (pt.log(p), pt.log1p(-p)) if logit is None else (-pt.softplus(-logit), -pt.softplus(logit))


def log_sequence(p: TensorVariable, successes: Any, trials: TensorVariable) -> TensorVariable:
    """The log probability of one order of successes and failures."""
    failures = trials - successes
    if (logit := logit_behind(p)) is None:
        return weighted(successes, pt.log(p)) + weighted(failures, pt.log1p(-p))
    # Both terms have one sign, and there is one softplus.
    size = magnitude(logit)
    return weighted(pt.switch(logit > 0, failures, successes), -size) - trials * pt.softplus(-size)


def complement(p: TensorVariable) -> TensorVariable:
    """1 - p, which keeps its digits near p = 1 if p is a sigmoid."""
    logit = logit_behind(p)
    return 1 - p if logit is None else pt.sigmoid(-logit)


def inside(draws: np.ndarray, upper: float = np.inf) -> np.ndarray:
    """Draws held off 0 and `upper`. A vague prior's round to those, which are not valid as parameters."""
    return np.clip(draws, np.finfo(np.float64).tiny, np.nextafter(upper, 0))
