"""Ops with no native form. PyTensor evaluates each, and native code takes over as soon as it can."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.callbacks import Fallback
from ppl_logp.compiler.lowering.deferred import Cause, Deferred, defer
from ppl_logp.compiler.lowering.open_shapes import output_shapes
from ppl_logp.compiler.lowering.scope import Scope, UnsupportedError, is_real
from ppl_logp.compiler.tensor.node import INT, Shape
from ppl_logp.compiler.tensor.routine import call
from ppl_logp.compiler.tensor.views import constant

__all__ = ["fall_back"]


def fall_back(scope: Scope, node: Apply, args: list[Any], reason: UnsupportedError) -> list[Any]:
    """Nodes for the outputs that are real arrays of a known shape. The others stay deferred."""
    name = type(node.op).__name__
    follows = any(isinstance(arg, Deferred) for arg in args) and scope.lowering.handler(node.op) is not None
    if follows and name in ("Shape", "Shape_i"):
        lengths = args[0].shape if name == "Shape" else args[0].shape[node.op.i]
        if lengths is not None and (name == "Shape_i" or None not in lengths):
            return [constant(lengths, INT)]
    if follows and name == "StableSum":
        return scope.lower(node, [_summed(scope, x) if isinstance(x, Deferred) else x for x in args])
    values = defer(node, args, None if follows else Cause(node, str(reason)))
    shapes = output_shapes(scope, node, args, values)
    return _materialised([replace(x, shape=shape) for x, shape in zip(values, shapes, strict=True)])


def _summed(scope: Scope, value: Deferred) -> Any:
    """One factor's sum, so that the other factors need not pass through Python."""
    return scope.inner([value.variable], [value], [value.variable.sum()])[0]


def _materialised(values: Sequence[Deferred]) -> list[Any]:
    ready = [value for value in values if is_real(value.variable) and None not in value.shape]
    if not ready:
        return list(values)
    routine = Fallback(ready, [cast(Shape, value.shape) for value in ready])
    nodes = dict(zip(ready, call(routine, *routine.evaluation.nodes), strict=True))
    return [nodes.get(value, value) for value in values]
