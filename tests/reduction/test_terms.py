"""Splitting and merging, where infinities, NaN and cancellation could spoil them."""

import math

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.compiler.transformations.reduction import distinct
from tests.reduction.compare import assert_reduces, compile_sum, fired
from tests.reduction.models import Data

d = Data(2000)
INF, NAN = np.inf, np.nan


def at_each(*values):
    """Points at which one of three groups has one of these values."""
    return [np.where(np.arange(3) == k, value, 0.25) for value in values for k in range(3)]


def test_a_rate_of_zero_is_fine_where_all_counts_are_zero():
    counts = np.where(d.k == 0, 0, d.counts)
    reduced = assert_reduces(
        lambda q: ppl.logp(ppl.Poisson.dist(q[d.k] * d.positive), counts),
        3,
        "sufficient_statistics",
        at_each(0.0, 1.0, -1.0, NAN),
    )
    assert np.isfinite(reduced(np.array([0.0, 1.0, 1.0]))[0])
    assert reduced(np.array([1.0, 0.0, 1.0]))[0] == reduced(np.array([-1.0, 1.0, 1.0]))[0] == -INF


def test_an_exposure_of_zero_is_fine_where_the_count_is_zero():
    exposure = np.where(d.counts + d.flag, d.positive, 0.0)
    reduced = assert_reduces(
        lambda q: ppl.logp(ppl.Poisson.dist(exposure * pt.exp(q[d.k])), d.counts), 3, "sufficient_statistics"
    )
    np.testing.assert_allclose(reduced(np.zeros(3))[1], np.bincount(d.k, d.counts - exposure), 1e-12)


@pytest.mark.parametrize("trials", [None, 3])
def test_extreme_logits(trials):
    """The first group only fails, the second only succeeds, and the third does both."""
    outcome = np.choose(d.k, [0, 1, d.outcome])

    def build(q):
        logit = pt.sinh(q)[d.k]
        if trials is None:
            return ppl.logp(ppl.Bernoulli.dist(logit_p=logit), outcome)
        return ppl.logp(ppl.Binomial.dist(trials + d.h, logit_p=logit), outcome * (trials + d.h))

    reduced = assert_reduces(build, 3, "sufficient_statistics", at_each(0, 5, -5, 40, -40, NAN))
    assert np.isfinite(reduced(np.array([-800.0, 800.0, 0.0]))[0])
    for q in ([800.0, 0.0, 0.0], [0.0, -800.0, 0.0], [0.0, 0.0, 800.0], [0.0, 0.0, -800.0]):
        assert reduced(np.array(q))[0] == -INF


def test_a_tiny_log_probability_keeps_its_digits():
    outcome = (d.k > 0) | (d.h == 0)
    group = np.where(outcome, 1, 0)
    assert_reduces(
        lambda q: ppl.logp(ppl.Bernoulli.dist(logit_p=q[group]), outcome), 2, "merge_rows", [[-50, 60]]
    )


def test_an_invalid_scale_in_one_group_rejects_the_point():
    reduced = assert_reduces(
        lambda q: ppl.logp(ppl.Normal.dist(0.0, q[d.k]), d.y), 3, "gaussian_qr", at_each(0.0, -1.0, NAN, 2.0)
    )
    assert reduced(np.array([1.0, -1.0, 1.0]))[0] == -INF


def test_data_outside_the_support_rejects_every_point():
    values = np.where(np.arange(d.n) == 7, -1.0, d.positive)
    reduced = assert_reduces(lambda q: ppl.logp(ppl.Gamma.dist(2.0, pt.exp(q)[d.k]), values), 3, None)
    assert reduced(np.zeros(3))[0] == -INF


@pytest.mark.parametrize("weights", [d.flag, -d.positive, d.x, d.positive], ids=["zeros", "-", "mixed", "+"])
def test_a_weighted_rejection_is_never_finite(weights):
    reduced = compile_sum(lambda q: weights * pt.switch(q[d.k] > 0, pt.log(q[d.k]), -INF), 3)
    assert "sufficient_statistics" in fired(reduced)
    assert not np.isfinite(reduced(np.array([1.0, -1.0, 1.0]))[0])
    expected = weights @ np.log([1.0, 2.0, 3.0])[d.k]
    np.testing.assert_allclose(reduced(np.array([1.0, 2.0, 3.0]))[0], expected, 1e-12)


def test_a_guard_counts_only_in_its_own_branch():
    def build(q):
        return pt.switch(d.k == 0, q[d.k] * d.x, pt.switch(q[d.k] > 0, pt.log(q[d.k]), -INF))

    reduced = assert_reduces(build, 3, "sufficient_statistics", at_each(-1.0, 0.0, 2.0))
    assert np.isfinite(reduced(np.array([-1.0, 1.0, 1.0]))[0])


def test_a_distant_origin_does_not_cancel():
    times = 1.7e9 + d.positive
    assert_reduces(lambda q: -(times - q[0]) * pt.exp(q[1]) + q[1], 2, None, [[1.7e9 - 0.1, 0.3]])
    assert_reduces(lambda q: q[0] - times, 1, None, [[1.7e9 - 0.1]])


def test_large_counts_with_a_distant_predictor():
    x = 1e6 + d.h
    counts = d.rng.poisson(np.exp(9 + 0.1 * d.h))
    reduced, plain = (
        compile_sum(lambda q: ppl.logp(ppl.Poisson.dist(pt.exp(q[0] + q[1] * x)), counts), 2, exclude=names)
        for names in ((), "data_reduction")
    )
    assert "sufficient_statistics" in fired(reduced)
    q = np.array([9 - 1e5, 0.1])
    np.testing.assert_allclose(reduced(q)[0], plain(q)[0], 1e-9)


def test_offsets_too_large_to_leave_the_exponential():
    offset = 900.0 + d.x
    assert_reduces(lambda q: -pt.exp(q[d.k] - 900 + offset), 3, None)


def test_statistics_are_summed_stably():
    values = np.concatenate([[1e16], d.positive, [-1e16]])
    group = np.concatenate([[0], d.k, [0]])
    value, gradient = compile_sum(lambda q: pt.exp(q)[group] * values, 3)(np.zeros(3))
    np.testing.assert_allclose(gradient, [math.fsum(values[group == k]) for k in range(3)], 1e-14)
    np.testing.assert_allclose(value, math.fsum(values), 1e-14)
    total = compile_sum(lambda q: q[0] * values, 1)(np.ones(1))[0]
    np.testing.assert_allclose(total, math.fsum(values), 1e-14)


def test_rows_that_differ_in_the_last_bit_or_the_sign_of_zero_stay_apart():
    column = np.array([0.0, -0.0, 1.0, np.nextafter(1.0, 2), NAN, INF])[d.h % 6]
    assert distinct.partition_by(column).count == 6
    assert distinct.partition_by(column[np.abs(column) < 1]).count == 2
    assert distinct.partition_by(np.column_stack([column, d.flag])).count == 12


def test_rows_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(distinct, "_hashes", lambda array, salt=0: np.zeros(len(array), np.uint64))
    found = distinct.partition_by(d.X[d.g])
    assert found.count == 30
    np.testing.assert_array_equal(d.g[found.members][found.labels], d.g)


def test_a_sum_inside_another_expression():
    def build(q):
        first, second = (ppl.logp(ppl.Normal.dist(q[k] * d.x, 30.0), d.y).sum() for k in range(2))
        return pt.logaddexp(first, second)

    assert_reduces(build, 2, "gaussian_qr")


def test_a_long_chain_of_additions_and_one_that_doubles():
    def chain(q):
        return pt.square(sum((q[k % 5] * np.roll(d.x, k % 7) for k in range(1100)), d.y))

    def doubling(q):
        x = q[d.k] * d.x
        for _ in range(30):
            x = (x + q[0] * x) * 0.5
        return pt.square(x - d.y)

    reduced, q = compile_sum(chain, 5), np.linspace(-1, 1, 5)
    assert "gaussian_qr" in fired(reduced)
    residuals = sum((q[k % 5] * np.roll(d.x, k % 7) for k in range(1100)), d.y)
    np.testing.assert_allclose(reduced(q)[0], residuals @ residuals, 1e-9)
    assert_reduces(doubling, 3, None, [[1.0, 1.0, 1.0]])


@pytest.mark.parametrize("kept", [1.0, 0.98])
def test_a_crossed_design_with_or_without_gaps(kept):
    person, item = np.divmod(d.rng.permutation(1920)[: int(1920 * kept)], 40)
    outcome = d.outcome[: person.size]

    def build(q):
        logit = q[:40][item] * (q[40:88][person] - q[88:][item])
        return ppl.logp(ppl.Bernoulli.dist(logit_p=logit), outcome)

    assert "a grid of 40 x 48" in assert_reduces(build, 128, "sort_rows").explain()
