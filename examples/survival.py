"""Times to relapse under two treatments, some of them cut short by the end of the study.

python examples/survival.py [FOLDER]     (plots go to FOLDER, by default ./plots)
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plots")
folder.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(8)
truth = {"k": 1.5, "baseline": 2.5, "benefit": 0.5}
treated, follow_up = rng.random(150) < 0.5, rng.uniform(10, 30, 150)
relapses = np.exp(truth["baseline"] + truth["benefit"] * treated) * rng.weibull(truth["k"], 150)
months, grid = np.minimum(relapses, follow_up), np.linspace(0.5, 30, 20)

with pm.Model(coords={"arm": ["placebo", "drug"], "month": grid}) as model:
    k, baseline, benefit = pm.Gamma("k", 4, 3), pm.Normal("baseline", 2, 1), pm.Normal("benefit")
    scales = pm.math.exp(baseline + benefit * np.arange(2))
    relapse = pm.Weibull.dist(alpha=k, beta=scales[treated.astype(int)])
    pm.Censored("months", relapse, lower=None, upper=follow_up, observed=months)

    # The distribution's own functions give the curves and their medians.
    still_well = 1 - pm.math.exp(pm.logcdf(pm.Weibull.dist(k, scales[:, None], shape=(2, 20)), grid))
    pm.Deterministic("still_well", still_well, dims=("arm", "month"))
    pm.Deterministic("median", pm.icdf(pm.Weibull.dist(k, scales), 0.5), dims="arm")

    prior = pm.sample_prior_predictive(100, random_seed=1).prior
    idata = pm.sample(random_seed=1, progressbar=False)

figure, panel = plt.subplots(layout="constrained")
panel.plot(grid, prior["still_well"].sel(arm="drug").values[0, :20].T, "0.85", zorder=0)
for arm in model.coords["arm"]:
    draws = idata.posterior.sel(arm=arm)
    print(
        f"With the {arm}, half relapse in {draws['median'].mean():.1f} ± {draws['median'].std():.1f} months."
    )
    band = draws["still_well"].quantile([0.05, 0.95], ("chain", "draw"))
    panel.fill_between(grid, *band.values, alpha=0.5, label=arm)
panel.set(xlabel="months", ylabel="share still well", title="90% intervals, over curves from the prior")
panel.legend()
figure.savefig(folder / "survival.png")
print(f"Plots are in {folder}")
