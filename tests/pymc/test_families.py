"""The value and the gradient are PyMC's, for every family in each parameterisation."""

import inspect

import pytest

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from tests.pymc import families  # noqa: E402
from tests.pymc.compare import assert_same_density, routes  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:grad method was asked")


def batches(*names, size=8):
    """PyMC's time grows faster than the size of a model."""
    tables = {name: getattr(families, name) for name in names}
    return [
        pytest.param(rows[start : start + size], id=f"{name}-{start}")
        for name, rows in tables.items()
        for start in range(0, len(rows), size)
    ]


@pytest.mark.parametrize("rows", batches("CONTINUOUS", "JOINT", "COMPOSED"))
def test_our_families_free_and_observed(rows):
    model = families.declare(rows)
    assert routes(model) == set()
    assert_same_density(model)


@pytest.mark.parametrize("rows", batches("DISCRETE", "WITH_ATOMS"))
def test_our_families_observed(rows):
    model = families.declare(rows, free=False)
    assert routes(model) == set()
    assert_same_density(model)


@pytest.mark.filterwarnings("ignore:SplineWrapper")
@pytest.mark.parametrize("table", ["THEIRS", "SPLINES"])
def test_the_others_keep_pymcs_graph(table):
    if table == "SPLINES" and pm.__version__ == "6.0.0":
        pytest.skip("this PyMC's own Interpolated raises a TypeError under a recent SciPy")
    model = families.declare(getattr(families, table))
    assert routes(model) == {x.name for x in model.basic_RVs if not x.name.startswith("parameter")}
    assert_same_density(model)


def test_the_tables_have_every_family():
    tables = ("CONTINUOUS", "DISCRETE", "JOINT", "COMPOSED", "WITH_ATOMS", "THEIRS", "SPLINES")
    listed = {row[0] for name in tables for row in getattr(families, name)}
    exported = {x for x in pm.distributions.__all__ if inspect.isclass(getattr(pm, x))}
    abstract = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
    aliases = {"DensityDist", "Lognormal"}
    # The first two are in test_features.py. The third has no density, and the last needs another package.
    assert exported - listed - abstract - aliases == {"CustomDist", "DiracDelta", "Simulator", "PolyaGamma"}
