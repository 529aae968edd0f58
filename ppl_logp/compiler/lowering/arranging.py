"""Ops that sort, search, choose and repeat entries."""

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.indexing import checked_indices
from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError, static, static_int
from ppl_logp.compiler.tensor.elementwise import broadcast_shapes, cast, f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import INT, Node
from ppl_logp.compiler.tensor.ordering import argmax, argsort, search_sorted, sort
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import broadcast_to, constant, move_axis, subscript


def _sorted_axis(node: Apply, x: Node, axis: tuple[Node, ...]) -> int:
    # PyTensor 3.0 passes the axis as an input.
    return np.lib.array_utils.normalize_axis_index(static_int(axis[0]) if axis else node.op.axis, x.ndim)


def _search(scope: Scope, node: Apply, table: Node, values: Node, order: Node | None = None) -> Node:
    if order is not None:
        if order.shape != table.shape:
            raise ValueError(f"a sorter of shape {order.shape} does not fit an array of shape {table.shape}")
        table = take(table, checked_indices(scope, node, order, table.size))
    return search_sorted(table, values, after_equals=node.op.side == "right")


def _repeat(scope: Scope, node: Apply, x: Node, counts: Node) -> Node:
    axis = node.op.axis
    positions = constant(np.repeat(np.arange(x.shape[axis]), static(counts)))
    return move_axis(take(move_axis(x, axis, 0), positions), 0, axis)


def _choose(scope: Scope, node: Apply, index: Node, choices: Node) -> Node:
    options = [subscript(choices, k) for k in range(choices.shape[0])]
    if not options:
        raise ValueError("there is nothing to choose from")
    index, count = cast(index, INT), len(options)
    if node.op.mode == "raise":
        scope.require((index >= 0) & (index < count), node, ValueError, f"a choice is not among {count}")
    index = f.mod(index, count) if node.op.mode == "wrap" else index
    result = options[0]
    for k, option in enumerate(options[1:], 1):
        result = select(index >= k, option, result)
    return broadcast_to(result, broadcast_shapes([index.shape, result.shape]))


def _permute(scope: Scope, node: Apply, x: Node, order: Node) -> Node:
    if x.shape[-1] != order.shape[-1]:
        raise ValueError(f"a permutation of shape {order.shape} does not fit shape {x.shape}")
    order = checked_indices(scope, node, order, x.shape[-1])
    order = argsort(order, order.ndim - 1) if node.op.inverse else order
    starts = np.arange(x.size).reshape(x.shape)[..., :1]
    return take(reshape(x, (x.size,)), order + starts)


def _fill_diagonal(scope: Scope, node: Apply, x: Node, value: Node, offset: Node | None = None) -> Node:
    if x.ndim != 2:
        raise UnsupportedError("it fills the diagonal of more than two axes")
    rows, columns = x.shape
    return select(np.eye(rows, columns, 0 if offset is None else static_int(offset), bool), value, x)


HANDLERS: dict[str, Handler] = {
    "SortOp": lambda scope, node, x, *axis: sort(x, _sorted_axis(node, x, axis)),
    "ArgSortOp": lambda scope, node, x, *axis: argsort(x, _sorted_axis(node, x, axis)),
    "Argmax": lambda scope, node, x: argmax(x, range(x.ndim) if node.op.axis is None else node.op.axis),
    "SearchsortedOp": _search,
    "Repeat": _repeat,
    "Choose": _choose,
    "PermuteRowElements": _permute,
    "FillDiagonal": _fill_diagonal,
    "FillDiagonalOffset": _fill_diagonal,
}
