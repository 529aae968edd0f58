"""Turns a tensor of any shape into a row expression, with one row for each of its elements."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ppl_logp.compiler.tensor.elementwise import Map, apply, f, select
from ppl_logp.compiler.tensor.indexing import Scatter, Take, take
from ppl_logp.compiler.tensor.node import FLOAT, Node, Shape
from ppl_logp.compiler.tensor.products import MatMul, matmul, matmul_by_elements
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape, reshape
from ppl_logp.compiler.tensor.views import (
    Step,
    View,
    broadcast_to,
    compact,
    constant,
    data_of,
    is_data,
    number_of,
    row_major,
    subscript,
    transpose,
    view,
)
from ppl_logp.compiler.transformations.algebra import factors, product
from ppl_logp.compiler.transformations.reduction.rows import array_of

_MAX_WRITTEN_OUT = 32
"""A reduction within a row is written out term by term up to this length."""
_MAX_GROWTH = 256
"""The most terms that may be written out in all, since each lengthens the code."""
_MAX_PARTS = 8
"""Rows that were put together from more parts are left whole, since each row would compute every part."""

_Position: TypeAlias = tuple[Node, ...]
"""For each axis, integer data: one number for all rows, or one for each."""
_Element: TypeAlias = tuple[Node, _Position]
_Expansion: TypeAlias = tuple[Sequence[_Element], Callable[..., Node]]


def flatten(node: Node) -> Node:
    flattener = _Flattener(node.size)
    root = (node, flattener.unravel(flattener.in_order, node.shape))
    done: dict[_Element, Node] = {}
    expansions: dict[_Element, _Expansion] = {}
    stack = [root]
    while stack:
        element = stack[-1]
        if element in done:
            stack.pop()
        elif element in expansions:
            parts, combine = expansions.pop(element)
            done[element] = compact(combine(*[done[part] for part in parts]))
        else:
            gathered = (), functools.partial(_gather, *element)
            expansions[element] = flattener.expansion(*element) or gathered
            stack.extend(expansions[element][0])
    return done[root]


class _Flattener:
    def __init__(self, count: int):
        self.count = count
        self.in_order = constant(np.arange(count))
        self.zero = constant(0)
        self.written_out = 0

    def unravel(self, flat: Node, shape: Shape) -> _Position:
        if sum(n > 1 for n in shape) <= 1:
            return tuple([flat if n > 1 else self.zero for n in shape])
        return tuple([compact(constant(axis)) for axis in np.unravel_index(array_of(flat), shape)])

    def expansion(self, node: Node, position: _Position) -> _Expansion | None:
        """The elements that this one is made of, and how; or None if it is to be gathered from the node."""
        op = node.op
        if is_data(node):
            return (), lambda: self._data(node, position)
        if not any(at.shape for at in position):
            return (), lambda: subscript(node, *map(number_of, position))
        # A tensor with fewer elements than there are rows is best computed as it stands, and gathered.
        if self._is_table(node, position) and not _repeats_elements(node):
            return None
        if isinstance(op, View):
            inner = [constant(p.start) + (position[p.axis] * p.step if p.axis >= 0 else 0) for p in op.index]
            return _same(node.args[0], tuple(map(compact, inner)))
        if isinstance(op, Reshape):
            source = node.args[0]
            return _same(source, self.unravel(_ravel(position, node.shape), source.shape))
        if isinstance(op, Take) and is_data(node.args[1]):
            table, indices = node.args
            return _same(table, (self._data(indices, position[: indices.ndim]), *position[indices.ndim :]))
        if isinstance(op, Map):
            parts = [(arg, self._broadcast(position, arg.shape)) for arg in node.args]
            return parts, (lambda x: x) if op.name == "copy" else functools.partial(apply, op.name)
        if isinstance(op, MatMul):
            return self._product(node, position)
        if isinstance(op, Reduce):
            return self._reduction(node.args[0], op, position)
        if isinstance(op, Scatter):
            return self._scattered(node, position)
        return self._pieces(node, op, position) if isinstance(op, Assemble) else None

    def _is_table(self, node: Node, position: _Position) -> bool:
        """Whether rows share its elements. Those outside a part of the rows all read that part's first."""
        moving = [(n, at) for n, at in zip(node.shape, position, strict=True) if at.shape]
        size = math.prod(n for n, _ in moving)
        if size >= self.count or size * _MAX_PARTS * 2 < self.count:
            return size < self.count
        return size <= int(functools.reduce(np.logical_or, [array_of(at) != 0 for _, at in moving]).sum())

    def _scattered(self, node: Node, position: _Position) -> _Expansion | None:
        """Values that were added to some of the rows, each to a row of its own."""
        values, indices = node.args[0], data_of(node.args[1])
        if indices is None or indices.ndim != 1 or np.bincount(indices).max() > 1 or not position[0].shape:
            return None
        source = np.full(node.shape[0], -1)
        source[indices] = np.arange(indices.size)
        at = self._data(constant(source), position[:1])
        return [(values, (compact(f.max(at, 0)), *position[1:]))], lambda x: select(at >= 0, x, _zero(x))

    def _broadcast(self, position: _Position, shape: Shape) -> _Position:
        last = position[len(position) - len(shape) :]
        return tuple([at if n > 1 else self.zero for at, n in zip(last, shape, strict=True)])

    def _data(self, node: Node, position: _Position) -> Node:
        if len(position) == 1 and position[0] is self.in_order and node.size == self.count:
            return compact(node)
        return compact(constant(array_of(node)[tuple(map(array_of, position))]))

    def _block(self, matrix: Node, rows: Node, vector: Node) -> _Expansion:
        if rows is not self.in_order or matrix.shape[0] != self.count:
            matrix = take(matrix, broadcast_to(rows, (self.count,)))
        return (), lambda: matmul(matrix, vector)

    def _product(self, node: Node, position: _Position) -> _Expansion | None:
        a, b = node.args
        if is_data(a) and (b.ndim == 1 or not position[1].shape):
            return self._block(a, position[0], subscript(b, slice(None), *map(number_of, position[1:])))
        if b.ndim == 2 and is_data(b) and not position[0].shape:
            return self._block(transpose(b), position[1], subscript(a, number_of(position[0])))
        is_written_out = self._may_write_out(b.shape[0]) or b.ndim == 1
        return _same(matmul_by_elements(a, b), position) if is_written_out else None

    def _may_write_out(self, length: int) -> bool:
        return length <= min(_MAX_WRITTEN_OUT, self.count) and self.written_out + length <= _MAX_GROWTH

    def _reduction(self, source: Node, op: Reduce, position: _Position) -> _Expansion | None:
        if op.name == "add" and source.ndim == 2 and source.kind == FLOAT:
            upright = 1 in op.axes
            if pair := _as_matrix_product(source, upright):
                return self._block(pair[0], position[0 if upright else 1], pair[1])
        lengths = [source.shape[axis] for axis in op.axes]
        if not self._may_write_out(math.prod(lengths)):
            return None
        parts = []
        for chosen in np.ndindex(*lengths):
            fixed = dict(zip(op.axes, map(constant, chosen), strict=True))
            parts.append((source, tuple([fixed.get(axis, at) for axis, at in enumerate(position)])))
        self.written_out += len(parts)
        return parts, lambda *terms: functools.reduce(functools.partial(apply, op.name), terms)

    def _pieces(self, node: Node, op: Assemble, position: _Position) -> _Expansion | None:
        """Columns that were stacked side by side: each row reads the same piece."""
        if all(at.shape for at in position):
            return self._joined(node, op, position)
        index = [Step(0, axis, 1) if at.shape else Step(number_of(at)) for axis, at in enumerate(position)]
        shape = tuple([n if at.shape else 1 for n, at in zip(node.shape, position, strict=True)])
        column = view(node, shape, index)
        if column is node or (isinstance(column.op, View) and column.args[0] is node):
            return None
        return _same(column, self._broadcast(position, shape))

    def _joined(self, node: Node, op: Assemble, position: _Position) -> _Expansion | None:
        """Runs of rows that were joined end to end, as a choice by data."""
        if node.ndim > 1 or len(node.args) > _MAX_PARTS:
            return None
        parts, masks = [], []
        for piece, ((start, _, step),) in zip(node.args, op.places, strict=True):
            if piece.ndim != 1 or step != 1 or piece.size * _MAX_PARTS * 2 < node.size:
                return None
            masks.append(compact((position[0] >= start) & (position[0] < start + piece.size)))
            parts.append((piece, (compact(select(masks[-1], position[0] - start, 0)),)))

        def combine(*pieces: Node) -> Node:
            return functools.reduce(operator.add, map(select, masks, pieces, map(_zero, pieces)))

        return parts, combine


def _zero(like: Node) -> Node:
    return constant(0, like.kind)


def _ravel(position: _Position, shape: Shape) -> Node:
    return compact(sum(map(operator.mul, position, row_major(shape)), constant(0)))


def _gather(node: Node, position: _Position) -> Node:
    table = subscript(node, *[slice(None) if at.shape else number_of(at) for at in position])
    moving = tuple([at for at in position if at.shape])
    return take(reshape(table, (table.size,)), _ravel(moving, table.shape))


def _same(node: Node, position: _Position) -> _Expansion:
    return [(node, position)], lambda x: x


def _repeats_elements(node: Node) -> bool:
    """Whether a tensor is a broadcast or a gather, in any shape, so that it comes from a smaller table."""
    while isinstance(node.op, View | Reshape):
        if isinstance(node.op, View) and node.op.repeated_axes:
            return True
        node = node.args[0]
    return isinstance(node.op, Take) and is_data(node.args[1])


def _as_matrix_product(source: Node, upright: bool) -> tuple[Node, Node] | None:
    """A data matrix and a vector whose product is the sum of `source` along its rows, or else its columns."""
    data, others = [], []
    for factor, power in factors(source):
        factor = broadcast_to(factor, source.shape)
        factor = factor if upright else transpose(factor)
        if is_data(factor):
            data.append((factor, power))
        elif compact(factor).ndim <= 1:
            others.append((subscript(factor, 0), power))
        else:
            return None
    if not data or not others or not np.isfinite(array_of(matrix := product(data))).all():
        return None
    return matrix, product(others)
