"""Markov chains, against a loop over every path."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import ppl_logp as ppl
from tests.composite.helpers import draw, value_and_gradients
from tests.distributions.checks import FALSE_ALARM

pytestmark = pytest.mark.filterwarnings("error")
START = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
PATHS = np.array(list(itertools.product(range(3), repeat=4)))
STICKY = np.array([[0.9, 0.1], [0.3, 0.7]])


def mass(path, table, start, lags, varies):
    steps = [(table[t] if varies else table)[*path[t : t + lags + 1]] for t in range(len(path) - lags)]
    return np.prod(start[path[:lags]]) * np.prod(steps)


@pytest.mark.parametrize("spelling", ["P", "logit_P"])
@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("lags", [1, 2])
def test_each_series_has_the_masses_and_draws_of_its_own_matrices(lags, varies, spelling):
    logits = np.random.default_rng(0).normal(size=(2, *[4 - lags] * varies, *[3] * (lags + 1)))
    tables = special.softmax(logits, axis=-1)
    want = np.array([[mass(x, *own, lags, varies) for own in zip(tables, START, strict=True)] for x in PATHS])

    def build(table, start=START[:, None]):
        options = {"n_lags": lags, "time_varying_P": varies, "steps": None if varies else 4 - lags}
        return ppl.DiscreteMarkovChain.dist(
            **{spelling: table}, init_dist=ppl.Categorical.dist(start), **options
        )

    table = tables if spelling == "P" else logits
    dist = build(table)
    assert dist.shape == (2, 4)
    np.testing.assert_allclose(ppl.logp(dist, PATHS[:, None]).eval(), np.log(want), 1e-12)
    np.testing.assert_allclose(ppl.logp(build(table[0], START[0]), PATHS).eval(), np.log(want[:, 0]), 1e-12)
    if lags == 1:
        np.testing.assert_allclose(ppl.logp(build(table, START), PATHS[:, None]).eval(), np.log(want), 1e-12)
        dist = build(table, START)
    counts = (draw(dist, 6000)[:, None] == PATHS[:, None]).all(axis=-1).sum(axis=0)
    tails = np.minimum(stats.binom.cdf(counts, 6000, want), stats.binom.sf(counts - 1, 6000, want))
    assert tails.min() > FALSE_ALARM / (2 * want.size)


def test_the_gradient_counts_transitions_even_beside_impossible_ones():
    table, path = np.array([[0.6, 0.4], [0.0, 1.0]]), [0, 0, 0, 1, 1]

    def density(table):
        return ppl.DiscreteMarkovChain.dist(table, init_dist=ppl.Bernoulli.dist(0.5), steps=4).logp(path)

    value, (slope,) = value_and_gradients(density, table, fixed_shapes=False)
    assert value == pytest.approx(np.log(0.5 * 0.6 * 0.6 * 0.4))
    np.testing.assert_allclose(slope, [[2 / 0.6, 1 / 0.4], [0, 1]])


def test_a_value_that_is_no_state_is_impossible():
    dist = ppl.DiscreteMarkovChain.dist(STICKY, init_dist=ppl.Bernoulli.dist(0.5), steps=2)
    assert np.all(ppl.logp(dist, [[0, 2, 0], [0, -1, 1], [0, 0.5, 1], [0, 1, np.inf]]).eval() == -np.inf)


def test_an_observed_chain_gives_the_conjugate_posterior():
    start = ppl.Bernoulli.dist(0.5)
    path = ppl.draw(ppl.DiscreteMarkovChain.dist(STICKY, init_dist=start, shape=200), random_seed=1)
    with ppl.Model(coords={"from": ["a", "b"], "to": ["a", "b"], "day": range(200)}):
        table = ppl.Dirichlet("P", np.ones((2, 2)), dims=("from", "to"))
        ppl.DiscreteMarkovChain("x", table, init_dist=start, observed=path, dims="day")
        draws = ppl.sample(500, chains=2, random_seed=1, progressbar=False).posterior["P"]
    counts = 1 + np.histogram2d(path[:-1], path[1:], 2)[0]
    exact = stats.beta(*counts.T)
    assert np.all(abs(draws.mean(("chain", "draw"))[:, 0] - exact.mean()) < 5 * exact.std() / np.sqrt(400))


def test_the_default_start_is_uniform():
    with pytest.warns(UserWarning, match="no init_dist"):
        dist = ppl.DiscreteMarkovChain.dist(STICKY, steps=1)
    assert ppl.logp(dist, [1, 0]).eval() == pytest.approx(np.log(0.5 * 0.3))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"P": STICKY.T}, "P must be probabilities"),
        ({"P": START}, r"ends in \(states, states\)"),
        ({"P": STICKY, "n_lags": 2}, r"ends in \(states, states, states\)"),
        ({"P": STICKY, "time_varying_P": True}, r"ends in \(steps, states, states\)"),
        ({"P": [STICKY] * 4, "time_varying_P": True}, "takes 3 steps, but P has a value for 4"),
        ({"P": STICKY, "logit_P": STICKY}, "takes P, or logit_P"),
        ({"logit_P": [[0, 0], [-np.inf, -np.inf]]}, "in each row"),
        ({"P": STICKY, "n_lags": 0}, "n_lags"),
        ({"P": STICKY, "init_dist": ppl.Normal.dist()}, "discrete"),
        ({"P": STICKY, "init_dist": ppl.Categorical.dist(START[0])}, "init_dist has more"),
    ],
)
def test_refusals_name_the_variable(arguments, complaint):
    with ppl.Model(), pytest.raises((ValueError, TypeError), match=complaint) as error:
        ppl.DiscreteMarkovChain("x", **{"init_dist": ppl.Bernoulli.dist(0.5), "steps": 3} | arguments)
    assert "'x'" in str(error.value)
