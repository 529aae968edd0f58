"""The routine that solves a system for a batch of subjects, with its sensitivities, and the way back.

A *direction* is a symbol in which a derivative is wanted: an initial state, a parameter or a value. The
sensitivities to all of them are integrated beside the states, under the same error control. If a segment's
value is among them, each segment starts its sensitivities afresh, and the pullback chains the segments. So a
hundred doses need no more directions than one.
"""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ppl_logp.compiler.ode.definition import Solver
from ppl_logp.compiler.ode.switches import crossings_of
from ppl_logp.compiler.ode.system import System
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, NoDerivativeError
from ppl_logp.compiler.tensor.routine import Results, Routine, call, result_of
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import full, subscript

LANES = 8
"""On every processor, so that the arrays have one layout."""
Method = Literal["auto", "explicit", "implicit", "exponential"]
_TITLES = {
    "auto": "Dormand-Prince 5(4), or Radau IIA where it is stiff",
    "explicit": "Dormand-Prince 5(4)",
    "implicit": "Radau IIA",
    "exponential": "the matrix exponential",
}
_ALL = slice(None)


class Arguments(NamedTuple):
    """Those of an `Integration`, as nodes, arrays or pointers. The first four end in an axis of subjects."""

    initial: Any
    """For each group and state."""
    parameters: Any
    """For each group and parameter."""
    values: Any
    """For each segment and value."""
    times: Any
    """This and the next two are a `Schedule`'s."""
    group_ends: Any
    segment_ends: Any
    settings: Any
    """The number of groups, the most steps for a slot, the longest step, the relative tolerance, and whether
    the floors shrink with states that all start below 1."""
    floors: Any
    """Each state's absolute tolerance, and in a second row that of its sensitivities."""


@dataclass(frozen=True)
class Integration(Routine):
    """Gives the states at each slot and, if there are directions, the sensitivities. NaN stands for failure.

    The lanes of a vector hold `width` subjects, and then a *block* holds one direction. With a width of 1
    they hold as many directions as fit. A block has a vector for each state.
    """

    system: System
    directions: tuple[Node, ...]
    method: Method
    stages: int
    """Of the implicit method."""
    width: int
    groups: int
    segments: int
    slots: int

    def __repr__(self) -> str:
        return "the solution of a differential equation"

    @property
    def lanes(self) -> int:
        return (
            self.width if self.width > 1 else min(LANES, 1 << max(len(self.directions) - 1, 0).bit_length())
        )

    @property
    def blocks(self) -> int:
        return math.ceil(len(self.directions) * self.width / self.lanes)

    @property
    def restarts(self) -> bool:
        return not set(self.directions).isdisjoint(self.system.values)

    @property
    def slope_cost(self) -> float:
        """With all its sensitivities."""
        return (self.system.operations + 4 * self.system.n_states) * (1 + self.blocks) / 2 + 10

    def results(self) -> Results:
        n = self.system.n_states
        sensitivities = [((self.slots, self.blocks, n, self.lanes), FLOAT)] if self.directions else []
        return [((self.slots, n, self.width), FLOAT), *sensitivities]

    def cost(self) -> float:
        return 7 * self.slope_cost * (30 * self.groups + 10 * self.segments + self.slots)

    def describe(self) -> str:
        across = "subjects" if self.width > 1 else "those"
        return (
            f"differential equation of {self.system.n_states} states, by {_TITLES[self.method]}, with "
            f"{len(self.directions)} sensitivities each, and {across} across {self.lanes} lanes"
        )

    def giving(self, positions: Collection[int]) -> "Integration":
        return self if 1 in positions else dataclasses.replace(self, directions=())

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        if not self.directions:
            return [None] * len(wanted)
        shares = call(IntegrationPullback(self), *node.args, result_of(node, 1), cotangent[0])
        return [*shares, *[None] * (len(wanted) - len(shares))]

    def evaluate(self, *arrays: np.ndarray) -> list[np.ndarray]:
        given, n = Arguments(*arrays), self.system.n_states
        solver = Solver(self.system, self.directions, given.floors, *given.settings[1:4])
        found = np.zeros((self.slots, n, 1 + self.blocks * self.lanes // self.width, self.width))
        for (group, segments), lane in itertools.product(_spans(given), range(self.width)):
            state = solver.seeded(given.initial[group, :, lane])
            for segment, slots in segments:
                known = [*given.parameters[group, :, lane], *given.values[segment, :, lane]]
                state = solver.seeded(state[:, 0]) if self.restarts else state
                *_, state = path = solver.segment(state, known, given.times[slots, lane])
                found[slots, :, : state.shape[1], lane] = path
        by_block = found[:, :, 1:].reshape(self.slots, n, self.blocks, self.lanes).swapaxes(1, 2)
        return [found[:, :, 0], by_block][: len(self.results())]


def _spans(given: Arguments) -> Iterator[tuple[int, list[tuple[int, range]]]]:
    """Each group, with each of its segments and that one's slots."""
    slots = list(enumerate(itertools.starmap(range, itertools.pairwise([0, *given.segment_ends]))))
    for group, (first, last) in enumerate(itertools.pairwise([0, *given.group_ends])):
        yield group, slots[first:last]


@dataclass(frozen=True)
class IntegrationPullback(Routine):
    """Takes the arguments of `forward`, its sensitivities, and the cotangent of its states."""

    forward: Integration
    is_of_tangents: bool = False

    def __repr__(self) -> str:
        return "the gradient of a differential equation"

    def results(self) -> Results:
        op, system = self.forward, self.forward.system
        rows = (op.groups, system.n_states), (op.groups, system.n_parameters), (op.segments, system.n_values)
        return [((*each, op.width), FLOAT) for each in rows]

    def cost(self) -> float:
        return 20 + self.forward.slots * self.forward.blocks * self.forward.system.n_states

    def evaluate(self, *arrays: np.ndarray) -> list[np.ndarray]:
        op, system, (*arguments, by_block, cotangent) = self.forward, self.forward.system, arrays
        sensitivities = by_block.swapaxes(1, 2).reshape(op.slots, system.n_states, -1, op.width)
        initial, parameters, values = results = [np.zeros(shape) for shape, _ in self.results()]
        for group, segments in _spans(Arguments(*arguments)):
            for segment, slots in reversed(segments):
                weights = cotangent[slots]
                if op.restarts:
                    weights[-1] += initial[group]
                    initial[group] = 0
                weights = weights[:, :, None]
                sums = np.where(weights != 0, weights * sensitivities[slots], 0).sum(axis=(0, 1))
                targets = [*initial[group], *parameters[group], *values[segment]]
                rows = dict(zip((*system.states, *system.parameters, *system.values), targets, strict=True))
                for x, share in zip(op.directions, sums, strict=False):
                    rows[x] += share
        return results

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        """The cotangent is a change in the inputs, whose effect on the states solves another system."""
        if self.is_of_tangents:
            raise NoDerivativeError("a differential equation has no third derivative", node)
        if crossings_of(self.forward.system, self.forward.directions):
            raise NoDerivativeError(
                "a right-hand side that switches by states or variables has no second derivative", node
            )
        op, (*arguments, _, weights) = self.forward, node.args
        system, given, n = op.system.with_tangents(op.directions), Arguments(*arguments), op.system.n_states
        doubled = [
            concatenate([x, change or full(x.shape, 0.0)], 1)
            for x, change in zip(given, cotangent, strict=False)
        ]
        wider = [*doubled, *given[3:-1], concatenate([given.floors] * 2, 1)]
        directions = (*op.directions, *system.states[n:]) if op.restarts else op.directions
        tangents = dataclasses.replace(op, system=system, directions=directions)
        states, sensitivities = call(tangents, *wider, fold=False)
        on_changes = concatenate([full(weights.shape, 0.0), weights], 1)
        shares = call(IntegrationPullback(tangents, True), *wider, sensitivities, on_changes)
        halves = [subscript(x, _ALL, slice(x.shape[1] // 2)) for x in shares]
        return [*halves, *[None] * (len(wanted) - 4), subscript(states, _ALL, slice(n, None))]
