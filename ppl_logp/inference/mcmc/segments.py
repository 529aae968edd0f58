"""Advancing a chain a few seconds at a time, for a store or for another machine."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np

from ppl_logp.inference.recorder import Recorder
from ppl_logp.names import result_name
from ppl_logp.samplers import STATS, Adaptation, Chain, Progress

__all__ = ["SEGMENT_SECONDS", "Segment", "next_segment", "segment_rows"]

#: A segment ends with the first transition after this long, which bounds the work that can be lost.
SEGMENT_SECONDS = 2.0
# These set a store's chunks: small enough to rewrite at each save, and large enough for a longer run later.
_SEGMENT_BYTES, _FEWEST_ROWS, _MOST_ROWS = 2**23, 1000, 20_000
# The clock is read about this often, as native code cannot watch it.
_STEPS_PER_SEGMENT = 10


@dataclass(frozen=True)
class Segment:
    """A chain's latest draws, by their names in the result, and the chain after them. It may hold none."""

    variables: dict[str, np.ndarray]
    stats: np.ndarray
    progress: Progress
    adaptation: Adaptation
    state: dict[str, np.ndarray]
    #: The last draw's flat position, in a row of its own.
    last: np.ndarray

    @property
    def start(self) -> int:
        return self.progress.draws - len(self.stats)


def segment_rows(recorder: Recorder, draws: int) -> int:
    """The most draws in one segment, so that its memory does not grow with the run."""
    width = max(recorder.ndim, sum(map(math.prod, recorder.shapes.values())))
    return max(1, min(_SEGMENT_BYTES // (8 * width + STATS.itemsize), max(draws, _FEWEST_ROWS), _MOST_ROWS))


def next_segment(chain: Chain, recorder: Recorder, draws: int, rows: int, seconds: float) -> Segment:
    """Go on for about `seconds`, but not past `draws` or the next multiple of `rows`."""
    start = chain.progress.draws
    wanted = min(draws, (start // rows + 1) * rows) - start
    positions, stats = np.empty((wanted, recorder.ndim)), np.empty(wanted, STATS)
    count, gradients, deadline = 0, 1, time.monotonic() + seconds
    while count < wanted and not chain.interrupted:
        began = time.monotonic()
        count += chain.advance(positions[count:], stats[count:], gradients)
        if (now := time.monotonic()) >= deadline:
            break
        gradients = 4 * gradients if now - began < seconds / _STEPS_PER_SEGMENT / 4 else gradients
    variables = _record(recorder, positions[:count], start)
    return Segment(
        variables,
        stats[:count],
        chain.progress,
        chain.adaptation,
        chain.state(),
        positions[:count][-1:].copy(),
    )


def _record(recorder: Recorder, positions: np.ndarray, start: int) -> dict[str, np.ndarray]:
    """Each draw takes the row of a block that it would in an unbroken run: rounding can depend on that."""
    skip = start % recorder.rows if len(positions) else 0
    if skip:
        positions = np.concatenate([np.repeat(positions[:1], skip, axis=0), positions])
    arrays = {x: np.empty((len(positions), *shape), x.variable.dtype) for x, shape in recorder.shapes.items()}
    for first in range(0, len(positions), recorder.rows):
        block = slice(first, first + recorder.rows)
        recorder.record(positions[block], arrays, block)
    return {result_name(x.name): array[skip:] for x, array in arrays.items()}
