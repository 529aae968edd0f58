"""Textbook algebra in NumPy, and a test of draws against known moments."""

import numpy as np


def matern32(a, b, ls=1.5):
    a, b = (np.reshape(x, (len(x), -1)) for x in (a, b))
    s = np.sqrt(3) * np.linalg.norm((a[:, None] - b) / ls, axis=-1)
    return (1 + s) * np.exp(-s)


def conditional(old, cross, new, residual):
    """The shift of the mean, and the covariance."""
    solved = np.linalg.solve(old, cross)
    return residual @ solved, new - cross.T @ solved


def assert_normal(draws, mean, cov):
    """Whitened, their means and covariances are a standard normal's, within five standard errors."""
    draws = np.reshape(np.asarray(draws), (-1, len(cov)))
    white = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T)
    error = 1 / np.sqrt(len(draws))
    assert np.abs(white.mean(axis=1)).max() < 5 * error
    identity = np.eye(len(cov))
    assert (np.abs(white @ white.T / len(draws) - identity) < 5 * error * np.sqrt(1 + identity)).all()
