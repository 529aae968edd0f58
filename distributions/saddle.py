"""Saddle-point forms of the Poisson and binomial probabilities, for large counts and shape parameters.

The textbook formulas subtract terms of size k log k to leave one of size log k. These have no such
cancellation, but cost several times as much, so families use them only for large arguments.
"""

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.constants import constant_value, has_at_least
from ppl_logp.distributions.formulas import HALF_LOG_2PI, Branch, either, weighted
from ppl_logp.ops.special import log1pmx, log_rising, stirling_error

# Below this count, a textbook formula's relative error stays under 1e-10.
LARGE = 1e5
# Shapes switch sooner, since they also multiply the logs of scales, which may be in the hundreds.
_LARGE_SHAPE = 1e3
# From this many values on, a second formula for each would be most of a gradient's cost.
_MANY_VALUES = 50


def favours_speed(shape: TensorVariable, value: TensorVariable) -> bool:
    """Whether to use a textbook formula whatever the size of this shape parameter.

    With a shape that varies, each gradient would pay for both formulas on every value, and data could not
    be reduced to sufficient statistics.
    """
    return has_at_least(value, _MANY_VALUES) and constant_value(shape) is None


def by_shape(
    shape: TensorVariable, value: TensorVariable, saddle: Branch, textbook: Branch
) -> TensorVariable:
    """`saddle` for a large shape parameter and `textbook` for a small one."""
    return textbook() if favours_speed(shape, value) else either(shape > _LARGE_SHAPE, saddle, textbook)


def poisson_saddle(k: TensorVariable, mean: TensorVariable, log_mean: TensorVariable) -> TensorVariable:
    """k log(mean) - mean - lgamma(k + 1), for any positive k."""
    return _deviance(k, mean - k, log_mean) - _stirling_rest(k)


def binomial_saddle(
    a: TensorVariable, b: TensorVariable, gap: TensorVariable, log_p: TensorVariable, log_q: TensorVariable
) -> TensorVariable:
    """The log probability of a successes and b failures, both positive. `gap` is b p - a q."""
    log_n = pt.log(a + b)
    spread = _deviance(a, gap, log_n + log_p) + _deviance(b, -gap, log_n + log_q)
    return spread + (_stirling_rest(a + b) - _stirling_rest(a) - _stirling_rest(b))


def binomial_mass(
    a: TensorVariable, b: TensorVariable, gap: TensorVariable, log_p: TensorVariable, log_q: TensorVariable
) -> TensorVariable:
    """`binomial_saddle` for counts, which may be zero."""
    saddle = binomial_saddle(pt.maximum(a, 1.0), pt.maximum(b, 1.0), gap, log_p, log_q)
    return pt.switch((a > 0) & (b > 0), saddle, weighted(a, log_p) + weighted(b, log_q))


def beta_saddle(
    a: TensorVariable, b: TensorVariable, gap: TensorVariable, log_p: TensorVariable, log_q: TensorVariable
) -> TensorVariable:
    """log(p^a q^b / B(a, b)). `gap` is b p - a q."""
    return binomial_saddle(a, b, gap, log_p, log_q) + pt.log(a * (b / (a + b)))


def log_choose(n: TensorVariable, k: TensorVariable) -> TensorVariable:
    """The log of the binomial coefficient; exactly zero where k is 0 or n."""
    fewer = pt.minimum(k, n - k)
    return log_rising(n - fewer + 1, fewer) - pt.gammaln(fewer + 1)


def _deviance(k: TensorVariable, gap: TensorVariable, log_mean: TensorVariable) -> TensorVariable:
    """k log(mean / k) - gap, where gap is mean - k."""
    near = pt.abs(gap) < 0.5 * k
    return pt.switch(near, k * log1pmx(pt.switch(near, gap / k, 0.0)), k * (log_mean - pt.log(k)) - gap)


def _stirling_rest(k: TensorVariable) -> TensorVariable:
    """lgamma(k + 1) - (k log k - k)."""
    return stirling_error(k) + 0.5 * pt.log(k) + HALF_LOG_2PI
