"""Every check on every univariate family."""

import pytest

from ppl_logp import distributions
from tests.distributions import table_bounded, table_discrete, table_positive, table_real
from tests.distributions.checks import CHECKS

ROWS = table_real.ROWS + table_positive.ROWS + table_bounded.ROWS + table_discrete.ROWS


# A fallback to PyTensor warns, and so does an overflow while building a graph.
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__.removeprefix("check_"))
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_family(row, check):
    check(row)


def test_every_family_has_a_row():
    exported = [getattr(distributions, name) for name in distributions.__all__]
    modules = {item.__name__: getattr(item, "__module__", "") for item in exported}
    families = {
        name for name, module in modules.items() if ".continuous." in module or ".discrete." in module
    }
    assert families - {row.dist.name for row in ROWS} == {"Flat", "HalfFlat", "DiracDelta"}
