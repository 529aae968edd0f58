"""Hierarchies of positive variables and of probabilities, against Jacobians and quadrature."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_logp as ppl
from ppl_logp.hierarchy.maps import maps_of
from tests.samplers.checks import LARGEST_Z, z_scores

COUNTS = np.array([0, 3, 0, 40, 1])
TABLE = np.array([[5, 0, 1], [0, 0, 9]])


def shape():
    return ppl.LogNormal("a")


#: Each model, and whether its map has something to learn.
MODELS = {
    "rates": (lambda: ppl.Poisson("y", ppl.Gamma("x", shape(), 2, shape=5) * 3, observed=COUNTS), False),
    "variances": (
        lambda: ppl.Normal("y", 0, pt.sqrt(ppl.InverseGamma("x", shape(), 2, shape=5)), observed=COUNTS),
        False,
    ),
    "proportions": (
        lambda: ppl.Binomial("y", 40, ppl.Beta("x", shape(), 2, shape=5), observed=COUNTS),
        False,
    ),
    "rows": (
        lambda: ppl.Multinomial(
            "y", TABLE.sum(1), ppl.Dirichlet("x", shape() * np.arange(1, 4), shape=(2, 3)), observed=TABLE
        ),
        False,
    ),
    "scales": (lambda: ppl.Normal("y", 2, ppl.Gamma("x", shape(), 2, shape=5), observed=COUNTS), True),
    "slopes": (
        lambda: ppl.Normal("y", ppl.TruncatedNormal("x", 1, shape(), lower=0, shape=5), observed=COUNTS),
        True,
    ),
    "proportions with a floor": (
        lambda: ppl.Binomial("y", 50, 0.1 + 0.8 * ppl.Beta("x", shape(), 2, shape=5), observed=COUNTS),
        True,
    ),
    "rows in a blend": (
        lambda: ppl.Normal(
            "y", ppl.Dirichlet("x", shape() * np.ones(3), shape=(2, 3)) @ np.arange(3), observed=[0.2, 1.5]
        ),
        True,
    ),
    "rates beside a normal group": (
        lambda: ppl.Poisson(
            "y",
            ppl.Gamma("x", shape(), 2, shape=5) * ppl.LogNormal("u", 0, ppl.HalfNormal("s"), shape=5),
            observed=COUNTS,
        ),
        True,
    ),
    "rates times proportions": (
        lambda: ppl.Poisson(
            "y", ppl.Gamma("x", a := shape(), 2, shape=5) * ppl.Beta("p", a, 2, shape=5), observed=COUNTS
        ),
        True,
    ),
}


def maps_for(declare):
    with ppl.Model() as model:
        declare()
    return model, maps_of(model.to_problem().density)


@pytest.mark.parametrize("name", MODELS)
def test_the_map_is_a_change_of_variables_into_its_far_tails(name):
    (model, [source]), rng = maps_for(MODELS[name][0]), np.random.default_rng(0)
    assert bool(source.n_numbers) == MODELS[name][1]
    judge, ndim, mapped = model.value_and_grad(backend="pytensor"), source.ndim, source.transported
    numbers = source.learn(rng.normal(size=(20, judge.ndim)))
    density, forward, inverse = (x(numbers) for x in (mapped.density, mapped.forward, mapped.inverse))
    steps = 1e-6 * np.vstack([np.eye(ndim), -np.eye(ndim)])
    for reach in (1, 5):
        row = rng.normal(size=ndim)
        row[1 : judge.ndim] *= reach
        point, noise = np.split(row, [judge.ndim])
        [position] = inverse.on_rows(row[None], ndim)[1]
        np.testing.assert_allclose(forward.on_rows(position[None], judge.ndim)[1][0], point, atol=1e-8)
        jacobian = np.subtract(*np.split(inverse.on_rows(row + steps, ndim)[1], 2)) / 2e-6
        [logp], [gradient] = density.on_rows(position[None], ndim)
        expected = judge(point)[0] - noise @ noise / 2 - np.linalg.slogdet(jacobian)[1]
        assert logp == pytest.approx(expected, rel=1e-9, abs=1e-5)
        slopes = np.subtract(*np.split(density.on_rows(position + steps, ndim)[0], 2)) / 2e-6
        np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-6 * abs(slopes).max())


@pytest.mark.parametrize("name", [name for name, (_, learns) in MODELS.items() if not learns])
def test_a_true_family_becomes_nearly_standard_normal_at_any_shape(name):
    _, [source] = maps_for(MODELS[name][0])
    for log_shape in (-4, 0, 8):
        rows = np.random.default_rng(0).normal(size=(200, source.ndim))
        rows[:, 0] = log_shape
        logps = source.transported.density(np.zeros(0)).on_rows(rows, source.ndim)[0]
        assert np.std(logps + (rows[:, 1:] ** 2).sum(1) / 2) < 0.6


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ppl.Poisson("y", ppl.Gamma("x", 2, shape(), shape=5), observed=COUNTS),
        lambda: ppl.Normal("y", ppl.Gamma("x", shape(), 2, shape=5).sum(), observed=3),
        lambda: ppl.Gamma("x", ppl.LogNormal("a", 0, ppl.HalfNormal("s"), shape=5), 2),
    ],
    ids=["a fixed shape", "tied elements", "shapes from a normal group"],
)
def test_what_gets_no_such_warp(declare):
    assert not any(x.transported.map.warps for x in maps_for(declare)[1])


def test_a_variable_that_one_warp_reads_through_a_step_gets_none_itself():
    with ppl.Model() as model:
        share = ppl.Beta("share", a := shape(), a, shape=3)
        ppl.Binomial("y", 5, share, observed=[0, 1, 5])
        ppl.Beta("x", a * (1 + (share > 0.5))[np.arange(9) // 3], 1)
    [source] = maps_of(model.to_problem().density)
    assert [x.size for x in source.transported.map.warps] == [9]


def test_frailties_beside_a_normal_group_have_the_posterior_by_quadrature():
    counts = np.array([[0, 3, 1, 9], [12, 4, 30, 7], [0, 0, 2, 1]])
    with ppl.Model():
        a, scale = pt.exp(ppl.Normal("log_a", 1)), ppl.HalfNormal("scale")
        rate = ppl.Gamma("x", a, a, shape=(3, 4)) * pt.exp(ppl.Normal("u", 1, scale, shape=(3, 1)))
        ppl.Poisson("y", rate, observed=counts)
        fit = ppl.sample(random_seed=1, quiet=True, compute_convergence_checks=False)
    logs, scales, z = np.linspace(-3, 6, 37), np.arange(0.05, 5, 0.1), np.linspace(-6, 6, 121)
    a, means = np.exp(logs)[:, None, None], np.exp(1 + scales[:, None] * z)
    rows = stats.nbinom.logpmf(counts[..., None, None, None], a, a / (a + means)).sum(1)
    density = special.logsumexp(rows - z**2 / 2, -1).sum(0) - ((logs[:, None] - 1) ** 2 + scales**2) / 2
    weights = special.softmax(density)
    draws = np.stack([fit.posterior["log_a"], fit.posterior["scale"]], -1)
    assert abs(z_scores(draws, np.array([weights.sum(1) @ logs, weights.sum(0) @ scales]))).max() < LARGEST_Z


@pytest.mark.parametrize("reparameterize", [True, False])
def test_no_chain_starts_in_a_neck_where_the_density_has_no_bound(reparameterize):
    hits = np.random.default_rng(0).binomial(45, 0.27, 18)
    with ppl.Model():
        mean, size = ppl.Uniform("mean"), pt.exp(ppl.Exponential("log_size", 1.5))
        ppl.Binomial("y", 45, ppl.Beta("p", mu=mean, nu=size, shape=18), observed=hits)
        fit = ppl.sample(
            random_seed=1, quiet=True, compute_convergence_checks=False, reparameterize=reparameterize
        )
    means, logs = np.linspace(0.1, 0.5, 81)[:, None, None], np.linspace(0, 14, 281)[:, None]
    each = stats.betabinom.logpmf(hits, 45, means * np.exp(logs), (1 - means) * np.exp(logs))
    weights = special.softmax(each.sum(-1, keepdims=True) - 1.5 * logs)
    first = (hits[0] + means * np.exp(logs)) / (45 + np.exp(logs))
    draws = np.stack([fit.posterior["mean"], fit.posterior["log_size"], fit.posterior["p"][..., 0]], -1)
    expected = np.array([(weights * x).sum() for x in (means, logs, first)])
    if reparameterize:
        assert abs(z_scores(draws, expected)).max() < LARGEST_Z
    assert np.median(draws[..., 1], axis=1).max() < 14


@pytest.mark.parametrize("name", ["rates", "proportions", "scales"])
def test_the_evidence_by_particles_is_that_by_quadrature(name):
    logs, x = np.linspace(-5, 5, 101), np.linspace(0, 60, 3001)[1:, None, None]
    each = {
        "rates": lambda a: stats.nbinom.logpmf(COUNTS[:, None], a, 0.4),
        "proportions": lambda a: stats.betabinom.logpmf(COUNTS[:, None], 40, a, 2),
        "scales": lambda a: special.logsumexp(
            stats.gamma.logpdf(x, a, scale=0.5) + stats.norm.logpdf(COUNTS[:, None], 2, x), 0, b=0.02
        ),
    }[name](np.exp(logs))
    expected = special.logsumexp(each.sum(0) + stats.norm.logpdf(logs), b=0.1)
    fit = ppl.sample_smc(
        500, chains=4, cores=1, model=maps_for(MODELS[name][0])[0], random_seed=1, progressbar=False
    )
    found = fit.sample_stats["log_marginal_likelihood"].values.reshape(4, -1)[:, -1].astype(float)
    assert abs(found.mean() - expected) < LARGEST_Z * max(found.std(ddof=1) / 2, 0.02)


def test_no_chain_starts_on_a_spike_of_rounding():
    """At shapes of 1e22 the terms of 71 betas cancel to a log density of 1e8."""
    rng = np.random.default_rng(0)
    with ppl.Model():
        trials, shapes = rng.integers(14, 52, 71), ppl.HalfFlat("shapes", shape=2)
        ppl.Potential("vague", -2.5 * pt.log(shapes.sum()))
        rate = ppl.Beta("rate", shapes[0], shapes[1], shape=71)
        ppl.Binomial("y", trials, rate, observed=rng.binomial(trials, rng.beta(2.4, 14, 71)))
        fit = ppl.sample(20, tune=40, random_seed=1, quiet=True, compute_convergence_checks=False)
    assert fit.sample_stats["lp"].max() < 0


def test_rows_in_a_blend_have_the_posterior_by_weighted_prior_draws():
    rng, sources, seen = np.random.default_rng(0), np.array([0.0, 1, 3]), np.array([0.1, 2.8, 1.1, 0.4])
    with ppl.Model():
        shares = ppl.Dirichlet("x", pt.exp(ppl.Normal("log_a")) * np.ones(3), shape=(4, 3))
        ppl.Normal("y", shares @ sources, 0.5, observed=seen)
        fit = ppl.sample(random_seed=1, quiet=True, compute_convergence_checks=False)
    logs = np.linspace(-4.5, 4.5, 31)
    blends = np.array([rng.dirichlet(np.full(3, a), 30_000) @ sources for a in np.exp(logs)])
    each = np.exp(-2 * (blends[..., None] - seen) ** 2).mean(1)
    expected = special.softmax(np.log(each).sum(1) - logs**2 / 2) @ logs
    assert abs(z_scores(fit.posterior["log_a"].values[..., None], np.array([expected]))).max() < LARGEST_Z
