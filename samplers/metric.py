"""Fisher metrics: linear maps that bring draws and their gradients closest to those of a standard normal."""

import contextlib
import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ppl_logp.assembler.builder import INT
from ppl_logp.samplers.kernels import fitting
from ppl_logp.samplers.kernels.entry import address_of_kernel
from ppl_logp.samplers.layout import (
    CHOOSE_BENDS,
    DENSE,
    DIAGONAL,
    LOW_RANK,
    MEASURE,
    PRICE_RANKS,
    Array,
    Fitting,
    address_of,
)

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


@cache
def _kernel() -> Callable[[Fitting, int], None]:
    """It keeps the GIL, as taking that back from another chain's thread would outlast the call."""
    signature = ctypes.PYFUNCTYPE(None, ctypes.POINTER(Fitting), ctypes.c_int64)
    return signature(address_of_kernel(fitting.fit, Fitting, INT))


class Moments:
    """For each column of some draws and their gradients. `pairs` holds the two, with their means taken off.

    `scale` is the width that minimises the Fisher divergence. `spread` is the variance that both draws and
    gradients have in units of it: one for an independent normal, and more for anything else.
    `mean_force` is what had been taken off the gradients before.
    """

    def __init__(self, pairs: Array | tuple[Array, Array], mean_force: Array | float = 0.0) -> None:
        self.pairs = np.array(pairs, np.float64, order="C")
        _, self.count, size = self.pairs.shape
        table = np.zeros((fitting.ROWS, size))
        table[fitting.MEAN_FORCE] = mean_force
        self._work = work = Fitting(self.count, size, size, address_of(self.pairs), address_of(table))
        _kernel()(work, MEASURE)
        self.mean, self.mean_force = table[fitting.MEAN], table[fitting.MEAN_FORCE]
        self.scale, self.spread = table[fitting.SCALE], table[fitting.SPREAD]
        #: One over the size of the correlation. `spread` is less where that estimate may be noise.
        self.raw_spread = table[fitting.RAW_SPREAD]
        #: The largest spread, their sum, and their summed squared distance from one.
        self.widest, self.total_spread, self.misfit = work.widest, work.total_spread, work.misfit
        #: Whether every scale is positive and finite.
        self.is_usable, self._correlation = work.is_usable, work.correlation

    def choose_bends(self, bends: np.ndarray, candidates: np.ndarray) -> None:
        """Fill in each of the `bends` for its column, if a candidate or its mirror image gains enough."""
        work = self._work
        work.n_bends, work.bends = len(bends), address_of(bends)
        work.n_candidates, work.candidates = len(candidates), address_of(candidates)
        _kernel()(work, CHOOSE_BENDS)

    @property
    def effective_draws(self) -> float:
        """Roughly, the independent draws of the slowest column, if each is a first-order autoregression."""
        correlation, count = self._correlation, self.count
        # The largest of many estimates is too large.
        correlation -= (1 - correlation * correlation) * (math.log(len(self.scale)) / count) ** 0.5
        return count * (1 - correlation) / (1 + correlation) if correlation > -1 else 0.0


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def effective_draws_by_lags(draws: Array) -> float:
    """Of the slowest centred column, by Geyer's sum over lags. It sees a slow drift under quick moves."""
    early = sum(_dots(draws[lag:], draws[:-lag]) for lag in range(1, 5)) / _dots(draws, draws)
    slowest = draws[:, np.argsort(-early)[:_SLOWEST]]
    spectrum = np.abs(np.fft.rfft(slowest, 2 * len(draws), axis=0)) ** 2
    correlations = np.fft.irfft(spectrum, axis=0)[: len(draws) // 2 * 2] / _dots(slowest, slowest)
    pairs = np.minimum.accumulate(correlations[::2] + correlations[1::2], axis=0)
    return len(draws) / max(float(2 * np.maximum(pairs, 0).sum(axis=0).max() - 1), 1.0)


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

    def __call__(self, moments: Moments, settled: bool, fallback: Array | float) -> Metric:
        """`settled` says that the draws are typical. Coordinates that did not move get `fallback`'s scale."""
        scale, ndim = moments.scale, len(moments.scale)
        if not moments.is_usable:
            # A gradient of zero says nothing, but the draws still show the width.
            widths = moments.pairs[0].std(axis=0)
            scale = _usable(scale, _usable(widths, fallback))
        diagonal = Metric.diagonal(scale, (moments.total_spread / ndim) ** 0.5)
        if not math.isfinite(diagonal.frequency):
            return Metric.diagonal(scale)
        is_good = ndim == 1 or moments.widest < _LEAST_GAIN
        if self.choice == "diag" or (self.choice == "auto" and is_good):
            return diagonal
        pairs, mean_force = moments.pairs * np.array([1 / scale, scale])[:, None], moments.mean_force * scale
        best, least = diagonal, np.inf
        with contextlib.suppress(np.linalg.LinAlgError):
            plentiful = settled and moments.count >= _PLENTY * ndim
            if not plentiful and (axes := self._hessian_axes(scale, moments.spread)) is not None:
                best, least = self._choose_rank(diagonal, mean_force, axes, pairs)
            is_perfect = best.kind == DENSE and best.frequency < _PERFECT_FREQUENCY
            wants_more = (settled or least == np.inf) and not is_perfect
            if wants_more and (found := self._fisher_axes(pairs)):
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

    def _fisher_axes(self, pairs: Array) -> tuple[Array, Array] | None:
        """The axes of the dense Fisher metric, and the draws and forces by which to judge them."""
        _, count, ndim = pairs.shape
        if (rows := self._affordable_rows(count, ndim)) < _FEWEST_ROWS:
            return None
        if rows < count:
            pairs = pairs[:, np.linspace(0, count - 1, rows).astype(np.int64)]
        if rows >= _PLENTY * ndim:
            return _solve_for_axes(pairs, _RIDGE), pairs
        # Axes found in few draws fit their noise, so the last third is held out.
        cut = 2 * rows // 3
        seen, held = (x - x.sum(axis=1, keepdims=True) / x.shape[1] for x in (pairs[:, :cut], pairs[:, cut:]))
        ridge = _RIDGE if cut > ndim + 1 else _RIDGE_FOR_FEW
        if 2 * cut >= ndim:
            return _solve_for_axes(seen, ridge), held
        span = _row_space(seen.reshape(-1, ndim))
        return (_solve_for_axes(seen @ span.T, ridge) @ span, held) if len(span) else None

    def _affordable_rows(self, count: int, ndim: int) -> int:
        rows, least = count, 0 if self.choice == "auto" else 32
        while rows > least and self.choice != "dense":
            size = min(ndim, 4 * rows // 3)
            if 3 * _eigh_cost(size) + 1.5 * size * max(size, rows) * ndim <= self.budget:
                break
            rows = rows * 3 // 4 if rows > 24 else 0
        return rows

    def _choose_rank(
        self, diagonal: Metric, mean_force: Array, axes: Array, pairs: Array
    ) -> tuple[Metric, float]:
        """The best metric that rescales some of these axes, and its relative cost per effective draw."""
        ndim, size, choice = len(diagonal.scale), len(axes), self.choice
        moments = Moments(pairs @ axes.T, axes @ mean_force)
        stretches = moments.scale if moments.is_usable else _usable(moments.scale, 1.0)
        by_effect = np.minimum(stretches, 1 / stretches).argsort(kind="stable")
        table = np.zeros((5, size + 1))
        table[0, :size], table[1, :size] = stretches[by_effect], moments.spread[by_effect]
        stiffness = ndim * diagonal.frequency**2
        _kernel()(Fitting(0, size, ndim, 0, address_of(table), self.gradient_cost, stiffness), PRICE_RANKS)
        costs, frequencies = table[2:4].tolist()
        if not math.isfinite(sum(costs)):
            return diagonal, np.inf
        rank = size if choice == "dense" else costs.index(min(costs[1:]), 1)
        if choice == "auto" and costs[0] < _LEAST_GAIN * costs[rank]:
            return diagonal, costs[0]
        if choice == "dense" or (choice == "auto" and 2 * rank + 4 > ndim and ndim <= LARGEST_DENSE):
            mixing = (axes.T * (stretches - 1)) @ axes
            mixing.flat[:: ndim + 1] += 1
            return Metric(DENSE, diagonal.scale, mixing, np.zeros(0), frequencies[size]), costs[size]
        basis, stretch = axes[by_effect[:rank]], table[0, :rank] - 1
        return Metric(LOW_RANK, diagonal.scale, basis, stretch, frequencies[rank]), costs[rank]


def _usable(scales: Array, fallback: Array | float) -> Array:
    return np.where((scales > 0) & (scales < np.inf), scales, fallback)


def _eigh_cost(size: int) -> float:
    return size**3 + 300.0 * size**2


def _row_space(rows: Array) -> Array:
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > 1e-10 * values[-1]
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ rows


def _solve_for_axes(pairs: Array, ridge: float) -> Array:
    """As rows, the eigenvectors of the S that solves S G S = X for the two scatter matrices."""
    scatters = [rows.T @ rows for rows in pairs]
    for scatter in scatters:
        scatter.flat[:: len(scatter) + 1] += ridge + 1e-15 * scatter.trace()
    root = np.linalg.cholesky(scatters[1])
    values, vectors = np.linalg.eigh(root.T @ scatters[0] @ root)
    factor = np.linalg.solve(root.T, vectors * np.maximum(values, 0.0) ** 0.25)
    return np.linalg.eigh(factor @ factor.T)[1].T
