"""Kernels and means against their formulas."""

import mpmath
import numpy as np
import pandas as pd
import polars
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import ppl_logp as ppl
from ppl_logp.gp import cov, mean
from tests.gp.kernels import KERNELS, LS, points, table

X, NEW = points(6, 0), points(4, 1)


@pytest.mark.parametrize("name", KERNELS)
def test_formula(name):
    build, formula = KERNELS[name]
    kernel = build(cov)
    graphs = [kernel(X), kernel(X, NEW), kernel(X, diag=True), kernel.full(X, NEW), kernel.diag(X)]
    square, cross = table(formula, X, X), table(formula, X, NEW)
    for found, expected in zip(graphs, [square, cross, np.diag(square), cross, np.diag(square)], strict=True):
        assert_allclose(ppl.function([], found)(), expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "own distance"])
def test_compiled_gradient_in_the_points_is_finite_at_distance_zero(name):
    """Two of the points coincide. Central differences agree with a slope of zero at a kink."""
    build, formula = KERNELS[name]
    weights, step = np.random.default_rng(2).normal(size=(6, 6)), np.random.default_rng(3).normal(size=(6, 2))
    with ppl.Model() as model:
        moving = pt.concatenate([ppl.Flat("x", shape=(6, 2)), X[:, 2:]], axis=1)
        ppl.Potential("total", weights * build(cov)(moving))

    def total(h):
        moved = X + np.column_stack([h * step, np.zeros(6)])
        return np.sum(weights * table(formula, moved, moved))

    value, gradient = model.value_and_grad()(X[:, :2].ravel())
    assert_allclose(value, total(0), rtol=1e-11)
    if name != "own covariance":  # Its minimum has two slopes at a tie.
        assert_allclose(gradient @ step.ravel(), (total(1e-6) - total(-1e-6)) / 2e-6, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("backend", ["llvm", "pytensor"])
@pytest.mark.parametrize("kind", [cov.Matern12, cov.Matern52, cov.Exponential])
def test_gradient_in_each_length_scale_with_repeated_points(kind, backend):
    with ppl.Model() as model:
        ppl.Potential("total", kind(3, ppl.Flat("ls", shape=3))(X))
    steps = 1e-6 * np.eye(3)
    expected = [(kind(3, LS + h)(X).eval().sum() - kind(3, LS - h)(X).eval().sum()) / 2e-6 for h in steps]
    assert_allclose(model.value_and_grad(backend=backend)(LS)[1], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "kernel",
    [
        cov.ExpQuad(1, 3.0),
        cov.RatQuad(1, 2.0, 3.0),
        cov.Matern52(1, [3.0]),
        cov.Matern12(1, 3.0),
        cov.Cosine(1, 7.0),
        cov.Periodic(1, 7.3, 0.5),
        cov.Circular(1, 7.3),
        cov.Gibbs(1, lambda x: 3 + 0 * x),
    ],
)
def test_unix_seconds_give_the_same_bits(kernel):
    seconds = np.array([0, 1, 1, 3, 10])
    np.testing.assert_array_equal(kernel(seconds + 1_700_000_000).eval(), kernel(seconds).eval())


def test_white_noise_is_on_the_diagonal_and_not_between_sets():
    assert_allclose(cov.WhiteNoise(2)(X).eval(), 4 * np.eye(6))
    assert_allclose(cov.WhiteNoise(np.arange(6))(X).eval(), np.diag(np.arange(6) ** 2))
    assert_allclose(cov.WhiteNoise(2)(X, diag=True).eval(), np.full(6, 4))
    assert_allclose(cov.WhiteNoise(2)(X, X).eval(), np.zeros((6, 6)))


def test_a_matrix_is_a_factor_on_either_side():
    matrix, plain = np.arange(36.0).reshape(6, 6), cov.ExpQuad(3, LS)
    assert_allclose((matrix * plain + matrix)(X).eval(), matrix * plain(X).eval() + matrix)
    assert_allclose((pd.DataFrame(matrix) + plain)(X, diag=True).eval(), np.diag(matrix) + 1)


@pytest.mark.parametrize(
    "kernel",
    [
        cov.ExpQuad(1, 0.7),
        cov.Matern52(1, 0.7),
        cov.RatQuad(1, 3.2, 0.7),
        2 * cov.Matern32(1, 2) + cov.ExpQuad(1, 1),
    ],
)
def test_spectrum_is_the_fourier_transform(kernel):
    lags, frequencies = np.linspace(0, 150, 60_001), np.array([0.0, 0.5, 2.0])
    values = kernel(lags, [0.0]).eval()
    expected = 2 * integrate.simpson(values * np.cos(lags[:, None] * frequencies), x=lags, axis=0)
    assert_allclose(kernel.power_spectral_density(frequencies[:, None]).eval(), expected, rtol=1e-7)


@pytest.mark.parametrize(
    "kind", [cov.ExpQuad, cov.Matern52, cov.Matern32, lambda n, ls: cov.RatQuad(n, 5.0, ls)]
)
def test_spectrum_in_two_columns(kind):
    kernel, axis, frequency = kind(2, [0.7, 1.2]), np.linspace(-15, 15, 401), np.array([0.4, 0.9])
    grid = ppl.math.cartesian(axis, axis)
    expected = kernel(grid, [[0.0, 0.0]]).eval()[:, 0] @ np.cos(grid @ frequency) * (axis[1] - axis[0]) ** 2
    assert_allclose(kernel.power_spectral_density(frequency[None]).eval(), [expected], rtol=1e-5)


@pytest.mark.parametrize("alpha", [0.2, 0.5, 2.0, 30.0, 200.0])
def test_the_rational_quadratic_spectrum_and_its_slope_in_alpha(alpha):
    def exact(a, omega):
        z = mpmath.sqrt(2 * a) * omega
        bessel = 2 * (z / 2) ** (a - 0.5) * mpmath.besselk(a - 0.5, z)
        return mpmath.log(mpmath.sqrt(2 * mpmath.pi * a) * bessel / mpmath.gamma(a))

    frequencies = np.array([0.01, 1.0, 10.0])
    with ppl.Model() as model:
        ppl.Potential(
            "total", pt.log(cov.RatQuad(1, ppl.Flat("alpha"), 1).power_spectral_density(frequencies))
        )
    value, (slope,) = model.value_and_grad()(np.array([alpha]))
    assert_allclose(value, float(sum(exact(mpmath.mpf(alpha), x) for x in frequencies)), rtol=1e-9)
    assert_allclose(
        slope, float(mpmath.diff(lambda a: sum(exact(a, x) for x in frequencies), alpha)), rtol=1e-6
    )


def test_means():
    line = mean.Linear([1.0, 2.0, -1.0], 0.5)
    assert_allclose(mean.Zero()(X).eval(), np.zeros(6))
    assert_allclose((line * mean.Constant(3) + mean.Constant(1))(X).eval(), 3 * (X @ [1, 2, -1] + 0.5) + 1)
    assert_allclose(mean.Linear(2.0)(X[:, 0]).eval(), 2 * X[:, 0])


def test_points_in_any_container():
    kernel, frame = cov.Matern32(3, LS), pd.DataFrame(X, columns=list("abc")).astype({"c": "Int64"})
    for container in (frame, X.tolist(), np.asfortranarray(X), polars.DataFrame(X, orient="row")):
        assert_allclose(kernel(container).eval(), kernel(X).eval(), rtol=0)
    for column in (frame["a"], X[:, 0], list(X[:, 0]), frame[["a"]]):
        assert_allclose(cov.Matern32(1, 1)(column).eval(), cov.Matern32(1, 1)(X[:, :1]).eval(), rtol=0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cov.ExpQuad(1), "exactly one of ls and ls_inv"),
        (lambda: cov.ExpQuad(0.5, 1), "first argument of ExpQuad is input_dim"),
        (lambda: cov.ExpQuad(1, -1), "ls of ExpQuad must be positive"),
        (lambda: cov.ExpQuad(1, np.nan), "ls of ExpQuad must be positive"),
        (lambda: cov.ExpQuad(3, [1, 2]), "ls of ExpQuad has 2 values, for 3 active"),
        (lambda: cov.ExpQuad(2, 1, active_dims=[2]), "columns from 0 to 1"),
        (lambda: cov.ExpQuad(1, 1) + cov.Matern32(2, 1), "ExpQuad has 1, Matern32 has 2"),
        (lambda: np.ones(6) * cov.ExpQuad(1, 1), "not with a vector"),
        (lambda: cov.ExpQuad(1, 1) ** [1, 2], "one number"),
        (lambda: cov.ExpQuad(2, 1)(X), "X of ExpQuad has 3 column"),
        (lambda: cov.ExpQuad(3, 1)(X, NEW.T), "Xs of ExpQuad has 4 column.*points go in rows"),
        (lambda: cov.ExpQuad(1, 1)([0, np.nan]), "X of ExpQuad must be finite, but is not at row 1"),
        (lambda: cov.Gibbs(2, abs), "reads one column"),
        (lambda: cov.Coregion(1, W=np.eye(2)), "both W and kappa"),
        (lambda: cov.Coregion(1, B=np.eye(2))([0, 2, -1, 0.5]), "from 0 to 1, but is not at rows 1, 2, 3"),
        (lambda: cov.WhiteNoise([1, 2])(X), "sigma has 2 values, but there are 6 points"),
        (lambda: mean.Linear([1, 2])(X), "2 coeffs, but X has 3"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
