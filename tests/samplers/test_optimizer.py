"""The native L-BFGS, against known maxima."""

import numpy as np
import pytest
from scipy import optimize

from ppl_logp.samplers.optimizer import Optimizer
from tests.samplers import targets


def _rosenbrock(x, gradient, p):
    logp = 0.0
    for i in range(int(p[0])):
        gradient[i] = 0.0
    for i in range(int(p[0]) - 1):
        bend = x[i + 1] - x[i] ** 2
        logp -= 100 * bend**2 + (1 - x[i]) ** 2
        gradient[i] += 400 * bend * x[i] + 2 * (1 - x[i])
        gradient[i + 1] -= 200 * bend
    return logp if x[0] > -2 else np.nan


@pytest.mark.parametrize("spread", [0, 3, 6])
def test_scales_matter_little(spread):
    rng = np.random.default_rng(spread)
    sd = 10 ** rng.uniform(-spread, spread, 30)
    mean = sd * rng.normal(0, 30, 30)
    ascent = Optimizer(targets.independent_normal(mean, sd)).climb(np.zeros(30), tolerance=1e-12)
    assert ascent.outcome == "converged"
    assert np.abs((ascent.position - mean) / sd).max() < 1e-3
    assert ascent.gradients < 2000


def test_curved_valley_in_pieces_and_with_a_path():
    optimizer, start = Optimizer(targets.target(_rosenbrock, 3)), np.array([-1.2, 1.0, 0.5])
    whole = optimizer.climb(start, tolerance=1e-14, keeps_path=True)
    np.testing.assert_allclose(whole.position, 1, atol=1e-5)
    positions, slopes, _, logps = whole.path
    assert len(logps) == whole.steps + 1 and (np.diff(logps) > 0).all()
    np.testing.assert_allclose(slopes, [-optimize.rosen_der(x) for x in positions], atol=1e-9)
    assert optimizer.climb(start, tolerance=1e-14, max_steps=5).outcome == "unfinished"
    values, gradients = optimizer.at_rows(positions)
    assert (values == logps).all() and (gradients == slopes).all()
    assert (optimizer.go_on().position == whole.position).all()
    assert optimizer.climb([-3.0, 0, 0]).outcome == "outside"
