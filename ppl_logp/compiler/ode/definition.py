"""What an `Integration` means for one subject, in NumPy, by SciPy's LSODA."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.ode.switches import crossings_of
from ppl_logp.compiler.ode.system import TIME, Partials, System
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import Node


class Solver:
    """A table has a row for each state: its value, and then its sensitivities."""

    def __init__(
        self,
        system: System,
        directions: Sequence[Node],
        floors: np.ndarray,
        most_steps: float,
        longest_step: float,
        rtol: float,
    ) -> None:
        self.system, self.directions, self.most_steps = system, directions, most_steps
        self.slopes, self.jumps = ((x, system.partials(x, directions)) for x in (system.slopes, system.jumps))
        self.crossings = crossings_of(system, directions)
        atol = np.repeat(floors[1], 1 + len(directions))
        self.options = {"rtol": rtol, "atol": atol, "max_step": longest_step}

    def seeded(self, states: np.ndarray) -> np.ndarray:
        return np.array(
            [
                [y, *(x is each for each in self.directions)]
                for x, y in zip(self.system.states, states, strict=True)
            ]
        )

    def segment(self, table: np.ndarray, known: Sequence[float], times: np.ndarray) -> list[np.ndarray]:
        """The table at each time. `known` are the parameters and the values."""
        given = dict(zip((*self.system.parameters, *self.system.values), known, strict=True))
        tables = [self._applied(*self.jumps, table, given | {TIME: 0.0})]
        for start, stop in zip([0.0, *times], times, strict=False):
            tables.append(self._advanced(tables[-1], given, start, stop))
        return tables[1:]

    def _advanced(self, table: np.ndarray, given: dict[Node, Any], time: float, stop: float) -> np.ndarray:
        from scipy.integrate import LSODA

        def slope(t: float, flat: np.ndarray) -> np.ndarray:
            return self._applied(*self.slopes, flat.reshape(table.shape), given | {TIME: t}).ravel()

        stepper, steps = None, 0
        while time < stop:
            if (steps := steps + 1) > self.most_steps or not np.isfinite(table).all():
                return np.full(table.shape, np.nan)
            stepper = stepper or LSODA(slope, time, table.ravel(), stop, **self.options)
            has_failed, before = stepper.step(), [time, *table[:, 0]]
            time, table = stepper.t, stepper.y.reshape(table.shape) + (np.nan if has_failed else 0.0)
            if self.crossings:
                step = given | {TIME: time} | dict(zip(self.crossings.earlier, before, strict=True))
                mended = self._applied(self.system.states, self.crossings.partials, table, step)
                table, stepper = mended, stepper if np.array_equal(mended, table) else None
        return table

    def _applied(
        self, outputs: Sequence[Node], partials: Partials, table: np.ndarray, given: Mapping[Node, Any]
    ) -> np.ndarray:
        nodes, states = [*outputs, *(x for row in partials for x in row.values())], self.system.states
        value = dict(
            zip(
                nodes, interpret(nodes, {**given, **dict(zip(states, table[:, 0], strict=True))}), strict=True
            )
        )
        change = dict(zip(self.directions, np.eye(len(self.directions)), strict=True))
        change |= zip(states, table[:, 1:], strict=True)
        rows = [sum((value[d] * change[x] for x, d in row.items()), 0 * table[0, 1:]) for row in partials]
        return np.column_stack([[value[x] for x in outputs], rows])
