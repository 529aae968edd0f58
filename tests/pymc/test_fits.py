"""Fits of a `pymc.Model`, and what PyMC can do with them."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import arviz as az
import numpy as np
import pandas as pd
import pytensor
import pytest
import xarray as xr
from scipy import stats

import ppl_logp as ppl
from ppl_logp.assembler import jit

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from tests.pymc import features  # noqa: E402
from tests.pymc.compare import MODE  # noqa: E402

SHORT = {"draws": 40, "chains": 2, "random_seed": 1, "quiet": True, "compute_convergence_checks": False}
RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=30), np.arange(30) % 3
Y = RNG.normal(X + GROUP, 0.5)


def regression():
    with pm.Model(coords={"group": list("abc"), "day": pd.date_range("2020-01-01", periods=30)}) as model:
        x, group = pm.Data("x", X, dims="day"), pm.Data("index", GROUP, dims="day")
        a = pm.Normal("a", 0, pm.Data("scale", 3.0), dims="group")
        mean = pm.Deterministic("mean", a[group] + pm.Normal("b", 0, 3) * x, dims="day")
        pm.Normal("y", mean, 0.5, observed=pm.Data("response", Y, dims="day"), dims="day")
        pm.Poisson("count", pm.Gamma("rate", 2, 1, shape=2), observed=[[1, 4], [0, 6]])
    return model


def assert_posterior_is_exact(fit, x, group, y):
    design = np.column_stack([np.eye(3)[group], x])
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.eye(4) / 9)
    expected = [*(covariance @ design.T @ y / 0.25), 3 / 3, 12 / 3]
    summary = az.summary(fit, var_names=["a", "b", "rate"], round_to="none")
    assert np.abs((summary["mean"] - expected) / summary["mcse_mean"]).max() < 4.5


def test_the_posterior_and_a_refit_that_compiles_nothing(monkeypatch):
    with regression():
        assert_posterior_is_exact(ppl.sample(random_seed=1, quiet=True), X, GROUP, Y)
        pm.set_data(
            {"x": RNG.normal(size=45), "index": np.arange(45) % 3, "response": RNG.normal(size=45)},
            coords={"day": range(45)},
        )
        ppl.sample(**SHORT)
        x, group, y = RNG.normal(size=45), np.arange(45) % 3, RNG.normal(size=45)
        pm.set_data({"x": x, "index": group, "response": y})
        for module, name in ((jit, "compile_module"), (pytensor, "function"), (pm.pytensorf, "compile")):
            monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("something was compiled"))
        fit = ppl.sample(random_seed=1, quiet=True)
    assert_posterior_is_exact(fit, x, group, y)
    assert fit.posterior["day"].values.tolist() == list(range(45))
    np.testing.assert_array_equal(fit.observed_data["y"], y)


def test_a_normal_under_the_zero_sum_transform():
    with pm.Model():
        pm.Normal("a", [0, 1, 5], 2, transform=pm.distributions.transforms.ZeroSumTransform([-1]))
        fit = ppl.sample(random_seed=1, quiet=True)
    np.testing.assert_allclose(fit.posterior["a"].sum("a_dim_0"), 0, atol=1e-12)
    summary = az.summary(fit, round_to="none")
    assert np.abs((summary["mean"] - [-2, -1, 3]) / summary["mcse_mean"]).max() < 4.5
    assert np.abs((summary["sd"] - 2 * np.sqrt(2 / 3)) / summary["mcse_sd"]).max() < 4.5


def state(model):
    graphs = pytensor.dprint([*model.named_vars.values()], file="str", id_type="id", print_type=True)
    return graphs, list(vars(model)), [x.get_value().tobytes() for x in model.data_vars]


def test_a_model_that_grew_is_read_again():
    with pm.Model():
        a = pm.Normal("a")
        ppl.sample(**SHORT)
        pm.Normal("y", a, 0.01, observed=5.0)
        assert abs(ppl.sample(**SHORT).posterior["a"] - 5).max() < 0.1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("build", [regression, *(lambda x=x: features.built(x) for x in features.LAID_OUT)])
def test_the_result_is_laid_out_as_pymcs(build):
    model = build()
    before = state(model)
    ours = ppl.sample(model=model, **SHORT | {"draws": 2})
    assert state(model) == before
    options = {"nuts_sampler": "pymc", "compile_kwargs": {"mode": MODE}, "cores": 1, "max_treedepth": 1}
    theirs = pm.sample(model=model, tune=1, **SHORT | options | {"draws": 2})
    assert ours.children.keys() == theirs.children.keys()
    timings = ["perf_counter_diff", "perf_counter_start", "process_time_diff"]
    left_out = [*timings, "largest_eigval", "smallest_eigval"]
    left_out += ["counts", "counts_dim_0"]  # PyMC 6.0 lists a response that it casts among the constants too.
    for name in ours.children:
        own, expected = (
            ours[name].to_dataset(),
            theirs[name].to_dataset().drop_vars(left_out, errors="ignore"),
        )
        if name.endswith("_data"):
            xr.testing.assert_equal(own, expected)
        else:
            xr.testing.assert_equal(xr.zeros_like(own), xr.zeros_like(expected))
        assert {k for k, x in own.items() if x.dtype != expected[k].dtype} <= {
            "n_steps"
        }  # Theirs is a float.


@pytest.mark.filterwarnings("ignore")
def test_pymc_predicts_and_scores_from_our_draws():
    asked = {"log_likelihood": ["y"], "log_prior": True, "include_transformed": True}
    with regression():
        fit = ppl.sample(
            **SHORT, idata_kwargs=asked | {"dims": {"rate": ["side"]}, "coords": {"side": [7, 9]}}
        )
        predicted = pm.sample_posterior_predictive(fit, var_names=["y"], random_seed=1, progressbar=False)
    mean = fit.posterior["mean"]
    assert (
        stats.kstest((predicted.posterior_predictive["y"] - mean).values.ravel(), stats.norm(0, 0.5).cdf)[1]
        > 1e-5
    )
    np.testing.assert_allclose(fit.log_likelihood["y"], stats.norm.logpdf(Y, mean, 0.5))
    np.testing.assert_allclose(fit.log_prior["b"], stats.norm.logpdf(fit.posterior["b"], 0, 3))
    np.testing.assert_allclose(np.exp(fit.posterior["rate_log__"]), fit.posterior["rate"].sel(side=[7, 9]))


def test_find_map_and_starts():
    model = regression()
    mode = ppl.find_MAP(model=model, progressbar=False)
    np.testing.assert_allclose(mode["rate"], [2 / 3, 11 / 3], rtol=1e-5)
    assert {"a", "b", "mean", "rate", "rate_log__"} == mode.keys()
    for initvals in (mode, {model["b"]: 1.0}, [{"b": "prior"}, None]):
        assert ppl.sample(model=model, initvals=initvals, **SHORT).posterior.sizes["chain"] == 2


def test_a_store_resumes_with_the_model_built_again(tmp_path):
    pytest.importorskip("zarr")
    ppl.sample(model=features.built(features.custom), store=tmp_path, **SHORT | {"draws": 10})
    resumed = ppl.sample(model=features.built(features.custom), store=tmp_path, **SHORT)
    whole = ppl.sample(model=features.built(features.custom), **SHORT)
    xr.testing.assert_equal(resumed.posterior.to_dataset(), whole.posterior.to_dataset())
    with pytest.raises(ppl.StoreError):
        ppl.sample(model=regression(), store=tmp_path, **SHORT)


def test_workers_and_many_data_sets():
    distributed, model = pytest.importorskip("distributed"), regression()
    here = ppl.sample(model=model, **SHORT)
    with distributed.Client(n_workers=1, processes=False, dashboard_address=None) as client:
        xr.testing.assert_equal(ppl.sample(model=model, executor=client, **SHORT).posterior, here.posterior)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        fits = ppl.sample_many(model, [{"response": -Y}, {}], random_seed=1, executor=pool, progressbar=False)
    assert_posterior_is_exact(fits[0], X, GROUP, -Y)
    assert_posterior_is_exact(pickle.loads(pickle.dumps(fits[1])), X, GROUP, Y)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda mu: pm.Gamma("y", 2, mu**2, observed=[1, -1]), "'y'.* row 1"),
        (lambda mu: pm.Normal("y", mu * np.array([1, np.nan]), observed=[1, 2]), "'y'.*NaN"),
        (lambda mu: pm.Normal("y", mu[None][np.array([0, 1])], observed=[1, 2]), "out of range"),
        (lambda mu: pm.Potential("noisy", mu * pm.Normal.dist()), "'noisy' draws random numbers"),
    ],
)
def test_errors_name_the_variable(declare, message):
    with pm.Model(), pytest.raises((ValueError, IndexError), match=f"(?s){message}"):
        declare(pm.Normal("mu", 1))
        ppl.sample(**SHORT)


@pytest.mark.parametrize(
    "call",
    [ppl.sample_prior_predictive, lambda: ppl.sample_posterior_predictive({}), lambda: ppl.Normal("x")],
)
def test_a_call_for_our_models_says_that_the_open_one_is_pymcs(call):
    with pm.Model(), pytest.raises(TypeError, match="the open one is PyMC's"):
        call()
