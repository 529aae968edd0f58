"""Hamiltonian Monte Carlo with a Metropolis test at the end of the path."""

import math

from ppl_logp.samplers.kernels.integrator import leapfrog, note_energy_error
from ppl_logp.samplers.kernels.memory import Record
from ppl_logp.samplers.kernels.random import uniform

# A path of one fixed length can match a period of the target, and then goes nowhere.
_PATH_JITTER = 0.25


def hmc(chain: Record, stats: Record, first_energy: float, kick: float, drift: float) -> int:
    """Propose the end of one path, and return the index of the next point, or -1 if told to stop."""
    length = chain.path_length * (1.0 + _PATH_JITTER * (2.0 * uniform(chain.random) - 1.0))
    wanted = max(1, int(min(length / stats.step_size + 0.5, float(chain.max_steps))))
    proposal = 1 if chain.current == 0 else 0
    start, end, velocity = chain.points[chain.current], chain.points[proposal], chain.momentum
    energy, steps = first_energy, 0
    while steps < wanted and not stats.diverging:
        energy = leapfrog(chain, start, velocity, end, chain.velocities, kick, drift)
        if chain.stop:
            return -1
        start, velocity, steps = end, chain.velocities, steps + 1
        note_energy_error(stats, energy - first_energy)
    stats.acceptance_rate = 0.0 if stats.diverging else math.exp(min(first_energy - energy, 0.0))
    stats.tree_depth, stats.reached_max_treedepth = 0, False
    accepted = uniform(chain.random) < stats.acceptance_rate
    stats.energy = energy if accepted else first_energy
    stats.index_in_trajectory = steps if accepted else 0
    return proposal if accepted else chain.current
