"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry, 2024), and resampling by them.

ArviZ has the first too, but takes longer to import than a fit takes to run.
"""

import math

import numpy as np

from ppl_logp.samplers import population
from ppl_logp.samplers.layout import Array

#: Above this Pareto k, no practical number of draws corrects the approximation.
TRUSTED_K = 0.7
# Log ratios that agree as closely as this are equal, and what is left of them is rounding.
_EQUAL, _LEVEL = 1e-4, 3.0
_FEWEST_EFFECTIVE = 0.25


def _pareto_fit(excess: Array) -> tuple[float, float]:
    """Zhang and Stephens's shape and scale of a generalised Pareto, from values in rising order."""
    count = len(excess)
    points = 30 + math.isqrt(count)
    grid = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excess[-1] + grid / (3 * excess[int(count / 4 + 0.5) - 1])
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    rate = rates @ _normalised(profile)
    shape = np.log1p(-rate * excess).mean()
    # Ten imagined values steady the shape of a short tail.
    return float((count * shape + 5) / (count + 10)), float(-shape / rate)


def _normalised(logs: Array) -> Array:
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def smoothed(log_ratios: Array) -> tuple[Array, float]:
    """The log weights, with the largest replaced by the quantiles of a Pareto tail; and its shape k."""
    count = int(min(len(log_ratios) / 5, 3 * math.sqrt(len(log_ratios))))
    order = np.argsort(log_ratios)[-count - 1 :]
    logs = log_ratios - log_ratios[order[-1]]
    if count < 5 or not np.isfinite(logs[order[0]]):
        return logs, math.inf
    if logs[order[0]] > -_EQUAL:
        return logs, 0.0
    floor = math.exp(logs[order[0]])
    k, scale = _pareto_fit(np.exp(logs[order[1:]]) - floor)
    # A tail of shape k rises above its threshold by about k in logs, on average. Weights that are all but
    # level can fit any shape by chance, and need no smoothing.
    if (most := _LEVEL * float(logs[order[1:]].mean() - logs[order[0]])) < k:
        return logs, most
    if not math.isfinite(k):
        return logs, math.inf
    quantiles = scale / k * np.expm1(-k * np.log1p(-(np.arange(count) + 0.5) / count))
    logs[order[1:]] = np.minimum(np.log(floor + quantiles), 0.0)
    return logs, k


def resampled(log_ratios: Array, count: int, rng: np.random.Generator) -> np.ndarray:
    """Which draws to keep, in random order.

    Weights that cannot be trusted would leave copies of a few draws, so they are flattened by a power.
    """
    if not np.isfinite(log_ratios).any():
        return rng.permutation(len(log_ratios))[:count]
    logs, k = smoothed(log_ratios)
    weights, power = _normalised(logs), 1.0
    wanted = _FEWEST_EFFECTIVE * np.isfinite(logs).sum()
    while k > TRUSTED_K and power > 1e-12 and wanted * (weights @ weights) > 1:
        weights = _normalised((power := 0.8 * power) * logs)
    return rng.permutation(population.resampled(weights, count, rng))
