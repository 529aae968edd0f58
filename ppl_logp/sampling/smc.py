"""`sample_smc`: from draws of the prior to the posterior and the evidence."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl_logp.cores import default_cores
from ppl_logp.distributions.arrays import as_array
from ppl_logp.inference.mcmc.job import Options
from ppl_logp.inference.smc.fit import Plan, fit_by_smc
from ppl_logp.messages import list_names, refuse_options
from ppl_logp.predictive.particles import draw_free
from ppl_logp.problem import JointDensity
from ppl_logp.problem.front_end import FrontEnd
from ppl_logp.results import groups_in
from ppl_logp.results.memory import check_room
from ppl_logp.results.multitrace import MultiTrace
from ppl_logp.samplers.settings import Settings, checked_count, checked_positive
from ppl_logp.sampling.front_ends import front_end_for, review
from ppl_logp.sampling.mcmc import later_densities
from ppl_logp.sampling.options import as_asked, asked_in
from ppl_logp.seeds import chain_seeds

#: These tell PyMC how to move its particles, and do not change their law. They are taken, and have no effect.
_HOW = ("blas_cores", "correlation_threshold", "mp_ctx")
_UNSUPPORTED = {"initvals": "the particles start from the prior", "tune": "each stage tunes itself"}
_FEWEST_DRAWS, _MOST_DEFAULT_CHAINS = 10, 4


def sample_smc(
    draws: int = 2000,
    kernel: Any = None,
    *,
    start: Any = None,
    model: Any = None,
    random_seed: Any = None,
    chains: int | None = None,
    cores: int | None = None,
    threshold: float = 0.5,
    reparameterize: bool = True,
    var_names: Any = None,
    compute_convergence_checks: bool = True,
    return_inferencedata: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
    progressbar: bool = True,
    quiet: bool = False,
    **unsupported: Any,
) -> Any:
    """Temper particles from the prior to the posterior, which weighs separate modes and gives the evidence.

    Args:
        draws: The particles of each chain.
        kernel: PyMC's choice of moves. It has no effect.
        start: Draws of the prior to begin with: a dict from each free variable's name, or its unconstrained
            name, to an array with a first axis of `draws`; or a list with such a dict for each chain.
        chains: Independent populations; by default one for each core, from two to four.
        threshold: The share of effective particles that each stage's weights leave. More makes more stages.
        reparameterize: Whether latent normal variables may move by the transport map, or be integrated out.

    The other arguments are `sample`'s. The last column of `sample_stats["log_marginal_likelihood"]` has each
    chain's estimate. Ctrl-C returns the chains that have finished, or else the stage that came furthest.
    """
    refuse_options(sample_smc, {k: x for k, x in unsupported.items() if k not in _HOW}, _UNSUPPORTED)
    front_end = front_end_for(model, "sample_smc")
    cores = default_cores() if cores is None else checked_count("cores", cores, 1)
    if chains is None:
        listed = next((x for x in (start, random_seed) if isinstance(x, list | tuple | np.ndarray)), None)
        chains = min(max(cores, 2), _MOST_DEFAULT_CHAINS) if listed is None else len(listed)
    draws, threshold = (
        checked_count("draws", draws, _FEWEST_DRAWS),
        checked_positive("threshold", threshold, 1),
    )
    options = Options(draws, chains, cores, Settings(), reparameterize, bool(compute_convergence_checks))
    show, idata_kwargs = bool(progressbar) and not quiet, asked_in(idata_kwargs)
    idata_kwargs |= {} if return_inferencedata else {"include_transformed": True}
    add_densities, facts = later_densities(model, idata_kwargs, show), front_end.prior_facts()
    if facts.improper and start is None:
        raise ValueError(
            f"sample_smc starts from the prior, but that of {list_names(facts.improper)} is improper. "
            "Give it a proper one, or use sample(tempering=True)"
        )
    if facts.priorless:
        raise ValueError(
            f"sample_smc starts from the prior, but {list_names(facts.priorless)} has none apart from the "
            "observations beside it. Use sample(tempering=True)"
        )
    options.check_size(front_end.outputs(var_names))
    seeds = chain_seeds(random_seed, options.chains)
    problem = as_asked(front_end.problem(var_names, [None], [0], jacobian=True), idata_kwargs)
    if not problem.density.ndim:
        raise ValueError("the model's free variables are all empty, so there is nothing to sample")
    check_room({}, 0, "Ask for fewer draws.", 80 * (problem.density.ndim + 8) * draws * options.chains)
    given = None if start is None else _given(front_end, problem.density, start, options)
    draw_prior = partial(_drawn, front_end, draws) if given is None else lambda chain, _: given[chain]
    plan = Plan(problem, options, seeds, threshold, draw_prior, front_end.guesses, not facts.improper)
    result = fit_by_smc(plan, show)
    review(front_end, {"": result})
    add_densities(result)
    return result if return_inferencedata else MultiTrace.of(groups_in(result))


def _drawn(front_end: FrontEnd, count: int, chain: int, rng: np.random.Generator) -> np.ndarray | None:
    if (registry := getattr(front_end, "registry", None)) is None:
        return None
    try:
        return front_end.points(draw_free(registry, count, rng))
    except NotImplementedError:
        return None


def _given(front_end: FrontEnd, density: JointDensity, start: Any, options: Options) -> Sequence[np.ndarray]:
    starts = start if isinstance(start, list | tuple) else [start] * options.chains
    if len(starts) != options.chains:
        raise ValueError(f"start lists {len(starts)} populations, but there are {options.chains} chains")

    def points(values: Any) -> np.ndarray:
        if not hasattr(values, "keys"):
            raise TypeError(f"start must be a dict from variables' names to their draws, not {values!r}")
        is_flat, arrays = all(x.value.name in values for x in density.free), {}
        for x in density.free:
            name, shape = (x.value.name, x.value_shape) if is_flat else (x.name, x.shape)
            if name not in values:
                raise ValueError(f"start has no draws of {name!r}")
            arrays[name] = as_array(values[name], f"start's {name!r}")
            if (found := arrays[name].shape) != (wanted := (options.draws, *shape)):
                raise ValueError(f"start's {name!r} has shape {found}, but must have shape {wanted}")
        if is_flat:
            return np.hstack([x.reshape(options.draws, -1) for x in arrays.values()], dtype=np.float64)
        return front_end.points(arrays)

    return list(map(points, starts))
