"""Bambi and pymc-marketing fit, predict and plot under the patch, through their own methods."""

import io

import numpy as np
import pandas as pd
import pytest

import ppl_logp as ppl
from ppl_logp.problem.scheme import scheme_of
from ppl_logp.sampling.front_ends import front_end_for

REASON = "Bambi and pymc-marketing are not installed; `make test-pymc` runs these tests"
bambi = pytest.importorskip("bambi", reason=REASON)
pytest.importorskip("pymc_marketing", reason=REASON)

import matplotlib.pyplot as plt  # noqa: E402
import pymc as pm  # noqa: E402
from pymc_marketing import clv, mmm  # noqa: E402

from tests.pymc.compare import assert_same_density, routes  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore", "error::ppl_logp.FallbackWarning")
FIT = {"draws": 100, "chains": 2, "random_seed": 1, "progressbar": False}


@pytest.fixture(autouse=True)
def patched():
    plt.switch_backend("agg")
    with ppl.patch_pymc():
        yield
    plt.close("all")


def survey():
    """The true slope of x is 1 on the scale of each link."""
    rng = np.random.default_rng(0)
    x, z, group = rng.normal(size=300), rng.uniform(0, 6, 300), rng.integers(8, size=300)
    level = x + rng.normal(0, 0.5, 8)[group]
    latent = level + rng.logistic(size=300)
    columns = {"x": x, "z": z, "group": group.astype(str), "y": rng.normal(level, 0.5), "flag": latent > 0}
    columns |= {"count": rng.poisson(np.exp(x + np.sin(z))), "spread": rng.normal(x, np.exp(z / 4 - 1))}
    columns |= {"grade": pd.Categorical(np.digitize(latent, [-1, 0, 1]), ordered=True)}
    return pd.DataFrame(columns | {"amount": rng.gamma(3, np.exp(x) / 3) * (rng.random(300) < 0.7)})


@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("t", ["y ~ x + (x | group)"]),
        ("bernoulli", ["flag ~ x + (1 | group)"]),
        ("negativebinomial", ["count ~ x + bs(z, df=6)"]),
        ("poisson", ["count ~ x + hsgp(z, m=10, c=1.5)"]),
        ("gaussian", ["spread ~ x", "sigma ~ z"]),
        ("cumulative", ["grade ~ x + (1 | group)"]),
        ("hurdle_gamma", ["amount ~ x"]),
    ],
)
def test_bambi(family, formula):
    model = bambi.Model(bambi.Formula(*formula), frame := survey(), family=family)
    fit = model.fit(**FIT)
    assert fit.posterior.attrs["inference_library"] == "ppl_logp"
    assert abs(fit.posterior["x"].mean() - 1) < 4 * fit.posterior["x"].std()
    assert_same_density(model.backend.model, points=1)
    predicted = model.predict(fit, kind="response", data=frame[:7], inplace=False)
    assert predicted.posterior_predictive[formula[0].split()[0]].shape == (2, 100, 7)


def test_bambi_scores_and_plots():
    model = bambi.Model("y ~ x + z", survey())
    fit = model.fit(**FIT, idata_kwargs={"log_likelihood": True})
    assert fit.log_likelihood["y"].shape == (2, 100, 300)
    bambi.interpret.plot_predictions(model, fit, "x").save(page := io.BytesIO())
    assert page.getvalue().startswith(b"\x89PNG")


def test_media_mix():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.gamma(1, 0.3, (80, 2)), columns=["tv", "radio"])
    sales = pd.Series(rng.normal(3 + 2 * np.tanh(2 * frame["tv"]), 0.1), name="y")
    frame["date"] = pd.date_range("2021-01-04", periods=80, freq="W-MON")
    effects = {"adstock": mmm.GeometricAdstock(l_max=4), "saturation": mmm.LogisticSaturation()}
    model = mmm.MMM(date_column="date", channel_columns=["tv", "radio"], yearly_seasonality=1, **effects)
    fit = model.fit(frame, sales, **FIT)
    assert fit.posterior.attrs["inference_library"] == "ppl_logp"
    assert_same_density(model.model, points=1)
    shares = fit.posterior["channel_contribution"].mean(["chain", "draw", "date"])
    assert shares.sel(channel="tv") > 5 * shares.sel(channel="radio")
    predicted = model.sample_posterior_predictive(frame, random_seed=1, progressbar=False)
    assert np.corrcoef(predicted["y"].mean("sample"), sales)[0, 1] > 0.9
    model.plot.posterior_predictive()
    assert plt.gcf().axes[0].has_data()


@pytest.mark.parametrize("kind", ["BetaGeoModel", "ParetoNBDModel"])
def test_customer_lifetime(kind):
    rng = np.random.default_rng(0)
    age, frequency = rng.uniform(20, 40, 200), rng.negative_binomial(1, 0.3, 200)
    recency = np.where(frequency > 0, age * rng.uniform(0.2, 1, 200), 0)
    frame = pd.DataFrame({"customer_id": range(200), "frequency": frequency, "T": age, "recency": recency})
    model = getattr(clv, kind)()
    fit = model.fit(frame, method="mcmc", **FIT)
    assert fit.posterior.attrs["inference_library"] == "ppl_logp"
    assert_same_density(model.model, points=1)
    expected = model.expected_purchases(frame, future_t=10).mean(["chain", "draw"])
    assert np.corrcoef(expected, frequency)[0, 1] > 0.3
    assert clv.plot_probability_alive_matrix(model, max_frequency=4, max_recency=4).has_data()


@pytest.mark.parametrize(("lags", "batch", "varies"), [(1, (), False), (2, (2,), False), (1, (2,), True)])
def test_the_markov_chain_of_pymc_extras_is_ours(lags, batch, varies):
    extras = pytest.importorskip("pymc_extras", reason=REASON)
    with pm.Model() as model:
        logits = pm.Normal("logits", shape=(*batch, *[6 - lags] * varies, *[3] * (lags + 1)))
        extras.DiscreteMarkovChain(
            "x",
            logit_P=logits,
            init_dist=pm.Categorical.dist(pm.Dirichlet("start", np.ones(3))),
            n_lags=lags,
            time_varying_P=varies,
            observed=np.random.default_rng(0).integers(3, size=(*batch, 6)),
        )
    assert routes(model) == set()
    assert_same_density(model)


def test_the_markov_chain_of_pymc_extras_is_summed_out():
    chain = pytest.importorskip("pymc_extras.distributions").DiscreteMarkovChain
    y, logps = np.random.default_rng(0).normal(size=50), []
    for library, family in ((pm, chain), (ppl, ppl.DiscreteMarkovChain)):
        with library.Model() as model:
            moves = library.Dirichlet("P", np.ones(2), shape=(2, 2))
            z = family("z", P=moves, init_dist=library.Categorical.dist([0.3, 0.7]), shape=(50,))
            library.Normal("y", library.Normal("mu", shape=2)[z], observed=y)
        assert "forward algorithm" in str(ppl.explain(model))
        logps.append(scheme_of(front_end_for(model, "").problem().density).function(np.linspace(-1, 1, 4))[0])
    assert logps[0] == pytest.approx(logps[1], rel=1e-10)
