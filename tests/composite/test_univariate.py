"""The checks of tests/distributions, on the univariate families that are built from others."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

from ppl_logp import density
from ppl_logp.compiler import ValueGradFunction
from tests.composite.helpers import draw
from tests.composite.table_univariate import CUSTOM_ROW, MIXED_ROWS, ROWS
from tests.distributions import checks

pytestmark = pytest.mark.filterwarnings("error")

NEED_ONE_MEASURE = (checks.check_total_mass, checks.check_outside_support, checks.check_draws)
PAIRS = [
    *((row, check) for row in ROWS for check in checks.CHECKS),
    *((row, check) for row in MIXED_ROWS for check in checks.CHECKS if check not in NEED_ONE_MEASURE),
    *((CUSTOM_ROW, check) for check in checks.CHECKS if check is not checks.check_invalid_parameters),
]


@pytest.mark.parametrize(("row", "check"), PAIRS, ids=lambda x: getattr(x, "__name__", str(x)))
def test_family(row, check):
    check(row)


@pytest.mark.parametrize("row", MIXED_ROWS, ids=str)
def test_masses_and_density_add_up_to_one(row):
    lower, upper = checks.bounds_of(row.dist)
    masses = np.exp(density.logp(row.dist, row.ordinary.edges).eval())

    def pdf(x):
        return np.exp(density.logp(row.dist, x).eval()) * (lower < x) * (x < upper)

    assert masses.sum() + integrate.tanhsinh(pdf, lower, upper, minlevel=6).integral == pytest.approx(
        1, abs=1e-9
    )
    assert np.all(density.logp(row.dist, [lower - 1e-9, upper + 1e-9]).eval() == -np.inf)


@pytest.mark.parametrize("row", MIXED_ROWS, ids=str)
def test_draws_fall_on_the_masses_and_between_them(row):
    draws = draw(row.dist, 4000)
    jumps = np.isin(draws, row.ordinary.edges) * np.exp(density.logp(row.dist, draws).eval())
    uniform = np.exp(density.logcdf(row.dist, draws).eval()) - np.random.default_rng(0).random(4000) * jumps
    assert stats.kstest(uniform, "uniform").pvalue > checks.FALSE_ALARM


@pytest.mark.parametrize("row", MIXED_ROWS, ids=str)
def test_gradients_at_the_masses(row):
    names = [name for name in row.differentiable if name != "x"]
    variables = {name: pt.dscalar(name) for name in names}
    for case in row.cases:
        total = checks.expression(row, "logp", {"x": case.edges, **case.parameters, **variables}).sum()
        compiled = ValueGradFunction(total, list(variables.values()), [()] * len(names))
        _, got = compiled(np.array([case.parameters[name] for name in names], float))
        want = [
            sum(row.exact_slope("logp", {"x": x, **case.parameters}, n) for x in case.edges) for n in names
        ]
        np.testing.assert_allclose(got, want, rtol=checks.GRADIENT_TOLERANCE)


@pytest.mark.parametrize("row", [row for row in ROWS if row.name.startswith(("Trunc", "Hurdle"))], ids=str)
def test_draws_from_far_tails(row):
    rng = np.random.default_rng(3)
    for case in row.cases[1:]:
        dist = row.build(**case.parameters)
        draws = draw(dist, 500)
        uniform = np.exp(density.logcdf(dist, draws).eval())
        if dist.is_discrete:
            uniform -= rng.random(500) * np.exp(density.logp(dist, draws).eval())
        assert stats.kstest(uniform, "uniform").pvalue > checks.FALSE_ALARM, case.parameters
