"""What a window's draws and gradients say about each direction, and about the cost of sampling."""

from dataclasses import dataclass

import numpy as np

from ppl_logp.samplers.layout import Array, padded


@dataclass(frozen=True, eq=False)
class Moments:
    """For each column of some draws and their gradients.

    `scale` is the width that minimises the Fisher divergence. `spread` is the variance that both draws and
    gradients have in units of it: one for an independent normal, and more for anything else.
    """

    scale: Array
    spread: Array

    @classmethod
    def of(cls, draws: Array, forces: Array) -> "Moments":
        """Both arguments have had their means taken off."""
        xx, gg, xg = (
            np.einsum("ij,ij->j", a, b) for a, b in ((draws, draws), (forces, forces), (draws, forces))
        )
        widths, slopes = np.sqrt(xx), np.sqrt(gg)
        # In equilibrium the covariance is -1. Dividing by its estimate cancels most of the noise in the
        # variances, and the bias of a chain that has not gone far yet, until that estimate is itself noise.
        product = widths * slopes
        spread = np.fmin(product / np.abs(xg), np.fmax(product * (2 / len(draws)), 2.0))
        return cls(np.sqrt(widths / slopes), spread)


def effective_draws(draws: Array) -> float:
    """About how many independent draws the slowest column has, taking each as a first-order autoregression."""
    count, ndim = draws.shape
    lagged = np.einsum("ij,ij->j", draws[1:], draws[:-1]) / np.einsum("ij,ij->j", draws, draws)
    correlation = float(lagged.max())
    # The largest of many estimates is too large.
    correlation -= (1 - correlation**2) * (np.log(ndim) / count) ** 0.5
    return count * (1 - correlation) / (1 + correlation) if correlation > -1 else 0.0


def step_cost(ndim: int, rank: int | Array = 0) -> Array:
    """The sampler's own operations in one step, in the unit of `Target.cost`, with a metric of this rank."""
    return 250.0 + padded(ndim) * (4.0 + 0.4 * np.minimum(2 * rank, ndim)) + 20.0 * np.minimum(rank, 4)


def steps_per_time(misfit: Array | float, ndim: int) -> Array:
    """Up to a factor, the steps that cover one unit of whitened time at a given acceptance rate.

    `misfit` is the summed squared distance of the target's squared frequencies from the integrator's own.
    """
    return np.sqrt(np.sqrt(1.0 + 0.05 * ndim + misfit))
