"""Comparisons of draws and estimates with the truth, by their Monte Carlo error."""

import arviz
import numpy as np
from scipy import stats


def z_score(values, truth):
    """Of the mean of (chain, draw, ...), by its Monte Carlo error."""
    values = np.asarray(values, float)
    columns = np.moveaxis(values.reshape(*values.shape[:2], -1), 2, 0)
    errors = np.array([arviz.mcse(x, method="mean") for x in columns], float).ravel()
    return np.abs((columns.mean(axis=(1, 2)) - np.ravel(truth)) / errors).max()


def nearest(x, centres, widths):
    """Which round normal is the likeliest source of each row."""
    logps = [stats.norm(*each).logpdf(x).sum(axis=-1) for each in zip(centres, widths, strict=True)]
    return np.argmax(logps, axis=0)


def assert_centred(estimates, truth):
    """Independent estimates, by Student's t at one in 2,000."""
    error = np.std(estimates, ddof=1) / np.sqrt(len(estimates))
    assert error < 0.05
    assert abs(np.mean(estimates) - truth) < stats.t(len(estimates) - 1).ppf(0.99975) * error + 1e-9


def evidence(fit):
    return fit.sample_stats["log_marginal_likelihood"].values[:, -1]
