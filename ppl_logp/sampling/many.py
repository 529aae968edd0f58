"""`sample_many`: one model fitted to many data sets."""

from __future__ import annotations

import time
import traceback
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp import results
from ppl_logp.messages import ConvergenceWarning, list_names, refuse_options, warn
from ppl_logp.model import Model, modelcontext
from ppl_logp.model.data import replace_data
from ppl_logp.model.entries import DataEntry
from ppl_logp.remote import Outcome, Workers, check_executor
from ppl_logp.samplers.settings import HMC, NUTS, Settings, checked_count
from ppl_logp.sampling.advice import convergence_warnings
from ppl_logp.sampling.job import Job
from ppl_logp.sampling.piecewise import PREPARING
from ppl_logp.sampling.posterior import posterior_groups
from ppl_logp.sampling.runs import Draws, default_cores, run_in_memory
from ppl_logp.sampling.seeds import chain_seeds
from ppl_logp.sampling.ticker import Ticker

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["FitError", "sample_many"]

_UNSUPPORTED = {"store": "save each result, or call sample with a store for each data set"}
_POLL_SECONDS = 0.1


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
    job = replace(job, initvals=[_by_name(given) for given in job.initvals])
    recipe = _Recipe(job.options, job.initvals, draws, cores, bool(compute_convergence_checks))
    if isinstance(random_seed, list | tuple | range | np.ndarray) and len(random_seed) != len(keyed):
        raise ValueError(f"random_seed lists {len(random_seed)} seeds, but there are {len(keyed)} data sets")
    tasks = [
        (recipe, _by_name(dataset), seed)
        for dataset, seed in zip(keyed.values(), chain_seeds(random_seed, len(keyed)), strict=True)
    ]

    results.import_container()
    copies = _Copies(model)
    outcomes = _here(copies, tasks) if executor is None else _on_executor(copies, tasks, executor)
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


def _by_name(values: Any) -> Any:
    """A copy of the model has variables of its own, under the same names."""
    if not isinstance(values, Mapping):
        return values
    return {key.name if isinstance(key, Variable) else key: value for key, value in values.items()}


@dataclass(frozen=True)
class _Recipe:
    """What all the fits share."""

    options: Mapping[str, Any]
    initvals: Sequence[Any]
    draws: int
    cores: int
    checks_convergence: bool


class _Copies:
    """Copies of a model, one for each thread that is fitting it."""

    def __init__(self, model: Model) -> None:
        self._model, self._idle = model, list[Model]()

    @contextmanager
    def holding(self, dataset: Mapping[str, Any]) -> Iterator[Model]:
        original = self._model.registry
        with PREPARING:
            model = self._idle.pop() if self._idle else self._model.copy()
        try:
            values = {x.name: x.variable.get_value(borrow=True) for x in original.of_kind(DataEntry)}
            labels = {name: x.labels for name, x in original.dimensions.items() if x.labels is not None}
            for name, value in dataset.items():
                (labels if name in original.dimensions else values)[name] = value
            replace_data(model.registry, values, labels)
            yield model
        finally:
            self._idle.append(model)


def _fit(
    copies: _Copies, recipe: _Recipe, dataset: Mapping[str, Any], seed: np.random.SeedSequence
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """The groups of one result, and its convergence warnings."""
    with copies.holding(dataset) as model:
        seeds = chain_seeds(seed, len(recipe.initvals))
        job = Job(model, seeds=seeds, initvals=recipe.initvals, **recipe.options)
        with PREPARING:
            chains = [job.chain(index) for index in range(len(seeds))]
            room = Draws.empty(job.recorder, len(seeds), recipe.draws)
        began = time.perf_counter()
        run = run_in_memory(chains, job.recorder, room, recipe.cores, show=False)
        if any(chain.interrupted for chain in chains):
            raise KeyboardInterrupt
        groups = posterior_groups(model.registry, run, job.settings, time.perf_counter() - began)
    if not recipe.checks_convergence:
        return groups, []
    return groups, convergence_warnings(run.draws.variables, run.draws.stats, job.settings)


def _here(copies: _Copies, tasks: Sequence[tuple[Any, ...]]) -> Generator[Outcome, None, None]:
    for index, task in enumerate(tasks):
        try:
            outcome = Outcome(index, _fit(copies, *task), None)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They would keep the failed fit's arrays alive.
            outcome = Outcome(index, None, error)
        yield outcome


def _on_executor(
    copies: _Copies, tasks: Sequence[tuple[Any, ...]], executor: Any
) -> Generator[Outcome, None, None]:
    with Workers(executor, copies, default_cores()) as workers:
        for index, task in enumerate(tasks):
            try:
                workers.submit(index, _fit, *task)
            except Exception as error:  # The data set does not pickle, or the executor was shut down.
                yield Outcome(index, None, error)
        while workers.pending:
            if (outcome := workers.wait(_POLL_SECONDS)) is not None:
                yield outcome


def _collect(keys: Sequence[Any], outcomes: Generator[Outcome, None, None], show: bool) -> dict[Any, Any]:
    found: dict[Any, Any] = {key: FitError(f"data set {key!r}: stopped by Ctrl-C") for key in keys}
    doubts: dict[Any, list[str]] = {}
    failures = 0
    with suppress(KeyboardInterrupt), closing(outcomes), Ticker("Data sets", show) as ticker:
        for count, (index, value, error) in enumerate(outcomes, 1):
            key = keys[index]
            if error is None:
                groups, messages = value
                if messages:
                    doubts[key] = messages
                    groups["sample_stats"].attrs["warnings"] = "\n".join(messages)
                found[key] = results.container(groups)
            else:
                found[key] = FitError(f"data set {key!r}: {error or type(error).__name__}")
                found[key].__cause__, failures = error, failures + 1
            ticker.update(f"{count:,}/{len(keys):,}" + (f", {failures:,} failed" if failures else ""))
    if failed := [key for key in keys if isinstance(found[key], FitError)]:
        warn(
            f"{len(failed):,} of {len(keys):,} data sets have a FitError in place of a result: "
            f"{list_names(failed)}. The first is {found[failed[0]]}"
        )
    if doubtful := [key for key in keys if key in doubts]:
        warn(
            f"{len(doubtful):,} of {len(keys):,} fits have doubtful diagnostics: {list_names(doubtful)}. Each "
            f'lists them in sample_stats.attrs["warnings"]. For {doubtful[0]!r}: {doubts[doubtful[0]][0]}',
            ConvergenceWarning,
        )
    return found
