"""The diagnostics behind the warnings, against ArviZ, and the warnings themselves."""

import re

import arviz as az
import numpy as np
import pytest
from scipy.signal import lfilter

import ppl_logp as ppl
from ppl_logp.results.advice import convergence_warnings
from ppl_logp.results.convergence import bulk_ess, rank_r_hat
from ppl_logp.samplers import STATS, Settings
from tests.model.helpers import fit, grouped_model


def autoregression(rng, rho, shape=(4, 1000)):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=shape), axis=1)


@pytest.mark.parametrize("draws", [301, 1000])
@pytest.mark.parametrize("rho", [-0.4, 0, 0.6, 0.95])
def test_statistics_agree_with_arviz(rho, draws):
    x = np.exp(autoregression(np.random.default_rng(0), rho, (4, draws))).round(2)
    assert rank_r_hat(x) == pytest.approx(float(az.rhat(x)), abs=1e-4)
    assert bulk_ess(x) == pytest.approx(float(az.ess(x)), rel=0.01)


def messages_for(suspect, **statistics):
    """The warnings for a fit in which only one element of one variable is `suspect`."""
    rng = np.random.default_rng(1)
    with ppl.Model() as model:
        ppl.Normal("fine")
        ppl.Normal("suspect", shape=40)
    fine, wide = rng.normal(size=suspect.shape), rng.normal(size=(*suspect.shape, 40))
    wide[..., 33] = suspect
    stats = np.zeros(suspect.shape, STATS)
    for name, values in {"energy": rng.normal(size=suspect.shape), **statistics}.items():
        stats[name] = values
    messages = convergence_warnings(
        dict(zip(model.to_problem().outputs, (fine, wide), strict=True)), stats, Settings()
    )
    return "\n".join(messages)


def test_the_screen_agrees_with_arviz_on_clear_cases():
    rng = np.random.default_rng(2)
    for _ in range(40):
        x = autoregression(rng, rng.choice([0, 0.5, 0.85, 0.95]))
        x[0] = x[0] * rng.choice([1, 1.6]) + rng.choice([0, 0.5])
        text, r_hat, ess = messages_for(x), float(az.rhat(x)), float(az.ess(x))
        assert "'fine'" not in text
        if not 1.009 < r_hat < 1.014:
            assert ("R-hat is above 1.01 for 'suspect'" in text) == (r_hat > 1.01)
        if not 300 < ess < 410:
            assert ("below 400 for 'suspect'" in text) == (ess < 400)


def test_sampler_statistics_point_at_their_variable():
    x = np.random.default_rng(3).normal(size=(4, 1000))
    slow = autoregression(np.random.default_rng(3), 0.95)
    assert messages_for(x) == ""
    assert "stand out most in 'suspect'. Try target_accept=0.95" in messages_for(x, diverging=x < -2.5)
    assert "energy follows 'suspect'." in messages_for(slow, energy=slow)
    assert "depth of 10; the slowest to mix are 'suspect'" in messages_for(slow, reached_max_treedepth=x > 0)


@pytest.mark.filterwarnings("error::ppl_logp.ConvergenceWarning")
def test_a_good_fit_is_silent():
    assert fit(grouped_model(), 1000, 4, compute_convergence_checks=True).posterior["a"].shape == (4, 1000, 3)


def test_separate_modes_are_reported_at_the_users_line():
    with ppl.Model() as model:
        ppl.NormalMixture("x", [0.5, 0.5], [-50, 50], 1)
    with pytest.warns(ppl.ConvergenceWarning) as caught:
        fit(model, initvals=[{"x": 50}, {"x": -50}], tune=0, compute_convergence_checks=True)
    assert any("R-hat is above 1.01 for 'x'" in str(w.message) for w in caught)
    assert caught[0].filename.endswith("helpers.py")


@pytest.mark.parametrize("skew", [lambda x: x, lambda x: np.exp(9 * x), lambda x: 1e200 * x**3, np.tanh])
def test_a_warning_gives_the_worst_figure_of_each_variable(skew):
    rng = np.random.default_rng(4)
    with ppl.Model() as model:
        for index in range(30):
            ppl.Normal(f"x{index}", shape=8)
    stats = np.zeros((4, 200), STATS)
    # The first variables are the least doubtful, and each has elements of every shape.
    draws = [autoregression(rng, 0.5, (4, 200, 8)) + rng.normal(0, k / 100, (4, 1, 8)) for k in range(30)]
    for x in draws:
        x[..., ::2] = skew(x[..., ::2])
    text = convergence_warnings(dict(zip(model.to_problem().outputs, draws, strict=True)), stats, Settings())
    for message, statistic, sign in zip(text, (az.rhat, az.ess), (1, -1), strict=True):
        worst = {
            f"x{k}": max(sign * float(statistic(x[..., j])) for j in range(8)) for k, x in enumerate(draws)
        }
        said = re.findall(r"'(x\d+)' \(([\d.]+)\)", message)
        assert [name for name, _ in said] == sorted(worst, key=worst.get, reverse=True)[:6]
        for name, figure in said:
            assert float(figure) == pytest.approx(sign * worst[name], abs=0.0006 if sign > 0 else 0.51)
