"""`sample`: its arguments, its result and its failures."""

import _thread
import time

import arviz as az
import numpy as np
import pytest

import ppl_logp as ppl
from ppl_logp.compiler import functions
from ppl_logp.inference.recorder import Recorder
from ppl_logp.samplers import Chain
from tests.model.helpers import QUIET, fit, grouped_model


@pytest.fixture(scope="module")
def model():
    return grouped_model()


@pytest.mark.parametrize("step", [None, ppl.HMC()])
def test_a_conjugate_posterior(step):
    with ppl.Model() as model:
        ppl.Poisson("y", ppl.Gamma("rate", 2, 1), observed=[3, 5, 4])
    result = fit(model, 2000, step=step)
    error = float(result.posterior["rate"].mean()) - 14 / 4
    assert abs(error) < 5 * float(az.mcse(result)["rate"])


def test_the_result_is_labelled_and_consistent(model):
    result = fit(model, 1100, tune=150)
    posterior, data = result.posterior, result.constant_data
    assert list(posterior.data_vars) == ["a", "slope", "mu", "sigma"]
    assert posterior["mu"].dims == ("chain", "draw", "row")
    assert result.observed_data["y"].dims == ("row",) and set(data.data_vars) == {"group", "x"}
    expected = posterior["a"].values[..., data["group"].values] + (posterior["slope"] * data["x"]).values
    np.testing.assert_allclose(posterior["mu"], expected, atol=1e-12)
    last = posterior.isel(chain=1, draw=-1)
    point = {"a": last["a"], "slope": last["slope"], "sigma_log__": np.log(last["sigma"])}
    assert float(result.sample_stats["lp"][1, -1]) == pytest.approx(model.compile_logp()(point))
    attrs = result.sample_stats.attrs
    assert attrs["tuning_steps"] == 150 and attrs["warmup_gradients"] > 300
    assert attrs["metric"].split(", ")[0] in ("diag", "low_rank", "dense")


def test_draws_depend_on_the_seed_alone(model):
    first = fit(model, chains=3, cores=1).posterior["a"].values
    np.testing.assert_array_equal(fit(model, chains=3, cores=2).posterior["a"], first)
    np.testing.assert_array_equal(fit(model, 50, var_names="a").posterior["a"], first[:2, :50])
    for seed in (lambda: [4, 5], lambda: np.random.default_rng(4), lambda: np.random.RandomState(4)):
        one, other = (fit(model, random_seed=seed()).posterior["a"].values for _ in range(2))
        np.testing.assert_array_equal(one, other)
        assert not np.array_equal(one[0], one[1])


def test_a_later_call_compiles_nothing_and_shares_no_result(model, monkeypatch):
    first, density = fit(model, 10), model.value_and_grad()
    kept = first.posterior["mu"].values.copy()
    monkeypatch.setattr(functions, "compile_graph", None)
    fit(model, 1234, random_seed=2)
    fit(model, 10, random_seed=2)
    assert model.value_and_grad() is density
    np.testing.assert_array_equal(first.posterior["mu"], kept)


def test_var_names_limit_what_is_stored(model):
    assert list(fit(model, var_names=["mu", model["slope"]]).posterior.data_vars) == ["mu", "slope"]


def test_a_deterministic_of_data_alone_is_repeated():
    with ppl.Model() as model:
        ppl.Normal("x")
        ppl.Deterministic("flags", ppl.Data("k", [1, 5]) > 2)
    np.testing.assert_array_equal(fit(model, 3, 1).posterior["flags"], [[[False, True]] * 3])


def test_initvals_choose_each_chains_mode():
    with ppl.Model() as model:
        ppl.NormalMixture("x", [0.5, 0.5], [-30, 30], 1)
    result = fit(model, initvals=[{"x": 30}, {model["x"]: -30}], tune=0)
    np.testing.assert_allclose(result.posterior["x"].mean("draw"), [30, -30], atol=2)


def test_a_start_is_sought_beyond_a_bad_initial_point():
    with ppl.Model() as model:
        x = ppl.Normal("x")
        ppl.Potential("wall", ppl.math.switch(x > 1.5, 0, -np.inf))
    assert float(fit(model).posterior["x"].min()) > 1.5


def test_a_failed_start_names_the_factor_and_its_rows():
    with ppl.Model() as model:
        ppl.Uniform("height", 0, ppl.Beta("top", 2, 2), observed=[0.1, 7.0])
    with pytest.raises(ValueError, match=r"'height' has a logp of -inf at row 1(?s:.*)top = 0.5"):
        fit(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drawz": 1}, "drawz.*did you mean 'draws'"),
        ({"callback": 1}, "callback must be a function"),
        ({"nuts": {"max_depth": 3}}, "did you mean 'max_treedepth'"),
        ({"nuts": {"maxdepth": 3}, "max_treedepth": 4}, "max_treedepth is given twice"),
        ({"nuts": {"target_accept": 0.9}, "target_accept": 0.8}, "target_accept is given twice"),
        ({"max_treedepth": 3, "step": ppl.HMC()}, "step= was given"),
        ({"keep_warning_stat": True}, "does not support keep_warning_stat"),
        ({"discard_tuned_samples": False, "store": "unused"}, "store holds no warm-up draws"),
        ({"discard_tuned_samples": False, "return_inferencedata": False}, "need return_inferencedata"),
        ({"discard_tuned_samples": False, "tune": 10**9, "chains": 1000}, "the result would take"),
        ({"idata_kwargs": {"dim": {"a": "x"}}}, "did you mean 'dims'"),
        ({"idata_kwargs": {"dims": {"sigma": "x"}}}, "does not fit 'sigma'"),
        ({"draws": 0}, "draws must be at least 1"),
        ({"chains": 2.5}, "chains must be an integer"),
        ({"metric": "full"}, "metric"),
        ({"random_seed": [1]}, "1 seeds.*4 chains"),
        ({"random_seed": "x"}, "random_seed"),
        ({"initvals": {"slop": 1}}, "did you mean 'slope'"),
        ({"initvals": {"sigma": -1}}, "'sigma' is not strictly inside"),
        ({"initvals": {"a": [1, 2]}}, "'a' has shape"),
        ({"initvals": {"y": 1}}, "'y'.*not a free variable"),
        ({"var_names": ["y"]}, "'y'.*neither free"),
    ],
)
def test_bad_arguments(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ppl.sample(model=model, **QUIET, **options)


def test_a_result_beyond_memory_is_refused(model):
    with pytest.raises(MemoryError, match=r"[\d.]+ TB.*'mu'.*var_names"):
        fit(model, 10**11)


def stop_after(monkeypatch, calls):
    advance, count = Chain.advance, iter(range(calls))

    def advance_or_stop(chain, *buffers):
        if next(count, None) is None:
            raise KeyboardInterrupt
        return advance(chain, *buffers)

    monkeypatch.setattr(Chain, "advance", advance_or_stop)


def test_an_interrupt_keeps_the_largest_table_of_draws(model, monkeypatch):
    whole = fit(model, 3000, 3).posterior["mu"].values
    stop_after(monkeypatch, 5)
    with pytest.warns(UserWarning, match="interrupted.*2,000 draws of 2 chain"):
        result = fit(model, 3000, 3, cores=1)
    np.testing.assert_array_equal(result.posterior["mu"], whole[:2, :2000])
    assert result.sample_stats["lp"].shape == (2, 2000)


def test_an_interrupt_before_any_draw_is_passed_on(model, monkeypatch):
    stop_after(monkeypatch, 0)
    with pytest.raises(KeyboardInterrupt, match="warm-up"):
        fit(model)


@pytest.mark.filterwarnings("ignore::ppl_logp.FallbackWarning")
def test_a_deterministic_of_changing_length_is_refused():
    with ppl.Model() as model:
        x = ppl.Normal("x", shape=3)
        ppl.Deterministic("positive", x[x > 0])
    with pytest.raises(ValueError, match="'positive' cannot be stored"):
        fit(model)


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


@pytest.mark.parametrize("is_stored", [False, True])
def test_ctrl_c_is_reported_even_if_the_chains_have_all_their_draws(is_stored, monkeypatch, tmp_path):
    record = Recorder.record

    def slow_record(*arguments):
        _thread.interrupt_main()
        time.sleep(0.25)
        record(*arguments)

    monkeypatch.setattr(Recorder, "record", slow_record)
    with ppl.Model(), pytest.warns(UserWarning, match="interrupted: the result holds 5 draws of 1 chain"):
        ppl.Normal("x")
        options = {"store": tmp_path / "run" if is_stored else None, "compute_convergence_checks": False}
        ppl.sample(5, chains=1, random_seed=0, quiet=True, **options)
