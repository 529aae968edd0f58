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


def bend(chain: Record, position: Vector) -> None:
    """The inverse of `straighten`, in place."""
    for k in range(chain.n_bends):
        own = chain.bends[k]
        z, rest = position[own.column] - own.knee - own.lean * own.width, 1.0 - own.lean * own.lean
        position[own.column] = (z + own.lean * math.sqrt(z * z + rest * own.width * own.width)) / rest


def bend_slope(chain: Record, position: Vector, slope: Vector) -> None:
    for k in range(chain.n_bends):
        bend = chain.bends[k]
        y, squared = position[bend.column], bend.width * bend.width
        inverse = 1.0 / math.sqrt(squared + y * y)
        stretch = 1.0 - bend.lean * y * inverse
        slope[bend.column] = (
            slope[bend.column] * stretch - bend.lean * squared * inverse * inverse * inverse / stretch
        )
