"""Every family treats a gap rightly or refuses it by name. The judge is the density of the complete data."""

import arviz as az
import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl
from ppl_logp.graph.evaluation import evaluate, evaluate_at
from ppl_logp.model.front_end import ModelFrontEnd
from ppl_logp.predictive.likelihood import _pointwise
from tests.model.families import ROWS
from tests.model.helpers import fit, logp_at

pytestmark = pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")
T, NAN = 1.2, np.nan


def test_every_family_has_a_row():
    exported = [getattr(ppl.distributions, name) for name in ppl.distributions.__all__]
    families = {x for x in exported if isinstance(x, type) and not x.__module__.endswith(".base")}
    families.remove(ppl.Simulator)  # It has no density to impute from.
    assert ppl.Normal in families and families <= {row.family for row in ROWS.values()}


def with_gap(values, index):
    values = np.array(values, float)
    values[index] = NAN
    return values


def trials(row):
    """Each way to give each kind of gap, with the observations and what should become of them."""
    whole = with_gap(row.values, 1)
    in_data = "left out" if row.splits else "refused"
    found = {"array": (whole, row.whole), "data": (whole, in_data), "later": (whole, in_data)}
    if row.part:
        part = with_gap(row.values, (2, 1, 0)[: whole.ndim])
        found |= {
            "array part": (part, row.part),
            "data part": (part, "refused"),
            "later part": (part, "refused"),
        }
    return found


def declare(row, way, values, t):
    if way.startswith("later"):
        row.declare(way, t, ppl.Data(f"{way} values", np.array(row.values, float)))
        ppl.set_data({f"{way} values": values})
    else:
        row.declare(way, t, values if way.startswith("array") else ppl.Data(f"{way} values", values))


def modelled(row, ways):
    """The model, and a draw in which each imputed value is the one that was taken out."""
    with ppl.Model() as model:
        t = ppl.Flat("t")
        for way, (values, _) in ways.items():
            declare(row, way, values, t)
    gaps = {
        f"{way}_unobserved": np.isnan(values) for way, (values, fate) in ways.items() if fate == "imputed"
    }
    return model, {"t": T} | {
        name: np.array(row.values, model[name].dtype)[gap] for name, gap in gaps.items()
    }


@pytest.mark.parametrize("name", ROWS)
def test_a_gap_is_imputed_left_out_or_refused(name):
    row, ways = ROWS[name], {}
    for way, (values, fate) in trials(row).items():
        if fate != "refused":
            ways[way] = values, fate
            continue
        with pytest.raises(ValueError, match=f"'{way}'.*missing at"):
            modelled(row, {way: (values, fate)})[0].logp()
    if not ways:
        return
    (terms,) = evaluate([row.dist(T).logp(row.values)])

    # Gaps that come by set_data give the graph of those that were there at first, so one is compiled.
    later = {way: ways.pop(way) for way in ["later"] if way in ways}
    for chosen, backend in ((later, "pytensor"), (ways, "llvm")):
        model, draw = modelled(row, chosen)
        assert [x.name for x in model.free_RVs] == list(draw)
        points = [x.unconstrain(pt.constant(np.array(draw[x.name]))) for x in model.free]
        points = evaluate(model.in_values(points), {model["t"]: T})
        q = np.concatenate([np.ravel(x) for x in points], dtype=float)
        at = dict(zip(model.value_vars, points, strict=True))
        if backend == "llvm":
            density = ModelFrontEnd(model.registry, "", "stable").density(jacobian=False).value_and_grad()
            logp, gradient = density(q)
        else:
            (logp,) = evaluate_at([model.logp(jacobian=False)], at)
        wanted = [terms if fate == "imputed" else np.delete(terms, 1) for _, fate in chosen.values()]
        assert logp == pytest.approx(sum(map(np.sum, wanted)), rel=1e-10)
    steps = 1e-6 * np.eye(len(q))[: 1 if model.discrete_value_vars else None]
    slopes = [(density(q + step)[0] - density(q - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient[: len(steps)], slopes, rtol=1e-5, atol=1e-6)

    if not row.splits:
        with pytest.raises(ValueError, match="'array' is missing at row 1"):
            ppl.compute_log_likelihood([draw], model=model)
        return
    for way, (values, fate) in ways.items():
        seen, name = ~np.isnan(values).reshape(4, -1).any(axis=1), way + "_observed" * (fate == "imputed")
        entry, rows = _pointwise(model.registry, model.registry.entries[name])
        (pointwise,) = evaluate_at(model.in_values([entry.variable]), at)
        np.testing.assert_allclose(pointwise, terms[seen], rtol=1e-10, atol=1e-12)
        assert rows is None or list(rows) == list(np.flatnonzero(seen))


def test_an_imputed_value_of_a_users_family_has_its_jacobian():
    with ppl.Model() as model:
        ROWS["subclass"].declare("y", 3.0, [1.0, NAN])
    assert logp_at(model, y_unobserved_log__=0.4) == pytest.approx(
        stats.chi.logpdf([1, np.exp(0.4)], 3).sum() + 0.4
    )


def test_one_series_with_a_gap_has_no_pointwise_log_likelihood():
    with ppl.Model(), pytest.raises(ValueError, match="'y' has no pointwise log likelihood"):
        ROWS["AR"].declare("y", ppl.HalfNormal("t"), [0.1, NAN, 0.3])
        ppl.sample(idata_kwargs={"log_likelihood": True})


def test_a_gap_in_a_vector_is_announced_with_the_log_likelihood():
    with ppl.Model(coords={"day": list("abc")}):
        ppl.MvNormal("y", ppl.Normal("t"), np.eye(2), observed=[[1, 2], [NAN, 1], [0, 0]], dims=("day", None))
        with pytest.warns(ppl.ImputationWarning, match="'y' has no pointwise.*row 1"):
            terms = ppl.compute_log_likelihood([{"t": 0.0}], extend_inferencedata=False)
    assert list(terms["day"].values) == ["a", "c"]
    np.testing.assert_allclose(terms["y_observed"][0, 0], stats.norm.logpdf([[1, 2], [0, 0]]).sum(axis=1))


READERS = {
    "a mean": lambda y, t: ppl.Normal("reader", y * t, observed=[1, 2, 3]),
    "a prior": lambda y, t: ppl.Normal("reader", y),
    "a Potential": lambda y, t: ppl.Potential("reader", -t * y.sum()),
    "a bound": lambda y, t: ppl.Flat("reader", transform=ppl.distributions.transforms.Interval(y[1], None)),
    "a closure": lambda y, t: ppl.CustomDist("reader", t, logp=lambda x, t: -x * t * y, observed=[1, 2, 3]),
    "a comparison": lambda y, t: ppl.Deterministic("reader", ppl.math.switch(y > 2, t, 0.0)),
    "a rank": lambda y, t: ppl.Deterministic("reader", t * pt.sort(y)[1]),
    "an integer": lambda y, t: ppl.Deterministic("reader", ppl.Deterministic("step", y * t).astype("int64")),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("family", [ppl.Poisson, ppl.Exponential])
def test_what_would_read_a_placeholder_is_refused(reader, family):
    with ppl.Model():
        t = ppl.HalfNormal("t")
        READERS[reader](family("y", t, observed=ppl.Data("seen", [1.0, 2.0, 3.0])), t)
        ppl.set_data({"seen": [1, NAN, 3]})
        with pytest.raises(
            ValueError, match="'(reader|step)' depends on .* 'y', some of whose values are missing"
        ):
            ppl.sample()


def test_a_deterministic_is_nan_at_a_continuous_gap_and_refused_at_a_missing_count():
    with ppl.Model():
        t = ppl.HalfNormal("t")
        y = ppl.Normal("y", t, observed=ppl.Data("seen", [1, NAN, 3]))
        ppl.Deterministic("residual", y - t)
        ppl.Deterministic("filled", ppl.math.switch(pt.isnan(y), t, y) * y.shape[0])
        found = ppl.compute_deterministics([{"t": 2.0}])
        np.testing.assert_array_equal(found["residual"][0, 0], [-1, NAN, 1])
        np.testing.assert_array_equal(found["filled"][0, 0], [3, 6, 9])
        ppl.Deterministic("excess", ppl.Poisson("count", t, observed=ppl.Data("tally", [1, NAN])) - t)
        assert np.isfinite(ppl.sample_prior_predictive(3).prior_predictive["excess"]).all()
        for call in (ppl.sample, ppl.find_MAP, lambda: ppl.compute_deterministics([{"t": 2.0}])):
            with pytest.raises(ValueError, match="'excess' depends on Poisson 'count'.*observed array"):
                call()


@pytest.mark.parametrize("hide", [lambda x: x > 0, lambda x: x.astype("int64")])
def test_a_response_cannot_hide_its_gaps(hide):
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Flat("t"), observed=hide(ppl.Data("seen", [1.0, 1.0])))
        assert logp_at(model, t=0.0) == pytest.approx(2 * stats.norm.logpdf(1))
        ppl.set_data({"seen": [NAN, 0]})
        with pytest.raises(ValueError, match="'y' are missing at row 0"):
            model.logp()


def checked_fit(family, observed, dims):
    with ppl.Model() as model:
        family("y", ppl.Gamma("t", 2, 1), observed=observed, dims=dims)
        result = fit(model, 100, idata_kwargs={"log_likelihood": True})
        return ppl.sample_posterior_predictive(result, extend_inferencedata=True, random_seed=1)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_loo_pit_lines_up_once_the_rows_that_were_left_out_are_dropped():
    result = checked_fit(ppl.Poisson, [0, NAN, 3, 9], "day")
    low, middle, high = np.asarray(loo_pit(result.sel(day=result.log_likelihood["day"].values), "y"))
    assert low < 0.2 < middle < 0.9 < high


def loo_pit(result, name):
    return az.loo_pit(result, y=name) if az.__version__ < "1" else az.loo_pit(result, var_names=name)[name]


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_loo_pit_lines_up_with_the_observed_part():
    result = checked_fit(ppl.Normal, [-3, NAN, 1, 5], "day")
    assert az.loo(result, pointwise=True).pareto_k.shape == (3,)
    np.testing.assert_array_equal(result.observed_data["y_observed"], [-3, 1, 5])
    low, middle, high = np.asarray(loo_pit(result, "y_observed"))
    assert low < 0.1 < middle < 0.9 < high


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize(
    ("observed", "dims"),
    [
        ([1, NAN, 3], None),
        ([1, NAN, 3], "day"),
        ([1, NAN, NAN], "day"),
        ([[1, 2], [NAN, NAN]], None),
        ([[1, NAN], [NAN, 2]], ("day", "shop")),
    ],
)
def test_loo_pit_cannot_pair_rows_that_were_left_out(observed, dims):
    result = checked_fit(ppl.Poisson, observed, dims)
    np.testing.assert_array_equal(result.observed_data["y"], observed)
    assert az.loo(result, pointwise=True).pareto_k.size == np.isfinite(observed).sum()
    with pytest.raises((ValueError, IndexError)):
        loo_pit(result, "y")


@pytest.mark.filterwarnings("ignore")
def test_a_missing_or_dummy_count_is_not_made_an_integer():
    with ppl.Model() as model:
        tally = ppl.Poisson("tally", ppl.Exponential("rate"), observed=ppl.Data("seen", [1, np.nan]))
    with pytest.raises(ValueError, match="'tally', some of whose values are missing"):
        model.compile_fn(tally + 1)
    with ppl.Model():
        ppl.Poisson("dummy", 1.0, observed=[0.5, 0.5])
        assert ppl.sample_prior_predictive(2).observed_data["dummy"].values.tolist() == [0.5, 0.5]
