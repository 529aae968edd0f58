"""The three estimates of the evidence against closed forms, and what is said of priors."""

import numpy as np
import pytest
from scipy import stats

import ppl_logp as ppl
from tests.modes.judges import assert_centred, z_score
from tests.modes.models import (
    CONJUGATE_EVIDENCE,
    CONJUGATE_POSTERIORS,
    KNOWN,
    SPREADS,
    conjugate,
    peaks,
)

QUIET = {"quiet": True, "compute_convergence_checks": False}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("build", KNOWN)
def test_the_three_estimates_agree_with_the_truth(build):
    model, truth = build()
    options = QUIET | {"model": model, "random_seed": 0}
    estimate, error = ppl.log_marginal_likelihood(ppl.sample(**options), model)
    assert error < 0.03 and abs(estimate - truth) < 4 * error + 1e-9
    fit = ppl.sample_smc(1000, chains=8, **options)
    assert_centred(fit.sample_stats["log_marginal_likelihood"].values[:, -1], truth)
    fit = ppl.sample(500, 200, chains=8, tempering=True, **options)
    assert_centred(fit.sample_stats.attrs["log_marginal_likelihood"], truth)


@pytest.fixture(scope="module")
def model():
    return conjugate()


def test_moments_of_transformed_variables(model):
    options = QUIET | {"model": model, "random_seed": 1}
    for fit in (ppl.sample_smc(chains=2, **options), ppl.sample(tempering=True, **options)):
        for name, exact in CONJUGATE_POSTERIORS.items():
            assert z_score(fit.posterior[name], exact.mean()) < 4
            assert z_score(fit.posterior[name].values < exact.ppf(0.1), 0.1) < 4


def test_the_standard_error_covers_the_truth(model):
    fits = (ppl.sample(200, model=model, random_seed=seed, **QUIET) for seed in range(60))
    estimates, errors = np.array([ppl.log_marginal_likelihood(fit, model) for fit in fits]).T
    squares = np.square((estimates - CONJUGATE_EVIDENCE) / errors).sum()
    assert 0.001 < stats.chi2(60).cdf(squares) < 0.999


def test_the_same_draws_give_the_same_answer_unless_a_seed_differs(model):
    fit = ppl.sample(100, model=model, random_seed=0, **QUIET)
    with model:
        first, again = ppl.log_marginal_likelihood(fit), ppl.log_marginal_likelihood(fit.posterior)
        assert first == again != ppl.log_marginal_likelihood(fit, random_seed=1)


@pytest.mark.filterwarnings("ignore:The prior is not known", "ignore:The posterior has")
def test_modes_count_if_the_draws_hold_them_and_are_reported_if_not():
    model = peaks([0.3, 0.7], [-6, 6], [0.5, 1], 2)
    options = QUIET | {"model": model, "random_seed": 0}
    estimate, error = ppl.log_marginal_likelihood(ppl.sample(chains=2, tempering=True, **options), model)
    assert abs(estimate) < 4 * error < 0.05
    with pytest.warns(ppl.ConvergenceWarning, match="covers only the modes"):
        estimate, error = ppl.log_marginal_likelihood(ppl.sample(initvals={"x": 6.0}, **options), model)
    assert abs(estimate - np.log(0.7)) < 4 * error


def test_an_ordering_and_a_potential_are_named():
    with ppl.Model():
        x = ppl.Normal("x", shape=3, transform=ppl.distributions.transforms.ordered)
        ppl.Potential("tilt", 0 * x[0] + 2)
        with pytest.warns(UserWarning, match="not known to be normalised.*ordering of 'x'.*Potential 'tilt'"):
            estimate, error = ppl.log_marginal_likelihood(ppl.sample(random_seed=0, **QUIET))
    assert abs(estimate - (2 - np.log(6))) < 4 * error


def test_refusals():
    def regression(prior):
        with ppl.Model() as model:
            ppl.Normal("y", prior(), ppl.HalfNormal("noise"), observed=ppl.Data("seen", SPREADS))
        return model

    fit = ppl.sample(100, model=(model := regression(lambda: ppl.Normal("mean"))), random_seed=0, **QUIET)
    for reason, draws, other in [
        ("prior of 'mean' is improper", fit, regression(lambda: ppl.Flat("mean"))),
        ("of another model", fit, regression(lambda: ppl.Normal("mean", 0, 2))),
        ("lack 'level'", fit, regression(lambda: ppl.Normal("level"))),
        ("needs 40 draws", fit.posterior.isel(draw=slice(10)), model),
    ]:
        with pytest.raises(ValueError, match=reason):
            ppl.log_marginal_likelihood(draws, other)
    ppl.set_data({"seen": SPREADS + 1}, model=model)
    with pytest.raises(ValueError, match="other values of"):
        ppl.log_marginal_likelihood(fit, model)
