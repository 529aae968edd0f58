"""Reductions along axes, and the functions that are made of them."""

import functools
import itertools

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError
from ppl_logp.compiler.tensor.elementwise import apply, cast, f, select
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, Node, kind_of, placeholder
from ppl_logp.compiler.tensor.reductions import all_of, logsumexp, reduce, sum_of, total
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import stack
from ppl_logp.compiler.tensor.views import constant, data_of, full, move_axis, subscript

_NAMES = {"Add": "add", "Mul": "mul", "Maximum": "max", "Minimum": "min"}
_MAX_WRITTEN_OUT = 12
"""A running sum this short needs no loop of its own, so the work fuses with the loop over the other axes."""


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


def _cumulative(scope: Scope, node: Apply, x: Node) -> Node:
    """The running "add" or "mul" along an axis. Its gradient never divides, so zeros do no harm."""
    name, axis = node.op.mode, node.op.axis
    if not x.size:
        return x
    if (array := data_of(x)) is not None:
        with np.errstate(all="ignore"):
            return constant({"add": np.cumsum, "mul": np.cumprod}[name](array, axis))
    rows, combine = move_axis(x, axis, 0), functools.partial(apply, name)
    length, *shape = rows.shape
    if length <= _MAX_WRITTEN_OUT:
        result = stack(list(itertools.accumulate((subscript(rows, k) for k in range(length)), combine)))
    else:
        before, row = (placeholder(tuple(shape), x.kind) for _ in range(2))
        start, after = full(row.shape, int(name == "mul"), x.kind), combine(before, row)
        _, [result] = scan(length, [Carry(before, start, after)], [Rows(row, rows)], [after])
    return move_axis(result, 0, axis)


HANDLERS: dict[str, Handler] = {
    "CAReduce": _reduce,
    "CumOp": _cumulative,
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "LogSumExp": lambda scope, node, x: logsumexp(x, _axes(node, x)),
    "Peak": _peak,
    "StableSum": _stable_sum,
}
