"""The callables: their arguments, their reuse of code, and their limits."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert

from ppl_logp.compiler import CompileError, ValueGradFunction, batched_function, function, infer_shapes
from ppl_logp.compiler.tensor.views import constant, data_of
from tests.compiler.compare import normal
from tests.memory import traced_memory

x, m, n = pt.dvector("x"), pt.dmatrix("m"), pt.lscalar("n")


def test_one_output_gives_an_array_and_a_list_gives_a_list():
    assert function([x], x.sum())([1, 2]) == np.array(3.0)
    same, again, fixed = function([x], [x, x, pt.constant(2)])(given := np.arange(3.0))
    assert fixed == 2 and same is not again and not np.shares_memory(same, given)
    np.testing.assert_array_equal([same, again], [given, given])


@pytest.mark.parametrize(
    "form", [np.asfortranarray, lambda a: a[::-1, ::2], lambda a: a.astype(">f4"), np.ndarray.tolist]
)
def test_any_layout_of_an_argument(form):
    value = form(np.arange(120.0).reshape(6, 20))
    np.testing.assert_array_equal(function([m], m * 2)(value), np.asarray(value) * 2)


def test_contiguous_arguments_are_not_copied():
    f, big = function([x], x.sum()), np.ones(1_000_000)
    f(big)
    with traced_memory() as memory:
        f(big)
    assert memory.peak < big.nbytes / 100


@pytest.mark.parametrize(
    ("args", "error", "text"),
    [
        (([1.0], 1.5), TypeError, "input n"),
        ((["a"], 1), TypeError, "input x"),
        (([[1.0]], 1), ValueError, "input x"),
        (([[1.0], [1.0, 2.0]], 1), ValueError, "input x"),
        (([1.0],), TypeError, "got 1"),
    ],
)
def test_bad_arguments_are_named(args, error, text):
    with pytest.raises(error, match=text):
        function([x, n], x * n)(*args)


def test_a_missing_input_is_named():
    with pytest.raises(CompileError, match="n is needed"):
        function([x], x * n)([1.0])


def test_shapes_that_disagree_are_reported_with_the_line():
    y = pt.dvector("y")
    with pytest.raises(ValueError, match=r"\(2,\) and \(3,\).*test_functions.py"):
        function([x, y], x + y)(np.ones(2), np.ones(3))


def test_unknown_options_raise():
    with pytest.raises(ValueError, match="Did you mean 'stabilize'"):
        function([x], x, exclude=["stabilise"])
    with pytest.raises(ValueError, match="backend"):
        function([x], x, backend="c")


def test_an_input_may_decide_a_shape():
    f = function([x, n], x[:n].sum() + pt.arange(n))
    for count in (2, 4, 2, 0):
        np.testing.assert_array_equal(f(np.ones(5), count), count + np.arange(count))


def test_an_input_may_be_an_intermediate_value():
    inner = pt.exp(x)
    assert function([inner], pt.log(inner).sum())([np.e]) == pytest.approx(1.0)


def test_shared_variables_are_followed():
    data = pytensor.shared(np.ones(3))
    f, g = function([], data.sum()), ValueGradFunction((x * data).sum(), [x], [(3,)])
    assert f() == 3 and g.is_current()
    data.set_value(np.ones(40))
    assert f() == 40 and not g.is_current()
    assert g(np.ones(3))[0] == 3


@pytest.mark.parametrize(("few", "many"), [(100, 233), (300, 433)])
def test_new_data_of_another_length_needs_no_new_code(few, many):
    """But once, at the length from which a loop takes more vectors at a time."""

    def compiled(rows):
        signs = np.sign(normal(rows))
        return ValueGradFunction(-pt.softplus(signs * (normal(rows, 2) @ x)).sum(), [x], [(2,)])

    first, second = compiled(few), compiled(many)
    assert first.address == second.address
    assert first(np.zeros(2))[0] == pytest.approx(-few * np.log(2))
    assert second(np.zeros(2))[0] == pytest.approx(-many * np.log(2))


def test_a_failed_assertion_raises_once():
    f = ValueGradFunction(Assert("too large")(x, x[0] < 1).sum(), [x], [(2,)])
    with pytest.raises(AssertionError, match="too large"):
        f([2.0, 0.0])
    assert f([0.5, 1.0])[0] == 1.5


def test_a_point_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        ValueGradFunction(x.sum(), [x], [(2,)])(np.zeros(1))


def test_threads_may_share_a_function():
    f = ValueGradFunction((pt.exp(x) / pt.exp(x).sum() * normal(5000)).sum(), [x], [(5000,)])
    points = [normal(5000, seed=k) for k in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(f, points))
    for point, (_, gradient) in zip(points, results, strict=True):
        np.testing.assert_array_equal(gradient, f(point)[1])


@pytest.mark.parametrize("width", [2, 900])
def test_batched_function(width):
    draws = normal(50, width)
    centred, picked = batched_function([x], [x - x.mean(), x[[1, 0]]])(draws)
    np.testing.assert_allclose(centred, draws - draws.mean(1, keepdims=True), atol=1e-14)
    np.testing.assert_array_equal(picked, draws[:, [1, 0]])


def test_infer_shapes():
    assert infer_shapes([m @ x, m.T[1:]], {m: (4, 3), x: (3,)}) == [(4,), (2, 4)]


def test_no_depth_meets_the_recursion_limit():
    depth, value = 2 * sys.getrecursionlimit(), x
    for _ in range(depth):
        value = pt.sin(value)
    logp, gradient = ValueGradFunction(value.sum(), [x], [(1,)])([1.0])
    expected, slope = 1.0, 1.0
    for _ in range(depth):
        expected, slope = np.sin(expected), slope * np.cos(expected)
    assert (logp, gradient[0]) == pytest.approx((expected, slope), 1e-10)


def test_replaced_data_is_let_go():
    data = pytensor.shared(normal(3))
    f, first = function([x], x * data), weakref.ref(data.get_value(borrow=True))
    f(np.ones(3))
    data.set_value(normal(4))
    f(np.ones(4))
    gc.collect()
    assert first() is None


@pytest.mark.parametrize(("length", "is_copied"), [(2, True), (20_000, False)])
def test_an_array_that_was_changed_does_not_stand_in_for_its_old_contents(length, is_copied):
    earlier = constant(array := np.arange(length) + 1.5)
    array[0] = 7.0
    assert data_of(constant(np.arange(length) + 1.5))[0] == 1.5
    assert data_of(earlier)[0] == (1.5 if is_copied else 7.0)
