"""Comparisons whose tolerance is the Monte Carlo error."""

import numpy as np

#: Exceeded by chance once in 150,000 comparisons.
LARGEST_Z = 4.5
_BATCHES_PER_CHAIN = 25


def z_scores(values: np.ndarray, expected) -> np.ndarray:
    """How far means of values shaped (chain, draw, ...) lie from `expected`, in errors from batch means."""
    batches = values.reshape(len(values) * _BATCHES_PER_CHAIN, -1, *values.shape[2:]).mean(axis=1)
    return (batches.mean(axis=0) - expected) / (batches.std(axis=0, ddof=1) / np.sqrt(len(batches)))


def assert_marginals(draws: np.ndarray, cdf) -> None:
    """The shares of draws below five quantiles are right, for each coordinate."""
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    assert np.abs(z_scores(cdf(draws)[..., None] < levels, levels)).max() < LARGEST_Z
