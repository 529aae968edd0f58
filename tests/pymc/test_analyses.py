"""With only the import changed, the analyses run under PyMC too, with the same density and results."""

import numpy as np
import pytensor
import pytest
import xarray as xr

import ppl_logp as ppl
from tests.analyses.run import each_analysis, run

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from tests.pymc.compare import MODE  # noqa: E402

SHORT = {"chains": 1, "cores": 1, "quiet": True, "compute_convergence_checks": False, "nuts_sampler": "pymc"}
#: Cross-validation needs draws that move. The others need only a few of any kind.
LENGTHS = {"flood_heights": (100, 50)}
#: A variable with gaps is also shown whole, in these groups.
ONLY_OURS = {("observed_data", "accidents"), ("prior_predictive", "weather::rain")}
#: Their data or priors come from the library's own random draws or its optimizer.
OTHER_NUMBERS = {"causal_effect", "conversion_rates", "yesterdays_posterior"}


def shortened(sample, draws=4, tune=2):
    def few_draws(*_, **options):
        return sample(draws, **options | SHORT | {"tune": tune, "nuts": {"max_treedepth": 2}})

    return few_draws


def layout(names):
    """Of every array in each of a script's results. The statistics of samplers differ."""
    results = {name: x for name, x in names.items() if isinstance(x, xr.DataTree)}
    return {
        (result, group.name, name): (x.dims, x.shape)
        for result, tree in results.items()
        for group in tree.subtree
        for name, x in group.data_vars.items()
        if "stats" not in group.name and (group.name, name) not in ONLY_OURS
    }


def changes_of_density(model, start):
    """Between nearby points, since PyMC leaves a constant out of some densities."""
    logp, rng = model.compile_logp(), np.random.default_rng(0)
    reals = {name: x for name, x in start.items() if x.dtype.kind == "f"}
    points = [start | {k: x + 0.1 * rng.normal(size=x.shape) for k, x in reals.items()} for _ in range(3)]
    return np.diff([logp(point) for point in points])


@each_analysis
@pytest.mark.filterwarnings("ignore")
def test_an_analysis(script, tmp_path, monkeypatch):
    for library in (pm, ppl):
        monkeypatch.setattr(library, "sample", shortened(library.sample, *LENGTHS.get(script.stem, ())))
    ours = run(script, "ppl_logp", tmp_path)
    with pytensor.config.change_flags(mode=MODE):
        theirs = run(script, "pymc", tmp_path)
        assert layout(ours) == layout(theirs)
        if script.stem not in OTHER_NUMBERS:
            start, last = theirs["model"].initial_point(), theirs["idata"].posterior.isel(chain=0, draw=-1)
            start |= {name: last[name].values for name, x in start.items() if x.dtype.kind != "f"}
            found, expected = (changes_of_density(names["model"], start) for names in (ours, theirs))
            np.testing.assert_allclose(found, expected, rtol=1e-6, equal_nan=False)
