"""Evaluating a likelihood at widely spread parameters, to learn what its formula does not declare."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pytensor.tensor as pt

from ppl_logp.distributions import Distribution
from ppl_logp.graph.evaluation import Evaluator
from ppl_logp.graph.walk import among
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import start_values

__all__ = ["NEAR", "trial_densities"]

# Distances from the start, on the unconstrained scale. At the furthest, 1 + exp(-x) still differs from 1.
NEAR = (0.7,)
_NEAR_AND_FAR = (0.7, 4.0, 16.0)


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
