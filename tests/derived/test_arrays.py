"""Stacks, rearrangements, running sums and scans, against densities written by hand."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl
from tests.compiler.compare import scan
from tests.derived.helpers import V, assert_draws_follow, at, autoregression
from tests.model.helpers import assert_mean, logp_at, norm

N, E = ppl.Normal.dist, ppl.Exponential.dist
MEANS = np.arange(6.0).reshape(2, 3)
COV = np.array([[1.0, 0.6], [0.6, 2.0]])


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.T,
        lambda x: x[:, None],
        lambda x: x.reshape((3, 2)),
        lambda x: x.ravel()[::-2],
        lambda x: x[:, [2, 0]],
        lambda x: x[1:].squeeze(),
        lambda x: x[np.array([[True, False, True], [False, True, False]])],
    ],
)
def test_rearranged_elements_keep_their_own_densities(move):
    x, means = move(pt.exp(N(MEANS))), move(MEANS)
    values = np.random.default_rng(0).exponential(size=(4, *means.shape))
    np.testing.assert_allclose(at("logp", x, values), stats.lognorm.logpdf(values, 1, scale=np.exp(means)))
    assert_draws_follow(x)


def test_stacks_of_unlike_parts():
    x = pt.stack([N(), 2 * E(1), ppl.Poisson.dist(3), N().clip(0, 2.9)])
    expected = [norm(0.3), -0.55 - np.log(2), -np.inf, stats.norm.logsf(2.9)]
    np.testing.assert_allclose(at("logp", x, V), expected)
    assert_draws_follow(x)
    wide = ppl.math.concatenate([N(MEANS), E(1, shape=(2, 1))], axis=1)
    np.testing.assert_allclose(at("logp", wide, V), np.c_[norm(V[:3], MEANS), [-2.9, -2.9]])
    assert_draws_follow(wide.min(axis=0))


def test_a_fixed_condition_chooses_by_element():
    x = pt.switch([1, 0, 0, 1], E(2, shape=4), N(shape=4))
    np.testing.assert_allclose(at("logp", x, V), np.where([1, 0, 0, 1], np.log(2) - 2 * V, norm(V)))
    assert_draws_follow(x)
    lower = ppl.CustomDist.dist(dist=lambda size: x).support.lower
    np.testing.assert_array_equal(lower.data, [0, -np.inf, -np.inf, 0])


def test_vectors_are_mapped_as_events():
    x, values = 2 * pt.exp(ppl.MvNormal.dist([0, 1], COV)), V.reshape(2, 2)
    expected = stats.multivariate_normal([0, 1], COV).logpdf(np.log(values / 2)) - np.log(values).sum(axis=1)
    np.testing.assert_allclose(at("logp", x, values), expected)
    with pytest.raises(NotImplementedError, match="multivariate"):
        ppl.logcdf(x, values)


def test_running_sums_and_products():
    steps = np.diff(V, prepend=0)
    np.testing.assert_allclose(at("logp", E(2, shape=4).cumsum(), V), np.log(2) - 2 * steps)
    np.testing.assert_allclose(
        at("logp", pt.cumsum(N(MEANS), axis=0), MEANS**2),
        norm([MEANS[0] ** 2, MEANS[1] ** 2 - MEANS[0] ** 2], MEANS),
    )
    growth = ppl.LogNormal.dist(shape=4).cumprod()
    np.testing.assert_allclose(at("logp", growth, np.exp(V)), norm(steps) - V)
    counts = ppl.Poisson.dist(2, shape=3).cumsum()
    np.testing.assert_allclose(at("logp", counts, [1, 4, 3]), stats.poisson.logpmf([1, 3, -1], 2))
    with pytest.raises(NotImplementedError, match="cumsum gives a joint"):
        ppl.logcdf(counts, 1)


def test_a_later_part_may_read_an_earlier_one():
    x = N()
    y = N(x, 2)
    chain = pt.concatenate([pt.exp(x)[None], y[None], y + E(1, shape=2)])
    expected = [norm(np.log(0.3)) - np.log(0.3), norm(1.1, np.log(0.3), 2), -0.4, -1.8]
    np.testing.assert_allclose(at("logp", chain, [V, V]), [expected, expected])
    with pytest.raises(NotImplementedError, match="concatenate uses one draw"):
        ppl.logp(pt.stack([abs(x), y]), V[:2])


def test_an_autoregression_is_the_family():
    start = N(0, 3, shape=2)
    series = pt.concatenate([start, autoregression(start, pt.constant([0.5, -0.2]), pt.constant(0.7), None)])
    family = ppl.AR.dist([0.5, -0.2], 0.7, init_dist=N(0, 3), steps=4)
    values = ppl.draw(family, 3, random_seed=1)
    np.testing.assert_allclose(ppl.logp(series, values).sum(axis=1).eval(), at("logp", family, values))
    draws = ppl.draw(series, 4000, random_seed=2)
    errors = (draws[:, 2:] - 0.5 * draws[:, 1:-1] + 0.2 * draws[:, :-2]) / 0.7
    assert_mean(errors[:, :, None] * errors[:, None], np.eye(4), 2**0.5)


def test_states_that_follow_from_the_values():
    def step(drift, last, error, variance):
        variance = 0.2 + 0.3 * error**2 + 0.4 * variance
        new = pt.sqrt(variance) * ppl.StudentT.dist(5)
        return drift + 0.5 * last + 0.1 * error + new, new, variance

    series = scan(step, sequences=[V[::-1]], outputs_info=list(np.array([0.2, 0.0, 1.0])))
    last, error, variance, expected = 0.2, 0.0, 1.0, []
    for drift, value in zip(V[::-1], V, strict=True):
        variance = 0.2 + 0.3 * error**2 + 0.4 * variance
        last, error = value, value - drift - 0.5 * last - 0.1 * error
        expected.append(stats.t.logpdf(error, 5, scale=variance**0.5))
    np.testing.assert_allclose(ppl.logp(series[0], V).eval(), expected)
    values, errors, variances = ppl.draw(series, 2000, random_seed=1)
    assert stats.kstest((errors / variances**0.5).ravel(), stats.t(5).cdf).pvalue > 1e-6
    np.testing.assert_allclose(values[:, 0], V[-1] + 0.1 + errors[:, 0])
    with pytest.raises(NotImplementedError, match="is not drawn in its step"):
        ppl.logp(series[2], V)


def test_counts_vectors_and_steps_without_state():
    counts = scan(lambda n: ppl.Binomial.dist(n, 0.8), outputs_info=np.array(9), n_steps=3)
    np.testing.assert_allclose(at("logp", counts, [7, 7, 4]), stats.binom.logpmf([7, 7, 4], [9, 7, 7], 0.8))
    assert_mean(ppl.draw(counts, 2000, random_seed=1), 9 * 0.8 ** np.arange(1, 4), 1.5)
    walk = scan(lambda x: ppl.MvNormal.dist(x, COV), outputs_info=np.zeros(2), n_steps=2)
    steps = np.diff(V.reshape(2, 2), axis=0, prepend=0)
    np.testing.assert_allclose(
        at("logp", walk, V.reshape(2, 2)), stats.multivariate_normal(cov=COV).logpdf(steps)
    )
    np.testing.assert_allclose(at("logp", scan(lambda rate: E(rate), sequences=[V]), V), np.log(V) - V**2)


def test_a_step_may_still_use_a_distribution_as_one():
    def step(y):
        mixture = ppl.Mixture.dist([0.5, 0.5], [N(1), N(1)])
        return ppl.logp(N(1), y) + N(1).logp(y) + ppl.logp(mixture, y) + ppl.logp(ppl.Censored.dist(N(1)), y)

    with ppl.Model() as model:
        ppl.Potential("terms", scan(step, sequences=[V + ppl.Flat("x")]))
    assert logp_at(model, x=0.0) == pytest.approx(4 * norm(V, 1).sum())


def test_scans_that_are_refused():
    zero, outside = np.array(0.0), N()
    closed_over = scan(lambda x: x + outside, outputs_info=zero, n_steps=4)
    for call in (ppl.draw, lambda x: ppl.logp(x, V)):
        with pytest.raises(NotImplementedError, match="made outside it"):
            call(closed_over)
    once = scan(lambda x, step: x + step, outputs_info=zero, non_sequences=[outside], n_steps=4)
    step, path = ppl.draw([outside, once], 3)
    np.testing.assert_allclose(path, step[:, None] * np.arange(1, 5))

    def hidden(state):
        return (new := N(state)), N(new)

    for series, message in [
        (once, "reads a draw that is not among the values"),
        (scan(lambda x: N(x), outputs_info=N(), n_steps=4), "For a random start"),
        (scan(hidden, outputs_info=[zero, None], n_steps=4)[1], "with a random parameter"),
        (scan(lambda x: (abs(x + N()), N()), outputs_info=[zero, None], n_steps=5)[0][1:], "those of scan"),
        (scan(lambda x: (N(), N(x)), outputs_info=[zero, None], n_steps=4)[1], "random state that does not"),
        (scan(lambda x: N(x) * N(), outputs_info=zero, n_steps=4), "mul"),
    ]:
        with pytest.raises(NotImplementedError, match=message):
            ppl.logp(series, V)


def test_products_with_a_matrix():
    factor, rows = np.array([[1.0, 0.3], [-2.0, 0.5]]), V.reshape(2, 2)
    expected = stats.multivariate_normal([1, 2], factor @ factor.T).logpdf(rows)
    spellings = [
        factor @ N(shape=2),
        pt.dot(factor, N(shape=2)),
        N(shape=2) @ factor.T,
        N(shape=(2, 2)) @ factor.T,
    ]
    for x in (*spellings, factor @ ppl.MvNormal.dist(0, np.eye(2))):
        np.testing.assert_allclose(at("logp", x + [1, 2], rows), expected)
    for x in (np.ones((3, 2)) @ N(shape=2), factor @ ppl.Poisson.dist(1, shape=2), N(shape=2) @ [1.0, 2.0]):
        with pytest.raises(NotImplementedError, match="matmul"):
            ppl.logp(x, V[:2])
