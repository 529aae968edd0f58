"""Running chains in this process, with their draws kept in memory."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ppl_logp import samplers
from ppl_logp.inference.recorder import Recorder
from ppl_logp.problem import Output
from ppl_logp.progress.bars import ProgressBars
from ppl_logp.results.memory import allocate, check_room

if TYPE_CHECKING:
    from ppl_logp.samplers import Adaptation, Chain, Progress

__all__ = ["Draws", "Run", "check_size", "default_cores", "kept_run", "largest_table", "run_in_memory"]

_WAY_OUT = (
    "Pass var_names=[...] to store fewer variables, ask for fewer draws, or stream them to disk with store=."
)


def check_size(outputs: Collection[Output], chains: int, draws: int, on_disk: bool = False) -> None:
    shapes, count = {output: output.shape for output in outputs}, chains * draws
    way_out = (
        "Pass var_names=[...] to store fewer variables, or ask for fewer draws." if on_disk else _WAY_OUT
    )
    check_room(shapes, count, way_out, count * samplers.STATS.itemsize, on_disk)


@dataclass(frozen=True)
class Draws:
    """The kept variables and the sampler's statistics. Every array starts with the axes (chain, draw)."""

    variables: dict[Output, np.ndarray]
    stats: np.ndarray
    #: What to add to a warning, if these are only a part of the draws.
    caveat: str = ""

    @classmethod
    def empty(cls, recorder: Recorder, chains: int, draws: int) -> Draws:
        """Room for a run, or an error if there is not enough memory."""
        check_size(recorder.shapes, chains, draws)
        return cls(
            allocate(recorder.shapes, (chains, draws), _WAY_OUT), np.empty((chains, draws), samplers.STATS)
        )


@dataclass(frozen=True)
class Run:
    """Finished chains, wherever they ran: their draws, and each one's last state."""

    draws: Draws
    progress: Sequence[Progress]
    adaptations: Sequence[Adaptation]
    #: A draw's flat position, in a row of its own.
    last: np.ndarray


def default_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_memory(chains: Sequence[Chain], recorder: Recorder, into: Draws, cores: int, show: bool) -> Run:
    """Fill `into`. After Ctrl-C the run holds the largest full table of chains and draws that there is."""
    wanted = into.stats.shape[1]
    rows = min(wanted, recorder.rows)
    recorded, last = [0] * len(chains), np.empty((1, recorder.ndim))

    def work(index: int) -> None:
        chain, positions = chains[index], np.empty((rows, recorder.ndim))
        while (done := recorded[index]) < wanted and not chain.interrupted:
            block = positions[: wanted - done]
            if count := chain.advance(block, into.stats[index, done : done + len(block)]):
                recorder.record(block[:count], into.variables, (index, slice(done, done + count)))
                recorded[index], last[0] = done + count, block[count - 1]

    with ProgressBars(lambda: [chain.progress for chain in chains], wanted, show) as bars:
        samplers.run_chains(chains, work, cores=cores, poll=bars.update if show else None)

    run = Run(into, [chain.progress for chain in chains], [chain.adaptation for chain in chains], last)
    return kept_run(run, recorded)


def largest_table(counts: Sequence[int]) -> tuple[list[int], int]:
    """The chains, and the draws of each, that hold the most draws when chains have these `counts`."""
    length = max(counts, key=lambda n: (n * sum(other >= n for other in counts), -n))
    return [index for index, count in enumerate(counts) if count >= length], length


def kept_run(run: Run, recorded: Sequence[int]) -> Run:
    """A run whose chains may have been stopped early, cut down to its largest full table."""
    into = run.draws
    if min(recorded) == into.stats.shape[1]:
        return run
    if not any(recorded):
        raise KeyboardInterrupt("stopped during warm-up, before any draw was kept")
    kept, length = largest_table(recorded)
    variables = {x: into.variables.pop(x)[kept, :length] for x in list(into.variables)}
    draws = Draws(variables, into.stats[kept, :length])
    return Run(draws, [run.progress[k] for k in kept], [run.adaptations[k] for k in kept], run.last)
