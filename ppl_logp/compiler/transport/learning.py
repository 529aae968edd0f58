"""A normal stand-in for the terms that read a predictor, from their slopes around some draws."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np

from ppl_logp.compiler.transport.one_sided import Entries
from ppl_logp.compiler.transport.precision import Normal

#: From draws and a row of shifts for each, to the unshifted predictors and the slopes after the shifts.
Probe: TypeAlias = Callable[[np.ndarray, np.ndarray | float], tuple[np.ndarray, np.ndarray]]

_DRAWS = 16
"""They give a curvature to within a tenth or so, and a rough one costs little speed."""
# Where each parameter has this many rows, their errors cancel, and fewer draws do.
_MANY_ROWS, _FEW_DRAWS = 32, 6
# Shares of a stand-in's curvature: one that is worth a correction, and one that is within its noise.
_LOOSE, _LEAST_SHARE = 0.6, 0.1
# A link has reached its asymptote after such a shift, and this share of a curvature is as good as none.
_FAR, _FLAT = 50.0, 1e-6


def signs(count: int, size: int) -> np.ndarray:
    """At random, but always the same. Each second row is minus the one before it."""
    half = 1.0 - 2.0 * np.random.default_rng(0).integers(2, size=(-(-count // 2), size), dtype=bool)
    return np.stack([half, -half], axis=1).reshape(-1, size)[:count]


class StandIn:
    """For one layer's predictors, which have these `sizes`. Without `points`, no slope was finite."""

    def __init__(
        self, draws: np.ndarray, sizes: Sequence[int], probe: Probe, entries: Entries | None
    ) -> None:
        count = _FEW_DRAWS if sum(sizes) > _MANY_ROWS * draws.shape[1] else _DRAWS
        picked = draws[np.linspace(0, len(draws) - 1, min(count, len(draws))).astype(int)]
        values, slopes = probe(picked, 0.0)
        usable = np.isfinite(slopes.sum(axis=1) + values.sum(axis=1))
        self.points, self._sizes, self._probe = picked[usable], sizes, probe
        if usable.any():
            values, slopes = (values, slopes) if usable.all() else (values[usable], slopes[usable])
            self._fit(values, slopes)
            if entries and len(entries.rows):
                self._flatten(entries, slopes)

    def _fit(self, values: np.ndarray, slopes: np.ndarray) -> None:
        """The curvature is that of a chord as long as the predictor's spread, which suits a kink too.

        All rows move at once, in random directions, so what ties one to another averages out. No chord leaves
        the draws' range, beyond which a wall would make the curvature of a one-sided row far too large.
        """
        self._value, self._slope = values.mean(axis=0), slopes.mean(axis=0)
        spread = np.maximum(np.sqrt(_mean_square(values - self._value)), 1e-8 * (1 + np.abs(values[0])))
        directions = signs(*values.shape)
        ends = values + directions * spread
        directions[(ends < values.min(axis=0)) | (ends > values.max(axis=0))] *= -1
        chords = (slopes - self._probe(self.points, directions * spread)[1]) * directions
        if not np.isfinite(curvature := chords.mean(axis=0)).all():
            is_finite = np.isfinite(chords)
            curvature = np.where(is_finite, chords, 0.0).sum(axis=0) / np.maximum(is_finite.sum(axis=0), 1)
        # A heavy tail curves the wrong way. At equilibrium, the slope's variance is a lower bound.
        floor = 0.5 * np.minimum(_mean_square(slopes - self._slope), spread**-2) + 1e-7 / (1 + spread**2)
        self._curvature = np.maximum(curvature / spread, floor)
        #: Whether the draws themselves show less curvature. The other variables' moves may be the cause.
        self.seems_tight = bool((self._shares(values - self._value, slopes - self._slope) < _LOOSE).any())

    def _flatten(self, entries: Entries, slopes: np.ndarray) -> None:
        limits = self._probe(self.points[[0, 0]], np.array([[-_FAR], [_FAR]]))[1]
        is_rising = np.array([slopes.max(axis=0) <= limits[0], slopes.min(axis=0) >= limits[1]])
        rows, level = entries.asymptotes(limits, is_rising)
        self._slope[rows] = level
        self._curvature[rows] *= _FLAT

    def _shares(self, moves: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """For each predictor, the curvature that these changes of slope show, over the stand-in's."""
        found = -np.einsum("ij,ij->j", moves, changes) / len(moves)
        expected = self._split(self._curvature * _mean_square(moves))
        return np.array([x.sum() / y.sum() for x, y in zip(self._split(found), expected, strict=True)])

    def loosen(self, before: np.ndarray, after: np.ndarray) -> None:
        """Match the curvature between points that the map's own steps join.

        Rows may move together, as a softmax's do, and the variables of earlier layers take up a part of any
        move. Then the data hold this layer less tightly than they hold each row alone.
        """
        (start, first), (end, second) = self._probe(before, 0.0), self._probe(after, 0.0)
        shares = np.fmax(np.fmin(self._shares(end - start, second - first), 1.0), _LEAST_SHARE)
        self._curvature *= np.repeat(shares, self._sizes)

    def normals(self) -> list[Normal]:
        pull = self._slope + self._curvature * self._value
        return list(map(Normal, self._split(self._curvature), self._split(pull)))

    def _split(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[start:end] for start, end in pairwise(accumulate(self._sizes, initial=0))]


def _mean_square(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", rows, rows) / len(rows)
