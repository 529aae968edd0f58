"""Reading, setting and incrementing subtensors."""

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.keys import Key, read_key
from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import BOOL, INT, Node
from ppl_logp.compiler.tensor.shaping import Assemble, assemble, reshape
from ppl_logp.compiler.tensor.views import (
    Placement,
    broadcast_to,
    constant,
    data_of,
    full,
    is_data,
    number_of,
    subscript,
    transpose,
    view,
)

__all__ = ["HANDLERS"]


def _read(scope: Scope, node: Apply, x: Node, *indices: Node) -> Node:
    key = read_key(scope, node, indices, x.shape)
    selected = view(x, key.shape, key.index)
    if key.rows is None:
        return selected
    table = reshape(transpose(selected, key.order), key.table_shape)
    return transpose(take(table, key.rows), key.result_order)


def _in_view(key: Key, table: Node) -> Node:
    """A node shaped as the key's table, with the axes of its view."""
    lengths = tuple(key.shape[axis] for axis in key.order)
    return transpose(reshape(table, lengths), np.argsort(key.order).tolist())


def _as_rows(key: Key, values: Node) -> Node:
    """Values for the key's result, with the axes of its gather."""
    assert key.rows is not None
    shape = key.rows.shape + key.table_shape[1:]
    spread = broadcast_to(values, tuple(shape[axis] for axis in key.result_order))
    return transpose(spread, np.argsort(key.result_order).tolist())


def _last_written(key: Key, values: Node) -> tuple[Node, Node]:
    """The table that setting the key's rows gives, and which of its rows are set. Later rows win."""
    assert key.rows is not None
    length, *rest = key.table_shape
    rows, values = reshape(key.rows, (key.rows.size,)), reshape(values, (key.rows.size, *rest))
    if (positions := data_of(rows)) is not None:
        source = np.full(length, -1)
        source[positions] = np.arange(rows.size)
        table, is_set = take(values, constant(np.maximum(source, 0))), constant(source >= 0)
    elif rows.size == 1:
        table, is_set = broadcast_to(values, key.table_shape), f.eq(np.arange(length), rows)
    else:
        raise UnsupportedError("it sets several positions that depend on the values of variables")
    return table, broadcast_to(subscript(is_set, slice(None), *[None] * len(rest)), key.table_shape)


def _varying_mask(node: Apply, x: Node, values: Node, indices: tuple[Node, ...]) -> Node | None:
    """The mask of `x[mask] = number`, which is a choice for each entry however many it selects."""
    if tuple(getattr(node.op, "idx_list", ())) != (0,) or indices[0].kind != BOOL or is_data(indices[0]):
        return None
    (mask,) = indices
    if mask.shape != x.shape[: mask.ndim] or values.size != 1 or values.ndim > x.ndim:
        return None
    return subscript(mask, *[slice(None)] * mask.ndim, *[None] * (x.ndim - mask.ndim))


def _write(scope: Scope, node: Apply, x: Node, values: Node, *indices: Node) -> Node:
    replace, values = node.op.set_instead_of_inc, cast(values, x.kind)
    if (mask := _varying_mask(node, x, values, indices)) is not None:
        return select(mask, values if replace else x + values, x)
    key = read_key(scope, node, indices, x.shape)
    is_set = full(key.shape, True, BOOL)
    if key.rows is None:
        values = broadcast_to(values, key.shape)
    elif not (rows := _as_rows(key, values)).size:
        return x
    elif replace or getattr(node.op, "ignore_duplicates", False):
        values, is_set = (_in_view(key, part) for part in _last_written(key, rows))
        values = values if replace else select(is_set, values, cast(constant(0), x.kind))
    else:
        values = _in_view(
            key, scatter(cast(rows, INT) if x.kind == BOOL else rows, key.rows, key.table_shape[0])
        )
    piece = Placement(values, key.index)
    if not replace:
        return x + assemble(x.shape, [piece], x.kind)
    if key.rows is None and number_of(x) == 0:
        return assemble(x.shape, [piece], x.kind)
    if key.rows is None and isinstance(x.op, Assemble) and not x.op.touching(x, key.shape, key.index):
        return assemble(x.shape, [*map(Placement, x.args, x.op.places), piece], x.kind)
    mask = assemble(x.shape, [Placement(is_set, key.index)], BOOL)
    return select(mask, assemble(x.shape, [piece], x.kind), x)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(["Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"], _read),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"], _write),
}
