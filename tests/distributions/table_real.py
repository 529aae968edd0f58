"""The continuous families on the whole line."""

import mpmath as mp
from mpmath import exp, log, loggamma, ncdf, pi, sqrt
from scipy import stats

from ppl_logp import distributions as d
from tests.distributions import exact
from tests.distributions.exact import log_phi
from tests.distributions.rows import Case, Row


def located(name, build, logp, tails, cases, scipy, names=("mu", "sigma"), **options):
    """A row for a location-scale family, from its formulas in z and its other parameters."""

    def standardised(function, x, parameters):
        rest = {key: value for key, value in parameters.items() if key not in names}
        return function((x - parameters[names[0]]) / parameters[names[1]], **rest)

    return Row(
        name,
        build,
        lambda x, **p: standardised(logp, x, p) - log(p[names[1]]),
        lambda x, **p: standardised(tails, x, p),
        cases,
        scipy,
        **options,
    )


def t_logp(z, nu):
    return loggamma((nu + 1) / 2) - loggamma(nu / 2) - log(nu * pi) / 2 - (nu + 1) / 2 * mp.log1p(z * z / nu)


def t_within(z, nu):
    """P(|T| <= |z|) and P(|T| > |z|)."""
    return exact.beta_tails(mp.mpf(0.5), nu / 2, z * z / (nu + z * z), nu / (nu + z * z))


def t_tails(z, nu):
    tail = t_within(z, nu)[1] / 2
    return (tail, 1 - tail) if z < 0 else (1 - tail, tail)


def skew_t_shares(z, a, b):
    root = sqrt(a + b + z * z)
    small = (a + b) / (2 * root * (root + abs(z)))
    return (small, 1 - small) if z < 0 else (1 - small, small)


def skew_t_logp(z, a, b):
    p, q = skew_t_shares(z, a, b)
    powers = (a + 0.5) * log(2 * p) + (b + 0.5) * log(2 * q)
    return powers - (a + b - 1) * log(2) - exact.log_beta(a, b) - log(a + b) / 2


def skew_normal_tails(z, alpha):
    """From Owen's integral over the angle, which shares nothing with an integral of the density."""
    if alpha < 0:
        return skew_normal_tails(-z, -alpha)[::-1]
    scale = min(1 / abs(z), 1 / (z * z * alpha + 1e-9), 1) if z else 1
    cuts = [alpha, *(alpha + scale * 3**k for k in range(80))]
    wedge = exact.integral(lambda t: -z * z * (1 + t * t) / 2 - log(pi * (1 + t * t)), cuts)
    return (wedge, 1 - wedge) if z < 0 else (wedge + mp.erf(z / sqrt(2)), 2 * ncdf(-z) - wedge)


def ex_gaussian_logp(x, mu, sigma, nu):
    return (mu - x) / nu + (sigma / nu) ** 2 / 2 + log(ncdf((x - mu) / sigma - sigma / nu) / nu)


def ex_gaussian_tails(x, mu, sigma, nu):
    overshoot = nu * exp(ex_gaussian_logp(x, mu, sigma, nu))
    return ncdf((x - mu) / sigma) - overshoot, ncdf((mu - x) / sigma) + overshoot


def lopsided_logp(x, kappa, mu, b):
    return log(b / (kappa + 1 / kappa)) - b * (kappa * (x - mu) if x > mu else (mu - x) / kappa)


def lopsided_tails(x, kappa, mu, b):
    tail = exp(lopsided_logp(x, kappa, mu, b)) / b * (1 / kappa if x > mu else kappa)
    return (1 - tail, tail) if x > mu else (tail, 1 - tail)


ROWS = [
    located(
        "Normal",
        d.Normal.dist,
        log_phi,
        exact.normal_tails,
        [
            Case([-1, 0.5, 3], mu=0.5, sigma=2),
            Case([-1e8, -45, -9, 0, 30, 1e5], mu=0, sigma=1),
            Case([2e-150], mu=0, sigma=1e-150),
            Case([1e200], mu=-1e200, sigma=1e199),
        ],
        lambda mu, sigma: stats.norm(mu, sigma),
    ),
    Row(
        "Normal-tau",
        d.Normal.dist,
        lambda x, mu, tau: log_phi((x - mu) * sqrt(tau)) + log(tau) / 2,
        lambda x, mu, tau: exact.normal_tails((x - mu) * sqrt(tau)),
        [Case([-1, 0.5, 3], mu=0.4, tau=3), Case([1e-50], mu=0, tau=1e100)],
        lambda mu, tau: stats.norm(mu, tau**-0.5),
    ),
    located(
        "StudentT",
        d.StudentT.dist,
        t_logp,
        t_tails,
        [
            Case([-3, 0.5, 2], nu=4, mu=0.5, sigma=2),
            Case([-1e200, -2e9, -1e-9, 1e-5, 1e30], nu=4, mu=0, sigma=1),
            Case([-50, -1, 8], nu=1e15, mu=0, sigma=1),
            Case([-300, 2], nu=1e5, mu=0, sigma=1),
            Case([-1e10, 0.1], nu=1e-5, mu=0, sigma=1),
        ],
        lambda nu, mu, sigma: stats.t(nu, mu, sigma),
    ),
    Row(
        "StudentT-lam",
        d.StudentT.dist,
        lambda x, nu, mu, lam: t_logp((x - mu) * sqrt(lam), nu) + log(lam) / 2,
        None,
        [Case([-3, 0.5, 2], nu=2.5, mu=1, lam=3)],
        lambda nu, mu, lam: stats.t(nu, mu, lam**-0.5),
    ),
    located(
        "Cauchy",
        d.Cauchy.dist,
        lambda z: -log(pi * (1 + z * z)),
        lambda z: (mp.atan2(1, -z) / pi, mp.atan2(1, z) / pi),
        [Case([-3, 1, 2.5], alpha=1, beta=2), Case([-1e250, -3e17, 1e-9, 1e12, 1e200], alpha=0, beta=1)],
        lambda alpha, beta: stats.cauchy(alpha, beta),
        names=("alpha", "beta"),
    ),
    located(
        "Laplace",
        d.Laplace.dist,
        lambda z: -abs(z) - log(2),
        lambda z: lopsided_tails(z, 1, 0, 1),
        [Case([-3, 0.5, 2], [1], mu=1, b=2), Case([-1e10, -800, 1e-12, 50, 900], mu=0, b=1)],
        lambda mu, b: stats.laplace(mu, b),
        names=("mu", "b"),
    ),
    Row(
        "AsymmetricLaplace",
        d.AsymmetricLaplace.dist,
        lopsided_logp,
        lopsided_tails,
        [
            Case([-3, 0.5, 2, -2000, 900], [1], kappa=1.5, mu=1, b=0.8),
            Case([-1e-7, 1e-6, 1e9], kappa=1e-8, mu=0, b=1),
            Case([-1e9, -1, 1e-7], kappa=1e8, mu=0, b=1),
        ],
        lambda kappa, mu, b: stats.laplace_asymmetric(kappa, mu, 1 / b),
    ),
    Row(
        "AsymmetricLaplace-q",
        d.AsymmetricLaplace.dist,
        lambda x, q, mu, b: lopsided_logp(x, sqrt(q / (1 - q)), mu, b),
        None,
        [Case([-3, 0.5, 2], [1], q=0.2, mu=1, b=2)],
        lambda q, mu, b: stats.laplace_asymmetric((q / (1 - q)) ** 0.5, mu, 1 / b),
    ),
    located(
        "Logistic",
        d.Logistic.dist,
        lambda z: -z - 2 * log(1 + exp(-z)),
        lambda z: (exact.sigmoid(z), exact.sigmoid(-z)),
        [Case([-3, 1, 2], mu=1, s=2), Case([-1e10, -800, 1e-3, 40, 900], mu=0, s=1)],
        lambda mu, s: stats.logistic(mu, s),
        names=("mu", "s"),
    ),
    located(
        "Gumbel",
        d.Gumbel.dist,
        lambda z: -z - exp(-z),
        lambda z: exact.from_hazard(exp(-z))[::-1],
        [Case([-3, 0.5, 2], mu=1, beta=2), Case([-30, -5, 39, 41, 900, 1e10], mu=0, beta=1)],
        lambda mu, beta: stats.gumbel_r(mu, beta),
        names=("mu", "beta"),
    ),
    located(
        "Moyal",
        d.Moyal.dist,
        lambda z: -(z + exp(-z) + log(2 * pi)) / 2,
        lambda z: (mp.erfc(exp(-z / 2) / sqrt(2)), mp.erf(exp(-z / 2) / sqrt(2))),
        [Case([-3, 0.5, 2], mu=1, sigma=2), Case([-30, -5, 79, 81, 1900, 1e10], mu=0, sigma=1)],
        lambda mu, sigma: stats.moyal(mu, sigma),
    ),
    located(
        "SkewNormal",
        d.SkewNormal.dist,
        lambda z, alpha: log_phi(z) + log(2 * ncdf(alpha * z)),
        skew_normal_tails,
        [
            Case([-1, 0.7, 3], alpha=2, mu=0.5, sigma=2),
            Case([-40, 0.01, 30], alpha=-3, mu=0, sigma=1),
            Case([-1, -1e-6, 2e-6, 7], alpha=1e6, mu=0, sigma=1),
            Case([-9, 1], alpha=0, mu=0, sigma=1),
        ],
        lambda alpha, mu, sigma: stats.skewnorm(alpha, mu, sigma),
        digits=32,
    ),
    located(
        "SkewStudentT",
        d.SkewStudentT.dist,
        skew_t_logp,
        lambda z, a, b: exact.beta_tails(a, b, *skew_t_shares(z, a, b)),
        [
            Case([-3, 0.5, 2], a=2, b=3.5, mu=0.5, sigma=2),
            Case([-1e160, -1e9, 1e30], a=0.3, b=4, mu=0, sigma=1),
            Case([-45, 6], a=1e9, b=1e9, mu=0, sigma=1),
            Case([1e7, 5e7, 1e12], a=1e8, b=1.5, mu=0, sigma=1),
        ],
        lambda a, b, mu, sigma: stats.jf_skew_t(a, b, mu, sigma),
    ),
    Row(
        "ExGaussian",
        d.ExGaussian.dist,
        ex_gaussian_logp,
        ex_gaussian_tails,
        [
            Case([-1, 0.5, 1.5, 4], mu=0.5, sigma=1, nu=1.5),
            Case([-1e6, -45, 60, 1e8], mu=0, sigma=1, nu=2),
            Case([-30, 0.3, 20], mu=0, sigma=1, nu=1e-9),
            Case([-20, -1, 0, 3, 1e3, 1e9], mu=0, sigma=1, nu=1e8),
            Case([-3, 0.5], mu=0, sigma=1, nu=5e4),
        ],
        lambda mu, sigma, nu: stats.exponnorm(nu / sigma, mu, sigma),
    ),
]
