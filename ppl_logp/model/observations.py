"""The checks of observed values: each must have a finite density, whatever the parameters.

What a formula does not declare is learned by evaluating it at widely spread parameters.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pytensor.tensor as pt

from ppl_logp.distributions import Distribution, RandomWalk
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.inputs import as_float
from ppl_logp.graph.evaluation import Evaluator
from ppl_logp.graph.walk import among, conjuncts
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import start_values

# Far above the rounding of data near 1, and below the slack of a check that probabilities sum to 1.
_NUDGE = 1e-10
# Distances from the start, on the unconstrained scale. At the furthest, 1 + exp(-x) still differs from 1.
NEAR = (0.7,)
_NEAR_AND_FAR = (0.7, 4.0, 16.0)


def find_bad_observations(
    registry: Registry, dist: Distribution, values: np.ndarray, label: str, noun: str = "observation"
) -> str | None:
    """What is wrong with values that no parameters could explain, or that some explain infinitely well."""

    def fault(offending: np.ndarray, wanted: str) -> str:
        rows = describe_rows(offending, values if offending.shape == values.shape else None)
        return f"each {noun} of {label} must be {wanted}, but is not at {rows}"

    if (offending := np.isinf(values)).any():
        return fault(offending, "finite")
    present = ~np.isnan(values)
    if dist.is_discrete and values.dtype.kind == "f" and (offending := values > np.floor(values)).any():
        return fault(offending, "a whole number")
    complete = present.all(axis=dist.event_axes_of_value)
    for test in conjuncts(dist.in_support(as_float(values, label))):
        inside = registry.analysis.fixed_values([test], label)
        if inside is not None and (offending := ~inside[0] & complete).any():
            return fault(offending, dist.support.description)
    if isinstance(dist, RandomWalk):
        series = np.moveaxis(values, -dist.event_ndim, 0).astype(np.float64)
        steps = "step" if values.ndim == dist.event_ndim else "step (with time as the first axis)"
        start = find_bad_observations(registry, dist.init_dist, series[0, ...], label, "first value")
        return start or find_bad_observations(
            registry, dist.innovation_dist, np.diff(series, axis=0), label, steps
        )
    if not dist.is_discrete and (offending := _singular(registry, dist, values)).any():
        edges = " or ".join(f"{edge:g}" for edge in dist.singular_points if edge in values) or "a tie"
        return fault(offending, f"other than {edges}, where the density can be infinite or is always zero")
    return None


def _singular(registry: Registry, dist: Distribution, values: np.ndarray) -> np.ndarray:
    """The values at which the density is never finite, or can be infinite, though it is finite beside them.

    A Gamma's zero is one: it would pin the chains to a shape of exactly 1. Only the density itself can tell
    whether a bound's mass or another component of a mixture explains such a value, so it is tried out.
    """
    points = dist.singular_points
    has_steps = bool(points) and any(isinstance(part, RandomWalk) for part in dist._nested())
    if not (suspect := np.isin(values, points) | has_steps).any():
        return suspect
    values = np.where(np.isnan(values), np.nanmean(values), values)
    event = values.shape[values.ndim - dist.event_ndim :]
    nudge = _NUDGE * suspect * np.arange(1, np.prod(event) + 1).reshape(event)  # Unequal, to part ties.
    is_infinite = is_finite = is_finite_beside = np.zeros((), bool)
    for density in trial_densities(registry, dist, values.shape):
        if (here := density(values)) is None:
            continue
        is_finite = is_finite | np.isfinite(here)
        for side in () if np.isfinite(here).all() else (1, -1, np.sign(0.5 - values)):
            if (beside := density(values + side * nudge)) is not None:
                is_finite_beside = is_finite_beside | np.isfinite(beside)
                is_infinite = is_infinite | (np.isfinite(beside) & ~(here < np.inf))
        if is_infinite.any():
            break
    offending = is_infinite if is_infinite.any() else is_finite_beside & ~is_finite
    if offending.shape != values.shape[: offending.ndim]:  # A user's terms need not follow the rows.
        offending = np.asarray(offending.any())
    return suspect & offending[..., *[None] * (values.ndim - offending.ndim)]


def trial_densities(
    registry: Registry, dist: Distribution, shape: tuple[int, ...], reaches: tuple[float, ...] = _NEAR_AND_FAR
) -> Iterator[Callable[[np.ndarray], np.ndarray | None]]:
    """The log density as a function of a value of `shape`, at four fixed points for each reach.

    The points come in opposite pairs, so that a linear predictor takes both signs. A function gives None
    where a user's code refuses what it is given.
    """
    value, rng = pt.tensor(shape=shape, dtype="float64"), np.random.default_rng(0)
    try:
        outputs, start = registry.in_values([dist.logp(value)]), start_values(registry, random_seed=0)
    except NotImplementedError:  # A model that only simulates needs neither a density nor a start.
        return
    free = among(outputs, start)
    evaluate = Evaluator([value, *free], outputs)

    def density(point: list[np.ndarray], values: np.ndarray) -> np.ndarray | None:
        try:
            return evaluate(values, *point)[0]
        except (ArithmeticError, IndexError, ValueError):
            return None

    for reach in reaches:
        for signs in ([1.0], [1.0, -1.0]):
            steps = {x: rng.uniform(0.5, 1, start[x].shape) * rng.choice(signs, start[x].shape) for x in free}
            for scale in (reach, -reach):
                point = [start[x] + scale * steps[x] if x.dtype == "float64" else start[x] for x in free]
                yield partial(density, point)
