"""Modes, SMC and the evidence for real PyMC models."""

import numpy as np
import pytest
from scipy import stats

import ppl_logp as ppl
from tests.modes.judges import assert_centred, evidence, z_score
from tests.modes.models import CONJUGATE_EVIDENCE, SPREADS, conjugate, peaks

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")
OPTIONS = {"random_seed": 0, "quiet": True, "compute_convergence_checks": False}


def test_the_evidence_by_a_bridge_and_by_smc():
    with conjugate(pm):
        estimate, error = ppl.log_marginal_likelihood(ppl.sample(**OPTIONS))
        assert_centred(evidence(ppl.sample_smc(1000, chains=8, **OPTIONS)), CONJUGATE_EVIDENCE)
    assert abs(estimate - CONJUGATE_EVIDENCE) < 4 * error < 0.05


def test_a_far_mode_is_reported_and_then_weighed():
    with peaks([0.2, 0.8], [0, 15], [1, 0.3], 6, pm):
        with pytest.warns(ppl.ConvergenceWarning, match="separate modes.*'x'"):
            ppl.sample(100, random_seed=0, quiet=True)
        assert z_score(ppl.sample(chains=2, tempering=True, **OPTIONS).posterior["x"][..., 0] > 7, 0.8) < 4


def test_a_simulator():
    with pm.Model():
        mean = pm.Normal("mean")
        pm.Simulator(
            "y", lambda rng, x, size: rng.normal(x, 1, size), mean, sum_stat="mean", observed=SPREADS
        )
        fit = ppl.sample_smc(200, chains=6, cores=1, **OPTIONS)
    assert z_score(fit.posterior["mean"], SPREADS.mean() / 2.2) < 4
    assert_centred(evidence(fit), stats.norm(0, 2.2**0.5).logpdf(SPREADS.mean()) + np.log(2 * np.pi) / 2)


def test_a_flat_start_of_a_series_is_improper():
    with pm.Model():
        pm.Normal("y", pm.GaussianRandomWalk("level", init_dist=pm.Flat.dist(), shape=5), observed=SPREADS)
        with pytest.raises(ValueError, match="'level' is improper"):
            ppl.sample_smc()
