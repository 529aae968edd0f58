"""Advancing a chain a few seconds at a time, for a store or for another machine."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.inference.mcmc.job import Job, Options, default_cores
from ppl_logp.inference.recorder import Recorder
from ppl_logp.names import result_name
from ppl_logp.problem import Problem
from ppl_logp.progress.bars import ProgressBars
from ppl_logp.remote import Workers
from ppl_logp.samplers import STATS, Adaptation, Chain, Progress, run_chains

#: A segment ends with the first transition after this long, which bounds the work that can be lost.
SEGMENT_SECONDS = 2.0
# These set a store's chunks: small enough to rewrite at each save, and large enough for a longer run later.
_SEGMENT_BYTES, _FEWEST_ROWS, _MOST_ROWS = 2**23, 1000, 20_000
# The clock is read about this often, as native code cannot watch it.
_STEPS_PER_SEGMENT = 10
#: Held by a worker's thread while it compiles, so that the others wait for its result.
PREPARING = threading.Lock()


class Segment(NamedTuple):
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


def segment_rows(job: Job) -> int:
    """The most draws in one segment, so that its memory does not grow with the run."""
    recorder, draws = job.recorder, job.options.draws
    width = max(recorder.ndim, sum(map(math.prod, recorder.shapes.values())))
    return max(1, min(_SEGMENT_BYTES // (8 * width + STATS.itemsize), max(draws, _FEWEST_ROWS), _MOST_ROWS))


def next_segment(chain: Chain, recorder: Recorder, draws: int, rows: int, seconds: float) -> Segment:
    """Go on for about `seconds`, but not past `draws` or the next multiple of `rows`."""
    start = chain.progress.draws
    wanted = min(draws, (start // rows + 1) * rows) - start
    positions, stats = np.empty((wanted, recorder.ndim)), np.empty(wanted, STATS)
    count, gradients, deadline = 0, 1, time.perf_counter() + seconds
    while count < wanted and not chain.interrupted:
        began = time.perf_counter()
        count += chain.advance(positions[count:], stats[count:], gradients)
        if (now := time.perf_counter()) >= deadline:
            break
        gradients = 4 * gradients if now - began < seconds / _STEPS_PER_SEGMENT / 4 else gradients
    variables, last = _record(recorder, positions[:count], start), positions[:count][-1:].copy()
    return Segment(variables, stats[:count], chain.progress, chain.adaptation, chain.state(), last)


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


class Keeper(ABC):
    """Advances a job's chains and keeps their draws. No segment runs past a multiple of `rows` draws."""

    def __init__(self, job: Job, chains: Sequence[Chain], rows: int) -> None:
        self._job, self.chains, self._began = job, chains, time.perf_counter()
        self._limits = (job.options.draws, rows, SEGMENT_SECONDS)
        #: The flat position of a recent draw, if there is one, in a row of its own.
        self.last = np.empty((0, 0))

    @abstractmethod
    def keep(self, index: int, segment: Segment) -> None: ...

    def advance(self, executor: Any, show: bool) -> None:
        if executor is not None:
            return self._on_executor(executor, show)
        chains, options = self.chains, self._job.options
        with ProgressBars(lambda: [chain.progress for chain in chains], options.draws, show) as bars:
            run_chains(chains, self._on_thread, cores=options.cores, poll=bars.update if show else None)

    def _hand_over(self, index: int, segment: Segment) -> None:
        self.keep(index, segment)
        self.last = segment.last if len(segment.last) else self.last

    def _on_thread(self, index: int) -> None:
        chain = self.chains[index]
        while chain.progress.draws < self._job.options.draws and not chain.interrupted:
            self._hand_over(index, next_segment(chain, self._job.recorder, *self._limits))

    def _on_executor(self, executor: Any, show: bool) -> None:
        """Each task takes a chain's state and returns the next, so a lost worker costs one segment."""
        progress, options = [chain.progress for chain in self.chains], self._job.options
        with (
            ProgressBars(lambda: progress, options.draws, show) as bars,
            Workers(executor, self._job.problem, default_cores()) as workers,
            suppress(KeyboardInterrupt),
        ):
            for index, chain in enumerate(self.chains):
                if progress[index].draws < options.draws:
                    workers.submit(index, _segment_on_worker, options, chain.state(), *self._limits)
            while workers.pending:
                if (outcome := workers.wait()) is not None:
                    index, segment, error = outcome
                    if error is not None:
                        error.add_note(f"This happened while chain {index} ran on the executor.")
                        raise error
                    if segment.progress.draws < options.draws:
                        workers.submit(index, _segment_on_worker, options, segment.state, *self._limits)
                    self._hand_over(index, segment)
                    progress[index] = segment.progress
                if show:
                    bars.update()


def _segment_on_worker(
    problem: Problem, options: Options, state: Mapping[str, np.ndarray], *limits: Any
) -> Segment:
    job = Job(problem, options)
    with PREPARING:
        chain, recorder = job.restore(state), job.recorder
    with single_threaded_blas():
        return next_segment(chain, recorder, *limits)
