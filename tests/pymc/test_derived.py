"""Derived densities, `do` and `observe`: the same program under both libraries."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from tests.derived.helpers import at

pm = pytest.importorskip("pymc", reason="PyMC is not installed")

from tests.pymc.compare import MODE  # noqa: E402

V = np.array([0.3, 0.5, 0.8])
COV = np.eye(3) + 0.5


def scan(lib, step, **options):
    def with_updates(*inputs):
        results = step(*inputs)
        return results, lib.pytensorf.collect_default_updates(results, inputs=inputs)

    return pytensor.scan(with_updates, n_steps=3, **options)[0]


def monotone(function, family="Normal", parameters=(0.2, 0.9)):
    return lambda lib: function(getattr(lib, family).dist(*parameters, shape=3))


#: The expression, a value, and the functions that PyMC has for it besides `logp`.
CASES = {
    **{
        str(f): (monotone(f), V, "logcdf icdf")
        for f in (pt.exp, pt.sigmoid, pt.tanh, pt.sinh, pt.arcsinh, pt.erf)
    },
    **{
        str(f): (monotone(f, "Gamma", (2, 3)), V, "")
        for f in (pt.log, pt.log1p, pt.log2, pt.log10, pt.sqrt, pt.expm1, pt.exp2, pt.softplus, pt.erfc)
    },
    "line": (monotone(lambda x: 1 - 2 * x, "Gumbel"), V, "logcdf icdf"),
    "reciprocal": (monotone(lambda x: 2 / x), -V, ""),
    "square": (monotone(lambda x: x**2), V, ""),
    "abs": (monotone(abs), V, ""),
    "cosh": (monotone(pt.cosh), 1 + V, ""),
    "clip": (monotone(lambda x: pt.clip(x, V[0], V[2])), V, "" if pm.__version__ < "6.1" else "logcdf"),
    "round": (monotone(pt.round), [0, 1, -2], ""),
    "floor": (monotone(pt.floor), [0, 1, -2], ""),
    "ceil": (monotone(pt.ceil), [0, 1, -2], ""),
    "comparison": (monotone(lambda x: x > 0.5), [True, False, True], ""),
    "max": (monotone(pt.max), 0.7, ""),
    "min of counts": (monotone(pt.min, "Poisson", (3,)), 2, ""),
    "cumsum": (monotone(pt.cumsum), V, ""),
    "switch": (
        lambda lib: pt.switch([1, 0, 1], lib.Normal.dist(shape=3), lib.Gamma.dist(2, 1, shape=3)),
        V,
        "",
    ),
    "stack": (lambda lib: pt.stack([lib.Normal.dist(), lib.Gamma.dist(2, 1)]), V[:2], ""),
    "transpose": (lambda lib: lib.Normal.dist(V, shape=(2, 3)).T, np.c_[V, -V], ""),
    "vector": (lambda lib: pt.exp(lib.MvNormal.dist(V, COV)), V, ""),
    "scan": (
        lambda lib: scan(lib, lambda x: [0.5 * x + lib.Laplace.dist(0, 2)], outputs_info=[np.array(1.0)]),
        V,
        "",
    ),
}


@pytest.mark.filterwarnings("ignore:Scan return signature")
@pytest.mark.parametrize("name", CASES)
def test_expressions(name):
    build, value, more = CASES[name]
    for method in ("logp", *more.split()):
        # Or else PyTensor 3.0 would round the constants in PyMC's formulas to float32.
        with pytensor.config.change_flags(cast_policy="numpy+floatX"):
            theirs = getattr(pm, method)(build(pm), value).eval(mode=MODE)
        np.testing.assert_allclose(at(method, build(ppl), value), theirs, rtol=1e-8, err_msg=method)


def build(lib):
    def shifted(rate, shift, size):
        return lib.Exponential.dist(rate, size=size) + shift

    with lib.Model(coords={"unit": list("abc")}) as model:
        w = lib.Data("w", V, dims="unit")
        x, s = lib.Normal("x"), lib.HalfNormal("s")
        y = lib.Normal("y", x + w, s, dims="unit")
        twice = lib.Deterministic("twice", 2 * y, dims="unit")
        lib.CustomDist("z", s, twice - 9, dist=shifted, observed=V, dims="unit")
        lib.Potential("pull", -(y**2))
    return model


CHANGES = {
    "nothing": lambda lib, m: m,
    "numbers": lambda lib, m: lib.do(m, {"y": -V, "w": 2 * V}),
    "a Deterministic": lambda lib, m: lib.do(m, {m["twice"]: V}),
    "an expression": lambda lib, m: lib.do(m, {"x": m["s"] + 1}),
    "itself": lambda lib, m: lib.do(m, {"x": m["x"] + 1}),
    "a response": lambda lib, m: lib.do(m, {"z": V}),
    "observe": lambda lib, m: lib.observe(m, {"y": V, "s": 2.0, "z": V + 1}),
}


@pytest.mark.filterwarnings("ignore:.*do_x")
@pytest.mark.parametrize("name", CHANGES)
def test_models(name):
    ours, theirs = (CHANGES[name](lib, build(lib)) for lib in (ppl, pm))
    for group in ("free_RVs", "observed_RVs", "deterministics", "potentials", "data_vars", "value_vars"):
        assert {x.name for x in getattr(ours, group)} == {x.name for x in getattr(theirs, group)}, group
    assert ours.named_vars_to_dims == {name: tuple(x) for name, x in theirs.named_vars_to_dims.items()}
    point = {name: value + 0.3 for name, value in ours.initial_point().items()}
    assert ours.compile_logp()(point) == pytest.approx(theirs.compile_logp(mode=MODE)(point), rel=1e-9)
