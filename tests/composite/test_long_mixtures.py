"""Mixtures of a long list of components."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_logp as ppl
from ppl_logp.compiler import function, pipeline
from ppl_logp.compiler.loops.ir import Kernel, walk
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import ordered_nodes

COUNT = 15


@pytest.mark.parametrize(
    "weights_batch, value_shape, some_batch",
    [((), (), ()), ((), (), (3,)), ((), (4, 3), (3,)), ((4, 1), (3,), ()), ((3,), (1,), ())],
)
def test_components_weights_and_values_broadcast(weights_batch, value_shape, some_batch):
    rng = np.random.default_rng(0)
    w = rng.dirichlet(np.ones(COUNT - 1), weights_batch)
    w = np.concatenate([np.zeros((*weights_batch, 1)), w], axis=-1)
    locations = [rng.normal(size=some_batch if k == 7 else ()) for k in range(COUNT)]
    ours, theirs = (ppl.Normal.dist, ppl.Laplace.dist), (stats.norm, stats.laplace)
    mixture = ppl.Mixture.dist(w, [ours[k % 2](mu, 2.0) for k, mu in enumerate(locations)])
    value = rng.normal(size=value_shape)
    for measure in ("logp", "logcdf"):
        parts = [theirs[k % 2](mu, 2.0) for k, mu in enumerate(locations)]
        logs = [part.logpdf(value) if measure == "logp" else part.logcdf(value) for part in parts]
        terms, weights = np.broadcast_arrays(np.stack(np.broadcast_arrays(*logs), axis=-1), w)
        [got] = evaluate([getattr(mixture, measure)(pt.as_tensor(value))])
        np.testing.assert_allclose(got, special.logsumexp(terms, axis=-1, b=weights), 1e-12, strict=True)


def test_components_may_be_multivariate():
    rng = np.random.default_rng(1)
    w, means, value = rng.dirichlet(np.ones(COUNT)), rng.normal(size=(COUNT, 2)), rng.normal(size=(5, 2))
    mixture = ppl.Mixture.dist(w, [ppl.MvNormal.dist(mean, cov=np.eye(2)) for mean in means])
    x = pt.dmatrix("x")
    expected = np.log(w @ [stats.multivariate_normal(mean).pdf(value) for mean in means])
    np.testing.assert_allclose(function([x], mixture.logp(x))(value), expected, 1e-12)
    np.testing.assert_allclose(evaluate([mixture.support_point()])[0], w @ means, 1e-12)


def work_for(count, is_observed):
    """The nodes of the density and of the start, and the instructions."""
    with ppl.Model() as model:
        mu = ppl.Normal("mu", shape=count)
        parts = [(ppl.Normal, ppl.Laplace)[k % 2].dist(mu[k], 1.0) for k in range(count)]
        w = np.full(count, 1 / count)
        ppl.Mixture("y", w, parts, shape=30, observed=np.linspace(-1, 1, 30) if is_observed else None)
    kernels = [x for x in walk(model.value_and_grad()._executable.program.body) if isinstance(x, Kernel)]
    return (
        len(ordered_nodes([model.logp()])),
        len(ordered_nodes([ppl.Mixture.dist(w, parts).support_point()])),
        sum(len(x.instructions) + len(x.effects) for x in kernels),
    )


@pytest.mark.parametrize("is_observed", [True, False])
def test_the_work_of_compiling_is_linear_in_the_components(is_observed, monkeypatch):
    monkeypatch.setattr(pipeline, "code_for", lambda program, cpu: None)
    for few, many in zip(work_for(16, is_observed), work_for(48, is_observed), strict=True):
        assert many < 3.5 * few
