"""`sample(tempering=True)`, against mixtures with known weights and against closed forms."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import ppl_logp as ppl
from ppl_logp.samplers import STATS, Settings
from ppl_logp.samplers.coordinates import Coordinates
from ppl_logp.samplers.ladder import rounds_of
from ppl_logp.samplers.normals import Normal
from ppl_logp.samplers.tempering import Outset, TemperedChain
from tests.modes.judges import nearest, z_score
from tests.modes.models import peaks, schools
from tests.samplers import targets

pytestmark = pytest.mark.filterwarnings("error::ppl_logp.ConvergenceWarning")
OPTIONS = {"tempering": True, "quiet": True, "random_seed": 0}


@pytest.mark.parametrize("ndim", [1, 20])
def test_weights_and_widths_are_right(ndim):
    weights, widths = np.array([0.5, 0.3, 0.2]), [1, 0.2, 2]
    centres = np.array([[0], [8], [-14]]) + np.random.default_rng(0).normal(size=(3, ndim))
    fit = ppl.sample(chains=2, model=peaks(weights, centres, widths, ndim), **OPTIONS)
    x, figures = fit.posterior["x"].values, fit.sample_stats.attrs
    mode = nearest(x, centres, widths)
    assert z_score(mode[..., None] == np.arange(3), weights) < 4
    assert z_score(np.square(x - centres[mode]).mean(axis=-1) / np.square(widths)[mode], 1) < 4
    assert (figures["round_trips"] > 100).all() and (figures["round_trips_from_prior"] > 5).all()


def _two_peaks(x, gradient, p):
    left, right = 0.25 * np.exp(-0.5 * (x[0] + 9) ** 2), 1.5 * np.exp(-2 * (x[0] - 9) ** 2)
    gradient[0] = (-(x[0] + 9) * left - 4 * (x[0] - 9) * right) / (left + right)
    return np.log(left + right)


def chain_on(target, tune=None):
    chain = TemperedChain(target, Coordinates(target), Settings(tune=tune), None)
    wide = Normal.of_precision(np.zeros(target.ndim), np.full(target.ndim, 0.01))
    outset = Outset(np.full(target.ndim, 0.5), wide, (), np.full(target.ndim, np.nan), 0.0)
    return chain.start(outset, np.random.SeedSequence(0))


@pytest.mark.parametrize("tune", [None, 0])
def test_a_ladder_that_is_told_of_no_basin_finds_them_and_is_exact_untuned(tune):
    chain, draws = chain_on(targets.target(_two_peaks, 1), tune), np.zeros((1, 20_000, 1))
    chain.advance(draws[0], np.zeros(20_000, STATS))
    assert z_score(draws > 0, 0.75) < 4
    assert chain.adaptation.tempering["modes"] == (1 if tune == 0 else 2)


def test_the_tails_of_a_skewed_target():
    shapes, draws = np.array([0.5, 2, 9]), np.zeros((1, 10_000, 3))
    chain_on(targets.log_gamma(shapes)).advance(draws[0], np.zeros(10_000, STATS))
    for level in (0.02, 0.5, 0.98):
        assert z_score(np.exp(draws) < stats.gamma(shapes).ppf(level), level) < 4


def test_draws_do_not_depend_on_pieces_or_on_saving():
    target = targets.target(_two_peaks, 1)
    whole, pieces, done = np.zeros((30, 1)), np.zeros((30, 1)), 0
    chain_on(target, 70).advance(whole, np.zeros(30, STATS))
    chain = chain_on(target, 70)
    while done < 30:
        done += chain.advance(pieces[done:], np.zeros(30 - done, STATS), max_gradients=37)
        chain = TemperedChain(target, Coordinates(target), Settings(tune=70), None).restore(chain.state())
    np.testing.assert_array_equal(pieces, whole)


@pytest.mark.parametrize("tune", [0, 1, 17, 50, 1000])
def test_rounds_fill_the_warm_up(tune):
    assert sum(rounds_of(tune)) == tune


@pytest.fixture(scope="module")
def pair():
    return peaks([0.3, 0.7], [-6, 6], [0.5, 1], 1)


def test_seeds_reproduce_on_any_cores_in_a_store_and_on_an_executor(pair, tmp_path):
    options = OPTIONS | {"model": pair, "chains": 2, "tune": 100, "compute_convergence_checks": False}
    expected = ppl.sample(60, cores=1, **options)
    ppl.sample(20, store=tmp_path / "run", **options)
    with ThreadPoolExecutor(2) as pool:
        for more in ({"cores": 2}, {"store": tmp_path / "run"}, {"executor": pool}):
            fit = ppl.sample(60, **options, **more)
            np.testing.assert_array_equal(fit.posterior["x"], expected.posterior["x"])
            assert (fit.sample_stats.attrs["round_trips"] == expected.sample_stats.attrs["round_trips"]).all()
    with pytest.raises(ppl.StoreError, match="tempering=True"):
        ppl.sample(60, store=tmp_path / "run", **options | {"tempering": False})


def test_a_store_extends_the_draws_of_integrated_variables_as_if_unbroken(tmp_path):
    options = OPTIONS | {"model": schools()[0], "chains": 1, "tune": 50, "compute_convergence_checks": False}
    ppl.sample(10, store=tmp_path / "run", **options)
    stored, whole = (ppl.sample(30, store=x, **options).posterior for x in (tmp_path / "run", None))
    np.testing.assert_array_equal(stored["effects"], whole["effects"])


def test_ctrl_c_keeps_the_draws(pair):
    options = OPTIONS | {"model": pair, "chains": 1, "tune": 50, "compute_convergence_checks": False}
    short = ppl.sample(10, **options)
    threading.Timer(1.0, _thread.interrupt_main).start()
    with pytest.warns(UserWarning, match="interrupted"):
        fit = ppl.sample(5_000_000, **options)
    np.testing.assert_array_equal(fit.posterior["x"][:, :10], short.posterior["x"])


def test_few_round_trips_are_reported(pair):
    with pytest.warns(ppl.ConvergenceWarning) as caught:
        ppl.sample(8, model=pair, **OPTIONS)
    assert any("round trips" in str(x.message) for x in caught)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"tempering": 8}, "True or False"),
        ({"metric": "dense"}, "metric must be 'auto'"),
        ({"marginalize": False}, "marginalize=True"),
        ({"discard_tuned_samples": False}, "no warm-up draws"),
    ],
)
def test_refusals(pair, options, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        ppl.sample(model=pair, **OPTIONS | options)
