"""With only the import changed, the analyses run under PyMC too, with the same density and results."""

import numpy as np
import pytensor
import pytest

import ppl_logp as ppl
from tests.analyses.run import each_analysis, run

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from tests.pymc.compare import MODE  # noqa: E402

SHORT = {"chains": 1, "cores": 1, "quiet": True, "compute_convergence_checks": False, "nuts_sampler": "pymc"}
#: Cross-validation needs draws that move. The others need only a few of any kind.
LENGTHS = {"flood_heights": (100, 50)}
#: PyMC imputes missing counts, which we leave out.
OTHER_VARIABLES = {"change_point"}
#: Their data or priors come from the library's own random draws or its optimizer.
OTHER_NUMBERS = {"causal_effect", "conversion_rates", "yesterdays_posterior"}


def shortened(sample, draws=4, tune=2):
    def few_draws(*_, **options):
        return sample(draws, **options | SHORT | {"tune": tune, "nuts": {"max_treedepth": 2}})

    return few_draws


def layout(idata):
    """The statistics of samplers differ."""
    groups = {name: group for name, group in idata.children.items() if "stats" not in name}
    return {
        (group, name): (x.dims, x.shape) for group in groups for name, x in groups[group].data_vars.items()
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
        if script.stem not in OTHER_VARIABLES:
            assert layout(ours["idata"]) == layout(theirs["idata"])
        if script.stem not in OTHER_VARIABLES | OTHER_NUMBERS:
            start = theirs["model"].initial_point()
            found, expected = (changes_of_density(names["model"], start) for names in (ours, theirs))
            np.testing.assert_allclose(found, expected, rtol=1e-6, equal_nan=False)
