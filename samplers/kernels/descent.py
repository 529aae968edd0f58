"""The way down from a far start.

Where the potential is a billion, a step that errs by a millionth is rejected, so a Markov chain crawls. Until
the gains shrink to the size of the typical set, warm-up rolls downhill instead and keeps the lowest point.
"""

import math

from numba.cpython.unsafe.numbers import trailing_zeros

from ppl_logp.samplers.kernels.integrator import leapfrog
from ppl_logp.samplers.kernels.linking import kernel
from ppl_logp.samplers.kernels.memory import Record, at

_MOST_STEPS = 16
# Small gains in a row after which the chain counts as arrived.
_PATIENCE = 3


@kernel
def descend(chain: Record, stats: Record, kick: float, drift: float) -> int:
    """Integrate until the potential rises; return the index of the lowest point, or -1 if told to stop."""
    points, tuner, velocity = chain.points, chain.tuner, chain.momentum
    lowest, descents, steps = chain.current, 0, 0
    while descents == steps < _MOST_STEPS:
        index = trailing_zeros(~(1 << chain.current | 1 << lowest))
        energy = leapfrog(
            chain, at(points, lowest), velocity, at(points, index), chain.velocities, kick, drift
        )
        if chain.stop:
            return -1
        velocity, steps = chain.velocities, steps + 1
        if math.isfinite(energy) and at(points, index).potential < at(points, lowest).potential:
            lowest, descents = index, descents + 1
    stats.n_steps = steps
    tuner.step *= 0.25 if descents == 0 else 0.8 if descents == 1 else 1.0 if descents < 5 else 2.0
    gain = at(points, chain.current).potential - at(points, lowest).potential
    rise = at(points, index).potential - at(points, chain.current).potential
    noise = 10.0 + chain.ndim
    if gain > noise:
        tuner.small_gains = 0
    elif 0 < descents < steps or (descents == 0 and rise < noise):
        tuner.small_gains += 1
    tuner.descending = tuner.small_gains < _PATIENCE
    return lowest
