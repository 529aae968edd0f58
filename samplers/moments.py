"""What a window's draws and gradients say about each direction, and about the cost of sampling."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.samplers.layout import TRUSTED_CLIMB, TRUSTED_WIDTHS, Array, padded


@dataclass(frozen=True, eq=False)
class Moments:
    """For each column of some draws and their gradients.

    `scale` is the width that minimises the Fisher divergence. `spread` is the variance that both draws and
    gradients have in units of it: one for an independent normal, and more for anything else.
    """

    scale: Array
    spread: Array
    mean_force: Array

    @classmethod
    def of(cls, draws: Array, forces: Array, mean_force: Array) -> "Moments":
        """The draws and the forces have had their means taken off."""
        widths, slopes = np.sqrt(_dots(draws, draws)), np.sqrt(_dots(forces, forces))
        # In equilibrium the covariance is -1. Dividing by its estimate cancels most of the noise in the
        # variances, and the bias of a chain that has not gone far yet, until that estimate is itself noise.
        product = widths * slopes
        spread = np.fmin(product / np.abs(_dots(draws, forces)), np.fmax(product * (2 / len(draws)), 2.0))
        root = math.sqrt(len(draws))
        trusted = np.maximum(widths * (TRUSTED_WIDTHS / root), TRUSTED_CLIMB / np.abs(mean_force))
        return cls(np.minimum(np.sqrt(widths / slopes), trusted), spread, mean_force)


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def effective_draws(draws: Array) -> float:
    """About how many independent draws the slowest column has, if each is a first-order autoregression."""
    count, ndim = draws.shape
    lagged = _dots(draws[1:], draws[:-1]) / _dots(draws, draws)
    correlation = float(lagged.max())
    # The largest of many estimates is too large.
    correlation -= (1 - correlation**2) * (math.log(ndim) / count) ** 0.5
    return count * (1 - correlation) / (1 + correlation) if correlation > -1 else 0.0


def step_cost(ndim: int) -> float:
    """The sampler's own operations in one step with a diagonal metric, in the unit of `Target.cost`."""
    return 250.0 + 4.0 * padded(ndim)


def metric_costs(ndim: int, highest_rank: int) -> Array:
    """What a metric of each rank, from zero, adds to a step in the cheaper of its two forms."""
    costs = np.minimum(np.arange(0, 2 * highest_rank + 1, 2), ndim) * (0.4 * padded(ndim)) + 80.0
    costs[0] = 0.0
    return costs


def steps_per_time(misfit: Any, ndim: int) -> Any:
    """Up to a factor, the steps that cover one unit of whitened time at a given acceptance rate.

    `misfit` is the summed squared distance of the target's squared frequencies from the integrator's own.
    """
    return (misfit + (1.0 + 0.05 * ndim)) ** 0.25
