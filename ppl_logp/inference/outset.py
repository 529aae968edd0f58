"""What tempering and SMC find out first: the coordinates, the basins, and how wide the prior is."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.hierarchy.groups import groups_of
from ppl_logp.inference.modes import (
    HEAVY,
    THOROUGH,
    Guesses,
    Search,
    notable_basins,
    search_anew,
    search_for_basins,
    start_in,
)
from ppl_logp.inference.space import Space, best_map, fixed_space
from ppl_logp.inference.starts import find_starts
from ppl_logp.problem import Problem
from ppl_logp.problem.scheme import Scheme
from ppl_logp.samplers import STATS, Chain, Settings
from ppl_logp.samplers.metric import Metric
from ppl_logp.samplers.normals import Normal
from ppl_logp.samplers.tempering import Outset

_PILOT_TUNE, _PILOT_DRAWS, _MOST_PILOTS = 150, 40, 4
# The sd that stands in for a flat prior, in a model of up to so many dimensions.
_VAGUE, _FEW = 10.0, 128


def learned_space(search: Search, start: np.ndarray) -> tuple[Space, np.ndarray] | None:
    """The best map, if it has numbers to learn, and the points of the short runs that they were learned from.

    There is one run in each heavy basin, or else one from the whole point `start`. They depend on no seed.
    """
    space, rng, runs = search.space, np.random.default_rng(0), list[np.ndarray]()
    if (best := best_map(space.scheme, space.threads)) is None or not best.n_numbers:
        return None
    settings = Settings(tune=_PILOT_TUNE, hierarchy=groups_of(space.scheme.moving, space.threads))
    for whole in [start_in(space, x, start, rng) for x in notable_basins(search, HEAVY)[:_MOST_PILOTS]] or [
        start
    ]:
        chain = Chain(space.plain, settings, space.moved_in(whole[None])[0], len(runs))
        runs.append(draws := np.empty((_PILOT_DRAWS, space.plain.ndim)))
        stats, done = np.empty(_PILOT_DRAWS, STATS), 0
        while done < _PILOT_DRAWS:  # In pieces, for Ctrl-C.
            done += chain.advance(draws[done:], stats[done:], 1 + int(1e8 / space.plain.cost))
    if (numbers := best.learn(points := np.vstack(runs), for_a_normal=True)) is None:
        return None
    learned = replace(space, map=best, numbers=numbers)
    return (learned, points) if learned.is_sound(learned.positions(points, rng)).all() else None


def outsets_for(
    problem: Problem,
    scheme: Scheme,
    guesses: Guesses,
    starts: Sequence[np.ndarray],
    reparameterize: bool,
    is_proper: bool,
) -> tuple[Space, list[Outset]]:
    """For tempered chains from these whole points."""
    rng = np.random.default_rng(0)
    # A chain's own start would make the map depend on the seeds.
    [first] = find_starts(problem, [0], jitter=False, scheme=scheme)
    search = search_for_basins(problem, fixed_space(scheme, reparameterize), guesses, THOROUGH)
    centre, known = (search.space.moved_in(x) for x in (problem.starts[0].point[None], guesses()))
    with single_threaded_blas(), np.errstate(all="ignore"):
        if reparameterize and (found := learned_space(search, first)):
            typical = found[1][::_PILOT_DRAWS]
            search = search_anew(found[0], typical[0], np.vstack([typical, known]), THOROUGH)
        space, heavy = search.space, notable_basins(search, HEAVY)
        wide, outsets = _wide_normal(space, centre[0], known), []
        for chain, start in enumerate(starts):
            if heavy and space.moved_in(problem.starts[chain % len(problem.starts)].is_loose[None]).all():
                start = start_in(space, heavy[chain % len(heavy)], start, rng)
            [position] = space.positions(space.moved_in(start[None]), rng)
            outsets.append(
                Outset(position, wide, search.basins, search.held, space.log_excess if is_proper else np.nan)
            )
    return space, outsets


def _wide_normal(space: Space, centre: np.ndarray, guesses: np.ndarray) -> Normal:
    """It covers nine prior draws in ten, and is standard where a map has made the posterior so."""
    rng, shape = np.random.default_rng(0), (max(len(guesses), 16), len(centre))
    vague = np.where(space.columns("real") & (len(centre) <= _FEW), _VAGUE, 1.5)
    points = np.resize(guesses, shape)
    points = np.where(np.isfinite(points), points, centre + vague * rng.standard_normal(shape))
    mean, scale, kept = np.zeros(space.target.ndim), np.ones(space.target.ndim), slice(space.n_kept)
    with suppress(Exception):
        low, high = np.nanquantile(space.positions(points, rng)[:, kept], [0.05, 0.95], axis=0)
        usable = high > low
        mean[kept], scale[kept] = np.where(usable, (low + high) / 2, 0), np.where(usable, (high - low) / 3, 1)
    return Normal(mean, Metric.diagonal(scale, 1.0))
