"""Cholesky's factorisation, and its derivative."""

import math
from collections.abc import Sequence

from ppl_logp.assembler.builder import Builder, Value, Variable
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.fortran import lapack
from ppl_logp.compiler.emitters.linalg.panels import Array, Matrix, Panel, fill
from ppl_logp.compiler.emitters.linalg.registers import factorise, fits_registers, pull_back
from ppl_logp.compiler.emitters.linalg.substitution import MAX_INLINE, MAX_PANEL, Substitution, divided
from ppl_logp.compiler.linalg.cholesky import Cholesky, CholeskyPullback
from ppl_logp.compiler.tensor.node import BOOL


class CholeskyEmitter(Emitter[Cholesky]):
    """Each row of the factor is a sum of the rows above it."""

    @property
    def library(self) -> str | None:
        return "dpotrf" if self.op.n > MAX_INLINE else None

    def scratch(self) -> int:
        return 0 if self.library else self.op.n * (MAX_PANEL + 1)

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n, matrix, upper = self.op.n, Matrix(args[0], self.op.n), Matrix(results[0], self.op.n)
        if fits_registers(builder, n):
            succeeded = factorise(builder, n, matrix, upper)
        elif self.library:
            fill(upper.pointer, n * n, 0.0)
            with builder.count(0, n) as i:
                fill(upper.address(i, i), n - i, matrix.address(i, i))
            succeeded = lapack(builder, "dpotrf", "L", n, upper.pointer, n)
        else:
            fill(upper.pointer, n * n, 0.0)
            succeeded = builder.constant(True, BOOL)
            self._emit_loops(builder, matrix, upper, scratch)
        # Not every LAPACK reports a NaN pivot. The last entry shows any failure on the way to it.
        with builder.when(~(succeeded & (upper.load(n - 1, n - 1) > 0.0)), rare=True):
            fill(upper.pointer, n * n, math.nan)

    def _emit_loops(self, builder: Builder, matrix: Matrix, upper: Matrix, scratch: Value) -> None:
        """Panels from left to right. The second overlaps the first, which has the least work to repeat."""
        n = self.op.n
        work, roots = Substitution(scratch, n, n), Array(builder.offset(scratch, n * MAX_PANEL))
        with builder.count(-(-n % work.length), n, work.length) as position:
            start = builder.intrinsic("smax", position, 0)
            panel = Panel(builder, start, work.length)

            def finish(i: Value, row: list[Value]) -> list[Value]:
                with builder.when(i >= start):
                    work.panel.store(work.rows, i, row)
                    roots[i] = builder.intrinsic("sqrt", work.rows.load(i, i - start))
                root = roots[i]
                row = [
                    builder.select(j > i, value, builder.select(j.eq(i), root, 0.0))
                    for j, value in zip(panel.columns(), divided(row, root), strict=True)
                ]
                panel.store(upper, i, row)
                return row

            span = (0, start + work.length, 1)
            work.run(span, lambda i: panel.load(matrix, i), lambda i, k: upper.load(k, i), finish)


class CholeskyPullbackEmitter(Emitter[CholeskyPullback]):
    """Back substitution for the symmetric S, in panels from right to left.

    A panel's rows below the diagonal are the columns of earlier panels, so each entry is solved for once.
    """

    def scratch(self) -> int:
        return self.op.n * MAX_PANEL

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        n = self.op.n
        upper, given, result = (Matrix(x, n) for x in (*args, *results))
        fill(result.pointer, n * n, 0.0)
        with builder.when(~upper.load(0, 0).isnan()):
            if fits_registers(builder, n):
                pull_back(builder, n, upper, given, result)
            else:
                work = Substitution(scratch, n, n)
                with builder.count(n - work.length, -work.length, -work.length) as position:
                    self._emit_panel(work, builder.intrinsic("smax", position, 0), upper, given, result)
                with builder.count(0, n) as i:
                    result.store(i, i, 0.5 * result.load(i, i))

    def _emit_panel(
        self, work: Substitution, start: Value, upper: Matrix, given: Matrix, result: Matrix
    ) -> None:
        builder, last, stop = work.builder, self.op.n - 1, start + work.length
        panel, rows = Panel(builder, start, work.length), work.rows
        with builder.count(stop, self.op.n) as k:
            for column in range(work.length):
                rows.store(k, column, result.load(start + column, k))

        def finish(i: Value, row: list[Value]) -> list[Value]:
            panel.store(result, i, row := divided(row, upper.load(i, i)))
            return row

        # The square on the diagonal: first what the rows below it give, and then its own rows, one by one.
        work.run(
            (stop - 1, start - 1, -1),
            lambda i: panel.load(given, i),
            upper.load,
            None,
            earlier=(last, stop - 1),
        )
        with builder.count(stop - 1, start - 1, -1) as i:
            corner, pivot = Variable(builder, rows.load(i, i - start)), upper.load(i, i)
            partial = [work.panel.load(rows, i)]
            [row] = work.panel.add_rows(partial, rows, (stop - 1, i, -1), lambda k: [-upper.load(i, k)])
            row = [
                builder.select(j > i, x, 0.0)
                for j, x in zip(panel.columns(), divided(row, pivot), strict=True)
            ]
            work.panel.store(rows, i, row)
            panel.store(result, i, row)
            with builder.count(i + 1, stop) as k:
                rows.store(k, i - start, entry := rows.load(i, k - start))
                corner.set(builder.fma(-upper.load(i, k), entry, corner.get()))
            rows.store(i, i - start, entry := corner.get() / pivot)
            result.store(i, i, entry)
        if work.length < self.op.n:
            work.run(
                (start - 1, -1, -1), lambda i: panel.load(given, i), upper.load, finish, earlier=(last, None)
            )
