"""Finds the sums over many rows, and all the work that can be done with them a block of rows at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ppl_logp.compiler.tensor.elementwise import Map
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import Node, Shape, postorder
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.shaping import Assemble, assemble
from ppl_logp.compiler.tensor.views import Const, Index, Placement, Step, View, view
from ppl_logp.compiler.xla.functions import calls_host

#: For each argument of a node, the axis of its rows, or None if every block reads all of it.
Axes = Sequence[int | None]
#: A node, and the axis of its rows.
Rows = tuple[Node, int]

_FEWEST_ROWS, _FEWEST_BLOCKS = 1024, 8
_BLOCK_NUMBERS = 2**17
"""A block reads and computes about so many. XLA stores only some of them, and leaves it on one thread."""


class Sweep(NamedTuple):
    """`sums` over `length` rows, and, arguments first, the `inner` nodes that only they read.

    They need no sum of the same `depth` or more.
    """

    depth: int
    length: int
    sums: dict[Node, Axes]
    inner: dict[Rows, Axes]

    @property
    def sliced(self) -> list[Rows]:
        """What a block takes its rows of."""
        users = [*((x, axes) for (x, _), axes in self.inner.items()), *self.sums.items()]
        read = dict.fromkeys(pair for x, axes in users for pair in zip(x.args, axes, strict=True))
        return [(x, axis) for x, axis in read if axis is not None and (x, axis) not in self.inner]

    def block_rows(self, width: int) -> int:
        """A block must also outweigh the sums and the factors that it goes through whole."""
        rows = [x for x, _ in (*self.sliced, *self.inner)]
        factors = [
            arg
            for (x, _), axes in self.inner.items()
            for arg, axis in zip(x.args, axes, strict=True)
            if axis is None and isinstance(x.op, MatMul)
        ]
        each, fixed = (
            sum(x.size * (1 if isinstance(x.op, Const) else width) for x in nodes)
            for nodes in (rows, [*self.sums, *factors])
        )
        return -(-max(_BLOCK_NUMBERS, 16 * fixed) * self.length // each // 32) * 32

    def sums_of(self, parts: Mapping[Rows, Node], rows: int) -> list[Node]:
        """The sums over one block, given so many rows of each sliced node."""
        new = dict(parts)

        def args_of(node: Node, axes: Axes) -> list[Node]:
            return [x if axis is None else new[x, axis] for x, axis in zip(node.args, axes, strict=True)]

        for (node, axis), axes in self.inner.items():
            op, args, shape = (
                node.op,
                args_of(node, axes),
                (*node.shape[:axis], rows, *node.shape[axis + 1 :]),
            )
            if isinstance(op, View):
                new[node, axis] = view(args[0], shape, op.index)
            elif isinstance(op, Assemble):
                new[node, axis] = assemble(shape, list(map(Placement, args, op.places)), node.kind)
            else:
                new[node, axis] = op.build(*args)
        return [x.op.build(*args_of(x, axes)) for x, axes in self.sums.items()]


def long_sweeps(output: Node, width: int) -> list[Sweep]:
    """Those that are worth a loop, for so many lanes."""
    found = _find(postorder([output]))
    return [x for x in found if x.inner and x.length >= _FEWEST_BLOCKS * x.block_rows(width)]


def _find(order: Sequence[Node]) -> list[Sweep]:
    """Nothing is computed twice: a node that two sweeps read, or that is needed whole, stays outside."""
    sweeps, key_of, depth = dict[tuple[int, int], Sweep](), {}, dict[Node, int]()
    for node in order:
        depth[node] = max((depth[x] for x in node.args), default=0)
        if (axes := _summed_axes(node)) and (length := node.args[0].shape[axes[0]]) >= _FEWEST_ROWS:
            depth[node] += 1
            key = key_of[node] = depth[node], length
            sweeps.setdefault(key, Sweep(*key, {}, {})).sums[node] = axes

    # A use is a sweep and the axis of its rows, or None for the whole node.
    uses = defaultdict[Node, dict[Any, None]](dict)

    def note(node: Node, key: Any, axes: Axes | None) -> None:
        for arg, axis in zip(node.args, axes or [None] * len(node.args), strict=True):
            uses[arg][None if axis is None else (key, axis)] = None

    for node in reversed(order):
        if node in key_of:
            note(node, key_of[node], sweeps[key_of[node]].sums[node])
            continue
        may_enter = len(uses[node]) == 1 or isinstance(node.op, View)
        for use in uses[node] or {None: None}:
            if found := _row_axes(node, use[1]) if use and may_enter else None:
                sweeps[use[0]].inner[node, use[1]] = found
            note(node, use and use[0], found)
    return [x._replace(inner=dict(reversed(x.inner.items()))) for x in sweeps.values()]


def _summed_axes(node: Node) -> Sequence[int]:
    """Those of the arguments, if the node is a sum over their rows."""
    if isinstance(node.op, Reduce) and node.op.name == "add":
        return [max(node.op.axes, key=node.args[0].shape.__getitem__)]
    if isinstance(node.op, MatMul) and node.args[0].shape[1] > max(node.shape):
        return [1, 0]
    if isinstance(node.op, Scatter) and (shape := node.args[1].shape):
        return [shape.index(max(shape))] * 2
    return []


def _row_axes(node: Node, axis: int) -> Axes | None:
    """Those of the arguments, if each of the node's rows is computed from the same row of theirs."""
    op, length = node.op, node.shape[axis]
    if isinstance(op, Map) and not calls_host(op.name):
        aligned = [(x, axis - node.ndim + x.ndim) for x in node.args]
        return [k if k >= 0 and x.shape[k] == length else None for x, k in aligned]
    if isinstance(op, View) and axis in op.repeated_axes:
        return [None]
    if isinstance(op, View) and (k := _spanned(op.index, axis, node.args[0].shape, length)) is not None:
        return [k]
    if isinstance(op, Assemble):
        drivers = [index[axis].axis for index in op.places]
        spans = (
            k >= 0 and _spanned(index, k, node.shape, x.shape[k]) == axis
            for x, index, k in zip(node.args, op.places, drivers, strict=True)
        )
        return drivers if all(spans) else None
    if isinstance(op, Take):
        count = node.args[1].ndim
        return [None, axis] if axis < count else [axis - count + 1, None]
    if isinstance(op, MatMul):
        return [None, 1] if axis else [0, None]
    return [axis] if isinstance(op, Reduce) else None


def _spanned(index: Index, axis: int, shape: Shape, length: int) -> int | None:
    """The one axis of `shape` that `axis` drives, if it runs through all of that in order."""
    driven = [k for k, position in enumerate(index) if position.axis == axis]
    is_plain = len(driven) == 1 and index[driven[0]] == Step(0, axis, 1) and shape[driven[0]] == length
    return driven[0] if is_plain else None
