"""Solving with a triangular matrix."""

from collections.abc import Sequence

from ppl_logp.assembler.builder import Builder, Value
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.fortran import blas
from ppl_logp.compiler.emitters.linalg.panels import Matrix, Panel, fill
from ppl_logp.compiler.emitters.linalg.substitution import MAX_INLINE, MAX_PANEL, Substitution, divided
from ppl_logp.compiler.linalg.triangular import TriangularSolve

_MAX_INLINE_FOR_VECTOR = 32
"""Our loops are vectorised across the columns, so one column is soon left to BLAS."""


class TriangularSolveEmitter(Emitter[TriangularSolve]):
    @property
    def library(self) -> str | None:
        if self.op.columns == 1:
            return "dtrsv" if self.op.shape[0] > _MAX_INLINE_FOR_VECTOR else None
        return "dtrsm" if self.op.shape[0] > MAX_INLINE else None

    def scratch(self) -> int:
        return 0 if self.library else self.op.shape[0] * MAX_PANEL

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        (stored, right), (solution,), n, columns = args, results, self.op.shape[0], self.op.columns
        if not self.library:
            return self._emit_loops(stored, Matrix(right, columns), Matrix(solution, columns), scratch)
        fill(solution, n * columns, right)
        triangle, diagonal = "L" if self.op.lower == self.op.transposed else "U", "U" if self.op.unit else "N"
        if columns == 1:
            flip = "N" if self.op.transposed else "T"
            blas(builder, "dtrsv", triangle, flip, diagonal, n, stored, n, solution, 1)
        else:
            flip, operands = "T" if self.op.transposed else "N", (stored, n, solution, columns)
            blas(builder, "dtrsm", "R", triangle, flip, diagonal, columns, n, 1.0, *operands)

    def _emit_loops(self, stored: Value, right: Matrix, solution: Matrix, scratch: Value) -> None:
        builder, n, columns = scratch.builder, self.op.shape[0], self.op.columns
        matrix, work = Matrix.stored(stored, n, n, self.op.transposed), Substitution(scratch, n, columns)
        length = work.length
        with builder.count(0, columns, length) as position:  # The last panel overlaps the one before it.
            panel = Panel(builder, builder.intrinsic("smin", position, columns - length), length)

            def finish(i: Value, row: list[Value]) -> list[Value]:
                row = row if self.op.unit else divided(row, matrix.load(i, i))
                panel.store(solution, i, row)
                return row

            span = (0, n, 1) if self.op.lower else (n - 1, -1, -1)
            work.run(span, lambda i: panel.load(right, i), matrix.load, finish)
