"""Large broadcasts: tensors far larger than what they are computed from, such as a function of all pairs.

None of them should reach memory. The scheduler recomputes one wherever it is read, and the rules here remove
what would store it all the same: constant folding, indexing, reshapes and reductions along a short axis.
"""

import functools
import itertools
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor import views
from ppl_logp.compiler.tensor.bounds import is_surely_finite
from ppl_logp.compiler.tensor.elementwise import Map, apply, name_of
from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import Input, Node, Shape, dependents, intern, postorder, rebuild
from ppl_logp.compiler.tensor.products import MatMul, matmul_by_elements
from ppl_logp.compiler.tensor.reductions import Reduce, reduce
from ppl_logp.compiler.tensor.routine import SEVERAL
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape, reshape
from ppl_logp.compiler.tensor.views import Index, View, broadcast_to, compact, constant, index_of, is_data

_LARGE = 2**20
"""Fewer doubles than this fit a processor's cache, from which reading is quicker than computing again."""
_GROWTH = 16
"""A tensor under this many times its largest source takes memory of the order that is in use anyway."""
_SIZE_TIMES_GROWTH = 2**27
"""A narrow tensor, such as the components of a mixture along its rows, is stored up to a greater size: at
2**20 elements, computing it again in each pass took up to 60% longer."""
_GROWTH_OF_DATA = 256
"""A narrower table of data is a design matrix, which data reduction can shrink only once it is folded."""
_MAX_UNROLLED = 32
"""Each term of an unrolled reduction lengthens the code."""


@dataclass
class _Failing:
    """The nodes that fail a test, at which a walk stops."""

    test: Callable[[Any], bool]

    def __contains__(self, node: object) -> bool:
        return not self.test(node)


def large_broadcasts(roots: Sequence[Node], stored: Container[Node] = ()) -> set[Node]:
    """Those among the roots, and among the large tensors that these are computed from."""
    largest_source: dict[Node, int] = {}
    for node in postorder(roots, _Failing(lambda node: node.size >= _LARGE)):
        if isinstance(node.op, Map | View | Take) and node not in stored:
            source = max(largest_source.get(arg, arg.size) for arg in node.args)
            if node.size / source >= max(_GROWTH, _SIZE_TIMES_GROWTH / node.size):
                largest_source[node] = source
    return set(largest_source)


def is_large_broadcast(node: Node) -> bool:
    return node in large_broadcasts([node])


def is_unfolded_data(node: Node) -> bool:
    return is_large_broadcast(node) and not any(isinstance(x.op, Input) for x in postorder([node]))


def unfolded(operands: Sequence[Node], however_narrow: bool = False) -> Sequence[Node]:
    """The operands of an elementwise function. Data that would fold to a large table is put behind a copy."""
    if not all(map(is_data, operands)) or math.prod([x.size for x in operands]) < _LARGE:
        return operands
    largest = max(map(compact, operands), key=lambda x: x.size)
    axes = itertools.zip_longest(*(compact(x).shape[::-1] for x in operands), fillvalue=1)
    if math.prod(map(max, axes)) < max(
        _LARGE, (_GROWTH if however_narrow else _GROWTH_OF_DATA) * largest.size
    ):
        return operands
    copy = intern(Map("copy"), (largest,), largest.shape, largest.kind)
    return [broadcast_to(copy, x.shape) if compact(x) is largest else x for x in operands]


def stream_broadcasts(outputs: Sequence[Node]) -> list[Node]:
    """Applies `streamed` throughout, and does the work on unfolded data that needs no large table."""
    order = postorder(outputs)
    if all(node.size < _LARGE for node in order):
        return list(outputs)
    on_data = dependents(order, [x for x in order if name_of(x) == "copy" and is_data(x.args[0])])
    on_data -= dependents(order, [x for x in order if isinstance(x.op, Input)])
    # Native code may round otherwise than NumPy, and then no element would equal an extreme found here.
    extremes = [x for x in on_data if isinstance(x.op, Reduce) and x.op.name in ("max", "min")]
    tabulated = dependents([x for x in order if name_of(x) != "stop_gradient"], extremes)

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        if name_of(old) in ("isnan", "isinf") and old in on_data and is_surely_finite(args[0]):
            return views.full(old.shape, False, old.kind)
        if isinstance(old.op, MatMul) and old.ndim == 1:
            new = matmul_by_elements(*args) if old in on_data else old.with_args(args)
        elif isinstance(old.op, Map | View | Reshape | Reduce | Take | Assemble):
            new = old.with_args(tuple(unfolded(args, old in on_data)) if isinstance(old.op, Map) else args)
        else:  # These read their arguments from memory, so a table is better built once than in each call.
            pairs = zip(old.args, args, strict=True)
            new = old.with_args(tuple(_folded(x) if arg in on_data else x for arg, x in pairs))
        new = streamed(new)
        source = new.args[0] if isinstance(new.op, Reshape) else new
        stays = old not in on_data or (old not in tabulated and is_large_broadcast(source))
        return new if stays else _folded(new)

    return rebuild(outputs, visit=visit)


def _folded(node: Node) -> Node:
    """The value of a node that depends on no input. A large broadcast is reduced a block at a time."""
    if node.kind == SEVERAL or is_data(node):
        return node
    if isinstance(node.op, View):
        return node.with_args((_folded(node.args[0]),))
    op, rows = node.op, node.args[0]
    if not (isinstance(op, Reduce) and is_large_broadcast(rows)):
        return constant(interpret([node], {})[0])
    length = max(rows.shape)
    axis, step = rows.shape.index(length), max(length * _LARGE // (16 * rows.size), 1)
    keys = ([*[slice(None)] * axis, slice(start, start + step)] for start in range(0, length, step))
    with np.errstate(all="ignore"):
        parts = (op.evaluate(*interpret([_sliced(rows, *index_of(rows.shape, key))], {})) for key in keys)
        return constant(functools.reduce(lambda *both: op.evaluate(np.concatenate(both, axis)), parts))


def streamed(node: Node) -> Node:
    """The same values, in a form for which neither they nor their gradient store a large broadcast."""
    op = node.op
    if not any(arg.size >= _LARGE for arg in node.args):
        return node
    first = max(node.args, key=lambda arg: arg.size)
    if isinstance(op, View) and compact(node).size < first.size and is_large_broadcast(first):
        return _sliced(first, op.shape, op.index)
    if isinstance(op, Take) and first is node.args[0] and name_of(first) and is_large_broadcast(first):
        return _gathered(*node.args)
    if isinstance(first.op, Reshape) and is_large_broadcast(source := first.args[0]):
        if isinstance(op, Reduce) and node.size == 1:
            return broadcast_to(reduce(op.name, source, compensated=op.compensated), node.shape)
        if isinstance(op, Map) and all(arg.size in (1, node.size) for arg in node.args):
            args = [reshape(broadcast_to(arg, node.shape), source.shape) for arg in node.args]
            return reshape(op.build(*args), node.shape)
    if isinstance(op, Reduce) and node.size >= _LARGE and first.size <= _MAX_UNROLLED * node.size:
        slices = [
            [slice(k, k + 1) for k in range(n)] if axis in op.axes else [slice(None)]
            for axis, n in enumerate(first.shape)
        ]
        terms = [_sliced(first, *index_of(first.shape, key)) for key in itertools.product(*slices)]
        unrolled = functools.reduce(functools.partial(apply, op.name), terms)
        return unrolled if is_large_broadcast(unrolled) else node
    return node


def _sliced(node: Node, shape: Shape, index: Index) -> Node:
    """A view of a large elementwise expression, as that expression of views."""

    def part(x: Node) -> Node:
        seen = views.view(x, shape, views.compose(views.aligned(x.shape, node.ndim), index))
        if isinstance(seen.op, View) and _is_large_map(seen.args[0]):
            return _sliced(seen.args[0], shape, seen.op.index)
        return seen

    return _on_operands(node, part)


def _gathered(table: Node, indices: Node) -> Node:
    """Rows of a large elementwise expression, as that expression of rows."""

    def part(x: Node) -> Node:
        row = (1,) * (table.ndim - 1 - x.ndim) + x.shape[max(x.ndim + 1 - table.ndim, 0) :]
        return take(broadcast_to(x, (table.shape[0], *row)), indices)

    return _on_operands(table, part)


def _is_large_map(node: Node) -> bool:
    return isinstance(node.op, Map) and node.size >= _LARGE


def _on_operands(node: Node, change: Callable[[Node], Node]) -> Node:
    """The large elementwise expression under a node, of changed operands."""
    operands = [x for each in postorder([node], _Failing(_is_large_map)) for x in each.args] or [node]
    leaves = {x: change(x) for x in dict.fromkeys(operands) if not _is_large_map(x)}
    return rebuild([node], leaves, lambda old, args: old.op.build(*unfolded(args)))[0]
