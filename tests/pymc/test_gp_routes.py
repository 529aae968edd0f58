"""PyMC's own Gaussian processes take the routes that their graphs allow, and keep PyMC's density."""

import re

import numpy as np
import pytest

pm = pytest.importorskip("pymc", reason="PyMC is an optional extra")

from ppl_logp.from_pymc import PyMCFrontEnd  # noqa: E402
from tests.covariance.compare import response, routes_of  # noqa: E402
from tests.pymc.compare import assert_same_density  # noqa: E402

cov = pm.gp.cov
LINE = np.random.default_rng(0).permutation(np.linspace(0, 9, 72))[:, None]
AXES = [np.linspace(0, 2, 8)[:, None], np.linspace(0, 3, 9)[:, None]]
GRID, Y = pm.math.cartesian(*AXES), response(72)


def marginal(kernel, x, y=Y):
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, pm.HalfNormal("sigma"))


def latent(kernel, **options):
    f = pm.gp.Latent(cov_func=kernel).prior("f", np.sort(LINE, 0), jitter=1e-3, **options)
    pm.Normal("y", f, observed=Y)


def kronecker(a, b):
    process = pm.gp.MarginalKron(cov_funcs=[b * cov.ExpQuad(1, 50 * a), cov.Matern32(1, b)])
    process.marginal_likelihood("y", AXES, Y, pm.HalfNormal("sigma"))


MODELS = {
    "sum": (
        "Kalman",
        lambda a, b: marginal(cov.Matern52(1, a) + b * cov.Matern32(1, b) + cov.Constant(b), LINE),
    ),
    "product": ("Kalman", lambda a, b: marginal(cov.Matern32(1, a) * cov.Matern32(1, ls_inv=b), LINE)),
    "rough": ("Kalman", lambda a, b: marginal(cov.Matern12(1, a) + cov.Exponential(1, b), LINE.round())),
    "one column": ("Kalman", lambda a, b: marginal(cov.Matern32(2, a, active_dims=[1]), pm.Data("X", GRID))),
    "fixed": (
        "Kalman",
        lambda a, b: marginal(b * cov.Matern52(1, 1.3), np.resize(LINE, (1100, 1)), response(1100)),
    ),
    "gaps": ("Kalman", lambda a, b: marginal(b * cov.Matern32(1, a), LINE, np.where(Y > 1, np.nan, Y))),
    "latent": ("Kalman", lambda a, b: latent(b * cov.Matern52(1, a))),
    "centred": ("Kalman", lambda a, b: latent(b * cov.Matern32(1, a), reparameterize=False)),
    "grid": ("Kronecker", lambda a, b: marginal(b * cov.ExpQuad(2, [a, b]), GRID)),
    "MarginalKron": ("Kronecker", kronecker),
    "plane": ("dense.*triangle", lambda a, b: marginal(cov.Matern52(2, [a, b]), response(72, 2))),
}


@pytest.mark.filterwarnings("ignore:Data in y contains missing values")
@pytest.mark.parametrize("name", MODELS)
def test_route_and_density(name):
    route, build = MODELS[name]
    with pm.Model() as model:
        build(pm.LogNormal("a"), pm.LogNormal("b"))
    assert re.match(route, *routes_of(PyMCFrontEnd(model).problem().density.value_and_grad()))
    assert_same_density(model, points=1, gradient=name != "MarginalKron")
