"""Rules that move a gather toward the outputs, when it makes more rows than it reads."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable

from ppl_logp.compiler.rewrites.axes import ALONG_AXES, REDUCTIONS, follows, is_elementwise
from ppl_logp.compiler.rewrites.build import broadcast, call, constant, shuffle, typed
from ppl_logp.compiler.rewrites.cost import LOOKAHEAD, entry_work, pays_to_sink
from ppl_logp.compiler.rewrites.graph import Graph
from ppl_logp.compiler.rewrites.match import SUMS, is_float, name_of
from ppl_logp.compiler.rewrites.rule import rule
from ppl_logp.compiler.rewrites.selection import Indexing, Selection, read_indexing

__all__ = ["sink_elementwise", "sink_reduction"]

_CONSTANT_SLOPES = (*SUMS, "Sub", "Neg", "Identity")


class _Gather(NamedTuple):
    """A variable whose axes from `start` on are those of the index arrays of `node`."""

    node: Apply
    indexing: Indexing
    layout: tuple[int | None, ...]
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.indexing.block)

    @property
    def lengths(self) -> tuple[int, ...]:
        """Those of the axes that the arrays index."""
        return tuple(self.indexing.source[axis] for axis in self.indexing.arrays)

    def key(self, graph: Graph) -> Hashable:
        """Equal for gathers of the same rows."""
        return self.lengths, tuple(map(graph.measure.node, self.indexing.arrays.values()))

    def rows_read(self, graph: Graph) -> np.ndarray | None:
        """Which entries along the indexed axes are selected at all, if that is known."""
        arrays = tuple(map(graph.measure.data, self.indexing.arrays.values()))
        if any(array is None for array in arrays):
            return None
        is_read = np.zeros(self.lengths, bool)
        is_read[arrays] = True
        return is_read

    def table(self) -> Variable:
        """What is gathered from, with the indexed axes where the arrays' were."""
        sliced = Selection(self.indexing.source, self.indexing.ranges).of(self.node.inputs[0])
        return shuffle(sliced, [*self.layout[: self.start], *self.indexing.arrays, *self.layout[self.stop :]])

    def rows_of(self, table: Variable, axis: int) -> Variable:
        return table[(*[slice(None)] * axis, *self.indexing.arrays.values())]


def _masked(gather: _Gather, is_read: np.ndarray | None) -> Variable:
    """The table, with ones in the rows that nothing selects, where any value might have overflowed."""
    table = gather.table()
    if is_read is None or is_read.all() or not is_float(table):
        return table
    after = table.type.ndim - gather.start - is_read.ndim
    return call(
        ps.switch, constant(is_read.reshape((1,) * gather.start + is_read.shape + (1,) * after)), table, 1
    )


def _gather_node(x: Variable) -> Apply | None:
    node = x.owner.inputs[0].owner if name_of(x.owner) == "DimShuffle" else x.owner
    return node if name_of(node) in ("AdvancedSubtensor", "AdvancedSubtensor1") else None


def _read_gather(graph: Graph, x: Variable) -> _Gather | None:
    if (node := _gather_node(x)) is None:
        return None
    indexing = read_indexing(graph.measure, node)
    order = range(x.type.ndim) if node is x.owner else x.owner.op.new_order
    layout = tuple(None if axis == "x" else indexing.layout[axis] for axis in order)
    block = tuple(~k for k in range(len(indexing.block)))
    if (
        not block
        or block[0] not in layout
        or layout[(start := layout.index(block[0])) :][: len(block)] != block
    ):
        return None
    return _Gather(node, indexing, layout, start)


def _freed(graph: Graph, node: Apply, operands: Sequence[Variable]) -> float:
    """The entries that no longer need gathering, for each entry of the node's result."""
    entries = 0
    for x in dict.fromkeys(filter(graph.varies, operands)):
        gather = _gather_node(x)
        if (
            gather
            and graph.sole_reader(x) is node
            and (gather is x.owner or graph.sole_reader(gather.outputs[0]))
        ):
            entries += graph.measure.node(x).size
    return entries / max(graph.measure.node(node.outputs[0]).size, 1)


def _work_ahead(graph: Graph, node: Apply) -> float:
    """The work of the node, and of the functions of its result alone that the gather would pass next."""
    work = entry_work(graph, node)
    for _ in range(LOOKAHEAD):
        x = node.outputs[0]
        reader = graph.sole_reader(x)
        if (
            reader is None
            or not is_elementwise(reader)
            or not all(y is x or all(y.type.broadcastable) for y in reader.inputs)
        ):
            break
        node = reader
        work += entry_work(graph, node)
    return work


@rule(valid="Always. A row that is never selected adds nothing to the gradient, whatever it holds.")
def sink_elementwise(graph: Graph, node: Apply) -> Variable | None:
    """`f(a[i], b[i])` becomes `f(a, b)[i]`. Of a long sum or product, the leading operands do."""
    result = node.outputs[0]
    if not (any(map(_gather_node, node.inputs)) and is_elementwise(node) and graph.varies(result)):
        return None
    if name_of(node) == "Second":
        return None
    is_fold = name_of(node) in ("VariadicSum", "VariadicProduct")
    first = next(i for i, x in enumerate(node.inputs) if _gather_node(x))
    if (model := _read_gather(graph, node.inputs[first])) is None:
        return None
    operands: list[_Gather | Variable] = []
    for x in node.inputs:
        if all(x.type.broadcastable[model.start : model.stop]):
            operands.append(x)
        elif (own := _read_gather(graph, x)) and (own.start, own.key(graph)) == (
            model.start,
            model.key(graph),
        ):
            operands.append(own)
        else:
            break
    taken, rest = node.inputs[: len(operands)], node.inputs[len(operands) :]
    if rest and not (is_fold and len(taken) > max(first, 1)):
        return None
    work = entry_work(graph, node) if rest else _work_ahead(graph, node)
    sizes = math.prod(model.lengths), math.prod(model.indexing.block)
    if not any(map(graph.varies, taken)) or not pays_to_sink(work, _freed(graph, node, taken), *sizes):
        return None
    order = [*range(model.start), *[None] * len(model.lengths), *range(model.stop, result.type.ndim)]
    is_read = None if name_of(node) in _CONSTANT_SLOPES else model.rows_read(graph)
    tables = [_masked(x, is_read) if isinstance(x, _Gather) else shuffle(x, order) for x in operands]
    rows = model.rows_of(broadcast(node.op, tables, result.type.dtype), model.start)
    return broadcast(node.op, [rows, *rest], result.type.dtype) if rest else rows


@rule(*REDUCTIONS, *ALONG_AXES, "Dot", "Blockwise", valid="For a known vector `i` that selects every row.")
def sink_reduction(graph: Graph, node: Apply) -> Variable | None:
    """`x[i].sum(1)` becomes `x.sum(1)[i]`; likewise softmax, logsumexp, `x[i] @ b` and batched Ops."""
    result, measure = node.outputs[0], graph.measure
    if not (any(map(_gather_node, node.inputs)) and len(node.outputs) == 1 and graph.varies(result)):
        return None
    maps, gathers = follows(node), [_read_gather(graph, x) for x in node.inputs]
    starts = [(gather, own[gather.start]) for gather, own in zip(gathers, maps, strict=False) if gather]
    model, axis = next(((gather, axis) for gather, axis in starts if axis is not None), (None, None))
    if model is None or axis is None or not len(model.lengths) == len(model.indexing.block) == 1:
        return None
    (length,), (selected,) = model.lengths, model.indexing.block
    is_read = model.rows_read(graph)
    if is_read is None or not is_read.all():
        return None
    inputs, gathered = list(node.inputs), []
    for i, (x, gather, own) in enumerate(zip(node.inputs, gathers, maps, strict=False)):
        if axis in own and not x.type.broadcastable[own.index(axis)]:
            if gather is None or (own[gather.start], gather.key(graph)) != (axis, model.key(graph)):
                return None
            inputs[i] = gather.table()
            gathered.append(x)
    if not pays_to_sink(_work_ahead(graph, node), _freed(graph, node, gathered), length, selected):
        return None
    shape = [length if k == axis else n for k, n in enumerate(measure.shape(result))]
    return model.rows_of(typed(node.op, inputs, result.type.dtype, shape), axis)
