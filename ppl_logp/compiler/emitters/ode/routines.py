"""The loops over groups, segments and slots: forwards for the solution, and backwards for its gradient."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from ppl_logp.assembler.builder import FLOAT, INT, Builder, Value, Variable
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.monitor import Monitor
from ppl_logp.compiler.emitters.ode.adaptive import Adaptive
from ppl_logp.compiler.emitters.ode.equations import Equations
from ppl_logp.compiler.emitters.ode.exponential import Exponential
from ppl_logp.compiler.emitters.ode.lanes import Position, Rows, carved, greater, lesser, span, worst_lane
from ppl_logp.compiler.emitters.ode.track import Track
from ppl_logp.compiler.ode.integration import Arguments, Integration, IntegrationPullback

_LEAST_UNIT = 1e-30


def _groups(given: Arguments) -> Value:
    return given.settings.builder.convert("fptosi", Rows(given.settings, 1)[0], INT)


def _run(ends: Value, number: Value) -> tuple[Value, Value]:
    """The start and the stop of one of the runs that have these ends."""
    builder = ends.builder
    before = builder.load(builder.offset(ends, builder.intrinsic("smax", number - 1, 0), INT), INT)
    return builder.select(number > 0, before, 0), builder.load(builder.offset(ends, number, INT), INT)


class IntegrationEmitter(Emitter[Integration]):
    is_monitored = True

    @cached_property
    def _equations(self) -> Equations:
        return Equations(self.op)

    @property
    def _method(self) -> type[Adaptive | Exponential]:
        return Exponential if self.op.method == "exponential" else Adaptive

    @property
    def _room(self) -> dict[str, int]:
        return Track.room(self._equations) | self._method.room(self._equations)

    def scratch(self) -> int:
        return sum(self._room.values()) * self.op.lanes

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        op, system, equations, given = self.op, self.op.system, self._equations, Arguments(*args)
        memory, monitor = carved(Rows(scratch, op.lanes), self._room), Monitor(builder.arguments[-1])
        track = Track(equations, memory, Rows(given.settings, 1), monitor)
        method, found, times = self._method(track), track.array("jumped"), Rows(given.times, op.width)
        with builder.count(0, _groups(given)) as group:
            initial = Rows(given.initial, op.width).after(group * system.n_states)
            parameters = Rows(given.parameters, op.width).after(group * system.n_parameters)
            for i in span(builder, 0, system.n_states, equations.is_small):
                found[i] = initial[i]
            self._seed(found)
            track.failed.set(monitor.is_stopped())
            method.begin_group()
            largest = track.variable()
            first, stop = _run(given.group_ends, group)
            with builder.count(first, stop) as segment:
                values = Rows(given.values, op.width).after(segment * system.n_values)
                equations.prepare(parameters, values, track.known)
                if op.restarts:
                    self._seed(found)
                if equations.has_jumps:
                    equations.jump(found, track.state, track.known)
                else:
                    track.copy(found, track.state)
                if op.method != "exponential":
                    self._set_floors(track, given, largest, parameters, values)
                slots = _run(given.segment_ends, segment)
                track.time.set(0.0)
                track.reached.set(0.0)
                track.end.set(times[slots[1] - 1])
                method.begin_segment(segment.eq(first))
                for slot, flags in self._visits(track, lambda: method.advance(found), times, *slots):
                    self._write(track, found, results, slot, flags)
            monitor.note_failure(builder.any(track.failed.get()))

    def _visits(
        self, track: Track, advance: Callable[[], None], times: Rows, first: Value, stop: Value
    ) -> Iterator[tuple[Value, Value | None]]:
        """A loop over slots, with flags for the lanes that are at each, if not all are.

        Each subject goes through its slots at its own pace, so that none waits for the steps of another.
        """
        builder = track.builder
        track.is_open.set(True)
        if self.op.width == 1 or self.op.method == "exponential":
            with builder.count(first, stop) as slot:
                track.target.set(times[slot])
                track.steps.set(0.0)
                advance()
                yield slot, None
            return
        left = Variable(builder, builder.coerce(stop - first, INT, track.lanes))
        track.target.set(times[first])
        track.steps.set(0.0)
        with builder.repeat_while(lambda: builder.any(track.is_open.get())):
            advance()
            ready = builder.select(track.is_ready(), left.get(), 0)
            most = builder.bits(worst_lane(builder.from_bits(ready)))
            slot, flags = stop - builder.lane(most, 0), ready.eq(most)
            yield slot, flags
            track.update(left, flags, left.get() - 1)
            track.update(track.target, flags, times[builder.intrinsic("smin", slot + 1, stop - 1)])
            track.update(track.steps, flags, 0.0)
            track.is_open.set(left.get() > 0)

    def _seed(self, array: Rows) -> None:
        builder, equations, states = array.builder, self._equations, self.op.system.states
        for k in span(builder, equations.n, equations.size, equations.is_small):
            array[k] = 0.0
        for direction, x in enumerate(self.op.directions):
            if x in states:
                first, flags = equations.place_of(builder, direction)
                array[first + states.index(x)] = builder.select(flags, 1.0, 0.0)

    def _set_floors(
        self, track: Track, given: Arguments, largest: Variable, parameters: Rows, values: Rows
    ) -> None:
        """`largest` keeps the size of the states at the start of any segment so far.

        What matters of a large parameter is a relative change, so its sensitivities get a lower floor.
        """
        builder, system, equations, n = track.builder, self.op.system, self._equations, self._equations.n
        for i in span(builder, 0, n, equations.is_small):
            largest.set(greater(largest.get(), abs(track.state[i])))
        shrinks = (largest.get() > 0.0) & (Rows(given.settings, 1)[4] > 0.0)
        unit = builder.select(shrinks, greater(lesser(largest.get(), 1.0), _LEAST_UNIT), 1.0)
        sizes = {x: parameters[k] for k, x in enumerate(system.parameters)}
        sizes |= {x: values[k] for k, x in enumerate(system.values)}
        scales = {block * n: track.spread(1.0) for block in range(1 + self.op.blocks)}
        for direction, x in enumerate(self.op.directions):
            if x in sizes:
                first, flags = equations.place_of(builder, direction)
                scales[first] = builder.select(flags, greater(abs(sizes[x]), 1.0), scales[first])
        for first, scale in scales.items():
            factor, floors = unit / scale, Rows(given.floors, 1).after(n if first else 0)
            for i in span(builder, 0, n, equations.is_small):
                track.floors[first + i] = factor * floors[i]

    def _write(
        self, track: Track, found: Rows, results: Sequence[Value], slot: Value, flags: Value | None
    ) -> None:
        builder, op, equations, n = track.builder, self.op, self._equations, self._equations.n

        def put(array: Rows, k: Position, value: Value) -> None:
            array[k] = value if flags is None else builder.select(flags, value, array[k])

        for i in span(builder, 0, n, equations.is_small):
            is_lost = ~(abs(found[i]) < math.inf)
            track.failed.set(track.failed.get() | (is_lost if flags is None else is_lost & flags))
        states = Rows(results[0], op.width).after(slot * n)
        for i in span(builder, 0, n, equations.is_small):
            put(states, i, builder.select(track.failed.get(), math.nan, found[i]))
        if op.directions:
            sensitivities = Rows(results[1], op.lanes).after(slot * (op.blocks * n))
            for k in span(builder, 0, op.blocks * n, equations.is_small):
                put(sensitivities, k, found[n + k])


class IntegrationPullbackEmitter(Emitter[IntegrationPullback]):
    def scratch(self) -> int:
        return self.op.forward.blocks * self.op.forward.lanes

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        op, system, (*arguments, by_slot, cotangent) = self.op.forward, self.op.forward.system, args
        given, n, roles = (
            Arguments(*arguments),
            system.n_states,
            (system.states, system.parameters, system.values),
        )
        # In either layout, the sums of the blocks lie in memory direction by direction.
        sums, by_direction = Rows(scratch, op.lanes), Rows(scratch, op.width)

        def cleared(role: int, row: Value) -> Rows:
            array = Rows(results[role], op.width).after(row * len(roles[role]))
            with builder.count(0, len(roles[role])) as k:
                array[k] = 0.0
            return array

        with builder.count(0, _groups(given)) as group:
            initial, parameters = cleared(0, group), cleared(1, group)
            first, stop = _run(given.group_ends, group)
            with builder.count(stop - 1, first - 1, -1) as segment:
                start, end = _run(given.segment_ends, segment)
                for block in span(builder, 0, op.blocks, op.blocks <= 8):
                    sums[block] = 0.0
                with builder.count(start, end) as slot, builder.count(0, n) as i:
                    weight = Rows(cotangent, op.width)[slot * n + i]
                    if op.restarts:
                        weight += builder.select(slot.eq(end - 1), initial[i], 0.0)
                    weight = builder.coerce(weight, FLOAT, op.lanes)
                    own = Rows(by_slot, op.lanes).after(slot * (op.blocks * n) + i)
                    with builder.when(builder.any(weight.ne(0))):
                        for block in span(builder, 0, op.blocks, op.blocks <= 8):
                            added = builder.fma(weight, own[block * n], sums[block])
                            sums[block] = builder.select(weight.ne(0), added, sums[block])
                targets = initial, parameters, cleared(2, segment)
                places = {x: (a, k) for a, own in zip(targets, roles, strict=True) for k, x in enumerate(own)}
                for direction, x in enumerate(op.directions):
                    (array, k), share = places[x], by_direction[direction]
                    array[k] = share if op.restarts and array is initial else array[k] + share
