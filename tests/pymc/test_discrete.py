"""Real PyMC models with discrete unknowns. The judge is PyMC's own joint density, at every state."""

import itertools

import numpy as np
import pytest
from scipy import special

import ppl_logp as ppl
from ppl_logp.problem.scheme import scheme_of
from tests.discrete import models, test_fits, test_steps
from tests.discrete.judges import assert_means
from tests.model.helpers import fit

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from ppl_logp.from_pymc import PyMCFrontEnd  # noqa: E402
from tests.pymc.compare import MODE  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Data in .* contains missing")


def assert_same_sum(model, values):
    density = PyMCFrontEnd(model).problem().density
    q, scheme = np.random.default_rng(0).normal(0, 0.5, density.ndim), scheme_of(density)
    assert not len(scheme.marginal.held), scheme.marginal.routes()
    point = {x.value.name: q[at].reshape(x.value_shape) for x, at in density.columns.items()}
    labels, logp = [x for x in density.free if x.is_discrete], model.compile_logp(mode=MODE)
    each = [itertools.product(values[x.name], repeat=int(np.prod(x.shape))) for x in labels]
    terms = [
        logp(point | {x.value.name: np.reshape(own, x.shape) for x, own in zip(labels, state, strict=True)})
        for state in itertools.product(*each)
    ]
    assert scheme(q)[0] == pytest.approx(special.logsumexp(terms), rel=1e-8)
    return " ".join(scheme.marginal.routes().values())


@pytest.mark.parametrize(
    "name",
    [
        *("mixture", "occupancy", "unequal_supports", "network", "stacked_scalars", "composite_families"),
        *("change_point", "two_changes", "n_mixture", "gaps_in_a_predictor", "gaps_in_a_response"),
    ],
)
def test_the_sum_is_that_of_pymcs_density(name, monkeypatch):
    monkeypatch.setattr(models, "pm", pm)
    build, route = models.SUMMED[name]
    assert route in assert_same_sum(*models.built(build))


def test_a_family_that_keeps_pymcs_graph():
    with pm.Model() as model:
        z = pm.CustomDist(
            "z",
            pm.Beta("p", 2, 2),
            dist=lambda p, size: pm.Binomial.dist(2, p, size=size) + 1,
            shape=3,
            dtype="int64",
        )
        pm.Normal("y", z, observed=[0.5, 2.0, 3.3])
    assert_same_sum(model, {"z": range(1, 4)})


@pytest.mark.parametrize("marginalize", [True, False])
def test_pymc_predicts_from_the_labels(marginalize, monkeypatch, tmp_path):
    monkeypatch.setattr(test_fits, "pm", pm)
    model, mean = test_fits.shifted(), test_fits.shifted_mean()
    fit(model, 100, marginalize=marginalize, store=tmp_path / "run")
    result = fit(model, 1000, marginalize=marginalize, store=tmp_path / "run")
    chances = [mean(lambda b, y=y: test_fits.chance(y, b)) for y in test_fits.Y]
    assert result.posterior["z"].dims == ("chain", "draw", "row") and result.posterior["z"].dtype == np.int64
    assert_means(result.posterior["z"], chances)
    assert_means(ppl.conditional_probabilities(result, model=model)["z"].sel(z_value=1), chances)
    options = {"random_seed": 1, "progressbar": False, "compile_kwargs": {"mode": MODE}}
    predicted = pm.sample_posterior_predictive(result, model=model, **options).posterior_predictive["y"]
    assert_means((predicted - result.posterior["mu"]) ** 2, 1)


def test_pymcs_own_steps_are_taken():
    how = {"compile_kwargs": {"mode": MODE}}
    with test_steps.declared(pm) as model, ppl.patch_pymc():
        steps = [pm.Slice([model["sigma"]], **how), pm.BinaryGibbsMetropolis([model["z"]], **how)]
        result = pm.sample(3000, chains=2, step=steps, random_seed=1, progressbar=False)
    assert result.posterior.attrs["inference_library"] == "ppl_logp"
    test_steps.check(result.posterior)
