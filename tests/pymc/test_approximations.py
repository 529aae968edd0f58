"""`fit` on PyMC's own models, with their minibatches."""

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=500)
LIKELIHOODS = {
    "ours": lambda mu, **options: pm.Normal("y", mu, **options),
    "theirs": lambda mu, **options: pm.CustomDist(
        "y", mu, logp=lambda y, mu: -0.5 * (y - mu) ** 2, **options
    ),
    "nested": lambda mu, **options: pm.NormalMixture(
        "y", w=[0.5, 0.5], mu=pt.stack([mu, mu], 1), sigma=1, **options
    ),
}


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_minibatches_give_the_posterior_of_all_rows(kind):
    with pm.Model() as model:
        x, y = pm.Minibatch(X, Y, batch_size=32)
        LIKELIHOODS[kind](x @ pm.Normal("b", shape=2), observed=y, total_size=500)
        approx = ppl.fit(method="fullrank_advi", random_seed=1)
    covariance = np.linalg.inv(X.T @ X + np.eye(2))
    np.testing.assert_allclose(approx.cov.eval(), covariance, rtol=1e-4)
    np.testing.assert_allclose(approx.mean.eval(), covariance @ X.T @ Y, rtol=1e-5)
    np.testing.assert_array_equal(approx.sample(3).observed_data["y"], Y)
    with pytest.raises(ValueError, match="Minibatch"):
        ppl.sample(model=model)


def test_pymcs_callbacks_optimizers_and_labels():
    with pm.Model(coords={"column": ["u", "v"]}):
        b = pm.Normal("b", dims="column")
        pm.Normal("y", X @ b, pm.HalfNormal("sigma"), observed=Y)
        inference = ppl.FullRankADVI(random_seed=1, start={b: np.ones(2)})
    tracker = pm.variational.callbacks.Tracker(mean=inference.approx.mean.eval)
    callbacks = [tracker, pm.variational.callbacks.CheckParametersConvergence(every=1)]
    approx = ppl.fit(
        method=inference, callbacks=callbacks, obj_optimizer=pm.variational.adam(learning_rate=0.1)
    )
    np.testing.assert_array_equal(tracker["mean"][0][:2], 1)
    slopes = approx.sample(1000).posterior["b"].mean(("chain", "draw"))
    assert float(slopes.sel(column="v")) == pytest.approx(np.linalg.lstsq(X, Y)[0][1], abs=0.01)
