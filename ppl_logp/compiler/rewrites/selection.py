"""Indexing in a form that keeps every axis, so that an Op applies to a part as it did to the whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from ppl_logp.compiler.lowering.indexing import block_position, key_entries, map_bounds
from ppl_logp.compiler.rewrites.build import constant, declared, identity, reshaped, shuffle
from ppl_logp.compiler.rewrites.graph import StaticValues, UnknownError
from ppl_logp.compiler.tensor.elementwise import broadcast_shapes
from ppl_logp.compiler.tensor.node import Node, Shape
from ppl_logp.compiler.tensor.views import data_of, is_data


@dataclass(frozen=True)
class Selection:
    """A part of an array of shape `source`: a range along each axis, or else a vector of positions.

    The vectors are read together, entry by entry. Their `rows` entries lie along the `carrier` axis, and
    any other axis that one of them indexes is left with length 1.
    """

    source: Shape
    ranges: tuple[range, ...]
    vectors: Mapping[int, Variable] = field(default_factory=dict)
    carrier: int = -1
    rows: int = 0

    @classmethod
    def along(cls, source: Shape, axis: int, positions: np.ndarray) -> Selection:
        whole = tuple(map(range, source))
        if (span := as_range(positions)) is not None:
            return cls(source, (*whole[:axis], span, *whole[axis + 1 :]))
        return cls(source, whole, {axis: constant(positions)}, axis, len(positions))

    @property
    def shape(self) -> Shape:
        return tuple(
            self.rows if axis == self.carrier else 1 if axis in self.vectors else len(span)
            for axis, span in enumerate(self.ranges)
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> set[int]:
        """The axes that are not taken whole."""
        cut = {axis for axis, span in enumerate(self.ranges) if span != range(self.source[axis])}
        return cut | set(self.vectors)

    def key(self, measure: StaticValues) -> Hashable:
        """Equal for selections of the same entries."""
        return self.ranges, self.carrier, tuple((axis, measure.node(x)) for axis, x in self.vectors.items())

    def positions(self, measure: StaticValues, axis: int) -> np.ndarray | None:
        """The positions along `axis`, counted from zero, if they are known."""
        if axis not in self.vectors:
            span = self.ranges[axis]
            return np.arange(span.start, span.stop, span.step)
        known = measure.data(self.vectors[axis])
        return None if known is None else known % self.source[axis]

    def split(self, axes: Collection[int]) -> tuple[Selection, Callable[[], Selection]]:
        """The selection along `axes`, and what makes the one that must follow it to give this one."""
        early = {axis: x for axis, x in self.vectors.items() if axis in axes}
        late = {axis: x for axis, x in self.vectors.items() if axis not in axes}
        ranges = tuple(
            span if axis in axes else range(self.source[axis]) for axis, span in enumerate(self.ranges)
        )
        carrier = self.carrier if self.carrier in early or not late else min(early, default=-1)
        first = Selection(self.source, ranges, early, carrier, self.rows)

        def second() -> Selection:
            vectors = late | ({carrier: constant(np.arange(self.rows))} if early and late else {})
            shape, vectors = first.shape, dict(sorted(vectors.items()))
            rest = tuple(range(shape[k]) if k in axes else span for k, span in enumerate(self.ranges))
            return Selection(shape, rest, vectors, self.carrier if late else -1, self.rows)

        return first, second

    def seen_from(self, shape: Shape, follows: Sequence[int | None]) -> Selection:
        """The part of an input that this part of a result needs. Its axes follow these of the result."""
        ranges, vectors = list(map(range, shape)), {}
        for axis, own in enumerate(follows):
            if own is not None and shape[axis] == self.source[own]:
                ranges[axis] = self.ranges[own]
                if own in self.vectors:
                    vectors[axis] = self.vectors[own]
        carrier = follows.index(self.carrier) if vectors else -1
        return Selection(shape, tuple(ranges), vectors, carrier, self.rows)

    def of(self, x: Variable) -> Variable:
        """This part of `x`, by one indexing node that reads `x` itself."""
        if not self.axes:
            return x
        key = tuple(
            self.vectors.get(axis, _as_slice(span, n))
            for axis, (span, n) in enumerate(zip(self.ranges, self.source, strict=True))
        )
        order: list[int] = [axis for axis in range(len(key)) if axis not in self.vectors]
        if self.vectors:
            order.insert(block_position(sorted(self.vectors)), -1)
        part = declared(x[key], [self.rows if axis < 0 else len(self.ranges[axis]) for axis in order])
        wanted = [
            -1 if axis == self.carrier else None if axis in self.vectors else axis for axis in range(len(key))
        ]
        return shuffle(part, [None if axis is None else order.index(axis) for axis in wanted])


def as_range(positions: np.ndarray) -> range | None:
    """The range that a non-empty vector spells out, if any."""
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if step == 0 or (np.diff(positions) != step).any():
        return None
    return range(int(positions[0]), int(positions[-1]) + step, step)


def _as_slice(span: range, length: int) -> slice:
    if span == range(length):
        return slice(None)
    if len(span) < 2:
        return slice(span[0], span[0] + 1) if span else slice(0)
    stop = span[-1] + (1 if span.step > 0 else -1)
    return slice(span.start, stop if stop >= 0 else None, span.step)


@dataclass(frozen=True)
class Indexing:
    """What an indexing node reads, and how its result is laid out."""

    source: Shape
    ranges: tuple[range, ...]
    arrays: Mapping[int, Variable]
    """By axis. A scalar that is not known until the code runs is one of them."""
    block: Shape
    """The shape that the arrays broadcast to."""
    layout: tuple[int, ...]
    """For each axis of the result, the source's axis, or `~k` for axis k of the block."""

    def selection(self) -> Selection:
        rows = math.prod(self.block)
        vectors = {axis: self._flat(x, rows) for axis, x in self.arrays.items()}
        return Selection(self.source, self.ranges, vectors, min(vectors, default=-1), rows)

    def _flat(self, x: Variable, rows: int) -> Variable:
        if len(self.arrays) > 1 and x.type.shape != self.block:
            x = pt.alloc(x, *self.block)
        return x if x.type.ndim == 1 else reshaped(x, (rows,))

    def arrange(self, part: Variable) -> Variable:
        """The node's result, from the part that `selection` gives."""
        carrier = min(self.arrays, default=-1)
        part = shuffle(part, [carrier if axis < 0 else axis for axis in self.layout if axis >= -1])
        shape = [self.block[~axis] if axis < 0 else len(self.ranges[axis]) for axis in self.layout]
        return part if len(self.block) < 2 else reshaped(part, shape)


def _known_int(node: Node) -> int:
    if (value := data_of(node)) is None:
        raise UnknownError
    return int(value)


def read_indexing(measure: StaticValues, node: Apply) -> Indexing:
    """Raises UnknownError if an index is known to be out of range, so that the node stays and reports it."""
    measure.shape(node.outputs[0])
    source, args = measure.shape(node.inputs[0]), list(map(measure.node, node.inputs[1:]))
    variables = dict(zip(args, node.inputs[1:], strict=True))
    ranges, arrays, indexed = list(map(range, source)), {}, []
    for axis, entry in enumerate(key_entries(node, args, source)):
        if isinstance(entry, slice):
            ranges[axis] = ranges[axis][map_bounds(entry, _known_int)]
            continue
        indexed.append(axis)
        if is_data(entry) and not entry.shape:
            ranges[axis] = ranges[axis][_known_int(entry) :][:1]
        elif entry in variables:
            arrays[axis] = pt.as_tensor_variable(variables[entry])
        else:  # The positions in a mask.
            arrays[axis] = constant(data_of(entry))
    block = broadcast_shapes(list(map(measure.shape, arrays.values())))
    for axis, x in arrays.items():
        if x.type.shape != (shape := measure.shape(x)) and len(arrays) > 1:
            arrays[axis] = declared(identity(x), shape)  # Only a declared length of 1 may stretch.
    layout = [axis for axis in range(len(source)) if axis not in indexed]
    position = block_position(indexed)
    layout[position:position] = [~k for k in range(len(block))]
    return Indexing(source, tuple(ranges), arrays, block, tuple(layout))
