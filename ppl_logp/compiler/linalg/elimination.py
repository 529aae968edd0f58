"""The factorisation L D Lᵀ of a sparse matrix, and solves with it, as steps on a tape.

One layout serves diagonal, block, bordered, banded, general and dense patterns. Short columns of one level
and length lie interleaved, so each step runs across all of them. A panel is one instruction.
"""

import numpy as np

from ppl_logp.compiler.linalg.circuit import PANEL, PANEL_ROWS, PANEL_SOLVE, RECIPROCAL, panel_width
from ppl_logp.compiler.linalg.ordering import Pattern
from ppl_logp.compiler.linalg.tape import ONE, Cells, PanelStep, Steps, Tape


class Elimination:
    """The matrix has `extra` more rows, which are full and are not eliminated: right-hand sides, in effect.

    Fill it through `entries`, and then call `factorise`. The last row has a derivative only if `is_active`.
    """

    def __init__(self, tape: Tape, pattern: Pattern, extra: int, is_active: bool) -> None:
        self._tape, self._level, self._is_active = tape, pattern.level, is_active
        self.size = size = len(pattern.place)
        self._order, extras, n_short = size + extra, np.arange(size, size + extra), len(pattern.level)
        self._panels = [x._replace(rows=np.append(x.rows, extras)) for x in pattern.panels]
        own = np.repeat(np.arange(n_short), pattern.counts) * self._order + pattern.rows
        short = np.sort(np.append(own, np.arange(n_short)[:, None] * self._order + extras))
        self._counts = pattern.counts + extra
        self._starts = np.cumsum(self._counts) - self._counts
        first = np.flatnonzero(np.diff(self._level, prepend=-1) | np.diff(self._counts, prepend=-1))
        column, members = short // self._order, np.diff(first, append=n_short)
        self._batches = list(zip(first.tolist(), members.tolist(), strict=True))
        leader, members = (np.repeat(x, members)[column] for x in (first, members))
        interleaved = self._starts[leader] + (np.arange(len(short)) - self._starts[column]) * members
        keys, places = [short], [interleaved + column - leader]
        #: The entries of the short columns, in their order in memory.
        self._in_memory, self._offsets = np.argsort(places[0]), [panel_width(len(short))]
        for first_column, count, is_fan, rows in self._panels:
            columns = np.arange(first_column, first_column + count)
            front = rows if is_fan else np.append(columns, rows)
            j, position = np.nonzero(columns[:, None] < front)
            keys.append(columns[j] * self._order + front[position])
            places.append(self._offsets[-1] + j * panel_width(len(front)) + position)
            self._offsets.append(self._offsets[-1] + count * panel_width(len(front)))
        earlier, later = np.triu_indices(extra, 1)
        keys.append(extras[earlier] * self._order + extras[later])
        places.append(self._offsets[-1] + np.arange(len(later)))
        self._keys, self._places = np.concatenate(keys), np.concatenate(places)
        self._column, self._row = np.divmod(self._keys, self._order)
        widest = max((panel_width(x.columns * (not x.is_fan) + len(x.rows)) for x in self._panels), default=0)
        length, room = panel_width(self._offsets[-1] + len(later)), widest * (widest + PANEL_ROWS)
        #: The matrix under the diagonal, minus L there, and room for one panel's work.
        self._values, self._factor, self._scratch = map(tape.aligned, (length, length, room))
        self._diagonal = tape.new(self._order)
        #: The diagonal D.
        self.pivots = self._diagonal[:size]

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Cells:
        """Of either triangle. After `factorise`, the extra rows hold their solutions with L."""
        low, high = np.minimum(rows, columns), np.maximum(rows, columns)
        found = np.minimum(np.searchsorted(self._keys, low * self._order + high), len(self._keys) - 1)
        return np.where(low == high, self._diagonal[low], self._values[self._places[found]])

    def _at(self, storage: Cells, slots: np.ndarray) -> Cells:
        return storage[self._places[slots]]

    def factorise(self) -> None:
        if n_short := len(level := self._level):
            inverse, slots, pivots = self._tape.new(n_short), self._in_memory, self.pivots[:n_short]
            column = self._column[slots]
            scaling = self._at(self._factor, slots), self._at(self._values, slots), inverse[column]
            later, earlier = (np.concatenate(x) for x in zip(*map(self._pairs, self._batches), strict=True))
            target = self.entries(self._row[later], self._row[earlier])
            update = target, self._at(self._factor, later), self._at(self._values, earlier)
            self._tape.record(
                Steps(inverse, pivots, pivots, 3 * level, function=RECIPROCAL),
                *self._split(slots, *scaling, 3 * level[column] + 1),
                *self._split(later, *update, 3 * level[self._column[later]] + 2),
            )
        targets = []
        for panel in self._panels:
            earlier, later = np.triu_indices(len(panel.rows))
            targets.append(self.entries(panel.rows[later], panel.rows[earlier]))
        self._record_panels(PANEL, self.pivots, targets, 1, True)

    def _record_panels(self, kind: int, own: Cells, listed: list[Cells], order: int, is_active: bool) -> None:
        steps = [
            PanelStep(
                kind, x.columns, len(x.rows), x.is_fan, [own[x.first], *starts, self._scratch[0]], cells
            )
            for x, cells, *starts in zip(
                self._panels,
                listed,
                self._values[self._offsets[:-1]],
                self._factor[self._offsets[:-1]],
                strict=True,
            )
        ]
        if steps:
            storage = np.concatenate([self._values, self._factor, self._scratch])
            written, read = (np.append(own, storage), storage) if kind == PANEL else (own, storage)
            self._tape.record_panels(steps[::order], written, read, is_active)

    def _split(self, slots: np.ndarray, c: Cells, a: Cells, b: Cells, stage: np.ndarray) -> list[Steps]:
        if self._is_active:
            return [Steps(c, a, b, stage)]
        is_last = self._row[slots] == self._order - 1
        return [Steps(c[at], a[at], b[at], stage[at], x) for at, x in ((~is_last, True), (is_last, False))]

    def _pairs(self, batch: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Each two entries of a column, whose product updates the matrix. The last row's square is no use."""
        first, members = batch
        starts = self._starts[first : first + members]
        earlier, later = ((x[:-1, None] + starts).ravel() for x in np.triu_indices(self._counts[first]))
        return later, earlier

    def _padded(self, x: Cells) -> Cells:
        """The last extra element is one, and the others are zero."""
        return np.concatenate([x, self._tape.new(self._order - self.size - 1), [ONE]])

    def substitute(self, x: Cells) -> None:
        """Solve with Lᵀ in place. The cells are adjacent."""
        padded = self._padded(x)
        self._record_panels(
            PANEL_SOLVE, x, [padded[panel.rows] for panel in self._panels], -1, self._is_active
        )
        if len(slots := self._in_memory):
            stage = self._level[-1] - self._level[self._column[slots]]
            slots, stage = slots[at := np.argsort(stage, kind="stable")], stage[at]
            operands = x[self._column[slots]], self._at(self._factor, slots), padded[self._row[slots]]
            self._tape.record(Steps(*operands, stage, self._is_active))

    def multiply(self, x: Cells) -> Cells:
        """The inverse of `substitute`, into new cells."""
        tape, others, slots = self._tape, self._tape.new(self.size), np.flatnonzero(self._column < self.size)
        slots = slots[np.argsort(self._places[slots])]
        tape.add_products(
            others[self._column[slots]], self._at(self._factor, slots), self._padded(x)[self._row[slots]]
        )
        return tape.add_multiples(tape.add_multiples(tape.new(self.size), 1.0, x), -1.0, others)
