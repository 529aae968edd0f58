"""`sample`: from a model to posterior draws."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp import samplers
from ppl_logp.hierarchy import find_groups
from ppl_logp.messages import ConvergenceWarning, refuse_options, warn
from ppl_logp.model import Model, modelcontext
from ppl_logp.results import import_container
from ppl_logp.samplers.settings import HMC, NUTS, Settings, checked_count
from ppl_logp.sampling.advice import convergence_warnings
from ppl_logp.sampling.likelihood import compute_log_likelihood, likelihood_entries
from ppl_logp.sampling.posterior import posterior_result
from ppl_logp.sampling.recorder import recorder_for
from ppl_logp.sampling.runs import Draws, default_cores, run_in_memory
from ppl_logp.sampling.seeds import chain_seeds
from ppl_logp.sampling.starts import find_start, initvals_by_chain

if TYPE_CHECKING:
    from ppl_logp.samplers import Chain

__all__ = ["sample", "start_chains"]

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
    "trace": "var_names= chooses what is stored",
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
        cores: How many run at once; by default, one for each core. The draws do not depend on it.
        random_seed: An integer, a NumPy Generator, or a list with a seed for each chain.
        step: `NUTS(...)`, the default, or `HMC(...)`.
        model: By default, the open one.
        target_accept: The acceptance rate that the step size is tuned to.
        metric: "auto", "diag", "low_rank" or "dense".
        reparameterize: Whether warm-up learns the centring of hierarchies.
        initvals: Starting values by name, or a list of such dicts, one for each chain.
        var_names: The free variables and Deterministics to store; by default, all.
        progressbar: Whether to show each chain's progress. `quiet=True` hides it too.
        compute_convergence_checks: Whether to warn of divergences, R-hat, ESS, tree depth and E-BFMI.
        idata_kwargs: `{"log_likelihood": True}` adds the pointwise log likelihood.

    Ctrl-C stops the chains and returns the draws so far.
    """
    refuse_options(sample, unsupported, _UNSUPPORTED)
    model = modelcontext(model, "sample")
    registry = model.registry
    draws = checked_count("draws", draws, 1)
    chains = 4 if chains is None else checked_count("chains", chains, 1)
    cores = default_cores() if cores is None else checked_count("cores", cores, 1)
    likelihoods = _read_idata_kwargs(model, idata_kwargs)
    step = NUTS() if step is None else step
    settings = Settings(step=step, tune=tune, target_accept=target_accept, metric=metric)
    if not isinstance(reparameterize, bool | np.bool_):
        raise TypeError(f"reparameterize must be True or False, not {reparameterize!r}")

    recorder = recorder_for(registry, var_names)
    room = Draws.empty(recorder, chains, draws)
    if reparameterize:
        model.value_and_grad()  # Its errors name the fault better than the search's would.
        settings = replace(settings, hierarchy=find_groups(model))
    started = start_chains(model, settings, chain_seeds(random_seed, chains), initvals)
    import_container()
    show, began = bool(progressbar) and not quiet, time.perf_counter()
    run = run_in_memory(started, recorder, room, min(cores, chains), show)
    result = posterior_result(registry, run, settings, time.perf_counter() - began)

    if (kept := run.draws.stats.shape) != (chains, draws):
        warn(f"Sampling was interrupted: the result holds {kept[1]:,} draws of {kept[0]} chain(s).")
    if likelihoods:
        compute_log_likelihood(result, var_names=likelihoods, model=model, progressbar=show)
    if compute_convergence_checks:
        for message in convergence_warnings(run.draws.variables, run.draws.stats, settings):
            warn(message, ConvergenceWarning)
    return result


def start_chains(
    model: Model, settings: Settings, seeds: list[np.random.SeedSequence], initvals: Any
) -> list[Chain]:
    """Compile the model, and give each seed a chain at a finite start."""
    density = model.value_and_grad()
    if density.ndim == 0:
        raise ValueError("the model's free variables are all empty, so there is nothing to sample")
    target = samplers.Target(density.ndim, density.address, density.new_workspace, density.cost)
    chains = []
    for seed, given in zip(seeds, initvals_by_chain(initvals, len(seeds)), strict=True):
        start = find_start(model.registry, density, given, np.random.default_rng(seed))
        chains.append(samplers.Chain(target, settings, start, seed.spawn(1)[0]))
    return chains


def _read_idata_kwargs(model: Model, options: Mapping[str, Any] | None) -> list[str]:
    """The observed variables whose log likelihood is wanted."""
    for key in options or ():
        if key != "log_likelihood":
            raise TypeError(f"idata_kwargs takes only 'log_likelihood', not {key!r}")
    if not (wanted := (options or {}).get("log_likelihood")):
        return []
    return [entry.name for entry in likelihood_entries(model.registry, None if wanted is True else wanted)]
