"""`sample(backend="jax")`: the posterior, batches, stores, callbacks, executors and PyMC's models."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pytest
from scipy import integrate, stats

from tests.devices.helpers import QUIET, assert_like_native, logistic, logistic_data, on_any_device  # isort: skip

import ppl_logp as ppl
from ppl_logp.compiler.xla.program import Program
from ppl_logp.inference.mcmc import job
from tests.devices.helpers import Root, first_device_in_words

pytestmark = on_any_device
ON_JAX = {"backend": "jax", **QUIET}


@pytest.fixture(scope="module")
def model():
    return logistic(*logistic_data(200, columns=2))


@pytest.fixture
def batches(monkeypatch):
    """For each call of a device, its program and the number of chains that it served."""
    seen, call = [], Program.__call__
    monkeypatch.setattr(
        Program, "__call__", lambda *args: seen.append((args[0], len(args[1]))) or call(*args)
    )
    return seen


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4.5 * float(np.ravel(az.mcse(draws))[0])


def test_a_funnel_has_its_posterior_and_chains_share_the_calls(batches):
    y, sigma = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    with ppl.Model():
        ppl.Normal("y", ppl.Normal("theta", 0, ppl.HalfCauchy("tau", 5), shape=8), sigma, observed=y)
        fit = ppl.sample(500, cores=1, **ON_JAX)

    def moment(k):
        def density(t):
            return t**k * stats.halfcauchy.pdf(t, scale=5) * stats.norm.pdf(y, 0, np.hypot(t, sigma)).prod()

        return integrate.quad(density, 0, 300, epsabs=0)[0]

    assert_mean(fit.posterior["tau"].values, moment(1) / moment(0))
    attrs, served = fit.sample_stats.attrs, [count for _, count in batches]
    assert "centring_theta" in attrs and attrs["devices"] == first_device_in_words()
    assert sum(served) >= fit.sample_stats["n_steps"].sum() and np.mean(served) > 2.5


def test_a_learned_map_takes_the_path_of_the_native_one(model, batches):
    """Rounding grows along a chain, but not by this much in so few steps."""
    native, fit = (ppl.sample(5, 70, chains=2, model=model, **x) for x in (QUIET, ON_JAX))
    assert len({program for program, _ in batches}) > 1 and "centring_z" in fit.sample_stats.attrs
    np.testing.assert_allclose(fit.posterior["z"], native.posterior["z"], atol=1e-3)
    assert set(fit.sample_stats.data_vars) == set(native.sample_stats.data_vars)


def test_a_store_is_extended_to_the_same_draws_and_by_either_back_end(model, tmp_path):
    options = {"tune": 70, "chains": 2, "model": model}
    whole = ppl.sample(30, **options, **ON_JAX)
    ppl.sample(10, store=tmp_path / "run", **options, **ON_JAX)
    extended = ppl.sample(30, store=tmp_path / "run", cores=1, **options, **ON_JAX)
    np.testing.assert_array_equal(extended.posterior["z"], whole.posterior["z"])
    assert ppl.sample(40, store=tmp_path / "run", **options, **QUIET).posterior.sizes["draw"] == 40


def test_a_callback_stops_the_run(model):
    def stop(trace, draw):
        if not draw.tuning and draw.draw_idx >= 80:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="interrupted"):
        fit = ppl.sample(10**5, 70, chains=2, model=model, callback=stop, **ON_JAX)
    assert 0 < fit.posterior.sizes["draw"] < 100


def test_more_chains_than_lanes(model, monkeypatch):
    monkeypatch.setattr(job, "_MOST_LANES", 2)
    few, many = (ppl.sample(5, 20, chains=n, model=model, **ON_JAX).posterior["z"] for n in (2, 5))
    np.testing.assert_array_equal(many[:2], few)
    assert len(np.unique(many[:, -1, 0])) == 5


def test_an_executors_workers_use_their_devices(model, batches):
    with ThreadPoolExecutor(2) as pool:
        fit = ppl.sample(5, 20, chains=2, model=model, executor=pool, reparameterize=False, **ON_JAX)
    assert sum(count for _, count in batches) >= fit.sample_stats["n_steps"].sum() > 0


def test_rows_on_several_devices(all_devices):
    model, options = logistic(*logistic_data(1501, columns=2)), {"chains": 2, "reparameterize": False}
    native, fit = (ppl.sample(3, 10, model=model, **options, **x) for x in (QUIET, ON_JAX))
    assert fit.sample_stats.attrs["devices"] == "3 × cpu"
    np.testing.assert_allclose(fit.posterior["slope"], native.posterior["slope"], atol=1e-6)


@pytest.mark.parametrize("marginalize", [True, False])
def test_labels_are_summed_or_held(marginalize):
    with ppl.Model():
        ppl.Normal("y", ppl.Normal("x") + 2 * ppl.Bernoulli("label", 0.3), observed=1.5)
        fit = ppl.sample(400, marginalize=marginalize, **ON_JAX)
    weights = [0.7, 0.3] * stats.norm.pdf(1.5, [0, 2], 2**0.5)
    assert_mean(1.0 * fit.posterior["label"].values, weights[1] / weights.sum())
    assert_mean(fit.posterior["x"].values, weights @ [0.75, -0.25] / weights.sum())


@pytest.mark.filterwarnings("ignore::ppl_logp.FallbackWarning")
def test_an_ops_exception_ends_every_chain():
    with ppl.Model(), pytest.raises(ArithmeticError, match="no root"):
        ppl.Potential("p", Root()(ppl.Normal("x", shape=1, initval=[0.5])))
        ppl.sample(**ON_JAX)


def test_a_differential_equation_that_fails_rejects_the_point():
    equation = ppl.ode.DifferentialEquation(lambda y, t, p: [p[0] * y[0] ** 2], [1.0], n_states=1, n_theta=1)
    with ppl.Model() as model:  # The solution, 1 / (1 - rate t), ends before t = 1 if the rate is over one.
        state = equation(y0=[1.0], theta=[ppl.Normal("rate")])
        ppl.Normal("y", 1 / state, 1.0, observed=[[0.5]])
        with pytest.warns(ppl.ConvergenceWarning, match="could not be solved"):
            fit = ppl.sample(20, 20, chains=2, **ON_JAX)
    assert assert_like_native(model)([2.0])[0] == -np.inf and fit.posterior["rate"].max() < 1


def test_tempering_weighs_two_modes(batches):
    with ppl.Model():
        ppl.NormalMixture("x", [0.3, 0.7], [-20, 20], 1)
        fit = ppl.sample(300, 100, tempering=True, **ON_JAX)
        with pytest.raises(ValueError, match="does not take split_rows"):
            ppl.sample(tempering=True, split_rows="x", **ON_JAX)
    assert_mean(fit.posterior["x"].values, 8.0)
    assert sum(count for _, count in batches) >= fit.sample_stats["n_steps"].sum()


def test_pymcs_models_and_the_patch():
    pm = pytest.importorskip("pymc")
    with pm.Model(), ppl.patch_pymc(), warnings.catch_warnings():
        warnings.simplefilter("error", ppl.FallbackWarning)
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
        fit = pm.sample(300, chains=4, **ON_JAX)
    assert fit.sample_stats.attrs["devices"] == first_device_in_words()
    assert_mean(fit.posterior["rate"].values, 14 / 4)
