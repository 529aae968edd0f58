"""The collocation method Radau IIA, which is L-stable, for stiff stretches.

Newton's iteration runs on the states and the sensitivities together, with the states' Jacobian for every
block. In the eigenvectors of the method's own matrix, the stages part into one real system and complex ones.
Steps end at the outputs: a stiff component can be right at the end of a long step and wrong within it.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Legendre

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.ode.elimination import Band, Factors, Numbers
from ppl_logp.compiler.emitters.ode.equations import Equations
from ppl_logp.compiler.emitters.ode.lanes import Position, combined, greater, lesser, rough_root, span
from ppl_logp.compiler.emitters.ode.track import Track

_MOST_ITERATIONS, _SETTLED = 8, 0.03
"""Newton's iteration ends when what is left is this share of the tolerance."""
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR, _UNSETTLED_FACTOR = 0.85, 0.1, 8.0, 0.4


class _Tableau(NamedTuple):
    """A stage is the change from the start of the step. Complex columns are written as two real ones."""

    nodes: list[float]
    eigenvalues: list[tuple[float, ...]]
    """Of the matrix that takes stages to slopes: the real one first, and one of each complex pair."""
    from_slopes: list[list[float]]
    from_stages: list[list[float]]
    to_stages: list[list[float]]
    first_slope: list[float]
    """The weights of the stages in the slope of their polynomial at the start."""
    basis: list[list[float]]
    """The coefficients of each stage's polynomial, from the first power on."""


@functools.cache
def _tableau(stages: int) -> _Tableau:
    nodes = np.sort((Legendre.basis(stages) - Legendre.basis(stages - 1)).roots().real + 1) / 2
    nodes[-1], powers = 1.0, np.arange(1, stages + 1)
    basis = np.linalg.inv(nodes[:, None] ** powers)
    slopes = (powers * nodes[:, None] ** (powers - 1)) @ basis
    values, vectors = np.linalg.eig(slopes)
    kept = [k for k in np.argsort(values.imag) if values[k].imag >= 0]
    columns = [
        vectors[:, kept[0]].real,
        *(x for k in kept[1:] for x in (vectors[:, k].real, -vectors[:, k].imag)),
    ]
    inverse = np.linalg.inv(to_stages := np.transpose(columns))
    eigenvalues = [(values[kept[0]].real,), *((values[k].real, values[k].imag) for k in kept[1:])]
    tables = inverse, -inverse @ slopes, to_stages, basis[0], basis.T
    return _Tableau(nodes.tolist(), eigenvalues, *(x.tolist() for x in tables))


class Implicit:
    def __init__(self, track: Track):
        self.track, self.builder, self.equations, memory = track, track.builder, track.equations, track.memory
        self.tableau, self.band = (
            _tableau(self.equations.op.stages),
            Band(self.equations.n, list(self.equations.jacobian)),
        )
        self.state, self.slope, self.point, self.scales = (
            memory[f"Radau's {name}"] for name in ("state", "slope", "point", "scales")
        )
        self.stages, self.previous, self.slopes, self.changes, self.planes = (
            [memory[f"Radau's {name} {k}"] for k in range(self.equations.op.stages)]
            for name in ("stage", "previous", "slope", "change", "plane")
        )
        self.parts = [slice(max(2 * k - 1, 0), 2 * k + 1) for k in range(len(self.tableau.eigenvalues))]
        self.factors = [
            Factors(self.band, Numbers(self.planes[part]), memory[f"Radau's exchanges {k}"])
            for k, part in enumerate(self.parts)
        ]
        #: The length of the step that the `previous` stages are of, or zero.
        self.earlier = track.variable()

    @staticmethod
    def room(equations: Equations) -> dict[str, int]:
        entries = int(Band(equations.n, list(equations.jacobian)).size)  # type: ignore[arg-type]
        room = dict.fromkeys(("state", "slope", "point", "scales"), equations.size)
        for k in range(equations.op.stages):
            room |= {f"{name} {k}": equations.size for name in ("stage", "previous", "slope", "change")}
            room |= {f"plane {k}": entries, f"exchanges {k}": entries}
        return {f"Radau's {name}": length for name, length in room.items()}

    def _each(self) -> Iterator[Position]:
        return span(self.builder, 0, self.equations.size, is_unrolled=False)

    def enter(self) -> None:
        """It works on copies, since its loops would keep the track's own arrays out of registers."""
        self.track.copy(self.track.state, self.state)
        self.track.copy(self.track.slope, self.slope)

    def leave(self) -> None:
        self.track.copy(self.state, self.track.state)
        self.track.copy(self.slope, self.track.slope)

    def attempt(self, active: Value) -> Value:
        """Gives the length of the step."""
        track, builder, time, target = (
            self.track,
            self.builder,
            self.track.time.get(),
            self.track.target.get(),
        )
        planned, left = track.step.get(), target - time
        is_last = planned * 1.05 >= left
        step = builder.select(active, builder.select(is_last, left, lesser(planned, left * 0.5)), 1.0)
        self._factor(time, 1.0 / step)
        self._guess(step)
        is_settled = self._iterate(active, time, step)
        for k in self._each():
            self.point[k] = self.state[k] + self.stages[-1][k]
        error = track.with_crossings(self._error(1.0 / step), time + step, self.state, self.point)
        accepted = is_settled & (error <= 1.0)

        with builder.when(builder.any(accepted)):
            self._accept(accepted, builder.select(is_last, target, time + step))
        track.update(self.earlier, accepted, step)
        factor = lesser(
            greater(rough_root(error, len(self.stages) + 1, _SAFETY), _LEAST_FACTOR), _MOST_FACTOR
        )
        cost = 20 * self.equations.op.slope_cost + 10 * self.equations.size * (1 + self.band.upper)
        track.conclude(active, accepted, step, builder.select(is_settled, factor, _UNSETTLED_FACTOR), cost)
        return step

    def _accept(self, flags: Value, end: Value) -> None:
        track, builder, slope = self.track, self.builder, self.slopes[0]
        track.cross(flags, end, self.state, self.point)
        self.equations.slope(end, self.point, slope, track.known, may_inline=False)
        for k in self._each():
            for new, old in zip(
                (self.point, slope, *self.stages), (self.state, self.slope, *self.previous), strict=True
            ):
                old[k] = builder.select(flags, new[k], old[k])
        for variable in (track.time, track.reached):
            track.update(variable, flags, end)

    def _factor(self, time: Value, rate: Value) -> None:
        """Each eigenvalue over the step, less the Jacobian."""
        builder, band, (first, *others) = self.builder, self.band, self.planes
        for k in span(builder, 0, band.size, band.is_unrolled):
            first[k] = 0.0
        for (i, j), value in self.equations.jacobian_at(time, self.state, self.track.known).items():
            first[band.at(i, j)] = -value
        for k in span(builder, 0, band.size, band.is_unrolled):
            for number, plane in enumerate(others):
                plane[k] = 0.0 if number % 2 else first[k]
        for k in span(builder, 0, band.n, band.is_unrolled):
            for plane, shift in zip(self.planes, sum(self.tableau.eigenvalues, ()), strict=True):
                plane[band.at(k, k)] = builder.fma(rate, float(shift), plane[band.at(k, k)])
        for factors in self.factors:
            factors.factor()

    def _guess(self, step: Value) -> None:
        """Follow the last step's polynomial, unless that is too far."""
        builder, ratio = self.builder, step / self.earlier.get()
        is_near, rows = ratio <= _MOST_FACTOR, []
        for node in self.tableau.nodes:
            x = builder.fma(ratio, node, 1.0)
            row = [
                functools.reduce(lambda total, c: (total + c) * x, reversed(each), self.track.spread(0.0))
                for each in self.tableau.basis
            ]
            rows.append([*row[:-1], row[-1] - 1.0])
        for k in self._each():
            previous = [x[k] for x in self.previous]
            for stage, row in zip(self.stages, rows, strict=True):
                stage[k] = builder.select(is_near, combined(row, previous), 0.0)

    def _solve(self, count: int) -> None:
        """The `changes` of the first `count` eigenvalues, in place."""
        for block in span(self.builder, 0, 1 + self.equations.op.blocks, is_unrolled=False):
            for factors, part in zip(self.factors[:count], self.parts, strict=False):
                factors.solve(Numbers(self.changes[part]).after(block * self.equations.n))

    def _iterate(self, active: Value, time: Value, step: Value) -> Value:
        """Flags the lanes in which the stages settle."""
        track, builder, tableau, rate = self.track, self.builder, self.tableau, 1.0 / step
        going, settled, before, count = (
            track.variable(False),
            track.variable(False),
            track.variable(),
            track.variable(),
        )
        going.set(active)
        with builder.repeat_while(lambda: builder.any(going.get())):
            for node, stage, slope in zip(tableau.nodes, self.stages, self.slopes, strict=True):
                for k in self._each():
                    self.point[k] = self.state[k] + stage[k]
                self.equations.slope(builder.fma(step, node, time), self.point, slope, track.known, False)
            for k in self._each():
                slopes, stages = [x[k] for x in self.slopes], [x[k] * rate for x in self.stages]
                for out, a, b in zip(self.changes, tableau.from_slopes, tableau.from_stages, strict=True):
                    out[k] = combined(a, slopes, combined(b, stages))
            self._solve(len(self.factors))
            largest, moves = track.variable(), going.get()
            for k in self._each():
                changes = [combined(row, [x[k] for x in self.changes]) for row in tableau.to_stages]
                for stage, change in zip(self.stages, changes, strict=True):
                    stage[k] = builder.select(moves, stage[k] + change, stage[k])
                scale = 1.0 / track.tolerance(k, self.state[k], self.state[k] + self.stages[-1][k])
                self.scales[k] = scale
                for change in changes:
                    track.note(largest, change * scale)
            size, last = track.of_subject(largest), before.get()
            # The changes to come sum to a geometric series.
            is_done = (size < 0.1 * _SETTLED) | (size * size < (last - size) * _SETTLED)
            count.set(count.get() + 1.0)
            # The sensitivities follow the states one iteration behind, so their changes may grow at first.
            has_hope = (size < builder.select(count.get() < 4.0, np.inf, last)) & (
                count.get() < _MOST_ITERATIONS
            )
            settled.set(settled.get() | (moves & is_done))
            going.set(moves & ~is_done & has_hope)
            before.set(size)
        return settled.get()

    def _error(self, rate: Value) -> Value:
        """The polynomial's defect at the start, damped in the stiff components by the real system."""
        track, largest, defect = self.track, self.track.variable(), self.changes[0]
        for k in self._each():
            defect[k] = self.slope[k] - combined(self.tableau.first_slope, [x[k] for x in self.stages]) * rate
        self._solve(1)
        for k in self._each():
            track.note(largest, defect[k] * self.scales[k])
        return track.of_subject(largest)
