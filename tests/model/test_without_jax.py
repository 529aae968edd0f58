"""`backend=` where JAX is not installed."""

import sys

import numpy as np
import pytest

import ppl_logp as ppl

OPTIONS = {"draws": 5, "tune": 10, "random_seed": 1, "quiet": True, "compute_convergence_checks": False}


def test_a_fit_runs_natively_and_the_rest_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("x"), observed=1.0)
        with pytest.warns(UserWarning, match="not installed.*The default back end runs this fit"):
            fit = ppl.sample(backend="jax", **OPTIONS)
        np.testing.assert_array_equal(
            fit.posterior["x"], ppl.sample(backend="numba", **OPTIONS).posterior["x"]
        )
        with pytest.raises(ImportError, match=r"ppl_logp\[jax\]"):
            model.value_and_grad(backend="jax")
        with pytest.raises(ImportError, match=r"ppl_logp\[jax\]"):
            ppl.sample(backend="jax", split_rows="y")
        with pytest.raises(ValueError, match='needs backend="jax"'):
            ppl.sample(split_rows="y")
