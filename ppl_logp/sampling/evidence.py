"""`log_marginal_likelihood`: the evidence from an ordinary fit."""

import zlib
from typing import Any

import numpy as np

from ppl_logp import results
from ppl_logp.inference.angles import is_angle
from ppl_logp.inference.evidence import FEWEST_DRAWS, Evidence, bridge
from ppl_logp.inference.modes import basin_warning, place_chains, search_for_basins
from ppl_logp.inference.space import fixed_space
from ppl_logp.messages import ConvergenceWarning, list_names, warn
from ppl_logp.names import result_name
from ppl_logp.problem import Problem
from ppl_logp.problem.parts import PriorFacts
from ppl_logp.problem.scheme import Scheme, all_summed
from ppl_logp.sampling.draws import draws_of, posterior_in
from ppl_logp.sampling.front_ends import front_end_for
from ppl_logp.seeds import generator

# A draw that has been through its transform and back gives its log density to about this much.
_ROUNDING = 1e-3


def log_marginal_likelihood(
    fit: Any, model: Any = None, *, random_seed: Any = None, progressbar: bool = True
) -> Evidence:
    """The log of the integral of likelihood times prior, as `(estimate, standard_error)`, by bridge sampling.

    `fit` holds posterior draws of every continuous free variable, from any sampler. The difference of two
    models' estimates is their log Bayes factor. With no `random_seed`, the same draws give the same answer.
    """
    front_end = front_end_for(model, "log_marginal_likelihood")
    if (facts := front_end.prior_facts()).improper:
        raise ValueError(
            f"the prior of {list_names(facts.improper)} is improper, so the model has no marginal "
            "likelihood. Give it a proper prior, or compare models by loo"
        )
    problem, posterior = front_end.problem(None, [None], [0], jacobian=True), posterior_in(fit)
    scheme, shape = (
        all_summed(problem.density, "log_marginal_likelihood"),
        (posterior.sizes["chain"], posterior.sizes["draw"]),
    )
    if shape[1] < FEWEST_DRAWS or not shape[0]:
        raise ValueError(f"log_marginal_likelihood needs {FEWEST_DRAWS} draws in a chain, and has {shape[1]}")
    count = shape[0] * shape[1]
    draws = {x.name: draws_of(posterior, x, count, x.is_discrete) for x in problem.density.free}
    points = _inside(problem, front_end.points(draws))
    _check_origin(problem, scheme, fit, points)
    _warn_of_constants(facts)
    rng = generator(zlib.crc32(points.tobytes()) if random_seed is None else random_seed)
    found = bridge(problem, points.reshape(*shape, -1), rng, bool(progressbar))
    if found.standard_error:
        search = search_for_basins(problem, fixed_space(scheme, True), front_end.guesses)
        free = {x: draws[x.name].reshape(shape + x.shape) for x in problem.outputs if x.is_free}
        if text := basin_warning(problem, place_chains(problem, search, list(points[:1]), ()), lambda: free):
            warn(
                f"The log marginal likelihood covers only the modes that the draws do. {text}",
                ConvergenceWarning,
            )
    return found


def _inside(problem: Problem, points: np.ndarray) -> np.ndarray:
    """A few draws may have been rounded onto the edge of their support. Each becomes the one before."""
    is_finite = np.isfinite(points)
    if (usable := is_finite.all(axis=1)).mean() < 0.995:
        names = [x.name for x, at in problem.density.columns.items() if not is_finite[:, at].all()]
        raise ValueError(f"some draws of {list_names(names)} are not strictly inside the support")
    return points[np.maximum.accumulate(np.where(usable, np.arange(len(points)), usable.argmax()))]


def _check_origin(problem: Problem, scheme: Scheme, fit: Any, points: np.ndarray) -> None:
    """Draws of another posterior would give a number that means nothing."""
    for item in problem.data:
        group = results.group_of(fit, item.group) if item.group else None
        if group is not None and (name := result_name(item.name)) in group:
            then, now = (np.asarray(x, float).ravel() for x in (group[name].values, item.values))
            if then.shape != now.shape or not np.allclose(then, now, 1e-6, 0, equal_nan=True):
                raise ValueError(
                    f"the draws were fitted to other values of {item.name!r} than the model has now"
                )
    stats, posterior = results.group_of(fit, "sample_stats"), posterior_in(fit)
    if stats is None or "lp" not in stats or stats.attrs.get("inference_library") != "ppl_logp":
        return
    is_aligned = all(stats[name].equals(posterior[name]) for name in ("chain", "draw"))
    if is_aligned and scheme.marginal is None and not is_angle(problem.density).any():
        rows, recorded = (
            np.arange(0, len(points), 1 + len(points) // 9),
            stats["lp"].transpose("chain", "draw"),
        )
        gaps = [
            abs(scheme(points[k])[0] - lp) - 1e-9 * abs(lp)
            for k, lp in zip(rows, recorded.values.ravel()[rows], strict=True)
        ]
        if not np.median(gaps) < _ROUNDING:
            raise ValueError(
                "the draws are of another model: this one does not give their sample_stats['lp']"
            )


def _warn_of_constants(facts: PriorFacts) -> None:
    reasons = list(facts.unnormalised)
    if facts.potentials:
        reasons.append(
            f"{', '.join(facts.potentials[:6])} may change its integral, unless that is a likelihood"
        )
    if reasons:
        warn(
            f"The prior is not known to be normalised: {'; '.join(reasons)}. The estimate is the integral "
            "of the density as it is written. To compare models, subtract that of the model without its "
            "observations."
        )
