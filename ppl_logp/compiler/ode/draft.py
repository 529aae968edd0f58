"""A system on its way from a user's functions to an `Integration`."""

import math
from collections.abc import Sequence

import numpy as np

from ppl_logp.compiler.ode.events import Breaks
from ppl_logp.compiler.ode.integration import LANES, Arguments, Integration, Method
from ppl_logp.compiler.ode.schedule import Moments, Schedule
from ppl_logp.compiler.ode.system import TIME, System, affine_forms, symbols
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import FLOAT, Input, Node, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.room import require_bytes
from ppl_logp.compiler.tensor.routine import call
from ppl_logp.compiler.tensor.shaping import reshape, stack
from ppl_logp.compiler.tensor.views import constant, data_of, full, is_data, transpose

_MOST_LINEAR_STATES = 32
"""Beyond, the cubic cost of the matrix exponential loses to steps."""
_MOST_VECTORS = 2048
"""Subjects lie across the lanes only if what a step works on has so few vectors, which stay in the cache."""
_WAITING = 1.3
"""What subjects lose by waiting for the slowest of their group."""
_TIGHT = 3e-7
"""Below this tolerance, Radau IIA of order 9 is quicker than that of order 5."""
_FEWEST_STEPS = 32
"""A right-hand side that reads the time is looked at so often, even while the system is at rest."""


class Draft:
    """Its scalars read the states, the `clock`, and placeholders for columns: by subject, or by break."""

    def __init__(self, initial: Sequence[Node]) -> None:
        self.initial, self.subjects = initial, initial[0].size
        self.states, self.clock = symbols("state", len(initial)), placeholder(())
        self.slopes, self.jumps = list(self.states), list(self.states)
        self.parameters: dict[Node, Node] = {}
        self.values: dict[Node, Node] = {}
        self._middle = placeholder(())

    def by_subject(self, column: Node) -> Node:
        self.parameters[x := placeholder(())] = column
        return x

    def by_break(self, column: Node) -> Node:
        self.values[x := placeholder(())] = column
        return x

    def substitute(self, replacements: dict[Node, Node]) -> None:
        self.slopes, self.jumps = rebuild(self.slopes, replacements), rebuild(self.jumps, replacements)

    def switching_times(self) -> list[Moments]:
        """Where the slopes compare the time with data. Within a segment, such a comparison is made constant.

        Error control alone could step over a short pulse.
        """
        known = {x: column for x, column in self.parameters.items() if is_data(column)}
        tests = [x for x in postorder(self.slopes) if name_of(x) in ("lt", "le") and x.args[0].kind == FLOAT]
        forms = affine_forms([x.args[0] - x.args[1] for x in tests], [self.clock])
        found, fixed = [], {}
        for test, form in zip(tests, forms, strict=True):
            if not form or self.clock not in form:
                continue
            root = -form.get(None, constant(0.0)) / form[self.clock]
            if all(x in known for x in postorder([root]) if isinstance(x.op, Input)):
                when = np.broadcast_to(np.asarray(data_of(rebuild([root], known)[0])), self.subjects)
                found.append(Moments(np.arange(self.subjects), when))
                [fixed[test]] = rebuild([test], {self.clock: self._middle})
        self.slopes = rebuild(self.slopes, fixed)
        return found

    def reverse_time(self) -> None:
        self.slopes = [-x for x in rebuild(self.slopes, {self.clock: -self.clock})]

    def solve(
        self,
        breaks: Breaks,
        outputs: Moments,
        side: str,
        method: Method,
        settings: tuple[float, float | None, float],
        floors: Node,
    ) -> Node:
        """The states at each output. The settings are the most steps, the longest step and the tolerance."""
        most_steps, longest, rtol = settings
        if longest is None:
            whole = float(np.ptp(breaks.moments.when))
            longest = whole / _FEWEST_STEPS if self.clock in postorder(self.slopes) else math.inf
        self.values[self._middle] = constant(breaks.middles())
        self.substitute({self.clock: self.by_break(constant(breaks.moments.when)) + TIME})
        system, parameters, values = self._system(breaks.count)
        given = zip(
            (*system.states, *system.parameters, *system.values),
            (*self.initial, *parameters, *values),
            strict=True,
        )
        directions = [x for x, column in given if not is_data(column)]
        if not set(directions).isdisjoint(system.values):
            directions = list(dict.fromkeys([*system.states, *directions]))
        n = system.n_states
        if method == "auto" and n <= _MOST_LINEAR_STATES and system.linear_forms is not None:
            method = "exponential"
        width = _width(len(np.unique(outputs.who)), len(directions), n * n if method == "exponential" else n)

        schedule = Schedule(breaks.moments, outputs, side, width)
        sizes = len(schedule.members), len(schedule.breaks), len(schedule.times)
        op = Integration(system, tuple(directions), method, 5 if rtol < _TIGHT else 3, width, *sizes)
        needed = 8 * sum(math.prod(shape) for shape, _ in op.results())
        require_bytes(needed, lambda: "A differential equation's sensitivities at its times", is_square=False)
        arguments = Arguments(
            _seated(self.initial, schedule.members),
            _seated(parameters, schedule.members),
            _seated(values, schedule.breaks),
            constant(schedule.times),
            constant(schedule.group_ends),
            constant(schedule.segment_ends),
            constant([op.groups, most_steps, longest, rtol], FLOAT),
            floors,
        )
        states = call(op, *arguments, fold=False)[0]
        if width == 1:
            return take(reshape(states, (op.slots, n)), constant(schedule.slots))
        # One gather for each state lets a likelihood read only the states that are observed.
        flat, places = reshape(states, (states.size,)), schedule.slots * n * width + schedule.lanes
        return transpose(stack([take(flat, constant(places + i * width)) for i in range(n)]))

    def _system(self, n_breaks: int) -> tuple[System, list[Node], list[Node]]:
        """With the columns of its parameters and values: one of each at least, so that no array is empty."""
        read, names, columns = set(postorder([*self.slopes, *self.jumps])), dict[Node, Node](), []
        for role, own, length in (
            ("parameter", self.parameters, self.subjects),
            ("value", self.values, n_breaks),
        ):
            used = [x for x in own if x in read]
            names |= dict(zip(used, symbols(role, len(used)), strict=True))
            columns.append([own[x] for x in used] or [full((length,), 0.0)])
        slopes, jumps = (tuple(rebuild(x, names)) for x in (self.slopes, self.jumps))
        return System(slopes, jumps, *map(len, columns)), columns[0], columns[1]


def _width(subjects: int, directions: int, block: int) -> int:
    across = _WAITING * math.ceil(subjects / LANES) * (1 + directions)
    in_turn = subjects * (1 + math.ceil(directions / LANES))
    return LANES if across < in_turn and block * (1 + directions) <= _MOST_VECTORS else 1


def _seated(columns: Sequence[Node], rows: np.ndarray) -> Node:
    """Of shape (len(rows), len(columns), lanes)."""
    seats = constant(rows.ravel())
    return transpose(
        reshape(stack([take(x, seats) for x in columns]), (len(columns), *rows.shape)), [1, 0, 2]
    )
