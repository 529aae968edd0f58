"""Prior and posterior predictive draws, pointwise likelihoods and the mode."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import ppl_logp as ppl
from tests.model.helpers import assert_mean, fit, grouped_model, norm, pooled

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ordered = ppl.distributions.transforms.ordered


@pytest.fixture(scope="module")
def posterior():
    return fit(grouped_model())


def test_prior_draws_follow_their_parents():
    with ppl.Model(coords={"k": list("ab")}):
        mu = ppl.Normal("mu", 1, 2)
        x = ppl.Normal("x", ppl.Deterministic("twice", 2 * mu), [1, 3], dims="k")
        y = ppl.Normal("y", x.sum(), observed=np.zeros(3))
        ppl.Deterministic("largest", y.max())
        ppl.Bernoulli("coin", 0.2)
        result, again = (ppl.sample_prior_predictive(4000, random_seed=1) for _ in range(2))
    prior, predictive = result.prior, result.prior_predictive
    assert list(prior.data_vars) == ["mu", "twice", "x", "largest", "coin"]
    np.testing.assert_array_equal(prior["largest"], predictive["largest"])
    assert prior["x"].dims == ("chain", "draw", "k")
    assert stats.kstest(pooled((prior["x"] - 2 * prior["mu"]) / [1, 3]).ravel(), "norm").pvalue > 1e-4
    assert stats.kstest(pooled(predictive["y"] - prior["x"].sum("k")).ravel(), "norm").pvalue > 1e-4
    np.testing.assert_array_equal(predictive["largest"], predictive["y"].max("y_dim_0"))
    assert_mean(pooled(prior["coin"]), 0.2, 0.4)
    np.testing.assert_array_equal(again.prior_predictive["y"], predictive["y"])


@pytest.mark.parametrize("gap", [0.0, 1.0])
def test_ordered_variables_are_drawn_in_order(gap):
    with ppl.Model():
        x = ppl.Normal("x", [0, gap], 1, shape=(3, 2), transform=ordered)
    gaps = stats.truncnorm(-gap / np.sqrt(2), np.inf, gap, np.sqrt(2))
    assert stats.kstest(np.diff(ppl.draw(x, 2000, random_seed=1)).ravel(), gaps.cdf).pvalue > 1e-4


def test_prior_draws_say_what_they_cannot_do():
    with ppl.Model():
        ppl.Potential("tilt", ppl.Normal("x"))
        with pytest.warns(UserWarning, match="no account of the Potential 'tilt'"):
            ppl.sample_prior_predictive(2)
        ppl.Flat("anything")
        with pytest.raises(NotImplementedError, match="'anything'"), pytest.warns(UserWarning):
            ppl.sample_prior_predictive(2)


def test_draw_takes_distributions_variables_and_expressions():
    with ppl.Model():
        x = ppl.Normal("x", ppl.Data("centres", [0.0, 10.0]))
    values, squares, counts = ppl.draw([x, x**2, ppl.Poisson.dist(3, shape=4)], 1000, random_seed=1)
    np.testing.assert_allclose(squares, values**2)
    assert_mean(values, [0, 10], 1)
    assert counts.shape == (1000, 4) and counts.dtype == np.int64
    assert ppl.draw(x).shape == (2,) and ppl.draw(ppl.Normal.dist()).shape == ()


def test_posterior_predictions_use_each_draw(posterior):
    result = ppl.sample_posterior_predictive(posterior, grouped_model(), random_seed=1)
    y = result.posterior_predictive["y"]
    assert y.dims == ("chain", "draw", "row") and result.observed_data["y"].shape == (30,)
    residuals = (y - posterior.posterior["mu"]) / posterior.posterior["sigma"]
    assert stats.kstest(residuals.values.ravel(), "norm").pvalue > 1e-4


@pytest.mark.parametrize("rows", [1, 4])
def test_predictions_on_new_rows(posterior, rows):
    with grouped_model():
        ppl.set_data({"x": np.full(rows, 2.0), "group": [2] * rows}, coords={"row": list("pqrs")[:rows]})
        result = ppl.sample_posterior_predictive(
            posterior.copy(), var_names=["mu", "y"], predictions=True, extend_inferencedata=True
        )
    draws = posterior.posterior
    np.testing.assert_allclose(result.predictions["mu"].sel(row="p"), draws["a"][..., 2] + 2 * draws["slope"])
    assert result.predictions["y"].shape == (2, 200, rows)
    assert result.predictions_constant_data["x"].shape == (rows,) and result.constant_data["x"].shape == (30,)


def test_known_labels_keep_their_draws_and_new_ones_come_from_the_prior(posterior):
    with grouped_model(), pytest.warns(UserWarning, match="'a' keeps its posterior draws at known labels"):
        ppl.set_data({}, coords={"farm": ["south", "new", "north"]})
        a = ppl.sample_posterior_predictive(posterior, var_names="a", random_seed=1).posterior_predictive["a"]
    np.testing.assert_array_equal(a.sel(farm="south"), posterior.posterior["a"].sel(farm="south"))
    assert stats.kstest(a.sel(farm="new").values.ravel() / 5, "norm").pvalue > 1e-4


def test_sample_vars_and_freeze_vars(posterior):
    with grouped_model():
        fresh = ppl.sample_posterior_predictive(posterior, sample_vars="slope", random_seed=1)
        ppl.set_data({"x": np.zeros(30)})
        kept = ppl.sample_posterior_predictive(posterior, var_names=["mu"], freeze_vars=["mu"])
    assert stats.kstest(fresh.posterior_predictive["slope"].values.ravel() / 5, "norm").pvalue > 1e-4
    np.testing.assert_array_equal(kept.posterior_predictive["mu"], posterior.posterior["mu"])


def test_a_stored_deterministic_stands_in_for_its_parents_until_the_data_change():
    with grouped_model() as model:
        result = fit(model, var_names=["mu", "sigma"])
        y = ppl.sample_posterior_predictive(result, random_seed=1).posterior_predictive["y"]
        assert float(abs(y - result.posterior["mu"]).max()) < 3
        ppl.set_data({"x": np.zeros(30)})
        with pytest.warns(UserWarning, match="is not among the draws"):
            ppl.sample_posterior_predictive(result)


def test_thinned_and_stacked_draws_keep_their_labels(posterior):
    dataset = xr.Dataset(posterior.posterior.data_vars)
    with grouped_model():
        thinned = ppl.sample_posterior_predictive(dataset.isel(draw=slice(0, None, 50)), var_names="mu")
        stacked = dataset.stack(sample=("chain", "draw"))
        flat = ppl.sample_posterior_predictive(stacked, var_names="mu", sample_dims="sample")
    assert list(thinned.posterior_predictive["draw"].values) == [0, 50, 100, 150]
    xr.testing.assert_allclose(flat.posterior_predictive["mu"].unstack().transpose(..., "row"), dataset["mu"])


def test_log_likelihood_is_pointwise_in_the_users_order():
    x = np.array([2.0, 0.0, 2.0, 1.0, 0.0] * 2000)
    y = np.arange(len(x)) % 7.0
    with ppl.Model() as model:
        b = ppl.Normal("b")
        ppl.Normal("y", b * x, ppl.HalfNormal("s"), observed=y)
        ppl.MvNormal("pair", b * np.ones(2), np.eye(2), observed=np.ones((3, 2)))
    result = fit(model, 101, idata_kwargs={"log_likelihood": True})
    b, s = (result.posterior[name].values[..., None] for name in "bs")
    np.testing.assert_allclose(result.log_likelihood["y"], norm(y, b * x, s), rtol=1e-12)
    np.testing.assert_allclose(result.log_likelihood["pair"], 2 * norm(np.ones(3), b), rtol=1e-12)


def test_what_was_not_stored_can_be_computed_or_is_named(posterior):
    with grouped_model() as model:
        lean = fit(model, var_names=["a", "slope"])
        np.testing.assert_allclose(
            ppl.compute_deterministics(lean.posterior)["mu"], posterior.posterior["mu"]
        )
        with pytest.raises(ValueError, match="needs HalfNormal 'sigma'"):
            ppl.compute_log_likelihood(lean)


@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS", "Powell", "trust-exact"])
def test_the_mode_is_that_of_the_constrained_density(method):
    with ppl.Model():
        rate = ppl.Gamma("rate", 2, 1)
        ppl.Deterministic("wait", 1 / rate)
        ppl.Poisson("y", rate, observed=[3, 5, 4])
        mode = ppl.find_MAP(method)
    assert mode == pytest.approx({"rate_log__": np.log(13 / 4), "rate": 13 / 4, "wait": 4 / 13}, rel=1e-4)


def test_the_search_for_the_mode_survives_a_step_outside_the_support():
    with ppl.Model():
        x = ppl.Flat("x", initval=0.001)
        ppl.Binomial("y", 1000, x, observed=300)
        mode = ppl.find_MAP()
        assert mode["x"] == pytest.approx(0.3, rel=1e-6)
        with pytest.warns(ppl.ConvergenceWarning, match="stopped"):
            ppl.find_MAP(maxiter=1)


def test_an_empty_choice_of_likelihoods_is_refused():
    with grouped_model(), pytest.raises(ValueError, match="var_names is empty"):
        ppl.compute_log_likelihood([{}], var_names=[])
