"""A dose-response curve and its normal approximation. The data are from Racine et al. (1986)."""

import matplotlib.pyplot as plt
import numpy as np

import ppl_logp as pm
from ppl_logp.math import invlogit

log_dose, animals, deaths = np.array([-0.86, -0.30, -0.05, 0.73]), 5, np.array([0, 1, 3, 5])

with pm.Model() as model:
    alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 20)
    pm.Binomial(
        "deaths", n=animals, p=invlogit(alpha + beta * pm.pytensorf.floatX(log_dose)), observed=deaths
    )
    pm.Deterministic("ld50", -alpha / beta)
    prior = pm.sample_prior_predictive(100, return_inferencedata=False, random_seed=1)
    mode = pm.find_MAP(progressbar=False)
    covariance = np.linalg.inv(pm.find_hessian(mode, vars=[alpha, beta]))
    idata = pm.sample(initvals={"alpha": mode["alpha"], "beta": mode["beta"]}, random_seed=1)

print(model.point_logps(), prior["deaths"].mean(axis=0), np.sqrt(np.diag(covariance)))
normal = pm.draw(pm.MvNormal.dist([mode["alpha"], mode["beta"]], cov=covariance), draws=500, random_seed=1)
plt.plot(*normal.T, ".", idata.posterior["alpha"][0], idata.posterior["beta"][0], ".")

truth = {"alpha": 0.8, "beta": 7.7}
