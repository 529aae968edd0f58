"""`frame @ beta` and `data_array * slope` give what NumPy gives, or an error that names the variable."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special

import ppl_logp as ppl
from tests.model.helpers import logp_at, norm

RNG = np.random.default_rng(0)
INDEX, GROUP = [7, 2, 2, 0, 5], np.array([0, 1, 1, 0, 2])
POINT = {"a": RNG.normal(size=3), "b": RNG.normal(size=3), "B": RNG.normal(size=(3, 2)), "s": np.array(0.7)}
ARRAYS = {"X": RNG.normal(size=(5, 3)), "Z": RNG.normal(size=(5, 3)), "x": RNG.normal(size=5)}
ARRAYS["w"] = RNG.normal(size=3)
FRAMES = {
    "X": pd.DataFrame(ARRAYS["X"], INDEX, list("pqr")),
    "Z": pd.DataFrame(ARRAYS["Z"], INDEX).astype({1: "Float64", 2: object}),
    "x": pd.Series(ARRAYS["x"], INDEX, name="offset"),
    "w": pd.Series(ARRAYS["w"], list("cab")),
}
LABELLED = {
    name: xr.DataArray(array, dims=dims, coords={"row": list("edcba")} if "row" in dims else None)
    for (name, array), dims in zip(
        ARRAYS.items(), [("row", "k"), ("row", "k"), ("row",), ("k",)], strict=True
    )
}


class Numbers:
    """`ppl.math`, for arrays."""

    exp, sigmoid, stack = np.exp, staticmethod(special.expit), staticmethod(np.stack)


def variables():
    return {
        "a": ppl.Flat("a", shape=3),
        "b": ppl.Flat("b", dims="k"),
        "B": ppl.Flat("B", dims=("k", "two")),
        "s": ppl.Flat("s"),
    }


def new_model():
    return ppl.Model(coords={"k": range(3), "two": range(2)})


def run(formula, data, unknowns, library=ppl.math):
    names = {"np": np, "pd": pd, "pt": pt, "ppl": ppl, "math": library, "group": GROUP}
    return eval(formula, {**names, **data, **unknowns})


def check(formula, data):
    expected = run(formula, ARRAYS, POINT, Numbers)
    observed = np.arange(expected.size).reshape(expected.shape)
    with new_model() as model:
        mean = run(formula, data, variables())
        ppl.Normal("y", mean, observed=observed)
        ppl.Potential("p", mean)
        recorded = ppl.Deterministic("d", mean)
    assert logp_at(model, **POINT) == pytest.approx((norm(observed, expected) + expected).sum(), rel=1e-13)
    np.testing.assert_allclose(recorded.eval({model[k]: v for k, v in POINT.items()}), expected)


@pytest.mark.parametrize(
    "formula",
    [
        "X @ b",
        "Z @ a",
        "X.dot(b)",
        "s + X @ b",
        "X @ b + a[group]",
        "a[group] / (X @ b)",
        "math.sigmoid(X @ b)",
        "X @ b + Z @ a",
        "2 * (X @ b) + x",
        "x - (X @ b) / 3 - 1",
        "1 / abs(-(X @ b)) ** 2 + 2 ** (X @ a) * (Z @ b)",
        "np.exp(X @ b) + np.sqrt(np.log(2 + (Z @ b) ** 2))",
        "X @ math.exp(b)",
        "X @ (s * b)",
        "X @ B",
        "X @ B * 2 + Z @ B + np.array([1, 5])",
        "X @ B @ B[0]",
        "w @ b",
        "w @ b * x",
        "w @ B + 1",
        "np.tanh(X @ b)",
        "x @ (s * math.exp(X @ b))",
        "np.asarray(X @ b)[:, None] * a",
        "math.stack([X @ b, Z @ a])",
        "b @ X.T",
    ],
)
def test_pandas_products(formula):
    check(formula, FRAMES)


@pytest.mark.parametrize(
    "formula",
    [
        "x * s",
        "x - a[group] + s",
        "X * b + Z / a",
        "2 * (x * s) + x",
        "np.exp(x * s)",
        "getattr(x, 'variable', x) * s",
        "(x > s) * a[group]",
    ],
)
def test_xarray_operators(formula):
    check(formula, LABELLED)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("X.reset_index(drop=True) @ b + x.reset_index(drop=True).iloc[::-1]", FRAMES),
        ("np.add(x.reset_index(drop=True).iloc[::-1], X.reset_index(drop=True) @ b)", FRAMES),
        ("x * s + x[::-1]", LABELLED),
    ],
)
def test_two_containers_match_their_labels_as_they_do_for_numbers(formula, data):
    with new_model() as model:
        recorded = ppl.Deterministic("d", run(formula, data, variables()))
    values = {model[name]: value for name, value in POINT.items()}
    np.testing.assert_allclose(recorded.eval(values), np.asarray(run(formula, data, POINT)))


def test_a_polars_frame_multiplies():
    check("X @ b", {"X": pl.DataFrame(ARRAYS["X"])})


def test_the_product_is_one_node_that_follows_new_data():
    with new_model() as model:
        scale = ppl.Data("scale", [1.0, 2.0, 3.0])
        ppl.Normal("y", FRAMES["X"] @ (scale * ppl.Flat("b", dims="k")), observed=ARRAYS["x"])
    with new_model() as twin:
        scale = ppl.Data("scale", [1.0, 2.0, 3.0])
        ppl.Normal("y", ARRAYS["X"] @ (scale * ppl.Flat("b", dims="k")), observed=ARRAYS["x"])
    assert model.logp().dprint(file="str") == twin.logp().dprint(file="str")
    model = pickle.loads(pickle.dumps(model))
    model.set_data("scale", [0.0, 1.0, -1.0])
    expected = norm(ARRAYS["x"], ARRAYS["X"] @ (POINT["b"] * [0, 1, -1])).sum()
    assert model.compile_logp()(POINT) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        *(
            (formula, FRAMES)
            for formula in [
                "(X @ b).sum()",
                "(X @ b).mean()",
                "(X @ b).cumsum()",
                "(X @ b).head(3)",
                "(X @ b).iloc[0]",
                "(X @ b).iloc[group]",
                "(X @ b).sort_index()",
                "(X @ b).shift()",
                "(X @ b).where(x > 0, 0)",
                "(X @ b).astype(float)",
                "(X @ b).clip(0, 1)",
                "X @ b > 0",
                "x @ (X @ b)",
                "X.T @ (X @ b)",
                "(X @ b) // 2",
                "np.maximum(X @ b, 0)",
                "np.where(x > 0, X @ b, Z @ a)",
                "np.where(x > 0, X @ b + 1, X @ b - 1)",
                "X @ b + x.iloc[::-1]",
                "(X.reset_index(drop=True) @ b).add(Z.reset_index(drop=True).iloc[::-1] @ a)",
                "(X @ b).iloc[::-1] + s",
                "(X @ b).map(lambda row: row * a)",
                "(X @ (b[:, None] * B)).T",
                "(X @ (b[:, None] * B))[0]",
                "X @ (b[:, None, None] * B)",
            ]
        ),
        *((formula, LABELLED) for formula in ["w * b + x", "(X * b).T", "(X * b)[1:]"]),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_cannot_be_carried_is_refused(formula, data):
    with new_model() as model, pytest.raises(TypeError, match=r"'b'.*ppl\.math\.dot\(X, b\)"):
        ppl.Normal("y", run(formula, data, variables()))
    assert "y" not in model


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("X.mask(X == X.iloc[3, 1]) @ b", r"'y'.*NaN or infinite at row \[3, 1\]"),
        ("Z.mask(Z == Z.iloc[3, 1]) @ b", r"'y'.*NaN or infinite at row \[3, 1\]"),
        ("X @ b + x.mask(x == x.iloc[4])", r"'y'.*NaN or infinite at row 4"),
        ("X.assign(q='north') @ b", r"'b' holds text.*rows \[0, 1\]"),
        ("X.iloc[:, :2] @ a", r"x @ y.*\(5, 2\).*'a' with shape \(3,\)"),
        ("X.iloc[:, :2] @ b", r"'y'.*\(5, 2\).*'b'"),
        ("x @ a", r"\(5,\).*'a' with shape \(3,\)"),
        ("X @ s", r"'s' with shape \(\)"),
        ("X @ a + a", r"x \+ y.*expression of 'a' with shape \(5,\).*'a' with shape \(3,\)"),
    ],
)
def test_bad_data_gets_the_usual_errors(formula, message):
    with new_model(), pytest.raises((ValueError, TypeError), match=message):
        ppl.Normal("y", run(formula, FRAMES, variables()))


def test_numpy_still_takes_a_variable_for_one_object():
    with new_model():
        a, b = list(variables().values())[:2]
        assert not hasattr(a, "__array__")
        assert np.asarray(a)[()] is a
        assert [x.name for x in np.array([a, b])] == ["a", "b"]
        assert pd.Series([a, b]).shape == (2,)
        np.testing.assert_allclose(np.exp(a).eval({a: POINT["a"]}), np.exp(POINT["a"]))
