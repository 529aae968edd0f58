"""Answers on a five-point scale, with a monotone effect of education."""

import matplotlib.pyplot as plt
import numpy as np
import pytensor.tensor as pt

import ppl_logp as pm
import ppl_logp.distributions.transforms as tr

rng = np.random.default_rng(7)
truth = {"cutpoints": [-1.0, 0.2, 1.0, 2.2], "gain": 1.5}
education = rng.integers(0, 4, 300)
liking = truth["gain"] * np.array([0, 0.6, 0.8, 1])[education] + rng.logistic(size=300)
answer = np.digitize(liking, truth["cutpoints"])

with pm.Model() as model:
    cutpoints = pm.Normal("cutpoints", 0, 2, shape=4, transform=tr.ordered, initval=np.linspace(-2, 2, 4))
    steps = pm.Dirichlet("steps", [2, 2, 2])
    share = pt.concatenate([pt.zeros(1), steps.cumsum()])
    eta = pm.Normal("gain", 0, 2) * share[education]
    pm.OrderedLogistic("answer", eta=eta, cutpoints=cutpoints, observed=answer)
    prior = pm.sample_prior_predictive(100, var_names=["steps", "gain"], random_seed=1)
    idata = pm.sample(500, var_names=["cutpoints", "steps", "gain"], random_seed=1)
    probabilities = pm.compute_deterministics(idata.posterior, var_names=["answer_probs"])["answer_probs"]

by_row = probabilities.mean(("chain", "draw")).values
plt.plot(np.array([by_row[education == level].mean(axis=0) for level in range(4)]))
