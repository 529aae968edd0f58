"""`sample_many`."""

import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl_logp as ppl
from ppl_logp.compiler.native.code import code_for
from ppl_logp.inference.mcmc import many
from ppl_logp.progress.ticker import Ticker
from ppl_logp.results import groups_in
from tests.store.helpers import assert_same

OPTIONS = {"draws": 50, "chains": 2, "progressbar": False, "compute_convergence_checks": False}


def regression(x, y):
    with ppl.Model() as model:
        mean = ppl.Deterministic("mean", ppl.Normal("slope") * ppl.Data("x", x, dims="row"), dims="row")
        ppl.Normal(
            "response", mean, ppl.Data("noise", 0.5), observed=ppl.Data("y", y, dims="row"), dims="row"
        )
    return model


def simulate(lengths):
    rng = np.random.default_rng(0)
    return [{"x": (x := rng.normal(size=n)), "y": rng.normal(rng.normal() * x, 0.5)} for n in lengths]


@pytest.fixture
def model():
    return regression([1.0, 2.0], [0.0, 1.0])


def fit_many(model, datasets, **options):
    return ppl.sample_many(model, datasets, **OPTIONS | {"random_seed": 1, "cores": 1} | options)


def test_each_posterior_is_the_conjugate_one(model):
    datasets = simulate([1, 5, 40, 300])
    for data, result in zip(datasets, fit_many(model, datasets, draws=2000), strict=True):
        precision = 1 + 4 * data["x"] @ data["x"]
        z = (result.posterior["slope"].values - 4 * data["x"] @ data["y"] / precision) * np.sqrt(precision)
        error = 1 / np.sqrt(z.size / 5)  # At least a fifth of the draws are effective.
        assert abs(z.mean()) < 5 * error and abs(z.std() - 1) < 5 * error
        np.testing.assert_array_equal(result.observed_data["response"], data["y"])
    assert model["x"].get_value().tolist() == [1.0, 2.0]


def test_each_result_is_that_of_sample(model):
    datasets, start = simulate([30, 3, 31]), {model["slope"]: 0.25}
    found = fit_many(model, datasets, random_seed=[5, 6, 7], initvals=start)
    for seed, (data, result) in enumerate(zip(datasets, found, strict=True), 5):
        fresh = regression(**data)
        assert_same(result, ppl.sample(model=fresh, random_seed=seed, initvals={"slope": 0.25}, **OPTIONS))


def test_each_result_has_its_own_labels_data_and_attributes():
    def build(shops, y):
        with ppl.Model(coords={"shop": shops}) as model:
            y = ppl.Data("y", y)
            ppl.Normal("response", ppl.Normal("level", dims="shop").sum(), observed=y, shape=y.shape)
            ppl.Data("unread", y.get_value() * 0)
        return model

    shops = [*[["a", "b"]] * 3, ["b", "a"], ["b", "a", "c"], [1, 2], [1, 2]]
    datasets = [{"shop": x, "y": np.arange(k + 2.0), "unread": np.zeros(k + 2)} for k, x in enumerate(shops)]
    found = fit_many(build(["x"], np.ones(1)), datasets, random_seed=[4] * len(shops))
    for data, result in zip(datasets, found, strict=True):
        expected = ppl.sample(model=build(data["shop"], data["y"]), random_seed=4, **OPTIONS)
        assert list(groups_in(result)) == list(groups_in(expected))
        for name, group in groups_in(expected).items():
            own = groups_in(result)[name]
            assert own.identical(group.assign_attrs({k: x for k, x in own.attrs.items() if "time" in k}))


def test_new_lengths_need_no_new_code(model):
    fit_many(model, simulate([30]))
    before = code_for.cache_info().misses
    fit_many(model, simulate(range(20, 130, 7)))
    assert code_for.cache_info().misses == before


def test_frames_labels_and_what_a_data_set_leaves_out(model):
    frame = {"x": [1.0, 2.0, 3.0], "y": [1.0, 0.0, 2.0]}
    datasets = {
        "labelled": frame | {"row": ["a", "b", "c"], "noise": 9.0},
        "pandas": pd.DataFrame(frame),
        "polars": pl.DataFrame(frame),
        "by variable": {model["y"]: [5.0, 6.0]},
    }
    found = fit_many(model, datasets, random_seed=[1] * 4)
    assert list(found) == list(datasets)
    assert found["labelled"].posterior["row"].values.tolist() == ["a", "b", "c"]
    assert found["pandas"].posterior["row"].values.tolist() == [0, 1, 2]
    assert found["pandas"].constant_data["noise"] == 0.5
    assert_same(found["polars"], found["pandas"])
    assert found["by variable"].constant_data["x"].values.tolist() == [1.0, 2.0]
    assert fit_many(model, []) == []


@pytest.mark.parametrize("place", ["here", "forks", "threads", "dask"])
def test_failures_and_warnings_are_reported_and_the_rest_are_the_same_anywhere(
    model, place, request, monkeypatch
):
    datasets = simulate([20] * 8)
    expected = fit_many(model, datasets)
    datasets[2] = datasets[2] | {"x": np.full(20, np.nan)}
    datasets[3] = datasets[3] | {"x": np.ones(19)}
    datasets[5] = {"z": 1.0}
    datasets[6] = datasets[6] | {"y": np.append(np.arange(19.0), np.nan)}
    monkeypatch.setattr(many, "_SECONDS_WORTH_FORKING", 0)
    with ThreadPoolExecutor(3) as pool, pytest.warns(UserWarning) as caught:
        executor = request.getfixturevalue("client") if place == "dask" else {"threads": pool}.get(place)
        found = fit_many(model, datasets, executor=executor, cores=2 if place == "forks" else 1)
    for index in (0, 1, 4, 7):
        assert_same(found[index], expected[index])
    for index, name in [(2, "'x'"), (3, "'x'"), (5, "'z'")]:
        assert isinstance(found[index], ppl.FitError) and isinstance(found[index].__cause__, ValueError)
        assert f"data set {index}" in str(found[index]) and name in str(found[index])
    messages = {each.category: str(each.message) for each in caught}
    assert "3 of 8 data sets" in messages[UserWarning] and "Data set 6" in messages[ppl.ImputationWarning]
    assert "missing" in found[6].sample_stats.attrs["warnings"]


def test_convergence_is_one_warning(model):
    with pytest.warns(ppl.ConvergenceWarning, match="3 of 3 data sets") as caught:
        found = fit_many(model, simulate([5, 6, 7]), draws=20, compute_convergence_checks=True)
    assert len(caught) == 1 and "ESS" in found[1].sample_stats.attrs["warnings"]


@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_returns_the_fits_so_far_and_leaves_no_process(model, monkeypatch, cores):
    def interrupt_after_three(_, state):
        if state.startswith("3/"):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(many, "_SECONDS_WORTH_FORKING", 0)
    monkeypatch.setattr(Ticker, "update", interrupt_after_three)
    before = set(multiprocessing.active_children())
    with pytest.warns(UserWarning, match="6 of 9.*Ctrl-C"):
        found = fit_many(model, simulate([20] * 9), cores=cores)
    assert sum(isinstance(each, ppl.FitError) for each in found) == 6
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    ("datasets", "options", "message"),
    [
        ({"x": [1.0]}, {}, r"datasets\['x'\] is a list"),
        (3, {}, "list or a dict"),
        ([{}], {"random_seed": [1, 2]}, "2 seeds, but there are 1 data sets"),
        ([{}], {"var_names": ["slop"]}, "did you mean 'slope'"),
        ([{}], {"store": "run.zarr"}, "does not support store"),
        ([{}], {"executor": 2}, "executor must be"),
    ],
)
def test_mistakes_in_the_call_are_raised_at_once(model, datasets, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_many(model, datasets, **options)


def test_a_graph_is_reused_only_where_new_data_would_build_the_same():
    def build(y):
        with ppl.Model() as model:
            data = ppl.Data("data", y)
            ppl.Gamma("y", ppl.HalfNormal("shape", 5), 1, observed=data, shape=data.shape)
        return model

    model, values, graphs = build([1.0, 2.0]), np.linspace(1, 3, 80), []
    for y in (values[:5], values[:9], values, np.append(values, np.nan), values[:70]):
        with pytest.warns(ppl.ImputationWarning) if np.isnan(y).any() else nullcontext():
            model.set_data("data", y)
        graphs.append(model.factors["y"])
        expected = build(y[~np.isnan(y)]).value_and_grad(backend="pytensor")([0.3])
        np.testing.assert_allclose(
            model.value_and_grad(backend="pytensor")([0.3])[0], expected[0], rtol=1e-13
        )
    assert [graphs.index(graph) for graph in graphs] == [0, 0, 2, 3, 2]


def counts(x, trials, y, seen, centre):
    with ppl.Model() as model:
        x, trials = ppl.Data("x", x), ppl.Data("trials", trials)
        slope = ppl.Normal("slope", ppl.Data("centre", centre))
        rows = ppl.Normal("rows", 0, 1, shape=x.shape)
        ppl.Poisson("events", ppl.math.exp(slope * x + rows), observed=ppl.Data("seen", seen), shape=x.shape)
        ppl.Binomial("response", trials, logit_p=slope * x, observed=ppl.Data("y", y), shape=x.shape)
    return model


def test_no_check_outlives_its_data():
    def dataset(n, centre=0.0):
        x, y = np.linspace(-1, 1, n), np.arange(n) % 3.0
        return {"x": x, "trials": np.full(n, 3.0), "y": y, "seen": y, "centre": centre}

    good = [dataset(16), dataset(16), *(dataset(n, 2.0) for n in (16, 17, 1, 0))]
    bad = {
        "'response' must be": dataset(16) | {"trials": np.ones(16)},
        "'events' must be": dataset(16) | {"seen": np.arange(16) - 1.0},
        "shape": dataset(16) | {"y": np.ones(17)},
    }
    options = OPTIONS | {"draws": 5, "tune": 5, "chains": 1, "reparameterize": False}
    datasets = [good[0], *bad.values(), *good[1:]]
    with pytest.warns(UserWarning):
        found = fit_many(counts(**dataset(4)), datasets, **options, random_seed=[3] * len(datasets))
    for message, error in zip(bad, found[1:], strict=False):
        assert isinstance(error, many.FitError) and message in str(error)
    for data, result in zip(good, [found[0], *found[1 + len(bad) :]], strict=True):
        assert_same(result, ppl.sample(model=counts(**data), random_seed=3, **options))


@pytest.mark.parametrize("source", ["data", "observed", "dims", "nothing"])
def test_a_start_is_reused_only_where_it_read_no_data(source):
    with ppl.Model(coords={"group": [0, 1]}) as model:
        data = ppl.Data("data", 1.0)
        centre = {"data": data, "observed": ppl.Normal("seen", observed=data)}.get(source, 7.0)
        ppl.Normal("x", centre, dims="group" if source == "dims" else None)
    for value, count in [(1.0, 2), (3.0, 2), (3.0, 5)]:
        ppl.set_data({"data": value}, model=model, coords={"group": range(count)})
        start = model.initial_point()["x"]
        assert start.shape == ((count,) if source == "dims" else ())
        assert (start == (value if source in ("data", "observed") else 7.0)).all()
        start[...] = np.nan
