"""Bending single coordinates, so that a skewed one is nearly normal.

The log of a scale that the data barely bound has a long tail on one side and a wall on the other. No step
suits both. The chain moves in y, where `x = knee + y - lean * (sqrt(width**2 + y**2) - width)`. That is
straight on each side, so a tail that warm-up did not see keeps its kind.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from ppl_logp.samplers.layout import BEND, Array

# The candidates: a lean, how far the knee lies into the long tail, and a width; in standard deviations.
_LEANS, _KNEES, _WIDTHS = np.array(list(itertools.product((0.4, 0.6, 0.75, 0.87), (0, 1), (1.2, 2.5)))).T[
    ..., None, None
]
# A coordinate that spreads less is normal enough. One that spreads more is on a ridge, which a bend would curve.
_LEAST_SPREAD, _MOST_SPREAD = 1.04, 2.5
# A bend must take away this share of the spread's excess over one.
_LEAST_GAIN = 0.25
_MOST_BENDS, _MOST_DRAWS = 64, 200


@dataclass(frozen=True, eq=False)
class Bends:
    """`table` has the dtype `BEND`."""

    table: np.ndarray

    @classmethod
    def none(cls) -> "Bends":
        return cls(np.zeros(0, BEND))

    @classmethod
    def fitted(cls, x: Array, slopes: Array) -> "Bends":
        """Those that bring these draws and their slopes closest to a straight line."""
        x, slopes = x[-_MOST_DRAWS:], slopes[-_MOST_DRAWS:]
        spread = _spread(x, slopes)
        columns = np.flatnonzero((spread > _LEAST_SPREAD) & (spread < _MOST_SPREAD))
        if not len(columns := columns[np.argsort(-spread[columns], kind="stable")[:_MOST_BENDS]]):
            return cls.none()
        x, slopes = x[:, columns], slopes[:, columns]
        mean, sd = x.mean(axis=0), x.std(axis=0)
        z = (x - mean) / sd
        side = -np.sign((slopes * (z * z - 1 - z * (z**3).mean(axis=0))).sum(axis=0))
        knee, lean, width = mean - side * _KNEES * sd, side * _LEANS, _WIDTHS * sd
        spreads = _spread(*_bent(x, slopes, knee, lean, width))
        best, each = spreads.argmin(axis=0), np.arange(len(columns))
        table = np.zeros(len(columns), BEND)
        table["column"] = columns
        for name, values in (("knee", knee), ("lean", lean), ("width", width)):
            table[name] = values[best, 0, each]
        return cls(table[spreads[best, each] - 1 < (1 - _LEAST_GAIN) * (spread[columns] - 1)])

    def bend(self, x: Array, slopes: Array) -> tuple[Array, Array]:
        if len(table := self.table):
            x, slopes, at = x.copy(), slopes.copy(), table["column"]
            x[:, at], slopes[:, at] = _bent(
                x[:, at], slopes[:, at], table["knee"], table["lean"], table["width"]
            )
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


def _derivatives(y: Array, lean: Array, width: Array) -> tuple[Array, Array, Array]:
    """The root, dx/dy, and the slope of the log of that."""
    root = np.sqrt(width * width + y * y)
    stretch = 1 - lean * y / root
    return root, stretch, -lean * width * width / (root * root * root * stretch)


def _bent(x: Array, slopes: Array, knee: Array, lean: Array, width: Array) -> tuple[Array, Array]:
    z, rest = x - (knee + lean * width), 1 - lean * lean
    y = (z + lean * np.sqrt(z * z + rest * width * width)) / rest
    _, stretch, pull = _derivatives(y, lean, width)
    return y, slopes * stretch + pull


def _spread(x: Array, slopes: Array) -> Array:
    """One over the size of their correlation along the draws' axis, which is one for a normal."""
    x, slopes = (a - a.sum(axis=-2, keepdims=True) / a.shape[-2] for a in (x, slopes))
    return np.sqrt((x * x).sum(axis=-2) * (slopes * slopes).sum(axis=-2)) / np.abs((x * slopes).sum(axis=-2))
