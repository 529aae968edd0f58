"""Predictions after the data or the labels have changed."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytensor
import pytest
import xarray as xr

import ppl_logp as ppl
from ppl_logp import results
from ppl_logp.distributions import transforms
from ppl_logp.model.data import data_groups
from tests.composite import table_joint, table_univariate
from tests.distributions import test_table
from tests.model.helpers import fit, logp_at, norm, pooled

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SAMPLE = ("chain", "draw")
X = np.linspace(1, 3, 4)


def predict(draws, name="y", **options):
    made = ppl.sample_posterior_predictive(draws, var_names=name, random_seed=1, **options)
    return pooled(made.posterior_predictive[name])


def stored(model=None, coords=None, **arrays):
    """Two equal draws of each (dims, value), as a Dataset, or as a result with the data of `model`."""
    draws = xr.Dataset({k: ((*SAMPLE, *dims), [[x, x]]) for k, (dims, x) in arrays.items()}, coords)
    return draws if model is None else results.container({"posterior": draws, **data_groups(model.registry)})


# ---- shapes


def custom(size=(), **axes):
    def random(mu, rng=None, size=None, event=size):
        return rng.normal(mu, size=(*(size or ()), *event))

    return lambda mu: ppl.CustomDist.dist(mu, logp=lambda x, mu: -((x - mu) ** 2), random=random, **axes)


def walk(mu, sigma=1.0):
    return ppl.GaussianRandomWalk.dist(mu, sigma, init_dist=ppl.Normal.dist())


TABLES = (
    [*{row.name.split()[0]: row for row in test_table.ROWS}.values()]
    + table_univariate.ROWS
    + table_joint.ROWS
)
PLAIN = {row.build for row in test_table.ROWS}
# Each row: how to build it, its parameters, and one observation.
FAMILIES = {row.name: (row.build, row.ordinary.parameters, row.ordinary.values[0]) for row in TABLES} | {
    "walk of open length": (walk, {"mu": 1.0, "sigma": 2.0}, X),
    "walk from data": (
        lambda x: ppl.RandomWalk.dist(ppl.Normal.dist(x), ppl.Laplace.dist(0, 1)),
        {"x": 1.0},
        X,
    ),
    "vector walk of open length": (
        lambda mu: ppl.MvGaussianRandomWalk.dist(
            mu, cov=np.eye(2), init_dist=ppl.MvNormal.dist(0, np.eye(2))
        ),
        {"mu": [1.0, 2.0]},
        X.reshape(2, 2),
    ),
    "AR of open length": (
        lambda rho, sigma: ppl.AR.dist(rho, sigma, init_dist=ppl.Normal.dist(), ar_order=1),
        {"rho": [0.5], "sigma": 1.0},
        X,
    ),
    "GARCH11 of open length": (lambda omega: ppl.GARCH11.dist(omega, 0.1, 0.2, 1), {"omega": 1.0}, X),
    "zero sum of open length": (lambda s: ppl.ZeroSumNormal.dist(s[:, None]), {"s": 1.0}, X - X.mean()),
    "mixture of walks": (lambda mu: ppl.Mixture.dist([0.5, 0.5], [walk(mu), walk(-mu)]), {"mu": 1.0}, X),
    "custom": (custom(), {"mu": 1.0}, 0.5),
    "custom with a signature": (custom((4,), signature="(n)->(n)"), {"mu": X}, X),
    "custom with ndim_supp": (custom((4,), ndim_supp=1), {"mu": X}, X),
}


@pytest.mark.parametrize(("build", "parameters", "value"), FAMILIES.values(), ids=FAMILIES)
def test_new_data_give_the_predictions_of_a_new_model(build, parameters, value):
    def rows(x, count):
        return np.repeat([x], count, axis=0)

    def declare(name, count, as_data):
        with ppl.Model(model=None) as model:
            dist = build(**parameters | {name: as_data(rows(parameters[name], count))})
            model.register("y", dist, observed=rows(value, count))
        return model

    points = [{"unused": 0}] * 2
    # Every parameter of a plain family gives its shape by the same code, so one stands for all.
    for name in list(parameters)[: 1 if build in PLAIN else None]:
        model = declare(name, 3, lambda x: ppl.Data("x", x))
        for count in (1, 5):
            model.set_data("x", rows(parameters[name], count))
            draws = predict(points, model=model)
            assert draws.shape == (2, count, *np.shape(value))
        np.testing.assert_allclose(draws, predict(points, model=declare(name, count, np.asarray)))


# ---- stored values


def line(x, y=2 * X):
    mean = ppl.Deterministic("mean", ppl.Normal("b", 0, 5) * x)
    ppl.Normal("y", mean, 1e-6, observed=y)


def test_a_stored_mean_needs_a_record_of_its_data():
    with ppl.Model() as model:
        line(ppl.Data("x", X))
        ppl.Data("unrelated", 0)
        result = stored(model, mean=(["i"], 2 * X))
        ppl.set_data({"unrelated": 1})
        np.testing.assert_allclose(predict(result)[0], 2 * X, atol=1e-4)
        ppl.set_data({"x": -X})
        with pytest.warns(UserWarning, match="'b' is not among the draws"):
            assert not np.allclose(predict(result)[0], 2 * X, atol=1e-4)
        for bare in (result.posterior, [{"mean": 2 * X}]):
            with pytest.warns(UserWarning, match="'mean' .* keeps its stored values.* no record of 'x'"):
                predict(bare)
            np.testing.assert_allclose(predict(bare, freeze_vars="mean")[0], 2 * X, atol=1e-4)


def test_a_stored_mean_sees_a_change_in_a_response_that_it_reads():
    with ppl.Model() as model:
        line(y := ppl.Data("response", X), y)
        result = stored(model, mean=(["i"], 2 * X))
        ppl.set_data({"response": X})
        np.testing.assert_allclose(predict(result)[0], 2 * X, atol=1e-4)
        ppl.set_data({"response": -X})
        with pytest.warns(UserWarning, match="'b' is not among the draws"):
            predict(result)


def test_arrays_that_no_result_records_are_trusted_only_in_the_fitted_model():
    with ppl.Model() as model:
        line(X)
        predict(result := stored(model, mean=(["i"], 2 * X)))
    with ppl.Model(), pytest.warns(UserWarning, match="no record of 'an array'"):
        line(-X)
        predict(result)
    with ppl.Model() as model:
        line(x := pytensor.shared(X, name="x"))
        predict(result := stored(model, mean=(["i"], 2 * X)))
        x.set_value(-X)
        with pytest.warns(UserWarning, match="no record of 'x'"):
            predict(result)


@pytest.mark.parametrize("change", [{"g": ["b", "a"]}, {"g": ["a", "b", "c"]}, "centre"], ids=str)
def test_a_stored_mean_sees_a_change_behind_a_variable_that_was_not_stored(change):
    with ppl.Model(coords={"g": ["a", "b"]}) as model:
        effects = ppl.Normal("effects", ppl.Data("centre", 0.0), dims="g")
        ppl.Normal("y", ppl.Deterministic("first", effects[0]), observed=0.0)
        result = stored(model, {"g": ["a", "b"]}, first=([], 1.0))
        ppl.set_data({"centre": 1.0}) if change == "centre" else ppl.set_data({}, coords=change)
        with pytest.warns(UserWarning, match="'effects' is not among the draws"):
            predict(result)


def test_an_effect_for_each_row_is_not_kept_in_silence():
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("latent", ppl.Deterministic("twice", 2 * ppl.Data("x", X))), observed=X)
        predict(result := stored(model, latent=(["i"], X)))
        ppl.set_data({"x": -X})
        for draws, reason in ((result, "'x' changed"), (result.posterior, "no record of 'x'")):
            with pytest.warns(UserWarning, match=f"'latent' keeps its posterior draws, though .*{reason}"):
                predict(draws)


def test_a_prior_whose_inputs_were_never_replaced_gives_no_warning():
    with ppl.Model():
        centre, other = pytensor.shared(np.array(0.0), name="centre"), pytensor.shared(np.array(1.0))
        shifted = ppl.Deterministic("shifted", centre + ppl.Normal("a") * X)
        ppl.Normal("y", ppl.Normal("b", shifted, ppl.Data("s", 2.0)), other, observed=X)
        other.set_value(np.array(2.0))
        ppl.set_data({"s": 2.0})
        predict(points := [{"a": 0.0, "b": X}])
        ppl.set_data({"s": 3.0})
        centre.set_value(np.array(1.0))
        with pytest.warns(UserWarning, match="'b' keeps .* no record of ('s', 'centre'|'centre', 's')"):
            predict(points)


def test_the_draws_of_a_fit_know_its_data():
    with ppl.Model() as model:
        line(ppl.Data("x", X))
        result = fit(model, 5, 1, tune=5, var_names=["mean"])
        predict(result.posterior)
        ppl.set_data({"x": -X})
        bare = results.group_of(result, "posterior")
        overwritten = results.container({"posterior": bare, **data_groups(model.registry)})
        for draws in (bare, overwritten):
            with pytest.warns(UserWarning, match="'b' is not among the draws"):
                predict(draws)


def test_draws_without_labels_are_not_matched_to_new_ones_in_silence():
    with ppl.Model(coords={"g": ["a", "b"]}):
        ppl.Normal("y", ppl.Normal("a", dims="g"), observed=[0, 0])
        ppl.set_data({}, coords={"g": pd.Categorical(["a", "b"])})
        predict([{"a": [1, 2]}])
        ppl.set_data({}, coords={"g": ["b", "a"]})
        with pytest.warns(UserWarning, match="labels of 'g' have changed.*matched by position"):
            predict([{"a": [1, 2]}])


def test_freezing_the_parts_of_an_imputed_variable():
    draws = stored(x_unobserved=(["i"], [7.0]), w_unobserved=(["i"], [7.0]))
    with ppl.Model() as model, pytest.warns(ppl.ImputationWarning):
        x = ppl.Normal("x", 100, observed=[1, np.nan, 3])
        ppl.Deterministic("y", 2 * x)
        ppl.Poisson("counts", 100, observed=[1, np.nan])
        ppl.GaussianRandomWalk("w", init_dist=ppl.Normal.dist(), observed=[1, np.nan, 3])
    with model:
        for frozen in (["x_observed", "x_unobserved"], "x_observed"):
            np.testing.assert_array_equal(predict(draws, freeze_vars=frozen)[0], [2, 14, 6])
        seen, gap, _ = predict(draws, freeze_vars="x_observed", sample_vars="x_unobserved")[0]
        assert seen == 2 and gap > 150
        seen, gap, _ = predict(draws, freeze_vars="x_unobserved")[0]
        assert seen > 150 and gap == 14
        seen, gap = predict(draws, "counts", freeze_vars="counts")[0]
        assert seen == 1 and gap > 50
        np.testing.assert_array_equal(predict(draws, "w", freeze_vars="w_observed")[0], [1, 7, 3])
        with pytest.raises(ValueError, match="'w' is frozen only in part"):
            predict(draws, "w", freeze_vars="w_unobserved")


def test_names_are_short_inside_a_nested_model():
    with ppl.Model(), ppl.Model("inner"):
        ppl.Normal("y", ppl.Normal("a") + ppl.Normal("b", 5, 1e-9), 1e-9, observed=0.0)
        made = ppl.sample_posterior_predictive(
            [{"inner::a": 1, "inner::b": 1}], var_names="y", sample_vars="b", freeze_vars="a"
        )
        assert made.posterior_predictive["inner::y"].item() == pytest.approx(6)
        assert list(ppl.sample_prior_predictive(1, var_names="a").prior.data_vars) == ["inner::a"]


# ---- labels

DAYS = ["2022-05-01", "2022-05-02", None]
NOON = pd.to_datetime(DAYS, utc=True) + pd.Timedelta(hours=12)
# Each list holds the same three labels in several forms.
LABELS = {
    "numbers": [
        [10, 20, None],
        [10.0, 20.0, np.nan],
        np.float32([10, 20, np.nan]),
        pd.array([10, 20, pd.NA], "Int64"),
        pd.Categorical([10, 20, None]),
        pl.Series([10, 20, None]),
        np.ma.array([10, 20, 30], mask=[0, 0, 1]),
    ],
    "integers": [
        range(3),
        [0.0, 1.0, 2.0],
        np.uint8([0, 1, 2]),
        pd.RangeIndex(3),
        np.array([0, 1, 2], object),
    ],
    "fractions": [[0.1, 0.2, 0.3], np.float32([0.1, 0.2, 0.3])],
    "flags": [[True, False, None], pd.array([True, False, None], "boolean"), pl.Series([True, False, None])],
    "text": [
        ["None", "b", None],
        ["None", "b", np.nan],
        pd.array(["None", "b", None], "string"),
        pd.CategoricalIndex(["None", "b", None]),
        pl.Series(["None", "b", None], dtype=pl.Categorical),
    ],
    "bytes": [list("abc"), np.array([b"a", b"b", b"c"]), np.array(list("abc"), np.dtypes.StringDType())],
    "days": [
        pd.to_datetime(DAYS),
        np.array(DAYS, "datetime64[D]"),
        np.array(DAYS, "datetime64[ns]"),
        [dt.date(2022, 5, 1), dt.date(2022, 5, 2), None],
        pl.Series(DAYS).str.to_date(),
        DAYS,
    ],
    "zones": [NOON, NOON.tz_convert("Asia/Tokyo"), list(NOON.tz_convert("America/Lima"))],
    "durations": [np.array([1, 2, "NaT"], "m8[h]"), [dt.timedelta(hours=1), dt.timedelta(hours=2), None]],
    "pairs": [
        pd.MultiIndex.from_arrays([list("aab"), [1, 2, 1]]),
        list(zip(np.array(list("aab")), np.array([1, 2, 1]), strict=True)),
    ],
}


@pytest.mark.parametrize("forms", LABELS.values(), ids=LABELS)
def test_labels_are_compared_by_value(forms, tmp_path):
    with ppl.Model(coords={"g": forms[0]}) as model:
        ppl.Normal("a", dims="g")
        draws = ppl.sample_prior_predictive(2, var_names="a").prior
        draws.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
        saved, expected = xr.load_dataset(tmp_path / "draws.nc", engine="h5netcdf"), pooled(draws["a"])
        for labels in forms:
            model.add_coord("g", labels)
            ppl.set_data({}, coords={"g": labels})
            np.testing.assert_array_equal(predict(saved, "a"), expected)
            for source, part in ((saved, slice(None, None, -1)), (draws, slice(2, None))):
                ppl.set_data({}, coords={"g": labels[part]})
                np.testing.assert_array_equal(predict(source, "a"), expected[:, part])
            ppl.set_data({}, coords={"g": forms[0]})
        with pytest.raises(ValueError, match="exists with other coords"):
            model.add_coord("g", forms[0][::-1])


@pytest.mark.parametrize(
    ("before", "after", "places"),
    [
        (np.array([b"a", b"b"]), np.array([b"a", b"b"]), [0, 1]),
        ([1, "a", 2], [2, 1], [2, 0]),
        (pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]), [("b", 2.0)], [1]),
        (pd.cut([1, 5], [0, 2, 6]).categories, pd.IntervalIndex.from_breaks([2.0, 6.0]), [1]),
        ([Decimal("1.5"), Decimal("2")], [2, 1.5], [1, 0]),
        (pd.array([2**60, 2**60 + 1, None], "Int64"), [2**60 + 1, 2**60], [1, 0]),
    ],
)
def test_labels_keep_their_draws_when_their_form_changes(before, after, places):
    with ppl.Model(coords={"g": before}):
        ppl.Normal("a", dims="g")
        draws = ppl.sample_prior_predictive(2).prior
        ppl.set_data({}, coords={"g": after})
        np.testing.assert_array_equal(predict(draws, "a"), pooled(draws["a"])[:, places])


def test_labels_that_line_nothing_up_are_announced():
    with ppl.Model(coords={"g": [1, 2]}):
        ppl.Normal("a", 100, dims="g")
        for labels in (["1", "2"], [1, 1]):
            with pytest.warns(
                UserWarning, match="other labels than its draws, so it is drawn from its prior"
            ):
                assert predict(stored(None, {"g": labels}, a=(["g"], [0.0, 1.0])), "a").min() > 50


def test_new_labels_under_a_joint_constraint():
    coords = {"row": ["p", "q"], "k": ["a", "b", "c"]}
    values = np.array([[-1.0, 0, 1], [-3, 1, 2]])
    draws = stored(None, coords, cuts=(coords, values), effects=(coords, values))
    with ppl.Model(coords=coords):
        ppl.Normal("cuts", dims=("row", "k"), transform=transforms.ordered)
        ppl.ZeroSumNormal("effects", dims=("row", "k"))

        def relabelled(name, **labels):
            ppl.set_data({}, coords=coords | labels)
            return predict(draws, name)[0]

        with pytest.warns(UserWarning, match="keeps its posterior draws at known labels"):
            known, new = relabelled("cuts", row=["q", "new"], k=["a", "c"])
        assert list(known) == [-3, 2] and new[0] < new[1]
        np.testing.assert_array_equal(relabelled("effects", k=list("cba")), values[:, ::-1])
        for name, labels, fault in [
            ("cuts", "abcd", "new labels along an axis whose elements depend"),
            ("effects", "abcd", "new labels along an axis whose elements depend"),
            ("cuts", "bac", "its ordered transform does not allow"),
        ]:
            ppl.set_data({}, coords={"k": list(labels)})
            with pytest.raises(ValueError, match=f"'{name}' has .*{fault}"):
                predict(draws, name)


# ---- writing into arrays


def test_the_arrays_of_a_model_are_read_only():
    def assert_sealed(model):
        arrays = model["x"].get_value(borrow=True), model.dim_lengths["g"].get_value(borrow=True)
        assert not any(x.flags.writeable for x in (*arrays, model.registry.dimensions["g"].labels))
        with pytest.raises(ValueError, match="WRITEABLE"):
            arrays[0].flags.writeable = True

    with ppl.Model(coords={"g": range(4)}) as model:
        x = ppl.Data("x", X, dims="g")
        ppl.Normal("y", ppl.Normal("b") * x, observed=np.zeros(4))
    assert_sealed(model)
    model.set_data("x", -X, coords={"g": list("abcd")})
    for twin in (model, model.copy(), pickle.loads(pickle.dumps(model, protocol=4))):
        assert_sealed(twin)
    lent = 3 * X
    for _ in range(2):
        x.set_value(lent, borrow=True)
        assert_sealed(model)
        assert logp_at(model, b=1) == pytest.approx(norm([1, *lent]).sum())
        lent += 1
        np.testing.assert_allclose(x.get_value(), lent - 1)


def test_a_write_into_a_users_shared_variable_is_seen():
    lent = X.copy()
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("b") * pytensor.shared(lent, borrow=True), observed=np.zeros(4))
    logp = model.compile_logp()
    for _ in range(3):
        assert logp({"b": 1.0}) == pytest.approx(norm([1, *lent]).sum())
        lent += 1
