"""Times to relapse under two treatments, some of them cut short by the end of the study."""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

rng = np.random.default_rng(8)
truth = {"k": 1.5, "baseline": 2.5, "benefit": 0.5}
treated, follow_up = rng.random(150) < 0.5, rng.uniform(10, 30, 150)
months = np.minimum(np.exp(2.5 + 0.5 * treated) * rng.weibull(1.5, 150), follow_up)
grid = np.linspace(0.5, 30, 20)

with pm.Model(coords={"arm": ["placebo", "drug"], "month": grid}) as model:
    k, baseline, benefit = pm.Gamma("k", 4, 3), pm.Normal("baseline", 2, 1), pm.Normal("benefit")
    scales = pm.math.exp(baseline + benefit * np.arange(2))
    relapse = pm.Weibull.dist(alpha=k, beta=scales[treated.astype(int)])
    pm.Censored("months", relapse, lower=None, upper=follow_up, observed=months)
    still_well = 1 - pm.math.exp(pm.logcdf(pm.Weibull.dist(k, scales[:, None], shape=(2, 20)), grid))
    pm.Deterministic("still_well", still_well, dims=("arm", "month"))
    pm.Deterministic("median", pm.icdf(pm.Weibull.dist(k, scales), 0.5), dims="arm")
    prior = pm.sample_prior_predictive(100, random_seed=1)
    idata = pm.sample(random_seed=1)

print(idata.posterior["median"].mean(("chain", "draw")).to_series())
for arm in model.coords["arm"]:
    band = idata.posterior["still_well"].sel(arm=arm).quantile([0.05, 0.95], ("chain", "draw"))
    plt.fill_between(grid, *band.values, alpha=0.4)
