"""The dense route, and models of a size that only another route can take."""

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.compiler import evaluate_data, function
from ppl_logp.problem.scheme import all_summed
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
    routes_of,
)
from tests.memory import traced_memory

N = 45
X, Y = response(N, 2), response(N)
X[7] = X[20]
PACKED = "^dense Cholesky factor, with the kernel on one triangle$"


def radius(a, b, other=X):
    return pt.sqrt(pt.square((X[:, None] - other) / pt.stack([a, b])).sum(-1))


KERNELS = {
    "a root of zero": lambda a, b: matern52(radius(a, b)),
    "rough": lambda a, b: pt.exp(-radius(a, b)),
    "periodic": lambda a, b: pt.exp(-(pt.sin(distances(X[:, 0]) / a) ** 2) / b),
    "scaled rows": lambda a, b: pt.outer(pt.exp(X[:, 0] * b), pt.exp(X[:, 0] * b)) * matern32(radius(a, a)),
    "expanded square": lambda a, b: pt.exp(
        2 * (X / a) @ (X / a).T - pt.square(X / a).sum(1)[:, None] - pt.square(X / a).sum(1)
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name):
    def build(a, b, variance, sigma):
        return normal_density(variance * KERNELS[name](a, b) + pt.diag(sigma * (1 + Y**2)), Y)

    assert_dense_density(build, PACKED)


def test_predictions_and_the_factor():
    def build(a, b, variance, sigma):
        matrix = matern52(radius(a, b)) + sigma * pt.eye(N)
        return [*predictions(matrix, matern52(radius(a, b, X[:5] + 0.3)), Y), la.cholesky(matrix)]

    assert_dense_values(build, PACKED)


def test_routes_can_be_excluded():
    def build(a, b, variance, sigma):
        return normal_density(matern32(distances(X[:, 0]) / a) + sigma * pt.eye(N), Y)

    excluded = [(), ["kalman_filter"], ["kalman_filter", "packed_kernel"], ["covariance_routes"]]
    found = [[x.split(" ")[-1] for x in routes_of(density_of(build, exclude=names))] for names in excluded]
    assert found == [["states"], ["triangle"], ["factor"], []]


def long_series(n, kernel, length=None):
    x = np.random.default_rng(0).uniform(0, n / 10, n)
    with ppl.Model() as model:
        cov = kernel(1, length or ppl.InverseGamma("length", 3, 3))
        process = ppl.gp.Marginal(mean_func=ppl.gp.mean.Constant(ppl.Normal("level")), cov_func=cov)
        process.marginal_likelihood("y", x, np.sin(x), 0.3)
    return model, process


@pytest.mark.parametrize("length", [None, 2.0], ids=["free", "fixed"])
def test_memory_is_linear_in_a_series(length):
    n = 50_000
    with traced_memory() as memory:
        model, process = long_series(n, ppl.gp.cov.Matern32, length)
        density = model.value_and_grad()
        value, slope = density(np.zeros(density.ndim))
        new = np.linspace(10, 20, 300)
        mean, variances = process.predict(
            new, {"length": 2.0, "level": 0.0} if length is None else {"level": 0.0}, diag=True, model=model
        )
    assert np.isfinite([value, *slope]).all() and routes_of(density) == ["Kalman filter with 2 states"]
    assert abs(mean - np.sin(new)).max() < 0.05 and ((variances > 0) & (variances < 0.3**2)).all()
    assert memory.peak < 1200 * n  # The table of old and new points would take twice that.


@pytest.mark.parametrize("length", [None, 2.0], ids=["free", "fixed"])
def test_a_dense_factor_too_large_for_memory_is_refused(length):
    with pytest.raises(MemoryError, match=r"order 400,000 .*the covariance of 'y'.* TB .*gp\.HSGP"):
        long_series(400_000, ppl.gp.cov.ExpQuad, length)[0].value_and_grad()


def test_so_is_one_in_any_function():
    a, x = pt.dscalar("a"), np.arange(400_000.0)
    with pytest.raises(MemoryError, match="order 400,000 .*'a'"):
        function([a], la.cholesky(pt.exp(-a * distances(x) ** 2))[-1, -1])(POINT[0])


def test_so_is_a_table_of_data_that_would_come_first():
    a, x = pt.dscalar("a"), pt.constant(response(400_000, 2))
    with pytest.raises(MemoryError, match=r"table of data of shape \(400000, 400000\).*gp\.HSGP"):
        function([a], la.cholesky(a * (x @ x.T))[-1, -1])(1.0)


def test_reading_a_formula_with_many_shared_parts_ends():
    def build(a, b, variance, sigma):
        kernel = pt.exp(-1e-11 * distances(X[:, 0]) * distances(X[:, 1]) / a)
        for _ in range(30):
            kernel = kernel * (kernel / pt.exp(1e-11 * distances(X[:, 1])))
        return normal_density(kernel + 1000 * pt.eye(N), Y)

    assert routes_of(density_of(build))[0].startswith("dense")


@pytest.mark.parametrize(
    "table",
    [
        lambda gaps: matern52(abs(gaps)) + pt.sin(gaps),
        lambda gaps: pt.sqrt(pt.clip(gaps, 0, np.inf)) + pt.minimum(gaps, 1) / (2 + pt.cos(gaps)),
        lambda gaps: pt.sqrt(gaps),
        lambda gaps: 1 / gaps,
        lambda gaps: pt.log(pt.square(gaps)),
        lambda gaps: pt.cos(pt.exp(gaps)),
        lambda gaps: pt.switch(gaps > 1090, np.nan, gaps),
        lambda gaps: pt.sqrt(pt.clip(gaps, -1, 5)),
        lambda gaps: pt.sqrt(pt.square(gaps) - gaps),
    ],
)
def test_a_table_of_pairs_is_finite_only_if_every_entry_is(table):
    x = np.arange(1100.0)
    with np.errstate(all="ignore"):
        expected = np.isfinite(function([], table(pt.as_tensor(x[:, None] - x)), backend="pytensor")()).all()
    assert evaluate_data([pt.isfinite(table(pt.as_tensor(x)[:, None] - x)).all()])[0] == expected


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_long_kernel_by_hand_is_declared_without_visiting_its_pairs(is_fixed):
    x = np.arange(300_000.0)
    with ppl.Model() as model:
        level = ppl.HalfNormal("level")
        cov = (2 if is_fixed else level) * matern52(distances(x) / 30) + 0.1 * pt.eye(len(x))
        ppl.MvNormal("y", level * np.ones(len(x)), cov=cov, observed=np.sin(x))
    assert routes_of(model.value_and_grad()) == ["Kalman filter with 3 states"]


def test_an_excluded_route_stays_off_in_the_code_that_draws_labels():
    with ppl.Model() as model:
        cov = matern32(distances(X[:, 0]) / ppl.HalfNormal("length")) + 0.1 * pt.eye(N)
        ppl.MvNormal("y", ppl.Bernoulli("shift", 0.5) * np.ones(N), cov=cov, observed=Y)

    def is_packed(*exclude):
        function = all_summed(model.to_problem().density, "a test", exclude).function
        return "unpacking a triangle" in "".join(function.completion().executable.describe())

    assert is_packed() and not is_packed("covariance_routes")
