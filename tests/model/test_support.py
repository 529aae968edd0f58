"""Observations on the edge of the support, or outside it, are refused by a fit. A simulation takes any."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl
from ppl_logp.distributions.base import Continuous, Parameter
from ppl_logp.distributions.constraints import Range, positive, real
from ppl_logp.graph.evaluation import Evaluator, evaluate
from tests.model.families import ROWS, START, Chi
from tests.model.helpers import QUIET, logp_at

Gamma, Weibull, Beta, Dirichlet = ppl.Gamma.dist, ppl.Weibull.dist, ppl.Beta.dist, ppl.Dirichlet.dist
ZERO, ONE, TIE, SHARES = [0.5, 0, 0.7], [0.5, 1, 0.7], [0.1, 0.4, 0.4, 0.9], [[0.5, 0.5], [0, 1]]


def mixture(*parts):
    return ppl.Mixture, np.ones(len(parts)) / len(parts), list(parts)


def custom(logp):
    return lambda name, k, observed: ppl.CustomDist(name, k, logp=logp, observed=observed)


class Cusp(Continuous):
    """Its singular point is no end of the support, so only the declaration tells of it."""

    k = Parameter(positive)
    support = real
    edge_powers = ((0.7, "k"),)

    def _logp(self, value):
        distance = abs(value - 0.7)
        return (self.k - 1) * pt.log(distance) - distance - pt.gammaln(self.k) - np.log(2)


def declare(parts, observed):
    """`parts` gives a family and its arguments, for an unknown positive k."""
    family, *arguments = parts(ppl.Exponential("k", 1))
    return family("y", *arguments, observed=observed)


SINGULAR = {
    "censored": (lambda k: (ppl.Censored, Weibull(k, 1), None, 3), ZERO),
    "censored where there is no mass": (lambda k: (ppl.Censored, Weibull(1, k), 0, 3), ZERO),
    "censored and open": (lambda k: (ppl.Censored, ppl.LogNormal.dist(k), None, 3), ZERO),
    "truncated": (lambda k: (ppl.Truncated, Gamma(k, 1), None, 3), ZERO),
    "truncated at the edge": (lambda k: (ppl.Truncated, Beta(2, k), 0.2, 1), ONE),
    "truncated and open": (lambda k: (ppl.Truncated, ppl.LogitNormal.dist(k), 0, 1), ONE),
    "wrapped twice": (lambda k: (ppl.Censored, ppl.Truncated.dist(Gamma(k, 1), 0, 5), None, 3), ZERO),
    "fixed and infinite": (lambda k: (ppl.Gamma, 0.5, k), ZERO),
    "fixed and zero": (lambda k: (ppl.Gamma, 2, k), ZERO),
    "a start far from zero": (lambda k: (ppl.Gamma, ppl.Normal("a", 101) - 100, k), ZERO),
    "always above one": (lambda k: (ppl.Gamma, 1 + k, 1), ZERO),
    "rarely below one": (lambda k: mixture(START, Gamma(1000 * k, 1)), ZERO),
    "a mean and a spread": (lambda k: mixture(START, Gamma(mu=50, sigma=k)), ZERO),
    "three components": (lambda k: mixture(START, START, Beta(2, k)), ONE),
    "no component": (lambda k: mixture(Gamma(2, k), Weibull(3, k)), ZERO),
    "stacked": (lambda k: (ppl.Mixture, [0.5, 0.5], Gamma(pt.stack([1, k]), 1)), ZERO),
    "beside a mass": (lambda k: mixture(ppl.HurdleGamma.dist(0.5, 2, 1), Gamma(k, 1)), ZERO),
    "shares": (lambda k: (ppl.Dirichlet, k * np.ones(2)), SHARES),
    "mixed shares": (lambda k: mixture(Dirichlet([1, 1]), Dirichlet(k * np.ones(2))), SHARES),
    "a step": (lambda k: (ppl.RandomWalk, START, Gamma(k, 1)), TIE),
    "a step beside a gap": (lambda k: (ppl.RandomWalk, START, Gamma(k, 1)), [*TIE, np.nan, 2]),
    "a step back": (lambda k: (ppl.RandomWalk, START, Gamma(2, k)), [0.1, 0.4, 0.3]),
    "a mixed step": (
        lambda k: (ppl.RandomWalk, START, ppl.Mixture.dist([0.5, 0.5], [START, Gamma(k, 1)])),
        TIE,
    ),
    "mixed walks": (lambda k: mixture(*(ppl.RandomWalk.dist(START, x) for x in (START, Gamma(k, 1)))), TIE),
    "a first value": (lambda k: (ppl.RandomWalk, Gamma(k, 1), START), [0, 2.0]),
    "a correlation of one": (lambda k: (ppl.LKJCorr, 2, k), [[1, 0], [1, 0]]),
    "a deviation of zero": (lambda k: (ppl.LKJCholeskyCov, 2, 2, Gamma(k, 1)), [0, 0.5, 1]),
    "a subclass that declares its edge": (lambda k: (Cusp, k), [0.5, 0.7, 0.9]),
    "a subclass": (lambda k: (Chi, k), ZERO),
    "a custom density": (lambda k: (custom(lambda x, k: ppl.logp(Weibull(k, 1), x)), k), ZERO),
    "a custom sum": (lambda k: (custom(lambda x, k: ppl.logp(Beta(k, k), x).sum()), k), [0, 0.5, 1]),
}


@pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")
@pytest.mark.parametrize("name", SINGULAR)
def test_a_datum_without_a_finite_density_is_announced_and_then_refused(name):
    parts, observed = SINGULAR[name]
    with ppl.Model():
        with pytest.warns(UserWarning, match="'y' must be .* but is not at .*a fit will be refused"):
            declare(parts, observed)
        with pytest.raises(ValueError, match="'y' must be .* but is not at "):
            ppl.sample()


def test_new_data_are_announced_and_then_refused():
    with ppl.Model():
        declare(SINGULAR["censored"][0], ppl.Data("seen", ONE))
        with pytest.warns(UserWarning, match="'y' must be other than 0.* row 1 "):
            ppl.set_data({"seen": ZERO})
        with pytest.raises(ValueError, match="'y' must be other than 0.* row 1 "):
            ppl.find_MAP()


def test_the_first_value_of_an_autoregression_is_checked():
    with ppl.Model(), pytest.raises(ValueError, match="'y' must be other than 0.* row 0 "), pytest.warns():
        ppl.AR("y", 0.5, init_dist=Gamma(ppl.Exponential("k", 1), 1), observed=[0, 2, 3])
        ppl.compute_log_likelihood([{"k": 1.0}])


def half(*densities):
    return np.log(np.mean(densities, axis=0))


gamma, norm = stats.gamma, stats.norm
SOUND = {
    "a shape of one": (lambda k: (ppl.Gamma, 1, k), ZERO, gamma.logpdf(ZERO, 1, scale=0.5)),
    "one in that row": (lambda k: (ppl.Gamma, pt.stack([k, 1]), 1), [1, 0], gamma.logpdf([1, 0], [2, 1])),
    "censored at once": (lambda k: (ppl.Censored, Gamma(k, 1), None, [0, 9]), [0, 1], gamma.logpdf(1, 2)),
    "censored at the end": (lambda k: (ppl.Censored, Beta(k, 1), 1, None), [1], 0),
    "censored at zero": (lambda k: (ppl.Censored, ppl.Normal.dist(k), 0, None), [0], norm.logcdf(0, 2)),
    "a hurdle": (lambda k: (ppl.HurdleGamma, 0.75, k, 1), [0], np.log(0.25)),
    "a censored hurdle": (
        lambda k: (ppl.Censored, ppl.HurdleGamma.dist(0.75, k, 1), 0, 3),
        [0],
        np.log(0.25),
    ),
    "another component": (lambda k: mixture(START, Gamma(3, k)), [0], half(norm.pdf(0), 0)),
    "a shape above one": (lambda k: mixture(START, Gamma(1 + k, 1)), [0], half(norm.pdf(0), 0)),
    "a truncated component": (
        lambda k: mixture(START, ppl.Truncated.dist(Gamma(k, 1), 1)),
        [0],
        half(norm.pdf(0), 0),
    ),
    "a flat share": (lambda k: (ppl.Dirichlet, pt.stack([1, k])), [0, 1], np.log(2)),
    "a pause": (
        lambda k: (ppl.RandomWalk, START, ppl.Exponential.dist(k)),
        [0, 0],
        norm.logpdf(0) + np.log(2),
    ),
    "a custom density": (lambda k: (custom(lambda x, k: pt.log(k) - k * x), k), [0, 1], 2 * np.log(2) - 2),
    "a moving bound": (lambda k: mixture(Beta(1, 3), ppl.Uniform.dist(0, k)), [1], half(0, 0.5)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SOUND)
def test_a_datum_on_the_edge_with_a_finite_density_is_fitted(name):
    parts, observed, likelihood = SOUND[name]
    with ppl.Model() as model:
        declare(parts, observed)
    logp, gradient = model.value_and_grad(jacobian=False)(np.log([2.0]))
    assert logp == pytest.approx(np.sum(likelihood) - 2) and np.isfinite(gradient).all()


@pytest.mark.parametrize("name", ROWS)
def test_each_end_of_each_support_has_a_finite_density_or_is_refused(name):
    row, t = ROWS[name], pt.dscalar()
    support = row.dist(1.2).support
    for end in (support.lower, support.upper) if isinstance(support, Range) else ():
        if end is None:
            continue
        values = np.array(row.values, float)
        values[1] = np.ravel(evaluate([pt.as_tensor(end)])[0])[0]
        density = Evaluator([t], [row.dist(t).logp(values)])
        terms = np.array([density(x)[0][1] for x in (0.3, 0.6, 1.2, 1.9)])
        with ppl.Model() as model:
            row.declare("y", ppl.HalfNormal("t"), ppl.Data("seen", row.values * np.ones(1)))
            model["seen"].set_value(values)
        if np.isfinite(terms).any() and (terms < np.inf).all():
            model.logp()
            continue
        with pytest.raises(ValueError, match="'y'.* row 1"):
            ppl.find_MAP(model=model)


@pytest.mark.filterwarnings("error::UserWarning", "ignore::ppl_logp.ImputationWarning")
@pytest.mark.parametrize("filler", [0, -0.5, np.nan])
def test_any_family_simulates_with_a_filler(filler):
    rows = {name: row for name, row in ROWS.items() if name.isalnum() and not name.endswith("Flat")}
    rows = {name: row for name, row in rows.items() if name not in ("custom", "subclass", "mixture")}
    with ppl.Model():
        for name, row in rows.items():
            row.declare(name, 1.2, np.full(np.shape(row.values), filler))
        drawn = ppl.sample_prior_predictive(2, var_names=list(rows), random_seed=1).prior_predictive
    for name, row in rows.items():
        assert drawn[name].shape[2:] == np.shape(row.values) and np.isfinite(drawn[name]).all(), name


def test_a_response_may_be_mended_before_the_fit():
    with ppl.Model() as model:
        with pytest.warns(UserWarning, match=r"'y' must be 0 or 1.*row 2 \(value 2\)"):
            ppl.Bernoulli("y", logit_p=ppl.Flat("b"), observed=ppl.Data("seen", np.arange(3)))
        assert ppl.sample_posterior_predictive([{"b": 50.0}]).posterior_predictive["y"].min() == 1
        with pytest.warns(UserWarning):
            bad, good = ppl.sample_many(model, [{"seen": [2, 2]}, {"seen": [0, 1]}], 5, 5, 1, 1, **QUIET)
        assert "'y' must be 0 or 1" in str(bad) and list(good.observed_data["y"]) == [0, 1]
        ppl.set_data({"seen": [0, 1]})
    assert logp_at(model, b=0.0) == pytest.approx(2 * np.log(0.5))
