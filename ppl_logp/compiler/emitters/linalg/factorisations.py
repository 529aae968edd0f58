"""LU and eigendecompositions."""

import math
from collections.abc import Sequence

from ppl_logp.assembler.builder import Builder, Value, Variable
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.fortran import lapack, pivot_at
from ppl_logp.compiler.emitters.linalg.panels import Array, Matrix, each_vector, fill
from ppl_logp.compiler.linalg.general import LU
from ppl_logp.compiler.linalg.spectral import SymmetricEigen
from ppl_logp.compiler.tensor.node import BOOL, INT

_MAX_INLINE_LU = 64
"""Our elimination is not blocked, so LAPACK takes over once the matrix outgrows a first-level cache."""
_REALS_PER_ROW, _INTEGERS_PER_ROW = 40, 10
"""LAPACK's working memory. The least is 26 and 10; more lets it work in blocks."""


class LUEmitter(Emitter[LU]):
    @property
    def library(self) -> str | None:
        return "dgetrf" if self.op.n > _MAX_INLINE_LU else None

    def scratch(self) -> int:
        return self.op.n

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, packed, rows, sign = self.op.n, results[0], Array(results[1], INT), Array(results[2])
        fill(packed, n * n, args[0])
        if self.library:
            lapack(builder, "dgetrf", n, n, packed, n, scratch)
        with builder.count(0, n) as k:
            rows[k] = k
        sign[0] = builder.constant(1.0)
        with builder.count(0, n) as k:
            if self.library:
                # The rows become indices, so they are kept in range whatever the library makes of NaNs.
                pivot = builder.intrinsic("umin", pivot_at(scratch, k), n - 1)
            else:
                pivot = self._emit_step(builder, Matrix(packed, 1, n), k)
            rows[k], rows[pivot] = rows[pivot], rows[k]
            sign[0] *= builder.select(pivot.eq(k), 1.0, -1.0)

    def _emit_step(self, builder: Builder, matrix: Matrix, k: Value) -> Value:
        """Clear column `k` below the diagonal. Returns the row that was swapped with row `k`."""
        n, best, largest = self.op.n, Variable(builder, k), Variable(builder, abs(matrix.load(k, k)))
        with builder.count(k + 1, n) as i:
            size = abs(matrix.load(i, k))
            is_larger = size > largest.get()
            best.set(builder.select(is_larger, i, best.get()))
            largest.set(builder.select(is_larger, size, largest.get()))
        with builder.count(0, n) as j:
            column = Array(builder.offset(matrix.pointer, j * n))
            column[k], column[best.get()] = column[best.get()], column[k]
        pivot = matrix.load(k, k)
        pivot = builder.select(pivot.eq(0.0), 1.0, pivot)
        for i, lanes in each_vector(builder, k + 1, n):
            ratio = matrix.load(i, k, lanes) / pivot
            matrix.store(i, k, ratio)
            with builder.count(k + 1, n) as j:
                matrix.store(i, j, builder.fma(-ratio, matrix.load(k, j), matrix.load(i, j, lanes)))
        return best.get()


class SymmetricEigenEmitter(Emitter[SymmetricEigen]):
    @property
    def library(self) -> str:
        return f"dsy{self.op.driver}"

    def scratch(self) -> int:
        return self.op.n * (self.op.n * (1 + self.op.any_signs) + _REALS_PER_ROW + _INTEGERS_PER_ROW + 2)

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, (values, vectors) = self.op.n, results
        reals, integers = n * _REALS_PER_ROW, n * _INTEGERS_PER_ROW
        work, counts, support = (builder.offset(scratch, n * n + k) for k in (0, reals, reals + integers))
        # LAPACK's iterations need not end on a NaN.
        is_sound = Variable(builder, builder.constant(True, BOOL))
        with builder.count(0, n * n) as k:
            is_sound.set(is_sound.get() & (abs(Array(args[0])[k]) < math.inf))
        with builder.when(is_sound.get()):
            side = "L" if self.op.lower else "U"
            if self.op.any_signs:  # This one works in place, and takes two squares of working memory.
                fill(vectors, n * n, args[0])
                memory = (scratch, 2 * n * n + reals, builder.offset(counts, n * n), integers)
                is_sound.set(lapack(builder, "dsyevd", "V", side, n, vectors, n, values, *memory))
            else:
                fill(scratch, n * n, args[0])
                problem = ("V", "A", side, n, scratch, n, 0.0, 0.0, 1, n, 0.0)
                answer = (0, values, vectors, n, support)
                is_sound.set(lapack(builder, "dsyevr", *problem, *answer, work, reals, counts, integers))
        with builder.when(~is_sound.get(), rare=True):
            fill(values, n, math.nan)
            fill(vectors, n * n, math.nan)
