"""`sample`: from a model to posterior draws."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

from ppl_logp.inference.mcmc.job import Job
from ppl_logp.inference.mcmc.piecewise import gather_in_memory
from ppl_logp.inference.mcmc.posterior import posterior_groups
from ppl_logp.inference.mcmc.runs import Draws, default_cores, run_in_memory
from ppl_logp.inference.mcmc.stored import excerpt, sample_to_store
from ppl_logp.messages import ConvergenceWarning, refuse_options, warn
from ppl_logp.model import Model, modelcontext
from ppl_logp.predictive.likelihood import compute_log_likelihood, likelihood_entries
from ppl_logp.remote import check_executor
from ppl_logp.results import container, import_container
from ppl_logp.results.advice import convergence_warnings
from ppl_logp.samplers.settings import HMC, NUTS, Settings, checked_count
from ppl_logp.store import Folder

__all__ = ["sample"]

_STEP_OPTIONS = "pass step=ppl.NUTS(max_treedepth=..., target_accept=...)"
_UNSUPPORTED = {
    "blas_cores": "threads are shared out by cores=",
    "callback": "chains run as native code, without calling Python",
    "init": "warm-up chooses for itself; see metric= and initvals=",
    "jitter_max_retries": "the search for a finite start needs no setting",
    "max_treedepth": _STEP_OPTIONS,
    "mp_ctx": "chains run on threads",
    "n_init": "warm-up chooses for itself; see tune=",
    "nuts": _STEP_OPTIONS,
    "nuts_sampler": "ppl_logp has its own NUTS, so leave the argument out",
    "nuts_sampler_kwargs": _STEP_OPTIONS,
    "start": "it is called initvals",
    "trace": "var_names= chooses what is stored, and store= where",
}


def sample(
    draws: int = 1000,
    tune: int | None = None,
    chains: int | None = 4,
    cores: int | None = None,
    random_seed: Any = None,
    step: NUTS | HMC | None = None,
    model: Model | None = None,
    *,
    target_accept: float | None = None,
    metric: str = "auto",
    reparameterize: bool = True,
    initvals: Any = None,
    var_names: Any = None,
    store: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progressbar: bool = True,
    quiet: bool = False,
    compute_convergence_checks: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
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
        step: `NUTS(...)`, the default, or `HMC(...)`.
        model: By default, the open one.
        target_accept: The acceptance rate that the step size is tuned to.
        metric: "auto", "diag", "low_rank" or "dense".
        reparameterize: Whether warm-up learns the centring of hierarchies.
        initvals: Starting values by name, or a list of such dicts, one for each chain.
        var_names: The free variables and Deterministics to store; by default, all.
        store: A folder that the run streams to. The same call resumes it, and more `draws` extend it.
        executor: A Dask `Client` or a `concurrent.futures` executor to run the chains on.
        progressbar: Whether to show each chain's progress. `quiet=True` hides it too.
        compute_convergence_checks: Whether to warn of divergences, R-hat, ESS, tree depth and E-BFMI.
        idata_kwargs: `{"log_likelihood": True}` adds the pointwise log likelihood.

    Ctrl-C stops the chains and returns the draws so far.
    """
    refuse_options(sample, unsupported, _UNSUPPORTED)
    model = modelcontext(model, "sample")
    draws = checked_count("draws", draws, 1)
    chains = 4 if chains is None else checked_count("chains", chains, 1)
    if cores is None:
        cores = default_cores() if executor is None else chains
    cores = checked_count("cores", cores, 1)
    likelihoods = _read_idata_kwargs(model, idata_kwargs)
    step = NUTS() if step is None else step
    settings = Settings(step=step, tune=tune, target_accept=target_accept, metric=metric)
    if executor is not None:
        check_executor(executor)
    job = Job.checked(
        model,
        settings,
        chains,
        reparameterize=reparameterize,
        var_names=var_names,
        random_seed=random_seed,
        initvals=initvals,
        cores=cores,
    )

    show = bool(progressbar) and not quiet
    if store is None:
        result, kept = _sample_in_memory(job, draws, executor, cores, show)
        shape = kept.stats.shape
    else:
        result = sample_to_store(job, Folder(store), draws, random_seed is not None, executor, cores, show)
        shape = result["sample_stats"]["lp"].shape

    if shape != (chains, draws):
        warn(f"Sampling was interrupted: the result holds {shape[1]:,} draws of {shape[0]} chain(s).")
    if likelihoods:
        compute_log_likelihood(result, var_names=likelihoods, model=model, progressbar=show)
    if compute_convergence_checks:
        checked = kept if store is None else excerpt(result, job.recorder.shapes)
        for message in convergence_warnings(checked.variables, checked.stats, settings):
            warn(message, ConvergenceWarning)
    return result


def _sample_in_memory(job: Job, draws: int, executor: Any, cores: int, show: bool) -> tuple[Any, Draws]:
    room = Draws.empty(job.recorder, len(job.seeds), draws)
    chains = [job.chain(index) for index in range(len(job.seeds))]
    import_container()
    began = time.perf_counter()
    if executor is None:
        run = run_in_memory(chains, job.recorder, room, cores, show)
    else:
        run = gather_in_memory(job, chains, room, executor, show)
    groups = posterior_groups(job.model.registry, run, job.settings, time.perf_counter() - began)
    return container(groups), run.draws


def _read_idata_kwargs(model: Model, options: Mapping[str, Any] | None) -> list[str]:
    """The observed variables whose log likelihood is wanted."""
    for key in options or ():
        if key != "log_likelihood":
            raise TypeError(f"idata_kwargs takes only 'log_likelihood', not {key!r}")
    if not (wanted := (options or {}).get("log_likelihood")):
        return []
    return [entry.name for entry in likelihood_entries(model.registry, None if wanted is True else wanted)]
