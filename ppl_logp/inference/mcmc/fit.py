"""One fit, from a job to its result and its warnings."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ppl_logp.inference.mcmc.job import WAY_OUT, Job
from ppl_logp.inference.mcmc.moulds import draw_result
from ppl_logp.inference.mcmc.posterior import Draws, draw_groups, largest_table, note_run
from ppl_logp.inference.mcmc.segments import SEGMENT_SECONDS, Keeper, Segment, segment_rows
from ppl_logp.inference.mcmc.stored import excerpt, sample_to_store
from ppl_logp.inference.modes import basin_warning
from ppl_logp.inference.rounding import rounding_warning
from ppl_logp.messages import ConvergenceWarning, warn
from ppl_logp.names import result_name
from ppl_logp.problem import Problem
from ppl_logp.results import add_groups, import_container
from ppl_logp.results.advice import convergence_warnings
from ppl_logp.results.memory import allocate
from ppl_logp.samplers import STATS
from ppl_logp.samplers.kernels.fitting import step_cost
from ppl_logp.store import Folder

_FEWEST_TRIPS = 10
_TURN_CYCLES = 3e7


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
        chains, cores = len(self.chains), job.options.cores
        self._first_shared = max(chains - 2 * cores, 0) if 1 < cores < chains and not job.lanes else chains
        #: The shared chains that no thread is advancing, each with the rest of its turns if it has begun.
        self._resting: dict[int, Iterator[bool] | None] = dict.fromkeys(range(self._first_shared, chains))
        self._drawn, self._lock = [0] * chains, threading.Lock()

    def _on_thread(self, index: int) -> None:
        """The last chains take turns, the one that is furthest behind first, so that no core ends early."""
        if index < self._first_shared:
            all(self._turns(index, None))
            return
        function = self._job.scheme.function
        gradients = 1 + int(_TURN_CYCLES / (function.cost + step_cost(function.ndim)))
        while True:
            with self._lock:
                if not self._resting:
                    return
                index = min(self._resting, key=self._drawn.__getitem__)
                turns = self._resting.pop(index) or self._turns(index, gradients)
            if next(turns, False):
                with self._lock:
                    self._resting[index] = turns

    def _turns(self, index: int, gradients: int | None) -> Iterator[bool]:
        """The chain writes straight into the result, with no segments and no saved states."""
        chain, recorder, wanted = self.chains[index], self._job.recorder, self._job.options.draws
        while self._warmup and chain.progress.tuning and self._one_segment(SEGMENT_SECONDS, index):
            self._reports.pop(index)  # It would go stale.
        positions, stats = np.empty((min(wanted, recorder.rows), recorder.ndim)), self.draws.stats[index]
        while (done := self._counts[index]) < wanted and not chain.interrupted:
            block, count = positions[: wanted - done], 0
            while count < len(block) and not chain.interrupted:
                count += chain.advance(block[count:], stats[done + count : done + len(block)], gradients)
                self._drawn[index] = done + count
                if count < len(block):
                    yield True
            if count:
                recorder.record(block[:count], self.draws.variables, (index, slice(done, done + count)))
                self._counts[index], self.last = done + count, block[count - 1 : count].copy()
                yield True

    def keep(self, index: int, segment: Segment) -> None:
        if (draws := self._warmup if segment.tuning else self.draws) is not None:
            place = (index, slice(segment.start, segment.start + len(segment.stats)))
            for output, array in draws.variables.items():
                array[place] = segment.variables[result_name(output.name)]
            draws.stats[place] = segment.stats
        self._counts[index], self._reports[index] = segment.progress.draws, segment

    def result(self, label: Callable[[Problem, Draws], Any]) -> Any:
        """As `label` gives it. After Ctrl-C, `draws` are first cut down to their largest full table."""
        seconds, settings, whole = time.perf_counter() - self._began, self._job.options.settings, self.draws
        if not any(counts := [min(count, self.wanted) for count in self._counts]):
            raise KeyboardInterrupt("stopped during warm-up, before any draw was kept")
        kept, length = largest_table(counts)
        if (len(kept), length) != whole.stats.shape:
            variables = {x: whole.variables.pop(x)[kept, :length] for x in list(whole.variables)}
            self.draws = Draws(variables, whole.stats[kept, :length])
        groups = label(self._job.problem, self.draws)
        if self._warmup is not None:
            rows = slice(None) if len(kept) == len(counts) else kept
            variables = {x: array[rows] for x, array in self._warmup.variables.items()}
            early = draw_groups(self._job.problem, Draws(variables, self._warmup.stats[rows]))
            add_groups(groups, {f"warmup_{name}": early[name] for name in ("posterior", "sample_stats")})
        reports = [self._reports.get(index, self.chains[index]) for index in kept]
        note_run(groups, reports, type(settings.step).__name__, settings.target_accept, seconds)
        return groups


def fit(job: Job, folder: Folder | None, executor: Any, show: bool) -> Any:
    if folder is None:
        import_container()
        run = Run(job)
        run.advance(executor, show)
        result, is_interrupted = run.result(draw_result), run.is_interrupted
        shape, found = run.draws.stats.shape, doubts(job, result, run.last, lambda: run.draws)
    else:
        result, last, is_interrupted = sample_to_store(job, folder, executor, show)
        shape = result["sample_stats"]["lp"].shape
        found = doubts(job, result, last, lambda: excerpt(result, job.problem.outputs))
    if job.lanes:
        result["sample_stats"].attrs["devices"] = job.lanes.describe()
    if is_interrupted or shape != (job.options.chains, job.options.draws):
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
        if job.placement and (text := basin_warning(job.problem, job.placement, lambda: variables)):
            is_told = job.placement.are_permuted and any("label switching" in each for each in found)
            found += [] if is_told else [text]
    return found
