"""A Gaussian process through noisy points: first at its mode, then in full."""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm
from ppl_logp.gp.util import plot_gp_dist

rng = np.random.default_rng(11)
truth = {"noise": 0.3}
x, grid = np.sort(rng.uniform(0, 10, 30))[:, None], np.linspace(0, 12, 15)[:, None]
y = rng.normal(np.sin(x[:, 0]), truth["noise"])

with pm.Model() as model:
    kernel = pm.HalfNormal("height", 2) ** 2 * pm.gp.cov.Matern52(
        1, ls=pm.InverseGamma("length", mu=2, sigma=1)
    )
    gp = pm.gp.Marginal(cov_func=kernel)
    gp.marginal_likelihood("y", X=x, y=y, sigma=pm.HalfNormal("noise"))
    prior = pm.sample_prior_predictive(10, random_seed=1)
    mode = pm.find_MAP(method="BFGS", progressbar=False)
    mean, variance = gp.predict(grid, point=mode, diag=True)
    idata = pm.sample(400, random_seed=1)
    gp.conditional("curve", grid, jitter=1e-5)
    curves = pm.sample_posterior_predictive(idata.sel(chain=[0]), var_names=["curve"], random_seed=1)

plot_gp_dist(plt.gca(), curves.posterior_predictive["curve"].values[0], grid, plot_samples=False)
plt.errorbar(grid[:, 0], mean, np.sqrt(variance))
