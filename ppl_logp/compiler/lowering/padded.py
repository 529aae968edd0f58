"""Ops on the steps of a scan that stops at a condition, whose number only the running code knows."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering import elementwise
from ppl_logp.compiler.lowering.deferred import Deferred, Padded
from ppl_logp.compiler.lowering.indexing import key_entries, map_bounds
from ppl_logp.compiler.lowering.scope import Scope, UnsupportedError, static_int
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node
from ppl_logp.compiler.tensor.shaping import stack
from ppl_logp.compiler.tensor.views import constant, subscript

Value: TypeAlias = Node | Padded
_NEUTRAL = {"Add": 0, "Mul": 1, "AND": 1, "OR": 0, "Maximum": -math.inf, "Minimum": math.inf}


def lower_padded(scope: Scope, node: Apply, args: Sequence[Any]) -> Value | None:
    """The result of an Op on padded arrays, or None if it has to run in Python."""
    values = [x.padded if isinstance(x, Deferred) else x for x in args]
    rules = (_RULES[kind.__name__] for kind in type(node.op).__mro__ if kind.__name__ in _RULES)
    if len(node.outputs) > 1 or not all(isinstance(x, Node | Padded) for x in values):
        return None
    try:
        return next((rule(scope, node, *values) for rule in rules), None)
    except UnsupportedError:
        return None


def _lowered(scope: Scope, node: Apply, *args: Value) -> Node:
    handler = scope.lowering.handler(node.op)
    if handler is None or not all(isinstance(x, Node) for x in args):
        raise UnsupportedError
    result = handler(scope, node, *args)
    return result[0] if isinstance(result, list) else result


def _filled(x: Padded, filling: Node) -> Node:
    positions = np.arange(x.rows.shape[0]).reshape(-1, *[1] * (x.rows.ndim - 1))
    return select(constant(positions) < x.length, x.rows, filling)


def _lengths(x: Padded) -> list[Node]:
    return [x.length, *(constant(n, INT) for n in x.rows.shape[1:])]


def _elementwise(scope: Scope, node: Apply, *args: Value) -> Value:
    """The first row stands in for the padding, which may be outside the function's domain."""
    sized = {
        k: x if isinstance(x, Padded) else Padded(x, constant(x.shape[0], INT))
        for k, (x, variable) in enumerate(zip(args, node.inputs, strict=True))
        if isinstance(x, Padded) or (variable.ndim == node.outputs[0].ndim and variable.type.shape[0] != 1)
    }
    if len({x.rows.ndim for x in sized.values()}) > 1:
        raise UnsupportedError
    first, *others = sized.values()
    if not (room := min(x.rows.shape[0] for x in sized.values())):
        raise UnsupportedError
    for other in others:
        scope.require(f.eq(first.length, other.length), node, ValueError, "two operands differ in length")
    operands = dict(enumerate(args))
    for k, x in sized.items():
        operands[k] = subscript(_filled(x, f.stop_gradient(subscript(x.rows, 0))), slice(room))
    result = _lowered(scope, node, *operands.values())
    return Padded(result, first.length) if all(isinstance(args[k], Padded) for k in sized) else result


def _subtensor(scope: Scope, node: Apply, x: Padded, *indices: Node) -> Value:
    [entry, *_] = key_entries(node, indices, x.rows.shape) or [slice(None)]
    if isinstance(entry, Node):
        inside = (entry >= -x.length) & (entry < x.length)
        scope.require(inside, node, IndexError, "an index is past the steps that a scan took")
        positions = list(indices)
        positions[node.op.idx_list[0]] = select(inside, select(entry < 0, entry + x.length, entry), 0)
        return _lowered(scope, node, x.rows, *positions)
    entry = map_bounds(entry, static_int)
    if entry.step not in (None, 1) or (start := entry.start or 0) < 0:
        raise UnsupportedError
    stop = x.length
    if entry.stop is not None:
        stop = stop + entry.stop if entry.stop < 0 else f.min(stop, entry.stop)
    return Padded(_lowered(scope, node, x.rows, *indices), f.max(stop - start, 0))


def _reduce(scope: Scope, node: Apply, x: Padded) -> Value:
    if node.op.axis is not None and 0 not in node.op.axis:
        return Padded(_lowered(scope, node, x.rows), x.length)
    neutral = _NEUTRAL.get(type(node.op.scalar_op).__name__)
    if neutral is None or (math.isinf(neutral) and x.rows.kind != FLOAT):
        raise UnsupportedError
    if math.isinf(neutral):
        scope.require(x.length > 0, node, ValueError, "an empty array has no greatest or least element")
    return _lowered(scope, node, _filled(x, cast(constant(neutral), x.rows.kind)))


def _shuffle(scope: Scope, node: Apply, x: Padded) -> Value:
    if list(node.op.new_order[:1]) != [0]:
        raise UnsupportedError
    return Padded(_lowered(scope, node, x.rows), x.length)


_RULES: dict[str, Callable[..., Value]] = dict.fromkeys(elementwise.HANDLERS, _elementwise)
_RULES |= {
    "Subtensor": _subtensor,
    "CAReduce": _reduce,
    "DimShuffle": _shuffle,
    "ViewOp": lambda scope, node, x: x,
    "Shape": lambda scope, node, x: stack(_lengths(x)),
    "Shape_i": lambda scope, node, x: _lengths(x)[node.op.i],
}
