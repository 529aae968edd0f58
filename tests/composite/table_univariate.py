"""The univariate families that are built from others, as rows for the checks in tests/distributions."""

import mpmath as mp
import pytensor.tensor as pt
from mpmath import exp, log, loggamma
from scipy import stats

from ppl_logp import distributions as d
from tests.distributions import exact
from tests.distributions.exact import log_phi, normal_tails, xlog
from tests.distributions.rows import Case, Row

# A base is a pair of functions, (x, **parameters) -> its log density, and its two tails.
NORMAL = (
    lambda x, mu, sigma: log_phi((x - mu) / sigma) - log(sigma),
    lambda x, mu, sigma: normal_tails((x - mu) / sigma),
)
GAMMA = (
    lambda x, alpha, beta: alpha * log(beta) + (alpha - 1) * log(x) - beta * x - loggamma(alpha),
    lambda x, alpha, beta: exact.gamma_tails(alpha, beta * x) if x > 0 else (0, 1),
)
LOGNORMAL = (
    lambda x, mu, sigma: NORMAL[0](log(x), mu, sigma) - log(x),
    lambda x, mu, sigma: NORMAL[1](log(x), mu, sigma) if x > 0 else (0, 1),
)
POISSON = (
    lambda x, mu: xlog(x, mu) - mu - loggamma(x + 1),
    lambda x, mu: exact.gamma_tails(x + 1, mu)[::-1] if x >= 0 else (0, 1),
)
BINOMIAL = (
    lambda x, n, p: exact.log_choose(n, x) + xlog(x, p) + xlog(n - x, 1 - p),
    lambda x, n, p: (1, 0) if x == n else exact.beta_tails(n - x, x + 1, 1 - p, p),
)
NEGATIVE_BINOMIAL = (
    lambda x, mu, alpha: (
        exact.log_choose(x + alpha - 1, x) + alpha * log(alpha / (mu + alpha)) + xlog(x, mu / (mu + alpha))
    ),
    lambda x, mu, alpha: exact.beta_tails(alpha, x + 1, alpha / (mu + alpha), mu / (mu + alpha)),
)


def mass_between(base, start, end, parameters):
    """P(start < X <= end), from whichever tails are smaller."""
    low = (0, 1) if start == -mp.inf else base[1](start, **parameters)
    high = (1, 0) if end == mp.inf else base[1](end, **parameters)
    return low[1] - high[1] if low[1] < high[0] else high[0] - low[0]


def truncated(name, family, base, cases, **options):
    step = int(family.dtype == "int64")

    def build(lower=None, upper=None, **parameters):
        return d.Truncated.dist(family.dist(**parameters), lower, upper)

    def logp(x, lower=-mp.inf, upper=mp.inf, **parameters):
        return base[0](x, **parameters) - log(mass_between(base, lower - step, upper, parameters))

    def tails(x, lower=-mp.inf, upper=mp.inf, **parameters):
        return mass_between(base, lower - step, x, parameters), mass_between(base, x, upper, parameters)

    return Row(name, build, logp, tails, cases, **options)


def censored(name, family, base, cases):
    step = int(family.dtype == "int64")

    def build(lower, upper, **parameters):
        return d.Censored.dist(family.dist(**parameters), lower, upper)

    def logp(x, lower, upper, **parameters):
        if x in (lower, upper):
            own, other = base[1](x, **parameters) if x == lower else base[1](x - step, **parameters)[::-1]
            return -mp.log1p(other / own)
        return base[0](x, **parameters)

    def tails(x, lower, upper, **parameters):
        return (1, 0) if x == upper else base[1](x, **parameters)

    return Row(name, build, logp, tails, cases, counts=["lower", "upper"])


def with_zeros(family, base, cases, **options):
    is_hurdle = family.__name__.startswith("Hurdle")
    has_zeros = base not in (GAMMA, LOGNORMAL)

    def parts(psi, parameters):
        """The mass added at zero, and the factor on the base."""
        if not (is_hurdle and has_zeros):
            return 1 - psi, psi
        return 1 - psi, psi / -mp.expm1(base[0](mp.mpf(0), **parameters))

    def logp(x, psi, **parameters):
        extra, factor = parts(psi, parameters)
        if x > 0:
            return log(factor) + base[0](x, **parameters)
        return log(extra + (0 if is_hurdle else psi * exp(base[0](x, **parameters))))

    def tails(x, psi, **parameters):
        extra, factor = parts(psi, parameters)
        below = mass_between(base, mp.mpf(0) if is_hurdle else -mp.inf, x, parameters)
        return extra + factor * below, factor * base[1](x, **parameters)[1]

    return Row(family.__name__, family.dist, logp, tails, cases, **options)


def mixture(name, build, parts, cases):
    """`parts` gives a (weight, base, parameters) for each component."""

    def logp(x, **parameters):
        return log(sum(w * exp(base[0](x, *own)) for w, base, own in parts(**parameters)))

    def tails(x, **parameters):
        return tuple(sum(w * base[1](x, *own)[k] for w, base, own in parts(**parameters)) for k in (0, 1))

    return Row(name, build, logp, tails, cases)


def shares(weights):
    weights = pt.as_tensor(weights).astype("float64")
    return weights / weights.sum(axis=-1, keepdims=True)


def normal_mixture(count, cases):
    return mixture(
        f"NormalMixture of {count}",
        lambda w, mu, sigma: d.NormalMixture.dist(shares(w), mu, sigma),
        lambda w, mu, sigma: [(w[k] / sum(w), NORMAL, (mu[k], sigma[k])) for k in range(count)],
        cases,
    )


def laplace(mu, b):
    def logcdf(x, mu, b):
        z = (x - mu) / b
        return pt.switch(z < 0, z - pt.log(b / b + 1), pt.log1p(-0.5 * pt.exp(-abs(z))))

    return d.CustomDist.dist(
        *(pt.as_tensor(x).astype("float64") for x in (mu, b)),
        logp=lambda x, mu, b: -abs(x - mu) / b - pt.log(2 * b),
        logcdf=logcdf,
        logccdf=lambda x, mu, b: logcdf(-x, -mu, b),
        random=lambda mu, b, rng, size: rng.laplace(mu, b, size),
    )


def laplace_tails(x, mu, b):
    smaller = exp(-abs(x - mu) / b) / 2
    return (smaller, 1 - smaller) if x < mu else (1 - smaller, smaller)


COUNT_CASES = [
    Case([0, 2, 5, 60], psi=0.7, mu=3),
    Case([0, 1, 3], psi=1e-12, mu=1e-9),
    Case([0, 1, 900, 2000], psi=1 - 2.0**-40, mu=900),
]
DISPERSED_CASES = [
    Case([0, 2, 5, 200], psi=0.7, mu=3, alpha=4),
    Case([0, 1, 17], psi=0.2, mu=12, alpha=1e13),
    Case([0, 1, 50], psi=0.9, mu=2, alpha=1e-4),
]

ROWS = [
    truncated(
        "Truncated Gamma",
        d.Gamma,
        GAMMA,
        [
            Case([1.5, 2, 3.5], [1, 4], alpha=3, beta=2, lower=1, upper=4),
            Case([61, 74], alpha=3, beta=1, lower=60, upper=75),
            Case([2001], alpha=3, beta=1, lower=2000, upper=2005),
            Case([2e-9], alpha=50, beta=1, lower=1e-9, upper=3e-9),
            Case([2.0], alpha=2.5, beta=0.02, lower=-1, upper=200),
        ],
    ),
    truncated(
        "Truncated Gamma above",
        d.Gamma,
        GAMMA,
        [Case([20, 90, 150], alpha=2.5, beta=0.02, upper=200), Case([0.9], alpha=400, beta=1, upper=1)],
    ),
    truncated(
        "Truncated LogNormal below",
        d.LogNormal,
        LOGNORMAL,
        [Case([1.5, 3, 9], mu=1, sigma=0.5, lower=1), Case([1.001e20], mu=0, sigma=1, lower=1e20)],
    ),
    truncated(
        "Truncated Normal",
        d.Normal,
        NORMAL,
        [
            Case([-0.5, 1, 2.5], mu=1, sigma=2, lower=-1, upper=3),
            Case([45.02], mu=0, sigma=1, lower=45, upper=50),
            Case([-45.02], mu=0, sigma=1, lower=-50, upper=-45),
        ],
        scipy=lambda mu, sigma, lower, upper: stats.truncnorm(
            (lower - mu) / sigma, (upper - mu) / sigma, mu, sigma
        ),
    ),
    truncated(
        "Truncated Poisson",
        d.Poisson,
        POISSON,
        [
            Case([2, 3, 6, 7], mu=3, lower=2, upper=7),
            Case([400, 401], mu=2, lower=400, upper=410),
            Case([1, 4], mu=2000, lower=0, upper=5),
        ],
        counts=["lower", "upper"],
    ),
    censored(
        "Censored Poisson",
        d.Poisson,
        POISSON,
        [Case([2, 3, 6], mu=3, lower=2, upper=6), Case([1, 400], mu=2, lower=1, upper=400)],
    ),
    with_zeros(d.ZeroInflatedPoisson, POISSON, COUNT_CASES),
    with_zeros(d.HurdlePoisson, POISSON, COUNT_CASES),
    with_zeros(d.ZeroInflatedNegativeBinomial, NEGATIVE_BINOMIAL, DISPERSED_CASES),
    with_zeros(d.HurdleNegativeBinomial, NEGATIVE_BINOMIAL, DISPERSED_CASES),
    with_zeros(
        d.ZeroInflatedBinomial,
        BINOMIAL,
        [Case([0, 2, 5, 9], psi=0.7, n=9, p=0.3), Case([0, 1, 4990], psi=0.999, n=5000, p=0.99)],
        counts=["n"],
    ),
    normal_mixture(
        2,
        [
            Case([-1, 1, 2.5, -90, 90], w=[1, 3], mu=[-1, 2], sigma=[1, 0.5]),
            Case([0.5, 1e3], w=[1, 1e-200], mu=[0, 1e3], sigma=[1, 2]),
        ],
    ),
    normal_mixture(3, [Case([-1, 1, 2.5, -90, 90], w=[1, 3, 2], mu=[-1, 2, 0.5], sigma=[1, 0.5, 2])]),
    normal_mixture(10, [Case([-1, 1, 7.5, 90], w=range(1, 11), mu=range(-2, 8), sigma=[1, 2] * 5)]),
    mixture(
        "Mixture of Gamma and LogNormal",
        lambda w, alpha, mu: d.Mixture.dist(shares(w), [d.Gamma.dist(alpha, 2), d.LogNormal.dist(mu, 1)]),
        lambda w, alpha, mu: [
            (w[0] / sum(w), GAMMA, (alpha, 2)),
            (w[1] / sum(w), LOGNORMAL, (mu, mp.mpf(1))),
        ],
        [Case([0.5, 2, 6, 1e-20, 1e20], w=[2, 1], alpha=3, mu=1)],
    ),
    mixture(
        "Mixture of Poissons",
        lambda w, mu: d.Mixture.dist(shares(w), d.Poisson.dist(mu)),
        lambda w, mu: [(w[k] / sum(w), POISSON, (mu[k],)) for k in range(2)],
        [Case([0, 3, 12, 500], w=[2, 1], mu=[2, 11])],
    ),
]

# A user's functions make their own checks of parameters.
CUSTOM_ROW = Row(
    "CustomDist",
    laplace,
    lambda x, mu, b: -abs(x - mu) / b - log(2 * b),
    laplace_tails,
    [Case([-1, 2, 3.5, 500], [1], mu=1, b=2)],
    scipy=lambda mu, b: stats.laplace(mu, b),
)

# These mix a density with point masses, which are listed as their first case's edges.
MIXED_ROWS = [
    censored(
        "Censored Normal",
        d.Normal,
        NORMAL,
        [
            Case([-0.5, 1, 2.5], [-1, 3], mu=1, sigma=2, lower=-1, upper=3),
            Case([0.5], [-60, 45], mu=0.5, sigma=1, lower=-60, upper=45),
        ],
    ),
    censored(
        "Censored Gamma",
        d.Gamma,
        GAMMA,
        [
            Case([1.5, 2, 3.5], [1, 4], alpha=3, beta=2, lower=1, upper=4),
            Case([3], [1e-30, 900], alpha=30, beta=2, lower=1e-30, upper=900),
        ],
    ),
    with_zeros(d.HurdleGamma, GAMMA, [Case([0.5, 2, 4, 1e-30, 200], [0], psi=0.7, alpha=3, beta=2)]),
    with_zeros(d.HurdleLogNormal, LOGNORMAL, [Case([0.5, 2, 4, 1e-30, 1e6], [0], psi=0.7, mu=1, sigma=0.5)]),
]
