"""A progress bar for each chain, in a terminal, a notebook or a log."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ppl_logp.progress.ticker import screen_kind
from ppl_logp.samplers import Progress

if TYPE_CHECKING:
    from rich.table import Table

_HEADINGS = ("Chain", "Phase", "Draws", "Divergences", "Step size", "Time left")
# A notebook redraws slowly, and a log keeps every frame.
_SECONDS_BETWEEN_FRAMES = {"terminal": 0.2, "notebook": 0.5, "log": 60.0}


class _Row(NamedTuple):
    share_done: float
    has_diverged: bool
    cells: tuple[str, ...]


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


class ProgressBars:
    """Draws what `read()` reports. A run that ends before the first `update` prints one plain table."""

    def __init__(self, read: Callable[[], Sequence[Progress]], draws: int, show: bool) -> None:
        self._read, self._draws, self._show = read, draws, show
        self._place = screen_kind() if show else "log"
        self._display: Any = None
        self._due = time.monotonic() + (_SECONDS_BETWEEN_FRAMES["log"] if self._place == "log" else 0)
        #: For each chain, when it was first seen in its present phase and how far it had come.
        self._marks: dict[tuple[int, bool], tuple[float, int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._display is not None:
            self._draw(self._rows())
            if self._place == "terminal":
                self._display.stop()
        elif self._show and kind is None:
            self._print(self._rows())

    def update(self) -> None:
        rows, now = self._rows(), time.monotonic()
        if now >= self._due:
            self._due = now + _SECONDS_BETWEEN_FRAMES[self._place]
            (self._print if self._place == "log" else self._draw)(rows)

    def _rows(self) -> list[_Row]:
        return [self._row(index, progress) for index, progress in enumerate(self._read())]

    def _row(self, index: int, progress: Progress) -> _Row:
        warmup = progress.warmup_draws
        total = self._draws + (max(warmup, progress.expected_warmup_draws) if progress.tuning else warmup)
        done, now = warmup + progress.draws, time.monotonic()
        phase, left = "warm-up" if progress.tuning else "sampling", "-"
        if progress.draws >= self._draws:
            phase, left = "done", _clock(0)
        elif done == 0:
            phase = "waiting"
        else:
            since, first = self._marks.setdefault((index, progress.tuning), (now, done))
            if done > first:
                left = _clock((total - done) * (now - since) / (done - first))
        draws = f"{warmup:,}" if progress.tuning else f"{progress.draws:,}/{self._draws:,}"
        step = f"{progress.step_size:.3g}" if done else "-"
        cells = (str(index), phase, draws, f"{progress.divergences:,}", step, left)
        return _Row(done / total, progress.divergences > 0, cells)

    def _print(self, rows: list[_Row]) -> None:
        table = [_HEADINGS, *(row.cells for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.rjust, cells, widths)) for cells in table)
        print("\n".join(lines), file=sys.stdout if self._place == "notebook" else sys.stderr, flush=True)

    def _draw(self, rows: list[_Row]) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table

        columns = [Column(heading, justify="right", no_wrap=True) for heading in _HEADINGS]
        table = Table("", *columns, box=None, pad_edge=False)
        for row in rows:
            colour = "red" if row.has_diverged else "blue"
            bar = ProgressBar(1, row.share_done, width=16, complete_style=colour, finished_style=colour)
            table.add_row(bar, *row.cells)
        if self._place == "notebook":
            self._draw_in_notebook(table)
            return
        if self._display is None:
            self._display = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)
            self._display.start()
        self._display.update(table, refresh=True)

    def _draw_in_notebook(self, table: Table) -> None:
        """rich's own live display needs ipywidgets, which a notebook may lack."""
        from IPython.display import HTML, display
        from rich.console import Console

        console = Console(
            record=True, file=io.StringIO(), force_jupyter=False, force_terminal=True, width=100
        )
        console.print(table)
        page = HTML(console.export_html(inline_styles=True, code_format="<pre>{code}</pre>"))
        if self._display is None:
            self._display = display(page, display_id=True)
        else:
            self._display.update(page)
