"""Sorting and searching. As in NumPy, NaN comes after every number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.assembler.builder import Builder, Variable
from ppl_logp.compiler.assembler.values import Value
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT, Node, Shape
from ppl_logp.compiler.tensor.reductions import reduce
from ppl_logp.compiler.tensor.routine import NativeRoutine, call
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import constant, full, move_axis, transpose

__all__ = ["argmax", "argsort", "search_sorted", "sort"]


def _row_starts(shape: Shape) -> Node:
    return constant(shape[-1] * np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1))


def argsort(node: Node, axis: int) -> Node:
    """Equal values keep their order."""
    rows = move_axis(cast(node, INT) if node.kind == BOOL else node, axis, node.ndim - 1)
    if not node.size or node.shape[axis] == 1:
        return full(node.shape, 0, INT)
    return move_axis(call(ArgSort(rows.shape, rows.kind), rows)[0], node.ndim - 1, axis)


def sort(node: Node, axis: int) -> Node:
    last = node.ndim - 1
    rows = move_axis(node, axis, last)
    positions = argsort(rows, last) + _row_starts(rows.shape)
    return move_axis(take(reshape(rows, (rows.size,)), positions), last, axis)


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
class ArgSort(NativeRoutine):
    """A merge sort of each row's positions."""

    shape: Shape
    kind: str

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [(self.shape, INT)]

    def scratch(self) -> int:
        return self.shape[-1]

    def cost(self) -> float:
        return 12 * math.prod(self.shape) * math.log2(self.shape[-1])

    def describe(self) -> str:
        return f"merge sort along the last axis of shape {self.shape}"

    def evaluate(self, array: np.ndarray) -> list[Any]:
        return [np.argsort(array, kind="stable")]

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        length = self.shape[-1]
        passes = (length - 1).bit_length()
        with builder.count(0, math.prod(self.shape), length) as start:
            values, result = builder.offset(args[0], start, self.kind), builder.offset(results[0], start, INT)
            # Each pass moves the positions to the other buffer, and the last must end in the result.
            first, second = (scratch, result) if passes % 2 else (result, scratch)
            with builder.count(0, length) as k:
                builder.store(builder.offset(first, k, INT), k)
            with builder.count(0, passes) as number:
                is_even = (number & 1).eq(0)
                source, target = (
                    builder.select(is_even, first, second),
                    builder.select(is_even, second, first),
                )
                self._emit_pass(builder, values, source, target, builder.constant(1, INT) << number)

    def _emit_pass(self, builder: Builder, values: Value, source: Value, target: Value, run: Value) -> None:
        """Merge each pair of neighbouring sorted runs."""
        length, begin = self.shape[-1], Variable(builder, builder.constant(0, INT))

        def entry(at: Value) -> tuple[Value, Value]:
            position = builder.load(
                builder.offset(source, builder.intrinsic("smin", at, length - 1), INT), INT
            )
            return position, builder.load(builder.offset(values, position, self.kind), self.kind)

        with builder.repeat_while(lambda: begin.get() < length):
            start = begin.get()
            middle, end = (builder.intrinsic("smin", start + runs * run, length) for runs in (1, 2))
            left, right = Variable(builder, start), Variable(builder, middle)
            with builder.count(start, end) as k:
                i, j = left.get(), right.get()
                (from_left, a), (from_right, b) = entry(i), entry(j)
                precedes = (b < a) | (a.isnan() & ~b.isnan()) if self.kind == FLOAT else b < a
                takes_right = (j < end) & ((i >= middle) | precedes)
                builder.store(
                    builder.offset(target, k, INT), builder.select(takes_right, from_right, from_left)
                )
                left.set(builder.select(takes_right, i, i + 1))
                right.set(builder.select(takes_right, j + 1, j))
            begin.set(end)
