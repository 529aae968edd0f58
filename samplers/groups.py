"""Location-scale structure in a target, as plain arrays."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers.target import Target

#: The longest vector whose elements a map treats together.
MOST_STRANDS = 6

_NATIVE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)


@dataclass(frozen=True, eq=False)
class Linear:
    """A sparse affine function: element `rows[k]` is `offset` plus a sum of `weights[k] * x[columns[k]]`."""

    offset: NDArray[np.float64]
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    weights: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Formula:
    """A few numbers that are any smooth function of the coordinates in `columns`.

    `weighted` is their weighted sum. Its point holds those coordinates and then the weights, so its gradient
    holds the weights' product with the Jacobian and then the numbers themselves.
    """

    columns: NDArray[np.int64]
    weighted: Target

    @property
    def size(self) -> int:
        return self.weighted.ndim - len(self.columns)

    def __call__(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        point, gradient = np.zeros((2, self.weighted.ndim))
        point[: len(self.columns)] = x[self.columns]
        workspace = self.weighted.new_workspace()
        _NATIVE(self.weighted.address)(point.ctypes.data, gradient.ctypes.data, workspace.address)
        return gradient[len(self.columns) :]


@dataclass(frozen=True, eq=False)
class Correlation:
    """A group is vectors of `length` elements, and its scale is this lower triangular `factor`, row by row.

    The vectors lie one after another if `interleaved`. Otherwise all their first elements come first.
    """

    factor: Formula
    length: int
    interleaved: bool


@dataclass(frozen=True, eq=False)
class Series:
    """A group is the steps of `level[t] = constant + persistence * level[t - 1] + step[t]`.

    `coefficients` gives the constant and the persistence; with None they are 0 and 1. All steps have the
    first element's `log_scale` terms. A centred group holds the levels, and its first is no step: that has
    the mean `first_mean`, and the scale of its `log_scale.offset` alone.
    """

    coefficients: Formula | None = None
    first_mean: float = 0.0


@dataclass(frozen=True)
class Noise:
    """The data that inform a group have a scale proportional to `exp(weight * x[column])`."""

    column: int
    weight: float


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

    The elements are independent under the prior, unless they have a `dependence`.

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
    dependence: Correlation | Series | None = None
    noise: Noise | None = None

    @property
    def size(self) -> int:
        return len(self.location.offset)

    @property
    def formula(self) -> Formula | None:
        if isinstance(self.dependence, Correlation):
            return self.dependence.factor
        return self.dependence.coefficients if self.dependence else None

    @property
    def controls(self) -> NDArray[np.int64]:
        """The coordinates that its scale, its dependence and its noise read."""
        read = self.formula.columns if self.formula else np.zeros(0)
        noise = [self.noise.column] if self.noise else np.zeros(0)
        return np.concatenate([self.log_scale.columns, read, noise]).astype(np.int64)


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
        if not (_dependence_fits(group) and np.all((group.controls >= 0) & (group.controls < ndim))):
            raise ValueError(
                f"the dependence and noise of group {group.name!r} must fit it and read coordinates"
            )


def _dependence_fits(group: Group) -> bool:
    if isinstance(dependence := group.dependence, Correlation):
        length = dependence.length
        return length > 1 and group.size % length == 0 and dependence.factor.size == length**2
    return group.formula is None or group.formula.size == 2


def _is_valid(function: Linear, size: int, ndim: int, *per_term: NDArray[Any]) -> bool:
    never_negative = (function.rows, function.columns, *per_term)
    return bool(
        len(function.offset) == size
        and all(len(array) == len(function.weights) and np.all(array >= 0) for array in never_negative)
        and np.all(function.rows < size)
        and np.all(function.columns < ndim)
        and all(np.isfinite(array).all() for array in (function.offset, function.weights, *per_term))
    )
