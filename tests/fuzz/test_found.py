"""The smallest case of each kind of fault that random graphs have shown."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph

from ppl_logp.compiler import ValueGradFunction, function
from ppl_logp.graph.walk import substitute
from tests.compiler.compare import assert_compiles, assert_same_values, normal


def gradient(build, point):
    x = pt.tensor("x", shape=np.shape(point))
    return ValueGradFunction(build(x), [x], [np.shape(point)])(np.ravel(point).astype(float))[1]


@pytest.mark.parametrize("accumulate", [pt.cumsum, pt.cumprod])
def test_a_running_total_along_an_empty_axis(accumulate):
    assert_compiles(lambda x: accumulate(x, axis=1), normal(3, 0))


@pytest.mark.parametrize(("extreme", "expected"), [(pt.max, [0, 1]), (pt.min, [1, 0])])
def test_an_extreme_that_is_repeated_counts_once(extreme, expected):
    # PyTensor's own gradient counts every copy.
    np.testing.assert_allclose(gradient(lambda x: extreme(x[[0, 1, 1, 0, 1]]), [1, 2]), expected)


def test_an_unused_column_of_a_matrix_product_may_be_infinite():
    data, is_used = np.array([[1.0, np.inf], [2.0, np.nan]]), np.array([True, False])
    on_right = gradient(lambda x: pt.switch(is_used, x @ data, 0.0).sum(), np.ones((2, 2)))
    on_left = gradient(lambda x: pt.switch(is_used[:, None], data.T @ x, 0.0).sum(), np.ones((2, 2)))
    np.testing.assert_array_equal([on_right, on_left], [[1, 2, 1, 2], [1, 1, 2, 2]])


def test_the_reference_broadcasts_the_values_of_an_increment():
    x, y = pt.dvectors("x", "y")
    f = function([x, y], x[np.zeros((8, 2), int)].inc(y), backend="pytensor")
    np.testing.assert_array_equal(f([1.0], [2.0, 3.0]), [41])


def test_a_softmax_of_nothing():
    x = pt.dmatrix("x")
    for backend in ("llvm", "pytensor"):
        assert function([x], pt.special.softmax(x, None), backend=backend)(np.zeros((0, 3))).shape == (0, 3)


def test_a_rule_may_give_one_of_several_outputs_of_a_node():
    v = pt.dvector("v")
    second_half = OpFromGraph([v], [pt.split(v, [2, 3], n_splits=2)[1]])
    assert_compiles(second_half, normal(5))


def _covariance(x):
    return np.eye(9) + x * np.ones((9, 9))


def test_the_used_rows_of_a_triangular_solve_ignore_a_later_nan():
    right = normal(9, 2)
    holed = np.where(np.arange(9)[:, None] == 7, np.nan, right)

    def head(x, right):
        return pt.linalg.solve_triangular(pt.linalg.cholesky(_covariance(x)), right, lower=True)[:5].sum()

    np.testing.assert_allclose(
        gradient(lambda x: head(x, holed), 0.5), gradient(lambda x: head(x, right), 0.5)
    )


def test_an_infinite_slope_at_the_zeros_of_a_cholesky_factor_does_not_spread():
    def roots(x, entries):
        return pt.sqrt(pt.linalg.cholesky(_covariance(x))[entries]).sum()

    expected = gradient(lambda x: roots(x, np.tril_indices(9)), 0.5)
    np.testing.assert_allclose(gradient(lambda x: roots(x, slice(None)), 0.5), expected, equal_nan=False)


def test_a_gather_of_another_rank_sinks_through_an_op_that_holds_a_graph():
    rows = np.arange(30).reshape(1, 30) % 4
    compiled = assert_same_values(lambda v: pt.special.xlogy(v[rows], v[rows] ** 2), normal(4))
    assert "sink_elementwise" in compiled.explain()


def test_an_angle_to_a_point_at_infinity_has_no_slope():
    assert gradient(lambda x: pt.arctan2(np.float64(np.inf), x) + x, 2.0) == [1]


def test_a_term_less_itself_is_exactly_zero_after_data_reduction():
    x = pt.dscalar("x")
    shifted = normal(500) + x
    f = ValueGradFunction(((shifted - shifted) * (1 + normal(500, seed=2) / 9)).sum(), [x], [()])
    assert [f([point])[0] for point in (0.3, 1.7, -4.1)] == [0, 0, 0]


@pytest.mark.parametrize("length", range(2, 18))
def test_a_choice_between_short_vectors_keeps_every_lane(length):
    flags, a, b = pt.lvector(), pt.dvector(), pt.dvector()
    values = np.arange(length) % 3, normal(length), np.arange(float(length))
    chosen = function([flags, a, b], pt.switch(flags > 0, a, b))(*values)
    np.testing.assert_array_equal(chosen, np.where(*values))


def test_log1p_keeps_its_digits_without_the_rule_for_log():
    x = pt.dscalar("x")
    found = function([x], pt.log1p(-pt.sigmoid(x)), exclude=["log_sigmoid"])(-35.0)
    np.testing.assert_allclose(found, -np.exp(-35.0), rtol=1e-13)


def test_the_reference_keeps_static_shapes_where_it_widens_a_type():
    x, y = pt.dvectors("x", "y")
    counts = pt.cumsum(x > 0).max()[None][::-1]
    found = function([x, y], counts + y, backend="pytensor")([1.0, 1.0], [1.0, 2.0, 3.0])
    np.testing.assert_array_equal(found, [3, 4, 5])


def test_a_subnormal_slope_passes_through_a_matrix_exponential():
    found = gradient(lambda x: pt.tanh(pt.linalg.expm(x)[0, 0] + 355.0) + x.sum(), np.zeros((9, 9)))
    np.testing.assert_array_equal(found, 1)


@pytest.mark.parametrize("replaced", [0, 1])
def test_a_scan_takes_a_single_column_in_place_of_any_number(replaced):
    given, values, w = (pt.dmatrix(), pt.dvector()), (np.ones((3, 1)), np.ones(1)), pt.dscalar()
    states = pytensor.scan(lambda u, s: w * s + u, *given, return_updates=False)
    [cost] = substitute([states[-1].sum()], {given[replaced]: pt.constant(values[replaced])})
    [cost] = substitute([cost], {given[1 - replaced]: pytensor.shared(values[1 - replaced])})
    value, slope = ValueGradFunction(cost, [w], [()])(np.array([2.0]))
    assert (value, *slope) == (1 + 2 + 4 + 8, 1 + 4 + 12)


def test_an_infinite_power_is_flat_in_its_base():
    found = gradient(lambda x: (x ** np.array([np.inf, -np.inf, 3.0])).sum(), [0.5, 2.0, 2.0])
    np.testing.assert_allclose(found, [0, 0, 12])
