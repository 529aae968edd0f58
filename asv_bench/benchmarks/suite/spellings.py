"""More hard posteriors of the same families, in other spellings. All their data are simulated."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt


def _rng() -> np.random.Generator:
    return np.random.default_rng(1)


def _scan(*args: Any, **options: Any) -> Any:
    return pytensor.scan(*args, **options, return_updates=False)


def _grid(k: int) -> tuple[np.ndarray, ...]:
    """The ends of a square lattice's edges, its adjacency matrix, and a smooth field on it."""
    i = np.arange(k * k).reshape(k, k)
    a = np.r_[i[:, :-1].ravel(), i[:-1].ravel()]
    b = np.r_[i[:, 1:].ravel(), i[1:].ravel()]
    adjacency = np.zeros((k * k, k * k), int)
    adjacency[a, b] = adjacency[b, a] = 1
    return a, b, adjacency, np.sin(i // k / 3).ravel() * np.cos(i % k / 4).ravel()


def centred_process(pm: Any, d: Any) -> None:
    """A squared exponential process, as an MvNormal, under counts."""
    rng = _rng()
    x = rng.uniform(0, 10, 80)
    y = rng.poisson(np.exp(1 + np.sin(x)))
    eta, ell = pm.HalfNormal("eta", 2), pm.InverseGamma("ell", 3, 3)
    covariance = eta**2 * pt.exp(-0.5 * ((x[:, None] - x) / ell) ** 2) + 1e-6 * np.eye(80)
    pm.Poisson("y", pt.exp(pm.MvNormal("f", pm.Normal("level", 0, 2) * np.ones(80), covariance)), observed=y)


def centred_matern(pm: Any, d: Any) -> None:
    """A centred Matérn process on unsorted inputs, under a Bernoulli."""
    rng = _rng()
    x = rng.uniform(0, 30, 250)
    y = rng.binomial(1, 1 / (1 + np.exp(-2 * np.sin(x / 2))))
    cov = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.Matern32(1, pm.InverseGamma("ell", 3, 6))
    pm.Bernoulli(
        "y", logit_p=pm.gp.Latent(cov_func=cov).prior("f", X=x[:, None], reparameterize=False), observed=y
    )


def long_latent(pm: Any, d: Any) -> None:
    """A latent Matérn process on 2,000 points."""
    rng = _rng()
    x = rng.uniform(0, 100, 2000)
    y = rng.poisson(np.exp(1 + np.sin(x / 2)))
    cov = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("ell", 3, 6))
    pm.Poisson(
        "y", pt.exp(pm.Normal("level") + pm.gp.Latent(cov_func=cov).prior("f", X=x[:, None])), observed=y
    )


def latent_normal(pm: Any, d: Any) -> None:
    """A latent process in two dimensions, under a normal."""
    rng = _rng()
    x = rng.uniform(0, 5, (100, 2))
    y = rng.normal(np.sin(x[:, 0]) * np.cos(x[:, 1]), 0.2)
    cov = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.ExpQuad(2, pm.InverseGamma("ell", 3, 3, shape=2))
    pm.Normal("y", pm.gp.Latent(cov_func=cov).prior("f", X=x), pm.HalfNormal("sigma"), observed=y)


def process_and_groups(pm: Any, d: Any) -> None:
    """A process beside varying intercepts."""
    rng = _rng()
    x = np.linspace(0, 10, 60)
    t = rng.integers(60, size=600)
    group = rng.integers(15, size=600)
    y = rng.poisson(np.exp(1 + np.sin(x)[t] + 0.3 * rng.normal(size=15)[group]))
    cov = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("ell", 3, 3))
    f = pm.gp.Latent(cov_func=cov).prior("f", X=x[:, None])
    pm.Poisson(
        "y",
        pt.exp(pm.Normal("level") + f[t] + pm.Normal("a", 0, pm.HalfNormal("tau"), shape=15)[group]),
        observed=y,
    )


def two_bases(pm: Any, d: Any) -> None:
    """Two Hilbert-space processes, under a Student's t."""
    rng = _rng()
    x = np.linspace(0, 10, 400)
    y = rng.standard_t(4, 400) * 0.2 + np.sin(x) + 0.3 * np.sin(5 * x)
    f = sum(
        pm.gp.HSGP(
            m=[m],
            c=1.5,
            cov_func=pm.HalfNormal(f"eta{m}") ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma(f"ell{m}", 5, b)),
        ).prior(f"f{m}", X=x[:, None])
        for m, b in ((20, 10), (60, 2))
    )
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=f, sigma=pm.HalfNormal("sigma"), observed=y)


def walk_spline(pm: Any, d: Any) -> None:
    """A B-spline whose weights are a random walk."""
    from scipy.interpolate import BSpline

    rng = _rng()
    x = rng.uniform(0, 1, 500)
    basis = BSpline.design_matrix(x, np.r_[[0] * 3, np.linspace(0, 1, 25), [1] * 3], 3).toarray()
    w = pm.GaussianRandomWalk(
        "w", 0, pm.HalfNormal("tau"), init_dist=pm.Normal.dist(0, 3), shape=basis.shape[1]
    )
    pm.Bernoulli(
        "y", logit_p=pm.math.dot(basis, w), observed=rng.binomial(1, 1 / (1 + np.exp(-2 * np.sin(7 * x))))
    )


def penalty_matrix(pm: Any, d: Any) -> None:
    """A spline whose penalty is a Potential."""
    rng = _rng()
    x = rng.uniform(0, 1, 300)
    k = np.linspace(0, 1, 40)
    basis = np.maximum(0, 1 - np.abs(x[:, None] - k) * 39)
    bends = np.diff(np.eye(40), 2, axis=0)
    b, lam = pm.Flat("b", shape=40), pm.Gamma("lam", 1, 0.005)
    pm.Potential("penalty", -0.5 * lam * (b @ (bends.T @ bends) @ b) + 19 * pt.log(lam))
    pm.Poisson("y", pt.exp(basis @ b), observed=rng.poisson(np.exp(1 + np.sin(6 * x))))


def _autoregression(rng: np.random.Generator, n: int) -> np.ndarray:
    s = np.zeros(n)
    for t in range(2, n):
        s[t] = 1.2 * s[t - 1] - 0.4 * s[t - 2] + 0.3 * rng.normal()
    return s


def scan_ar2(pm: Any, d: Any) -> None:
    """A latent autoregression of order two, in a scan."""
    rng = _rng()
    n = 300
    s = _autoregression(rng, n)
    p = pm.Uniform("pacf", -1, 1, shape=2)
    tau = pm.HalfNormal("tau")
    e = pm.Normal("e", shape=n)
    x = _scan(
        lambda e, a, b, p, tau: p[0] * (1 - p[1]) * b + p[1] * a + tau * e,
        sequences=[e],
        outputs_info=[{"initial": pt.zeros(2, "float64"), "taps": [-2, -1]}],
        non_sequences=[p, tau],
    )
    pm.Poisson("y", pt.exp(pm.Normal("level", 0, 3) + x), observed=rng.poisson(np.exp(2 + s)))


def latent_ar3(pm: Any, d: Any) -> None:
    """A centred autoregression of order three, seen with noise."""
    rng = _rng()
    n = 300
    s = _autoregression(rng, n)
    x = pm.AR(
        "x", pm.Normal("rho", 0, 0.5, shape=3), pm.HalfNormal("tau"), init_dist=pm.Normal.dist(), shape=n
    )
    pm.Normal("y", x, pm.HalfNormal("sigma"), observed=s + 0.3 * rng.normal(size=n))


def scan_trend(pm: Any, d: Any) -> None:
    """A damped trend, as a scan of vectors."""
    rng = _rng()
    n = 200
    y = np.cumsum(np.cumsum(rng.normal(0, 0.02, n)) + rng.normal(0, 0.1, n)) + rng.normal(0, 0.3, n)
    s = pm.HalfNormal("s", [0.3, 0.1, 1.0], shape=3)
    damp = pm.Beta("damp", 10, 1)
    e = pm.Normal("e", shape=(n, 2))
    first = pm.Normal("first", 0, 1, shape=2)
    transition = pt.stack([pt.as_tensor([1.0, 1.0]), pt.stack([0.0, damp])])
    x = _scan(
        lambda e, x, transition, s: transition @ x + s[:2] * e,
        sequences=[e],
        outputs_info=[first],
        non_sequences=[transition, s],
    )
    pm.Normal("y", x[:, 0], s[2], observed=y)


def panel_walks(pm: Any, d: Any) -> None:
    """Twelve walks around a common one."""
    rng = _rng()
    y = rng.binomial(
        30, 1 / (1 + np.exp(-np.cumsum(rng.normal(0, 0.1, (12, 60)), 1) - np.cumsum(rng.normal(0, 0.1, 60))))
    )
    c = pm.HalfNormal("common_sd", 0.3) * pm.Normal("common", shape=60).cumsum()
    o = pm.GaussianRandomWalk(
        "own", 0, pm.HalfNormal("own_sd", 0.3), init_dist=pm.Normal.dist(), shape=(12, 60)
    )
    pm.Binomial("y", 30, logit_p=c + o, observed=y)


def vector_walk(pm: Any, d: Any) -> None:
    """A walk whose steps are correlated."""
    rng = _rng()
    y = np.cumsum(
        rng.normal(size=(100, 3)) @ [[0.3, 0.2, 0], [0, 0.2, 0.1], [0, 0, 0.05]], 0
    ) + 0.3 * rng.normal(size=(100, 3))
    factor, _, _ = pm.LKJCholeskyCov("L", n=3, eta=2, sd_dist=pm.Exponential.dist(2.0))
    pm.Normal("y", (pm.Normal("z", shape=(100, 3)) @ factor.T).cumsum(0), pm.HalfNormal("sigma"), observed=y)


def icar_normal(pm: Any, d: Any) -> None:
    """A centred ICAR with a flat intercept, under a normal."""
    _, _, adjacency, field = _grid(20)
    y = field + 0.3 * _rng().normal(size=400)
    pm.Normal(
        "y",
        pm.Flat("level") + pm.ICAR("phi", W=adjacency, sigma=pm.HalfNormal("tau")),
        pm.HalfNormal("sigma"),
        observed=y,
    )


def icar_by_hand(pm: Any, d: Any) -> None:
    """BYM, with its ICAR as Potentials."""
    a, b, _, field = _grid(20)
    y = _rng().poisson(5 * np.exp(field))
    phi = pm.Flat("phi", shape=400)
    pm.Potential("smooth", -0.5 * pt.sum((phi[a] - phi[b]) ** 2))
    pm.Potential("centre", pm.logp(pm.Normal.dist(0, 0.4), phi.sum()))
    pm.Poisson(
        "y",
        5
        * pt.exp(
            pm.Normal("level", 0, 5)
            + pm.HalfNormal("tau") * phi
            + pm.Normal("rough", 0, pm.HalfNormal("s"), shape=400)
        ),
        observed=y,
    )


def proper_car(pm: Any, d: Any) -> None:
    """A proper CAR, given by its precision matrix."""
    _, _, adjacency, field = _grid(12)
    y = _rng().poisson(5 * np.exp(field))
    al, tau = pm.Beta("alpha", 2, 1), pm.Gamma("tau", 2, 0.5)
    pm.Poisson(
        "y",
        5
        * pt.exp(
            pm.Normal("level")
            + pm.MvNormal("phi", np.zeros(144), tau=tau * (np.diag(adjacency.sum(1)) - al * adjacency))
        ),
        observed=y,
    )


def centred_slopes(pm: Any, d: Any) -> None:
    """Centred correlated effects, of which two are absent."""
    rng = _rng()
    group = np.repeat(np.arange(40), 12)
    x = np.c_[np.ones(480), rng.normal(size=(480, 3))]
    y = rng.binomial(
        1, 1 / (1 + np.exp(-(x * (0.5 + rng.normal(size=(40, 4)) * [1, 0.4, 0, 0])[group]).sum(1)))
    )
    factor, _, _ = pm.LKJCholeskyCov("L", n=4, eta=2, sd_dist=pm.Exponential.dist(1.0))
    pm.Bernoulli(
        "y",
        logit_p=(x * pm.MvNormal("b", pm.Normal("mu", shape=4), chol=factor, shape=(40, 4))[group]).sum(1),
        observed=y,
    )


def corr_slopes(pm: Any, d: Any) -> None:
    """Correlated effects from a correlation factor, with flat and heavy-tailed priors."""
    rng = _rng()
    group = np.repeat(np.arange(50), 10)
    x = np.c_[np.ones(500), rng.normal(size=(500, 2))]
    y = rng.poisson(np.exp((x * (0.3 + rng.normal(size=(50, 3)) * [0.6, 0.2, 0])[group]).sum(1)))
    factor = pm.LKJCorr("L", n=3, eta=1)
    sd = pm.HalfStudentT("sd", nu=3, sigma=2.5, shape=3)
    b = (sd[:, None] * (factor @ pm.Normal("z", shape=(3, 50)))).T
    pm.Poisson(
        "y",
        pt.exp(
            pm.StudentT("a", nu=3, mu=0, sigma=2.5)
            + x[:, 1:] @ pm.Flat("beta", shape=2)
            + (x * b[group]).sum(1)
        ),
        observed=y,
    )


def zero_sum_many(pm: Any, d: Any) -> None:
    """Crossed effects that sum to zero."""
    rng = _rng()
    i, j = rng.integers(200, size=3000), rng.integers(40, size=3000)
    y = rng.normal(0.5 * rng.normal(size=200)[i], 1)
    pm.Normal(
        "y",
        pm.Normal("m")
        + pm.ZeroSumNormal("a", pm.HalfNormal("sa"), shape=200)[i]
        + pm.HalfNormal("sb") * pm.ZeroSumNormal("b", shape=40)[j],
        pm.HalfNormal("s"),
        observed=y,
    )


def big_crossed(pm: Any, d: Any) -> None:
    """Two large crossed factors."""
    rng = _rng()
    i, j = rng.integers(1500, size=30000), rng.integers(800, size=30000)
    y = rng.binomial(1, 1 / (1 + np.exp(-rng.normal(size=1500)[i] - 0.2 * rng.normal(size=800)[j])))
    pm.Bernoulli(
        "y",
        logit_p=pm.Normal("m")
        + pm.Normal("a", 0, pm.HalfNormal("sa"), shape=1500)[i]
        + pm.HalfNormal("sb") * pm.Normal("b", shape=800)[j],
        observed=y,
    )


def nested(pm: Any, d: Any) -> None:
    """Nested effects under a Student's t."""
    rng = _rng()
    y = rng.normal(np.repeat(rng.normal(size=4), 50) + np.repeat(0.05 * rng.normal(size=40), 5), 1)
    top = pm.Normal("top", pm.Normal("m", 0, 10), pm.HalfCauchy("s1", 2), shape=4)
    mid = pm.Normal("mid", top[np.repeat(np.arange(4), 10)], pm.HalfCauchy("s2", 2), shape=40)
    pm.StudentT("y", nu=4, mu=mid[np.repeat(np.arange(40), 5)], sigma=pm.HalfCauchy("s", 2), observed=y)


def plain_horseshoe(pm: Any, d: Any) -> None:
    """A centred horseshoe, with no slab."""
    rng = _rng()
    x = rng.normal(size=(200, 50))
    y = rng.normal(x[:, :4] @ [2, -1, 0.5, 0.25], 1)
    b = pm.Normal("b", 0, pm.HalfCauchy("tau", 0.1) * pm.HalfCauchy("lam", 1, shape=50))
    pm.Normal("y", pm.Normal("a", 0, 5) + x @ b, pm.HalfNormal("sigma", 2), observed=y)


def logistic_horseshoe(pm: Any, d: Any) -> None:
    """A regularised horseshoe under a Bernoulli."""
    rng = _rng()
    x = rng.normal(size=(150, 200))
    y = rng.binomial(1, 1 / (1 + np.exp(-x[:, :4] @ [2, -2, 1.5, 1])))
    s = pm.HalfStudentT("tau", nu=2, sigma=0.01) * pm.HalfStudentT("lam", nu=3, sigma=1, shape=200)
    c = pm.InverseGamma("c", 2, 8)
    pm.Bernoulli(
        "y",
        logit_p=pm.Normal("a", 0, 2) + x @ (pm.Normal("z", shape=200) * s * pt.sqrt(c / (c + s**2))),
        observed=y,
    )


def r2d2(pm: Any, d: Any) -> None:
    """The R2D2 shrinkage prior."""
    rng = _rng()
    x = rng.normal(size=(100, 40))
    y = rng.normal(x[:, :3] @ [2, -1, 0.5], 1)
    sig = pm.HalfNormal("sigma", 2)
    r2 = pm.Beta("r2", 2, 2)
    b = pm.Normal("z", shape=40) * sig * pt.sqrt(pm.Dirichlet("phi", np.full(40, 0.5)) * r2 / (1 - r2))
    pm.Normal("y", x @ b, sig, observed=y)


def lasso(pm: Any, d: Any) -> None:
    """A Laplace prior on more coefficients than rows."""
    rng = _rng()
    x = rng.normal(size=(80, 100))
    y = rng.normal(x[:, :5] @ [2, -1, 1, 1, 0.5], 1)
    pm.Normal(
        "y", x @ pm.Laplace("b", 0, pm.HalfCauchy("tau", 1), shape=100), pm.HalfNormal("sigma", 2), observed=y
    )


def robust_walk(pm: Any, d: Any) -> None:
    """A walk with heavy-tailed steps, through jumps."""
    rng = _rng()
    y = np.repeat([0, 2, -1, 1.0], 50) + 0.4 * rng.normal(size=200)
    pm.Normal(
        "y",
        pm.Normal("first", 0, 3)
        + pm.StudentT("jump", nu=2, mu=0, sigma=pm.HalfNormal("tau", 0.3), shape=200).cumsum(),
        pm.HalfNormal("sigma"),
        observed=y,
    )


def funnel(pm: Any, d: Any) -> None:
    """Neal's funnel."""
    pm.Normal("x", 0, pt.exp(pm.Normal("v", 0, 3) / 2), shape=9)


def scale_hierarchy(pm: Any, d: Any) -> None:
    """Varying means and varying scales."""
    rng = _rng()
    group = np.repeat(np.arange(30), 8)
    y = rng.normal(rng.normal(size=30)[group], np.exp(0.1 * rng.normal(size=30))[group])
    pm.Normal(
        "y",
        pm.Normal("a", pm.Normal("m"), pm.HalfNormal("ta"), shape=30)[group],
        pm.LogNormal("s", pm.Normal("ms"), pm.HalfNormal("ts"), shape=30)[group],
        observed=y,
    )


def factors(pm: Any, d: Any) -> None:
    """One latent factor with five loadings."""
    rng = _rng()
    y = rng.normal(size=(150, 1)) * [1, 0.8, 0.6, 0.5, 0.3] + 0.6 * rng.normal(size=(150, 5))
    pm.Normal(
        "y",
        pm.Normal("f", shape=(150, 1)) * pm.HalfNormal("load", shape=5),
        pm.HalfNormal("s", shape=5),
        observed=y,
    )


def ordinal_groups(pm: Any, d: Any) -> None:
    """Varying intercepts in an ordinal regression."""
    rng = _rng()
    group = rng.integers(25, size=400)
    y = np.searchsorted([-1, 0, 1.5], rng.logistic(size=400) + 0.3 * rng.normal(size=25)[group])
    c = pm.Normal("c", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic(
        "y",
        eta=pm.Normal("a", 0, pm.HalfNormal("tau"), shape=25)[group],
        cutpoints=c,
        observed=y,
        compute_p=False,
    )


def softmax_groups(pm: Any, d: Any) -> None:
    """Varying intercepts in a softmax, with no reference class."""
    rng = _rng()
    group = rng.integers(20, size=600)
    y = (rng.gumbel(size=(600, 3)) + (rng.normal(size=(20, 3)) * [0, 0.7, 0.1])[group]).argmax(1)
    a = pm.Normal("a", pm.Normal("m", shape=3), pm.HalfNormal("tau", shape=3), shape=(20, 3))
    pm.Categorical("y", p=pm.math.softmax(a[group], axis=-1), observed=y)


_BUILDERS = (
    *(centred_process, centred_matern, long_latent, latent_normal, process_and_groups, two_bases),
    *(walk_spline, penalty_matrix, scan_ar2, latent_ar3, scan_trend, panel_walks, vector_walk),
    *(icar_normal, icar_by_hand, proper_car, centred_slopes, corr_slopes, zero_sum_many, big_crossed),
    *(nested, plain_horseshoe, logistic_horseshoe, r2d2, lasso, robust_walk, funnel, scale_hierarchy),
    *(factors, ordinal_groups, softmax_groups),
)
MODELS = {f.__name__: (f, "") for f in _BUILDERS}
