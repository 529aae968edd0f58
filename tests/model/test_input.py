"""Every container gives the same model, and every mistake is named."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import ppl_logp as ppl
from tests.model.helpers import logp_at, norm

X, CODES, COUNTS = np.array([0.5, 1.0, -2.0, 4.0]), np.array([1, 0, 1, 2]), np.array([3, 0, 1, 7])
CONTAINERS = {
    "list": lambda a: a.tolist(),
    "narrow": lambda a: a.astype(np.float16 if a.dtype.kind == "f" else np.uint8),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "object": lambda a: a.astype(object),
    "strided": lambda a: np.repeat(a[::-1], 2)[::-2],
    "masked": np.ma.array,
    "pandas": lambda a: pd.Series(a, index=[9, 2, 2, 0]),
    "nullable": lambda a: pd.Series(pd.array(a)),
    "categorical": lambda a: pd.Series(a, dtype="category"),
    "index": pd.Index,
    "polars": pl.Series,
    "xarray": xr.DataArray,
}


@pytest.mark.parametrize("through_data", [False, True])
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_agree(container, through_data):
    with ppl.Model() as model:
        x, codes, counts = map(CONTAINERS[container], (X, CODES, COUNTS))
        if through_data:
            x, codes, counts = ppl.Data("x", x), ppl.Data("codes", codes), ppl.Data("counts", counts)
        b = ppl.Normal("b", shape=3)
        product = b[codes] * x if container == "polars" else x * b[codes]
        ppl.Poisson("y", ppl.math.exp(product / 3), observed=counts)
    b = np.array([0.1, -0.2, 0.3])
    expected = norm(b).sum() + stats.poisson.logpmf(COUNTS, np.exp(X * b[CODES] / 3)).sum()
    assert logp_at(model, b=b) == pytest.approx(expected, rel=1e-13)


def test_later_changes_to_arrays_leave_the_model_alone():
    arrays = x, codes, scale, y, held, start, lag = [a.copy() for a in (X, CODES, X**2, X + 1, X, X[:3], X)]
    labels = np.array([5, 6, 7])
    with ppl.Model(coords={"k": labels}) as model:
        b = ppl.Normal("b", dims="k", initval=start)
        steps = pytensor.scan(lambda z: z * lag, sequences=[b], return_updates=False).sum(0)
        ppl.Normal("y", b[codes] * x + ppl.Data("held", held) + steps, scale, observed=y)
    for array in (*arrays, labels):
        array[:] = 2
    b = X[:3]
    expected = norm(b).sum() + norm(X + 1, b[CODES] * X + X + b.sum() * X, X**2).sum()
    assert logp_at(model, **model.initial_point()) == pytest.approx(expected)
    assert model.coords["k"] == (5, 6, 7)


def test_xarray_axes_are_matched_by_name():
    table = np.arange(4.0).reshape(2, 2)
    turned = xr.DataArray(table.T, dims=("column", "row"))
    with ppl.Model(coords={"row": [0, 1], "column": [0, 1]}) as model:
        mean = ppl.Flat("b") + ppl.Data("x", turned, dims=("row", "column")) + table
        ppl.Normal("y", mean, observed=2 * turned, dims=("row", "column"))
    assert logp_at(model, b=0) == pytest.approx(4 * norm(0))


def test_masks_inside_lists_are_kept():
    row = np.ma.array([1, 99], mask=[0, 1])
    with ppl.Model():
        held = ppl.Data("x", [[row, (np.ma.masked, 2)], [[None, 3], row]]).get_value()
    np.testing.assert_array_equal(held, [[[1, np.nan], [np.nan, 2]], [[np.nan, 3], [1, np.nan]]])


@pytest.mark.filterwarnings("error")
def test_numpy_looping_over_a_vector_variable_gets_a_warning():
    with ppl.Model():
        a, b = ppl.Normal("a", shape=4), ppl.Normal("b", shape=4)
        for looped in (np.dot(np.eye(4), a), np.exp(np.multiply(X, a))):
            with pytest.warns(UserWarning, match="Potential.*'a'.*np.dot") as caught:
                ppl.Potential(f"p{looped.ndim}", looped)
            assert [w.filename for w in caught] == [__file__]
        for i, stacked in enumerate([[a, b], [a, 1 - a], [2 * a, 2 * b], [a[:2], a[2:]], X * a[0]]):
            ppl.Potential(f"q{i}", np.array(stacked))
        ppl.Potential("scalar", np.multiply(X, a[0]))


def test_literals_are_double_precision():
    with ppl.Model() as model:
        x = ppl.Flat("x")
        ppl.Potential("p", x * pt.log(5.0) + pt.sqrt(2) + pt.constant(100) * 100)
    assert logp_at(model, x=1.0) == pytest.approx(np.log(5) + np.sqrt(2) + 10_000, rel=1e-15)


def foreign(declare):
    with ppl.Model(model=None):
        return declare()


N, Y, BAD = ppl.Normal, [1.0, 2.0, 3.0], np.array([1.0, np.nan, 2.0])
MISTAKES = {
    r"'y'.*NaN or infinite at row 1": lambda a, b: N("y", b * BAD, observed=Y),
    r"'y'.*'dose'.*row 1": lambda a, b: N("y", ppl.Deterministic("d", pd.Series(BAD, name="dose") * b)),
    r"'y'.*'dose'.*row 0": lambda a, b: ppl.Bernoulli(
        "y", logit_p=ppl.math.exp(b) * ppl.Data("dose", [np.inf, 1]), observed=[1, 0]
    ),
    r"'y'.*expression of 'dose'.*row 1": lambda a, b: N("y", b * ppl.math.log(ppl.Data("dose", [1, -1]))),
    r"Potential 'p'.*row 1": lambda a, b: ppl.Potential("p", b * BAD),
    r"'y' must be finite.*row 1": lambda a, b: N("y", b, observed=[1, np.inf]),
    r"'y': sigma must be positive.*row 1": lambda a, b: N("y", b, ppl.Data("s", [1, -2, 3]), observed=Y),
    r"'y' holds text.*row 1": lambda a, b: N("y", b, observed=[1, "n/a"]),
    r"'town' holds text": lambda a, b: b * pd.Series(["x"], name="town"),
    r"index into 'a' holds text": lambda a, b: a[pd.Series(["x"])],
    r"index into 'a'.*row 1": lambda a, b: a[BAD],
    r"'y'.*\(3,\).*\(2,\)": lambda a, b: N("y", a, observed=[1, 2]),
    r"'y'.*\(3, 1\).*column": lambda a, b: N("y", a[:, None], observed=Y),
    r"'y'.*\(3, 3\).*column": lambda a, b: N("y", a[:, None] + a, observed=Y),
    r"x \+ y.*'b' with shape \(2,\).*an array with shape \(3,\)": lambda a, b: b * [1, 2] + np.ones(3),
    r"x @ y.*\(4, 2\).*'v' with shape \(3,\)": lambda a, b: np.ones((4, 2)) @ N("v", shape=3),
    r"ppl.math.*\(4, 2\).*'v' with shape": lambda a, b: ppl.math.dot(np.ones((4, 2)), N("v", shape=3)),
    r"combined with 'b' holds text.*row 1": lambda a, b: b * [1, "n/a"],
    r"'y'.*NaN or infinite at row 2": lambda a, b: N("y", [1, 2, None] * b),
    r"index into 'a': too many": lambda a, b: a[0, 1],
    r"out of range.*'shop'": lambda a, b: N("y", a[pd.Series([0, 3], name="shop")]),
    r"'y' must be an array": lambda a, b: N("y", observed=xr.Dataset({"v": ("k", Y)})),
    r"logp.*Normal.dist\(\) \(3,\), the value \(2,\)": lambda a, b: ppl.logp(N.dist(Y), [1, 2]),
    r"index into 'x'.*row 1": lambda a, b: ppl.Data("x", Y)[BAD],
    r"'y'.*'x' has shape \(2,\)": lambda a, b: N("y", a + ppl.Data("x", [1, 2])),
    r"'y'.*mu \(3,\), sigma \(2,\)": lambda a, b: N("y", a, ppl.Data("s", [1, 2])),
    r"'y' has shape \(2,\).*'k' has length 3": lambda a, b: N("y", b, dims="k", observed=[1, 2]),
    r"'d' has shape \(2,\).*'k'": lambda a, b: ppl.Deterministic("d", a[:2], dims="k"),
    r"'x' has shape \(3, 1\).*dims": lambda a, b: ppl.Data("x", np.ones((3, 1)), dims="k"),
    r"'y'.*'kk'.*did you mean 'k'": lambda a, b: N("y", dims="kk"),
    r"'y' uses the dimension 'k' twice": lambda a, b: N("y", dims=("k", "k")),
    r"'y'.*out of range.*one-based": lambda a, b: N("y", a[[1, 2, 3]], observed=Y),
    r"already has a variable named 'b'": lambda a, b: ppl.Deterministic("b", a),
    r"already has a variable named 's_log__'": lambda a, b: (N("s_log__"), ppl.HalfNormal("s")),
    r"'k' names a dimension": lambda a, b: N("k"),
    r"'y' uses 'old'.*another model": lambda a, b: N("y", foreign(lambda: N("old"))),
    r"'y' uses 'x'.*another model": lambda a, b: N("y", b * foreign(lambda: ppl.Data("x", Y))),
    r"'y' uses the symbolic input free": lambda a, b: N("y", pt.scalar("free")),
    r"'y' depend on a random variable": lambda a, b: N("y", observed=b),
    r"'y' has no argument 'sd'": lambda a, b: N("y", sd=1),
    r"Data 'x' has no argument 'dim'.*'dims'": lambda a, b: ppl.Data("x", Y, dim="k"),
    r"Deterministic 'd' has no argument 'dim'": lambda a, b: ppl.Deterministic("d", a, dim="k"),
    r"initval of Normal 'y' has shape": lambda a, b: N("y", initval=Y),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_leaves_the_model_usable(message):
    with ppl.Model(coords={"k": list("xyz")}) as model:
        a, b = N("a", dims="k"), N("b")
        with pytest.raises((ValueError, TypeError, IndexError), match=message) as caught:
            MISTAKES[message](a, b)
        assert len(str(caught.value)) < 400
        N("y", a + b, observed=Y, dims="k")
    assert model.point_logps(round_vals=10)["y"] == pytest.approx(norm(Y).sum())


OUTSIDE = {
    r"'y' must be 0 or 1.*row 1 \(value 2\)": lambda a, b: ppl.Bernoulli("y", logit_p=b, observed=[1, 2]),
    r"'y'.*row 0 \(value -1\)": lambda a, b: ppl.Uniform("y", 0, ppl.math.exp(b), observed=[-1, 1]),
    r"'y'.*0 to n.*row 0": lambda a, b: ppl.Binomial("y", ppl.Data("n", [1, 5]), 0.3, observed=[2, 3]),
    r"'y'.*sum to 1.*row 1": lambda a, b: ppl.Dirichlet("y", a**2, observed=[[0.5, 0.25, 0.25], [0.1] * 3]),
    r"'y' must be a whole number.*row 1": lambda a, b: ppl.Poisson("y", 1, observed=ppl.Data("n", [1, 2.5])),
}


@pytest.mark.parametrize("message", OUTSIDE)
def test_observations_outside_the_support_are_announced_and_not_fitted(message):
    with ppl.Model():
        with pytest.warns(UserWarning, match=message):
            OUTSIDE[message](N("a", shape=3), N("b"))
        with pytest.raises(ValueError, match=message):
            ppl.sample()


def test_a_refused_declaration_adds_no_dimension():
    with ppl.Model() as model:
        with pytest.raises(ValueError, match="'y'"):
            ppl.Poisson("y", 1, observed=[np.inf, 2], dims="row")
        assert not model.coords
        ppl.Poisson("y", 1, observed=[1, 2, 3], dims="row")


def test_a_warning_raised_as_an_error_refuses_every_time():
    with ppl.Model() as model, warnings.catch_warnings():
        warnings.simplefilter("error")
        mean = N("a", shape=3)[np.array([0, -1])]
        for _ in range(2):
            with pytest.raises(UserWarning, match="'y'.*'a' is -1 at row 1"):
                N("y", mean, observed=[1, 2])
    assert "y" not in model


@pytest.mark.filterwarnings("error")
def test_deliberate_infinities_gaps_and_negative_indices_pass():
    with ppl.Model() as model:
        b = N("b", shape=2)
        N("masked", ppl.math.switch(np.isnan(BAD), 0, b[-1] * BAD), observed=Y)
        N("filled", pt.constant(BAD)[1].set(b[0]), observed=Y)
        N("from_the_end", b[np.array([-2, -1])], observed=[0, 0])
        ppl.Poisson("unexposed", ppl.math.exp(b[0] + np.array([0, -np.inf])), observed=[2, 0])
        ppl.Censored("open", N.dist(b), lower=None, upper=[5, np.inf], observed=[1, 1])
        ppl.Potential("wall", ppl.math.switch(b > 9, -np.inf, 0))
    assert np.isfinite(logp_at(model, b=[0.1, 0.2]))


@pytest.mark.parametrize("call", [lambda: N("x"), lambda: ppl.Data("x", 1), lambda: ppl.Potential("x", 1)])
def test_a_declaration_needs_a_model(call):
    with pytest.raises(TypeError, match="'x' needs a model"):
        call()


def test_models_without_a_gradient_have_a_density():
    with ppl.Model() as model:
        N("y", observed=1.0)
        with pytest.raises(ValueError, match="no free variables"):
            ppl.sample()
        assert model.compile_logp()({}) == pytest.approx(norm(1.0))
        ppl.Bernoulli("switch", 0.25)
        with pytest.raises(ValueError, match="no gradient, since 'switch' is all that is free"):
            model.value_and_grad()
        assert model.compile_logp()({"switch": 1}) == pytest.approx(norm(1.0) + np.log(0.25))


@pytest.mark.parametrize(
    ("declare", "edge"),
    [
        (lambda k, y: ppl.Gamma("y", k, 2, observed=y), 0),
        (lambda k, y: ppl.ChiSquared("y", 2 * k, observed=y), 0),
        (lambda k, y: ppl.Weibull("y", k, 2, observed=y), 0),
        (lambda k, y: ppl.Beta("y", k, 2, observed=y), 0),
        (lambda k, y: ppl.Beta("y", 2, k, observed=y), 1),
        (lambda k, y: ppl.Kumaraswamy("y", k, 2, observed=y), 0),
        (lambda k, y: ppl.Kumaraswamy("y", 2, k, observed=y), 1),
    ],
)
def test_an_observation_at_an_edge_needs_a_finite_density_there(declare, edge):
    for shape in (None, 0.5, 2):
        with ppl.Model() as model, pytest.warns(UserWarning, match="a fit will be refused"):
            declare(shape or ppl.LogNormal("k"), [0.5, edge])
        with pytest.raises(ValueError, match=rf"'y' must be other than {edge}.* row 1 "):
            model.logp()
    with ppl.Model() as model:
        declare(np.array([2, 1]), [0.5, edge])
    assert np.isfinite(model.compile_logp()({}))


def test_an_offending_value_is_not_rounded_to_a_valid_one():
    with ppl.Model(), pytest.warns(UserWarning, match=r"value 3\.0000000001"):
        ppl.Poisson("y", 1, observed=[2, 3.0000000001])


def test_a_missing_bound_is_not_told_to_be_finite():
    with ppl.Model(), pytest.raises(ValueError, match="upper must be a number or an infinity, but is nan"):
        ppl.Censored("y", ppl.Normal.dist(), None, [1, np.nan], observed=[0, 0])
