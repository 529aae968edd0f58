"""Missing observations in a whole analysis: imputed, predicted, or left out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl_logp as ppl
from tests.model.helpers import assert_mean, fit, pooled

pytestmark = pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")


@pytest.mark.parametrize(
    "observed",
    [[1.0, np.nan, 3.0], [1, None, 3], np.ma.array([1, 9, 3], mask=[0, 1, 0]), pd.array([1, pd.NA, 3])],
)
def test_continuous_gaps_become_free_variables(observed):
    with ppl.Model() as model, pytest.warns(ppl.ImputationWarning, match="'y'.*row 1"):
        ppl.Gamma("y", [2, 3, 4], ppl.HalfFlat("rate"), observed=observed)
    expected = stats.gamma.logpdf([1, np.exp(0.3), 3], [2, 3, 4]).sum() + 0.3
    assert list(model.factors) == ["rate", "y_unobserved", "y_observed"]
    assert model.compile_logp()({"rate_log__": 0, "y_unobserved_log__": [0.3]}) == pytest.approx(expected)


def test_each_gap_keeps_its_own_bounds():
    upper = np.array([[1.0, 10.0], [100.0, 1000.0]])
    with ppl.Model() as model:
        ppl.Uniform("y", 0.9 * upper, upper, observed=[[0.95, np.nan], [np.nan, 950]])
    completed = pooled(fit(model).posterior["y"])
    assert ((completed > 0.9 * upper) & (completed < upper)).all()
    np.testing.assert_array_equal(completed.std(axis=0) > 0.1, [[False, True], [True, False]])


def test_a_multivariate_gap_is_conditioned_on_its_row():
    with ppl.Model() as model:
        ppl.MvNormal("y", np.zeros(2), [[1, 0.8], [0.8, 1]], observed=[[2.0, np.nan]])
    assert_mean(pooled(fit(model, 2000).posterior["y_unobserved"])[::8], 1.6, 0.6)


def test_an_imputed_predictor_learns_from_the_response():
    with ppl.Model() as model:
        x = ppl.Normal("x", observed=[0.0, np.nan])
        ppl.Normal("y", x, observed=[0.0, 3.0])
    assert_mean(pooled(fit(model, 2000).posterior["x"])[::8, 1], 1.5, np.sqrt(0.5))


def test_an_imputed_response_is_checked_and_predicted_on_new_rows():
    with ppl.Model() as model:
        mean = ppl.Normal("b", 0, 10) * ppl.Data("x", [1.0, 2.0, 3.0, 4.0])
        ppl.Normal("y", mean, 0.01, observed=[2, np.nan, 6, 8])
        result = ppl.compute_log_likelihood(fit(model))
        check = ppl.sample_posterior_predictive(result, random_seed=1).posterior_predictive
        ppl.set_data({"x": [10.0]})
        new = ppl.sample_posterior_predictive(result, random_seed=1).posterior_predictive
    assert result.log_likelihood["y_observed"].shape == (2, 200, 3)
    np.testing.assert_array_equal(check["y_observed"], check["y"].values[..., [0, 2, 3]])
    np.testing.assert_allclose(new["y"].mean(("chain", "draw")), [20], atol=0.02)


def test_discrete_gaps_are_imputed_and_the_response_keeps_its_name():
    with ppl.Model(coords={"day": list("abc")}) as model:
        rate = ppl.Gamma("rate", 1, 1)
        ppl.Poisson("y", rate * [1, 100, 1], observed=[4, None, 6], dims="day")
        result = ppl.compute_log_likelihood(fit(model, 2000))
        predicted = ppl.sample_posterior_predictive(result, random_seed=1).posterior_predictive["y"]
    rates = result.posterior["rate"].values[..., None]
    np.testing.assert_allclose(result.log_likelihood["y"], stats.poisson.logpmf([4, 6], rates))
    assert list(result.log_likelihood["y_dim_0"].values) == ["a", "c"]
    assert_mean(pooled(predicted)[::8, 1], 1100 / 3, 113)
    assert_mean(pooled(result.posterior["y_unobserved"])[::8, 0], 1100 / 3, 113)
    np.testing.assert_array_equal(result.observed_data["y"], [4, np.nan, 6])


def test_a_point_may_leave_out_an_imputed_count():
    with ppl.Model() as model:
        ppl.Poisson("y", ppl.HalfFlat("rate"), observed=[4, None, 6])
    logp, slope, point = model.compile_logp(), model.compile_dlogp(), {"rate_log__": 0.0}
    seen = stats.poisson.logpmf([4, 6], 1).sum()
    assert (logp(point), *slope(point)) == pytest.approx((seen, 9))
    assert model.value_and_grad(backend="pytensor")(np.zeros(1))[0] == pytest.approx(seen)
    assert sum(model.point_logps(point, round_vals=12).values()) == pytest.approx(seen)
    point["y_unobserved"] = [3]
    assert (logp(point), *slope(point)) == pytest.approx((seen + stats.poisson.logpmf(3, 1), 11))


def test_gaps_in_a_data_response_are_left_out_and_the_warning_says_why():
    with ppl.Model() as model, pytest.warns(ppl.ImputationWarning, match="left out.*not in a Data"):
        ppl.Normal("y", ppl.Flat("mu"), observed=ppl.Data("response", [1.0, np.nan, 3.0]))
    assert model.compile_logp()({"mu": 0.0}) == pytest.approx(stats.norm.logpdf([1, 3]).sum())


@pytest.mark.parametrize("response", [[np.nan] * 3, [np.nan, 1.0]])
def test_gaps_that_set_data_lets_pass_are_announced_by_the_fit(response):
    with ppl.Model() as model:
        mean = ppl.Normal("b") * ppl.Data("x", [1.0, 2.0, 3.0])
        ppl.Normal("y", mean, observed=ppl.Data("response", [1.0, 2.0, 3.0]))
        ppl.set_data({"response": response})
        ppl.set_data({"x": np.ones(len(response))})
    with pytest.warns(ppl.ImputationWarning, match="'y' is missing at rows? 0"):
        model.logp()


def test_a_gap_that_is_left_out_cannot_feed_another_variable():
    with ppl.Model(), pytest.raises(ValueError, match="'y' depends on Poisson 'count'.*missing"):
        count = ppl.Poisson("count", ppl.HalfNormal("rate"), observed=ppl.Data("seen", [1, None]))
        ppl.Normal("y", ppl.Deterministic("double", 2 * count), observed=[1, 2])
        ppl.sample()
