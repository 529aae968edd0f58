"""`CustomDist(dist=)` in models: observed, free, predicted, copied, and inside other distributions."""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl
from tests.derived.helpers import V, assert_draws_follow, at, autoregression
from tests.model.helpers import assert_mean, fit, logp_at, norm, pooled

N, E = ppl.Normal.dist, ppl.Exponential.dist


def log_normal(mu, sigma, size):
    return pt.exp(mu + sigma * N(size=size))


def regression(is_derived, y=V):
    with ppl.Model(coords={"row": range(4)}) as model:
        mu, sigma = ppl.Normal("slope") * ppl.Data("x", V - 1, dims="row"), ppl.HalfNormal("sigma")
        family, options = (ppl.CustomDist, {"dist": log_normal}) if is_derived else (ppl.LogNormal, {})
        family("y", mu, sigma, observed=y, dims="row", **options)
    return model


def assert_same_density(first, second):
    q = np.linspace(-0.4, 0.5, sum(map(np.prod, first.value_shapes())).astype(int))
    assert [x.name for x in first.value_vars] == [x.name for x in second.value_vars]
    np.testing.assert_allclose(*(np.hstack(model.value_and_grad()(q)) for model in (first, second)))


def test_an_observed_one_is_the_family_it_spells():
    derived, family = regression(True), regression(False)
    assert_same_density(derived, family)
    assert_same_density(pickle.loads(pickle.dumps(derived)), family)
    assert_same_density(*(ppl.do(model, {"sigma": 2.0}) for model in (derived, family)))
    assert "y[row] ~ CustomDist(param0=slope * x, param1=sigma), observed" in str(derived)
    draws = fit(derived, 50, 1)
    terms = (
        ppl.compute_log_likelihood(draws, model=m, extend_inferencedata=False) for m in (derived, family)
    )
    np.testing.assert_allclose(*(x["y"] for x in terms))


def test_gaps_are_imputed_inside_the_support():
    with pytest.warns(ppl.ImputationWarning, match="imputed"):
        models = [regression(is_derived, [1, np.nan, 2, 3]) for is_derived in (True, False)]
    assert_same_density(*models)


def test_impossible_observations_are_named():
    with pytest.warns(UserWarning, match="each observation of CustomDist 'y' must be zero or more.* row 1"):
        regression(True, [1.0, -1, 2, 3])


def test_predictions_follow_new_data():
    model, x = regression(True), np.linspace(-1, 1, 7)
    draws = ppl.sample_prior_predictive(2000, model, random_seed=1)["prior"]
    ppl.set_data({"x": x}, model, coords={"row": range(7)})
    y = pooled(ppl.sample_posterior_predictive(draws, model, random_seed=2).posterior_predictive["y"])
    z = (np.log(y) - pooled(draws["slope"])[:, None] * x) / pooled(draws["sigma"])[:, None]
    assert_mean(z[:, :, None] * z[:, None], np.eye(7), 2**0.5)


def arrivals(rate, size):
    step = lambda last, rate: last + E(rate)  # noqa: E731
    return pytensor.scan(step, None, np.array(0.0), [rate], n_steps=size[0], return_updates=False)


def test_free_ones_have_transforms_and_fit_well():
    def pair(size):
        return pt.as_tensor([first := E(1), first * ppl.Uniform.dist()])

    with ppl.Model(coords={"event": range(3)}) as model:
        scale = ppl.Uniform("scale", 1, 2)
        ppl.CustomDist("positive", 0.0, 0.5, dist=log_normal, shape=2)
        ppl.CustomDist("below", scale, dist=lambda scale, size: 1 - scale * E(1, size=size))
        ppl.CustomDist("share", dist=lambda size: pt.sigmoid(N(size=size)))
        ppl.CustomDist("folded", dist=lambda size: abs(N(size=size)))
        ppl.CustomDist("sums", dist=lambda size: E(2, size=size).cumsum(), dims="event")
        ppl.CustomDist("times", 2.0, dist=arrivals, dims="event")
        ppl.CustomDist("pair", dist=pair)
        ppl.CustomDist("cone", dist=lambda size: np.array([[1.0, 1], [1, -1]]) @ E(1, shape=2))
    kinds = [x.name.partition("_")[2].strip("_") for x in model.value_vars[1:]]
    assert kinds == ["log", "interval", "logodds", "log", *["sequential"] * 4]
    result = fit(model, 1000, target_accept=0.9)
    assert not result.sample_stats["diverging"].any()
    sums = np.arange(1, 4)
    moments = {
        "positive": (np.exp(0.125), 0.61),
        "below": (-0.5, 1.56),
        "share": (0.5, 0.21),
        "folded": ((2 / np.pi) ** 0.5, 0.61),
        "sums": (sums / 2, sums**0.5 / 2),
        "times": (sums / 2, sums**0.5 / 2),
        "cone": ([2, 0], 2**0.5),
        "pair": ([1, 0.5], [1, 0.65]),
    }
    prior = ppl.sample_prior_predictive(1000, model, random_seed=1).prior
    for name, (mean, sd) in moments.items():
        assert_mean(pooled(result.posterior[name])[::3], mean, sd)
        assert_mean(pooled(prior[name]), mean, sd)


def test_a_series_in_a_model():
    def build(is_derived, y):
        with ppl.Model() as model:
            rho, sigma, start = ppl.Normal("rho", shape=2), ppl.HalfNormal("sigma"), N(0, 3, shape=2)
            if is_derived:
                spelt = lambda x, *rest: pt.concatenate([x, autoregression(x, *rest)])  # noqa: E731
                ppl.CustomDist("y", start, rho, sigma, dist=spelt, observed=y)
            else:
                ppl.AR("y", rho, sigma, init_dist=start, observed=y)
        return model

    panel = np.random.default_rng(0).normal(size=(3, 6))
    for y in (panel[0], panel):
        assert_same_density(pickle.loads(pickle.dumps(model := build(True, y))), build(False, y))
        assert ppl.draw(model["y"], 2, random_seed=1).shape == (2, *y.shape)
    with pytest.warns(ppl.ImputationWarning, match="imputed"):
        models = [build(is_derived, [0.1, 0.5, np.nan, 1, np.nan, 2]) for is_derived in (True, False)]
    assert_same_density(*models)


def test_the_size_is_what_the_declaration_implies():
    def shifted(mu, size):
        return mu + E(1, size=size)

    assert np.ptp(ppl.draw(ppl.CustomDist.dist(np.zeros(3), dist=shifted), random_seed=1)) > 0
    ignoring = ppl.CustomDist.dist(V[:2, None], dist=lambda mu, size: N(mu, 1e-3), shape=(3, 2, 5))
    draws = ppl.draw(ignoring, 2, random_seed=1)
    assert len(np.unique(draws)) == 60 and np.allclose(draws, V[:2, None], atol=0.01)
    vectors = ppl.CustomDist.dist(dist=lambda size: ppl.Dirichlet.dist([1, 2], size=size), size=3)
    assert vectors.shape == (3, 2) and vectors.default_transform().name == "simplex"


def test_given_functions_come_first():
    def total(rate, size):
        return E(rate, size=size) + E(rate, size=size)

    def logp(value, rate):
        return ppl.logp(ppl.Gamma.dist(2, rate), value)

    with ppl.Model() as model:
        ppl.CustomDist("y", ppl.Flat("rate"), dist=total, logp=logp, observed=V)
    assert logp_at(model, rate=2.0) == pytest.approx(stats.gamma.logpdf(V, 2, scale=0.5).sum())
    assert_mean(ppl.draw(ppl.do(model, {"rate": 2.0})["y"], 2000, random_seed=1), 1, 0.71)
    with ppl.Model() as model:
        ppl.CustomDist("y", ppl.HalfNormal("rate"), dist=total, observed=V)
    assert ppl.sample_prior_predictive(5, model).prior_predictive["y"].shape == (1, 5, 4)
    with pytest.raises(NotImplementedError, match="density of CustomDist 'y': there is no rule for add"):
        fit(model)


COMPOUNDS = {
    "list": lambda x: ppl.Mixture.dist([0.3, 0.7], [x(V), N()]),
    "stacked": lambda x: ppl.Mixture.dist([0.1, 0.2, 0.3, 0.4], x(V), shape=2),
    "censored": lambda x: ppl.Censored.dist(x(V), 1, 5),
    "truncated": lambda x: ppl.Truncated.dist(x(V), 1, 5),
    "far tail": lambda x: ppl.Truncated.dist(x(0.0), 500, None),
    "nested": lambda x: ppl.Mixture.dist([0.5, 0.5], [ppl.Truncated.dist(x(0.0), upper=1), x(1.0)]),
}


@pytest.mark.parametrize("name", COMPOUNDS)
@pytest.mark.parametrize(
    "spelling", [lambda mu: pt.exp(N(mu)), lambda mu: ppl.CustomDist.dist(mu, 1, dist=log_normal)]
)
def test_as_a_component(name, spelling):
    derived, family = COMPOUNDS[name](spelling), COMPOUNDS[name](ppl.LogNormal.dist)
    values = assert_draws_follow(derived)[:20]
    for method in ("logp", "logcdf"):
        np.testing.assert_allclose(at(method, derived, values), at(method, family, values), atol=1e-10)


def test_series_are_components_only_as_whole_events():
    def walk(drift, size):
        return N(drift, shape=4).cumsum()

    with pytest.raises(ValueError, match="cumsum ties them"):
        ppl.Mixture.dist([0.5, 0.5], [walk(0, None), N()])
    parts = [ppl.CustomDist.dist(drift, dist=walk, signature="()->(n)") for drift in (-9, 9)]
    mixture = ppl.Mixture.dist([0.5, 0.5], parts)
    expected = np.logaddexp(*(norm(np.diff(V, prepend=0), drift).sum() for drift in (-9, 9))) + np.log(0.5)
    assert at("logp", mixture, V) == pytest.approx(expected)
    assert set(np.sign(ppl.draw(mixture, 50, random_seed=1)).sum(axis=1)) == {-4, 4}


def test_point_masses_in_a_component():
    mixture = ppl.Mixture.dist([0.4, 0.6], [pt.maximum(N(), 0), N()])
    np.testing.assert_allclose(at("logp", mixture, [0, 1, -1]), [np.log(0.2), norm(1), np.log(0.6) + norm(1)])
    assert at("logp", ppl.Censored.dist(N().clip(0, 1), upper=1), 1) == pytest.approx(stats.norm.logsf(1))


def test_a_deterministic_of_unnamed_draws_can_be_observed():
    with ppl.Model() as model:
        noisy = N(ppl.Normal("x"), shape=3)
        ppl.Deterministic("y", ppl.math.clip(noisy, -1, 1))
        with pytest.raises(ValueError, match="'z' uses the same draw as 'y'"):
            ppl.Deterministic("z", 2 * noisy)
    expected = norm(0.2) + norm(0.5, 0.2) + stats.norm.logsf(0.8) + stats.norm.logcdf(-1.2)
    assert logp_at(ppl.observe(model, {"y": [0.5, 1, -1]}), x=0.2) == pytest.approx(expected)
    assert abs(ppl.draw(model["y"], 100, random_seed=1)).max() == 1
    with pytest.raises(NotImplementedError, match="'y' has point masses"):
        fit(model)


@pytest.mark.parametrize(
    ("declare", "error", "message"),
    [
        (lambda: ppl.Normal("y", N() + 1), ValueError, "Normal 'y' uses an unnamed Normal.dist"),
        (lambda: ppl.Potential("y", N() + 1), ValueError, "Potential 'y' uses an unnamed"),
        (lambda: ppl.Mixture("y", [1.0], [N(N())]), NotImplementedError, "random parameter"),
        (lambda: ppl.CustomDist("y", dist=lambda size: N(size[0])), TypeError, "'y', called with size=None"),
        (lambda: ppl.CustomDist("y", dist=lambda size: 1.0), TypeError, "'y' must return a .dist"),
        (lambda: ppl.CustomDist("y", 1, dist=lambda mu: N(mu)), TypeError, r"must take \(param0, size\)"),
        (lambda: ppl.CustomDist("y", dist=lambda size: ppl.Normal("z")), TypeError, "'z'.*Normal.dist"),
        (lambda: ppl.CustomDist("y", dist=lambda size: N(), random=print), TypeError, "not both"),
        (lambda: ppl.CustomDist("y", dist=lambda size: N(), sigma=1), TypeError, "no argument 'sigma'"),
        (lambda: ppl.CustomDist("y", dist=lambda size: N(shape=3), observed=V), ValueError, r"'y'.*\(3,\)"),
    ],
)
def test_refusals(declare, error, message):
    with ppl.Model() as model, pytest.raises(error, match=message):
        declare()
        model.logp()
    assert "z" not in model


def test_two_variables_may_not_share_a_draw():
    noise = N()
    with ppl.Model():
        ppl.CustomDist("a", dist=lambda size: noise + 1)
        with pytest.raises(ValueError, match="'b' uses the same draw as 'a'"):
            ppl.CustomDist("b", noise, dist=lambda x, size: 2 * x)
