"""The simplex, zero-sum and Cholesky transforms."""

import pickle

import numpy as np
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import function
from ppl_logp.distributions import transforms as t
from tests.composite.helpers import value_and_gradients, value_of

pytestmark = pytest.mark.filterwarnings("error")


def everything(x):
    return x.ravel()


# The constrained shape, and the coordinates whose volume a density on that set refers to.
TABLE = [
    (t.simplex, (4,), lambda x: x[:-1]),
    (t.Chain([t.simplex, t.ordered]), (4,), lambda x: x[:-1]),
    (t.ZeroSumTransform([-1]), (4,), everything),
    (t.ZeroSumTransform([-1, -2]), (3, 4), everything),
    (t.ZeroSumTransform([-2]), (3, 2), everything),
    (t.CholeskyCovPacked(3), (6,), everything),
    (t.CholeskyCovTransform(3), (3, 3), lambda x: x[np.tril_indices(3)]),
    (t.CholeskyCorrTransform(2), (2, 2), lambda x: x[np.tril_indices(2, -1)]),
    (t.CholeskyCorrTransform(5), (5, 5), lambda x: x[np.tril_indices(5, -1)]),
]
every_transform = pytest.mark.parametrize(
    ("transform", "shape", "coordinates"), TABLE, ids=lambda x: getattr(x, "name", "")
)


def unconstrained(transform, shape):
    return 0.7 * np.random.default_rng(0).normal(size=transform.unconstrained_shape(shape))


@every_transform
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_round_trip(transform, shape, coordinates, batch):
    u = unconstrained(transform, batch + shape)
    free = pt.tensor(shape=(None,) * u.ndim, dtype="float64")
    x = transform.backward(free)
    constrained, back, volume = function([free], [x, transform.forward(x), transform.log_jac_det(free)])(u)
    assert constrained.shape == batch + shape and volume.shape == batch
    np.testing.assert_allclose(back, u, rtol=1e-10, atol=1e-12)


@every_transform
def test_jacobian_against_finite_differences(transform, shape, coordinates):
    u, step = unconstrained(transform, shape), 1e-6
    moves = step * np.eye(u.size).reshape(-1, *u.shape)
    ahead, behind = (map(coordinates, value_of(transform.backward(u + sign * moves))) for sign in (1, -1))
    jacobian = (np.array(list(ahead)) - np.array(list(behind))) / (2 * step)
    want = 0.5 * np.linalg.slogdet(jacobian @ jacobian.T)[1]
    assert value_of(transform.log_jac_det(u)) == pytest.approx(want, abs=1e-7)


@every_transform
def test_native_gradient_matches_the_reference(transform, shape, coordinates):
    weights = np.random.default_rng(1).normal(size=(2, *shape))

    def cost(u):
        return (weights * transform.backward(u)).sum() + transform.log_jac_det(u).sum()

    u = unconstrained(transform, (2, *shape))
    got, want = (value_and_gradients(cost, u, backend=backend)[1][0] for backend in ("llvm", "pytensor"))
    np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("transform", "u", "want"),
    [
        (t.simplex, [0.3, -1], [0.36174784, 0.09858779, 0.53966437]),
        (
            t.ZeroSumTransform([-1, -2]),
            np.arange(6).reshape(2, 3),
            [-0.28867513, -1.44337567, -2.59807621, 4.33012702],
        ),
        (t.CholeskyCorrTransform(4), np.arange(1, 7) / 7, [0.37796447, 0.25197632, 0.12598816, 0.8819171]),
    ],
)
def test_coordinates_are_those_of_pymc(transform, u, want):
    """The last row, as PyMC 6.5 printed it."""
    np.testing.assert_allclose(np.atleast_2d(value_of(transform.backward(u)))[-1], want, atol=1e-8)


def test_simplex_volume_is_finite_where_a_probability_underflows():
    assert value_of(t.simplex.log_jac_det([1000.0, -1000.0])) == pytest.approx(-3000 + np.log(3))


def test_transforms_stay_equal_across_pickling():
    for transform in (t.simplex, t.ZeroSumTransform([-2, -1]), t.CholeskyCorrTransform(3)):
        assert pickle.loads(pickle.dumps(transform)) == transform


@pytest.mark.parametrize("axes", [[], [0], [-1, -1]])
def test_zero_sum_axes_count_from_the_end(axes):
    with pytest.raises(ValueError, match="negative axes"):
        t.ZeroSumTransform(axes)
