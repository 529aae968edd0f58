"""The log marginal likelihood from posterior draws, by bridge sampling (Meng and Wong, 1996)."""

import math
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl_logp.blas import single_threaded_blas
from ppl_logp.inference.angles import into_windows, is_angle, unwound
from ppl_logp.inference.space import Space, best_map
from ppl_logp.messages import ConvergenceWarning, list_names, warn
from ppl_logp.problem import Problem
from ppl_logp.problem.scheme import all_summed
from ppl_logp.progress.ticker import tracked
from ppl_logp.results.convergence import bulk_ess, mean_ess, rank_r_hat
from ppl_logp.samplers.normals import LARGEST_FULL, Mixture, Normal, log_sum_exp
from ppl_logp.samplers.optimizer import Optimizer

FEWEST_DRAWS = 40
# Past this error the two samples hardly overlap, and the error is itself too low.
_LARGEST_TRUSTED = 0.2
_R_HAT_LIMIT, _MOST_CHECKED = 1.1, 200
_WIDE_SHARE, _STRETCH = 0.15, 1.2
_LEARNED_FROM, _BLOCK = 64, 250


class Evidence(NamedTuple):
    """The log marginal likelihood, and the standard deviation of its Monte Carlo error."""

    estimate: float
    standard_error: float


def bridge(problem: Problem, points: np.ndarray, rng: np.random.Generator, show: bool) -> Evidence:
    """`points` are flat draws along (chain, draw). The first half of each chain only shapes the proposal."""
    (chains, draws, ndim), density = points.shape, problem.density
    wholes = np.concatenate([x.reshape(-1, ndim) for x in np.split(points, [draws // 2], axis=1)])
    if is_angle(density).any():
        centre = np.angle(np.exp(1j * wholes[: chains * (draws // 2)]).sum(axis=0))
        wholes, density = into_windows(density, wholes, rng, centre), unwound(problem, centre).density
    with single_threaded_blas(), np.errstate(all="ignore"):
        space = Space(all_summed(density, "log_marginal_likelihood"))
        if space.scheme.has_spare:
            return Evidence(float(space.scheme(wholes[0])[0]), 0.0)
        _check_agreement(problem, points, space.scheme.drawn)
        space, positions = _mapped(space, space.moved_in(wholes), chains * (draws // 2), rng)
        (early, late), optimizer = np.split(positions, [chains * (draws // 2)]), Optimizer(space.target, 1)

        def logps_at(rows: np.ndarray) -> np.ndarray:
            blocks = tracked(range(0, len(rows), _BLOCK), show)
            logps = np.concatenate([optimizer.at_rows(rows[k : k + _BLOCK], keeps=False)[0] for k in blocks])
            return np.where(np.isfinite(logps), logps, -np.inf)

        logps, slopes = optimizer.at_rows(early)
        if not (np.isfinite(logps).all() and np.isfinite(at_draws := logps_at(late)).all()):
            raise ValueError(
                "the model's density is zero at some of the draws, so they are not of this model"
            )
        proposal = _with_tails(_proposal(early, np.nan_to_num(slopes), space.target.cost))
        proposed = proposal.draw(rng, 2 * len(late))
        found = _solve(
            (at_draws - proposal.log_density(late)).reshape(chains, -1),
            logps_at(proposed) - proposal.log_density(proposed),
        )
    if not found.standard_error < _LARGEST_TRUSTED:
        warn(
            f"The draws and their proposal hardly overlap, so the log marginal likelihood may be off by "
            f"far more than its standard error of {found.standard_error:.2g}. Take more draws.",
            ConvergenceWarning,
        )
    return Evidence(found.estimate - space.log_excess, found.standard_error)


def _check_agreement(problem: Problem, points: np.ndarray, drawn: Set[str]) -> None:
    names = []
    for x, at in problem.density.columns.items():
        own = np.moveaxis(points[..., at], 2, 0)[:: 1 + (at.stop - at.start) // _MOST_CHECKED]
        if x.name not in drawn and len(own) and (rank_r_hat(own) > _R_HAT_LIMIT).any():
            names.append(x.name)
    if names:
        warn(
            f"The chains disagree on {list_names(names)}, so the log marginal likelihood and its standard "
            "error cannot be trusted. If there are several modes, fit with tempering=True.",
            ConvergenceWarning,
        )


def _mapped(
    space: Space, points: np.ndarray, n_early: int, rng: np.random.Generator
) -> tuple[Space, np.ndarray]:
    """In the transport map's coordinates, a hierarchy is near normal, or has no latent variables left."""
    if (best := best_map(space.scheme)) is not None:
        numbers = (
            best.learn(points[: n_early : 1 + n_early // _LEARNED_FROM], for_a_normal=True)
            if best.n_numbers
            else np.zeros(0)
        )
        if numbers is not None:
            positions = (mapped := Space(space.scheme, best, numbers)).positions(points, rng)
            if np.isfinite(positions).all() and mapped.is_sound(positions[:: 1 + len(points) // 200]).all():
                return mapped, positions
    return space, points


def _proposal(draws: np.ndarray, slopes: np.ndarray, cost: float) -> Mixture:
    """The slopes give a closer fit than the draws' moments do, unless the density has walls or long tails."""
    (count, ndim), best = draws.shape, Mixture.fitted(draws, slopes, cost)
    is_full = ndim <= LARGEST_FULL and count > 10 * ndim
    with suppress(np.linalg.LinAlgError):
        precision = np.linalg.inv(np.atleast_2d(np.cov(draws.T))) if is_full else 1 / draws.var(axis=0)
        moments = Mixture.of([Normal.of_precision(draws.mean(axis=0), precision)], [0.0])
        gain = (moments.log_density(draws) - best.log_density(draws)).mean()
        best = moments if gain > 2 * (precision.size + ndim) / count else best
    return best


def _with_tails(fitted: Mixture) -> Mixture:
    """Draws far beyond the proposal are rare, so a sample that has none would understate its own error."""
    stretch = 1 + _STRETCH / len(fitted.parts[0].mean) ** 0.5
    wider = [Normal(x.mean, replace(x.metric, scale=stretch * x.metric.scale)) for x in fitted.parts]
    log_weights = np.add.outer(np.log([1 - _WIDE_SHARE, _WIDE_SHARE]), fitted.log_weights)
    return Mixture([*fitted.parts, *wider], log_weights.ravel())


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    return float(brentq(function, low, high, xtol=1e-10))


def _solve(at_draws: np.ndarray, at_proposals: np.ndarray) -> Evidence:
    """From the log ratios of posterior to proposal. The error is Frühwirth-Schnatter's (2004)."""
    if not np.isfinite(at_proposals).any():
        return Evidence(math.nan, math.inf)
    shift = float(np.median(at_draws))
    ours, theirs = at_draws - shift, at_proposals - shift
    odds = math.log(_effective(ours) / theirs.size)

    def terms(estimate: float) -> tuple[np.ndarray, np.ndarray]:
        """Their logs. The two means are equal at the best estimate."""
        return -np.logaddexp(odds + ours - estimate, 0), -np.logaddexp(odds, estimate - theirs)

    def imbalance(estimate: float) -> float:
        first, second = (float(log_sum_exp(x.ravel())) - math.log(x.size) for x in terms(estimate))
        return first - second

    estimate = _root(imbalance, min(ours.min(), theirs.max()) - 50, max(ours.max(), theirs.max()) + 50)
    first, second = (np.exp(x - x.max()) for x in terms(estimate))
    variance = (
        first.var() / first.mean() ** 2 / _effective(first) + second.var() / second.mean() ** 2 / second.size
    )
    # Under an exact proposal, rounding is all that is left.
    return Evidence(estimate + shift, math.sqrt(variance) + 1e-10 + 1e-14 * abs(shift))


def _effective(values: np.ndarray) -> float:
    """The least of several estimates, since each can miss a chain's rare stays in a tail."""
    length = values.shape[1]
    batches = (
        values[:, : length // k * k].reshape(-1, k).mean(axis=1) for k in (math.isqrt(length), length // 10)
    )
    by_batches = [len(means) * values.var() / means.var(ddof=1) for means in batches]
    count = np.min([values.size, *bulk_ess(values[None]), *mean_ess(values[None]), *by_batches])
    return float(count) if count > 0 else values.size
