"""Functions of single draws, against SciPy's families and closed forms."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.ifelse import ifelse
from scipy import special, stats

import ppl_logp as ppl
from ppl_logp import math
from tests.derived.helpers import assert_draws_follow, at

N, E, U, P, B = (x.dist for x in (ppl.Normal, ppl.Exponential, ppl.Uniform, ppl.Poisson, ppl.Bernoulli))
Z = stats.norm


def twice(function, x):
    return function(x, x)


CONTINUOUS = {
    "exp": (lambda: pt.exp(N(0.3, 0.8)), stats.lognorm(0.8, scale=np.exp(0.3))),
    "numpy's exp": (lambda: np.exp(N(0.3, 0.8)), stats.lognorm(0.8, scale=np.exp(0.3))),
    "line": (lambda: 2 - 3 * ppl.StudentT.dist(4), stats.t(4, 2, 3)),
    "shift": (lambda: E(2) + 1.5, stats.expon(1.5, 0.5)),
    "mirror": (lambda: -ppl.Weibull.dist(2, 1), stats.weibull_max(2)),
    "divide": (lambda: ppl.Gamma.dist(3, 1) / 4, stats.gamma(3, scale=0.25)),
    "reciprocal": (lambda: 2 / ppl.Gamma.dist(3, 1), stats.invgamma(3, scale=2)),
    "reciprocal of both signs": (lambda: 1 / ppl.Cauchy.dist(0, 2), stats.cauchy(0, 0.5)),
    "power": (lambda: 2 * E(1) ** (1 / 3), stats.weibull_min(3, scale=2)),
    "negative power": (lambda: U() ** -0.5, stats.pareto(2)),
    "square": (lambda: N(1.5) ** 2, stats.ncx2(1, 2.25)),
    "product with itself": (lambda: twice(pt.mul, N()), stats.chi2(1)),
    "sum with itself": (lambda: twice(pt.add, N()), Z(0, 2)),
    "sqrt": (lambda: math.sqrt(ppl.ChiSquared.dist(3)), stats.chi(3)),
    "log": (lambda: -math.log(E(1)), stats.gumbel_r()),
    "power of ten": (lambda: 10 ** U(0, 2), stats.loguniform(1, 100)),
    "logit": (lambda: math.logit(U()), stats.logistic()),
    "pytensor's logit": (lambda: pt.special.logit(U()), stats.logistic()),
    "sigmoid": (lambda: math.sigmoid(N(0.5, 2)), stats.johnsonsb(-0.25, 0.5)),
    "probit": (lambda: math.probit(U()), Z()),
    "inverse probit": (lambda: math.invprobit(N()), stats.uniform()),
    "sinh": (lambda: pt.sinh(N(-0.5, 0.5)), stats.johnsonsu(1, 2)),
    "tan": (lambda: pt.tan(np.pi * (U() - 0.5)), stats.cauchy()),
    "abs": (lambda: abs(N(1, 2)), stats.foldnorm(0.5, scale=2)),
    "abs of a positive": (lambda: abs(E(1)), stats.expon()),
    "abs by cases": (lambda: twice(lambda x, y: pt.switch(x > 0, y, -y), N(1)), stats.foldnorm(1)),
    "max": (lambda: U(shape=4).max(), stats.beta(4, 1)),
    "min": (lambda: pt.min(E([1.0, 2.0, 3.0])), stats.expon(scale=1 / 6)),
    "min over two axes": (lambda: math.min(E(1, shape=(2, 3))), stats.expon(scale=1 / 6)),
    "minimum": (lambda: pt.minimum(E(1), E(3)), stats.expon(scale=0.25)),
    "maximum of a stack": (lambda: pt.stack([U(), ppl.Beta.dist(2, 1)]).max(), stats.beta(3, 1)),
    "normals": (lambda: 3 * N(1) - N(2, 4), Z(1, 5)),
    "mean of normals": (lambda: N(1, 2, shape=4).mean(), Z(1, 1)),
    "an element": (lambda: E([1.0, 2.0])[1], stats.expon(scale=0.5)),
    "a random sign": (lambda: (2 * B(0.5) - 1) * E(1), stats.laplace()),
    "two sides": (lambda: pt.switch(U() < 0.2, -E(2), E(0.5)), stats.laplace_asymmetric(0.5)),
}
DISCRETE = {
    "ceil": (lambda: pt.ceil(E(0.4)), stats.geom(1 - np.exp(-0.4))),
    "floor": (lambda: math.floor(U(0, 5)), stats.randint(0, 5)),
    "floor division": (lambda: ppl.DiscreteUniform.dist(0, 8) // 3, stats.randint(0, 3)),
    "cast": (lambda: E(0.4).astype("int64"), stats.planck(0.4)),
    "shift": (lambda: P(3) + 2, stats.poisson(3, 2)),
    "mirror": (lambda: 7 - ppl.Binomial.dist(7, 0.2), stats.binom(7, 0.8)),
    "comparison": (lambda: N() > 0.5, stats.bernoulli(Z.sf(0.5))),
    "comparison of counts": (lambda: pt.le(2, P(3)), stats.bernoulli(stats.poisson.sf(1, 3))),
    "and": (lambda: twice(lambda x, y: (x > 0) & ~(y > 1), N()), stats.bernoulli(Z.cdf(1) - 0.5)),
    "sum": (lambda: ppl.Binomial.dist(3, 0.3) + ppl.Binomial.dist(2, 0.3), stats.binom(5, 0.3)),
    "min": (lambda: ppl.Geometric.dist(0.2, shape=3).min(), stats.geom(1 - 0.8**3)),
}


@pytest.mark.parametrize("name", [*CONTINUOUS, *(f"discrete {name}" for name in DISCRETE)])
def test_against_scipy(name):
    is_discrete = name.startswith("discrete")
    build, truth = DISCRETE[name.removeprefix("discrete ")] if is_discrete else CONTINUOUS[name]
    x, q = build(), np.array([1e-4, 0.05, 0.3, 0.61, 0.95, 1 - 1e-4])
    values = np.r_[truth.ppf(q), -7.3, -0.1, 0.4, 1.7, 9.0]
    logp = truth.logpmf if is_discrete else truth.logpdf
    for method, expected in (("logp", logp), ("logcdf", truth.logcdf), ("logccdf", truth.logsf)):
        found, wanted = at(method, x, values), expected(values)
        # SciPy's own tails lose their digits.
        is_sure = (wanted > -16) | np.isinf(wanted) & ((values < truth.support()[0]) | (method == "logp"))
        np.testing.assert_allclose(found[is_sure], wanted[is_sure], rtol=1e-7, atol=1e-9, err_msg=method)
        assert (found[~is_sure] < -15).all()
    assert_draws_follow(x)
    support = ppl.CustomDist.dist(dist=lambda size: x).support
    ends = [
        -np.inf if support.lower is None else support.lower,
        np.inf if support.upper is None else support.upper,
    ]
    np.testing.assert_allclose(ends, truth.support(), atol=1e-14)
    assert support.whole == is_discrete


@pytest.mark.parametrize("name", ["exp", "line", "reciprocal", "abs", "max"])
def test_compiled_densities_and_quantiles(name):
    build, truth = CONTINUOUS[name]
    x, q = build(), np.array([1e-6, 0.3, 0.9])
    np.testing.assert_allclose(ppl.icdf(x, q).eval(), truth.ppf(q), rtol=1e-8)
    np.testing.assert_allclose(ppl.logp(x, truth.ppf(q)).eval(), truth.logpdf(truth.ppf(q)), atol=1e-9)


def mass(lower, upper, truth=Z):
    return np.log(truth.cdf(upper) - truth.cdf(lower))


POISSON = stats.poisson(3)
ONE_BY_ONE = {
    "clip": (lambda: N().clip(-1, 2), {-1: Z.logcdf(-1), 0.5: Z.logpdf(0.5), 2: Z.logsf(2), 2.1: -np.inf}),
    "hinge": (lambda: math.maximum(N(1), 0), {0: Z.logcdf(-1), 2: Z.logpdf(1), -1: -np.inf}),
    "a mass has no Jacobian": (
        lambda: 0.1 * pt.exp(math.minimum(N(), 0.7)),
        {0.1 * np.exp(0.7): Z.logsf(0.7), 0.1: Z.logpdf(0) + np.log(10)},
    ),
    "Censored": (lambda: -2 * ppl.Censored.dist(N(), 0, None), {0: np.log(0.5), -2: Z.logpdf(1) - np.log(2)}),
    "a hurdle": (lambda: 3 * ppl.HurdleGamma.dist(0.7, 1, 1) + 1, {1: np.log(0.3), 4: np.log(0.7 / 3) - 1}),
    "a Mixture with masses": (
        lambda: 2 * ppl.Mixture.dist([0.4, 0.6], [ppl.Censored.dist(N(), 0, None), N()]),
        {0: np.log(0.2), 2: Z.logpdf(1) - np.log(2), -2: Z.logpdf(1) + np.log(0.3)},
    ),
    "clipped counts": (lambda: pt.clip(P(3), 1, 4), {1: POISSON.logcdf(1), 4: POISSON.logsf(3), 0: -np.inf}),
    "scaled counts": (
        lambda: 0.1 * P(3) - 0.3,
        {0: POISSON.logpmf(3), 0.4: POISSON.logpmf(7), 0.05: -np.inf},
    ),
    "roots of counts": (lambda: pt.sqrt(P(3)), {0: -3, 2**0.5: POISSON.logpmf(2), -1: -np.inf}),
    "folded counts": (lambda: abs(P(3) - 2), {0: POISSON.logpmf(2), 1: np.log(POISSON.pmf([1, 3]).sum())}),
    "round": (lambda: math.round(N(0.2)), {0: mass(-0.7, 0.3), 31: Z.logsf(30.3), -30: Z.logcdf(-29.7)}),
    "round to tenths": (lambda: pt.round(10 * N()) / 10, {0.3: mass(0.25, 0.35), 0.33: -np.inf}),
    "halves to even": (lambda: pt.round(P(3) / 2), {1: POISSON.logpmf(2), 2: mass(2, 5, POISSON)}),
    "halves away": (lambda: pt.round(-P(3) / 2, "half_away_from_zero"), {-1: mass(0, 2, POISSON), 0: -3}),
    "trunc": (lambda: pt.trunc(N()), {0: mass(-1, 1), -1: mass(-2, -1)}),
    "sign": (lambda: pt.sign(N(1)), {1: Z.logcdf(1), 0: -np.inf, -1: Z.logcdf(-1)}),
    "cube": (lambda: N(1) ** 3, {-8: Z.logpdf(2 + 1) - np.log(12), 8: Z.logpdf(1) - np.log(12)}),
    "abs at zero": (lambda: abs(N()), {0: Z.logpdf(0) + np.log(2)}),
    "leaky": (
        lambda: twice(lambda x, y: pt.switch(x > 0, y, y / 4), N()),
        {1: Z.logpdf(1), -1: Z.logpdf(4) + np.log(4)},
    ),
    "a mixture": (lambda: pt.switch(B(0.3), N(2), E(1)), {1: np.log(0.3 * Z.pdf(1) + 0.7 / np.e)}),
    "a mixture by products": (
        lambda: twice(lambda a, b: a * N(2) + (1 - b) * E(1), B(0.3)),
        {1: np.log(0.3 * Z.pdf(1) + 0.7 / np.e)},
    ),
    "three ways": (
        lambda: twice(
            lambda i, j: pt.switch(pt.eq(i, 0), 0.0, pt.switch(pt.eq(j, 1), N(), E(1))),
            ppl.Categorical.dist([0.2, 0.3, 0.5]),
        ),
        {0: np.log(0.2), 1: np.log(0.3 * Z.pdf(1) + 0.5 / np.e)},
    ),
    "a band": (
        lambda: twice(lambda x, y: pt.switch((x > -1) & (x <= 1), E(1), y), N()),
        {-2: Z.logpdf(2), 2: np.log(Z.pdf(2) + (1 - 2 * Z.sf(1)) / np.e**2)},
    ),
    "ifelse": (lambda: ifelse(B(0.3) > 0, N(2) + 0, E(1) + 0), {1: np.log(0.3 * Z.pdf(1) + 0.7 / np.e)}),
    "an index": (lambda: pt.stack([N(), E(1)])[B(0.7)], {1: np.log(0.3 * Z.pdf(1) + 0.7 / np.e)}),
    "a label in a parameter": (
        lambda: N(pt.constant([0.0, 3.0])[ppl.Categorical.dist([0.3, 0.7])]),
        {1: np.log(0.3 * Z.pdf(1) + 0.7 * Z.pdf(2))},
    ),
    "extra zeros": (
        lambda: B(0.6) * P(3),
        {0: np.log(0.4 + 0.6 * np.exp(-3)), 2: np.log(0.6 * POISSON.pmf(2))},
    ),
    "a far extreme": (lambda: N(shape=3).max(), {40: np.log(3) + Z.logpdf(40)}),
    "softplus": (lambda: pt.softplus(N()), {2: Z.logpdf(np.log(np.expm1(2))) - np.log(-np.expm1(-2))}),
    "erfc": (lambda: pt.erfc(N(0, 0.5**0.5)), {special.erfc(0.3): -np.log(2), 2.5: -np.inf}),
}


@pytest.mark.parametrize("name", ONE_BY_ONE)
def test_against_closed_forms(name):
    build, expected = ONE_BY_ONE[name]
    x = build()
    np.testing.assert_allclose(at("logp", x, list(expected)), list(expected.values()), rtol=1e-9)
    assert_draws_follow(x)


def test_a_factor_may_have_either_sign():
    factor, values = pt.dscalar("factor"), np.array([-4.0, -1.0, 0.0, 2.0])
    for base, truth in ((E(1), stats.expon()), (P(3), POISSON)):
        tails = ppl.function([factor], [ppl.logcdf(factor * base, values), ppl.logp(factor * base, values)])
        logp = getattr(truth, "logpmf", None) or (lambda x, truth=truth: truth.logpdf(x) - np.log(2))
        np.testing.assert_allclose(tails(2.0), [truth.logcdf(values / 2), logp(values / 2)])
        np.testing.assert_allclose(
            tails(-2.0), [truth.logsf(-values / 2 - 1e-12), logp(-values / 2)], atol=1e-9
        )


def test_a_count_times_a_factor_that_may_be_zero():
    gate, values = pt.lvector("gate"), np.array([0, 1, 0, 4])
    tails = ppl.function([gate], [method(gate * P(3, shape=4), values) for method in (ppl.logp, ppl.logcdf)])
    expected = [[0, -np.inf, *POISSON.logpmf([0, 2])], [0, 0, *POISSON.logcdf([0, 2])]]
    np.testing.assert_allclose(tails([0, 0, 1, 2]), expected)


@pytest.mark.parametrize(
    ("lower", "exponent", "value", "density"),
    [(-1, 2, 0.25, 2 / 3), (-1, 3, -0.125, 4 / 9), (-1, 2.5, 1, 2 / 15), (1, 2, 2.25, 1 / 3)],
)
def test_a_power_of_what_only_the_parameters_make_negative(lower, exponent, value, density):
    lower, exponent = pytensor.shared(float(lower)), pytensor.shared(float(exponent))
    assert np.exp(at("logp", U(lower, 2) ** exponent, value)) == pytest.approx(density)


def test_mass_outside_a_domain_is_lost():
    x = pt.log(N(1))
    assert at("logp", x, 0.5) == pytest.approx(Z.logpdf(np.exp(0.5), 1) + 0.5)
    assert at("logcdf", x, 0.5) == pytest.approx(mass(-1, np.exp(0.5) - 1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: E(1) + E(1), "no rule for add of several"),
        (lambda: N() * N(), "no rule for mul"),
        (lambda: N() / N(), "no rule for division"),
        (lambda: pt.sin(N()), "sin is not monotone"),
        (lambda: pt.gammaln(E(1)), "no rule for gammaln"),
        (lambda: N() % 2, "no rule for mod"),
        (lambda: N() > N(), "no rule for gt"),
        (lambda: E(1, shape=3).sum(), "no rule for sum"),
        (lambda: pt.sort(N(shape=3)), "no rule for sort"),
        (lambda: N(N()), r"Normal.dist\(\) with a random parameter"),
        (lambda: N() ** pt.dscalar(), "pow of a variable that can be negative"),
        (lambda: 2 * ppl.Dirichlet.dist([1, 1]).cumsum(), "Dirichlet.* on a surface"),
        (lambda: 2 * pt.stack([ppl.Dirichlet.dist([1, 1]) for _ in "ab"]), "Dirichlet.* on a surface"),
        (lambda: twice(pt.sub, N()), r"sub uses one draw of Normal.dist\(\) more than once"),
        (lambda: twice(lambda x, y: x + pt.exp(y), N()), "add uses one draw"),
        (lambda: twice(lambda x, y: x + 2 * y, N()), "add uses one draw"),
        (lambda: twice(lambda x, y: pt.maximum(x, -y), N()), "maximum uses one draw"),
        (lambda: twice(lambda x, y: pt.stack([x, y]), N()), "concatenate uses one draw"),
        (lambda: twice(lambda x, y: pt.switch(x[::-1] > 0, y, 0), N(shape=2)), "switch uses one draw"),
        (lambda: twice(lambda x, y: pt.switch([0, 1], x[::-1], y), N(shape=2)), "switch uses one draw"),
        (lambda: N(shape=3)[[0, 0]], "indexing could use one draw more than once"),
        (lambda: N(shape=2)[B(0.5, shape=3)], "no rule for indexing"),
        (lambda: N() + np.zeros(3), "add broadcasts one draw"),
        (lambda: pt.switch(B(0.5), N(shape=3), 0), "switch broadcasts one draw"),
        (lambda: pt.tile(N(shape=2), 2), "broadcasts one draw"),
        (lambda: abs(N(shape=3).cumsum()), "those of cumsum are not"),
        (lambda: ppl.MvNormal.dist([0, 0], np.eye(2)).max(), "those of MvNormal"),
        (lambda: 2 * ppl.Dirichlet.dist([1, 1]), "lie on a surface"),
    ],
)
def test_a_refusal_names_the_operation(build, message):
    with pytest.raises(NotImplementedError, match=message):
        ppl.logp(build(), 0.5)


def test_one_object_is_one_draw():
    x = N(shape=2)
    same, shifted, zero, other = ppl.draw([x, x + 1, x - x, x - N(shape=2)], 500, random_seed=1)
    np.testing.assert_array_equal(shifted, same + 1)
    assert not zero.any() and other.all()
    inner, outer = ppl.draw([x, N(x, 1e-9)], 5, random_seed=1)
    np.testing.assert_allclose(outer, inner, atol=1e-7)
    np.testing.assert_array_equal(ppl.draw(x + 1, 3, random_seed=2), ppl.draw(x + 1, 3, random_seed=2))


def test_what_has_no_density_can_be_drawn():
    sums = ppl.draw(E(1) + E(1, shape=2).sum(), 4000, random_seed=1)
    assert stats.kstest(sums, stats.gamma(3).cdf).pvalue > 1e-6
    with ppl.Model():
        mu = ppl.Normal("mu", 0, 100)
    centre, near = ppl.draw([mu, pt.sort(mu + U(shape=3))], 100, random_seed=1)
    assert ((near > centre[:, None]) & (near < centre[:, None] + 1)).all()


def test_an_expression_of_one_variable_of_a_model():
    with ppl.Model():
        mu = ppl.Normal("mu")
        x = ppl.Normal("x", mu)
        y = ppl.Deterministic("y", pt.exp(x))
    assert ppl.logp(y, 2.0).eval({mu: 1.0}) == pytest.approx(stats.lognorm.logpdf(2, 1, scale=np.e))
    with pytest.raises(TypeError, match="one random variable of a model"):
        ppl.logp(x + mu, 2.0)
