"""Reading PyTensor's nodes: what they mean, in whichever way they were spelt."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import Elemwise

from ppl_logp.distributions.derived.algebra.graphs import RandomGraph
from ppl_logp.distributions.derived.algebra.maps import FUNCTIONS
from ppl_logp.distributions.derived.algebra.numbers import folded, is_known
from ppl_logp.graph.walk import op_name, substitute

#: They give their first input back, unless they broadcast it.
PASSING = ("SpecifyShape", "CheckAndRaise", "Assert", "Alloc")


def canonical(expression: Variable, graph: RandomGraph) -> Variable:
    (expression,) = graph.without_shape_reads([expression])
    new: dict[Variable, Variable] = {}
    for node in graph.random_nodes([expression]):
        output, (current,) = node.outputs[0], substitute(node.outputs[:1], new)
        is_simple = isinstance(node.op, Elemwise) or (op_name(node) == "IfElse" and len(node.outputs) == 1)
        if is_simple and (simpler := _respelled(current.owner, graph)) is not None:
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
    if name == "IfElse":
        return pt.switch(pt.neq(inputs[0], 0), *inputs[1:])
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


def rows_and_matrix(output: Variable, graph: RandomGraph) -> tuple[Variable, Variable] | None:
    """x and M, if `output` is x @ M for random vectors x and one matrix that is not random."""
    is_squeezed = getattr(output.owner.op, "is_squeeze", False) and output.ndim == 1
    node = output.owner.inputs[0].owner if is_squeezed else output.owner
    if node is None or op_name(node) != "Dot" or sum(bool(graph.sources(x)) for x in node.inputs) != 1:
        return None
    is_left = bool(graph.sources(node.inputs[0]))
    x, matrix = node.inputs if is_left else node.inputs[::-1]
    # PyTensor gives a vector, and a matrix among batches, further axes of length 1.
    if is_squeezed and getattr(x.owner and x.owner.op, "is_expand_dims", False):
        x = x.owner.inputs[0]
    if getattr(matrix.owner and matrix.owner.op, "is_left_expand_dims", False):
        matrix = matrix.owner.inputs[0]
    if matrix.ndim != 2 or x.ndim != output.ndim or not (is_left or x.ndim == 1):
        return None
    return x, matrix if is_left else matrix.T


def inverse_of(node: Apply, place: int) -> Callable[[TensorVariable], TensorVariable] | None:
    """What gives the input at `place` from the result, if the node is a bijection of it."""
    name, x = op_name(node), node.inputs[place]
    if name in (*PASSING, "Identity") or (name == "Cast" and node.outputs[0].dtype == "float64"):
        return lambda y: y
    if name == "DimShuffle":
        order = node.op.new_order
        return lambda y: y.dimshuffle([order.index(axis) if axis in order else "x" for axis in range(x.ndim)])
    if name in FUNCTIONS and name not in ("Cosh", "Cos"):
        return FUNCTIONS[name].inverse
    other = node.inputs[1 - place] if len(node.inputs) == 2 and isinstance(node.op, Elemwise) else None
    return {
        "Neg": lambda y: -y,
        "Add": lambda y: y - other,
        "Mul": lambda y: y / other,
        "Sub": lambda y: other - y if place else y + other,
        "TrueDiv": lambda y: other / y if place else y * other,
    }.get(name if isinstance(node.op, Elemwise) else "")
