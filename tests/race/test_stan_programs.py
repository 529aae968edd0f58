"""Each Stan program states the posterior of its model. stanli reads them, so no C++ is compiled."""

import numpy as np
import pytest
from benchmarks import suite
from benchmarks.suite.downstream import NEEDS
from race import stan_data
from race.entrants import program

import ppl_logp as ppl

RACED = suite.TEN + suite.HARD_SUITE + suite.DOWNSTREAM


def test_only_the_model_whose_labels_cannot_be_summed_has_no_program():
    assert [name for name in RACED if not program(name).exists()] == ["selection"]


# Stan's coordinates for a covariance have a Jacobian of their own. The race compares null_slopes's draws.
@pytest.mark.parametrize("name", [name for name in RACED if name not in ("selection", "null_slopes")])
def test_the_log_densities_differ_by_a_constant(name):
    stanli, *_ = map(pytest.importorskip, ("stanli", *NEEDS.get(name, ())))
    model, inputs = suite.build(ppl, name), stan_data.inputs(name)
    stan = stanli.Model(stan_file=str(program(name)), data=inputs["data"], fast_math=True)
    options = {"chains": 1, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}
    fit = ppl.sample(40, tune=60, model=model, var_names=suite.recorded(name, model), **options)
    declared = {column.split("[")[0].split(".")[0] for column in stan.constrained_names}
    draws = {own: fit.posterior[inputs["names"].get(own, own)].values[0, ::5] for own in declared}
    points = [stan.unconstrain({own: x[k] for own, x in draws.items()}) for k in range(8)]
    theirs, ours = np.array([stan.log_prob_grad(q)[0] for q in points]), fit.sample_stats["lp"].values[0, ::5]
    once = stan.sample(chains=1, warmup=0, samples=1, max_depth=1, inits=points[0], refresh=0)
    recorded = {inputs["names"].get(own, own): shape for own, shape in once.variables.items()}
    assert recorded == {own: x.shape[2:] for own, x in fit.posterior.items()}
    # Two solvers of a differential equation agree only to their tolerance.
    assert np.ptp(theirs - ours) < (1e-3 if name in suite.ODES else 1e-5) < np.ptp(ours)
