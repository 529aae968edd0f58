"""Ops with no native form run through PyTensor, with their own gradients, while the rest stays native."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import grad_clip, grad_scale
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.ifelse import ifelse
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.utils import until
from pytensor.tensor import fft
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.exceptions import ShapeError

import ppl_logp as ppl
from ppl_logp.compiler import FallbackWarning, ValueGradFunction, batched_function, function, infer_shapes
from tests.compiler.compare import assert_compiles, assert_same_values, normal

pytestmark = pytest.mark.filterwarnings("ignore::ppl_logp.compiler.FallbackWarning")


class SolverError(Exception):
    pass


class BlackBox(Op):
    """An Op as users write one: it declares no shapes, and has no gradient."""

    itypes, otypes = [pt.dvector], [pt.dvector]

    def __init__(self, compute):
        self.compute = compute

    def perform(self, node, inputs, outputs):
        outputs[0][0] = self.compute(*inputs)


class Cubes(BlackBox):
    """The cubes of all but the first entry. Its gradient is a black box too."""

    def __init__(self):
        super().__init__(lambda x: x[1:] ** 3)

    def pullback(self, inputs, outputs, cotangents):
        return [BlackBox(lambda x: 3 * x**2)(*inputs) * pt.concatenate([[0.0], *cotangents])]


class Moments(Op):
    """A scalar, an integer and a vector, from a vector and a scalar."""

    __props__ = ()
    itypes, otypes = [pt.dvector, pt.dscalar], [pt.dscalar, pt.lscalar, pt.dvector]

    def perform(self, node, inputs, outputs):
        x, power = inputs
        for cell, value in zip(outputs, (power * x.sum(), x.argmax(), x * x), strict=True):
            cell[0] = np.asarray(value)

    def pullback(self, inputs, outputs, cotangents):
        (x, power), (first, _, second) = inputs, (c if hasattr(c, "dtype") else 0 for c in cotangents)
        return [first * power + 2 * x * second, first * x.sum()]


class Root(ps.UnaryScalarOp):
    def make_node(self, x):
        return Apply(self, [x], [ps.float64()])

    def impl(self, x):
        return np.sqrt(x)

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] / (2 * outputs[0])]


root = pt.elemwise.Elemwise(Root())


def fallbacks(compiled):
    return [line for line in compiled.explain().splitlines() if "fallback" in line]


def newton(x):
    steps = pytensor.scan(
        lambda y, x: ((y + x / y) / 2, until(abs(y * y - x).max() < 1e-12)),
        outputs_info=[pt.ones_like(x)],
        non_sequences=[x],
        n_steps=50,
        return_updates=False,
    )
    return steps[::-1][0]


class Subclass(OpFromGraph):
    pass


def with_own_gradient(x, kind=OpFromGraph):
    y = x.type()
    return kind([y], [pt.exp(y)], pullback=lambda inputs, outputs, cotangents: [7 * cotangents[0]])(x)


def in_a_scan(x):
    def step(shock, state):
        return pt.tanh(state + shock + Cubes()(state).sum())

    return pytensor.scan(step, [x], [x[:3]], return_updates=False)


EXPRESSIONS = {
    "a user's Op": lambda x: pt.exp(Cubes()(pt.sin(x))) * x[1:],
    "several outputs": lambda x: Moments()(x, x[0])[0] * Moments()(x, x[1])[2] + x[Moments()(x, x[1])[1]],
    "a user's scalar Op": lambda x: root(x * x + 1),
    "a batch": lambda x: Blockwise(Cubes(), signature="(n)->(m)")(x.reshape((3, 3))),
    "inside a scan": in_a_scan,
    "a mask": lambda x: pt.log(x[x > 0]).sum() * x,
    "the length of a selection": lambda x: x / x[x > 0].shape[0],
    "two selections": lambda x: pt.dot(x[x > 0], pt.cumsum(x[x > 0])) + pt.logsumexp(x[x < 0]),
    "a slice": lambda x: x[: x.argmax() + 1].mean(),
    "branches of two shapes": lambda x: ifelse(x[0] > 0, x[:2], x[1:] ** 2).sum(),
    "a while loop, reversed": lambda x: newton(x * x + 1),
    "an OpFromGraph's own gradient": with_own_gradient,
    "a subclass's own gradient": lambda x: with_own_gradient(x, Subclass),
    "a changed gradient": lambda x: grad_scale(x, 3.0) * grad_clip(x * x, -0.1, 0.1),
    "a Fourier transform": lambda x: fft.irfft(fft.rfft(x[None, :8]) ** 2),
    "a singular value decomposition": lambda x: pt.linalg.svd(x.reshape((3, 3)), compute_uv=False),
    "a QR factorisation": lambda x: pt.linalg.qr(x.reshape((3, 3)))[1],
    "a pseudoinverse": lambda x: pt.linalg.pinv(x[:6].reshape((3, 2))),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_value_and_gradient(name):
    lines = fallbacks(assert_compiles(EXPRESSIONS[name], normal(9)))
    assert lines and not any("finite differences" in line for line in lines)


def test_complex_numbers():
    x, point = pt.dvector("x"), normal(5)
    value, gradient = ValueGradFunction(pt.real(pt.exp(1j * x) * x).sum(), [x], [(5,)])(point)
    assert value == pytest.approx((point * np.cos(point)).sum())
    np.testing.assert_allclose(gradient, np.cos(point) - point * np.sin(point), rtol=1e-7)


def test_a_sparse_matrix_that_varies():
    matrix, x, point = scipy.sparse.random(5, 9, 0.5, "csr", rng=0), pt.dvector("x"), normal(9)
    product = pytensor.sparse.dot(pytensor.sparse.as_sparse_variable(matrix) * x[0], x)
    expected = matrix.T @ np.full(5, point[0]) + (matrix @ point).sum() * np.eye(9)[0]
    np.testing.assert_allclose(ValueGradFunction(product.sum(), [x], [(9,)])(point)[1], expected, rtol=1e-7)


def test_a_scalar_loop():
    state, factor = ps.float64(), ps.float64()
    loop = pt.elemwise.Elemwise(ScalarLoop(init=[state], constant=[factor], update=[state * factor + 1]))
    x, point = pt.dvector("x"), normal(5)
    value, gradient = ValueGradFunction(loop(2, x, x).sum(), [x], [(5,)])(point)
    assert value == pytest.approx((point**3 + point + 1).sum())
    np.testing.assert_allclose(gradient, 3 * point**2 + 1, rtol=1e-8)


def test_one_compilation_follows_a_mask_wherever_it_goes():
    x = pt.dvector("x")
    density = ValueGradFunction(pt.log(x[x > 0]).sum(), [x], [(4,)])
    for point in np.array([[1.0, -2, 3, 4], [-1, -1, -1, -1], [-1, 2, -1, -1]]):
        value, gradient = density(point)
        assert value == pytest.approx(np.log(point[point > 0]).sum())
        np.testing.assert_allclose(gradient, np.where(point > 0, 1 / point, 0))


def test_only_that_node_leaves_native_code():
    text = assert_compiles(EXPRESSIONS["a user's Op"], normal(50)).explain()
    loops = " ".join(line for line in text.splitlines() if "loop over" in line)
    assert "exp" in loops and "sin" in loops
    assert text.count("fallback to Python") == 2 and "the gradient of Cubes" in text


def test_outputs_that_native_code_cannot_hold():
    def build(x):
        return [x[x > 0], x + 1, pt.unique(pt.round(x)), pt.exp(1j * x), x.nonzero()[0]]

    compiled = assert_same_values(build, normal(9))
    assert [len(result) for result in compiled(-np.ones(9))] == [0, 9, 1, 9, 9]
    assert len(compiled._versions) == 1


def test_draws_must_agree_on_a_shape():
    x = pt.dvector("x")
    positives = batched_function([x], [x[x > 0]])
    np.testing.assert_array_equal(positives([[1.0, -1], [-2, 2]])[0], [[1], [2]])
    with pytest.raises(ValueError, match="differs from draw to draw"):
        positives([[1.0, 1], [-2, 2]])


def test_shapes_are_inferred_as_far_as_they_are_known():
    x, a = pt.dvector("x"), pt.dmatrix("a")
    outputs = [Cubes()(x), a[x > 0], BlackBox(lambda x: x[x > 0])(x), newton(x), 1j * a, a[x > 0].sum(0)]
    assert infer_shapes(outputs, {x: (6,), a: (6, 3)}) == [(5,), (None, 3), (None,), (6,), (6, 3), (3,)]


def test_the_shape_of_an_op_with_a_narrow_domain():
    def on_the_simplex(x):
        assert np.isclose(x.sum(), 1) and (np.diff(x) > 0).all()
        return x[1:]

    x = pt.dvector("x")
    assert infer_shapes([BlackBox(on_the_simplex)(x)], {x: (4,)}) == [(3,)]


def test_a_shape_that_changes_unannounced_is_an_error_that_says_what_to_do():
    class Announced(BlackBox):
        def infer_shape(self, *args):
            raise ShapeError

    x = pt.dvector("x")
    with pytest.raises(ValueError, match=r"BlackBox .* shape \(1,\) where \(2,\) .* ShapeError"):
        function([x], BlackBox(lambda x: x[x < 100])(x).sum())([1.0, 200])
    assert function([x], Announced(lambda x: x[x < 100])(x).sum())([1.0, 200]) == 1


def test_one_warning_names_the_op_and_the_line():
    with warnings.catch_warnings(record=True, action="always") as caught:
        with ppl.Model() as model:
            theta = ppl.Normal("theta", shape=4)
            cubes = ppl.Deterministic("cubes", Cubes()(theta))
            ppl.Normal("y", pt.exp(cubes), observed=np.ones(3))
        model.value_and_grad()
        model.value_and_grad(summation="flat")
    [warning] = [each for each in caught if each.category is FallbackWarning]
    assert "Cubes (test_fallback.py:" in str(warning.message) and "Cubes()(theta)" in str(warning.message)
    assert warning.filename == __file__


def test_the_line_is_not_one_inside_the_op():
    class Copy(BlackBox):
        def make_node(self, x):
            return Apply(self, [x], [x.type()])

    x = pt.dvector("x")
    with pytest.warns(FallbackWarning, match=r"Copy \(test_fallback.py:\d+: function"):
        function([x], Copy(np.copy)(x))(np.ones(2))


def test_an_exception_while_sampling_reaches_the_caller():
    def solver(x):
        if x[0] > 4:
            raise SolverError
        return x

    with ppl.Model(), pytest.raises(SolverError):
        ppl.Normal("y", BlackBox(solver)(ppl.Normal("theta", 0, 10, shape=1)), observed=[9.0])
        ppl.sample(20, tune=50, chains=2, progressbar=False, random_seed=1)


def test_work_on_data_alone_is_done_once_and_in_silence():
    calls, x = [], pt.dvector("x")
    data = BlackBox(lambda x: calls.append(1) or 2 * x)(pt.dvector().type.filter_variable(np.arange(3.0)))
    with warnings.catch_warnings(action="error"):
        compiled = function([x], x + data)
        compiled(np.ones(3))
        before = len(calls)
        np.testing.assert_array_equal(compiled(np.ones(3)), [1, 3, 5])
    assert len(calls) == before and not fallbacks(compiled)


def test_an_op_without_a_gradient_gets_finite_differences_and_says_so():
    x, point = pt.dvector("x"), normal(6)
    with pytest.warns(FallbackWarning, match="BlackBox .* no gradient") as caught:
        cost = (x * BlackBox(np.sin)(x)).sum()
        density = ValueGradFunction(cost, [x], [(6,)])
        function([x], cost)(point)
    assert len(caught) == 1
    np.testing.assert_allclose(density(point)[1], np.sin(point) + point * np.cos(point), rtol=1e-8)


@pytest.mark.parametrize("kind", [SolverError, ValueError, KeyboardInterrupt])
def test_an_exception_arrives_as_itself_and_the_function_lives_on(kind):
    error = kind("the solver gave up")

    def solver(x):
        if x[0] > 50:
            raise error
        return x

    x = pt.dvector("x")
    cost = BlackBox(solver)(x).sum()
    for compiled in (function([x], [cost]), ValueGradFunction(cost, [x], [(2,)])):
        with pytest.raises(kind) as caught:
            compiled(np.array([99.0, 0]))
        assert caught.value is error and error.args == ("the solver gave up",)
        assert compiled(np.array([1.0, 2]))[0] == 3


def test_ctrl_c_on_the_way_into_an_op_is_not_dropped(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    x = pt.dvector("x")
    density = ValueGradFunction(BlackBox(np.sin)(x).sum(), [x], [(2,)])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ppl_logp.compiler.native.executable._array_at", interrupted)
        density(np.zeros(2))
    assert density(np.ones(2))[0] == pytest.approx(2 * np.sin(1))


def test_an_op_that_always_fails_raises_its_own_exception():
    def solver(x):
        raise SolverError

    x = pt.dvector("x")
    with pytest.raises(SolverError):
        ValueGradFunction((BlackBox(solver)(x) - np.ones(2)).sum(), [x], [(2,)])(np.ones(2))


def test_an_unselected_entry_adds_nothing_to_the_gradient():
    x = pt.dvector("x")
    gradient = ValueGradFunction(pt.switch(x > 0, root(x), x).sum(), [x], [(2,)])(np.array([4.0, -4]))[1]
    np.testing.assert_array_equal(gradient, [0.25, 1])


def test_threads_take_turns_in_an_op_that_keeps_state():
    buffer = np.empty(2)

    def solver(x):
        buffer[:] = x
        time.sleep(1e-4)
        return buffer

    x = pt.dvector("x")
    compiled = function([x], BlackBox(solver)(x).sum())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: compiled([k, k]), range(40))) == list(range(0, 80, 2))
