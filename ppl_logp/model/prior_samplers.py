"""Three ways to draw from a density that a constraint cuts off, each for many draws at once."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

Density = Callable[[np.ndarray], Sequence[np.ndarray]]
Proposal = Callable[[np.ndarray], tuple[list[np.ndarray], np.ndarray]]
#: Rejection gives up at about the thousand evaluations that a chain of `by_hmc` takes.
LEAST_YIELD = 1e-3


def by_rejection(
    propose: Proposal, count: int, least_yield: float = LEAST_YIELD
) -> tuple[list[np.ndarray], np.ndarray]:
    """`count` draws, and where they are still pending once less than `least_yield` is accepted.

    `propose(rows)` gives arrays with a proposal for each of those draws, and booleans over their first axes.
    """
    arrays, accepted = propose(np.arange(count))
    arrays, pending = [np.array(x) for x in arrays], ~accepted
    # Enough proposals for a round to measure its yield, as far as 2 ** 21 numbers go.
    width = max(count, min(int(10 / least_yield), 2**21 * count // max(1, sum(x.size for x in arrays))))
    surplus = 0.0
    while pending.any() and surplus >= 0:
        rows = np.resize(np.flatnonzero(pending.reshape(count, -1).any(axis=1)), width)
        proposals, accepted = propose(rows)
        is_open = pending[rows]
        which, *within = np.nonzero(accepted & is_open)
        for array, proposal in zip(arrays, proposals, strict=True):
            array[rows[which], *within] = proposal[which, *within]
        pending[rows[which], *within] = False
        # Earlier rounds count for a while, so that one unlucky round does not end it.
        surplus = 0.8 * surplus + len(which) - least_yield * np.count_nonzero(is_open)
    return arrays, pending


def in_order(
    log_density: Callable[..., np.ndarray], seeds: np.ndarray, lowest: float, count: int, rng: Generator
) -> np.ndarray | None:
    """Independent elements, given that they rise from `lowest`; None if no grid that fits in memory will do.

    `log_density(grid)` has a row for each element. A forward pass over the grid integrates out the elements
    before each, and a backward pass inverts the cumulative distributions that result. The grid begins around
    `seeds`, and gains points where trial draws fall until the logs rise little across their cells.
    """
    ladder, grid = np.geomspace(1e-12, 1e12, 200) * [[-1], [1]], np.zeros(1)
    points = np.append(seeds, [ladder, np.median(np.append(seeds[np.isfinite(seeds)], 0)) + ladder])
    for attempt in range(20):
        grid = np.union1d(grid, points[np.isfinite(points) & (points > lowest)])
        if len(grid) * seeds.shape[-1] > 2**24:
            break
        densities, cdfs = log_density(grid), [np.zeros(len(grid))]
        densities[~np.isfinite(densities)] = -np.inf
        for density in densities:
            heights = density + cdfs[-1]
            masses = np.logaddexp(heights[1:], heights[:-1]) + np.log(np.diff(grid) / 2)
            cdfs.append(np.logaddexp.accumulate(np.append(-np.inf, masses)))
        if cdfs[-1][-1] == -np.inf:
            break
        cells = np.searchsorted(grid, _backward(grid, cdfs[1:], 1000, rng)).clip(1, len(grid) - 1)
        with np.errstate(invalid="ignore"):
            rises = [
                cdf[k] - cdf[k - 1] + abs(x[k] - x[k - 1])
                for cdf, x, k in zip(cdfs[1:], densities, cells, strict=True)
            ]
        # This passes rises of 0.1 throughout, which err by their square over 12, or one draw in a steep cell.
        errors = np.fmin(rises, 1) ** 3 + 1e-12
        if attempt > 3 and errors.mean(axis=1).max() < 0.002:
            return _backward(grid, cdfs[1:], count, rng).T
        (ends,) = np.nonzero(np.diff(densities > -np.inf).any(axis=0))  # A support ends in these cells.
        cells = rng.choice(cells.ravel(), len(grid) // 3, p=errors.ravel() / errors.sum())
        cells = np.append(cells, np.repeat(ends + 1, 30))
        points = rng.uniform(grid[cells - 1], grid[cells])
    return None


def _backward(grid: np.ndarray, cdfs: list[np.ndarray], count: int, rng: Generator) -> np.ndarray:
    """Each element below the next, by its log CDF, which is taken to be linear in each cell."""
    drawn = [np.full(count, grid[-1])]
    for cdf in reversed(cdfs):
        first = np.argmax(cdf > -np.inf)
        edges, levels = grid[first - 1 :], np.append(cdf[first] - 40, cdf[first:])
        level = np.interp(drawn[-1], edges, levels) - rng.exponential(size=count)
        drawn.append(np.interp(level, levels, edges))
    return np.array(drawn[:0:-1])


def by_hmc(density: Density, start: np.ndarray, rng: Generator) -> tuple[np.ndarray, bool]:
    """The last state of one chain for each log density, and whether the chains mixed.

    `density(u)` gives log densities over the first axes of `u`, and their gradient. Each chain tunes its own
    step and scales, window by window, until two windows agree on the means. One more runs untuned.
    """

    def at(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logp, gradient = density(u.reshape(start.shape))
        return np.fmax(logp.reshape(-1, 1), -np.inf), gradient.reshape(logp.size, -1)

    logp, gradient = at(start)
    gradient[~np.isfinite(gradient)] = 0
    u, length = start.reshape(gradient.shape), 20
    step, scale = np.full(logp.shape, 0.5), 1 / np.maximum(abs(gradient), 1)
    mean, variance, has_mixed = u, 0 * u, False
    with np.errstate(all="ignore"):
        for window in range(25):
            origin, sums, is_last = u, np.zeros((3, *u.shape)), has_mixed
            for _ in range(length):
                momentum = rng.standard_normal(u.shape)
                stride = scale * step * rng.uniform(0.2, 1, step.shape)
                energy, new_u = (momentum**2).sum(1, keepdims=True) / 2 - logp, u
                momentum += stride * gradient / 2
                for _ in range(8 << window // 6):  # Chains that are slow to mix get longer paths.
                    new_logp, new_gradient = at(new_u := new_u + stride * momentum)
                    momentum += (kick := stride * new_gradient)
                gain = energy + new_logp - ((momentum - kick / 2) ** 2).sum(1, keepdims=True) / 2
                chance = np.nan_to_num(np.exp(np.minimum(gain, 0)))
                moves = rng.random(chance.shape) < chance
                u, logp = np.where(moves, new_u, u), np.where(moves, new_logp, logp)
                gradient = np.where(moves, new_gradient, gradient)
                step = step if is_last else step * np.exp((chance - 0.85) / (1 + window / 2))
                sums += [u - origin, (u - origin) ** 2, gradient**2]
            if is_last:
                break
            shift, square, force = sums / length
            before, mean, variance = (mean, variance), origin + shift, square - shift**2
            drift = np.fmin((mean - before[0]) ** 2 / (variance + before[1]), 1)
            has_mixed = window > 1 and drift.mean(axis=0).max(initial=0) < 0.25
            scale = np.where(np.isfinite(fitted := (variance / force) ** 0.25) & (fitted > 0), fitted, scale)
    return u.reshape(start.shape), has_mixed
