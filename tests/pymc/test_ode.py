"""The Op of `pymc.ode` gets our solver. PyMC's own is the judge."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

pm = pytest.importorskip("pymc")

import ppl_logp as ppl  # noqa: E402
from ppl_logp.from_pymc import PyMCFrontEnd  # noqa: E402
from tests.ode.judge import predator_prey  # noqa: E402
from tests.pymc.compare import MODE, assert_same_density  # noqa: E402

TIMES = np.array([0.5, 1.0, 2.0])


def equation(func, **sizes):
    with pytensor.config.change_flags(mode=MODE):
        return pm.ode.DifferentialEquation(func, TIMES, **sizes)


def test_the_density_is_pymcs_and_needs_no_python():
    system = equation(predator_prey, n_states=2, n_theta=4, t0=0.2)
    with pm.Model() as model:
        first, theta = pm.LogNormal("first", shape=2), pm.HalfNormal("theta", shape=4)
        again = system(system(first, theta)[-1], theta)
        pm.Normal("y", pm.Deterministic("again", again), observed=np.ones((3, 2)))
    assert_same_density(model, rtol=1e-5)
    text = PyMCFrontEnd(model).problem().density.value_and_grad().explain()
    assert text.count("call: differential equation") == 2 and "fallback" not in text


def test_sensitivities_that_a_model_reads():
    with pm.Model() as model:
        system = equation(lambda y, t, p: -p[0] * y[0], n_states=1, n_theta=1)
        pm.Potential("p", system([2.0], [pm.Flat("rate")], return_sens=True)[1][..., 1].sum())
    value, slope = PyMCFrontEnd(model).problem().density.value_and_grad()(np.array([0.7]))
    terms = 2 * TIMES * np.exp(-0.7 * TIMES)
    np.testing.assert_allclose([value, *slope], [-terms.sum(), terms @ TIMES], 1e-9)


def test_a_right_hand_side_that_we_cannot_compile_keeps_pymcs_solver():
    with pm.Model() as model:
        system = equation(lambda y, t, p: -p[0] * pt.sort(y), n_states=2, n_theta=1)
        pm.Normal("y", system([1.0, 2.0], [pm.HalfNormal("rate")]), observed=np.ones((3, 2)))
    with pytest.warns(ppl.FallbackWarning):
        assert_same_density(model)


def test_our_function_works_in_a_model_of_pymcs_with_either_library():
    with pm.Model() as model:
        rates, first = pm.HalfNormal("rates", np.float32(2), shape=3), pm.HalfNormal("first", np.int8(1))
        states = ppl.ode.solve(
            lambda y, t, p: -p[0] * y**2 * first, [first], pm.Data("times", TIMES), [rates]
        )
        pm.Normal("y", states[..., 0], observed=np.ones((3, 3)))
    assert_same_density(model, rtol=1e-5)
