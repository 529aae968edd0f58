"""ADVI on a fixed set of draws (Giordano, Ingram and Broderick, 2024), which is a smooth problem for L-BFGS.

Fresh draws then show how much the result owes to the fixed ones, whose number grows until that is little.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ppl_logp.inference.approximation.callback import PythonTarget
from ppl_logp.inference.approximation.normal import Normal, matched_draws
from ppl_logp.inference.approximation.run import Run
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.results.memory import blocks
from ppl_logp.samplers.layout import Array
from ppl_logp.samplers.optimizer import Ascent, Optimizer

# The Monte Carlo error that may stay in a mean or an sd, as a share of the sd: typically, and at worst.
_TYPICAL_ERROR, _WORST_ERROR = 0.02, 0.06
# Where the limit of work leaves so many times those errors, the user is told.
_DOUBTFUL_EXCESS = 4.0
# The pairs of draws in the first set and in the largest take about so many operations, within these bounds.
_FIRST_WORK, _FIRST_PAIRS, _LAST_WORK, _LAST_PAIRS = 3e5, (16, 512), 1.5e7, (256, 4096)
_MOST_NUMBERS = 2**24
# The steps after which the parameters are whitened again, and the most such rounds.
_ROUND, _MOST_ROUNDS = 60, 25
# An sd whose logarithm grows by this much has found no end.
_WIDEST = 20.0


class MeanField:
    """The parameters are the mean, in coordinates that `guide` whitens, and the sds' logarithms."""

    def __init__(self, guide: Normal, sd: Array | None = None) -> None:
        self.guide, self._sd = guide, guide.mean_field().scale if sd is None else sd
        self.size, self.fewest_pairs = 2 * guide.ndim, 1

    def shaped(self, shape: Array) -> tuple[Array, float]:
        """What `offsets` takes, and its log volume."""
        sd = self._sd * np.exp(shape)
        return sd, Normal.diagonal(self.guide.mean, sd).log_volume

    def offsets(self, root: Array, draws: Array) -> Array:
        return draws * root

    def moments(self, draws: Array, slopes: Array) -> Array:
        return np.einsum("ij,ij->j", draws, slopes)

    def slopes(self, shape: Array, root: Array, moments: Array) -> Array:
        return root * moments + 1

    def normal(self, parameters: Array) -> Normal:
        mean, shape = np.split(parameters, [self.guide.ndim])
        return Normal.diagonal(self.guide.moved(mean).mean, self.shaped(shape)[0])

    def centred_on(self, normal: Normal) -> MeanField:
        return MeanField(replace(self.guide, mean=normal.mean), normal.scale)


class FullRank(MeanField):
    """Here they are the mean and a Cholesky factor, both whitened: its diagonal's logs, then the rest."""

    def __init__(self, guide: Normal) -> None:
        ndim = guide.ndim
        self.guide, self._rest = guide, np.triu_indices(ndim, 1)
        self.size, self.fewest_pairs = 2 * ndim + len(self._rest[0]), 2 * ndim
        self._colour = guide.colour(np.eye(ndim))

    def _upper(self, shape: Array) -> Array:
        upper = np.diag(np.exp(shape[: self.guide.ndim]))
        upper[self._rest] = shape[self.guide.ndim :]
        return upper

    def shaped(self, shape: Array) -> tuple[Array, float]:
        return self._upper(shape) @ self._colour, self.guide.log_volume + shape[: self.guide.ndim].sum()

    def offsets(self, root: Array, draws: Array) -> Array:
        return draws @ root

    def moments(self, draws: Array, slopes: Array) -> Array:
        return draws.T @ slopes

    def slopes(self, shape: Array, root: Array, moments: Array) -> Array:
        upper = moments @ self._colour.T
        return np.concatenate([upper.diagonal() * np.exp(shape[: len(upper)]) + 1, upper[self._rest]])

    def normal(self, parameters: Array) -> Normal:
        mean, shape = np.split(parameters, [self.guide.ndim])
        return self.guide.moved(mean).times(self._upper(shape).T)

    def centred_on(self, normal: Normal) -> FullRank:
        return FullRank(normal)


def _elbo(space: FitSpace, family: MeanField, draws: Array, parameters: Array) -> tuple[float, Array]:
    """Over the draws and their mirror images, with its gradient."""
    ndim, count = space.ndim, len(draws)
    shape, centre = parameters[ndim:], family.guide.moved(parameters[:ndim]).mean
    root, log_volume = family.shaped(shape)
    total, slope, moments = 0.0, np.zeros(ndim), np.zeros(())
    for block in blocks(count, ndim):
        logps, even, odd = space.around(centre, family.offsets(root, draws[block]))
        total, slope = total + logps.sum(), slope + even.sum(axis=0)
        moments = moments + family.moments(draws[block], odd)
    slopes = family.guide.pull(slope / count), family.slopes(shape, root, moments / count)
    return total / count + log_volume + 0.5 * ndim, np.concatenate(slopes)


def _errors(slopes: Array, ndim: int) -> Array:
    """How far each mean and each log sd lie from the top, given the ELBO's whitened gradient."""
    return np.maximum(np.abs(slopes[:ndim]), 0.5 * np.abs(slopes[ndim : 2 * ndim]))


def _has_run_away(ascent: Ascent, ndim: int) -> bool:
    return not ascent.position[ndim : 2 * ndim].max() < _WIDEST


def _round(run: Run, space: FitSpace, family: MeanField, draws: Array) -> Ascent:
    ndim = space.ndim
    objective = PythonTarget(partial(_elbo, space, family, draws), family.size)
    optimizer, start, variances = Optimizer(objective.target), np.zeros(family.size), np.ones(family.size)
    variances[ndim : 2 * ndim], tolerance = 0.5, 3e-5 * family.size**0.75
    for _ in range(60):
        with objective.guarding():
            ascent = optimizer.climb(start, tolerance=tolerance, variances=variances, max_steps=0)
        if ascent.outcome != "outside":
            break
        start[ndim : 2 * ndim] -= 0.5  # Some draws lie where the density is zero.
    else:
        return ascent
    if not run.losses[1:]:
        run.report(space, family.normal(start), ascent.logp)
    while ascent.outcome == "unfinished" and (steps := ascent.steps) < _ROUND:
        if _errors(ascent.slope, ndim).max() < 1e-3 and ascent.slope @ ascent.slope < tolerance:
            return replace(ascent, outcome="converged")
        with objective.guarding():
            ascent = optimizer.go_on(max_steps=steps + 1)
        if _has_run_away(ascent, ndim):
            break
        if ascent.steps > steps:
            run.report(space, family.normal(ascent.position), ascent.logp)
    return ascent


def advi(run: Run, space: FitSpace, family: MeanField, least_draws: int) -> None:
    ndim, rng = space.ndim, run.rng
    fewest = max(family.fewest_pairs, (least_draws + 1) // 2)
    pairs = max(fewest, space.affordable(_FIRST_WORK, *_FIRST_PAIRS))
    most = max(pairs, min(max(space.affordable(_LAST_WORK, *_LAST_PAIRS), 2 * fewest), _MOST_NUMBERS // ndim))
    draws = matched_draws(rng, pairs, ndim)
    for _ in range(_MOST_ROUNDS):
        ascent = _round(run, space, family, draws)
        left = _errors(ascent.slope, ndim)
        if ascent.outcome == "outside" or _has_run_away(ascent, ndim):
            break
        family = family.centred_on(family.normal(ascent.position))
        if ascent.outcome == "unfinished":
            continue
        if ascent.outcome == "stalled" and left.max() > 0.3:
            break
        elbo, slopes = _elbo(space, family, matched_draws(rng, pairs, ndim), np.zeros(family.size))
        errors = _errors(slopes, ndim) / 2**0.5  # Both sets of draws err.
        excess = max(np.sqrt(np.square(errors).mean()) / _TYPICAL_ERROR, errors.max() / _WORST_ERROR)
        if pairs == most and excess > _DOUBTFUL_EXCESS:
            run.doubts.append(
                f"ADVI stopped at its limit of {2 * pairs:,} draws, and other draws would give another "
                f"result for {space.blamed(errors)}. Raise obj_n_mc above that number, or use sample."
            )
        if (excess <= 1 and np.isfinite(elbo)) or pairs == most:
            return
        pairs = min(most, int(pairs * np.clip(1.2 * excess**2, 2, 8)))
        draws = matched_draws(rng, pairs, ndim)
    run.doubts.append(
        f"ADVI did not converge in {space.blamed(left)}. The posterior may be improper there, or end at a "
        "bound that no transform removes."
    )
