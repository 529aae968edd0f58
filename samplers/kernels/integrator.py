"""The leapfrog integrator, and what else NUTS and HMC share."""

import math

from ppl_logp.samplers.kernels.bends import bend_slope, straighten
from ppl_logp.samplers.kernels.lanes import full, load, store, total
from ppl_logp.samplers.kernels.linear import combine_rows, dot_rows, multiply
from ppl_logp.samplers.kernels.memory import Record, Vector, call_target
from ppl_logp.samplers.layout import DENSE, DIAGONAL, LANES

_LARGEST_ENERGY_ERROR = 1000.0  # Stan's threshold for a divergence, so that counts compare.


def mix(metric: Record, vector: Vector, out: Vector, stride: int) -> None:
    """out = M @ vector, for a metric that is not diagonal. Its factor is diag(scale) @ M, M symmetric."""
    weights = vector
    if metric.kind != DENSE:
        weights = metric.coefficients
        dot_rows(metric.basis, stride, metric.rank, vector, weights, stride)
        multiply(weights, metric.stretch, weights, metric.rank)
    combine_rows(metric.basis, stride, metric.rank, weights, out, stride)
    if metric.kind != DENSE:
        for i in range(0, stride, LANES):
            store(out, i, load(out, i) + load(vector, i))


def evaluate(chain: Record, point: Record) -> None:
    """Fill in all that follows from the point's position."""
    density, metric = chain.density, chain.metric
    if chain.n_bends == 0:
        point.potential = -call_target(density.address, point.position, point.slope, density.workspace)
    else:
        log_jacobian = straighten(chain, point.position, chain.lifted)
        point.potential = -log_jacobian - call_target(
            density.address, chain.lifted, point.slope, density.workspace
        )
        bend_slope(chain, point.position, point.slope)
    chain.counts.gradients += 1
    chain.met_nan |= math.isnan(point.potential)
    scaled = point.force if metric.kind == DIAGONAL else chain.scaled
    multiply(point.slope, metric.scale, scaled, chain.stride)
    if metric.kind != DIAGONAL:
        mix(metric, scaled, point.force, chain.stride)


def step_lengths(step: float, frequency: float) -> tuple[float, float]:
    """The half kick and the drift that rotate an oscillator of this frequency exactly, through `step`.

    Any two lengths give a reversible, volume-preserving map. At frequency zero they are the usual ones.
    """
    if frequency == 0.0:
        return 0.5 * step, step
    tangent = math.tan(0.5 * step * frequency)
    return tangent / frequency, 2.0 * tangent / ((1.0 + tangent * tangent) * frequency)


def leapfrog(
    chain: Record,
    start: Record,
    velocity: Vector,
    end: Record,
    new_velocity: Vector,
    kick: float,
    drift: float,
) -> float:
    """Step from `start` to `end`, which may be the same point, and return the energy there."""
    stride, metric, force = chain.stride, chain.metric, start.force
    for i in range(0, stride, LANES):
        store(new_velocity, i, load(force, i) * kick + load(velocity, i))
    direction = new_velocity
    if metric.kind != DIAGONAL:
        direction = chain.mixed
        mix(metric, new_velocity, direction, stride)
    scale, old, new = metric.scale, start.position, end.position
    for i in range(0, stride, LANES):
        store(new, i, load(scale, i) * drift * load(direction, i) + load(old, i))
    evaluate(chain, end)
    force, squares = end.force, full(0.0)
    for i in range(0, stride, LANES):
        value = load(force, i) * kick + load(new_velocity, i)
        store(new_velocity, i, value)
        squares += value * value
    return end.potential + 0.5 * total(squares)


def note_energy_error(stats: Record, error: float) -> None:
    stats.diverging = not -math.inf < error <= _LARGEST_ENERGY_ERROR
    if stats.diverging or abs(error) > abs(stats.max_energy_error):
        stats.max_energy_error = error if error < math.inf else math.inf
