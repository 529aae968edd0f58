"""Starts inside a support that moves with a variable."""

import numpy as np
import pytest

import ppl_logp as ppl
from ppl_logp.inference.starts import find_starts
from tests.model.helpers import fit

SPREAD = np.linspace(0.1, 1, 12)


MOVING_SUPPORTS = {
    "an upper bound": lambda: ppl.Uniform("y", 0, ppl.HalfNormal("t", 10), observed=3e6 * SPREAD),
    "a bound with no transform": lambda: ppl.Uniform("y", 0, ppl.Normal("t", 0, 1e6), observed=5e5 * SPREAD),
    "a bounded bound": lambda: ppl.Uniform("y", 0, ppl.Uniform("t", 0, 1000), observed=999.9 * SPREAD),
    "both bounds": lambda: ppl.Uniform("y", ppl.Normal("a"), ppl.Normal("b"), observed=900 * SPREAD - 400),
    "a narrow window": lambda: ppl.Uniform("y", (c := ppl.Flat("c")) - 1, c + 1, observed=7777 + SPREAD),
    "a tiny lower bound": lambda: ppl.Pareto("y", 2, ppl.Exponential("m", 1), observed=1e-9 * SPREAD),
    "a bound for each group": lambda: ppl.Uniform(
        "y", 0, ppl.LogNormal("t", shape=12), observed=10 ** (6 * SPREAD)
    ),
    "bounds that must part": lambda: ppl.Uniform(
        "y", *ppl.Normal("ends", 0, 50, shape=2), observed=300 * SPREAD - 100
    ),
    "a shifted time": lambda: ppl.Potential(
        "y", ppl.logp(ppl.Gamma.dist(2, 1), SPREAD - 80 - ppl.Normal("s"))
    ),
}


@pytest.mark.parametrize("name", MOVING_SUPPORTS)
def test_a_start_is_found_where_the_support_depends_on_a_variable(name):
    with ppl.Model() as model:
        MOVING_SUPPORTS[name]()
    starts = find_starts(model.to_problem(), [0, 1])
    assert all(np.isfinite(model.value_and_grad(backend="pytensor")(q)[0]) for q in starts)
    assert not np.array_equal(*starts)


def test_a_given_start_is_not_moved_into_the_support():
    with ppl.Model() as model:
        MOVING_SUPPORTS["an upper bound"]()
    with pytest.raises(ValueError, match="Uniform 'y' has a logp of -inf"):
        fit(model, initvals={"t": 5.0})


def test_a_factor_that_is_finite_only_near_the_data_gets_a_start_there():
    """No move of one variable finds it. A copula's normal scores overflow likewise."""
    with ppl.Model() as model:
        centre, scale = ppl.Flat("centre"), ppl.HalfFlat("scale")
        ppl.Normal("y", centre, scale, observed=[3.0, 43.0])
        ppl.Potential("near", ppl.math.log(4 - (centre - 23) ** 2 - (scale - 28) ** 2))
    [[centre, log_scale]] = find_starts(model.to_problem(), [0])
    assert np.hypot(centre - 23, np.exp(log_scale) - 28) < 2
