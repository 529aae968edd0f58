"""Ops that hold other graphs or other Ops: scans, batches, branches and assertions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.elementwise import common_shape
from ppl_logp.compiler.lowering.scope import Check, Handler, Scope, UnsupportedError, static_int
from ppl_logp.compiler.tensor.elementwise import cast, select
from ppl_logp.compiler.tensor.node import BOOL, Node, Shape, placeholder
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import all_of
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import broadcast_to, full, move_axis, number_of, subscript
from ppl_logp.graph.evaluation import is_from_a_library


def repeat_with_checks(
    outer: list[Check],
    checks: Sequence[Check],
    steps: int,
    carries: Sequence[Carry],
    sequences: Sequence[Rows],
    outputs: Sequence[Any],
) -> tuple[list[Node], list[Node]]:
    """A scan whose body makes `checks`. They join the `outer` ones, as checks of every step."""
    if not all(isinstance(x, Node) for x in (*outputs, *(carry.update for carry in carries))):
        raise UnsupportedError("its body gives something other than an array of fixed shape")
    finals, stacked = scan(steps, carries, sequences, [*outputs, *(check.passed for check in checks)])
    for check, flags in zip(checks, stacked[len(outputs) :], strict=True):
        if number_of(passed := all_of(flags)) is None:
            outer.append(Check(passed, check.error))
        elif not number_of(passed):
            raise check.error()
    return finals, stacked[: len(outputs)]


@dataclass
class _Trace:
    """An output that the body reads back. The rows within reach of the taps slide along it as carries."""

    buffer: Node
    reads: Sequence[int]
    writes: Sequence[int]
    steps: int

    def __post_init__(self) -> None:
        self.low = min(self.reads)
        self.width = max(*self.reads, *self.writes) - self.low
        if self.buffer.shape[0] < self.steps + self.width or min(self.writes) < self.low:
            raise UnsupportedError("it keeps only some of its steps")
        self.window = [placeholder(self.buffer.shape[1:], self.buffer.kind) for _ in range(self.width + 1)]
        beyond = subscript(self.buffer, slice(self.width, self.width + self.steps))
        self.entering = Rows(self.window[-1], beyond)
        self.only_appends = list(self.writes) == [self.low + self.width]

    def step(self, written: Sequence[Node]) -> tuple[list[Carry], Node]:
        """The carries, and the row that this step settles."""
        after = list(self.window)
        for tap, value in zip(self.writes, written, strict=True):
            if value.shape != after[0].shape:
                raise ValueError(f"a scan's state has shape {after[0].shape}, but a step gives {value.shape}")
            after[tap - self.low] = cast(value, self.buffer.kind)
        carries = [Carry(self.window[k], subscript(self.buffer, k), after[k + 1]) for k in range(self.width)]
        return carries, after[-1 if self.only_appends else 0]

    def whole(self, finals: Sequence[Node], settled: Node) -> Node:
        if self.only_appends:
            rest = full((self.buffer.shape[0] - self.width - self.steps, *settled.shape[1:]), 0, settled.kind)
            return concatenate([subscript(self.buffer, slice(self.width)), settled, rest])
        rest = subscript(self.buffer, slice(self.steps + self.width, None))
        return concatenate([settled, *(subscript(final, None) for final in finals), rest])


def _scan(scope: Scope, node: Apply, length: Node, *args: Any) -> list[Node]:
    op, info, remaining = node.op, node.op.info, iter(args)
    if info.as_while:
        raise UnsupportedError("it stops at a condition, so its length is not known")
    steps = static_int(length)
    counts = (info.n_seqs, len(info.tap_array), info.n_untraced_sit_sot, info.n_nit_sot)
    sequences, buffers, initial, lengths = ([next(remaining) for _ in range(count)] for count in counts)
    if not all(isinstance(x, Node) for x in (*sequences, *buffers, *initial)):
        raise UnsupportedError("it carries something other than an array")
    if steps < 0 or any(x.shape[0] < steps for x in sequences):
        raise ValueError(f"a scan cannot take {steps} steps along lengths {[x.shape[0] for x in sequences]}")
    writes = [*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot)]
    traces = [_Trace(*each, steps) for each in zip(buffers, info.tap_array, writes, strict=True)]
    rows = [Rows(placeholder(x.shape[1:], x.kind), subscript(x, slice(steps))) for x in sequences]
    states = [placeholder(x.shape, x.kind) for x in initial]
    taps = [trace.window[tap - trace.low] for trace in traces for tap in trace.reads]

    checks: list[Check] = []
    inputs = [*(each.row for each in rows), *taps, *states, *remaining]
    results = iter(scope.inner(op.inner_inputs, inputs, op.inner_outputs, checks))
    stepped = [trace.step([next(results) for _ in trace.writes]) for trace in traces]
    collected = [next(results) for _ in lengths]
    carries = [carry for own, _ in stepped for carry in own] + list(map(Carry, states, initial, results))
    if any(getattr(carry.update, "shape", None) != carry.state.shape for carry in carries):
        raise UnsupportedError("its state changes shape")

    rows += [trace.entering for trace in traces]
    outputs = [settled for _, settled in stepped] + collected
    finals, stacked = repeat_with_checks(scope.checks, checks, steps, carries, rows, outputs)
    last = iter(finals)
    wholes = [t.whole([next(last) for _ in range(t.width)], s) for t, s in zip(traces, stacked, strict=False)]
    for each, total in zip(stacked[len(traces) :], map(static_int, lengths), strict=True):
        if total < steps:
            raise UnsupportedError("it keeps only some of its steps")
        wholes.append(concatenate([each, full((total - steps, *each.shape[1:]), 0, each.kind)]))
    return [*wholes, *last]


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
    "Scan": _scan,
    "Blockwise": _blockwise,
    "OpFromGraph": _op_from_graph,
    "IfElse": _if_else,
    "LazyIfElse": _if_else,
    "CheckAndRaise": _check_and_raise,
}
