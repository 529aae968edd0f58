"""Cases in the districts of a grid, with risks that neighbours share."""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

rng = np.random.default_rng(12)
truth = {"smoking": 0.4}
place = np.indices((6, 6)).reshape(2, -1).T
neighbours = (abs(place[:, None] - place).sum(axis=-1) == 1).astype(int)
expected, smokers = rng.uniform(10, 60, 36), rng.normal(size=36)
cases = rng.poisson(expected * np.exp(truth["smoking"] * smokers + 0.4 * np.sin(place[:, 0])))

with pm.Model(coords={"district": range(36)}) as model:
    tau, alpha = pm.Gamma("tau", 3, 0.5), pm.Beta("alpha", 4, 2)
    field = pm.CAR("field", mu=np.zeros(36), W=neighbours, alpha=alpha, tau=tau, dims="district")
    log_risk = pm.Normal("overall") + pm.Normal("smoking") * smokers + field
    risk = pm.Deterministic("risk", pm.math.exp(log_risk), dims="district")
    pm.Poisson("cases", expected * risk, observed=cases, dims="district")
    prior = pm.sample_prior_predictive(100, var_names=["smoking", "alpha"], random_seed=1)
    idata = pm.sample(500, random_seed=1)

plt.imshow((idata.posterior["risk"] > 1).mean(("chain", "draw")).values.reshape(6, 6))
