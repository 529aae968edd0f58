"""Copies of a PyMC model's graphs, free of other variables' draws, of named axes and of its arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.type import XTensorType

from ppl_logp import compiler
from ppl_logp.from_pymc.batches import Rewriter
from ppl_logp.from_pymc.odes import solutions_in
from ppl_logp.graph.walk import data_of, frontier, ordered_nodes, roots_of


class DrawError(ValueError):
    """An expression holds a random draw that is not one of the model's variables."""


def as_kind_of(model_variable: Variable, tensor: TensorVariable) -> Variable:
    """`tensor`, with the named axes of a variable from `pymc.dims`."""
    has_dims = isinstance(model_variable.type, XTensorType)
    return xtensor_from_tensor(tensor, model_variable.type.dims) if has_dims else tensor


def generators_behind(graph: Variable) -> list[Variable]:
    return [x for x in roots_of([graph]) if isinstance(x.type, RandomType)]


def _contents(root: Variable) -> Any:
    value = data_of(root)
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else id(value)


def _without_dims(graphs: list[Variable]) -> list[TensorVariable]:
    graphs = [x.values if isinstance(x.type, XTensorType) else x for x in graphs]
    if not any(isinstance(x.type, XTensorType) for node in ordered_nodes(graphs) for x in node.outputs):
        return graphs
    copy = FunctionGraph(outputs=graphs, clone=True, copy_inputs=False, copy_orphans=False)
    for node in copy.toposort():
        if type(node.op) is ViewOp:  # It only holds a name, and has no lowering.
            copy.replace(node.outputs[0], node.inputs[0])
    return rewrite_graph(copy, include=("lower_xtensor",)).outputs


def _reads_only_a_shape(node: Apply) -> bool:
    """Of its first input."""
    return isinstance(node.op, Shape | Shape_i) or isinstance(getattr(node.op, "scalar_op", None), ps.Second)


class Graphs:
    """A graph goes through two forms. The *cut* one reads a stand-in for each free variable, and PyMC can
    still derive a density from it. The *native* one reads the variables of a `ppl.Model`, and draws nothing.
    """

    def __init__(self) -> None:
        #: Those of the stand-ins.
        self.shapes: dict[Variable, tuple[int, ...]] = {}
        self._cut: dict[Variable, Variable] = {}
        self._native: dict[Variable, Variable] = {}
        self._drawn: set[Variable] = set()
        self._read: dict[Variable, Any] = {}
        self._rewrite = Rewriter()

    def is_current(self) -> bool:
        """Whether each of the model's arrays still holds what was copied from it."""
        return all(_contents(root) == contents for root, contents in self._read.items())

    def stand_in_for(self, variable: Variable, value: TensorVariable | None = None) -> TensorVariable:
        """From now on, cut graphs read `value`, or a new input, in place of `variable`."""
        if value is None:
            value = TensorType(variable.type.dtype, variable.type.shape)(variable.name)
        self._cut[variable] = as_kind_of(variable, value)
        return value

    def cut(self, graphs: Sequence[Variable], definitions: Sequence[Variable] = ()) -> list[TensorVariable]:
        """`graphs`, and then the expressions that draw the variables in `definitions`."""
        nodes = list(dict.fromkeys(x.owner for x in definitions))
        sources = [*graphs, *(x for node in nodes for x in node.inputs)]
        for theirs, ours in solutions_in(sources, self._cut):
            [self._cut[theirs]] = self.cut([ours])
        for root in list(frontier(sources, self._cut.__contains__)):
            if root not in self._cut and isinstance(root, Constant | SharedVariable):
                self._cut[root] = self._copy(root)
        new = dict(zip(sources, self._rewrite(sources, self._cut), strict=True))
        copies = {node: self._rewrite.copy(node, [new[x] for x in node.inputs]) for node in nodes}
        draws = [copies[x.owner].outputs[x.index] for x in definitions]
        return _without_dims([new[x] for x in graphs] + draws)

    def _copy(self, root: Variable) -> Variable:
        if isinstance(root.type, RandomType) or not hasattr(root.type, "shape"):
            return root
        self._read[root] = _contents(root)
        value = data_of(root).copy()
        if not isinstance(value, np.ndarray):  # A sparse matrix.
            copy = root.type.make_constant(value, root.name)
        else:
            value.flags.writeable = False
            kind = TensorType(root.type.dtype, root.type.shape)
            if isinstance(root, Constant):
                copy = pt.TensorConstant(kind, value, root.name)
            else:
                copy = TensorSharedVariable(type=kind, value=value, strict=False, name=root.name)
        self._cut[copy] = copy
        return as_kind_of(root, copy)

    def shape(self, cut: Variable) -> tuple[int, ...]:
        """Found without drawing. A length that depends on values is None."""
        if None not in cut.type.shape:
            return cut.type.shape
        known = {x: self.shapes[x] for x in roots_of([cut]) if x in self.shapes}
        return compiler.infer_shapes([cut], known | dict.fromkeys(generators_behind(cut), ()))[0]

    def bind(self, stand_in: Variable, variable: Variable) -> None:
        self._native[stand_in] = variable

    def native(self, cut: Variable, label: str) -> TensorVariable:
        """The native form of a cut graph, all of whose stand-ins must be bound."""
        new, drawn = self._native, self._drawn
        for node in ordered_nodes([cut], new):
            values = node.inputs[_reads_only_a_shape(node) :]
            if any(x in drawn or isinstance(x.type, RandomType) for x in values):
                drawn.update(node.outputs)
                continue
            if node.inputs and (first := node.inputs[0]) in drawn:
                new[first] = pt.zeros(self.shape(first), first.dtype)
            if (plain := self._plain(node)) is None:
                self._rewrite(node.outputs, new)
            else:
                new[node.outputs[0]], plain.name = plain, node.outputs[0].name
        if cut in drawn:
            raise DrawError(
                f"{label} draws random numbers that are not a variable of the model, "
                "as a variable of another model does"
            )
        return new.get(cut, cut)

    def _plain(self, node: Apply) -> TensorVariable | None:
        """What the node stands for, if it is a failed check of parameters, or a name."""
        first, *rest = [self._native.get(x, x) for x in node.inputs] or [None]
        if getattr(node.op, "can_be_replaced_by_ninf", False):
            return pt.switch(pt.all(rest), first, -np.inf)
        return pt.identity(first) if type(node.op) is ViewOp and isinstance(first, TensorVariable) else None
