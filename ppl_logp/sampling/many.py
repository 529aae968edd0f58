"""`sample_many`: one model fitted to many data sets."""

from __future__ import annotations

import time
import traceback
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp import results
from ppl_logp.distributions.arrays import library_of
from ppl_logp.inference.mcmc.job import Job
from ppl_logp.inference.mcmc.piecewise import PREPARING
from ppl_logp.inference.mcmc.posterior import posterior_groups
from ppl_logp.inference.mcmc.runs import Draws, default_cores, run_in_memory
from ppl_logp.messages import ConvergenceWarning, list_names, refuse_options, warn
from ppl_logp.model import Model, modelcontext
from ppl_logp.model.data import replace_data
from ppl_logp.model.entries import DataEntry
from ppl_logp.progress.ticker import Ticker
from ppl_logp.remote import Forks, Outcome, Workers, can_fork, check_executor
from ppl_logp.results.advice import convergence_warnings
from ppl_logp.samplers.settings import HMC, NUTS, Settings, checked_count
from ppl_logp.seeds import chain_seeds

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["FitError", "sample_many"]

_UNSUPPORTED = {"store": "save each result, or call sample with a store for each data set"}
_POLL_SECONDS = 0.1
_SECONDS_WORTH_FORKING = 0.5

_Outcomes = Generator[Outcome, None, None]
_Warnings = list[tuple[str, type[Warning]]]
#: A data set's position, its contents and its seed.
_Task = tuple[int, Mapping[str, Any], np.random.SeedSequence]


class FitError(RuntimeError):
    """Takes the place of a result in `sample_many`. Its `__cause__` is what went wrong."""


def sample_many(
    model: Model,
    datasets: Iterable[Mapping[str, Any]] | Mapping[Any, Mapping[str, Any]],
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    step: NUTS | HMC | None = None,
    *,
    target_accept: float | None = None,
    metric: str = "auto",
    reparameterize: bool = True,
    initvals: Any = None,
    var_names: Any = None,
    executor: Any = None,
    progressbar: bool = True,
    compute_convergence_checks: bool = True,
    **unsupported: Any,
) -> Any:
    """Fit `model` to each data set, and return the results: a list for a list, and a dict for a dict.

    A data set maps names of the model's Data to values, and names of its dimensions to labels. What it
    leaves out keeps the model's own value, and the model itself is not changed. A data set that fails has a
    `FitError` in place of its result, and a warning names it. Ctrl-C returns the fits so far in that way.

    `random_seed` is one seed, or a list with one for each data set. `executor`, a Dask `Client` or a
    `concurrent.futures` executor, takes one data set in each task. The other arguments are `sample`'s.
    """
    refuse_options(sample_many, unsupported, _UNSUPPORTED)
    model = modelcontext(model, "sample_many")
    keyed = _keyed(model, datasets)
    draws, chains = checked_count("draws", draws, 1), checked_count("chains", chains, 1)
    if executor is not None:
        check_executor(executor)
    if cores is None:
        cores = default_cores() if executor is None else 1
    cores = checked_count("cores", cores, 1)
    step = NUTS() if step is None else step
    job = Job.checked(
        model,
        Settings(step=step, tune=tune, target_accept=target_accept, metric=metric),
        chains,
        reparameterize=reparameterize,
        var_names=var_names,
        random_seed=0,
        initvals=initvals,
        cores=cores,
    )
    job = replace(job, initvals=[_portable(given) for given in job.initvals])
    recipe = _Recipe(job.options, job.initvals, draws, cores, bool(compute_convergence_checks))
    if isinstance(random_seed, list | tuple | range | np.ndarray) and len(random_seed) != len(keyed):
        raise ValueError(f"random_seed lists {len(random_seed)} seeds, but there are {len(keyed)} data sets")
    seeds = chain_seeds(random_seed, len(keyed))
    tasks = list(zip(range(len(keyed)), map(_portable, keyed.values()), seeds, strict=True))

    results.import_container()
    work = (_Copies(model), recipe, tasks)
    outcomes = _locally(*work) if executor is None else _on_executor(*work, executor)
    found = _collect(list(keyed), outcomes, bool(progressbar))
    return found if isinstance(datasets, Mapping) else list(found.values())


def _keyed(model: Model, datasets: Any) -> dict[Any, Mapping[Any, Any]]:
    if not model.registry.of_kind(DataEntry):
        raise ValueError("the model has no ppl.Data, so there is nothing that a data set could replace")
    if not isinstance(datasets, Iterable) or isinstance(datasets, str):
        raise TypeError(f"datasets must be a list or a dict of data sets, not a {type(datasets).__name__}")
    keyed = dict(datasets.items() if isinstance(datasets, Mapping) else enumerate(datasets))
    for key, dataset in keyed.items():
        if hasattr(dataset, "columns"):
            keyed[key] = {name: dataset[name] for name in dataset.columns}
        elif not isinstance(dataset, Mapping):
            raise TypeError(
                f"each data set must be a dict from names of Data to values, or a data frame, but "
                f"datasets[{key!r}] is a {type(dataset).__name__}"
            )
    return keyed


def _portable(values: Any) -> Any:
    """A copy of the model has the same names but its own variables, and polars hangs in a fork."""
    if not isinstance(values, Mapping):
        return values
    return {
        key.name if isinstance(key, Variable) else key: (
            value.to_numpy() if library_of(type(value)) == "polars" and hasattr(value, "to_numpy") else value
        )
        for key, value in values.items()
    }


@dataclass(frozen=True)
class _Recipe:
    """What all the fits share."""

    options: Mapping[str, Any]
    initvals: Sequence[Any]
    draws: int
    cores: int
    checks_convergence: bool


class _Fit(NamedTuple):
    groups: dict[str, xr.Dataset]
    warned: _Warnings


class _Copies:
    """Copies of a model, one for each thread that is fitting it."""

    def __init__(self, model: Model) -> None:
        self._model, self._idle = model, list[Model]()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copies, (self._model,)

    @contextmanager
    def borrow(self) -> Iterator[Model]:
        with PREPARING:
            model = self._idle.pop() if self._idle else self._model.copy()
        try:
            yield model
        finally:
            self._idle.append(model)

    def fill(self, model: Model, dataset: Mapping[str, Any]) -> None:
        """Give a copy this data set, and the original's data for whatever the set leaves out."""
        original = self._model.registry
        values = {x.name: x.variable.get_value(borrow=True) for x in original.of_kind(DataEntry)}
        labels = {name: x.labels for name, x in original.dimensions.items() if x.labels is not None}
        for name, value in dataset.items():
            (labels if name in original.dimensions else values)[name] = value
        for name, dimension in original.dimensions.items():
            if name not in labels:  # An earlier data set may have labelled it.
                model.registry.dimensions[name].labels = None
                model.registry.dimensions[name].length.set_value(np.asarray(dimension.size))
        replace_data(model.registry, values, labels)


def _fit(copies: _Copies, recipe: _Recipe, dataset: Mapping[str, Any], seed: np.random.SeedSequence) -> _Fit:
    with copies.borrow() as model:
        seeds = chain_seeds(seed, len(recipe.initvals))
        job = Job(model, seeds=seeds, initvals=recipe.initvals, **recipe.options)
        with PREPARING, warnings.catch_warnings(record=True, action="always") as caught:
            copies.fill(model, dataset)
            chains = [job.chain(index) for index in range(len(seeds))]
            room = Draws.empty(job.recorder, len(seeds), recipe.draws)
        began = time.perf_counter()
        run = run_in_memory(chains, job.recorder, room, recipe.cores, show=False)
        if any(chain.interrupted for chain in chains):
            raise KeyboardInterrupt
        groups = posterior_groups(model.registry, run, job.settings, time.perf_counter() - began)
    warned = [(str(each.message), each.category) for each in caught]
    if recipe.checks_convergence:
        doubts = convergence_warnings(run.draws.variables, run.draws.stats, job.settings)
        warned += [(doubt, ConvergenceWarning) for doubt in doubts]
    if warned:
        groups["sample_stats"].attrs["warnings"] = "\n".join(text for text, _ in warned)
    return _Fit(groups, warned)


def _locally(copies: _Copies, recipe: _Recipe, tasks: Sequence[_Task]) -> _Outcomes:
    """Most of a small fit is Python's work, which only processes can share. The first compiles for all."""
    for done, (index, dataset, seed) in enumerate(tasks, 1):
        began = time.perf_counter()
        try:
            outcome = Outcome(index, _fit(copies, recipe, dataset, seed), None)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They would keep the failed fit's arrays alive.
            outcome = Outcome(index, None, error)
        left, seconds = len(tasks) - done, time.perf_counter() - began
        yield outcome
        is_long = done > 1 and left >= recipe.cores > 1 and left * seconds > _SECONDS_WORTH_FORKING
        if is_long and can_fork():
            alone = replace(recipe, options={**recipe.options, "threads": 1}, cores=1)
            with Forks(recipe.cores) as forks:
                yield from _on_executor(copies, alone, tasks[done:], forks)
            return


def _on_executor(copies: _Copies, recipe: _Recipe, tasks: Sequence[_Task], executor: Any) -> _Outcomes:
    with Workers(executor, copies, default_cores()) as workers:
        for index, dataset, seed in tasks:
            try:
                workers.submit(index, _fit, recipe, dataset, seed)
            except Exception as error:  # The data set does not pickle, or the executor was shut down.
                yield Outcome(index, None, error)
        while workers.pending:
            if (outcome := workers.wait(_POLL_SECONDS)) is not None:
                yield outcome


def _collect(keys: Sequence[Any], outcomes: _Outcomes, show: bool) -> dict[Any, Any]:
    found: dict[Any, Any] = {key: FitError(f"data set {key!r}: stopped by Ctrl-C") for key in keys}
    warned: dict[Any, _Warnings] = {key: [] for key in keys}
    failures = 0
    with suppress(KeyboardInterrupt), closing(outcomes), Ticker("Data sets", show) as ticker:
        for count, (index, fit, error) in enumerate(outcomes, 1):
            key = keys[index]
            if error is None:
                found[key], warned[key] = results.container(fit.groups), fit.warned
            else:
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
