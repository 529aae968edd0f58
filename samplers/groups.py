"""Location-scale structure in a target, as plain arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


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

    A group that is `centred` has a prior with this `location` and `exp(log_scale)`. Otherwise its prior
    has this `location` and a standard deviation of `width`, and the rest of the model sees
    `exp(log_scale) * (x - location) / width`.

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
