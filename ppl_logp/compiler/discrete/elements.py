"""Chosen elements of a tensor that depends on labels, for other values of those labels."""

import functools
import math
from collections.abc import Callable, Collection, Generator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ppl_logp.compiler.discrete.positions import (
    in_gather,
    in_operand,
    in_reduction,
    lookup,
    pick,
    rearranges,
    row_size,
    shrunk,
    sources,
)
from ppl_logp.compiler.tensor.elementwise import Map, apply
from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.node import Node, dependents, postorder
from ppl_logp.compiler.tensor.reductions import Reduce, reduce
from ppl_logp.compiler.tensor.shaping import Reshape, reshape
from ppl_logp.compiler.tensor.views import (
    View,
    broadcast_to,
    compact,
    constant,
    data_of,
    is_data,
)

#: Gives the elements of a node, or None to have them computed from its arguments.
Intercept: TypeAlias = Callable[[Node, np.ndarray], Node | None]

_WRITTEN_OUT = 6
"""A reduction of so few elements becomes that many operations, each of which may read one label."""


def readers_of(labels: Collection[Node], roots: Sequence[Node]) -> set[Node]:
    return dependents(postorder(roots), labels)


def reads_only(node: Node, labels: Collection[Node]) -> bool:
    """Whether it follows from these labels and data."""
    return all(x.args or x in labels or is_data(x) for x in postorder([node]))


def is_opaque(node: Node, dependent: Collection[Node]) -> bool:
    """For a node of a plain graph that reads labels: whether each element may read all under it."""
    if isinstance(node.op, Take):
        return all(x in dependent for x in node.args) or not (rearranges(node) or node.args[1] in dependent)
    return bool(node.args) and not isinstance(node.op, Map | View | Reshape | Reduce)


class Reader:
    """Computes elements of the `dependent` nodes of a plain graph. `intercept` must answer for the labels.

    A result broadcasts against the positions, and against whatever `intercept` gives. Each value that does
    not depend on a label passes through `local`.
    """

    def __init__(
        self, dependent: Collection[Node], intercept: Intercept, local: Callable[[Node], Node] = lambda x: x
    ) -> None:
        self._dependent, self._intercept, self._local = dependent, intercept, local
        self._known: dict[tuple[Node, Node], Node] = {}

    def read(self, node: Node, positions: np.ndarray) -> Node:
        """With a stack of its own, since a model that a Python loop built is deep."""
        stack: list[tuple[Any, Any]] = []
        request: Any = node, positions
        while True:
            value = None
            if request is not None:
                node, positions = request[0], shrunk(request[1])
                if (value := self._known.get(key := (node, constant(positions)))) is None:
                    stack.append((key, self._steps(node, positions)))
            while stack:
                try:
                    request = stack[-1][1].send(value)
                    break
                except StopIteration as done:
                    value = self._known[stack.pop()[0]] = done.value
            else:
                assert value is not None
                return value

    def _steps(self, node: Node, positions: np.ndarray) -> Generator[tuple[Node, np.ndarray], Node, Node]:
        op = node.op
        if node not in self._dependent:
            return self._local(lookup(node, positions))
        if (given := self._intercept(node, positions)) is not None:
            return given
        if rearranges(node):
            return (yield node.args[0], sources(node, positions))
        if isinstance(op, Take):
            rows, within = in_gather(node, positions)
            table, indices = node.args[0], (yield node.args[1], rows)
            flat = indices * row_size(node) + self._local(constant(within))
            array = data_of(flat)
            return take(reshape(table, (table.size,)), flat) if array is None else lookup(table, array)
        if isinstance(op, Reduce):
            return (yield from self._reduction(node, op, in_reduction(node, positions)))
        assert isinstance(op, Map), node
        if op.name == "select" and (flags := data_of(node.args[0])) is not None:
            chosen = pick(flags, in_operand(node, node.args[0], positions))
            if chosen.size == 1:
                branch = node.args[1 if chosen.item() else 2]
                return (yield branch, in_operand(node, branch, positions))
        args = []
        for arg in node.args:
            args.append((yield arg, in_operand(node, arg, positions)))
        return compact(apply(op.name, *args))

    def _reduction(
        self, node: Node, op: Reduce, inner: np.ndarray
    ) -> Generator[tuple[Node, np.ndarray], Node, Node]:
        if len(inner) > _WRITTEN_OUT:
            return along_first(op.name, (yield node.args[0], inner), len(inner), inner.ndim)
        terms = []
        for positions in inner:
            terms.append((yield node.args[0], positions))
        return functools.reduce(functools.partial(apply, op.name), terms)


def along_first(name: str, values: Node, length: int, ndim: int) -> Node:
    """The reduction of the first of `ndim` axes, along which the values may be broadcast."""
    shape = np.broadcast_shapes(values.shape, (length, *[1] * (ndim - 1)))
    assert math.prod(shape) and len(shape) == ndim
    return reduce(name, broadcast_to(values, shape), [0])
