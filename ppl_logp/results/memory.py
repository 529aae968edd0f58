"""Allocating results, and refusing those that cannot fit."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from ppl_logp.model.entries import Entry

__all__ = ["ResultTooLargeError", "allocate", "block_rows", "blocks"]

E = TypeVar("E", bound=Entry)

_ALWAYS_FITS = 2**26
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class ResultTooLargeError(MemoryError, ValueError):
    """A result that would not fit in memory."""


def available_bytes() -> int:
    import psutil

    limits = [psutil.virtual_memory().available + psutil.swap_memory().free]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _size(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 5)
    return f"{count / 1000**power:,.1f} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def allocate(
    shapes: Mapping[E, tuple[int, ...]], leading: tuple[int, ...], way_out: str, extra: int = 0
) -> dict[E, np.ndarray]:
    """An empty array for each entry's draws. Each draw takes `extra` bytes elsewhere."""
    draws = math.prod(leading)
    sizes = {x: draws * math.prod(shape) * np.dtype(x.variable.dtype).itemsize for x, shape in shapes.items()}
    needed = sum(sizes.values()) + draws * extra
    if needed <= _ALWAYS_FITS or needed <= available_bytes():
        with suppress(MemoryError):
            return {entry: np.empty(leading + shape, entry.variable.dtype) for entry, shape in shapes.items()}
    largest = max(sizes, key=sizes.__getitem__)
    raise ResultTooLargeError(
        f"the result would take {_size(needed)} of memory, which is more than is free; "
        f"{largest.name!r} alone takes {_size(sizes[largest])}. {way_out}"
    )


def block_rows(numbers_per_row: int, budget: int) -> int:
    """How many rows to work on at once, so that they take about `budget` bytes."""
    return max(1, budget // (8 * max(1, numbers_per_row)))


def blocks(rows: int, numbers_per_row: int) -> list[slice]:
    """Slices of nearly equal length, the first being the longest."""
    step = math.ceil(rows / math.ceil(rows / block_rows(numbers_per_row, 2**22))) if rows else 1
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
