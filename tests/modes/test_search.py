"""The search for basins that comes before every fit."""

import warnings
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

import ppl_logp as ppl
from ppl_logp.inference.modes import search_for_basins
from tests.modes.models import conjugate, peaks
from tests.samplers.checks import assert_marginals


def fitted(model, seed=0, **options):
    """The fit, and the warnings about modes."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = ppl.sample(200, model=model, random_seed=seed, quiet=True, **options)
    return fit.posterior, [str(x.message) for x in caught if "separate modes" in str(x.message)]


@pytest.fixture(scope="module")
def far():
    return peaks([0.2, 0.8], [0, 15], [1, 0.7], 2)


def test_a_heavy_mode_far_from_the_starts_is_reported_and_gets_chains(far):
    posterior, [text] = fitted(far)
    assert "80%, 20%" in text and "differ in 'x'." in text and "tempering=True" in text
    assert (posterior["x"].values.mean(axis=(1, 2)) > 7).tolist() == [True, True, False, True]
    alone, [] = fitted(far, chains=1, cores=1, compute_convergence_checks=False)
    np.testing.assert_array_equal(alone["x"][0], posterior["x"][0])


@pytest.mark.parametrize("share", [0.07, 0.3, 0.45])
def test_the_pooled_draws_weigh_each_mode_to_within_half_a_chain(share):
    posterior, [_] = fitted(peaks([share, 1 - share], [0, 15], [1, 0.7], 2), chains=4)
    assert abs((posterior["x"] < 7).mean() - share) < 1 / 8


def test_initvals_are_honoured_and_the_other_mode_is_still_reported(far):
    posterior, [_] = fitted(far, initvals={"x": [0.0, 0.0]})
    assert posterior["x"].max() < 7
    posterior, [_] = fitted(peaks([0.2, 0.8], [0, 15], [1, 0.7], 2, initval=np.zeros(2)))
    assert posterior["x"].max() < 7


def test_mass_decides_and_not_height():
    """The peak at the start is the higher by e^16, and holds a ten-thousandth of the mass."""
    posterior, said = fitted(peaks([1e-4, 1], [0, 40], [0.2, 2.5], 10))
    assert posterior["x"].min() > 20 and not said


def test_chains_stay_out_of_the_side_lobes_of_a_frequency():
    time = np.linspace(0, 10, 60)
    with ppl.Model() as model:
        wave = ppl.HalfNormal("size", 2) * pt.sin(ppl.Uniform("frequency", 0, 8) * time)
        signal = np.sin(2.3 * time) + np.random.default_rng(0).normal(0, 0.3, 60)
        ppl.Normal("y", wave, ppl.HalfNormal("noise"), observed=signal)
    for seed in range(5):
        posterior, said = fitted(model, seed)
        assert abs(posterior["frequency"] - 2.3).max() < 0.1 and not said


def test_modes_beside_a_centred_hierarchy_are_found():
    with ppl.Model() as model:
        root, effects = ppl.Normal("root"), ppl.Normal("effects", 0, ppl.HalfNormal("spread"), shape=6)
        ppl.Normal("square", root**2, 0.1, observed=1.0)
        ppl.Poisson("y", pt.exp(1 + effects), observed=[1, 4, 2, 7, 3, 0])
    assert "differ in 'root'." in fitted(model)[1][0]


@pytest.mark.parametrize(
    "log_sum",
    [
        pt.logaddexp,
        ppl.math.logaddexp,
        lambda a, b: pt.log(0.5 * pt.exp(a) + 0.5 * pt.exp(b)),
        lambda a, b: pt.log(pt.exp(pt.stack([a, b])).sum()),
    ],
)
def test_a_needle_among_many_dimensions_is_found_by_its_own_term(log_sum):
    centres = np.random.default_rng(0).normal(0, 4, (2, 12))
    with ppl.Model() as model:
        x = ppl.Flat("x", shape=12)
        terms = [ppl.logp(ppl.Normal.dist(*each), x).sum() for each in zip(centres, (0.3, 1.5), strict=True)]
        ppl.Potential("peaks", log_sum(*terms))
    assert "50%, 50%" in fitted(model, chains=1)[1][0]


def test_weights_in_more_dimensions_than_a_dense_factor_suits():
    assert "70%, 30%" in fitted(peaks([0.3, 0.7], [-3, 3], [1, 0.5], 200), chains=2)[1][0]


def test_no_alarm_where_the_chains_cross():
    with ppl.Model() as ring:
        ppl.Normal("y", (ppl.Normal("x", 0, 3, shape=2) ** 2).sum(), 0.5, observed=4.0)
    for model in (ring, peaks([0.5, 0.5], [-1.5, 1.5], [1, 1], 1), conjugate()):
        assert not fitted(model)[1]


@pytest.mark.filterwarnings("ignore::ppl_logp.ConvergenceWarning")
def test_a_stored_run_with_moved_chains_extends_as_if_unbroken(far, tmp_path):
    ppl.sample(50, model=far, random_seed=0, quiet=True, store=tmp_path / "run")
    stored, [_] = fitted(far, store=tmp_path / "run")
    np.testing.assert_array_equal(stored["x"], fitted(far)[0]["x"])


def test_find_map_takes_the_higher_peak_unless_it_is_given_a_start(far):
    np.testing.assert_allclose(ppl.find_MAP(model=far, progressbar=False)["x"], 15, atol=1e-4)
    near = ppl.find_MAP(model=far, initvals={"x": [1, 1]}, progressbar=False)
    np.testing.assert_allclose(near["x"], 0, atol=1e-4)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ppl.Normal("y", ppl.Normal("x", 0, ppl.HalfNormal("s"), shape=4), observed=[1, -2, 0, 1]),
        lambda: ppl.Gamma("s", 0.5, 1),
        lambda: ppl.Bernoulli("y", ppl.Beta("s", 0.5, 0.5), observed=[1, 1]),
    ],
)
def test_find_map_says_that_an_unbounded_density_has_no_mode(declare):
    with ppl.Model(), pytest.warns(ppl.ConvergenceWarning, match="keeps rising .* of 's', so"):
        declare()
        ppl.find_MAP(progressbar=False)


def test_find_map_is_quiet_at_a_bound_and_far_from_one():
    with ppl.Model(), warnings.catch_warnings(action="error"):
        ppl.Exponential("at_zero", 1)
        ppl.LogNormal("tiny", -20, 1)
        mode = ppl.find_MAP(progressbar=False)
    assert mode["at_zero"] < 1e-6 and np.log(mode["tiny"]) == pytest.approx(-21)


def test_a_tight_posterior_far_from_the_starts_needs_little_warmup():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 40))
    y = rng.uniform(size=400) < special.expit(x @ rng.normal(0, 0.2, 40))
    with ppl.Model() as model:
        law = ppl.Bernoulli.dist(logit_p=pt.dot(x, ppl.Normal("slope", shape=40)))
        ppl.Potential("many_rows", 1e4 * ppl.logp(law, y).sum())
    slope = fitted(model, tune=40, compute_convergence_checks=False)[0]["slope"].values
    peak = np.zeros(40)
    for _ in range(20):  # Newton's method. So many rows make the posterior its normal approximation.
        chance = special.expit(x @ peak)
        covariance = np.linalg.inv(1e4 * (x.T * chance * (1 - chance)) @ x + np.eye(40))
        peak += covariance @ (1e4 * x.T @ (y - chance) - peak)
    z = (slope - peak) / np.sqrt(np.diag(covariance))
    assert np.abs(z.mean(axis=1)).max() < 0.5 and np.abs(z.std(axis=(0, 1)) - 1).max() < 0.25


def test_chains_at_a_normal_peak_skip_the_opening_unless_they_are_given_a_start():
    covariance = np.array([[1, 0.999, 0], [0.999, 1, 0], [0, 0, 1e-4]])
    with ppl.Model():
        ppl.MvNormal("x", [50, 50, -3], covariance)
        own, given = (ppl.sample(random_seed=0, quiet=True, initvals=x) for x in (None, {"x": np.zeros(3)}))
    assert own.sample_stats.attrs["tuning_steps"] == 60 < given.sample_stats.attrs["tuning_steps"]
    z = np.linalg.solve(np.linalg.cholesky(covariance), (own.posterior["x"].values - [50, 50, -3])[..., None])
    assert_marginals(z[..., 0], special.ndtr)


def test_chains_do_not_start_in_a_spike_that_is_the_only_peak():
    """It tops its slab by e^20, so no chain would leave it, and holds a ten-thousandth of the mass."""
    posterior, _ = fitted(peaks([1e-4, 1], [0, 0], [0.05, 1], 10))
    assert posterior["x"].values.std(axis=(1, 2)).min() > 0.8


def test_nor_in_one_that_is_a_third_as_wide_as_its_slab_in_many_dimensions():
    """About one chain in thirty falls into it from its own start, which R-hat then shows."""
    posterior, _ = fitted(peaks([1e-4, 1], [0, 0], [0.33, 1], 60))
    assert np.median(posterior["x"].values.std(axis=(1, 2))) > 0.8


def test_remote_starts_keep_to_a_mode_that_the_search_has_missed(monkeypatch):
    def half_blind(*args):
        search = search_for_basins(*args)
        return replace(search, peaks=search.peaks[:1], basins=())

    monkeypatch.setattr("ppl_logp.inference.mcmc.job.search_for_basins", half_blind)
    model = peaks([0.5, 0.5], [-2, 2], [1e-3, 1e-3], 1)
    posterior, _ = fitted(model, chains=16, compute_convergence_checks=False)
    assert set(posterior["x"].values.round().ravel()) == {-2, 2}


@pytest.mark.filterwarnings("ignore::ppl_logp.ConvergenceWarning")
def test_chains_do_not_start_in_the_neck_of_correlated_effects():
    x = np.column_stack([np.ones(4), [-1, -1, 1, 1], [-1, 1, -1, 1]])
    with ppl.Model():
        counts = ppl.Data("counts", np.full((8, 4), 5))
        chol, _, _ = ppl.LKJCholeskyCov("cov", n=3, eta=2, sd_dist=ppl.Exponential.dist(2))
        effects = ppl.MvNormal("effects", ppl.Normal("mean", 0, 0.5, shape=3), chol=chol, shape=(8, 3))
        ppl.Binomial("y", 10, logit_p=effects @ x.T, observed=counts)
        for seed in range(16):
            rng = np.random.default_rng(seed)
            ppl.set_data({"counts": rng.binomial(10, (1 + np.tanh(rng.normal(0, 0.3, (8, 3)) @ x.T)) / 2)})
            fit = ppl.sample(50, chains=1, random_seed=seed, quiet=True)
            # The prior has 0.02% of its mass below this, and the likelihood is level there.
            assert np.median(fit.posterior["cov_stds"][0], axis=0).min() > 1e-4
