"""The model's density, its summation, points, nesting and pickling."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytest
from scipy import stats

import ppl_logp as ppl
from tests.model.helpers import grouped_model, logp_at, norm

BACKENDS = ["llvm", "pytensor"]


@pytest.fixture
def bounded():
    with ppl.Model() as model:
        top = ppl.Exponential("top", 2.0)
        u = ppl.Uniform("u", 0, top, shape=2)
        ppl.Normal("y", ppl.Deterministic("total", u.sum()), 1, observed=[0.5, 1.0])
        ppl.Potential("pull", -(top**2))
    return model


def bounded_logp(t, v, jacobian=True):
    top, share = np.exp(t), 1 / (1 + np.exp(-v))
    density = stats.expon.logpdf(top, scale=0.5) - 2 * t + norm([0.5, 1.0], top * share.sum()).sum() - top**2
    return density + jacobian * (t + np.log(top * share * (1 - share)).sum())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("summation", ["stable", "flat"])
def test_density_and_gradient_with_bounds_that_depend_on_a_variable(bounded, backend, summation):
    q = np.array([0.3, -0.5, 1.2])
    logp, gradient = bounded.value_and_grad(summation, backend)(q)
    steps = 1e-6 * np.eye(3)
    slopes = [
        (bounded_logp((q + h)[0], (q + h)[1:]) - bounded_logp((q - h)[0], (q - h)[1:])) / 2e-6 for h in steps
    ]
    assert logp == pytest.approx(bounded_logp(q[0], q[1:]), rel=1e-12)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6)


def test_point_functions(bounded):
    v = np.array([-0.5, 1.2])
    point = {"top_log__": 0.3, "u_interval__": v}
    assert list(bounded.factors) == ["top", "u", "y", "pull"]
    assert bounded.compile_logp(jacobian=False)(point) == pytest.approx(bounded_logp(0.3, v, False))
    assert bounded.compile_logp(vars=[bounded["pull"]])(point) == pytest.approx(-np.exp(0.6))
    total = bounded.compile_fn(bounded.total)(point)
    assert total == pytest.approx((np.exp(0.3) / (1 + np.exp(-v))).sum())
    np.testing.assert_allclose(bounded.compile_logp("y", sum=False)(point)[0], norm([0.5, 1.0], total))
    np.testing.assert_array_equal(bounded.compile_dlogp("u")(point), bounded.compile_dlogp()(point)[1:])
    assert sum(bounded.point_logps(point, 12).values()) == pytest.approx(bounded_logp(0.3, v))


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"top": 1.0}, "top_log__.*unconstrained"),
        ({"top_log__": 0, "u_interval__": 0}, r"u_interval__.*\(2,\)"),
    ],
)
def test_a_bad_point_is_refused(bounded, point, message):
    with pytest.raises(ValueError, match=message):
        bounded.compile_logp()(point)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("summation", "total"), [("stable", 1.0), ("flat", 0.0)])
def test_summation_reaches_the_result(backend, summation, total):
    with ppl.Model(summation=summation) as model:
        x = ppl.Flat("x", shape=3)
        for i in range(3):
            ppl.Potential(f"term{i}", x[i])
    q = np.array([1e17, 1.0, -1e17])
    assert model.value_and_grad(backend=backend)(q)[0] == total
    assert model.value_and_grad("flat" if total else "stable", backend)(q)[0] == 1 - total
    assert model.value_and_grad(backend=backend)(np.array([1.0, -np.inf, 2.0]))[0] == -np.inf


def test_unknown_summation_is_refused(bounded):
    for call in (lambda: ppl.Model(summation="kahan"), lambda: bounded.logp("kahan")):
        with pytest.raises(ValueError, match="kahan"):
            call()


def test_initial_point_follows_parents_and_initvals():
    with ppl.Model() as model:
        a = ppl.HalfNormal("a", initval=3)
        ppl.Normal("b", 2 * a, shape=2)
        ppl.Normal("c", initval=a + 1)
        ppl.Normal("d", 100, initval="prior")
    point = model.initial_point(1)
    assert point["a_log__"] == pytest.approx(np.log(3))
    np.testing.assert_allclose([*point["b"], point["c"]], [6, 6, 4])
    assert point["d"] == model.initial_point(1)["d"] != model.initial_point(2)["d"]
    model.set_initval(a, 1.0)
    assert model.initial_point()["c"] == 2


def test_an_ordered_variable_needs_no_initval():
    with ppl.Model() as model:
        x = ppl.Normal("x", shape=3, transform=ppl.distributions.transforms.ordered)
    np.testing.assert_allclose(model.compile_fn(x)(model.initial_point()), [0, 1, 2])


def test_a_nested_model_declares_into_its_parent():
    with ppl.Model() as outer:
        x = ppl.Normal("x")
        with ppl.Model("inner") as inner:
            ppl.Normal("x", x)
        with ppl.Model(model=None) as apart:
            ppl.Normal("z")
    assert list(outer.named_vars) == ["x", "inner::x"]
    assert inner["inner::x"] is inner["x"] is not x
    assert list(apart.named_vars) == ["z"]


def test_threads_do_not_see_each_others_models():
    def build(name):
        with ppl.Model() as model:
            ppl.Normal(name)
        return list(model.named_vars)

    with ppl.Model() as mine, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(build, "ab")) == [["a"], ["b"]]
    assert not mine.named_vars


def test_a_users_shared_variable_is_seen_to_change():
    centre = pytensor.shared(np.array(1.0))
    with ppl.Model() as model:
        ppl.Normal("x", centre)
    logp = model.compile_logp()
    centre.set_value(3.0)
    assert logp({"x": 0.0}) == pytest.approx(norm(3.0))
    assert model.initial_point()["x"] == 3


def test_pickling_gives_an_independent_model():
    model = grouped_model()
    q = np.linspace(-1, 1, 5)
    before = model.value_and_grad()(q)[0]
    twin = pickle.loads(pickle.dumps(model))
    assert repr(twin) == repr(model)
    assert twin.value_and_grad()(q)[0] == before
    twin.set_data("x", np.zeros(30))
    assert twin.value_and_grad()(q)[0] != before == model.value_and_grad()(q)[0]


def test_deep_graphs_and_lambdas_pickle():
    with ppl.Model() as model:
        level = ppl.Normal("x")
        for _ in range(1500):
            level = level + 1
        ppl.CustomDist("y", level, logp=lambda value, mu: -abs(value - mu), observed=1502.0)
    assert logp_at(pickle.loads(pickle.dumps(model)), x=0.0) == pytest.approx(norm(0.0) - 2)
    assert "f(x)" in repr(model.copy())


def test_variables_evaluate_to_draws_and_shapes():
    with ppl.Model(coords={"k": ["a", "b", "c"]}):
        scale = ppl.Uniform("scale", 10, 11)
        x = ppl.Normal("x", scale, 1e-9, dims="k")
        twice = ppl.Deterministic("twice", 2 * x)
        improper = ppl.Flat("improper", dims="k")
    assert ((twice.eval() > 19.9) & (twice.eval() < 22.1)).all()
    np.testing.assert_allclose(twice.eval({scale: 4.0}), [8, 8, 8])
    assert list(improper.shape.eval()) == [3]


@pytest.mark.filterwarnings("ignore::ppl_logp.FallbackWarning")
def test_a_parameter_whose_length_is_known_only_when_it_runs():
    with ppl.Model() as model:
        x = ppl.Flat("x", shape=3)
        ppl.Normal("y", x[x > 0], observed=[1.0, 2.0])
    assert model.compile_logp()({"x": [1, -1, 4]}) == pytest.approx(norm([0, 2]).sum())


def test_the_lists_of_variables_that_pymc_has():
    with ppl.Model(coords={"day": [1, 2]}) as model:
        scale = ppl.HalfNormal("scale")
        double = ppl.Deterministic("double", 2 * scale)
        y = ppl.Normal("y", 0, double, observed=[0.5, 1.5], dims="day")
        penalty = ppl.Potential("penalty", -scale)
    assert (model.basic_RVs, model.unobserved_RVs) == ([scale, y], [scale, double])
    assert model.potentials == [penalty]
    assert model.named_vars_to_dims == {"y": ("day",)}
    assert model.dim_lengths["day"].get_value() == 2
    assert model.rvs_to_values[scale].name == "scale_log__"
    assert model.rvs_to_values[y].data.tolist() == [0.5, 1.5]
    assert (model.rvs_to_transforms[scale].name, model.rvs_to_transforms[y]) == ("log", None)


def test_point_logps_needs_no_gradient():
    with ppl.Model() as model:
        ppl.Poisson("seen", 2.0, observed=3)
        assert model.point_logps(round_vals=9) == pytest.approx({"seen": stats.poisson.logpmf(3, 2)})
        ppl.Poisson("n", 4.0)
    assert model.point_logps({"n": 1}, 9)["n"] == pytest.approx(stats.poisson.logpmf(1, 4))
