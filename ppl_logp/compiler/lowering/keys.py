"""Reads an indexing Op's key, and checks every index before any code can use it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Scope, static, static_int
from ppl_logp.compiler.tensor.elementwise import broadcast_shapes, name_of, select
from ppl_logp.compiler.tensor.node import BOOL, INT, Node, Shape
from ppl_logp.compiler.tensor.views import Index, constant, data_of, index_of, is_data, number_of

__all__ = ["Key", "checked_indices", "read_key"]

_MAX_ROWS_SHOWN = 5


@dataclass(frozen=True)
class Key:
    """Indexing in three steps: a view, with the axes that arrays index first; one gather; a transpose."""

    shape: Shape
    index: Index
    order: tuple[int, ...] = ()
    """The axes of the view, those that arrays index first."""
    gathered: int = 0
    """How many axes arrays index."""
    rows: Node | None = None
    """Positions in those axes taken as one, or None for basic indexing."""
    position: int = 0
    """Where the axes of `rows` go in the result."""

    @property
    def table_shape(self) -> Shape:
        lengths = [self.shape[axis] for axis in self.order]
        return (math.prod(lengths[: self.gathered]), *lengths[self.gathered :])

    @property
    def result_order(self) -> list[int]:
        """The gather's axes, in the result's order."""
        assert self.rows is not None
        rest = list(range(self.rows.ndim, self.rows.ndim + len(self.table_shape) - 1))
        return [*rest[: self.position], *range(self.rows.ndim), *rest[self.position :]]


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
    inside = (indices >= -length) & (indices < length)
    scope.require(inside, node, IndexError, message)
    return select(inside, select(indices < 0, indices + length, indices), 0)


def _offset_form(value: Node) -> tuple[Node, int]:
    """An integer as a node plus a constant."""
    if name_of(value) in ("add", "sub"):
        a, b = value.args
        if number_of(b) is not None:
            base, offset = _offset_form(a)
            return base, offset + (number_of(b) if name_of(value) == "add" else -number_of(b))
        if number_of(a) is not None and name_of(value) == "add":
            base, offset = _offset_form(b)
            return base, offset + number_of(a)
    return value, 0


def _window(scope: Scope, node: Apply, start: Node, stop: Node, length: int) -> Node | None:
    """The positions of `x[t + a : t + b]`, a slice that moves but keeps its length."""
    (base, low), (other, high) = _offset_form(start), _offset_form(stop)
    if base is not other or high <= low or base in scope.lowering.specialisable:
        return None
    inside = ((start >= 0) & (stop <= length)) | ((start >= -length) & (stop < 0))
    scope.require(inside, node, IndexError, f"a slice that moves reaches past an axis of length {length}")
    return checked_indices(scope, node, start + np.arange(high - low), length)


def _entries(node: Apply, args: Sequence[Node], shape: Shape) -> list[Any]:
    """One slice of nodes, or one node, for each leading axis."""
    entries: list[Any] = []
    for entry in getattr(node.op, "idx_list", (0,)):
        if isinstance(entry, slice):
            bounds = (entry.start, entry.stop, entry.step)
            entries.append(slice(*[None if bound is None else args[bound] for bound in bounds]))
        elif args[entry].kind == BOOL:
            mask, axes = static(args[entry]), shape[len(entries) : len(entries) + args[entry].ndim]
            if mask.shape != axes:
                raise IndexError(f"a mask of shape {mask.shape} does not fit axes of shape {axes}")
            entries.extend(constant(positions, INT) for positions in np.nonzero(mask))
        else:
            entries.append(args[entry])
    return entries


def read_key(scope: Scope, node: Apply, args: Sequence[Node], shape: Shape) -> Key:
    entries = _entries(node, args, shape)
    if all(isinstance(entry, slice) or not entry.ndim for entry in entries):
        entries = _with_window(scope, node, entries, shape)
    indexed = [axis for axis, entry in enumerate(entries) if isinstance(entry, Node)]
    basic: list[int | slice] = []
    arrays: dict[int, Node] = {}  # By the view's axis.
    for entry, length in zip(entries, shape, strict=False):
        if isinstance(entry, slice):
            bounds = (entry.start, entry.stop, entry.step)
            basic.append(slice(*[None if bound is None else static_int(bound) for bound in bounds]))
        elif isinstance(entry, _MovingSlice):
            basic.append(slice(None))
            arrays[sum(isinstance(each, slice) for each in basic) - 1] = entry.positions
        elif is_data(entry) and not entry.ndim:
            basic.append(static_int(checked_indices(scope, node, entry, length)))
        else:
            basic.append(slice(None))
            arrays[sum(isinstance(each, slice) for each in basic) - 1] = entry
    view_shape, index = index_of(shape, basic)
    if not arrays:
        return Key(view_shape, index)
    try:
        rows_shape = broadcast_shapes([array.shape for array in arrays.values()])
    except ValueError as error:
        raise IndexError(f"index arrays of {error}") from None
    rows = constant(np.broadcast_to(0, rows_shape))
    if 0 not in rows_shape:
        for axis, array in arrays.items():
            rows = rows * view_shape[axis] + checked_indices(scope, node, array, view_shape[axis])
    order = (*arrays, *(axis for axis in range(len(view_shape)) if axis not in arrays))
    window = next((axis for axis, entry in enumerate(entries) if isinstance(entry, _MovingSlice)), None)
    if window is not None:
        position = sum(isinstance(entry, slice) for entry in entries[:window])
    else:  # NumPy's rule: in place if no slice separates the indices, else in front.
        position = indexed[0] if indexed[-1] - indexed[0] + 1 == len(indexed) else 0
    return Key(view_shape, index, order, len(arrays), rows, position)


@dataclass(frozen=True)
class _MovingSlice:
    positions: Node


def _with_window(scope: Scope, node: Apply, entries: list[Any], shape: Shape) -> list[Any]:
    for axis, entry in enumerate(entries):
        if isinstance(entry, slice) and entry.step is None and entry.start and entry.stop:
            moves = not is_data(entry.start)
            if moves and (positions := _window(scope, node, entry.start, entry.stop, shape[axis])):
                return [*entries[:axis], _MovingSlice(positions), *entries[axis + 1 :]]
    return entries
