"""Exact posterior means of small models, and a comparison with a fit's by its Monte Carlo error."""

import itertools

import numpy as np
from scipy import special

_BATCHES = 10


def assert_means(draws, expected):
    """Within six standard errors, from the means of batches. The axes start with (chain, draw)."""
    draws = np.asarray(draws, float)
    batches = draws.reshape(len(draws) * _BATCHES, -1, *draws.shape[2:]).mean(axis=1)
    # A rare event may never have been drawn, and then the batches show no error.
    error = batches.std(axis=0, ddof=1) / np.sqrt(len(batches)) + 1 / np.prod(draws.shape[:2])
    np.testing.assert_array_less(abs(batches.mean(axis=0) - expected), 6 * error)


def on_grid(log_joint, *axes):
    """The mean of a function of the point, on an even grid of one axis for each unknown."""
    grid = np.meshgrid(*axes, indexing="ij", sparse=True)
    weights = special.softmax(log_joint(*grid))
    return lambda function: (weights * function(*grid)).sum()


def all_states(count, size=2):
    return np.array(list(itertools.product(range(size), repeat=count)))
