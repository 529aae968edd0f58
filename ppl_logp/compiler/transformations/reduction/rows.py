"""Row expressions: the formula for one row of a sum, as nodes with one element for each row.

Its inner nodes are elementwise. A leaf is a scalar, a column of data, a gather from a vector of
parameters, a data matrix times a vector of parameters, or an opaque vector with its own value in each row.
"""

import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_logp.compiler.tensor import cost
from ppl_logp.compiler.tensor.elementwise import Map, apply
from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.node import Node, postorder
from ppl_logp.compiler.tensor.products import MatMul, matmul
from ppl_logp.compiler.tensor.views import compact, constant, data_of, is_data, subscript


def array_of(node: Node) -> np.ndarray:
    array = data_of(node)
    assert array is not None, f"{node} is not data"
    return array


def is_inner(node: Node) -> bool:
    return bool(node.shape) and isinstance(node.op, Map)


def is_gather(node: Node) -> bool:
    return isinstance(node.op, Take) and node.args[0].ndim == 1 and is_data(node.args[1])


def is_block(node: Node) -> bool:
    return isinstance(node.op, MatMul) and is_data(node.args[0])


@dataclass(frozen=True)
class _LeavesAnd:
    known: Container[Node]

    def __contains__(self, node: object) -> bool:
        return node in self.known or not (isinstance(node, Node) and is_inner(node))


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The leaves and the inner nodes of row expressions, arguments first, without `known` ones."""
    roots = list(roots)
    inner = postorder(roots, _LeavesAnd(known))
    used = dict.fromkeys([*(arg for node in inner for arg in node.args), *roots])
    return [node for node in used if not is_inner(node) and node not in known] + inner


def row_cost(roots: Iterable[Node]) -> float:
    """The cost of one row of some row expressions."""
    return sum(cost.node_cost(node) / node.size or cost.LOAD for node in walk(roots) if node.shape)


def substitute(
    roots: Sequence[Node], replacements: Mapping[Node, Node], leaf: Callable[[Node], Node] = compact
) -> list[Node]:
    """Row expressions with some nodes replaced, and with `leaf` applied to each other leaf but scalars."""
    new = dict(replacements)
    for node in walk(roots, new):
        if isinstance(node.op, Map) and node.shape:
            new[node] = compact(apply(node.op.name, *[new[arg] for arg in node.args]))
        else:
            new[node] = compact(leaf(node)) if node.shape else node
    return [new[node] for node in roots]


def restrict(roots: Sequence[Node], rows: np.ndarray, is_used: np.ndarray | bool = True) -> list[Node]:
    """Row expressions at some of their rows.

    `rows` may be a matrix, and then so are the results. They may hold anything outside `is_used`.
    """

    @functools.cache
    def column(node: Node) -> Node:
        values = array_of(node)[rows]
        if rows.ndim == 2:
            values = _without_repeats(values, np.broadcast_to(is_used, rows.shape))
        return compact(constant(values))

    def leaf(node: Node) -> Node:
        if is_data(node):
            return column(node)
        if is_gather(node):
            indices = column(node.args[1])
            if indices.shape[1:] == (1,):
                return subscript(take(node.args[0], subscript(indices, slice(None), 0)), slice(None), None)
            return take(node.args[0], indices)
        if not is_block(node):
            return take(node, constant(rows))
        matrix, vector = node.args
        if rows.ndim == 1:
            return matmul(constant(array_of(matrix)[rows]), vector)
        products = [
            column(subscript(matrix, slice(None), k)) * subscript(vector, k) for k in range(vector.size)
        ]
        return sum(products[1:], products[0])

    return substitute(roots, {}, leaf)


def _without_repeats(matrix: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """A matrix whose rows or columns are alike where they are used, as the one that broadcasts to it."""
    for axis in (0, 1):
        first = np.take_along_axis(matrix, is_used.argmax(axis, keepdims=True), axis)
        if ((matrix == first) | ~is_used).all():
            return first
    return matrix
