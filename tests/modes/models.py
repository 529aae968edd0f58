"""Posteriors with several modes, and conjugate ones, each with its exact answers."""

import numpy as np
import pytensor.tensor as pt
from scipy import integrate, special, stats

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


SCHOOLS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools():
    """Its map integrates the effects out."""
    with ppl.Model() as model:
        effects = ppl.Normal("effects", ppl.Normal("mean", 0, 5), ppl.HalfCauchy("spread", 5), shape=8)
        ppl.Normal("y", effects, ERRORS, observed=SCHOOLS)

    def density(spread):
        marginal = stats.multivariate_normal(np.zeros(8), 25 + np.diag(spread**2 + ERRORS**2))
        return stats.halfcauchy(0, 5).pdf(spread) * np.exp(marginal.logpdf(SCHOOLS) + 30)

    return model, np.log(integrate.quad(density, 0, 500)[0]) - 30


def overdispersed():
    """Its map has a stand-in to learn."""
    with ppl.Model() as model:
        effects = ppl.Normal("effects", 1.5, ppl.HalfNormal("spread"), shape=5)
        ppl.Poisson("y", pt.exp(effects), observed=COUNTS)
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)

    def density(spread):
        rows = stats.poisson(np.exp(1.5 + spread * nodes[:, None])).pmf(COUNTS)
        return stats.halfnorm.pdf(spread) * (weights @ rows / weights.sum()).prod()

    return model, np.log(integrate.quad(density, 0, 4, epsabs=0, epsrel=1e-6)[0])


def labelled():
    """Its labels are summed out, and one of them shifts a continuous prior."""
    with ppl.Model() as model:
        centre = ppl.Normal("centre", 2.0 * ppl.Bernoulli("side", 0.3), 1)
        ppl.Normal("y", centre + 3 * ppl.Bernoulli("jumps", 0.2, shape=5), 1, observed=SPREADS)
    normal, states = (
        stats.multivariate_normal(np.zeros(5), 1 + np.eye(5)),
        np.array(list(np.ndindex((2,) * 6))),
    )
    chances = stats.bernoulli([0.3] + [0.2] * 5).pmf(states).prod(axis=1)
    return model, np.log(chances @ normal.pdf(SPREADS - 2 * states[:, :1] - 3 * states[:, 1:]))


def bearing():
    """Its posterior straddles ±π."""
    angles = np.array([3.0, -3.1, 2.9, -2.8])
    with ppl.Model() as model:
        ppl.VonMises("y", ppl.VonMises("heading", 0, 0.5), 4, observed=angles)

    def density(heading):
        return stats.vonmises(0.5).pdf(heading) * stats.vonmises(4, heading).pdf(angles).prod()

    return model, np.log(integrate.quad(density, -np.pi, np.pi)[0])


def only_labels():
    with ppl.Model() as model:
        ppl.Poisson("y", ppl.DiscreteUniform("rate", 1, 9), observed=COUNTS)
    return model, np.log(stats.poisson(np.arange(1, 10)[:, None]).pmf(COUNTS).prod(axis=1).mean())


#: Each gives a model and its log evidence.
KNOWN = (lambda: (conjugate(), CONJUGATE_EVIDENCE), schools, overdispersed, labelled, bearing, only_labels)
