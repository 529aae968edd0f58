"""A normal's shape, from how the gradient changes between pairs of points."""

import numpy as np

from ppl_logp.inference.approximation.normal import Normal
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.samplers.layout import Array

#: Up to so many coordinates, every direction is probed. Beyond that, twice `_PROBES` directions are.
DENSE = 256
_PROBES = 16
_BALANCING_PAIRS, _MOST_BALANCINGS, _BALANCING_REACH = 8, 16, 0.1
# Each factor of a scale's change, and the scale itself, stay within these logarithms.
_LONGEST_STRIDE, _WIDEST = 7.0, 60.0


def balanced_scale(space: FitSpace, centre: Array, scale: Array, rng: np.random.Generator) -> Array:
    """About the conditional sds, from any guess: scales under which the Hessian's rows have length 1."""
    signs = rng.choice([-1.0, 1.0], (_BALANCING_PAIRS, space.ndim))
    logs, longest, last = np.log(scale), np.full(space.ndim, _LONGEST_STRIDE), np.zeros(space.ndim)
    for _ in range(_MOST_BALANCINGS):
        # Under this, a step would be lost in the rounding of the centre.
        scale = np.maximum(np.exp(logs), 1e-12 * np.abs(centre))
        logps, _, rises = space.around(centre, _BALANCING_REACH * scale * signs)
        if np.isfinite(logps).any():
            lengths = np.sqrt(np.square(rises[np.isfinite(logps)]).mean(axis=0)) * scale / _BALANCING_REACH
            strides = -0.5 * np.log(lengths)
        else:
            strides = np.full(space.ndim, -np.inf)
        if np.abs(strides).max() < 0.1:
            return scale * np.exp(strides)
        longest = np.where(strides * last < 0, 0.5 * longest, longest)
        last = np.clip(strides, -longest, longest)
        logs = np.clip(np.log(scale) + last, -_WIDEST, _WIDEST)
    return np.exp(logs)


def _chords(space: FitSpace, normal: Normal, directions: Array, reach: float) -> Array:
    """The whitened precision times each row. Where the density ends, it is taken for right."""
    logps, _, rises = space.around(normal.mean, reach * normal.colour(directions))
    return np.where(np.isfinite(logps)[:, None], normal.pull(rises) / -reach, directions)


def precisions(
    space: FitSpace, normal: Normal, reach: float, span: Array | None = None
) -> tuple[Array, Array]:
    """The eigenvalues and vectors of the whitened precision within `span`, along chords of `reach` sds."""
    products = _chords(space, normal, np.eye(space.ndim) if span is None else span, reach)
    products = products if span is None else products @ span.T
    return np.linalg.eigh(0.5 * products + 0.5 * products.T)


def reshaped(space: FitSpace, normal: Normal, rng: np.random.Generator, is_dense: bool) -> Normal:
    """With the curvature over one sd: in every direction, or else in those where it is furthest off."""
    span = None
    if not is_dense:
        found = [rng.standard_normal((_PROBES, space.ndim))]
        for _ in range(2):
            directions = np.linalg.qr(found[-1].T)[0].T
            found.append(_chords(space, normal, directions, 1.0) - directions)
        span = np.linalg.qr(np.vstack(found[1:]).T)[0].T
    values, vectors = precisions(space, normal, 1.0, span)
    # Where the density curves upward, the normal widens by a step.
    stretch = np.clip(np.where(values > 0, values, 0.25), 1e-4, 1e8) ** -0.5
    return normal.times((vectors * stretch) @ vectors.T, span)
