"""Adaptation after each warm-up transition."""

import math

from ppl_logp.samplers.kernels.lanes import full, load, store
from ppl_logp.samplers.kernels.linear import multiply
from ppl_logp.samplers.kernels.memory import Record, Vector, shift
from ppl_logp.samplers.layout import LANES, TRUSTED_CLIMB, TRUSTED_WIDTHS

#: In radians of the typical oscillation. Three such steps just pass the half turn at which NUTS stops.
LARGEST_TURN = 1.25
_SMALLEST_STEP = 1e-100  # A step of zero could never grow again.
# Transitions that fail outright are the sign of a region where the step is too long, so they count extra.
_CAUTION = 4.0
_DRAWS_PER_SWAP = 8  # The metric forgets a far start within twice this.
_DRAWS_FOR_A_SCALE = 3  # Two draws give a variance of one degree of freedom.
_STEP_AFTER_FIRST_SCALE = 0.25  # A new metric voids the old step, so the search starts again, low.


def tune_step(tuner: Record, acceptance: float) -> None:
    """Search by large factors until the acceptance rate crosses its target, then home in by Robbins-Monro."""
    error = acceptance - tuner.target - _CAUTION * max(tuner.target - acceptance, 0.0) ** 2
    if tuner.searching and error > 0.0 and tuner.last_error >= 0.0:
        factor, tuner.last_error = 1.6, error
    elif tuner.searching and acceptance < 0.01 and tuner.last_error <= 0.0:
        factor, tuner.last_error = 0.25, error
    else:
        tuner.searching = False
        tuner.updates += 1
        # Rejections grow as the square of the step, which gives the slope that an ideal gain divides by.
        slope = 2.0 * min(1.0 - tuner.target, tuner.target)
        change = max(1.0 / (tuner.updates + 3), tuner.least_gain) * error / slope
        factor = math.exp(min(max(change, -1.5), 1.5))
    tuner.step = min(max(tuner.step * factor, _SMALLEST_STEP), tuner.largest_step)


def tune_scale(chain: Record, point: Record) -> None:
    """Refit a diagonal Fisher metric to the last few draws.

    Two accumulators receive each draw. The older sets the metric until the younger replaces it.
    """
    tuner, stride = chain.tuner, chain.stride
    older, younger = chain.moments, shift(chain.moments, 4 * stride)
    tuner.older_count += 1
    tuner.younger_count += 1
    for row in range(4):
        values = point.slope if row & 1 else point.position
        count = tuner.younger_count if row & 2 else tuner.older_count
        _accumulate(values, shift(older, 2 * row * stride), count, stride)
    if tuner.older_count >= _DRAWS_FOR_A_SCALE:
        scale = chain.metric.scale
        for i in range(chain.ndim):
            squares = older[stride + i]
            width = TRUSTED_WIDTHS * math.sqrt(squares / tuner.older_count)
            trusted = max(width, TRUSTED_CLIMB / abs(older[2 * stride + i]))
            fitted = min(math.sqrt(math.sqrt(squares / older[3 * stride + i])), trusted)
            if squares > 0.0 and 0.0 < fitted < math.inf:
                scale[i] = fitted
        multiply(point.slope, scale, point.force, stride)
    if tuner.older_count == _DRAWS_FOR_A_SCALE:
        tuner.step, tuner.searching, tuner.last_error = _STEP_AFTER_FIRST_SCALE, True, 0.0
    if tuner.younger_count == _DRAWS_PER_SWAP:
        for i in range(0, 4 * stride, LANES):
            store(older, i, load(younger, i))
            store(younger, i, full(0.0))
        tuner.older_count, tuner.younger_count = tuner.younger_count, 0


def _accumulate(values: Vector, moments: Vector, count: int, stride: int) -> None:
    """Welford's update of a row of means and, after it, a row of summed squares."""
    share = 1.0 / count
    for i in range(0, stride, LANES):
        deviation = load(values, i) - load(moments, i)
        store(moments, i, deviation * share + load(moments, i))
        store(moments, stride + i, deviation * deviation * (1.0 - share) + load(moments, stride + i))
