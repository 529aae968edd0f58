"""Beak lengths from two species that look alike, with a label for each bird."""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

rng = np.random.default_rng(18)
truth = {"centres": [9.0, 12.0], "spread": 0.8, "shares": [0.35, 0.65]}
kinds = rng.choice(2, 80, p=truth["shares"])
beaks = rng.normal(np.take(truth["centres"], kinds), truth["spread"])

with pm.Model(coords={"species": ["small", "large"], "bird": range(80)}) as model:
    shares = pm.Dirichlet("shares", np.ones(2), dims="species")
    ordered = pm.distributions.transforms.ordered
    centres = pm.Normal("centres", 10, 3, dims="species", transform=ordered, initval=[9, 11])
    kind = pm.Categorical("kind", shares, dims="bird")
    pm.Normal("beak", centres[kind], pm.HalfNormal("spread"), observed=beaks, dims="bird")
    prior = pm.sample_prior_predictive(50, var_names=["shares", "kind"], random_seed=1)
    idata = pm.sample(500, random_seed=1)
    again = pm.sample_posterior_predictive(idata, random_seed=1)

print(prior.prior["kind"].mean("bird").std().item(), again.posterior_predictive["beak"].std().item())
plt.scatter(beaks, idata.posterior["kind"].mean(("chain", "draw")), c=kinds)
