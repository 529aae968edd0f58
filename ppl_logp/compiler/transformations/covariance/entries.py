"""A matrix as the formula of its entry (i, j): a scalar expression, whose leaves read data at i, j or both.

Views, gathers, reshapes, short sums and thin products vanish in it, so all spellings look alike.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.elementwise import Map, apply, name_of
from ppl_logp.compiler.tensor.formulas import formula_of
from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.node import Node, Shape, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.shaping import Reshape, reshape
from ppl_logp.compiler.tensor.views import (
    Step,
    View,
    broadcast_to,
    constant,
    data_of,
    is_data,
    number_of,
    row_major,
    view,
)

NEITHER, ROW, COLUMN, BOTH = range(4)
"""Which of i and j something varies with, as bits."""

_MAX_TERMS = 32
"""A longer sum, such as a product of wide matrices, is better left whole."""
_MAX_DEPTH = 80
"""What lies deeper is left whole too, which bounds every recursion over a formula."""


class Position(NamedTuple):
    """Where an entry reads one axis of a tensor: `at` holds a number, or one for each i or each j."""

    side: int
    at: Node


class Leaf(NamedTuple):
    """`values[i]`, `values[j]`, `values[i] - values[j]`, or with offsets `values[rows[i] + columns[j]]`."""

    side: int
    values: Node
    offsets: tuple[Node, Node] | None = None

    @property
    def is_gap(self) -> bool:
        return self.side == BOTH and self.offsets is None

    def at(self, rows: Node, columns: Node) -> Node:
        if self.offsets:
            return take(self.values, take(self.offsets[0], rows) + take(self.offsets[1], columns))
        if self.side == BOTH:
            return take(self.values, rows) - take(self.values, columns)
        return take(self.values, rows if self.side == ROW else columns)


def _fixed(at: int) -> Position:
    return Position(NEITHER, constant(at))


def _position(side: int, at: Node) -> Position:
    return Position(side, at) if (number := number_of(at)) is None else _fixed(number)


def _offsets(shape: Shape, positions: Sequence[Position]) -> list[Node]:
    """The parts of a row-major offset that are fixed, that follow i, and that follow j."""
    parts = [constant(0)] * 3
    for (side, at), stride in zip(positions, row_major(shape), strict=True):
        parts[side] += at * stride
    return parts


def absorbing_zeros(node: Node, args: tuple[Node, ...]) -> Node:
    """For `rebuild`, where the other factors of a product are finite, or are used elsewhere as well."""
    factors = {"mul": args, "div": args[:1]}.get(name_of(node) or "", ())
    if args != node.args and any(number_of(x) == 0 for x in factors):
        return constant(0, node.kind)
    return node.with_args(args)


class Entries:
    """The leaves of the formulas for one matrix. What varies with neither i nor j stays the node it was."""

    def __init__(self, shape: Shape, keeps_blocks: bool = False):
        """With `keeps_blocks`, a smaller matrix that is read many times over, as in `kron`, is one leaf."""
        self.shape, self._keeps_blocks = shape, keeps_blocks
        self.indices = [constant(np.arange(n)) for n in shape]
        self.leaves: dict[Node, Leaf] = {}
        self._symbols: dict[Leaf, Node] = {}
        self._sides: dict[Node, int] = {}
        self._read: dict[tuple[Node, tuple[Position, ...]], Node] = {}

    def symbol(self, leaf: Leaf) -> Node:
        if leaf not in self._symbols:
            symbol = self._symbols[leaf] = placeholder((), leaf.values.kind)
            self.leaves[symbol], self._sides[symbol] = leaf, leaf.side
        return self._symbols[leaf]

    def side(self, formula: Node) -> int:
        for node in postorder([formula], self._sides):
            self._sides[node] = functools.reduce(operator.or_, map(self._sides.__getitem__, node.args), 0)
        return self._sides[formula]

    def varying(self, formula: Node) -> list[Node]:
        """The nodes of a formula that vary with i or j, arguments first."""
        return [node for node in postorder([formula]) if self.side(node)]

    def leaves_of(self, formula: Node) -> dict[Node, Leaf]:
        return {node: self.leaves[node] for node in self.varying(formula) if node in self.leaves}

    def substituted(self, formula: Node, value: Callable[[Leaf], Node | None]) -> Node:
        """The formula with other values for some leaves."""
        values = {symbol: value(leaf) for symbol, leaf in self.leaves_of(formula).items()}
        return rebuild([formula], {x: new for x, new in values.items() if new}, absorbing_zeros)[0]

    def mirrored(self, formula: Node) -> Node:
        """A formula in i alone as one in j, or the reverse."""
        return self.substituted(formula, lambda leaf: self.symbol(leaf._replace(side=BOTH - leaf.side)))

    def at(self, formula: Node, rows: Node, columns: Node) -> Node:
        """The entries at these indices, which broadcast. Work in i or j alone comes before the gather."""
        read = [formula, *(x for node in self.varying(formula) if self.side(node) == BOTH for x in node.args)]
        values: Mapping[Node, Node] = {
            x: (self.leaves.get(x) or Leaf(self.side(x), self.vector(x))).at(rows, columns)
            for x in read
            if x in self.leaves or self.side(x) in (ROW, COLUMN)
        }
        return rebuild([formula], values, absorbing_zeros)[0]

    def vector(self, formula: Node) -> Node:
        """Every value of a formula in i alone, or in j alone."""
        length = self.shape[self.side(formula) == COLUMN]
        return broadcast_to(self.substituted(formula, lambda leaf: leaf.values), (length,))

    def read(self, matrix: Node) -> Node:
        """The formula of the matrix."""
        return self._formula(matrix, tuple(map(_position, (ROW, COLUMN), self.indices)), 0)

    def _formula(self, node: Node, positions: tuple[Position, ...], depth: int) -> Node:
        if not any(side for side, _ in positions):
            return view(node, (), [Step(number_of(at)) for _, at in positions])
        if (key := (node, positions)) not in self._read:
            opened = (
                self._opened(formula_of(node) or node, positions, depth + 1) if depth < _MAX_DEPTH else None
            )
            self._read[key] = opened or self._leaf(node, positions)
        return self._read[key]

    def _leaf(self, node: Node, positions: Sequence[Position]) -> Node:
        flat, (start, rows, columns) = reshape(node, (node.size,)), _offsets(node.shape, positions)
        if rows.ndim and columns.ndim:
            return self.symbol(Leaf(BOTH, flat, (start + rows, columns)))
        values = take(flat, start + rows + columns)
        if is_data(values):  # Equal data is one node only if it is no view.
            values = constant(data_of(values))
        if (number := number_of(values)) is not None:
            return constant(number)
        return self.symbol(Leaf(ROW if rows.ndim else COLUMN, values))

    def _opened(self, node: Node, positions: tuple[Position, ...], depth: int) -> Node | None:
        op, args = node.op, node.args

        def read(arg: Node, *where: Position) -> Node:
            pairs = zip(arg.shape, where[len(where) - arg.ndim :], strict=True)
            return self._formula(arg, tuple(_fixed(0) if n == 1 else x for n, x in pairs), depth)

        def total(length: int, term: Callable[[Position], Node]) -> Node | None:
            return (
                sum((term(_fixed(k)) for k in range(length)), constant(0)) if length <= _MAX_TERMS else None
            )

        is_block = sorted(side for side, _ in positions if side) == [ROW, COLUMN] and node.size < math.prod(
            self.shape
        )
        if is_block and self._keeps_blocks and isinstance(op, Map | MatMul):
            return None
        if isinstance(op, Map):
            operands = [read(arg, *positions) for arg in args]
            return operands[0] if op.name == "copy" else apply(op.name, *operands)
        if isinstance(op, View):
            moved = [
                _fixed(start)
                if axis < 0
                else Position(positions[axis].side, start + step * positions[axis].at)
                for start, axis, step in op.index
            ]
            return read(args[0], *moved)
        if isinstance(op, Reshape):
            source = _unravelled(_offsets(node.shape, positions), args[0].shape)
            return None if source is None else read(args[0], *source)
        if isinstance(op, Reduce) and op.name == "add" and len(op.axes) == 1:
            before, after = positions[: op.axes[0]], positions[op.axes[0] + 1 :]
            return total(args[0].shape[op.axes[0]], lambda k: read(args[0], *before, k, *after))
        # A wider product of parameters alone holds no distances.
        if isinstance(op, MatMul) and (
            args[1].shape[0] <= 2 or any(is_data(x) and x.size > 1 for x in postorder(args))
        ):
            (a, b), (i, *j) = args, positions
            return total(a.shape[1], lambda k: read(a, i, k) * read(b, k, *j))
        if isinstance(op, Take):
            table, indices = args
            index = read(indices, *positions[: indices.ndim])
            if (side := self.side(index)) != BOTH and is_data(at := self.vector(index) if side else index):
                return read(table, _position(side, at), *positions[indices.ndim :])
            return take(table, index) if table.ndim == 1 and side == BOTH else None
        return None


def _unravelled(offsets: Sequence[Node], shape: Shape) -> list[Position] | None:
    """The positions in a shape that row-major offsets give, unless an axis would follow both i and j."""
    positions = []
    digits = [np.unravel_index(np.asarray(data_of(part)), shape) for part in offsets]
    for length, *parts in zip(shape, *digits, strict=True):
        sides = [side for side in (ROW, COLUMN) if parts[side].any()]
        if len(sides) > 1 or sum(part.max() for part in parts) >= length:
            return None
        positions.append(
            _position(sides[0], constant(parts[0] + parts[sides[0]])) if sides else _fixed(parts[0])
        )
    return positions
