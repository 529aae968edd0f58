"""Applying a metric. Its factor is diag(scale) @ M, where M is symmetric."""

from ppl_logp.samplers.kernels.lanes import load, store
from ppl_logp.samplers.kernels.linear import combine_rows, dot_rows, multiply
from ppl_logp.samplers.kernels.linking import kernel
from ppl_logp.samplers.kernels.memory import Record, Vector
from ppl_logp.samplers.layout import DENSE, DIAGONAL, LANES


@kernel
def mix(metric: Record, vector: Vector, out: Vector, stride: int) -> None:
    """out = M @ vector, for a metric that is not diagonal."""
    weights = vector
    if metric.kind != DENSE:
        weights = metric.coefficients
        dot_rows(metric.basis, stride, metric.rank, vector, weights, stride)
        multiply(weights, metric.stretch, weights, metric.rank)
    combine_rows(metric.basis, stride, metric.rank, weights, out, stride)
    if metric.kind != DENSE:
        for i in range(0, stride, LANES):
            store(out, i, load(out, i) + load(vector, i))


@kernel
def whiten(chain: Record, point: Record) -> None:
    """Set the point's force from its slope."""
    metric = chain.metric
    multiply(
        point.slope, metric.scale, point.force if metric.kind == DIAGONAL else chain.scaled, chain.stride
    )
    if metric.kind != DIAGONAL:
        mix(metric, chain.scaled, point.force, chain.stride)
