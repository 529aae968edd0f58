"""A log density so large that its rounding hides the posterior's shape."""

import warnings

import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from tests.model.helpers import QUIET, fit


def constant(name, value):
    return ppl.Potential(name, pt.constant(value, dtype="float64"))


COARSE = {
    "a constant": (lambda: constant("c", -4e16), "stable"),
    "a distant datum": (lambda: ppl.Normal("c", 0, 1, observed=3e8), "stable"),
    "a term that a constant cancels": (
        lambda: (ppl.Potential("c", 4e16 - ppl.modelcontext(None)["x"].sum()), constant("d", -4e16)),
        "stable",
    ),
    "constants that cancel plainly": (lambda: (constant("c", 1e17), constant("d", -1e17)), "flat"),
}


@pytest.mark.parametrize("name", COARSE)
def test_coarse_rounding_is_reported_by_every_method(name, tmp_path):
    add, summation = COARSE[name]
    with ppl.Model(summation=summation) as model:
        ppl.Gamma("x", 2, ppl.Data("rate", 1.0), shape=3)
        add()
    message = "Rounding in the log density.*'c'"
    for options in ({}, {"store": tmp_path / "run"}):
        with pytest.warns(ppl.ConvergenceWarning, match=message):
            fit(model, 20, tune=20, **options)
    with pytest.warns(ppl.ConvergenceWarning, match=message):
        ppl.sample_many(model, [{}], 20, 20, random_seed=1, **QUIET)
    if "cancel" not in name:
        with pytest.warns(ppl.ConvergenceWarning, match="rounding hides its mode"):
            ppl.find_MAP(model=model)


@pytest.mark.parametrize("constants", [(-1e11,), (1e17, -1e17)])
def test_harmless_constants_give_no_warning(constants):
    with ppl.Model() as model:
        ppl.Gamma("x", 2, 1, shape=3)
        for index, value in enumerate(constants):
            constant(f"c{index}", value)
    with warnings.catch_warnings(action="error"):
        for seed in range(10):
            fit(model, 20, random_seed=seed)
