"""Each of PyMC's public names works, or stands in the table; and the helpers give PyMC's results."""

import importlib
import inspect
import sys

import numpy as np
import pytest
import xarray as xr

import ppl_logp as ppl
from ppl_logp import aliases, migration

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from tests.pymc.compare import MODE  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
MODULES = """math data distributions distributions.transforms exceptions gp gp.cov gp.mean gp.util logprob
model model.transform model.transform.conditioning pytensorf sampling sampling.deterministic stats
stats.log_density plots step_methods step_methods.hmc step_methods.metropolis tuning"""


def home(item):
    return item.__name__ if inspect.ismodule(item) else getattr(item, "__module__", None) or ""


def public(module):
    """Its `__all__`, or else what it defines and, if it is a package, what it re-exports."""
    homes = ("pymc", "arviz") if hasattr(module, "__path__") else module.__name__
    items = {name: x for name, x in inspect.getmembers(module) if module is pm or not inspect.ismodule(x)}
    declared = getattr(module, "__all__", None)
    found = [name for name, x in items.items() if not name.startswith("_") and home(x).startswith(homes)]
    return found if module is pm or declared is None else declared


def unexplained(owner, names):
    advice, found = tuple(f"{row.reason} {row.instead}" for row in migration.TABLE), []
    for name in names:
        try:
            getattr(owner, name)
        except AttributeError as error:
            found += [] if str(error).endswith(advice) else [name]
    return found


def test_the_top_level():
    moved = getattr(sys.modules.get("pymc._deprecations"), "_RELOCATED", {})  # They work, with a warning.
    names = {*public(pm), *moved} - set(public(pm.stats)) - set(public(pm.plots))
    assert len(names) > 150 and unexplained(ppl, sorted(names)) == []


@pytest.mark.parametrize("path", MODULES.split())
def test_a_module(path):
    theirs, ours = (importlib.import_module(f"{package}.{path}") for package in ("pymc", "ppl_logp"))
    assert public(theirs) or (path, pm.__version__) == ("model.transform", "6.0.0")
    assert unexplained(ours, public(theirs)) == []


def test_the_members_of_a_model():
    assert unexplained(ppl.Model(), [name for name in dir(pm.Model()) if not name.startswith("_")]) == []


def test_the_module_paths_are_pymc_s():
    assert [
        path
        for path in [*aliases.PATHS, *aliases.LACKING, *aliases.SAME]
        if not importlib.util.find_spec(f"pymc.{path}")
    ] == []


def keywords(function):
    return [
        k
        for k, x in inspect.signature(function).parameters.items()
        if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)
    ]


def test_every_family_takes_pymc_s_parameters_in_their_order():
    wrong = {}
    for name in set(pm.distributions.__all__) & set(ppl.__all__) - {"Distribution", "Continuous", "Discrete"}:
        if hasattr(theirs := getattr(pm, name), "dist") and name not in ("CustomDist", "DensityDist"):
            wanted = [x for x in keywords(theirs.dist) if x not in ("size", "shape")]
            ours = keywords(getattr(ppl, name).__init__)[1:]
            if [x for x in ours if x in wanted] != wanted:
                wrong[name] = wanted, ours
    assert wrong == {}


def build(lib):
    with lib.Model(coords={"g": list("abc")}) as model:
        x = lib.Data("x", [1.0, 2.0, -1.0], dims="g")
        s, a = lib.Gamma("s", 3, 2), lib.Normal("a", dims="g")
        lib.Deterministic("d", a * s, dims="g")
        lib.Potential("p", -(s**2))
        lib.Normal("y", a * x, s, observed=[1.0, 0.5, 2.0], dims="g")
    return model


def test_a_model_s_members_agree():
    point = {"s_log__": np.array(0.3), "a": np.array([0.1, -0.4, 0.8])}

    def members(lib):
        model = build(lib)
        graphs = [model.varlogp, model.varlogp_nojac, model.observedlogp, model.potentiallogp, model.datalogp]
        graphs += [
            model.d2logp(),
            model.dlogp(),
            model.dlogp([model["a"]], jacobian=False),
            *model.unobserved_value_vars,
        ]
        options = {"inputs": model.value_vars, "on_unused_input": "ignore", "mode": MODE}
        values = [*model.compile_fn(graphs, **options)(point)]
        values.append(
            model.compile_fn(model["d"], inputs=[model["a"], model["s"]], mode=MODE, point_fn=False)(
                [1.0, 2, 3], 2.0
            )
        )
        with model, lib.Model("inner") as inner:
            facts = [
                inner.parent is model,
                inner.root is model,
                inner.isroot,
                lib.Model.get_context() is inner,
            ]
        facts += [inner.prefix, inner.name_for("z"), inner.name_of("inner::z"), model.shape_from_dims("g")]
        lists = (model.unobserved_value_vars, model.continuous_value_vars, model.discrete_value_vars)
        facts += [
            [x.name for x in each]
            for each in (*lists, model.values_to_rvs.values(), model.rvs_to_initial_values)
        ]
        return np.concatenate(list(map(np.ravel, values))), facts

    (ours, our_facts), (theirs, their_facts) = members(ppl), members(pm)
    np.testing.assert_allclose(ours, theirs, rtol=1e-7)
    assert our_facts == their_facts


def test_the_log_prior_agrees():
    def joint(lib):
        with lib.Model() as model:
            scale = lib.Truncated("scale", lib.Normal.dist(1), lower=0.2)
            lib.ZeroSumNormal("effects", scale, shape=(2, 3))
            lib.Normal("cuts", shape=3, transform=lib.distributions.transforms.ordered)
            lib.GaussianRandomWalk("walk", sigma=scale, init_dist=lib.Normal.dist(), steps=3)
            lib.Uniform("below", 0, scale)
            lib.gp.Latent(cov_func=lib.gp.cov.Matern32(1, scale)).prior("f", np.arange(3.0)[:, None])
        return model

    options = {"chains": 1, "quiet": True, "compute_convergence_checks": False, "random_seed": 1}
    trace = ppl.sample(3, model=joint(ppl), return_inferencedata=False, **options)
    fit, asked = ppl.to_inference_data(trace), {"extend_inferencedata": False, "progressbar": False}
    ours, theirs = (
        lib.stats.compute_log_prior(fit, model=joint(lib), compile_kwargs={"mode": MODE}, **asked)
        for lib in (ppl, pm)
    )
    xr.testing.assert_allclose(ours, theirs, rtol=1e-7)


def test_the_parts_for_densities_agree():
    ours, theirs = ppl.distributions.dist_math, pm.distributions.dist_math
    x, y = np.array([0.0, 3.0, 7.0]), np.array([0.0, 2.0, 7.0])
    cases = {"logpow": (x, y), "factln": (x,), "binomln": (x, y), "betaln": (x + 1, y + 0.5)}
    cases |= dict.fromkeys(("normal_lcdf", "normal_lccdf"), (1.0, 0.2, x))
    for name, arguments in cases.items():
        expected = getattr(theirs, name)(*arguments).eval(mode=MODE)
        np.testing.assert_allclose(ppl.draw(getattr(ours, name)(*arguments)), expected, rtol=1e-7, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*Potential")
def test_plain_arrays_have_pymc_s_shapes():
    def shapes(lib):
        options = {"model": build(lib), "compile_kwargs": {"mode": MODE}}
        draws = lib.sample_prior_predictive(4, **options).prior.to_dataset()
        prior = lib.sample_prior_predictive(4, return_inferencedata=False, **options)
        later = lib.sample_posterior_predictive(
            draws, return_inferencedata=False, progressbar=False, **options
        )
        return [{name: x.shape for name, x in each.items()} for each in (prior, later)]

    assert shapes(ppl) == shapes(pm)
