"""Runs that the first release stored go on, unless their model or data really differ."""

import shutil
import warnings
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import ppl_logp as ppl
from ppl_logp.model.dimensions import same_labels
from tests.store.helpers import contents
from tests.store.released import OPTIONS, black_box, corrected, missing_counts, rewritten

pytestmark = pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")


@pytest.fixture
def stores(tmp_path):
    for archive in Path(__file__).parent.glob("released-*.zip"):
        shutil.unpack_archive(archive, tmp_path)
    return tmp_path


def test_the_same_model_goes_on_and_predicts(stores):
    before, model = ppl.load(path := stores / "rewritten").posterior, rewritten()
    for draws in (8, 10):
        with pytest.warns(UserWarning, match="Another release began"):
            fit = ppl.sample(draws, model=model, store=path, **OPTIONS)
    for name, values in before.items():
        xr.testing.assert_equal(fit.posterior[name].isel(draw=slice(5)), values)
    assert fit.posterior.sizes["draw"] == 10 and fit.sample_stats.attrs["finished"] == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        again = ppl.sample_posterior_predictive(fit, model=model, var_names=["power"], progressbar=False)
    np.testing.assert_allclose(
        again.posterior_predictive["power"].values, fit.posterior["effect"].values ** 2
    )


@pytest.mark.filterwarnings("ignore:Another release began", "ignore::ppl_logp.FallbackWarning")
@pytest.mark.parametrize("build", [missing_counts, black_box])
def test_a_run_goes_on_by_the_updates_that_began_it(stores, build):
    before = ppl.load(path := stores / build.__name__).posterior
    fit = ppl.sample(8, model=build(), store=path, **OPTIONS)
    assert list(fit.posterior.data_vars) == list(before.data_vars) and fit.posterior.sizes["draw"] == 8
    for name, values in before.items():
        xr.testing.assert_equal(fit.posterior[name].isel(draw=slice(5)), values)


def test_draws_without_an_imputed_count_still_predict_and_score(stores):
    fit, model = ppl.load(stores / "missing_counts"), missing_counts()
    ppl.compute_log_likelihood(fit, model=model, progressbar=False)
    ppl.sample_posterior_predictive(fit, model=model, extend_inferencedata=True, progressbar=False)
    rates = fit.posterior["rate"].values[..., None]
    np.testing.assert_allclose(fit.log_likelihood["y"], stats.poisson.logpmf([1, 4], rates))
    assert fit.posterior_predictive["y"].shape == (2, 5, 3)


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({"scale": 1.001}, {}, "different model"),
        ({"bend": 1e-3}, {}, "different model"),
        ({"power": 3}, {}, "different model"),
        ({"dims": "other"}, {}, "different model"),
        ({"last": 0.3 + 1e-15}, {}, "observations of 'imputed_observed'"),
        ({"labels": ["b", None, "a"]}, {}, "dimension 'site'"),
        ({}, {"tune": 101}, "different settings: tune=100"),
    ],
)
def test_a_real_difference_is_refused(stores, changes, options, reason):
    before = contents(stores)
    with pytest.raises(ppl.StoreError, match=reason):
        ppl.sample(8, model=rewritten(**changes), store=stores / "rewritten", **OPTIONS | options)
    assert contents(stores) == before


def test_a_posterior_that_has_been_corrected_is_refused_and_still_loads(stores):
    with pytest.raises(ppl.StoreError, match="the release that began it computed the model otherwise"):
        ppl.sample(8, model=corrected(), store=stores / "corrected", **OPTIONS)
    assert ppl.load(stores / "corrected").posterior["slope"].shape == (2, 5)


@pytest.mark.parametrize(
    "labels",
    [
        ["a", None],
        ["a", pd.NA],
        [True, None],
        [date(2020, 1, 2), None],
        [Decimal("0.5"), Decimal(2)],
        [b"a", b"b"],
        [(np.int64(1), "a"), (np.int64(2), "a")],
    ],
    ids=str,
)
def test_labels_that_the_release_held_as_text_are_recognised(labels):
    then = list(map(str, labels))
    assert same_labels(then, labels) and not same_labels(then[::-1], labels)
