"""The analyses run, converge and find the values that made their data."""

import arviz as az
import numpy as np
import pytest

from tests.analyses.run import each_analysis, run


@each_analysis
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_analysis(script, tmp_path):
    names = run(script, "ppl_logp", tmp_path)
    idata, truth = names["idata"], names["truth"]
    rhat = az.rhat(idata, var_names=list(truth))
    for name, value in truth.items():
        draws = idata.posterior[name].values
        assert (np.abs(draws.mean((0, 1)) - value) < 4 * draws.std((0, 1))).all(), name
        assert rhat[name].max() < 1.05, name
