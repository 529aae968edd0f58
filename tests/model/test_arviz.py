"""Results in the installed ArviZ."""

import datetime

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppl_logp as ppl
from ppl_logp import results
from tests.model.helpers import fit, grouped_model

IS_OLD = az.__version__.startswith("0.")


@pytest.fixture(scope="module")
def result():
    with grouped_model() as model:
        result = ppl.compute_log_likelihood(fit(model, 500))
        return ppl.sample_posterior_predictive(result, extend_inferencedata=True, random_seed=1)


def test_summary(result):
    table = az.summary(result, var_names=["a", "slope"])
    assert list(table.index) == ["a[north]", "a[east]", "a[south]", "slope"]
    np.testing.assert_allclose(table["mean"].astype(float), [-2, 0, 3, 1.5], atol=0.4)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_loo_and_compare(result):
    with ppl.Model(coords={"row": result.observed_data["row"]}) as flat:
        ppl.Normal(
            "y", ppl.Normal("m"), ppl.HalfNormal("s", 5), observed=result.observed_data["y"], dims="row"
        )
        other = ppl.compute_log_likelihood(fit(flat, 500))
    assert az.loo(result, pointwise=True).pareto_k.shape == (30,)
    assert list(az.compare({"flat": other, "grouped": result}).index) == ["grouped", "flat"]


def test_plots(result):
    for plot in (lambda x: az.plot_trace(x, var_names=["a"]), az.plot_ppc if IS_OLD else az.plot_ppc_dist):
        plot(result)
        assert any(axes.lines or axes.collections for axes in plt.gcf().axes)
        plt.close("all")


def assert_same(one, other, groups):
    for name in groups:
        xr.testing.assert_equal(results.group_of(one, name), results.group_of(other, name))


def test_netcdf_round_trip(result, tmp_path):
    result.to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    assert_same(result, loaded, ["posterior", "sample_stats", "log_likelihood", "observed_data"])
    assert loaded.sample_stats.attrs["metric"] == result.sample_stats.attrs["metric"]
    predicted = ppl.sample_posterior_predictive(loaded, grouped_model(), random_seed=1)
    assert_same(result, predicted, ["posterior_predictive"])


def test_a_later_fit_is_labelled_as_the_first_and_shares_nothing_with_it():
    model = grouped_model()
    first = fit(model, random_seed=2)
    first.posterior.attrs["note"] = first.observed_data.attrs["note"] = "mine"
    quick = fit(model)
    assert_same(quick, fit(grouped_model()), ["posterior", "sample_stats", "observed_data", "constant_data"])
    assert "note" not in {*quick.posterior.attrs, *quick.observed_data.attrs}
    assert not np.shares_memory(first.posterior["a"].values, quick.posterior["a"].values)
    own = results.group_of(quick, "posterior")
    rebuilt = xr.Dataset.from_dict(own.to_dict(data="array"))
    xr.testing.assert_identical(own, rebuilt)
    assert own.sizes == rebuilt.sizes and set(own.xindexes) == set(rebuilt.xindexes)
    if not IS_OLD:
        assert quick["posterior"].path == "/posterior" and quick["posterior"].parent is quick
        assert quick.sel(draw=[3])["posterior/a"].shape == (2, 1, 3)


@pytest.mark.parametrize(
    "labels",
    [
        ["a/b", '<b>"ü"</b>'],
        pd.Series(["x", "y"], dtype="category"),
        pd.Categorical(["x", "y"]).categories,
        pd.Series([7, 8], dtype="Int64"),
        pd.date_range("2020", periods=2),
        pd.date_range("2020", periods=2, tz="Europe/Oslo"),
        pd.period_range("2020-01", periods=2, freq="M"),
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
        pd.interval_range(0, 2),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]),
        [("a", 1), ("b", 2)],
        ["a", 1],
        [True, False],
        {"a": 1, "b": 2}.keys(),
    ],
)
def test_any_labels_can_be_saved_and_predicted_from(labels, tmp_path):
    with ppl.Model(coords={"k": labels}) as model:
        ppl.Normal("y", ppl.Normal("x", dims="k"), observed=[1, 2], dims="k")
        fit(model, 10).to_netcdf(tmp_path / "fit.nc")
        loaded = az.from_netcdf(tmp_path / "fit.nc")
        again = ppl.sample_posterior_predictive(loaded, var_names="x").posterior_predictive
    np.testing.assert_array_equal(again["x"], loaded.posterior["x"])
    assert len(set(loaded.posterior["k"].values)) == 2


def test_awkward_names_survive_a_file(tmp_path):
    names = ['say "hi"', "a b", "<b>σ", "back\\slash", "[red]%d{x}"]
    with ppl.Model(coords={"per/day": [1, 2]}) as model:
        for name in names:
            ppl.HalfNormal(name)
        with pytest.warns(UserWarning, match="mg∕kg"):
            ppl.Normal("mg/kg", dims="per/day")
    fit(model, 10).to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc").posterior
    assert set(loaded.data_vars) == {*names, "mg∕kg"}
    assert loaded["mg∕kg"].dims[-1] == "per∕day"
