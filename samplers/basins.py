"""Finding a target's basins by optimiser paths, and weighing them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppl_logp.samplers.kernels.fitting import step_cost
from ppl_logp.samplers.layout import Array, padded
from ppl_logp.samplers.metric import Metric, MetricFit, Moments
from ppl_logp.samplers.normals import LARGEST_FULL, MOST_PARTS, Mixture, Normal, log_sum_exp
from ppl_logp.samplers.optimizer import Ascent, Optimizer
from ppl_logp.samplers.target import Target

# A path first gets this many gradients and this tolerance. One that seems to be in a new basin gets more.
_FIRST_GRADIENTS, _ROUGH = 60, 1e-2
_MOST_GRADIENTS, _FINE = 600, 1e-5
# Between two points of one basin, the log density dips by less than this at these shares of the way.
_DIP, _BETWEEN = 0.05, np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])[:, None]
# With several basins, the search goes on until so many paths are done and the best is seen so often.
_PATHS_IF_SEVERAL, _SIGHTINGS = 16, 4
_MOST_WEIGHED, _WEIGHING_DRAWS, _ENOUGH_WEIGHTS = 16, 128, 8.0
_LAST_DIGITS = 1e-14 * np.array([-1.0, -2, -3, -4, 1, 2, 3, 4])[:, None]
_CHORD, _PROBES = 0.1, 32
# At draws of a normal that fits a peak, the log density errs by less: so much, and so much a dimension.
_CLOSE, _CLOSE_EACH = 1.5, 0.05
# Beside a gradient of so many operations for each entry, a dense metric is free, and takes out every error.
_FREE_ENTRY = 50
# Mass around a peak is sought at these multiples of its normal's radius, and matters within so many logs.
_SHELLS, _SLIGHT = 2.0 * 4.0 ** np.arange(1, 11), 5.0
_NEAR_SHELL = 4.0  # Here one side of each axis must have fallen half as far as the normal.
# A basin with this share of the heaviest one's mass gets a part in a mixture.
_LEAST_SHARE = 1e-4
# This much of such a mixture's weight is spread evenly, lest a part that had few draws be starved.
_EVEN = 0.15


class Effort(NamedTuple):
    """A search takes `paths` paths at least, and more while it has `gradients` or `operations` left."""

    paths: int
    gradients: int
    operations: float


@dataclass(frozen=True, eq=False)
class Basin:
    """`log_mass` is an estimate, and minus infinity for a basin too low to be worth weighing.

    It `is_rough` if importance sampling could not confirm it, and may then be off by several units.
    """

    peak: Ascent
    normal: Normal
    log_mass: float
    is_rough: bool = False


class Survey:
    """The peaks that paths have reached so far. The coordinates in `angles` are periodic.

    `held` has NaN for each coordinate that paths move, and a value for each scale of a centred group, which
    would run to the neck of its funnel.
    """

    def __init__(
        self,
        target: Target,
        held: Array | None = None,
        angles: Sequence[int] = (),
        peaks: Sequence[Ascent] = (),
    ) -> None:
        self._optimizer = Optimizer(target, memory=min(max(target.ndim, 4), 12))
        self._held = np.full(target.ndim, np.nan) if held is None else held
        self._moves, self._angles = np.isnan(self._held), list(angles)
        self.peaks, self._sightings, self.gradients = list(peaks), [1] * len(peaks), 0

    def heights(self, rows: Array) -> Array:
        """The log density at each row, with minus infinity wherever it fails."""
        self.gradients += len(rows)
        with suppress(Exception):  # An index or a user's Op may refuse a point so far out.
            logps = self._optimizer.at_rows(rows, keeps=False)[0]
            return np.where(np.isfinite(logps), logps, -np.inf)
        return np.full(len(rows), -np.inf)

    def search(self, starts: Iterable[Array], effort: Effort) -> None:
        target = self._optimizer.target
        allowed = effort.gradients + effort.operations / (target.cost + 2 * step_cost(target.ndim))
        most = allowed * (12 if target.ndim <= LARGEST_FULL else 3)
        for done, start in enumerate(starts):
            if len(self.peaks) > 1:
                top = max(peak.logp for peak in self.peaks)
                seen = sum(n for x, n in zip(self.peaks, self._sightings, strict=True) if x.logp > top - 0.1)
                is_due = (done < _PATHS_IF_SEVERAL or seen < _SIGHTINGS) and self.gradients < most
            else:
                is_due = done < effort.paths and self.gradients < (3 if self.peaks else 2) * allowed
            if not is_due and (self.gradients >= allowed or done >= 4 * effort.paths):
                return
            self.explore(start)

    def rises(self, rays: Array, distances: Array) -> list[Array]:
        """Along each ray from the highest peak, the highest point at which the density has risen again."""
        origin, found = max(self.peaks, key=lambda x: x.logp).position, []
        for ray in rays:
            heights = self.heights(points := origin + np.outer(distances, ray * self._moves))
            has_risen = np.append(False, heights[1:] > heights[:-1] + _DIP)
            found += [points[np.where(has_risen, heights, -np.inf).argmax()]] if has_risen.any() else []
        return found[:_MOST_WEIGHED]

    def explore(self, start: Array) -> tuple[Ascent, int | None] | None:
        """Climb from here. Gives the end, and the number of its peak if it has one; or None on failure."""
        if (found := self.follow(start)) is None:
            return None
        end, known = found
        if known is not None:
            self._sightings[known] += 1
        elif end.outcome != "unfinished":
            with np.errstate(all="ignore"):
                known = None if self._is_rounding(end) else self._add(end)
        return end, known

    def follow(self, start: Array) -> tuple[Ascent, int | None] | None:
        """As `explore`, but it adds no peak."""
        with suppress(Exception), np.errstate(all="ignore"):
            end = self._climb(np.where(self._moves, start, self._held), _ROUGH, _FIRST_GRADIENTS, self._moves)
            if end.outcome == "outside":
                return None
            if (known := self._basin_of(end)) is None:
                end = self._climb(end.position, _FINE, _MOST_GRADIENTS, end.variances)
                known = self._basin_of(end)
            return end, known
        return None

    def _is_rounding(self, end: Ascent) -> bool:
        """Far out, terms that should cancel can leave a spike. Unlike a jump, it has two rough sides."""
        heights = self.heights(end.position * (1 + _LAST_DIGITS)).reshape(2, -1)
        return bool(((abs(heights - end.logp) > 1) & (heights > -np.inf)).any(axis=1).all())

    def _add(self, end: Ascent) -> int:
        """It takes the place of a lower peak that lies on its slope."""
        for k in self._nearest(end):
            if self._are_joined(end, self.peaks[k]):
                self.peaks[k], self._sightings[k] = end, self._sightings[k] + 1
                return k
        self.peaks.append(end)
        self._sightings.append(1)
        return len(self.peaks) - 1

    def _climb(self, start: Array, tolerance: float, gradients: int, variances: Array) -> Ascent:
        end = self._optimizer.climb(start, tolerance=tolerance, variances=variances, max_gradients=gradients)
        self.gradients += end.gradients
        return end

    def _way(self, origin: Array, goal: Array) -> Array:
        way = goal - origin
        if self._angles:
            way[self._angles] = (way[self._angles] + math.pi) % math.tau - math.pi
        return way

    def _distance(self, peak: Ascent, end: Ascent) -> float:
        way = self._way(peak.position, end.position)[self._moves]
        return float((way * way / peak.variances[self._moves]).sum())

    def _nearest(self, end: Ascent) -> list[int]:
        if len(self.peaks) == 1:
            return [0]
        return sorted(range(len(self.peaks)), key=lambda k: self._distance(self.peaks[k], end))[:2]

    def _basin_of(self, end: Ascent) -> int | None:
        for k in self._nearest(end):
            peak = self.peaks[k]
            if end.logp < peak.logp + _DIP and (self._distance(peak, end) < 1 or self._are_joined(peak, end)):
                return k
        return None

    def _are_joined(self, one: Ascent, other: Ascent) -> bool:
        """Whether no valley lies on the line between them. None does under a concave log density."""
        line = one.position + _BETWEEN * self._way(one.position, other.position)
        heights = np.concatenate([[one.logp], self.heights(line), [other.logp]])
        rim = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
        return bool((rim - heights).max() < _DIP + 1e-12 * abs(one.logp))

    # ---- weighing

    def basins(self, is_lone_weighed: bool = False) -> list[Basin]:
        """One for each peak, in their order. If only one peak is high enough to matter, it is not weighed."""
        with np.errstate(all="ignore"):
            peaks = self.peaks if self._moves.all() else list(map(self._with_its_own_scales, self.peaks))
            # No basin is this much wider than another in every dimension.
            floor = max((x.logp for x in peaks), default=0) - 30 - 7 * len(self._moves)
            rough = [Basin(x, self.rough_normal(x), -np.inf) for x in peaks]
            high = sorted((k for k, x in enumerate(peaks) if x.logp > floor), key=lambda k: -peaks[k].logp)
            if len(high) > _MOST_WEIGHED:
                high.sort(key=lambda k: rough[k].normal.log_peak - peaks[k].logp)
            for k in high[:_MOST_WEIGHED]:
                if len(high) == 1 and not is_lone_weighed:
                    rough[k] = replace(rough[k], log_mass=0.0)
                    break
                with suppress(Exception):
                    rough[k] = self._weighed(
                        peaks[k], peaks[high[0] if len(self._moves) > LARGEST_FULL else k]
                    )
        return rough

    def rough_normal(self, peak: Ascent) -> Normal:
        return Normal(
            peak.position, Metric.diagonal(np.sqrt(np.where(self._moves, peak.variances, 0.01)), 1.0)
        )

    def _with_its_own_scales(self, peak: Ascent) -> Ascent:
        """Stochastic EM: the scales are fitted to a draw of the groups, which keeps them out of the neck."""
        rng = np.random.default_rng(0)
        with suppress(Exception):
            for _ in range(4):
                draw = peak.position + np.sqrt(peak.variances) * rng.standard_normal(len(self._moves))
                scaled = self._climb(draw, _ROUGH, _FIRST_GRADIENTS, 1.0 * ~self._moves).position
                end = self._climb(scaled, _ROUGH, _MOST_GRADIENTS, peak.variances)
                peak = peak if end.outcome == "outside" else end
        return peak

    def _weighed(self, peak: Ascent, guide: Ascent) -> Basin:
        """By importance sampling from Laplace's normal. The `guide`'s variances scale its probes.

        Basins get the same noise, and in many dimensions the same probes, so that errors cancel.
        """
        ndim, rng = len(self._moves), np.random.default_rng(0)
        normal = self._laplace(peak.position, self.rough_normal(guide).metric.scale, rng)
        if ndim > LARGEST_FULL:  # No draw of a diagonal normal would be typical.
            return Basin(peak, normal, peak.logp - normal.log_peak, is_rough=True)
        rows = normal.coloured(rng.standard_normal((_WEIGHING_DRAWS, ndim)))
        ratios = self.heights(rows) - normal.log_density(rows)
        log_mass = float(log_sum_exp(ratios)) - math.log(len(rows))
        if 2 * log_sum_exp(ratios) - log_sum_exp(2 * ratios) > math.log(_ENOUGH_WEIGHTS):
            return Basin(peak, normal, log_mass)
        # Uneven weights give too little, but Laplace's estimate of a spike could be far too much.
        return Basin(peak, normal, min(peak.logp - normal.log_peak, log_mass + 3 + ndim / 10), is_rough=True)

    def metric_at(self, peak: Ascent) -> Metric | None:
        """The one that warm-up would fit to draws of Laplace's normal, if the density is close to that."""
        ndim, rng = len(self._moves), np.random.default_rng(0)
        if ndim > LARGEST_FULL:
            return None
        with suppress(Exception), np.errstate(all="ignore"):
            precision = self._precision(peak.position, np.sqrt(peak.variances), rng)
            noise = rng.standard_normal((_PROBES, ndim))
            normal = Normal.of_precision(peak.position, precision)
            logps, slopes = self._optimizer.at_rows(rows := normal.coloured(noise))
            errors = logps - peak.logp + 0.5 * (noise * noise).sum(axis=1)
            is_close = np.abs(errors).sum() < _PROBES * (_CLOSE + _CLOSE_EACH * ndim)
            if is_close and not self._has_shoulders(peak, normal):
                cost = self._optimizer.target.cost
                choice = "dense" if cost > _FREE_ENTRY * ndim * padded(ndim) and ndim > 1 else "auto"
                fit = MetricFit(choice, cost, math.inf, lambda _: precision)
                return metric if (metric := fit(Moments((rows, slopes)), False, 1.0)).frequency else None
        return None

    def _has_shoulders(self, peak: Ascent, normal: Normal) -> bool:
        """Whether an axis falls so slowly that the peak may be a spike on a slab, and so a trap."""
        ndim = len(self._moves)
        rays = normal.coloured(math.sqrt(ndim) * np.eye(ndim)) - peak.position
        # In many dimensions a slab need not be much wider. Skew makes only one side fall slowly.
        slow = rays
        for shell in (_NEAR_SHELL, -_NEAR_SHELL):
            slow = slow[peak.logp - self.heights(peak.position + shell * slow) < ndim * shell**2 / 4]
        if len(slow):
            return True
        rays, needed = np.concatenate([rays, -rays]), _SLIGHT + ndim * (0.5 + np.log(_SHELLS))
        for shell, least in zip(_SHELLS, needed[1:], strict=False):
            falls = peak.logp - self.heights(peak.position + shell * rays)
            if falls.min() < least:
                return True
            if not len(rays := rays[falls < needed[-1]]):
                break
        return False

    def _laplace(self, centre: Array, rough: Array, rng: np.random.Generator) -> Normal:
        precision = self._precision(centre, rough, rng)
        if precision.ndim == 2:
            with suppress(np.linalg.LinAlgError):
                return Normal.of_precision(centre, precision)
            precision = np.diag(precision)
        return Normal.of_precision(centre, precision)

    def _precision(self, centre: Array, rough: Array, rng: np.random.Generator) -> Array:
        """Minus the Hessian, with a positive diagonal; in many dimensions, an estimate of that alone."""
        ndim = len(self._moves)
        signs = np.eye(ndim) if ndim <= LARGEST_FULL else rng.choice([-1.0, 1.0], (_PROBES, ndim))
        steps = _CHORD * rough * self._moves * signs
        _, slopes = self._optimizer.at_rows(centre + np.concatenate([steps, -steps]))
        above, below = slopes.reshape(2, -1, ndim)
        changes = (below - above) * self._moves / (2 * _CHORD)
        diagonal = (changes * signs).sum(axis=0) / np.abs(signs).sum(axis=0) / rough
        diagonal = np.where((diagonal > 0) & (diagonal < np.inf), diagonal, rough**-2)
        if ndim > LARGEST_FULL:
            return diagonal
        matrix = (changes / rough[:, None] + changes.T / rough) / 2
        np.fill_diagonal(matrix, diagonal)
        return matrix


def shares_of(basins: Sequence[Basin]) -> Array:
    """Each one's mass over that of the heaviest, or zeros if none could be weighed."""
    masses = np.array([basin.log_mass for basin in basins])
    return np.exp(masses - masses.max()) if np.isfinite(masses).any() else np.zeros(len(basins))


def with_basins(parts: Sequence[Normal], counts: Sequence[float], basins: Sequence[Basin]) -> Mixture | None:
    """A mixture of these parts, and of the normals of the basins that they do not cover."""
    shares, parts, weights = shares_of(basins), list(parts), [n / sum(counts) for n in counts]
    covering = Mixture.of(list(parts), np.log(weights)) if parts else None
    for k in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > _LEAST_SHARE)]:
        normal, share = basins[k].normal, shares[k] / shares.sum()
        rows = normal.coloured(np.random.default_rng(0).standard_normal((16, len(normal.mean))))
        lack = np.median(normal.log_density(rows) - covering.log_density(rows)) if covering else np.inf
        if lack + math.log(share) > 2 + len(normal.mean) / 4 and len(parts) < MOST_PARTS:
            parts.append(normal)
            weights.append(share)
    if not parts:
        return None
    return Mixture.of(parts, np.log((1 - _EVEN) * np.array(weights) / sum(weights) + _EVEN / len(parts)))
