"""Turns pieces that overlap into ones that do not, so that each element is written once.

The gradient of `x[1:] - x[:-1]` adds one vector at two offsets. Done in place, each load would wait for a
store that it only partly covers, which processors are slow to forward.
"""

import functools
import itertools
import math
import operator

from ppl_logp.compiler.tensor.elementwise import apply, name_of
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.shaping import Assemble, assemble
from ppl_logp.compiler.tensor.views import Placement, compose, full, index_of, subscript, transpose

_MIN_SIZE, _MAX_TILES = 32, 32
"""Each tile is a loop of its own, which a short array does not repay and which lengthens the code."""

_Box = tuple[tuple[int, int], ...]


def tiled(node: Node) -> Node:
    """An `Assemble` node, with the ones inside it opened up and, where that is cheap, no overlaps."""
    pieces = [inner for piece in _pieces(node) for inner in _opened(piece)]
    if node.size >= _MIN_SIZE and len(pieces) <= _MAX_TILES and all(map(_is_block, pieces)):
        blocks = list(map(_as_block, pieces))
        boxes = [box for _, box in blocks]
        edges = [sorted({0, n}.union(*(box[axis] for box in boxes))) for axis, n in enumerate(node.shape)]
        if _overlap(boxes) and math.prod(len(each) - 1 for each in edges) <= _MAX_TILES:
            tiles = itertools.product(*map(itertools.pairwise, edges))
            pieces = [_tile(node, tile, blocks) for tile in tiles]
    return assemble(node.shape, pieces, node.kind)


def _pieces(node: Node) -> list[Placement]:
    assert isinstance(node.op, Assemble)
    return list(map(Placement, node.args, node.op.places))


def _opened(piece: Placement) -> list[Placement]:
    """A piece that is itself tiled needs no buffer of its own."""
    values = piece.values
    if isinstance(values.op, Assemble) and len(values.args) <= _MAX_TILES and values.op.tiles():
        return [Placement(inner, compose(piece.index, index)) for inner, index in _pieces(values)]
    return [piece]


def _is_block(piece: Placement) -> bool:
    moving = [step for step in piece.index if step.axis >= 0]
    axes = [step.axis for step in moving]
    return all(step.step == 1 for step in moving) and axes == sorted(set(axes))


def _as_block(piece: Placement) -> tuple[Node, _Box]:
    """The values with the axes of their target, and where they start and stop on each."""
    values = transpose(piece.values, [step.axis if step.axis >= 0 else None for step in piece.index])
    return values, tuple((x.start, x.start + n) for x, n in zip(piece.index, values.shape, strict=True))


def _overlap(boxes: list[_Box]) -> bool:
    pairs = itertools.combinations(boxes, 2)
    return any(all(a < d and c < b for (a, b), (c, d) in zip(*pair, strict=True)) for pair in pairs)


def _tile(node: Node, tile: _Box, blocks: list[tuple[Node, _Box]]) -> Placement:
    shape, index = index_of(node.shape, [slice(*span) for span in tile])
    terms = [
        _part(values, [slice(a - c, b - c) for (a, b), (c, _) in zip(tile, box, strict=True)])
        for values, box in blocks
        if all(c <= a and b <= d for (a, b), (c, d) in zip(tile, box, strict=True))
    ]
    return Placement(functools.reduce(operator.add, terms, full(shape, 0, node.kind)), index)


def _part(values: Node, key: list[slice]) -> Node:
    """A block of the values. A sign or a scale is applied after slicing, so that pieces share one buffer."""
    name, whole = name_of(values), [x for x in values.args if x.size > 1]
    if name in ("neg", "mul") and len(whole) == 1 and whole[0].shape == values.shape:
        return apply(name, *[subscript(x, *key) if x.size > 1 else x for x in values.args])
    return subscript(values, *key)
