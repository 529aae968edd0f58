"""QR reduction on awkward designs."""

import mpmath
import numpy as np
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler.transformations.reduction import triangles
from tests.reduction.compare import assert_reduces, assert_same_result, compile_sum, fired, points
from tests.reduction.models import Data

d = Data(600)


def gaussian(y, mu, log_sigma):
    return -0.5 * pt.square((y - mu) / pt.exp(log_sigma)) - log_sigma


DESIGNS = {
    "a repeated column": np.column_stack([d.x, d.x, d.positive]),
    "a sum of columns": np.column_stack([d.x, d.positive, d.x + d.positive]),
    "nearly equal columns": np.column_stack([d.x, d.x + 1e-9 * d.positive, d.flag]),
    "a column of zeros": np.column_stack([d.x, np.zeros(d.n), np.ones(d.n)]),
    "a predictor near 1e6": np.column_stack([1e6 + d.x, d.positive, np.ones(d.n)]),
    "mixed units": d.X[:, :3] * [1e-12, 1.0, 1e12],
    "dummies beside an intercept": np.eye(3)[d.k],
    "integers": np.column_stack([d.g, d.h, d.counts]),
    "column-major": np.asfortranarray(d.X[:, :3]),
}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_awkward_designs(design):
    assert_reduces(lambda q: gaussian(d.y, q[0] + design @ q[1:4], q[4]), 5, "gaussian_qr")


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_awkward_designs_within_groups(design):
    def build(q):
        return gaussian(d.y, (q[:21].reshape((7, 3))[d.h] * design).sum(1), q[21])

    assert_reduces(build, 22, "gaussian_qr")


def exact_regression(y, x, a, b):
    """The value and gradient of the sum of -(y - a - b x)^2 / 2, without rounding."""
    with mpmath.workdps(60):
        residuals = [mpmath.mpf(v) - a - mpmath.mpf(b) * u for v, u in zip(y, x, strict=True)]
        slope = mpmath.fdot(residuals, x)
        return float(-mpmath.fdot(residuals, residuals) / 2), np.array([float(sum(residuals)), float(slope)])


@pytest.mark.parametrize("intercept", [0.0, -2e6, 3e6])
def test_a_distant_predictor_keeps_its_digits_near_the_mode(intercept):
    many = Data(10_000)
    x = 1e6 + many.x
    y = intercept + 2 * x + many.y
    reduced = compile_sum(lambda q: -0.5 * pt.square(y - q[0] - q[1] * x), 2)
    assert "gaussian_qr" in fired(reduced)
    for q in ([intercept, 2.0], [intercept + 1e4, 1.99], [0.1, 1e-7]):
        (value, gradient), (true_value, true_gradient) = reduced(np.array(q)), exact_regression(y, x, *q)
        np.testing.assert_allclose(value, true_value, 1e-9)
        np.testing.assert_allclose(gradient, true_gradient, 1e-9)


@pytest.mark.parametrize("spelling", ["matrix", "groups", "weights"])
def test_distant_columns_in_other_spellings(spelling):
    """The data has few enough bits that the residuals at `q` are exactly `noise`."""
    x, noise = 1.7e9 + np.round(d.x * 64) / 64, np.round(d.y * 1024) / 1024
    y, weights = 5 + 3 * (x - 1.7e9) + noise, d.positive if spelling == "weights" else np.ones(d.n)
    group = d.k if spelling == "groups" else np.zeros(d.n, int)
    count = group.max() + 1

    def build(q):
        if spelling == "groups":
            return -0.5 * pt.square(y - q[:3][group] - q[3:][group] * x)
        return -0.5 * pt.square((y - np.column_stack([np.ones(d.n), x]) @ q) / weights)

    reduced = compile_sum(build, 2 * count)
    assert "gaussian_qr" in fired(reduced)
    value, gradient = reduced(np.repeat([5 - 3 * 1.7e9, 3.0], count))
    np.testing.assert_allclose(value, -0.5 * np.sum((noise / weights) ** 2), 1e-9)
    expected = [np.bincount(group, noise / weights**2 * column) for column in (1.0, x)]
    np.testing.assert_allclose(gradient, np.concatenate(expected), 1e-9)


def test_a_perfect_fit():
    y = d.X[:, :2] @ [1.0, 2.0]
    reduced = assert_reduces(lambda q: gaussian(y, d.X[:, :2] @ q[:2], q[2]), 3, "gaussian_qr")
    assert abs(reduced(np.array([1.0, 2.0, 0.0]))[0]) < 1e-24


def test_fewer_rows_than_columns():
    wide = d.rng.normal(size=(20, 50))
    assert_reduces(lambda q: gaussian(d.y[:20], wide @ q[:50], q[50]), 51, None)


def test_groups_with_fewer_rows_than_columns():
    group = np.where(np.arange(d.n) < 12, np.arange(d.n), d.h + 12)

    def build(q):
        return gaussian(
            d.y, (q[:57].reshape((19, 3))[group] * d.X[:, :3]).sum(1) + d.X[:, 3:] @ q[57:60], q[60]
        )

    assert_reduces(build, 61, "gaussian_qr")


@pytest.mark.parametrize("unused", [np.inf, np.nan])
def test_an_empty_group_may_hold_anything(unused):
    group = np.where(d.h == 3, 4, d.h)
    table = np.where(np.arange(7) == 3, unused, 1.0)

    def build(q):
        return gaussian(d.y, (q[:7] * table)[group] + (q[7:14] * table)[group] * d.x, (q[14:] * table)[group])

    reduced = assert_reduces(build, 21, "gaussian_qr")
    value, gradient = reduced(points(21)[0])
    assert np.isfinite(value)
    assert not gradient[3::7].any()


def test_a_branch_that_is_not_taken_may_hold_anything():
    x = np.where(d.flag, np.nan, d.x)

    def build(q):
        mu = pt.switch(np.isnan(x), q[0], q[1] * x) + pt.switch(
            d.k == 0, 0.0, pt.log(q[2:5] + [-2, 2, 2])[d.k]
        )
        return gaussian(d.y, mu, q[5])

    assert np.isfinite(assert_reduces(build, 6, "gaussian_qr")(np.zeros(6))[0])


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_data_whose_squares_are_out_of_range(size):
    shift = np.log(size)
    assert_reduces(lambda q: gaussian(size * d.y, q[0] * (size * d.x), q[1] + shift), 2, None)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_data_that_is_not_finite(bad):
    y = np.where(np.arange(d.n) == 5, bad, d.y)
    assert not np.isfinite(assert_reduces(lambda q: gaussian(y, q[0] * d.x, q[1]), 2, None)(np.ones(2))[0])


def test_coefficients_that_overflow_or_are_nan():
    def build(q):
        return gaussian(d.y, pt.exp(q[:7])[d.h] + pt.sqrt(1 + q[7]) * d.x, q[8])

    at = [[800, *[0] * 8], [709, *[0] * 8], [*[0] * 7, -2, 0], [*[0] * 8, -700], [*[0] * 8, 700]]
    reduced = assert_reduces(build, 9, "gaussian_qr", at)
    assert reduced(np.array(at[0], float))[0] == -np.inf
    assert np.isnan(reduced(np.array(at[2], float))[0])


@pytest.mark.parametrize("weights", [d.positive, -d.positive, d.flag, d.x], ids=["+", "-", "zeros", "mixed"])
def test_weights_of_any_sign(weights):
    rule = None if weights is d.x else "gaussian_qr"
    assert_reduces(lambda q: weights * pt.square(d.y - d.X @ q), 6, rule)


@pytest.mark.parametrize("pools", [1, 3])
def test_rows_in_many_chunks(monkeypatch, pools):
    def build(q):
        return gaussian(d.y, q[:7][d.h] + q[7:14][d.h] * d.x + d.X @ q[14:20], q[20:][d.k % pools])

    whole = compile_sum(build, 23, backend="pytensor")
    monkeypatch.setattr(triangles, "_CHUNK", 1)
    reduced = compile_sum(build, 23)
    assert "gaussian_qr" in fired(reduced)
    [q] = points(23, 1)
    assert_same_result(reduced(q), whole(q))
