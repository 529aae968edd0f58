"""A route's judge is dense algebra: the same graph, as PyTensor runs it unoptimized."""

import re

import numpy as np
import pytensor.tensor as pt

from ppl_logp.compiler import ValueGradFunction, function

la = pt.linalg
POINT = np.array([0.3, -0.2, 0.1, -1.0])
"""The logarithms of two scales, a variance and the noise's scale."""


def matern12(r):
    return pt.exp(-r)


def matern32(r):
    return (1 + np.sqrt(3) * r) * pt.exp(-np.sqrt(3) * r)


def matern52(r):
    return (1 + np.sqrt(5) * r + 5 * r**2 / 3) * pt.exp(-np.sqrt(5) * r)


def distances(x, other=None):
    return abs(pt.as_tensor(x)[:, None] - (x if other is None else other))


def response(n, *columns):
    return np.random.default_rng([n, *columns]).normal(size=(n, *columns))


def normal_density(covariance, residual):
    factor = la.cholesky(covariance)
    white = la.solve_triangular(factor, residual, lower=True)
    return -0.5 * pt.square(white).sum() - pt.log(factor.diagonal()).sum()


def routes_of(compiled):
    return re.findall(r"^Covariance of order [\d,]+: (.*)", compiled.explain(), re.MULTILINE)


def density_of(build, point=POINT, **options):
    q = pt.tensor("q", shape=point.shape)
    return ValueGradFunction(build(*(pt.exp(q[k]) for k in range(len(point)))), [q], [point.shape], **options)


def assert_dense_density(build, route, point=POINT, rtol=1e-9):
    """`build` gives a scalar of positive parameters. Its first factor must take the route."""
    compiled, dense = density_of(build, point), density_of(build, point, backend="pytensor")
    assert re.search(route, routes_of(compiled)[0]), routes_of(compiled)
    (value, slope), (expected, expected_slope) = compiled(point), dense(point)
    np.testing.assert_allclose(value, expected, rtol)
    if not np.isfinite(expected_slope).all():  # PyTensor's own is NaN at distance zero.
        steps = 1e-3 * np.eye(len(point))
        differences = [
            [dense(point + k * step)[0] - dense(point - k * step)[0] for k in (1, 2)] for step in steps
        ]
        expected_slope = np.dot(differences, [8, -1]) / 12e-3
    np.testing.assert_allclose(
        slope, expected_slope, 0, 10 * rtol * abs(expected_slope).max(), equal_nan=False
    )
    return compiled


def assert_dense_values(build, route, rtol=1e-9):
    q = pt.tensor("q", shape=POINT.shape)
    outputs = build(*(pt.exp(q[k]) for k in range(len(POINT))))
    compiled = function([q], outputs)
    for actual, expected in zip(
        compiled(POINT), function([q], outputs, backend="pytensor")(POINT), strict=True
    ):
        np.testing.assert_allclose(
            actual, expected, 0, rtol * abs(expected).max(), equal_nan=False, strict=True
        )
    assert re.search(route, routes_of(compiled)[0]), routes_of(compiled)
    return compiled


def predictions(covariance, cross, y):
    """What a conditional needs, each in two spellings."""
    factor = la.cholesky(covariance)
    a, w = (la.solve_triangular(factor, x, lower=True) for x in (cross, y))
    weights = la.cho_solve((factor, True), y)
    return [a.T @ w, cross.T @ weights, (a * w[:, None]).sum(0), pt.square(a).sum(0), a.T @ a, w @ w]
