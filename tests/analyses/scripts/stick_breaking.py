"""The distribution of some counts, by a truncated Dirichlet process of Poissons."""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

rng = np.random.default_rng(6)
counts = rng.poisson(rng.choice([2, 14], 200, p=[0.6, 0.4]))
truth = {"mean": 0.6 * 2 + 0.4 * 14}

with pm.Model(coords={"component": range(6)}) as model:
    weights = pm.StickBreakingWeights("weights", pm.Gamma("alpha", 2, 2), K=5, dims="component")
    rates = pm.Gamma("rates", 2, 0.25, dims="component")
    pm.Mixture("counts", weights, pm.Poisson.dist(rates), observed=counts)
    pm.Deterministic("mean", pm.math.dot(weights, rates))
    prior = pm.sample_prior_predictive(100, var_names=["weights"], random_seed=1)
    idata = pm.sample(400, init="adapt_diag", random_seed=1, compute_convergence_checks=False)
    again = pm.sample_posterior_predictive(idata.sel(draw=slice(None, None, 4)), random_seed=1)

print(prior.prior["weights"].mean(("chain", "draw")).values)
plt.hist([counts, again.posterior_predictive["counts"].values.ravel()], range(28), density=True)
