"""Fisher metrics: linear maps that bring draws and their gradients closest to those of a standard normal."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.samplers.layout import DENSE, DIAGONAL, LOW_RANK, TRUSTED_CLIMB, TRUSTED_WIDTHS, Array, padded

NAMES = {DIAGONAL: "diag", LOW_RANK: "low_rank", DENSE: "dense"}
#: Beyond this a dense metric's matrix passes 130 MB, and a leapfrog 30 million operations.
LARGEST_DENSE = 4096

# Added to scatter matrices. Where the draws cannot span the space, it weighs as much as one of them.
_RIDGE, _RIDGE_FOR_FEW = 1e-5, 1.0
_FEWEST_ROWS = 9  # The third that is held out must have three draws.
_PERFECT_FREQUENCY = 1.02  # Once the Hessian has whitened the target this well, a second fit only costs time.
# With this many draws for each dimension, a fit is good enough to be judged on its own draws.
_PLENTY = 3
_SLOWEST = 3  # Of more columns, the worst estimate would be mostly noise.
_LEAST_GAIN = 1.1  # A smaller promised gain over the diagonal is within the noise of a fit.


@dataclass(frozen=True, eq=False)
class Moments:
    """For each column of some draws and their gradients.

    `scale` is the width that minimises the Fisher divergence. `spread` is the variance that both draws and
    gradients have in units of it: one for an independent normal, and more for anything else.
    """

    scale: Array
    spread: Array
    mean_force: Array

    @classmethod
    def of(cls, draws: Array, forces: Array, mean_force: Array) -> "Moments":
        """The draws and the forces have had their means taken off."""
        widths, slopes = np.sqrt(_dots(draws, draws)), np.sqrt(_dots(forces, forces))
        # In equilibrium the covariance is -1. Dividing by its estimate cancels most of the noise in the
        # variances, and the bias of a chain that has not gone far yet, until that estimate is itself noise.
        product = widths * slopes
        spread = np.fmin(product / np.abs(_dots(draws, forces)), np.fmax(product * (2 / len(draws)), 2.0))
        root = math.sqrt(len(draws))
        trusted = np.maximum(widths * (TRUSTED_WIDTHS / root), TRUSTED_CLIMB / np.abs(mean_force))
        return cls(np.minimum(np.sqrt(widths / slopes), trusted), spread, mean_force)


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def effective_draws(draws: Array) -> float:
    """About how many independent draws the slowest column has, if each is a first-order autoregression."""
    count, ndim = draws.shape
    lagged = _dots(draws[1:], draws[:-1]) / _dots(draws, draws)
    correlation = float(lagged.max())
    # The largest of many estimates is too large.
    correlation -= (1 - correlation**2) * (math.log(ndim) / count) ** 0.5
    return count * (1 - correlation) / (1 + correlation) if correlation > -1 else 0.0


def effective_draws_by_lags(draws: Array) -> float:
    """The same by Geyer's sum over lags, which also sees a slow drift under quick moves."""
    early = sum(_dots(draws[lag:], draws[:-lag]) for lag in range(1, 5)) / _dots(draws, draws)
    slowest = draws[:, np.argsort(-early)[:_SLOWEST]]
    spectrum = np.abs(np.fft.rfft(slowest, 2 * len(draws), axis=0)) ** 2
    correlations = np.fft.irfft(spectrum, axis=0)[: len(draws) // 2 * 2] / _dots(slowest, slowest)
    pairs = np.minimum.accumulate(correlations[::2] + correlations[1::2], axis=0)
    return len(draws) / max(float(2 * np.maximum(pairs, 0).sum(axis=0).max() - 1), 1.0)


def step_cost(ndim: int) -> float:
    """The sampler's own operations in one step with a diagonal metric, in the unit of `Target.cost`."""
    return 250.0 + 4.0 * padded(ndim)


def _metric_costs(ndim: int, highest_rank: int) -> Array:
    """What a metric of each rank, from zero, adds to a step in the cheaper of its two forms."""
    costs = np.minimum(np.arange(0, 2 * highest_rank + 1, 2), ndim) * (0.4 * padded(ndim)) + 80.0
    costs[0] = 0.0
    return costs


def steps_per_time(misfit: Any, ndim: int) -> Any:
    """Up to a factor, the steps that cover one unit of whitened time at a given acceptance rate.

    `misfit` is the summed squared distance of the target's squared frequencies from the integrator's own.
    """
    return (misfit + (1.0 + 0.05 * ndim)) ** 0.25


@dataclass(frozen=True, eq=False)
class Metric:
    """The map `diag(scale) @ M` from whitened coordinates.

    M is the identity, or `I + basis.T @ diag(stretch) @ basis` with orthonormal rows, or a dense `basis`.
    `frequency` is the typical one of the whitened target, or zero if the chain is not yet in equilibrium.
    """

    kind: int
    scale: Array
    basis: Array
    stretch: Array
    frequency: float

    @classmethod
    def diagonal(cls, scale: Array, frequency: float = 0.0) -> "Metric":
        return cls(DIAGONAL, scale, np.zeros((0, len(scale))), np.zeros(0), frequency)


@dataclass(frozen=True)
class MetricFit:
    """Fits the chosen kind of metric or, with "auto", the one that makes an effective draw cheapest.

    Costs are in operations. `budget` limits the search for correlations. `hessian`, given each coordinate's
    conditional width, is minus the Hessian at the mean of the draws.
    """

    choice: str
    gradient_cost: float
    budget: float
    hessian: Callable[[Array], Array] | None

    def __call__(
        self, draws: Array, forces: Array, moments: Moments, settled: bool, fallback: Array | float
    ) -> Metric:
        """`draws` and `forces` are centred, and get overwritten; `settled` says that they are typical.

        Coordinates that did not move keep their scale in `fallback`.
        """
        count, ndim = draws.shape
        scale = moments.scale
        if not (usable := (scale > 0) & (scale < np.inf)).all():
            # A gradient of zero says nothing, but the draws still show the width.
            widths = draws.std(axis=0)
            scale = np.where(usable, scale, np.where((widths > 0) & (widths < np.inf), widths, fallback))
        diagonal = Metric.diagonal(scale, (float(moments.spread.sum()) / ndim) ** 0.5)
        if not np.isfinite(diagonal.frequency):
            return Metric.diagonal(scale)
        is_good = ndim == 1 or moments.spread.max() < _LEAST_GAIN
        if self.choice == "diag" or (self.choice == "auto" and is_good):
            return diagonal
        draws /= scale
        forces *= scale
        mean_force = moments.mean_force * scale
        best, least = diagonal, np.inf
        with contextlib.suppress(np.linalg.LinAlgError):
            plentiful = settled and count >= _PLENTY * ndim
            if not plentiful and (axes := self._hessian_axes(scale, moments.spread)) is not None:
                best, least = self._choose_rank(diagonal, mean_force, axes, draws, forces)
            is_perfect = best.kind == DENSE and best.frequency < _PERFECT_FREQUENCY
            wants_more = (settled or least == np.inf) and not is_perfect
            if wants_more and (found := self._fisher_axes(draws, forces)):
                metric, cost = self._choose_rank(diagonal, mean_force, *found)
                best = metric if cost < least else best
        return best

    def _hessian_axes(self, scale: Array, spread: Array) -> Array | None:
        """The Hessian shows every correlation of a near-normal target, however few or slow the draws."""
        ndim = len(scale)
        if self.hessian is None or 2 * ndim * self.gradient_cost + _eigh_cost(ndim) > self.budget:
            return None
        hessian = self.hessian(scale / np.sqrt(spread)) * scale * scale[:, None]
        return np.linalg.eigh(hessian + hessian.T)[1].T if np.isfinite(hessian).all() else None

    def _fisher_axes(self, draws: Array, forces: Array) -> tuple[Array, Array, Array] | None:
        """The axes of the dense Fisher metric, and the draws and forces by which to judge them."""
        count, ndim = draws.shape
        if (rows := self._affordable_rows(count, ndim)) < _FEWEST_ROWS:
            return None
        if rows < count:
            picked = np.linspace(0, count - 1, rows).astype(np.int64)
            draws, forces = draws[picked], forces[picked]
        if rows >= _PLENTY * ndim:
            return _solve_for_axes(draws, forces, _RIDGE), draws, forces
        # Axes found in few draws fit their noise, so the last third is held out.
        cut = 2 * rows // 3
        x, g = (a[:cut] - a[:cut].mean(axis=0) for a in (draws, forces))
        held = draws[cut:] - draws[cut:].mean(axis=0), forces[cut:] - forces[cut:].mean(axis=0)
        ridge = _RIDGE if cut > ndim + 1 else _RIDGE_FOR_FEW
        if 2 * cut >= ndim:
            return _solve_for_axes(x, g, ridge), *held
        span = _row_space(np.vstack([x, g]))
        return (_solve_for_axes(x @ span.T, g @ span.T, ridge) @ span, *held) if len(span) else None

    def _affordable_rows(self, count: int, ndim: int) -> int:
        rows, least = count, 0 if self.choice == "auto" else 32
        while rows > least and self.choice != "dense":
            size = min(ndim, 4 * rows // 3)
            if 3 * _eigh_cost(size) + 1.5 * size * max(size, rows) * ndim <= self.budget:
                break
            rows = rows * 3 // 4 if rows > 24 else 0
        return rows

    def _choose_rank(
        self, diagonal: Metric, mean_force: Array, axes: Array, draws: Array, forces: Array
    ) -> tuple[Metric, float]:
        """The best metric that rescales some of these axes, and its relative cost per effective draw."""
        ndim, choice = len(diagonal.scale), self.choice
        moments = Moments.of(draws @ axes.T, forces @ axes.T, axes @ mean_force)
        stretches = np.where((moments.scale > 0) & (moments.scale < np.inf), moments.scale, 1.0)
        by_effect = np.argsort(-np.abs(np.log(stretches)), kind="stable")
        stretches, spread = stretches[by_effect], moments.spread[by_effect]
        widths, stiffnesses = spread * stretches**2, spread / stretches**2
        n_unseen = ndim - len(axes)
        unseen = max((ndim * diagonal.frequency**2 - stiffnesses.sum()) / n_unseen, 1.0) if n_unseen else 1.0

        def by_rank(operation: np.ufunc, corrected: Array, left: Array) -> Array:
            """Entry r combines the first r of `corrected` with the rest of `left`."""
            before, after = np.zeros((2, len(axes) + 1))
            before[1:], after[:-1] = operation.accumulate(corrected), operation.accumulate(left[::-1])[::-1]
            return operation(before, after)

        squared_frequencies = (by_rank(np.add, spread, stiffnesses) + n_unseen * unseen) / ndim
        squares = by_rank(np.add, spread**2, stiffnesses**2) + n_unseen * unseen**2
        misfits = np.maximum(squares - ndim * squared_frequencies**2, 0.0)
        # A path must cross the widest direction.
        steps = np.sqrt(by_rank(np.maximum, spread, widths)) * steps_per_time(misfits, ndim)
        costs = steps * (self.gradient_cost + step_cost(ndim) + _metric_costs(ndim, len(axes)))
        rank = len(axes) if choice == "dense" else 1 + int(np.argmin(costs[1:]))
        if not np.isfinite(costs).all():
            return diagonal, np.inf
        if choice == "auto" and costs[0] < _LEAST_GAIN * costs[rank]:
            return diagonal, costs[0]
        is_dense = choice == "dense" or (choice == "auto" and 2 * rank + 4 > ndim and ndim <= LARGEST_DENSE)
        rank = len(axes) if is_dense else rank
        frequency = max(float(squared_frequencies[rank]), 1.0) ** 0.5
        basis, stretch = axes[by_effect[:rank]], stretches[:rank] - 1
        if is_dense:
            basis, stretch = np.eye(ndim) + (basis.T * stretch) @ basis, stretch[:0]
        return Metric(DENSE if is_dense else LOW_RANK, diagonal.scale, basis, stretch, frequency), costs[rank]


def _eigh_cost(size: int) -> float:
    return size**3 + 300.0 * size**2


def _row_space(rows: Array) -> Array:
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > 1e-10 * values[-1]
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ rows


def _solve_for_axes(draws: Array, forces: Array, ridge: float) -> Array:
    """As rows, the eigenvectors of the S that solves S G S = X for the two scatter matrices."""
    scatters = draws.T @ draws, forces.T @ forces
    for scatter in scatters:
        scatter.flat[:: len(scatter) + 1] += ridge + 1e-15 * scatter.trace()
    root = np.linalg.cholesky(scatters[1])
    values, vectors = np.linalg.eigh(root.T @ scatters[0] @ root)
    factor = np.linalg.solve(root.T, vectors * np.maximum(values, 0.0) ** 0.25)
    return np.linalg.eigh(factor @ factor.T)[1].T
