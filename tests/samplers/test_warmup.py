"""The schedule and the metric fits, without drawing a sample."""

import numpy as np
import pytest

from ppl_logp.blas import single_threaded_blas
from ppl_logp.samplers.bends import Bends
from ppl_logp.samplers.layout import DENSE, DIAGONAL, LOW_RANK
from ppl_logp.samplers.metric import MetricFit, Moments
from ppl_logp.samplers.schedule import (
    CLOSING,
    Trees,
    Window,
    WindowOutcome,
    direct_paths,
    first_window,
    next_window,
)


def windows(tune, outcomes, target_accept=0.8):
    window, done = first_window(tune), 0
    while window is not None:
        yield window
        done += window.length
        window = next_window(window, outcomes(), done, tune, target_accept)


def any_outcome(rng) -> WindowOutcome:
    settled, diverged, is_diagonal = (rng.random(3) < 0.6).tolist()
    return WindowOutcome(settled, diverged, *rng.exponential(20, 3), is_diagonal)


def test_windows_fill_any_given_length():
    rng = np.random.default_rng(0)
    for tune in [*range(1, 1200), 100_000]:
        plan = list(windows(tune, lambda: any_outcome(rng), rng.choice([0.8, 0.99])))
        assert sum(window.length for window in plan) == tune and min(window.length for window in plan) > 0
        assert tune == 1 or plan[-1].kind == CLOSING


def test_adaptive_warmup_is_short_when_easy_and_bounded_when_hopeless():
    def length(outcome):
        return sum(window.length for window in windows(None, lambda: outcome))

    easy = length(WindowOutcome(True, False, 3.0, 3.0, 100.0, True))
    slow = length(WindowOutcome(True, False, 60.0, 60.0, 5.0, True))
    hopeless = length(WindowOutcome(False, True, 1000.0, 1000.0, 1.0, True))
    assert easy < 150 and 1000 < slow < hopeless < 3000


@single_threaded_blas()
def fit(choice, covariance, count, budget=1e12, hessian_is_finite=True, gradient_cost=1000.0):
    rng, precision = np.random.default_rng(0), np.linalg.inv(covariance)
    draws = rng.multivariate_normal(np.zeros(len(covariance)), covariance, count)
    draws -= draws.mean(axis=0)
    forces = -draws @ precision
    fitter = MetricFit(
        choice, gradient_cost, budget, lambda _: precision * (1 if hessian_is_finite else np.nan)
    )
    metric = fitter(Moments((draws, forces), 1e-9), True, 1.0)
    mixing = np.eye(len(covariance))
    if metric.kind != DIAGONAL:
        mixing = (
            metric.basis
            if metric.kind == DENSE
            else mixing + (metric.basis.T * metric.stretch) @ metric.basis
        )
    factor = metric.scale[:, None] * mixing
    return metric, np.linalg.eigvalsh(factor.T @ precision @ factor)


def spiked(ndim, rank):
    loadings = np.random.default_rng(1).normal(size=(ndim, rank))
    return np.eye(ndim) + loadings @ loadings.T


@pytest.mark.parametrize(("count", "hessian"), [(100, False), (25, False), (6, True)])
def test_a_normal_is_recovered_from_few_draws(count, hessian):
    metric, frequencies = fit("dense", spiked(10, 10), count, hessian_is_finite=hessian)
    np.testing.assert_allclose(frequencies, 1, atol=1e-3)
    assert metric.frequency == pytest.approx(1, abs=1e-3)


def test_auto_weighs_the_metric_against_the_gradient():
    assert fit("auto", np.diag(np.logspace(-3, 3, 30)), 20)[0].kind == DIAGONAL
    assert fit("auto", spiked(8, 8), 100)[0].kind == DENSE
    metric, frequencies = fit("auto", spiked(300, 2), 90, hessian_is_finite=False)
    assert metric.kind == LOW_RANK and len(metric.basis) < 10 and frequencies.min() > 0.1
    mild = np.kron(np.eye(150), [[1, 0.6], [0.6, 1]])
    assert fit("auto", mild, 200, gradient_cost=100.0)[0].kind == DIAGONAL
    assert fit("auto", mild, 200, gradient_cost=1e7)[0].kind == DENSE


def test_a_small_budget_buys_no_correlations_unless_they_are_forced():
    assert fit("auto", spiked(300, 2), 90, budget=1e4)[0].kind == DIAGONAL
    assert fit("low_rank", spiked(300, 2), 90, budget=1e4)[0].kind == LOW_RANK


def test_effective_draws_of_an_autoregression():
    noise = np.random.default_rng(0).normal(size=(20_000, 2))
    for row in range(1, len(noise)):
        noise[row, 1] += 0.8 * noise[row - 1, 1]
    assert Moments((noise, -noise)).effective_draws == pytest.approx(20_000 / 9, rel=0.15)


def test_only_skewed_columns_are_bent_and_toward_their_long_tail():
    rng = np.random.default_rng(0)
    skewed, normal = np.log(rng.gamma(1.0, size=200)), rng.normal(size=200)
    x = np.stack([normal, skewed + 1e6, np.zeros(200), -skewed], axis=1)
    slopes = np.stack([-normal, 1 - np.exp(skewed), np.zeros(200), np.exp(skewed) - 1], axis=1)
    bends = Bends.fitted(x, slopes)
    assert {column: lean > 0 for column, _, lean, _ in bends.table.tolist()} == {1: True, 3: False}
    y, forces = bends.bend(x, slopes)
    for k in (1, 3):
        assert np.corrcoef(y[:, k], forces[:, k])[0, 1] < -0.95 < np.corrcoef(x[:, k], slopes[:, k])[0, 1]


@pytest.mark.parametrize("frequency, share, tree_every", [(1.005, 1.6, 8), (1.005, 0.6, 2), (1.1, 1.6, 2)])
def test_groups_keep_frequent_trees_unless_every_coordinate_is_white(frequency, share, tree_every):
    paths = direct_paths(Window(CLOSING, 50), Trees(0.37, frequency, 15.0, 0.15, share), True, 1e5)
    assert (paths.steps, paths.tree_every) == (6, tree_every)
