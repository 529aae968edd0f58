"""Matrices that are data times scalars."""

import numpy as np
import pytensor.tensor as pt
import pytest

from tests.covariance.compare import (
    POINT,
    assert_dense_density,
    assert_dense_values,
    density_of,
    la,
    normal_density,
    predictions,
    response,
    routes_of,
)

N = 20
X, Y, EYE = response(N, 2), response(N), np.eye(N)
KIN = response(N, 30) @ response(N, 30).T / 30
BLOCKS, LINE = np.arange(N)[:, None] // 4 == np.arange(N) // 4, np.eye(N, k=1) + np.eye(N, k=-1)
ROUTE = "^sum of two fixed matrices"

PENCILS = {
    "a pedigree": lambda a, b: a**2 * KIN + b * EYE,
    "a share": lambda a, b: a * (KIN / (1 + b) + b / (1 + b) * pt.eye(N, dtype="float64")),
    "singular, with a jitter": lambda a, b: a * BLOCKS + pt.diag(b * np.ones(N)) + 1e-6 * EYE,
    "known errors": lambda a, b: pt.diag(pt.as_tensor(1 + Y**2)) + a * BLOCKS,
    "no diagonal one": lambda a, b: a * BLOCKS + b * KIN,
    "indefinite": lambda a, b: a * (np.diag(LINE.sum(1)) - LINE / (1 + b)),
}


@pytest.mark.parametrize("name", PENCILS)
def test_a_covariance(name):
    def density(a, b, c, d):
        return normal_density(PENCILS[name](a, b), Y - c - X @ pt.stack([c, d]))

    assert "Cholesky" not in assert_dense_density(density, ROUTE).explain().partition("Native code")[2]


def by_precision(precision, residual):
    factor = la.cholesky(precision)
    return pt.log(factor.diagonal()).sum() - 0.5 * pt.square(residual @ factor).sum()


def test_a_precision():
    assert_dense_density(lambda a, b, c, d: by_precision(PENCILS["indefinite"](a, b), pt.sin(c * Y)), ROUTE)


def test_predictions():
    assert_dense_values(lambda a, b, c, d: predictions(a * KIN + b * EYE, c * X, pt.as_tensor(Y)), ROUTE)


@pytest.mark.parametrize(
    "covariance",
    [
        lambda a, b: a * KIN + b * EYE + BLOCKS,
        lambda a, b: a * (BLOCKS + 1e-9 * EYE) + b * np.diag(np.geomspace(1e-8, 1, N)),
    ],
    ids=["three matrices", "ill-conditioned"],
)
def test_others_stay_dense(covariance):
    assert "dense" in routes_of(density_of(lambda a, b, c, d: normal_density(covariance(a, b), Y)))[0]


WITH_A_SCALAR = {
    "a pencil": lambda s, c: normal_density(s * KIN + c * EYE, Y),
    "a covariance": lambda s, c: normal_density(s * KIN, Y - c),
    "a precision": lambda s, c: by_precision(s * KIN, Y - c),
    "a latent vector": lambda s, c: pt.sin(la.cholesky(s * KIN) @ pt.cos(c * Y)).sum(),
    "a factor": lambda s, c: pt.sin(
        la.solve_triangular(s * np.linalg.cholesky(KIN), Y - c, lower=True)
    ).sum(),
    "an autoregression": lambda s, c: (
        la.slogdet(EYE - s * np.sin(KIN + X[:, 0]))[1] - pt.square((EYE - s * LINE) @ (Y - c)).sum()
    ),
}


@pytest.mark.parametrize("name", WITH_A_SCALAR)
def test_scalars_leave_the_matrix(name):
    def density(a, b, c, d):
        return WITH_A_SCALAR[name](a - b, c)

    f, plain = density_of(density), density_of(density, exclude="fixed_matrices")
    assert "20 x 20" in plain.explain() and "20 x 20" not in f.explain()
    for actual, expected in zip(f(POINT), density_of(density, backend="pytensor")(POINT), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-10, 1e-10)
    # The scalar is zero, negative, infinite and NaN.
    for a, b in [(0, 0), (0, 2), (np.inf, 0), (np.nan, 0)]:
        value, expected = f([a, b, 0, 0])[0], plain([a, b, 0, 0])[0]
        if name == "a factor" and np.isinf(a):
            expected = 0.0  # The limit, where the dense solve multiplies zero by infinity.
        assert value == pytest.approx(expected, 1e-10) if np.isfinite(expected) else not np.isfinite(value)
