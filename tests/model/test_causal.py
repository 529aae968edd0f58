"""`do` and `observe`, against densities written by hand and closed-form effects."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import ppl_logp as ppl
from tests.model.helpers import assert_mean, fit, logp_at, norm, pooled

W = np.array([0.5, -1.0, 2.0])
SEEN = np.array([1.0, 2.0, 3.0])


@pytest.fixture
def model():
    with ppl.Model(coords={"unit": list("abc")}) as model:
        w = ppl.Data("w", W, dims="unit")
        x = ppl.Normal("x", initval=0.3)
        s = ppl.HalfNormal("s", initval=2.0)
        y = ppl.Normal("y", x + w, s, dims="unit", initval=x * np.ones(3))
        twice = ppl.Deterministic("twice", 2 * y, dims="unit")
        ppl.Normal("z", twice, observed=SEEN, dims="unit")
        ppl.Potential("pull", -(y**2))
    return model


def density(x, log_s, y, w=W, z=SEEN, twice=None, without=()):
    twice, s = 2 * y if twice is None else twice, np.exp(log_s)
    terms = {"x": norm(x), "s": stats.halfnorm.logpdf(s) + log_s, "y": norm(y, x + w, s), "z": norm(z, twice)}
    return sum(np.sum(term) for name, term in terms.items() if name not in without) - np.sum(y**2)


def names(variables):
    return [x.name for x in variables]


Y = np.array([0.2, 0.7, -0.4])
POINT = {"x": 0.4, "s_log__": -0.3, "y": Y}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"x": 2}, density(2.0, -0.3, Y, without="x")),
        ({"y": [1, 2, 4]}, density(0.4, -0.3, np.array([1.0, 2, 4]), without="y")),
        ({"y": 1.5}, density(0.4, -0.3, np.full(3, 1.5), without="y")),
        ({"s": 3.0, "x": -1.0}, density(-1.0, np.log(3), Y, without="sx")),
        ({"twice": pd.Series([5, 6, 7])}, density(0.4, -0.3, Y, twice=np.array([5, 6, 7]))),
        ({"w": 1}, density(0.4, -0.3, Y, w=1.0)),
        ({"z": [0, 0, 0]}, density(0.4, -0.3, Y, without="z")),
    ],
)
def test_an_intervention_drops_its_term_and_reaches_all_that_follows(model, values, expected):
    before = str(model), model.initial_point()
    new = ppl.do(model, values)
    assert logp_at(new, **POINT) == pytest.approx(expected)
    assert set(values) <= set(names(new.data_vars))
    assert new.named_vars_to_dims == model.named_vars_to_dims and new.coords == model.coords
    assert logp_at(model, **POINT) == pytest.approx(density(0.4, -0.3, Y))
    np.testing.assert_equal((str(model), model.initial_point()), before)
    assert logp_at(pickle.loads(pickle.dumps(new)), **POINT) == pytest.approx(expected)


def test_the_two_models_share_nothing(model):
    new = ppl.do(model, {model["x"]: 2.0})
    ppl.set_data({"w": W + 1, "x": 5.0}, new)
    assert logp_at(new, **POINT) == pytest.approx(density(5.0, -0.3, Y, w=W + 1, without="x"))
    assert logp_at(model, **POINT) == pytest.approx(density(0.4, -0.3, Y))
    ppl.set_data({"w": [0.0]}, new, coords={"unit": ["d"]})
    assert model.coords == {"unit": tuple("abc")}
    with new:
        ppl.Normal("more")
    assert "more" not in model


def test_initial_values_stay_and_follow_the_intervention(model):
    point = ppl.do(model, {"x": 4.0}).initial_point()
    np.testing.assert_allclose(point["y"], 4.0)
    np.testing.assert_allclose(point["s_log__"], np.log(2))
    assert list(ppl.observe(model, {"y": Y}).initial_point()) == ["x", "s_log__"]


def test_expressions_may_read_later_variables_and_other_interventions(model):
    new = ppl.do(model, {"x": model["s"] + 1})
    assert names(new.deterministics) == ["x", "twice"]
    assert logp_at(new, **POINT) == pytest.approx(density(np.exp(-0.3) + 1, -0.3, Y, without="x"))
    both = ppl.do(model, {"y": model["x"] + 1, "x": 2.0})
    assert logp_at(both, **POINT) == pytest.approx(density(2.0, -0.3, np.full(3, 3.0), without="xy"))


def test_a_shift_keeps_the_variable_itself(model):
    with pytest.warns(UserWarning, match="'do_x'"):
        new = ppl.do(model, {"x": model["x"] + 10})
    assert logp_at(new, **POINT) == pytest.approx(density(10.4, -0.3, Y, without="x") + norm(0.4))


def test_a_random_intervention(model):
    new = ppl.do(model, {"y": ppl.Exponential.dist(2.0)})
    y = np.exp(Y)
    expected = density(0.4, -0.3, y, without="y") + np.sum(stats.expon.logpdf(y, scale=0.5) + Y)
    assert logp_at(new, **POINT, y_log__=Y) == pytest.approx(expected)


def test_pruning(model):
    with model:
        ppl.Normal("leaf", model["y"])
    assert list(ppl.do(model, {"y": Y}, prune_vars=True).named_vars) == ["y", "twice", "z", "pull"]


def test_observing(model):
    new = ppl.observe(model, {"y": xr.DataArray(SEEN, dims="unit"), "z": Y, "s": 2})
    assert names(new.free_RVs) == ["x"] and names(new.observed_RVs) == ["s", "y", "z"]
    assert logp_at(new, **POINT) == pytest.approx(density(0.4, np.log(2), SEEN, z=Y) - np.log(2))
    assert names(model.observed_RVs) == ["z"]
    follows = ppl.observe(model, {"y": model["w"]})
    follows.set_data("w", Y)
    assert logp_at(follows, **POINT) == pytest.approx(density(0.4, -0.3, Y, w=Y))


@pytest.mark.parametrize("family", [ppl.Exponential, ppl.Poisson])
@pytest.mark.parametrize("data", [[1, np.nan, 3], np.ma.masked_equal([1, 9, 3], 9), pd.array([1, None, 3])])
def test_gaps_are_treated_as_in_a_declaration(family, data):
    def build(observed):
        with ppl.Model() as model:
            family("y", ppl.HalfNormal("rate"), shape=3, observed=observed)
        return model

    with pytest.warns(ppl.ImputationWarning):
        new = ppl.observe(build(None), {"y": data})
    with pytest.warns(ppl.ImputationWarning):
        declared = build(data)
    point = {"rate_log__": 0.3, "y_unobserved_log__": [0.2], "y_unobserved": [2]}
    assert list(new.named_vars) == list(declared.named_vars)
    assert (logp := new.compile_logp()(point)) == declared.compile_logp()(point)
    assert logp_at(ppl.observe(new, {"y": SEEN}), **point) == logp_at(build(SEEN), **point)
    assert list(ppl.do(new, {"y": SEEN}).named_vars) == ["rate", "y"]
    scaled = ppl.do(new, {"rate": np.exp(0.3)}).compile_logp()(point)
    assert scaled == pytest.approx(logp - stats.halfnorm.logpdf(np.exp(0.3)) - 0.3)


def test_bounds_closures_and_processes_follow():
    def build(top):
        with ppl.Model() as model:
            top = ppl.HalfNormal("top") if top is None else ppl.Data("top", top)
            u = ppl.Uniform("u", 0, top)
            ppl.CustomDist("c", u, logp=lambda value, u: -((value - u * top) ** 2), observed=1.0)
            process = ppl.gp.Marginal(cov_func=ppl.gp.cov.Matern32(1, ls=top))
            process.marginal_likelihood("g", X=W[:, None], y=SEEN, sigma=u)
        return model

    new, expected = ppl.do(build(None), {"top": 3.0}), build(3.0)
    np.testing.assert_allclose(*(np.hstack(m.value_and_grad()(np.array([0.4]))) for m in (new, expected)))
    draws = (ppl.draw(m["g"], 3, random_seed=1) for m in (new, expected))
    np.testing.assert_allclose(*draws)


def test_a_long_model_is_not_too_deep():
    with ppl.Model() as model:
        total = x = ppl.Normal("x")
        for _ in range(1500):
            total = total + x
        ppl.Deterministic("total", total)
    assert ppl.do(model, {"x": 2.0})["total"].eval() == 3002


@pytest.mark.parametrize(
    ("call", "values", "error", "message"),
    [
        (ppl.do, {"xx": 1}, ValueError, "did you mean 'x'"),
        (ppl.do, {"y": [1, 2]}, ValueError, r"'y' has shape \(2,\)"),
        (ppl.do, {"x": [1, 2]}, ValueError, r"'x' has shape \(2,\)"),
        (ppl.do, {"s": -1}, ValueError, "'y': sigma must be positive"),
        (ppl.do, {"x": np.nan}, ValueError, "'x'"),
        (ppl.do, {"x": None}, TypeError, "'x'"),
        (ppl.do, {"pull": 0}, TypeError, "Potential 'pull'"),
        (ppl.do, ["x"], TypeError, "takes a dict"),
        (ppl.observe, {"y": [1, 2]}, ValueError, r"'y' has shape \(2,\)"),
        (ppl.observe, {"x": [1, 2]}, ValueError, "other variables depend on it"),
        (ppl.observe, {"twice": Y}, TypeError, "Deterministic 'twice'"),
        (ppl.observe, {"w": Y}, TypeError, "set_data"),
    ],
)
def test_refusals(model, call, values, error, message):
    with pytest.raises(error, match=message):
        call(model, values)


def test_circles_strangers_and_fractions_are_refused(model):
    with pytest.raises(ValueError, match="in a circle: 'x', 'twice', 'y'"):
        ppl.do(model, {"x": model["twice"].sum()})
    with pytest.raises(ValueError, match="another model"):
        ppl.do(model, {"x": model.copy()["s"]})
    with ppl.Model() as counts:
        ppl.Poisson("n", 3)
    with pytest.raises(ValueError, match="'n' must be a whole number"):
        ppl.do(counts, {"n": 0.5})


def test_a_confounded_effect_is_recovered():
    with ppl.Model(coords={"i": range(400)}) as general:
        effect, bias = ppl.Normal("effect", 0, 5), ppl.Normal("bias", 0, 5)
        z = ppl.Normal("z", dims="i")
        treated = ppl.Bernoulli("treated", logit_p=2 * z, dims="i")
        ppl.Normal("y", ppl.Deterministic("mean", effect * treated + bias * z, dims="i"), dims="i")
    truth = ppl.do(general, {"effect": 1.0, "bias": 3.0})
    data = dict(zip(("z", "treated", "y"), ppl.draw([truth.z, truth.treated, truth.y], 1, 2), strict=True))
    fitted = ppl.observe(general, data)
    draws = fit(fitted, 500)
    design = np.c_[data["treated"], data["z"]]
    cov = np.linalg.inv(design.T @ design + np.eye(2) / 25)

    def outcomes(level):
        world = ppl.do(fitted, {"treated": level, "z": data["z"]})
        return pooled(ppl.sample_posterior_predictive(draws, world, ["mean"]).posterior_predictive["mean"])

    effects = (outcomes(1) - outcomes(0)).mean(axis=1)
    assert_mean(effects[::5], (cov @ design.T @ data["y"])[0], np.sqrt(cov[0, 0]))


@pytest.mark.parametrize("value", [lambda m: 100.0, lambda m: m["s"] + 100])
def test_stale_draws_of_what_follows_are_announced(model, value):
    draws, new = fit(model, 20, 1), ppl.do(model, {"x": value(model)})
    with pytest.warns(UserWarning, match="'y' keeps its posterior draws.*'x'"):
        ppl.sample_posterior_predictive(draws, new, ["y"])
    with pytest.warns(UserWarning, match="Potential"):
        fresh = ppl.sample_posterior_predictive(draws, new, sample_vars=["y"]).posterior_predictive
    assert fresh["y"].min() > 80
