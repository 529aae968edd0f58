"""One line of progress for work that usually takes a moment, and sometimes much longer."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar

T = TypeVar("T")

# Short work prints nothing, and a notebook is not flooded.
_SECONDS_OF_SILENCE, _SECONDS_BETWEEN_UPDATES = 1.0, 0.25
_BAR = 16


def screen_kind() -> str:
    """Where progress would be read: "notebook", "terminal" or "log"."""
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return "notebook"
    return "terminal" if sys.stderr is not None and sys.stderr.isatty() else "log"


class Ticker:
    """Rewrites one line in a terminal or a notebook, once the work has lasted a second."""

    def __init__(self, title: str, show: bool) -> None:
        self._title, self._has_printed = title, False
        self._stream = {"notebook": sys.stdout, "terminal": sys.stderr}.get(screen_kind()) if show else None
        self._due = time.monotonic() + _SECONDS_OF_SILENCE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._has_printed:
            self._print("stopped" if exception[0] else "done", "\n")

    def update(self, state: str) -> None:
        if self._stream is not None and (now := time.monotonic()) >= self._due:
            self._due, self._has_printed = now + _SECONDS_BETWEEN_UPDATES, True
            self._print(state, "")

    def _print(self, state: str, end: str) -> None:
        print(f"\r{self._title}: {state:<24}", end=end, file=self._stream, flush=True)


def tracked(steps: Sequence[T], show: bool) -> Iterator[T]:
    with Ticker("Computing", show) as ticker:
        for index, step in enumerate(steps):
            ticker.update(f"[{'#' * (_BAR * index // len(steps)):<{_BAR}}] {index / len(steps):.0%}")
            yield step
