"""What rules read: a private copy of a graph, with each value's users, actual shape and data."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from pytensor.graph.basic import Apply, Variable

from ppl_logp.compiler.lowering import HANDLERS
from ppl_logp.compiler.lowering.scope import Lowering, Scope, is_real
from ppl_logp.compiler.rewrites.build import identity
from ppl_logp.compiler.rewrites.match import name_of
from ppl_logp.compiler.tensor.node import Node, Shape, kind_of, placeholder
from ppl_logp.compiler.tensor.views import data_of
from ppl_logp.graph.walk import ordered_nodes


class UnknownError(Exception):
    """A shape cannot be known before the code runs, or the expression is invalid. No rule then applies."""


def _give_up(*_: Any) -> NoReturn:
    raise UnknownError


class StaticValues:
    """Lowers only what a rule asks for. Answers stay true, as a rewrite keeps the values that it leaves."""

    def __init__(self, shapes: Mapping[Variable, Shape | None], data: Mapping[Variable, Node]):
        known = {x: shape for x, shape in shapes.items() if shape is not None and is_real(x)}
        bindings = {x: placeholder(tuple(shape), kind_of(x.type.dtype)) for x, shape in known.items()}
        self._scope = Scope(_Unplaced(HANDLERS, _give_up, frozenset()), {**data, **bindings}, [])
        self._unknown = set(shapes) - set(known)

    def node(self, x: Variable) -> Node:
        """`x` in the tensor IR, where equal expressions and equal data are one object."""
        values, unknown, stack = self._scope.values, self._unknown, [x]
        while stack:
            current = stack.pop()
            if current in values or current in unknown:
                continue
            inputs = current.owner.inputs if current.owner else []
            if missing := [each for each in inputs if each not in values and each not in unknown]:
                stack += [current, *missing]
                continue
            if unknown.isdisjoint(inputs):
                with contextlib.suppress(Exception):  # The real lowering will report the fault.
                    self._scope.value(current)
            if current not in values:
                unknown.add(current)
        if not isinstance(values.get(x), Node):
            raise UnknownError
        return values[x]

    def shape(self, x: Variable) -> Shape:
        return self.node(x).shape

    def data(self, x: Variable) -> np.ndarray | None:
        """The value of `x`, if it depends on no input."""
        return data_of(self.node(x))


class _Unplaced(Lowering):
    def place(self, variable: Variable) -> str:
        return ""  # Nobody reads these errors, and finding a place takes a walk over the graph.


def copy_graph(outputs: Sequence[Variable], roots: Mapping[Variable, Variable]) -> list[Variable]:
    """`outputs` on new nodes, with a stand-in for each of `roots`. Names and source lines are kept."""
    copies = dict(roots)
    for node in ordered_nodes(outputs, roots):
        inputs = [copies.get(x, x) for x in node.inputs]
        for old, new in zip(node.outputs, _node_like(node.op, inputs, node.outputs).outputs, strict=True):
            copies.setdefault(old, new)
    return [copies.get(x, x) for x in outputs]


def _node_like(op: Any, inputs: Sequence[Variable], models: Sequence[Variable]) -> Apply:
    outputs = [x.type.make_variable(x.name) for x in models]
    for new, old in zip(outputs, models, strict=True):
        new.tag.trace = getattr(old.tag, "trace", [])
    return Apply(op, inputs, outputs)


def _reads_only_shape(node: Apply, position: int) -> bool:
    return position == 0 and name_of(node) in ("Shape", "Shape_i", "Second")


class Graph:
    """One replacement takes constant time. The user's own nodes are never touched."""

    def __init__(
        self,
        outputs: Sequence[Variable],
        shapes: Mapping[Variable, Shape | None],
        data: Mapping[Variable, Node],
    ):
        self.measure = StaticValues(shapes, data)
        self._uses: dict[Variable, dict[tuple[Apply, int], None]] = {}
        self._varying = set(shapes)
        # The outputs are the inputs of one more node, so that they are uses like any other.
        self._exit = Apply(None, copy_graph(outputs, {}), [])
        self._order: list[Apply] | None = None
        for node in [*self.nodes(), self._exit]:
            self._attach(node)

    @property
    def outputs(self) -> list[Variable]:
        return list(self._exit.inputs)

    def __contains__(self, node: Apply | None) -> bool:
        return node is not None and any(x in self._uses for x in node.outputs)

    def nodes(self) -> list[Apply]:
        """Every node, each after its inputs."""
        if self._order is None:
            self._order = ordered_nodes(self._exit.inputs)
        return list(self._order)

    def varies(self, x: Variable) -> bool:
        """Whether `x` depends on an input. Anything else is computed once, while compiling."""
        return x in self._varying

    def readers(self, x: Variable, most: int) -> list[Apply] | None:
        """The nodes that read more of `x` than its shape, or None if there are over `most` of them.

        Being an output counts as a reader whose `op` is None.
        """
        found: dict[Apply, None] = {}
        for count, (node, position) in enumerate(self._uses[x]):
            if not _reads_only_shape(node, position):
                found[node] = None
            if len(found) > most or count > 32 * most:  # The second limit keeps the time linear.
                return None
        return list(found)

    def shape_readers(self, x: Variable) -> list[Apply]:
        return [node for node, position in self._uses[x] if _reads_only_shape(node, position)]

    def sole_reader(self, x: Variable) -> Apply | None:
        readers = self.readers(x, 1)
        return readers[0] if readers else None

    def new_nodes(self, replacements: Iterable[Variable]) -> list[Apply]:
        """The nodes under `replacements` that are not in the graph yet, each after its inputs."""
        return ordered_nodes(list(replacements), self._uses)

    def replace(self, replacements: Mapping[Variable, Variable]) -> list[Apply]:
        """Make the replacements, and return the new nodes with the ones that read them, readers last."""
        added, readers, stand_ins, self._order = [], [], {}, None
        for old, new in replacements.items():
            # The stand-in has the type, the name and the source line of the old variable.
            is_own = new not in self._uses and new.owner is not None and len(new.owner.outputs) == 1
            node = (new if is_own else identity(new)).owner
            stand_in = _node_like(node.op, node.inputs, [old]).outputs[0]
            stand_ins[old] = stand_in
            for node in self.new_nodes([stand_in]):
                for x in node.outputs:
                    x.tag.trace = stand_in.tag.trace
                self._attach(node)
                added.append(node)
        # Only now, since one replacement may read a variable that another one replaces.
        for old, stand_in in stand_ins.items():
            uses, self._uses[old] = self._uses[old], {}
            self._uses[stand_in] = uses
            for node, position in uses:
                node.inputs[position] = stand_in
                readers.append(node)
        self._prune([*stand_ins, *stand_ins.values()])
        return added + readers

    def _attach(self, node: Apply) -> None:
        for position, x in enumerate(node.inputs):
            self._uses.setdefault(x, {})[node, position] = None
        for x in node.outputs:
            self._uses.setdefault(x, {})
        if not self._varying.isdisjoint(node.inputs[_reads_only_shape(node, 0) :]):
            self._varying.update(node.outputs)

    def _prune(self, unused: Iterable[Variable]) -> None:
        stack = list(unused)
        while stack:
            node = stack.pop().owner
            if node in self and not any(self._uses[x] for x in node.outputs):
                for x in node.outputs:
                    del self._uses[x]
                for position, x in enumerate(node.inputs):
                    del self._uses[x][node, position]
                stack.extend(node.inputs)
