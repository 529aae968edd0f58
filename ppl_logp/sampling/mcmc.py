"""`sample` and `sample_many`: from a model to posterior draws."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.cores import default_cores
from ppl_logp.distributions.arrays import library_of
from ppl_logp.inference.angles import unwound
from ppl_logp.inference.mcmc.fit import fit
from ppl_logp.inference.mcmc.job import Job, Options
from ppl_logp.inference.mcmc.many import FitError, fit_each
from ppl_logp.inference.mcmc.stored import stored_parts, stored_seeds
from ppl_logp.inference.starts import find_starts
from ppl_logp.messages import refuse_options, suggest
from ppl_logp.model import modelcontext
from ppl_logp.predictive.likelihood import compute_log_likelihood, likelihood_entries
from ppl_logp.predictive.prior import compute_log_prior, prior_entries
from ppl_logp.problem.front_end import FrontEnd
from ppl_logp.problem.scheme import Assignment
from ppl_logp.remote import check_executor
from ppl_logp.results import groups_in
from ppl_logp.results.multitrace import MultiTrace
from ppl_logp.samplers.settings import HMC, HOW_OF_NUTS, NUTS, Settings
from ppl_logp.sampling.devices import asks_for_devices, placed
from ppl_logp.sampling.front_ends import explaining, front_end_for, pymc_model, review
from ppl_logp.sampling.options import HOW, as_asked, asked_in
from ppl_logp.sampling.steps import NUTS_ARGUMENTS, STEP_ARGUMENTS, read_steps
from ppl_logp.seeds import chain_seeds
from ppl_logp.store import Folder

_UNSUPPORTED = {
    "keep_warning_stat": "diagnostics are warnings of class ConvergenceWarning",
    "start": "it is called initvals",
    "trace": "var_names= chooses what is stored, and store= where",
}
IDATA_KWARGS = ("log_likelihood", "log_prior", "coords", "dims", "include_transformed", "save_warmup")
# The warm-up groups are tables, so their chains need one length. This is PyMC's.
_KEPT_WARMUP = 1000
_DENSITIES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "log_likelihood": (likelihood_entries, compute_log_likelihood),
    "log_prior": (prior_entries, compute_log_prior),
}
_UNSUPPORTED_FOR_MANY = {"store": "save each result, or call sample with a store for each data set"}


def sample(
    draws: int = 1000,
    tune: int | None = None,
    chains: int | None = 4,
    cores: int | None = None,
    random_seed: Any = None,
    step: Any = None,
    model: Any = None,
    *,
    target_accept: float | None = None,
    metric: str = "auto",
    reparameterize: bool = True,
    marginalize: bool = True,
    tempering: bool = False,
    initvals: Any = None,
    var_names: Any = None,
    store: str | os.PathLike[str] | None = None,
    executor: Any = None,
    backend: str | None = None,
    split_rows: Any = None,
    progressbar: bool = True,
    quiet: bool = False,
    compute_convergence_checks: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
    discard_tuned_samples: bool = True,
    callback: Callable[..., Any] | None = None,
    return_inferencedata: bool = True,
    **unsupported: Any,
) -> Any:
    """Draw from the posterior, and return the installed ArviZ's container.

    Args:
        draws: The draws kept from each chain.
        tune: Warm-up transitions in each chain. With None, warm-up takes as many as it needs.
        chains: The number of chains.
        cores: Threads; by default, one for each core. Those beyond one a chain share its long loops.
            The draws do not depend on it.
        random_seed: An integer, a NumPy Generator, or a list with a seed for each chain.
        step: `NUTS(...)`, the default, `HMC(...)`, another of PyMC's step methods, or a list of them.
        model: By default, the open one. A `pymc.Model` or a `Problem` serves too.
        target_accept: The acceptance rate that the step size is tuned to.
        metric: "auto", "diag", "low_rank" or "dense".
        reparameterize: Whether warm-up may sample in other coordinates, by the transport map.
        marginalize: Whether discrete variables may be summed out. If not, they get Gibbs updates.
        tempering: Whether each chain is a ladder of parallel tempering, whose draws cross between modes.
        initvals: Starting values by name, or a list of such dicts, one for each chain.
        var_names: The free variables and Deterministics to store; by default, all.
        store: A folder that the run streams to. The same call resumes it, and more `draws` extend it.
        executor: A Dask `Client` or a `concurrent.futures` executor to run the chains on.
        backend: "jax" computes the gradients on JAX's devices, such as GPUs. Other values have no effect.
        split_rows: Under `jax.distributed`, the observed variables and Potentials of which each host holds
            its own rows. Every host makes the call. The first gets the result, and the others get None.
        progressbar: Whether to show each chain's progress. `quiet=True` hides it too.
        compute_convergence_checks: Whether to warn of divergences, R-hat, ESS, tree depth, E-BFMI and modes.
        idata_kwargs: `{"log_likelihood": True}` adds the pointwise log likelihood. It also takes
            `log_prior`, `coords`, `dims`, `include_transformed` and `save_warmup`.
        discard_tuned_samples: False adds the groups `warmup_posterior` and `warmup_sample_stats`, and makes
            `tune` 1000 by default.
        callback: Called as `callback(trace=, draw=)` for every draw, those of warm-up too. It can end the
            run by raising KeyboardInterrupt.
        return_inferencedata: False gives a `MultiTrace`.

    Ctrl-C stops the chains and returns the draws so far.
    """
    if (start := unsupported.pop("start", None)) is not None:
        if initvals is not None:
            raise TypeError("start= is another name for initvals=, so give only one")
        initvals = start
    others = {k: x for k, x in unsupported.items() if k not in _UNSUPPORTED or x not in (None, False)}
    step, asked = _read_step(sample, step, marginalize, others, _UNSUPPORTED)
    keeps_warmup = not discard_tuned_samples and (idata_kwargs or {}).get("save_warmup") is not False
    _check_extras(keeps_warmup, callback, store, return_inferencedata)
    tune = _KEPT_WARMUP if keeps_warmup and tune is None else tune
    folder, chains = None if store is None else Folder(store), 4 if chains is None else chains
    front_end = front_end_for(model, "sample", () if folder is None else stored_parts(folder))
    settings = Settings(step=step, tune=tune, target_accept=target_accept, metric=metric)
    cores = _cores_for(executor, cores)
    checks, is_watched = bool(compute_convergence_checks), callback is not None
    options = Options(
        draws, chains, cores, settings, reparameterize, checks, asked, keeps_warmup, is_watched, tempering
    )
    options.on_devices = asks_for_devices(backend, split_rows, executor)
    show, idata_kwargs = bool(progressbar) and not quiet, asked_in(idata_kwargs)
    idata_kwargs |= {} if return_inferencedata else {"include_transformed": True}
    add_densities = later_densities(model, idata_kwargs, show)
    options.check_size(front_end.outputs(var_names), on_disk=store is not None)

    seeds = chain_seeds(random_seed, options.chains)
    if folder is not None and random_seed is None and len(stored := stored_seeds(folder)) == len(seeds):
        seeds = stored
    problem = front_end.problem(var_names, _initvals_by_chain(initvals, options.chains), seeds, jacobian=True)
    with placed(Job(problem, options, seeds, callback=callback), split_rows, executor) as job:
        if job is None:
            return None
        job = _started(front_end, job)
        result = fit(replace(job, problem=as_asked(job.problem, idata_kwargs)), folder, executor, show)
    review(front_end, {"": result})
    add_densities(result)
    return result if return_inferencedata else MultiTrace.of(groups_in(result))


def _check_extras(keeps_warmup: bool, callback: Any, store: Any, return_inferencedata: bool) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of trace and draw, not {callback!r}")
    if keeps_warmup and store is not None:
        raise ValueError("a store holds no warm-up draws, so store= needs discard_tuned_samples=True")
    if keeps_warmup and not return_inferencedata:
        raise ValueError("warm-up draws are groups of ArviZ data, so they need return_inferencedata=True")


def sample_many(
    model: Any,
    datasets: Iterable[Mapping[str, Any]] | Mapping[Any, Mapping[str, Any]],
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    step: Any = None,
    *,
    target_accept: float | None = None,
    metric: str = "auto",
    reparameterize: bool = True,
    marginalize: bool = True,
    tempering: bool = False,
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
    step, asked = _read_step(sample_many, step, marginalize, unsupported, _UNSUPPORTED_FOR_MANY)
    front_end = front_end_for(model, "sample_many")
    if not front_end.data_names:
        raise ValueError("the model has no ppl.Data, so there is nothing that a data set could replace")
    keyed, outputs = _keyed(datasets), front_end.outputs(var_names)
    names = None if var_names is None else [output.name for output in outputs]
    settings = Settings(step=step, tune=tune, target_accept=target_accept, metric=metric)
    cores = _cores_for(executor, cores)
    checks = bool(compute_convergence_checks)
    options = Options(draws, chains, cores, settings, reparameterize, checks, asked, tempering=tempering)
    # Other outputs may shrink with the data, so each fit checks those for itself.
    options.check_size([output for output in outputs if None not in output.variable.type.shape], len(keyed))
    if isinstance(random_seed, list | tuple | range | np.ndarray) and len(random_seed) != len(keyed):
        raise ValueError(f"random_seed lists {len(random_seed)} seeds, but there are {len(keyed)} data sets")
    seeds = chain_seeds(random_seed, len(keyed))
    tasks = {key: (_portable(keyed[key]), seed) for key, seed in zip(keyed, seeds, strict=True)}
    starts = list(map(_portable, _initvals_by_chain(initvals, options.chains)))
    found = fit_each(partial(_job, front_end, names, starts), options, tasks, executor, bool(progressbar))
    review(front_end, {f"Data set {k!r}: ": x for k, x in found.items() if not isinstance(x, FitError)})
    return found if isinstance(datasets, Mapping) else list(found.values())


@contextmanager
def _job(
    front_end: FrontEnd, var_names: Any, initvals: Any, options: Options, dataset: Any, seed: Any
) -> Iterator[Job]:
    """Checking a data set is much of a small fit, so each worker makes its own Problems."""
    with front_end.with_data(dataset) as filled:
        seeds = chain_seeds(seed, options.chains)
        yield _started(filled, Job(filled.problem(var_names, initvals, seeds, jacobian=True), options, seeds))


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


def _cores_for(executor: Any, cores: int | None) -> int:
    """By default all of this machine's, or one for each task of an executor."""
    if executor is not None:
        check_executor(executor)
    return cores if cores is not None else default_cores() if executor is None else 1


def _initvals_by_chain(initvals: Any, chains: int) -> Sequence[Any]:
    if not isinstance(initvals, list | tuple):
        return [initvals] * chains
    if len(initvals) != chains:
        raise ValueError(f"initvals lists {len(initvals)} starts, but there are {chains} chains")
    return initvals


def _started(front_end: FrontEnd, job: Job) -> Job:
    """Compile the job's Problem and find the starts."""
    job = replace(job, problem=unwound(job.problem)) if job.options.tempering else job
    with explaining(front_end):
        starts = find_starts(job.problem, job.seeds, scheme=job.scheme)
    return replace(job, positions=starts).searched(front_end)


def _read_step(
    caller: Callable[..., Any],
    step: Any,
    marginalize: Any,
    others: Mapping[str, Any],
    reasons: Mapping[str, str],
) -> tuple[NUTS | HMC, Assignment]:
    """Of the `others`, which the caller does not name, it refuses all but PyMC's options for the sampler."""
    taken = {*HOW, *HOW_OF_NUTS, *NUTS_ARGUMENTS, *STEP_ARGUMENTS}
    refuse_options(caller, {k: x for k, x in others.items() if k not in taken}, reasons)
    if not isinstance(marginalize, bool | np.bool_):
        raise TypeError(f"marginalize must be True or False, not {marginalize!r}")
    hamiltonian, asked = read_steps(step, others)
    return hamiltonian, replace(asked, marginalize=bool(marginalize))


def later_densities(model: Any, idata_kwargs: Mapping[str, Any], show: bool) -> Callable[[Any], Any]:
    """Checks `idata_kwargs`, and gives what adds the pointwise densities to the result."""
    for key in idata_kwargs.keys() - IDATA_KWARGS:
        raise TypeError(f"idata_kwargs does not take {key!r}{suggest(key, IDATA_KWARGS)}")
    if (source := pymc_model(model)) is not None:
        from ppl_logp.from_pymc.densities import add_densities, wanted_densities

        return partial(add_densities, source, wanted_densities(source, idata_kwargs), show)
    calls = []
    for key, (entries_of, compute) in _DENSITIES.items():
        if (wanted := idata_kwargs.get(key)) is not None:
            model = modelcontext(model, "sample")
            names = [
                x.name for x in entries_of(model.registry, None if wanted is True else wanted, model.name)
            ]
            calls.append(partial(compute, var_names=names, model=model, progressbar=show))
    return lambda result: [call(result) for call in calls]
