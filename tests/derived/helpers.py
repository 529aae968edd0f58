"""What the tests of derived densities share."""

import numpy as np
from scipy import stats

import ppl_logp as ppl
from ppl_logp.graph.evaluation import evaluate

DRAWS = 4000


def at(method, expression, values):
    """By NumPy, which takes no time to compile."""
    return evaluate([getattr(ppl, method)(expression, values)])[0]


def assert_draws_follow(expression, seed=0):
    """The draws' cdf stays within the Dvoretzky-Kiefer-Wolfowitz band for a level of 1e-6."""
    draws = np.asarray(ppl.draw(expression, DRAWS, random_seed=seed), float)
    points = np.quantile(draws, np.linspace(0.01, 0.99, 25), axis=0, method="inverted_cdf")
    shares = (draws[:, None] <= points).mean(axis=0)
    band = stats.kstwo.isf(1e-6, DRAWS)
    np.testing.assert_allclose(np.exp(at("logcdf", expression, points)), shares, rtol=0, atol=band)
    assert (at("logp", expression, draws) > -np.inf).all()
    return draws
