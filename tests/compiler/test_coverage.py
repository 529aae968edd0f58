"""The Ops that models commonly use all run as native code."""

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pytensor.tensor.signal import convolve1d, convolve2d

from ppl_logp.compiler import ValueGradFunction, function
from tests.compiler.compare import ATOL, RTOL, assert_compiles, assert_same_values, normal

pytestmark = pytest.mark.filterwarnings("error::ppl_logp.compiler.FallbackWarning")

KNOTS = np.linspace(-1, 1, 7)

EXPRESSIONS = {
    "einsum product": (lambda a, b: pt.einsum("ij,jk->ik", a, b), (6, 7), (7, 5)),
    "einsum batch": (lambda a, b: pt.einsum("nij,nj->ni", a, b), (20, 3, 4), (20, 4)),
    "einsum quadratic": (lambda a, b: pt.einsum("ni,ij,nj->n", a, b, a), (9, 5), (5, 5)),
    "einsum trace": (lambda a: pt.einsum("iij->j", a), (4, 4, 3)),
    "tensordot": (lambda a, b: pt.tensordot(a, b, [[0, 2], [1, 0]]), (3, 4, 5), (5, 3, 2)),
    "outer": (pt.outer, (5,), (7,)),
    "kron": (pt.linalg.kron, (2, 3), (4, 2)),
    "trace": (pt.trace, (5, 5)),
    "norm": (pt.linalg.norm, (9,)),
    "matrix power": (lambda a: pt.linalg.matrix_power(a, 3), (5, 5)),
    "diag": (lambda x: pt.diag(x, 1), (5,)),
    "triangles": (lambda a: pt.tril(a, -1) + 2 * pt.triu(a) + pt.tri(5, 6), (5, 6)),
    "fill diagonal": (lambda a, x: pt.fill_diagonal(a, x), (6, 4), ()),
    "fill off the diagonal": (lambda a, x: pt.fill_diagonal_offset(a, x, -1), (4, 6), ()),
    "repeat": (lambda a: pt.repeat(a, 3, axis=1), (4, 5)),
    "repeat unevenly": (lambda a: pt.repeat(a, [2, 0, 3], axis=1), (4, 3)),
    "tile": (lambda a: pt.tile(a, (2, 3)), (4, 5)),
    "roll and flip": (lambda a: pt.roll(a, 2, axis=1) * pt.flip(a, 0), (4, 5)),
    "diff": (lambda a: pt.diff(a, 2), (3, 9)),
    "pad": (lambda x: pt.pad(x, (2, 3)) * pt.pad(x, (4, 1), constant_values=2.0), (9,)),
    "pad by reflection": (lambda x: pt.pad(x, 2, mode="reflect") * pt.pad(x, 2, mode="wrap"), (9,)),
    "linspace": (lambda x: pt.linspace(x[0], x[1], 9), (2,)),
    "moments": (lambda a: a.std(0) + a.var(0) + a.mean(0) + pt.ptp(a, 0), (9, 4)),
    "covariance": (pt.cov, (3, 20)),
    "median": (lambda a: pt.median(a, axis=1), (3, 8)),
    "take along": (lambda a: pt.take_along_axis(a, pt.argsort(a, 1)[:, :2], 1), (5, 6)),
    "at the largest": (lambda x: x[x.argmax()] - x[x.argmin()], (21,)),
    "interpolate": (lambda x, y: pt.interp(x, KNOTS, y), (30,), (7,)),
    "set under a mask": (lambda a, x: a[a < 0].set(x), (5, 6), ()),
    "add under a mask": (lambda a, x: a[a[:, 0] < 0].inc(x), (9, 3), ()),
    "permute": (lambda a: pt.permute_row_elements(a, [2, 0, 1]), (5, 3)),
    "permute back": (lambda a: pt.permute_row_elements(a, [[2, 0, 1], [0, 2, 1]], True), (2, 3)),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_value_and_gradient(name):
    build, *shapes = EXPRESSIONS[name]
    assert_compiles(build, *(normal(*shape, seed=k) for k, shape in enumerate(shapes)))


@pytest.mark.parametrize(
    "shape, axis", [((1,), 0), ((5,), 0), ((50,), 0), ((20, 3), 0), ((30, 3), 1), ((3, 14, 5), 1)]
)
@pytest.mark.parametrize("running", [pt.cumsum, pt.cumprod])
def test_running_sums_and_products(running, shape, axis):
    assert_compiles(lambda x: running(x, axis), normal(*shape))


def test_running_sums_of_integers_flags_and_nothing():
    assert_same_values(lambda x: [pt.cumsum(x), pt.cumprod(x), pt.cumsum(x > 3)], np.arange(1, 19))
    assert_same_values(lambda x: [pt.cumsum(x, 0), pt.cumprod(x, 1)], np.zeros((0, 20)))


@pytest.mark.parametrize("n", [6, 20])
def test_the_gradient_of_cumprod_is_right_at_zeros(n):
    x, point = pt.dvector("x"), normal(n)
    point[[2, 4]] = 0
    gradient = ValueGradFunction(pt.cumprod(x).sum(), [x], [(n,)])(point)[1]
    # The sum is linear in each entry, so a unit step gives the slope exactly.
    expected = [np.cumprod(point + step).sum() - np.cumprod(point).sum() for step in np.eye(n)]
    np.testing.assert_allclose(gradient, expected, atol=1e-14)
    assert gradient[2] != 0


@pytest.mark.parametrize(
    "shape, axis", [((1,), 0), ((2,), 0), ((37,), -1), ((64,), 0), ((5, 9), 0), ((3, 6, 4), 1)]
)
def test_sort(shape, axis):
    assert_compiles(lambda x: pt.sort(x, axis), normal(*shape))


@pytest.mark.parametrize("n", [0, 1, 3, 8, 100])
def test_orderings_with_ties_and_special_values(n):
    rng = np.random.default_rng(n)
    values = rng.choice([np.nan, -np.inf, np.inf, -1.0, 0.0, 2.0], (4, n), p=[0.05, *[0.19] * 5])

    def build(a):
        table, found = pt.sort(a[0]), [pt.sort(a), pt.argsort(a, kind="stable")]
        found += [pt.searchsorted(table, a, side) for side in ("left", "right")]
        return found + ([a.argmax(0), a.argmax(1), a.argmax(), a.argmin(1)] if n else [])

    for array in (values, rng.integers(-3, 3, (4, n))):
        assert_same_values(build, array)


def test_searching_through_a_sorter():
    assert_same_values(lambda x, v: pt.searchsorted(x, v, sorter=pt.argsort(x)), normal(13), normal(40))


@pytest.mark.parametrize("mode", ["wrap", "clip"])
def test_choose(mode):
    assert_same_values(lambda k, a: pt.choose(k, a, mode=mode), np.arange(-4, 6), normal(3, 10))


def test_a_choice_out_of_range_raises():
    k = pt.lvector("k")
    with pytest.raises(ValueError, match="not among 3.*'k'"):
        function([k], pt.choose(k, normal(3, 2)))([0, 3])


@pytest.mark.parametrize("mode", ["full", "valid", "same"])
@pytest.mark.parametrize(
    "signal, kernel", [((50,), (3,)), ((70,), (13,)), ((12,), (12,)), ((4, 30), (4, 10))]
)
def test_convolution(mode, signal, kernel):
    assert_compiles(lambda x, k: convolve1d(x, k, mode), normal(*signal), normal(*kernel, seed=2))


@pytest.mark.parametrize("mode", ["full", "valid"])
@pytest.mark.parametrize("kernel", [(2, 3), (4, 5)])
def test_convolution_of_matrices(mode, kernel):
    assert_compiles(lambda x, k: convolve2d(x, k, mode), normal(9, 11), normal(*kernel))


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("density", [0, 0.2])
@pytest.mark.parametrize("wrap", [pytensor.sparse.as_sparse_variable, pytensor.shared])
def test_a_constant_sparse_matrix(layout, density, wrap):
    matrix = scipy.sparse.random(30, 20, density, layout, rng=0)
    fixed, dense = wrap(matrix), matrix.toarray()
    for product, dense_product, shape in [
        (lambda x: pytensor.sparse.dot(fixed, x), lambda x: dense @ x, (20,)),
        (lambda x: fixed @ x, lambda x: dense @ x, (20,)),
        (lambda x: pytensor.sparse.dot(x, fixed), lambda x: x @ dense, (3, 30)),
        (lambda x: pytensor.sparse.structured_dot(fixed.T, x), lambda x: dense.T @ x, (30, 7)),
    ]:
        # PyTensor 3.0 cannot differentiate all of these, so the dense product is the reference.
        x, point = pt.tensor("x", shape=shape), normal(*shape).ravel()
        actual = ValueGradFunction(pt.sin(product(x)).sum(), [x], [shape])(point)
        expected = ValueGradFunction(pt.sin(dense_product(x)).sum(), [x], [shape], backend="pytensor")(point)
        np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), RTOL, ATOL)


def test_a_sparse_matrix_of_the_wrong_shape_is_refused():
    x = pt.dvector("weights")
    with pytest.raises(ValueError, match="line up.*'weights'"):
        function([x], pytensor.sparse.dot(scipy.sparse.eye(5, format="csr"), x))(np.ones(4))
