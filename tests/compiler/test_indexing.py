"""Reading, setting and joining parts of arrays, against unoptimized PyTensor."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import ValueGradFunction, function
from tests.compiler.compare import assert_compiles, assert_same_values, normal

ROWS = np.array([3, 0, 0, -1, 2, 3, -4])
KEYS = [
    np.s_[1],
    np.s_[-1, 2],
    np.s_[1:3, ::2],
    np.s_[::-1, None, 1:],
    np.s_[..., -2],
    np.s_[2:2],
    np.s_[ROWS],
    np.s_[:, ROWS],
    np.s_[ROWS, ROWS],
    np.s_[ROWS, :, ROWS],
    np.s_[1:, ROWS, 2],
    np.s_[2, :, ROWS],
    np.s_[ROWS[:, None], ROWS[:3]],
    np.s_[ROWS[:0]],
    np.s_[np.array([True, False, True, True])],
    np.s_[normal(4, 5) > 0],
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_read_set_and_increment(key):
    x = normal(4, 5, 6)
    assert_compiles(lambda x: pt.exp(x)[key], x)
    assert_compiles(lambda x, y: pt.inc_subtensor(x[key], y) ** 2, x, normal(*x[key].shape))
    assert_same_values(lambda x, y: pt.set_subtensor(x[key], y), x, normal(*x[key].shape))


def test_only_the_last_value_set_gets_a_gradient():
    y = pt.dvector("y")
    f = ValueGradFunction(pt.set_subtensor(pt.zeros(3)[[1, 1, 2]], y).sum(), [y], [(3,)])
    np.testing.assert_array_equal(f(np.ones(3))[1], [0, 1, 1])


@pytest.mark.parametrize("n", [1, 3, 50])
def test_indices_that_are_inputs(cpu, n):
    rows = np.random.default_rng(0).integers(-6, 6, n)
    assert_same_values(lambda x, i: [x[i], pt.inc_subtensor(x[i], 1.0), x[i[0]]], normal(6, 2), rows)


@pytest.mark.parametrize("n", [1, 3, 20])
def test_setting_positions_that_are_inputs(n):
    def build(x, i, values):
        apart, together = np.arange(n), np.resize([1, 1 - len(table), 0], n)
        return [x[0][i].set(values), x[apart, i].set(values), x[together, i].set(values)]

    table, values = normal(20, 4), np.resize([-0.0, np.inf, np.nan, 2.0, -np.inf], n)
    f = assert_same_values(build, table, np.random.default_rng(0).integers(-4, 4, n), values)
    assert "Python" not in f.explain()


@pytest.mark.parametrize("who", [[0, 1, 2], [1, 0, 1]], ids=str)
def test_a_scan_sets_the_entries_that_its_data_names(who):
    def build(start, rate):
        def step(choice, x):
            return x[who, choice].set(rate * pt.sin(x[who, choice]))

        return pytensor.scan(step, [pt.as_tensor(choices)], [start], return_updates=False)

    # Rows that repeat a position are compared by value, since PyTensor gives each of them the gradient.
    choices, check = (normal(6, 3) > 0) * 1, assert_compiles if len(set(who)) == 3 else assert_same_values
    assert "Python" not in check(build, normal(3, 2), normal(3)).explain()


@pytest.mark.parametrize("columns", [(3, 2, 1, 0), (1, 2, 1, 0, 2)], ids=str)
def test_a_loop_fills_an_array_from_its_own_columns(columns):
    def build(x, start):
        for filled in (pt.ones((20, 5), dtype="float64"), start, pt.switch(normal(20, 5) > 0, start, 2.0)):
            for t in columns:
                filled = filled[:, t].set(pt.sin(x * filled[:, t + 1]))
            yield filled * filled[2, 1:3].sum()

    assert_compiles(lambda *both: sum(build(*both)), normal(20), normal(20, 5))


@pytest.mark.parametrize("bad", [6, -7, 2**62, -(2**63)])
def test_an_index_out_of_range_raises_and_the_function_still_works(bad):
    x, rows = pt.dvector("x"), pt.lvector("rows")
    f = function([x, rows], x[rows])
    with pytest.raises(IndexError, match="'x', 'rows'"):
        f(np.arange(6.0), [0, bad])
    np.testing.assert_array_equal(f(np.arange(6.0), [5, -6]), [5, 0])


def test_constant_indices_are_checked_while_compiling():
    x = pt.dvector("x")
    with pytest.raises(IndexError, match="one-based"):
        function([x], x[np.array([1, 3, 2])])(np.zeros(3))


def test_changing_checked_indices_afterwards_changes_nothing():
    rows = np.arange(200_000) % 5
    x = pt.dvector("x")
    f = function([x], x[pytensor.shared(rows, borrow=True)])
    expected = f(np.arange(5.0))
    rows[:] = 10**12
    np.testing.assert_array_equal(f(np.arange(5.0)), expected)


@pytest.mark.parametrize("n", [2, 9, 40])
def test_joins(n):
    assert_compiles(lambda a, b: pt.concatenate([a, pt.exp(b), a[:1]]) ** 2, normal(n), normal(n + 1))
    assert_compiles(lambda a, b: pt.stack([a, a * b, pt.ones_like(a)], axis=-1), normal(n), normal(n, seed=2))
    assert_compiles(lambda a: pt.diag(pt.exp(a)) + pt.diagonal(pt.outer(a, a)), normal(n))
