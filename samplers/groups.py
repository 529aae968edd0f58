"""A target's groups of latent variables, as `Settings.hierarchy` takes them.

Those that `find_groups` gives bring the target's transport maps. The fields by which a program may describe
a group by hand are accepted, and steer nothing: the compiler finds that structure in the density itself.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ppl_logp.messages import warn
from ppl_logp.samplers.coordinates import Alternatives, Reparameterization
from ppl_logp.samplers.target import Target


@dataclass(frozen=True, eq=False)
class Linear:
    """A sparse affine function: element `rows[k]` is `offset` plus a sum of `weights[k] * x[columns[k]]`."""

    offset: NDArray[np.float64]
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    weights: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Formula:
    """A few numbers that depend on some `columns`. `weighted` reads those, and a weight for each number."""

    columns: NDArray[np.int64]
    weighted: Target

    @property
    def size(self) -> int:
        """The number of values that it gives."""
        return self.weighted.ndim - len(self.columns)

    def __call__(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        point, gradient = np.append(x[self.columns], np.zeros(self.size)), np.zeros(self.weighted.ndim)
        workspace, native = (
            self.weighted.new_workspace(),
            ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3),
        )
        native(self.weighted.address)(point.ctypes.data, gradient.ctypes.data, workspace.address)
        return gradient[len(self.columns) :]


@dataclass(frozen=True, eq=False)
class Correlation:
    """A group of vectors of `length` elements, whose scale is this lower triangular `factor`."""

    factor: Formula
    length: int
    interleaved: bool


@dataclass(frozen=True, eq=False)
class Series:
    """A group of the steps of `level[t] = constant + persistence * level[t - 1] + step[t]`."""

    coefficients: Formula | None = None
    first_mean: float = 0.0


@dataclass(frozen=True)
class Noise:
    """The data that inform a group have a scale proportional to `exp(weight * x[column])`."""

    column: int
    weight: float


@dataclass(frozen=True, eq=False)
class Group:
    """Consecutive coordinates, from `start`, whose spread the coordinates in `controls` decide."""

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
    alternatives: Alternatives | None = None

    @property
    def size(self) -> int:
        """The number of its elements."""
        return len(self.location.offset)

    @property
    def formula(self) -> Formula | None:
        """The formula inside its `dependence`, if that has one."""
        if isinstance(self.dependence, Correlation):
            return self.dependence.factor
        return self.dependence.coefficients if self.dependence else None

    @property
    def controls(self) -> NDArray[np.int64]:
        """The coordinates that its scale, its dependence and its noise read."""
        read = self.formula.columns if self.formula else np.zeros(0)
        noise = [self.noise.column] if self.noise else np.zeros(0)
        return np.concatenate([self.log_scale.columns, read, noise]).astype(np.int64)


def alternatives_in(groups: Sequence[Group]) -> Sequence[Reparameterization]:
    found = next((group.alternatives for group in groups if group.alternatives), None)
    if groups and found is None:
        warn(
            "Groups that are described by hand no longer change the coordinates, so the chain moves in the "
            "target's own. Use ppl_logp.hierarchy.find_groups(model).",
            DeprecationWarning,
        )
    return found() if found else ()
