"""PyTensor's scans as the IR's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.deferred import Cause, Padded, defer
from ppl_logp.compiler.lowering.scope import (
    Check,
    NeedsValuesError,
    Scope,
    UnsupportedError,
    static,
    static_int,
)
from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import BOOL, INT, Node, placeholder
from ppl_logp.compiler.tensor.reductions import all_of
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import (
    constant,
    full,
    is_data,
    number_of,
    subscript,
)

_STOPS = "it stops at a condition, and its steps go to an Op that needs their number"
_MAX_PADDED = 2**21
"""A scan that may stop early clears room for all its steps. Past this many numbers, Python is as quick."""
_MOST_GROUPS = 256
"""Each group of a ragged scan's steps has code of its own."""


def repeat_with_checks(
    outer: list[Check],
    checks: Sequence[Check],
    steps: int,
    carries: Sequence[Carry],
    sequences: Sequence[Rows],
    outputs: Sequence[Any],
    gate: Node | None = None,
) -> tuple[list[Node], list[Node]]:
    """A scan whose body makes `checks`. They join the `outer` ones, as checks of every step."""
    if not all(isinstance(x, Node) for x in (*outputs, *(carry.update for carry in carries))):
        raise UnsupportedError("its body gives something other than an array of fixed shape")
    finals, stacked = scan(steps, carries, sequences, [*outputs, *(~x.passed for x in checks)], gate=gate)
    for check, failures in zip(checks, stacked[len(outputs) :], strict=True):
        if number_of(passed := all_of(~failures)) is None:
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


def lower_scan(scope: Scope, node: Apply, length: Node, *args: Any) -> list[Any]:
    steps, info, sequences = static_int(length), node.op.info, args[: node.op.info.n_seqs]
    if not all(isinstance(x, Node) for x in sequences):
        raise UnsupportedError("it carries something other than an array")
    rows, checks = [placeholder(x.shape[1:], x.kind) for x in sequences], len(scope.checks)
    if steps > 0 and not (info.tap_array or info.n_untraced_sit_sot or info.as_while):
        with suppress(_TooRaggedError):
            return _ragged(scope, node, steps, rows, args, _MOST_GROUPS)
    del scope.checks[checks:]
    return _loop(scope, node, steps, rows, args)


class _TooRaggedError(Exception):
    pass


def _ragged(
    scope: Scope, node: Apply, steps: int, rows: list[Node], args: Sequence[Any], most: int
) -> list[Any]:
    """Independent steps. Where rows of data decide a shape, the steps that agree on them share a loop."""
    sequences = dict(zip(rows, args, strict=False))
    offered = {row for row, x in sequences.items() if is_data(x) and not is_data(row)}
    scope.lowering.data_rows |= offered
    try:
        return _loop(scope, node, steps, rows, args)
    except NeedsValuesError as needed:
        if not (decisive := [row for row in rows if row in needed.inputs & offered]):
            raise
    finally:
        scope.lowering.data_rows -= offered
    keys = np.hstack([static(sequences[row])[:steps].reshape(steps, -1) for row in decisive])
    _, groups = np.unique(keys, axis=0, return_inverse=True)
    if (count := int(groups.max()) + 1) > most:
        raise _TooRaggedError
    results, n_outputs = [], node.op.info.n_nit_sot
    for members in (np.flatnonzero(groups == group) for group in range(count)):
        own = [subscript(sequences[row], int(members[0])) if row in decisive else row for row in rows]
        inputs = [take(x, constant(members)) for x in args[: len(rows)]]
        inputs += [*[constant(len(members))] * n_outputs, *args[len(rows) + n_outputs :]]
        results.append(_ragged(scope, node, len(members), own, inputs, most // count))
    if len({tuple(x.shape[1:] for x in each) for each in results}) > 1:
        raise ValueError("the steps of a scan give results of different shapes")
    places = constant(np.argsort(np.argsort(groups.ravel(), kind="stable")))
    pairs = zip(zip(*results, strict=True), args[len(rows) :], strict=False)
    return [_in_buffer(take(concatenate(parts), places), static_int(total)) for parts, total in pairs]


def _in_buffer(stacked: Node, total: int) -> Node:
    if total < stacked.shape[0]:
        raise UnsupportedError("it keeps only some of its steps")
    return concatenate([stacked, full((total - stacked.shape[0], *stacked.shape[1:]), 0, stacked.kind)])


def _loop(scope: Scope, node: Apply, steps: int, each_row: list[Node], args: Sequence[Any]) -> list[Any]:
    """`each_row` is what the body reads of each sequence: a placeholder, or the data that all steps share."""
    op, info, remaining = node.op, node.op.info, iter(args)
    if info.as_while and (info.n_mit_mot or all(isinstance(x, Node) and is_data(x) for x in args)):
        raise UnsupportedError(_STOPS)
    counts = (info.n_seqs, len(info.tap_array), info.n_untraced_sit_sot, info.n_nit_sot)
    sequences, buffers, initial, lengths = ([next(remaining) for _ in range(count)] for count in counts)
    if not all(isinstance(x, Node) for x in (*buffers, *initial)):
        raise UnsupportedError("it carries something other than an array")
    if steps < 0 or any(x.shape[0] < steps for x in sequences):
        raise ValueError(f"a scan cannot take {steps} steps along lengths {[x.shape[0] for x in sequences]}")
    writes = [*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot)]
    traces = [_Trace(*each, steps) for each in zip(buffers, info.tap_array, writes, strict=True)]
    rows = [Rows(row, subscript(x, slice(steps))) for row, x in zip(each_row, sequences, strict=True)]
    rows = [each for each in rows if not is_data(each.row)]
    states = [placeholder(x.shape, x.kind) for x in initial]
    taps = [trace.window[tap - trace.low] for trace in traces for tap in trace.reads]

    checks: list[Check] = []
    inputs = [*each_row, *taps, *states, *remaining]
    results = iter(scope.inner(op.inner_inputs, inputs, op.inner_outputs, checks))
    stepped = [trace.step([next(results) for _ in trace.writes]) for trace in traces]
    collected = [next(results) for _ in lengths]
    carries = [carry for own, _ in stepped for carry in own] + list(map(Carry, states, initial, results))
    if any(getattr(carry.update, "shape", None) != carry.state.shape for carry in carries):
        raise UnsupportedError("its state changes shape")

    rows += [trace.entering for trace in traces]
    outputs = [settled for _, settled in stepped] + collected
    gate = None
    if info.as_while:
        if steps * sum(getattr(x, "size", 0) for x in outputs) > _MAX_PADDED:
            raise UnsupportedError(f"it stops at a condition, and room for {steps:,} steps is too much")
        if not isinstance(stops := next(results), Node):
            raise UnsupportedError(_STOPS)
        gate, count = placeholder((), BOOL), placeholder((), INT)
        carries += [Carry(gate, constant(True), ~cast(stops, BOOL)), Carry(count, constant(0), count + 1)]
    finals, stacked = repeat_with_checks(scope.checks, checks, steps, carries, rows, outputs, gate)
    last = iter(finals)
    wholes = [t.whole([next(last) for _ in range(t.width)], s) for t, s in zip(traces, stacked, strict=False)]
    wholes += map(_in_buffer, stacked[len(traces) :], map(static_int, lengths))
    if gate is None:
        return [*wholes, *last]
    *ends, _, taken = last
    pairs = zip(defer(node, [constant(steps), *args], Cause(node, _STOPS)), wholes, strict=False)
    return [*(value.with_padded(Padded(x, taken + (x.shape[0] - steps))) for value, x in pairs), *ends]
