"""A Problem serves every method with no Model behind it, and a model's Problem does not follow the model."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import cloudpickle
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

import ppl_logp as ppl
from ppl_logp.problem import DataValues, Factor, FreeVariable, Output, Problem, Support
from tests.model.helpers import QUIET

COUNTS = np.array([3.0, 1.0, 4.0, 2.0])


def by_hand(counts=COUNTS):
    """Two standard normals, and counts under a Gamma(2, 1) rate, which give a Gamma(2 + sum, 1 + n)."""
    log_rate, z = pt.dscalar("log_rate"), pt.tensor("z", shape=(2,), dtype="float64")
    rate, y = pt.exp(log_rate), pytensor.shared(counts, name="y")
    return Problem.of(
        [
            FreeVariable("rate", log_rate, (), rate, (), Support("interval", 0.0)),
            FreeVariable.real(z, ("side",)),
        ],
        [
            Factor("the rate's prior", log_rate - rate, "prior"),
            Factor("the rate's Jacobian", log_rate, "jacobian"),
            Factor("the normals", -(z**2) / 2, "prior"),
            Factor("the counts", y * log_rate - rate, "likelihood"),
        ],
        outputs=[Output("residual", y - rate, counts.shape)],
        data=[DataValues("y", counts, "observed_data")],
        coords={"side": ["left", "right"]},
    )


def assert_gamma(fit, shape, rate):
    logs = np.log(fit.posterior["rate"].values)
    error = np.sqrt(special.polygamma(1, shape) / float(az.ess(fit, var_names=["rate"])["rate"]))
    assert abs(logs.mean() - special.digamma(shape) + np.log(rate)) < 4.5 * error


def test_a_problem_by_hand_is_sampled_stored_and_resumed(tmp_path):
    fit = ppl.sample(600, model=by_hand(), random_seed=1, **QUIET)
    assert_gamma(fit, 12, 5)
    assert fit.posterior["z"].side.values.tolist() == ["left", "right"]
    np.testing.assert_allclose(fit.posterior["residual"][0, 0] + fit.posterior["rate"][0, 0], COUNTS)
    np.testing.assert_array_equal(fit.observed_data["y"], COUNTS)

    options = {"store": tmp_path / "run", "random_seed": 1, **QUIET}
    ppl.sample(200, model=by_hand(), **options)
    assert ppl.load(tmp_path / "run").posterior.sizes["draw"] == 200
    resumed = ppl.sample(600, model=by_hand(), **options)
    np.testing.assert_array_equal(resumed.posterior["rate"], fit.posterior["rate"])
    with pytest.raises(ppl.StoreError, match="observations of 'y'"):
        ppl.sample(600, model=by_hand(COUNTS + 1), **options)


def test_a_problem_by_hand_serves_the_other_methods():
    problem = by_hand()
    assert ppl.find_MAP(model=problem, initvals={"z": 3})["rate"] == pytest.approx(11 / 5)
    fits = ppl.sample_many(problem, [{"y": [9.0, 7.0]}, {}], random_seed=1, **QUIET)
    assert_gamma(fits[0], 18, 3)
    assert_gamma(fits[1], 12, 5)
    assert fits[0].posterior["residual"].shape[2:] == (2,)
    options = {"model": problem, "var_names": "rate", "random_seed": 1, **QUIET}
    with ThreadPoolExecutor(2) as pool:
        there = ppl.sample(50, executor=pool, **options).posterior
    assert list(there.data_vars) == ["rate"]
    np.testing.assert_array_equal(there["rate"], ppl.sample(50, **options).posterior["rate"])
    with pytest.raises(ValueError, match="did you mean 'rate'"):
        ppl.sample(model=problem, var_names=["rat"])
    with pytest.raises(ValueError, match="the counts has a logp of nan"):
        ppl.sample(model=by_hand(np.array([np.nan])))


def grouped():
    with ppl.Model(coords={"group": list("abc")}) as model:
        a = ppl.Normal("a", ppl.Normal("mu"), ppl.HalfNormal("tau"), dims="group")
        mean = ppl.Deterministic("mean", a[ppl.Data("code", [0, 1, 2, 2])])
        ppl.Normal("y", mean, 1, observed=ppl.Data("seen", COUNTS))
    return model


def test_later_changes_do_not_reach_a_problem():
    model = grouped()
    problem, earlier = model.to_problem(), grouped().value_and_grad()
    ppl.set_data({"code": [0, 1], "seen": [9.0, 9.0]}, model=model, coords={"group": list("xy")})
    q = np.linspace(-1, 1, 5)
    assert problem.density.value_and_grad()(q)[0] == earlier(q)[0]
    fit, fresh = (ppl.sample(20, model=x, random_seed=1, **QUIET) for x in (problem, grouped()))
    for group in ("posterior", "observed_data", "constant_data"):
        assert fit[group].equals(fresh[group])
    assert [factor.role for factor in problem.density.factors] == ["prior"] * 3 + ["likelihood"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.outputs = ()
    for array in (problem.data[0].values, problem.starts[0].point, problem.labels["group"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = array[1]


def test_a_compiled_density_still_tells_whether_the_model_has_moved_on():
    model = grouped()
    function = model.value_and_grad()
    assert function.is_current() and model.value_and_grad() is function
    model.set_data("seen", COUNTS + 1)
    assert not function.is_current() and model.value_and_grad().is_current()


def test_a_pickled_problem_holds_no_model_and_may_be_deep():
    with grouped() as model:
        total = model["mu"]
        for _ in range(1500):
            total = total + 1.0
        ppl.Deterministic("deep", total)
    contents = cloudpickle.dumps(model.to_problem())
    for module in (b"model.core", b"model.registry", b"model.entries", b"distributions.continuous"):
        assert module not in contents
    problem, q = pickle.loads(contents), np.linspace(-1, 1, 5)
    assert problem.density.value_and_grad()(q)[0] == grouped().value_and_grad()(q)[0]
