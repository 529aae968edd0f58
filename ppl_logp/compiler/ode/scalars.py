"""Writes a graph of tensors out element by element, which leaves the lanes for subjects or directions."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.errors import CompileError
from ppl_logp.compiler.tensor.elementwise import Map, apply, cast, f, select
from ppl_logp.compiler.tensor.indexing import Scatter, Take, take
from ppl_logp.compiler.tensor.node import Node, dependents, placeholder, postorder
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.routine import Result, Routine
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.views import View, constant, data_of, is_data, number_of, strided, subscript

MOST_OPERATIONS = 30_000
"""LLVM takes half a minute for so many, with their derivatives."""
_LITERALS_FOR_AN_OPERATION = 100


def boxed(scalars: Sequence[Node], shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(len(scalars), object)
    array[:] = scalars
    return array.reshape(shape)


def _positions(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


class Scalars:
    """Gives arrays of scalar nodes. What does not depend on the `given` ones stays outside, as `captured`."""

    def __init__(self) -> None:
        #: The placeholder, always a float, that stands for each outer scalar.
        self.captured: dict[Node, Node] = {}
        self._operations = 0

    def of(self, outputs: Sequence[Node], given: Mapping[Node, np.ndarray]) -> list[np.ndarray]:
        order = postorder(outputs, given)
        inside = dependents(order, given) | _cheaper_inside(order)
        known: dict[Node, Any] = dict(given)

        def elements(node: Node) -> np.ndarray:
            if node not in known and (array := data_of(node)) is not None:
                self._spend(node.size // _LITERALS_FOR_AN_OPERATION)
                distinct, places = np.unique(array, return_inverse=True)
                literals = boxed([constant(x, node.kind) for x in distinct], distinct.shape)
                known[node] = literals[places.ravel()].reshape(node.shape)
            elif node not in known:
                self._spend(node.size)
                scalars = [self._outer(subscript(node, *index)) for index in np.ndindex(node.shape)]
                known[node] = boxed(scalars, node.shape)
            return known[node]

        outer = {x for x in order if x not in inside}
        for node in postorder(outputs, outer | set(given)):
            if isinstance(node.op, Take) and (table := data_of(node.args[0])) is not None:
                known[node] = self._looked_up(table, elements(node.args[1]))
            else:
                known[node] = self._written_out(node, list(map(elements, node.args)))
        return list(map(elements, outputs))

    def _outer(self, scalar: Node) -> Node:
        if is_data(scalar):
            return scalar
        return cast(self.captured.setdefault(scalar, placeholder(())), scalar.kind)

    def _spend(self, operations: int) -> None:
        self._operations += operations
        if self._operations > MOST_OPERATIONS:
            raise CompileError(
                f"the right-hand side of a differential equation may have {MOST_OPERATIONS:,} scalar "
                "operations, and this has more. Subjects that do not interact can be a batch of ode.solve"
            )

    def _apply(self, name: str, *args: Node) -> Node:
        # A literal zero says that a term is absent, which keeps the Jacobian sparse.
        if name == "mul" and any(number_of(arg) == 0 for arg in args):
            return constant(0, args[0].kind)
        self._spend(not any(number_of(arg) == 0 for arg in args))
        return apply(name, *args)

    def _map(self, name: str, *arrays: np.ndarray) -> np.ndarray:
        together = np.broadcast(*arrays)
        return boxed([self._apply(name, *each) for each in together], together.shape)

    def _reduce(self, name: str, array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(array.shape))
        rows = np.moveaxis(array, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
        return boxed([functools.reduce(functools.partial(self._apply, name), row) for row in rows], shape)

    def _product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Most of a large matrix may be zeros."""
        zero, sums = constant(0.0), []
        for row, column in itertools.product(a, b.T):
            terms = [self._apply("mul", x, y) for x, y in zip(row, column, strict=True) if zero not in (x, y)]
            sums.append(functools.reduce(functools.partial(self._apply, "add"), terms, zero))
        return boxed(sums, (len(a), b.shape[1]))

    def _added_at(self, node: Node, places: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> np.ndarray:
        sums = [constant(0, node.kind)] * node.size
        for where, array in zip(places, values, strict=True):
            for place, value in zip(where.flat, array.flat, strict=True):
                sums[place] = self._apply("add", sums[place], value)
        return boxed(sums, node.shape)

    def _looked_up(self, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        columns = [constant(np.ascontiguousarray(column)) for column in table.reshape(len(table), -1).T]
        self._spend(indices.size * len(columns))
        return boxed([take(x, k) for k in indices.flat for x in columns], indices.shape + table.shape[1:])

    def _chosen(self, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Rows of a table that is not data."""

        def pick(column: np.ndarray, index: Node) -> Node:
            if (known := number_of(index)) is not None:
                return column[known]
            self._spend(2 * len(column))
            return functools.reduce(
                lambda rest, k: select(f.eq(index, k), column[k], rest), range(1, len(column)), column[0]
            )

        columns = table.reshape(len(table), -1).T
        return boxed([pick(x, k) for k in indices.flat for x in columns], indices.shape + table.shape[1:])

    def _written_out(self, node: Node, args: Sequence[Any]) -> Any:
        match op := node.op:
            case Map():
                return self._map(op.name, *args)
            case View():
                places = strided(_positions(args[0].shape), node.shape, op.index)
                return boxed(args[0].ravel()[places.ravel()], node.shape)
            case Reshape():
                return args[0].reshape(node.shape)
            case Reduce():
                return self._reduce(op.name, args[0], op.axes)
            case MatMul():
                return self._product(args[0], args[1].reshape(len(args[1]), -1)).reshape(node.shape)
            case Assemble():
                whole = _positions(node.shape)
                return self._added_at(
                    node, list(map(strided, [whole] * len(args), op.shapes, op.places)), args
                )
            case Take():
                return self._chosen(*args)
            case Scatter() if (indices := data_of(node.args[1])) is not None:
                return self._added_at(node, [_positions(node.shape)[indices, ...]], args[:1])
            case Scan(gate=None):
                return self._unrolled(op, args)
            case Result():
                return args[0][op.position]
        what = op.describe() if isinstance(op, Routine) else op
        raise CompileError(
            "the right-hand side of a differential equation may use arithmetic, special functions, products, "
            f"sums and indices, but not this, of the states, the time or theta: {what}"
        )

    def _unrolled(self, op: Scan, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        states, sequences, fixed = op.split(args)
        count = len(states)
        stacked = [np.empty(shape, object) for shape, _ in op.results()[count:]]
        for step in range(op.steps)[:: -1 if op.backwards else 1]:
            self._spend(1)
            values = [*states, *(sequence[step, ...] for sequence in sequences), *fixed]
            known = dict(zip((*op.states, *op.rows, *op.fixed), values, strict=True))
            results = self.of([*op.updates, *op.states, *op.outputs], known)
            states = results[:count]
            for array, row in zip(stacked, results[count:], strict=True):
                array[step, ...] = row
        return [*states, *stacked]


def _cheaper_inside(order: Sequence[Node]) -> set[Node]:
    """The tensors that are made of fewer unknown numbers than they have. Each needs a sensitivity."""
    unknowns: dict[Node, int] = {}
    found = set()
    for node in order:
        unknowns[node] = 0 if is_data(node) else node.size
        fewer = sum(unknowns.get(arg, arg.size) for arg in node.args)
        if 0 < fewer < unknowns[node] and isinstance(node.op, Map | View | Reshape | Assemble):
            unknowns[node] = fewer
            found.add(node)
    return found
