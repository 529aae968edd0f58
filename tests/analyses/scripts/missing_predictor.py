"""A regression on a spline basis and on a predictor with gaps, which are imputed."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.interpolate import BSpline

import ppl_logp as pm

rng = np.random.default_rng(17)
truth = {"slope": 0.8, "noise": 0.3}
season, rain = np.linspace(0, 1, 100), rng.normal(size=100)
growth = rng.normal(np.sin(5 * season) + truth["slope"] * rain, truth["noise"])
rain = np.ma.masked_where(rng.random(100) < 0.15, rain)
basis = BSpline.design_matrix(season, np.r_[0, 0, 0, np.linspace(0, 1, 6), 1, 1, 1], 3).toarray()

with pm.Model() as model:
    with pm.Model("weather"):
        filled = pm.Normal("rain", pm.Normal("mean"), pm.HalfNormal("spread"), observed=rain)
    trend = pm.Deterministic("trend", basis @ pm.Normal("weights", size=basis.shape[1]))
    pm.Normal("growth", trend + pm.Normal("slope") * filled, pm.Exponential("noise", 1), observed=growth)
    model.debug()
    prior = pm.sample_prior_predictive(30, random_seed=1)
    idata = pm.sample(500, random_seed=1)

print(idata.posterior["weather::rain_unobserved"].std(("chain", "draw")).values, model.free_RVs)
plt.plot(season, prior.prior["trend"].values[0].T, "0.8")
plt.plot(season, idata.posterior["trend"].mean(("chain", "draw")))
