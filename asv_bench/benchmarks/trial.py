"""`make try-bench` only shows that each benchmark runs, so it takes one case of each, at its smallest."""

import os
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

IS_TRIAL = bool(os.environ.get("PPL_LOGP_BENCH_TRIAL"))


def cases(values: Iterable[T]) -> list[T]:
    """A parameter's values, of which a trial takes the first."""
    return list(values)[: 1 if IS_TRIAL else None]


def shrunk(rows: int) -> int:
    return rows // 100 if IS_TRIAL else rows
