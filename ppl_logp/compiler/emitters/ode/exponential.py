"""A linear system with constant coefficients, to rounding error, by the matrix exponential.

A table holds the exponential for a short `unit` of time, and its repeated squares. An interval takes one
product with a vector for each bit of its whole units, and Taylor's series for the rest. Each column of the
table is an array of states, so its sensitivities are the exponential's derivatives. A last column holds the
constant terms.
"""

from collections.abc import Iterator

import numpy as np

from ppl_logp.assembler.builder import INT, Value, Variable
from ppl_logp.compiler.emitters.ode.equations import Equations
from ppl_logp.compiler.emitters.ode.lanes import Position, Rows, combined, is_same, span, worse
from ppl_logp.compiler.emitters.ode.track import Track

_REACH, _TERMS = 0.125, 10
"""The unit times the norm of the matrix is at most the first, where so many terms reach rounding error."""
_LEVELS = 80
_EXPONENT = 0x7FF << 52


def _columns(equations: Equations) -> int:
    return equations.n + any(None in form for form in equations.system.linear_forms or [])


class Exponential:
    def __init__(self, track: Track):
        self.track, self.builder, self.equations = track, track.builder, track.equations
        self.n, self.size, self.columns = self.equations.n, self.equations.size, _columns(self.equations)
        self.table, self.gaps = track.memory["table"], track.memory["gaps"]
        self.start, self.sum = track.array("start"), track.array("sum")
        self.unit, self.levels = track.variable(), Variable(self.builder, self.builder.constant(0, INT))

    @staticmethod
    def room(equations: Equations) -> dict[str, int]:
        table = _LEVELS * _columns(equations) * equations.size
        return {"start": equations.size, "sum": equations.size, "gaps": equations.n, "table": table}

    def begin_group(self) -> None:
        pass

    def begin_segment(self, is_first: Value) -> None:
        track, builder = self.track, self.builder
        with builder.when(is_first | self.equations.reads_values):
            sums = [track.spread(1e-280)] * self.n
            for (i, _), value in self.equations.jacobian_at(
                track.time.get(), track.state, track.known
            ).items():
                sums[i] += abs(value)
            norm = sums[0]
            for each in sums[1:]:
                norm = worse(norm, each)
            # A power of two divides an interval exactly.
            self.unit.set(builder.from_bits(builder.bits(_REACH / norm) & _EXPONENT))
            self.levels.set(0)

    def advance(self, out: Rows) -> None:
        track, builder, unit = self.track, self.builder, self.unit.get()
        length = track.target.get() - track.time.get()
        whole = builder.select(length > 0.0, builder.intrinsic("floor", length / unit), 0.0)
        # A coefficient that is NaN makes the unit infinite.
        track.failed.set(track.failed.get() | ~(whole < 2.0**_LEVELS) | ((length > 0.0) & ~(unit < np.inf)))
        bits, level = track.variable(), Variable(builder, builder.constant(0, INT))
        bits.set(builder.select(track.failed.get(), 0.0, whole))
        rest = builder.select(track.failed.get(), 0.0, length - whole * unit)
        with builder.when(builder.any(rest > 0.0)):
            self._series(track.state, rest, track.spread(1.0))
            track.copy(self.sum, track.state, rest > 0.0)
        with builder.repeat_while(lambda: builder.any(bits.get() > 0.0)):
            with builder.when(level.get().eq(self.levels.get())):
                builder.either(level.get().eq(0), self._first_level, self._next_level)
                self.levels.set(level.get() + 1)
            half = builder.intrinsic("floor", bits.get() * 0.5)
            is_odd = bits.get() > half * 2.0
            with builder.when(builder.any(is_odd)):
                self._multiply(self._level(level.get()), track.state, track.spread(1.0))
                track.copy(self.sum, track.state, is_odd)
            bits.set(half)
            level.set(level.get() + 1)
            track.work(self.n * self.size)
        track.time.set(track.target.get())
        track.reached.set(track.target.get())
        track.copy(track.state, out)

    def _level(self, level: Position) -> Rows:
        return self.table.after(level * (self.columns * self.size))

    def _span(self, count: int) -> Iterator[Position]:
        return span(self.builder, 0, count, self.equations.is_small)

    def _series(self, start: Rows, length: Value, weight: Value) -> None:
        """Into `sum`, by Horner's rule. It is then `start` plus `length` times the track's slope."""
        track, builder = self.track, self.builder
        inverses = Rows(builder.table("ode.inverses", (1 / np.arange(_TERMS, 0, -1)).tolist()), 1)
        track.copy(start, self.sum)
        with builder.count(0, _TERMS) as term:
            self.equations.slope(weight, self.sum, track.slope, track.known)
            share = length * inverses[term]
            for k in track.each():
                self.sum[k] = builder.fma(track.slope[k], share, start[k])

    def _multiply(self, matrix: Rows, vector: Rows, weight: Value) -> None:
        """Into `sum`."""
        n, size, fma = self.n, self.size, self.builder.fma
        for k in self.track.each():
            self.sum[k] = matrix[n * size + k] * weight if self.columns > n else 0.0
        for j in self._span(n):
            column, own = matrix.after(j * size), vector[j]
            for i in self._span(n):
                self.sum[i] = fma(column[i], own, self.sum[i])
            for block in self._span(self.equations.op.blocks):
                change = vector[(first := (block + 1) * n) + j]
                for i in self._span(n):
                    self.sum[first + i] = combined(
                        [column[first + i], column[i]], [own, change], self.sum[first + i]
                    )

    def _weight(self, column: Value) -> Value:
        return self.track.spread(self.builder.select(column.eq(self.n), 1.0, 0.0))

    def _first_level(self) -> None:
        track, builder, unit = self.track, self.builder, self.unit.get()
        with builder.count(0, self.columns) as j:
            for k in track.each():
                self.start[k] = builder.select(is_same(builder, k, j) & (j < self.n), 1.0, 0.0)
            self._series(self.start, unit, self._weight(j))
            track.copy(self.sum, self.table.after(j * self.size))
            for i in self._span(self.n):
                self.gaps[i] = builder.select(is_same(builder, i, j), track.slope[i] * unit, self.gaps[i])

    def _next_level(self) -> None:
        """A diagonal entry near 1 would lose a slow rate's digits, so `gaps` keeps its distance from 1."""
        track, builder, n, size = self.track, self.builder, self.n, self.size
        old, new = self._level(self.levels.get() - 1), self._level(self.levels.get())
        with builder.count(0, self.columns) as column:
            self._multiply(old, old.after(column * size), self._weight(column))
            track.copy(self.sum, new.after(column * size))
        for i in self._span(n):
            gap = track.variable()
            gap.set(self.gaps[i] * (self.gaps[i] + 2.0))
            for j in self._span(n):
                across = builder.fma(old[i * size + j], old[j * size + i], gap.get())
                gap.set(builder.select(is_same(builder, i, j), gap.get(), across))
            is_near, entry = abs(gap.get()) < 0.5, new[i * size + i]
            new[i * size + i] = builder.select(is_near, gap.get() + 1.0, entry)
            self.gaps[i] = builder.select(is_near, gap.get(), entry - 1.0)
        track.work(n * n * size)
