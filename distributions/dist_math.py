"""Parts for a density of your own, under PyMC's names."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.continuous.normal import Normal
from ppl_logp.distributions.inputs import as_float, as_tensor

__all__ = ["betaln", "binomln", "check_parameters", "factln", "logpow", "normal_lccdf", "normal_lcdf"]


def _floats(*arguments: Any) -> list[TensorVariable]:
    return [as_float(as_tensor(x, "An argument to dist_math")) for x in arguments]


def check_parameters(
    expr: Any, *conditions: Any, msg: str = "", can_be_replaced_by_ninf: bool = True
) -> TensorVariable:
    """`expr` if every element of every condition holds, and otherwise -inf throughout.

    A failed check never raises, so `msg` is unused and `can_be_replaced_by_ninf` must be True.
    """
    if not can_be_replaced_by_ninf:
        raise TypeError(f"a failed check always gives -inf; to raise {msg!r}, use pytensor.raise_op.Assert")
    [expr] = _floats(expr)
    for condition in conditions:
        expr = pt.switch(as_tensor(condition, "A condition of check_parameters").all(), expr, -np.inf)
    return expr


def logpow(x: Any, m: Any) -> TensorVariable:
    """log(x ** m), which is zero where m is."""
    x, m = _floats(x, m)
    return pt.switch(pt.eq(m, 0), 0.0, m * pt.log(x))


def factln(n: Any) -> TensorVariable:
    """log(n!)."""
    return pt.gammaln(_floats(n)[0] + 1)


def binomln(n: Any, k: Any) -> TensorVariable:
    """The log of n choose k."""
    n, k = _floats(n, k)
    return factln(n) - factln(k) - factln(n - k)


def betaln(x: Any, y: Any) -> TensorVariable:
    """The log of the beta function of `x` and `y`."""
    x, y = _floats(x, y)
    return pt.gammaln(x) + pt.gammaln(y) - pt.gammaln(x + y)


def normal_lcdf(mu: Any, sigma: Any, x: Any) -> TensorVariable:
    """log P(X <= x), where X is Normal(mu, sigma)."""
    return Normal.dist(mu, sigma).logcdf(*_floats(x))


def normal_lccdf(mu: Any, sigma: Any, x: Any) -> TensorVariable:
    """log P(X > x), where X is Normal(mu, sigma)."""
    return Normal.dist(mu, sigma).logccdf(*_floats(x))
