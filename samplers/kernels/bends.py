"""The bends of `samplers/bends.py`, on the way to the target and back."""

import math

from ppl_logp.samplers.kernels.memory import Record, Vector, copy


def straighten(chain: Record, position: Vector, out: Vector) -> float:
    """Write the position as the target reads it, and return the log of the Jacobian."""
    copy(position, out, chain.ndim)
    jacobian = 1.0
    for k in range(chain.n_bends):
        bend = chain.bends[k]
        y = position[bend.column]
        root = math.sqrt(bend.width * bend.width + y * y)
        out[bend.column] = bend.knee + y - bend.lean * (root - bend.width)
        jacobian *= 1.0 - bend.lean * y / root
    return math.log(jacobian)


def bent(x: float, knee: float, lean: float, width: float) -> float:
    z, rest = x - knee - lean * width, 1.0 - lean * lean
    return (z + lean * math.sqrt(z * z + rest * width * width)) / rest


def bent_slope(y: float, slope: float, lean: float, width: float) -> float:
    squared = width * width
    inverse = 1.0 / math.sqrt(squared + y * y)
    stretch = 1.0 - lean * y * inverse
    return slope * stretch - lean * squared * inverse * inverse * inverse / stretch


def bend(chain: Record, position: Vector) -> None:
    """The inverse of `straighten`, in place."""
    for k in range(chain.n_bends):
        own = chain.bends[k]
        position[own.column] = bent(position[own.column], own.knee, own.lean, own.width)


def bend_slope(chain: Record, position: Vector, slope: Vector) -> None:
    for k in range(chain.n_bends):
        own = chain.bends[k]
        slope[own.column] = bent_slope(position[own.column], slope[own.column], own.lean, own.width)
