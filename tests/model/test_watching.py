"""Warm-up draws, callbacks, `MultiTrace` and the log prior."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import ppl_logp as ppl
from ppl_logp.results import group_of
from tests.model.helpers import QUIET

SIGMA, Y = np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), np.array([28.0, 8, -3, 7, -1, 1, 18, 12])


@pytest.fixture(scope="module")
def model():
    """A funnel, so warm-up changes its coordinates on the way."""
    with ppl.Model(coords={"school": list("ABCDEFGH")}) as model:
        tau = ppl.HalfCauchy("tau", 5)
        theta = ppl.Normal("theta", ppl.Normal("mu", 0, 5), tau, dims="school")
        ppl.Deterministic("variance", tau**2)
        ppl.Normal("y", theta, SIGMA, observed=Y, dims="school")
    return model


def fit(model, **options):
    return ppl.sample(
        model=model, **QUIET | {"draws": 40, "tune": 150, "chains": 3, "random_seed": 1} | options
    )


def log_priors(draws):
    tau, mu, theta = (draws[name].values for name in ("tau", "mu", "theta"))
    return {
        "tau": stats.halfcauchy.logpdf(tau, 0, 5),
        "mu": stats.norm.logpdf(mu, 0, 5),
        "theta": stats.norm.logpdf(theta, mu[..., None], tau[..., None]),
    }


@pytest.fixture(params=["threads", "executor", "store"])
def place(request, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        yield {"threads": {}, "executor": {"executor": pool}, "store": {"store": tmp_path / "run"}}[
            request.param
        ]


def test_warmup_draws_are_the_model_s_and_change_no_other(model):
    plain, kept = fit(model), fit(model, discard_tuned_samples=False)
    assert "centring_theta" in kept.sample_stats.attrs and group_of(plain, "warmup_posterior") is None
    for name in ("posterior", "sample_stats"):
        xr.testing.assert_equal(group_of(kept, name), group_of(plain, name))
    early, priors = kept.warmup_posterior, log_priors(kept.warmup_posterior)
    assert early["theta"].sizes == {"chain": 3, "draw": 150, "school": 8}
    np.testing.assert_allclose(early["variance"], early["tau"] ** 2)
    rows = priors["theta"] + stats.norm.logpdf(Y, early["theta"], SIGMA)
    lp = priors["tau"] + np.log(early["tau"]) + priors["mu"] + rows.sum(-1)
    np.testing.assert_allclose(kept.warmup_sample_stats["lp"], lp, rtol=1e-9)
    assert (early["mu"].diff("draw") != 0).mean() > 0.5
    with ThreadPoolExecutor(2) as pool:
        remote = fit(model, discard_tuned_samples=False, executor=pool)
    for name in ("warmup_posterior", "warmup_sample_stats"):
        xr.testing.assert_equal(group_of(remote, name), group_of(kept, name))


@pytest.mark.parametrize(("tune", "length"), [(None, 1000), (0, 0), (1, 1), (37, 37)])
def test_the_length_of_a_kept_warmup(model, tune, length):
    result = fit(model, tune=tune, chains=1, discard_tuned_samples=False)
    assert result.warmup_sample_stats.sizes["draw"] == length == result.posterior.attrs["tuning_steps"]
    assert np.isfinite(result.warmup_sample_stats["lp"]).all()


def test_a_callback_sees_every_draw_on_the_caller_s_thread(model, place):
    seen = []

    def callback(trace, draw):
        assert threading.current_thread() is threading.main_thread() and len(trace) == draw.draw_idx + 1
        assert trace.chain == draw.chain
        assert np.isclose(trace[-1]["tau"], np.exp(draw.point["tau_log__"])) and trace.chains == [draw.chain]
        seen.append(draw)

    result, expected = fit(model, callback=callback, **place), fit(model, discard_tuned_samples=False)
    xr.testing.assert_equal(group_of(result, "posterior"), group_of(expected, "posterior"))
    for chain in range(3):
        own = [draw for draw in seen if draw.chain == chain]
        assert [(x.tuning, x.is_last) for x in own] == [(k < 150, k == 189) for k in range(190)]
        lp = [*expected.warmup_sample_stats["lp"].values[chain], *expected.sample_stats["lp"].values[chain]]
        assert [x.stats[0]["lp"] for x in own] == lp
    assert [x.chain for x in seen if not x.tuning] == [0, 1, 2] * 40


def test_a_callback_stops_every_chain_at_one_draw(model, place):
    def stop(trace, draw):
        if len(trace) >= 175:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="holds 25 draws of 3 chain"):
        result = fit(model, callback=stop, cores=1, **place)
    xr.testing.assert_equal(group_of(result, "posterior"), group_of(fit(model, draws=25), "posterior"))


def test_a_callback_follows_a_stored_run_from_where_it_was(model, tmp_path):
    fit(model, store=tmp_path / "run", tune=None, callback=lambda trace, draw: None)
    seen = []
    longer = fit(
        model, store=tmp_path / "run", tune=None, draws=45, callback=lambda **x: seen.append(x["draw"])
    )
    assert [x.point["mu"] for x in seen] == longer.posterior["mu"].values[:, 40:].T.ravel().tolist()


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_callback_that_raises_in_warmup(model, place, error):
    def fail(trace, draw):
        raise error

    with pytest.raises(error):
        fit(model, callback=fail, **place)


def test_a_multitrace(model):
    trace, posterior = fit(model, return_inferencedata=False), fit(model).posterior
    theta = posterior["theta"].values
    assert (len(trace), trace.nchains) == (40, 3) and "tau_log__" in trace.varnames
    np.testing.assert_array_equal(trace["theta"], theta.reshape(-1, 8))
    np.testing.assert_array_equal(trace.theta, trace[model["theta"]])
    np.testing.assert_array_equal(trace.get_values("theta", burn=10, thin=2, combine=False), theta[:, 10::2])
    np.testing.assert_array_equal(trace.get_values("theta", chains=1), theta[1])
    np.testing.assert_array_equal(trace[5:]["theta"], trace["theta", 5:])
    np.testing.assert_array_equal([x["theta"] for x in trace.points()], trace["theta"])
    np.testing.assert_array_equal(trace[3]["theta"], theta[2, 3])
    assert trace.get_sampler_stats("diverging").shape == trace["diverging"].shape == (120,)
    predicted = ppl.sample_posterior_predictive(trace[::4], model, random_seed=1)
    assert predicted.posterior_predictive["y"].shape == (3, 10, 8)
    with pytest.raises(KeyError, match="did you mean 'theta'"):
        trace["thet"]


def test_the_log_prior(model):
    result = fit(model, idata_kwargs={"log_prior": True, "log_likelihood": True})
    assert result.log_prior["theta"].dims == result.log_likelihood["y"].dims == ("chain", "draw", "school")
    for name, expected in log_priors(result.posterior).items():
        np.testing.assert_allclose(result.log_prior[name], expected)
    assert list(ppl.compute_log_prior(result, var_names="mu", model=model, extend_inferencedata=False)) == [
        "mu"
    ]
    with pytest.raises(ValueError, match="'y', which is not a free variable"):
        fit(model, idata_kwargs={"log_prior": ["y"]})


def test_the_log_prior_of_vectors_and_imputed_values():
    with ppl.Model() as model, pytest.warns(ppl.ImputationWarning):
        ppl.Gamma("y", 2, ppl.Dirichlet("w", [1.0, 2.0, 3.0]), observed=[1.0, np.nan, 2.0])
    result = ppl.compute_log_prior(fit(model, chains=1), model=model)
    w, y = result.posterior["w"].values[0], result.posterior["y_unobserved"].values[0, :, 0]
    np.testing.assert_allclose(result.log_prior["w"][0], stats.dirichlet.logpdf(w.T, [1, 2, 3]))
    np.testing.assert_allclose(
        result.log_prior["y_unobserved"][0, :, 0], stats.gamma.logpdf(y, 2, 0, 1 / w[:, 1])
    )


def test_arguments_that_say_how_change_nothing(model):
    how = {"init": "advi", "backend": "numba", "mode": "NUMBA", "chain_method": "vectorized", "trace": None}
    how |= {"compile_kwargs": {}, "keep_warning_stat": False, "nuts_sampler": "nutpie", "callback": None}
    how |= {"nuts_sampler_kwargs": {"postprocessing_backend": "cpu", "adapt_mass_matrix": True}}
    xr.testing.assert_equal(group_of(fit(model, **how), "posterior"), group_of(fit(model), "posterior"))
