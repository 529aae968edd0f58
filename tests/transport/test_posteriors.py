"""Whole fits from the default call, against quadrature, known priors and the untransformed model."""

import arviz
import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from scipy.integrate import cumulative_trapezoid

import ppl_logp as ppl
from ppl_logp.blas import single_threaded_blas
from tests.samplers.checks import LARGEST_Z, assert_marginals, z_scores

from .models import build, design, standard

QUIET = {"quiet": True, "compute_convergence_checks": False, "random_seed": 1}
LENGTH = 60
TIMES = np.arange(LENGTH)
LAGS = np.abs(TIMES[:, None] - TIMES)
START = ppl.Normal.dist()


def process(t, xp):
    return (1 + LAGS * t) * xp.exp(-LAGS * t) + 1e-4 * np.eye(LENGTH)


#: Levels that are normal given a number t, and their covariance.
NORMAL_GIVEN_T = {
    "groups": (lambda t: ppl.Normal("u", 0, t, shape=15)[TIMES % 15], lambda t: t**2 * (LAGS % 15 == 0)),
    "sum of steps": (
        lambda t: pt.cumsum(t * standard(LENGTH)),
        lambda t: t**2 * (np.minimum.outer(TIMES, TIMES) + 1),
    ),
    "autoregression": (
        lambda t: ppl.AR("u", t, 1, init_dist=START, shape=LENGTH),
        lambda t: np.tril(t**LAGS) @ np.triu(t**LAGS),
    ),
    "process": (lambda t: pt.linalg.cholesky(process(t, pt)) @ standard(LENGTH), lambda t: process(t, np)),
    "few rows": (
        lambda t: design(LENGTH, 150) @ (0.2 * t * standard(150)),
        lambda t: 0.04 * t**2 * design(LENGTH, 150) @ design(LENGTH, 150).T,
    ),
}


@pytest.mark.parametrize("is_hidden", [False, True], ids=["integrated out", "learned"])
@pytest.mark.parametrize("name", NORMAL_GIVEN_T)
def test_against_quadrature(name, is_hidden):
    declare, covariance = NORMAL_GIVEN_T[name]
    y = np.random.default_rng(0).multivariate_normal(np.full(LENGTH, 2.0), covariance(0.3) + np.eye(LENGTH))
    with ppl.Model():
        mean = ppl.Deterministic("mean", declare(ppl.Uniform("t", 0, 1)) + ppl.Normal("intercept", 0, 3))
        ppl.Potential("y", -0.5 * (abs(y - mean) ** 2.000000001 if is_hidden else (y - mean) ** 2))
        assert ("integrated out" in ppl.explain()) != is_hidden
        fit = ppl.sample(5000, **QUIET)  # Its batches must outlast a visit to the tail of t.
    grid, logp, moments = np.linspace(1e-6, 1, 301), [], []
    with single_threaded_blas():
        for t in grid:
            inverse = np.linalg.inv(covariance(t) + 9 + np.eye(LENGTH))
            logp.append(0.5 * (np.linalg.slogdet(inverse)[1] - y @ inverse @ y))
            moments.append([last := (y - inverse @ y)[-1], last**2 + 1 - inverse[-1, -1]])
    weights = np.exp(logp - np.max(logp))
    mass, last = cumulative_trapezoid(weights, initial=0), fit.posterior["mean"].values[..., -1:]
    assert_marginals(fit.posterior["t"].values, lambda t: np.interp(t, grid, mass / mass[-1]))
    assert abs(z_scores(last ** [1, 2], weights @ moments / weights.sum())).max() < LARGEST_Z
    assert fit.sample_stats["diverging"].sum() <= 4 and fit.sample_stats["n_steps"].mean() < 10


@pytest.mark.parametrize("name", ["factor on the right", "sum of sums", "Matérn process", "zero sums"])
def test_against_the_untransformed_model(name):
    """Without a map, a centred funnel sticks in its neck, and is no reference."""
    model, reference = build(name, "counts"), build(name.replace("zero", "non-centred zero"), "counts")
    mapped = ppl.sample(2500, model=model, **QUIET)
    plain = ppl.sample(2500, model=reference, reparameterize=False, **QUIET)
    assert any(key.startswith("centring") for key in mapped.sample_stats.attrs)
    assert not any(key.startswith("centring") for key in plain.sample_stats.attrs)
    for variable in model.free_RVs:
        ours, theirs = (
            x.posterior[variable.name].values.reshape(4, 2500, -1)[..., :6] for x in (mapped, plain)
        )
        for cut in np.quantile([ours, theirs], [0.1, 0.5, 0.9], axis=(0, 1, 2)):
            assert abs(z_scores(1.0 * (ours < cut) - (theirs < cut), 0)).max() < LARGEST_Z


def test_lp_is_the_log_density_of_the_draw():
    fit = ppl.sample(
        20, model=(model := build("nested", "normal")), idata_kwargs={"include_transformed": True}, **QUIET
    )
    draws = fit.posterior.isel(chain=2, draw=7)
    point = {name: draws[name].values for name in model.initial_point()}
    assert float(fit.sample_stats["lp"][2, 7]) == pytest.approx(model.compile_logp()(point), rel=1e-10)


def test_what_is_drawn_back_alternates_and_is_normal_from_the_first_draw():
    with ppl.Model():
        ppl.Normal("u", 0, ppl.LogNormal("scale"), shape=2000)
        draws = ppl.sample(3, chains=1, **QUIET).posterior.isel(chain=0)
    z = (draws["u"] / draws["scale"]).values
    second = 0.25 - 0.75 * 0.25  # A third of a turn twice, with a quarter of the velocity kept in between.
    expected = [[1, -0.5, second], [-0.5, 1, -0.5], [second, -0.5, 1]]
    np.testing.assert_allclose(z @ z.T / 2000, expected, atol=LARGEST_Z * np.sqrt(2 / 2000))


def test_broad_and_sharp_angles():
    with ppl.Model():
        ppl.VonMises("angle", mu=3.1, kappa=(kappa := np.array([0.3, 0.3, 2, 300])))
        standard(5)
        fit = ppl.sample(**QUIET)
    turned = (fit.posterior["angle"].values - 3.1 + np.pi) % (2 * np.pi) - np.pi
    assert_marginals(turned, stats.vonmises(kappa).cdf)
    assert abs(z_scores(np.cos(turned), special.i1e(kappa) / special.i0e(kappa))).max() < LARGEST_Z
    assert fit.sample_stats["n_steps"].mean() < 64


def test_the_scales_of_a_factor_keep_their_prior():
    with ppl.Model():
        ppl.LKJCholeskyCov("L", n=8, eta=2, sd_dist=ppl.Exponential.dist(1.0))
        fit = ppl.sample(**QUIET)
    assert_marginals(fit.posterior["L_stds"].values, stats.expon.cdf)
    assert_marginals(fit.posterior["L_corr"].values[..., 7, :7], stats.beta(5, 5, -1, 2).cdf)
    assert arviz.ess(fit, var_names=["L_stds"])["L_stds"].min() > 1000


def test_groups_of_times_in_unix_seconds():
    rng = np.random.default_rng(0)
    group = rng.integers(10, size=200)
    y = 1.7e9 + 60 * (rng.normal(size=10)[group] + rng.normal(size=200))
    with ppl.Model():
        a = ppl.Normal("a", ppl.Normal("m", 0, 2e9), ppl.HalfCauchy("tau", 120), shape=10)
        ppl.Normal("y", a[group], ppl.HalfCauchy("s", 120), observed=y)
        noise = ppl.sample(**QUIET).posterior["s"].values
    within = np.sqrt(np.square(y - np.array([y[group == k].mean() for k in group])).sum() / 190)
    np.testing.assert_allclose(noise.mean(axis=1), within, rtol=0.02)


def test_a_precision_that_is_singular_without_its_constraint_is_not_trusted():
    path = np.eye(40, k=1, dtype=int) + np.eye(40, k=-1, dtype=int)
    with ppl.Model():
        ppl.ICAR("u", W=path, sigma=ppl.Gamma("scale", 20, 20), zero_sum_stdev=0.1)
        fit = ppl.sample(**QUIET)
    assert_marginals(fit.posterior["scale"].values, stats.gamma(20, scale=1 / 20).cdf)


def test_a_slow_chain_takes_several_transitions_for_a_draw():
    x = design(30, 80)
    with ppl.Model():
        beta = (
            ppl.Laplace("z", 0, 1, shape=80)
            * ppl.HalfCauchy("overall", 0.01)
            * ppl.HalfCauchy("local", 1, shape=80)
        )
        ppl.Bernoulli("y", logit_p=x @ (10 * pt.tanh(beta / 10)), observed=x[:, 0] + x[:, 1] > 0)
        stats_ = ppl.sample(100, **QUIET).sample_stats
    assert (
        stats_.attrs["transitions_per_draw"] > 1
        and (stats_["n_steps"] >= 2 ** (stats_["tree_depth"] + 1)).any()
    )


def test_a_costly_map_that_leaves_a_network_twisted_is_given_up():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 2))
    with ppl.Model():
        hidden = pt.tanh(pt.dot(x, ppl.Normal("first", shape=(2, 4))))
        hidden = pt.tanh(pt.dot(hidden, ppl.Normal("second", shape=(4, 4))))
        mean = pt.dot(hidden, ppl.Normal("last", shape=4))
        ppl.Bernoulli("y", logit_p=mean, observed=x[:, 0] * x[:, 1] + x[:, 0] > 0)
        assert "full map" in ppl.explain()
        fit = ppl.sample(2, tune=400, chains=1, **QUIET)
    assert not [name for name in fit.sample_stats.attrs if name.startswith("centring")]


@pytest.mark.parametrize(
    "trials, metric, is_mapped", [(1000, "auto", False), (1000, "diag", True), (10, "auto", True)]
)
def test_a_hierarchy_that_the_data_leave_nearly_normal_needs_no_map(trials, metric, is_mapped):
    successes = np.round(trials * special.expit(np.linspace(-1, 1, 20)))
    with ppl.Model():
        logits = ppl.Normal("u", ppl.Normal("mean"), ppl.HalfNormal("scale"), shape=20)
        ppl.Binomial("y", trials, logit_p=logits, observed=successes)
        assert "full map" in ppl.explain()
        fit = ppl.sample(2, metric=metric, **QUIET)
    assert ("centring_u" in fit.sample_stats.attrs) == is_mapped


@pytest.mark.parametrize("core", [0.05, 0.005])
def test_a_neck_in_the_heavy_tail_of_a_narrow_scale_gets_its_map(core):
    """The core is all but normal, and a quarter of the tail's mass is at scales under 0.02."""
    with ppl.Model():
        log_scale = ppl.NormalMixture("log_scale", w=[0.9, 0.1], mu=[0, -2], sigma=[core, 3], initval=0.0)
        logits = ppl.Normal("u", 0, pt.exp(log_scale), shape=8)
        ppl.Binomial("y", 2, logit_p=logits, observed=[1, 0, 2, 1, 1, 2, 0, 1])
        fits = [ppl.sample(2, chains=1, **QUIET | {"random_seed": seed}) for seed in range(6)]
    assert all("centring_u" in fit.sample_stats.attrs for fit in fits)


@pytest.mark.parametrize("spread, is_mapped", [(0.002, False), (0.5, True)])
def test_a_map_that_is_all_but_linear_is_left_to_the_metric(spread, is_mapped):
    """The prior's kinks keep the target from looking normal."""
    rng = np.random.default_rng(0)
    x, z = np.maximum(np.linspace(0, 1, 400)[:, None] - np.arange(12) / 12, 0), rng.normal(size=(400, 4))
    with ppl.Model():
        trend = x @ ppl.Laplace("u", 0, 0.1, shape=12)
        gain = pt.exp(ppl.Normal("gain", 0, spread) + z @ ppl.Normal("season", 0, 0.002, shape=4))
        ppl.Normal("y", trend * gain, 0.1, observed=rng.normal(0.3 * x[:, 0], 0.1))
        assert "full map" in ppl.explain()
        fit = ppl.sample(2, **QUIET)
    assert ("centring_u" in fit.sample_stats.attrs) == is_mapped
