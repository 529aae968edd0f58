"""Reshaping, and building a tensor from pieces."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.elementwise import Map, cast, common_kind
from ppl_logp.compiler.tensor.node import BOOL, DTYPES, FLOAT, INT, ChainRule, Node, Op, Shape, intern
from ppl_logp.compiler.tensor.trace import one_step
from ppl_logp.compiler.tensor.views import (
    Index,
    Placement,
    Step,
    View,
    aligned,
    broadcast_to,
    compact,
    compose,
    full,
    index_of,
    is_data,
    make,
    number_of,
    row_major,
    strided,
    subscript,
    view,
)


def contiguous(node: Node) -> Node:
    """The same values, in a node that can be read as one row-major block."""
    if not isinstance(node.op, View) or is_data(node):
        return node
    strides = [0] * node.ndim
    for position, stride in zip(node.op.index, row_major(node.args[0].shape), strict=True):
        if position.axis >= 0:
            strides[position.axis] += position.step * stride
    if all(n == 1 or a == b for n, a, b in zip(node.shape, strides, row_major(node.shape), strict=True)):
        return node
    return intern(Map("copy"), (node,), node.shape, node.kind)


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def build(self, node: Node) -> Node:
        return reshape(node, self.shape)

    def evaluate(self, array: np.ndarray) -> np.ndarray:
        return np.reshape(array, self.shape)

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Node]:
        return [reshape(cotangent, node.args[0].shape)]


def reshape(node: Node, shape: Shape) -> Node:
    if math.prod(shape) != node.size or min(shape, default=0) < 0:
        raise ValueError(f"shape {node.shape} cannot be reshaped to {shape}")
    if isinstance(node.op, Reshape):
        node = node.args[0]
    if [n for n in shape if n != 1] == [n for n in node.shape if n != 1]:
        axes = (axis for axis, n in enumerate(shape) if n != 1)
        return view(node, shape, [Step(0) if n == 1 else Step(0, next(axes), 1) for n in node.shape])
    if compact(node).size == 1:
        return broadcast_to(compact(node), shape)
    return make(Reshape(shape), [contiguous(node)], shape, node.kind)


def _spans(shape: Shape, index: Index) -> list[list[int]]:
    """The least and greatest position on each axis that an index reaches."""
    return [sorted((p.start, p.start + (p.step * (shape[p.axis] - 1) if p.axis >= 0 else 0))) for p in index]


@dataclass(frozen=True)
class Assemble(Op):
    """Zeros, with each argument added at its place: joins, increments and the gradients of views."""

    shape: Shape
    places: tuple[Index, ...]
    shapes: tuple[Shape, ...]
    """Those of the arguments."""

    def __repr__(self) -> str:
        return f"Assemble({len(self.places)} pieces)"

    def build(self, *args: Node) -> Node:
        return assemble(self.shape, list(map(Placement, args, self.places)), args[0].kind)

    def evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        result = np.zeros(self.shape, arrays[0].dtype)
        for array, index in zip(arrays, self.places, strict=True):
            strided(result, array.shape, index)[...] += array
        return result

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        return [
            view(cotangent, arg.shape, index) if want else None
            for arg, index, want in zip(node.args, self.places, wanted, strict=True)
        ]

    def touching(self, node: Node, shape: Shape, index: Index) -> list[Placement]:
        """The pieces that may share a place with a view."""
        return [Placement(node.args[k], self.places[k]) for k in self._meeting(shape, index)]

    @one_step
    def _meeting(self, shape: Shape, index: Index) -> list[int]:
        own, wanted = self._boxes, np.reshape(_spans(shape, index), (-1, 2))
        return np.flatnonzero(
            ((own[..., 0] <= wanted[:, 1]) & (wanted[:, 0] <= own[..., 1])).all(axis=1)
        ).tolist()

    @functools.cached_property
    def _boxes(self) -> np.ndarray:
        spans = list(map(_spans, self.shapes, self.places))
        return np.reshape(spans, (len(self.places), len(self.shape), 2))

    def viewed(self, node: Node, shape: Shape, index: Index) -> Node | None:
        pieces = self.touching(node, shape, index)
        if len(pieces) > 1:
            return None
        if not pieces:
            return full(shape, 0, node.kind)
        [(values, place)] = pieces
        axes = [position.axis for position in place if position.axis >= 0]
        is_block = len(set(axes)) == len(axes) and all(p.axis < 0 or p.step == 1 for p in place)
        pairs = zip(_spans(shape, index), _spans(values.shape, place), strict=True)
        if not is_block or any(a < c or b > d for (a, b), (c, d) in pairs):
            return None
        inner = [Step(0)] * values.ndim
        for wanted, own in zip(index, place, strict=True):
            if own.axis >= 0:
                inner[own.axis] = Step(wanted.start - own.start, wanted.axis, wanted.step)
        return view(values, shape, inner)

    @one_step
    def tiles(self) -> bool:
        """Whether the pieces fill every place exactly once."""
        if sum(map(math.prod, self.shapes)) != math.prod(self.shape):
            return False
        filled = np.zeros(self.shape, DTYPES[BOOL])
        for shape, index in zip(self.shapes, self.places, strict=True):
            strided(filled, shape, index)[...] = True
        return bool(filled.all())


def assemble(shape: Shape, pieces: Sequence[Placement], kind: str = FLOAT) -> Node:
    """The sum of the pieces, each in its place. No two values of one piece may share a place."""
    if kind == BOOL:
        return cast(assemble(shape, pieces, INT), BOOL)
    # Pieces for one place are added first, so that each place is written as few times as possible.
    merged: dict[tuple[Shape, Index], Node] = {}
    for values, index in pieces:
        if values.size:
            key = (values.shape, compose(index, aligned(values.shape)))
            merged[key] = merged[key] + cast(values, kind) if key in merged else cast(values, kind)
    if all(number_of(values) == 0 for values in merged.values()):
        return full(shape, 0, kind)
    if len(merged) == 1:
        [((_, index), values)] = merged.items()
        if values.size == math.prod(shape):
            inverse = [Step(0)] * values.ndim
            for axis, position in enumerate(index):
                if position.axis >= 0:
                    inverse[position.axis] = Step(position.start, axis, position.step)
            return view(values, shape, inverse)
    shapes, places = zip(*merged, strict=True)
    return make(Assemble(shape, places, shapes), list(merged.values()), shape, kind)


def concatenate(nodes: Sequence[Node], axis: int = 0) -> Node:
    first = nodes[0].shape
    if len({node.shape[:axis] + node.shape[axis + 1 :] for node in nodes}) > 1:
        raise ValueError(f"shapes {[node.shape for node in nodes]} cannot be joined along axis {axis}")
    shape = (*first[:axis], sum(node.shape[axis] for node in nodes), *first[axis + 1 :])
    pieces, start = [], 0
    for node in nodes:
        span = slice(start, start + node.shape[axis])
        pieces.append(Placement(node, index_of(shape, [*[slice(None)] * axis, span])[1]))
        start = span.stop
    return assemble(shape, pieces, common_kind(nodes))


def flattened(nodes: Sequence[Node]) -> Node:
    """All their elements, in one vector."""
    return concatenate([reshape(x, (x.size,)) for x in nodes]) if nodes else full((0,), 0.0)


def stack(nodes: Sequence[Node]) -> Node:
    """Nodes of one shape along a new first axis."""
    return concatenate([subscript(node, None) for node in nodes])
