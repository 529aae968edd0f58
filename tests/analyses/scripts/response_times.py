"""Response times: a fixed delay, then a log-normal decision. The density follows from that recipe."""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

rng = np.random.default_rng(15)
truth = {"delay": 0.25, "mu": -1.0, "sigma": 0.5}
seconds = truth["delay"] + rng.lognormal(truth["mu"], truth["sigma"], 200)


def delayed(delay, mu, sigma, size):
    return delay + pm.math.exp(pm.Normal.dist(mu, sigma, size=size))


with pm.Model() as model:
    parameters = pm.Uniform("delay", 0, seconds.min()), pm.Normal("mu", -1, 1), pm.HalfNormal("sigma")
    pm.CustomDist("seconds", *parameters, dist=delayed, observed=seconds)
    prior = pm.sample_prior_predictive(50, random_seed=1)
    idata = pm.sample(500, random_seed=1)
    pm.sample_posterior_predictive(idata, extend_inferencedata=True, random_seed=1)

grid = np.linspace(0.3, 2, 50)
best = [idata.posterior[name].median().item() for name in truth]
plt.hist(seconds, 30, density=True)
plt.plot(grid, np.exp(pm.logp(delayed(*best, size=None), grid).eval()))
