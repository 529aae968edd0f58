"""The bends of `samplers/bends.py`, on the way to the target and back. The formulas serve its arrays too."""

import math
from typing import TypeVar

import numpy as np

from ppl_logp.samplers.kernels.memory import Record, Vector, copy

Real = TypeVar("Real", float, np.ndarray)


def bent(x: Real, knee: Real, lean: Real, width: Real) -> Real:
    z, rest = x - knee - lean * width, 1.0 - lean * lean
    return (z + lean * np.sqrt(z * z + rest * width * width)) / rest


def straight(y: Real, knee: Real, lean: Real, width: Real) -> Real:
    return knee + y - lean * (np.sqrt(width * width + y * y) - width)


def stretch_at(y: Real, lean: Real, width: Real) -> Real:
    """dx/dy."""
    return 1.0 - lean * y * (1.0 / np.sqrt(width * width + y * y))


def bent_slope(y: Real, slope: Real, lean: Real, width: Real) -> Real:
    squared, stretch = width * width, stretch_at(y, lean, width)
    inverse = 1.0 / np.sqrt(squared + y * y)
    return slope * stretch - lean * squared * inverse * inverse * inverse / stretch


def straighten(chain: Record, position: Vector, out: Vector) -> float:
    """Write the position as the target reads it, and return the log of the Jacobian."""
    copy(position, out, chain.ndim)
    jacobian = 1.0
    for k in range(chain.n_bends):
        bend = chain.bends[k]
        y = position[bend.column]
        out[bend.column] = straight(y, bend.knee, bend.lean, bend.width)
        jacobian *= stretch_at(y, bend.lean, bend.width)
    return math.log(jacobian)


def bend(chain: Record, position: Vector) -> None:
    """The inverse of `straighten`, in place."""
    for k in range(chain.n_bends):
        own = chain.bends[k]
        position[own.column] = bent(position[own.column], own.knee, own.lean, own.width)


def bend_slope(chain: Record, position: Vector, slope: Vector) -> None:
    for k in range(chain.n_bends):
        own = chain.bends[k]
        slope[own.column] = bent_slope(position[own.column], slope[own.column], own.lean, own.width)
