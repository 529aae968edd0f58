"""A row for every family that can be observed, alone and wrapped, with one unknown `t` near 1.2."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

import ppl_logp as ppl
from ppl_logp.distributions.base import Continuous, Discrete, Parameter
from ppl_logp.distributions.constraints import count, nonnegative, positive


class Chi(Continuous):
    """A user's family, whose density at zero is infinite for k < 1."""

    k = Parameter(positive)
    support = nonnegative

    def __init__(self, k):
        self.k = k

    def _logp(self, value):
        constant = (self.k / 2 - 1) * np.log(2) + pt.gammaln(self.k / 2)
        return (self.k - 1) * pt.log(value) - value**2 / 2 - constant

    def _support_point(self):
        return pt.sqrt(self.k)


class Tabulated(Discrete):
    """A user's family that indexes with its value."""

    slope = Parameter(positive)
    support = count

    def __init__(self, slope):
        self.slope = slope

    def _logp(self, value):
        return tabulated(value.astype("int64"), self.slope)


def tabulated(value, slope):
    return pt.special.log_softmax(slope * np.arange(5.0), axis=-1)[value]


def histogram(value, slope):
    return tabulated(pt.floor(value).astype("int64"), slope)


def laplace(value, b):
    return -abs(value) / b - pt.log(2 * b)


def chained(value, rho):
    """One term for each row, which reads the row before it."""
    return -0.5 * (value - 0.5 * rho * pt.concatenate([[0.0], value[:-1]])) ** 2


class Row(NamedTuple):
    """`whole` and `part` say what becomes of a missing event and of a missing element, given in an array."""

    family: type
    arguments: Callable
    values: list
    whole: str = "imputed"
    part: str | None = None
    options: dict = {}
    #: Whether the density has a term for each event that reads no other.
    splits: bool = True

    def dist(self, t):
        return self.family.dist(*self.arguments(t), **self.keywords(t))

    def declare(self, name, t, observed, **more):
        return self.family(name, *self.arguments(t), observed=observed, **self.keywords(t), **more)

    def keywords(self, t):
        return {key: x(t) if key in ("cov", "scale") else x for key, x in self.options.items()}


UNIT, WIDE, COUNTS, FLAGS = [0.2, 0.7, 0.4, 0.9], [1.5, 2.5, 1.7, 2.1], [1, 3, 2, 1], [1, 0, 0, 1]
ZEROS, BOUNDED, HALVES = [0, 3, 2, 0], [1.0, 2.5, 1.7, 3.0], np.array([0.5, 0.5])
PAIRS = [[0.3, -0.4], [1.1, 0.2], [-0.5, 0.9], [0.1, 0.6]]
SERIES = [[0.1, 0.5, 0.7], [0.2, 0.9, 1.4], [0.3, 0.4, 1.0], [0.6, 1.0, 1.1]]
MATRICES = [[pair, pair[::-1], [1.0, 0.5]] for pair in PAIRS]
SHARES, TALLIES = [[x, 1 - x] for x in UNIT], [[x, 4 - x] for x in COUNTS]
START, STEP = ppl.Normal.dist(), ppl.Poisson.dist(2)
OUT, JOINT, TIED = ("left out",), ("imputed", "imputed"), ("left out", "refused")


def cov(t):
    return t * np.array([[1.0, 0.4], [0.4, 2.0]])


def weights(t):
    return pt.stack([t / 3, 1 - t / 3])


def custom(logp, values, *fates, splits=True, **options):
    return Row(
        ppl.CustomDist, lambda t: [t], values, *fates, options={"logp": logp, **options}, splits=splits
    )


def plain(names, arguments, values, *fates, **options):
    return {
        name: Row(getattr(ppl, name), arguments, values, *fates, options=options) for name in names.split()
    }


ROWS = {
    **plain("Flat HalfFlat", lambda t: [], UNIT),
    **plain("HalfNormal HalfCauchy Exponential ChiSquared StudentT HalfStudentT", lambda t: [t], UNIT),
    **plain(
        "Normal Cauchy Laplace Logistic Gumbel Moyal SkewNormal SkewStudentT", lambda t: [t, 2 * t], UNIT
    ),
    **plain("LogNormal LogitNormal Gamma InverseGamma Weibull Rice Wald", lambda t: [t, 2 * t], UNIT),
    **plain("Beta Kumaraswamy VonMises", lambda t: [t, 2 * t], UNIT),
    **plain("Pareto", lambda t: [t, 1], WIDE),
    **plain("Uniform", lambda t: [0, 3 * t], WIDE),
    **plain("Triangular", lambda t: [0, 3 * t, 2], WIDE),
    **plain("AsymmetricLaplace", lambda t: [t, t, 2], WIDE),
    **plain("ExGaussian", lambda t: [t, t], WIDE, nu=2),
    **plain("TruncatedNormal", lambda t: [t, t], WIDE, lower=1, upper=3),
    **plain("Bernoulli", lambda t: [t / 3], FLAGS),
    **plain("Binomial", lambda t: [[4, 5, 6, 7], t / 3], COUNTS),
    **plain("BetaBinomial", lambda t: [t, 2, 5], COUNTS),
    **plain("Poisson", lambda t: [t], COUNTS),
    **plain("Geometric", lambda t: [t / 3], COUNTS),
    **plain("NegativeBinomial", lambda t: [t, 2 * t], COUNTS),
    **plain("DiscreteWeibull", lambda t: [t / 3, t], COUNTS),
    **plain("DiscreteUniform", lambda t: [0, 5], COUNTS),
    **plain("HyperGeometric", lambda t: [10, 5, 4], COUNTS),
    **plain("Categorical", lambda t: [weights(t)], FLAGS),
    **plain("OrderedLogistic OrderedProbit", lambda t: [t, t * np.arange(3.0)], COUNTS),
    **plain("ZeroInflatedPoisson HurdlePoisson", lambda t: [t / 3, t], ZEROS),
    **plain("ZeroInflatedBinomial", lambda t: [t / 3, 5, t / 2], ZEROS),
    **plain("ZeroInflatedNegativeBinomial HurdleNegativeBinomial", lambda t: [t / 3, t, t], ZEROS),
    **plain("HurdleGamma HurdleLogNormal", lambda t: [t / 3, t, t], ZEROS, *OUT),
    **plain("NormalMixture", lambda t: [weights(t), t * np.arange(2.0)], WIDE),
    **plain("MvNormal", lambda t: [t], PAIRS, *JOINT, cov=cov),
    **plain("MvStudentT", lambda t: [3 * t], PAIRS, *JOINT, scale=cov),
    **plain("MatrixNormal", lambda t: [t, t * np.eye(3), None, cov(t)], MATRICES, *JOINT),
    **plain("ICAR", lambda t: [[[0, 1], [1, 0]], t, 1], PAIRS, *JOINT),
    **plain("Dirichlet", lambda t: [t * np.arange(1, 3)], SHARES, *TIED),
    **plain("Multinomial DirichletMultinomial", lambda t: [4, weights(t)], TALLIES, *TIED),
    **plain("ZeroSumNormal", lambda t: [t], [[x, -x] for x in UNIT], *TIED),
    **plain("LKJCorr", lambda t: [2, t], [[[1, 0], [x, np.sqrt(1 - x * x)]] for x in UNIT], *TIED),
    **plain("LKJCholeskyCov", lambda t: [t, 2, ppl.Gamma.dist(t, 1)], SERIES, *TIED),
    **plain("GaussianRandomWalk AR", lambda t: [t, t], SERIES, *JOINT, init_dist=START),
    **plain("GARCH11", lambda t: [t, t / 4, t / 3, t], SERIES, *JOINT),
    **plain(
        "MvGaussianRandomWalk",
        lambda t: [t],
        MATRICES,
        *JOINT,
        cov=cov,
        init_dist=ppl.MvNormal.dist(0, cov(1)),
    ),
    **plain(
        "MvStudentTRandomWalk",
        lambda t: [3 * t, t],
        MATRICES,
        *JOINT,
        scale=cov,
        init_dist=ppl.MvNormal.dist(0, cov(1)),
    ),
    **plain("EulerMaruyama", lambda t: [0.5, lambda x, a: (-a * x, t), [t]], SERIES, *JOINT, init_dist=START),
    **plain("PolyaGamma", lambda t: [t, 2 * t], UNIT),
    **plain("Interpolated", lambda t: [[0, 0.5, 1], [1, 3, 2]], UNIT),
    **plain("DiracDelta", lambda t: [COUNTS], COUNTS),
    **plain("CAR", lambda t: [t, [[0, 1], [1, 0]], t / 3, t], PAIRS, *JOINT),
    **plain("KroneckerNormal", lambda t: [t, [cov(t), np.eye(1)], None, None, t], PAIRS, *JOINT),
    **plain("StickBreakingWeights", lambda t: [t, 1], SHARES, *TIED),
    **plain("OrderedMultinomial", lambda t: [t, [0.5], 4], TALLIES, *TIED),
    **plain("Wishart", lambda t: [3 * t, cov(t)], [cov(x).tolist() for x in WIDE], *TIED),
    "Markov chain": Row(
        ppl.DiscreteMarkovChain,
        lambda t: [pt.stack([weights(t), weights(2 * t)]), None, None, ppl.Bernoulli.dist(t / 4)],
        [[0, 1, 1], [1, 0, 0], [1, 1, 0], [0, 0, 1]],
        *JOINT,
    ),
    "walk of positive steps": Row(ppl.RandomWalk, lambda t: [START, ppl.Gamma.dist(t, 1)], SERIES, *JOINT),
    "walk of counts": Row(ppl.RandomWalk, lambda t: [STEP, ppl.Poisson.dist(t)], [[1, 2, 4]] * 4, *JOINT),
    "walk with pauses": Row(
        ppl.RandomWalk, lambda t: [START, ppl.HurdleGamma.dist(0.5, t, 1)], SERIES, *TIED
    ),
    "censored": Row(ppl.Censored, lambda t: [ppl.Weibull.dist(t, t), 1, 3], BOUNDED, *OUT),
    "censored counts": Row(ppl.Censored, lambda t: [ppl.Poisson.dist(t), 1, 3], COUNTS),
    "censored custom": Row(
        ppl.Censored,
        lambda t: [ppl.CustomDist.dist(t, logp=histogram, logccdf=lambda x, b: -x * b), None, 3],
        BOUNDED,
        *OUT,
    ),
    "truncated": Row(ppl.Truncated, lambda t: [ppl.Gamma.dist(t, t), 1, 3], WIDE),
    "truncated counts": Row(ppl.Truncated, lambda t: [ppl.Poisson.dist(t), 1, 4], COUNTS),
    "mixture": Row(ppl.Mixture, lambda t: [weights(t), [ppl.Gamma.dist(t, 1), Chi.dist(t)]], WIDE),
    "mixture of three": Row(ppl.Mixture, lambda t: [[1 / 3] * 3, ppl.Gamma.dist(t, [1, 2, 3])], WIDE),
    "mixture of counts": Row(ppl.Mixture, lambda t: [weights(t), [STEP, Tabulated.dist(t)]], COUNTS, *OUT),
    "mixture with a mass": Row(
        ppl.Mixture, lambda t: [HALVES, ppl.HurdleGamma.dist(0.5, t, [1, 2])], ZEROS, *OUT
    ),
    "mixture of vectors": Row(
        ppl.Mixture, lambda t: [weights(t), ppl.MvNormal.dist(np.eye(2), cov(t))], PAIRS, *JOINT
    ),
    "mixture of shares": Row(ppl.Mixture, lambda t: [HALVES, ppl.Dirichlet.dist(cov(t))], SHARES, *TIED),
    "subclass": Row(Chi, lambda t: [t], WIDE),
    "subclass of counts": Row(Tabulated, lambda t: [t], COUNTS, *OUT),
    "custom": custom(laplace, WIDE),
    "custom histogram": custom(histogram, WIDE, *OUT),
    "custom half-line": custom(lambda x, b: pt.log(b) - b * x, WIDE, *OUT),
    "custom checked half-line": custom(lambda x, b: ppl.logp(ppl.Exponential.dist(b), x), [0, *UNIT[1:]]),
    "custom undeclared counts": custom(lambda x, b: x * pt.log(b) - b - pt.gammaln(x + 1), COUNTS, *OUT),
    "custom checked counts": custom(lambda x, b: ppl.logp(ppl.Poisson.dist(b), x), COUNTS, *OUT),
    "custom hurdle": custom(lambda x, b: ppl.logp(ppl.HurdleGamma.dist(b / 3, 2, b), x), WIDE, *OUT),
    "custom counts": custom(tabulated, COUNTS, *OUT, dtype="int64"),
    "custom vectors": custom(lambda x, b: laplace(x, b).sum(axis=-1), PAIRS, *JOINT, ndim_supp=1),
    "custom sum": custom(lambda x, b: laplace(x, b).sum(), WIDE, splits=False),
    "custom differences": custom(lambda x, b: laplace(x[1:] - x[:-1], b), WIDE, splits=False),
    "custom chain": custom(chained, WIDE, splits=False),
    "custom chain of counts": custom(chained, COUNTS, "refused", splits=False, dtype="int64"),
}
