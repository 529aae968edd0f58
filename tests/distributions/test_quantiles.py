"""What the tables leave to say of `icdf`: its ends, its steps and its derivatives."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl
from tests.composite.helpers import value_and_gradients

pytestmark = pytest.mark.filterwarnings("error")
#: One for each way to a quantile: a formula, SciPy's inverse, a polished guess, and the search.
CONTINUOUS = {
    "Triangular": (lambda t: ppl.Triangular.dist(0, 4, t), lambda t: stats.triang(t / 4, 0, 4)),
    "Cauchy": (lambda t: ppl.Cauchy.dist(1, t), lambda t: stats.cauchy(1, t)),
    "Beta": (lambda t: ppl.Beta.dist(t, 3), lambda t: stats.beta(t, 3)),
    "StudentT": (lambda t: ppl.StudentT.dist(t, 1, sigma=2), lambda t: stats.t(t, 1, 2)),
    "TruncatedNormal": (
        lambda t: ppl.TruncatedNormal.dist(0, 1, lower=t),
        lambda t: stats.truncnorm(t, np.inf),
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_gradients(name):
    (build, peer), q, t = CONTINUOUS[name], np.array([0.01, 0.5, 0.9]), np.full(3, 1.5)
    _, (in_q, in_t) = value_and_gradients(lambda q, t: ppl.icdf(build(t), q), q, t)
    x = peer(t).ppf(q)
    np.testing.assert_allclose(in_q, 1 / peer(t).pdf(x), 1e-9)
    np.testing.assert_allclose(
        in_t, (peer(t - 1e-5).cdf(x) - peer(t + 1e-5).cdf(x)) / 2e-5 * in_q, 1e-7, 1e-10
    )


def test_the_search_has_a_second_derivative():
    with ppl.Model() as model:
        t = ppl.Flat("t")
        ppl.Potential("median", ppl.icdf(ppl.Truncated.dist(ppl.Exponential.dist(t), lower=1), 0.5))
    curvature = model.compile_d2logp(negate_output=False)({"t": 2.0})
    assert curvature.item() == pytest.approx(2 * np.log(2) / 2.0**3, rel=1e-9)


@pytest.mark.parametrize(
    ("dist", "ends"),
    [
        (ppl.Normal.dist(), [-np.inf, np.inf]),
        (ppl.Wald.dist(1, 2, alpha=3), [3, np.inf]),
        (ppl.Binomial.dist(7, 0.3), [0, 7]),
        (ppl.Censored.dist(ppl.Normal.dist(), -1, 2), [-1, 2]),
    ],
    ids=str,
)
def test_ends_and_what_is_no_probability(dist, ends):
    np.testing.assert_equal(ppl.icdf(dist, [0, 1, -1e-9, 1.1, np.nan]).eval(), [*ends, *[np.nan] * 3])


def test_a_probability_on_a_step_belongs_to_that_step():
    assert ppl.icdf(ppl.DiscreteUniform.dist(-3, 6), np.arange(1, 10) / 10).eval().tolist() == [*range(-3, 6)]
    assert ppl.icdf(ppl.Geometric.dist(0.5), 1 - 0.5 ** np.arange(1, 40)).eval().tolist() == [*range(1, 40)]
    assert ppl.icdf(ppl.Bernoulli.dist(0.3), [0.7, 0.7 + 1e-9]).eval().tolist() == [0, 1]


def test_a_point_mass_takes_a_range_of_probabilities():
    got = ppl.icdf(ppl.HurdleGamma.dist(0.6, 2, 1), [0.1, 0.39, 0.7]).eval()
    np.testing.assert_allclose(got, [0, 0, stats.gamma(2).median()], 1e-12)


def test_parameters_and_probabilities_broadcast():
    got = ppl.icdf(ppl.Poisson.dist([[2.0], [300.0]]), [0.1, 0.5, 0.99]).eval()
    np.testing.assert_equal(got, stats.poisson([[2], [300]]).ppf([0.1, 0.5, 0.99]))
    assert ppl.icdf(ppl.Poisson.dist(2), np.zeros(0)).eval().shape == (0,)


def test_an_invalid_parameter_gives_nan():
    sigma = pt.dscalar("sigma")
    assert np.isnan(ppl.icdf(ppl.Normal.dist(0, sigma), 0.3).eval({sigma: -1.0}))


@pytest.mark.parametrize(
    "dist", [ppl.Flat.dist(), ppl.Dirichlet.dist([1, 2]), ppl.CustomDist.dist()], ids=str
)
def test_refusals(dist):
    with pytest.raises(NotImplementedError, match=dist.name):
        ppl.icdf(dist, 0.5)
