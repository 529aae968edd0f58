"""Two groups with outliers, compared by Student's t, with a look at how much the priors matter."""

import arviz as az
import numpy as np
import pandas as pd

import ppl_logp as pm

rng = np.random.default_rng(3)
truth = {"centre": [100, 103], "spread": [2, 4]}
frame = pd.DataFrame({"group": pd.Categorical(np.repeat(["control", "drug"], 50))})
code = frame["group"].cat.codes
frame["score"] = np.take(truth["centre"], code) + np.take(truth["spread"], code) * rng.standard_t(4, 100)

with pm.Model(coords={"group": frame["group"].cat.categories}) as model:
    centre = pm.Normal("centre", frame["score"].mean(), 2 * frame["score"].std(), dims="group")
    spread = pm.Uniform("spread", 0.1, 10, dims="group")
    nu = pm.Deterministic("nu", pm.Exponential("nu_less_one", 1 / 29) + 1)
    pm.StudentT(
        "score", nu=nu, mu=centre[code.values], lam=spread[code.values] ** -2, observed=frame["score"]
    )
    pm.Deterministic("effect", (centre[1] - centre[0]) / np.sqrt((spread**2).mean()))
    prior = pm.sample_prior_predictive(200, random_seed=1)
    idata = pm.sample(random_seed=1, idata_kwargs={"log_likelihood": True})
    pm.stats.compute_log_prior(idata)

print(prior.prior["effect"].std().item(), az.hdi(idata, var_names=["effect"]))
print(idata.log_prior["centre"].std(("chain", "draw")).values)
pm.plots.plot_forest(idata, var_names=["centre", "spread"], combined=True)
