"""`sample_smc` and `Simulator`."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import stats

import ppl_logp as ppl
from ppl_logp.problem import Factor, FreeVariable, Problem
from tests.modes.judges import assert_centred, evidence, nearest, z_score
from tests.modes.models import SPREADS, peaks

OPTIONS = {"random_seed": 0, "compute_convergence_checks": False}


def test_a_narrow_mode_gets_its_weight_and_counts_in_the_evidence():
    centres, widths = np.random.default_rng(0).normal(0, 5, (2, 8)), [0.3, 1.5]
    fit = ppl.sample_smc(model=peaks([0.6, 0.4], centres, widths, 8), chains=8, **OPTIONS)
    assert z_score(nearest(fit.posterior["x"].values, centres, widths), 0.4) < 4
    assert_centred(evidence(fit), 0)


def mean_of(**options):
    """The posterior is N(SPREADS.sum() / 6, 1 / 6)."""
    with ppl.Model(coords={"row": list("abcde")}) as model:
        ppl.Normal("y", ppl.Normal("mean", **options), observed=SPREADS, dims="row")
    return model


MEAN_EVIDENCE = stats.multivariate_normal(np.zeros(5), 1 + np.eye(5)).logpdf(SPREADS)


def test_only_the_seed_decides_the_draws():
    first = ppl.sample_smc(200, model=mean_of(), chains=2, cores=1, **OPTIONS)
    second = ppl.sample_smc(200, model=mean_of(initval=50.0), chains=3, cores=2, **OPTIONS)
    np.testing.assert_array_equal(first.posterior["mean"], second.posterior["mean"][:2])


def test_the_result_has_the_usual_groups():
    with mean_of():
        fit = ppl.sample_smc(101, chains=2, threshold=0.9, idata_kwargs={"log_likelihood": True}, **OPTIONS)
        trace = ppl.sample_smc(50, chains=1, return_inferencedata=False, **OPTIONS)
    assert fit.log_likelihood["y"].dims == ("chain", "draw", "row") and fit.posterior["mean"].shape == (
        2,
        101,
    )
    betas = fit.sample_stats["beta"].values
    assert betas.shape[1] > 2 and (betas[:, -1] == 1).all() and not (np.diff(betas) <= 0).any()
    assert len(trace) == 50 and trace["mean"].shape == (50,)


def test_priors_that_cannot_be_drawn_from_are_sampled_or_given():
    with ppl.Model() as custom:
        mean = ppl.CustomDist("mean", logp=lambda x: -0.5 * x**2)
        ppl.Normal("y", mean, observed=SPREADS)
    x = pt.tensor("mean", shape=(), dtype="float64")
    likelihood = Factor("y", ppl.logp(ppl.Normal.dist(x), SPREADS), "likelihood")
    by_hand = Problem.of([FreeVariable.real(x)], [Factor("mean", -0.5 * x**2, "prior"), likelihood])
    given = [{"mean": draws} for draws in np.random.default_rng(0).normal(size=(6, 500))]
    for options in ({"model": custom}, {"model": by_hand}, {"model": custom, "start": given}):
        fit = ppl.sample_smc(500, chains=6, **options, **OPTIONS)
        assert z_score(fit.posterior["mean"], SPREADS.sum() / 6) < 4
        assert_centred(evidence(fit), MEAN_EVIDENCE)


def test_a_likelihood_that_rules_out_most_of_the_prior():
    with ppl.Model():
        ppl.Uniform("y", 0, ppl.Pareto("top", 2, 1), observed=[0.5, 3.0])
        fit = ppl.sample_smc(chains=8, **OPTIONS)
    assert z_score(np.log(fit.posterior["top"] / 3), 1 / 4) < 4
    assert_centred(evidence(fit), np.log(0.5 / 3**4))


@pytest.mark.filterwarnings("ignore::ppl_logp.FallbackWarning")
def test_a_black_box_and_a_label_move_without_gradients():
    shifted = wrap_py([pt.dscalar, pt.lscalar], [pt.dscalar])(lambda x, k: np.asarray(x + k))
    with ppl.Model():
        ppl.Normal("y", shifted(ppl.Normal("x"), ppl.Poisson("k", 2)), 0.5, observed=4.0)
        fit = ppl.sample_smc(150, chains=6, cores=1, **OPTIONS)
    joint = stats.poisson(2).pmf(k := np.arange(30)) * stats.norm(k, np.sqrt(1.25)).pdf(4)
    assert z_score(fit.posterior["k"], k @ joint / joint.sum()) < 4
    assert_centred(evidence(fit), np.log(joint.sum()))


def simulated(fn=lambda rng, mean, size: rng.normal(mean, 1, size), **options):
    with ppl.Model() as model:
        ppl.Simulator("y", fn, ppl.Normal("mean"), observed=SPREADS, **{"sum_stat": "mean"} | options)
    return model


@pytest.mark.parametrize(
    ("fn", "options", "expected"),
    [
        (lambda rng, x, size: x.sum(axis=-1), {"signature": "(n)->()"}, [3, 12]),
        (lambda rng, x, size: x.sum(axis=-1), {"ndims_params": [1]}, [3, 12]),
        (lambda rng, x, size: x[:, ::-1], {"signature": "(n)->(n)"}, [[2, 1, 0], [5, 4, 3]]),
    ],
)
def test_a_simulator_keeps_its_core_axes(fn, options, expected):
    assert ppl.draw(ppl.Simulator.dist(fn, np.arange(6.0).reshape(2, 3), **options)).tolist() == expected


def test_a_simulator_gives_the_posterior_of_its_kernel():
    """The mean of five draws, under a normal kernel of 0.5, is normal with a variance of 0.2 + 0.25."""
    fit = ppl.sample_smc(300, model=(model := simulated(epsilon=0.5)), chains=6, cores=1, **OPTIONS)
    deviations = fit.posterior["mean"].values - SPREADS.mean() / 1.45
    assert z_score(deviations, 0) < 4 and z_score(deviations**2, 0.45 / 1.45) < 4
    assert_centred(
        evidence(fit), stats.norm(0, 1.45**0.5).logpdf(SPREADS.mean()) + np.log(0.5 * np.sqrt(2 * np.pi))
    )
    again = ppl.sample_smc(300, model=model, chains=2, cores=2, **OPTIONS)
    np.testing.assert_array_equal(again.posterior["mean"], fit.posterior["mean"][:2])
    predicted = ppl.sample_posterior_predictive(again, model=model, random_seed=0).posterior_predictive["y"]
    assert z_score(np.square(predicted - again.posterior["mean"]).mean("y_dim_0"), 1) < 4


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sum_stat": "sort", "distance": "laplace"}, -np.abs(np.sort(SPREADS) - np.arange(5)).sum()),
        ({"sum_stat": "median", "epsilon": 2}, -0.5 * ((0.3 - 2) / 2) ** 2),
        ({"sum_stat": lambda x: [x.min(), x.max()], "epsilon": [1, 2]}, -0.5 * (1.9**2 + 0.8**2)),
        ({"sum_stat": pt.max, "distance": lambda e, a, b: -(pt.abs(a - b) ** 3)}, -(1.6**3)),
    ],
)
def test_summaries_and_distances(options, expected):
    model = simulated(lambda rng, mean, size: mean + np.arange(5.0)[::-1], **options)
    assert model.compile_logp()({"mean": 0.0}) == pytest.approx(expected + stats.norm.logpdf(0))


@pytest.mark.parametrize(("calls", "message"), [(500, "SMC stopped at beta"), (None, "holds 1 of 2 chains")])
def test_ctrl_c_keeps_what_there_is(calls, message):
    streams, count = set(), [0]

    def fn(rng, mean, size):
        streams.add(rng)
        count[0] += 1
        if count[0] == calls or len(streams) == 2:
            raise KeyboardInterrupt
        return rng.normal(mean, 0.001, size)

    with pytest.warns(UserWarning, match=message):
        fit = ppl.sample_smc(100, model=simulated(fn, epsilon=0.002), chains=2, cores=1, **OPTIONS)
    assert fit.posterior["mean"].shape == (1, 100) and np.isnan(evidence(fit)).all() == bool(calls)


def test_refusals():
    with ppl.Model() as flat:
        ppl.Normal("y", ppl.Flat("level"), observed=1.0)
    with ppl.Model() as impossible:
        ppl.Potential("far", pt.switch(ppl.Normal("x") > 50, 0, -np.inf))
    for call, reason in [
        (lambda: ppl.sample_smc(model=flat), "that of 'level' is improper"),
        (lambda: ppl.sample_smc(model=impossible), "likelihood is zero at all 2,000 draws"),
        (lambda: ppl.sample_smc(model=mean_of(), threshold=1), "strictly between 0 and 1"),
        (lambda: ppl.sample_smc(model=mean_of(), treshold=0.5), "did you mean 'threshold'"),
        (lambda: ppl.sample_smc(model=mean_of(), start={"mean": [0.0]}), r"must have shape \(2000,\)"),
        (lambda: ppl.sample(model=simulated()), "Simulator 'y' .* only sample_smc"),
        (
            lambda: ppl.sample_smc(model=simulated(lambda rng, x, size: [1, 2], sum_stat="sort")),
            "summary of Sim",
        ),
        (lambda: simulated(lambda rng, x: x), r"must take \(rng, param0, size\)"),
        (lambda: simulated(distance="gauss"), "did you mean 'gaussian'"),
        (lambda: simulated(epsilon=0), "must be positive"),
    ]:
        with pytest.raises((ValueError, TypeError), match=reason):
            call()
