"""The Hessian of a log density, from differences of its gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl_logp.samplers.layout import Array

# Differences are taken over this share of a conditional standard deviation.
_PROBE_LENGTH = 1e-3


@dataclass(frozen=True)
class Curvature:
    """Minus the Hessian at `centre`, over the first coordinates, of conditional widths near `lengths`."""

    slopes_at: Callable[[Array], Array]
    centre: Array
    lengths: Array

    def gradient(self) -> Array:
        return self.slopes_at(self.centre[None])[0, : len(self.lengths)]

    def times(self, vectors: Array) -> Array:
        """The product with each row of `vectors`, for two gradients each."""
        count, size = vectors.shape
        steps = _PROBE_LENGTH / np.maximum(np.abs(vectors / self.lengths).max(axis=1, keepdims=True), 1e-100)
        points = np.empty((2 * count, len(self.centre)))
        points[:] = self.centre
        points[:count, :size] -= steps * vectors
        points[count:, :size] += steps * vectors
        slopes = self.slopes_at(points)[:, :size]
        return (slopes[:count] - slopes[count:]) / (2 * steps)
