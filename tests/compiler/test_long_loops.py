"""Sums of logarithms as products, compensated sums, and loops that threads share."""

import ctypes
import gc
import math
import threading

import numpy as np
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import ValueGradFunction
from ppl_logp.ops.variadic import StableSum
from tests.compiler.compare import assert_compiles, assert_same_gradient, assert_same_values, normal

LOGARITHMS = {
    "log": (pt.log, np.log),
    "log1p": (pt.log1p, np.log1p),
    "softplus": (pt.softplus, lambda x: np.logaddexp(0, x)),
    "logaddexp": (lambda x: pt.logaddexp(x, 2 * x), lambda x: np.logaddexp(x, 2 * x)),
}


def density(build, shape):
    x = pt.tensor("x", shape=(None,) * len(shape))
    return ValueGradFunction(build(x), [x], [shape])


def total(build, values):
    return density(build, values.shape)(values.ravel())[0]


@pytest.mark.parametrize("name", LOGARITHMS)
@pytest.mark.parametrize("shape", [(49,), (3000,), (40, 17), (70, 3), (64, 16), (200, 13)], ids=str)
def test_sums_of_logarithms(cpu, name, shape):
    symbolic, truth = LOGARITHMS[name]
    f = density(lambda x: symbolic(x).sum(), shape)
    assert "sum of logs as a product" in f.explain()
    wide = np.exp(40 * normal(*shape))
    for values in [wide, *(np.full(shape, c) for c in (1e-300, 2.0**-15, 0.7, 32767.0, 1e300))]:
        assert f(values.ravel())[0] == pytest.approx(math.fsum(truth(values).ravel()), rel=1e-13, abs=0)


@pytest.mark.parametrize("name", LOGARITHMS)
@pytest.mark.parametrize("odd", [0.0, -0.5, -1.0, -700.0, np.inf, -np.inf, np.nan])
def test_one_odd_row_in_a_sum_of_logarithms(name, odd):
    symbolic, truth = LOGARITHMS[name]
    values = np.append(np.exp(normal(60)), odd)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(total(lambda x: symbolic(x).sum(), values), truth(values).sum(), 1e-13)


@pytest.mark.parametrize("rows", [256, 257, 287])
def test_a_wide_loop_counts_each_row_once(cpu, rows):
    def build(x):
        return pt.softplus(x).sum() + pt.tanh(x).max() * pt.exp(x[::-1]) * (x > 0)

    assert f"vector width {cpu.wide_lanes}:" in assert_same_gradient(build, normal(rows)).explain()


def test_tiny_logarithms_keep_their_relative_accuracy():
    assert total(lambda x: pt.softplus(x).sum(), np.full(100, -50.0)) == pytest.approx(
        100 * math.exp(-50), 1e-13, 0
    )


def test_logarithms_under_switches_and_coefficients():
    def build(x, k):
        return (pt.switch(x > 0, k * pt.log(abs(x)) - x, -pt.softplus(x * k) / k) - pt.log1p(x**2) * k).sum()

    assert "as a product" in assert_compiles(build, normal(300), 1.7).explain()


def test_rejected_rows_reject_even_with_an_invalid_coefficient():
    build = lambda x: pt.switch(x > 0, pt.sqrt(x[0]) * pt.log(x), -np.inf).sum()  # noqa: E731
    assert total(build, -np.ones(100)) == -np.inf


@pytest.mark.parametrize("shape", [(2_000_000,), (100_000, 20), (100_000, 3)], ids=str)
def test_a_stable_sum_does_not_lose_digits_with_length(cpu, shape):
    values = np.full(shape, 0.1)
    # One block of 64 steps may lose a few units in the last place. A plain sum loses thousands.
    assert total(StableSum(), values) == pytest.approx(0.1 * values.size, rel=2e-15)


ROWS = 150_001
GROUPS = np.random.default_rng(0).integers(0, 30, ROWS)
LONG = {
    "regression": (lambda b: pt.softplus(normal(ROWS, 3) @ b).sum(), (3,)),
    "groups": (lambda t: pt.sin(t[GROUPS] + normal(ROWS)).sum(), (30,)),
    "columns": (lambda t: pt.tanh(t * normal(ROWS // 10, 40)).sum(0), (40,)),
    "rows": (lambda x: pt.tanh(x[:, None] * normal(40)).max(1), (ROWS // 10,)),
    "extreme": (lambda s: pt.sin(s * normal(ROWS)).max(), ()),
    "neighbours": (lambda x: pt.sin(x[1:] - x[:-1]), (ROWS,)),
}


@pytest.mark.parametrize("name", LONG)
def test_threads_change_no_bit(name):
    build, shape = LONG[name]
    q = normal(*shape)
    f = assert_same_gradient(build, q)
    assert "threads can share" in assert_same_values(build, q).explain()
    call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)(f.address)
    expected, gradient, workspace = f(q.ravel()), np.empty(f.ndim), f.new_workspace(threads=3)
    for _ in range(30):
        assert call(q.ctypes.data, gradient.ctypes.data, workspace.address) == expected[0]
        np.testing.assert_array_equal(gradient, expected[1])


def test_helpers_end_with_their_workspace():
    before = set(threading.enumerate())
    workspace = density(*LONG["regression"]).new_workspace(threads=3)
    helpers = set(threading.enumerate()) - before
    assert len(helpers) == 2
    del workspace
    gc.collect()
    for helper in helpers:
        helper.join(30)
        assert not helper.is_alive()


@pytest.mark.parametrize("last", [3, 7, 8, 16, 17])
def test_sums_of_logarithms_over_a_batch_of_matrices(cpu, last):
    assert_same_gradient(lambda x: pt.log1p(x**2).sum(), normal(70, 5, last))


@pytest.mark.parametrize("shape", [(131, 12), (330, 41), (139, 57), (57, 139), (110, 110)], ids=str)
def test_a_data_matrix_times_a_vector(cpu, shape):
    assert_same_gradient(lambda b: pt.sin(normal(*shape) @ b), normal(shape[1]))


@pytest.mark.parametrize(("inner", "columns"), [(5, 5), (30, 4), (9, 14)])
def test_a_tall_data_matrix_times_a_small_matrix(inner, columns):
    assert_same_gradient(lambda b: pt.sin(normal(131, inner) @ b), normal(inner, columns))


@pytest.mark.parametrize("odd", [0.0, np.inf, -np.inf, np.nan])
def test_a_row_that_the_last_step_repeats_counts_once_in_sums_of_products(odd):
    columns, x = abs(normal(5, 40)), normal(40)
    columns[:, 28] = odd
    f = assert_same_values(lambda x: [(column * pt.exp(pt.sin(x))).sum() for column in columns], x)
    assert "5 sum" in f.explain()
