"""A finished approximation: its draws, its moments and its verdict."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl_logp import results
from ppl_logp.blas import single_threaded_blas
from ppl_logp.inference.approximation.importance import resampled, smoothed
from ppl_logp.inference.approximation.normal import Mixture
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.inference.mcmc.posterior import Draws, draw_groups
from ppl_logp.inference.recorder import recorder_for
from ppl_logp.problem import Problem
from ppl_logp.problem.scheme import Scheme
from ppl_logp.progress.ticker import tracked
from ppl_logp.results.memory import allocate, block_rows, blocks
from ppl_logp.samplers.layout import Array

# A verdict or a moment takes draws for about so many operations, within these bounds.
_WORK, _VERDICT_DRAWS, _MOMENT_DRAWS = 2e7, (1000, 20_000), (4000, 40_000)
# Resampling picks from a pool of so many draws for each, and at least so many, if they fit in so many bytes.
_POOL_FOR_EACH, _LEAST_POOL, _POOL_BYTES = 4, 4000, 2**27


class Verdict(NamedTuple):
    """`outside` is the share of draws at which the model's density is zero."""

    pareto_k: float
    elbo: float
    outside: float


@dataclass(eq=False)
class Fitted:
    """With `resamples`, draws are picked by their importance from a larger pool."""

    space: FitSpace
    mixture: Mixture
    resamples: bool
    seed: np.random.SeedSequence
    verdict: Verdict | None = None

    def _weighed(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        positions, own = self.mixture.draw(rng, count)
        return positions, np.nan_to_num(self.space.logps(positions) - own, nan=-np.inf, neginf=-np.inf)

    def judged(self, show: bool) -> Verdict:
        if self.verdict is None:
            self.verdict = self._judge(show)
            self.resamples &= (
                self.verdict.pareto_k != 0 or self.verdict.outside > 0
            )  # Equal weights pick all.
            vars(self).pop("moments", None)
        return self.verdict

    @property
    def _share_inside(self) -> float:
        """Impossible draws are dropped, unless hardly any others come."""
        return 1 - self.verdict.outside if self.verdict and self.verdict.outside < 0.99 else 1.0

    def _judge(self, show: bool) -> Verdict:
        rng, space = np.random.default_rng(self.seed), self.space
        count = space.affordable(_WORK, *_VERDICT_DRAWS)
        parts = tracked(blocks(count, space.ndim, int(1 + count * space.target.cost / 1e9)), show)
        with single_threaded_blas(), np.errstate(all="ignore"):
            ratios = np.concatenate([self._weighed(rng, x.stop - x.start)[1] for x in parts])
            inside = np.isfinite(ratios)
            elbo = ratios[inside].mean() + np.log(inside.mean()) if inside.any() else -np.inf
            k = smoothed(ratios)[1] if inside.mean() > 0.01 else np.inf
            return Verdict(k, float(elbo), float(1 - inside.mean()))

    def _positions(self, rng: np.random.Generator, count: int) -> Array:
        if not self.resamples and self._share_inside == 1:
            return self.mixture.draw(rng, count)[0]
        if not self.resamples:
            kept = np.zeros((0, self.space.ndim))
            while len(kept) < count:
                positions, ratios = self._weighed(rng, max(count, 100))
                kept = np.vstack([kept, positions[np.isfinite(ratios)]])
            return kept[:count]
        pool = max(_POOL_FOR_EACH * count, min(_LEAST_POOL, block_rows(self.space.ndim, _POOL_BYTES)))
        positions, ratios = self._weighed(rng, pool)
        return positions[resampled(ratios, count, rng)]

    def _points(self, rng: np.random.Generator, count: int, show: bool = False) -> Iterator[Array]:
        """Blocks of draws of the continuous variables."""
        rows = block_rows(_POOL_FOR_EACH * self.space.ndim, _POOL_BYTES)
        for start in tracked(range(0, count, rows), show):
            with single_threaded_blas(), np.errstate(all="ignore"):
                positions = self._positions(rng, min(rows, count - start))
            for block in blocks(len(positions), self.space.plain.ndim):
                with single_threaded_blas():
                    points = self.space.points(positions[block], rng)
                yield points

    def groups(self, problem: Problem, count: int, rng: np.random.Generator, show: bool) -> dict[str, Any]:
        """Those of a result with one chain, which records the outputs of `problem`."""
        recorder, done = recorder_for(problem), 0
        arrays = allocate(recorder.shapes, (1, count), "Pass var_names=[...], or ask for fewer draws.")
        for points in self._points(rng, count, show):
            recorder.record_all(self.space.wholes(points, rng), arrays, 0, done)
            done += len(points)
        groups = draw_groups(problem, Draws(arrays, np.zeros((1, count), [])))
        return {name: group for name, group in groups.items() if name != "sample_stats"}

    def typical(self) -> tuple[Scheme, Array]:
        """The density, and a whole point that is a draw."""
        rng = np.random.default_rng(self.seed)
        points = self.space.points(self.mixture.draw(rng, 1)[0], rng)
        return self.space.scheme, self.space.wholes(points, rng)[0]

    def centre(self) -> dict[str, Array]:
        """The means, by the names of the unconstrained variables."""
        return {x.name: value for x, value in self.space.scheme.moving.unflatten(self.moments[0]).items()}

    # ---- of the continuous variables on their unconstrained scales

    @property
    def ndim(self) -> int:
        return sum(math.prod(x.value_shape) for x in self.space.scheme.moving.free)

    @property
    def _is_normal(self) -> bool:
        is_reweighted = self.resamples or self._share_inside < 1
        return self.space.choice is None and not is_reweighted and len(self.mixture.parts) == 1

    def _averages(self, statistic: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The mean of many draws, and their second central moments, which `statistic` sums over rows."""
        count, origin = self.space.affordable(_WORK, *_MOMENT_DRAWS), np.zeros(0)
        shift = total = np.zeros(())
        for points in self._points(np.random.default_rng(self.seed), count):
            origin = origin if len(origin) else points[0]
            offsets = points - origin
            shift, total = shift + offsets.sum(axis=0) / count, total + statistic(offsets) / count
        return origin + shift, total - statistic(shift[None])

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Means and sds. They are exact for a normal in the model's own coordinates, and else from draws."""
        if self._is_normal:
            return self.mixture.parts[0].mean[: self.ndim], self.mixture.parts[0].sd[: self.ndim]
        mean, variance = self._averages(lambda x: np.square(x).sum(axis=0))
        return mean[: self.ndim], np.sqrt(variance[: self.ndim])

    def covariance(self) -> Array:
        root = self.mixture.parts[0].colour(np.eye(self.space.ndim)) if self._is_normal else None
        full = self._averages(lambda x: x.T @ x)[1] if root is None else root.T @ root
        return full[: self.ndim, : self.ndim]

    def by_variable(self, flat: Array) -> Any:
        """A flat vector as a Dataset of the unconstrained variables."""
        moving, problem = self.space.scheme.moving, self.space.problem
        values = moving.unflatten(flat)
        arrays = {x.value.name: (x.dims * (x.value_shape == x.shape), values[x.value]) for x in moving.free}
        return results.labelled(arrays, problem.labels, {})
