"""Ops with no native form. PyTensor evaluates each, and native code takes over as soon as it can."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.exceptions import ShapeError

from ppl_logp.compiler.lowering.callbacks import Evaluation, Fallback
from ppl_logp.compiler.lowering.deferred import Cause, Deferred, OpenShape, defer
from ppl_logp.compiler.lowering.padded import lower_padded
from ppl_logp.compiler.lowering.scope import Scope, UnsupportedError, is_real
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import FLOAT, INT, Input, Node, placeholder, postorder
from ppl_logp.compiler.tensor.routine import call
from ppl_logp.compiler.tensor.views import constant, number_of

_SHAPED_BY_VALUES = ("Nonzero", "Unique")
# One for each common domain: probabilities, either sign, negative, and above 1.
_TRIAL_RANGES = ((0.1, 0.9), (-1.0, 1.0), (-2.0, -0.1), (1.0, 3.0))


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
    if follows and (native := lower_padded(scope, node, args)) is not None:
        return [native if isinstance(native, Node) else values[0].with_padded(native)]
    shapes = _output_shapes(scope, node, args, values)
    return _materialised([replace(x, shape=shape) for x, shape in zip(values, shapes, strict=True)])


def _summed(scope: Scope, value: Deferred) -> Any:
    """One factor's sum, so that the other factors need not pass through Python."""
    return scope.inner([value.variable], [value], [value.variable.sum()])[0]


def _materialised(values: Sequence[Deferred]) -> list[Any]:
    ready = [value for value in values if is_real(value.variable) and None not in value.shape]
    if not ready:
        return list(values)
    routine = Fallback(ready)
    nodes = dict(zip(ready, call(routine, *routine.evaluation.nodes), strict=True))
    return [nodes.get(value, value) for value in values]


def _output_shapes(
    scope: Scope, node: Apply, args: Sequence[Any], values: Sequence[Deferred]
) -> list[OpenShape]:
    """From the outputs' types, then from the Op's `infer_shape`, and last from a few trial runs."""
    shapes = [value.shape for value in values]
    if not any(None in shape for shape in shapes) or type(node.op).__name__ in _SHAPED_BY_VALUES:
        return shapes
    given = [getattr(arg, "shape", None) for arg in args]
    try:
        found = _inferred(scope, node, args, given)
    except ShapeError:
        return shapes
    except Exception:  # As in PyTensor, infer_shape is optional, so its failure is no fault of the model.
        if any(shape and None in shape for shape in given) or scope.lowering.handler(node.op):
            return shapes
        found = _tried(values)
    return [
        tuple(n if m is None else m for m, n in zip(declared, own, strict=True)) if own else declared
        for declared, own in zip(shapes, found, strict=True)
    ]


def _refuse(scope: Scope, node: Apply, args: list[Any], reason: Exception) -> NoReturn:
    raise ShapeError


def _inferred(scope: Scope, node: Apply, args: Sequence[Any], given: Sequence[Any]) -> list[OpenShape]:
    if type(node.op).__name__ == "Elemwise":
        # Only an axis that is declared to have length 1 stretches, so any other gives the result's length.
        known = [zip(own, x.type.shape, strict=True) for own, x in zip(given, node.inputs, strict=True)]
        axes = [[n for n, declared in axis if declared != 1] for axis in zip(*known, strict=True)]
        return [tuple(next((n for n in axis if n is not None), None) for axis in axes)] * len(node.outputs)
    bindings: dict[Variable, Any] = dict(zip(node.inputs, args, strict=True))
    for x in (*node.inputs, *node.outputs):
        if isinstance(bindings.get(x), Deferred) or x not in bindings:
            bindings[x] = Deferred(x, ())

    def symbol(length: int | None) -> Variable:
        bindings[variable := pt.lscalar()] = placeholder((), INT) if length is None else constant(length, INT)
        return variable

    symbolic = [
        tuple(map(symbol, shape)) if hasattr(x.type, "shape") else None
        for x, shape in zip(node.inputs, given, strict=True)
    ]
    # PyTensor 3.0 passes a function graph too.
    takes_graph = "fgraph" in inspect.signature(node.op.infer_shape).parameters
    results = node.op.infer_shape(*[None] * takes_graph, node, symbolic)
    lowering = replace(
        scope.lowering, fall_back=_refuse, specialisable=frozenset(), data_rows=frozenset(), origins={}
    )
    inner = Scope(lowering, bindings, [])

    def length(n: Any) -> int | None:
        try:
            return number_of(inner.value(n)) if isinstance(n, Variable) else int(n)
        except ShapeError:
            return None

    return [tuple(map(length, () if shape is None else shape)) for shape in results]


def _tried(values: Sequence[Deferred]) -> list[OpenShape]:
    """The lengths on which all trials agree. The running code checks them at every call."""
    evaluation, rng = Evaluation(values), np.random.default_rng(0)
    inputs = [node for node in postorder(evaluation.nodes) if isinstance(node.op, Input)]
    seen = []
    points = [{x: _random_value(x, rng, *span) for x in inputs} for span in _TRIAL_RANGES]
    for point in [{x: _harmless_value(x) for x in inputs}, *points]:
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                results = evaluation(*map(np.array, interpret(evaluation.nodes, point)))
        except Exception:  # The point was outside the Op's domain. A true fault will show when the code runs.
            continue
        seen.append([getattr(result, "shape", ()) for result in results])
    if not seen:
        return [()] * len(values)
    return [
        tuple(lengths[0] if len(set(lengths)) == 1 else None for lengths in zip(*shapes, strict=True))
        for shapes in zip(*seen, strict=True)
    ]


def _harmless_value(node: Node) -> np.ndarray:
    """Meets the usual constraints: a square matrix is the identity, and a row is a rising simplex."""
    if node.kind != FLOAT or not node.shape:
        return np.full(node.shape, 0.5 if node.kind == FLOAT else 0)
    if node.shape[-2:] == node.shape[-1:] * 2:
        return np.broadcast_to(np.eye(node.shape[-1]), node.shape)
    rising = np.arange(1.0, node.shape[-1] + 1)
    return np.broadcast_to(rising / rising.sum(), node.shape)


def _random_value(node: Node, rng: np.random.Generator, low: float, high: float) -> np.ndarray:
    draws = np.asarray(rng.uniform(low, high, node.shape))
    return draws if node.kind == FLOAT else np.abs(draws).round()
