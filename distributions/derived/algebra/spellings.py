"""One spelling for what can be written in several ways, so that the rules need to know only that."""

from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import Elemwise

from ppl_logp.distributions.derived.algebra.graphs import RandomGraph, op_name
from ppl_logp.distributions.derived.algebra.numbers import folded, is_known
from ppl_logp.graph.walk import substitute


def canonical(expression: Variable, graph: RandomGraph) -> Variable:
    (expression,) = graph.without_shape_reads([expression])
    new: dict[Variable, Variable] = {}
    for node in graph.random_nodes([expression]):
        output, (current,) = node.outputs[0], substitute(node.outputs[:1], new)
        if isinstance(node.op, Elemwise) and (simpler := _respelled(current.owner, graph)) is not None:
            new[output] = output.type.filter_variable(simpler.astype(output.dtype))
    return substitute([expression], new)[0]


def _arguments(x: Variable, name: str) -> list[Variable]:
    """Those of the function that made `x`, if it has this name."""
    return (
        list(x.owner.inputs)
        if x.owner and isinstance(x.owner.op, Elemwise) and op_name(x.owner) == name
        else []
    )


def _is_complement(x: Variable, p: Variable) -> bool:
    return _arguments(x, "Sub")[1:] == [p] and is_known(x.owner.inputs[0], np.equal, 1)


def _respelled(node: Apply, graph: RandomGraph) -> Variable | None:
    name, inputs = op_name(node), node.inputs
    if name in ("Add", "Mul") and len(inputs) > 2:
        return reduce(node.op, sorted(inputs, key=lambda x: bool(graph.sources(x))))
    if name in ("Add", "Mul") and inputs[0] is inputs[1]:
        return 2 * inputs[0] if name == "Add" else pt.square(inputs[0])
    if name == "Switch" and graph.sources(inputs[0]) and inputs[0].dtype != "bool":
        return pt.switch(pt.neq(inputs[0], 0), *inputs[1:])
    if name == "Cast" and node.outputs[0].dtype == "bool":
        return pt.neq(inputs[0], 0)
    return None


def logit_argument(node: Apply) -> Variable | None:
    """p, if the node gives its log odds, which is one function of p though it reads p twice."""
    name, inputs = op_name(node), node.inputs
    if name == "Log" and (ratio := _arguments(inputs[0], "TrueDiv")) and _is_complement(ratio[1], ratio[0]):
        return ratio[0]
    if name == "Sub" and (p := _arguments(inputs[0], "Log")):
        is_logit = any(_arguments(x, "Neg") == p for x in _arguments(inputs[1], "Log1p"))
        if is_logit or any(_is_complement(x, p[0]) for x in _arguments(inputs[1], "Log")):
            return p[0]
    return None


def join_parts(node: Apply) -> tuple[list[Variable], int]:
    """What a stack or a concatenation joins, and its axis, counted from the end."""
    if isinstance(node.op, MakeVector):
        return [x[None] for x in node.inputs], -1
    # PyTensor 3.0 has the axis among the inputs.
    axis, *parts = [node.op.axis, *node.inputs] if hasattr(node.op, "axis") else node.inputs
    return parts, int(folded(axis)) % parts[0].ndim - parts[0].ndim
