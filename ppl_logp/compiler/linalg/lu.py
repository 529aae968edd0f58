"""The LU factorisation with partial pivoting. It has no derivative: those who use it have formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.assembler.builder import Builder, Variable
from ppl_logp.compiler.assembler.values import Value
from ppl_logp.compiler.linalg.fortran import INTEGER, lapack, method
from ppl_logp.compiler.linalg.matrices import entries, from_entries
from ppl_logp.compiler.linalg.panels import Matrix, each_vector, fill
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node, Shape
from ppl_logp.compiler.tensor.routine import NativeRoutine, call
from ppl_logp.compiler.tensor.shaping import stack
from ppl_logp.compiler.tensor.views import constant, subscript, transpose

__all__ = ["Factors", "eliminate", "factorise"]

_MAX_INLINE = 64


class Factors(NamedTuple):
    """`matrix[rows] = L @ U`."""

    packed: Node
    """U, and below it L without its unit diagonal."""
    rows: Node
    sign: Node
    """That of the permutation."""


def factorise(matrix: Node) -> Factors:
    packed, rows, sign = call(LU(matrix.shape[0]), transpose(matrix))
    return Factors(transpose(packed), rows, sign)


def eliminate(matrix: Node, right: Node) -> tuple[Node, Node, Node]:
    """For a tiny matrix: U, `right` after the same steps, and the sign of the permutation."""
    rows = [[*row, subscript(right, i)] for i, row in enumerate(entries(matrix))]
    n, sign = len(rows), constant(1.0)
    for k in range(n):
        for i in range(k + 1, n):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            sign = select(swap, -sign, sign)
            for j in range(k, n + 1):
                a, b = rows[k][j], rows[i][j]
                rows[k][j], rows[i][j] = select(swap, b, a), select(swap, a, b)
        pivot = select(f.eq(rows[k][k], 0), 1.0, rows[k][k])
        for row in rows[k + 1 :]:
            ratio = row[k] / pivot
            row[k:] = [constant(0.0), *(row[j] - ratio * rows[k][j] for j in range(k + 1, n + 1))]
    return from_entries([row[:n] for row in rows]), stack([row[n] for row in rows]), sign


@dataclass(frozen=True)
class LU(NativeRoutine):
    """As in LAPACK, the argument and the factors are stored column by column."""

    n: int

    @property
    def _library(self) -> str | None:
        return "dgetrf" if self.n > _MAX_INLINE else None

    def results(self) -> Sequence[tuple[Shape, str]]:
        return [((self.n, self.n), FLOAT), ((self.n,), INT), ((), FLOAT)]

    def scratch(self) -> int:
        return self.n

    def cost(self) -> float:
        return 4 * self.n**2 + self.n**3 / 10

    def describe(self) -> str:
        return f"LU factorisation of order {self.n}, {method(self._library)}"

    def evaluate(self, columns: np.ndarray) -> list[np.ndarray]:
        from scipy.linalg.lapack import dgetrf

        packed, pivots, _ = dgetrf(columns.T)
        rows = np.arange(self.n)
        for k, pivot in enumerate(pivots):
            rows[[k, pivot]] = rows[[pivot, k]]
        return [packed.T, rows, (-1.0) ** np.sum(pivots != np.arange(self.n))]

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, (packed, rows, sign) = self.n, results
        fill(packed, n * n, args[0])
        if self._library:
            lapack(builder, "dgetrf", n, n, packed, n, scratch)
        with builder.count(0, n) as k:
            builder.store(builder.offset(rows, k, INT), k)
        builder.store(sign, builder.constant(1.0))
        with builder.count(0, n) as k:
            if self._library:
                reported = builder.load(builder.offset(scratch, k, INTEGER), INTEGER)
                # The rows become indices, so they are kept in range whatever the library makes of NaNs.
                pivot = builder.intrinsic("umin", builder.convert("sext", reported, INT) - 1, n - 1)
            else:
                pivot = self._emit_step(builder, Matrix(packed, 1, n), k)
            _swap(builder.offset(rows, k, INT), builder.offset(rows, pivot, INT), INT)
            builder.store(sign, builder.load(sign) * builder.select(pivot.eq(k), 1.0, -1.0))

    def _emit_step(self, builder: Builder, matrix: Matrix, k: Value) -> Value:
        """Clear column `k` below the diagonal. Returns the row that was swapped with row `k`."""
        n, best, largest = self.n, Variable(builder, k), Variable(builder, abs(matrix.load(k, k)))
        with builder.count(k + 1, n) as i:
            size = abs(matrix.load(i, k))
            is_larger = size > largest.get()
            best.set(builder.select(is_larger, i, best.get()))
            largest.set(builder.select(is_larger, size, largest.get()))
        with builder.count(0, n) as j:
            _swap(matrix.address(k, j), matrix.address(best.get(), j), FLOAT)
        pivot = matrix.load(k, k)
        pivot = builder.select(pivot.eq(0.0), 1.0, pivot)
        for i, lanes in each_vector(builder, k + 1, n):
            ratio = matrix.load(i, k, lanes) / pivot
            matrix.store(i, k, ratio)
            with builder.count(k + 1, n) as j:
                matrix.store(i, j, builder.fma(-ratio, matrix.load(k, j), matrix.load(i, j, lanes)))
        return best.get()


def _swap(first: Value, second: Value, kind: str) -> None:
    builder = first.builder
    a, b = builder.load(first, kind), builder.load(second, kind)
    builder.store(first, b)
    builder.store(second, a)
