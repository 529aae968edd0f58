"""The judge and the product's evaluator, each against NumPy, SciPy and finite differences."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op
from pytensor.scan.utils import until
from scipy import special

from ppl_logp.compiler.reference import Reference, reference_gradient
from ppl_logp.graph.evaluation import Evaluator
from ppl_logp.graph.source import user_line

close = np.testing.assert_allclose


@pytest.fixture(params=[Reference, Evaluator])
def runner(request):
    return request.param


@pytest.fixture
def evaluate(runner):
    return lambda outputs, givens=(): runner(list(givens), outputs)(*dict(givens).values())


def finite_difference(cost, x, value):
    f = Reference([x], [cost])
    steps = 1e-6 * np.eye(value.size).reshape(-1, *value.shape)
    return np.reshape([(f(value + h)[0] - f(value - h)[0]) / 2e-6 for h in steps], value.shape)


def test_narrow_types_compute_wide(evaluate):
    small = pt.constant(np.int8(100))
    got = evaluate(
        [pt.log(np.float32(5)), pt.sqrt(np.int8(2)), small * small, pt.stack([small + small]).max()]
    )
    assert [x.item() for x in got] == [np.log(5.0), np.sqrt(2.0), 10_000, 200]
    assert evaluate([pt.exp(pt.constant(np.array([True])))])[0] == np.exp(1.0)


def test_shared_values_are_read_at_each_call(runner):
    data, x = pytensor.shared(np.ones(2)), pt.dscalar()
    f = runner([x], [(data * x).sum()])
    assert f(2.0) == [4.0]
    data.set_value(np.ones(5))
    assert f(2.0) == [10.0]


def test_many_operands_and_deep_graphs(evaluate):
    x = pt.dscalar()
    assert evaluate([pt.add(*[x] * 70)], {x: 2.0}) == [140.0]
    total = x
    for _ in range(1500):
        total = total + x
    assert evaluate([total, *reference_gradient(total, [x, pt.dscalar()])[:1]], {x: 1.0}) == [1501.0, 1501.0]


def test_disconnected_gradient_is_zero(evaluate):
    x, unused = pt.dscalar(), pt.dvector()
    got = evaluate(reference_gradient(x**2, [x, unused]), {x: 3.0, unused: [1.0, 2.0]})
    assert got[0] == 6.0 and got[1].tolist() == [0.0, 0.0]


def test_scan_with_taps_and_its_gradient(evaluate):
    x = pt.dvector()
    states, squares = pytensor.scan(
        lambda u, two_back, one_back: (0.5 * one_back - 0.2 * two_back + pt.sin(u), u * one_back),
        sequences=[x],
        outputs_info=[{"initial": x[:2], "taps": [-2, -1]}, None],
        return_updates=False,
    )
    value = np.linspace(0.1, 2, 6)
    want = list(value[:2])
    for u in value:
        want.append(0.5 * want[-1] - 0.2 * want[-2] + np.sin(u))
    got = evaluate([states, squares], {x: value})
    close(got[0], want[2:])
    close(got[1], value * want[1:-1])
    cost = (states**2).sum() + squares[-2]
    close(evaluate(reference_gradient(cost, [x]), {x: value})[0], finite_difference(cost, x, value), 1e-6)


def test_scan_that_stops_early(evaluate):
    x = pt.dscalar()
    powers = pytensor.scan(
        lambda p: (2 * p, until(2 * p > 10)), outputs_info=[x], n_steps=50, return_updates=False
    )
    assert evaluate([powers], {x: 1.0})[0].tolist() == [2, 4, 8, 16]


@pytest.mark.parametrize("batch", [0, 1, 3])
def test_batched_linear_algebra(evaluate, batch):
    a = pt.dtensor3()
    root = np.random.default_rng(0).normal(size=(batch, 3, 3))
    value = root @ root.mT + np.eye(3)
    got = evaluate([pt.linalg.cholesky(a), a @ a, pt.linalg.det(a)], {a: value})
    for each, want in zip(got, [np.linalg.cholesky(value), value @ value, np.linalg.det(value)], strict=True):
        assert each.shape == want.shape
        close(each, want)


def test_inner_graphs_and_branches(evaluate):
    x, inner = pt.dvector(), pt.dvector()
    value = np.array([0.5, -1.0, 2.0])
    branch = pytensor.ifelse(x[0] > 0, x, -x)
    got = evaluate([pt.special.softmax(x), OpFromGraph([inner], [inner**3])(x), branch], {x: value})
    close(got, [special.softmax(value), value**3, value])


def test_shape_gradient_of_the_incomplete_gamma(evaluate):
    a, value = pt.dvector(), np.array([0.7, 4.0])
    cost = pt.gammainc(a, 2.0).sum()
    close(evaluate(reference_gradient(cost, [a]), {a: value})[0], finite_difference(cost, a, value), 1e-6)


def test_a_users_op_gets_the_type_that_it_declares(evaluate):
    class ItemSize(Op):
        itypes, otypes = [pt.fvector], [pt.lscalar]

        def perform(self, node, inputs, storage):
            storage[0][0] = np.asarray(inputs[0].itemsize)

    x = pt.fvector()
    assert evaluate([ItemSize()(x)], {x: [1.0]}) == [4]


def test_results_do_not_alias_constants(evaluate):
    constant = pt.constant(np.zeros(3))
    evaluate([constant[:2]])[0][:] = 1
    assert not constant.data.any()


def test_bad_inputs_are_named(evaluate):
    x, y, k = pt.dvector("x"), pt.dvector("y"), pt.lscalar("k")
    with pytest.raises(ValueError, match="input x"):
        evaluate([x + 1])
    with pytest.raises(ValueError, match="input x has shape"):
        evaluate([x + 1], {x: 1.0})
    with pytest.raises(TypeError, match="input k"):
        Evaluator([k], [k + 1])(1.5)
    with pytest.raises(ValueError, match="x has shape|broadcasting not allowed"):
        evaluate([x + y], {x: [1.0], y: [1.0, 2.0]})


def test_errors_point_at_the_users_line(evaluate):
    x = pt.dvector()
    picked = x[7]
    assert user_line(picked).startswith("test_reference.py:") and user_line(picked).endswith("picked = x[7]")
    with pytest.raises(IndexError, match=r"picked = x\[7\]"):
        evaluate([picked], {x: np.zeros(2)})


def test_a_scan_of_no_steps_and_one_with_a_narrow_state(evaluate):
    x = pt.dvector()
    sums = pytensor.scan(lambda u, s: s + u, [x], [np.float64(0)], return_updates=False)
    assert evaluate([sums], {x: []})[0].shape == (0,)
    doubled = pytensor.scan(lambda k: k + k, outputs_info=[np.int8(50)], n_steps=3, return_updates=False)
    assert evaluate([doubled])[0].tolist() == [100, 200, 400]


def test_the_judge_compiles_nothing(monkeypatch):
    def refuse(*args, **options):
        raise AssertionError("compiled")

    monkeypatch.setattr("pytensor.link.c.cmodule.GCC_compiler.compile_str", refuse)
    monkeypatch.setattr("pytensor.link.numba.linker.NumbaLinker.accept", refuse)
    x = pt.dmatrix()
    states = pytensor.scan(lambda u, s: pt.special.softmax(u * s, 0), [x], [x[0]], return_updates=False)
    cost = pt.linalg.det(pt.stack([states, x])).sum()
    value = np.array([[0.3, 1.0], [2.0, -1.0]])
    close(Reference([x], reference_gradient(cost, [x]))(value)[0], finite_difference(cost, x, value), 1e-6)
