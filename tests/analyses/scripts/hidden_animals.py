"""Repeated counts at ponds miss some newts. How many live there, and what if every pond were shaded?"""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

rng = np.random.default_rng(19)
truth = {"usual": 1.5, "liking": 0.5, "detection": 0.6}
shade = rng.normal(size=30)
counts = rng.binomial(
    rng.poisson(np.exp(truth["usual"] + truth["liking"] * shade)), truth["detection"], (4, 30)
)

with pm.Model(coords={"visit": range(4), "pond": range(30)}) as world:
    log_mean = pm.Normal("usual", 1, 1) + pm.Normal("liking", 0, 0.5) * pm.Data("shade", shade, dims="pond")
    newts = pm.Poisson("newts", pm.math.exp(log_mean), dims="pond")
    pm.Deterministic("total", newts.sum())
    pm.Binomial("seen", newts, pm.Beta("detection", 3, 3), dims=("visit", "pond"))
    prior = pm.sample_prior_predictive(100, random_seed=1)

with pm.observe(world, {"seen": counts}) as model:
    idata = pm.sample(500, initvals={"newts": counts.max(axis=0) + 1}, random_seed=1)

with pm.do(model, {"shade": np.ones(30)}):
    shaded = pm.sample_posterior_predictive(idata, sample_vars=["newts"], var_names=["newts"], random_seed=1)

totals = prior.prior["total"], idata.posterior["total"], shaded.posterior_predictive["newts"].sum("pond")
plt.hist([x.values.ravel() for x in totals], range(0, 400, 10), density=True, histtype="step")
