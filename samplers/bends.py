"""Bending single coordinates, so that a skewed one is nearly normal.

The log of a scale that the data barely bound has a long tail on one side and a wall on the other. No step
suits both. The chain moves in y, where `x = knee + y - lean * (sqrt(width**2 + y**2) - width)`. That is
straight on each side, so a tail that warm-up did not see keeps its kind.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ppl_logp.samplers.kernels.bends import bent, bent_slope, straight, stretch_at
from ppl_logp.samplers.kernels.fitting import LEAST_BEND_GAIN
from ppl_logp.samplers.layout import BEND, Array, Indices
from ppl_logp.samplers.metric import Moments

# In standard deviations, for a long tail below, into which the knee may lie.
_CANDIDATES = np.array(
    [(0, knee, lean, width) for lean in (0.4, 0.6, 0.75, 0.87) for knee in (0, -1) for width in (1.2, 2.5)],
    BEND,
)
# A coordinate that spreads less is normal enough. One that spreads more is on a ridge, so is not bent alone.
LEAST_SPREAD, _MOST_SPREAD = 1.04, 2.5
# Up to so many coordinates are bent together, if one of them spreads this far.
_MOST_TOGETHER, _RIDGE = 12, 1.5
# The most skewed are tried first, until so many have gained nothing.
_MOST_MISSES = 3
_MOST_BENDS, _MOST_DRAWS = 64, 200


@dataclass(frozen=True, eq=False)
class Bends:
    """`table` has the dtype `BEND`."""

    table: np.ndarray

    @classmethod
    def fitted(cls, x: Array, slopes: Array) -> "Bends":
        """Those that bring these draws and their slopes closest to a straight line."""
        x, slopes = x[-_MOST_DRAWS:], slopes[-_MOST_DRAWS:]
        spread = (moments := Moments((x, slopes))).raw_spread
        columns = np.flatnonzero(spread > LEAST_SPREAD)
        if len(columns) and spread.max() > _RIDGE and 1 < len(columns) <= min(_MOST_TOGETHER, len(x) / 8):
            with suppress(np.linalg.LinAlgError):
                return cls(_fitted_together(columns, x[:, columns], slopes[:, columns]))
        columns = columns[spread[columns] < _MOST_SPREAD]
        columns = columns[np.argsort(-spread[columns], kind="stable")[:_MOST_BENDS]]
        table = np.zeros(len(columns), BEND)
        table["column"] = columns
        moments.choose_bends(table, _CANDIDATES)
        return cls(table[table["lean"] != 0])

    def bend(self, x: Array, slopes: Array) -> tuple[Array, Array]:
        if len(table := self.table):
            x, slopes, at = x.copy(), slopes.copy(), table["column"]
            x[:, at], slopes[:, at] = _bent(x[:, at], slopes[:, at], table)
        return x, slopes

    def straighten(self, y: Array, slopes: Array) -> tuple[Array, Array]:
        """The inverse of `bend`."""
        if len(table := self.table):
            y, slopes, at = y.copy(), slopes.copy(), table["column"]
            own, shape = y[:, at], (table["lean"], table["width"])
            y[:, at] = straight(own, table["knee"], *shape)
            slopes[:, at] = (slopes[:, at] - bent_slope(own, 0 * own, *shape)) / stretch_at(own, *shape)
        return y, slopes


STRAIGHT = Bends(np.zeros(0, BEND))


def _candidates(column: int, x: Array) -> np.ndarray:
    """For a long tail on either side."""
    table, sides, sd = np.repeat(_CANDIDATES, 2), np.tile([1.0, -1.0], len(_CANDIDATES)), x.std()
    table["column"], table["knee"] = column, x.mean() + sides * table["knee"] * sd
    table["lean"], table["width"] = sides * table["lean"], table["width"] * sd
    return table


def _fitted_together(columns: Indices, x: Array, slopes: Array) -> np.ndarray:
    """One column after another, for what a dense metric would leave. A bend can straighten a curved ridge."""
    both, chosen = np.stack([x, slopes])[:, None], []
    least, misses = _joint_excess(*both)[0], 0
    for k in np.argsort(-np.abs(((x - x.mean(axis=0)) ** 3).mean(axis=0)) / x.std(axis=0) ** 3):
        if least < LEAST_SPREAD - 1 or misses == _MOST_MISSES:
            break
        each = _candidates(columns[k], x[:, k])
        trials = np.repeat(both, len(each), axis=1)
        trials[..., k] = _bent(x[:, k], slopes[:, k], each[:, None])
        excess = _joint_excess(*trials)
        if excess[best := np.argmin(excess)] < least - LEAST_BEND_GAIN * least / len(columns):
            both, least = trials[:, [best]], excess[best]
            chosen.append(each[best])
        else:
            misses += 1
    return np.array(chosen, BEND)


def _joint_excess(x: Array, slopes: Array) -> Array:
    """The spread less one, summed over the canonical correlations of each pair of tables."""
    x, slopes = (a - a.mean(axis=1, keepdims=True) for a in (x, slopes))
    first, second = (np.linalg.cholesky(a.mT @ a) for a in (x, slopes))
    cross = np.linalg.solve(second, np.linalg.solve(first, x.mT @ slopes).mT)
    return (1 / np.linalg.svdvals(cross) - 1).sum(axis=1)


def _bent(x: Array, slopes: Array, table: np.ndarray) -> tuple[Array, Array]:
    y = bent(x, table["knee"], table["lean"], table["width"])
    return y, bent_slope(y, slopes, table["lean"], table["width"])
