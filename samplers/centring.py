"""Learned centring: a change of variables that makes a hierarchy's groups independent of their scales.

Suppose that a group's deviation from its location has the prior N(0, scale^2), and a Gaussian likelihood
with this `precision` and a mean of `info / precision`, where `info` is the
information vector of a normal in canonical form. Then

    shrinkage = 1 / sqrt(1 + precision * scale^2)
    deviation = scale * shrinkage * (scale * shrinkage * info + position)

is the deviation's posterior when `position` is standard normal, at any scale. With no precision that is the
non-centred form, and with a large one the centred form. The information is `bias` plus `coupling` times the
deviations of earlier rows, and a run in the head is rotated to the axes of its precision. Together they make
a block Cholesky factor of the Hessian, whose diagonal follows the scales. Where the data's own scale is
unknown, the precision and the information follow its inverse square.

Where the prior ties elements together, its mean `m` for one of them follows from the earlier ones. Then the
formula gives `deviation - m`, with `info - precision * m` for `info`: see `kernels.correlated` and
`kernels.series`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppl_logp.samplers.arrangement import RUN_COLUMNS, Arrangement
from ppl_logp.samplers.curvature import Curvature
from ppl_logp.samplers.layout import Array
from ppl_logp.samplers.tail import Tail

_MOST_SOLVER_STEPS = 12  # Each costs two gradients a row, and a rough solution costs only speed.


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
    #: Row k is the coupling to the same element of the sibling k + 1 places earlier.
    sibling_coupling: Array
    #: Block diagonal, over the head. Its columns are the axes.
    rotation: Array
    #: Each correlated group's typical factor, row by row. Its deviations are in units of that.
    factors: Array
    #: For each run with a noise, the value of that coordinate at which its precisions and information hold.
    typical_noise: Array

    @classmethod
    def non_centred(cls, arrangement: Arrangement) -> "Centring":
        n_head, n_moved = arrangement.n_head, arrangement.n_moved
        return cls(
            np.zeros(len(arrangement.runs)),
            arrangement.width,
            np.zeros(n_moved),
            np.zeros(n_moved),
            np.zeros((n_head, n_moved)),
            np.zeros((arrangement.most_siblings, n_moved)),
            np.eye(n_head),
            _joined([np.eye(each.length) for each in arrangement.correlations]),
            np.zeros(len(arrangement.noises)),
        )

    def degrees(self, arrangement: Arrangement, x: Array) -> dict[str, Array]:
        """The data's share of each element's precision at the scales in `x`: 0 is non-centred, 1 centred."""
        with np.errstate(all="ignore"):
            log_scales = self.log_offset + arrangement.log_scales(x[None])[0]
            share = 1 - 1 / (1 + self.precision * np.exp(2 * log_scales)[arrangement.run_of_row])
        share[: arrangement.n_head] = self.rotation**2 @ share[: arrangement.n_head]
        return {name: share[rows] for name, rows in arrangement.rows.items()}


def _joined(matrices: list[Array]) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, matrices)])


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
    unscaled = [rows.start for rows, group in arrangement.series if group.centred]
    ratios[:, unscaled] = 1.0
    centre = positions.mean(axis=0)
    centre[:n_moved] = (positions[:, :n_moved] * ratios).mean(axis=0)
    # Units in which every scale is one at its typical value, and free coordinates have a curvature near one.
    lengths = 1 / np.sqrt(np.square(slopes[:, :n_moved]).mean(axis=0) + 1e-200)
    width = (
        arrangement.width * np.exp(typical * arrangement.runs[:, RUN_COLUMNS.index("centred")])[run_of_row]
    )
    width[unscaled] = arrangement.width[unscaled]
    free = arrangement.free
    width[free] = lengths[free]
    centre[free] /= lengths[free]
    lengths[free] = 1.0
    mean = x.mean(axis=0)
    factors = [np.tril(each.factor(mean).reshape(each.length, -1)) for each in arrangement.correlations]
    if not all(np.isfinite(factor).all() and factor.diagonal().all() for factor in factors):
        return None
    plain = Centring.non_centred(arrangement)
    noise = mean[[each.column for each in arrangement.noises.values()]]
    reference = replace(
        plain, log_offset=-typical, width=width, factors=_joined(factors), typical_noise=noise
    )
    curvature = Curvature(lambda points: slopes_at(reference, points), centre, np.minimum(lengths, 1.0))

    columns = curvature.times(np.eye(n_head, n_moved))
    # Row k of `system` is the Hessian's column k, and its last row is the gradient.
    system = np.vstack([columns, curvature.gradient()])
    if not np.isfinite(system).all():
        return None
    tail = Tail(arrangement, curvature, width, mean)
    precision, solved, head = tail.precision, np.zeros_like(system), system[:, :n_head]
    if n_head < n_moved:
        solved = _solve_tail(curvature, n_head, system, tail.solve)
        head = head - solved[:, n_head:] @ columns[:, n_head:].T
        solved = tail.infos(solved)
    if not (np.isfinite(head).all() and np.isfinite(solved).all()):
        return None
    rotation = _eliminate_head(arrangement, head, precision, solved)

    centre = centre[:n_moved]
    centre[:n_head] = centre[:n_head] @ rotation
    coupling = -rotation.T @ solved[:-1]
    bias = tail.infos(centre) + tail.resting_infos + solved[-1] - centre[:n_head] @ coupling
    siblings = -precision * tail.regression
    return Centring(
        -typical, width, precision - 1, bias, coupling, siblings, rotation, reference.factors, noise
    )


def _solve_tail(
    curvature: Curvature, n_head: int, wanted: Array, precondition: Callable[[Array], Array]
) -> Array:
    """The solution of the tail's Hessian for the tail of each row of `wanted`, by conjugate gradients."""
    solution, residual = np.zeros_like(wanted), wanted.copy()
    residual[:, :n_head] = 0.0
    direction = precondition(residual)
    error = (residual * direction).sum(axis=1, keepdims=True)
    for _ in range(_MOST_SOLVER_STEPS):
        image = curvature.times(direction)
        image[:, :n_head] = 0.0
        bend = (direction * image).sum(axis=1, keepdims=True)
        step = np.where(bend > 0, error / bend, 0.0)
        solution += step * direction
        residual -= step * image
        correction = precondition(residual)
        previous, error = error, (residual * correction).sum(axis=1, keepdims=True)
        if not (error > 1e-5).any():
            break
        direction = correction + np.where(previous > 0, error / previous, 0.0) * direction
    return solution


def _eliminate_head(arrangement: Arrangement, system: Array, precision: Array, solved: Array) -> Array:
    """Integrate out the head's runs, last first, filling in their parts of `precision` and `solved`."""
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
