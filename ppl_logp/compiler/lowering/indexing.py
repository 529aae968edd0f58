"""Ops that pick or set entries by position. Every index is checked before any code can use it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.linalg.matrices import by_rows, on_diagonal
from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError, static, static_int
from ppl_logp.compiler.tensor.elementwise import broadcast_shapes, cast, f, name_of, select
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import BOOL, INT, Node, Shape
from ppl_logp.compiler.tensor.ordering import argmax, argsort, search_sorted, sort
from ppl_logp.compiler.tensor.shaping import Assemble, assemble, concatenate, reshape
from ppl_logp.compiler.tensor.views import (
    Index,
    Placement,
    broadcast_to,
    constant,
    data_of,
    full,
    index_of,
    is_data,
    move_axis,
    number_of,
    subscript,
    transpose,
    view,
)

_MAX_ROWS_SHOWN = 5


class _Gather(NamedTuple):
    """What index arrays do to a view. The axes that they index move to the front, and become one."""

    order: list[int]
    table_shape: Shape
    rows: Node
    result_order: list[int]
    """The gather's axes, in the result's order."""
    known: Sequence[tuple[np.ndarray, int]]
    """Those index arrays that are data, each with the length of its axis."""


def _out_of_range(array: np.ndarray, length: int) -> IndexError:
    bad = np.flatnonzero((array < -length) | (array >= length))
    message = f"index {array.flat[bad[0]]} is out of range for an axis of length {length}"
    if array.ndim:
        more = ", ..." if bad.size > _MAX_ROWS_SHOWN else ""
        message += f", in rows {', '.join(map(str, bad[:_MAX_ROWS_SHOWN]))}{more} of the index"
        if array.min() >= 1 and array.max() == length:
            message += "; it looks one-based, but positions start at 0, so subtract 1"
    return IndexError(message)


def checked_indices(scope: Scope, node: Apply, indices: Node, length: int) -> Node:
    """The indices as positions from zero, which are in range even where the run-time check fails."""
    array = data_of(indices)
    if array is not None:
        if array.size and (array.min() < -length or array.max() >= length):
            raise _out_of_range(array, length)
        return constant(array % length) if array.size and array.min() < 0 else indices
    message = f"an index is out of range for an axis of length {length}"
    if not length:
        raise IndexError(message)
    scope.require(_is_inside(indices, length), node, IndexError, message)
    return _made_safe(indices, length)


def _is_inside(indices: Node, length: int) -> Node:
    return (indices >= -length) & (indices < length)


def _made_safe(indices: Node, length: int) -> Node:
    return select(_is_inside(indices, length), select(indices < 0, indices + length, indices), 0)


def checked_length(node: Node) -> int | None:
    """That of the axis, if the node is what `checked_indices` gave."""
    if name_of(node) == "select" and name_of(both := node.args[0]) == "and" and name_of(both.args[1]) == "lt":
        indices, length = both.args[1].args[0], number_of(both.args[1].args[1])
        return length if isinstance(length, int) and node is _made_safe(indices, length) else None
    return None


def _offset_form(value: Node) -> tuple[Node, int]:
    """An integer as a node plus a constant."""
    if (name := name_of(value)) in ("add", "sub"):
        a, b = sorted(value.args, key=is_data) if name == "add" else value.args
        if (number := number_of(b)) is not None:
            base, offset = _offset_form(a)
            return base, offset + (number if name == "add" else -number)
    return value, 0


def _window(scope: Scope, node: Apply, entry: slice, length: int) -> Node | None:
    """The positions of `x[t + a : t + b]`, a slice that moves but keeps its length."""
    start, stop = entry.start, entry.stop
    if entry.step or not (start and stop) or is_data(start):
        return None
    (base, low), (other, high) = _offset_form(start), _offset_form(stop)
    if base is not other or high <= low or base in scope.lowering.specialisable:
        return None
    inside = ((start >= 0) & (stop <= length)) | ((start >= -length) & (stop < 0))
    scope.require(inside, node, IndexError, f"a slice that moves reaches past an axis of length {length}")
    return checked_indices(scope, node, start + np.arange(high - low), length)


def map_bounds(entry: slice, function: Callable[[Any], Any]) -> slice:
    return slice(*[None if x is None else function(x) for x in (entry.start, entry.stop, entry.step)])


def block_position(axes: Sequence[int]) -> int:
    """NumPy's rule for where the axes of index arrays go: in place if they are neighbours, else in front."""
    return axes[0] if axes and axes[-1] - axes[0] + 1 == len(axes) else 0


def key_entries(node: Apply, args: Sequence[Node], shape: Shape) -> list[Any]:
    """One slice of nodes, or one node of integers, for each leading axis."""
    entries: list[Any] = []
    for entry in getattr(node.op, "idx_list", (0,)):
        if isinstance(entry, slice):
            entries.append(map_bounds(entry, args.__getitem__))
        elif args[entry].kind == BOOL:
            mask, axes = static(args[entry]), shape[len(entries) : len(entries) + args[entry].ndim]
            if mask.shape != axes:
                raise IndexError(f"a mask of shape {mask.shape} does not fit axes of shape {axes}")
            entries.extend(constant(positions, INT) for positions in np.nonzero(mask))
        else:
            entries.append(args[entry])
    return entries


def _read_key(
    scope: Scope, node: Apply, x: Node, args: Sequence[Node]
) -> tuple[Shape, Index, _Gather | None]:
    """The shape and the index of a view of `x`, and the gather that follows it, if any."""
    entries = key_entries(node, args, x.shape)
    position = block_position([axis for axis, entry in enumerate(entries) if isinstance(entry, Node)])
    may_move = all(isinstance(entry, slice) or not entry.ndim for entry in entries)
    basic: list[int | slice] = []
    arrays: dict[int, Node] = {}  # By the view's axis.
    for entry, length in zip(entries, x.shape, strict=False):
        axis = sum(isinstance(each, slice) for each in basic)
        if may_move and isinstance(entry, slice) and (window := _window(scope, node, entry, length)):
            entry, position, may_move = window, axis - len(arrays), False
        if isinstance(entry, slice):
            basic.append(map_bounds(entry, static_int))
        elif is_data(entry) and not entry.ndim:
            basic.append(static_int(checked_indices(scope, node, entry, length)))
        else:
            basic.append(slice(None))
            arrays[axis] = entry
    shape, index = index_of(x.shape, basic)
    return shape, index, _gather(scope, node, shape, arrays, position) if arrays else None


def _gather(scope: Scope, node: Apply, shape: Shape, arrays: dict[int, Node], position: int) -> _Gather:
    try:
        rows = full(broadcast_shapes([array.shape for array in arrays.values()]), 0, INT)
    except ValueError as error:
        raise IndexError(f"index arrays of {error}") from None
    if rows.size:
        for axis, array in arrays.items():
            rows = rows * shape[axis] + checked_indices(scope, node, array, shape[axis])
    others = [axis for axis in range(len(shape)) if axis not in arrays]
    table_shape = (math.prod(shape[axis] for axis in arrays), *(shape[axis] for axis in others))
    result_order = list(range(rows.ndim, rows.ndim + len(others)))
    result_order[position:position] = range(rows.ndim)
    known = [(static(array), shape[axis]) for axis, array in arrays.items() if is_data(array)]
    return _Gather([*arrays, *others], table_shape, rows, result_order, known)


def _holder_of(x: Node, shape: Shape, index: Index) -> Node:
    """The side of a choice by data that a view lies in, so that reading what was set needs no whole array."""
    while name_of(x) == "select" and is_data(x.args[0]):
        mask, *sides = (broadcast_to(arg, x.shape) for arg in x.args)
        if (flag := number_of(view(mask, shape, index))) is None:
            break
        x = sides[not flag]
    return x


def _read(scope: Scope, node: Apply, x: Node, *indices: Node) -> Node:
    shape, index, gather = _read_key(scope, node, x, indices)
    if gather is None:
        return view(_holder_of(x, shape, index), shape, index)
    table = reshape(transpose(view(x, shape, index), gather.order), gather.table_shape)
    return transpose(take(table, gather.rows), gather.result_order)


def _in_view(gather: _Gather, table: Node, shape: Shape) -> Node:
    """A node shaped as the gather's table, with the axes of the view."""
    lengths = tuple(shape[axis] for axis in gather.order)
    return transpose(reshape(table, lengths), np.argsort(gather.order).tolist())


def _as_rows(gather: _Gather, values: Node) -> Node:
    """Values for the result, with the axes of the gather."""
    shape = gather.rows.shape + gather.table_shape[1:]
    spread = broadcast_to(values, tuple(shape[axis] for axis in gather.result_order))
    return transpose(spread, np.argsort(gather.result_order).tolist())


def _last_written(gather: _Gather, values: Node) -> tuple[Node, Node]:
    """The table that setting the gather's rows gives, and which of its rows are set. Later rows win."""
    length, *rest = gather.table_shape
    rows, values = reshape(gather.rows, (gather.rows.size,)), reshape(values, (gather.rows.size, *rest))
    if (positions := data_of(rows)) is not None:
        last = np.full(length, -1)
        last[positions] = np.arange(rows.size)
        source = constant(last)
    elif rows.size == 1:
        source = select(f.eq(np.arange(length), rows), 0, -1)
    elif _never_repeats(gather):
        source = scatter(constant(np.arange(rows.size) + 1), rows, length) - 1
    else:
        order = argsort(rows, 0)
        ordered = take(rows, order)
        is_last = f.ne(ordered, concatenate([subscript(ordered, slice(1, None)), constant([-1])]))
        source = scatter(select(is_last, order + 1, 0), ordered, length) - 1
    is_set = subscript(source >= 0, slice(None), *[None] * len(rest))
    return take(values, f.max(source, 0)), broadcast_to(is_set, gather.table_shape)


def _never_repeats(gather: _Gather) -> bool:
    """Whether the index arrays that are data already tell all rows apart, as in `x[arange(n), choice]`."""
    keys = [np.broadcast_to(array % n, gather.rows.shape).ravel() for array, n in gather.known]
    return bool(keys) and np.unique(keys, axis=1).shape[1] == gather.rows.size


def _varying_mask(node: Apply, x: Node, values: Node, indices: tuple[Node, ...]) -> Node | None:
    """The mask of `x[mask] = number`, which is a choice for each entry however many it selects."""
    if tuple(getattr(node.op, "idx_list", ())) != (0,) or indices[0].kind != BOOL or is_data(indices[0]):
        return None
    (mask,) = indices
    if mask.shape != x.shape[: mask.ndim] or values.size != 1 or values.ndim > x.ndim:
        return None
    return subscript(mask, *[slice(None)] * mask.ndim, *[None] * (x.ndim - mask.ndim))


def _is_diagonal(node: Apply, x: Node, indices: tuple[Node, ...]) -> bool:
    """Whether the key picks a square matrix's diagonal in order, as `diag` does. That needs no table."""
    if tuple(getattr(node.op, "idx_list", ())) != (0, 1) or x.ndim != 2 or x.shape[0] != x.shape[1]:
        return False
    return indices == (constant(np.arange(x.shape[0])),) * 2


def _write(scope: Scope, node: Apply, x: Node, values: Node, *indices: Node) -> Node:
    replace, values = node.op.set_instead_of_inc, cast(values, x.kind)
    if (mask := _varying_mask(node, x, values, indices)) is not None:
        return select(mask, values if replace else x + values, x)
    if _is_diagonal(node, x, indices):
        mask, values = on_diagonal(*x.shape), by_rows(broadcast_to(values, x.shape[:1]), x)
        return select(mask, values, x) if replace else x + select(mask, values, constant(0, x.kind))
    shape, index, gather = _read_key(scope, node, x, indices)
    is_set = full(shape, True, BOOL)
    if gather is None:
        values = broadcast_to(values, shape)
    elif not (rows := _as_rows(gather, values)).size:
        return x
    elif replace or getattr(node.op, "ignore_duplicates", False):
        values, is_set = (_in_view(gather, part, shape) for part in _last_written(gather, rows))
        values = values if replace else select(is_set, values, cast(constant(0), x.kind))
    else:
        table = scatter(cast(rows, INT) if x.kind == BOOL else rows, gather.rows, gather.table_shape[0])
        values = _in_view(gather, table, shape)
    piece = Placement(values, index)
    if not replace:
        return x + assemble(x.shape, [piece], x.kind)
    if gather is None and number_of(x) == 0:
        return assemble(x.shape, [piece], x.kind)
    if gather is None and isinstance(x.op, Assemble) and not x.op.touching(x, shape, index):
        return assemble(x.shape, [*map(Placement, x.args, x.op.places), piece], x.kind)
    mask = assemble(x.shape, [Placement(is_set, index)], BOOL)
    if gather is None and name_of(x) == "select" and is_data(x.args[0]):
        # A loop that fills an array piece by piece makes one choice, and not one for each piece.
        earlier, filled, rest = x.args
        if (
            isinstance(filled.op, Assemble)
            and filled.shape == x.shape
            and not filled.op.touching(filled, shape, index)
        ):
            pieces = [*map(Placement, filled.args, filled.op.places), piece]
            return select(earlier | mask, assemble(x.shape, pieces, x.kind), rest)
    return select(mask, assemble(x.shape, [piece], x.kind), x)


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
    return select(on_diagonal(rows, columns, 0 if offset is None else static_int(offset)), value, x)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(["Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"], _read),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"], _write),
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
