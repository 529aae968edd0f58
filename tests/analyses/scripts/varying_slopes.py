"""Reaction times over nights of short sleep: each person has a level and a slope, which are correlated."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytensor.tensor as pt
import xarray as xr

import ppl_logp as pm

rng = np.random.default_rng(4)
truth = {"typical": [2.5, 0.1], "noise": 0.2}
person, night = np.repeat(np.arange(18), 8), np.tile(np.arange(8.0), 18)
own = rng.multivariate_normal(truth["typical"], [[0.09, 0.006], [0.006, 0.0036]], 18)
seconds = rng.normal(own[person, 0] + own[person, 1] * night, truth["noise"])

with pm.Model(coords={"term": ["level", "slope"], "person": range(18)}) as model:
    model.add_coord("row", range(len(night)))
    who, when = pm.Data("who", person, dims="row"), pm.Data("when", night, dims="row")
    chol, corr, sds = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(2, shape=2))
    typical = pm.Normal("typical", [2, 0], [1, 0.3], dims="term")
    z = pm.Normal("z", dims=("term", "person"))
    effect = pm.Deterministic("effect", typical + pt.dot(chol, z).T, dims=("person", "term"))
    mean = effect[who, 0] + effect[who, 1] * when
    pm.Normal("seconds", mean, pm.HalfNormal("noise", 0.5), observed=seconds, dims="row")
    prior = pm.sample_prior_predictive(100, random_seed=1)
    idata = pm.sample(nuts={"target_accept": 0.9}, random_seed=1)
    pm.set_data({"who": [0] * 3, "when": [8.0, 9, 10]}, coords={"row": [8, 9, 10]})
    later = pm.sample_posterior_predictive(idata, predictions=True, random_seed=1)
    pm.set_data({"who": person, "when": night}, coords={"row": range(len(night))})

print(pm.model_to_mermaid(model), az.summary(idata, var_names=["cov_stds", "typical"]), sep="\n")
draws, grid = az.extract(idata, var_names="effect"), xr.DataArray(np.arange(11), dims="night")
lines = (draws.sel(term="level", drop=True) + draws.sel(term="slope", drop=True) * grid).mean("sample")
plt.plot(grid, lines.T, "0.7", [8, 9, 10], later.predictions["seconds"].mean(("chain", "draw")), "o")
