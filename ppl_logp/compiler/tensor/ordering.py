"""Sorting and searching. As in NumPy, NaN comes after every number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import BOOL, INT, Node, Shape
from ppl_logp.compiler.tensor.reductions import reduce
from ppl_logp.compiler.tensor.routine import Results, Routine, call
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import full, move_axis, transpose


def argsort(node: Node, axis: int) -> Node:
    """Equal values keep their order."""
    rows = move_axis(cast(node, INT) if node.kind == BOOL else node, axis, node.ndim - 1)
    if not node.size or node.shape[axis] == 1:
        return full(node.shape, 0, INT)
    return move_axis(call(ArgSort(rows.shape, rows.kind), rows)[0], node.ndim - 1, axis)


def sort(node: Node, axis: int) -> Node:
    last = node.ndim - 1
    rows = move_axis(node, axis, last)
    starts = rows.shape[-1] * np.arange(math.prod(rows.shape[:-1])).reshape(*rows.shape[:-1], 1)
    return move_axis(take(reshape(rows, (rows.size,)), argsort(rows, last) + starts), last, axis)


def argmax(node: Node, axes: Sequence[int]) -> Node:
    """The first position of the largest value, counted through `axes` as if they were one."""
    kept = [axis for axis in range(node.ndim) if axis not in axes]
    length = math.prod(node.shape[axis] for axis in axes)
    rows = reshape(transpose(node, [*kept, *axes]), (*(node.shape[axis] for axis in kept), length))
    is_largest = f.eq(rows, reduce("max", rows, [-1], keepdims=True)) | f.isnan(rows)
    return reduce("min", select(is_largest, np.arange(length), length - 1), [-1])


def search_sorted(table: Node, values: Node, after_equals: bool) -> Node:
    """How many entries of a sorted vector come before each value. Each halving is one gather."""

    def counts(position: Node) -> Node:
        entry = take(table, position)
        if after_equals:
            return (entry <= values) | f.isnan(values)
        return (entry < values) | (f.isnan(values) & ~f.isnan(entry))

    start, length = full(values.shape, 0, INT), table.size
    while length > 1:
        half = length // 2
        start, length = select(counts(start + half), start + half, start), length - half
    return start + counts(start) if length else start


@dataclass(frozen=True)
class ArgSort(Routine):
    """The positions that sort each row."""

    shape: Shape
    kind: str

    def results(self) -> Results:
        return [(self.shape, INT)]

    def cost(self) -> float:
        return 12 * math.prod(self.shape) * math.log2(self.shape[-1])

    def describe(self) -> str:
        return f"sort along the last axis of shape {self.shape}"

    def evaluate(self, array: np.ndarray) -> list[Any]:
        return [np.argsort(array, kind="stable")]
