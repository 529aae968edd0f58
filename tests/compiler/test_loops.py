"""Loops of every length and nesting, on every processor target."""

import numpy as np
import pytensor.tensor as pt
import pytest

from tests.compiler.compare import assert_compiles, assert_same_gradient, assert_same_values, normal

LENGTHS = [0, 1, 2, 3, 4, 5, 8, 9, 16, 17, 24, 31, 1100]
SHAPES = [
    (2, 3),
    (3, 3),
    (4, 4),
    (5, 7),
    (50, 3),
    (3, 50),
    (60, 5),
    (20, 33),
    (90, 14),
    (4, 5, 6),
    (18, 2, 19),
]


@pytest.mark.parametrize("n", LENGTHS)
def test_lengths_around_the_vector_width(cpu, n):
    data, groups = normal(n, seed=2), np.random.default_rng(n).integers(0, 6, n)
    assert_compiles(
        lambda x, s, t: pt.exp(x * s) * data + t[groups] * (x**2).sum(), normal(n), 0.3, normal(6)
    )


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("reduction", [pt.sum, pt.max, pt.prod])
def test_reductions_along_each_axis(shape, reduction):
    axes = [None, *range(len(shape)), *[(0, 2)] * (len(shape) == 3)]
    assert_compiles(
        lambda x: pt.concatenate([reduction(x, axis=axis).ravel() for axis in axes]),
        1 + normal(*shape) / 9,
    )


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_broadcasting(cpu, shape):
    column, row = normal(shape[0], *[1] * (len(shape) - 1)), normal(shape[-1])
    assert_same_gradient(lambda a, b: pt.tanh(a * b + normal(*shape, seed=3)), column, row)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_transposes_and_reshapes(shape):
    assert_compiles(
        lambda x: pt.sin(pt.exp(x).T.reshape((-1,)) * x.ravel()).reshape(shape[::-1]).T * x, normal(*shape)
    )


@pytest.mark.parametrize("n", [3, 10, 300])
def test_overlapping_slices(cpu, n):
    assert_compiles(lambda x: (pt.exp(x)[1:] - x[:-1]) ** 2 + x[::-1][1:] * x[0], normal(n))


def test_overlapping_slices_of_a_grid():
    assert_compiles(lambda x: pt.sin(x[1:, 1:] - 2 * x[:-1, 1:] + x[1:, :-1] * x[0, 0]), normal(20, 30))


def test_lags():
    assert_compiles(
        lambda x, r: (x[3:] - r[0] * x[2:-1] - r[1] * x[1:-2] - x[:-3]) ** 2, normal(90), normal(2)
    )


@pytest.mark.parametrize("runs", [1, 3, 40])
def test_sorted_indices(cpu, runs):
    groups = np.sort(np.random.default_rng(0).integers(0, 12, 12 * runs + 5))
    compiled = assert_same_gradient(lambda t: pt.sin(t[groups] + normal(groups.size)), normal(13))
    assert ("segment sum" in compiled.explain()) == (runs == 40)


@pytest.mark.parametrize("groups", [3, 50, 130])
def test_short_runs_of_indices(groups):
    rows = np.repeat(np.random.default_rng(0).integers(0, groups, 100), 3)
    assert_compiles(lambda t: pt.sin(t[rows] + normal(300)), normal(groups), exclude="data_reduction")


@pytest.mark.parametrize(("m", "k"), [(2, 2), (3, 5), (100, 4), (4, 100), (40, 50), (25, 25)])
def test_products(m, k):
    assert_same_gradient(lambda b: pt.tanh(normal(m, k) @ b), normal(k))
    assert_same_gradient(lambda a, b: pt.dot(a, b), normal(m, k), normal(k))
    assert_same_gradient(lambda a, b: a @ b, normal(m, k), normal(k, 6))


@pytest.mark.parametrize("n", [2, 7, 45])
def test_integers_and_flags(cpu, n):
    counts = np.random.default_rng(0).integers(-9, 9, (2, n))
    assert_same_values(
        lambda a, b, flags: [
            a // b,
            a % b,
            (a < b) & flags,
            a.max(),
            flags.sum(),
            flags.any(),
            (a * b).sum(),
        ],
        *counts,
        counts[0] > 1,
    )


def test_floor_division_and_remainder_at_special_values(cpu):
    values = np.array([-np.inf, -1e300, -3.5, -1, -1e-310, 0, 0.1, 1, 3.5, 1e300, np.inf, np.nan])
    assert_same_values(lambda a, b: [a // b, a % b], values[:, None], values[None])


def test_value_and_gradient_share_one_pass():
    x, y = normal(1000, 3), normal(1000) > 0
    compiled = assert_compiles(lambda a, b: -pt.softplus((1 - 2 * y) * (a + x @ b)).sum(), 0.1, normal(3))
    assert compiled.explain().count("loop over") == 1


@pytest.mark.parametrize("order", [7, 8, 13])
def test_a_batch_of_products_is_read_in_order(cpu, order):
    compiled = assert_same_gradient(pt.matvec, normal(70, order, order), normal(70, order))
    assert (f"loop over 70 x {order} x {order}" in compiled.explain()) == (order >= 8)


def test_filling_an_array_entry_by_entry_costs_no_loop_for_each():
    def build(x):
        path = pt.zeros(100)[0].set(x[0])
        for t in range(1, 100):
            path = path[t].set(0.5 * path[t - 1] + x[t])
        return path

    assert assert_same_gradient(build, normal(100)).explain().count("loop over") < 5
