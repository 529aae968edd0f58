"""Advancing a chain a few seconds at a time, for a store or for another machine."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.compiler.on_devices import new_lanes
from ppl_logp.cores import default_cores
from ppl_logp.inference.mcmc.job import AnyChain, Job, Options
from ppl_logp.inference.mcmc.watch import Watch
from ppl_logp.inference.recorder import Recorder
from ppl_logp.names import result_name
from ppl_logp.problem import Problem
from ppl_logp.progress.bars import ProgressBars
from ppl_logp.remote import Workers
from ppl_logp.samplers import STATS, Adaptation, Progress, run_chains

#: A segment ends with the first transition after this long, which bounds the work that can be lost.
SEGMENT_SECONDS = 2.0
# A callback lags behind the chains by about this long.
_WATCHED_SECONDS = 0.25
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
    #: The flat position of the last draw, or of each if the run is watched.
    positions: np.ndarray
    #: Whether the draws are of warm-up.
    tuning: bool

    @property
    def start(self) -> int:
        return (self.progress.warmup_draws if self.tuning else self.progress.draws) - len(self.stats)


def segment_rows(job: Job) -> int:
    """The most draws in one segment, so that its memory does not grow with the run."""
    recorder, draws = job.recorder, job.options.draws
    width = max(recorder.ndim, sum(map(math.prod, recorder.shapes.values())))
    return max(1, min(_SEGMENT_BYTES // (8 * width + STATS.itemsize), max(draws, _FEWEST_ROWS), _MOST_ROWS))


def next_segment(chain: AnyChain, recorder: Recorder, options: Options, rows: int, seconds: float) -> Segment:
    """Go on for about `seconds`, but not past the last draw or the next multiple of `rows`.

    If the draws of warm-up are wanted, they come in segments of their own.
    """
    tuning = chain.progress.tuning and (options.keeps_warmup or options.is_watched)
    start, advance = (
        (chain.progress.warmup_draws, chain.warm_up) if tuning else (chain.progress.draws, chain.advance)
    )
    wanted = rows if tuning else min(options.draws, (start // rows + 1) * rows) - start
    positions, stats = np.empty((wanted, recorder.ndim)), np.empty(wanted, STATS)
    count, gradients, deadline = 0, 1, time.perf_counter() + seconds
    while count < wanted and not chain.interrupted and (chain.progress.tuning or not tuning):
        began = time.perf_counter()
        count += advance(positions[count:], stats[count:], gradients)
        if (now := time.perf_counter()) >= deadline:
            break
        gradients = 4 * gradients if now - began < seconds / _STEPS_PER_SEGMENT / 4 else gradients
    variables = _record(recorder, positions[:count], start)
    flat = positions[:count][0 if options.is_watched else -1 :].copy()
    return Segment(variables, stats[:count], chain.progress, chain.adaptation, chain.state(), flat, tuning)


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

    def __init__(self, job: Job, chains: Sequence[AnyChain], rows: int) -> None:
        self._job, self.chains, self._began = job, chains, time.perf_counter()
        self._rows, progress = rows, [chain.progress for chain in chains]
        self._watch = job.callback and Watch(job.callback, job.problem.density, progress, job.options.draws)
        #: The flat position of a recent draw, if there is one, in a row of its own.
        self.last = np.empty((0, 0))

    @property
    def wanted(self) -> int:
        """The draws of each chain that belong in the result. A callback can stop the run earlier."""
        return self._job.options.draws if self._watch is None else self._watch.reached

    @property
    def is_interrupted(self) -> bool:
        """Whether Ctrl-C reached the chains, even if they had all their draws by then."""
        return any(chain.interrupted for chain in self.chains)

    @abstractmethod
    def keep(self, index: int, segment: Segment) -> None: ...

    def advance(self, executor: Any, show: bool) -> None:
        if executor is not None:
            return self._on_executor(executor, show)
        chains, options = self.chains, self._job.options
        with ProgressBars(lambda: [chain.progress for chain in chains], options.draws, show) as bars:
            run = partial(self._run, poll=bars.update if show else None)
            if self._watch is None:
                run(self._on_thread)
                return
            # The chains go in rounds, between which the callback runs on the caller's own thread.
            with suppress(KeyboardInterrupt):
                while self.wanted < options.draws and run(partial(self._one_segment, _WATCHED_SECONDS)):
                    self._watch.report()
                    if show:
                        bars.update()

    def _run(self, work: Callable[[int], object], poll: Callable[[], object] | None) -> bool:
        """Chains that share a device's calls need a thread each, whatever the cores."""
        if (lanes := self._job.lanes) is None:
            return run_chains(self.chains, work, cores=self._job.options.cores, poll=poll)
        return run_chains(self.chains, partial(lanes.seated, work), cores=lanes.width, poll=poll)

    def _hand_over(self, index: int, segment: Segment) -> None:
        self.keep(index, segment)
        if self._watch is not None:
            self._watch.add(index, segment.variables, segment.stats, segment.positions, segment.tuning)
        if len(segment.positions) and not segment.tuning:
            self.last = segment.positions[-1:]

    def _one_segment(self, seconds: float, index: int) -> bool:
        """Whether the chain had more to do."""
        chain, job = self.chains[index], self._job
        if is_due := chain.progress.draws < job.options.draws and not chain.interrupted:
            self._hand_over(index, next_segment(chain, job.recorder, job.options, self._rows, seconds))
        return is_due

    def _on_thread(self, index: int) -> None:
        while self._one_segment(SEGMENT_SECONDS, index):
            pass

    def _on_executor(self, executor: Any, show: bool) -> None:
        """Each task takes a chain's state and returns the next, so a lost worker costs one segment."""
        progress, options = [chain.progress for chain in self.chains], self._job.options
        limits = self._rows, SEGMENT_SECONDS
        with (
            ProgressBars(lambda: progress, options.draws, show) as bars,
            Workers(executor, self._job.problem, default_cores()) as workers,
            suppress(KeyboardInterrupt),
        ):
            for index, chain in enumerate(self.chains):
                if progress[index].draws < options.draws:
                    workers.submit(index, _segment_on_worker, options, chain.state(), *limits)
            while workers.pending:
                if (outcome := workers.wait()) is not None:
                    index, segment, error = outcome
                    if error is not None:
                        error.add_note(f"This happened while chain {index} ran on the executor.")
                        raise error
                    if segment.progress.draws < options.draws:
                        workers.submit(index, _segment_on_worker, options, segment.state, *limits)
                    self._hand_over(index, segment)
                    progress[index] = segment.progress
                    if self._watch is not None:
                        self._watch.report()
                if show:
                    bars.update()


def _segment_on_worker(
    problem: Problem, options: Options, state: Mapping[str, np.ndarray], *limits: Any
) -> Segment:
    job = Job(problem, options, lanes=new_lanes(1) if options.on_devices else None)
    with PREPARING:
        chain, recorder = job.restore(state), job.recorder
    with single_threaded_blas():
        return next_segment(chain, recorder, options, *limits)
