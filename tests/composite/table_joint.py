"""The multivariate families and time series. A case's parameters have no batch axes."""

from functools import partial

import mpmath as mp
import numpy as np
import pytensor.tensor as pt
from mpmath import log, loggamma
from scipy import sparse, stats

from ppl_logp import distributions as d
from tests.composite.table_univariate import GAMMA, NORMAL, shares
from tests.distributions.exact import log_beta, xlog
from tests.distributions.rows import Case, Row

normal = NORMAL[0]

COV = [[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]]
NEARLY_SINGULAR = [[1, 0.999, 0], [0.999, 1, 0], [0, 0, 1e-12]]
CHOL = [[1.5, 0, 0], [0.4, 0.8, 0], [-0.2, 0.3, 0.6]]
VECTORS = [[0.3, -1, 2], [40, -900, 1e3]]
SERIES = [[0.3, -1, 2, 0.7, 0.1, -0.4], [1e3, -1e3, 0, 0, 5, 1e-9]]
RING = np.array([[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 0]])
WEIGHTED = RING * np.add.outer(np.arange(4), np.arange(4)) + np.diag([0, 1.5, 0, 0])
PAIR = [[1, 0.4], [0.4, 3]]
WIDE = np.exp(-0.5 * np.subtract.outer(np.arange(9), np.arange(9)) ** 2 / 3) + 0.1 * np.eye(9)


def joint(name, build, logp, cases, **options):
    return Row(name, build, logp, None, cases, digits=60, **options)


# Rows take matrices through these, so that every entry can move by itself.
def symmetric(matrix):
    matrix = pt.as_tensor(np.asarray(matrix, float) if isinstance(matrix, list) else matrix)
    return (matrix + matrix.mT) / 2


def lower(matrix):
    return pt.tril(pt.as_tensor(np.asarray(matrix, float) if isinstance(matrix, list) else matrix))


def exact_symmetric(matrix):
    return (mp.matrix(matrix) + mp.matrix(matrix).T) / 2


def exact_product(chol):
    factor = mp.matrix([[x * (j <= i) for j, x in enumerate(row)] for i, row in enumerate(chol)])
    return factor * factor.T


def distance(x, mu, cov):
    residual = mp.matrix(x) - mp.matrix(mu)
    return (residual.T * mp.lu_solve(cov, residual))[0]


def mv_normal(x, mu, cov):
    return -(distance(x, mu, cov) + log(mp.det(cov)) + len(x) * log(2 * mp.pi)) / 2


def mv_student(x, nu, mu, cov):
    half = (nu + len(x)) / 2
    scale = len(x) * log(nu * mp.pi) + log(mp.det(cov))
    return loggamma(half) - loggamma(nu / 2) - scale / 2 - half * log(1 + distance(x, mu, cov) / nu)


def matrix_normal(x, mu, rows, columns):
    product = mp.matrix(np.kron(np.array(rows.tolist()), np.array(columns.tolist())).tolist())
    return mv_normal(sum(x, []), sum(mu, []), product)


def dirichlet(x, a):
    return loggamma(sum(a)) + sum(xlog(k - 1, p / sum(x)) - loggamma(k) for p, k in zip(x, a, strict=True))


def multinomial(x, n, p):
    return loggamma(n + 1) + sum(xlog(k, w / sum(p)) - loggamma(k + 1) for k, w in zip(x, p, strict=True))


def dirichlet_multinomial(x, n, a):
    parts = (loggamma(k + w) - loggamma(w) - loggamma(k + 1) for k, w in zip(x, a, strict=True))
    return loggamma(n + 1) + loggamma(sum(a)) - loggamma(n + sum(a)) + sum(parts)


def lkj(corr, eta):
    """The density of a correlation matrix, with the constant of Lewandowski, Kurowicka and Joe."""
    n, total = corr.rows, 0
    for k in range(1, n):
        shape = eta + mp.mpf(n - k - 1) / 2
        total += (n - k) * ((2 * eta - 2 + n - k) * log(2) + log_beta(shape, shape))
    return (eta - 1) * log(mp.det(corr)) - total


def split_covariance(chol):
    cov = exact_product(chol)
    stds = [mp.sqrt(cov[i, i]) for i in range(cov.rows)]
    scaling = mp.diag([1 / s for s in stds])
    return scaling * cov * scaling, stds


def lkj_factor(x, eta):
    corr, lengths = split_covariance(x)
    return lkj(corr, eta) + sum((len(x) - 1 - i) * log(x[i][i] / lengths[i]) for i in range(len(x)))


def lkj_covariance(x, eta, rate):
    """By way of the covariance matrix: from (corr, stds) to it, and from it to its factor."""
    chol = [[x[0], 0, 0], [x[1], x[2], 0], x[3:]]
    corr, stds = split_covariance(chol)
    jacobian = sum((3 - i) * log(chol[i][i]) - 3 * log(stds[i]) for i in range(3))
    return lkj(corr, eta) + sum(GAMMA[0](s, 3, rate) for s in stds) + jacobian


def zero_sum(x, sigma):
    free = int(np.prod([n - 1 for n in np.shape(x)]))
    return -sum(v**2 for v in np.ravel(x)) / (2 * sigma**2) + free * normal(0, 0, sigma)


def icar(x, sigma):
    roughness = sum((x[i] - x[j]) ** 2 for i, j in zip(*np.nonzero(RING), strict=True)) / 2
    return -roughness / (2 * sigma**2) - 3 * log(sigma) + normal(sum(x), 0, 4 * mp.mpf(0.1))


def autoregression(x, rho, sigma, start, constant):
    intercept, weights = (rho[0], rho[1:]) if constant else (0, rho)
    order = len(weights)
    means = (intercept + mp.fdot(weights, x[t - order : t][::-1]) for t in range(order, len(x)))
    return start(x[:order]) + sum(normal(v, mean, sigma) for v, mean in zip(x[order:], means, strict=True))


def garch(x, omega, alpha_1, beta_1, initial_vol):
    total, variance = 0, initial_vol**2
    for value in x:
        total += normal(value, 0, mp.sqrt(variance))
        variance = omega + alpha_1 * value**2 + beta_1 * variance
    return total


def car(x, mu, alpha, tau, W):
    precision = tau * (mp.diag(W.sum(axis=0).tolist()) - alpha * mp.matrix(W.tolist()))
    return mv_normal(x, mu, precision**-1)


def kronecker_normal(x, mu, first, second, sigma=0):
    product = np.kron(np.array(first.tolist()), np.array(second.tolist()))
    return mv_normal(x, mu, mp.matrix(product.tolist()) + sigma**2 * mp.eye(len(x)))


def stick_breaking(x, alpha):
    """By way of the Beta(1, alpha) shares."""
    left = [sum(x[k:]) / sum(x) for k in range(len(x))]
    return sum(log(alpha / a) + (alpha - 1) * log(b / a) for a, b in zip(left, left[1:], strict=False))


def wishart(x, nu, V):
    x, n = mp.matrix(x), len(x)
    gammas = n * (n - 1) * log(mp.pi) / 4 + sum(loggamma((nu - k) / 2) for k in range(n))
    trace = sum((V**-1 * x)[k, k] for k in range(n))
    return ((nu - n - 1) * log(mp.det(x)) - trace - nu * log(2**n * mp.det(V))) / 2 - gammas


def ordered_multinomial(x, eta, cutpoints, n):
    below = [0, *(1 / (1 + mp.exp(eta - cut)) for cut in cutpoints), 1]
    return multinomial(x, n, [b - a for a, b in zip(below, below[1:], strict=False)])


def diffusion(x, dt, pull, sigma):
    steps = zip(x, x[1:], dt, strict=False)
    terms = (normal(b, a + h * pull * (1 - a), sigma * mp.sqrt(h * (2 + mp.sin(a)))) for a, b, h in steps)
    return normal(x[0], 0, 2) + sum(terms)


def pulled(dt, pull, sigma):
    def equation(x, pull, sigma):
        return pull * (1 - x), sigma * pt.sqrt(2 + pt.sin(x))

    return d.EulerMaruyama.dist(dt, equation, (pull, sigma), init_dist=d.Normal.dist(0, 2), steps=5)


def last_axis(x):
    return pt.as_tensor(x).astype("float64")[..., None]


ROWS = [
    joint(
        "MvNormal cov",
        lambda mu, cov: d.MvNormal.dist(mu, symmetric(cov)),
        lambda x, mu, cov: mv_normal(x, mu, exact_symmetric(cov)),
        [Case(VECTORS, mu=[1, 0, -1], cov=COV), Case(VECTORS, mu=[0, 0, 0], cov=NEARLY_SINGULAR)],
        scipy=lambda mu, cov: stats.multivariate_normal(mu, cov),
    ),
    joint(
        "MvNormal tau",
        lambda mu, tau: d.MvNormal.dist(mu, tau=symmetric(tau)),
        lambda x, mu, tau: mv_normal(x, mu, exact_symmetric(tau) ** -1),
        [Case(VECTORS, mu=[1, 0, -1], tau=COV)],
    ),
    joint(
        "MvNormal upper chol",
        lambda mu, chol: d.MvNormal.dist(mu, chol=lower(chol).mT, lower=False),
        lambda x, mu, chol: mv_normal(x, mu, exact_product(chol)),
        [Case(VECTORS, mu=[1, 0, -1], chol=CHOL)],
    ),
    joint(
        "MvNormal wide",
        lambda mu, scale: d.MvNormal.dist(last_axis(mu), last_axis(last_axis(scale)) * WIDE),
        lambda x, mu, scale: mv_normal(x, [mu] * 9, scale * mp.matrix(WIDE.tolist())),
        [Case([np.sin(np.arange(9)).tolist()], mu=1, scale=2)],
    ),
    joint(
        "MvStudentT scale",
        lambda nu, mu, scale: d.MvStudentT.dist(nu, mu=mu, scale=symmetric(scale)),
        lambda x, nu, mu, scale: mv_student(x, nu, mu, exact_symmetric(scale)),
        [Case(VECTORS, nu=nu, mu=[1, 0, -1], scale=COV) for nu in (7, 1e-3, 1e14)],
        scipy=lambda nu, mu, scale: stats.multivariate_t(mu, scale, nu),
    ),
    joint(
        "MatrixNormal",
        lambda mu, rowcov, colchol: d.MatrixNormal.dist(mu, rowcov=symmetric(rowcov), colchol=lower(colchol)),
        lambda x, mu, rowcov, colchol: matrix_normal(x, mu, exact_symmetric(rowcov), exact_product(colchol)),
        [Case([VECTORS], mu=[[1, 0, -1], [2, 0.5, 0]], rowcov=[[2, 0.5], [0.5, 1]], colchol=CHOL)],
        scipy=lambda mu, rowcov, colchol: stats.matrix_normal(
            mu, rowcov, np.dot(colchol, np.transpose(colchol))
        ),
    ),
    joint(
        "Dirichlet",
        d.Dirichlet.dist,
        dirichlet,
        [
            Case([[0.25, 0.125, 0.625], [1e-200, 0.5, 0.5]], [[0.5, 0, 0.5]], a=[2, 1, 5]),
            Case([[0.25, 0.125, 0.625]], a=[1e-8, 1e-3, 0.1]),
            Case([[0.25 + 2.0**-20, 0.25 - 2.0**-20, 0.5]], a=[1e11, 1e11, 2e11]),
        ],
        scipy=lambda a: stats.dirichlet(a),
    ),
    joint(
        "Multinomial",
        lambda n, p: d.Multinomial.dist(n, shares(p)),
        multinomial,
        [
            Case([[1, 2, 3], [0, 0, 6]], n=6, p=[1, 2, 5]),
            Case([[2, 0, 4]], [[2, 1, 3]], n=6, p=[1, 0, 3]),
            Case([[2.5e9 + 7e4, 2.5e9 - 7e4, 5e9], [0, 1, 1e10 - 1]], n=1e10, p=[1, 1, 2]),
        ],
        counts=["n"],
        scipy=lambda n, p: stats.multinomial(n, np.divide(p, sum(p))),
    ),
    joint(
        "DirichletMultinomial",
        d.DirichletMultinomial.dist,
        dirichlet_multinomial,
        [
            Case([[1, 2, 3], [0, 0, 6]], n=6, a=[1, 2, 5]),
            Case([[1, 2, 3]], n=6, a=[1e15, 2e15, 5e15]),
            Case([[1, 2, 3]], n=6, a=[1e-9, 1e-12, 1e-3]),
            Case([[3e9, 0, 7e9]], n=1e10, a=[1, 0.5, 5]),
        ],
        counts=["n"],
        scipy=lambda n, a: stats.dirichlet_multinomial(a, n),
    ),
    joint(
        "LKJCorr",
        lambda eta: d.LKJCorr.dist(3, eta),
        lkj_factor,
        [
            *(Case([[[1, 0, 0], [0.6, 0.8, 0], [-0.48, 0.64, 0.6]]], eta=eta) for eta in (2, 1, 1e-4)),
            Case([[[1, 0, 0], [1e-9, 1, 0], [0, -2e-9, 1]]], eta=1e18),
        ],
    ),
    joint(
        "LKJCholeskyCov",
        lambda eta, rate: d.LKJCholeskyCov.dist(eta, 3, d.Gamma.dist(3, last_axis(rate))),
        lkj_covariance,
        [Case([[1.5, 0.4, 0.8, -0.2, 0.3, 0.6], [1e-5, 30, 1e-4, 0, 0, 1e3]], eta=2, rate=2)],
    ),
    joint(
        "ZeroSumNormal",
        lambda sigma: d.ZeroSumNormal.dist(last_axis(sigma), support_shape=4),
        zero_sum,
        [Case([[1, -3, 0.5, 1.5], [1e9, -1e9, 0, 0]], sigma=2)],
    ),
    joint(
        "ZeroSumNormal on two axes",
        lambda sigma: d.ZeroSumNormal.dist(last_axis(last_axis(sigma)), 2, support_shape=(2, 3)),
        zero_sum,
        [Case([[[1, -3, 2], [-1, 3, -2]]], sigma=2)],
    ),
    joint("ICAR", lambda sigma: d.ICAR.dist(RING, sigma, 0.1), icar, [Case([[1, -2, 0.5, 0.6]], sigma=2)]),
    joint(
        "CAR",
        lambda mu, alpha, tau: d.CAR.dist(mu, RING, alpha, tau),
        partial(car, W=RING),
        [
            Case([[1, -2, 0.5, 0.6]], mu=[1, 0, -1, 0], alpha=0.6, tau=2),
            Case([[1e6, 1e6 + 1, 1e6, 1e6 - 2]], mu=[0, 0, 0, 0], alpha=1 - 1e-12, tau=2),
        ],
    ),
    joint(
        "CAR with weights",
        lambda mu, alpha, tau: d.CAR.dist(mu, sparse.csr_array(WEIGHTED), alpha, tau),
        partial(car, W=WEIGHTED),
        [Case([[1, -2, 0.5, 0.6]], mu=[1, 0, -1, 0], alpha=-0.6, tau=2)],
    ),
    joint(
        "KroneckerNormal",
        lambda mu, a, b, sigma: d.KroneckerNormal.dist(mu, [symmetric(a), symmetric(b)], sigma=sigma),
        lambda x, mu, a, b, sigma: kronecker_normal(x, mu, exact_symmetric(a), exact_symmetric(b), sigma),
        [
            Case(SERIES, mu=[1, 0, -1, 2, 0, 1], a=PAIR, b=COV, sigma=0.7),
            Case(SERIES[:1], mu=[1, 0, -1, 2, 0, 1], a=[[1, 1], [1, 1]], b=np.eye(3), sigma=0.1),
        ],
    ),
    joint(
        "KroneckerNormal of factors",
        lambda mu, a, b: d.KroneckerNormal.dist(mu, chols=[lower(a), lower(b)]),
        lambda x, mu, a, b: kronecker_normal(x, mu, exact_product(a), exact_product(b)),
        [Case(SERIES, mu=[1, 0, -1, 2, 0, 1], a=CHOL, b=PAIR)],
    ),
    joint(
        "StickBreakingWeights",
        lambda alpha: d.StickBreakingWeights.dist(alpha, 5),
        stick_breaking,
        [
            Case([[0.25, 0.125, 0.25, 0.0625, 0.0625, 0.25]], alpha=2.5),
            Case([[0.5, 0.5, 1e-30, 1e-20, 1e-300, 1e-200]], alpha=1e-3),
        ],
    ),
    joint(
        "Wishart",
        lambda nu, V: d.Wishart.dist(nu, symmetric(V)),
        lambda x, nu, V: wishart(x, nu, exact_symmetric(V)),
        [
            Case([[[9, 1, 0], [1, 3, -1], [0, -1, 4]], NEARLY_SINGULAR], nu=5.5, V=COV),
            Case([COV], nu=2 + 1e-9, V=COV),
            Case([(1e9 * np.array(COV) + 1e4 * np.eye(3)).tolist()], nu=1e9, V=COV),
        ],
    ),
    joint(
        "OrderedMultinomial",
        d.OrderedMultinomial.dist,
        ordered_multinomial,
        [
            Case([[1, 2, 3], [0, 6, 0]], eta=0.4, cutpoints=[-1, 0.5], n=6),
            Case([[1, 2, 3]], eta=60, cutpoints=[1, 1 + 1e-9], n=6),
            Case([[25 * 10**7, 5 * 10**8, 25 * 10**7]], eta=0, cutpoints=[-1.0986, 1.0987], n=10**9),
        ],
        counts=["n"],
    ),
    joint(
        "EulerMaruyama",
        partial(pulled, 0.125),
        partial(diffusion, dt=[0.125] * 5),
        [Case(SERIES, pull=2, sigma=0.7)],
    ),
    joint(
        "EulerMaruyama in uneven steps",
        pulled,
        diffusion,
        [Case(SERIES[:1], dt=[0.1, 0.3, 0.05, 0.2, 0.1], pull=2, sigma=0.7)],
    ),
    joint(
        "MvStudentTRandomWalk",
        lambda nu, mu, scale: d.MvStudentTRandomWalk.dist(
            nu=nu, mu=mu, scale=symmetric(scale), init_dist=d.MvNormal.dist(0, np.eye(3)), steps=1
        ),
        lambda x, nu, mu, scale: (
            mv_normal(x[0], [0] * 3, mp.eye(3))
            + mv_student(x[1], nu, mp.matrix(x[0]) + mp.matrix(mu), exact_symmetric(scale))
        ),
        [Case([VECTORS], nu=7, mu=[1, 0, -1], scale=COV)],
    ),
    joint(
        "GaussianRandomWalk",
        lambda mu, sigma, start: d.GaussianRandomWalk.dist(
            mu, sigma, init_dist=d.Normal.dist(start, 2), steps=5
        ),
        lambda x, mu, sigma, start: autoregression(x, [mu, 1], sigma, lambda v: normal(v[0], start, 2), True),
        [Case(SERIES, mu=0.5, sigma=2, start=1)],
    ),
    joint(
        "MvGaussianRandomWalk",
        lambda mu, cov: d.MvGaussianRandomWalk.dist(
            mu, cov=symmetric(cov), init_dist=d.MvNormal.dist(0, np.eye(3)), steps=1
        ),
        lambda x, mu, cov: (
            mv_normal(x[0], [0] * 3, mp.eye(3))
            + mv_normal(x[1], mp.matrix(x[0]) + mp.matrix(mu), exact_symmetric(cov))
        ),
        [Case([VECTORS], mu=[1, 0, -1], cov=COV)],
    ),
    joint(
        "AR",
        lambda rho, sigma, start: d.AR.dist(
            rho, sigma, init_dist=d.Normal.dist(last_axis(start), 2), steps=4, constant=True, ar_order=2
        ),
        lambda x, rho, sigma, start: autoregression(
            x, rho, sigma, lambda first: sum(normal(v, start, 2) for v in first), True
        ),
        [Case(SERIES, rho=[1, 0.6, -0.3], sigma=2, start=1)],
    ),
    joint(
        "AR from a vector",
        lambda rho, tau: d.AR.dist(rho, tau=tau, init_dist=d.MvNormal.dist(0, COV), steps=3, ar_order=3),
        lambda x, rho, tau: autoregression(
            x, rho, tau**-0.5, lambda first: mv_normal(first, [0] * 3, mp.matrix(COV)), False
        ),
        [Case(SERIES, rho=[0.6, -0.3, 0.1], tau=2)],
    ),
    joint(
        "GARCH11",
        lambda **parameters: d.GARCH11.dist(**parameters, steps=5),
        garch,
        [
            Case(SERIES, omega=1, alpha_1=0.2, beta_1=0.5, initial_vol=2),
            Case(SERIES, omega=1e-9, alpha_1=0, beta_1=0, initial_vol=1e-3),
        ],
    ),
    joint(
        "Mixture of MvNormals",
        lambda w, mu: d.Mixture.dist(shares(w), d.MvNormal.dist(mu, COV)),
        lambda x, w, mu: log(
            sum(w[k] / sum(w) * mp.exp(mv_normal(x, mu[k], mp.matrix(COV))) for k in (0, 1))
        ),
        [Case(VECTORS, w=[1, 3], mu=[[1, 0, -1], [0, 2, 0]])],
    ),
    joint(
        "Mixture of Dirichlets",
        lambda w, a, b: d.Mixture.dist(shares(w), [d.Dirichlet.dist(a), d.Dirichlet.dist(b)]),
        lambda x, w, a, b: log((w[0] * mp.exp(dirichlet(x, a)) + w[1] * mp.exp(dirichlet(x, b))) / sum(w)),
        [Case([[0.25, 0.125, 0.625]], w=[1, 3], a=[2, 3, 5], b=[6, 2, 2])],
    ),
]
