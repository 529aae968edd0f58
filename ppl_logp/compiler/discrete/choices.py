"""Log weights that no state can turn into NaN, and random choices by them."""

from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.node import Node, Shape, placeholder
from ppl_logp.compiler.tensor.ordering import argmax
from ppl_logp.compiler.tensor.reductions import reduce, sum_of
from ppl_logp.compiler.tensor.running import running
from ppl_logp.compiler.tensor.views import full, subscript

IMPOSSIBLE = -1e200
"""It stands for the log of zero. Unlike -inf it can be subtracted from itself, and sums of it count."""
NEGLIGIBLE = -38.0
"""The log of a share of the sum that rounding would lose."""


def floored(log_weights: Node) -> Node:
    """A state whose density is not a finite number is impossible, as such a point is for the sampler."""
    return select(abs(log_weights) < -IMPOSSIBLE, log_weights, IMPOSSIBLE)


def largest(values: Node) -> Node:
    """Along the last axis, which stays. It is a shift, and has no derivative."""
    return f.stop_gradient(reduce("max", values, [-1], keepdims=True))


def last(node: Node, key: int | slice | None) -> Node:
    """`node[..., key]`."""
    return subscript(node, *[slice(None)] * (node.ndim - (key is not None)), key)


def log_total(log_weights: Node) -> Node:
    """Along the last axis, of weights that are floored."""
    if log_weights.shape[-1] <= 2:
        ends = last(log_weights, 0), last(log_weights, -1)
        return ends[0] if log_weights.shape[-1] == 1 else f.logaddexp(*ends)
    shift = largest(log_weights)
    return f.log(sum_of(f.exp(log_weights - shift), [-1])) + last(shift, 0)


class Noise:
    """Uniform numbers on [0, 1), as placeholders that the caller fills."""

    def __init__(self) -> None:
        self.inputs: list[Node] = []

    def uniforms(self, shape: Shape) -> Node:
        self.inputs.append(placeholder(shape))
        return self.inputs[-1]

    def choose(self, log_weights: Node, uniforms: Node) -> Node:
        """A place on the last axis, in proportion to its weight. One of weight zero is never chosen."""
        totals = running("add", f.exp(log_weights - largest(log_weights)), log_weights.ndim - 1)
        return sum_of(last(totals, slice(-1)) <= last(uniforms * last(totals, -1), None), [-1])


class NoNoise(Noise):
    """Each choice is the most probable, and a count is its median."""

    def uniforms(self, shape: Shape) -> Node:
        return full(shape, 0.5)

    def choose(self, log_weights: Node, uniforms: Node) -> Node:
        return argmax(log_weights, [log_weights.ndim - 1])
