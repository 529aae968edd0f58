"""Normals and mixtures of them, which stand in for a target as proposals, references and metrics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl_logp.samplers.layout import DENSE, DIAGONAL, Array, Indices
from ppl_logp.samplers.metric import Metric, MetricFit, Moments

#: Beyond this many dimensions a dense factor costs more than it gives.
LARGEST_FULL = 160
MOST_PARTS = 32
# Two clusters are this many of their summed sds apart; the halves of a normal are 1.3, and of a uniform 1.7.
# Or else a stretch of so many local widths holds no draw.
_APART, _EMPTY = 2.0, 1.5
# The halves of a normal pull toward each other by 2.5 in the log density, over the way between their means.
_PULL = 0.7
_WALLED = 0.6


def log_sum_exp(x: Array, axis: int = -1) -> Array:
    top = np.max(x, axis, keepdims=True)
    top[~np.isfinite(top)] = 0
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)


def _mixed(metric: Metric, rows: Array) -> Array:
    if metric.kind == DENSE:
        return rows @ metric.basis
    return rows if metric.kind == DIAGONAL else rows + (rows @ metric.basis.T * metric.stretch) @ metric.basis


@dataclass(frozen=True, eq=False)
class Normal:
    """The law of `mean + metric(z)` for a standard normal z."""

    mean: Array
    metric: Metric

    @classmethod
    def of_precision(cls, mean: Array, precision: Array) -> "Normal":
        """A matrix, or its diagonal. Raises LinAlgError unless it is positive definite."""
        diagonal = precision if precision.ndim == 1 else np.diag(precision)
        if not (np.isfinite(precision).all() and (diagonal > 0).all()):
            raise np.linalg.LinAlgError
        scale = diagonal**-0.5
        if precision.ndim == 1:
            return cls(mean, Metric.diagonal(scale, 1.0))
        values, axes = np.linalg.eigh(precision * scale * scale[:, None])
        if values[0] <= 1e-14:
            raise np.linalg.LinAlgError
        return cls(mean, Metric(DENSE, scale, (axes / np.sqrt(values)) @ axes.T, np.zeros(0), 1.0))

    @classmethod
    def fitted(cls, draws: Array, slopes: Array, gradient_cost: float = 1e6) -> "Normal":
        """By the Fisher divergence, which is exact for a normal target however few the draws."""
        (count, ndim), mean, mean_slope = draws.shape, draws.mean(axis=0), slopes.mean(axis=0)
        is_full = ndim <= LARGEST_FULL and count >= 3 * ndim + 9
        fit = MetricFit("dense" if is_full else "auto", gradient_cost, 10 * count * gradient_cost + 1e7, None)
        with np.errstate(all="ignore"):
            draws, slopes = draws - mean, slopes - mean_slope
            # Without walls the two sds multiply to one or more. Between walls the slope says too little.
            widths = draws.std(axis=0)
            if (is_walled := (widths > 0) & ((product := widths * slopes.std(axis=0)) < _WALLED)).any():
                slopes -= draws * np.where(is_walled, (1 - product) / widths**2, 0)
                mean_slope = np.where(is_walled, 0, mean_slope)
            metric = fit(Moments((draws, slopes), mean_slope), True, 1e-3 * (1 + abs(mean)))
        # The mean slope is zero under the target, so it tells the error of the draws' mean.
        shift = _mixed(metric, mean_slope * metric.scale)
        normal = cls(mean, metric)
        return replace(normal, mean=normal.coloured(shift)) if shift @ shift < 9 * ndim / count else normal

    @cached_property
    def inverse(self) -> Metric:
        """It has the inverse of the metric's M, and of its scale."""
        metric = self.metric
        basis = np.linalg.inv(metric.basis) if metric.kind == DENSE else metric.basis
        return replace(metric, scale=1 / metric.scale, basis=basis, stretch=1 / (1 + metric.stretch) - 1)

    @cached_property
    def log_peak(self) -> float:
        metric = self.metric
        mixing = (
            np.linalg.slogdet(metric.basis)[1] if metric.kind == DENSE else np.log1p(metric.stretch).sum()
        )
        return float(-0.5 * len(self.mean) * math.log(2 * math.pi) - np.log(metric.scale).sum() - mixing)

    def precision(self, is_full: bool) -> Array:
        """The matrix, or else a diagonal that leaves out the correlations."""
        if not is_full:
            return self.inverse.scale**2
        root = _mixed(self.inverse, np.diag(self.inverse.scale))
        return root @ root.T

    def coloured(self, noise: Array) -> Array:
        return self.mean + self.metric.scale * _mixed(self.metric, noise)

    def log_density(self, rows: Array) -> Array:
        noise = _mixed(self.inverse, (rows - self.mean) * self.inverse.scale)
        return self.log_peak - 0.5 * np.einsum("...i,...i->...", noise, noise)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The weights sum to one."""

    parts: Sequence[Normal]
    log_weights: Array

    @classmethod
    def of(cls, parts: Sequence[Normal], log_masses: Array | Sequence[float]) -> "Mixture":
        return cls(parts, np.asarray(log_masses) - log_sum_exp(np.asarray(log_masses)))

    @classmethod
    def fitted(cls, draws: Array, slopes: Array, gradient_cost: float = 1e6) -> "Mixture":
        """A normal for each cluster of the draws."""
        groups = clusters(draws, slopes)
        parts = [Normal.fitted(draws[rows], slopes[rows], gradient_cost) for rows in groups]
        return cls.of(parts, np.log([len(rows) for rows in groups]))

    def log_terms(self, rows: Array) -> Array:
        return np.stack([part.log_density(rows) for part in self.parts], axis=-1) + self.log_weights

    def log_density(self, rows: Array) -> Array:
        return log_sum_exp(self.log_terms(rows))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        rows = rng.standard_normal((count, len(self.parts[0].mean)))
        chosen = rng.choice(len(self.parts), count, p=np.exp(self.log_weights))
        for k, part in enumerate(self.parts):
            rows[chosen == k] = part.coloured(rows[chosen == k])
        return rows


def clusters(draws: Array, slopes: Array) -> list[Indices]:
    """The rows of each group of draws that a valley separates from the rest."""
    pending, found = [np.arange(len(draws))], list[Indices]()
    while pending:
        rows, has_room = pending.pop(0), len(found) + len(pending) + 2 <= MOST_PARTS
        if has_room and (halves := _split(draws[rows], slopes[rows])):
            pending += [np.sort(rows[half]) for half in halves]
        else:
            found.append(rows)
    return found


def _split(draws: Array, slopes: Array) -> list[Indices]:
    """Within a mode the draws' and the slopes' variances multiply to about one. Across two it is more."""
    count, ndim = draws.shape
    if count < 2 * (fewest := min(ndim, 30) + 10):
        return []
    with np.errstate(all="ignore"):
        scale = np.nan_to_num(slopes.std(axis=0))
        x, g = (draws - draws.mean(axis=0)) * scale, np.nan_to_num((slopes - slopes.mean(axis=0)) / scale)
        # Power iteration on the product of the two covariances, from the most spread coordinate.
        along = x[:, np.argmax(x.var(axis=0))]
        for _ in range(8):
            pulls = g @ (along @ x)
            along = x @ (pulls @ g) / math.sqrt(count) / np.linalg.norm(pulls)
        if not along.var() > 1.5:
            return []
        ordered = along[order := np.argsort(along, kind="stable")]
        left = np.arange(fewest, count - fewest + 1)
        sums, squares = np.cumsum(ordered), np.cumsum(ordered**2)
        sizes = np.stack([left, count - left])
        means, seconds = (np.stack([s[left - 1], s[-1] - s[left - 1]]) / sizes for s in (sums, squares))
        sds = np.sqrt(np.maximum(seconds - means**2, 0))
        gaps = ordered[left] - ordered[left - 1]
        apart = (means[1] - means[0]) / np.maximum(sds.sum(axis=0), 1.0)
    for measure, least in ((gaps, _EMPTY), (apart, _APART)):
        if measure.max() > least and not _is_one_slope(
            x, g, halves := np.split(order, [left[measure.argmax()]])
        ):
            return halves
    return []


def _is_one_slope(draws: Array, slopes: Array, halves: Sequence[Indices]) -> bool:
    """A mode's slopes average to zero. Those of a long tail point back to the rest."""
    way = draws[halves[1]].mean(axis=0) - draws[halves[0]].mean(axis=0)
    first, second = (slopes[rows] @ way for rows in halves)
    error = math.sqrt(first.var() / len(first) + second.var() / len(second))
    return bool(first.mean() - second.mean() > _PULL + 2 * error)
