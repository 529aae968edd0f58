"""One node for all the steps of a scan at once, which lets work leave the loop and be vectorised."""

from collections.abc import Sequence

from ppl_logp.compiler.tensor.elementwise import Map, apply
from ppl_logp.compiler.tensor.indexing import Scatter, Take, scatter, take
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.products import MatMul, matmul
from ppl_logp.compiler.tensor.reductions import Reduce, reduce, sum_of
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape, assemble, reshape
from ppl_logp.compiler.tensor.views import (
    Index,
    Placement,
    Step,
    View,
    broadcast_to,
    move_axis,
    subscript,
    transpose,
    view,
)

_ALL = slice(None)
_SMALL_PRODUCT = 512
"""Up to this many multiplications a step, a batch of matrix products is one loop of products and sums."""


def _shifted(index: Index) -> Index:
    return (Step(0, 0, 1), *(p if p.axis < 0 else Step(p.start, p.axis + 1, p.step) for p in index))


def batch(node: Node, batched: Sequence[Node | None], steps: int) -> Node | None:
    """`node` with a leading axis of steps, or None where there is no rule.

    `batched` holds each argument with that axis, or None for one that is the same at every step.
    """
    op, shape = node.op, (steps, *node.shape)
    every = [
        broadcast_to(arg, (steps, *arg.shape)) if many is None else many
        for arg, many in zip(node.args, batched, strict=True)
    ]
    if isinstance(op, Map):
        return apply(op.name, *[subscript(x, _ALL, *[None] * (len(shape) - x.ndim)) for x in every])
    if isinstance(op, View):
        return view(every[0], shape, _shifted(op.index))
    if isinstance(op, Reshape):
        return reshape(every[0], shape)
    if isinstance(op, Reduce):
        axes = [axis + 1 for axis in op.axes]
        return reduce(op.name, every[0], axes, keepdims=True, compensated=op.compensated)
    if isinstance(op, Assemble):
        return assemble(shape, list(map(Placement, every, map(_shifted, op.places))), node.kind)
    if isinstance(op, Take):
        return _take(node, batched, every, steps)
    if isinstance(op, Scatter) and batched[1]:
        return reshape(scatter(every[0], _side_by_side(every[1], op.length), steps * op.length), shape)
    if isinstance(op, Scatter):
        indices = node.args[1]
        return move_axis(scatter(move_axis(every[0], 0, indices.ndim), indices, op.length), 1, 0)
    if isinstance(op, MatMul):
        return _matmul(node, batched, every)
    return None


def _take(node: Node, batched: Sequence[Node | None], every: Sequence[Node], steps: int) -> Node:
    table, indices = node.args
    if batched[0] is None:
        return take(table, every[1])
    if batched[1] is None:
        return move_axis(take(move_axis(every[0], 0, 1), indices), indices.ndim, 0)
    length = table.shape[0]
    return take(reshape(every[0], (steps * length, *table.shape[1:])), _side_by_side(every[1], length))


def _side_by_side(indices: Node, length: int) -> Node:
    """Each step's indices into its own table, as indices into all the tables joined."""
    starts = apply("copy", range(0, indices.shape[0] * length, length))
    return subscript(starts, _ALL, *[None] * (indices.ndim - 1)) + indices


def _matmul(node: Node, batched: Sequence[Node | None], every: Sequence[Node]) -> Node | None:
    a, b = node.args
    if batched[0] is None and b.ndim == 1:
        return matmul(every[1], transpose(a))
    if node.size * a.shape[1] > _SMALL_PRODUCT:
        return None
    left = every[0] if b.ndim == 1 else subscript(every[0], _ALL, _ALL, _ALL, None)
    return sum_of(left * subscript(every[1], _ALL, None), [2])
