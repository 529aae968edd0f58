"""One fit, from a job to its result and its warnings."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_logp.inference.mcmc.job import WAY_OUT, Job
from ppl_logp.inference.mcmc.posterior import Draws, draw_groups, largest_table, note_run
from ppl_logp.inference.mcmc.segments import SEGMENT_SECONDS, Keeper, Segment, segment_rows
from ppl_logp.inference.mcmc.stored import excerpt, sample_to_store
from ppl_logp.inference.modes import basin_warning
from ppl_logp.inference.rounding import rounding_warning
from ppl_logp.messages import ConvergenceWarning, warn
from ppl_logp.names import result_name
from ppl_logp.results import container, import_container
from ppl_logp.results.advice import convergence_warnings
from ppl_logp.results.memory import allocate
from ppl_logp.samplers import STATS
from ppl_logp.store import Folder

_FEWEST_TRIPS = 10


class Run(Keeper):
    """Room for a job's draws, and its chains at their starts."""

    def __init__(self, job: Job) -> None:
        def room(draws: int) -> Draws:
            shape = (job.options.chains, draws)
            return Draws(allocate(job.recorder.shapes, shape, WAY_OUT), np.empty(shape, STATS))

        job.options.check_size(job.problem.outputs)
        self.draws = room(job.options.draws)
        self._warmup = room(job.options.settings.tune or 0) if job.options.keeps_warmup else None
        super().__init__(job, [job.chain(index) for index in range(len(job.seeds))], segment_rows(job))
        self._counts, self._reports = [0] * len(self.chains), dict[int, Segment]()

    def _on_thread(self, index: int) -> None:
        """The chain writes straight into the result, with no segments and no saved states."""
        while (
            self._warmup and self.chains[index].progress.tuning and self._one_segment(SEGMENT_SECONDS, index)
        ):
            self._reports.pop(index)  # It would go stale.
        chain, recorder, wanted = self.chains[index], self._job.recorder, self._job.options.draws
        positions = np.empty((min(wanted, recorder.rows), recorder.ndim))
        while (done := self._counts[index]) < wanted and not chain.interrupted:
            block = positions[: wanted - done]
            if count := chain.advance(block, self.draws.stats[index, done : done + len(block)]):
                recorder.record(block[:count], self.draws.variables, (index, slice(done, done + count)))
                self._counts[index], self.last = done + count, block[count - 1 : count].copy()

    def keep(self, index: int, segment: Segment) -> None:
        if (draws := self._warmup if segment.tuning else self.draws) is not None:
            place = (index, slice(segment.start, segment.start + len(segment.stats)))
            for output, array in draws.variables.items():
                array[place] = segment.variables[result_name(output.name)]
            draws.stats[place] = segment.stats
        self._counts[index], self._reports[index] = segment.progress.draws, segment

    def groups(self) -> dict[str, Any]:
        """Those of the result. After Ctrl-C, `draws` are first cut down to their largest full table."""
        seconds, settings, whole = time.perf_counter() - self._began, self._job.options.settings, self.draws
        if not any(counts := [min(count, self.wanted) for count in self._counts]):
            raise KeyboardInterrupt("stopped during warm-up, before any draw was kept")
        kept, length = largest_table(counts)
        if (len(kept), length) != whole.stats.shape:
            variables = {x: whole.variables.pop(x)[kept, :length] for x in list(whole.variables)}
            self.draws = Draws(variables, whole.stats[kept, :length])
        groups = draw_groups(self._job.problem, self.draws)
        if self._warmup is not None:
            rows = slice(None) if len(kept) == len(counts) else kept
            variables = {x: array[rows] for x, array in self._warmup.variables.items()}
            early = draw_groups(self._job.problem, Draws(variables, self._warmup.stats[rows]))
            groups |= {f"warmup_{name}": early[name] for name in ("posterior", "sample_stats")}
        reports = [self._reports.get(index, self.chains[index]) for index in kept]
        note_run(groups, reports, type(settings.step).__name__, settings.target_accept, seconds)
        return groups


def fit(job: Job, folder: Folder | None, executor: Any, show: bool) -> Any:
    if folder is None:
        import_container()
        run = Run(job)
        run.advance(executor, show)
        result = container(run.groups())
        shape, found = run.draws.stats.shape, doubts(job, result, run.last, lambda: run.draws)
    else:
        result, last = sample_to_store(job, folder, executor, show)
        shape = result["sample_stats"]["lp"].shape
        found = doubts(job, result, last, lambda: excerpt(result, job.problem.outputs))
    if job.lanes:
        result["sample_stats"].attrs["devices"] = job.lanes.describe()
    if shape != (job.options.chains, job.options.draws):
        warn(f"Sampling was interrupted: the result holds {shape[1]:,} draws of {shape[0]} chain(s).")
    for message in found:
        warn(message, ConvergenceWarning)
    return result


def doubts(job: Job, groups: Any, positions: np.ndarray, read_draws: Callable[[], Draws]) -> list[str]:
    """What to warn of. What no later summary would show is always checked."""
    found = [message for q in positions if (message := rounding_warning(job.scheme, q))]
    if failed := groups["sample_stats"].attrs.get("failed_solves"):
        found.append(
            f"A differential equation could not be solved at {failed:,} points after warm-up. They were "
            "rejected, so the draws may miss a part of the posterior. Raise max_steps, or look for states "
            "that grow without bound or leave the domain of the right-hand side."
        )
    if job.options.checks_convergence:
        variables, stats, caveat = read_draws()
        texts = convergence_warnings(
            variables, stats, job.options.settings, job.scheme.drawn, job.scheme.stepped_singly
        )
        found += [text + caveat for text in texts]
        if (trips := np.mean(groups["sample_stats"].attrs.get("round_trips", np.inf))) < _FEWEST_TRIPS:
            found.append(
                f"A chain's replicas made only {trips:.0f} round trips between the posterior and its "
                "references, too few to weigh modes. Try more draws and a longer tune, or sample_smc."
            )
    if job.placement and (text := basin_warning(job.problem, job.placement, lambda: read_draws().variables)):
        is_told = job.placement.are_permuted and any("label switching" in each for each in found)
        found += [] if is_told else [text]
    return found
