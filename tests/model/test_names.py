"""PyMC's older spellings, module paths and small helpers, and the table of what is left out."""

import copy
import importlib
import re
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from rich.console import Console
from scipy import stats

import ppl_logp as ppl
from ppl_logp import aliases, gallery, migration
from ppl_logp.distributions.dist_math import check_parameters
from ppl_logp.messages import HOW_TO_RUN
from ppl_logp.results import group_of
from ppl_logp.samplers.settings import HOW_OF_NUTS
from ppl_logp.sampling.options import HOW
from tests.model.helpers import fit

X, Y = np.array([1.0, 2.0, -1.0]), np.array([1.0, 0.5, 2.0])


@pytest.fixture(scope="module")
def model():
    with ppl.Model(coords={"g": list("abc")}) as model:
        s, a = ppl.Gamma("s", 3, 2), ppl.Normal("a", dims="g")
        ppl.Deterministic("d", a * s)
        ppl.Normal("y", a * ppl.Data("x", X, dims="g"), s, observed=Y, dims="g")
    return model


def test_the_manual_prints_the_tables():
    page = (Path(__file__).parents[2] / "docs/from-pymc.md").read_text("utf-8")
    assert migration.as_markdown() in page
    assert [name for name in (*HOW_TO_RUN, *HOW, *HOW_OF_NUTS) if f"`{name}`" not in page] == []


@pytest.mark.parametrize("row", migration.TABLE, ids=lambda row: row.names.split()[0])
def test_using_a_name_from_the_table_raises_its_advice(row):
    advice = re.escape(f"{row.reason} {row.instead}")
    for name in row.names.replace("*", "x").split():
        parent, _, leaf = f"ppl_logp.{name}".rpartition(".")
        with pytest.raises(AttributeError, match=advice):
            getattr(ppl.Model() if name.startswith("Model.") else importlib.import_module(parent), leaf)
        if not name.startswith("Model."):
            with pytest.raises(ImportError, match=advice):
                exec(f"from {parent} import {leaf}", {})
        if name in aliases.LACKING:
            with pytest.raises(ImportError, match=advice):
                exec(f"from ppl_logp.{name} import anything", {})


def test_the_table_holds_nothing_that_exists():
    assert [name for name in ppl.__all__ + ppl.math.__all__ if migration.advice_on(name)] == []


def test_imports_as_people_write_them_in_a_fresh_process():
    program = """
from ppl_logp.model.transform.conditioning import do
import ppl_logp.distributions.transforms as tr
from ppl_logp.distributions.continuous import Normal
from ppl_logp.distributions.mixture import Mixture
from ppl_logp.distributions.dist_math import check_parameters
from ppl_logp.model.transform.optimization import freeze_dims_and_data
from ppl_logp.math import dot, invlogit
from ppl_logp.stats import compute_log_prior
from ppl_logp.stats.log_density import compute_log_likelihood
from ppl_logp.step_methods.hmc.nuts import NUTS
from ppl_logp.exceptions import SamplingError
import ppl_logp as pm, sys
assert (do, Normal, Mixture, tr.univariate_ordered) == (pm.do, pm.Normal, pm.Mixture, tr.ordered)
assert pm.pytensorf.floatX is pm.floatX and pm.logprob.basic.logp is pm.logp and not hasattr(pm, "nothing")
assert "arviz" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_arviz_s_functions():
    assert (ppl.summary, ppl.plot_trace, ppl.stats.loo, ppl.plots.plot_forest) == (
        az.summary,
        az.plot_trace,
        az.loo,
        az.plot_forest,
    )
    with pytest.raises(AttributeError, match="nor has ArviZ .*did you mean 'plot_trace'"):
        _ = ppl.plot_traec
    with pytest.raises(AttributeError, match=r"use pytensor\.tensor\.roll"):
        _ = ppl.math.roll


def test_pymc_5_s_spellings():
    with ppl.Model(coords_mutable={"row": [0, 1]}, check_bounds=False) as model:
        model.add_coord("g", ["u"], mutable=True)
        model.add_coords({"k": None}, lengths={"k": 4})
        x, c = ppl.MutableData("x", [1.0, 2.0], dims="row"), ppl.ConstantData("c", 3.0)
        ppl.Deterministic("y", x * c + ppl.Data("z", 1, mutable=False), dims="row")
        ppl.set_data({"x": [5.0]}, coords={"row": [7]})
        assert ppl.sample_prior_predictive(samples=2).prior["y"].values.tolist() == [[[16.0], [16.0]]]
        with pytest.raises(TypeError, match="another name for draws"):
            ppl.sample_prior_predictive(3, samples=2)
    assert model.shape_from_dims(["k", "g", "row"]) == (4, 1, 1)


def test_pymc_5_s_spellings_of_a_start():
    with ppl.Model() as model:
        ppl.Normal("x", 3, initval="moment")
    assert model.initial_point() == {"x": 3}
    options = {"tune": 0, "model": model, "chains": 1, "quiet": True, "compute_convergence_checks": False}
    old, new = (ppl.sample(1, random_seed=1, **options, **{key: {"x": 90}}) for key in ("start", "initvals"))
    assert old.posterior["x"].item() == new.posterior["x"].item()
    with pytest.raises(TypeError, match="another name for initvals"):
        ppl.sample(start={"x": 1}, initvals={"x": 2}, **options)


def test_a_file_of_the_gallery(tmp_path, monkeypatch):
    (tmp_path / "a b.csv").write_text("x\n3\n", "utf-8")
    monkeypatch.setattr(gallery, "_FOLDER", tmp_path.as_uri() + "/")
    assert pd.read_csv(ppl.get_data("a b.csv"))["x"].tolist() == [3]
    with pytest.raises(OSError, match=r"could not download 'c\.csv'"):
        ppl.get_data("c.csv")


def test_casts_keep_the_container():
    assert ppl.floatX([1, 2]).dtype == ppl.floatX(ppl.math.arange(2)).dtype == "float64"
    assert ppl.intX(pd.Series([1.9], index=["a"])).to_dict() == {"a": 1}


def test_register_rv_declares_as_a_call_does():
    with ppl.Model() as model:
        scale = model.register_rv(ppl.HalfNormal.dist(2), "scale")
        model.register_rv(scale * ppl.Normal.dist(shape=3), "y", observed=Y)
    expected = stats.halfnorm.logpdf(np.e, 0, 2) + 1 + stats.norm.logpdf(Y, 0, np.e).sum()
    assert model.compile_logp(mode="NUMBA")({"scale_log__": 1.0}) == pytest.approx(expected)
    with pytest.raises(TypeError, match="no argument 'jacobain'; did you mean 'jacobian'"):
        model.compile_logp(jacobain=False)


def test_a_subclass_declares_into_itself():
    class Level(ppl.Model):
        def __init__(self, name=""):
            super().__init__(name)
            ppl.Normal("mu")

    class Noisy(Level):
        def __init__(self, name=""):
            super().__init__(name)
            ppl.Normal("y", self["mu"])

    alone = Noisy()
    with ppl.Model() as outer:
        inner = Noisy("part")
    assert (list(alone.named_vars), list(outer.named_vars)) == (["mu", "y"], ["part::mu", "part::y"])
    assert inner.parent is outer and ppl.Model.get_context(error_if_none=False) is None
    with copy.copy(alone):
        ppl.Normal("more")
    assert alone.str_repr(include_params=False) == "mu ~ Normal\n y ~ Normal"


def test_variants_leave_the_model_alone(model):
    before, point = model.compile_logp()(model.initial_point()), {"s": 0.7, "a": X}
    plain = ppl.remove_value_transforms(model)
    expected = (
        stats.gamma.logpdf(0.7, 3, 0, 0.5) + (stats.norm.logpdf(X) + stats.norm.logpdf(Y, X**2, 0.7)).sum()
    )
    assert plain.compile_logp()(point) == pytest.approx(expected) and plain.initial_point()["s"] == 1.5
    assert plain.compile_logp()(point | {"s": -1.0}) == -np.inf
    assert list(ppl.prune_vars_detached_from_observed(model).named_vars) == ["s", "a", "x", "y"]
    for make in (ppl.clone_model, ppl.freeze_dims_and_data):
        make(model).set_data("x", 2 * X)
    assert model.compile_logp()(model.initial_point()) == before
    assert model.compile_fn(model.logp([model["a"]]))(model.initial_point()) == pytest.approx(
        3 * stats.norm.logpdf(0)
    )


def test_basin_hopping_leaves_a_lesser_mode():
    with ppl.Model():
        ppl.NormalMixture("x", [0.2, 0.8], [0, 4], 0.5)
        assert ppl.find_MAP({"x": 0.1})["x"] == pytest.approx(0, abs=1e-5)
        found = ppl.find_MAP("basinhopping", initvals={"x": 0.1}, niter=40, stepsize=4, random_seed=1)
    assert found["x"] == pytest.approx(4)


def test_checking_a_start():
    with ppl.Model() as model:
        a = ppl.Normal("a")
        ppl.Potential("wall", check_parameters(-a, a > 0, a < [2, 3], msg="0 < a < 2"))
    model.check_start_vals([{"a": 1.0}, ppl.Point(a=1.5, b=0, filter_model_vars=True, model=model)])
    for value in (-1.0, 2.5):
        with pytest.raises(ppl.SamplingError, match="'wall'"):
            model.check_start_vals({"a": value})


def test_functions_of_chosen_inputs(model):
    assert model.eval_rv_shapes() == {"s_log__": (), "s": (), "a": (3,)}
    of_scale = ppl.compile_fn(model["s"] * model["x"], inputs=[model["s"]], model=model)
    np.testing.assert_array_equal(of_scale({"s": 2.0, "unused": 0}), 2 * X)
    with pytest.raises(KeyError, match="no value for the input 's'"):
        of_scale({})


def test_other_pictures_of_a_model(model):
    edges = {("a", "d"), ("s", "d"), ("a", "y"), ("s", "y"), ("x", "y")}
    text = ppl.model_to_mermaid(model, include_dim_lengths=False)
    names = dict(re.findall(r'^(n\d+)\W+"(\w+) ~', text, re.MULTILINE))
    assert {
        (names[a], names[b]) for a, b in re.findall(r"(n\d+) --> (n\d+)", text)
    } == edges and '["g"]' in text
    with (console := Console(width=120)).capture() as captured:
        console.print(model.table())
    assert re.search(r"x\[g\] =(?s:.*)s ~ +Gamma(?s:.*)d =(?s:.*)y\[g\] ~(?s:.*)4 parameters", captured.get())
    pytest.importorskip("graphviz")
    red = {"Deterministic": lambda x: {"label": x.name.upper(), "color": "red"}}
    assert "d [label=D color=red]" in ppl.model_to_graphviz(model, node_formatters=red).source
    with pytest.warns(UserWarning, match="shows no parameters"):
        assert model.to_graphviz(formatting="plain_with_params").source == model.to_graphviz().source
    pytest.importorskip("networkx")
    assert set(ppl.model_to_networkx(model).edges) == edges


@pytest.mark.parametrize(
    ("family", "guess", "options", "reference"),
    [
        (ppl.Gamma, {"alpha": 1, "beta": 10}, {}, lambda alpha, beta: stats.gamma(alpha, 0, 1 / beta)),
        (ppl.Beta, {"alpha": 1, "beta": 1}, {}, lambda alpha, beta: stats.beta(alpha, beta)),
        (
            ppl.StudentT,
            {"mu": 1, "sigma": 2},
            {"fixed_params": {"nu": 7}},
            lambda mu, sigma, nu: stats.t(nu, mu, sigma),
        ),
        (
            ppl.LogNormal,
            {"mu": 0, "sigma": 1},
            {"mass_below_lower": 0.01},
            lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
        ),
    ],
)
def test_a_prior_from_an_interval(family, guess, options, reference):
    found = reference(**ppl.find_constrained_prior(family, 0.1, 0.4, guess, 0.9, **options))
    below = options.get("mass_below_lower", 0.05)
    np.testing.assert_allclose(found.cdf([0.1, 0.4]), [below, below + 0.9], atol=1e-6)


@pytest.mark.parametrize(
    ("family", "unit"), [(ppl.Normal, 1e2), (ppl.Normal, 1e6), (ppl.Gamma, 1e2), (ppl.Normal, 1e-3)]
)
@pytest.mark.filterwarnings("error")
def test_a_prior_is_found_from_a_poor_guess(family, unit):
    prior = family.dist(**ppl.find_constrained_prior(family, unit, 2 * unit, {"mu": 1, "sigma": 1}))
    np.testing.assert_allclose(np.exp(ppl.logcdf(prior, [unit, 2 * unit]).eval()), [0.025, 0.975], atol=1e-6)


def test_a_prior_with_one_parameter_meets_the_mass_or_warns():
    found = ppl.find_constrained_prior(ppl.Exponential, 0, 3, {"lam": 1}, 0.9)
    assert found["lam"] == pytest.approx(np.log(10) / 3, rel=1e-6)
    with pytest.warns(UserWarning, match=r"has 25\.0% of its mass"):
        ppl.find_constrained_prior(ppl.Exponential, 1, 2, {"lam": 1}, 0.9)


def test_the_mode_of_some_variables_and_its_covariance(model):
    with model:
        point = ppl.find_MAP(
            vars=[model["a"]], start={"s": 0.5}, maxeval=500, jitter=True, include_transformed=False
        )
        result = ppl.find_MAP(
            vars="a", initvals={"s": 0.5}, return_inferencedata=True, compute_hessian=True, gtol=1e-9
        )
    precision = 1 + X**2 / 0.25
    assert point.keys() == {"s", "a", "d"} == set(result.posterior.data_vars) and point["s"] == pytest.approx(
        0.5
    )
    for found in (point["a"], result.posterior["a"].sel(chain=0, draw=0), result["fit"]["mean_vector"]):
        np.testing.assert_allclose(found, X * Y / 0.25 / precision, rtol=1e-6)
    np.testing.assert_allclose(result["fit"]["covariance_matrix"], np.diag(1 / precision), atol=1e-12)
    assert (
        result["fit"]["rows"].values.tolist() == ["a[a]", "a[b]", "a[c]"]
        and result["optimizer_result"]["success"]
    )
    with pytest.raises(ValueError, match="vars holds 'd'"):
        ppl.find_MAP(vars=["d"], model=model)


def test_plain_arrays_convert_to_the_usual_result(model):
    with model:
        trace, usual = (fit(model, 20, return_inferencedata=flag) for flag in (False, True))
        prior, later = (
            [call(*first, random_seed=1, return_inferencedata=flag) for flag in (False, True)]
            for call, first in (
                (ppl.sample_prior_predictive, [5]),
                (ppl.sample_posterior_predictive, [trace]),
            )
        )
        result = ppl.to_inference_data(
            trace, prior=prior[0], posterior_predictive=later[0], log_likelihood=True
        )
        ppl.compute_log_likelihood(usual)
    sources = {"posterior": usual, "log_likelihood": usual, "observed_data": usual, "prior": prior[1]}
    for name, source in (sources | {"prior_predictive": prior[1], "posterior_predictive": later[1]}).items():
        xr.testing.assert_equal(group_of(result, name), group_of(source, name))


def test_predictions_take_other_labels(model):
    labels = {"dims": {"d": ["k"]}, "coords": {"k": [7, 8, 9], "g": list("xyz")}}
    plain = ppl.sample_prior_predictive(5, model, random_seed=1)
    prior = ppl.sample_prior_predictive(5, model, random_seed=1, idata_kwargs=labels).prior
    assert set(prior.dims) == {"chain", "draw", "g", "k"}
    np.testing.assert_array_equal(prior["d"].sel(k=8), plain.prior["d"][..., 1])
    later = ppl.sample_posterior_predictive(plain.prior, model, idata_kwargs=labels)
    assert later.posterior_predictive["g"].values.tolist() == list("xyz")
    with pytest.raises(ValueError, match="2 labels for 'g', of length 3"):
        ppl.sample_prior_predictive(5, model, idata_kwargs={"coords": {"g": [1, 2]}})


def test_deterministics_join_the_group_that_they_come_from(model):
    result = ppl.sample_prior_predictive(5, model, ["a", "s"], random_seed=1)
    assert ppl.compute_deterministics(result, model=model, extend_dataset=True) is result
    np.testing.assert_allclose(result.prior["d"], result.prior["a"] * result.prior["s"])
    with pytest.raises(ValueError, match="group='posterior'"):
        ppl.compute_deterministics(result, model=model, group="posterior")
