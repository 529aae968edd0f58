"""An exactly zero factor cancels an infinite or NaN one, in scalars, in long loops and in scans."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import CompileError, ValueGradFunction

# Each row: a function, the point, and the mathematical limit of its derivative there.
CASES = {
    "unselected NaN branch": (lambda x: pt.switch(x > 0, pt.sqrt(x), 2 * x), -1.0, 2.0),
    "unselected infinite branch": (lambda x: pt.switch(x > 0, pt.log(x), x), 0.0, 1.0),
    "unselected overflow": (lambda x: pt.switch(x > 700, x, pt.sqrt(1 + pt.exp(x))), 1000.0, 1.0),
    "power of a zero product": (lambda x: (x * pt.zeros_like(x)) ** 0.6 + x, 3.0, 1.0),
    "saturation after overflow": (lambda x: pt.tanh(pt.exp(x)) + x, 1000.0, 1.0),
    "underflow after overflow": (lambda x: pt.exp(-pt.exp(x)) + x, 1000.0, 1.0),
    "component of no weight": (lambda x: pt.logaddexp(-(pt.exp(x) ** 2), x), 800.0, 1.0),
    "root of a square": (lambda x: pt.sqrt(pt.square(x - 1) * pt.square(x - 1)) + x, 1.0, 1.0),
}


@pytest.mark.parametrize("length", [1, 5, 200])
@pytest.mark.parametrize("name", CASES)
def test_limits(name, length):
    build, point, slope = CASES[name]
    x = pt.dvector("x")
    f = ValueGradFunction(build(x).sum(), [x], [(length,)])
    ordinary = np.full(length, 1.5)
    before = f(ordinary)
    for _ in range(2):
        value, gradient = f(np.full(length, point))
        assert np.isfinite(value)
        np.testing.assert_allclose(gradient, slope, 1e-14)
    np.testing.assert_array_equal(f(ordinary)[1], before[1])


@pytest.mark.parametrize("name", CASES)
def test_limits_inside_a_scan(name):
    build, point, slope = CASES[name]
    x = pt.dscalar("x")
    _, values = pytensor.scan(
        lambda h: (h + 0.0, build(h)), outputs_info=[x, None], n_steps=4, return_updates=False
    )
    assert ValueGradFunction(values.sum(), [x], [()])([point])[1] == pytest.approx(4 * slope, 1e-14)


def test_a_true_infinite_slope_stays_infinite():
    x = pt.dvector("x")
    np.testing.assert_array_equal(
        ValueGradFunction(pt.sqrt(x).sum(), [x], [(100,)])(np.zeros(100))[1], np.inf
    )


def test_a_function_with_no_derivative_is_named():
    order = pt.dscalar("order")
    with pytest.raises(CompileError, match="jv has no derivative.*'order'"):
        ValueGradFunction(pt.jv(order, 2.0), [order], [()])
