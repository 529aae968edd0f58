"""A diffusion that is pulled back to a level, and is seen through noise."""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

rng = np.random.default_rng(13)
truth, dt, path = {"pull": 1.5, "level": 2.0}, 0.1, [0.0]
for shock in rng.normal(size=119):
    path.append(path[-1] + truth["pull"] * (truth["level"] - path[-1]) * dt + 0.8 * np.sqrt(dt) * shock)
seen = rng.normal(path, 0.1)


def drift_and_diffusion(x, pull, level, sigma):
    return pull * (level - x), sigma


with pm.Model() as model:
    parameters = pm.LogNormal("pull", 0, 0.7), pm.Normal("level", 0, 3), pm.HalfNormal("sigma")
    x = pm.EulerMaruyama(
        "x", dt, drift_and_diffusion, parameters, shape=120, init_dist=pm.Normal.dist(), initval=seen
    )
    pm.Normal("seen", x, 0.1, observed=seen)
    prior = pm.sample_prior_predictive(10, random_seed=1)
    idata = pm.sample(500, random_seed=1)

plt.plot(prior.prior["x"].values[0].T, "0.8")
plt.fill_between(range(120), *idata.posterior["x"].quantile([0.05, 0.95], ("chain", "draw")).values)
