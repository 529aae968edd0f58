"""Where each chain starts."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache, partial
from typing import Any

import numpy as np

from ppl_logp.messages import SamplingError, list_names
from ppl_logp.problem import JointDensity, Problem, Start
from ppl_logp.problem.scheme import Scheme, scheme_of
from ppl_logp.samplers import Target
from ppl_logp.samplers.optimizer import Optimizer

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]

# Half-widths of the jitter. Narrow ones suit a badly scaled model, and wide ones a start outside the support.
_NARROW = (1.0,) * 10 + (0.3, 0.1, 1e-2, 1e-4, 0.0)
_WIDE = (2.0,) * 20 + (4.0,) * 20
# The search for the support gives up after a few seconds' worth of cycles. They are counted, so that the
# outcome does not depend on the machine: roughly so many for each event, and for each factor in Python.
_SEARCH_CYCLES, _EVENT_CYCLES, _FACTOR_CYCLES = 1e10, 30, 3e4
_CLIMBING_GRADIENTS = 100


class StartError(SamplingError):
    """No point with a finite log density and gradient was found around `point`."""

    point: np.ndarray


def find_starts(
    problem: Problem, seeds: Sequence[Any], jitter: bool = True, scheme: Scheme | None = None
) -> list[np.ndarray]:
    """For each seed, a point near the Problem's start at which the density and its gradient are finite."""
    evaluate = scheme or scheme_of(problem.density)
    moved_inside = cache(partial(_moved_inside, problem, evaluate.function.cost))
    climbed = cache(partial(_climbed, problem))

    def candidates(start: Start, seed: Any) -> Iterator[np.ndarray]:
        rng, first = deepcopy(start.rng) or np.random.default_rng(seed), () if jitter else (0.0,)

        def near(centre: np.ndarray, width: float) -> np.ndarray:
            return evaluate.settled(
                centre + start.is_loose * rng.uniform(-width, width, len(centre)), rng, width
            )

        yield from (near(start.point, width) for width in first + _NARROW + _WIDE)
        yield from (near(moved_inside(start), width) for width in first + _NARROW)
        yield from (near(climbed(start), width) for width in first + _NARROW)

    def find(start: Start, seed: Any) -> np.ndarray:
        for point in candidates(start, seed):
            logp, gradient = evaluate(point)
            if np.isfinite(logp) and np.isfinite(gradient).all():
                return point
        if evaluate.marginal and (counts := evaluate.marginal.too_wide(*evaluate.divided(start.point))):
            raise SamplingError(
                f"no start was found, since the sum over {list_names(counts)} would take too many values. "
                "Pass marginalize=False to sample(), or write so large a count as a continuous variable"
            )
        error = StartError("no start was found with a finite log density and gradient")
        error.point = start.point
        raise error

    return list(map(find, itertools.cycle(problem.starts), seeds))


def _climbed(problem: Problem, start: Start) -> np.ndarray:
    """Uphill in the factors that are finite. Another may only overflow so far from the data's scale."""
    density = problem.density
    with suppress(Exception):
        finite = tuple(x for x, logp in density.factor_values(start.point).items() if np.isfinite(logp).all())
        if any(x.role == "likelihood" for x in finite) and len(finite) < len(density.factors):
            f = JointDensity(density.free, finite).value_and_grad()
            most = int(min(_CLIMBING_GRADIENTS, _SEARCH_CYCLES / f.cost))
            optimizer = Optimizer(Target(f.ndim, f.address, f.new_workspace, f.cost))
            return optimizer.climb(start.point, variances=1.0 * start.is_loose, max_gradients=most).position
    return start.point


def _moved_inside(problem: Problem, gradient_cost: float, start: Start) -> np.ndarray:
    """A point with fewer impossible events, for supports that depend on a variable, as `Uniform(0, t)` does.

    There the gradient says nothing. So each variable in turn, and then each coordinate, tries every order
    of magnitude and the range of the data, and keeps the nearest value that leaves the fewest such events.
    """
    density, best = problem.density, start.point
    cost = sum(_FACTOR_CYCLES + _EVENT_CYCLES * x.size for x in density.factor_values(best).values())
    budget = _SEARCH_CYCLES / (cost + gradient_cost)
    steps = np.outer(2.0 ** np.arange(-1, 64), [1, -1]).ravel()
    seen = [1.0 * x.values[np.isfinite(x.values)] for x in problem.data if x.group == "observed_data"]
    marks = [x.min() + share * np.ptp(x) for x in seen if x.size for share in (0.5, 0, 1)]
    marks += [np.log(mark) for mark in marks if mark > 0]

    def impossible(q: np.ndarray) -> float:
        with suppress(Exception):  # An index or a user's Op may refuse a point so far out.
            return sum(int((~np.isfinite(x)).sum()) for x in density.factor_values(q).values())
        return np.inf

    places = [*density.columns.values(), *(slice(k, k + 1) for k in range(density.ndim))]
    fewest, before = impossible(best), np.inf
    while fewest < before:
        before = fewest
        for at in filter(lambda at: start.is_loose[at].all(), places):
            q = best.copy()
            for value in (*(best[at] + step for step in steps), *marks):
                if not fewest or (budget := budget - 1) < 0:
                    return best
                q[at] = value
                if (count := impossible(q)) < fewest:
                    best, fewest = q.copy(), count
    return best
