"""The one cost model that decides on which side of an Op an index goes.

A step from `n` entries to `m` selected ones can compute first and select afterwards (late), or select from
its operands first (early). An index moves only to the side with fewer entries, and only if that is cheaper,
so no move can undo another.
"""

import math

from pytensor.graph.basic import Apply

from ppl_logp.compiler.rewrites.axes import is_elementwise, is_matrix_product
from ppl_logp.compiler.rewrites.graph import Graph
from ppl_logp.compiler.rewrites.match import name_of
from ppl_logp.compiler.special import FUNCTIONS

__all__ = ["LOOKAHEAD", "entry_work", "pays_to_lift", "pays_to_sink"]

LOOKAHEAD = 16
"""How many nodes beyond the first one count towards a move. The limit keeps rewriting linear."""

# In the units of the special functions' table, for one entry.
_ARITHMETIC = 0.15
_GATHER = 1.0
_COSTS: dict[str | None, float] = {
    **{name: function.cost for name, function in FUNCTIONS.items()},
    **{function.scalar_op: function.cost for function in FUNCTIONS.values() if function.scalar_op},
    **dict.fromkeys(["TrueDiv", "Reciprocal", "Sqrt"], 1.5),
    **dict.fromkeys(["LogSumExp", "Softmax", "LogSoftmax"], 5),
    "Blockwise": 5,
}
# Each further copy of a computation has a loop of its own, which costs about this many entries.
_COPY = 8


def _early(work: float, gathers: float, selected: int) -> float:
    return (work + _GATHER * gathers) * selected


def _late(work: float, gathers: float, entries: int, selected: int) -> float:
    return work * entries + _GATHER * gathers * selected


def _size(graph: Graph, node: Apply) -> int:
    return max(math.prod(graph.measure.shape(node.outputs[0])), 1)


def entry_work(graph: Graph, node: Apply) -> float:
    """The cost of one entry of the node's result."""
    if is_matrix_product(node):
        return _ARITHMETIC * max(graph.measure.shape(node.inputs[0])[-1], 1)
    cost = _COSTS.get(name_of(node), _ARITHMETIC)
    if is_elementwise(node):
        return cost * max(len(node.inputs) - 1, 1)
    return cost * max(graph.measure.node(node.inputs[0]).size / _size(graph, node), 1)


def pays_to_lift(graph: Graph, node: Apply, sizes: list[int], gathers: bool) -> bool:
    """Whether to compute only parts of these sizes of the node's result. `gathers`: arrays select them."""
    entries, selected = _size(graph, node), sum(sizes) + _COPY * (len(sizes) - 1)
    if selected >= entries:
        return False
    if not gathers:
        return True
    # The index will go on through the nodes that only this one needs, and gather what they read.
    work, read, region = 0.0, 0.0, [node]
    for current in region:
        work += entry_work(graph, current) * _size(graph, current) / entries
        for x in dict.fromkeys(filter(graph.varies, current.inputs)):
            if (share := graph.measure.node(x).size / entries) < 1:
                continue
            if x.owner and len(region) <= LOOKAHEAD and graph.sole_reader(x) is current:
                region.append(x.owner)
            else:
                read += share
    return _early(work, read, selected) < _late(work, 1, entries, selected)


def pays_to_sink(work: float, freed: float, entries: int, selected: int) -> bool:
    """Whether to compute on a table's `entries`. That frees the gathers which nothing else reads."""
    return entries < selected and _late(work, 1, entries, selected) < _early(work, freed, selected)
