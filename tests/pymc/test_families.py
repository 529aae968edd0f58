"""The value and the gradient are PyMC's, for every family in each parameterisation."""

import inspect
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import ppl_logp as ppl

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from ppl_logp.from_pymc import PyMCFrontEnd  # noqa: E402
from tests.pymc import families  # noqa: E402
from tests.pymc.compare import MODE, assert_same_density, routes  # noqa: E402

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
@pytest.mark.skipif(pm.__version__ == "6.0.0", reason="its Interpolated fails under a recent SciPy")
def test_a_table_of_densities():
    model = families.declare(families.SPLINES)
    assert routes(model) == set()
    assert_same_density(model)


def test_a_free_point_mass_follows_its_parent():
    with pm.Model() as model:
        pm.Normal("y", pm.DiracDelta("twice", 2 * pm.Normal("mu")), observed=[1, 2, 3])
    draws = ppl.sample(500, model=model, random_seed=1, progressbar=False).posterior
    np.testing.assert_array_equal(draws["twice"], 2 * draws["mu"])
    assert abs(draws["mu"].mean() - 12 / 13) < 5 / np.sqrt(13 * 500)


def test_a_walk_from_a_point():
    with pm.Model() as model:
        pm.GaussianRandomWalk("x", init_dist=pm.DiracDelta.dist(1.0), steps=2)
    x = ppl.sample(500, model=model, random_seed=1, progressbar=False).posterior["x"].values
    assert (x[..., 0] == 1).all() and abs(x[..., 2].var() - 2) < 5 * 2 * np.sqrt(2 / 500)


def test_polya_gamma_has_a_gradient_here():
    with pm.Model() as model:
        pm.PolyaGamma("x", pm.HalfNormal("h"), pm.Normal("z"), shape=2)
    assert routes(model) == set()
    assert np.isfinite(PyMCFrontEnd(model).problem().density.value_and_grad()(np.full(4, -0.5))[1]).all()
    pytest.importorskip("polyagamma", reason="PyMC's own density needs the package polyagamma")
    assert_same_density(model, gradient=False)


WITH_QUANTILES = {
    name: given
    for name, given, _ in families.CONTINUOUS + families.DISCRETE
    if hasattr(getattr(pm, name), "icdf")
}


@pytest.mark.parametrize(("family", "given"), WITH_QUANTILES.items(), ids=WITH_QUANTILES)
def test_quantiles_wherever_pymc_has_them(family, given):
    fixed = {"positive": 1.7, "real": 0.4, "unit": 0.3}
    numbers = SimpleNamespace(**{kind: partial(float, x) for kind, x in fixed.items()})
    arguments = {
        k: fixed[x] if isinstance(x, str) else x(numbers) if callable(x) else x for k, x in given.items()
    }
    q = np.array([0.001, 0.2, 0.51, 0.93])
    want = pm.icdf(getattr(pm, family).dist(**arguments), q).eval(mode=MODE)
    np.testing.assert_allclose(ppl.icdf(getattr(ppl, family).dist(**arguments), q).eval(), want, 1e-6)


def test_the_others_keep_pymcs_graph():
    model = families.declare(families.THEIRS)
    assert routes(model) == {x.name for x in model.basic_RVs if not x.name.startswith("parameter")}
    assert_same_density(model)


def test_the_tables_have_every_family():
    tables = ("CONTINUOUS", "DISCRETE", "JOINT", "COMPOSED", "WITH_ATOMS", "THEIRS", "SPLINES")
    listed = {row[0] for name in tables for row in getattr(families, name)}
    exported = {x for x in pm.distributions.__all__ if inspect.isclass(getattr(pm, x))}
    abstract = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
    aliases = {"DensityDist", "Lognormal"}
    # The first is in test_features.py. The second has no density, and the last has its own test.
    assert exported - listed - abstract - aliases == {"CustomDist", "Simulator", "PolyaGamma"}
