"""Sums over counts with no upper bound, against SciPy's densities added up over a long range."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_logp as pm
from ppl_logp.problem.scheme import scheme_of

SEEN = np.array([[2, 4, 3], [0, 0, 1], [9, 7, 12], [0, 0, 0], [5, 5, 5]])
WIND = np.random.default_rng(0).normal(size=SEEN.shape)
SERIES, TABLE = "a power series", "a sum over"


def _poisson(n, a):
    return stats.poisson.logpmf(n[..., 0], np.exp(a))


def _thinned(n, logit, seen=SEEN):
    ways = special.gammaln(n + 1) - special.gammaln(seen + 1) - special.gammaln(np.maximum(n - seen, -1) + 1)
    return (ways + seen * special.log_expit(logit) + (n - seen) * special.log_expit(-logit)).sum(axis=-1)


def _count(mean, **options):
    return pm.Poisson("n", mean, shape=5, **options)[:, None]


# Each declares a model of `a` and `b`, and gives the route and the log weights of each site's count.


def covariates(a, b):
    n = _count(pt.exp(a + 0.3 * WIND[:, 0]))
    pm.Binomial("y", n, logit_p=b + WIND, observed=SEEN)
    return SERIES, lambda n, a, b: _poisson(n, a + 0.3 * WIND[:, 0]) + _thinned(n, b + WIND)


def removal(a, b):
    before = SEEN.cumsum(axis=1) - SEEN
    pm.Binomial("y", _count(pt.exp(a)) - before, pm.math.sigmoid(b), observed=SEEN)
    return (
        SERIES,
        lambda n, a, b: (
            _poisson(n, a)
            + _thinned(np.maximum(n - before, 0), b)
            + np.where(n[..., 0] < SEEN.sum(axis=1), -np.inf, 0)
        ),
    )


def ragged_visits(a, b):
    site, seen = np.array([0] * 11 + [1, 2, 3, 4]), SEEN.ravel()
    pm.Binomial("y", _count(pt.exp(a))[site, 0], pm.math.sigmoid(b), observed=seen)

    def weights(n, a, b):
        rows = _thinned(n, b, seen[:, None])
        return _poisson(n, a) + np.stack([rows[:, site == k].sum(axis=1) for k in range(5)], axis=1)

    return SERIES, weights


def first_state_impossible(a, b):
    pm.Poisson("y", _count(pt.exp(a)) * pm.math.sigmoid(b), observed=SEEN)
    return SERIES, lambda n, a, b: _poisson(n, a) + stats.poisson.logpmf(SEEN, n * special.expit(b)).sum(-1)


def one_visit_sees_all(a, b):
    """Its slope is minus infinity."""
    is_sure = SEEN.max(axis=1, keepdims=True) * [1, 0, 0] == 5
    pm.Binomial("y", _count(pt.exp(a)), pt.switch(is_sure, 1.0, pm.math.sigmoid(b)), observed=SEEN)
    return SERIES, lambda n, a, b: _poisson(n, a) + _thinned(n, np.where(is_sure, 1e200, b))


def far_apart(a, b):
    """The data are far from the prior, and from each other by many of their own widths."""
    y = np.array([3.0, 400.0, 2500.0, 2600.0, 90.0])
    pm.Normal("y", _count(pt.exp(a + 0.1 * b))[:, 0], 0.7, observed=y)
    return SERIES, lambda n, a, b: _poisson(n, a + 0.1 * b) + stats.norm.logpdf(y, n[..., 0], 0.7)


def too_sharp_for_a_series(a, b):
    pm.Normal("y", _count(pt.exp(a + 0.1 * b))[:, 0], 0.05, observed=SEEN[:, 0] + 0.49)
    return (
        TABLE,
        lambda n, a, b: _poisson(n, a + 0.1 * b) + stats.norm.logpdf(SEEN[:, 0] + 0.49, n[..., 0], 0.05),
    )


def a_second_peak_in_the_data(a, b):
    n = _count(pt.exp(a))
    pm.Binomial("y", n, logit_p=b, observed=SEEN)
    pm.Potential("bump", 1500 * pt.exp(-(((n - 330) / 90) ** 2)))
    return (
        SERIES,
        lambda n, a, b: _poisson(n, a) + _thinned(n, b) + 1500 * np.exp(-(((n[..., 0] - 330) / 90) ** 2)),
    )


def crowded(a, b):
    """The square is of integers, which must not overflow where the tail is probed."""
    n = _count(pt.exp(a))
    pm.Binomial("y", n, logit_p=b, observed=SEEN)
    pm.Potential("crowding", -0.01 * n**2)
    return SERIES, lambda n, a, b: _poisson(n, a) + _thinned(n, b) - 0.01 * n[..., 0] ** 2


def overdispersed(a, b):
    n = pm.NegativeBinomial("n", mu=pt.exp(a), alpha=30 + pm.math.sigmoid(b), shape=5)
    is_sure = SEEN.max(axis=1, keepdims=True) * [1, 0, 0] == 5
    pm.Binomial("y", n[:, None], pt.switch(is_sure, 1.0, pm.math.sigmoid(b)), observed=SEEN)

    def weights(n, a, b):
        alpha = 30 + special.expit(b)
        k, odds = n[..., 0], a - np.log(alpha)
        ways = special.gammaln(alpha + k) - special.gammaln(alpha) - special.gammaln(k + 1)
        prior = ways + k * special.log_expit(odds) + alpha * special.log_expit(-odds)
        return prior + _thinned(n, np.where(is_sure, 1e200, b))

    return TABLE, weights


MODELS = [
    covariates,
    removal,
    ragged_visits,
    first_state_impossible,
    one_visit_sees_all,
    far_apart,
    too_sharp_for_a_series,
    a_second_peak_in_the_data,
    crowded,
    overdispersed,
]
#: From all the weight on the first state, through the end of any table, to beyond it.
POINTS = [(-30.0, 8.0), (1.5, 0.2), (4.0, -3.0), (6.5, -5.0), (8.1, -9.0), (8.45, -9.0)]


def _declared(declare):
    with pm.Model() as model:
        route, weights = declare(pm.Flat("a"), pm.Flat("b"))
    return scheme_of(model.to_problem().density).marginal, route, weights


@pytest.mark.parametrize("declare", MODELS)
def test_the_sum_its_gradient_and_the_draws_wherever_the_weight_lies(declare):
    marginal, route, weights = _declared(declare)
    assert route in marginal.routes()["n"]
    counts, completion, draws = (
        np.arange(30_000 if declare is overdispersed else 10_000)[:, None, None],
        marginal.completion(),
        40,
    )
    for point in map(np.array, POINTS):
        table = weights(counts, *point)
        chances, (logp, gradient) = special.softmax(table, axis=0), marginal(point)
        assert logp == pytest.approx(special.logsumexp(table, axis=0).sum(), rel=1e-11, abs=1e-9)
        used = np.flatnonzero(chances.max(axis=1) > 1e-20)
        with np.errstate(invalid="ignore"):
            changes = [
                weights(counts[used], *point + h) - weights(counts[used], *point - h)
                for h in 1e-4 * np.eye(2)
            ]
        slopes = [np.sum(chances[used] * np.where(chances[used] > 0, x, 0)) / 2e-4 for x in changes]
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-4)
        # A draw is the quantile of its uniform number.
        rows = np.column_stack([np.tile(point, (draws, 1)), np.random.default_rng(1).random((draws, 5))])
        drawn, sites = completion.on_rows(rows, 7)[1][:, 2:].astype(int), np.arange(5)
        above = chances.cumsum(axis=0)[drawn, sites]
        assert (above - chances[drawn, sites] - 1e-9 <= rows[:, 2:]).all() and (
            rows[:, 2:] <= above + 1e-9
        ).all()


SURE = np.array([1, 0.5, 1, 0.2, 1])


def test_certain_detection_of_a_count_less_one_that_is_stepped():
    with pm.Model() as model:
        n = pm.Poisson("n", pt.exp(pm.Flat("a")), shape=5, initval=np.full(5, 15))
        pm.Binomial("y", n - pm.Poisson("gone", 2, shape=5), SURE, observed=SEEN[:, 0])
    marginal, gone = scheme_of(model.to_problem().density).marginal, np.array([3.0, 1, 0, 2, 1])
    assert "stepped" in marginal.routes()["gone"]
    left = np.arange(200)[:, None]
    table = stats.poisson.logpmf(left + gone, np.exp(1.5)) + stats.binom.logpmf(SEEN[:, 0], left, SURE)
    expected = np.sum(special.logsumexp(table, axis=0) + stats.poisson.logpmf(gone, 2))
    assert marginal.value()(np.array([1.5]), 0, gone)[0] == pytest.approx(expected, rel=1e-12)


def test_certain_detection_where_a_parameter_chooses_the_likelihood():
    with pm.Model() as model:
        a = pm.Flat("a")
        n = pm.Poisson("n", pt.exp(a), shape=5)
        pm.Potential("y", pt.switch(a > 0, pm.logp(pm.Binomial.dist(n, SURE), SEEN[:, 0]), 0))
    logp = scheme_of(model.to_problem().density).marginal(np.array([1.5]))[0]
    assert logp == pytest.approx(stats.poisson.logpmf(SEEN[:, 0], np.exp(1.5) * SURE).sum(), rel=1e-12)


def test_a_label_that_raises_the_least_count_leaves_a_series_and_exact_draws():
    with pm.Model() as model:
        a, z = pm.Flat("a"), pm.Bernoulli("z", 0.6, shape=5)
        pm.Binomial("y", _count(pt.exp(a)) - 100 * z[:, None], logit_p=1.5 - a, observed=SEEN)
    marginal = scheme_of(model.to_problem().density).marginal
    assert SERIES in marginal.routes()["n"]
    counts = np.arange(400)[:, None]
    thinned = [stats.binom.logpmf(SEEN, counts[..., None] - k, special.expit(-3)).sum(-1) for k in (0, 100)]
    table = np.nan_to_num(thinned, nan=-np.inf, neginf=-np.inf) + stats.poisson.logpmf(counts, np.exp(4.5))
    table += np.log([0.4, 0.6])[:, None, None]
    assert marginal(np.array([4.5]))[0] == pytest.approx(special.logsumexp(table, (0, 1)).sum(), rel=1e-12)
    rows = np.column_stack([np.full(40, 4.5), np.random.default_rng(1).random((40, 10))])
    labels, drawn = np.split(marginal.completion().on_rows(rows, 11)[1][:, 1:].astype(int), 2, axis=1)
    chances, at = special.softmax(table, axis=1), (labels, drawn, np.arange(5))
    above, uniforms = chances.cumsum(axis=1)[at], rows[:, 6:]
    assert 0 < labels.mean() < 1
    assert ((above - chances[at] - 1e-9 <= uniforms) & (uniforms <= above + 1e-9)).all()


def test_a_point_that_is_not_a_number_or_overflows_is_rejected():
    marginal = _declared(covariates)[0]
    for point in [(np.nan, 0), (0, np.nan), (800, 0), (0, np.inf), (-np.inf, 0), (0, -np.inf)]:
        assert not marginal(np.array(point, float))[0] > -np.inf


def test_a_series_reaches_what_the_data_point_to_and_a_large_start_is_still_summed():
    def route(observe, **options):
        with pm.Model() as model:
            observe(pm.Poisson("n", pm.Gamma("rate", 1, 0.1), shape=50, **options))
        return scheme_of(model.to_problem().density).marginal.routes()["n"]

    def length(text):
        return int(text.split("up to ")[1].split()[0].replace(",", ""))

    assert length(route(lambda n: pm.Poisson("y", 0.1 * n, observed=np.full(50, 100)))) > 2000
    seen = np.full(50, 1000)
    assert length(route(lambda n: pm.Binomial("y", n, 0.5, observed=seen), initval=seen)) > 2000
