"""The part of the Hessian among a map's tail rows that the map can follow, read from a few probes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ppl_logp.samplers.arrangement import Arrangement
from ppl_logp.samplers.curvature import Curvature
from ppl_logp.samplers.groups import Group, Series
from ppl_logp.samplers.layout import Array, Indices

_PROBES = 2  # Their mean damps the noise from elements that do share data.


class Tail:
    """In the non-centred coordinates of `curvature`, with rows of this `width`, around the target's `mean`.

    Siblings are eliminated last first, which leaves each row's `precision` and its `regression` on the
    siblings before it. For a series, `precision - 1` is that of each level. A probe moves whole groups at
    once, so it reads the Hessian exactly if a group's elements, or a series' levels, share no data.
    """

    def __init__(self, arrangement: Arrangement, curvature: Curvature, width: Array, mean: Array) -> None:
        self._arrangement, n_moved = arrangement, arrangement.n_moved
        self.precision, self.regression = np.ones(n_moved), np.zeros((arrangement.most_siblings, n_moved))
        #: The information that leaves the mean of every standardised step at zero.
        self.resting_infos = np.zeros(n_moved)
        self._series = [_Levels.of(rows, group, width, mean) for rows, group in arrangement.series]
        stop = self._series[0].rows.start if self._series else n_moved
        if arrangement.n_head < stop:
            self._probe_groups(curvature, np.arange(arrangement.n_head, stop))
        if self._series:
            self._probe_series(curvature)

    def _probe_groups(self, curvature: Curvature, own: Indices) -> None:
        n_moved, colours = self._arrangement.n_moved, self._arrangement.colours
        moves = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, n_moved)) * curvature.lengths
        moves[:, own[-1] + 1 :] = 0.0
        probes = moves[:, None] * (colours == np.arange(colours[own].max() + 1)[:, None])
        images = curvature.times(probes.reshape(-1, n_moved)).reshape(probes.shape)

        def entries(rows: Indices, columns: Indices) -> Array:
            return (images[:, colours[columns], rows] / moves[:, columns]).mean(axis=0)

        self.precision[own] = np.maximum(entries(own, own), 1.0)
        for start, size, count in self._arrangement.families:
            rows = start + np.arange(count * size).reshape(count, size)
            blocks = entries(rows[:, None], rows[None])
            blocks = (blocks + blocks.swapaxes(0, 1)) / 2
            for k in reversed(range(count)):
                self.precision[rows[k]] = np.maximum(blocks[k, k], 1.0)
                factors = blocks[k, :k] / self.precision[rows[k]]
                self.regression[:k, rows[k]] = factors[::-1]
                blocks[:k, :k] -= factors[:, None] * blocks[k, :k]

    def _probe_series(self, curvature: Curvature) -> None:
        """Raise all the levels of a series alike."""
        colours = self._arrangement.colours[[levels.rows.start for levels in self._series]]
        colours = np.unique(colours, return_inverse=True)[1]
        probes = np.zeros((colours.max() + 1, self._arrangement.n_moved))
        for colour, levels in zip(colours, self._series, strict=True):
            probes[colour, levels.rows] = levels.steps(np.ones(len(levels.width)))
        from_data = curvature.times(probes) - probes
        for colour, levels in zip(colours, self._series, strict=True):
            precision = np.maximum(levels.by_level(from_data[colour, levels.rows]), 0.0)
            self.precision[levels.rows], self.resting_infos[levels.rows] = (
                1 + precision,
                precision * levels.rest,
            )

    def _sibling_pairs(self) -> Iterator[tuple[int, slice, slice]]:
        """Each pair's distance less one, the later sibling's rows and the earlier's, by the later."""
        for start, size, count in self._arrangement.families:
            rows = [slice(start + k * size, start + (k + 1) * size) for k in range(count)]
            for later in range(count):
                for earlier in range(later):
                    yield later - earlier - 1, rows[later], rows[earlier]

    def infos(self, means: Array) -> Array:
        """The information that moves the rows by these `means`, which run along the last axis."""
        result = means.copy()
        for gap, later, earlier in self._sibling_pairs():
            result[..., later] += self.regression[gap, later] * means[..., earlier]
        result *= self.precision
        for levels in self._series:
            steps, precision = means[..., levels.rows], self.precision[levels.rows] - 1
            result[..., levels.rows] = levels.by_level(steps) + precision * levels.summed(steps)
        return result

    def solve(self, rows: Array) -> Array:
        """The product of each row with the inverse of this Hessian."""
        result, pairs = rows.copy(), list(self._sibling_pairs())
        for gap, later, earlier in reversed(pairs):
            result[:, earlier] -= self.regression[gap, later] * result[:, later]
        result /= self.precision
        for gap, later, earlier in pairs:
            result[:, later] -= self.regression[gap, later] * result[:, earlier]
        for levels in self._series:
            result[:, levels.rows] = levels.solve(self.precision[levels.rows] - 1, rows[:, levels.rows])
        return result


@dataclass(frozen=True, eq=False)
class _Levels:
    """How a series' levels follow from its standardised steps, which run along the last axis."""

    rows: slice
    width: Array
    constant: float
    persistence: float
    first_mean: float

    @classmethod
    def of(cls, rows: slice, group: Group, width: Array, x: Array) -> "_Levels":
        constant, persistence = group.formula(x) if group.formula else (0.0, 1.0)
        assert isinstance(group.dependence, Series)
        return cls(rows, width[rows], constant, persistence, group.dependence.first_mean)

    @property
    def rest(self) -> Array:
        """The levels when every step is zero."""
        pushes = np.full(len(self.width), self.constant)
        pushes[0] = self.first_mean
        return self.summed(pushes / self.width)

    def steps(self, levels: Array) -> Array:
        result = levels.copy()
        result[..., 1:] -= self.persistence * levels[..., :-1]
        return result / self.width

    def summed(self, steps: Array) -> Array:
        """The inverse of `steps`."""
        return _tridiagonal_solve(np.ones(len(self.width)), -self.persistence, 0.0, steps * self.width)

    def by_level(self, by_step: Array) -> Array:
        """The transpose of `steps`, which carries gradients."""
        result = by_step / self.width
        result[..., :-1] -= self.persistence * result[..., 1:]
        return result

    def solve(self, precision: Array, by_step: Array) -> Array:
        prior = self.width**-2
        diagonal = precision + prior + self.persistence**2 * np.append(prior[1:], 0.0)
        beside = -self.persistence * prior[1:]
        return self.steps(_tridiagonal_solve(diagonal, beside, beside, self.by_level(by_step)))


def _tridiagonal_solve(diagonal: Array, below: Array | float, above: Array | float, rows: Array) -> Array:
    from scipy.linalg import solve_banded

    bands = np.zeros((3, len(diagonal)))
    bands[0, 1:], bands[1], bands[2, :-1] = above, diagonal, below
    try:
        return solve_banded((1, 1), bands, rows.T, check_finite=False).T
    except np.linalg.LinAlgError:
        return np.full_like(rows, np.nan)
