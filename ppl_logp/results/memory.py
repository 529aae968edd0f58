"""Allocating results, and refusing those that cannot fit."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from ppl_logp.memory import ALWAYS_FITS, available_bytes, format_bytes

_LARGEST_ON_DISK = 10**14


#: Anything with a `name`, and a `variable` that gives its type.
E = TypeVar("E", bound=Any)


class ResultTooLargeError(MemoryError, ValueError):
    """A result that would not fit in memory."""


def check_room(
    shapes: Mapping[E, tuple[int, ...]], draws: int, way_out: str, extra: int = 0, on_disk: bool = False
) -> None:
    """Refuse `draws` of each entry, and `extra` bytes besides, if they cannot fit."""
    sizes = {x: draws * math.prod(shape) * np.dtype(x.variable.dtype).itemsize for x, shape in shapes.items()}
    needed = sum(sizes.values()) + extra
    if needed <= ALWAYS_FITS or needed <= (room := _LARGEST_ON_DISK if on_disk else available_bytes()):
        return
    limit = (
        f"on disk, and the limit is {format_bytes(room)}"
        if on_disk
        else "of memory, which is more than is free"
    )
    largest = max(sizes, key=sizes.__getitem__, default=None)
    share = "" if largest is None else f"; {largest.name!r} alone takes {format_bytes(sizes[largest])}"
    raise ResultTooLargeError(f"the result would take {format_bytes(needed)} {limit}{share}. {way_out}")


def allocate(
    shapes: Mapping[E, tuple[int, ...]], leading: tuple[int, ...], way_out: str
) -> dict[E, np.ndarray]:
    """An empty array for each entry's draws."""
    check_room(shapes, math.prod(leading), way_out)
    try:
        return {entry: np.empty(leading + shape, entry.variable.dtype) for entry, shape in shapes.items()}
    except MemoryError as error:  # The process may have a limit of its own.
        raise ResultTooLargeError(f"the result takes more memory than is free ({error}). {way_out}") from None


def block_rows(numbers_per_row: int, budget: int) -> int:
    """How many rows to work on at once, so that they take about `budget` bytes."""
    return max(1, budget // (8 * max(1, numbers_per_row)))


def blocks(rows: int, numbers_per_row: int, least: int = 1) -> list[slice]:
    """About `least` slices or more, of nearly equal length, the first being the longest."""
    step = math.ceil(rows / max(least, math.ceil(rows / block_rows(numbers_per_row, 2**22)))) if rows else 1
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
