"""Fisher metrics: linear maps that bring draws and their gradients closest to those of a standard normal."""

from dataclasses import dataclass

import numpy as np

from ppl_logp.samplers.layout import DENSE, DIAGONAL, LOW_RANK, Array, padded

NAMES = {DIAGONAL: "diag", LOW_RANK: "low_rank", DENSE: "dense"}
#: Beyond this a dense metric's matrix passes 130 MB, and a leapfrog 30 million operations.
LARGEST_DENSE = 4096

_RIDGE = 1e-5
# With this many draws for each dimension, a fit is good enough to be judged on its own draws.
_PLENTY = 3
_LEAST_GAIN = 1.1


@dataclass(frozen=True, eq=False)
class Metric:
    """The map `diag(scale) @ M` from whitened coordinates.

    M is the identity, `I + basis.T @ diag(stretch) @ basis` with orthonormal rows, or, if dense, `basis` itself.
    `frequency` is the typical one of the whitened target, or zero if the chain is not yet in equilibrium.
    """

    kind: int
    scale: Array
    basis: Array
    stretch: Array
    frequency: float

    @classmethod
    def diagonal(cls, scale: Array, frequency: float = 0.0) -> "Metric":
        return cls(DIAGONAL, scale, np.zeros((0, len(scale))), np.zeros(0), frequency)


def leapfrog_cost(ndim: int, rank: int | Array = 0) -> float | Array:
    """The sampler's own operations in one step, in the unit of `Target.cost`, with the cheaper form of the metric."""
    return 250.0 + padded(ndim) * (4.0 + 0.4 * np.minimum(2 * rank, ndim)) + 20.0 * np.minimum(rank, 4)


def spreads(positions: Array, slopes: Array) -> Array:
    """The variance of each coordinate, and of its gradient, under the diagonal metric. One is ideal."""
    return np.sqrt(positions.var(axis=0) * slopes.var(axis=0))


def steps_per_draw(slowest: Array | float, misfit: Array | float, ndim: int) -> Array:
    """About how many steps an effective draw takes, up to a factor.

    The path must cross the widest direction, whose variance is `slowest`. The energy error of a step grows
    with `misfit`, the summed squared distance of the squared frequencies from the integrator's own.
    """
    return np.sqrt(np.maximum(slowest, 1.0)) * (1.0 + 0.05 * ndim + misfit) ** 0.25


def fit_metric(
    positions: Array, slopes: Array, fallback: Array, choice: str, gradient_cost: float, budget: float
) -> Metric:
    """The metric of the chosen kind for these draws, or with "auto" the one that makes an effective draw cheapest.

    Coordinates that did not move keep their scale in `fallback`. Correlations are fitted to as many
    draws as `budget`, in operations, pays for.
    """
    count, ndim = positions.shape
    draws, forces = positions - positions.mean(axis=0), slopes - slopes.mean(axis=0)
    draw_norms, force_norms = (np.sqrt(np.einsum("ij,ij->j", a, a) / count) for a in (draws, forces))
    scale = np.sqrt(draw_norms / force_norms)
    usable = (scale > 0) & (scale < np.inf)
    if not usable.all():
        # A constant gradient says nothing of the curvature, but the draws still show the width.
        scale = np.where(
            usable, scale, np.where((draw_norms > 0) & (draw_norms < np.inf), draw_norms, fallback)
        )
    mean_spread = float(np.mean(draw_norms * force_norms))
    diagonal = Metric.diagonal(scale, max(mean_spread, 1.0) ** 0.5 if np.isfinite(mean_spread) else 0.0)
    rows = count if choice == "dense" else _affordable_rows(count, ndim, budget, forced=choice != "auto")
    if choice == "diag" or rows < 6 or not np.isfinite(mean_spread) or (ndim == 1 and choice == "auto"):
        return diagonal
    if rows < count:
        picked = np.linspace(0, count - 1, rows).astype(np.int64)
        draws, forces = draws[picked], forces[picked]
    draws /= scale
    forces *= scale
    try:
        axes, widths, stiffnesses = _principal_axes(draws, forces)
    except np.linalg.LinAlgError:
        return diagonal
    return _choose_rank(diagonal, axes, widths, stiffnesses, choice, gradient_cost)


def _affordable_rows(count: int, ndim: int, budget: float, forced: bool) -> int:
    rows = count
    while rows > (32 if forced else 0):
        size = min(ndim, 4 * rows // 3)
        if 3.0 * size**3 + 300.0 * size**2 + 1.5 * size * max(size, rows) * ndim <= budget:
            break
        rows = rows * 3 // 4 if rows > 24 else 0
    return rows


def _principal_axes(draws: Array, forces: Array) -> tuple[Array, Array, Array]:
    """The dense metric's axes, as rows, with the variances of the draws and of the forces along each.

    Axes found in few draws fit their noise, so then the last third of the draws is held out for the variances.
    """
    count, ndim = draws.shape
    fitted, held = slice(None), slice(None)
    if count < _PLENTY * ndim:
        fitted, held = slice(2 * count // 3), slice(2 * count // 3, None)
    x, g = (a[fitted] - a[fitted].mean(axis=0) for a in (draws, forces))
    ridge = _RIDGE if len(x) > ndim + 1 else RIDGE2
    if 2 * len(x) < ndim:
        span = _row_space(np.vstack([x, g]))
        axes = _dense_axes(x @ span.T, g @ span.T, ridge) @ span
    else:
        axes = _dense_axes(x, g, ridge)
    widths, stiffnesses = (np.square(a[held] @ axes.T).mean(axis=0) for a in (draws, forces))
    return axes, widths + 1e-100, stiffnesses + 1e-100


RIDGE2 = 1.0


def _row_space(rows: Array) -> Array:
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > 1e-10 * values[-1]
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ rows


def _dense_axes(draws: Array, forces: Array, ridge: float) -> Array:
    """The eigenvectors of the S that solves S G S = X, where X and G are the two scatter matrices."""
    scatters = draws.T @ draws, forces.T @ forces
    for scatter in scatters:
        scatter.flat[:: len(scatter) + 1] += ridge + 1e-15 * scatter.trace()
    root = np.linalg.cholesky(scatters[1])
    values, vectors = np.linalg.eigh(root.T @ scatters[0] @ root)
    factor = np.linalg.solve(root.T, vectors * np.maximum(values, 0.0) ** 0.25)
    return np.linalg.eigh(factor @ factor.T)[1].T


def _choose_rank(
    diagonal: Metric, axes: Array, widths: Array, stiffnesses: Array, choice: str, gradient_cost: float
) -> Metric:
    ndim = len(diagonal.scale)
    stretches = (widths / stiffnesses) ** 0.25
    by_effect = np.argsort(-np.abs(np.log(stretches)), kind="stable")
    axes, widths, stiffnesses, stretches = (a[by_effect] for a in (axes, widths, stiffnesses, stretches))
    # Entry r of each array describes the metric that corrects the first r axes. Both variances become `even`.
    even = np.sqrt(widths * stiffnesses)
    n_unseen = ndim - len(axes)
    unseen = max((ndim * diagonal.frequency**2 - stiffnesses.sum()) / n_unseen, 1.0) if n_unseen else 1.0

    def over_axes(operation: np.ufunc, corrected: Array, left: Array) -> Array:
        before, after = np.zeros((2, len(axes) + 1))
        before[1:], after[:-1] = operation.accumulate(corrected), operation.accumulate(left[::-1])[::-1]
        return operation(before, after)

    squared_frequencies = (over_axes(np.add, even, stiffnesses) + n_unseen * unseen) / ndim
    squares = over_axes(np.add, even**2, stiffnesses**2) + n_unseen * unseen**2
    misfits = np.maximum(squares - ndim * squared_frequencies**2, 0.0)
    steps = steps_per_draw(over_axes(np.maximum, even, widths), misfits, ndim)
    costs = steps * (gradient_cost + leapfrog_cost(ndim, np.arange(len(steps), dtype=np.float64)))
    rank = len(axes) if choice == "dense" else 1 + int(np.argmin(costs[1:]))
    if not np.isfinite(costs).all() or (choice == "auto" and costs[0] < _LEAST_GAIN * costs[rank]):
        return diagonal
    is_dense = choice == "dense" or (choice == "auto" and 2 * rank + 4 > ndim)
    if is_dense and choice == "auto":
        rank = len(axes)
    frequency = max(float(squared_frequencies[rank]), 1.0) ** 0.5
    axes, stretch = axes[:rank], stretches[:rank] - 1
    if is_dense:
        return Metric(DENSE, diagonal.scale, np.eye(ndim) + (axes.T * stretch) @ axes, np.zeros(0), frequency)
    return Metric(LOW_RANK, diagonal.scale, axes, stretch, frequency)
