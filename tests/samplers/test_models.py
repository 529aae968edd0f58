"""From a model to its posterior, where that is known."""

import numpy as np
import pytest
from scipy import stats

import ppl_logp as ppl

from .checks import assert_marginals
from .targets import SCHOOL_ERRORS, SCHOOL_MEANS, schools_log_tau_cdf


def fit(**options):
    return ppl.sample(2500, random_seed=1, quiet=True, compute_convergence_checks=False, **options)


@pytest.mark.parametrize("step", [ppl.NUTS(), ppl.HMC()], ids=["nuts", "hmc"])
def test_conjugate_and_bounded_variables(step):
    with ppl.Model():
        ppl.Binomial("successes", 12, ppl.Beta("p", 0.7, 2), observed=1)
        ppl.Poisson("counts", ppl.Gamma("rate", 1.5, 1), observed=[0, 2, 1])
        ppl.Normal("y", 0, tau=ppl.Gamma("precision", 2, 3), observed=[1.0, -2.0])
        ppl.Uniform("flat", -2, 5)
        posterior = fit(step=step).posterior
    answers = {
        "p": stats.beta(1.7, 13),
        "rate": stats.gamma(4.5, scale=1 / 4),
        "precision": stats.gamma(3, scale=1 / 5.5),
        "flat": stats.uniform(-2, 7),
    }
    for name, answer in answers.items():
        assert_marginals(posterior[name].values, answer.cdf)


@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools(centred):
    with ppl.Model():
        mu, tau = ppl.Normal("mu", 0, 5), ppl.HalfCauchy("tau", 5)
        theta = ppl.Normal("theta", mu, tau, shape=8) if centred else mu + tau * ppl.Normal("z", shape=8)
        ppl.Normal("y", theta, SCHOOL_ERRORS, observed=SCHOOL_MEANS)
        result = fit()
    assert_marginals(np.log(result.posterior["tau"].values), schools_log_tau_cdf(SCHOOL_MEANS, SCHOOL_ERRORS))
    assert result.sample_stats["diverging"].mean() < 0.003


def test_a_prior_of_nested_funnels():
    """Each level has a bounded location or scale, and the last is a walk."""
    with ppl.Model():
        top = ppl.Normal("top", ppl.Exponential("mean", 1), ppl.Uniform("outer", 0, 3), shape=3)
        ppl.Normal("leaf", top[np.arange(40) % 3], ppl.HalfCauchy("inner", 1), shape=40)
        ppl.GaussianRandomWalk("walk", 0, ppl.HalfNormal("pace"), init_dist=ppl.Normal.dist(), shape=12)
        result = fit()
    draws = {name: values.values for name, values in result.posterior.data_vars.items()}
    priors = {
        "mean": stats.expon,
        "outer": stats.uniform(0, 3),
        "inner": stats.halfcauchy,
        "pace": stats.halfnorm,
    }
    for name, prior in priors.items():
        assert_marginals(draws[name], prior.cdf)
    assert_marginals((draws["leaf"][..., 4] - draws["top"][..., 1]) / draws["inner"], stats.norm.cdf)
    assert_marginals(np.diff(draws["walk"])[..., -1] / draws["pace"], stats.norm.cdf)
    assert result.sample_stats["diverging"].mean() < 0.003


def test_a_slow_chain_without_a_map_takes_more_transitions_for_each_draw():
    """A curved ridge has no straight path along it."""
    with ppl.Model():
        x = ppl.Normal("x", 0, 3, shape=2)
        ppl.Normal("y", x[1] - x[0] ** 2, 0.3, observed=0.0)
        fit = ppl.sample(200, random_seed=1, quiet=True, compute_convergence_checks=False)
    assert fit.sample_stats.attrs["transitions_per_draw"] > 1
