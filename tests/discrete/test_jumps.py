"""Continuous variables that act only through steps."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

import ppl_logp as ppl
from ppl_logp.problem.jumps import jumping_in
from tests.samplers.checks import LARGEST_Z, z_scores

TIMES = np.arange(30)
COUNTS = np.random.default_rng(0).poisson(np.where(TIMES < 12, 4, 1.5))


def test_a_continuous_change_point_has_the_posterior_of_its_intervals():
    with ppl.Model():
        rates, change = ppl.Exponential("rates", 1, shape=2), ppl.Uniform("change", 0, 29)
        ppl.Poisson("y", pt.switch(change >= TIMES, rates[0], rates[1]), observed=COUNTS)
        assert "'change' is stepped, since the density jumps" in ppl.explain()
        fit = ppl.sample(random_seed=1, quiet=True, compute_convergence_checks=False)
    shapes = 1 + np.array([COUNTS.cumsum(), COUNTS.sum() - COUNTS.cumsum()])[:, :-1]
    sizes = 1 + np.array([TIMES[1:], 30 - TIMES[1:]])
    weights = special.softmax((special.gammaln(shapes) - shapes * np.log(sizes)).sum(0))
    draws = np.concatenate([fit.posterior["rates"], fit.posterior["change"].values[..., None]], -1)
    assert abs(z_scores(draws, np.vstack([shapes / sizes, TIMES[1:] - 0.5]) @ weights)).max() < LARGEST_Z


@pytest.mark.parametrize("late", [152, 170])
def test_a_change_point_crosses_a_deep_valley(late):
    """Two peaks are 130 nats above what lies between them. They are about equal, or one has all the mass."""
    times = np.arange(300)
    counts = np.where((times < 30) | ((times >= 102) & (times < late)), 6, 2)
    with ppl.Model():
        ppl.Poisson("y", pt.switch(ppl.Uniform("change", 0, 299) >= times, 6, 2), observed=counts)
        fit = ppl.sample(3000, chains=8, random_seed=1, quiet=True, compute_convergence_checks=False)
    expected = special.softmax(np.cumsum(counts * np.log(3) - 4)[:-1]) @ (times[1:] - 0.5)
    draws = fit.posterior["change"].values[..., None]
    assert abs(z_scores(draws, np.array([expected]))).max() < LARGEST_Z
    assert (draws > 100).any(axis=1).all()


@pytest.mark.parametrize(
    ("term", "jumps"),
    [
        (lambda x: 2.0 * (x > TIMES), True),
        (lambda x: pt.floor(x), True),
        (lambda x: pt.as_tensor(1.0 * COUNTS)[x.astype("int64")], True),
        (lambda x: pt.switch(x > TIMES, x - TIMES, 0), False),
        (lambda x: pt.switch(x > 3, 0, -np.inf), False),
        (lambda x: pt.ones(x[None].shape), False),
    ],
)
def test_walls_and_kinks_are_no_jumps(term, jumps):
    with ppl.Model() as model:
        ppl.Potential("term", term(ppl.Uniform("x", 0, ppl.Uniform("top", 20, 29))))
    assert [x.name for x in jumping_in(model.to_problem().density)] == ["top", "x"] * jumps
