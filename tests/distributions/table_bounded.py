"""The continuous families on an interval."""

import math

import mpmath as mp
from mpmath import log, pi
from scipy import stats

from ppl_logp import distributions as d
from tests.distributions import exact
from tests.distributions.exact import log_phi, xlog
from tests.distributions.rows import Case, Row


def beta_logp(x, alpha, beta):
    return xlog(alpha - 1, x) + xlog(beta - 1, 1 - x) - exact.log_beta(alpha, beta)


def beta_from_sigma(mu, sigma):
    size = mu * (1 - mu) / sigma**2 - 1
    return mu * size, (1 - mu) * size


def truncated_tails(x, mu, sigma, lower=-mp.inf, upper=mp.inf):
    low, z, high = ((y - mu) / sigma for y in (lower, x, upper))
    return exact.normal_mass(low, z), exact.normal_mass(z, high)


def truncated_logp(x, mu, sigma, lower=-mp.inf, upper=mp.inf):
    return log_phi((x - mu) / sigma) - log(sigma * sum(truncated_tails(x, mu, sigma, lower, upper)))


def truncated(name, cases):
    def scipy(mu, sigma, lower=-math.inf, upper=math.inf):
        return stats.truncnorm((lower - mu) / sigma, (upper - mu) / sigma, mu, sigma)

    return Row(name, d.TruncatedNormal.dist, truncated_logp, truncated_tails, cases, scipy)


def triangular_height(x, lower, upper, c):
    return 1 if x == c else (x - lower) / (c - lower) if x < c else (upper - x) / (upper - c)


def triangular_tails(x, lower, upper, c):
    corner = triangular_height(x, lower, upper, c) * (x - lower if x < c else upper - x) / (upper - lower)
    return (corner, 1 - corner) if x < c else (1 - corner, corner)


def von_mises_tails(x, mu, kappa):
    turns = [mu + k * pi for k in range(-4, 5)]
    end = mp.mpf(math.pi)
    scale = min(1, 4 / mp.sqrt(kappa), 10 / (kappa * abs(mp.sin(x - mu)) + 1e-9))
    return exact.integrated_tails(lambda y: kappa * mp.cos(y - mu), x, -end, end, [*turns, -end, end], scale)


POINTS, HEIGHTS = [-1, 0, 0.5, 3, 4], [0, 2, 1, 4, 0.5]


def table_height(x):
    k = min(sum(x >= point for point in POINTS), 4)
    share = (x - POINTS[k - 1]) / mp.mpf(POINTS[k] - POINTS[k - 1])
    return ((1 - share) * HEIGHTS[k - 1] + share * HEIGHTS[k]) / 10.25


def table_mass(lower, upper):
    cuts = [lower, *(point for point in POINTS if lower < point < upper), upper]
    return sum((b - a) * table_height(mp.mpf(a + b) / 2) for a, b in zip(cuts, cuts[1:], strict=False))


ROWS = [
    Row(
        "Interpolated",
        lambda: d.Interpolated.dist(POINTS, HEIGHTS),
        lambda x: log(table_height(x)),
        lambda x: (table_mass(-1, x), table_mass(x, 4)),
        [Case([-0.4, 2, 3.5, -1 + 1e-12, 4 - 1e-12], [-1, 0, 0.5, 3, 4])],
    ),
    Row(
        "Uniform",
        d.Uniform.dist,
        lambda x, lower, upper: -log(upper - lower),
        lambda x, lower, upper: (x - lower, upper - x),
        [Case([-0.5, 1, 2.5], [-1, 3], lower=-1, upper=3), Case([1e-200, 1 - 1e-15], lower=0, upper=1)],
        lambda lower, upper: stats.uniform(lower, upper - lower),
    ),
    Row(
        "Beta",
        d.Beta.dist,
        beta_logp,
        lambda x, alpha, beta: exact.beta_tails(alpha, beta, x, 1 - x),
        [
            Case([0.1, 0.5, 0.8, 1e-300, 1 - 1e-15], [0, 1], alpha=2.5, beta=1.5),
            Case([0.3], [0, 1], alpha=1, beta=1),
            Case([1e-100, 0.4], alpha=1e-8, beta=1e-6),
            Case([1e-14, 3e-12, 1e-3], alpha=2, beta=1e12),
            Case([0.1, 0.2499, 0.25003], [0, 1], alpha=1e9, beta=3e9),
        ],
        lambda alpha, beta: stats.beta(alpha, beta),
    ),
    Row(
        "Beta-sigma",
        d.Beta.dist,
        lambda x, mu, sigma: beta_logp(x, *beta_from_sigma(mu, sigma)),
        None,
        [Case([0.1, 0.5, 0.8], mu=0.4, sigma=0.2)],
        lambda mu, sigma: stats.beta(*beta_from_sigma(mu, sigma)),
    ),
    Row(
        "Beta-nu",
        d.Beta.dist,
        lambda x, mu, nu: beta_logp(x, mu * nu, (1 - mu) * nu),
        None,
        [Case([0.1, 0.5, 0.8], mu=0.4, nu=7)],
        lambda mu, nu: stats.beta(mu * nu, (1 - mu) * nu),
    ),
    Row(
        "Kumaraswamy",
        d.Kumaraswamy.dist,
        lambda x, a, b: log(a * b) + xlog(a - 1, x) + xlog(b - 1, 1 - x**a),
        lambda x, a, b: exact.from_hazard(-b * mp.log1p(-(x**a))),
        [
            Case([0.1, 0.5, 0.8, 1e-300, 1 - 1e-15], [0, 1], a=2.5, b=1.5),
            Case([0.3], [0, 1], a=1, b=1),
            Case([1e-100, 0.4], a=1e-8, b=1e-6),
            Case([1e-7, 0.5], a=2, b=1e12),
            Case([0.5, 1 - 1e-9], a=1e9, b=2),
        ],
    ),
    Row(
        "LogitNormal",
        d.LogitNormal.dist,
        lambda x, mu, sigma: log_phi((log(x / (1 - x)) - mu) / sigma) - log(sigma * x * (1 - x)),
        lambda x, mu, sigma: exact.normal_tails((log(x / (1 - x)) - mu) / sigma),
        [Case([0.1, 0.5, 0.8, 1e-300, 1 - 1e-15], mu=0.5, sigma=0.8), Case([0.3], mu=50, sigma=1)],
    ),
    Row(
        "Triangular",
        d.Triangular.dist,
        lambda x, lower, upper, c: log(2 * triangular_height(x, lower, upper, c) / (upper - lower)),
        triangular_tails,
        [
            Case([-0.5, 0.2, 2.5], [-1, 0.5, 3], lower=-1, upper=3, c=0.5),
            Case([1e-200, 1e-11, 1 - 1e-15], lower=0, upper=1, c=1e-12),
            Case([], [0, 0.5, 1], lower=0, upper=1, c=0),
            Case([], [0, 0.5, 1], lower=0, upper=1, c=1),
        ],
        lambda lower, upper, c: stats.triang((c - lower) / (upper - lower), lower, upper - lower),
    ),
    truncated(
        "TruncatedNormal",
        [
            Case([-0.5, 1, 2.5], [-1, 3], mu=0.5, sigma=2, lower=-1, upper=3),
            Case([45.02, 45 + 1e-9, 49], mu=0, sigma=1, lower=45, upper=50),
            Case([-45.02], mu=0, sigma=1, lower=-50, upper=-45),
            Case([1e-6, 0.5], mu=-1e6, sigma=1, lower=0, upper=1),
            Case([0.3], mu=0.5, sigma=1e9, lower=0, upper=1),
            Case([3e-6], mu=-3, sigma=1, lower=0, upper=2e-5),
            Case([-50, 0, 1, 9], mu=0, sigma=1, lower=-60, upper=70),
            Case([1], mu=0, sigma=1, lower=0, upper=2),
            Case([], [-3, 2], mu=0, sigma=1, lower=-math.inf, upper=math.inf),
            Case([], [41], mu=0, sigma=1, lower=40, upper=math.inf),
        ],
    ),
    truncated(
        "TruncatedNormal-lower",
        [Case([0.2, 1, 4, 90], mu=0.5, sigma=2, lower=0), Case([1e-12, 1e-5, 3], mu=-1e5, sigma=1, lower=0)],
    ),
    truncated(
        "TruncatedNormal-upper",
        [Case([-3, -1, 0.5, -90], mu=0.5, sigma=2, upper=1), Case([-45.1], mu=0, sigma=1, upper=-45)],
    ),
    Row(
        "VonMises",
        d.VonMises.dist,
        lambda x, mu, kappa: kappa * mp.cos(x - mu) - log(2 * pi * mp.besseli(0, kappa)),
        von_mises_tails,
        [
            Case([-2, 0, 1], [-math.pi, math.pi], mu=0, kappa=2),
            Case([-3.14159, -2, 3], mu=8.5, kappa=25),
            Case([1], mu=-2, kappa=1e-3),
            Case([0.9, 1.0002], mu=1, kappa=1e7),
        ],
        lambda mu, kappa: stats.vonmises(kappa, mu),
        digits=36,
    ),
]
