"""A scan of draws: each step has the law of the step's result, given the values before it."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.derived.algebra import laws
from ppl_logp.distributions.derived.algebra.arrays import at_value, spread, without
from ppl_logp.distributions.derived.algebra.graphs import RandomGraph, Underivable, body_of
from ppl_logp.distributions.derived.algebra.joint import Joint
from ppl_logp.distributions.derived.algebra.numbers import tensor
from ppl_logp.distributions.derived.algebra.pieces import Law
from ppl_logp.distributions.derived.algebra.simulation import check_scan
from ppl_logp.distributions.shapes import Shape, static_shape
from ppl_logp.graph.walk import among, substitute

#: The variables that a variable's value tells, with what it tells of each.
Recover = Callable[[Variable, TensorVariable], dict[Variable, Variable]]


class _State:
    """A recurrent output: its first values, what the step reads of it, and what the step makes of it."""

    def __init__(
        self, buffer: Variable, taps: Sequence[int], reads: list[Variable], update: Variable
    ) -> None:
        self.lags = -min(taps)
        self.first, self.taps, self.reads, self.update = buffer[: self.lags], list(taps), reads, update


class Scanned(Joint):
    """The values of one output of a scan, less its initial ones."""

    def __init__(
        self,
        node: Apply,
        index: int,
        shape: Shape,
        graph: RandomGraph,
        derive: Callable[[Variable], Law],
        recover: Recover,
    ) -> None:
        check_scan(node)
        if any(graph.sources(x) for x in node.inputs):
            raise Underivable(
                "a scan reads a draw that is not among the values. For a random start, concatenate it with "
                "the result, or declare it in the model; draw the noise in the step"
            )
        op, self.shape, self.count = node.op, shape, node.inputs[0]
        inner, outputs = body_of(op)
        fixed = dict(zip(op.inner_non_seqs(inner), op.outer_non_seqs(node.inputs), strict=True))
        outputs = graph.without_shape_reads(substitute(outputs, fixed))
        if not graph.sources(result := outputs[index]):
            raise Underivable("this output of a scan is not drawn in its step; use one that is")
        super().__init__(derive(result), "scan")

        self.sequences = {x: y[: self.count] for x, y in zip(inner, op.outer_seqs(node.inputs), strict=False)}
        self.value = pt.tensor(dtype="float64", shape=result.type.shape)
        buffers = [*op.outer_mitsot(node.inputs), *op.outer_sitsot(node.inputs)]
        updates, reads = substitute(outputs, recover(result, self.value)), iter(inner[len(self.sequences) :])
        states = [
            _State(buffer, taps, [next(reads) for _ in taps], update)
            for buffer, taps, update in zip(buffers, op.info.tap_array, updates, strict=False)
        ]
        self.own = states[index] if index < len(states) else None
        self.states = _needed(states, result, graph)
        ends, moves = without([x for state in states for x in state.reads], laws.bounds_of(self.law))
        self.has_moving_bounds |= moves
        lower, upper = (x if isinstance(x, float) else self._by_step([x], self.sequences)[0] for x in ends)
        self.bounds = lower, upper

    def _by_step(self, outputs: Sequence[Any], series: dict[Variable, Variable]) -> list[TensorVariable]:
        padded = [pt.atleast_Nd(tensor(x), n=self.value.ndim) for x in outputs]
        return vectorize_graph(padded, series)

    def _run(self, value: TensorVariable, sequences: dict[Variable, Variable]) -> list[TensorVariable]:
        """The series of each state and then of `value`, which is an expression of the step's inputs."""
        sequences = self.sequences | sequences
        reads = [x for state in self.states for x in state.reads]
        value = self.value.type.filter_variable(pt.broadcast_to(value, self.shape[1:]))

        def step(*given: Variable) -> list[Variable]:
            inside = dict(zip([*sequences, *reads], given, strict=True))
            (now,) = substitute([value], inside)
            updates = substitute([state.update for state in self.states], inside | {self.value: now})
            return [
                *(x.astype(state.first.dtype) for x, state in zip(updates, self.states, strict=True)),
                now,
            ]

        starts = [{"initial": x.first if x.taps != [-1] else x.first[0], "taps": x.taps} for x in self.states]
        options = {"n_steps": self.count, "return_list": True, "return_updates": False}
        return pytensor.scan(step, list(sequences.values()), [*starts, None], **options)

    def _given(self, value: TensorVariable, term: TensorVariable, more: Any = ()) -> TensorVariable:
        """An expression of one step's inputs and value, for all steps at once. `more` are further series."""
        whole = pt.tensor(dtype="float64", shape=static_shape(self.shape))
        series = self.sequences | {self.value: whole} | dict(more)
        if all(state is self.own for state in self.states):
            runs = [whole] * len(self.states)
        else:
            runs = self._run(now := self.value.type(), {now: whole})
        for state, run in zip(self.states, runs, strict=False):
            history = pt.concatenate([state.first, run.astype(state.first.dtype)])
            for x, tap in zip(state.reads, state.taps, strict=True):
                series[x] = history[state.lags + tap : tap]
        return at_value(vectorize_graph([term], series), whole, spread(value, self.shape))[0]

    def logp(self, value: TensorVariable) -> TensorVariable:
        return self._given(value, laws.log_density(self.law, self.value))

    def point(self) -> TensorVariable:
        return self._run(laws.point_of(self.law), {})[-1]

    def constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        whole, now = pt.tensor(dtype="float64", shape=static_shape(self.shape)), self.value.type()
        value, log_jacobian = self._constrain(now)
        value = self._run(value, {now: whole})[-1]
        # The Jacobian is triangular, and its diagonal follows from the values.
        log_jacobian = self._given(value, log_jacobian, {now: whole})
        value, log_jacobian = at_value([value, log_jacobian], whole, u)
        return value, log_jacobian

    def release(self, value: TensorVariable) -> TensorVariable:
        return self._given(value, self._release(self.value))


def _needed(states: list[_State], result: Variable, graph: RandomGraph) -> list[_State]:
    """The states that `result` depends on. Each must follow from the values."""
    needed, pending = set[_State](), [result]
    owners = {x: state for state in states for x in state.reads}
    while pending:
        for state in {owners[x] for x in among([pending.pop()], owners)} - needed:
            if graph.sources(state.update):
                raise Underivable("a scan has a random state that does not follow from the values it returns")
            needed.add(state)
            pending.append(state.update)
    return [state for state in states if state in needed]
