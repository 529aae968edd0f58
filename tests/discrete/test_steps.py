"""`step=`, and Ops with no gradient: the posterior is the same whichever update runs."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from scipy import stats

import ppl_logp as pm
from tests.discrete.judges import assert_means, on_grid
from tests.model.helpers import fit, norm

Y = np.array([0.4, 2.2, 1.3])
EXACT = on_grid(
    lambda z, mu, sigma: (
        norm(mu) + norm(sigma) + stats.bernoulli.logpmf(z, 0.3) + sum(norm(y, mu + z, sigma + 0.2) for y in Y)
    ),
    [0, 1],
    np.linspace(-6, 6, 241),
    np.arange(0.01, 6, 0.02),
)
STEPS = {
    "Metropolis": lambda pm, m: pm.Metropolis(),
    "Slice beside NUTS": lambda pm, m: [pm.Slice([m["sigma"]]), pm.NUTS([m["mu"]])],
    "DEMetropolisZ": lambda pm, m: pm.DEMetropolisZ([m["mu"], m["sigma"]]),
    "Gibbs": lambda pm, m: pm.BinaryGibbsMetropolis([m["z"]]),
    "compound": lambda pm, m: pm.CompoundStep([pm.Metropolis([m["mu"]]), pm.BinaryMetropolis([m["z"]])]),
}


def declared(pm):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") + pm.Bernoulli("z", 0.3), pm.HalfNormal("sigma") + 0.2, observed=Y)
    return model


def check(draws):
    assert_means(draws["z"], EXACT(lambda z, mu, sigma: z))
    assert_means(draws["mu"] * draws["z"], EXACT(lambda z, mu, sigma: mu * z))
    assert_means(draws["sigma"], EXACT(lambda z, mu, sigma: sigma))


@pytest.mark.parametrize(("name", "marginalize"), [*((name, True) for name in STEPS), ("compound", False)])
def test_every_step_gives_the_same_posterior(name, marginalize):
    with declared(pm) as model:
        check(fit(model, 3000, step=STEPS[name](pm, model), marginalize=marginalize).posterior)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda: pm.Slice(["sigm"]), ValueError, "'sigm', which is not a free variable.*'sigma'"),
        (lambda: pm.BinaryGibbsMetropolis(["mu"]), ValueError, "'mu' to a step for discrete variables"),
        (lambda: pm.Metropolis(scalling=2), TypeError, "no option 'scalling'.*'scaling'"),
        (lambda: "slice", TypeError, "step must be"),
        (lambda: [pm.NUTS(), pm.HMC()], TypeError, "only one setting"),
    ],
)
def test_a_mistake_is_named(step, error, message):
    with pytest.raises(error, match=message):
        fit(declared(pm), step=step())


class Ridge(Op):
    """A narrow, correlated normal's log density."""

    itypes, otypes = [pt.dvector], [pt.dscalar]
    cov = np.array([[1.0, 0.099], [0.099, 0.01]])
    precision = np.linalg.inv(cov)

    def perform(self, node, inputs, outputs):
        if (abs(inputs[0]) > self.limit).any():
            raise RuntimeError("the simulator gave up")
        outputs[0][0] = np.asarray(-0.5 * (inputs[0] - 1) @ self.precision @ (inputs[0] - 1))

    def __init__(self, limit=np.inf):
        self.limit = limit


@pytest.mark.filterwarnings("ignore::ppl_logp.FallbackWarning")
def test_a_black_box_gets_slices_and_the_rest_keeps_nuts():
    with pm.Model() as model:
        pm.Potential("box", Ridge()(x := pm.Flat("x", shape=2)))
        pm.Normal("other", x[0], 2)
    text = str(pm.explain(model))
    assert "'x' is stepped, since it reaches an Op with no gradient" in text and "'other' is" not in text
    draws = fit(model, 1000).posterior
    x = draws["x"].values - 1
    assert_means(x, 0)
    assert_means(x[..., None] * x[..., None, :], Ridge.cov)
    assert_means((draws["other"] - 1) ** 2, 5)


@pytest.mark.filterwarnings("ignore::ppl_logp.FallbackWarning")
def test_an_error_in_a_black_box_reaches_the_caller():
    with pm.Model() as model, pytest.raises(RuntimeError, match="gave up"):
        pm.Potential("box", Ridge(limit=2.5)(pm.Flat("x", shape=2)))
        fit(model, 500)


class Floor(Op):
    itypes, otypes = [pt.lscalar], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(float(inputs[0] // 2))


@pytest.mark.filterwarnings("ignore::ppl_logp.FallbackWarning")
@pytest.mark.parametrize("is_bounded", [True, False])
def test_a_label_with_many_states_under_a_black_box_mixes(is_bounded):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", -20, 200) if is_bounded else pm.Poisson("k", 9)
        pm.Normal("y", Floor()(k), observed=2.3)
    prior = (lambda k: 0 * k) if is_bounded else stats.poisson(9).logpmf
    mean = on_grid(lambda k: prior(k) + norm(2.3, k // 2), np.arange(-20, 201))
    draws = fit(model, 1000).posterior["k"].values
    assert_means(draws[..., None] == np.arange(9), [mean(lambda k, j=j: k == j) for j in range(9)])
    assert (np.diff(draws) != 0).mean() > 0.5
