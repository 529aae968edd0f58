"""Limits, exact zeros and link functions, inside models."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import ppl_logp as ppl
from tests.distributions import table_bounded, table_positive

exp, sigmoid = ppl.math.exp, ppl.math.sigmoid


def value_and_slope(likelihood, position):
    with ppl.Model() as model:
        likelihood(ppl.Flat("u"))
    value, gradient = model.value_and_grad()([position])
    return value, gradient[0]


def test_negative_binomial_glides_into_poisson():
    alpha = np.array([1e4, 9e9, 1e13, 1e18, 1e300, np.inf])
    want = [-3.2612614021858071, -3.2616604032964392, -3.2616604037404836, *[-3.2616604037408836] * 3]
    dist = ppl.NegativeBinomial.dist(mu=12.0, alpha=alpha)
    np.testing.assert_allclose(ppl.logp(dist, 17).eval(), want, rtol=1e-12)
    np.testing.assert_allclose(ppl.logcdf(dist, 17).eval()[3:], stats.poisson.logcdf(17, 12), rtol=1e-9)


@pytest.mark.parametrize("position", [45.0, 700.0, 900.0])
@pytest.mark.parametrize(
    ("likelihood", "limit"),
    [
        (lambda u: ppl.NegativeBinomial("y", 12, exp(u), observed=17), stats.poisson.logpmf(17, 12)),
        (lambda u: ppl.StudentT("y", exp(u), observed=3), stats.norm.logpdf(3)),
        (lambda u: ppl.HalfStudentT("y", exp(u), observed=3), stats.halfnorm.logpdf(3)),
    ],
)
def test_a_free_dispersion_reaches_its_limit(likelihood, limit, position):
    assert value_and_slope(likelihood, position) == pytest.approx((limit, 0), rel=1e-12, abs=1e-12)


def test_counts_beyond_32_bits_keep_their_digits():
    def likelihood(u):
        ppl.Poisson("y", mu=5e9 * exp(u), observed=ppl.Data("reads", np.array([5_000_070_000])))

    assert value_and_slope(likelihood, 0.0) == pytest.approx((-12.575295121211935, 70_000), rel=1e-9)


WEIGHT = np.array([0.0, 1.0])


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda u, w: ppl.Poisson("y", w * exp(u), observed=3 * w),
        lambda u, w: ppl.NegativeBinomial("y", w * exp(u), exp(u), observed=3 * w),
        lambda u, w: ppl.Bernoulli("y", w * sigmoid(u), observed=w),
        lambda u, w: ppl.Bernoulli("y", 1 - w * sigmoid(u), observed=1 - w),
        lambda u, w: ppl.Binomial("y", 5, w * sigmoid(u), observed=3 * w),
        lambda u, w: ppl.Binomial("y", 5 * w, logit_p=u, observed=3 * w),
        lambda u, w: ppl.BetaBinomial("y", exp(u), 2, 5 * w, observed=3 * w),
        lambda u, w: ppl.Geometric("y", 1 - w * sigmoid(u), observed=1 + w),
        lambda u, w: ppl.Categorical(
            "y", ppl.math.stack([1 - w * sigmoid(u), w * sigmoid(u)], -1), observed=w
        ),
    ],
)
def test_a_certain_outcome_adds_nothing(likelihood):
    """A row with zero exposure, or no trials, leaves the value and the gradient as they are without it."""
    with_row = value_and_slope(lambda u: likelihood(u, WEIGHT), 0.3)
    assert with_row == pytest.approx(value_and_slope(lambda u: likelihood(u, WEIGHT[1:]), 0.3), rel=1e-13)


@pytest.mark.parametrize(
    ("likelihood", "want", "slope"),
    [
        (lambda u: ppl.Bernoulli("y", sigmoid(-u), observed=1), -900, -1),
        (lambda u: ppl.Bernoulli("y", ppl.Deterministic("p", sigmoid(u)), observed=0), -900, -1),
        (lambda u: ppl.Binomial("y", 3, sigmoid(u), observed=2), np.log(3) - 900, -1),
        (lambda u: ppl.Geometric("y", sigmoid(u), observed=3), -1800, -2),
        (lambda u: ppl.Geometric("y", sigmoid(-u), observed=3), -900, -1),
        (lambda u: ppl.DiscreteWeibull("y", sigmoid(-u), 1, observed=2), -1800, -2),
        (lambda u: ppl.Poisson("y", exp(-u), observed=2), -1800 - np.log(2), -2),
        (lambda u: ppl.NegativeBinomial("y", exp(-u), 1, observed=2), -1800, -2),
        (lambda u: ppl.NegativeBinomial("y", exp(u), 1, observed=2), -900, -1),
        (lambda u: ppl.Exponential("y", exp(-u), observed=2), -900, -1),
        (lambda u: ppl.Categorical("y", ppl.math.softmax(u * np.arange(3.0)), observed=0), -1800, -2),
    ],
)
def test_a_link_function_may_round_to_its_limit(likelihood, want, slope):
    assert value_and_slope(likelihood, 900.0) == pytest.approx((want, slope), rel=1e-12)


def test_a_zero_observation_leaves_the_gradient_finite():
    assert value_and_slope(lambda u: ppl.Gamma("y", 1, exp(u), observed=[0, 2]), 0.0) == pytest.approx(
        (-2, 0)
    )
    assert value_and_slope(lambda u: ppl.Weibull("y", 1, exp(u), observed=[0, 3]), 0.0) == pytest.approx(
        (-3, 1)
    )


def test_student_t_cdf_has_a_slope_at_its_centre():
    def likelihood(u):
        ppl.Potential("y", ppl.logcdf(ppl.StudentT.dist(4), u))

    assert value_and_slope(likelihood, 0.0) == pytest.approx((np.log(0.5), 2 * stats.t.pdf(0, 4)), rel=1e-12)


@pytest.mark.parametrize(
    ("family", "exact", "draw"),
    [
        (ppl.Gamma, table_positive.gamma_logp, lambda rng, a: rng.gamma(a, 1 / a, 60)),
        (ppl.InverseGamma, table_positive.inverse_gamma_logp, lambda rng, a: a / rng.gamma(a, 1, 60)),
        (ppl.Beta, table_bounded.beta_logp, lambda rng, a: rng.beta(a, a, 60)),
    ],
)
def test_a_free_shape_with_many_rows_holds_its_stated_range(family, exact, draw):
    shape = 1e5
    data = draw(np.random.default_rng(0), shape)
    with mp.workdps(40):

        def total(a):
            return mp.fsum(exact(mp.mpf(x), a, a) for x in data)

        want, slope = float(total(mp.mpf(shape))), float(mp.diff(total, shape))
    got = value_and_slope(lambda u: family("y", u, u, observed=data), shape)
    assert got == pytest.approx((want, slope), rel=1e-9, abs=1e-12)


def test_a_long_variable_with_a_free_shape_pays_for_one_formula():
    costs = []
    for size in {"dims": "group"}, {"shape": 500}:
        with ppl.Model(coords={"group": range(500)}) as model:
            ppl.Beta("x", ppl.HalfNormal("a"), 2, **size)
        compiled = model.value_and_grad()
        assert "log1pmx" not in compiled.explain()
        costs.append(compiled.cost)
    assert costs[0] == costs[1]


@pytest.mark.parametrize(
    "dist",
    [
        ppl.Gamma.dist(1e-3, 1e-3),
        ppl.InverseGamma.dist(1e-3, 1e-3),
        ppl.Weibull.dist(1e-3, 1),
        ppl.LogNormal.dist(0, 1e3),
        ppl.Beta.dist(1e-3, 1e-3),
        ppl.Kumaraswamy.dist(1e-3, 1e-3),
        ppl.LogitNormal.dist(0, 1e3),
    ],
    ids=repr,
)
def test_draws_from_a_vague_prior_stay_strictly_inside_the_support(dist):
    draws = ppl.draw(dist, 500, random_seed=1)
    assert np.isfinite(ppl.function([], dist.default_transform().forward(draws))()).all()


def test_a_truncated_normal_is_drawn_in_its_far_tail():
    for sign in (1, -1):
        draws = sign * ppl.draw(
            ppl.TruncatedNormal.dist(lower=min(45 * sign, 50 * sign), upper=max(45 * sign, 50 * sign)),
            2000,
            random_seed=1,
        )
        assert stats.kstest(draws, stats.truncnorm(45, 50).cdf).pvalue > 1e-5


def test_an_ordinal_regression_recovers_its_cutpoints():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=600), np.array([-1.0, 0.0, 1.5])
    y = (rng.random((600, 1)) > special.expit(truth - 0.8 * x[:, None])).sum(axis=1)
    with ppl.Model():
        cutpoints = ppl.Normal("cutpoints", [-1, 0, 1], 5, transform=ppl.distributions.transforms.ordered)
        ppl.OrderedLogistic("y", ppl.Normal("slope") * x, cutpoints, compute_p=False, observed=y)
        draws = ppl.sample(500, chains=2, random_seed=1, progressbar=False).posterior["cutpoints"].values
    assert np.all(abs(draws.mean(axis=(0, 1)) - truth) < 4 * draws.std(axis=(0, 1)))
