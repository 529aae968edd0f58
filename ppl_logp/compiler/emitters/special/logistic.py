"""The logistic family. All that take x or -x share one exp(-|x|)."""

import math

from ppl_logp.compiler.assembler.builder import Value
from ppl_logp.compiler.emitters.special.arithmetic import at_least, copysign, fma, polynomial, select
from ppl_logp.compiler.emitters.special.exponential import decay, decay_gap, exp, expm1
from ppl_logp.compiler.emitters.special.logarithm import log_of_sum
from ppl_logp.ops.special.coefficients import ATANH_HALF

__all__ = ["log1mexp", "logaddexp", "sigmoid", "softplus", "tanh"]


def _log1p_of_decay(x: Value) -> Value:
    """log(1 + e) = 2 atanh(s / 2) with s = e / (1 + e / 2). As e = exp(-|x|) <= 1, the range is short."""
    top, bottom = decay(x)
    s = top / fma(top, 0.5, bottom)
    square = s * s
    return fma(s * square, polynomial(square, ATANH_HALF), s)


def softplus(x: Value) -> Value:
    return at_least(x, 0.0) + _log1p_of_decay(x)


def sigmoid(x: Value) -> Value:
    top, bottom = decay(x)
    return select(x < 0.0, top, bottom) / (top + bottom)


def logaddexp(x: Value, y: Value) -> Value:
    return at_least(x, y) + _log1p_of_decay(select(x.eq(y), 0.0, x - y))


def log1mexp(x: Value) -> Value:
    rest = -expm1(x)
    # Near one, `rest` has rounded away the digits that its logarithm consists of.
    return log_of_sum(rest, select(x < -math.log(2), (1.0 - rest) - exp(x), 0.0))


def tanh(x: Value) -> Value:
    # Spelled as the derivative spells it, so that they share the exponential.
    doubled = x.builder.constant(2.0) * x
    (top, _), gap = decay(doubled), decay_gap(doubled)
    return copysign(gap / fma(top, 2.0, gap), x)
