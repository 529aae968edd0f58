"""Batches of measurements, each analysed with the last posterior as its prior."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ppl_logp as pm

rng = np.random.default_rng(14)
truth = {"mass": 4.2}
grid = np.linspace(0, 8, 200)
density = stats.norm.pdf(grid, 3, 1.5)

for batch in rng.normal(truth["mass"], 1, (3, 10)):
    with pm.Model() as model:
        mass = pm.Interpolated("mass", grid, density + 1e-9)
        pm.Normal("reading", mass, 1, observed=batch)
        prior = pm.sample_prior_predictive(100, random_seed=1)
        trace = pm.sample(500, return_inferencedata=False, random_seed=1)
        idata = pm.to_inference_data(trace)
    density = stats.norm.pdf(grid, trace["mass"].mean(), trace["mass"].std() + 0.01)
    print(prior.prior["mass"].std().item(), trace.get_sampler_stats("diverging").sum())
    plt.plot(grid, density)
