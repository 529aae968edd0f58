"""A stand-in for data in minibatches: some of the rows, scaled up, and tilted by all of them.

The tilt is linear, and makes the gradient exact at an anchor, which moves to the mean. What is left is the
sampling error of the curvature. That is measured against all rows, and more are taken until it is small.
"""

import math
from collections.abc import Callable

import numpy as np
import pytensor
import pytensor.tensor as pt

from ppl_logp.graph.walk import substitute
from ppl_logp.hierarchy.groups import groups_of
from ppl_logp.inference.approximation.normal import Normal
from ppl_logp.inference.approximation.search import Found, Search
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.problem import Factor, JointDensity, Problem
from ppl_logp.problem.snapshot import with_graphs
from ppl_logp.samplers.layout import Array

_FEWEST_ROWS, _ROWS_FOR_EACH = 2**13, 1000
# A subsample must be this many times cheaper than all rows, and these must cost so many operations.
_LEAST_SAVING, _LEAST_COST = 3, 1e5
_MOST_ANCHORS, _CHECKED_PAIRS = 8, 4
# Errors in the whitened gradient: at the mean, and a typical draw away from it. An sd errs by half that.
_MEAN_ERROR, _CURVATURE_ERROR = 0.01, 0.04


def subsampled(
    whole: FitSpace, starts_in: Callable[[FitSpace], Array], search: Search, uses_maps: bool
) -> Found | None:
    """The search's result on a stand-in that holds. None if all rows have to be read anyway."""
    problem, rows = whole.problem, max(_FEWEST_ROWS, _ROWS_FOR_EACH * whole.ndim)
    # A linear tilt would bend the curved ridge of a non-centred group, and labels are tied to their rows.
    groups = groups_of(whole.scheme.moving, 1) if uses_maps else ()
    if whole.scheme.marginal or whole.target.cost < _LEAST_COST or not all(x.centred for x in groups):
        return None
    while _LEAST_SAVING * rows <= max(batch.length for batch in problem.batches):
        part = FitSpace.of(_on_rows(problem, rows), whole.cores)
        try:
            if _LEAST_SAVING * part.target.cost > whole.target.cost:
                break
        except (IndexError, ValueError):  # The graph was written for these very rows, as it is around gaps.
            break
        starts = starts_in(part)
        if np.isfinite(part.logps(starts[:1])[0]) and (
            found := _anchored(whole, part, starts, search, uses_maps)
        ):
            return found
        rows *= 4
    return None


def _on_rows(problem: Problem, rows: int) -> Problem:
    counts = {x.count: pytensor.shared(np.int64(min(max(rows, x.size), x.length))) for x in problem.batches}
    density = problem.density
    factors = with_graphs(density.factors, lambda graphs: substitute(graphs, counts))
    return problem.rebuilt(density=JointDensity(density.free, factors, density.summation))


def _tilted(part: FitSpace, anchor: Array, level: float, slope: Array) -> FitSpace:
    density = part.problem.density
    flat = pt.concatenate([pt.reshape(x.value, (math.prod(x.value_shape),)) for x in density.free])
    tilt = (
        pytensor.shared(np.float64(level)) + (pytensor.shared(slope) * (flat - pytensor.shared(anchor))).sum()
    )
    factors = (*density.factors, Factor("the rows that were left out", tilt, "potential"))
    tilted = part.problem.rebuilt(density=JointDensity(density.free, factors, density.summation))
    return FitSpace.of(tilted, part.cores)


def _anchored(
    whole: FitSpace, part: FitSpace, starts: Array, search: Search, uses_maps: bool
) -> Found | None:
    found, before = search(part, starts, uses_maps), np.inf
    if len(found.mixture.parts) > 1:  # One tilt cannot serve two modes.
        return None
    for _ in range(_MOST_ANCHORS):
        normal, tilted = _in_model(found, search.rng), found.space.unmapped
        exact, plain, present = (x.optimizer.at_rows(normal.mean[None]) for x in (whole, part, tilted))
        if not np.isfinite(exact[0][0]):  # A row that was left out forbids the mean, which no slope shows.
            break
        error = np.abs(normal.pull(exact[1] - present[1])).max()
        if error < _MEAN_ERROR:
            offsets = normal.colour(search.rng.standard_normal((_CHECKED_PAIRS, whole.ndim)))
            misses = normal.pull(
                whole.around(normal.mean, offsets)[2] - tilted.around(normal.mean, offsets)[2]
            )
            return found if np.sqrt(np.square(misses).mean(axis=0)).max() < _CURVATURE_ERROR else None
        if not error < 0.5 * before:
            break
        space = _tilted(part, normal.mean, (exact[0] - plain[0])[0], (exact[1] - plain[1])[0])
        found, before = search(space, normal.mean[None], uses_maps), error
    return None


def _in_model(found: Found, rng: np.random.Generator) -> Normal:
    """The best normal, or under a map, one with the moments of its draws."""
    if found.space.choice is None:
        return found.mixture.parts[0]
    points = found.space.points(found.mixture.draw(rng, 1000 + 10 * found.space.plain.ndim)[0], rng)
    normal = Normal.diagonal(points.mean(axis=0), points.std(axis=0))
    return normal.times(np.linalg.qr(normal.whiten(points - normal.mean), "r").T / len(points) ** 0.5)
