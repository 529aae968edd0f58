"""Estimates of processor cycles for a value with its gradient. They are the same on every machine."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Protocol, TypeVar

import numpy as np

from ppl_logp.compiler.reduction.rows import array_of, is_block, is_gather, walk
from ppl_logp.compiler.tensor.elementwise import Map, definition
from ppl_logp.compiler.tensor.indexing import MIN_MEAN_RUN, Scatter, Take
from ppl_logp.compiler.tensor.node import Node, postorder
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.views import is_data

__all__ = [
    "GATHER",
    "LOOP",
    "PRODUCT",
    "gather_cost",
    "graph_cost",
    "indexed_cost",
    "join_greedily",
    "padded",
    "row_cost",
]

LOOP = 40.0
"""Starting a loop and adding up its lanes."""
GATHER = 3.5
"""One gathered element, and the scatter-add of its gradient."""
PRODUCT = 0.25
"""One element of a data matrix in a product."""
_IN_RUN, _BETWEEN_RUNS = 1.4, 24.0
_LOAD = 0.1
_LANES = 8


def gather_cost(rows: int, runs: int) -> float:
    """For each row of a gather whose indices are sorted into this many runs."""
    return _IN_RUN + _BETWEEN_RUNS * runs / rows if runs * MIN_MEAN_RUN < rows else GATHER


def padded(length: int) -> int:
    """The elements that a vector loop of this length pays for."""
    return length + -length % _LANES


def _function_cost(op: Map) -> float:
    return 1.5 * definition(op.name).cost


def row_cost(roots: Iterable[Node]) -> float:
    """For one row of some row expressions."""
    cost = 0.0
    for node in walk(roots):
        if is_block(node):
            cost += PRODUCT * node.args[1].size
        elif is_gather(node):
            cost += GATHER
        elif node.shape:
            cost += _function_cost(node.op) if isinstance(node.op, Map) else _LOAD
    return cost


def indexed_cost(indices: Node) -> float:
    if is_data(indices) and indices.ndim == 1:
        jumps = np.diff(array_of(indices))
        if jumps.min() >= 0:
            return gather_cost(indices.size, int(np.count_nonzero(jumps)) + 1)
    return GATHER


def graph_cost(root: Node, known: Container[Node]) -> float:
    """For a scalar and the tensors under it that are not `known`. Routines, which stay, are left out."""
    cost = 0.0
    shapes = set()
    for node in postorder([root], known):
        op = node.op
        if isinstance(op, Map):
            cost += _function_cost(op) * node.size
            shapes.add(node.shape)
        elif isinstance(op, Take | Scatter):
            cost += indexed_cost(node.args[1]) * max(node.size, node.args[0].size * isinstance(op, Scatter))
        elif isinstance(op, MatMul):
            cost += PRODUCT * node.size * node.args[1].shape[0]
        elif isinstance(op, Reduce):
            cost += _LOAD * node.args[0].size
    return cost + LOOP * len(shapes - {()})


class _Costed(Protocol):
    @property
    def cost(self) -> float: ...


_Item = TypeVar("_Item", bound=_Costed)


def join_greedily(items: Iterable[_Item], join: Callable[[_Item, _Item], _Item | None]) -> list[_Item]:
    """Each item in turn joins the earlier one to which it adds least cost, unless it costs less alone."""
    found: list[_Item] = []
    for item in items:
        options = [(both.cost - x.cost, k, both) for k, x in enumerate(found) if (both := join(x, item))]
        if options and (best := min(options, key=lambda option: option[0]))[0] <= item.cost:
            found[best[1]] = best[2]
        else:
            found.append(item)
    return found
