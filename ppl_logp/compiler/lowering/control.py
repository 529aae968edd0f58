"""Ops that hold other graphs or other Ops: batches, branches and assertions."""

import math
from typing import Any

from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.elementwise import common_shape
from ppl_logp.compiler.lowering.scans import lower_scan, repeat_with_checks
from ppl_logp.compiler.lowering.scope import Check, Handler, Scope, UnsupportedError
from ppl_logp.compiler.tensor.elementwise import cast, select
from ppl_logp.compiler.tensor.node import BOOL, Node, Shape, placeholder
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.scan import Rows
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import (
    broadcast_to,
    move_axis,
    number_of,
    subscript,
)
from ppl_logp.graph.evaluation import is_from_a_library


def _as_one(scope: Scope, node: Apply, batch: Shape, args: tuple[Node, ...]) -> Node | None:
    """A batch whose members share one matrix as one bigger product or solve, or None for any other."""
    op, ndim = node.op.core_op, len(batch)
    name = type(op).__name__
    if name not in ("Dot", "Solve", "SolveTriangular", "CholeskySolve") or not is_from_a_library(op):
        return None
    first, second = args
    if name == "Dot" and math.prod(second.shape[:ndim]) == 1:
        rows = reshape(first, (math.prod(first.shape[:-1]), first.shape[-1]))
        return reshape(matmul(rows, subscript(second, *[0] * ndim)), first.shape[:-1] + second.shape[-1:])
    if math.prod(first.shape[:ndim]) != 1:
        return None
    length, *others = move_axis(second, ndim, 0).shape
    columns = reshape(move_axis(second, ndim, 0), (length, math.prod(others)))
    # These handlers take a matrix on the right, whatever the Op declares.
    result = scope.lowering.handlers[name](scope, Apply(op, [], []), subscript(first, *[0] * ndim), columns)
    return move_axis(reshape(result, (result.shape[0], *others)), 0, ndim)


def _blockwise(scope: Scope, node: Apply, *args: Any) -> list[Node]:
    ndim = node.op.batch_ndim(node)
    if not ndim:
        return scope.lower(Apply(node.op.core_op, node.inputs, [x.clone() for x in node.outputs]), list(args))
    if not all(isinstance(arg, Node) for arg in args):
        raise UnsupportedError("an operand is not a dense array of real numbers")
    batch = common_shape(node, [arg.shape[:ndim] for arg in args])
    if (whole := _as_one(scope, node, batch, args)) is not None:
        return [whole]
    steps = math.prod(batch)
    members, sequences = [], []
    for arg in args:
        core = arg.shape[ndim:]
        if all(n == 1 for n in arg.shape[:ndim]):
            members.append(subscript(arg, *[0] * ndim))
        else:
            members.append(placeholder(core, arg.kind))
            sequences.append(Rows(members[-1], reshape(broadcast_to(arg, batch + core), (steps, *core))))
    variables = [x.type.clone(shape=x.type.shape[ndim:]).make_variable(x.name) for x in node.inputs]
    outputs = node.op.core_op.make_node(*variables).outputs
    for output, own in zip(outputs, node.outputs, strict=True):
        output.tag.trace = getattr(own.tag, "trace", [])
    checks: list[Check] = []
    results = scope.inner(variables, members, outputs, checks)
    if steps == 1 and all(isinstance(result, Node) for result in results):
        scope.checks += checks
        return [subscript(result, *[None] * ndim) for result in results]
    _, stacked = repeat_with_checks(scope.checks, checks, steps, [], sequences, results)
    return [reshape(result, batch + result.shape[1:]) for result in stacked]


def _op_from_graph(scope: Scope, node: Apply, *args: Any) -> list[Any]:
    op, before = node.op, scope.lowering.fallbacks
    has_own_gradient = op.pullback_overrides is not None
    # The gradients of PyTensor's own subclasses agree with their bodies. A user's need not.
    if has_own_gradient and (type(op).__name__ == "OpFromGraph" or not is_from_a_library(op)):
        raise UnsupportedError("it has a gradient of its own")
    results = scope.inner(op.inner_inputs, args, op.inner_outputs)
    if has_own_gradient and scope.lowering.fallbacks > before:
        raise UnsupportedError("it has no native form")
    return results


def _if_else(scope: Scope, node: Apply, condition: Node, *branches: Node) -> list[Node]:
    first, second = list(branches[: len(node.outputs)]), list(branches[len(node.outputs) :])
    if (flag := number_of(condition)) is not None:
        return first if flag else second
    if any(a.shape != b.shape for a, b in zip(first, second, strict=True)):
        raise UnsupportedError("its branches differ in shape")
    return [select(condition, a, b) for a, b in zip(first, second, strict=True)]


def _check_and_raise(scope: Scope, node: Apply, value: Any, *conditions: Node) -> Any:
    for condition in conditions:
        scope.require(cast(condition, BOOL), node, node.op.exc_type, node.op.msg)
    return value


HANDLERS: dict[str, Handler] = {
    "Scan": lower_scan,
    "Blockwise": _blockwise,
    "OpFromGraph": _op_from_graph,
    "IfElse": _if_else,
    "LazyIfElse": _if_else,
    "CheckAndRaise": _check_and_raise,
}
