"""The Kalman filter."""

import re

import mpmath
import numpy as np
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import function
from ppl_logp.compiler.linalg.semiseparable import Semiseparable, Term
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.views import constant, full
from ppl_logp.compiler.transformations.covariance import predictions as products
from tests.covariance.compare import (
    POINT,
    assert_dense_density,
    assert_dense_values,
    density_of,
    distances,
    la,
    matern12,
    matern32,
    matern52,
    normal_density,
    predictions,
    response,
    routes_of,
)

N = 48
X = np.random.default_rng(0).uniform(0, 10, N)
X[[5, 17]] = X[30]
Y, GAPS = response(N), X[:, None] - X
DAYS = (3 * X).astype(int)
SCALED = np.linspace(0.5, 2, N)


def expanded(x, ls):
    """The distance as PyMC computes it."""
    z = x[:, None] * (1 / ls)
    squares = pt.square(z).sum(1)
    return pt.sqrt(pt.clip(-2 * pt.dot(z, z.T) + (squares[:, None] + squares), 0, np.inf) + 1e-12)


# Each with its number of states.
KERNELS = {
    "1/2": (1, lambda a, b: matern12(distances(X) / a)),
    "3/2": (2, lambda a, b: matern32(distances(X) * a)),
    "5/2": (3, lambda a, b: matern52(distances(X) / a)),
    "sum": (5, lambda a, b: matern52(distances(X) / a) + b * matern32(distances(X) / b)),
    "product": (4, lambda a, b: matern52(distances(X) / a) * matern32(distances(X) / b)),
    "square": (3, lambda a, b: matern32(distances(X) / a) ** 2),
    "constant": (3, lambda a, b: (b + matern12(distances(X) / a)) * (1 + b) + matern12(distances(X) / b)),
    "scaled rows": (2, lambda a, b: (SCALED[:, None] ** b) * matern32(distances(X) / a) * SCALED**b),
    "trend": (2, lambda a, b: pt.outer(X - b, X - b) + matern12(distances(X) / a)),
    "scaled first": (2, lambda a, b: matern32(abs((X[:, None] - b) / a - (X - b) / a))),
    "NumPy's distances": (3, lambda a, b: matern52(np.abs(GAPS) / a)),
    "NumPy's whole distances": (2, lambda a, b: matern32(np.abs(DAYS[:, None] - DAYS) / a)),
    "powers of a correlation": (1, lambda a, b: pt.sigmoid(a) ** np.abs(DAYS[:, None] - DAYS)),
    "NumPy's gaps": (2, lambda a, b: matern32(abs(GAPS / a))),
    "NumPy's squares": (2, lambda a, b: matern32(pt.sqrt(GAPS**2 / a**2))),
    "NumPy's multiples": (
        3,
        lambda a, b: (
            (1 + 5**0.5 * abs(GAPS) / a + 5 * GAPS**2 / 3 / a**2) * pt.exp(-(5**0.5) * abs(GAPS) / a)
        ),
    ),
    "a fixed length": (4, lambda a, b: b * matern32(distances(X) / 2) + matern32(expanded(X, 0.7))),
    "variance inside": (1, lambda a, b: pt.exp(b - distances(X) / a)),
    "warped": (2, lambda a, b: matern32(distances(pt.sin(X * b)) / a)),
    "expanded square": (3, lambda a, b: matern52(expanded(X, a))),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name):
    states, kernel = KERNELS[name]

    def build(a, b, variance, sigma):
        return normal_density(variance * kernel(a, b) + sigma**2 * pt.eye(N), Y - b)

    assert_dense_density(build, f"^Kalman filter with {states} state")


NOISES = {
    "NumPy's identity": lambda k, sigma: k + sigma * np.eye(N),
    "diag": lambda k, sigma: k + pt.diag(sigma * SCALED),
    "data": lambda k, sigma: k + np.diag(SCALED) / sigma,
    "rows": lambda k, sigma: k + (SCALED**sigma)[:, None] * pt.eye(N),
    "scaled together": lambda k, sigma: sigma * (k + 0.1 * pt.eye(N)) + 1e-6 * pt.identity_like(k),
    "times the kernel": lambda k, sigma: k * (1 + sigma * pt.eye(N)),
    "filled": lambda k, sigma: pt.fill_diagonal(k, 1 + sigma),
    "incremented": lambda k, sigma: pt.inc_subtensor(k[np.arange(N), np.arange(N)], sigma),
    "some rows": lambda k, sigma: (k + sigma * pt.eye(N))[np.roll(np.arange(N), 7)][
        :, np.roll(np.arange(N), 7)
    ],
}


@pytest.mark.parametrize("name", NOISES)
def test_diagonals(name):
    def build(a, b, variance, sigma):
        return normal_density(NOISES[name](matern12(distances(X) / a), sigma), Y)

    assert_dense_density(build, "^Kalman")


def test_an_offset_under_the_root_of_a_rough_kernel():
    """It takes 1e-6 off the diagonal and between ties, which is as much as the jitter adds."""
    x = np.round(X * 4) / 4

    def build(a, b, variance, sigma):
        return normal_density(
            variance * matern12(pt.sqrt(distances(x) ** 2 / a**2 + 1e-12)) + 1e-6 * pt.eye(N), np.sin(x)
        )

    assert_dense_density(build, "^Kalman filter with 2 states")


@pytest.mark.parametrize("exclude", [(), "kalman_filter"])
def test_an_expanded_square_keeps_its_digits_far_from_zero(exclude):
    def density(x, **options):
        return density_of(
            lambda a, b, variance, sigma: normal_density(
                matern32(expanded(x, 50 * a)) + sigma * pt.eye(N), Y
            ),
            **options,
        )(POINT)

    x = np.round(100 * X)
    for far, near in zip(density(x + 1.7e9, exclude=exclude), density(x, backend="pytensor"), strict=True):
        np.testing.assert_allclose(far, near, 1e-9)


def test_near_ties_under_that_offset_stay_positive_definite():
    x = np.concatenate([X[:24], X[:24] + 2e-7])

    def build(a, b, variance, sigma):
        return normal_density(
            9 * matern12(pt.sqrt(distances(x) ** 2 / a**2 + 1e-12)) + 1e-6 * pt.eye(N), np.sin(x)
        )

    compiled, dense = density_of(build), density_of(build, backend="pytensor")
    assert routes_of(compiled)[0].startswith("Kalman")
    assert compiled(POINT)[0] == pytest.approx(dense(POINT)[0], abs=0.1)


DENSE = {
    "squared exponential": lambda a, b: pt.exp(-(distances(X) ** 2) / a),
    "two inputs": lambda a, b: matern12(distances(X) / a) + matern12(distances(X**2) / b),
    "a plane": lambda a, b: matern32(np.hypot(GAPS, SCALED[:, None] - SCALED) / a),
    "a circle": lambda a, b: matern12(np.minimum(abs(GAPS), 10 - abs(GAPS)) / a),
    "a large offset": lambda a, b: matern12(pt.sqrt(distances(X) ** 2 / a + 1e-3)),
    "one triangle": lambda a, b: pt.exp(-pt.maximum(GAPS, 0) / a),
    "unequal rows and columns": lambda a, b: matern12(distances(X) / a) * (1 + 0.01 * SCALED * b),
}


@pytest.mark.parametrize("name", DENSE)
def test_kernels_that_only_resemble_them(name):
    def build(a, b, variance, sigma):
        return normal_density(DENSE[name](a, b) + (30 + sigma) * pt.eye(N), Y)

    assert_dense_density(build, "^dense")


def covariance(x, a, b, sigma):
    return b * matern32(distances(x) / a) + sigma**2 * pt.eye(len(x))


@pytest.mark.parametrize("x", [X, np.sort(X), np.sort(X)[::-1]], ids=["unsorted", "rising", "falling"])
def test_the_factor_itself_needs_sorted_inputs(x):
    def build(a, b, variance, sigma):
        factor, v = la.cholesky(covariance(x, a, b, sigma)), Y * variance
        uses = [factor @ v, (pt.stack([v, v**2]) @ factor.T)[1], factor.diagonal()]
        uses += [la.solve_triangular(factor, v, lower=True), la.solve_triangular(factor.T, v, lower=False)]
        return sum((use * response(N, 5)[:, k]).sum() for k, use in enumerate(uses))

    assert_dense_density(build, "^dense.*a Kalman filter with 2 states cannot" if x is X else "^Kalman")


NEW = np.array([11, -1, X[3], X[5], 4.5, 4.5, 0.1, 7, X.max(), -1e3])
SPELLINGS = {
    "tables": lambda x, other, a: distances(x, other) / a,
    "gaps": lambda x, other, a: abs((other - x[:, None]) / a),
    "scaled first": lambda x, other, a: abs(x[:, None] / a - other / a),
    "warped": lambda x, other, a: distances(pt.sin(x / a), pt.sin(other / a)),
}


@pytest.mark.parametrize(
    "steps, spelling", [(N, "tables"), (3, "scaled first"), *((N + len(NEW), name) for name in SPELLINGS)]
)
def test_predictions_of_one_part(steps, spelling, monkeypatch):
    """With stored columns, with blocks of rows, and by the smoother."""
    monkeypatch.setattr(products, "_MIN_SMOOTHED" if steps > N else "_MAX_STORED", 0 if steps != N else 2**20)
    monkeypatch.setattr(products, "_BLOCK_ROWS", 20)

    def build(a, b, variance, sigma):
        own, cross = (SPELLINGS[spelling](X, x, a) for x in (X, NEW))
        whole = b * matern32(own) + variance * matern12(2 * own) + sigma**2 * pt.eye(N)
        return predictions(whole, b * matern32(cross), Y)

    text = assert_dense_values(build, "^Kalman").explain()
    assert set(re.findall(r"scan over (\d+) steps", text)) - {"10", "20", str(N)} == {str(steps)} - {str(N)}
    if spelling == "scaled first":
        assert_dense_density(lambda *q: sum(pt.sin(x).sum() for x in build(*q)), "^Kalman")


def test_predictions_with_a_trend_and_scaled_rows(monkeypatch):
    monkeypatch.setattr(products, "_MIN_SMOOTHED", 0)

    def build(a, b, variance, sigma):
        def kernel(x):
            scaled = pt.exp(b * np.sin(X))[:, None] * matern12(distances(X, x) / a) * pt.exp(b * np.sin(x))
            return scaled + variance * (pt.as_tensor(X - 4)[:, None] * (x - 4))

        return predictions(kernel(X) + sigma * pt.eye(N), kernel(np.linspace(-1, 11, 16)), Y)

    assert f"over {N + 16} steps" in assert_dense_values(build, "^Kalman").explain()


@pytest.mark.parametrize(
    "other",
    [
        lambda a: matern32(distances(X, NEW) / a**2),
        lambda a: matern32(distances(-X, NEW + X[:10]) * X[:, None] / a),
        lambda a: matern32(distances(X[::-1], NEW) / a),
    ],
)
def test_predictions_with_another_kernel(other, monkeypatch):
    monkeypatch.setattr(products, "_MIN_SMOOTHED", 0)
    assert_dense_values(
        lambda a, b, variance, sigma: predictions(covariance(X, a, b, sigma), b * other(a), Y), "^Kalman"
    )


def test_several_responses():
    def build(a, b, variance, sigma):
        matrix = covariance(X, a, b, sigma)
        solved = la.cho_solve((la.cholesky(matrix), True), response(N, 2) * a)
        return normal_density(matrix, response(N, 3) * variance) + pt.sin(solved).sum()

    assert_dense_density(build, "^Kalman")


def test_responses_times_the_inverse_of_the_factor():
    def build(a, b, variance, sigma):
        inverse = la.solve_triangular(la.cholesky(covariance(X, a, b, sigma)), pt.eye(N), lower=True)
        return pt.square((response(3, N) * variance) @ inverse.T).sum() + pt.square(inverse @ Y).sum()

    assert_dense_density(build, "^Kalman")


def test_variances_far_below_the_priors(monkeypatch):
    """The noise is 1e-10 of the kernel, and some of the new points lie outside the old."""
    monkeypatch.setattr(products, "_MIN_SMOOTHED", 0)

    def build(a, b, variance, sigma):
        own, cross = (matern52(distances(X, x) / (300 * a)) for x in (X, NEW[:-1]))
        return predictions(own + 1e-10 * pt.eye(N), cross, Y)[3:5]

    assert f"over {N + 9} steps" in assert_dense_values(build, "^Kalman", rtol=1e-12).explain()


def test_whitening_with_a_larger_diagonal():
    inputs = np.sort(X)
    route = Semiseparable(
        constant(inputs),
        [Term(constant(-2.0), [constant(1.0), constant(2.0)], full((N,), 1.0))],
        constant(0.1),
    )
    r = 2 * abs(inputs[:, None] - inputs)
    factor = np.linalg.cholesky((1 + r) * np.exp(-r) + 0.1 * np.eye(N))
    [actual] = interpret([route.whiten(constant(Y), plus=constant(SCALED))], {})
    np.testing.assert_allclose(actual, np.linalg.solve(factor + np.diag(SCALED), Y), 1e-10)


def test_inputs_that_are_arguments():
    x, y = pt.dvector("x"), pt.dvector("y")
    density = normal_density(matern52(abs(x[:, None] - x)) + 0.1 * pt.eye(N), y)
    compiled = function([x, y], density)
    assert compiled(X, Y) == pytest.approx(function([x, y], density, backend="pytensor")(X, Y), rel=1e-11)
    assert routes_of(compiled) == ["Kalman filter with 3 states"]
    assert np.isnan(compiled(np.where(np.arange(N) == 7, np.nan, X), Y))


@pytest.mark.parametrize("point", [[0, 0, 0, -800], [0, 0, 800, 0], [np.nan, 0, 0, 0], [-800, 0, 0, 0]])
def test_a_matrix_that_is_not_positive_definite_is_rejected(point):
    def build(a, b, variance, sigma):
        return normal_density(variance * matern32(distances(X) / a) + (sigma - 1e-3) * pt.eye(N), Y)

    assert density_of(build)(np.array(point, float))[0] == -np.inf


def exact_density(x, y, length, noise):
    """The Matérn 5/2 density by the textbook's filter, with 60 digits."""
    with mpmath.workdps(60):
        rate = mpmath.sqrt(5) / length
        drift = mpmath.matrix([[0, 1, 0], [0, 0, 1], [-(rate**3), -3 * rate**2, -3 * rate]])
        prior = mpmath.matrix([[1, 0, -(rate**2) / 3], [0, rate**2 / 3, 0], [-(rate**2) / 3, 0, rate**4]])
        move = mpmath.expm(drift * (x[1] - x[0]))
        added, mean, spread, total = prior - move * prior * move.T, mpmath.zeros(3, 1), prior, 0
        for value in y:
            variance, error = spread[0, 0] + noise, value - mean[0]
            total -= (error**2 / variance + mpmath.log(variance)) / 2
            gain = spread[:, 0] / variance
            mean, spread = (
                move * (mean + gain * error),
                move * (spread - gain * spread[0, :]) * move.T + added,
            )
        return float(total)


@pytest.mark.parametrize("length", [1e-2, 1e2, 1e4, 1e7])
def test_tiny_steps_far_from_zero_with_little_noise(length):
    n, noise = 1500, 1e-8
    x = 1.7e9 + np.arange(n)
    y = np.sin(np.arange(n) / length) + np.sqrt(noise) * response(n)

    def build(a):
        return normal_density(matern52(distances(x) / (a * length)) + noise * pt.eye(n), y)

    # What one rounding of each diagonal entry can do. A dense factor is off by up to three times as much.
    bound = n * np.finfo(float).eps / noise
    assert density_of(build, np.zeros(1))(np.zeros(1))[0] == pytest.approx(
        exact_density(x, y, length, noise), abs=bound
    )
