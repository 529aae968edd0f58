"""One path of Pathfinder (Zhang, Carpenter, Gelman and Vehtari, 2022), and the polish of its best normal."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl_logp.inference.approximation.curvature import DENSE, balanced_scale, reshaped
from ppl_logp.inference.approximation.normal import Normal, matched_draws
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.results.memory import block_rows, blocks
from ppl_logp.samplers.layout import Array
from ppl_logp.samplers.optimizer import Ascent, Path

_HISTORY, _CANDIDATES = 6, 10
_TOLERANCE = 1e-4
# A leg is one run of L-BFGS. It is kept whole, in so many steps or bytes.
_MOST_LEGS, _FIRST_LEG, _LONGEST_LEG, _LEG_BYTES = 12, 50, 500, 2**26
_MOST_POLISHES, _LEAST_GAIN = 6, 0.02


class Scored(NamedTuple):
    normal: Normal
    elbo: float


class Climb(NamedTuple):
    """`end` has the balanced scales at the last point. The normals along the way are made when asked for."""

    end: Normal
    steps: int
    candidates: Callable[[], Iterator[Normal]]


def climb(space: FitSpace, start: Array, most_steps: int, rng: np.random.Generator) -> Climb | None:
    """None if the start is outside the support.

    L-BFGS stops early along a coordinate that is far wider than it takes it for, so it starts again with
    balanced scales until those promise nothing.
    """
    legs: list[tuple[Path, np.ndarray]] = []
    longest = min(_LONGEST_LEG, max(2 * _HISTORY, block_rows(space.ndim, _LEG_BYTES)))
    scale, steps = np.ones(space.ndim), 0
    for _ in range(max(_MOST_LEGS, most_steps // longest)):
        limit = min(longest if legs else _FIRST_LEG, most_steps - steps)
        ascent = space.optimizer.climb(
            start, tolerance=_TOLERANCE, variances=np.square(scale), max_steps=limit, keeps_path=True
        )
        if ascent.outcome == "outside":
            return None
        assert ascent.path is not None
        # Later legs add little that is new, and a long climb's would fill the memory.
        legs[2:] = [(ascent.path, _chosen_steps(ascent.path.logps))]
        start, steps = ascent.position, steps + ascent.steps
        if ascent.outcome == "stalled" and (inner := _off_the_wall(space, ascent)) is not None:
            start = inner.mean
            scale = np.minimum(balanced_scale(space, inner.mean, inner.scale, rng), inner.scale)
            break
        scale = balanced_scale(space, start, np.sqrt(ascent.variances) if len(legs) == 1 else scale, rng)
        gain, promise = np.ptp(ascent.path.logps), np.square(ascent.slope * scale).sum()
        is_done = promise < 100 * _TOLERANCE or (len(legs) > 1 and gain < 100 * _TOLERANCE)
        if steps >= most_steps or (is_done and ascent.outcome != "unfinished"):
            break
    return Climb(
        Normal.diagonal(start, scale),
        steps,
        lambda: (normal for path, chosen in legs for normal in _normals_along(path, chosen)),
    )


def _off_the_wall(space: FitSpace, end: Ascent) -> Normal | None:
    """If the density ends just uphill, it falls off exponentially on this side, at the rate of its slope."""
    scale = np.minimum(1.0, 1 / np.abs(end.slope))
    uphill = end.slope * scale**2 / np.square(end.slope * scale).sum()
    beyond, inside = space.logps(end.position + np.outer([0.01, -1], uphill))
    return Normal.diagonal(end.position - uphill, scale) if beyond == -np.inf < inside else None


def _chosen_steps(logps: Array) -> np.ndarray:
    """Spread over the path, which may cross the typical set early and then run up a funnel's neck."""
    last = len(logps) - 1
    steps = np.concatenate(
        [np.geomspace(1, last + 1, _CANDIDATES // 2), np.linspace(1, last, _CANDIDATES // 2)]
    )
    return np.unique(np.minimum(steps.round().astype(int), last))[: _CANDIDATES * (last > 0)]


def _normals_along(path: Path, chosen: np.ndarray) -> Iterator[Normal]:
    """At each chosen step, the normal whose covariance is L-BFGS's inverse Hessian, one Newton step on."""
    ndim = path.positions.shape[1]
    for block in blocks(len(chosen), 4 * _HISTORY * ndim):
        steps = chosen[block]
        window = np.maximum(steps[:, None] + np.arange(-_HISTORY, 1), 0)
        scales = np.sqrt(path.variances[steps])
        moves = np.diff(path.positions[window], axis=1) / scales[:, None]
        changes = -np.diff(path.slopes[window], axis=1) * scales[:, None]
        curvatures = (moves * changes).sum(axis=2)
        lengths = np.linalg.norm(moves, axis=2) * np.linalg.norm(changes, axis=2)
        is_used = (curvatures > 1e-10 * lengths) & (lengths < np.inf)
        both = np.where(np.tile(is_used, 2)[..., None], np.concatenate([moves, changes], axis=1), 0.0)
        spans, inside = np.linalg.qr(both.mT)
        # The BFGS updates of the identity, within the span of the history.
        covariances = identity = np.eye(inside.shape[1])
        for k in range(_HISTORY):
            move, change = inside[:, :, k, None], inside[:, :, _HISTORY + k, None]
            share = move / np.where(is_used[:, k], curvatures[:, k], 1.0)[:, None, None]
            projection = identity - share @ change.mT
            covariances = projection @ covariances @ projection.mT + share @ move.mT
        variances, axes = np.linalg.eigh(np.nan_to_num(covariances, posinf=0.0, neginf=0.0))
        for step, scale, basis, variance in zip(steps, scales, (spans @ axes).mT, variances, strict=True):
            if variance[0] > 0:
                normal = Normal(path.positions[step], scale, basis, np.sqrt(variance))
                yield normal.moved(normal.pull(path.slopes[step]))


class Judge:
    """Compares normals by their ELBO, on common draws."""

    def __init__(self, space: FitSpace, pairs: int, rng: np.random.Generator) -> None:
        self._space, self._rng = space, rng
        self._draws = matched_draws(rng, pairs, space.ndim)

    def scored(self, normal: Normal, pairs: int | None = None) -> Scored:
        return Scored(normal, self._space.elbo(normal, self._draws[:pairs]))

    def best_along(self, path: Climb) -> Scored:
        """Four pairs of draws pick among the path's normals."""
        rough = max((self.scored(x, 4) for x in path.candidates()), key=lambda x: x.elbo, default=None)
        return max(map(self.scored, [path.end, *(rough[:1] if rough else ())]), key=lambda x: x.elbo)

    def polished(self, best: Scored, is_dense: bool = False) -> Scored:
        """Steps of the shape and of the mean in turn, while they raise the ELBO.

        A path has seen the curvature along a few directions only, and nothing of the skew.
        """
        space, is_dense = self._space, is_dense or self._space.ndim <= DENSE
        for _ in range(_MOST_POLISHES if is_dense else 2):
            before, shaped = best.elbo, reshaped(space, best.normal, self._rng, is_dense)
            logps, slopes, _ = space.around(shaped.mean, shaped.colour(self._draws))
            step = shaped.pull(slopes.sum(axis=0) / max(np.isfinite(logps).sum(), 1))
            new = self.scored(shaped.moved(step))
            if not new.elbo >= best.elbo - _LEAST_GAIN:  # The step may have overshot, or the shape.
                narrower = replace(best.normal, scale=0.5 * best.normal.scale)
                new = max(
                    map(self.scored, [shaped.moved(0.3 * step), shaped, narrower]), key=lambda x: x.elbo
                )
            best = new if new.elbo >= best.elbo - _LEAST_GAIN else best
            if not best.elbo > before + _LEAST_GAIN * (1 + 0.1 * space.ndim):
                break
        return best
