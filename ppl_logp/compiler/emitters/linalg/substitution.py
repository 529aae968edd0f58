"""The inner loop of factorisations and triangular solves: each row less multiples of the rows before it.

A block of a panel's rows stays in registers. The finished rows lie side by side, in the nearest cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ppl_logp.assembler.builder import Operand, Value
from ppl_logp.compiler.emitters.linalg.panels import Matrix, Panel
from ppl_logp.compiler.tensor.node import INT

MAX_INLINE = 800
"""Up to this order these loops are quicker than the libraries' on one thread."""
MAX_PANEL = 32
"""Columns in a panel, on any processor."""
_BLOCK_ROWS = 4
_MIN_BLOCKED = 33
"""Fewer rows go one at a time, which is less code to compile."""


def divided(row: Sequence[Value], divisor: Value) -> list[Value]:
    return [value * (1.0 / divisor) for value in row]


class Substitution:
    """For panels of a matrix of this shape. `scratch` has room for `MAX_PANEL` doubles for each row."""

    def __init__(self, scratch: Value, rows: int, columns: int):
        self.builder, self._is_blocked, width = (
            scratch.builder,
            rows >= _MIN_BLOCKED,
            scratch.builder.cpu.width,
        )
        # A block's sums, one row's vectors and a weight fit the registers.
        self.length = min(columns, width * (4 if width == 8 else 3))
        self.panel = Panel(self.builder, 0, self.length)
        self.rows = Matrix(scratch, self.length + -self.length % width)

    def run(
        self,
        span: tuple[Operand, Operand, int],
        given: Callable[[Value], Sequence[Value]],
        weight: Callable[[Value, Value], Value],
        finish: Callable[[Value, list[Value]], list[Value]] | None,
        earlier: tuple[Operand | None, Operand | None] = (None, None),
    ) -> None:
        """Row i of `range(*span)` becomes `finish(i, given(i) - sum(weight(i, k) * row k))`.

        k runs over the range `earlier`, by default from the span's start to i. Without `finish` it must stop
        short of the span.
        """
        builder, step = self.builder, span[2]
        first, stop = (builder.coerce(x, INT, 1) for x in span[:2])

        def block(start: Value, count: int) -> None:
            rows = [start + step * k for k in range(count)]
            low, high = (
                default if x is None else x for x, default in zip(earlier, (first, start), strict=True)
            )
            initial = list(map(given, rows))
            sums = self.panel.add_rows(
                initial, self.rows, (low, high, step), lambda k: [-weight(i, k) for i in rows]
            )
            for done, k in enumerate(rows):
                values = finish(k, sums[done]) if finish else sums[done]
                self.panel.store(self.rows, k, values)
                for later in range(done + 1, count) if finish else ():
                    factor = -weight(rows[later], k)
                    sums[later] = [
                        builder.fma(factor, x, y) for x, y in zip(values, sums[later], strict=True)
                    ]

        # The odd rows come first, where they have least to subtract.
        middle = first + step * (((stop - first) * step) & (_BLOCK_ROWS - 1)) if self._is_blocked else stop
        with builder.count(first, middle, step) as i:
            block(i, 1)
        if self._is_blocked:
            with builder.count(middle, stop, step * _BLOCK_ROWS) as i:
                block(i, _BLOCK_ROWS)
