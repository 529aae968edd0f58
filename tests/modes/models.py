"""Posteriors with several modes, and conjugate ones, each with its exact answers."""

import numpy as np
import pytensor.tensor as pt
from scipy import special, stats

import ppl_logp as ppl

COUNTS, SPREADS, TALLY = np.array([3, 7, 4, 6, 5]), np.array([0.3, -1.9, 1.2, 2.4, -0.6]), np.array([9, 2, 5])


def peaks(weights, centres, widths, ndim, pm=ppl, **options):
    """The posterior of x is this mixture of round normals, and the evidence is one."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10, shape=ndim, **options)
        pm.Normal("bystander")
        terms = [
            np.log(weight) + pm.logp(pm.Normal.dist(centre, width), x).sum()
            for weight, centre, width in zip(weights, centres, widths, strict=True)
        ]
        pm.Potential("peaks", pt.logsumexp(pt.stack(terms)) - pm.logp(pm.Normal.dist(0, 10), x).sum())
    return model


def conjugate(pm=ppl):
    """A positive rate, a variance, a probability and a simplex."""
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 0.5), observed=COUNTS)
        pm.Normal("spreads", 0, pt.sqrt(pm.InverseGamma("variance", 3, 2)), observed=SPREADS)
        pm.Binomial("hits", 20, pm.Beta("chance", 2, 3), observed=15)
        pm.Multinomial("tally", TALLY.sum(), pm.Dirichlet("shares", np.ones(3)), observed=TALLY)
    return model


CONJUGATE_POSTERIORS = {
    "rate": stats.gamma(2 + COUNTS.sum(), scale=1 / 5.5),
    "variance": stats.invgamma(5.5, scale=2 + SPREADS @ SPREADS / 2),
    "chance": stats.beta(17, 8),
    "shares": stats.beta(1 + TALLY, 2 + TALLY.sum() - TALLY),
}
CONJUGATE_EVIDENCE = (
    2 * np.log(0.5)
    + special.gammaln(2 + COUNTS.sum())
    - (2 + COUNTS.sum()) * np.log(5.5)
    - special.gammaln(COUNTS + 1).sum()
    + stats.multivariate_t(np.zeros(5), 2 / 3 * np.eye(5), df=6).logpdf(SPREADS)
    + stats.betabinom(20, 2, 3).logpmf(15)
    + stats.dirichlet_multinomial(np.ones(3), TALLY.sum()).logpmf(TALLY)
)


def z_score(values, truth):
    """Of the mean of (chain, draw, ...), by its Monte Carlo error."""
    import arviz

    values = np.asarray(values, float)
    columns = np.moveaxis(values.reshape(*values.shape[:2], -1), 2, 0)
    errors = np.array([arviz.mcse(x, method="mean") for x in columns], float).ravel()
    return np.abs((columns.mean(axis=(1, 2)) - np.ravel(truth)) / errors).max()
