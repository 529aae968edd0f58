"""The cost model, in rough processor cycles for each element of a vectorised loop.

It knows no machine, so a model is compiled to the same sums, with the same roundings, everywhere.
"""

from collections.abc import Container

import numpy as np

from ppl_logp.compiler.tensor.elementwise import Map, definition
from ppl_logp.compiler.tensor.indexing import MIN_MEAN_RUN, Scatter, Take
from ppl_logp.compiler.tensor.node import Node, postorder
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.routine import Routine
from ppl_logp.compiler.tensor.views import data_of

# Single steps, which a back end counts in the code that it makes.
LOAD, STORE, GATHER, SCATTER = 0.1, 0.25, 1.0, 2.5
LOG_SUM = 1.0
"""Multiplying into a product whose logarithm is taken once."""
LOOP = 10.0
"""Starting a loop."""


def function_cost(name: str) -> float:
    """One call of an elementwise function."""
    return definition(name).cost


# Values with their gradients, by which rewrites and transformations choose before anything is differentiated.
_WITH_DERIVATIVE = 1.5  # A derivative reuses most of what its function computed.
INDEXED = GATHER + SCATTER
PRODUCT = LOAD + function_cost("mul")
"""One element of a data matrix in a product, or one weight."""
ROW_LOOP = 4 * LOOP
"""A loop over rows, which must also add up the lanes of its sums."""
_IN_RUN, _BETWEEN_RUNS = 1.4, 24.0  # A segment sum keeps its total in a register until the index changes.


def sorted_cost(rows: int, runs: int) -> float:
    """For each row of a gather whose indices are sorted into this many runs."""
    return _IN_RUN + _BETWEEN_RUNS * runs / rows if runs * MIN_MEAN_RUN < rows else INDEXED


def indexed_cost(indices: Node) -> float:
    """For each element that these indices gather."""
    array = data_of(indices)
    if array is not None and array.ndim == 1 and (jumps := np.diff(array)).min(initial=0) >= 0:
        return sorted_cost(indices.size, int(np.count_nonzero(jumps)) + 1)
    return INDEXED


def node_cost(node: Node, indexed: float = INDEXED) -> float:
    """For all the elements of one node. `indexed` is the price of an element, if the node gathers."""
    op = node.op
    if isinstance(op, Map):
        return _WITH_DERIVATIVE * function_cost(op.name) * node.size
    if isinstance(op, Take | Scatter):
        return indexed * max(node.size, node.args[0].size * isinstance(op, Scatter))
    if isinstance(op, MatMul):
        return PRODUCT * node.size * node.args[1].shape[0]
    if isinstance(op, Routine):  # All that matters is that it costs more than to gather its arguments.
        return 2 * INDEXED * sum(arg.size for arg in node.args)
    return LOAD * node.args[0].size if isinstance(op, Reduce) else 0.0


def graph_cost(root: Node, known: Container[Node]) -> float:
    """For a scalar and the tensors under it that are not `known`. Routines, which stay, are left out."""
    nodes = [node for node in postorder([root], known) if not isinstance(node.op, Routine)]
    loops = {node.shape for node in nodes if isinstance(node.op, Map)} - {()}
    prices = {node: indexed_cost(node.args[1]) for node in nodes if isinstance(node.op, Take | Scatter)}
    return ROW_LOOP * len(loops) + sum(node_cost(node, prices.get(node, INDEXED)) for node in nodes)


def table_cost(work: float, entries: int, rows: int, indexed: float = INDEXED) -> float:
    """For computing a table of `entries`, at `work` each, and then gathering `rows` elements from it.

    Every pass that moves an index weighs this against doing the work in each row.
    """
    return work * entries + indexed * rows
