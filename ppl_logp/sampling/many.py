"""`sample_many`: one model fitted to many data sets."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.distributions.arrays import library_of
from ppl_logp.inference.mcmc.job import Job, Options
from ppl_logp.inference.mcmc.many import fit_each
from ppl_logp.messages import refuse_options
from ppl_logp.model import Model
from ppl_logp.problem import Problem
from ppl_logp.problem.front_end import FrontEnd
from ppl_logp.samplers.settings import HMC, NUTS, Settings
from ppl_logp.sampling.arguments import cores_for, front_end_for, initvals_by_chain, job_for
from ppl_logp.seeds import chain_seeds

_UNSUPPORTED = {"store": "save each result, or call sample with a store for each data set"}


def sample_many(
    model: Model | Problem,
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
    front_end = front_end_for(model, "sample_many")
    if not front_end.data_names:
        raise ValueError("the model has no ppl.Data, so there is nothing that a data set could replace")
    keyed, outputs = _keyed(datasets), front_end.outputs(var_names)
    names = None if var_names is None else [output.name for output in outputs]
    step = NUTS() if step is None else step
    settings = Settings(step=step, tune=tune, target_accept=target_accept, metric=metric)
    cores = cores_for(executor, cores)
    options = Options(draws, chains, cores, settings, reparameterize, bool(compute_convergence_checks))
    # Other outputs may shrink with the data, so each fit checks those for itself.
    options.check_size([output for output in outputs if None not in output.variable.type.shape], len(keyed))
    if isinstance(random_seed, list | tuple | range | np.ndarray) and len(random_seed) != len(keyed):
        raise ValueError(f"random_seed lists {len(random_seed)} seeds, but there are {len(keyed)} data sets")
    seeds = chain_seeds(random_seed, len(keyed))
    tasks = {key: (_portable(keyed[key]), seed) for key, seed in zip(keyed, seeds, strict=True)}
    starts = list(map(_portable, initvals_by_chain(initvals, options.chains)))
    found = fit_each(partial(_job, front_end, names, starts), options, tasks, executor, bool(progressbar))
    return found if isinstance(datasets, Mapping) else list(found.values())


def _job(
    front_end: FrontEnd, var_names: Any, initvals: Any, options: Options, dataset: Any, seed: Any
) -> Job:
    """Checking a data set is much of a small fit, so each worker makes its own Problems."""
    with front_end.with_data(dataset) as filled:
        return job_for(filled, options, var_names, initvals, chain_seeds(seed, options.chains))


def _keyed(datasets: Any) -> dict[Any, Mapping[Any, Any]]:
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
