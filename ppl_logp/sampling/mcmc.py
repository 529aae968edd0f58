"""`sample`: from a model to posterior draws."""

import os
from collections.abc import Mapping
from typing import Any

from ppl_logp.inference.mcmc.fit import fit
from ppl_logp.inference.mcmc.job import Options
from ppl_logp.inference.mcmc.stored import stored_seeds
from ppl_logp.messages import refuse_options
from ppl_logp.model import Model, modelcontext
from ppl_logp.predictive.likelihood import compute_log_likelihood, likelihood_entries
from ppl_logp.problem import Problem
from ppl_logp.samplers.settings import HMC, NUTS, Settings
from ppl_logp.sampling.arguments import cores_for, front_end_for, initvals_by_chain, job_for
from ppl_logp.seeds import chain_seeds
from ppl_logp.store import Folder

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
    model: Model | Problem | None = None,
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
        model: By default, the open one. A `Problem` serves too.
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
    front_end, chains = front_end_for(model, "sample"), 4 if chains is None else chains
    step = NUTS() if step is None else step
    settings = Settings(step=step, tune=tune, target_accept=target_accept, metric=metric)
    cores = cores_for(executor, cores)
    options = Options(draws, chains, cores, settings, reparameterize, bool(compute_convergence_checks))
    likelihoods = _read_idata_kwargs(model, idata_kwargs)
    options.check_size(front_end.outputs(var_names), on_disk=store is not None)

    seeds, folder = chain_seeds(random_seed, options.chains), None if store is None else Folder(store)
    if folder is not None and random_seed is None and len(stored := stored_seeds(folder)) == len(seeds):
        seeds = stored
    job = job_for(front_end, options, var_names, initvals_by_chain(initvals, options.chains), seeds)
    show = bool(progressbar) and not quiet
    result = fit(job, folder, executor, show)
    if likelihoods and not isinstance(model, Problem):
        compute_log_likelihood(result, var_names=likelihoods, model=model, progressbar=show)
    return result


def _read_idata_kwargs(model: Any, options: Mapping[str, Any] | None) -> list[str]:
    """The observed variables whose log likelihood is wanted."""
    for key in options or ():
        if key != "log_likelihood":
            raise TypeError(f"idata_kwargs takes only 'log_likelihood', not {key!r}")
    if not (wanted := (options or {}).get("log_likelihood")):
        return []
    model = modelcontext(model, "sample")
    entries = likelihood_entries(model.registry, None if wanted is True else wanted, model.name)
    return [entry.name for entry in entries]
