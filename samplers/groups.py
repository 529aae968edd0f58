"""Location-scale structure in a target, as plain arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["Group", "Linear"]


@dataclass(frozen=True, eq=False)
class Linear:
    """A sparse affine function: element `rows[k]` is `offset` plus a sum of `weights[k] * x[columns[k]]`."""

    offset: NDArray[np.float64]
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    weights: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Group:
    """Consecutive coordinates, from `start`, whose spread other coordinates control.

    The prior of a `centred` group has this `location` and a scale of `exp(log_scale)`. Any other has this
    `location` and a scale of `exp(log_scale.offset)` alone, and the rest of the model multiplies its
    deviations by the exponential of the terms of `log_scale`.

    Each term of `location` reads an earlier coordinate as `x`, `exp(x)` or `sigmoid(x)`, according to whether
    it has 0, 1 or 2 `bounds`. Each term of `log_scale` reads its coordinate as
    `log((floor + exp(x)) / (1 + saturation * exp(x)))`. Zeros give `x` itself, which suits a scale that was
    log-transformed; other values give scales that are bounded below or on both sides.

    The description only steers a change of variables. A wrong one makes sampling slow, not inexact.
    """

    name: str
    start: int
    centred: bool
    location: Linear
    bounds: NDArray[np.int64]
    log_scale: Linear
    floor: NDArray[np.float64]
    saturation: NDArray[np.float64]

    @property
    def size(self) -> int:
        return len(self.location.offset)


def check_groups(groups: tuple[Group, ...], ndim: int) -> None:
    """Refuse groups that would send native code out of bounds, or give a map that is not one to one."""
    end = 0
    for group in sorted(groups, key=lambda group: group.start):
        if not end <= group.start <= ndim - group.size:
            raise ValueError(f"group {group.name!r} overlaps another or lies outside the {ndim} coordinates")
        end, location = group.start + group.size, group.location
        if not (
            _is_valid(location, group.size, ndim, group.bounds)
            and np.all(location.columns < group.start + location.rows)
        ):
            raise ValueError(
                f"the location of group {group.name!r} must be finite and read earlier coordinates"
            )
        if not _is_valid(group.log_scale, group.size, ndim, group.floor, group.saturation):
            raise ValueError(f"the log_scale of group {group.name!r} must be finite and read coordinates")


def _is_valid(function: Linear, size: int, ndim: int, *per_term: NDArray[Any]) -> bool:
    never_negative = (function.rows, function.columns, *per_term)
    return bool(
        len(function.offset) == size
        and all(len(array) == len(function.weights) and np.all(array >= 0) for array in never_negative)
        and np.all(function.rows < size)
        and np.all(function.columns < ndim)
        and all(np.isfinite(array).all() for array in (function.offset, function.weights, *per_term))
    )
