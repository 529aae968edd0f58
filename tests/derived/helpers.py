"""What the tests of derived densities share."""

import numpy as np
from scipy import stats

import ppl_logp as ppl
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.pytensorf import collect_default_updates
from tests.compiler.compare import scan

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


V = np.array([0.3, 1.1, 1.5, 2.9])


def autoregression(start, rho, sigma, size):
    def step(before, last, rho, sigma):
        x = ppl.Normal.dist(rho[0] * last + rho[1] * before, sigma)
        return x, collect_default_updates([x])

    states = [{"initial": start, "taps": [-2, -1]}]
    return scan(step, outputs_info=states, non_sequences=[rho, sigma], n_steps=4, strict=True)
