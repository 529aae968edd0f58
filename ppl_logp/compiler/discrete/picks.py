"""Rows and categories that labels pick from a table, at a cost that does not grow with the rows' length."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.discrete.elements import readers_of
from ppl_logp.compiler.discrete.positions import (
    every_position,
    in_operand,
    lookup,
    row_size,
    shrunk,
)
from ppl_logp.compiler.tensor.elementwise import Map, apply, cast, f, name_of, select
from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node
from ppl_logp.compiler.tensor.reductions import Reduce, reduce
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import (
    broadcast_to,
    compact,
    constant,
    data_of,
    number_of,
)

_FEW_CATEGORIES = 6
"""A label's choice among so few is cheaper than a gather."""


class Pick(NamedTuple):
    """Rows of a table that reads no label, at indices that do."""

    table: Node
    indices: Node


def as_pick(node: Node, varies: Sequence[bool], picks: Sequence[Pick | None]) -> Pick | None:
    """What is done to each picked row alone can be done to the table's rows, and so once for all picks."""
    if isinstance(node.op, Take):
        return Pick(*node.args) if not varies[0] and row_size(node) > 1 else None
    indices = next((x.indices for x in picks if x), None)
    if indices is None or any(x and x.indices is not indices for x in picks):
        return None
    if isinstance(node.op, Reduce) and picks[0] and min(node.op.axes) >= indices.ndim:
        axes = [axis - indices.ndim + 1 for axis in node.op.axes]
        return Pick(reduce(node.op.name, picks[0].table, axes, keepdims=True), indices)
    if not isinstance(node.op, Map) or node.shape[: indices.ndim] != indices.shape:
        return None
    tables, row_ndim = [], node.ndim - indices.ndim
    for arg, is_varying, pick in zip(node.args, varies, picks, strict=True):
        if pick and arg.ndim == node.ndim:
            tables.append(pick.table)
        elif is_varying or (row := compact(arg)).size != math.prod(row.shape[-row_ndim:]):
            return None
        else:
            tables.append(reshape(row, row.shape[-row_ndim:]))
    length = next(x.table.shape[0] for x in picks if x)
    if any(x and x.table.shape[0] != length for x in picks):
        return None
    return Pick(broadcast_to(apply(node.op.name, *tables), (length, *node.shape[indices.ndim :])), indices)


def lone_addend(node: Node, labels: Collection[Node], picks: Mapping[Node, Pick]) -> Node | None:
    """`sum(where(key == arange(n), x, 0))` along the last axis, which picks a category, as a gather."""
    (addends,), op = node.args, node.op
    assert isinstance(op, Reduce)
    if op.axes != (addends.ndim - 1,) or name_of(addends) != "select" or number_of(addends.args[2]) != 0:
        return None
    (flags, values, zero), length = addends.args, addends.shape[-1]
    if values.shape[-1:] != (length,) or (lone := _lone_flag(flags, length)) is None:
        return None
    (is_set, place), firsts = lone, in_operand(addends, values, length * every_position(node))
    if (places := data_of(place)) is None and length <= _FEW_CATEGORIES:
        return None
    if values in picks:
        table, indices = picks[values]
        rows, within = np.divmod(firsts, width := table.size // table.shape[0])
        found = take(reshape(table, (table.size,)), lookup(indices, rows) * width + (place + shrunk(within)))
    elif places is not None:
        found = lookup(values, firsts + places)
    elif values not in readers_of(labels, [values]):
        found = take(reshape(values, (values.size,)), place + firsts)
    else:
        return None
    return broadcast_to(select(is_set, found, zero), node.shape)


def _lone_flag(flags: Node, length: int) -> tuple[Node, Node] | None:
    """If at most one is set along the last axis: whether one is, and where."""
    if flags.shape[-1:] != (length,):
        return None
    if (known := data_of(flags)) is not None:
        count, place = (known != 0).sum(-1, keepdims=True), (known != 0).argmax(-1, keepdims=True)
        return (constant(count > 0), constant(place)) if count.max() <= 1 else None
    if name_of(flags) != "eq" or (ranks := data_of(flags.args[1])) is None:
        return None
    # A copy keeps a large comparison of data from being tabulated.
    key = flags.args[0].args[0] if name_of(flags.args[0]) == "copy" else flags.args[0]
    if key.shape[-1:] not in ((), (1,)) or not np.array_equal(ranks, np.arange(length)):
        return None
    is_set = (key >= 0) & (key < length) & (key <= f.floor(key) if key.kind == FLOAT else True)
    return is_set, cast(select(is_set, key, 0), INT)
