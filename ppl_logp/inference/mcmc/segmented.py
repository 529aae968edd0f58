"""Running chains segment by segment, on threads or on an executor, and handing each segment to a keeper."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.inference.mcmc import segments
from ppl_logp.inference.mcmc.job import Job
from ppl_logp.inference.mcmc.runs import Draws, Run, default_cores, kept_run
from ppl_logp.inference.mcmc.segments import Segment, next_segment, segment_rows
from ppl_logp.names import result_name
from ppl_logp.problem import Problem
from ppl_logp.progress.bars import ProgressBars
from ppl_logp.remote import Workers
from ppl_logp.samplers import Chain, run_chains

__all__ = ["PREPARING", "Keeper", "gather_in_memory", "run_on_executor", "run_on_threads"]

#: Held by a worker's thread while it compiles, so that the others wait for its result.
PREPARING = threading.Lock()


class Keeper(Protocol):
    rows: int
    """No segment runs past a multiple of this many draws."""

    def keep(self, index: int, segment: Segment) -> None: ...


def run_on_threads(
    job: Job, chains: Sequence[Chain], draws: int, keeper: Keeper, cores: int, show: bool
) -> None:
    recorder = job.recorder

    def work(index: int) -> None:
        chain = chains[index]
        while chain.progress.draws < draws and not chain.interrupted:
            keeper.keep(index, next_segment(chain, recorder, draws, keeper.rows, segments.SEGMENT_SECONDS))

    with ProgressBars(lambda: [chain.progress for chain in chains], draws, show) as bars:
        run_chains(chains, work, cores=cores, poll=bars.update if show else None)


def run_on_executor(
    job: Job, chains: Sequence[Chain], draws: int, keeper: Keeper, executor: Any, show: bool
) -> None:
    """Each task takes a chain's state and returns the next, so a lost worker costs one segment."""
    progress = [chain.progress for chain in chains]
    options = (job.settings, job.reparameterize, job.threads)
    limits = (draws, keeper.rows, segments.SEGMENT_SECONDS)

    with (
        ProgressBars(lambda: progress, draws, show) as bars,
        Workers(executor, job.problem, default_cores()) as workers,
        suppress(KeyboardInterrupt),
    ):
        for index, chain in enumerate(chains):
            if progress[index].draws < draws:
                workers.submit(index, _segment_on_worker, options, chain.state(), *limits)
        while workers.pending:
            if (outcome := workers.wait()) is not None:
                index, segment, error = outcome
                if error is not None:
                    error.add_note(f"This happened while chain {index} ran on the executor.")
                    raise error
                if segment.progress.draws < draws:
                    workers.submit(index, _segment_on_worker, options, segment.state, *limits)
                keeper.keep(index, segment)
                progress[index] = segment.progress
            if show:
                bars.update()


def _segment_on_worker(
    problem: Problem, options: tuple[Any, ...], state: Mapping[str, np.ndarray], *limits: Any
) -> Segment:
    job = Job(problem, *options)
    with PREPARING:
        chain, recorder = job.restore(state), job.recorder
    with single_threaded_blas():
        return next_segment(chain, recorder, *limits)


class _InMemory:
    def __init__(self, into: Draws, chains: Sequence[Chain], rows: int) -> None:
        self.rows, self._into = rows, into
        self.reports = [(chain.progress, chain.adaptation) for chain in chains]
        self.last = np.empty((0, 0))

    def keep(self, index: int, segment: Segment) -> None:
        place = (index, slice(segment.start, segment.progress.draws))
        for output, array in self._into.variables.items():
            array[place] = segment.variables[result_name(output.name)]
        self._into.stats[place] = segment.stats
        self.reports[index] = (segment.progress, segment.adaptation)
        self.last = segment.last if len(segment.last) else self.last


def gather_in_memory(job: Job, chains: Sequence[Chain], into: Draws, executor: Any, show: bool) -> Run:
    """What `run_in_memory` gives, with the chains on an executor."""
    draws = into.stats.shape[1]
    keeper = _InMemory(into, chains, segment_rows(job.recorder, draws))
    run_on_executor(job, chains, draws, keeper, executor, show)
    progress, adaptations = zip(*keeper.reports, strict=True)
    return kept_run(Run(into, progress, adaptations, keeper.last), [x.draws for x in progress])
