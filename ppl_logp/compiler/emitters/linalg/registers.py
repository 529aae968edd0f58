"""Cholesky's factorisation and its derivative, for a matrix whose rows fit in two vectors each.

Each pivot waits for the one before it, so nothing on the way between them passes through memory.
"""

import functools
import operator
from collections.abc import Callable, Sequence

from ppl_logp.assembler.builder import Builder, Value
from ppl_logp.compiler.emitters.linalg.panels import Matrix
from ppl_logp.compiler.tensor.node import BOOL

_Row = dict[int, Value]
"""Vectors, by their first column. The second overlaps the first."""


def fits_registers(builder: Builder, n: int) -> bool:
    return n <= 2 * builder.cpu.width


class _Triangle:
    """Rows from a column onward. The lanes before that column hold anything."""

    def __init__(self, builder: Builder, n: int):
        self.builder, self.lanes = builder, min(builder.cpu.width, 2 ** (n.bit_length() - 1))
        self.last = n - self.lanes

    def load(self, matrix: Matrix, i: int) -> _Row:
        return {start: matrix.load(i, start, self.lanes) for start in (0, self.last)[i >= self.last :]}

    def entry(self, row: _Row, column: int) -> Value:
        """In every lane."""
        start = self.last if column >= self.last else 0
        return self.builder.shuffle(row[start], [column - start] * self.lanes)

    def where(self, start: int, holds: Callable[[int], bool], value: Value, other: Value | float) -> Value:
        """`value` in the columns for which `holds`."""
        order = [k if holds(start + k) else self.lanes + k for k in range(self.lanes)]
        return self.builder.shuffle(value, order, self.builder.coerce(other, value.kind, self.lanes))

    def store(self, matrix: Matrix, i: int, diagonal: Value, row: _Row) -> None:
        """With zeros before the diagonal."""
        for start in dict.fromkeys((0, self.last)):
            rest = self.where(start, i.__eq__, diagonal, 0.0)
            matrix.store(i, start, self.where(start, i.__lt__, row.get(start, rest), rest))


def factorise(builder: Builder, n: int, matrix: Matrix, upper: Matrix) -> Value:
    """Whether every pivot was positive."""
    triangle, succeeded = _Triangle(builder, n), builder.constant(True, BOOL)
    rows = [triangle.load(matrix, i) for i in range(n)]
    for i, row in enumerate(rows):
        pivot = triangle.entry(row, i)
        inverse = builder.coerce(-1.0 / builder.lane(pivot, 0), pivot.kind, pivot.lanes)
        for k in range(i + 1, n):
            entry = triangle.entry(row, k)
            rows[k] = {start: builder.fma(entry, row[start] * inverse, x) for start, x in rows[k].items()}
        root = builder.intrinsic("sqrt", builder.lane(pivot, 0))
        scaled = {start: x * (1.0 / root) for start, x in row.items()}
        triangle.store(upper, i, builder.coerce(root, root.kind, pivot.lanes), scaled)
        succeeded &= root > 0.0
    return succeeded


def pull_back(builder: Builder, n: int, upper: Matrix, given: Matrix, result: Matrix) -> None:
    """From the last row up. Each row of the symmetric S is also a column of the rows below it."""
    triangle, rows = _Triangle(builder, n), dict[int, _Row]()
    for i in reversed(range(n)):
        row, inverse = triangle.load(given, i), 1.0 / upper.load(i, i)
        weights = {k: builder.coerce(-upper.load(i, k), inverse.kind, triangle.lanes) for k in rows}
        for k, below in rows.items():
            row = {at: builder.fma(weights[k], below[at], x) if at in below else x for at, x in row.items()}
        row = {start: x * inverse for start, x in row.items()}
        entries = {k: triangle.entry(row, k) for k in rows}
        terms = [builder.coerce(given.load(i, i), inverse.kind, triangle.lanes)]
        diagonal = _sum([*terms, *(weights[k] * entries[k] for k in rows)]) * inverse
        triangle.store(result, i, 0.5 * diagonal, row)
        rows[i], entries[i] = row, diagonal
        for k, x in entries.items():
            rows[k] = {at: triangle.where(at, i.__eq__, x, rows[k].get(at, 0.0)) for at in row}


def _sum(terms: Sequence[Value]) -> Value:
    if len(terms) <= 2:
        return functools.reduce(operator.add, terms)
    return _sum(terms[: len(terms) // 2]) + _sum(terms[len(terms) // 2 :])
