"""Several paths find the posterior's basins, in coordinates that are learned on the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_logp.inference.approximation.normal import Mixture, Normal
from ppl_logp.inference.approximation.paths import Climb, Judge, Scored, climb
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.samplers.layout import Array

# The model's own coordinates only have to bring a path near enough to learn a map.
_ROUGH_STEPS, _LONGEST_PATH = 40, 3000
_MOST_LESSONS, _LESSON_PAIRS = 6, 8
# A map is preferred to the model's own coordinates unless its ELBO is lower by this much.
_BENEFIT_OF_DOUBT = 3.0
_LEAST_WEIGHT = 1e-3
_LARGEST_DENSE = 2000


class Found(NamedTuple):
    """The heaviest normal comes first. A `rival` lies in a separate basin, and has real mass too."""

    space: FitSpace
    mixture: Mixture
    elbo: float
    rival: Normal | None


@dataclass
class Search:
    """`notify` is told of each approximation on the way."""

    pairs: int
    rng: np.random.Generator
    notify: Callable[[FitSpace, Scored], None]

    def __call__(self, plain: FitSpace, starts: Array, uses_maps: bool) -> Found:
        """The `starts` are points of the model."""
        space, first, path = self._settled(plain, starts[0], uses_maps)
        others = space.positions(starts[1:], self.rng)
        found = self._basins(space, first, path, others)
        if (
            found[0] is not first
            and space.map
            and space.map.n_numbers
            and (better := self._learned(space, found[0], space.choice))
        ):
            means = space.points(np.array([x.normal.mean for x in found[1:]]), self.rng)
            space, first, path = better
            found = self._basins(space, first, path, space.positions(means, self.rng))
        return self._weighed(space, found)

    def _climb(self, space: FitSpace, start: Array) -> Climb | None:
        return climb(space, start, _LONGEST_PATH, self.rng)

    def _best_of(self, space: FitSpace, path: Climb) -> Scored:
        judge = Judge(space, self.pairs, self.rng)
        # A long path shows an uneven curvature, and has cost about as much as probing all of it does.
        return judge.polished(judge.best_along(path), space.ndim <= min(2 * path.steps, _LARGEST_DENSE))

    def _settled(self, plain: FitSpace, start: Array, uses_maps: bool) -> tuple[FitSpace, Scored, Climb]:
        """The first path, in the most thorough map that works."""
        rough = None
        for choice, source in enumerate(plain.maps if uses_maps else ()):
            if not source.n_numbers:
                found = self._followed(plain.learned(choice, start[None]), start)
            else:
                if rough is None:
                    path = climb(plain, start, _ROUGH_STEPS, self.rng)
                    assert path is not None
                    rough = Judge(plain, self.pairs, self.rng).best_along(path)
                    self.notify(plain, rough)
                found = self._learned(plain, rough, choice)
            if found and (rough is None or found[1].elbo > rough.elbo - _BENEFIT_OF_DOUBT):
                return found
        path = self._climb(plain, start)
        assert path is not None
        self.notify(plain, best := self._best_of(plain, path))
        return plain, best, path

    def _followed(self, space: FitSpace | None, point: Array) -> tuple[FitSpace, Scored, Climb] | None:
        if space is None or (path := self._climb(space, space.positions(point[None], self.rng)[0])) is None:
            return None
        best = self._best_of(space, path)
        if not (np.isfinite(best.elbo) and space.is_sound(best.normal.mean[None])[0]):
            return None
        self.notify(space, best)
        return space, best, path

    def _learned(
        self, space: FitSpace, known: Scored, choice: int | None
    ) -> tuple[FitSpace, Scored, Climb] | None:
        """The map's stand-in is fitted to draws of the approximation, and that in the new map, in turn."""
        assert choice is not None
        best = None
        for _ in range(_MOST_LESSONS):
            normal = known.normal
            offsets = normal.colour(self.rng.standard_normal((_LESSON_PAIRS, space.ndim)))
            positions = normal.mean + np.vstack([offsets, -offsets[::-1], np.zeros(space.ndim)])
            *points, centre = space.points(positions, self.rng)
            if (new := self._followed(space.learned(choice, np.array(points)), centre)) is None:
                break
            gain = new[1].elbo - best[1].elbo if best else np.inf
            best = new if gain > 0 else best
            if gain < 0.5 + 0.005 * space.ndim:
                break
            space, known, _ = new
        return best

    def _basins(self, space: FitSpace, first: Scored, path: Climb, starts: Array) -> list[Scored]:
        """The best comes first. A path that ends where another did adds nothing."""
        found, ends = [first], [path.end.mean]
        for start in starts:
            if (other := self._climb(space, start)) is None:
                continue
            gaps = (x.normal.whiten(other.end.mean - end) for x, end in zip(found, ends, strict=True))
            if not any(gap @ gap < 1 for gap in gaps):
                found.append(self._best_of(space, other))
                ends.append(other.end.mean)
                self.notify(space, max(found, key=lambda x: x.elbo))
        return sorted(found, key=lambda x: -x.elbo)

    def _weighed(self, space: FitSpace, found: Sequence[Scored]) -> Found:
        """By each normal's ELBO, less what it shares with the others."""
        if len(found := [found[0], *(x for x in found[1:] if np.isfinite(x.elbo))]) == 1:
            return Found(space, Mixture.of(found[0].normal), found[0].elbo, None)
        standard, logs = self.rng.standard_normal((self.pairs, space.ndim)), []
        for normal, elbo in found:
            draws = normal.mean + normal.colour(standard)
            shared = np.logaddexp.reduce([x.normal.logp(draws) for x in found]) - normal.logp(draws)
            logs.append(elbo - shared.mean())
        total = np.logaddexp.reduce(logs)
        weights = np.exp(np.array(logs) - total)
        kept = [k for k in np.argsort(-weights) if weights[k] > _LEAST_WEIGHT]
        mixture = Mixture(tuple(found[k].normal for k in kept), weights[kept] / weights[kept].sum())
        rivals = (
            x for x, weight in zip(mixture.parts[1:], mixture.weights[1:], strict=True) if weight > 0.05
        )
        return Found(
            space, mixture, total, next((x for x in rivals if _is_apart(space, mixture.parts[0], x)), None)
        )


def _is_apart(space: FitSpace, one: Normal, other: Normal) -> bool:
    """Whether a valley lies between them."""
    logps = space.logps(np.linspace(one.mean, other.mean, 9))
    return bool(logps.min() < min(logps[0], logps[-1]) - 1)
