"""Rules that move indexing toward the inputs, so that only the selected entries are computed.

Each rule looks at the node that is indexed, and applies only if every reader of its result is an index.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise

from ppl_logp.compiler.rewrites.build import call, constant, declared, identity, reshaped, shuffle, typed
from ppl_logp.compiler.rewrites.graph import Graph, StaticValues
from ppl_logp.compiler.rewrites.match import (
    INDEXING,
    first_piece,
    is_elementwise,
    is_float,
    is_matrix_product,
    name_of,
    reduced_axes,
)
from ppl_logp.compiler.rewrites.rule import Rule
from ppl_logp.compiler.rewrites.selection import Indexing, Selection, as_range, read_indexing
from ppl_logp.compiler.tensor import cost
from ppl_logp.graph.dtypes import wide_dtype

_MAX_READERS, _LOOKAHEAD = 32, 16  # These keep rewriting linear in the graph.
_MAX_COPIES = 8  # Each copy of a computation lengthens the code.
_REDUCTIONS = ("Sum", "Prod", "ProdWithoutZeros", "Max", "Min", "All", "Any", "Argmax", "LogSumExp", "Peak")
_ALONG_AXES = ("Softmax", "LogSoftmax", "CumOp")
_ASSERTIONS = ("SpecifyShape", "CheckAndRaise", "Assert", "Alloc")
_RESHAPES = ("Reshape", "JoinDims", "SplitDims")

_Follows: TypeAlias = list[tuple[int | None, ...]]
"""For each leading input and each of its axes: the result's axis, or None if the Op reads all along it."""


class _Lifted(NamedTuple):
    """`build` computes the part `early` of a node's result, from which `late` takes what was asked for."""

    early: Selection
    late: Callable[[], Selection]
    build: Callable[[], Variable]
    gathers: bool


_Lifter: TypeAlias = Callable[[StaticValues, Apply, Selection], _Lifted | None]


def _lift(graph: Graph, node: Apply, lifter: _Lifter) -> dict[Variable, Variable] | None:
    x, measure = node.outputs[0], graph.measure
    readers = graph.readers(x, _MAX_READERS) if len(node.outputs) == 1 and graph.varies(x) else None
    if not readers or any(name_of(each) not in INDEXING or x in each.inputs[1:] for each in readers):
        return None
    plans: dict[Hashable, _Lifted] = {}
    wanted = []
    for reader in readers:
        indexing = read_indexing(measure, reader)
        selection = indexing.selection()
        plan = lifter(measure, node, selection) if selection.size else None
        if plan is None:
            return None
        plans.setdefault(key := plan.early.key(measure), plan)
        wanted.append((reader.outputs[0], indexing, key, plan.late))
    sizes, gathers = [p.early.size for p in plans.values()], any(p.gathers for p in plans.values())
    if len(plans) > _MAX_COPIES or not _pays(graph, node, sizes, gathers):
        return None
    parts = {key: plan.build() for key, plan in plans.items()}
    results = {old: indexing.arrange(late().of(parts[key])) for old, indexing, key, late in wanted}
    # What reads only the shape would keep the whole computation in the graph, as a reader of its inputs.
    return results | {each.outputs[0]: _without(measure, each) for each in graph.shape_readers(x)}


def _pays(graph: Graph, node: Apply, sizes: list[int], gathers: bool) -> bool:
    """Whether to compute only parts of these sizes of the node's result. `gathers`: arrays select them."""
    measure = graph.measure
    # Each further copy has a loop of its own, which costs about as much as a vector of eight entries.
    entries, selected = measure.node(node.outputs[0]).size, sum(sizes) + 8 * (len(sizes) - 1)
    if selected >= entries or not gathers:
        return selected < entries
    # The index will go on through the nodes that only this one needs, and gather what they read.
    work, read, region = 0.0, 0.0, [node]
    for current in region:
        work += _work(graph, current) / entries
        for x in dict.fromkeys(filter(graph.varies, current.inputs)):
            if (share := measure.node(x).size / entries) < 1:
                continue
            if x.owner and len(region) <= _LOOKAHEAD and graph.sole_reader(x) is current:
                region.append(x.owner)
            else:
                read += share
    return (work + cost.INDEXED * read) * selected <= cost.table_cost(work, entries, selected)


def _work(graph: Graph, node: Apply) -> float:
    """The cost of the IR that a node adds to that of its inputs, which lowering may have looked through."""
    inputs = [graph.measure.node(x) for x in node.inputs if graph.varies(x)]
    known = {*inputs, *(arg for x in inputs for arg in x.args)}
    added = list({graph.measure.node(node.outputs[0])} - known)
    for each in added:
        added += [x for x in dict.fromkeys(each.args) if x not in known] if len(added) <= _LOOKAHEAD else []
        known.update(each.args)
    return sum(map(cost.node_cost, added))


def _without(measure: StaticValues, node: Apply) -> Variable:
    """The result of a node that reads only the shape of its first input, without that input."""
    result = node.outputs[0]
    if name_of(node) == "Second":
        return pt.alloc(node.inputs[1], *measure.shape(result))
    return constant(np.array(measure.data(result)))


def _same_op(node: Apply, inputs: list[Variable], part: Selection) -> Variable:
    """What the node does to the whole, on inputs from which it gives this part."""
    name, x = name_of(node), inputs[0]
    if name == "DimShuffle":
        return shuffle(x, node.op.new_order)
    if name in _RESHAPES:
        return reshaped(x, part.shape)
    if name in ("Alloc", "SpecifyShape"):  # A shape that could be measured has passed its assertion.
        return declared(pt.alloc(x, *part.shape) if name == "Alloc" else identity(x), part.shape)
    return typed(node.op, inputs, node.outputs[0].type.dtype, part.shape)


def _follows(node: Apply) -> _Follows:
    """The inputs that it leaves out, such as lengths and conditions, follow no axis."""
    name, ndim = name_of(node), node.outputs[0].type.ndim
    if is_elementwise(node) or name in _ASSERTIONS:
        operands = node.inputs if is_elementwise(node) else node.inputs[:1]
        return [tuple(range(ndim - x.type.ndim, ndim)) for x in operands]
    own = range(node.inputs[0].type.ndim)
    if name in _REDUCTIONS:
        kept = [axis for axis in own if axis not in reduced_axes(node)]
        return [tuple(kept.index(axis) if axis in kept else None for axis in own)]
    if name in _ALONG_AXES:
        return [tuple(None if axis in reduced_axes(node) else axis for axis in own)]
    if name == "DimShuffle":
        order = node.op.new_order
        return [tuple(order.index(axis) if axis in order else None for axis in own)]
    if is_matrix_product(node) and all(x.type.ndim == ndim >= 2 for x in node.inputs):
        batch = range(ndim - 2)
        return [(*batch, ndim - 2, None), (*batch, None, ndim - 1)]
    if name == "Blockwise":
        count = node.op.batch_ndim(node)
        return [(*range(count), *[None] * (x.type.ndim - count)) for x in node.inputs]
    return []


def _through_axes(
    measure: StaticValues, node: Apply, selection: Selection, maps: _Follows | None = None
) -> _Lifted:
    """Select from the inputs along the axes that they share with the result.

    An axis counts only if some input has all of it, so that an index out of range still meets its length.
    """
    maps = maps or _follows(node)
    shapes = [measure.shape(x) if own else () for x, own in zip(node.inputs, maps, strict=False)]
    long = {(axis, n) for axis, n in enumerate(selection.source) if n > 1}
    shared = [
        {axis for axis, _ in long & set(zip(*pair, strict=True))} for pair in zip(maps, shapes, strict=True)
    ]
    axes = set().union(*shared)
    early, late = selection.split(axes)
    gathered = [own for own, each in zip(maps, shared, strict=True) if each & set(early.vectors)]
    if any(early.carrier not in own for own in gathered):
        early, late = selection.split(axes - set(early.vectors) | {min(early.vectors)})

    def build() -> Variable:
        parts = [
            early.seen_from(shape, own).of(x)
            for x, shape, own in zip(node.inputs, shapes, maps, strict=False)
        ]
        return _same_op(node, [*parts, *node.inputs[len(parts) :]], early)

    return _Lifted(early, late, build, bool(early.vectors))


def _whole(selection: Selection, build: Callable[[], Variable], gathers: bool) -> _Lifted:
    shape = selection.shape
    return _Lifted(selection, lambda: Selection(shape, tuple(map(range, shape))), build, gathers)


RULES: list[Rule] = []


def _lifting(*tracks: str, valid: str = "Always.") -> Callable[[_Lifter], _Lifter]:
    def register(lifter: _Lifter) -> _Lifter:
        def transform(graph: Graph, node: Apply) -> dict[Variable, Variable] | None:
            return _lift(graph, node, lifter) if tracks or is_elementwise(node) else None

        RULES.append(Rule(lifter.__name__, lifter.__doc__ or "", valid, frozenset(tracks) or None, transform))
        return lifter

    return register


@_lifting(valid="Always. An operand that is broadcast along an axis is not indexed there.")
def lift_elementwise(measure: StaticValues, node: Apply, selection: Selection) -> _Lifted:
    """`f(a, b)[i]` becomes `f(a[i], b[i])`."""
    return _through_axes(measure, node, selection)


@_lifting(*_REDUCTIONS, *_ALONG_AXES, valid="On the axes that the Op does not run along.")
def lift_reduction(measure: StaticValues, node: Apply, selection: Selection) -> _Lifted:
    """`x.sum(1)[i]` becomes `x[i].sum(-1)`; likewise other reductions, softmax, logsumexp and cumsum."""
    return _through_axes(measure, node, selection)


@_lifting("DimShuffle")
def lift_transpose(measure: StaticValues, node: Apply, selection: Selection) -> _Lifted:
    """`x.T[i]` becomes `x[:, i].T`; likewise `expand_dims` and `squeeze`."""
    return _through_axes(measure, node, selection)


@_lifting(*_ASSERTIONS, valid="Always. An assertion that fails still does.")
def lift_assertion(measure: StaticValues, node: Apply, selection: Selection) -> _Lifted:
    """Indexing passes through `specify_shape`, `Assert` and `broadcast_to`."""
    return _through_axes(measure, node, selection)


@_lifting("Dot", "Blockwise", valid="On batch axes, and on the rows and columns of a product.")
def lift_product(measure: StaticValues, node: Apply, selection: Selection) -> _Lifted:
    """`(A @ B)[i, j]` becomes `A[i] @ B[:, j]`, and a batched Op runs on the selected members only."""
    is_pairs = is_matrix_product(node) and len(selection.source) == len(selection.vectors) == 2
    if not (is_pairs and is_float(node.outputs[0]) and min(selection.source) > 1):
        return _through_axes(measure, node, selection)

    def build() -> Variable:
        a, b = node.inputs
        products = call(ps.mul, a[selection.vectors[0]], shuffle(b[:, selection.vectors[1]], [1, 0]))
        return shuffle(declared(products.sum(axis=1), [selection.rows]), [0, None])

    return _whole(selection, build, gathers=True)


def _matching_axes(shape: Sequence[int], result: Sequence[int]) -> tuple[int | None, ...]:
    """For each axis that a reshape leaves as it is, its place in the result."""
    places = {(math.prod(result[:axis]), n): axis for axis, n in enumerate(result)}
    return tuple(places.get((math.prod(shape[:axis]), n)) if n > 1 else None for axis, n in enumerate(shape))


@_lifting(*_RESHAPES, valid="On axes that keep their length, or at known positions.")
def lift_reshape(measure: StaticValues, node: Apply, selection: Selection) -> _Lifted:
    """`x.reshape(s)[i]` becomes a reshape of the entries of `x` that it reads."""
    x, shape = node.inputs[0], measure.shape(node.inputs[0])
    own = _matching_axes(shape, selection.source)
    positions = (selection.positions(measure, axis) for axis in range(len(selection.source)))
    grid = [each for each in positions if each is not None]
    if not shape or selection.axes <= set(own) or len(grid) < len(selection.source):
        return _through_axes(measure, node, selection, [own])
    along = [selection.carrier if axis in selection.vectors else axis for axis in range(len(grid))]
    grid = [np.reshape(each, (-1, *[1] * (len(grid) - 1 - k))) for each, k in zip(grid, along, strict=True)]
    flat = np.ravel_multi_index(grid, selection.source).ravel()
    coordinates = np.unravel_index(flat, shape)
    spans = [span for each in coordinates if (span := as_range(np.unique(each))) is not None]
    if len(spans) == len(shape) and math.prod(map(len, spans)) == flat.size and (np.diff(flat) > 0).all():
        part = Selection(shape, tuple(spans))
    else:
        vectors = dict(enumerate(map(constant, coordinates)))
        part = Selection(shape, tuple(map(range, shape)), vectors, 0, flat.size)
    return _whole(selection, lambda: reshaped(part.of(x), selection.shape), bool(part.vectors))


@_lifting("Join", "MakeVector", valid="On other axes always; along the joined axis at known positions.")
def lift_join(measure: StaticValues, node: Apply, selection: Selection) -> _Lifted | None:
    """`concatenate([a, b])[i]` becomes a join of the parts of `a` and `b` that it reads."""
    if name_of(node) == "MakeVector":
        if (chosen := selection.positions(measure, 0)) is None:
            return None
        return _whole(selection, lambda: _same_op(node, [node.inputs[i] for i in chosen], selection), False)
    first = first_piece(node)
    pieces, ndim = node.inputs[first:], len(selection.source)
    axis = int(measure.data(node.inputs[0]) if first else node.op.axis) % ndim  # type: ignore[arg-type]
    own = tuple(None if k == axis else k for k in range(ndim))
    positions = selection.positions(measure, axis)
    if positions is None or axis not in selection.axes or {axis} < set(selection.vectors):
        return _through_axes(measure, node, selection, [()] * first + [own] * len(pieces))

    def build() -> Variable:
        starts = np.cumsum([0, *(measure.shape(x)[axis] for x in pieces)])
        owners = np.searchsorted(starts, positions, side="right") - 1
        order = np.argsort(owners, kind="stable")
        used, begins = np.unique(owners[order], return_index=True)
        parts = []
        for i, rows in zip(used, np.split(order, begins[1:]), strict=True):
            shape = measure.shape(pieces[i])
            across = selection.seen_from(shape, own)
            along = Selection.along(shape, axis, positions[rows] - starts[i])
            ranges = (*across.ranges[:axis], along.ranges[axis], *across.ranges[axis + 1 :])
            gather = along if along.vectors else across
            parts.append(Selection(shape, ranges, gather.vectors, gather.carrier, gather.rows).of(pieces[i]))
        joined = _same_op(node, [*node.inputs[:first], *parts], selection)
        return Selection.along(selection.shape, axis, np.argsort(order)).of(joined)

    return _whole(selection, build, bool(selection.vectors))


@_lifting(*INDEXING, valid="Always. The entries of `j` that are dropped are still checked.")
def lift_index(measure: StaticValues, node: Apply, selection: Selection) -> _Lifted:
    """`x[j][i]` becomes `x[j[i]]`, and slices of slices become one slice."""
    x, inner = node.inputs[0], read_indexing(measure, node)
    place = {axis: k for k, axis in enumerate(inner.layout)}
    # Two gathers along different axes cannot be one node, so the outer one waits unless it is on the block.
    free = {
        k
        for k, axis in enumerate(inner.layout)
        if selection.source[k] > 1 and (axis < 0 or not inner.arrays or k not in selection.vectors)
    }
    early, late = selection.split(free)

    def from_view() -> Variable:
        ranges, vectors = list(inner.ranges), {}
        for k, axis in enumerate(inner.layout):
            span = inner.ranges[axis]
            if k in early.vectors:
                ranges[axis] = range(inner.source[axis])
                vectors[axis] = constant(np.arange(span.start, span.stop, span.step))[early.vectors[k]]
            else:
                ranges[axis] = _within(span, early.ranges[k])
        carrier = inner.layout[early.carrier] if vectors else -1
        part = Selection(inner.source, tuple(ranges), vectors, carrier, early.rows)
        return shuffle(part.of(x), inner.layout)

    def from_gather() -> Variable:
        ranges = tuple(
            _within(span, early.ranges[place[axis]]) if axis in place else span
            for axis, span in enumerate(inner.ranges)
        )
        own = [place[~k] for k in range(len(inner.block))]
        rows = early.seen_from(inner.block, own)
        arrays = {axis: rows.of(pt.alloc(array, *inner.block)) for axis, array in inner.arrays.items()}
        fewer = Indexing(inner.source, ranges, arrays, rows.shape, inner.layout)
        result = fewer.arrange(fewer.selection().of(x))
        for axis, array in inner.arrays.items():
            if measure.data(array) is None:
                n, wide = inner.source[axis], array.astype(wide_dtype(array.type.dtype))
                check = CheckAndRaise(IndexError, f"an index is out of range for an axis of length {n}")
                result = check(result, pt.all((wide >= -n) & (wide < n)))
        return result

    return _Lifted(early, late, from_gather if inner.arrays else from_view, bool(early.vectors))


def _within(outer: range, inner: range) -> range:
    start, step = outer[inner[0]], outer.step * inner.step
    return range(start, start + step * len(inner), step)
