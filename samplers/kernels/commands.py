"""What Python can ask of the kernels."""

from ppl_logp.samplers.kernels.descent import descend
from ppl_logp.samplers.kernels.direct import PERSISTENCE, direct_path, draw_momentum
from ppl_logp.samplers.kernels.hmc import hmc
from ppl_logp.samplers.kernels.integrator import evaluate, step_lengths
from ppl_logp.samplers.kernels.linear import squared_norm
from ppl_logp.samplers.kernels.memory import Record, call_target, copy, shift
from ppl_logp.samplers.kernels.nuts import nuts
from ppl_logp.samplers.kernels.others import call_with_noise, draw_back, update_held
from ppl_logp.samplers.kernels.random import uniform
from ppl_logp.samplers.kernels.tuning import tune_scale, tune_step
from ppl_logp.samplers.layout import REFRESH, TRANSITIONS

STEP_JITTER = 0.1  # One fixed step can resonate with a period of the target.


def obey(chain: Record, command: int) -> None:
    if command == TRANSITIONS:
        run_transitions(chain)
    elif command == REFRESH:
        chain.persistence = 0.0
        evaluate(chain, chain.points[chain.current])
    else:
        apply_to_rows(chain)


def run_transitions(chain: Record) -> None:
    """Fill the output. Return early when told to stop, at the gradient limit, and after any NaN density."""
    output, counts, tuner, random = chain.output, chain.counts, chain.tuner, chain.random
    while output.written < output.wanted and counts.gradients < chain.gradient_limit and not chain.met_nan:
        gradients = counts.gradients
        before = random.a, random.b, random.c, random.counter, gradients
        stats = output.stats[output.written]
        is_direct = chain.direct_steps > 0 and counts.transitions & (chain.tree_every - 1) != 0
        step = 2.0 * tuner.step if is_direct and chain.direct_steps == 1 else tuner.step
        stats.step_size = step * (1.0 + STEP_JITTER * (2.0 * uniform(random) - 1.0))
        stats.step_size_bar, stats.diverging, stats.max_energy_error = tuner.step, False, 0.0
        kick, drift = step_lengths(stats.step_size, chain.metric.frequency)
        draw_momentum(chain)
        energy = chain.points[chain.current].potential + 0.5 * squared_norm(chain.momentum, chain.stride)
        descending = tuner.descending
        if descending:
            chosen = descend(chain, kick, drift)
        elif is_direct:
            chosen = direct_path(chain, stats, energy, kick, drift)
        elif chain.uses_nuts:
            chosen = nuts(chain, stats, energy, kick, drift)
        else:
            chosen = hmc(chain, stats, energy, kick, drift)
        chain.others.may_stop = not descending
        if chosen < 0 or (chain.others.n_held > 0 and not update_held(chain, chain.points[chosen])):
            # The transition is taken again later, so that stopping leaves no trace in the draws.
            random.a, random.b, random.c, random.counter, counts.gradients = before
            return
        moved, chain.current, point = chosen != chain.current, chosen, chain.points[chosen]
        chain.persistence = PERSISTENCE if is_direct else 0.0
        stats.lp, stats.energy_error = -point.potential, stats.energy - energy
        if tuner.tunes_step and not descending:
            tune_step(tuner, stats.acceptance_rate)
        if tuner.tunes_scale and moved and not descending:
            tune_scale(chain, point)
        counts.repeated += 1
        counts.steps += counts.gradients - gradients
        counts.diverged += stats.diverging
        if counts.repeated >= counts.repeats:
            write_draw(chain, stats, point)


def write_draw(chain: Record, stats: Record, point: Record) -> None:
    output, counts = chain.output, chain.counts
    row = output.written // output.thinning * chain.ndim
    if output.keeps_gradients:
        copy(point.position, shift(output.positions, row), chain.ndim)
        copy(point.slope, shift(output.gradients, row), chain.ndim)
        n_held = chain.others.n_held
        copy(chain.others.held, shift(output.held, output.written // output.thinning * n_held), n_held)
    elif chain.others.complete.address != 0:
        complete, stats.lp = chain.others.complete, stats.lp - draw_back(chain, point)
        stats.lp += call_with_noise(
            chain, complete, shift(output.positions, output.written * complete.n_written)
        )
    elif chain.forward.address == 0:
        copy(point.position, shift(output.positions, row), chain.ndim)
    else:
        stats.lp -= draw_back(chain, point)
        copy(chain.drawn, shift(output.positions, output.written * chain.n_drawn), chain.n_drawn)
    stats.n_steps, stats.diverging = counts.steps, counts.diverged > 0
    counts.repeated = counts.steps = counts.diverged = 0
    output.written += 1
    counts.transitions += 1
    counts.divergences += stats.diverging
    stats.divergences = counts.divergences


def apply_to_rows(chain: Record) -> None:
    """Call a function on each row of the output's positions. It fills a row of gradients, and a value."""
    output, function = chain.output, chain.applied
    while output.written < output.wanted and not chain.stop:
        if output.has_held:
            copy(
                shift(output.held, output.written * chain.others.n_held),
                chain.others.held,
                chain.others.n_held,
            )
        read = shift(output.positions, output.written * function.n_read)
        written = shift(output.gradients, output.written * function.n_written)
        output.values[output.written] = call_target(function.address, read, written, function.workspace)
        output.written += 1
