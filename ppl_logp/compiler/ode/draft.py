"""A system on its way from a user's functions to an `Integration`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.ode.events import Breaks
from ppl_logp.compiler.ode.integration import LANES, Arguments, Integration, Method
from ppl_logp.compiler.ode.schedule import Moments, Schedule
from ppl_logp.compiler.ode.switches import FixedSwitches
from ppl_logp.compiler.ode.system import TIME, System, symbols
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import FLOAT, Node, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.room import require_bytes
from ppl_logp.compiler.tensor.routine import call
from ppl_logp.compiler.tensor.shaping import reshape, stack
from ppl_logp.compiler.tensor.views import constant, data_of, full, is_data, transpose

ATOL, _NEARLY_NONE = 1e-9, 1e-150
"""The default absolute tolerance, and that of a state for which only relative errors matter."""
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


class Settings(NamedTuple):
    side: str
    """As for a `Schedule`."""
    method: Method
    most_steps: int
    longest_step: float | None
    rtol: float
    atol: np.ndarray | None
    """For each state."""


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

    def switching_times(self, starts: np.ndarray, stops: np.ndarray) -> Moments:
        """Those that data fix."""
        who = np.flatnonzero(stops > starts)
        ends = Moments(np.tile(who, 2), np.append(starts[who], stops[who]))
        data = {x: array for x, column in self.parameters.items() if (array := data_of(column)) is not None}
        switches = FixedSwitches(self.clock, self._middle, data, ends)
        self.slopes = switches.removed_from(self.slopes)
        return switches.knots

    def reverse_time(self) -> None:
        self.slopes = [-x for x in rebuild(self.slopes, {self.clock: -self.clock})]

    def solve(self, breaks: Breaks, outputs: Moments, settings: Settings) -> Node:
        """The states at each output."""
        side, method, most_steps, longest, rtol, atol = settings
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
            constant([op.groups, most_steps, longest, rtol, atol is None], FLOAT),
            constant(_floors(system, atol)),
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


def _floors(system: System, atol: np.ndarray | None) -> np.ndarray:
    if atol is not None:
        return np.array([atol, atol], float)
    return np.array([np.where(system.are_proportional(), _NEARLY_NONE, ATOL), [ATOL] * system.n_states])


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
