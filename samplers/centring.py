"""Learned centring: a change of variables that makes a hierarchy's groups independent of their scales.

Suppose that a group's deviation from its location has the prior N(0, scale^2), and a Gaussian likelihood
with this `precision` and a mean of `pull / precision`. Then

    shrinkage = 1 / sqrt(1 + precision * scale^2)
    deviation = scale * shrinkage * (scale * shrinkage * pull + position)

is the deviation's posterior when `position` is standard normal, at any scale. With no precision that is
the non-centred form, and with a large one the centred form. The pull is `bias` plus `coupling` times the
deviations of earlier rows, and a run in the head is rotated to the axes of its precision. Together they
make a block Cholesky factor of the Hessian, whose diagonal follows the scales.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppl_logp.samplers.arrangement import Arrangement
from ppl_logp.samplers.layout import Array

# Differences of gradients are taken over this share of a conditional standard deviation.
_PROBE_LENGTH = 1e-3
_DIAGONAL_PROBES = 2
_MOST_SOLVER_STEPS = 12


@dataclass(frozen=True, eq=False)
class Centring:
    """The numbers of a map whose shape is an `Arrangement`.

    A run's scale is `exp(log_offset + its terms)`. A row's coordinate is its location plus `width` times its
    deviation, which is first divided by the scale unless the group is centred.
    """

    log_offset: Array
    width: Array
    precision: Array
    bias: Array
    coupling: Array
    #: Block diagonal, over the head. Its columns are the axes.
    rotation: Array

    @classmethod
    def non_centred(cls, arrangement: Arrangement) -> "Centring":
        n_head, n_moved = arrangement.n_head, arrangement.n_moved
        return cls(
            np.zeros(len(arrangement.runs)),
            arrangement.width,
            np.zeros(n_moved),
            np.zeros(n_moved),
            np.zeros((n_head, n_moved)),
            np.eye(n_head),
        )

    def degrees(self, arrangement: Arrangement) -> dict[str, Array]:
        """For each element, the data's share of its precision: 0 is non-centred and 1 is centred."""
        share = self.precision / (1 + self.precision)
        share[: arrangement.n_head] = self.rotation**2 @ share[: arrangement.n_head]
        return {name: share[rows] for name, rows in arrangement.rows.items()}


Slopes = Callable[[Centring, Array], Array]


def fit_centring(
    arrangement: Arrangement, x: Array, positions: Array, slopes: Array, slopes_at: Slopes
) -> Centring | None:
    """Fit a map to the curvature at the mean of the draws `x`, or give None if that is not finite.

    `positions` and `slopes` are the same draws under the non-centred map. `slopes_at` evaluates the target.
    """
    n_head, n_moved, run_of_row = arrangement.n_head, arrangement.n_moved, arrangement.run_of_row
    log_scales = arrangement.log_scales(x)
    typical = log_scales.mean(axis=0)
    ratios = np.exp(log_scales - typical)[:, run_of_row]
    centre = positions.mean(axis=0)
    centre[:n_moved] = (positions[:, :n_moved] * ratios).mean(axis=0)
    # Units in which every scale is one at its typical value, and free coordinates have a curvature near one.
    lengths = 1 / np.sqrt(np.square(slopes[:, :n_moved]).mean(axis=0) + 1e-200)
    width = arrangement.width * np.exp(typical * arrangement.runs[:, 5])[run_of_row]
    free = arrangement.free
    width[free] = lengths[free]
    centre[free] /= lengths[free]
    lengths[free] = 1.0
    reference = replace(Centring.non_centred(arrangement), log_offset=-typical, width=width)
    curvature = _Curvature(lambda points: slopes_at(reference, points), centre, np.minimum(lengths, 1.0))

    columns = curvature.times(np.eye(n_head, n_moved))
    # Row k of `system` is the Hessian's column k, and its last row is the gradient.
    system = np.vstack([columns, curvature.gradient()])
    if not np.isfinite(system).all():
        return None
    precision, solved = np.ones(n_moved), np.zeros_like(system)
    head = system[:, :n_head]
    if n_head < n_moved:
        precision[n_head:], solved[:, n_head:] = _solve_tail(curvature, system[:, n_head:])
        head = head - solved[:, n_head:] @ columns[:, n_head:].T
        solved *= precision
    if not (np.isfinite(head).all() and np.isfinite(solved).all()):
        return None
    rotation = _eliminate_head(arrangement, head, precision, solved)

    centre = centre[:n_moved]
    centre[:n_head] = centre[:n_head] @ rotation
    coupling = -rotation.T @ solved[:-1]
    bias = precision * centre + solved[-1] - centre[:n_head] @ coupling
    return replace(reference, precision=precision - 1, bias=bias, coupling=coupling, rotation=rotation)


@dataclass(frozen=True)
class _Curvature:
    """Minus the Hessian at `centre`, over the first `len(lengths)` coordinates, by central differences."""

    slopes_at: Callable[[Array], Array]
    centre: Array
    lengths: Array

    def gradient(self) -> Array:
        return self.slopes_at(self.centre[None])[0, : len(self.lengths)]

    def times(self, vectors: Array) -> Array:
        count, size = vectors.shape
        steps = _PROBE_LENGTH / np.maximum(np.abs(vectors / self.lengths).max(axis=1, keepdims=True), 1e-100)
        points = np.empty((2 * count, len(self.centre)))
        points[:] = self.centre
        points[:count, :size] -= steps * vectors
        points[count:, :size] += steps * vectors
        slopes = self.slopes_at(points)[:, :size]
        return (slopes[:count] - slopes[count:]) / (2 * steps)


def _solve_tail(curvature: _Curvature, wanted: Array) -> tuple[Array, Array]:
    """The diagonal of the tail's Hessian, and that Hessian's solution for each row of `wanted`."""
    size = wanted.shape[1]
    n_head = len(curvature.lengths) - size

    def times(vectors: Array) -> Array:
        return curvature.times(np.pad(vectors, ((0, 0), (n_head, 0))))[:, n_head:]

    # Probes of mixed signs read the diagonal, exactly if the tail is one group whose elements share no data.
    lengths = curvature.lengths[n_head:]
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_DIAGONAL_PROBES, size)) * lengths
    diagonal = np.maximum((times(probes) / probes).mean(axis=0), 1.0)

    # Conjugate gradients, preconditioned by that diagonal, on all rows at once.
    solution, residual = np.zeros_like(wanted), wanted.copy()
    direction = residual / diagonal
    error = (residual * direction).sum(axis=1, keepdims=True)
    for _ in range(_MOST_SOLVER_STEPS):
        image = times(direction)
        bend = (direction * image).sum(axis=1, keepdims=True)
        step = np.where(bend > 0, error / bend, 0.0)
        solution += step * direction
        residual -= step * image
        previous, error = error, (residual**2 / diagonal).sum(axis=1, keepdims=True)
        if not (error > 1e-4).any():
            break
        direction = residual / diagonal + np.where(previous > 0, error / previous, 0.0) * direction
    return diagonal, solution


def _eliminate_head(arrangement: Arrangement, system: Array, precision: Array, solved: Array) -> Array:
    """Integrate out the head's runs, last first, filling in their precisions and their columns of `solved`."""
    rotation = np.eye(arrangement.n_head)
    system = system.copy()
    for start, stop in arrangement.runs[::-1, :2].tolist():
        if stop > arrangement.n_head:
            continue
        block = system[start:stop, start:stop]
        values, axes = (
            np.linalg.eigh(block + block.T) if stop > start + 1 else (2 * block[0], np.ones((1, 1)))
        )
        # A group has at least its prior's precision; a free coordinate may be anywhere on a curved ridge.
        is_free = slice(start, stop) == arrangement.free
        values = np.maximum(np.abs(values) / 2, 1e-10) if is_free else np.maximum(values / 2, 1.0)
        leaning = system[:, start:stop] @ axes
        leaning[start:-1] = 0.0
        system[:, :start] -= (leaning / values) @ leaning[:start].T
        rotation[start:stop, start:stop], precision[start:stop], solved[:, start:stop] = axes, values, leaning
    return rotation
