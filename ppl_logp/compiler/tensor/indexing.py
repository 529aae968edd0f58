"""Reading and adding rows by integer index. Whoever builds these nodes has checked the indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.node import ChainRule, Node, Op
from ppl_logp.compiler.tensor.shaping import assemble
from ppl_logp.compiler.tensor.trace import one_step
from ppl_logp.compiler.tensor.views import (
    Placement,
    View,
    broadcast_to,
    compact,
    data_of,
    full,
    index_of,
    make,
    number_of,
    subscript,
)

MIN_MEAN_RUN = 16
"""Loops make segment sums of sorted indices whose runs are longer than this, on average."""


@one_step
def has_long_runs(indices: np.ndarray) -> bool:
    """Whether a vector of indices is sorted, and repeats so much that most vectors of it hold one value."""
    before, after = indices[:-1], indices[1:]
    runs = np.count_nonzero(before != after) + 1
    return bool(runs * MIN_MEAN_RUN < indices.size and (before <= after).all())


@one_step
def _as_slice(array: np.ndarray | None, length: int) -> slice | None:
    """The slice that a vector of constant indices spells out, if any. Also the last line of defence."""
    if array is None or not array.size:
        return None
    if array.min() < 0 or array.max() >= length:
        raise IndexError(f"an index is out of range for an axis of length {length}")
    if array.ndim == 1 and array[-1] - array[0] == array.size - 1 and (np.diff(array) == 1).all():
        return slice(int(array[0]), int(array[-1]) + 1)
    return None


@dataclass(frozen=True)
class Take(Op):
    """`table[indices]`, along the first axis."""

    def build(self, table: Node, indices: Node) -> Node:
        return take(table, indices)

    def evaluate(self, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(table, indices, axis=0)

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        table, indices = node.args
        return [scatter(cotangent, indices, table.shape[0]), None]


def take(table: Node, indices: Node) -> Node:
    shape = indices.shape + table.shape[1:]
    if 0 in shape:
        return full(shape, 0, table.kind)
    if span := _as_slice(data_of(indices), table.shape[0]):
        return subscript(table, span)
    if table.shape[0] == 1 or (isinstance(table.op, View) and 0 in table.op.repeated_axes):
        return broadcast_to(subscript(table, 0), shape)
    if (only := number_of(indices)) is not None:
        return broadcast_to(subscript(table, only), shape)
    if (fewer := compact(indices)).size < indices.size:
        return broadcast_to(take(table, fewer), shape)
    if isinstance(table.op, Take) and table.args[1].ndim and data_of(table.args[1]) is not None:
        return take(table.args[0], take(table.args[1], indices))
    return make(Take(), [table, indices], shape, table.kind)


@dataclass(frozen=True)
class Scatter(Op):
    """`length` rows of zeros, with each row of the values added to the one that its index names."""

    length: int

    def build(self, values: Node, indices: Node) -> Node:
        return scatter(values, indices, self.length)

    def evaluate(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        result = np.zeros((self.length, *values.shape[indices.ndim :]), values.dtype)
        np.add.at(result, indices, values)
        return result

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        return [take(cotangent, node.args[1]), None]


def scatter(values: Node, indices: Node, length: int) -> Node:
    shape = (length, *values.shape[indices.ndim :])
    if not values.size or number_of(values) == 0:
        return full(shape, 0, values.kind)
    if span := _as_slice(data_of(indices), length):
        return assemble(shape, [Placement(values, index_of(shape, [span])[1])], values.kind)
    return make(Scatter(length), [values, indices], shape, values.kind)
