"""The way down from a far start.

Where the potential is a billion, a step that errs by a millionth is rejected, so a Markov chain crawls. Until
the gains shrink to the size of the typical set, warm-up rolls downhill instead and keeps the lowest point.
Curvature changes too fast up there to be estimated, so each coordinate's stride follows the sign of its
gradient, as in Rprop. The metric's scale holds it: a stride is `scale * max(|force|, 1)`.
"""

import math

from ppl_logp.samplers.kernels.integrator import leapfrog
from ppl_logp.samplers.kernels.lanes import trailing_zeros
from ppl_logp.samplers.kernels.memory import Record

_MOST_STEPS = 16  # A path on an endless slope must still end.
# Small gains in a row after which the chain counts as arrived.
_PATIENCE = 3


def descend(chain: Record, kick: float, drift: float) -> int:
    """Integrate until the potential rises; return the index of the lowest point, or -1 if told to stop."""
    points, tuner, velocity = chain.points, chain.tuner, chain.momentum
    lowest, index, descents, steps = chain.current, 0, 0, 0
    while descents == steps < _MOST_STEPS:
        index = trailing_zeros(~(1 << chain.current | 1 << lowest))
        energy = leapfrog(chain, points[lowest], velocity, points[index], chain.velocities, kick, drift)
        if chain.stop:
            return -1
        velocity, steps = chain.velocities, steps + 1
        if math.isfinite(energy) and points[index].potential < points[lowest].potential:
            lowest, descents = index, descents + 1
    start, end, last = points[chain.current], points[lowest], points[index]
    _adapt_strides(chain, start, end, last, 0.5 if descents == 0 else 1.5 if descents < 4 else 4.0)
    noise = 10.0 + chain.ndim
    if start.potential - end.potential > noise:
        tuner.small_gains = 0
    elif 0 < descents < steps or (descents == 0 and last.potential - start.potential < noise):
        tuner.small_gains += 1
    tuner.descending = tuner.small_gains < _PATIENCE
    return lowest


def _adapt_strides(chain: Record, start: Record, end: Record, last: Record, growth: float) -> None:
    """Shorten the strides of coordinates that had passed their lowest place by the `last` point."""
    scale = chain.metric.scale
    for i in range(chain.ndim):
        stride = scale[i] * max(abs(start.force[i]), 1.0)
        stride *= growth if start.slope[i] * last.slope[i] > 0.0 else min(growth, 1.0) * 0.5
        scale[i] = stride / math.sqrt(max(stride * abs(end.slope[i]), 1.0))
        end.force[i] = scale[i] * end.slope[i]
