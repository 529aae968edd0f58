"""A second-order autoregression, continued from its last two values."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import signal

import ppl_logp as pm

rng = np.random.default_rng(9)
truth = {"rho": [0.9, -0.4], "sigma": 0.5}
y = signal.lfilter([1], [1, -0.9, 0.4], rng.normal(0, truth["sigma"], 150))

with pm.Model(coords={"time": range(150)}) as model:
    rho, sigma = pm.Normal("rho", 0, 0.5, shape=2), pm.HalfNormal("sigma")
    pm.AR("y", rho, sigma=sigma, init_dist=pm.Normal.dist(0, 2, shape=2), observed=y, dims="time")
    prior = pm.sample_prior_predictive(20, random_seed=1)
    idata = pm.sample(500, random_seed=1)

with pm.Model(coords={"ahead": range(148, 170)}):
    rho, sigma = pm.Flat("rho", shape=2), pm.HalfFlat("sigma")
    pm.AR("future", rho, sigma=sigma, init_dist=pm.DiracDelta.dist(y[-2:]), dims="ahead")
    future = pm.sample_posterior_predictive(idata, var_names=["future"], predictions=True, random_seed=1)

band = future.predictions["future"].quantile([0.05, 0.95], ("chain", "draw"))
plt.plot(y)
plt.fill_between(band["ahead"], *band.values, alpha=0.4)
