"""Row expressions: the formula for one row of a sum, as nodes with one element for each row.

Its inner nodes are elementwise. A leaf is a scalar, a column of data, a gather from a vector of
parameters, a data matrix times a vector of parameters, or an opaque vector with its own value in each row.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import numpy as np

from ppl_logp.compiler.tensor.elementwise import Map, apply
from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.products import MatMul, matmul
from ppl_logp.compiler.tensor.views import compact, constant, data_of, is_data, subscript

__all__ = ["array_of", "is_block", "is_gather", "is_inner", "restrict", "substitute", "walk"]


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


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The inner nodes and the leaves of row expressions, arguments first, without `known` ones."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            if is_inner(node):
                stack.extend([(arg, False) for arg in reversed(node.args)])
    return order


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


def restrict(roots: Sequence[Node], rows: np.ndarray) -> list[Node]:
    """Row expressions at some of their rows. `rows` may be a matrix, and then so are the results."""
    columns: dict[Node, Node] = {}

    def column(node: Node) -> Node:
        if node not in columns:
            columns[node] = compact(constant(_without_repeats(array_of(node)[rows])))
        return columns[node]

    def leaf(node: Node) -> Node:
        if is_data(node):
            return column(node)
        if is_gather(node):
            return take(node.args[0], column(node.args[1]))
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


def _without_repeats(array: np.ndarray) -> np.ndarray:
    """A matrix whose rows or columns are all alike, as the one that broadcasts to it."""
    if array.ndim == 2:
        for first in (array[:1], array[:, :1]):
            if (array == first).all():
                return first.copy()
    return array
