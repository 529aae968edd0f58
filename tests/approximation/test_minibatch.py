"""A model on minibatches has the posterior of all its rows."""

import warnings

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1003, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=1003)


def assert_exact(approx, weight=1.0, x=X, y=Y):
    covariance = np.linalg.inv(weight * x.T @ x + np.eye(2))
    np.testing.assert_allclose(approx.cov.eval(), covariance, rtol=1e-4)
    np.testing.assert_allclose(approx.mean.eval(), weight * covariance @ x.T @ y, rtol=1e-5)


def regression(likelihood, x=X, y=Y):
    with ppl.Model() as model:
        x, y = ppl.Minibatch(x, y, batch_size=50)
        likelihood(x @ ppl.Normal("b", shape=2), y)
    return model


def test_arrays_stay_aligned():
    rows, x, y = ppl.Minibatch(
        np.arange(1003), pd.DataFrame(X), pd.Series(Y, index=np.arange(1003)[::-1]), batch_size=50
    )
    rows = rows.eval()
    assert len(set(rows)) == 50 and rows.min() < 21 and rows.max() > 980
    np.testing.assert_array_equal(x.eval(), X[rows])
    np.testing.assert_array_equal(y.eval(), Y[rows])
    assert ppl.Minibatch([1.0, 2.0], batch_size=5).eval().shape == (5,)


@pytest.mark.parametrize(
    ("likelihood", "weight"),
    [
        (lambda mu, y: ppl.Normal("y", mu, observed=y, total_size=1003), 1),
        (lambda mu, y: ppl.Normal("y", mu, observed=y, total_size=[2006], shape=50), 2),
        (lambda mu, y: ppl.Potential("y", 1003 / 50 * ppl.logp(ppl.Normal.dist(mu), y)), 1),
        (lambda mu, y: ppl.Potential("y", -0.5 * 1003 * pt.square(y - mu).mean()), 1),
    ],
)
def test_the_posterior_is_that_of_the_mean_over_batches(likelihood, weight):
    assert_exact(ppl.fit(method="fullrank_advi", model=regression(likelihood), random_seed=1), weight)


def test_a_forgotten_total_size_warns():
    with pytest.warns(UserWarning, match="'y' .* counts as 50 rows.* total_size=1003"):
        approx = ppl.fit(method="laplace", model=regression(lambda mu, y: ppl.Normal("y", mu, observed=y)))
    assert_exact(approx, 50 / 1003)


def test_a_total_size_that_new_data_left_behind_warns():
    with ppl.Model():
        x, y = ppl.Minibatch(ppl.Data("x", X[:100]), ppl.Data("response", Y[:100]), batch_size=50)
        ppl.Normal("y", x @ ppl.Normal("b", shape=2), observed=y, total_size=100)
        with warnings.catch_warnings(action="error"):
            assert_exact(ppl.fit(method="laplace"), x=X[:100], y=Y[:100])
        ppl.set_data({"x": X, "response": Y})
        with pytest.warns(UserWarning, match=r"'y' .* 1,003 rows, so each row counts 0.0997"):
            assert_exact(ppl.fit(method="laplace"), 100 / 1003)


def test_an_index_out_of_range_is_told_in_the_users_names():
    with ppl.Model(), pytest.raises(IndexError, match="of 'a', 'group'; at"):
        ppl.Normal("y", ppl.Normal("a", shape=3)[ppl.Minibatch(ppl.Data("group", [7] * 9), batch_size=2)])


def test_gaps_anywhere_are_left_out():
    y = np.where(np.arange(1003) == 1001, np.nan, Y)
    model = regression(lambda mu, y: ppl.Normal("y", mu, observed=y, total_size=1003), y=y)
    with pytest.warns(ppl.ImputationWarning, match="1001"):
        approx = ppl.fit(method="laplace", model=model)
    assert_exact(approx, x=np.delete(X, 1001, axis=0), y=np.delete(Y, 1001))


def test_exact_methods_refuse_it_until_the_batches_are_removed():
    model = regression(
        lambda mu, y: ppl.Normal("y", ppl.Deterministic("mu", mu), observed=y, total_size=1003)
    )
    for method in (ppl.sample, ppl.find_MAP):
        with pytest.raises(ValueError, match="Minibatch, in 'mu', 'y'"):
            method(model=model)
    approx, whole = ppl.fit(method="laplace", model=model), ppl.remove_minibatched_nodes(model)
    np.testing.assert_allclose(ppl.find_MAP(model=whole)["b"], approx.mean.eval(), rtol=1e-5)
    result = approx.sample(5)
    assert "mu" not in result.posterior and result.observed_data["y"].shape == (1003,)
    assert approx.sample(5, var_names=["mu"]).posterior["mu"].shape == (1, 5, 1003)
    for each, rows in ((model, 50), (whole, 1003)):
        assert ppl.sample_posterior_predictive(result, model=each).posterior_predictive["y"].shape == (
            1,
            5,
            rows,
        )


def test_new_data_and_copies():
    with ppl.Model() as model:
        whole = ppl.Data("x", X[:100]), ppl.Data("response", Y[:100])
        x, y = ppl.Minibatch(*whole, batch_size=50)
        ppl.Normal(
            "y", ppl.Normal("c") + x @ ppl.Normal("b", shape=2), observed=y, total_size=whole[0].shape[0]
        )
    with ppl.do(model, {"c": 0.0}):
        ppl.set_data({"x": X})
        with pytest.raises(ValueError, match=r"\[1003, 100\] rows"):
            ppl.fit()
        ppl.set_data({"response": Y})
        assert_exact(ppl.fit(method="laplace"))


def test_total_size_alone_weighs_a_likelihood():
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("mu"), observed=X[:4], total_size=(..., 6))
    expected = stats.norm.logpdf(0) + 3 * stats.norm.logpdf(X[:4]).sum()
    assert model.compile_logp()({"mu": 0.0}) == pytest.approx(expected)
    assert ppl.observe(model, {"y": -X[:4]}).compile_logp()({"mu": 0.0}) == pytest.approx(expected)


@pytest.mark.parametrize("has_rare_column", [False, True])
def test_a_subsample_stands_in_only_where_it_holds(has_rare_column):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60_000, 2))
    x[:, 1] *= rng.random(60_000) < (2e-4 if has_rare_column else 1)
    y = rng.poisson(np.exp(x @ [0.5, -0.3]))
    model = regression(lambda mu, y: ppl.Poisson("y", pt.exp(mu), observed=y, total_size=60_000), x, y)
    approx, mode = ppl.fit(method="laplace", model=model, random_seed=1), np.zeros(2)
    for _ in range(20):
        covariance = np.linalg.inv(x.T * np.exp(x @ mode) @ x + np.eye(2))
        mode += covariance @ (x.T @ (y - np.exp(x @ mode)) - mode)
    sd = np.sqrt(covariance.diagonal())
    assert np.abs((approx.mean.eval() - mode) / sd).max() < 0.02
    np.testing.assert_allclose(approx.std.eval(), sd, rtol=0.02)
    whole = ppl.remove_minibatched_nodes(model).value_and_grad()
    assert (approx._fitted.space.target.cost < whole.cost / 3) != has_rare_column


def _two_calls(mu, y):
    ppl.Normal("y", mu, observed=ppl.Minibatch(Y, batch_size=50), total_size=1003)


@pytest.mark.parametrize(
    ("likelihood", "words"),
    [
        (_two_calls, "'y' reads batches from 2 calls"),
        (
            lambda mu, y: ppl.Potential("y", -pt.square((y - mu).sum())),
            "'y' .* neither a finite sum nor a mean",
        ),
        (
            lambda mu, y: ppl.Normal("y", ppl.Normal("z", mu), observed=y, total_size=1003),
            "'z' has an element",
        ),
        (lambda mu, y: ppl.Normal("y", mu + np.ones(50), observed=y, total_size=1003), "all rows.*'y'"),
        (lambda mu, y: ppl.Normal("y", mu, observed=y, total_size=0), "positive whole number"),
        (lambda mu, y: ppl.Normal("y", mu, observed=y, total_size=(3, 4)), "1 axes"),
        (lambda mu, y: ppl.Normal("y", mu, total_size=9), "'y' needs observations"),
        (lambda mu, y: ppl.Minibatch(X, Y[1:], batch_size=5), "one length"),
        (lambda mu, y: ppl.Minibatch(mu, batch_size=5), "must be data"),
        (lambda mu, y: ppl.Minibatch(Y, batch_size=0), "batch_size"),
    ],
)
def test_what_is_refused(likelihood, words):
    with pytest.raises(ValueError, match=words):
        ppl.fit(model=regression(likelihood))


def test_dims_along_a_batch_and_two_data_sets():
    with ppl.Model(coords={"row": range(10)}):
        mu = ppl.Normal("mu")
        ppl.Normal("y", mu, observed=ppl.Minibatch(np.ones(100), batch_size=10), total_size=100, dims="row")
        ppl.Normal("z", mu, observed=ppl.Minibatch(np.zeros(299), batch_size=1), total_size=299)
        approx = ppl.fit()
        assert "Normal 'z'" in ppl.explain()
    assert (approx.mean.eval(), approx.std.eval()) == pytest.approx((0.25, 0.05))
    assert approx.sample(2).observed_data["y"].shape == (100,)


def test_a_row_outside_the_subsample_still_bounds_a_variable():
    values = np.random.default_rng(0).random(200_000)
    values[1234] = 1.5
    with ppl.Model():
        batch, top = ppl.Minibatch(values, batch_size=100), ppl.HalfNormal("top", 3, initval=2)
        ppl.Uniform("y", 0, top, observed=batch, total_size=len(values))
        with pytest.warns(UserWarning):  # No normal suits a posterior that is highest at its bound.
            draws = ppl.fit(random_seed=1).sample(100).posterior["top"]
    # The posterior is nearly exponential above the largest value, with a mean excess of 1.5 / 200,000.
    assert draws.min() >= 1.5 and draws.max() < 1.5001


def test_the_log_likelihood_of_one_batch_warns():
    model = regression(lambda mu, y: ppl.Normal("y", mu, observed=y, total_size=1003))
    result = ppl.fit(method="laplace", model=model).sample(3)
    with pytest.warns(UserWarning, match="'y' covers the rows of one Minibatch"):
        ppl.compute_log_likelihood(result, model=model, extend_inferencedata=False)
    ppl.compute_log_likelihood(result, model=ppl.remove_minibatched_nodes(model))
    expected = stats.norm.logpdf(Y, result.posterior["b"].values @ X.T)
    np.testing.assert_allclose(result.log_likelihood["y"], expected)
