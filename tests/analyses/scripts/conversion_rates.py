"""Which of two pages converts better, and what does choosing it risk?"""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm

visits, sales = np.array([2400, 2350]), np.array([118, 151])

usual = pm.find_constrained_prior(
    pm.Beta, lower=0.02, upper=0.1, mass=0.9, init_guess={"alpha": 5, "beta": 90}
)
with pm.Model(coords={"page": ["old", "new"]}) as model:
    rate = pm.Beta("rate", **usual, dims="page")
    pm.Binomial("sales", n=visits, p=rate, observed=sales, dims="page")
    pm.Deterministic("uplift", rate[1] / rate[0] - 1)
    prior = pm.sample_prior_predictive(draws=300, random_seed=1)
    idata = pm.sample(random_seed=1)

rates = idata.posterior["rate"]
regret = (rates.max("page") - rates).mean(("chain", "draw"))
print(pm.stats.summary(idata), regret.to_series(), sep="\n")
plt.hist([x["uplift"].values.ravel() for x in (prior.prior, idata.posterior)], 40, density=True)

truth = {"rate": (usual["alpha"] + sales) / (usual["alpha"] + usual["beta"] + visits)}
