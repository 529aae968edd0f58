"""Solving with a triangular matrix, and inverting a product of two."""

from collections.abc import Sequence

from ppl_logp.assembler.builder import Builder, Value
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.fortran import blas, lapack
from ppl_logp.compiler.emitters.linalg.panels import Matrix, each_panel, fill
from ppl_logp.compiler.linalg.gaussian import InverseFromFactor
from ppl_logp.compiler.linalg.matrices import SMALL
from ppl_logp.compiler.linalg.triangular import TriangularSolve

_MAX_INLINE_FOR_VECTOR = 32
"""Our loops are vectorised across the columns, so one column is soon left to BLAS."""


class TriangularSolveEmitter(Emitter[TriangularSolve]):
    @property
    def library(self) -> str | None:
        if self.op.columns == 1:
            return "dtrsv" if self.op.shape[0] > _MAX_INLINE_FOR_VECTOR else None
        return "dtrsm" if self.op.shape[0] > SMALL else None

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        (stored, right), (solution,), n, columns = args, results, self.op.shape[0], self.op.columns
        if not self.library:
            return self._emit_loops(builder, stored, Matrix(right, columns), Matrix(solution, columns))
        fill(solution, n * columns, right)
        triangle, diagonal = "L" if self.op.lower == self.op.transposed else "U", "U" if self.op.unit else "N"
        if columns == 1:
            flip = "N" if self.op.transposed else "T"
            blas(builder, "dtrsv", triangle, flip, diagonal, n, stored, n, solution, 1)
        else:
            flip, operands = "T" if self.op.transposed else "N", (stored, n, solution, columns)
            blas(builder, "dtrsm", "R", triangle, flip, diagonal, columns, n, 1.0, *operands)

    def _emit_loops(self, builder: Builder, stored: Value, right: Matrix, solution: Matrix) -> None:
        n = self.op.shape[0]
        matrix = Matrix.stored(stored, n, n, self.op.transposed)
        first, stop, step = (0, n, 1) if self.op.lower else (n - 1, -1, -1)
        for panel in each_panel(builder, self.op.columns):
            with builder.count(first, stop, step) as i:
                given = [panel.load(right, i)]
                [row] = panel.add_rows(given, solution, (first, i, step), lambda k: [-matrix.load(i, k)])
                if not self.op.unit:
                    scale = 1.0 / matrix.load(i, i)
                    row = [value * scale for value in row]
                panel.store(solution, i, row)


class InverseFromFactorEmitter(Emitter[InverseFromFactor]):
    """LAPACK fills the upper triangle, and our loops the lower."""

    @property
    def library(self) -> str | None:
        return None if self.op.lower else "dpotri"

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, upper, inverse = self.op.n, Matrix(args[0], self.op.n), Matrix(results[0], self.op.n)
        fill(inverse.pointer, n * n, upper.pointer if self.library else 0.0)
        if self.library:
            lapack(builder, "dpotri", "L", n, inverse.pointer, n)
            return
        # Two solves. The rows above a panel's first column are zero in one and unwanted in the other.
        for panel in each_panel(builder, n):
            with builder.count(panel.start, n) as i:
                unit = [builder.select(j.eq(i), 1.0, 0.0) for j in panel.columns()]
                [row] = panel.add_rows([unit], inverse, (panel.start, i, 1), lambda k: [-upper.load(k, i)])
                panel.store(inverse, i, [value * (1.0 / upper.load(i, i)) for value in row])
            with builder.count(n - 1, panel.start - 1, -1) as i:
                halfway = [panel.load(inverse, i)]
                [row] = panel.add_rows(halfway, inverse, (n - 1, i, -1), lambda k: [-upper.load(i, k)])
                panel.store(inverse, i, [value * (1.0 / upper.load(i, i)) for value in row])
