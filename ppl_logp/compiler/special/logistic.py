"""The logistic family. All that take x or -x share one exp(-|x|), and the sigmoids one division."""

import math

from ppl_logp.compiler.native.values import Value
from ppl_logp.compiler.special.arithmetic import at_least, copysign, fma, polynomial, select
from ppl_logp.compiler.special.exponential import decay, decay_minus_one, exp, expm1
from ppl_logp.compiler.special.logarithm import log_of_sum
from ppl_logp.ops.special.coefficients import ATANH_HALF

__all__ = ["log1mexp", "logaddexp", "sigmoid", "softplus", "tanh"]


def _log1p_of_decay(x: Value) -> Value:
    """log(1 + e) = 2 atanh(s / 2) with s = e / (1 + e / 2). As e <= 1, it needs no range reduction."""
    e = decay(x)
    s = e / fma(e, 0.5, 1.0)
    square = s * s
    return fma(s * square, polynomial(square, ATANH_HALF), s)


def softplus(x: Value) -> Value:
    return at_least(x, 0.0) + _log1p_of_decay(x)


def sigmoid(x: Value) -> Value:
    e = decay(x)
    return select(x < 0.0, e, 1.0) * (1.0 / (e + 1.0))


def logaddexp(x: Value, y: Value) -> Value:
    return at_least(x, y) + _log1p_of_decay(select(x.eq(y), 0.0, x - y))


def log1mexp(x: Value) -> Value:
    rest = -expm1(x)
    # Near one, `rest` has rounded away the digits that its logarithm consists of.
    return log_of_sum(rest, select(x < -math.log(2), (1.0 - rest) - exp(x), 0.0))


def tanh(x: Value) -> Value:
    # Spelled as the derivative spells it, so that they share the exponential.
    excess = decay_minus_one(x.builder.constant(2.0) * x)
    return copysign(excess / (excess + 2.0), x)
