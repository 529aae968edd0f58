"""Far tails, exact zeros, invalid parameters and the smallest sizes."""

import mpmath as mp
import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import integrate, sparse, stats

import ppl_logp as ppl
from tests.composite.helpers import draw, value_and_gradients, value_of
from tests.distributions.checks import FALSE_ALARM

pytestmark = pytest.mark.filterwarnings("error")

START = ppl.Normal.dist(0, 1)
PATH = np.eye(3, k=1) + np.eye(3, k=-1)


def test_gamma_truncated_where_its_cdf_rounds_to_one():
    dist = ppl.Truncated.dist(ppl.Gamma.dist(alpha=3.0, beta=1.0), lower=60.0, upper=75.0)
    assert ppl.logp(dist, 61.0).eval() == pytest.approx(-1.0002682340575819, rel=1e-12)


def test_truncation_keeps_a_rate_apart_from_a_scale():
    dist, peer = ppl.Truncated.dist(ppl.Gamma.dist(2.5, 0.02), upper=200.0), stats.gamma(2.5, scale=50)
    want = [peer.logpdf(90) - peer.logcdf(200), -np.inf]
    np.testing.assert_allclose(ppl.logp(dist, [90.0, 201.0]).eval(), want, rtol=1e-12)


@pytest.mark.parametrize("width", [1e-2, 2e-4, 5e-5, 1e-8, 1e-13])
def test_truncation_to_a_narrow_interval(width):
    upper = 2 + width
    with mp.workdps(60):
        want = float(mp.log(4 * mp.exp(-2) / mp.gammainc(3, 2, upper)))
    dist = ppl.Truncated.dist(ppl.Gamma.dist(3, 1), 2, upper)
    assert ppl.logp(dist, 2.0).eval() == pytest.approx(want, rel=1e-10)


@pytest.mark.parametrize("wrapper", [ppl.Truncated, ppl.Censored])
@pytest.mark.parametrize(
    "family", [ppl.Normal, ppl.Logistic, ppl.Cauchy, ppl.Gamma, ppl.Weibull, ppl.NegativeBinomial]
)
def test_bounds_that_are_infinite_in_some_rows(wrapper, family):
    bounds, x = [(1, 4), (None, 4), (1, None), (None, None)], [1, 4, 2, 3]

    def together(a, b):
        return wrapper.dist(family.dist(a, b), [1, -np.inf, 1, -np.inf], [4, 4, np.inf, np.inf]).logp(x)

    def apart(a, b):
        return sum(wrapper.dist(family.dist(a, b), *ends).logp(v) for ends, v in zip(bounds, x, strict=True))

    (value, gradient), (true_value, true_gradient) = (
        value_and_gradients(f, 2, 1.5) for f in (together, apart)
    )
    np.testing.assert_allclose([value, *gradient], [true_value, *true_gradient], rtol=1e-10, equal_nan=False)


def test_reading_censored_45_deviations_above_the_mean():
    with ppl.Model() as model:
        loc = ppl.Normal("loc", 0, 1)
        ppl.Censored("gauge", ppl.Normal.dist(loc, 1.0), lower=None, upper=45.0, observed=[45.0])
    value, gradient = model.value_and_grad()(np.array([0.5]))
    np.testing.assert_allclose([value, *gradient], [-995.88387060637915, 44.022449271171776], rtol=1e-11)


def test_each_row_may_have_its_own_censoring_time():
    times, is_censored = np.array([1.0, 2.0, 3.0]), np.array([False, True, False])
    dist = ppl.Censored.dist(ppl.Exponential.dist(0.5), upper=np.where(is_censored, times, np.inf))
    np.testing.assert_allclose(ppl.logp(dist, times).eval(), -0.5 * times + np.log(0.5) * ~is_censored)


def test_equal_censoring_bounds_hold_all_the_mass():
    assert ppl.logp(ppl.Censored.dist(START, 1, 1), [1.0, 2.0]).eval().tolist() == [0, -np.inf]


def test_discrete_truncation_rounds_its_bounds_inward():
    dist = ppl.Truncated.dist(ppl.Poisson.dist(3), 1.5, 3.5)
    np.testing.assert_allclose(np.exp(ppl.logp(dist, [1, 2, 3, 4]).eval()), [0, 0.5, 0.5, 0])


@pytest.mark.parametrize("count", [2, 3, 12])
def test_zero_weights_leave_gradients_finite(count):
    w, mu = np.eye(count)[0], np.arange(count) * 50.0
    value, gradients = value_and_gradients(
        lambda w, mu: ppl.NormalMixture.dist(w, mu, 1).logp([1.0, 50.0]), w, mu
    )
    assert value == pytest.approx(stats.norm.logpdf([1, 50]).sum())
    assert np.isfinite(gradients[0]).all() and gradients[1].tolist() == (51 * w).tolist()


@pytest.mark.parametrize("copies", [1, 2])
def test_a_component_adds_nothing_outside_its_support(copies):
    def density(mu, x):
        parts = [ppl.Exponential.dist(2), *[ppl.LogNormal.dist(mu, 1)] * copies, ppl.Uniform.dist(-2, -1)]
        return ppl.Mixture.dist(np.full(len(parts), 1 / len(parts)), parts).logp(x)

    value, gradients = value_and_gradients(density, 0.5, [-1.5, 0.0])
    assert value == pytest.approx(np.log(2 / (copies + 2) ** 2))
    assert gradients[0] == 0 and gradients[1].tolist() == [0, -2]
    assert value_and_gradients(density, 0.5, [-0.5])[0] == -np.inf


@pytest.mark.parametrize("family", [ppl.ZeroInflatedPoisson, ppl.HurdlePoisson, ppl.HurdleLogNormal])
@pytest.mark.parametrize(("psi", "x"), [(0, 0), (1, 2)])
def test_certain_outcomes_of_families_with_zeros(family, psi, x):
    value, gradients = value_and_gradients(lambda psi, mu: family.dist(psi, mu).logp(x), psi, 3)
    assert np.isfinite([value, *gradients]).all() and (psi or value == 0)
    assert np.all((draw(family.dist(0, 3), 20) == 0) & (draw(family.dist(1, 30), 20) > 0))


def test_zero_exposure_in_a_zero_inflated_count():
    value, gradients = value_and_gradients(
        lambda psi, rate: ppl.ZeroInflatedPoisson.dist(psi, rate * np.zeros(2)).logp([0, 0]), 0.3, 2
    )
    assert [value, *gradients] == [0, 0, 0]


def test_dirichlet_density_is_finite_where_a_probability_underflows():
    a, dist = np.array([1e-3, 1e-3, 1.0]), ppl.Dirichlet.dist([1e-3, 1e-3, 1.0])
    value, (gradient,) = value_and_gradients(
        lambda u: dist.transformed_logp(u, dist.default_transform()), [-900, -900]
    )
    assert np.isfinite(value) and gradient == pytest.approx([a.sum() + 1e-3 - 1] * 2)
    assert np.allclose(draw(ppl.Dirichlet.dist([1e-9] * 3), 100).sum(axis=-1), 1)


def test_lkj_density_integrates_to_one():
    dist = ppl.LKJCorr.dist(3, 2.5)

    def pdf(angles):
        density = dist.transformed_logp(pt.constant(np.tan(angles)), dist.default_transform())
        return np.exp(value_of(density)) / np.prod(np.cos(angles) ** 2, axis=-1)

    assert integrate.cubature(pdf, [-np.pi / 2] * 3, [np.pi / 2] * 3, rtol=1e-6).estimate == pytest.approx(
        1, abs=1e-6
    )


INVALID = {
    "cov": lambda v: ppl.MvNormal.dist(0, v * np.eye(2)).logp(np.ones((5, 2))),
    "large cov": lambda v: ppl.MvNormal.dist(0, v * np.eye(40)).logp(np.ones(40)),
    "indefinite cov": lambda v: ppl.MvNormal.dist(0, 3 - 2 * np.eye(2) + 0 * v).logp(np.ones(2)),
    "batched cov": lambda v: ppl.MvNormal.dist(0, (v + np.arange(3))[:, None, None] * np.eye(2)).logp(
        np.ones(2)
    ),
    "tau": lambda v: ppl.MvStudentT.dist(3, tau=v * np.eye(2)).logp(np.ones(2)),
    "chol": lambda v: ppl.MvNormal.dist(0, chol=v * np.eye(2)).logp(np.ones((5, 2))),
    "nu": lambda v: ppl.MvStudentT.dist(v, scale=np.eye(2)).logp(np.ones(2)),
    "rowcov": lambda v: ppl.MatrixNormal.dist(0, v * np.eye(2), colcov=np.eye(2)).logp(np.ones((2, 2))),
    "a": lambda v: ppl.Dirichlet.dist([v, 1]).logp([0.5, 0.5]),
    "p": lambda v: ppl.Multinomial.dist(2, [v, 0.5]).logp([0, 2]),
    "eta": lambda v: ppl.LKJCorr.dist(2, v).logp(np.eye(2)),
    "sd_dist": lambda v: ppl.LKJCholeskyCov.dist(1, 2, ppl.HalfNormal.dist(v)).logp([1, 0, 1]),
    "zero-sum sigma": lambda v: ppl.ZeroSumNormal.dist(v).logp([1, -1]),
    "ICAR sigma": lambda v: ppl.ICAR.dist(PATH, v).logp([1, 0, -1]),
    "walk sigma": lambda v: ppl.GaussianRandomWalk.dist(0, v, init_dist=START).logp([1, 2]),
    "AR sigma": lambda v: ppl.AR.dist(0.5, v, init_dist=START).logp([1, 2]),
    "omega": lambda v: ppl.GARCH11.dist(v, 0.5, 0.4, 1).logp([1, 2]),
    "weights": lambda v: ppl.NormalMixture.dist([v, 0.5], [0, 1], 1).logp(0),
    "one of a stack": lambda v: ppl.NormalMixture.dist([0.5, 0.5], 0, [v, 1]).logp(0),
    "one of a list": lambda v: ppl.Mixture.dist([0.5, 0.5], [START, ppl.Normal.dist(0, v)]).logp(0),
    "nested": lambda v: ppl.Mixture.dist(
        [0.5, 0.5], [START, ppl.Truncated.dist(ppl.Gamma.dist(v, 1), 1)]
    ).logp(2),
    "crossed bounds": lambda v: ppl.Truncated.dist(ppl.Logistic.dist(), 0, v).logp(0),
    "empty interval": lambda v: ppl.Truncated.dist(ppl.Exponential.dist(1), -3, v).logp(0),
    "hurdle mean": lambda v: ppl.HurdlePoisson.dist(0.5, v).logp([0, 1]),
    "hurdle at zero": lambda v: ppl.HurdleGamma.dist(0.5, v, 1).logp(0),
}


@pytest.mark.parametrize("density", INVALID.values(), ids=INVALID)
@pytest.mark.parametrize("value", [0.0, -1.0])
def test_a_parameter_that_becomes_invalid_gives_minus_infinity(density, value):
    assert value_and_gradients(density, value)[0] == -np.inf
    assert value_of(density(pt.shape_padleft(pt.constant(np.array(value))).cumsum()[0])).sum() == -np.inf


@pytest.mark.parametrize(
    ("dist", "value"),
    [
        (ppl.Dirichlet.dist([1, 1]), [0.5, 0.6]),
        (ppl.Dirichlet.dist([1, 1]), [1.5, -0.5]),
        (ppl.Multinomial.dist(2, [0.5, 0.5]), [0.5, 1.5]),
        (ppl.LKJCorr.dist(2, 1), [[1, 0], [0.5, 0.5]]),
        (ppl.LKJCorr.dist(2, 1), [[0.8, 0.6], [0.6, 0.8]]),
        (ppl.LKJCholeskyCov.dist(1, 2, ppl.HalfNormal.dist()), [1, 0, -1]),
        (ppl.ZeroSumNormal.dist(), [1, -0.999]),
        (ppl.ZeroSumNormal.dist(n_zerosum_axes=2), [[1, -1], [1, -1]]),
        (ppl.MvNormal.dist(0, np.eye(2)), [np.inf, 0]),
        (ppl.GARCH11.dist(1, 0.1, 0.1, 1), [np.inf, 0]),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_outside_the_support(dist, value):
    assert ppl.logp(dist, value).eval() == -np.inf


@pytest.mark.parametrize(
    ("dist", "want"),
    [
        (ppl.MvNormal.dist(0, [[1]]), stats.norm.logpdf(1)),
        (ppl.GARCH11.dist(1, 0.1, 0.1, 1, steps=0), stats.norm.logpdf(1)),
        (ppl.GaussianRandomWalk.dist(init_dist=START, steps=0), stats.norm.logpdf(1)),
        (ppl.AR.dist(0.5, init_dist=START, steps=0), stats.norm.logpdf(1)),
        (ppl.LKJCholeskyCov.dist(2, 1, ppl.Exponential.dist(1)), -1),
        (ppl.Dirichlet.dist([2]), 0),
        (ppl.Multinomial.dist(1, [1]), 0),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_length_one(dist, want):
    assert value_and_gradients(dist.logp, [1.0])[0] == pytest.approx(want)
    assert draw(dist, 2).shape == (2, 1)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int32])
def test_integer_parameters_behave_as_floats(dtype):
    def densities(ones, identity):
        return [
            ppl.MvNormal.dist(ones, identity).logp([3, -2]),
            ppl.MvStudentT.dist(ones[0], mu=ones, chol=identity).logp([3, -2]),
            ppl.Dirichlet.dist(ones).logp([0.25, 0.75]),
            ppl.Multinomial.dist(ones[0], identity[0]).logp(identity[0]),
            ppl.NormalMixture.dist(identity[0], ones, ones).logp(-3),
            ppl.AR.dist(ones, ones[0], init_dist=START).logp(np.r_[ones, identity[0]]),
            ppl.Censored.dist(ppl.Poisson.dist(ones[0]), identity[0, 1], ones[0]).logp(ones[0]),
        ]

    got, want = (value_of(densities(np.ones(2, kind), np.eye(2, dtype=kind))) for kind in (dtype, float))
    assert np.isfinite(want).all() and got.tolist() == want.tolist()


def test_icar_takes_a_sparse_matrix_and_counts_islands():
    two_paths = sparse.block_diag([sparse.csr_array(PATH)] * 2)
    at_zero = [ppl.logp(ppl.ICAR.dist(two_paths, sigma), np.zeros(6)).eval() for sigma in (1, 2)]
    assert at_zero[0] - at_zero[1] == pytest.approx(4 * np.log(2))
    with pytest.raises(ValueError, match="2 unconnected parts"):
        draw(ppl.ICAR.dist(two_paths), 1)


def test_truncated_mixture_draws_each_row_from_its_own_tail():
    mu = np.array([[0.0, 0.1], [1.0, 1.2]])
    dist = ppl.Truncated.dist(ppl.NormalMixture.dist([0.5, 0.5], mu, 1), lower=[-1, 30])
    for column in np.exp(ppl.logcdf(dist, draw(dist, 500)).eval()).T:
        assert stats.kstest(column, "uniform").pvalue > FALSE_ALARM


def test_truncation_without_a_cdf_draws_by_rejection():
    base = ppl.CustomDist.dist(random=lambda rng, size: rng.normal(size=size))
    assert draw(ppl.Truncated.dist(base, lower=1), 50).min() >= 1
    with pytest.raises(ValueError, match="max_n_steps"):
        draw(ppl.Truncated.dist(base, lower=30, max_n_steps=5), 2)


def test_discrete_truncation_draws_from_a_far_lower_tail():
    dist = ppl.Truncated.dist(ppl.Poisson.dist(2000), upper=1500)
    draws = draw(dist, 2000)
    steps = np.random.default_rng(0).random(2000) * np.exp(ppl.logp(dist, draws).eval())
    assert stats.kstest(np.exp(ppl.logcdf(dist, draws).eval()) - steps, "uniform").pvalue > FALSE_ALARM


def test_a_mixture_starts_inside_a_component():
    dist = ppl.Mixture.dist([0.4, 0.6], [ppl.Uniform.dist(0, 1), ppl.Uniform.dist(10, 11)])
    assert value_of(dist.support_point()) == 10.5
