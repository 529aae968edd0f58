"""Banded Gaussian elimination, real or complex, in which each lane has its own matrix and its own pivots."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ppl_logp.assembler.builder import BOOL, Value, Variable
from ppl_logp.compiler.emitters.ode.lanes import Position, Rows, at_most, span

Number: TypeAlias = Sequence[Value]
"""A real part, and perhaps an imaginary one."""
_MOST_UNROLLED = 4
_PIVOT_RATIO = 10.0
"""Rows change places only for so much larger a pivot. Newton's iteration mends what that loses."""


class Numbers:
    """An array for each part."""

    def __init__(self, parts: Sequence[Rows]):
        self.parts = parts

    def after(self, count: Position) -> "Numbers":
        return Numbers([x.after(count) for x in self.parts])

    def __getitem__(self, position: Position) -> Number:
        return [x[position] for x in self.parts]

    def __setitem__(self, position: Position, number: Number) -> None:
        for array, value in zip(self.parts, number, strict=True):
            array[position] = value

    def exchange(self, flags: Value, first: Position, second: Position) -> None:
        for x in self.parts:
            a, b = x[first], x[second]
            x[first], x[second] = flags.builder.select(flags, b, a), flags.builder.select(flags, a, b)


def _times(a: Number, b: Number) -> Number:
    fma = a[0].builder.fma
    return [a[0] * b[0]] if len(a) == 1 else [fma(a[0], b[0], -(a[1] * b[1])), fma(a[0], b[1], a[1] * b[0])]


def _less_product(x: Number, a: Number, b: Number) -> Number:
    fma = a[0].builder.fma
    if len(a) == 1:
        return [fma(-a[0], b[0], x[0])]
    return [fma(a[1], b[1], fma(-a[0], b[0], x[0])), fma(-a[1], b[0], fma(-a[0], b[1], x[1]))]


def _reciprocal(a: Number) -> Number:
    if len(a) == 1:
        return [1.0 / a[0]]
    scale = 1.0 / a[0].builder.fma(a[0], a[0], a[1] * a[1])
    return [a[0] * scale, -a[1] * scale]


def _size(a: Number) -> Value:
    return abs(a[0]) if len(a) == 1 else abs(a[0]) + abs(a[1])


class Band:
    """Where a matrix of order `n` and its factors have entries. Exchanges widen the upper band."""

    def __init__(self, n: int, places: Sequence[tuple[int, int]]):
        self.n, self.is_unrolled = n, n <= _MOST_UNROLLED
        self.lower = max([0, *(i - j for i, j in places)])
        self.upper = min(n - 1, self.lower + max([0, *(j - i for i, j in places)]))
        self._stride = min(n, self.lower + self.upper)
        self.size = self.at(n - 1, n - 1) + 1

    def at(self, row: Position, column: Position) -> Position:
        return row * self._stride + column


class Factors:
    """They overwrite `matrix`, with the reciprocals of the pivots on its diagonal."""

    def __init__(self, band: Band, matrix: Numbers, exchanges: Rows):
        self.band, self.matrix, self.exchanges, self.builder = band, matrix, exchanges, exchanges.builder
        self.has_exchanges = Variable(self.builder, self.builder.constant(False, BOOL))

    def _span(self, start: Position, stop: Position) -> Iterator[Position]:
        return span(self.builder, start, at_most(stop, self.band.n), self.band.is_unrolled)

    def _below(self, k: Position) -> Iterator[Position]:
        return self._span(k + 1, k + (self.band.lower + 1))

    def factor(self) -> None:
        builder, band, a, at = self.builder, self.band, self.matrix, self.band.at
        self.has_exchanges.set(False)
        for k in self._span(0, band.n):
            for i in self._below(k):
                is_better = _size(a[at(i, k)]) > _size(a[at(k, k)]) * _PIVOT_RATIO
                self.exchanges[at(i, k)] = builder.select(is_better, 1.0, 0.0)
                with builder.when(builder.any(is_better), rare=True):
                    self.has_exchanges.set(True)
                    for j in self._span(k, k + (band.upper + 1)):
                        a.exchange(is_better, at(k, j), at(i, j))
            a[at(k, k)] = inverse = _reciprocal(a[at(k, k)])
            for i in self._below(k):
                a[at(i, k)] = multiple = _times(a[at(i, k)], inverse)
                for j in self._span(k + 1, k + (band.upper + 1)):
                    a[at(i, j)] = _less_product(a[at(i, j)], multiple, a[at(k, j)])

    def solve(self, x: Numbers) -> None:
        """In place."""
        builder, band, a, at = self.builder, self.band, self.matrix, self.band.at
        for k in self._span(0, band.n - 1 if band.lower else 0):
            with builder.when(self.has_exchanges.get(), rare=True):
                for i in self._below(k):
                    x.exchange(self.exchanges[at(i, k)] > 0.0, k, i)
            own = x[k]
            for i in self._below(k):
                x[i] = _less_product(x[i], a[at(i, k)], own)
        for done in self._span(0, band.n):
            k = band.n - 1 - done
            x[k] = own = _times(x[k], a[at(k, k)])
            for back in span(builder, 0, at_most(k, band.upper), band.is_unrolled):
                i = k - 1 - back
                x[i] = _less_product(x[i], a[at(i, k)], own)
