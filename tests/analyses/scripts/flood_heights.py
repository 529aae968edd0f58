"""Yearly maxima under a density of one's own, against a simpler family, by cross-validation."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytensor.tensor as pt
from scipy import stats

import ppl_logp as pm
from ppl_logp.distributions.dist_math import check_parameters

truth = {"shape": 4.0, "scale": 3.0}
heights = stats.invweibull.rvs(truth["shape"], scale=truth["scale"], size=80, random_state=16)


def frechet_logp(value, shape, scale):
    z = value / scale
    return check_parameters(pt.log(shape / scale) - (1 + shape) * pt.log(z) - z**-shape, shape > 0, scale > 0)


def frechet_random(shape, scale, rng=None, size=None):
    return scale * rng.exponential(size=size) ** (-1 / shape)


with pm.Model() as simple:
    pm.Gumbel("height", pm.Normal("mu", 3, 2), pm.HalfNormal("beta", 2), observed=heights)
    other = pm.sample(500, random_seed=1)
    pm.compute_log_likelihood(other)

with pm.Model() as model:
    parameters = pm.Gamma("shape", 4, 1), pm.LogNormal("scale", 1, 0.5)
    pm.CustomDist("height", *parameters, logp=frechet_logp, random=frechet_random, observed=heights)
    prior = pm.sample_prior_predictive(50, random_seed=1)
    idata = pm.sample(500, random_seed=1)
    pm.compute_log_likelihood(idata)

print(az.compare({"Gumbel": other, "Fréchet": idata}))
years, draws = np.geomspace(2, 200, 20)[:, None], az.extract(idata)
levels = draws["scale"].values * (-np.log1p(-1 / years)) ** (-1 / draws["shape"].values)
plt.semilogx(years, np.quantile(levels, [0.05, 0.5, 0.95], axis=1).T)
