"""What Python can ask of the kernels."""

import math

from ppl_logp.samplers.kernels.centring import from_target
from ppl_logp.samplers.kernels.descent import descend
from ppl_logp.samplers.kernels.hmc import hmc
from ppl_logp.samplers.kernels.integrator import evaluate, step_lengths
from ppl_logp.samplers.kernels.linear import squared_norm
from ppl_logp.samplers.kernels.memory import Record, copy, shift
from ppl_logp.samplers.kernels.nuts import nuts
from ppl_logp.samplers.kernels.random import fill_normal, uniform
from ppl_logp.samplers.kernels.tuning import tune_scale, tune_step
from ppl_logp.samplers.layout import PULL_BACK, REFRESH, TRANSITIONS

_STEP_JITTER = 0.1  # One fixed step can resonate with a period of the target.


def obey(chain: Record, command: int) -> None:
    chain.knows_gradients = command == PULL_BACK
    if command == TRANSITIONS:
        run_transitions(chain)
    elif command == REFRESH:
        evaluate(chain, chain.points[chain.current])
    else:
        compute_slopes(chain)


def run_transitions(chain: Record) -> None:
    """Fill the output. Return early when told to stop, at the gradient limit, and after any NaN density."""
    output, counts, tuner, random = chain.output, chain.counts, chain.tuner, chain.random
    while output.written < output.wanted and counts.gradients < chain.gradient_limit and not chain.met_nan:
        before = random.a, random.b, random.c, random.counter, counts.gradients
        stats = output.stats[output.written]
        stats.step_size = tuner.step * (1.0 + _STEP_JITTER * (2.0 * uniform(random) - 1.0))
        stats.step_size_bar, stats.diverging, stats.max_energy_error = tuner.step, False, 0.0
        kick, drift = step_lengths(stats.step_size, chain.metric.frequency)
        fill_normal(random, chain.ziggurat, chain.momentum, chain.ndim)
        energy = chain.points[chain.current].potential + 0.5 * squared_norm(chain.momentum, chain.stride)
        descending = tuner.descending
        if descending:
            chosen = descend(chain, stats, kick, drift)
        elif chain.uses_nuts:
            chosen = nuts(chain, stats, energy, kick, drift)
        else:
            chosen = hmc(chain, stats, energy, kick, drift)
        if chosen < 0:
            # The transition is taken again later, so that stopping leaves no trace in the draws.
            random.a, random.b, random.c, random.counter, counts.gradients = before
            return
        moved, chain.current, point = chosen != chain.current, chosen, chain.points[chosen]
        stats.lp, stats.energy_error = point.logp, stats.energy - energy
        if tuner.tunes_step and not descending:
            tune_step(tuner, stats.acceptance_rate)
        if tuner.tunes_scale and moved and not descending:
            tune_scale(chain, point)
        row = output.written // output.thinning * chain.ndim
        copy(point.x, shift(output.positions, row), chain.ndim)
        if output.keeps_gradients:
            copy(point.gradient, shift(output.gradients, row), chain.ndim)
        output.written += 1
        counts.transitions += 1
        counts.divergences += stats.diverging
        stats.divergences = counts.divergences


def compute_slopes(chain: Record) -> None:
    """Write the slope at each of the output's positions into its gradients.

    When pulling back, the output holds the target's own points and gradients, and the map replaces both.
    """
    output, ndim, pulls_back = chain.output, chain.ndim, chain.knows_gradients
    point = chain.points[1 if chain.current == 0 else 0]
    while output.written < output.wanted and not chain.stop:
        position = shift(output.positions, output.written * ndim)
        gradient = shift(output.gradients, output.written * ndim)
        if pulls_back:
            copy(position, point.x, ndim)
            copy(gradient, point.gradient, ndim)
            from_target(chain.centring, point.x, position, ndim)
        copy(position, point.position, ndim)
        evaluate(chain, point)
        copy(point.slope, gradient, ndim)
        if not (pulls_back or math.isfinite(point.potential)):
            gradient[0] = math.nan
        output.written += 1
