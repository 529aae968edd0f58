"""`fit` as a user calls it: PyMC's spellings, seeds, stopping and bad input."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest

import ppl_logp as ppl
from ppl_logp.inference.approximation import advi, space
from ppl_logp.progress import ticker
from ppl_logp.variational.callbacks import CheckParametersConvergence

pytestmark = pytest.mark.filterwarnings("ignore:The approximation cannot be trusted")
METHODS = ["advi", "fullrank_advi", "pathfinder", "laplace"]


@pytest.fixture(scope="module")
def model():
    with ppl.Model(coords={"group": ["a", "b", "c"]}) as model:
        effect = ppl.Normal("effect", 0, ppl.HalfNormal("tau"), dims="group")
        ppl.Poisson("y", ppl.Deterministic("rate", ppl.math.exp(effect), dims="group"), observed=[0, 3, 1])
    return model


def test_draws_are_an_ordinary_result(model):
    approx = ppl.fit(
        30_000, model=model, random_seed=1, obj_optimizer=ppl.adam(learning_rate=0.1), obj_n_mc=5
    )
    result = approx.sample(50)
    assert result.posterior["effect"].shape == (1, 50, 3) and list(result.posterior["group"]) == [
        "a",
        "b",
        "c",
    ]
    np.testing.assert_allclose(result.posterior["rate"], np.exp(result.posterior["effect"]))
    assert result.posterior.attrs["pareto_k"] == approx.pareto_k
    assert ppl.sample_posterior_predictive(result, model=model).posterior_predictive["y"].shape == (1, 50, 3)
    assert list(approx.sample(5, var_names="tau").posterior.data_vars) == ["tau"]
    assert "tau_log__" in ppl.sample_approx(approx, 5).posterior
    assert approx.sample(7, return_inferencedata=False)["tau"].shape == (7,)
    assert approx.mean_data["effect"].dims == ("group",)
    assert 2 < len(approx.hist) < 200 and approx.hist[-1] < approx.hist[0]
    assert approx.hist[-1] == pytest.approx(-approx.elbo, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_gives_the_same_draws_on_any_cores(model, method, monkeypatch):
    monkeypatch.setattr(space, "_LEAST_SHARE", 1e4)

    def draws(seed, cores):
        return (
            ppl.fit(method=method, model=model, random_seed=seed, cores=cores)
            .sample(9)
            .posterior["rate"]
            .values
        )

    np.testing.assert_array_equal(first := draws(1, 1), draws(1, 3))
    assert not np.isin(draws(2, 1), first).any()


def test_an_approximation_pickles_and_its_draws_go_on(model):
    approx = ppl.fit("pathfinder", model=model, random_seed=1)
    copy = pickle.loads(pickle.dumps(approx))
    one, same, later = (x.sample(9).posterior["tau"].values for x in (approx, copy, approx))
    np.testing.assert_array_equal(one, same)
    assert not np.isin(later, one).any()


def test_callbacks_follow_the_fit(model):
    inference = ppl.ADVI(model=model, random_seed=1)
    tracker = ppl.callbacks.Tracker(
        mean=inference.approx.mean.eval, last=lambda _, losses, i: (len(losses), i)
    )
    approx = inference.fit(1000, callbacks=[tracker])
    assert approx is inference.approx
    assert tracker["last"] == [(i, i) for i in range(1, len(inference.hist) + 1)]
    np.testing.assert_array_equal(tracker["mean"][-1], approx.mean)
    assert not np.allclose(tracker["mean"][0], tracker["mean"][-1])
    before, loss = len(approx.hist), approx.hist[-1]
    inference.refine(100)
    assert len(approx.hist) > before and approx.hist[-1] == pytest.approx(loss, abs=0.1)


def test_a_callback_or_n_stops_it(model):
    whole = len(ppl.fit(model=model, random_seed=1).hist)
    loose = CheckParametersConvergence(every=1, tolerance=0.5, diff="absolute")
    assert len(ppl.fit(model=model, random_seed=1, callbacks=[loose]).hist) == 3 < whole
    with pytest.warns(ppl.ConvergenceWarning, match="n=2"):
        assert len(ppl.fit(2, model=model, random_seed=1).hist) == 2
    with pytest.warns(ppl.ConvergenceWarning, match="n=0"):
        start = ppl.fit(0, model=model, start={"tau": 2.0, "effect": [1, 2, 3]})
    np.testing.assert_allclose(start.mean.eval(), [np.log(2), 1, 2, 3])


@pytest.mark.skipif(
    os.name == "nt" or threading.current_thread() is not threading.main_thread(), reason="needs SIGINT"
)
@pytest.mark.parametrize("call", [1, 3])
def test_ctrl_c_keeps_what_there_is(model, call, monkeypatch):
    calls, elbo, usual = [], advi._elbo, signal.getsignal(signal.SIGINT)

    def interrupting(*arguments):
        calls.append(1)
        if len(calls) == call:
            signal.raise_signal(signal.SIGINT)
        return elbo(*arguments)

    monkeypatch.setattr(advi, "_elbo", interrupting)
    with pytest.warns(UserWarning, match="interrupted"):
        approx = ppl.fit(model=model, random_seed=1)
    assert len(calls) == call and signal.getsignal(signal.SIGINT) is usual
    assert approx.elbo == pytest.approx(ppl.fit(model=model, random_seed=1).elbo, abs=1)


def test_a_long_fit_shows_progress(model, monkeypatch, capsys):
    monkeypatch.setattr(ticker, "_SECONDS_OF_SILENCE", 0)
    monkeypatch.setattr(ticker, "screen_kind", lambda: "terminal")
    ppl.fit(model=model, progressbar=False)
    assert not capsys.readouterr().err
    ppl.fit(model=model)
    assert "Fitting: iteration 1, loss" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"method": "fullrank"}, ValueError, "did you mean 'fullrank_advi'"),
        ({"method": "svgd"}, ValueError, "the choices are"),
        ({"n": -1}, ValueError, "n must"),
        ({"n": 2.5}, TypeError, "n must"),
        ({"calbacks": []}, TypeError, "did you mean 'callbacks'"),
        ({"callbacks": [3]}, TypeError, "each callback"),
        ({"start": {"tua": 1}}, ValueError, "did you mean 'tau'"),
        ({"start": {"tau": -1}}, ValueError, "'tau'"),
        ({"start": {"tau": 1}, "initvals": {"tau": 1}}, TypeError, "twice"),
        ({"more_replacements": {"x": 1}}, TypeError, "Minibatch"),
        ({"importance_sampling": "yes"}, ValueError, "psis"),
        ({"num_paths": 0}, ValueError, "num_paths"),
    ],
)
def test_bad_arguments(model, options, error, words):
    with pytest.raises(error, match=words):
        ppl.fit(model=model, **options)


def test_it_starts_from_find_maps_point_with_imputed_gaps():
    with ppl.Model():
        with pytest.warns(ppl.ImputationWarning):
            ppl.Normal("y", ppl.Normal("mu"), observed=[3.0, np.nan])
        approx = ppl.fit(start=ppl.find_MAP(), random_seed=1)
    np.testing.assert_allclose(approx.mean.eval(), 1.5, atol=0.02)


def test_a_dense_covariance_has_a_limit():
    with ppl.Model(), pytest.raises(ValueError, match="at most 2,000 .* 2,001"):
        ppl.Normal("x", shape=2001)
        ppl.fit(method="fullrank_advi")
