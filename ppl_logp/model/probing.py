"""Evaluating a likelihood at widely spread parameters, to learn what its formula does not declare."""

from collections.abc import Callable, Iterator

import numpy as np
import pytensor.tensor as pt

from ppl_logp.distributions import Distribution
from ppl_logp.graph.evaluation import Evaluator
from ppl_logp.graph.walk import among
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import value_shapes

__all__ = ["trial_densities"]

# On the unconstrained scale: near a usual start, far from it, and as far as 1 + exp(-x) stays clear of 1.
_REACHES = (0.7, 4.0, 16.0)


def trial_densities(
    registry: Registry, dist: Distribution, shape: tuple[int, ...]
) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """The log density as a function of a value of `shape`, at each of a dozen fixed points.

    The points come in opposite pairs, so that a linear predictor takes both signs.
    """
    value = pt.tensor(shape=shape, dtype="float64")
    outputs = registry.in_values([dist.logp(value)])
    shapes = {entry.value: lengths for entry, lengths in value_shapes(registry).items()}
    free = among(outputs, shapes)
    evaluate, rng = Evaluator([value, *free], outputs), np.random.default_rng(0)

    def at(point: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        def density(values: np.ndarray) -> np.ndarray:
            try:
                return evaluate(values, *point)[0]
            except (ArithmeticError, IndexError, ValueError):  # A user's code may refuse what it is given.
                return np.array(np.nan)

        return density

    for reach in _REACHES:
        for signs in ([1.0], [1.0, -1.0]):
            steps = [rng.uniform(0.5, 1, shapes[x]) * rng.choice(signs, shapes[x]) for x in free]
            for scale in (reach, -reach):
                # A discrete variable may be an index, so it stays at zero.
                pairs = zip(free, steps, strict=True)
                yield at([np.asarray(scale * step * (x.dtype == "float64"), x.dtype) for x, step in pairs])
