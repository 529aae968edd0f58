"""Limits, starts inside a moving support, and coarse rounding."""

import threading
import tracemalloc
import warnings

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.inference.starts import find_starts
from tests.model.helpers import QUIET, fit


@pytest.fixture(scope="module")
def small():
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("x", shape=200).sum(), observed=ppl.Data("seen", 1.0))
    fit(model, 10)
    return model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 10**9}, "chains must be at most 100,000"),
        ({"tune": 10**12}, "tune must be at most 1,000,000,000"),
        ({"draws": 10**30}, "draws must be at most"),
        ({"chains": 10**5, "draws": 10**6}, "TB of memory.*'x' alone"),
        ({"chains": 10**5, "draws": 10**9, "store": "run"}, "on disk, and the limit is 100.0 TB"),
        ({"chains": 1, "draws": 2 * 10**9, "store": "run"}, "draws must be at most 1,000,000,000"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_any_allocation(
    small, options, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            ppl.sample(model=small, **options)
        if "store" not in options:
            with pytest.raises(ValueError, match=message):
                ppl.sample_many(small, [{}], **options)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert not list(tmp_path.iterdir())


def test_many_small_results_count_together(small):
    with pytest.raises(MemoryError, match="TB of memory"):
        ppl.sample_many(small, [{}] * 300_000)


def test_any_number_of_cores_gives_the_same_draws(small):
    np.testing.assert_array_equal(*(fit(small, 10, cores=n).posterior["x"] for n in (1, 10**9)))


def test_a_closed_dask_client_says_so(small):
    distributed = pytest.importorskip("distributed")
    client = distributed.Client(processes=False, n_workers=0, dashboard_address=None)
    # With no worker its tasks wait, so it is closed in the middle of the call.
    submit = client.submit
    client.submit = lambda *task, **options: (
        submit(*task, **options),
        threading.Timer(0.2, client.close).start(),
    )[0]
    with pytest.warns(UserWarning, match="Dask client .* is closed"):
        assert isinstance(ppl.sample_many(small, [{}], executor=client)[0], ppl.FitError)
    with pytest.raises(RuntimeError, match="Dask client .* is closed"):
        fit(small, executor=client)
    with pytest.raises(RuntimeError, match="Dask client .* is closed"):
        ppl.sample_many(small, [{}], executor=client)


def test_short_names_work_inside_a_nested_model():
    with ppl.Model(), ppl.Model("inner") as inner:
        x = ppl.Normal("x")
        ppl.Deterministic("twice", 2 * x)
        ppl.Normal("y", x, 0.01, observed=ppl.Data("seen", 1.0))
        result = ppl.sample(
            20, var_names=["x"], initvals={"x": 1}, idata_kwargs={"log_likelihood": ["y"]}, **QUIET
        )
    assert list(result.posterior.data_vars) == ["inner::x"]
    assert list(result.log_likelihood.data_vars) == ["inner::y"]
    [other] = ppl.sample_many(inner, [{"seen": -2.0}], 20, var_names="twice", random_seed=1, **QUIET)
    assert other.posterior["inner::twice"].mean() == pytest.approx(-4, abs=0.1)


SPREAD = np.linspace(0.1, 1, 12)
MOVING_SUPPORTS = {
    "an upper bound": lambda: ppl.Uniform("y", 0, ppl.HalfNormal("t", 10), observed=3e6 * SPREAD),
    "a bound with no transform": lambda: ppl.Uniform("y", 0, ppl.Normal("t", 0, 1e6), observed=5e5 * SPREAD),
    "a bounded bound": lambda: ppl.Uniform("y", 0, ppl.Uniform("t", 0, 1000), observed=999.9 * SPREAD),
    "both bounds": lambda: ppl.Uniform("y", ppl.Normal("a"), ppl.Normal("b"), observed=900 * SPREAD - 400),
    "a narrow window": lambda: ppl.Uniform("y", (c := ppl.Flat("c")) - 1, c + 1, observed=7777 + SPREAD),
    "a tiny lower bound": lambda: ppl.Pareto("y", 2, ppl.Exponential("m", 1), observed=1e-9 * SPREAD),
    "a bound for each group": lambda: ppl.Uniform(
        "y", 0, ppl.LogNormal("t", shape=12), observed=10 ** (6 * SPREAD)
    ),
    "bounds that must part": lambda: ppl.Uniform(
        "y", *ppl.Normal("ends", 0, 50, shape=2), observed=300 * SPREAD - 100
    ),
    "a shifted time": lambda: ppl.Potential(
        "y", ppl.logp(ppl.Gamma.dist(2, 1), SPREAD - 80 - ppl.Normal("s"))
    ),
}


@pytest.mark.parametrize("name", MOVING_SUPPORTS)
def test_a_start_is_found_where_the_support_depends_on_a_variable(name):
    with ppl.Model() as model:
        MOVING_SUPPORTS[name]()
    starts = find_starts(model.to_problem(), [0, 1])
    assert all(np.isfinite(model.value_and_grad(backend="pytensor")(q)[0]) for q in starts)
    assert not np.array_equal(*starts)


def test_a_given_start_is_not_moved_into_the_support():
    with ppl.Model() as model:
        MOVING_SUPPORTS["an upper bound"]()
    with pytest.raises(ValueError, match="Uniform 'y' has a logp of -inf"):
        fit(model, initvals={"t": 5.0})


def constant(name, value):
    return ppl.Potential(name, pt.constant(value, dtype="float64"))


COARSE = {
    "a constant": (lambda: constant("c", -4e16), "stable"),
    "a distant datum": (lambda: ppl.Normal("c", 0, 1, observed=3e8), "stable"),
    "a term that a constant cancels": (
        lambda: (ppl.Potential("c", 4e16 - ppl.modelcontext(None)["x"].sum()), constant("d", -4e16)),
        "stable",
    ),
    "constants that cancel plainly": (lambda: (constant("c", 1e17), constant("d", -1e17)), "flat"),
}


@pytest.mark.parametrize("name", COARSE)
def test_coarse_rounding_is_reported_by_every_method(name, tmp_path):
    add, summation = COARSE[name]
    with ppl.Model(summation=summation) as model:
        ppl.Gamma("x", 2, ppl.Data("rate", 1.0), shape=3)
        add()
    message = "Rounding in the log density.*'c'"
    for options in ({}, {"store": tmp_path / "run"}):
        with pytest.warns(ppl.ConvergenceWarning, match=message):
            fit(model, 20, tune=20, **options)
    with pytest.warns(ppl.ConvergenceWarning, match=message):
        ppl.sample_many(model, [{}], 20, 20, random_seed=1, **QUIET)
    if "cancel" not in name:
        with pytest.warns(ppl.ConvergenceWarning, match="rounding hides its mode"):
            ppl.find_MAP(model=model)


@pytest.mark.parametrize("constants", [(-1e11,), (1e17, -1e17)])
def test_harmless_constants_give_no_warning(constants):
    with ppl.Model() as model:
        ppl.Gamma("x", 2, 1, shape=3)
        for index, value in enumerate(constants):
            constant(f"c{index}", value)
    with warnings.catch_warnings(action="error"):
        for seed in range(10):
            fit(model, 20, random_seed=seed)


@pytest.mark.filterwarnings("ignore")
def test_a_missing_or_dummy_count_is_not_made_an_integer():
    with ppl.Model() as model:
        tally = ppl.Poisson("tally", ppl.Exponential("rate"), observed=ppl.Data("seen", [1, np.nan]))
    with pytest.raises(ValueError, match="'tally', some of whose values are missing"):
        model.compile_fn(tally + 1)
    with ppl.Model():
        ppl.Poisson("dummy", 1.0, observed=[0.5, 0.5])
        assert ppl.sample_prior_predictive(2).observed_data["dummy"].values.tolist() == [0.5, 0.5]


def small_model():
    with ppl.Model(coords={"side": ["left", "right"]}) as model:
        x = ppl.Normal("x", dims="side")
        ppl.Deterministic("size", ppl.math.exp(x), dims="side")
        ppl.Normal("y", x, observed=[0.5, 1.0], dims="side")
    return model


@pytest.mark.parametrize("tempering", [False, True])
def test_chains_that_take_turns_on_the_cores_give_the_same_draws(monkeypatch, tempering):
    monkeypatch.setattr("ppl_logp.inference.mcmc.fit._TURN_CYCLES", 2e4)
    options = {"model": small_model(), "chains": 5, "random_seed": 1, "quiet": True, "tempering": tempering}
    alone, shared = (ppl.sample(1100, cores=n, compute_convergence_checks=False, **options) for n in (1, 2))
    for group, name in (("posterior", "size"), ("sample_stats", "lp")):
        np.testing.assert_array_equal(shared[group][name], alone[group][name])


def test_changing_one_result_leaves_the_next_alone():
    options = {"model": small_model(), "random_seed": 1, "quiet": True, "compute_convergence_checks": False}
    first = ppl.sample(20, **options)
    expected = first["posterior"]["x"].values.copy()
    first["posterior"]["x"].values[:] = 0
    first["posterior"]["x"].attrs["unit"] = first["posterior"].attrs["note"] = "mine"
    first["posterior"]["extra"] = first["posterior"]["x"] + 1
    second = ppl.sample(20, **options)["posterior"]
    np.testing.assert_array_equal(second["x"], expected)
    assert "note" not in second.attrs and not second["x"].attrs and "extra" not in second
    assert second["x"].sel(side="right").shape == (4, 20) and not first["posterior"]["x"].any()
