"""Shorter steps where the density is too curved for the usual one, as in WALNUTS (Bou-Rabee et al., 2025).

A step that changes the energy too much is taken again as 2, 4, ... shorter ones, until the energy holds. It
counts only if the same search from its end would come back the same way, so a path is still reversible.
"""

import math

from ppl_logp.samplers.kernels.integrator import leapfrog, step_lengths
from ppl_logp.samplers.kernels.memory import Record, Vector
from ppl_logp.samplers.layout import POINTS

#: What a step gives in place of an energy, if the path must end before it.
IRREVERSIBLE = -1e300
# A tuned step on a normal target hardly ever errs by this much, so those pay nothing.
_TOLERANCE = 3.0
_MOST_PARTS = 64


def checked_step(
    chain: Record,
    start: Record,
    velocity: Vector,
    energy: float,
    end: Record,
    new_velocity: Vector,
    kick: float,
    drift: float,
) -> float:
    """As `leapfrog`, from a `start` with this `energy`. Infinity means that no step was short enough."""
    new_energy = leapfrog(chain, start, velocity, end, new_velocity, kick, drift)
    # No step is short enough for a wall, and none is refined while its length is still being sought.
    is_sought = chain.tuner.tunes_step and chain.tuner.searching
    chain.is_refined = _TOLERANCE < abs(new_energy - energy) < math.inf and chain.refines and not is_sought
    if not chain.is_refined:
        return new_energy
    step, parts = math.copysign(chain.output.stats[chain.output.written].step_size, drift), 1
    new_energy = math.inf
    while new_energy == math.inf and parts < _MOST_PARTS:
        parts *= 2
        new_energy = _in_parts(chain, start, velocity, energy, end, new_velocity, step, parts)
    if new_energy == math.inf:
        return new_energy
    spare = chain.points[POINTS - 1]
    back = leapfrog(chain, end, new_velocity, spare, chain.retraced, -kick, -drift)
    is_reversible = _TOLERANCE < abs(back - new_energy) < math.inf
    while is_reversible and parts > 2:
        parts //= 2
        back = _in_parts(chain, end, new_velocity, new_energy, spare, chain.retraced, -step, parts)
        is_reversible = back == math.inf
    return new_energy if is_reversible else IRREVERSIBLE


def _in_parts(
    chain: Record,
    start: Record,
    velocity: Vector,
    energy: float,
    end: Record,
    new_velocity: Vector,
    step: float,
    parts: int,
) -> float:
    """The energy at the end, or infinity if its range on the way passes the tolerance."""
    kick, drift = step_lengths(step / parts, chain.metric.frequency)
    lowest = highest = energy
    for _ in range(parts):
        energy = leapfrog(chain, start, velocity, end, new_velocity, kick, drift)
        start, velocity, lowest, highest = end, new_velocity, min(lowest, energy), max(highest, energy)
        if chain.stop or not (math.isfinite(energy) and highest - lowest <= _TOLERANCE):
            return math.inf
    return energy
