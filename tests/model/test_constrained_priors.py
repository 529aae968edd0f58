"""Prior draws and starting values under a transform that reaches only part of the support."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl
from ppl_logp.distributions import transforms as tr
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.model import constrained
from tests.model.helpers import assert_mean, fit, pooled

pytestmark = pytest.mark.filterwarnings("error")
COV = 0.5 * np.eye(3) + 0.5
MEANS = np.array([0.5, 0.0, 0.3])


def assert_same_law(draws, expected):
    """Each element, and each difference of neighbours, passes a two-sample test."""
    a, b = (x.reshape(len(x), -1) for x in (draws, expected))
    a, b = (np.hstack([x, np.diff(x)]) for x in (a, b))
    assert stats.ks_2samp(a, b).pvalue.min() > 1e-4 / a.shape[1]


def rising(x):
    return (np.diff(x) > 0).all(axis=-1)


def normal_logp(value, mu):
    return -0.5 * (value - mu) ** 2


def normal_random(mu, rng=None, size=None):
    return rng.normal(mu, size=size)


class RisingPair(tr.Transform):
    """Written for one vector, with no thought of batches."""

    name, ndim_supp = "pair", 1

    def forward(self, x):
        return pt.stack([x[0], pt.log(x[1] - x[0]), x[2]])

    def backward(self, u):
        return pt.stack([u[0], u[0] + pt.exp(u[1]), u[2]])


def either(mu):
    return [ppl.Normal.dist(mu, 0.3), ppl.Normal.dist(mu + 2, 1)]


# Each row: a family, its arguments, the transform, and what that keeps of the family's draws.
ROWS = {
    "staggered": (ppl.Normal, (MEANS, [1, 2, 0.5]), tr.ordered, rising),
    "identical": (ppl.StudentT, (np.full(3, 2.0),), tr.ordered, rising),
    "heavy tails": (ppl.Cauchy, (MEANS, 1), tr.ordered, rising),
    "descending": (ppl.Gamma, ([1, 2, 3], 1), tr.Ordered(ascending=False), lambda x: rising(-x)),
    "positive": (ppl.Normal, (MEANS,), tr.Ordered(positive=True), lambda x: rising(x) & (x[:, 0] > 0)),
    "after a log": (
        ppl.Normal,
        (MEANS,),
        tr.Chain([tr.log, tr.ordered]),
        lambda x: rising(x) & (x[:, 0] > 0),
    ),
    "truncated": (ppl.Truncated, (ppl.Logistic.dist(MEANS), -1, 2), tr.ordered, rising),
    "below a bound": (ppl.Truncated, (ppl.Normal.dist(MEANS), None, 1), tr.ordered, lambda x: rising(-x)),
    "mixture": (ppl.Mixture, ([0.5, 0.5], either(MEANS)), tr.ordered, rising),
    "multivariate": (ppl.MvNormal, (MEANS, COV), tr.ordered, rising),
    "simplex": (ppl.Dirichlet, ([3, 2, 1],), tr.ordered, lambda x: x[:, 0] < x[:, 1]),
    "interval": (
        ppl.Normal,
        (MEANS,),
        tr.Interval([1, 0, -1], 2),
        lambda x: ((x > [1, 0, -1]) & (x < 2)).all(1),
    ),
    "own": (ppl.Normal, (MEANS,), RisingPair(), lambda x: x[:, 0] < x[:, 1]),
    "log": (ppl.MvNormal, (MEANS, COV), tr.log, lambda x: (x > 0).all(1)),
    "circular": (ppl.Normal, (MEANS, 3), tr.circular, lambda x: (abs(x) < np.pi).all(1)),
}
ON_GRID = ["staggered", "heavy tails", "descending", "positive", "after a log", "below a bound", "mixture"]
BY_HMC = ["truncated", "multivariate", "simplex", "interval"]


def without_rejection(propose, count, least_yield=None):
    arrays, accepted = propose(np.arange(count))
    return [np.array(x) for x in arrays], np.ones_like(accepted)


@pytest.mark.parametrize(
    ("name", "method"),
    [*((x, "any") for x in ROWS), *((x, "grid") for x in ON_GRID), *((x, "hmc") for x in BY_HMC)],
)
def test_draws_are_those_of_the_family_that_the_transform_reaches(name, method, monkeypatch):
    family, arguments, transform, keeps = ROWS[name]
    if method != "any":
        monkeypatch.setattr(constrained, "by_rejection", without_rejection)
    if method == "hmc":
        monkeypatch.setattr(constrained, "_is_one_vector", lambda *_: False)
    with ppl.Model():
        x = family("x", *arguments, transform=transform)
    plain = ppl.draw(family.dist(*arguments), 200_000, random_seed=1)
    assert_same_law(ppl.draw(x, 3000, random_seed=2), plain[keeps(plain)][:10_000])


def test_a_users_own_family_is_not_taken_for_exchangeable():
    def random(rng=None, size=None):
        return normal_random(MEANS, rng, size)

    with ppl.Model():
        x = ppl.CustomDist(
            "x", logp=lambda x: normal_logp(x, MEANS), random=random, shape=3, transform=tr.ordered
        )
    plain = np.random.default_rng(0).normal(MEANS, size=(50_000, 3))
    assert_same_law(ppl.draw(x, 1000, random_seed=1), plain[rising(plain)])


@pytest.mark.parametrize("rows", [1, 2])
def test_many_cutpoints_follow_the_sampler(rows):
    means = np.linspace(-2, 2, 30) * np.arange(1, rows + 1)[:, None]
    with ppl.Model() as model:
        x = ppl.Normal("x", means.squeeze(), 1.5, transform=tr.ordered)
    assert_same_law(ppl.draw(x, 400, random_seed=1), pooled(fit(model, 2500).posterior["x"])[::5])


def test_an_order_against_the_means_and_a_far_tail():
    with ppl.Model():
        pair = ppl.Normal("pair", [1e6 + 1, 1e6], 0.01, transform=tr.ordered)
        tail = ppl.Normal("tail", transform=tr.Interval(30, None))
    pairs, tails = ppl.draw([pair, tail], 2000, random_seed=1)
    sd = 0.01 * np.sqrt(2)
    assert stats.kstest(np.diff(pairs).ravel(), stats.truncnorm(1 / sd, np.inf, -1, sd).cdf).pvalue > 1e-4
    assert stats.kstest(pairs.sum(axis=1), stats.norm(2e6 + 1, sd).cdf).pvalue > 1e-4
    assert stats.kstest(tails, stats.truncnorm(30, np.inf).cdf).pvalue > 1e-4


def test_constraints_of_lower_dimension():
    with ppl.Model():
        shares = ppl.Gamma("shares", [1, 2, 5], 1, default_transform=tr.simplex)
        effects = ppl.Normal("effects", MEANS, 2, transform=tr.ZeroSumTransform([-1]))
    shares, effects = ppl.draw([shares, effects], 2000, random_seed=1)
    rng = np.random.default_rng(0)
    assert_same_law(shares, rng.dirichlet([1, 2, 5], 10_000))
    plain = rng.normal(MEANS, 2, (10_000, 3))
    assert_same_law(effects, plain - plain.mean(axis=1, keepdims=True))


def test_a_constraint_shifts_the_prior_of_the_parents():
    with ppl.Model():
        mu, floor = ppl.Normal("mu"), ppl.Normal("floor")
        scale = ppl.Normal("scale", mu, transform=tr.log)
        ppl.Normal("cuts", mu * np.arange(3), scale, transform=tr.ordered)
        ppl.Normal("above", transform=tr.Interval(floor, None))
        prior, alone = (
            ppl.sample_prior_predictive(3000, var_names=x, random_seed=1).prior for x in (None, "mu")
        )
    mu, floor, above, scale, *noise = np.random.default_rng(0).normal(size=(7, 100_000, 1))
    cuts = mu * np.arange(3) + (scale := scale + mu) * np.hstack(noise)
    kept = rising(cuts) & (scale > 0).ravel() & (above > floor).ravel()
    for name, plain in {"mu": mu, "floor": floor, "above": above, "scale": scale, "cuts": cuts}.items():
        assert_same_law(pooled(prior[name]), plain[kept])
    assert list(alone.data_vars) == ["mu"]
    assert_same_law(pooled(alone["mu"]), mu[kept])


def test_identical_elements_leave_their_parents_alone_at_any_length():
    with ppl.Model():
        mu = ppl.Normal("mu")
        x = ppl.Mixture("x", [0.5, 0.5], either(mu * pt.ones(40)), transform=tr.ordered)
    mus, draws = ppl.draw([mu, x], 1000, random_seed=1)
    assert_mean(mus, 0, 1)
    assert rising(draws).all() and rising(x.eval())


def test_a_draw_that_nearly_meets_an_equality_is_put_on_it():
    with ppl.Model():
        x = ppl.Normal("x", [1.0, -1.0], 1e-7, transform=tr.ZeroSumTransform([-1]))
    np.testing.assert_allclose(ppl.draw(x, 50, random_seed=1).sum(axis=1), 0, atol=1e-14)


def test_parents_that_cannot_be_shifted_are_announced():
    with ppl.Model():
        sigma = ppl.LogNormal("sigma")
        x = ppl.Normal("x", 0, sigma, shape=2, transform=tr.ZeroSumTransform([-1]))
    with pytest.warns(UserWarning, match="parents of 'x' are drawn with no regard"):
        sigmas, draws = ppl.draw([sigma, x], 1000, random_seed=1)
    assert stats.kstest(draws[:, 0] / sigmas * np.sqrt(2), "norm").pvalue > 1e-4
    with pytest.warns(UserWarning, match="parents of 'x'"):
        assert x.eval().sum() == pytest.approx(0, abs=1e-12)


def test_a_transform_that_covers_the_support_is_no_constraint():
    with ppl.Model() as model:
        s = ppl.HalfNormal("s")
        ppl.HalfNormal("soft", s, default_transform=tr.log_exp_m1)
        ppl.Beta("share", s, 1, default_transform=tr.Interval(0, 1))
        ppl.Truncated("cut", ppl.Gamma.dist(2, 1), lower=s)
    assert not any(map(constrained.is_constrained, model.free))


def test_every_way_to_a_prior_draw_keeps_the_constraint():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", initval=1.0)
        fixed = ppl.Normal("fixed", np.linspace(1, -1, 8), transform=tr.ordered, initval="prior")
        ppl.Normal("x", mu * np.array([1, -1]), transform=tr.ordered)
        points = [{"mu": 1.0, "x": np.arange(2.0)}] * 2000
        again = ppl.sample_posterior_predictive(points, sample_vars="x", random_seed=1).posterior_predictive
    gaps = stats.truncnorm(np.sqrt(2), np.inf, -2, np.sqrt(2))
    assert stats.kstest(np.diff(pooled(again["x"])).ravel(), gaps.cdf).pvalue > 1e-4
    assert rising(fixed.eval())
    assert model.initial_point(random_seed=1)[
        "fixed_ordered__"
    ].all()  # A gap out of order would become zero.


def test_a_constraint_that_nothing_meets_is_refused():
    with ppl.Model():
        pair = ppl.Uniform("pair", [2, 0], [3, 1], default_transform=tr.ordered)
        single = ppl.Uniform("single", 0, 1, default_transform=tr.Interval(2, 3))
    for x in (pair, single):
        with pytest.raises(ValueError, match=f"cannot draw from Uniform '{x.name}'"):
            ppl.draw(x)


FACTOR = [[1, 0], [0.6, 0.8]]
# Each row: a family, its arguments, a value that it takes, and one that breaks its constraint.
STARTS = {
    "zero sum": (ppl.ZeroSumNormal, {"shape": 3}, np.float32([0.1, 0.2, -0.3]), [1, 2, 3]),
    "two zero sums": (ppl.ZeroSumNormal, {"n_zerosum_axes": 2, "shape": (2, 2)}, [[1, -1], [-1, 1]], [1, -1]),
    "zero sum by hand": (ppl.Normal, {"shape": 2, "transform": tr.ZeroSumTransform([-1])}, [1, -1], [1, 0]),
    "simplex": (ppl.Dirichlet, {"a": [1, 1, 1]}, np.float32([0.1, 0.2, 0.7]), [1, 2, 7]),
    "ordered": (ppl.Normal, {"shape": 2, "transform": tr.ordered}, [1, 2], [2, 1]),
    "tied": (ppl.Normal, {"shape": 2, "transform": tr.ordered}, [1, 2], 1),
    "ordered alone": (ppl.HalfNormal, {"shape": 2, "default_transform": tr.ordered}, [1, 2], [-1, 2]),
    "angle": (ppl.VonMises, {"mu": 0, "kappa": 1}, -3, 4),
    "wide interval": (ppl.Uniform, {"lower": -1e9, "upper": 1e9}, 1e-3, 2e9),
    "correlation": (ppl.LKJCorr, {"n": 2, "eta": 1}, FACTOR, [[1, 0.6], [0.6, 1]]),
    "covariance": (
        ppl.Flat,
        {"shape": (2, 2), "transform": tr.CholeskyCovTransform(2)},
        [[2, 1], [1, 2]],
        [[2, 0], [1, 2]],
    ),
    "no transform": (ppl.HalfNormal, {"default_transform": None}, 1, -1),
    "count": (ppl.Poisson, {"mu": 1}, 2, 2.5),
}


@pytest.mark.parametrize(("family", "arguments", "valid", "broken"), STARTS.values(), ids=STARTS)
def test_a_start_is_kept_or_refused(family, arguments, valid, broken):
    with ppl.Model() as model:
        x = family("x", **arguments, initval=valid)
    (value,) = model.in_values([x])
    (point,) = model.initial_point().values()
    kept = point if value.owner is None else evaluate([value], {model.value_vars[0]: point})[0]
    np.testing.assert_allclose(kept, valid, atol=1e-6)
    model.set_initval(x, broken)
    with pytest.raises(ValueError, match="the initval of .* 'x' is not"):
        model.initial_point()


def test_initvals_of_a_fit_are_checked_too():
    with ppl.Model() as model, pytest.raises(ValueError, match="ZeroSumNormal 'x' is not .* sum to zero"):
        ppl.ZeroSumNormal("x", shape=3)
        fit(model, initvals={"x": [1, 2, 3]})
