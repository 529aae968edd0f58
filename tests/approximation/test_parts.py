"""The algebra behind the approximations, against dense matrices, differences and SciPy."""

import numpy as np
import pytest
from scipy import optimize, stats

import ppl_logp as ppl
from ppl_logp.inference.approximation.advi import FullRank, MeanField, _elbo
from ppl_logp.inference.approximation.importance import resampled, smoothed
from ppl_logp.inference.approximation.normal import Normal, matched_draws
from ppl_logp.inference.approximation.paths import _normals_along
from ppl_logp.inference.approximation.space import FitSpace
from ppl_logp.samplers.optimizer import Path


def random_normal(rng, ndim, rank):
    basis = np.linalg.qr(rng.normal(size=(ndim, rank)))[0].T
    return Normal(rng.normal(size=ndim), rng.uniform(0.2, 1, ndim), basis, rng.uniform(0.3, 2, rank))


def covariance(normal):
    root = normal.colour(np.eye(normal.ndim))
    return root.T @ root


@pytest.mark.parametrize("rank", [0, 2, 7])
def test_a_normal_agrees_with_its_dense_form(rank):
    rng = np.random.default_rng(rank)
    normal, points = random_normal(rng, 7, rank), rng.normal(size=(3, 7))
    dense = covariance(normal)
    np.testing.assert_allclose(
        normal.logp(points), stats.multivariate_normal(normal.mean, dense).logpdf(points)
    )
    np.testing.assert_allclose(normal.sd**2, dense.diagonal())
    np.testing.assert_allclose(normal.mean_field().scale ** -2, np.linalg.inv(dense).diagonal())
    span, factor = np.linalg.qr(rng.normal(size=(7, 3)))[0].T, rng.normal(size=(3, 3))
    whole = np.eye(7) + span.T @ (factor - np.eye(3)) @ span
    root = normal.colour(np.eye(7)).T @ whole
    for changed in (normal.times(factor, span), normal.times(whole)):
        np.testing.assert_allclose(covariance(changed), root @ root.T, atol=1e-12)


@pytest.mark.parametrize("ndim", [3, 20])
def test_a_paths_normal_has_the_bfgs_covariance(ndim):
    rng = np.random.default_rng(0)
    precision, positions = np.linalg.inv(covariance(random_normal(rng, ndim, 3))), rng.normal(size=(5, ndim))
    path = Path(positions, -positions @ precision, rng.uniform(0.5, 2, (5, ndim)), np.arange(5.0))
    inverse = np.diag(path.variances[4])
    for move in np.diff(positions, axis=0):
        change = precision @ move
        left = np.eye(ndim) - np.outer(move, change) / (move @ change)
        inverse = left @ inverse @ left.T + np.outer(move, move) / (move @ change)
    [normal] = _normals_along(path, np.array([4]))
    np.testing.assert_allclose(covariance(normal), inverse, atol=1e-10)
    np.testing.assert_allclose(normal.mean, positions[4] + inverse @ path.slopes[4], atol=1e-9)


@pytest.mark.parametrize("kind", [MeanField, FullRank])
def test_the_elbos_gradient(kind):
    with ppl.Model() as model:
        ppl.Poisson("y", ppl.math.exp(ppl.Normal("x", shape=3).cumsum()), observed=[1, 4, 2])
    rng, space = np.random.default_rng(0), FitSpace.of(model.to_problem(), 1)
    family, draws = kind(random_normal(rng, 3, 2)), matched_draws(rng, 8, 3)
    at = 0.2 * rng.normal(size=family.size)
    value, slopes = _elbo(space, family, draws, at)
    differences = optimize.approx_fprime(at, lambda x: _elbo(space, family, draws, x)[0], 1e-7)
    np.testing.assert_allclose(slopes, differences, rtol=1e-4, atol=1e-4)
    if kind is MeanField:
        assert value == pytest.approx(space.elbo(family.normal(at), draws))


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_pareto_k_finds_a_known_tail(shape):
    ratios = stats.genpareto(shape).rvs(100_000, random_state=np.random.default_rng(0))
    tail = np.sort(ratios)[-949:]
    k = smoothed(np.log(ratios))[1]
    assert k == pytest.approx(shape, abs=4 * (1 + shape) / 948**0.5)
    assert k == pytest.approx(stats.genpareto.fit(tail[1:] - tail[0], floc=0)[0], abs=0.02)


def test_level_weights_have_no_tail():
    noise = np.random.default_rng(0).normal(size=4000)
    assert smoothed(1e-9 * noise)[1] == 0
    assert smoothed(1e-3 * noise**3)[1] < 0.1
    assert smoothed(np.where(noise > 3, 0, -np.inf))[1] == np.inf


def test_untrusted_weights_do_not_collapse_onto_a_few_draws():
    rng = np.random.default_rng(0)
    ratios = np.append(30 * rng.normal(size=4000), np.full(100, -np.inf))
    kept = resampled(ratios, 1000, rng)
    assert len(set(kept)) > 500 and kept.max() < 4000 and ratios[kept].mean() > 10
