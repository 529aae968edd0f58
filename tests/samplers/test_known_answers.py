"""Whole runs, warm-up included, on targets whose marginals are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from ppl_logp.samplers import HMC, NUTS, Chain, Group, Linear, Settings

from . import targets
from .checks import LARGEST_Z, assert_marginals, z_scores
from .targets import sample, schools_log_tau_cdf

STEPS = pytest.mark.parametrize("step", [NUTS(), HMC()], ids=["nuts", "hmc"])


def ill_conditioned(ndim: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(ndim)
    axes, scales = np.linalg.qr(rng.normal(size=(ndim, ndim)))[0], np.logspace(-3, 3, ndim)
    return 10 * scales, scales[:, None] * ((axes * np.logspace(-2, 2, ndim)) @ axes.T) * scales


@STEPS
@pytest.mark.parametrize("metric", ["auto", "low_rank", "dense"])
def test_correlated_normal(step, metric):
    mean, covariance = ill_conditioned(12)
    run = sample(targets.normal(mean, covariance), Settings(step=step, metric=metric), draws=2000)
    whitened = (run.positions - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert_marginals(whitened, stats.norm.cdf)
    assert run.stats["n_steps"].mean() < 5
    assert {chain.adaptation.metric for chain in run.chains} == {"dense" if metric == "auto" else metric}


@pytest.mark.parametrize(("shape", "is_lone"), [(3000.0, True), (5.0, False)])
def test_a_costly_target_takes_one_step_a_draw_if_it_is_all_but_normal(shape, is_lone):
    target = replace(targets.log_gamma(np.full(2, shape)), cost=1e4)
    run = sample(target, draws=4000, start=np.log(shape))
    assert (run.stats["n_steps"].mean() < 1.7) == is_lone
    assert_marginals(run.positions, stats.loggamma(shape).cdf)


def test_diagonal_metric_on_a_correlated_normal():
    run = sample(targets.normal([1.0, -1.0], [[1, 0.95], [0.95, 1]]), Settings(metric="diag"), draws=5000)
    assert_marginals(run.positions, stats.norm([1, -1]).cdf)
    assert {chain.adaptation.metric for chain in run.chains} == {"diag"}


@STEPS
@pytest.mark.parametrize("tune", [None, 300])
def test_badly_scaled_normal_far_from_the_start(step, tune):
    mean, sd = np.array([1e6, 0, 3, -1e4, 1e9]), np.array([1e-3, 1e5, 1, 1e-6, 1e7])
    run = sample(targets.independent_normal(mean, sd), Settings(step=step, tune=tune))
    assert_marginals(run.positions, stats.norm(mean, sd).cdf)
    assert max(chain.progress.warmup_gradients for chain in run.chains) < 2000


@STEPS
def test_student_t(step):
    run = sample(targets.student_t(5, 4.0), Settings(step=step), draws=5000)
    assert_marginals(run.positions, stats.t(4).cdf)


@pytest.mark.parametrize("metric", ["auto", "diag", "low_rank", "dense"])
def test_skewed_target_from_a_steep_wall(metric):
    shapes = np.array([0.5, 1, 2, 30, 1e4])
    run = sample(targets.log_gamma(shapes), Settings(metric=metric), draws=5000, start=40.0)
    assert_marginals(run.positions, stats.loggamma(shapes).cdf)


@pytest.mark.parametrize("outside", [-np.inf, np.nan, np.inf])
def test_points_without_a_finite_density_are_never_drawn(outside):
    run = sample(targets.half_normal(outside), draws=10_000, start=1.5)
    assert run.positions.min() > 0 and run.stats["diverging"].any()
    assert_marginals(run.positions, stats.halfnorm.cdf)


@STEPS
def test_funnel(step):
    target, hierarchy = targets.funnel(9)
    run = sample(target, Settings(step=step, hierarchy=hierarchy), draws=2000)
    location, log_scale, effects = np.split(run.positions, [1, 2], axis=-1)
    assert_marginals(
        np.dstack([location, log_scale, (effects - location) / np.exp(log_scale)]), stats.norm.cdf
    )
    assert not run.stats["diverging"].any()


@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools_either_way(centred):
    target, hierarchy = targets.schools(centred)
    run = sample(target, Settings(hierarchy=hierarchy), draws=10_000)
    cdf, log_tau = schools_log_tau_cdf(targets.SCHOOL_MEANS, targets.SCHOOL_ERRORS), run.positions[..., 1]
    assert_marginals(log_tau, cdf)
    assert abs(z_scores(log_tau < np.log(0.5), cdf(np.log(0.5)))) < LARGEST_Z
    assert run.stats["diverging"].mean() < 0.003


@pytest.mark.parametrize("centred", [True, False])
def test_each_element_gets_its_own_centring(centred):
    rng = np.random.default_rng(3)
    sigma = np.logspace(-1.5, 1.5, 200)
    y = 3 + np.hypot(1, sigma) * rng.normal(size=200)
    target, hierarchy = targets.schools(centred, y, sigma)
    run = sample(target, Settings(hierarchy=hierarchy))
    assert_marginals(run.positions[..., 1], schools_log_tau_cdf(y, sigma))
    assert run.stats["n_steps"].mean() < 5
    for chain in run.chains:
        # A factor of two in the scale at which it was fitted moves an element's share by at most a third.
        np.testing.assert_allclose(chain.adaptation.centring["effects"], 1 / (1 + sigma**2), atol=1 / 3)


def test_a_group_described_by_hand_is_accepted_and_changes_nothing():
    rows, shapes = np.arange(4), np.linspace(1, 6, 6)
    location, scale = (Linear(np.zeros(4), rows, 0 * rows + column, np.ones(4)) for column in range(2))
    group = Group("nothing", 2, True, location, 0 * rows, scale, np.zeros(4), np.zeros(4))
    with pytest.warns(DeprecationWarning, match="described by hand"):
        run = sample(targets.log_gamma(shapes), Settings(hierarchy=(group,)), draws=5000)
    assert_marginals(run.positions, stats.loggamma(shapes).cdf)


def test_auto_finds_a_few_wide_directions_among_many():
    loadings = np.random.default_rng(0).normal(size=(150, 2))
    run = sample(targets.normal(np.zeros(150), np.eye(150) + loadings @ loadings.T), draws=500, chains=2)
    along = run.positions @ loadings[:, 0]
    variance = loadings[:, 0] @ loadings[:, 0] + np.square(loadings[:, 0] @ loadings).sum()
    assert abs(z_scores(along**2, variance)) < LARGEST_Z
    assert run.stats["n_steps"].mean() < 8
    assert all(chain.adaptation.rank >= 2 for chain in run.chains)


def test_auto_stays_diagonal_and_brief_when_that_is_enough():
    run = sample(targets.independent_normal(np.zeros(500), np.logspace(-2, 2, 500)), draws=50)
    for chain in run.chains:
        assert chain.adaptation.metric == "diag" and chain.progress.warmup_draws < 200


def test_a_higher_target_gives_shorter_steps():
    target = targets.log_gamma(np.linspace(1, 5, 20))
    runs = [sample(target, Settings(target_accept=level, tune=1000)) for level in (0.6, 0.8, 0.95)]
    rates, steps = ([run.stats[name].mean() for run in runs] for name in ("acceptance_rate", "step_size"))
    assert steps == sorted(steps, reverse=True)
    assert np.all(np.array(rates) > [0.6, 0.8, 0.94])


def squares_and_steps(target, **settings):
    """The worst correlation of a squared draw with the next, and the steps in a draw."""
    positions, stats = targets.buffers(4000, target.ndim)
    Chain(target, Settings(**settings), np.ones(target.ndim), 1).advance(positions, stats)
    return max(np.corrcoef(x[1:], x[:-1])[0, 1] for x in positions.T**2), stats["n_steps"]


@pytest.mark.parametrize("tune", [None, 1000])
def test_a_normal_target_gets_direct_paths_which_mix_its_squares(tune):
    # A turn of 2.1 radians leaves cos(2.1)**2 = 0.26, and a tree about 0.5.
    correlation, steps = squares_and_steps(targets.independent_normal(np.zeros(6), 3.0), tune=tune)
    assert correlation < 0.38 and steps.mean() < 2.5


def test_a_shallow_limit_on_trees_holds_for_a_normal_target_too():
    _, steps = squares_and_steps(targets.independent_normal(np.zeros(6), 3.0), step=NUTS(max_treedepth=2))
    assert np.median(steps) == steps.max() == 3
