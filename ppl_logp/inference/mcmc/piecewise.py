"""Running chains piece by piece, on threads or on an executor, and handing each piece to a keeper."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.inference.mcmc import pieces
from ppl_logp.inference.mcmc.job import Job
from ppl_logp.inference.mcmc.pieces import Piece, next_piece, piece_rows
from ppl_logp.inference.mcmc.runs import Draws, Run, default_cores, kept_run
from ppl_logp.model import Model
from ppl_logp.names import result_name
from ppl_logp.progress.bars import ProgressBars
from ppl_logp.remote import Workers
from ppl_logp.samplers import Chain, run_chains

__all__ = ["PREPARING", "Keeper", "gather_in_memory", "run_on_executor", "run_on_threads"]

#: Held by a worker's thread while it compiles, so that the others wait for its result.
PREPARING = threading.Lock()
_POLL_SECONDS = 0.1


class Keeper(Protocol):
    rows: int
    """No piece runs past a multiple of this many draws."""

    def keep(self, index: int, piece: Piece) -> None: ...


def run_on_threads(
    job: Job, chains: Sequence[Chain], draws: int, keeper: Keeper, cores: int, show: bool
) -> None:
    recorder = job.recorder

    def work(index: int) -> None:
        chain = chains[index]
        while chain.progress.draws < draws and not chain.interrupted:
            keeper.keep(index, next_piece(chain, recorder, draws, keeper.rows, pieces.PIECE_SECONDS))

    with ProgressBars(lambda: [chain.progress for chain in chains], draws, show) as bars:
        run_chains(chains, work, cores=cores, poll=bars.update if show else None)


def run_on_executor(
    job: Job, chains: Sequence[Chain], draws: int, keeper: Keeper, executor: Any, show: bool
) -> None:
    """Each task takes a chain's state and returns the next, so a lost worker costs one piece."""
    progress = [chain.progress for chain in chains]
    limits = (draws, keeper.rows, pieces.PIECE_SECONDS)

    with (
        ProgressBars(lambda: progress, draws, show) as bars,
        Workers(executor, job.model, default_cores()) as workers,
        suppress(KeyboardInterrupt),
    ):
        for index, chain in enumerate(chains):
            if progress[index].draws < draws:
                workers.submit(index, _piece_on_worker, job.options, chain.state(), *limits)
        while workers.pending:
            if (outcome := workers.wait(_POLL_SECONDS)) is not None:
                index, piece, error = outcome
                if error is not None:
                    error.add_note(f"This happened while chain {index} ran on the executor.")
                    raise error
                if piece.progress.draws < draws:
                    workers.submit(index, _piece_on_worker, job.options, piece.state, *limits)
                keeper.keep(index, piece)
                progress[index] = piece.progress
            if show:
                bars.update()


def _piece_on_worker(
    model: Model, options: Mapping[str, Any], state: Mapping[str, np.ndarray], *limits: Any
) -> Piece:
    job = Job(model, seeds=(), initvals=(), **options)
    with PREPARING:
        chain, recorder = job.restore(state), job.recorder
    with single_threaded_blas():
        return next_piece(chain, recorder, *limits)


class _InMemory:
    def __init__(self, into: Draws, chains: Sequence[Chain], rows: int) -> None:
        self.rows, self._into = rows, into
        self.reports = [(chain.progress, chain.adaptation) for chain in chains]

    def keep(self, index: int, piece: Piece) -> None:
        place = (index, slice(piece.start, piece.progress.draws))
        for entry, array in self._into.variables.items():
            array[place] = piece.variables[result_name(entry.name)]
        self._into.stats[place] = piece.stats
        self.reports[index] = (piece.progress, piece.adaptation)


def gather_in_memory(job: Job, chains: Sequence[Chain], into: Draws, executor: Any, show: bool) -> Run:
    """What `run_in_memory` gives, with the chains on an executor."""
    draws = into.stats.shape[1]
    keeper = _InMemory(into, chains, piece_rows(job.recorder, draws))
    run_on_executor(job, chains, draws, keeper, executor, show)
    progress, adaptations = zip(*keeper.reports, strict=True)
    return kept_run(Run(into, progress, adaptations), [x.draws for x in progress])
