"""The continuous families on a half-line."""

import mpmath as mp
from mpmath import exp, log, loggamma, ncdf, pi, sqrt
from scipy import stats

from ppl_logp import distributions as d
from tests.distributions import exact
from tests.distributions.exact import log_phi, xlog
from tests.distributions.rows import Case, Row
from tests.distributions.table_real import t_logp, t_within


def gamma_logp(x, alpha, beta):
    return alpha * log(beta) - loggamma(alpha) + xlog(alpha - 1, x) - beta * x


def inverse_gamma_logp(x, alpha, beta):
    return gamma_logp(1 / x, alpha, beta) - 2 * log(x)


def wald_logp(x, mu, lam):
    return log(lam / (2 * pi * x**3)) / 2 - lam * (x - mu) ** 2 / (2 * mu**2 * x)


def wald_tails(x, mu, lam):
    z, reflected = sqrt(lam / x) * (x / mu - 1), exp(2 * lam / mu) * ncdf(-sqrt(lam / x) * (x / mu + 1))
    return ncdf(z) + reflected, ncdf(-z) - reflected


def rice_logp(x, nu, sigma):
    return log(x / sigma**2 * mp.besseli(0, x * nu / sigma**2)) - (x * x + nu * nu) / (2 * sigma**2)


def rice_tails(x, nu, sigma):
    """The square is a gamma variable whose shape is 1 plus a Poisson count; so two counts are compared."""
    y, mean = (x / sigma) ** 2 / 2, (nu / sigma) ** 2 / 2
    below = above = count_cdf = y_cdf = mp.mpf(0)
    count_mass, y_mass = exp(-mean), exp(-y)
    for k in range(1, int(1.5 * max(y, mean)) + 300):
        below += y_mass * count_cdf
        count_cdf, y_cdf = count_cdf + count_mass, y_cdf + y_mass
        above += count_mass * y_cdf
        count_mass, y_mass = count_mass * mean / k, y_mass * y / k
    return below, above


def polya_gamma_series(x, h, z, term):
    """The density is an alternating sum of first-passage densities, to the levels n + h / 2."""
    total, weight, n = 0, (2 * mp.cosh(z / 2)) ** h, 0
    while abs(last := weight * term(n + h / 2)) > mp.eps * abs(total):
        total, weight, n = total + last, -weight * (n + h) / (n + 1), n + 1
    return total


def polya_gamma_logp(x, h, z):
    series = polya_gamma_series(x, h, z, lambda a: a * exp(-a * a / (2 * x)))
    return log(series / sqrt(2 * pi * x**3)) - z * z * x / 2


def polya_gamma_tails(x, h, z):
    below = polya_gamma_series(
        x, h, z, lambda a: sum(exp(-a * s) * ncdf((s * x - a) / sqrt(x)) for s in (z, -z))
    )
    return below, 1 - below


ROWS = [
    Row(
        "PolyaGamma",
        d.PolyaGamma.dist,
        polya_gamma_logp,
        polya_gamma_tails,
        [
            Case([0.1, 0.5, 2], h=2.5, z=1.5),
            Case([1e-100, 1e-9, 0.25, 8], h=1, z=0),
            Case([1e-9, 0.3], h=1e-4, z=-2),
            Case([0.03, 0.0375], h=60, z=800),
        ],
    ),
    Row(
        "HalfNormal",
        d.HalfNormal.dist,
        lambda x, sigma: log_phi(x / sigma) + log(2 / sigma),
        lambda x, sigma: (mp.erf(x / sigma / sqrt(2)), mp.erfc(x / sigma / sqrt(2))),
        [Case([0.2, 1, 5], [0], sigma=2), Case([1e-200, 1e-9, 9, 45, 1e8], sigma=1)],
        lambda sigma: stats.halfnorm(0, sigma),
    ),
    Row(
        "HalfStudentT",
        d.HalfStudentT.dist,
        lambda x, nu, sigma: t_logp(x / sigma, nu) + log(2 / sigma),
        lambda x, nu, sigma: t_within(x / sigma, nu),
        [
            Case([0.2, 1, 5], [0], nu=3, sigma=2),
            Case([1e-200, 1e200], nu=2, sigma=1),
            Case([50], nu=1e14, sigma=1),
        ],
    ),
    Row(
        "HalfCauchy",
        d.HalfCauchy.dist,
        lambda x, beta: log(2 / (pi * beta * (1 + (x / beta) ** 2))),
        lambda x, beta: (2 / pi * mp.atan(x / beta), 2 / pi * mp.atan(beta / x)),
        [Case([0.2, 2, 5], [0], beta=2), Case([1e-200, 1e-9, 1e17, 1e200], beta=1)],
        lambda beta: stats.halfcauchy(0, beta),
    ),
    Row(
        "LogNormal",
        d.LogNormal.dist,
        lambda x, mu, sigma: log_phi((log(x) - mu) / sigma) - log(sigma * x),
        lambda x, mu, sigma: exact.normal_tails((log(x) - mu) / sigma),
        [
            Case([0.2, 1, 5], mu=0.5, sigma=0.8),
            Case([1e-300, 1e300], mu=0, sigma=1),
            Case([3], mu=900, sigma=50),
        ],
        lambda mu, sigma: stats.lognorm(sigma, 0, float(exp(mu))),
    ),
    Row(
        "Exponential",
        d.Exponential.dist,
        lambda x, lam: log(lam) - lam * x,
        lambda x, lam: exact.from_hazard(lam * x),
        [Case([0.2, 1, 5], [0], lam=2), Case([1e-300, 40, 1e10], lam=1), Case([1e-200, 1], lam=1e-200)],
        lambda lam: stats.expon(0, 1 / lam),
    ),
    Row(
        "Exponential-scale",
        d.Exponential.dist,
        lambda x, scale: -log(scale) - x / scale,
        None,
        [Case([0.2, 1, 5], scale=3)],
        lambda scale: stats.expon(0, scale),
    ),
    Row(
        "Gamma",
        d.Gamma.dist,
        gamma_logp,
        lambda x, alpha, beta: exact.gamma_tails(alpha, beta * x),
        [
            Case([0.2, 1, 5], [0], alpha=2.5, beta=2),
            Case([1e-300, 61, 900, 1e12], alpha=3, beta=1),
            Case([0.5], [0], alpha=1, beta=3),
            Case([1e-200, 0.1, 30], alpha=1e-9, beta=1),
            Case([1e-20, 0.9, 1.01, 3], [0], alpha=5e3, beta=5e3),
            Case([0.999, 1.00003], alpha=1e10, beta=1e10),
        ],
        lambda alpha, beta: stats.gamma(alpha, 0, 1 / beta),
    ),
    Row(
        "Gamma-mu",
        d.Gamma.dist,
        lambda x, mu, sigma: gamma_logp(x, (mu / sigma) ** 2, mu / sigma**2),
        None,
        [Case([0.2, 1, 5], mu=2, sigma=1.5), Case([100.002], mu=100, sigma=1e-3)],
        lambda mu, sigma: stats.gamma((mu / sigma) ** 2, 0, sigma**2 / mu),
    ),
    Row(
        "ChiSquared",
        d.ChiSquared.dist,
        lambda x, nu: gamma_logp(x, nu / 2, 0.5),
        lambda x, nu: exact.gamma_tails(nu / 2, x / 2),
        [Case([0.2, 1, 5], nu=3), Case([1e-100, 2000], nu=1), Case([1.001e8], nu=1e8)],
        lambda nu: stats.chi2(nu),
    ),
    Row(
        "InverseGamma",
        d.InverseGamma.dist,
        inverse_gamma_logp,
        lambda x, alpha, beta: exact.gamma_tails(alpha, beta / x)[::-1],
        [
            Case([0.2, 1, 5, 1e-12, 1e200], alpha=2.5, beta=2),
            Case([1e-5, 1e100], alpha=1e-3, beta=1e-3),
            Case([0.999, 1.0003], alpha=1e9, beta=1e9),
        ],
        lambda alpha, beta: stats.invgamma(alpha, 0, beta),
    ),
    Row(
        "InverseGamma-mu",
        d.InverseGamma.dist,
        lambda x, mu, sigma: inverse_gamma_logp(x, 2 + (mu / sigma) ** 2, mu + mu**3 / sigma**2),
        None,
        [Case([0.2, 1, 5], mu=2, sigma=1.5)],
        lambda mu, sigma: stats.invgamma(2 + (mu / sigma) ** 2, 0, mu + mu**3 / sigma**2),
    ),
    Row(
        "Weibull",
        d.Weibull.dist,
        lambda x, alpha, beta: log(alpha / beta) + xlog(alpha - 1, x / beta) - (x / beta) ** alpha,
        lambda x, alpha, beta: exact.from_hazard((x / beta) ** alpha),
        [
            Case([0.2, 1, 5, 1e-250, 1e9], [0], alpha=1.5, beta=2),
            Case([0.5], [0], alpha=1, beta=3),
            Case([1e-200, 1e200], alpha=1e-4, beta=1),
            Case([1, 2.9999, 3.001], alpha=1e4, beta=3),
        ],
        lambda alpha, beta: stats.weibull_min(alpha, 0, beta),
    ),
    Row(
        "Pareto",
        d.Pareto.dist,
        lambda x, alpha, m: log(alpha / x) - alpha * log(x / m),
        lambda x, alpha, m: exact.from_hazard(alpha * log(x / m)),
        [
            Case([2.2, 3, 9, 2 + 1e-12, 1e300], [2], alpha=2.5, m=2),
            Case([3 + 1e-9, 7], alpha=1e9, m=3),
            Case([1e200], alpha=1e-9, m=1e-200),
        ],
        lambda alpha, m: stats.pareto(alpha, 0, m),
    ),
    Row(
        "Wald",
        d.Wald.dist,
        lambda x, mu, lam, alpha: wald_logp(x - alpha, mu, lam),
        lambda x, mu, lam, alpha: wald_tails(x - alpha, mu, lam),
        [
            Case([0.7, 2, 5], mu=1.5, lam=2, alpha=0.5),
            Case([1e-12, 1e-3, 200, 1e6, 1e18], mu=1, lam=1, alpha=0),
            Case([0.99, 1.00001, 2], mu=1, lam=1e10, alpha=0),
            Case([1e-13, 0.5, 1e6, 1e14], mu=1, lam=1e-12, alpha=0),
        ],
        lambda mu, lam, alpha: stats.invgauss(mu / lam, alpha, lam),
    ),
    Row(
        "Wald-mu-phi",
        d.Wald.dist,
        lambda x, mu, phi: wald_logp(x, mu, mu * phi),
        None,
        [Case([0.2, 1, 5], mu=1.5, phi=2)],
        lambda mu, phi: stats.invgauss(1 / phi, 0, mu * phi),
    ),
    Row(
        "Wald-lam-phi",
        d.Wald.dist,
        lambda x, lam, phi: wald_logp(x, lam / phi, lam),
        None,
        [Case([0.2, 1, 5], lam=1.5, phi=2)],
        lambda lam, phi: stats.invgauss(1 / phi, 0, lam),
    ),
    Row(
        "Rice",
        d.Rice.dist,
        rice_logp,
        rice_tails,
        [
            Case([0.2, 2, 2.6, 5, 1e-100, 50], nu=2, sigma=1.5),
            Case([0.5, 1.1, 30], nu=0, sigma=1),
            Case([0.01, 12, 29.9, 30.1, 45], nu=30, sigma=1),
        ],
        lambda nu, sigma: stats.rice(nu / sigma, 0, sigma),
        digits=60,
    ),
    Row(
        "Rice-b",
        d.Rice.dist,
        lambda x, b, sigma: rice_logp(x, b * sigma, sigma),
        None,
        [Case([0.2, 1, 5], b=2, sigma=1.5), Case([1, 1e6 + 2, 1e9], b=1e6, sigma=1)],
        lambda b, sigma: stats.rice(b, 0, sigma),
    ),
]
