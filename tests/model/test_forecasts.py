"""A series goes on into later labels from each draw's own last state."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import ppl_logp as ppl
from ppl_logp import results
from ppl_logp.distributions.timeseries.base import TimeSeries
from ppl_logp.model.data import data_groups
from ppl_logp.model.dimensions import label_codes
from tests.composite.helpers import assert_mean_is_zero
from tests.distributions.checks import FALSE_ALARM
from tests.model.helpers import fit, pooled

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::DeprecationWarning")
COUNT, OLD, NEW = 1500, 6, 3
START, PAIR = ppl.Normal.dist(0, 3), ppl.MvNormal.dist(0, np.eye(2))
COV = np.array([[1, 0.6], [0.6, 2]])
TABLE = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3))


def garch_variances(x):
    variances = [np.full(x.shape[:-1], 4.0)]
    for value in np.moveaxis(x, -1, 0)[:-1]:
        variances.append(0.1 + 0.3 * value**2 + 0.65 * variances[-1])
    return np.stack(variances, axis=-1)[..., 2:]


def white(steps):
    return np.linalg.solve(np.linalg.cholesky(COV), steps[..., None])[..., 0]


def spread(x, masses):
    """Uniform numbers, if each x has these masses along their last axis."""
    below = np.where(np.arange(masses.shape[-1]) < x[..., None], masses, 0).sum(axis=-1)
    return (
        below
        + np.random.default_rng(0).random(x.shape) * np.take_along_axis(masses, x[..., None], -1)[..., 0]
    )


#: The arguments, and the map from a series to independent uniform numbers for its last steps.
SERIES = {
    ppl.GaussianRandomWalk: (
        {"mu": 1, "sigma": 0.5, "init_dist": START},
        lambda x: stats.norm.cdf(np.diff(x), 1, 0.5),
    ),
    ppl.RandomWalk: (
        {"init_dist": ppl.Poisson.dist(9), "innovation_dist": ppl.Bernoulli.dist(0.3)},
        lambda x: spread(np.diff(x), np.broadcast_to([0.7, 0.3], (*np.diff(x).shape, 2))),
    ),
    ppl.MvGaussianRandomWalk: (
        {"mu": [1, 0], "cov": COV, "init_dist": PAIR},
        lambda x: stats.chi2.cdf(np.square(white(np.diff(x, axis=-2) - [1, 0])).sum(axis=-1), 2),
    ),
    ppl.MvStudentTRandomWalk: (
        {"nu": 4, "mu": 0, "scale": COV, "init_dist": PAIR},
        lambda x: stats.f.cdf(np.square(white(np.diff(x, axis=-2))).mean(axis=-1), 2, 4),
    ),
    ppl.AR: (
        {"rho": [1, 1.2, -0.5], "constant": True, "init_dist": START},
        lambda x: stats.norm.cdf(x[..., 2:], 1 + 1.2 * x[..., 1:-1] - 0.5 * x[..., :-2]),
    ),
    ppl.GARCH11: (
        {"omega": 0.1, "alpha_1": 0.3, "beta_1": 0.65, "initial_vol": 2},
        lambda x: stats.norm.cdf(x[..., 2:], 0, np.sqrt(garch_variances(x))),
    ),
    ppl.EulerMaruyama: (
        {
            "dt": 0.25,
            "sde_fn": lambda x, a: (-a * x, (1 + x * x) ** 0.5),
            "sde_pars": [2],
            "init_dist": START,
        },
        lambda x: stats.norm.cdf(x[..., 1:], x[..., :-1] / 2, np.hypot(1, x[..., :-1]) / 2),
    ),
    ppl.DiscreteMarkovChain: (
        {"P": TABLE, "n_lags": 2, "init_dist": ppl.DiscreteUniform.dist(0, 2)},
        lambda x: spread(x[..., 2:], TABLE[x[..., :-2], x[..., 1:-1]]),
    ),
}


def test_every_series_has_a_row():
    exported = [getattr(ppl, name) for name in ppl.distributions.__all__]
    assert {x for x in exported if isinstance(x, type) and issubclass(x, TimeSeries)} == set(SERIES)


def result_of(model, count=COUNT):
    """Prior draws in place of a fit."""
    arrays = {x.name: (x.dims, ppl.draw(x.variable, count, random_seed=1)[None]) for x in model.free}
    arrays = arrays or {"unused": ((), np.zeros((1, count)))}  # ArviZ 0.23 would drop an empty group.
    draws = results.labelled(arrays, model.registry.labels, results.sample_coords(1, count))
    return results.container({"posterior": draws, **data_groups(model.registry)})


def predict(result, name="x", **options):
    made = ppl.sample_posterior_predictive(result, var_names=name, random_seed=2, **options)
    return pooled(made.posterior_predictive[name])


def assert_uniform(numbers):
    numbers = numbers.reshape(len(numbers), -1)
    assert stats.kstest(numbers, "uniform").pvalue.min() > FALSE_ALARM / numbers.shape[1]
    assert_mean_is_zero((numbers[:, 1:] - 0.5) * (numbers[:, :-1] - 0.5))


@pytest.mark.parametrize("first", [0, OLD - 1, OLD], ids=["whole", "window", "future"])
@pytest.mark.parametrize("is_observed", [False, True], ids=["latent", "observed"])
@pytest.mark.parametrize("family", SERIES, ids=lambda family: family.__name__)
def test_a_panel_goes_on_beside_a_new_series(family, is_observed, first):
    arguments, to_uniform = SERIES[family]
    state = (2,) * family.__name__.startswith("Mv")
    seen = ppl.draw(family.dist(**arguments, shape=(2, OLD, *state)), random_seed=3) if is_observed else None
    with ppl.Model(coords={"shop": ["a", "b"], "day": range(OLD), "part": [0, 1]}) as model:
        family("x", **arguments, observed=seen, dims=("shop", "day", "part")[: 2 + len(state)])
        result = result_of(model)
        ppl.set_data({}, coords={"shop": ["b", "new", "a"], "day": range(first, OLD + NEW)})
        with pytest.warns(UserWarning, match="'x' goes on from its past, and its new series"):
            drawn = predict(result)
    past = np.broadcast_to(seen, (COUNT, *seen.shape)) if is_observed else pooled(result.posterior["x"])
    np.testing.assert_array_equal(drawn[:, [2, 0], : OLD - first], past[:, :, first:])
    assert drawn.dtype == past.dtype
    assert_uniform(to_uniform(np.concatenate([past[:, :, :first], drawn[:, [2, 0]]], axis=2))[..., -NEW:])
    fresh = ppl.draw(family.dist(**arguments, shape=drawn.shape[2:]), COUNT, random_seed=4)
    tests = stats.ks_2samp(drawn[:, 1].reshape(COUNT, -1), fresh.reshape(COUNT, -1), method="asymp")
    assert tests.pvalue.min() > FALSE_ALARM / len(tests.pvalue)


def test_a_fitted_walk_continues_into_new_labels():
    y = 50 + np.random.default_rng(0).normal(0, 0.5, 30).cumsum()
    with ppl.Model(coords={"t": range(30)}) as model:
        sigma = ppl.HalfNormal("sigma")
        z = ppl.GaussianRandomWalk("z", sigma=sigma, init_dist=ppl.Flat.dist(), dims="t")
        ppl.Normal("y", z, 1e-3, observed=ppl.Data("seen", y, dims="t"), dims="t")
        result = fit(model)
        ppl.set_data({"seen": np.zeros(35)}, coords={"t": range(35)})
        drawn = predict(result, "y")
    np.testing.assert_allclose(drawn[:, :30], np.broadcast_to(y, (len(drawn), 30)), atol=0.01)
    assert_uniform(stats.norm.cdf(np.diff(drawn[:, 29:]) / pooled(result.posterior["sigma"])[:, None]))


def drifting(labels, observed=None, **options):
    """A walk that rises by one a step, so that its forecast is known."""
    model = ppl.Model(coords={} if labels is None else {"t": labels}, model=None)
    with model:
        data = observed and ppl.Data("seen", np.array(observed, float), dims="t")
        ppl.GaussianRandomWalk("x", 1, 1e-9, init_dist=START, observed=data, dims="t", **options)
    return model


MONTHS, DAYS = (
    pd.date_range("2020-11", periods=6, freq="MS"),
    pd.date_range("2021-03-25", periods=6, tz="CET"),
)
CONTINUATIONS = {
    "months": (MONTHS[:3], MONTHS),
    "later months alone": (MONTHS[:3], MONTHS[3:]),
    "periods": (MONTHS.to_period()[:3], MONTHS.to_period()[3:]),
    "dates, then their text": (MONTHS[:3], MONTHS.strftime("%Y-%m-%d")[3:]),
    "a change of the clocks": (DAYS[:3], DAYS[3:]),
    "durations": (DAYS[:3] - DAYS[0], DAYS[3:] - DAYS[0]),
    "uneven": ([1, 2, 5], [1, 2, 5, 6, 20]),
    "uneven, and later ones alone": ([1, 2, 5], [9, 10]),
    "falling": ([30, 20, 10], [0.0, -10.0]),
    "names": (["spring", "summer", "autumn"], ["autumn", "winter"]),
}


@pytest.mark.parametrize(("old", "new"), CONTINUATIONS.values(), ids=CONTINUATIONS)
def test_labels_that_continue_in_a_second_model(old, new):
    result = result_of(drifting(old, [7, 8, 9]), 2)
    last = 9 + (~np.isin(*label_codes(new, old))).sum()
    np.testing.assert_allclose(
        predict(result, model=drifting(new))[0], last - np.arange(len(new))[::-1], 1e-6
    )


@pytest.mark.parametrize("observed", [None, [7, 8, 9]], ids=["latent", "observed"])
@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ([1, 2, 3], [0, 1, 2, 3], "new label 0 comes before the old label 1"),
        ([1, 2, 3], [1, 2, 2.5, 3], "2.5 comes before the old label 3"),
        ([1, 2, 3], [1, 2, 4], "must be the last ones"),
        ([1, 2, 3], [2, 1, 3, 4], "in their order"),
        ([1, 2, 3], [1, 2, 3, 5], "5 is not one step after 3"),
        ([1, 2, 3], [4, 4.5], "4.5 is not one step after 4"),
        ([1, 2, 3], [4, 4], "4 does not come after 4"),
        ([1, 2, 3], [-1, 0], "-1 does not come after 3"),
        ([1, 2, 3], [4, np.nan], "nan does not come after"),
        ([1, 2, 5], [20, 21], "nothing shows that 20 follows 5"),
        ([1, 2, 3], MONTHS, "nothing shows"),
        (MONTHS[:3], MONTHS[4:], "2021-03-01.* is not one step after 2021-01-01"),
        (["a", "b", "c"], ["d", "e"], "nothing shows that d follows c"),
    ],
)
def test_labels_that_do_not(old, new, complaint, observed):
    with drifting(old, observed) as model:
        result = result_of(model, 2)
        ppl.set_data({"seen": np.zeros(len(new))} if observed else {}, coords={"t": new})
        with pytest.raises(ValueError, match=f"'x' has new labels along 't'.*{complaint}.*sample_vars"):
            predict(result)
        assert predict(result, sample_vars="x").shape == (2, len(new))


@pytest.mark.parametrize("response", [[0] * 5, [np.nan] * 5, [7, 8, 9, np.nan, np.nan], [7, 8, 9, 50, 60]])
def test_what_fills_the_response_does_not_matter(response):
    with drifting(range(3), [7, 8, 9]) as model:
        result = result_of(model, 2)
        ppl.set_data({"seen": response}, coords={"t": range(5)})
        np.testing.assert_allclose(predict(result)[0], [7, 8, 9, 10, 11], 1e-6)


def test_frozen_observations_go_on_from_where_each_series_ends():
    with ppl.Model(coords={"shop": [0, 1], "t": range(2)}) as model:
        seen = ppl.Data("seen", np.ones((2, 2)), dims=("shop", "t"))
        ppl.AR("x", [2], 1e-9, init_dist=START, observed=seen, dims=("shop", "t"))
        result = result_of(model, 2)
        ppl.set_data({"seen": [[1, 2, 5, np.nan], [3, np.nan, np.nan, np.nan]]}, coords={"t": range(4)})
        np.testing.assert_allclose(predict(result, freeze_vars="x")[0], [[1, 2, 5, 10], [3, 6, 12, 24]], 1e-6)
        with pytest.warns(UserWarning, match="from the observations that were fitted"):
            np.testing.assert_allclose(predict(result)[0], [[1, 1, 2, 4]] * 2, 1e-6)


def test_a_dimension_without_labels_counts_positions():
    with drifting(None, [7, 8, 9]) as model:
        result = result_of(model, 2)
        ppl.set_data({"seen": [7, 8, 9, np.nan]})
        np.testing.assert_allclose(predict(result)[0], [7, 8, 9, 10], 1e-6)
        ppl.set_data({"seen": [1, 2, 3, 4]})  # Another series.
        assert np.ptp(predict(result)[:, 0]) > 1e-3


def test_imputed_gaps_are_part_of_the_past():
    with ppl.Model(coords={"t": range(3)}) as model, pytest.warns(ppl.ImputationWarning):
        ppl.GaussianRandomWalk("x", 5, 0.1, init_dist=START, observed=[0, 5, np.nan], dims="t")
        result = fit(model)
        ppl.set_data({}, coords={"t": range(5)})
        drawn = predict(result)
    np.testing.assert_array_equal(drawn[:, :3], pooled(result.posterior["x"]))
    assert_uniform(stats.norm.cdf(np.diff(drawn[:, 2:]), 5, 0.1))


def test_transitions_that_change_over_time_come_with_the_labels():
    stay, swap = np.eye(2), np.eye(2)[::-1]
    with ppl.Model(coords={"t": range(3)}) as model:
        table = ppl.Data("P", [stay, swap])
        ppl.DiscreteMarkovChain("x", table, init_dist=ppl.Bernoulli.dist(0.5), time_varying_P=True, dims="t")
        result = result_of(model, 20)
        last = pooled(result.posterior["x"])[:, -1:]
        ppl.set_data({"P": [swap, stay, swap]}, coords={"t": [2, 3, 4, 5]})
        np.testing.assert_array_equal(predict(result), last ^ np.array([0, 1, 1, 0]))
        ppl.set_data({}, coords={"t": [3, 4, 5, 6]})
        with pytest.raises(ValueError, match="'x'.*change with each step"):
            predict(result)
        ppl.set_data({}, coords={"t": [2, 3]})
        with pytest.raises(ValueError, match="'x'"):
            predict(result)


def test_a_result_without_its_observations_says_so():
    with drifting(range(3), [7, 8, 9]):
        ppl.set_data({"seen": np.zeros(5)}, coords={"t": range(5)})
        with pytest.warns(UserWarning, match="'x' is drawn afresh"):
            predict(xr.Dataset(coords={"chain": [0], "draw": [0, 1]}))


def test_a_constrained_series_is_refused():
    with drifting(range(3), transform=ppl.distributions.transforms.log) as model:
        result = result_of(model, 2)
        ppl.set_data({}, coords={"t": range(5)})
        with pytest.raises(ValueError, match="'x' has new labels, but its transform"):
            predict(result)


def test_times_may_differ_by_rounding():
    old, new = np.arange(4) * 0.1, np.array([0.2, 0.3, 0.4])
    assert old[-1] != new[1]
    result = result_of(drifting(old, [6, 7, 8, 9]), 2)
    np.testing.assert_allclose(predict(result, model=drifting(new))[0], [8, 9, 10], 1e-6)


def running_sum(size):
    return ppl.Normal.dist(size=size).cumsum()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_custom_series_is_not_pieced_together(is_frozen):
    with ppl.Model(coords={"t": range(3)}) as model:
        seen = ppl.Data("seen", [7.0, 8, 9], dims="t")
        ppl.CustomDist("x", dist=running_sum, observed=seen if is_frozen else None, dims="t")
        result = result_of(model, 2)
        with warnings.catch_warnings(action="ignore"):
            ppl.set_data({"seen": [7, 8, 9, np.nan]}, coords={"t": range(4)})
        with pytest.raises(ValueError, match="'x'.*depend on each other"):
            predict(result, freeze_vars=["x"] * is_frozen)


@pytest.mark.parametrize(
    "declare",
    [
        lambda seen: ppl.GaussianRandomWalk("x", init_dist=START, observed=seen),
        lambda seen: ppl.CustomDist("x", dist=running_sum, observed=seen, dims="t"),
        lambda seen: ppl.CustomDist(
            "x", dist=lambda size: 2 * ppl.AR.dist([1], init_dist=START, shape=seen.shape), observed=seen
        ),
    ],
    ids=["no dims", "cumsum", "a family inside"],
)
def test_an_observed_series_that_cannot_go_on_says_so(declare):
    with ppl.Model(coords={"t": range(3)}) as model:
        declare(ppl.Data("seen", [7.0, 8, 9], dims="t"))
        result = result_of(model, 2)
        assert predict(result).shape == (2, 3)
        ppl.set_data({"seen": [7, 8, 9, 0]}, coords={"t": range(4)})
        with pytest.warns(UserWarning, match="'x' is drawn afresh from its start"):
            assert predict(result).shape == (2, 4)
