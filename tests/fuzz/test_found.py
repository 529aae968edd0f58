"""The smallest case of each kind of fault that random graphs have shown."""

import numpy as np
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import ValueGradFunction
from tests.compiler.compare import assert_compiles, normal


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
