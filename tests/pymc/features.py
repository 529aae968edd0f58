"""Models that use what PyMC has besides families. Each declares into the open model."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import scipy.sparse
from pymc.distributions import transforms
from pytensor.scan.utils import until

with warnings.catch_warnings(action="ignore"):  # Some versions call it experimental.
    import pymc.dims as pmd

X, Y = np.linspace(-1, 1, 6), np.array([0.3, -0.2, 0.5, 1.1, 0.8, 1.9])
GROUP = np.array([0, 1, 2, 0, 1, 2])


class Sinh(transforms.Transform):
    """A user's own, which reads a parameter of the variable."""

    name, ndim_supp = "sinh", 0

    def forward(self, value, rng, size, mu, sigma):
        return pt.arcsinh(value - mu)

    def backward(self, value, rng, size, mu, sigma):
        return mu + pt.sinh(value)

    def log_jac_det(self, value, *inputs):
        return pt.log(pt.cosh(value))


def transformed():
    mu = pm.Normal(
        "mu", 0, 1, transform=transforms.ordered, shape=(2, 3), initval=np.tile([-1.0, 0, 1], (2, 1))
    )
    pm.HalfNormal("rising", 1, shape=3, transform=transforms.ordered, initval=[1.0, 2, 3])
    pm.Normal(
        "falling", shape=2, transform=transforms.Ordered(positive=True, ascending=False), initval=[2, 1]
    )
    pm.Gamma("soft", 2, 1, default_transform=transforms.log_exp_m1)
    pm.HalfNormal("bare", 1, default_transform=None, initval=3.0)
    pm.Normal("bounded", 0, 1, transform=transforms.Interval(lower=-1, upper=3))
    pm.Normal("below", 0, 1, transform=transforms.Interval(lower=None, upper=3))
    pm.Normal("logged", 1, 1, transform=transforms.log)
    pm.Uniform("inner", mu[0, 0], mu[0, 1])
    pm.Uniform("shares", 0, 1, shape=3, default_transform=transforms.simplex, initval=[0.2, 0.3, 0.5])
    pm.Normal("rows", shape=(3, 2), transform=transforms.ZeroSumTransform([-1]))
    pm.Normal("own", mu[0], 2, transform=Sinh())
    pm.TruncatedNormal("mixed", 0, 1, lower=[-np.inf, 0, 0], upper=[1, np.inf, 1], initval=[0, 0.5, 0.5])


def imputed():
    mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")
    with warnings.catch_warnings(action="ignore"):
        x = pm.Gamma("x", 2, sigma, observed=[1.0, np.nan, 2, 0.5, np.nan, 1])
        pm.Normal("y", mu * x, sigma, observed=np.ma.masked_array(Y, GROUP == 2))
        cov = sigma * np.eye(2) + 0.3
        pm.MvNormal("pairs", mu * np.ones(2), cov, observed=[[0.1, np.nan], [0.4, 0.2], [np.nan, np.nan]])


def data_and_potentials():
    x, y, group = pm.Data("x", X), pm.Data("response", Y), pm.Data("group", GROUP)
    a = pm.Normal("a", 0, pm.Data("scale", 2.0), shape=3)
    mean = pm.Deterministic("mean", a[group] + pm.Normal("b") * x)
    seen = pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y, shape=mean.shape)
    pm.Poisson("count", pt.exp(mean + seen / 4), observed=pm.Data("counts", np.arange(6.0)))
    pm.Normal("scaled", a[0], observed=Y[:2], total_size=10)
    pm.Potential("weighted", X**2 * pm.logp(pm.StudentT.dist(3, mu=mean), Y))
    pm.Potential("tail", pm.logcdf(pm.Normal.dist(a[1]), 0.5))
    pm.Potential("bound", pt.switch(a[0] < 5, 0, -np.inf))
    pm.Potential("mixed", pm.logp(pm.NormalMixture.dist([0.4, 0.6], a[:2]), Y))
    design = pytensor.sparse.as_sparse_variable(scipy.sparse.eye(6, 3, format="csr"))
    pm.Normal("sparse", pytensor.sparse.structured_dot(design, a[:, None])[:, 0], observed=Y)


def beyond_our_domains():
    """Our families would refuse these, where PyMC has a density."""
    a = pm.HalfNormal("a", shape=3)
    pm.Binomial("trials", 5 + a[0], 0.4, observed=[1, 3])
    pm.Dirichlet("rounded", 1 + a, observed=[0.33, 0.33, 0.33])


def custom():
    mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")

    def logp(value, mu, sigma):
        return pm.logp(pm.Laplace.dist(mu, sigma), value)

    def shifted(mu, sigma, size):
        return mu + pt.exp(pm.Normal.dist(0, sigma, size=size))

    def walk(mu, sigma, size):
        def step(last, rng, mu, sigma):
            rng, value = pm.Normal.dist(last * mu, sigma, rng=rng).owner.outputs
            return value, rng

        rng = pytensor.shared(np.random.default_rng(0))
        options = {"non_sequences": [mu, sigma], "n_steps": 6, "return_updates": False}
        return pytensor.scan(step, outputs_info=[pt.zeros(()), rng], **options)[0]

    pm.CustomDist("by logp", mu, sigma, logp=logp, shape=2, initval=[1.0, 2.0])
    pm.CustomDist("seen", mu, sigma, logp=logp, observed=Y)
    pm.CustomDist("positive", mu, sigma, logp=logp, transform=transforms.log, initval=1.0)
    pm.CustomDist("by dist", mu, sigma, dist=shifted, observed=Y + 3)
    pm.CustomDist("by scan", mu, sigma, dist=walk, observed=Y)
    pm.CustomDist(
        "joint", mu * X, logp=lambda x, m: -((x - m) ** 2).sum(-1), signature="(n)->(n)", observed=Y
    )


def named_axes():
    pm.modelcontext(None).add_coords({"row": range(6), "group": list("abc"), "side": ["left", "right"]})
    x, group = pmd.Data("x", X, dims="row"), pmd.Data("index", GROUP, dims="row")
    scale = pmd.HalfNormal("scale", dims="side")
    effect = pmd.Normal("effect", 0, scale, dims=("side", "group"))
    contrast = pmd.ZeroSumNormal("contrast", core_dims="group", dims=("group", "side"))
    share = pmd.Dirichlet("share", pmd.as_xtensor(np.ones(3), dims=("group",)), core_dims="group")
    pmd.Uniform("between", -1, 2, dims="side")
    mean = pmd.Deterministic("mean", ((effect + contrast) * share).isel(group=group) * x)
    noise = pmd.Gamma("noise", 2, pmd.Beta("rate", 2, 2))
    pmd.Normal("y", mean.sum("side"), noise, observed=pmd.as_xtensor(Y, dims=("row",)))


def scans():
    rate, start = pm.Beta("rate", 2, 2), pm.Normal("start", shape=1)
    options = {"non_sequences": [rate], "return_updates": False}
    level = pytensor.scan(lambda x, last, r: r * last + x, [pm.Data("x", X)], [start], **options)
    pm.Normal("y", level[:, 0], observed=Y)

    def newton(root, square):
        return (new := (root + square / root) / 2), until(abs(new - root) < 1e-13)

    root = pytensor.scan(newton, outputs_info=[pt.ones(())], n_steps=50, **options)[-1]
    pm.Normal("root", root, 0.1, observed=0.7)
    terms = pytensor.scan(lambda y, r: pm.logp(pm.Normal.dist(0, r), y), [pt.constant(Y)], **options)
    pm.Potential("checked", terms)


def nested():
    shared = pm.HalfNormal("sigma")
    for name in ("first", "second"):
        with pm.Model(name, coords={"row": range(6)}):
            pm.Normal("y", pm.Deterministic("mean", pm.Normal("b") * X, dims="row"), shared, observed=Y)


def processes():
    x, ell, eta = X[:, None], pm.Gamma("ell", 4, 4), pm.HalfNormal("eta")
    cov = eta**2 * pm.gp.cov.Matern52(1, ell)
    pm.gp.Marginal(cov_func=cov + pm.gp.cov.Periodic(1, 1.0, ls=ell)).marginal_likelihood("y", x, Y, eta)
    pm.gp.MarginalApprox(cov_func=cov, approx="FITC").marginal_likelihood("z", x, x[::2], Y, eta)
    latent = pm.gp.Latent(cov_func=cov).prior("f", x)
    heavy = pm.gp.TP(scale_func=eta * pm.gp.cov.Exponential(1, ell), nu=5).prior("g", x, reparameterize=False)
    basis = pm.gp.HSGP(m=[5], c=1.5, cov_func=eta * pm.gp.cov.ExpQuad(1, ell)).prior("h", x)
    pm.Poisson("count", pt.exp(latent + heavy + basis), observed=GROUP)


#: Each, with the variables that keep PyMC's own graph.
FEATURES = {
    transformed: set(),
    imputed: {"pairs_observed", "pairs_unobserved"},
    data_and_potentials: set(),
    beyond_our_domains: {"trials", "rounded"},
    custom: {"by logp", "seen", "positive", "by dist", "by scan", "joint"},
    named_axes: {"contrast"},
    scans: set(),
    nested: set(),
    processes: set(),
}


LAID_OUT = (imputed, data_and_potentials, named_axes, nested)


def built(feature):
    with pm.Model() as model:
        feature()
    return model
