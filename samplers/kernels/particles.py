"""Moves of particles on a path: a ladder's scans, and a population's runs."""

import ctypes
import math

from ppl_logp.samplers.kernels.commands import STEP_JITTER, write_draw
from ppl_logp.samplers.kernels.hmc import hmc
from ppl_logp.samplers.kernels.integrator import mix, step_lengths
from ppl_logp.samplers.kernels.linear import multiply, squared_norm
from ppl_logp.samplers.kernels.memory import Record, Vector, copy, shift
from ppl_logp.samplers.kernels.nuts import nuts
from ppl_logp.samplers.kernels.path import (
    FROM_COLD,
    FROM_HOT,
    JUMPS,
    LANDED,
    LEG,
    LOG_REFERENCE,
    LOG_TARGET,
    MOVES,
    ORIGIN,
    REJECTED,
    SWAPS,
    blend,
    blend_slopes,
    draw_from,
    notes,
    pick_part,
    score,
    score_by_reference,
    weigh_parts,
)
from ppl_logp.samplers.kernels.random import fill_normal, uniform
from ppl_logp.samplers.kernels.tuning import LARGEST_TURN
from ppl_logp.samplers.layout import DIAGONAL, NativeMetric

#: What a call does: score the particles; scan the ladder, to tune or to draw; or run a population's chains.
SCORE, TUNE, DRAW, RUN = range(4)
_METRIC_WORDS = ctypes.sizeof(NativeMetric) // 8


def move_particles(path: Record, command: int) -> None:
    """Until `done` is `wanted`. Return early when told to stop, at the gradient limit, and after a NaN."""
    chain = path.chain
    while (
        path.done < path.wanted
        and chain.counts.gradients < chain.gradient_limit
        and not (chain.stop or chain.met_nan)
    ):
        if command == SCORE:
            score(path, 0, _particle(path, path.done))
            path.done += not chain.stop
        elif command == RUN:
            _extend_run(path)
        else:
            _scan(path, command)


def _particle(path: Record, index: int) -> Vector:
    return shift(path.particles, index * path.width)


def _extend_run(path: Record) -> None:
    """The first particle of each run is its ancestor. Each later one moves on from the one before."""
    particle, output = _particle(path, path.done), path.chain.output
    if path.done // path.run_length * path.run_length < path.done:
        copy(_particle(path, path.done - 1), particle, path.width)
    output.written = path.done
    for _ in range(path.repeats):
        if not _move(path, path.rungs[0], particle):
            return
    path.done += 1


def _scan(path: Record, command: int) -> None:
    """Move each rung's particle, the target's last, and then offer swaps to every second pair in turn."""
    chain, centre, before = path.chain, path.centre, path.chain.counts.gradients
    is_moved = _move(path, path.rungs[path.rung], _particle(path, path.rung))
    chain.counts.steps += chain.counts.gradients - before
    if not is_moved:
        return
    if path.rung == centre:
        _keep(path, command)
        for pair in range(path.scans & 1, path.n_rungs - 1, 2):
            _offer_swap(path, pair)
        _count_trips(path)
        path.scans, path.done = path.scans + 1, path.done + 1
    path.rung = path.rung + 1 if path.rung + 1 < path.n_rungs else 0


def _keep(path: Record, command: int) -> None:
    chain, particle = path.chain, _particle(path, path.centre)
    if command == TUNE:
        copy(particle, shift(path.kept, path.done * path.width), path.width)
        chain.counts.transitions, chain.counts.steps = chain.counts.transitions + 1, 0
        return
    stats, point = chain.output.stats[chain.output.written], chain.points[0]
    copy(particle, point.position, chain.stride)
    stats.lp, chain.counts.diverged = notes(path, particle)[LOG_TARGET], stats.diverging
    write_draw(chain, stats, point)


def _log_ratio(path: Record, leg: int, particle: Vector) -> float:
    own = notes(path, particle)
    if own[LEG] != float(leg):
        score_by_reference(path, leg, particle)
    return own[LOG_TARGET] - own[LOG_REFERENCE]


def _log_sum(a: float, b: float) -> float:
    return a if b == -math.inf else max(a, b) + math.log(1.0 + math.exp(-abs(a - b)))


def _offer_swap(path: Record, pair: int) -> None:
    hot, cold = (pair, pair + 1) if pair < path.centre else (pair + 1, pair)
    leg, gap, tallies = (
        path.rungs[hot].leg,
        path.rungs[cold].beta - path.rungs[hot].beta,
        path.rungs[pair].tallies,
    )
    rising, falling = _particle(path, hot), _particle(path, cold)
    up, down = gap * _log_ratio(path, leg, rising), gap * _log_ratio(path, leg, falling)
    # Both rungs' weights for the density halfway between them give the ratio of their integrals.
    tallies[FROM_HOT] = _log_sum(tallies[FROM_HOT], 0.5 * up)
    tallies[FROM_COLD] = _log_sum(tallies[FROM_COLD], -0.5 * down)
    if not up > -math.inf:  # No ladder could cure a draw from outside the support.
        return
    chance = math.exp(min(up - down, 0.0))
    tallies[SWAPS], tallies[REJECTED] = tallies[SWAPS] + 1.0, tallies[REJECTED] + 1.0 - chance
    if uniform(path.chain.random) < chance:
        copy(rising, path.moving, path.width)
        copy(falling, rising, path.width)
        copy(path.moving, falling, path.width)


def _count_trips(path: Record) -> None:
    """A particle's origin is 1 or 2 after it leaves that leg's reference, and minus that after the target."""
    at_target = notes(path, _particle(path, path.centre))
    at_target[ORIGIN] = -abs(at_target[ORIGIN])
    for leg in range(2):
        at_end = notes(path, _particle(path, leg * (path.n_rungs - 1)))
        if at_end[ORIGIN] < 0.0:
            path.trips[int(-at_end[ORIGIN]) - 1] += 1.0
        at_end[ORIGIN] = leg + 1.0


def _move(path: Record, rung: Record, particle: Vector) -> bool:
    """If told to stop, it leaves no trace and returns False."""
    chain, random, moving = path.chain, path.chain.random, path.moving
    before = random.a, random.b, random.c, random.counter, chain.counts.gradients
    copy(particle, moving, path.width)
    part, jumps, chance = -1, False, 0.0
    if rung.beta == 0.0:
        draw_from(path, path.references[rung.leg], moving)
        score(path, rung.leg, moving)
        chain.counts.gradients += 1
    else:
        _log_ratio(path, rung.leg, moving)
        if uniform(random) < rung.glide_chance:
            part = _glide(path, rung, moving)
        jumps = uniform(random) < rung.jump_chance
        if jumps:
            chance = _jump(path, rung, moving)
    if chain.stop:
        random.a, random.b, random.c, random.counter, chain.counts.gradients = before
        return False
    copy(moving, particle, 3 * chain.stride + ORIGIN)
    rung.tallies[JUMPS], rung.tallies[LANDED] = rung.tallies[JUMPS] + jumps, rung.tallies[LANDED] + chance
    if part >= 0 and path.gain > 0.0:
        _tune_step(path, rung, part)
    return True


def _tune_step(path: Record, rung: Record, part: int) -> None:
    rung.tallies[MOVES] += 1.0
    error = path.chain.output.stats[path.chain.output.written].acceptance_rate - rung.target_accept
    gain = path.gain / (1.0 + 0.2 * rung.tallies[MOVES] / rung.guide.n_parts)
    step = rung.steps[part] * math.exp(max(gain, 0.05 * path.gain) * error)
    rung.steps[part] = min(max(step, 1e-12), LARGEST_TURN / max(rung.guide.parts[part].metric.frequency, 1.0))


def _glide(path: Record, rung: Record, particle: Vector) -> int:
    """A transition in the metric of a part, which is picked by its share of the guide at the particle.

    The transition is reversible, so the ratio of that share after and before corrects for the choice.
    """
    chain, guide, part, share = path.chain, rung.guide, 0, 1.0
    if guide.n_parts > 1:
        weigh_parts(path, guide, particle)
        part = pick_part(path, guide)
        share = path.terms[part]
    copy(guide.parts[part].metric, chain.metric, _METRIC_WORDS)
    point, stats, metric = chain.points[0], chain.output.stats[chain.output.written], chain.metric
    chain.current, chain.max_depth, point.potential = 0, rung.max_depth, -blend(path, rung.beta, particle)
    copy(particle, point.position, chain.stride)
    blend_slopes(path, rung.beta, particle, point.slope)
    multiply(
        point.slope, metric.scale, point.force if metric.kind == DIAGONAL else chain.scaled, chain.stride
    )
    if metric.kind != DIAGONAL:
        mix(metric, chain.scaled, point.force, chain.stride)

    stats.step_size = rung.steps[part] * (1.0 + STEP_JITTER * (2.0 * uniform(chain.random) - 1.0))
    stats.step_size_bar, stats.diverging, stats.max_energy_error = rung.steps[part], False, 0.0
    kick, drift = step_lengths(stats.step_size, metric.frequency)
    fill_normal(chain.random, chain.ziggurat, chain.momentum, chain.ndim)
    energy = point.potential + 0.5 * squared_norm(chain.momentum, chain.stride)
    chosen = (
        nuts(chain, stats, energy, kick, drift) if chain.uses_nuts else hmc(chain, stats, energy, kick, drift)
    )
    stats.energy_error = stats.energy - energy
    if chosen > 0:
        end = shift(path.trials, chosen * path.width)
        if guide.n_parts > 1:
            weigh_parts(path, guide, end)
        if guide.n_parts == 1 or uniform(chain.random) * share < path.terms[part]:
            copy(end, particle, path.width)
    return part


def _jump(path: Record, rung: Record, particle: Vector) -> float:
    """Propose a draw of the guide, and return the chance that it had."""
    proposed = path.proposed
    draw_from(path, rung.guide, proposed)
    score(path, rung.leg, proposed)
    path.chain.counts.gradients += 1
    gain = blend(path, rung.beta, proposed) - weigh_parts(path, rung.guide, proposed)
    gain -= blend(path, rung.beta, particle) - weigh_parts(path, rung.guide, particle)
    chance = 0.0 if math.isnan(gain) else math.exp(min(gain, 0.0))
    if uniform(path.chain.random) < chance:
        copy(proposed, particle, path.width)
    return chance
