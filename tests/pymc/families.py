"""Every family of PyMC, in each parameterisation. `v` makes a free variable to be a parameter."""
# ruff: noqa: C408

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from packaging.version import Version
from scipy import sparse

REAL, POSITIVE, UNIT = np.array([-0.7, 0.2, 1.9]), np.array([0.6, 1.3, 2.4]), np.array([0.15, 0.5, 0.8])
COUNTS, WITH_ZERO = np.array([0, 1, 4]), np.array([0, 0.7, 2.2])
ROWS = np.array([[0.3, -0.5, 1.1], [1.2, 0.4, -0.2]])
COV = np.array([[2, 0.4, 0.1], [0.4, 1, -0.3], [0.1, -0.3, 1.5]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
SERIES = np.array([0.1, 0.5, -0.2, 0.4, 0.9])


class Parameters:
    """Makes free variables with no prior, so that each parameter has a gradient of its own."""

    def __init__(self):
        self.count = 0

    def real(self, *shape):
        self.count += 1
        return pm.Flat(f"parameter{self.count}", shape=shape)

    def positive(self, *shape):
        return pt.exp(self.real(*shape))

    def unit(self, *shape):
        return pt.sigmoid(self.real(*shape))

    def simplex(self, *shape):
        return pt.special.softmax(self.real(*shape), axis=-1)

    def matrix(self):
        return COV * self.positive() + pt.diag(self.positive(3))

    def chol(self):
        return np.linalg.cholesky(COV) * self.positive(3)


def scaled(family, data, precision="tau", **others):
    """A row for sigma, and one for the precision."""
    return [(family, others | {name: "positive"}, data) for name in ("sigma", precision)]


def normal(v):
    return pm.Normal.dist(v.real(), v.positive())


P, R, U = "positive", "real", "unit"
#: The family, its arguments, and observations. An argument is a kind of parameter, a function or a value.
CONTINUOUS = [
    *scaled("Normal", REAL, mu=R),
    *scaled("HalfNormal", POSITIVE),
    *scaled("LogNormal", POSITIVE, mu=R),
    *scaled("StudentT", REAL, "lam", nu=P, mu=R),
    *scaled("HalfStudentT", POSITIVE, "lam", nu=P),
    *scaled("SkewNormal", REAL, mu=R, alpha=R),
    *scaled("SkewStudentT", REAL, "lam", a=P, b=P, mu=R),
    *scaled("TruncatedNormal", REAL, mu=R, lower=-1, upper=lambda v: 2 + v.positive()),
    ("TruncatedNormal", dict(mu=R, sigma=P, lower=-1), REAL),
    ("TruncatedNormal", dict(mu=R, sigma=P, upper=3), REAL),
    ("Uniform", dict(lower=lambda v: -1 - v.positive(), upper=lambda v: 2 + v.positive()), REAL),
    ("Flat", {}, REAL),
    ("HalfFlat", {}, POSITIVE),
    ("Beta", dict(alpha=P, beta=P), UNIT),
    ("Beta", dict(mu=U, sigma=lambda v: 0.2 * v.unit()), UNIT),
    ("Beta", dict(mu=U, nu=P), UNIT),
    ("Kumaraswamy", dict(a=P, b=P), UNIT),
    ("Exponential", dict(lam=P), POSITIVE),
    ("Exponential", dict(scale=P), POSITIVE),
    ("Laplace", dict(mu=R, b=P), REAL),
    ("AsymmetricLaplace", dict(kappa=P, mu=R, b=P), REAL),
    ("AsymmetricLaplace", dict(q=U, mu=R, b=P), REAL),
    ("Cauchy", dict(alpha=R, beta=P), REAL),
    ("HalfCauchy", dict(beta=P), POSITIVE),
    ("Gamma", dict(alpha=P, beta=P), POSITIVE),
    ("Gamma", dict(mu=P, sigma=P), POSITIVE),
    ("InverseGamma", dict(alpha=P, beta=P), POSITIVE),
    ("InverseGamma", dict(mu=P, sigma=P), POSITIVE),
    ("ChiSquared", dict(nu=P), POSITIVE),
    ("Weibull", dict(alpha=P, beta=P), POSITIVE),
    ("Pareto", dict(alpha=P, m=lambda v: 0.5 * v.unit()), POSITIVE),
    ("Wald", dict(mu=P, lam=P), POSITIVE),
    ("Wald", dict(mu=P, phi=P, alpha=0.1), POSITIVE),
    ("Wald", dict(lam=P, phi=P), POSITIVE),
    ("VonMises", dict(mu=R, kappa=P), REAL),
    ("Triangular", dict(lower=-1, c=R, upper=lambda v: 2 + v.positive()), REAL),
    ("Gumbel", dict(mu=R, beta=P), REAL),
    ("Moyal", dict(mu=R, sigma=P), REAL),
    ("Logistic", dict(mu=R, s=P), REAL),
    ("Rice", dict(nu=P, sigma=P), POSITIVE),
    ("Rice", dict(b=P, sigma=P), POSITIVE),
]
DISCRETE = [
    ("Bernoulli", dict(p=U), [0, 1, 1]),
    ("Bernoulli", dict(logit_p=R), [0, 1, 1]),
    ("Binomial", dict(n=[3, 4, 5], p=U), COUNTS),
    ("Binomial", dict(n=5, logit_p=R), COUNTS),
    ("BetaBinomial", dict(n=5, alpha=P, beta=P), COUNTS),
    ("Poisson", dict(mu=P), COUNTS),
    ("NegativeBinomial", dict(mu=P, alpha=P), COUNTS),
    ("NegativeBinomial", dict(p=U, n=P), COUNTS),
    ("DiracDelta", dict(c=COUNTS), COUNTS),
    (
        "Mixture",
        dict(w=[0.6, 0.4], comp_dists=lambda v: [pm.Poisson.dist(v.positive()), pm.DiracDelta.dist(4)]),
        COUNTS,
    ),
    ("Geometric", dict(p=U), COUNTS + 1),
    ("HyperGeometric", dict(N=12, k=5, n=6), COUNTS),
    ("DiscreteUniform", dict(lower=-1, upper=6), COUNTS),
    ("DiscreteWeibull", dict(q=U, beta=P), COUNTS + 1),
    ("Categorical", dict(p=lambda v: v.simplex(5)), COUNTS),
    ("Categorical", dict(logit_p=lambda v: v.real(3, 5)), COUNTS),
    ("OrderedLogistic", dict(eta=lambda v: v.real(3), cutpoints=lambda v: v.positive(4).cumsum()), COUNTS),
    ("OrderedLogistic", dict(eta=R, cutpoints=np.arange(4.0), compute_p=False), COUNTS),
    ("OrderedProbit", dict(eta=lambda v: v.real(3), cutpoints=np.arange(4) / 2, sigma=P), COUNTS),
    ("Multinomial", dict(n=5, p=lambda v: v.simplex(3)), COUNTS),
    ("OrderedMultinomial", dict(eta=R, cutpoints=[-1.0, 1.0], n=5), COUNTS),
    ("DirichletMultinomial", dict(n=5, a=lambda v: v.positive(3)), COUNTS),
    ("ZeroInflatedPoisson", dict(psi=U, mu=P), COUNTS),
    ("ZeroInflatedBinomial", dict(psi=lambda v: v.unit(3), n=5, p=U), COUNTS),
    ("ZeroInflatedNegativeBinomial", dict(psi=U, mu=P, alpha=P), COUNTS),
    ("ZeroInflatedNegativeBinomial", dict(psi=U, p=U, n=P), COUNTS),
    ("HurdlePoisson", dict(psi=U, mu=P), COUNTS),
    ("HurdleNegativeBinomial", dict(psi=U, mu=P, alpha=2.0), COUNTS),
    ("Censored", dict(dist=lambda v: pm.Poisson.dist(v.positive()), lower=1, upper=4), [1, 2, 4]),
    ("Truncated", dict(dist=lambda v: pm.Poisson.dist(v.positive()), lower=1, upper=4), [1, 2, 4]),
    ("Truncated", dict(dist=lambda v: pm.Geometric.dist(v.unit()), lower=2), [2, 3, 5]),
    ("Mixture", dict(w=lambda v: v.simplex(2), comp_dists=lambda v: pm.Poisson.dist(v.positive(2))), COUNTS),
]
MATRICES = {"cov": Parameters.matrix, "tau": Parameters.matrix, "chol": Parameters.chol}
JOINT = [
    (
        "KroneckerNormal",
        dict(mu=lambda v: v.real(6), covs=lambda v: [COV[:2, :2], COV], sigma=P),
        ROWS.ravel(),
    ),
    *[("MvNormal", {"mu": lambda v: v.real(3), name: make}, ROWS) for name, make in MATRICES.items()],
    ("MvNormal", dict(mu=R, chol=lambda v: v.chol().T, lower=False), ROWS),
    *[
        ("MvStudentT", {"nu": P, "mu": lambda v: v.real(3), name.replace("cov", "scale"): make}, ROWS)
        for name, make in MATRICES.items()
    ],
    ("MatrixNormal", dict(mu=lambda v: v.real(2, 3), rowcov=COV[:2, :2], colcov=Parameters.matrix), ROWS),
    ("MatrixNormal", dict(mu=ROWS / 2, rowchol=np.diag([1, 2.0]), colchol=Parameters.chol), ROWS),
    ("Dirichlet", dict(a=lambda v: v.positive(3)), UNIT / UNIT.sum()),
    ("CAR", dict(mu=lambda v: v.real(3), W=PATH, alpha=U, tau=P), REAL),
    ("StickBreakingWeights", dict(alpha=P, K=2), UNIT / UNIT.sum()),
    ("Wishart", dict(nu=lambda v: 3 + v.positive(), V=COV), COV),
    (
        "EulerMaruyama",
        dict(dt=0.1, sde_fn=lambda v: lambda x, a: (-a * x, a), sde_pars=lambda v: (v.positive(),))
        | dict(init_dist=normal, steps=4),
        SERIES,
    ),
    ("CAR", dict(mu=ROWS, W=sparse.csr_matrix(PATH * 0.5), alpha=U, tau=P), ROWS / 2),
    ("CAR", dict(mu=lambda v: v.real(3), W=lambda v: pm.Data("W", 1.0 * PATH), alpha=U, tau=P), None),
    ("StickBreakingWeights", dict(alpha=lambda v: v.positive(2), K=6), None),
    ("Wishart", dict(nu=5, scale_chol=np.linalg.cholesky(COV), shape=(2, 3, 3)), np.stack([COV, 2 * COV])),
    ("KroneckerNormal", dict(mu=np.zeros(6), chols=lambda v: [np.diag([1, 2.0]), v.chol()]), ROWS.ravel()),
    (
        "EulerMaruyama",
        dict(dt=0.3, sde_fn=lambda v: lambda x, a, b: (a - x, b * pt.sqrt(1 + x**2)))
        | dict(sde_pars=lambda v: (v.real(2), v.positive()), init_dist=normal, steps=2),
        ROWS,
    ),
    ("ZeroSumNormal", dict(sigma=P, shape=(2, 3)), ROWS - ROWS.mean(1, keepdims=True)),
    ("ZeroSumNormal", dict(sigma=P, n_zerosum_axes=2, shape=(2, 3)), None),
]
LKJ = [
    ("LKJCorr", dict(n=4, eta=2.5), None),
    ("LKJCholeskyCov", dict(n=3, eta=2.5, sd_dist=lambda v: pm.HalfNormal.dist(v.positive(3))), None),
    ("LKJCholeskyCov", dict(n=4, eta=1, sd_dist=lambda v: pm.Exponential.dist(2.0)), None),
]
COMPOSED = [
    *scaled("NormalMixture", REAL, w=lambda v: v.simplex(2), mu=lambda v: v.real(2)),
    (
        "Mixture",
        dict(w=lambda v: v.simplex(2), comp_dists=lambda v: [normal(v), pm.Laplace.dist(0, 1)]),
        REAL,
    ),
    ("Mixture", dict(w=[0.3, 0.7], comp_dists=lambda v: pm.MvNormal.dist(v.real(2, 3), COV)), ROWS),
    ("Truncated", dict(dist=lambda v: pm.Logistic.dist(v.real(), v.positive()), lower=-1, upper=2), REAL),
    ("Truncated", dict(dist=normal, upper=2), REAL),
    ("GaussianRandomWalk", dict(mu=R, sigma=P, init_dist=normal, steps=4), SERIES),
    ("GaussianRandomWalk", dict(sigma=lambda v: v.positive(2), init_dist=normal, steps=2), ROWS),
    ("RandomWalk", dict(init_dist=normal, innovation_dist=lambda v: pm.Laplace.dist(0, 2), steps=4), SERIES),
    *[
        (family, dict(mu=lambda v: v.real(3), init_dist=lambda v: pm.MvNormal.dist(0, COV), **more), ROWS)
        for family, more in [
            ("MvGaussianRandomWalk", dict(cov=Parameters.matrix, steps=1)),
            ("MvStudentTRandomWalk", dict(nu=P, chol=Parameters.chol, steps=1)),
        ]
    ],
    *scaled("AR", SERIES, rho=lambda v: v.real(2), init_dist=normal, steps=3),
    ("AR", dict(rho=lambda v: v.real(2, 2), constant=True, sigma=P, init_dist=normal, steps=2), ROWS),
    ("GARCH11", dict(omega=P, alpha_1=U, beta_1=U, initial_vol=P, steps=4), SERIES),
]
#: These have a point mass, so they are only observed.
WITH_ATOMS = [
    ("Censored", dict(dist=normal, lower=-0.7, upper=1.9), REAL),
    ("Censored", dict(dist=lambda v: pm.Weibull.dist(v.positive(), 2), lower=None, upper=2.4), POSITIVE),
    ("HurdleGamma", dict(psi=U, alpha=P, beta=P), WITH_ZERO),
    ("HurdleGamma", dict(psi=U, mu=P, sigma=P), WITH_ZERO),
    *scaled("HurdleLogNormal", WITH_ZERO, psi=U, mu=R),
]
#: Ours differ from these.
THEIRS = [
    ("ExGaussian", dict(mu=R, sigma=P, nu=lambda v: v.positive() * np.array([0.01, 1, 2])), REAL),
    *scaled("LogitNormal", UNIT, mu=R),
    ("ICAR", dict(W=PATH, sigma=P, zero_sum_stdev=0.5), REAL),
]
(JOINT if Version(pm.__version__) >= Version("6.4") else THEIRS).extend(LKJ)
SPLINES = [("Interpolated", dict(x_points=np.linspace(-2, 3, 9), pdf_points=np.arange(1.0, 10) ** 0.5), REAL)]


def declare(rows, free=True):
    """A model with each row as an observed variable, and if `free` as a free one too."""
    v = Parameters()
    with pm.Model() as model:
        for k, (family, given, data) in enumerate(rows):
            made = {
                name: getattr(v, x)() if isinstance(x, str) else x(v) if callable(x) else x
                for name, x in given.items()
            }
            if data is not None:
                getattr(pm, family)(f"{family} {k} observed", **made, observed=data)
            if free:
                getattr(pm, family)(f"{family} {k}", **made)
    return model
