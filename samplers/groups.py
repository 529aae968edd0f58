"""Location-scale structure in a target, as plain arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

__all__ = ["Group", "Linear"]


@dataclass(frozen=True, eq=False)
class Linear:
    """A sparse affine function: element `rows[k]` is `offset` plus the sum of `weights[k] * x[columns[k]]`."""

    offset: NDArray[np.float64]
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    weights: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Group:
    """Consecutive coordinates, from `start`, whose spread other coordinates control.

    The prior of a `centred` group has this `location` and a scale of `exp(log_scale)`. Any other has this
    `location` and a scale of `exp(log_scale.offset)` alone, and the rest of the model multiplies its
    deviations by the exponential of the terms of `log_scale`. A location reads only coordinates before `start`.

    `log_scale` reads each of its columns as `log((floor + exp(x)) / (1 + saturation * exp(x)))`, with one
    `floor` and one `saturation` for each of its terms. Zeros give `x` itself, which suits a scale that was
    log-transformed; other values give scales that are bounded below or on both sides.

    The description only steers a change of variables. A wrong one makes sampling slow, not inexact.
    """

    name: str
    start: int
    centred: bool
    location: Linear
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
        end, location, scale = group.start + group.size, group.location, group.log_scale
        for name, function, limit in (("location", location, group.start), ("log_scale", scale, ndim)):
            if not (
                len(function.offset) == group.size
                and len(function.rows) == len(function.columns) == len(function.weights)
                and np.all((function.rows >= 0) & (function.rows < group.size))
                and np.all((function.columns >= 0) & (function.columns < limit))
                and np.isfinite(function.offset).all()
                and np.isfinite(function.weights).all()
            ):
                raise ValueError(
                    f"the {name} of group {group.name!r} must have {group.size} finite rows "
                    f"that read coordinates below {limit}"
                )
        if not all(
            len(bend) == len(scale.rows) and np.all(bend >= 0) for bend in (group.floor, group.saturation)
        ):
            raise ValueError(
                f"group {group.name!r} needs a floor and a saturation, neither negative, for each term"
            )
