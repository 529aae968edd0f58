"""The discrete families."""

import mpmath as mp
from mpmath import exp, log, loggamma
from scipy import stats

from ppl_logp import distributions as d
from tests.distributions import exact
from tests.distributions.exact import log_choose, sigmoid, xlog
from tests.distributions.rows import Case, Row


def binomial_logp(x, n, p, q):
    return log_choose(n, x) + xlog(x, p) + xlog(n - x, q)


def binomial_tails(x, n, p, q):
    return (1, 0) if x == n else exact.beta_tails(n - x, x + 1, q, p)


def negative_binomial_logp(x, n, p):
    return loggamma(x + n) - loggamma(n) - loggamma(x + 1) + n * log(p) + xlog(x, 1 - p)


def beta_binomial_logp(x, alpha, beta, n):
    return log_choose(n, x) + exact.log_beta(alpha + x, beta + (n - x)) - exact.log_beta(alpha, beta)


def hypergeometric_logp(x, N, k, n):
    return log_choose(k, x) + log_choose(N - k, n - x) - log_choose(N, n)


def labelled(name, build, masses, cases, normalise=True, **options):
    """A row from a function that gives each label's weight."""

    def logp(x, **parameters):
        weights = masses(**parameters)
        return log(weights[int(x)] / (sum(weights) if normalise else 1))

    def tails(x, **parameters):
        weights = masses(**parameters)
        return mp.fsum(weights[: int(x) + 1]), mp.fsum(weights[int(x) + 1 :])

    return Row(name, build, logp, tails, cases, **options)


def between_cutpoints(mass, eta, cutpoints, sigma=1):
    edges = [(c - eta) / sigma for c in (-mp.inf, *cutpoints, mp.inf)]
    return [mass(*pair) for pair in zip(edges, edges[1:], strict=False)]


def logistic_mass(lower, upper):
    return sigmoid(upper) - sigmoid(lower) if lower < 0 else sigmoid(-lower) - sigmoid(-upper)


ROWS = [
    labelled(
        "Bernoulli",
        d.Bernoulli.dist,
        lambda p: [1 - p, p],
        [Case([0, 1], p=0.3), Case([0, 1], p=1e-300), Case([0], [1], p=0), Case([], [0, 1], p=1)],
        scipy=stats.bernoulli,
    ),
    labelled(
        "Bernoulli-logit",
        d.Bernoulli.dist,
        lambda logit_p: [sigmoid(-logit_p), sigmoid(logit_p)],
        [Case([0, 1], logit_p=x) for x in (0.7, 0, -40, 900)],
    ),
    Row(
        "Binomial",
        d.Binomial.dist,
        lambda x, n, p: binomial_logp(x, n, p, 1 - p),
        lambda x, n, p: binomial_tails(x, n, p, 1 - p),
        [
            Case([0, 3, 12], n=12, p=0.3),
            Case([0, 2, 1000], n=10**12, p=1e-12),
            Case([299_000_000, 300_050_000], n=10**9, p=0.3),
            Case([0], n=0, p=0.3),
            Case([], [0, 1], n=5, p=0),
            Case([], [4, 5], n=5, p=1),
        ],
        stats.binom,
        counts=["n"],
    ),
    Row(
        "Binomial-logit",
        d.Binomial.dist,
        lambda x, n, logit_p: binomial_logp(x, n, sigmoid(logit_p), sigmoid(-logit_p)),
        lambda x, n, logit_p: binomial_tails(x, n, sigmoid(logit_p), sigmoid(-logit_p)),
        [
            *(Case([0, 3, 12], n=12, logit_p=x) for x in (-0.7, 0, 40, -900)),
            Case([500_050_000], n=10**9, logit_p=0),
        ],
        counts=["n"],
    ),
    Row(
        "Poisson",
        d.Poisson.dist,
        lambda x, mu: xlog(x, mu) - mu - loggamma(x + 1),
        lambda x, mu: exact.gamma_tails(x + 1, mu)[::-1],
        [
            Case([0, 3, 9, 500], mu=3.5),
            Case([0, 2], mu=1e-200),
            Case([0, 99_000, 101_000], mu=1e5),
            Case([7, 5_000_270_000], mu=5e9),
            Case([], [0, 1], mu=0),
        ],
        stats.poisson,
    ),
    Row(
        "NegativeBinomial",
        d.NegativeBinomial.dist,
        lambda x, mu, alpha: negative_binomial_logp(x, alpha, alpha / (alpha + mu)),
        lambda x, mu, alpha: exact.beta_tails(alpha, x + 1, alpha / (alpha + mu), mu / (alpha + mu)),
        [
            Case([0, 3, 9, 5000], mu=3.5, alpha=2.5),
            *(Case([0, 17], mu=12, alpha=alpha) for alpha in (1e-9, 1e4, 9e9, 1e13, 1e18)),
            Case([0, 2], mu=1e-30, alpha=2),
            Case([3, 90_000, 4_000_000_000], mu=5e9, alpha=3),
            Case([5_001_000_000], mu=5e9, alpha=1e9),
            Case([], [0, 1], mu=0, alpha=2),
        ],
        lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)),
    ),
    Row(
        "NegativeBinomial-p",
        d.NegativeBinomial.dist,
        negative_binomial_logp,
        None,
        [Case([0, 3, 9], n=2.5, p=0.4), Case([0, 10**9], n=2, p=1e-9), Case([], [0, 1], n=2, p=1)],
        stats.nbinom,
    ),
    Row(
        "Geometric",
        d.Geometric.dist,
        lambda x, p: log(p) + xlog(x - 1, 1 - p),
        lambda x, p: exact.from_hazard(-x * mp.log1p(-p)),
        [Case([1, 3, 9, 10**6], p=0.3), Case([1, 10**15], p=1e-15), Case([], [1, 2], p=1)],
        stats.geom,
    ),
    Row(
        "BetaBinomial",
        d.BetaBinomial.dist,
        beta_binomial_logp,
        lambda x, **p: exact.summed_tails(lambda k: beta_binomial_logp(k, **p), x, 0, p["n"]),
        [
            Case([0, 3, 12], alpha=2.5, beta=1.5, n=12),
            Case([0, 7, 20], alpha=1e15, beta=3e15, n=20),
            Case([0, 7, 20], alpha=1e-9, beta=1e-12, n=20),
            Case([0], alpha=2, beta=3, n=0),
        ],
        lambda alpha, beta, n: stats.betabinom(n, alpha, beta),
        counts=["n"],
    ),
    Row(
        "BetaBinomial-large",
        d.BetaBinomial.dist,
        beta_binomial_logp,
        None,
        [
            Case([0, 3, 12], alpha=2.5, beta=1.5, n=12),
            Case([0, 5, 400_000_000, 10**9], alpha=2, beta=0.5, n=10**9),
            Case([2500, 9000], alpha=1e15, beta=3e15, n=9000),
            Case([250_010_000], alpha=1e15, beta=3e15, n=10**9),
        ],
        counts=["n"],
    ),
    Row(
        "HyperGeometric",
        d.HyperGeometric.dist,
        hypergeometric_logp,
        lambda x, N, k, n: exact.summed_tails(
            lambda i: hypergeometric_logp(i, N, k, n), x, max(0, n + k - N), min(n, k)
        ),
        [
            Case([2, 4, 7], N=20, k=7, n=15),
            Case([0, 20, 60], N=10**12, k=3 * 10**11, n=60),
            Case([0], N=5, k=2, n=0),
            Case([2], N=5, k=2, n=5),
            Case([0], N=0, k=0, n=0),
        ],
        lambda N, k, n: stats.hypergeom(N, k, n),
        counts=["N", "k", "n"],
    ),
    Row(
        "DiscreteUniform",
        d.DiscreteUniform.dist,
        lambda x, lower, upper: -log(upper - lower + 1),
        lambda x, lower, upper: (x - lower + 1, upper - x),
        [
            Case([-2, 0, 5], lower=-2, upper=5),
            Case([0, 10**15 - 1], lower=0, upper=10**15),
            Case([3], lower=3, upper=3),
        ],
        lambda lower, upper: stats.randint(lower, upper + 1),
        counts=["lower", "upper"],
    ),
    Row(
        "DiscreteWeibull",
        d.DiscreteWeibull.dist,
        lambda x, q, beta: log(q ** (x**beta) - q ** ((x + 1) ** beta)),
        lambda x, q, beta: exact.from_hazard(-((x + 1) ** beta) * log(q)),
        [
            Case([0, 1, 4, 5000], q=0.8, beta=1.3),
            Case([0, 10**12], q=1 - 1e-12, beta=0.9),
            Case([0, 1, 10**6], q=1e-100, beta=1e-6),
        ],
    ),
    labelled(
        "Categorical",
        d.Categorical.dist,
        lambda p: p,
        [
            Case([0, 1, 2], p=[0.2, 0.5, 0.3]),
            Case([0, 1], p=[1e-200, 1, 1e-30]),
            Case([], [0, 1, 2], p=[0.5, 0, 0.5]),
        ],
        normalise=False,
    ),
    labelled(
        "Categorical-logit",
        d.Categorical.dist,
        lambda logit_p: [exp(x) for x in logit_p],
        [
            Case([0, 1, 2], logit_p=[0.2, -0.5, 1]),
            Case([0, 1, 2], logit_p=[-900, 900, 860]),
            Case([], [0, 1], logit_p=[-mp.inf, 0, 1]),
        ],
    ),
    labelled(
        "OrderedLogistic",
        d.OrderedLogistic.dist,
        lambda **p: between_cutpoints(logistic_mass, **p),
        [
            *(Case([0, 1, 2, 3], eta=eta, cutpoints=[-1, 0.5, 2]) for eta in (0.3, 40, -900)),
            Case([1], eta=0.3, cutpoints=[0, 1e-12, 2]),
            Case([], [0, 1, 2], eta=0.3, cutpoints=[1, 1, 2]),
        ],
    ),
    labelled(
        "OrderedProbit",
        d.OrderedProbit.dist,
        lambda **p: between_cutpoints(exact.normal_mass, **p),
        [
            *(Case([0, 1, 2, 3], eta=eta, cutpoints=[-1, 0.5, 2], sigma=1.5) for eta in (0.3, 0.5, 70, -1e5)),
            Case([1], eta=0.3, cutpoints=[0, 1e-12, 2], sigma=1),
            Case([], [0, 1, 2], eta=0.3, cutpoints=[1, 1, 2], sigma=1),
        ],
    ),
]
