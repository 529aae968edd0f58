"""The derivative rules against differences of exact values, and the work that they share."""

import mpmath as mp
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.tensor.elemwise import Elemwise

from ppl_logp.assembler.builder import literal
from ppl_logp.assembler.cpu import select_cpu
from ppl_logp.compiler import ValueGradFunction
from ppl_logp.compiler.emitters.functions import function_emitter
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.node import FLOAT
from ppl_logp.ops import special
from ppl_logp.ops.special.arrays import on_arrays
from ppl_logp.ops.special.coefficients import COTH, EXPM1
from ppl_logp.ops.special.table import ROWS
from tests.special.cases import CASES
from tests.special.exact import slope
from tests.special.harness import loop_module

PARTIALS = {name: row.partials for name, row in ROWS.items() if row.partials}
EXACT = {case.name: case.exact for case in CASES}
POINTS = {1: [(0.3,), (0.8,)], 2: [(2.5, 0.3), (0.6, 0.8)], 3: [(2.5, 4.0, 0.3), (0.6, 1.0, 0.8)]}
POINTS_OF = {
    "arccosh": [(1.3,), (40.0,)],
    "log1mexp": [(-0.1,), (-30.0,)],
    "ndtri_exp": [(-0.1,), (-30.0,)],
    "polygamma": [(2.0, 0.7)],
    "hyp2f1": [(0.5, 1.5, 3.0, 0.4), (-2.0, 1.5, 3.0, -0.7)],
}
OUR_OPS = [name for name in special.__all__ if name != "SpecialOp"]


def points_of(name):
    return POINTS_OF.get(name) or POINTS[FUNCTIONS[name].arity]


def exact_value(name, point):
    with mp.workdps(30):
        return float(EXACT[name](*map(mp.mpf, point)))


def exact_slope(name, position, point):
    with mp.workdps(30):
        return float(slope(EXACT[name], position)(*map(mp.mpf, point)))


@pytest.mark.parametrize("name", PARTIALS)
def test_rule_matches_the_exact_slope(name):
    for point in points_of(name):
        arguments = list(map(np.float64, point))
        partials = PARTIALS[name](on_arrays, on_arrays.apply(name, *arguments), *arguments)
        assert len(partials) == len(point)
        for position, partial in enumerate(partials):
            if partial is None:
                assert position == 0 and name in ("polygamma", "jv", "ive", "kve")
            else:
                assert partial == pytest.approx(exact_slope(name, position, point), rel=1e-12, abs=0)


@pytest.mark.parametrize("name", OUR_OPS)
def test_op_has_the_exact_value_and_gradient_in_pytensor(name):
    points = points_of(name)
    inputs = [pt.dvector() for _ in points[0]]
    output = getattr(special, name)(*inputs)
    run = pytensor.function(inputs, [output, *pytensor.grad(output.sum(), inputs)], mode=Mode("py", None))
    values, *gradients = run(*np.transpose(points))
    np.testing.assert_allclose(values, [exact_value(name, p) for p in points], rtol=1e-12)
    for position, gradient in enumerate(gradients):
        np.testing.assert_allclose(gradient, [exact_slope(name, position, p) for p in points], rtol=1e-12)


def tensor_op(name):
    """Our Op of this name, or PyTensor's, if this version has it."""
    if name in OUR_OPS:
        return getattr(special, name)
    ops = (op for op in vars(pytensor.tensor.math).values() if isinstance(op, Elemwise))
    return next((op for op in ops if type(op.scalar_op).__name__ == FUNCTIONS[name].scalar_op), None)


@pytest.mark.parametrize("name", [name for name in PARTIALS if name != "polygamma" and tensor_op(name)])
def test_compiled_loop_has_the_exact_value_and_gradient(name):
    points, copies = points_of(name), 11
    inputs = [pt.dvector() for _ in points[0]]
    columns = np.tile(np.transpose(points), copies)
    has_order = name in ("jv", "ive", "kve")
    output = tensor_op(name)(*([columns[0], inputs[1]] if has_order else inputs))
    value, gradient = ValueGradFunction(output.sum(), inputs, [x.shape for x in columns])(columns.ravel())
    assert value == pytest.approx(copies * sum(exact_value(name, p) for p in points), rel=1e-12)
    for position in range(has_order, len(inputs)):
        expected = np.tile([exact_slope(name, position, p) for p in points], copies)
        np.testing.assert_allclose(gradient.reshape(columns.shape)[position], expected, rtol=1e-12)


def test_op_takes_integers_and_refuses_complex_numbers():
    counts = pt.bvector()
    result = special.log_rising(counts, counts)
    values = pytensor.function([counts], result, mode=Mode("py", None))(np.array([100], np.int8))
    assert result.dtype == "float64"
    np.testing.assert_allclose(values, np.log(np.arange(100, 200)).sum(), rtol=1e-14)
    with pytest.raises(TypeError, match="log_ndtr takes real arguments"):
        special.log_ndtr(pt.zvector())


def call(name, *arguments):
    return function_emitter(name)(*arguments)


@pytest.mark.parametrize(
    ("body", "divisions", "mark"),
    [
        (
            lambda x: call("softplus", x) + call("softplus", -x) + call("sigmoid", x) + call("sigmoid", -x),
            3,
            COTH[0][-1],
        ),
        (lambda x: call("expm1", x) + call("exp", x) + call("log1mexp", x), 1, EXPM1[-1]),
        (lambda x: call("log_ndtr", x) + call("log_ndtr_dx", x), 4, EXPM1[-1]),
    ],
    ids=["logistic", "log1mexp", "log_ndtr"],
)
def test_a_function_and_its_derivative_share_one_exponential(body, divisions, mark):
    code = str(loop_module({"both": body}, 1, select_cpu(), 4))
    assert code.count(literal(mark, FLOAT)) == 1
    assert code.count(" fdiv ") <= divisions
