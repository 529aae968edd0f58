"""Linear algebra at each of its three sizes: written out, inline loops, and BLAS or LAPACK."""

import itertools

import numpy as np
import pytensor.tensor as pt
import pytest
import scipy.linalg
import scipy.stats

from ppl_logp.compiler import ValueGradFunction, function
from tests.compiler.compare import (
    ATOL,
    RTOL,
    assert_compiles,
    assert_same_gradient,
    assert_same_values,
    normal,
)

la = pt.linalg
ORDERS = [1, 3, 4, 5, 11, 37, 125]


def positive_definite(n, *batch):
    x = normal(*batch, n, n + 2)
    return x @ x.mT / n + np.eye(n)


def well_conditioned(n, *batch):
    """A matrix that needs pivoting."""
    return np.roll(normal(*batch, n, n) / np.sqrt(n) + 3 * np.eye(n), 1, axis=-2)


def triangular(n, *batch):
    """With rubbish in both triangles, so that reading the wrong one shows."""
    return normal(*batch, n, n) / n + 2 * np.eye(n)


def symmetrised(a):
    return (a + a.mT) / 2


@pytest.mark.parametrize("n", ORDERS)
def test_cholesky_reads_one_triangle(n):
    def build(a):
        return pt.stack([la.cholesky(a, lower=True), la.cholesky(a, lower=False)])

    assert_compiles(build, positive_definite(n) + 0.01 * normal(n, n))


@pytest.mark.parametrize("n", [6, 8, 9, 16])
def test_a_factor_in_registers(cpu, n):
    def build(a):
        return la.cholesky(a, lower=False)

    assert_same_gradient(build, positive_definite(n))
    a = pt.dmatrix()
    factor, matrix = function([a], build(a)), positive_definite(n)
    with_rubbish = np.where(np.tri(n, k=-1), np.nan, matrix)
    np.testing.assert_allclose(factor(with_rubbish), scipy.linalg.cholesky(matrix), RTOL, ATOL)
    matrix[1, 1] = -1  # Later pivots are positive again.
    assert np.isnan(factor(matrix)).all()


@pytest.mark.parametrize("n", [3, 11, 125])
@pytest.mark.parametrize("columns", [(), (71,)])
@pytest.mark.parametrize("lower, trans, unit", [(1, 0, 0), (0, 0, 1), (1, 1, 1), (0, 1, 0)])
def test_triangular_solve(n, columns, lower, trans, unit):
    def solve(a, b):
        return la.solve_triangular(a, b, lower=bool(lower), trans=trans, unit_diagonal=bool(unit))

    assert_same_gradient(solve, triangular(n), normal(n, *columns))


@pytest.mark.parametrize("n", ORDERS)
def test_general_solve(n):
    def build(a, vector, matrix):
        return pt.concatenate([la.solve(a, vector)[:, None], la.solve(a, matrix)], axis=1)

    assert_same_gradient(build, well_conditioned(n), normal(n), normal(n, 6))


@pytest.mark.parametrize("n", [3, 9])
@pytest.mark.parametrize("structure", ["pos", "sym"])
def test_symmetric_solves(n, structure):
    a, b = positive_definite(n), normal(n, 2)
    assert_same_gradient(lambda a, b: la.solve(symmetrised(a), b, assume_a=structure), a, b)
    for lower, half in ((True, np.tril(a)), (False, np.triu(a))):
        assert_same_values(lambda a, b: la.solve(a, b, assume_a=structure, lower=lower), half, b)  # noqa: B023


def test_tridiagonal_solve_ignores_the_other_entries():
    assert_same_values(lambda a, b: la.solve(a, b, assume_a="tridiagonal"), triangular(7), normal(7))


@pytest.mark.parametrize("n", [2, 8])
@pytest.mark.parametrize("lower", [True, False])
def test_solve_with_a_cholesky_factor(n, lower):
    def solve(a, b):
        return la.cho_solve((la.cholesky(a, lower=lower), lower), b)

    assert_same_values(solve, positive_definite(n), normal(n))
    assert_same_values(lambda a, b: la.cho_solve((a, lower), b), triangular(n), normal(n, 3))


@pytest.mark.parametrize("n", ORDERS)
def test_inverse_and_determinants(n):
    def build(a):
        return pt.concatenate([la.inv(a).ravel(), pt.stack([la.det(a / 3), *la.slogdet(a)])])

    assert_same_gradient(build, well_conditioned(n))


@pytest.mark.parametrize("n", [3, 6, 70])
def test_a_singular_matrix_has_determinant_zero(n):
    a = normal(n, n)
    a[:, 1] = 0
    assert_same_values(lambda a: [la.det(a), *la.slogdet(a)], a)


@pytest.mark.parametrize(
    "rows, inner, columns",
    [
        (3, 3, 3),
        (7, 5, 9),
        (11, 11, 11),
        (200, 6, 3),
        (3, 200, 5),
        (21, 40, 19),
        (50, 600, 70),
        (300, 40, 9),
        (5, 300, 200),
    ],
)
def test_matrix_products(rows, inner, columns):
    assert_same_gradient(pt.dot, normal(rows, inner), normal(inner, columns, seed=2))
    assert_same_gradient(lambda a, b: a.T @ b.T, normal(inner, rows), normal(columns, inner, seed=2))


def test_every_vector_width(cpu):
    def build(a, b):
        return la.solve_triangular(la.cholesky(a), b, lower=True).T @ la.solve(a, b)

    assert_same_gradient(build, positive_definite(15), normal(15, 71))
    assert_same_gradient(la.cholesky, positive_definite(53))


@pytest.mark.parametrize("n, batch", [*itertools.product([2, 7], [(19,), (2, 3), (1,)]), (4, (19,))])
def test_batches(n, batch):
    def build(a, b):
        return la.solve_triangular(la.cholesky(a), b, lower=True, b_ndim=1) + la.det(a)[..., None]

    assert_same_gradient(build, positive_definite(n, *batch), normal(*batch, n))
    assert_same_gradient(lambda a, b: la.solve(a, b) @ a, well_conditioned(n, *batch), normal(*batch, n, n))


@pytest.mark.parametrize("n", [3, 7])
def test_a_batch_that_shares_one_matrix_is_one_operation(n):
    for build, right in [
        (lambda a, b: la.solve(a, b, b_ndim=1), normal(4, 5, n)),
        (lambda a, b: la.solve_triangular(a + 3 * np.eye(n), b, b_ndim=2), normal(6, n, 2)),
        (lambda a, b: a @ b @ a[:2], normal(6, n, 2)),
    ]:
        assert "scan" not in assert_same_gradient(build, well_conditioned(n), right).explain()


def test_a_batch_of_tiny_matrices_is_vectorised():
    def build(a, b):
        return la.solve_triangular(la.cholesky(a), b, lower=True, b_ndim=1)

    text = assert_same_gradient(build, positive_definite(3, 100), normal(100, 3)).explain()
    assert "loop over 100" in text and "scan" not in text and "call: " not in text


def test_empty_matrices():
    def build(a, b):
        return [la.cholesky(a), la.solve_triangular(a, b), la.inv(a), la.det(a), a @ b]

    assert_same_values(build, np.zeros((0, 0)), np.zeros((0, 2)))


@pytest.mark.parametrize("n", [3, 12])
def test_data_is_factorised_once(n):
    a = positive_definite(n)

    def build(b):
        return la.solve(a, la.solve_triangular(la.cholesky(a), b, lower=True)) * la.det(a / 2)

    assert "factorisation" not in assert_compiles(build, normal(n)).explain()


def gaussian(covariance, residual):
    factor = la.cholesky(covariance)
    z = la.solve_triangular(factor, residual, lower=True)
    count = 1 if residual.ndim == 1 else residual.shape[1]
    return -0.5 * pt.square(z).sum() - count * pt.log(factor.diagonal()).sum()


@pytest.mark.parametrize("n", [2, 11, 75, 125])
@pytest.mark.parametrize("columns", [(), (5,)])
def test_the_gaussian_density(n, columns):
    a, r = positive_definite(n), normal(n, *columns)
    compiled = assert_same_gradient(gaussian, a, r)
    expected = scipy.stats.multivariate_normal(cov=a).logpdf(r.T).sum() + r.size * np.log(2 * np.pi) / 2
    weight = np.random.default_rng(0).uniform(0.5, 1.5)
    assert compiled(np.append(a, r))[0] == pytest.approx(weight * expected, rel=1e-11)
    assert compiled.explain().count("derivative of a Cholesky factorisation") == (n > 4)


@pytest.mark.parametrize(
    "terms",
    [
        lambda factor, z: pt.square(z).sum(0),
        lambda factor, z: pt.square(z.T).sum(1),
        lambda factor, z: pt.square(z).sum(1),
        lambda factor, z: pt.square(z[1:]).sum(0) + pt.square(z[::-1]).sum(0),
        lambda factor, z: pt.square(z[:, 1:4]).sum(0) + pt.square(z[:, 2]).sum() + pt.square(z[2]).sum(),
        lambda factor, z: pt.square(z.diagonal()).sum() + pt.log(factor.diagonal()[1:]).sum(),
        lambda factor, z: pt.square(la.solve_triangular(factor.T, z)).sum(0),
        lambda factor, z: pt.log(factor.diagonal()).sum() * (factor @ z[0]),
    ],
)
def test_expressions_that_resemble_the_gaussian_terms(terms):
    def build(a, r):
        return terms(la.cholesky(a), la.solve_triangular(la.cholesky(a), r, lower=True))

    assert_same_gradient(build, positive_definite(7), normal(7, 7))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_log_determinant_survives_where_the_determinant_does_not(scale):
    a, matrices = pt.dtensor3("a"), scale * well_conditioned(20, 2)
    signs, logarithms = np.linalg.slogdet(matrices)
    outputs = [*la.slogdet(a), pt.log(la.det(a))]
    np.testing.assert_allclose(function([a], outputs)(matrices), [signs, logarithms, [np.nan] * 2])
    gradient = ValueGradFunction(la.slogdet(a)[1].sum(), [a], [matrices.shape])(matrices.ravel())[1]
    np.testing.assert_allclose(gradient, np.linalg.inv(matrices).mT.ravel(), rtol=1e-9)


@pytest.mark.parametrize("n", [1, 3, 12])
@pytest.mark.parametrize("lower", [True, False])
def test_symmetric_eigenproblem(n, lower):
    def build(a):
        values, vectors = la.eigh(a, lower=lower)
        return vectors * values + la.eigvalsh(a, lower=lower)[:, None]

    assert "fallback" not in assert_same_gradient(build, normal(n, n)).explain()


@pytest.mark.parametrize("n, scale", [(1, 1), (2, 0), (3, 1e-9), (4, 1), (7, 1), (65, 0.1)])
def test_matrix_exponential(n, scale):
    a, point, weights = pt.dmatrix("a"), scale * normal(n, n), normal(n, n, seed=2)
    value, gradient = ValueGradFunction((la.expm(a) * weights).sum(), [a], [(n, n)])(point.ravel())
    expected, derivative = scipy.linalg.expm_frechet(point.T, weights)
    assert value == pytest.approx((expected.T * weights).sum(), rel=1e-12)
    np.testing.assert_allclose(gradient, derivative.ravel(), RTOL, ATOL)


def test_a_stiff_rate_matrix_gives_its_stationary_distribution():
    a = pt.dmatrix("a")
    transitions = function([a], la.expm(a))(1e4 * np.array([[-1.0, 1], [3, -3]]))
    np.testing.assert_allclose(transitions, [[0.75, 0.25]] * 2, rtol=1e-10)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_iterations_end_on_special_values(bad):
    a, matrix = pt.dmatrix("a"), normal(5, 5)
    matrix[3, 1] = bad
    assert all(np.isnan(x).all() for x in function([a], [*la.eigh(a), la.expm(a)])(matrix))


@pytest.mark.parametrize("n", [1, 3, 11, 30, 125])
def test_a_matrix_that_is_not_positive_definite_is_rejected(n):
    a = pt.dmatrix("a")
    density = ValueGradFunction(gaussian(a, pt.ones(n)), [a], [(n, n)])
    factor = function([a], la.cholesky(a))
    for position in {0, n // 2, n - 1}:
        for bad in (-1.0, 0.0, np.nan, -np.inf):
            matrix = np.eye(n)
            matrix[position, position] = bad
            assert density(matrix.ravel())[0] == -np.inf
            assert np.isnan(factor(matrix)).all()
    assert np.isfinite(density(np.eye(n).ravel())[0])


@pytest.mark.parametrize("n", [3, 9, 70])
def test_special_values_give_no_finite_solution(n):
    a = pt.dmatrix("a")
    solve = function([a], la.solve(a, np.arange(1.0, n + 1)))
    for filler in (np.nan, np.inf, 0.0):
        assert not np.isfinite(solve(np.full((n, n), filler))).all()


@pytest.mark.parametrize("n", [3, 9])
@pytest.mark.parametrize(
    "unused",
    [
        gaussian,
        lambda a, r: gaussian(a, pt.stack([r, 2 * r], 1)),
        lambda a, r: (la.cholesky(a) @ r).sum(),
        lambda a, r: la.solve(a, r).sum(),
        lambda a, r: la.solve(a, r, assume_a="pos").sum(),
        lambda a, r: la.inv(a).sum() + la.slogdet(a)[1],
        lambda a, r: (la.eigh(a / a[0, 0])[1] @ r).sum() + la.expm(a / a[0, 0]).sum(),
    ],
)
def test_a_failure_in_an_unselected_branch_leaves_the_gradient_alone(n, unused):
    s, r = pt.dscalar("s"), pt.dvector("r")
    cost = pt.switch(s > 0, unused(s * np.eye(n), r), 3 * s + r.sum())
    value, gradient = ValueGradFunction(cost, [s, r], [(), (n,)])(np.append(0.0, np.ones(n)))
    assert value == n
    np.testing.assert_array_equal(gradient, [3, *[1] * n])


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda a: la.cholesky(a), "square"),
        (lambda a: la.det(a), "square"),
        (lambda a: la.solve(a[:, :6], a[0]), "line up"),
        (lambda a: la.solve_triangular(a[:, :6], a[0]), "line up"),
    ],
)
def test_wrong_shapes_name_the_variable(build, message):
    a = pt.dmatrix("covariance")
    with pytest.raises(ValueError, match=f"{message}.*'covariance'"):
        function([a], build(a))(normal(6, 7))


@pytest.mark.filterwarnings("ignore::ppl_logp.compiler.FallbackWarning")
@pytest.mark.parametrize("n", [2, 5, 12])
def test_sylvester_and_lyapunov_equations(n):
    def build(a, q):
        return la.solve_sylvester(a + 3 * np.eye(n), q @ q.T, q) + la.solve_discrete_lyapunov(a, q @ q.T)

    text = assert_same_gradient(build, normal(n, n) / (2 * n), normal(n, n, seed=2)).explain()
    assert ("fallback" in text) == (n == 12) and "finite differences" not in text


def test_block_diagonal():
    assert_compiles(la.block_diag, normal(2, 3), normal(5, 5), normal(1, 2))
