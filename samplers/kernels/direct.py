"""A path of a few steps, which takes a tree's place where the target is nearly normal.

A third of a turn leaves a draw and its square both little like the last. A tree ends anywhere from a fifth
of a turn to a half, and near a half only the sign changes. If the end is refused, the path goes as far again,
which is as good a place. One uniform number judges both, so the rule is reversible (Campos and Sanz-Serna's
extra chance).

The next transition keeps a little of the velocity, which is reversed if both ends are refused (Horowitz). So
the draw after next is less like this one than two thirds of a turn would leave it.
"""

import math

from ppl_logp.samplers.kernels.integrator import note_energy_error
from ppl_logp.samplers.kernels.lanes import load, store, trailing_zeros
from ppl_logp.samplers.kernels.memory import Record, shift
from ppl_logp.samplers.kernels.random import fill_normal, uniform
from ppl_logp.samplers.kernels.refinement import IRREVERSIBLE, checked_step
from ppl_logp.samplers.layout import LANES

# At a third of a turn, a third would leave the draw after next uncorrelated. More would make it alike again.
PERSISTENCE = 0.25


def draw_momentum(chain: Record) -> None:
    """A standard normal one, with the share `persistence` of the one that the last transition carried."""
    momentum, kept = chain.momentum, chain.persistence
    fill_normal(chain.random, chain.ziggurat, momentum, chain.ndim)
    if kept != 0.0:
        renewed = math.sqrt(1.0 - kept * kept)
        for i in range(0, chain.stride, LANES):
            store(momentum, i, load(momentum, i) * renewed + load(chain.carried, i) * kept)


def direct_path(chain: Record, stats: Record, first_energy: float, kick: float, drift: float) -> int:
    """Return the index of the next point, or -1 if told to stop."""
    points, level = chain.points, uniform(chain.random)
    chosen = tip = chain.current
    velocity, energy, steps = chain.momentum, first_energy, 0
    stats.energy, stats.acceptance_rate, stats.index_in_trajectory = first_energy, 0.0, 0
    while chosen == chain.current and steps < 2 * chain.direct_steps:
        start, previous = points[tip], velocity
        tip = trailing_zeros(~(1 << chain.current | 1 << tip))
        velocity, steps = shift(chain.velocities, (steps & 1) * chain.stride), steps + 1
        energy = checked_step(chain, start, previous, energy, points[tip], velocity, kick, drift)
        if chain.stop:
            return -1
        if chain.is_refined and energy == IRREVERSIBLE:
            break
        note_energy_error(stats, energy - first_energy)
        if stats.diverging:
            break
        if steps == chain.direct_steps or steps == 2 * chain.direct_steps:
            chance = math.exp(min(first_energy - energy, 0.0))
            stats.acceptance_rate = max(stats.acceptance_rate, chance)
            if level < chance:
                chosen, stats.energy, stats.index_in_trajectory = tip, energy, steps
    last, sign = velocity, 1.0
    if chosen == chain.current:
        last, sign = chain.momentum, -1.0
    for i in range(0, chain.stride, LANES):
        store(chain.carried, i, load(last, i) * sign)
    stats.tree_depth, stats.reached_max_treedepth = 0, False
    while steps >> stats.tree_depth:  # That of the least tree with so many steps.
        stats.tree_depth += 1
    return chosen
