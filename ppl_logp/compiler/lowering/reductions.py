"""Reductions along axes, and the functions that are made of them."""

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, Node, kind_of
from ppl_logp.compiler.tensor.reductions import all_of, logsumexp, reduce, sum_of, total
from ppl_logp.compiler.tensor.running import running

_NAMES = {"Add": "add", "Mul": "mul", "Maximum": "max", "Minimum": "min"}


def _axes(node: Apply, x: Node) -> tuple[int, ...]:
    axis = node.op.axis if x.ndim else None  # As NumPy does, PyTensor lets a number have a last axis.
    return tuple(range(x.ndim)) if axis is None else (axis,) if isinstance(axis, int) else tuple(axis)


def _reduce(scope: Scope, node: Apply, x: Node) -> Node:
    name, axes, kind = type(node.op.scalar_op).__name__, _axes(node, x), node.outputs[0].type.dtype
    if name in _NAMES:
        return reduce(_NAMES[name], cast(x, FLOAT) if kind_of(kind) == FLOAT else x, axes)
    if name == "AND" and kind == "bool":
        return all_of(x, axes)
    if name == "OR" and kind == "bool":
        return ~all_of(~cast(x, BOOL), axes)
    if name == "MulWithoutZeros":
        is_zero = f.eq(x, 0)
        return select(all_of(is_zero, axes), 0, reduce("mul", select(is_zero, 1, x), axes))
    raise UnsupportedError("it has no native form")


def _peak(scope: Scope, node: Apply, x: Node) -> Node:
    return reduce("max", x, node.op.axis) if x.size else sum_of(x, node.op.axis) - np.inf


def _shifted(x: Node, axes: tuple[int, ...]) -> Node:
    return x - f.stop_gradient(reduce("max", x, axes, keepdims=True)) if x.size else x


def _softmax(scope: Scope, node: Apply, x: Node) -> Node:
    axes = _axes(node, x)
    weights = f.exp(_shifted(x, axes))
    return weights / sum_of(weights, axes, keepdims=True)


def _log_softmax(scope: Scope, node: Apply, x: Node) -> Node:
    axes = _axes(node, x)
    shifted = _shifted(x, axes)
    return shifted - f.log(sum_of(f.exp(shifted), axes, keepdims=True))


def _stable_sum(scope: Scope, node: Apply, *factors: Node) -> Node:
    return total([sum_of(cast(factor, FLOAT), compensated=True) for factor in factors])


HANDLERS: dict[str, Handler] = {
    "CAReduce": _reduce,
    "CumOp": lambda scope, node, x: running(node.op.mode, x, node.op.axis),
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "LogSumExp": lambda scope, node, x: logsumexp(x, _axes(node, x)),
    "Peak": _peak,
    "StableSum": _stable_sum,
}
