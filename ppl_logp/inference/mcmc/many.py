"""Many independent fits: here, in forks of this process, or on an executor."""

import time
import traceback
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

from ppl_logp import results
from ppl_logp.cores import default_cores
from ppl_logp.inference.mcmc.fit import Run, doubts
from ppl_logp.inference.mcmc.job import Job, Options
from ppl_logp.inference.mcmc.moulds import Labeller, plain_groups
from ppl_logp.inference.mcmc.segments import PREPARING
from ppl_logp.messages import ConvergenceWarning, list_names, warn
from ppl_logp.progress.ticker import Ticker
from ppl_logp.remote import Forks, Outcome, Workers, can_fork

# Less work than this would not repay starting the forks.
_SECONDS_WORTH_FORKING = 0.5

_Outcomes = Generator[Outcome, None, None]
_Warnings = list[tuple[str, type[Warning]]]
_Prepare = Callable[..., AbstractContextManager[Job]]
#: The positions and the arguments of fits that are yet to run.
_Tasks = Sequence[tuple[int, tuple[Any, ...]]]


class FitError(RuntimeError):
    """Takes the place of a result in `sample_many`. Its `__cause__` is what went wrong."""


def fit_each(
    prepare: _Prepare, options: Options, tasks: Mapping[Any, tuple[Any, ...]], executor: Any, show: bool
) -> dict[Any, Any]:
    """The result of the job within each `prepare(options, *task)`, or a FitError. It is sent only once."""
    results.import_container()
    work = (prepare, options, list(enumerate(tasks.values())))
    keys, outcomes = list(tasks), _locally(*work) if executor is None else _on_executor(*work, executor)
    found: dict[Any, Any] = {key: FitError(f"data set {key!r}: stopped by Ctrl-C") for key in keys}
    warned: dict[Any, _Warnings] = {key: [] for key in keys}
    failures, label = 0, Labeller()
    with suppress(KeyboardInterrupt), closing(outcomes), Ticker("Data sets", show) as ticker:
        for count, (index, fit, error) in enumerate(outcomes, 1):
            key = keys[index]
            if error is None:
                try:
                    found[key], warned[key] = label(*fit[0]), fit[1]
                except Exception as raised:
                    error = raised
            if error is not None:
                found[key] = FitError(f"data set {key!r}: {str(error) or type(error).__name__}")
                found[key].__cause__, failures = error, failures + 1
            ticker.update(f"{count:,}/{len(keys):,}" + (f", {failures:,} failed" if failures else ""))
    if failed := [key for key in keys if isinstance(found[key], FitError)]:
        warn(
            f"{len(failed):,} of {len(keys):,} data sets have a FitError in place of a result: "
            f"{list_names(failed)}. The first is {found[failed[0]]}"
        )
    _warn_once_of_each_kind(warned)
    return found


def _fit(
    prepare: _Prepare, options: Options, arguments: tuple[Any, ...]
) -> tuple[tuple[Any, ...], _Warnings]:
    with ExitStack() as stack:
        with PREPARING, warnings.catch_warnings(record=True, action="always") as caught:
            job = stack.enter_context(prepare(options, *arguments))
            run = Run(job)
        run.advance(executor=None, show=False)
        if run.is_interrupted:
            raise KeyboardInterrupt
        groups = run.result(plain_groups)
        warned = [(str(each.message), each.category) for each in caught]
        warned += [(doubt, ConvergenceWarning) for doubt in doubts(job, groups, run.last, lambda: run.draws)]
    if warned:
        groups["sample_stats"].attrs["warnings"] = "\n".join(text for text, _ in warned)
    return (groups, job.problem.data, job.problem.labels), warned


def _locally(prepare: _Prepare, options: Options, tasks: _Tasks) -> _Outcomes:
    """Most of a small fit is Python's work, which only processes can share. The first compiles for all."""
    for done, (index, arguments) in enumerate(tasks, 1):
        began = time.perf_counter()
        try:
            outcome = Outcome(index, _fit(prepare, options, arguments), None)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They would keep the failed fit's arrays alive.
            outcome = Outcome(index, None, error)
        left, seconds = len(tasks) - done, time.perf_counter() - began
        yield outcome
        is_long = done > 1 and left >= options.cores > 1 and left * seconds > _SECONDS_WORTH_FORKING
        if is_long and can_fork():
            with Forks(options.cores) as forks:
                yield from _on_executor(prepare, replace(options, cores=1), tasks[done:], forks)
            return


def _on_executor(prepare: _Prepare, options: Options, tasks: _Tasks, executor: Any) -> _Outcomes:
    with Workers(executor, prepare, default_cores()) as workers:
        for index, arguments in tasks:
            try:
                workers.submit(index, _fit, options, arguments)
            except Exception as error:  # The data set does not pickle, or the executor was shut down.
                yield Outcome(index, None, error)
        try:
            while workers.pending:
                if (outcome := workers.wait()) is not None:
                    yield outcome
        except RuntimeError as error:  # The executor was closed. The fits so far are kept.
            yield from (Outcome(index, None, error) for index in workers.keys)


def _warn_once_of_each_kind(warned: Mapping[Any, _Warnings]) -> None:
    by_kind: dict[type[Warning], dict[Any, str]] = {}
    for key, each in warned.items():
        for text, kind in each:
            by_kind.setdefault(kind, {}).setdefault(key, text)
    for kind, texts in by_kind.items():
        key, text = next(iter(texts.items()))
        warn(
            f"Data set {key!r}: {text}\n{len(texts):,} of {len(warned):,} data sets have such warnings: "
            f'{list_names(texts)}. Each result lists its own in sample_stats.attrs["warnings"].',
            kind,
        )
