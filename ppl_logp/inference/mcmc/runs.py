"""A run whose draws are kept in memory."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_logp.inference.mcmc.job import WAY_OUT, Job
from ppl_logp.inference.mcmc.posterior import Draws, draw_groups, note_run
from ppl_logp.inference.mcmc.segments import Segment, segment_rows
from ppl_logp.names import result_name
from ppl_logp.progress.bars import ProgressBars
from ppl_logp.results.memory import allocate
from ppl_logp.samplers import STATS, run_chains


class Run:
    """Room for a job's draws, and its chains at their starts. It is a `Keeper` for chains on an executor."""

    def __init__(self, job: Job) -> None:
        self._job, shape = job, (job.options.chains, job.options.draws)
        job.options.check_size(job.problem.outputs)
        self.draws = Draws(allocate(job.recorder.shapes, shape, WAY_OUT), np.empty(shape, STATS))
        self.chains = [job.chain(index) for index in range(len(job.seeds))]
        self.rows, self.last = segment_rows(job), np.empty((0, 0))
        self._counts, self._reports = [0] * len(self.chains), dict[int, Segment]()
        self._began = time.perf_counter()

    def on_threads(self, show: bool) -> None:
        """The chains write straight into the result, with no segments and no saved states."""
        recorder, wanted = self._job.recorder, self.draws.stats.shape[1]

        def work(index: int) -> None:
            chain, positions = self.chains[index], np.empty((min(wanted, recorder.rows), recorder.ndim))
            while (done := self._counts[index]) < wanted and not chain.interrupted:
                block = positions[: wanted - done]
                if count := chain.advance(block, self.draws.stats[index, done : done + len(block)]):
                    recorder.record(block[:count], self.draws.variables, (index, slice(done, done + count)))
                    self._counts[index], self.last = done + count, block[count - 1 : count].copy()

        with ProgressBars(lambda: [chain.progress for chain in self.chains], wanted, show) as bars:
            run_chains(self.chains, work, cores=self._job.options.cores, poll=bars.update if show else None)

    def keep(self, index: int, segment: Segment) -> None:
        place = (index, slice(segment.start, segment.progress.draws))
        for output, array in self.draws.variables.items():
            array[place] = segment.variables[result_name(output.name)]
        self.draws.stats[place] = segment.stats
        self._counts[index], self._reports[index] = segment.progress.draws, segment

    def groups(self) -> dict[str, Any]:
        """Those of the result. After Ctrl-C, `draws` are first cut down to their largest full table."""
        seconds, settings, whole = time.perf_counter() - self._began, self._job.options.settings, self.draws
        if not any(self._counts):
            raise KeyboardInterrupt("stopped during warm-up, before any draw was kept")
        kept, length = largest_table(self._counts)
        if (len(kept), length) != whole.stats.shape:
            variables = {x: whole.variables.pop(x)[kept, :length] for x in list(whole.variables)}
            self.draws = Draws(variables, whole.stats[kept, :length])
        groups = draw_groups(self._job.problem, self.draws)
        reports = [self._reports.get(index, self.chains[index]) for index in kept]
        note_run(groups, reports, type(settings.step).__name__, settings.target_accept, seconds)
        return groups


def largest_table(counts: Sequence[int]) -> tuple[list[int], int]:
    """The chains, and the draws of each, that hold the most draws when chains have these `counts`."""
    length = max(counts, key=lambda n: (n * sum(other >= n for other in counts), -n))
    return [index for index, count in enumerate(counts) if count >= length], length
