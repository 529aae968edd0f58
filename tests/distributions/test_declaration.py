"""Arguments, shapes, defaults and messages, which all families share."""

import pickle

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from scipy import special, stats

import ppl_logp as ppl


@pytest.mark.parametrize(
    ("declare", "error", "message"),
    [
        (lambda: ppl.Normal(0, 1), TypeError, r"Normal\.dist"),
        (lambda: ppl.Normal("x", sd=1), TypeError, "'x' has no argument 'sd' .did you mean 'sigma'"),
        (lambda: ppl.Normal("x", total_size=9), ValueError, "'x' needs observations"),
        (lambda: ppl.Normal.dist(observed=1), TypeError, "only to a named variable"),
        (lambda: ppl.Weibull("x", 1), TypeError, "'x': missing a required argument: 'beta'"),
        (lambda: ppl.AsymmetricLaplace("x", 1, b=1), TypeError, "'x' needs a value for mu"),
        (lambda: ppl.Normal("x", 0, sigma=1, tau=1), ValueError, "'x' takes sigma, or tau"),
        (lambda: ppl.Gamma("x", alpha=1, sigma=1), ValueError, "'x' takes alpha and beta, or mu and sigma"),
        (
            lambda: ppl.Normal("x", 0, [1, -2]),
            ValueError,
            "'x': sigma must be positive, but is -2. at index 1",
        ),
        (lambda: ppl.Normal("x", np.inf), ValueError, "'x': mu must be finite"),
        (lambda: ppl.Beta("x", mu=0.5, sigma=0.6), ValueError, "alpha, which follows from mu and sigma"),
        (lambda: ppl.Uniform("x", 2, 1), ValueError, "'x': lower < upper"),
        (lambda: ppl.TruncatedNormal("x", lower=1, upper=1), ValueError, "'x': lower < upper"),
        (lambda: ppl.Triangular("x", 0, 1, 2), ValueError, "'x': lower <= c <= upper"),
        (lambda: ppl.HyperGeometric("x", 5, 6, 2), ValueError, "'x': k <= N"),
        (lambda: ppl.Categorical("x", [0.5, 0.7]), ValueError, "'x': p must be probabilities that sum to 1"),
        (lambda: ppl.Categorical("x", 0.5), ValueError, "p of Categorical 'x' needs at least 1 dimension"),
        (lambda: ppl.Categorical("x", logit_p=[]), ValueError, "'x': logit_p needs at least one category"),
        (lambda: ppl.Categorical("x", logit_p=[-np.inf] * 2), ValueError, r"'x': max\(logit_p\) > -inf"),
        (lambda: ppl.OrderedProbit("x", 0, [1, 0]), ValueError, r"'x': cutpoints\[i\] <= cutpoints"),
        (lambda: ppl.Normal("x", ppl.Normal.dist()), TypeError, "mu of Normal 'x' is an unnamed .dist"),
        (lambda: ppl.Normal("x", "a"), TypeError, "mu of Normal 'x' holds text"),
        (lambda: ppl.Normal("x", [0, 1], [1, 2, 3]), ValueError, r"'x' do not broadcast together: mu \(2,\)"),
        (lambda: ppl.Normal("x", [0, 1], shape=3), ValueError, r"'x' has shape \(3,\)"),
        (lambda: ppl.Normal("x", shape="county"), TypeError, "go in dims="),
        (lambda: ppl.Normal("x", shape=-1), ValueError, "negative length"),
        (lambda: ppl.Normal("x", shape=2, size=2), ValueError, "shape or size"),
        (lambda: ppl.logp(3.0, 1), TypeError, "logp takes a distribution"),
        (lambda: ppl.draw(ppl.Flat.dist()), NotImplementedError, "improper"),
        (lambda: ppl.draw(ppl.Poisson.dist(1e30)), ValueError, "64-bit count"),
        (lambda: ppl.draw(ppl.Geometric.dist(1e-300)), ValueError, "64-bit count"),
    ],
)
def test_mistakes_are_named(declare, error, message):
    with ppl.Model() as model, pytest.raises(error, match=message):
        declare()
    assert "x" not in model


@pytest.mark.parametrize(
    ("dist", "peer"),
    [
        (ppl.Normal.dist(), stats.norm()),
        (ppl.HalfNormal.dist(tau=4), stats.halfnorm(0, 0.5)),
        (ppl.Exponential.dist(), stats.expon()),
        (ppl.InverseGamma.dist(3), stats.invgamma(3)),
        (ppl.TruncatedNormal.dist(), stats.norm()),
        (ppl.SkewNormal.dist(), stats.skewnorm(1)),
        (ppl.Triangular.dist(), stats.triang(0.5)),
        (ppl.Wald.dist(2), stats.invgauss(2)),
        (ppl.Rice.dist(2), stats.rice(2)),
        (ppl.StudentT.dist(np.inf), stats.norm()),
    ],
    ids=lambda x: getattr(x, "label", "truth"),
)
def test_defaults(dist, peer):
    results = [method(dist, 0.3).eval() for method in (ppl.logp, ppl.logcdf, ppl.logccdf)]
    np.testing.assert_allclose(results, [peer.logpdf(0.3), peer.logcdf(0.3), peer.logsf(0.3)], rtol=1e-9)


def test_improper_densities():
    assert ppl.logp(ppl.Flat.dist(), [-1e300, 3]).eval().tolist() == [0, 0]
    assert ppl.logp(ppl.HalfFlat.dist(), [-1, 3]).eval().tolist() == [-np.inf, 0]
    assert ppl.logcdf(ppl.Flat.dist(), [-np.inf, 3, np.inf]).eval().tolist() == [-np.inf, np.log(0.5), 0]
    assert ppl.logccdf(ppl.HalfFlat.dist(), [3, np.inf]).eval().tolist() == [0, -np.inf]


def test_location_and_scale_are_exposed_only_where_they_standardise():
    assert ppl.Normal.dist(tau=2).location_scale == ("mu", "sigma")
    assert ppl.Cauchy.dist(0, 1).location_scale == ("alpha", "beta")
    others = ppl.LogNormal.dist(), ppl.TruncatedNormal.dist(lower=0), ppl.ExGaussian.dist(nu=1)
    assert [dist.location_scale for dist in others] == [None] * 3


def test_a_distribution_keeps_its_own_copy_and_pickles():
    mu = np.array([1.0, 2.0])
    dists = ppl.Normal.dist(mu), ppl.Normal.dist(pt.as_tensor(mu) + 0)
    mu[:] = 9
    for dist in dists:
        np.testing.assert_allclose(
            ppl.logp(pickle.loads(pickle.dumps(dist)), 0).eval(), stats.norm.logpdf([1, 2])
        )


@pytest.mark.filterwarnings("error")
def test_eval_takes_inputs_by_variable_or_name_and_later_expressions_evaluate_too():
    x = pt.dvector("x")
    density = ppl.logcdf(ppl.Normal.dist(), x)
    want = special.log_ndtr([-50, 1])
    np.testing.assert_allclose(density.eval({x: [-50, 1]}), want)
    np.testing.assert_allclose(density.eval({"x": [-50, 1]}), want)
    np.testing.assert_allclose((2 * density).sum().eval({x: [-50, 1]}), 2 * want.sum())
    np.testing.assert_allclose(density.eval({x: [-50, 1]}, mode=Mode("py", None)), want)


def test_labels_broadcast_against_batches_of_probabilities():
    rng = np.random.default_rng(0)
    p, labels = rng.dirichlet(np.ones(4), (2, 3)), rng.integers(0, 4, (5, 1, 3))
    want = np.log(p[np.arange(2)[:, None], np.arange(3), labels])
    for dist in ppl.Categorical.dist(p), ppl.Categorical.dist(logit_p=np.log(p) + 7):
        np.testing.assert_allclose(ppl.logp(dist, labels).eval(), want)
        draws = ppl.draw(dist, 4000, random_seed=1)
        assert np.all(
            abs((draws[..., None] == np.arange(4)).mean(axis=0) - p) < 5 * np.sqrt(p * (1 - p) / 4000)
        )


@pytest.mark.parametrize(
    ("family", "cdf"), [(ppl.OrderedLogistic, special.expit), (ppl.OrderedProbit, special.ndtr)]
)
def test_ordinal_families_record_their_probabilities(family, cdf):
    eta, cutpoints = np.array([0.3, -1.0]), np.array([-1.0, 0.5])
    with ppl.Model() as model:
        family("y", eta, cutpoints, observed=[0, 2])
        family("z", eta, cutpoints, compute_p=False, observed=[0, 2])
        ppl.Normal("w_probs")
        with pytest.raises(ValueError, match="'w_probs'"):
            family("w", eta, cutpoints, observed=[0, 2])
    assert "z_probs" not in model and "w" not in model
    want = np.diff(cdf(np.r_[-np.inf, cutpoints, np.inf] - eta[:, None]))
    np.testing.assert_allclose(ppl.function([], model["y_probs"])(), want)
