"""The Ops of `ppl.ode` as an `Integration`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Check, Handler, NeedsValuesError, NotStaticError, Scope, static
from ppl_logp.compiler.ode.arguments import Table, as_indices, columns, count_subjects, require, table_of
from ppl_logp.compiler.ode.draft import Draft, Settings
from ppl_logp.compiler.ode.events import Breaks, last_times
from ppl_logp.compiler.ode.scalars import Scalars, boxed
from ppl_logp.compiler.ode.schedule import Moments
from ppl_logp.compiler.ode.system import TIME
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.finiteness import Finiteness
from ppl_logp.compiler.tensor.gradient import GuardedChainRule, pullback
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import FLOAT, Input, Node, dependents, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import broadcast_to, constant, full

_MOST_STATES = 1000
_TABLES = ("outputs", "doses", "jumps", "inputs")


def _known(scope: Scope, value: Node, label: str) -> Node:
    try:
        return constant(static(value))
    except NotStaticError:
        inputs = {x for x in postorder([value]) if isinstance(x.op, Input)}
        if inputs <= scope.lowering.specialisable | scope.lowering.data_rows:
            raise NeedsValuesError(inputs) from None
        raise ValueError(
            f"{label} of a differential equation must be numbers or Data, and cannot depend on a variable"
        ) from None


class _Solve:
    """Each input of the Op has a key: its part, the number of that part among its kind, and its field."""

    def __init__(self, scope: Scope, op: Any, args: Sequence[Node]) -> None:
        self.scope, self.op = scope, op
        self.parts: dict[str, dict[int, dict[str, Node]]] = {}
        lengths, indices = {}, {}
        for key, arg in zip(op.keys, args, strict=True):
            arg = _known(scope, arg, key.label) if key.is_known else arg
            self.parts.setdefault(key.part, {}).setdefault(key.number, {})[key.field] = arg
            if key.field == "subject":
                indices[key.label] = static(arg)
            elif key.has_subjects(arg.ndim):
                lengths[key.label] = arg.shape[0]
        self.subjects = count_subjects(lengths, indices)
        starts = static(self._blocks("t0")[0])
        require(np.isfinite(starts), starts, "t0 must be finite")
        self.starts = np.broadcast_to(1.0 * starts, self.subjects)
        [self.outputs], self.doses, self.jumps, self.inputs = map(self._tables, _TABLES)

    def _blocks(self, part: str) -> list[Node]:
        return [fields[""] for fields in self.parts.get(part, {}).values()]

    def _columns(self, part: str, expected: int | None) -> list[Node]:
        found = [x for block in self._blocks(part) for x in columns(block, self.subjects)]
        if expected not in (None, len(found)):
            raise ValueError(f"{part} must have {expected} entries for each subject, but has {len(found)}")
        return found

    def _tables(self, part: str) -> list[Table]:
        label = "" if part == "outputs" else part + "[{}]"
        return [table_of(label.format(k), x, self.subjects) for k, x in self.parts.get(part, {}).items()]

    def solution(self) -> Node:
        op, starts, outputs = self.op, self.starts, self.outputs.moments
        initial = self._columns("y0", op.n_states)
        if not 0 < len(initial) <= _MOST_STATES:
            raise ValueError(f"y0 must have from 1 to {_MOST_STATES:,} states, but has {len(initial):,}")
        shape, floors = (*self.outputs.shape[1 - op.ndim :], len(initial)), self._floors(len(initial))
        if not len(outputs.who):
            return full(shape, 0.0)
        draft = Draft(initial)
        inputs, jumps = self._write_out(draft)
        if self._goes_backwards():
            draft.reverse_time()
            starts, outputs = -starts, outputs._replace(when=-outputs.when)
        timed = [x for x in self.doses if "duration" in x.fields]
        boluses = [x for x in self.doses if "duration" not in x.fields]
        boluses += [_rows(x, x.known("duration") == 0) for x in timed]
        infusions = [_rows(x, x.known("duration") != 0) for x in timed]
        knots = [draft.switching_times(starts, last_times(outputs, self.subjects))]
        knots += [*(x.moments for x in (*self.inputs, *infusions)), *map(_stops, infusions)]
        breaks = Breaks(starts, outputs, [x.moments for x in (*self.jumps, *boluses)], knots)
        self._add_inputs(draft, breaks, inputs)
        self._add_jumps(draft, breaks, jumps)
        self._add_boluses(draft, breaks, boluses)
        self._add_infusions(draft, breaks, infusions)
        settings = Settings(op.side, op.method, op.max_steps, op.longest_step, op.rtol, floors)
        return reshape(draft.solve(breaks, outputs, settings), shape)

    def _write_out(self, draft: Draft) -> tuple[list[Node], list[tuple[Node, list[Node]]]]:
        """Sets the slopes. Gives each input's symbol, and each jump's with the states after it."""
        op, n = self.op, len(draft.states)
        theta = [draft.by_subject(x) for x in self._columns("theta", op.n_theta)]
        inputs, values = ([placeholder(()) for _ in each] for each in (self.inputs, self.jumps))
        given = [boxed(draft.states, (n,)), boxed([draft.clock], ()), boxed(theta, (len(theta),))]
        given += [boxed([x], ()) for x in (*inputs, *values)]
        arguments = {placeholder(x.shape): x for x in given}
        checks: list[Check] = []
        results = self.scope.inner(op.arguments, [*arguments, *self._blocks("captured")], op.results, checks)
        for label, result in zip(op.labels, results, strict=True):
            if not isinstance(result, Node) or result.shape != (n,):
                raise ValueError(
                    f"{label} must give one number for each of the {n} states, but gives {result.shape[0]}"
                )
        inside = dependents(postorder([x.passed for x in checks]), arguments)
        self.scope.checks += [x for x in checks if x.passed not in inside]
        scalars = Scalars()
        tensors = [*(cast(x, FLOAT) for x in results), *(x.passed for x in checks if x.passed in inside)]
        slopes, *others = scalars.of(tensors, arguments)
        draft.slopes = list(slopes)
        for passed in others[len(self.jumps) :]:  # An index that is out of range fails the solve.
            draft.slopes[0] = select(passed[()], draft.slopes[0], np.nan)
        for outer, x in scalars.captured.items():
            draft.parameters[x] = broadcast_to(cast(outer, FLOAT), (self.subjects,))
        return inputs, list(zip(values, map(list, others), strict=False))

    def _goes_backwards(self) -> bool:
        """Checks all times against the start."""
        tables, (who, when) = [*self.doses, *self.jumps], self.outputs.moments
        if not (tables or self.inputs) and (when <= self.starts[who]).all():
            return True
        for table in (self.outputs, *tables):
            is_after = table.moments.when >= self.starts[table.moments.who]
            require(is_after, table.moments.when, f"{table.label}times cannot be before t0")
        for table in self.inputs:
            first = np.full(self.subjects, np.inf)
            np.minimum.at(first, *table.moments)
            if len(late := who[first[who] > self.starts[who]]):
                whose = f" for subject {late[0]}" if self.subjects > 1 else ""
                raise ValueError(
                    f"{table.label}times must begin at t0 or before{whose}: give the value at t0"
                )
        return False

    def _states_of(self, table: Table, count: int) -> np.ndarray:
        return as_indices(table.known("state"), count, f"{table.label}state", "state")

    def _add_inputs(self, draft: Draft, breaks: Breaks, symbols: Sequence[Node]) -> None:
        for table, x, is_linear in zip(self.inputs, symbols, self.op.linear_inputs, strict=True):
            level, slope = breaks.of_input(table.moments, table.fields["values"], is_linear)
            draft.substitute({x: draft.by_break(level) + (draft.by_break(slope) * TIME if slope else 0.0)})

    def _add_jumps(self, draft: Draft, breaks: Breaks, jumps: Sequence[tuple[Node, list[Node]]]) -> None:
        for number, (table, (value, after)) in enumerate(zip(self.jumps, jumps, strict=True)):
            is_due = draft.by_break(constant(breaks.are_of(number), FLOAT)) > 0
            for i, (new, old) in enumerate(zip(after, draft.states, strict=True)):
                draft.jumps[i] = draft.jumps[i] if new is old else select(is_due, new, draft.jumps[i])
            if "values" in table.fields:
                draft.substitute({value: draft.by_break(breaks.of_events(number, table.fields["values"]))})

    def _add_boluses(self, draft: Draft, breaks: Breaks, tables: Sequence[Table]) -> None:
        """A break has one dose at most, so that all doses share one direction."""
        amounts, targets, dosed = full((breaks.count,), 0.0), full((breaks.count,), 0.0), set[int]()
        for number, table in enumerate(tables, len(self.jumps)):
            dosed.update(self._states_of(table, len(draft.states)).tolist())
            amounts += breaks.of_events(number, table.fields["amounts"])
            targets += breaks.of_events(number, table.fields["state"])
        amount, target = draft.by_break(amounts), draft.by_break(targets)
        for i in sorted(dosed):
            draft.jumps[i] += select(f.eq(target, i), amount, 0.0) if len(dosed) > 1 else amount

    def _add_infusions(self, draft: Draft, breaks: Breaks, tables: Sequence[Table]) -> None:
        rates: dict[int, Node] = {}
        for table in tables:
            states, duration = self._states_of(table, len(draft.states)), table.known("duration")
            require(
                (duration > 0) & (duration < np.inf), duration, f"{table.label}duration must be 0 or more"
            )
            for i in np.unique(states).tolist():
                own = _rows(table, states == i)
                rate = breaks.during(own.moments, _stops(own), own.fields["amounts"] / own.fields["duration"])
                rates[i] = rates[i] + rate if i in rates else rate
        for i, rate in rates.items():
            draft.slopes[i] += draft.by_break(rate)

    def _floors(self, count: int) -> np.ndarray | None:
        if "atol" not in self.parts:
            return None
        floors = static(self._blocks("atol")[0])
        if floors.shape not in ((), (1,), (count,)):
            raise ValueError(
                f"atol must be one number, or one for each of the {count} states, not {floors.size}"
            )
        require((floors > 0) & (floors < np.inf), floors, "atol must be positive")
        return np.broadcast_to(floors, count)


def _rows(table: Table, flags: np.ndarray) -> Table:
    rows = np.flatnonzero(flags)
    fields = {name: take(x, constant(rows)) for name, x in table.fields.items()}
    return table._replace(moments=table.moments.at(rows), fields=fields)


def _stops(infusions: Table) -> Moments:
    return infusions.moments._replace(when=infusions.moments.when + infusions.known("duration"))


def _solution(scope: Scope, node: Apply, *args: Node) -> Node:
    scope.lowering.integrates = True
    return _Solve(scope, node.op, args).solution()


def _gradient(scope: Scope, node: Apply, *args: Node) -> list[Node]:
    scope.lowering.integrates, (*inputs, cotangent) = True, args
    outer = {placeholder(inputs[k].shape): cast(inputs[k], FLOAT) for k in node.op.positions}
    for k, x in zip(node.op.positions, outer, strict=True):
        inputs[k] = x
    solution = _Solve(scope, node.op.solution, inputs).solution()
    shares = pullback([(solution, cotangent)], list(outer), GuardedChainRule(Finiteness()))
    return rebuild([share or full(x.shape, 0.0) for x, share in zip(outer, shares, strict=True)], outer)


HANDLERS: dict[str, Handler] = {"OdeSolution": _solution, "OdeGradient": _gradient}
