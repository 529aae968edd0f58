"""Flat positions in tensors. An array of them has length 1 along any axis on which it does not vary."""

import math

import numpy as np

from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.node import Node, Shape
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.shaping import Reshape, reshape
from ppl_logp.compiler.tensor.views import (
    Index,
    Step,
    View,
    aligned,
    constant,
    data_of,
    is_data,
    row_major,
    subscript,
    transpose,
    view,
)


def shrunk(array: np.ndarray) -> np.ndarray:
    """The smallest array of the same rank that broadcasts to this one."""
    for axis, length in enumerate(array.shape):
        first = array[(*[slice(None)] * axis, slice(1))]
        if length > 1 and (array.strides[axis] == 0 or (array == first).all()):
            array = first
    return array


def every_position(node: Node) -> np.ndarray:
    return np.arange(node.size).reshape(node.shape or (1,))


def _coordinates(positions: np.ndarray, shape: Shape) -> list[np.ndarray]:
    if sum(n > 1 for n in shape) <= 1:
        return [positions if n > 1 else np.zeros((1,) * positions.ndim, np.int64) for n in shape]
    return [x.reshape(positions.shape) for x in np.unravel_index(positions.ravel(), shape)]


def pick(array: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if array.size == 1:
        return array.reshape((1,) * positions.ndim)
    return shrunk(array[tuple(_coordinates(positions, array.shape))])


def _through(index: Index, shape: Shape, source: Shape, positions: np.ndarray) -> np.ndarray:
    coordinates, result = _coordinates(positions, shape), np.zeros((1,) * positions.ndim, np.int64)
    for (start, axis, step), stride in zip(index, row_major(source), strict=True):
        result = result + stride * (start + step * shrunk(coordinates[axis]) if axis >= 0 else start)
    return result


def rearranges(node: Node) -> bool:
    """Whether each element is a fixed one of the first argument."""
    return isinstance(node.op, View | Reshape) or (isinstance(node.op, Take) and is_data(node.args[1]))


def sources(node: Node, positions: np.ndarray) -> np.ndarray:
    """For a node that rearranges, the positions in its argument."""
    if isinstance(node.op, View):
        return _through(node.op.index, node.shape, node.args[0].shape, positions)
    if isinstance(node.op, Reshape):
        return positions
    rows, within = in_gather(node, positions)
    indices = data_of(node.args[1])
    assert indices is not None
    return pick(indices, rows) * row_size(node) + within


def row_size(gather: Node) -> int:
    return math.prod(gather.args[0].shape[1:])


def in_gather(gather: Node, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions in the indices, and those within a row of the table."""
    rows, within = np.divmod(positions, row_size(gather))
    return shrunk(rows), shrunk(within)


def in_operand(node: Node, operand: Node, positions: np.ndarray) -> np.ndarray:
    """For an elementwise node."""
    if operand.size == node.size:
        return positions
    return _through(aligned(operand.shape, node.ndim), node.shape, operand.shape, positions)


def in_reduction(node: Node, positions: np.ndarray) -> np.ndarray:
    """The positions that are combined, along a new first axis."""
    assert isinstance(node.op, Reduce)
    shape = node.args[0].shape
    combined = tuple(n if axis in node.op.axes else 1 for axis, n in enumerate(shape))
    offsets = _through(aligned(combined), combined, shape, np.arange(math.prod(combined)))
    starts = _through(aligned(node.shape), node.shape, shape, positions)
    return offsets.reshape(-1, *[1] * positions.ndim) + starts


def _strides(positions: np.ndarray) -> dict[int, int] | None:
    """By the axis, if the positions are evenly spaced along each."""
    first, axes = positions.flat[0], [axis for axis, n in enumerate(positions.shape) if n > 1]
    strides = {axis: int(positions.flat[row_major(positions.shape)[axis]] - first) for axis in axes}
    grid = np.indices(positions.shape, sparse=True)
    return strides if (first + sum(grid[k] * x for k, x in strides.items()) == positions).all() else None


def lookup(node: Node, positions: np.ndarray) -> Node:
    """The node's elements there, with no gather where they form a view."""
    if (array := data_of(node)) is not None:
        return constant(pick(array, shrunk(positions)))
    while isinstance(node.op, View | Reshape):
        node, positions = node.args[0], sources(node, positions)
    positions, steps = shrunk(positions), []
    for coordinate in map(shrunk, _coordinates(positions, node.shape)):
        if (strides := _strides(coordinate)) is None or len(strides) > 1:
            return _from_flat(reshape(node, (node.size,)), positions)
        steps.append(Step(int(coordinate.flat[0]), *next(iter(strides.items()), ())))
    return view(node, positions.shape, steps)


def _from_flat(vector: Node, positions: np.ndarray) -> Node:
    if strides := _strides(positions):
        axes = sorted(strides, key=lambda axis: -strides[axis])
        shape, first = tuple(positions.shape[axis] for axis in axes), int(positions.flat[0])
        if tuple(strides[axis] for axis in axes) == row_major(shape):
            block = reshape(subscript(vector, slice(first, first + positions.size)), shape)
            return transpose(block, [axes.index(k) if k in axes else None for k in range(positions.ndim)])
    return take(vector, constant(np.ascontiguousarray(positions)))


def padded_groups(owners: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A column for each of `count` owners, with the places of its items; and which of those are real."""
    sizes = np.bincount(owners, minlength=count)
    return padded_runs(np.cumsum(sizes) - sizes, sizes, np.argsort(owners, kind="stable"))


def padded_runs(starts: np.ndarray, sizes: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of the items along a new first axis. A short run is filled with its first."""
    ranks = np.arange(max(sizes.max(), 1)).reshape(-1, *[1] * sizes.ndim)
    is_real = ranks < sizes
    return items[np.minimum(starts + ranks * is_real, len(items) - 1)], shrunk(is_real)
