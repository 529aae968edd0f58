"""Bending single coordinates, so that a skewed one is nearly normal.

The log of a scale that the data barely bound has a long tail on one side and a wall on the other. No step
suits both. The chain moves in y, where `x = knee + y - lean * (sqrt(width**2 + y**2) - width)`. That is
straight on each side, so a tail that warm-up did not see keeps its kind.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ppl_logp.samplers.layout import BEND, Array, Indices

# The candidates: a lean, how far the knee lies into the long tail, and a width; in standard deviations.
_LEANS, _KNEES, _WIDTHS = np.array(list(itertools.product((0.4, 0.6, 0.75, 0.87), (0, 1), (1.2, 2.5)))).T[
    ..., None
]
# A coordinate that spreads less is normal enough. One that spreads more is on a ridge, so is not bent alone.
LEAST_SPREAD, _MOST_SPREAD = 1.04, 2.5
# A bend must take away this share of the spread's excess over one.
_LEAST_GAIN = 0.25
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
        spread = _spread(x, slopes)
        columns = np.flatnonzero(spread > LEAST_SPREAD)
        if len(columns) and spread.max() > _RIDGE and 1 < len(columns) <= min(_MOST_TOGETHER, len(x) / 8):
            with suppress(np.linalg.LinAlgError):
                return cls(_fitted_together(columns, x[:, columns], slopes[:, columns]))
        columns = columns[spread[columns] < _MOST_SPREAD]
        columns = columns[np.argsort(-spread[columns], kind="stable")[:_MOST_BENDS]]
        sag = _sag(x[:, columns], slopes[:, columns]) if len(columns) else np.zeros(0)
        if not len(columns := columns[is_curved := sag**2 > 0.5 * _LEAST_GAIN * (1 - spread[columns] ** -2)]):
            return STRAIGHT
        x, slopes = x[:, columns], slopes[:, columns]
        each = _candidates(columns, x, -np.sign(sag[is_curved]))
        spreads = _spread(*_bent(x, slopes, each[:, None]))
        best = spreads.argmin(axis=0), np.arange(len(columns))
        return cls(each[best][spreads[best] - 1 < (1 - _LEAST_GAIN) * (spread[columns] - 1)])

    def bend(self, x: Array, slopes: Array) -> tuple[Array, Array]:
        if len(table := self.table):
            x, slopes, at = x.copy(), slopes.copy(), table["column"]
            x[:, at], slopes[:, at] = _bent(x[:, at], slopes[:, at], table)
        return x, slopes

    def straighten(self, y: Array, slopes: Array) -> tuple[Array, Array]:
        """The inverse of `bend`."""
        if len(table := self.table):
            y, slopes, at, lean, width = (
                y.copy(),
                slopes.copy(),
                table["column"],
                table["lean"],
                table["width"],
            )
            root, stretch, pull = _derivatives(y[:, at], lean, width)
            y[:, at] += table["knee"] - lean * (root - width)
            slopes[:, at] = (slopes[:, at] - pull) / stretch
        return y, slopes


STRAIGHT = Bends(np.zeros(0, BEND))


def _derivatives(y: Array, lean: Array, width: Array) -> tuple[Array, Array, Array]:
    """The root, dx/dy, and the slope of the log of that."""
    root = np.sqrt(width * width + y * y)
    stretch = 1 - lean * y / root
    return root, stretch, -lean * width * width / (root * root * root * stretch)


def _sag(x: Array, slopes: Array) -> Array:
    """The slopes' correlation with what a parabola in x adds to a line. A bend takes out little else."""
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    parabola = z * (z - (z * z * z).mean(axis=0)) - 1
    return (slopes * parabola).mean(axis=0) / (slopes.std(axis=0) * parabola.std(axis=0))


def _candidates(columns: Indices, x: Array, side: Array) -> np.ndarray:
    """For each column, along the last axis. The long tail is below if the side is positive."""
    table, sd = np.zeros((len(_LEANS), len(side)), BEND), x.std(axis=0)
    table["column"], table["knee"] = columns, x.mean(axis=0) - side * _KNEES * sd
    table["lean"], table["width"] = side * _LEANS, _WIDTHS * sd
    return table


def _fitted_together(columns: Indices, x: Array, slopes: Array) -> np.ndarray:
    """One column after another, for what a dense metric would leave. A bend can straighten a curved ridge."""
    both, chosen = np.stack([x, slopes])[:, None], []
    least, misses = _joint_excess(*both)[0], 0
    for k in np.argsort(-np.abs(((x - x.mean(axis=0)) ** 3).mean(axis=0)) / x.std(axis=0) ** 3):
        if least < LEAST_SPREAD - 1 or misses == _MOST_MISSES:
            break
        each = _candidates(columns[[k, k]], x[:, [k, k]], np.array([1.0, -1.0])).ravel()
        trials = np.repeat(both, len(each), axis=1)
        trials[..., k] = _bent(x[:, k], slopes[:, k], each[:, None])
        excess = _joint_excess(*trials)
        if excess[best := np.argmin(excess)] < least - _LEAST_GAIN * least / len(columns):
            both, least = trials[:, [best]], excess[best]
            chosen.append(each[best])
        else:
            misses += 1
    return np.array(chosen, BEND)


def _joint_excess(x: Array, slopes: Array) -> Array:
    """`_spread` less one, summed over the canonical correlations of each pair of tables."""
    x, slopes = (a - a.mean(axis=1, keepdims=True) for a in (x, slopes))
    first, second = (np.linalg.cholesky(a.mT @ a) for a in (x, slopes))
    cross = np.linalg.solve(second, np.linalg.solve(first, x.mT @ slopes).mT)
    return (1 / np.linalg.svdvals(cross) - 1).sum(axis=1)


def _bent(x: Array, slopes: Array, table: np.ndarray) -> tuple[Array, Array]:
    knee, lean, width = table["knee"], table["lean"], table["width"]
    z, rest = x - (knee + lean * width), 1 - lean * lean
    y = (z + lean * np.sqrt(z * z + rest * width * width)) / rest
    _, stretch, pull = _derivatives(y, lean, width)
    return y, slopes * stretch + pull


def _spread(x: Array, slopes: Array) -> Array:
    """One over the size of their correlation along the draws' axis, which is one for a normal."""
    x, slopes = (a - a.sum(axis=-2, keepdims=True) / a.shape[-2] for a in (x, slopes))
    return np.sqrt((x * x).sum(axis=-2) * (slopes * slopes).sum(axis=-2)) / np.abs((x * slopes).sum(axis=-2))
