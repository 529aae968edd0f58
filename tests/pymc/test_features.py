"""The density is PyMC's for all that a model may hold besides families, and on random models."""

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from tests.pymc import features  # noqa: E402
from tests.pymc.compare import assert_same_density, routes  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:grad method was asked", "error::ppl_logp.FallbackWarning")


@pytest.mark.parametrize("feature", features.FEATURES, ids=lambda feature: feature.__name__)
def test_feature(feature):
    model = features.built(feature)
    assert routes(model) == features.FEATURES[feature]
    assert_same_density(model)


def test_without_jacobians():
    assert_same_density(features.built(features.transformed), jacobian=False)


def test_a_potential_with_named_axes():
    """PyMC has no gradient for it."""
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        features.pmd.Potential("penalty", -(features.pmd.Normal("x", dims="side") ** 4))
    value, slope = (
        ppl.sampling.front_ends.front_end_for(model, "").problem().density.value_and_grad()([1.0, 2.0])
    )
    np.testing.assert_allclose([value, *slope], [-np.log(2 * np.pi) - 2.5 - 17, -5, -34])


def test_do_and_observe():
    with pm.Model(coords={"row": range(6)}) as model:
        cause = pm.Normal("cause", pm.Normal("mu"), 1, dims="row")
        mean = pm.Deterministic("mean", pm.Normal("effect") * cause, dims="row")
        pm.Gamma("count", 2, pt.exp(pm.Normal("y", mean, pm.HalfNormal("sigma"), dims="row")), dims="row")
    observed = pm.observe(model, {"y": features.Y, "count": features.Y**2})
    assert_same_density(observed)
    assert_same_density(pm.do(observed, {"cause": features.X}))
    assert_same_density(pm.do(observed, {"mean": features.X, "mu": 2.0}, prune_vars=True))


def test_the_start_is_pymcs():
    model = features.built(features.transformed)
    problem = ppl.sampling.front_ends.front_end_for(model, "").problem()
    expected = np.concatenate([np.ravel(x) for x in model.initial_point().values()])
    np.testing.assert_allclose(problem.starts[0].point, expected, atol=1e-12)


def test_explain_gives_each_route_and_its_cost():
    with pm.Model() as model:
        pm.ExGaussian("y", pm.Normal("mu"), 1, nu=2, observed=features.Y)
        pm.Potential("penalty", -(model["mu"] ** 4))
    text = ppl.explain(model)
    assert "Normal 'mu': our own family; " in text and "Potential 'penalty': as written; " in text
    assert "PyMC's ExGaussian 'y': PyMC's own graph, since PyMC's is a normal wherever" in text
    assert text.count(" cycles\n") == 4


def random_model(rng):
    """Each variable's parameters are expressions of those before it."""
    rows, pool = int(rng.integers(1, 8)), []

    def pick(options):
        return options[rng.integers(len(options))]

    def real():
        if not pool or rng.random() < 0.15:
            values = rng.normal(size=pick([(), (rows,)]))
            return pm.Data(f"data{rng.integers(10**9)}", values) if rng.random() < 0.5 else values
        x = pick(pool)
        x = x[rng.integers(x.type.shape[0], size=rows)] if x.ndim else x
        combined = [lambda: x, lambda: x.mean(), lambda: x * rng.normal(), lambda: pt.sin(x) + real()]
        return pt.tanh(pick(combined)())

    def positive():
        return pick([pt.exp, pt.softplus, lambda x: 0.5 + x**2])(real())

    def unit():
        return pick([pm.math.sigmoid, pm.math.invprobit])(real())

    priors = [
        lambda name: pm.Normal(name, real(), positive(), shape=rows),
        lambda name: pm.StudentT(name, 2 + positive(), mu=real(), sigma=positive(), shape=rows),
        lambda name: pm.HalfCauchy(name, positive().sum()),
        lambda name: pm.Gamma(name, mu=positive(), sigma=positive(), shape=rows),
        lambda name: pm.Beta(name, positive(), positive(), shape=rows),
        lambda name: pm.Uniform(name, -positive(), positive(), shape=rows),
        lambda name: pm.LogitNormal(name, real(), positive(), shape=rows, transform=logodds),
        lambda name: pm.Dirichlet(name, positive().sum() + np.arange(3.0)),
        lambda name: pm.ZeroSumNormal(name, positive().sum(), shape=4),
        lambda name: pm.AR(name, unit().mean()[None], init_dist=pm.Normal.dist(), shape=5),
    ]
    likelihoods = [
        lambda name: pm.Normal(name, real(), tau=positive(), observed=rng.normal(size=rows)),
        lambda name: pm.Poisson(name, positive(), observed=rng.poisson(2, rows)),
        lambda name: pm.Binomial(name, 6, unit(), observed=rng.integers(7, size=rows)),
        lambda name: pm.NegativeBinomial(name, positive(), positive(), observed=rng.poisson(2, rows)),
        lambda name: pm.ZeroInflatedPoisson(name, unit(), positive(), observed=rng.poisson(1, rows)),
        lambda name: pm.Weibull(name, positive(), positive(), observed=rng.exponential(size=rows)),
        lambda name: pm.ExGaussian(name, real(), positive(), nu=positive(), observed=rng.normal(size=rows)),
        lambda name: pm.Potential(name, pm.logp(pm.Laplace.dist(real(), positive()), rng.normal(size=rows))),
    ]
    logodds = pm.distributions.transforms.logodds
    with pm.Model() as model:
        for k in range(4):
            variable = pick(priors)(f"free{k}")
            pool.append(pt.specify_shape(variable, variable.shape.eval(mode="FAST_COMPILE").tolist()))
        for k in range(2):
            pick(likelihoods)(f"seen{k}")
    return model


@pytest.mark.parametrize("seed", range(12))
def test_random_models(seed):
    assert_same_density(random_model(np.random.default_rng(seed)))
