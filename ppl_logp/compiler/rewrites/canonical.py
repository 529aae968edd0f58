"""Rules that turn many spellings into one."""

import functools

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.special import softmax
from pytensor.tensor.type import TensorType

from ppl_logp.compiler.rewrites.build import broadcast, call, fold, shuffle
from ppl_logp.compiler.rewrites.graph import Graph, copy_graph
from ppl_logp.compiler.rewrites.match import (
    PRODUCTS,
    SUMS,
    argument_of,
    beside,
    find,
    is_float,
    name_of,
    negated,
    number_of,
    reduced_axes,
    uncopied,
)
from ppl_logp.compiler.rewrites.rule import rule
from ppl_logp.graph.dtypes import wide_dtype
from ppl_logp.ops import special
from ppl_logp.ops.variadic import VariadicProduct, VariadicSum

BINARY = ("Add", "Mul", "Maximum", "Minimum", "AND", "OR", "XOR")
"""Binary Ops that PyTensor applies to any number of inputs."""

_VARIADIC = {"Add": VariadicSum(), "Mul": VariadicProduct()}
_NATIVE = {"XLogY": special.xlogy, "XLog1PY": special.xlog1py, "LogAddExp": special.logaddexp}


@rule(*BINARY, valid="Always: the inputs are combined in the same order.")
def declared_arity(graph: Graph, node: Apply) -> Variable | None:
    """A binary Op on more than two inputs becomes a variadic Op, or a chain of binary ones."""
    if len(node.inputs) == 2:
        return None
    dtype, name = wide_dtype(node.outputs[0].type.dtype), name_of(node)
    if name in _VARIADIC and dtype != "bool":
        return broadcast(_VARIADIC[name], node.inputs, dtype)
    return functools.reduce(lambda a, b: broadcast(node.op, [a, b], dtype), node.inputs)


def _flatten(graph: Graph, node: Apply, names: tuple[str, str]) -> Variable | None:
    def is_link(x: Variable, reader: Apply) -> bool:
        is_private = name_of(x.owner) in names and graph.sole_reader(x) is reader
        # A named link is kept for the sake of error messages.
        return is_private and is_float(x) and x.name is None and reader.inputs.count(x) == 1

    if not is_float(node.outputs[0]):
        return None
    link, tail = node, []
    while True:
        first, *rest = link.inputs
        if not is_link(first, link):
            if not (rest and is_link(rest[0], link)):
                break
            first, rest[0] = rest[0], first  # Only the first two operands commute without new rounding.
        tail.extend(reversed(rest))
        link = first.owner
    if link is node:
        return None
    return broadcast(_VARIADIC[names[0]], [*link.inputs, *reversed(tail)], "float64")


_SAME_ORDER = "For floats, where nothing else reads the inner result. The rounding is the same, bit for bit."


@rule(*SUMS, valid=_SAME_ORDER)
def flatten_sum(graph: Graph, node: Apply) -> Variable | None:
    """`(a + b) + c` becomes `VariadicSum(a, b, c)`."""
    return _flatten(graph, node, SUMS)


@rule(*PRODUCTS, valid=_SAME_ORDER)
def flatten_product(graph: Graph, node: Apply) -> Variable | None:
    """`(a * b) * c` becomes `VariadicProduct(a, b, c)`."""
    return _flatten(graph, node, PRODUCTS)


@rule("OpFromGraph", valid="Unless it has a gradient of its own.")
def inline_graph(graph: Graph, node: Apply) -> dict[Variable, Variable] | None:
    """An `OpFromGraph` becomes its body, which the other rules then see."""
    op = node.op
    if op.pullback_overrides is not None or any(type(x.type) is not TensorType for x in node.outputs):
        return None
    body = copy_graph(op.inner_outputs, dict(zip(op.inner_inputs, node.inputs, strict=True)))
    return dict(zip(node.outputs, body, strict=True))


@rule(*_NATIVE, valid="Always.")
def native_function(graph: Graph, node: Apply) -> Variable:
    """PyTensor's `xlogy`, `xlog1py` and `logaddexp`, which hold a graph for one rank, become elementwise."""
    ndim = node.outputs[0].type.ndim
    operands = [shuffle(x, [*[None] * (ndim - x.type.ndim), *range(x.type.ndim)]) for x in node.inputs]
    return fold(_NATIVE[type(node.op).__name__].scalar_op, operands)


def minus(x: Variable) -> Variable:
    """`-x`, without a double negation."""
    y = negated(x)
    return call(ps.neg, x) if y is None else y


def _same_exp(a: Variable, b: Variable) -> Variable | None:
    """`x`, if `a` and `b` are both `exp(x)`."""
    x, y = (uncopied(each).owner for each in (a, b))
    is_same = name_of(x) == name_of(y) == "Exp" and uncopied(x.inputs[0]) is uncopied(y.inputs[0])
    return x.inputs[0] if is_same else None


@rule("TrueDiv", "Reciprocal", valid="Always. Where `exp` would overflow, the result is the limit.")
def spelled_sigmoid(graph: Graph, node: Apply) -> Variable | None:
    """`1 / (1 + exp(-x))` and `exp(x) / (1 + exp(x))` become `sigmoid(x)`; likewise their multiples."""
    *numerator, denominator = node.inputs
    power = beside(denominator, SUMS, 1)
    if power is None or (x := argument_of(power, "Exp")) is None:
        return None
    is_product = numerator and name_of(numerator[0].owner) in PRODUCTS
    factors = numerator[0].owner.inputs if is_product else numerator
    same = next((k for k, c in enumerate(factors) if _same_exp(c, power) is not None), None)
    others = [c for k, c in enumerate(factors) if k != same and number_of(c) != 1]
    return fold(ps.mul, [*others, call(ps.sigmoid, minus(x) if same is None else x)])


@rule("TrueDiv", valid="Where the sum keeps its axes. If `exp` would overflow, the result is the limit.")
def spelled_softmax(graph: Graph, node: Apply) -> Variable | None:
    """`exp(x) / sum(exp(x))` becomes `softmax(x)`."""
    weights, total = node.inputs
    match = find(total, "Sum")
    if match is None or (x := _same_exp(weights, match.node.inputs[0])) is None or not is_float(x):
        return None
    axes = reduced_axes(match.node)
    layout: list[int | None] = [axis for axis in range(x.type.ndim) if axis not in axes]
    for move in reversed(match.moves):
        if name_of(move) == "DimShuffle":
            layout = [None if axis == "x" else layout[axis] for axis in move.op.new_order]
        elif name_of(move) != "Identity":
            return None
    if not axes or layout != [None if axis in axes else axis for axis in range(x.type.ndim)]:
        return None
    return softmax(x, axis=axes)


RULES = (
    inline_graph,
    native_function,
    declared_arity,
    flatten_sum,
    flatten_product,
    spelled_sigmoid,
    spelled_softmax,
)
