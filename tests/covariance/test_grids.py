"""Kronecker algebra."""

import numpy as np
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler.hessian import HessianFunction
from tests.covariance.compare import (
    POINT,
    assert_dense_density,
    assert_dense_values,
    density_of,
    distances,
    la,
    matern32,
    matern52,
    normal_density,
    predictions,
    response,
)

U, V = np.linspace(0, 3, 8), np.random.default_rng(0).uniform(0, 3, 9)
X = np.random.default_rng(1).permutation([(u, v) for u in U for v in V])
N, Y = len(X), response(len(X))
OUTPUT = np.searchsorted(U, X[:, 0])


def smooth(x, length, other=None):
    return pt.exp(-0.5 * (distances(x, other) / length) ** 2)


def expanded(lengths):
    z = X / pt.stack(lengths)
    squares = pt.square(z).sum(1)
    return pt.exp(-0.5 * pt.clip(squares[:, None] + squares - 2 * z @ z.T, 0, np.inf))


def between_outputs(b):
    loadings = response(8, 2) * b
    return loadings @ loadings.T + np.eye(8)


KERNELS = {
    "kron": lambda a, b: la.kron(smooth(U, a), matern52(distances(V) / b)),
    "equal eigenvalues": lambda a, b: la.kron(
        pt.eye(8) + pt.log(a / np.exp(0.3)) * smooth(U, 1), smooth(V, 1e-3 * b)
    ),
    "eigenvalues near zero": lambda a, b: la.kron(smooth(U, 100 * a), smooth(V, 30 * b)),
    "kron with repeated inputs": lambda a, b: la.kron(smooth(U.round(), a), smooth(V, b)),
    "product": lambda a, b: matern32(distances(X[:, 0]) / a) * smooth(X[:, 1], b) * smooth(X[:, 0], b),
    "one exponential": lambda a, b: pt.exp(-pt.square((X[:, None] - X) / pt.stack([a, b])).sum(-1) / 2),
    "one length": lambda a, b: pt.exp(-sum(pt.square(distances(x) / a) for x in X.T)),
    "squares first": lambda a, b: pt.exp(-pt.square(pt.as_tensor(X)[:, None] - X).sum(-1) / a),
    "expanded square": lambda a, b: expanded([a, b]),
    "a fixed kernel": lambda a, b: np.cos(X[:, :1] - X[:, 0]) * smooth(X[:, 1], b),
    "coregion": lambda a, b: between_outputs(b)[OUTPUT[:, None], OUTPUT] * smooth(X[:, 1], a),
    "warped": lambda a, b: smooth(pt.tanh(X[:, 0] * b), a) * smooth(X[:, 1], a),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name):
    def build(a, b, variance, sigma):
        return normal_density(
            variance * (KERNELS[name](a, b) + 1e-6 * pt.eye(N)) + sigma**2 * pt.eye(N), Y - b
        )

    assert_dense_density(build, "^Kronecker product on a grid of (8 x 9|9 x 8)")


def test_three_axes():
    def build(a, b, variance, sigma):
        product = la.kron(la.kron(smooth(U[:4], a), smooth(V[:6], b)), variance * smooth(U[:3], b))
        return normal_density(product + sigma * pt.eye(N), response(N, 2))

    assert_dense_density(build, "^Kronecker product on a grid of . x . x .$")


def test_the_hessian():
    def build(a, b, variance, sigma):
        kernel = variance * smooth(X[:, 0], a) * smooth(X[:, 1], b)
        return normal_density(kernel + sigma * pt.eye(N), response(N, 2) - b)

    compiled, q = assert_dense_density(build, "^Kronecker"), pt.tensor("q", shape=POINT.shape)
    hessian = HessianFunction(build(*(pt.exp(q[k]) for k in range(4))), [q], [POINT.shape])(POINT)
    differences = [compiled(POINT + step)[1] - compiled(POINT - step)[1] for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(hessian, np.divide(differences, 2e-5), 0, 1e-7 * abs(hessian).max())


def test_replicates():
    def build(a, b, variance, sigma):
        return normal_density(smooth(OUTPUT // 2, a) * smooth(X[:, 1], b) + sigma * pt.eye(N), Y)

    assert_dense_density(build, "^Kronecker product on a grid of 4 x 9 x 2$")


DENSE = {
    "a sum": lambda a, b: smooth(X[:, 0], a) + smooth(X[:, 1], b),
    "a cell twice": lambda a, b: (
        smooth(np.append(X[1:, 0], X[1, 0]), a) * smooth(np.append(X[1:, 1], X[1, 1]), b)
    ),
    "a point off it": lambda a, b: smooth(X[:, 0] + 1e-9 * (np.arange(N) == 3), a) * smooth(X[:, 1], b),
    "unequal noise": lambda a, b: smooth(X[:, 0], a) * smooth(X[:, 1], b) + pt.diag(X[:, 0] * b),
    "isotropic": lambda a, b: matern32(pt.sqrt(distances(X[:, 0]) ** 2 / a + distances(X[:, 1]) ** 2 / b)),
}


@pytest.mark.parametrize("name", DENSE)
def test_kernels_that_only_resemble_them(name):
    assert_dense_density(
        lambda a, b, variance, sigma: normal_density(DENSE[name](a, b) + sigma * pt.eye(N), Y), "^dense"
    )


def test_predictions():
    new = np.random.default_rng(2).uniform(0, 3, (5, 2))

    def build(a, b, variance, sigma):
        kernel, cross = (smooth(X[:, 0], a, x[:, 0]) * smooth(X[:, 1], b, x[:, 1]) for x in (X, new))
        return predictions(variance * kernel + sigma * pt.eye(N), cross, Y)

    assert_dense_values(build, "^Kronecker")
    assert_dense_density(lambda *q: sum(pt.sin(x).sum() for x in build(*q)), "^Kronecker")


@pytest.mark.parametrize("point", [[0, 0, 0, -800], [0, 0, 800, 0], [np.nan, 0, 0, 0]])
def test_a_matrix_that_is_not_positive_definite_is_rejected(point):
    def build(a, b, variance, sigma):
        return normal_density(variance * KERNELS["kron"](a, b) + (sigma - 1e-3) * pt.eye(N), Y)

    assert density_of(build)(np.array(point, float))[0] == -np.inf
