"""A process in a whole analysis: fits, new data, labels, pickling, and what goes wrong."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppl_logp as ppl
from ppl_logp import gp
from tests.gp.dense import assert_normal, conditional, matern32

pytestmark = pytest.mark.filterwarnings("error::ppl_logp.FallbackWarning")
RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(0, 10, 20), np.array([1.0, 5.0, 11.0])
Y = np.sin(X) + RNG.normal(0, 0.3, 20)


def regression(x=X, new=NEW):
    with ppl.Model(coords={"row": range(len(x)), "place": list("abc")}) as model:
        process = gp.Marginal(cov_func=gp.cov.Matern32(1, ppl.Gamma("ls", 4, 2)))
        process.marginal_likelihood("y", ppl.Data("x", x, dims="row"), ppl.Data("data", Y), 0.3, dims="row")
        ppl.Data("x_new", new, dims="place")
    return model, process


def old(ls, x=X):
    return matern32(x, x, ls) + (0.09 + 1e-6) * np.eye(len(x))


def whitened(draws, scales, new):
    """Each draw of the conditional, in the standard units of its own length scale."""
    for draw, ls in zip(draws.values.reshape(-1, len(new)), scales.values.ravel(), strict=True):
        mean, cov = conditional(old(ls), matern32(X, new, ls), matern32(new, new, ls), Y)
        yield np.linalg.solve(np.linalg.cholesky(cov), draw - mean)


def test_a_fit_then_a_conditional_then_new_points_then_another_fit():
    model, process = regression()
    grid = np.linspace(0.05, 12, 400)
    weights = stats.gamma(4, scale=0.5).pdf(grid) * [
        stats.multivariate_normal(None, old(x)).pdf(Y) for x in grid
    ]

    def check_posterior(fit):
        ls = fit.posterior["ls"].values
        batches = ls.reshape(20, -1).mean(axis=1)
        assert abs(ls.mean() - np.average(grid, weights=weights)) < 5 * stats.sem(batches)

    with model:
        check_posterior(fit := ppl.sample(500, chains=2, random_seed=1, progressbar=False))
        terms = ppl.compute_log_likelihood(fit).log_likelihood["y"]
        assert_allclose(
            terms[0, 0], stats.multivariate_normal(None, old(fit.posterior["ls"].values[0, 0])).logpdf(Y)
        )
        process.conditional("new", model["x_new"], dims="place")
        for new, labels in ((NEW, "abc"), (np.array([2.0, 7.0]), "de")):
            ppl.set_data({"x_new": new}, coords={"place": list(labels)})
            draws = ppl.sample_posterior_predictive(fit, var_names="new", random_seed=1).posterior_predictive[
                "new"
            ]
            assert list(draws["place"].values) == list(labels)
            assert_normal(list(whitened(draws, fit.posterior["ls"], new)), 0, np.eye(len(new)))
        check_posterior(again := ppl.sample(500, chains=2, random_seed=2, progressbar=False))
        assert_normal(list(whitened(again.posterior["new"], again.posterior["ls"], new))[::2], 0, np.eye(2))
        ppl.set_data({"x_new": (new := new + 0.5)})
        draws = ppl.sample_posterior_predictive(again, var_names="new", random_seed=1).posterior_predictive[
            "new"
        ]
        assert_normal(list(whitened(draws, again.posterior["ls"], new)), 0, np.eye(2))


def test_a_conditional_neither_moves_the_mode_nor_enters_the_gradient():
    model, process = regression()
    before = ppl.find_MAP(model=model, progressbar=False)
    with model:
        process.conditional("new", new := np.linspace(0, 10, 50))
    after = ppl.find_MAP(model=model, progressbar=False)
    assert_allclose(after["ls"], before["ls"], rtol=1e-6)
    assert_allclose(after["new"], process.predict(new, after)[0], atol=1e-9)
    q = np.random.default_rng(1).normal(size=51)
    assert_allclose(model.to_problem().density.value_and_grad()(q)[1][1:], -q[1:])


@pytest.mark.filterwarnings("error")
def test_what_follows_a_conditional_is_drawn_without_a_warning():
    model, process = regression()
    with model:
        ppl.Normal("noisy", process.conditional("new", NEW), 0.5)
        draws = ppl.sample_posterior_predictive([{"ls": 1.5}] * 2000, var_names="noisy", random_seed=1)
    mean, cov = process.predict(NEW, {"ls": 1.5})
    assert_normal(draws.posterior_predictive["noisy"], mean, cov + 0.25 * np.eye(3))


def test_new_inputs_of_another_length():
    model, _ = regression()
    ppl.set_data({"x": X[:7], "data": Y[:7]}, model, coords={"row": range(7)})
    expected = stats.multivariate_normal(None, old(1.0, X[:7])).logpdf(Y[:7])
    assert_allclose(model.compile_logp("y")({"ls_log__": 0.0}), expected)
    assert ppl.sample_prior_predictive(5, model).prior_predictive["y"].dims == ("chain", "draw", "row")


def test_moving_the_points_of_a_latent_process_is_no_prediction():
    with ppl.Model():
        ppl.Normal("y", gp.Latent(cov_func=gp.cov.Matern32(1, 1)).prior("f", ppl.Data("x", X)), observed=Y)
        fit = ppl.sample(5, 5, 1, random_seed=1, progressbar=False, compute_convergence_checks=False)
        ppl.set_data({"x": X + 1})
        with pytest.warns(UserWarning, match="though 'x' changed.*predict with its conditional"):
            ppl.sample_posterior_predictive(fit)


def test_dims_of_a_latent_process():
    with ppl.Model(coords={"row": range(20), "output": ["a", "b"]}) as model:
        process = gp.Latent(cov_func=gp.cov.ExpQuad(1, ppl.Gamma("ls", 4, 2)))
        process.prior("f", X, dims="row")
        process.prior("g", X, dims=("output", "row"))
        prior = ppl.sample_prior_predictive(3, random_seed=1).prior
    assert prior["f"].dims[2:] == ("row",) and prior["g"].dims[2:] == ("output", "row")
    assert model.named_vars_to_dims["g_rotated_"] == ("output", "row")


def test_a_process_pickled_beside_its_model_still_predicts():
    model, process = regression()
    with model:
        process.conditional("before", NEW)
    expected = process.predict(NEW, {"ls": 1.5})
    model, process = pickle.loads(pickle.dumps((model, process)))
    assert_allclose(np.vstack(process.predict(NEW, {"ls_log__": np.log(1.5)})), np.vstack(expected))
    with model:
        process.conditional("after", NEW)
        draws = ppl.sample_posterior_predictive(
            [{"ls": 1.5}] * 2000, var_names=["before", "after"], random_seed=1
        )
    for name in ("before", "after"):
        assert_normal(draws.posterior_predictive[name], *expected)


def test_progress_shows_while_a_conditional_is_drawn(monkeypatch, capsys):
    monkeypatch.setattr("ppl_logp.progress.ticker.screen_kind", lambda: "terminal")
    monkeypatch.setattr("ppl_logp.progress.ticker._SECONDS_OF_SILENCE", 0)
    monkeypatch.setattr("ppl_logp.progress.ticker._SECONDS_BETWEEN_UPDATES", 0)
    model, process = regression()
    with model:
        process.conditional("new", NEW)
        ppl.sample_posterior_predictive([{"ls": 1.5}] * 200, var_names="new")
    shown = capsys.readouterr().err
    assert "[#####           ] 37%" in shown and "done" in shown


def test_a_data_frame_gives_its_columns_by_name():
    frame = pd.DataFrame({"east": X, "north": Y, "height": X * Y})
    with ppl.Model():
        process = gp.Marginal(cov_func=gp.cov.Matern32(2, [1.0, 3.0]))
        process.marginal_likelihood("y", frame[["east", "north"]], frame[["height"]], 0.3)
    expected = process.predict(frame.to_numpy()[:3, :2], diag=True)
    assert_allclose(process.predict(frame.iloc[:3, ::-1], diag=True), expected)


def test_a_users_functions_get_fixed_points_as_an_array():
    class Step(gp.mean.Mean):
        def __call__(self, X):
            return np.where(X > 5, 1.0, 0.0)

    with ppl.Model():
        process = gp.Marginal(mean_func=Step(), cov_func=gp.cov.Matern32(1, 1.5))
        process.marginal_likelihood("y", X, Y, 0.3)
    shift, _ = conditional(old(1.5), matern32(X, NEW), 0, Y - (X > 5))
    assert_allclose(process.predict(NEW)[0], (NEW > 5) + shift)


def test_bad_inputs_are_named():
    broken = np.where(np.arange(20) == 3, np.nan, X)
    with ppl.Model() as model:
        process = gp.Marginal(cov_func=gp.cov.Matern32(1, ppl.Gamma("ls", 4, 2)))
        for x, y, message in [
            (broken, Y, "X of 'y' must be finite, but is not at row 3"),
            (ppl.Data("broken", broken), Y, r"X of 'y' \('broken'\) must be finite, but is not at row 3"),
            (np.ones((20, 2)), Y, "X of 'y' has 2 column"),
            (ppl.Data("wide", np.ones((20, 2))), Y, r"X of 'y' \('wide'\) has 2 column"),
            (X, Y[:5], r"y of 'y' has shape \(5,\), but must have a value for each of the 20 points"),
            (pd.date_range("2020", periods=20), Y, "X of 'y' holds dates"),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                process.marginal_likelihood("y", x, y, 0.3)
        with pytest.raises(ValueError, match="call marginal_likelihood first"):
            process.conditional("new", NEW)
        process.marginal_likelihood("y", ppl.Data("x", X[:, None]), Y, 0.3)
        with pytest.raises(ValueError, match="Xnew of 'new' has 2 column"):
            process.conditional("new", np.ones((3, 2)))
        with pytest.raises(ValueError, match="given has the key 'noise'"):
            process.conditional("new", NEW, given={"noise": 1})
        with pytest.raises(ValueError, match="the point has no value for 'ls'"):
            process.predict(NEW)
        with pytest.raises(TypeError, match="'f' has no argument 'sigma'"):
            gp.Latent(cov_func=process.cov_func).prior("f", X, sigma=2)
        with pytest.raises(TypeError, match="adds only to another Marginal"):
            process + gp.Latent()
        for x, message in (
            (broken[:, None], "must be finite"),
            (np.ones((20, 2)), r"must have a shape that ends in \(1,\)"),
        ):
            with pytest.raises(ValueError, match=rf"X of 'y' \('x'\) {message}"):
                ppl.set_data({"x": x})
                model.value_and_grad()


@pytest.mark.parametrize("kind", ["marginal", "latent", "centred"])
def test_a_covariance_that_is_not_positive_definite_says_what_to_change(kind):
    x, advice = np.linspace(0, 1, 40), "covariance .*positive definite. Raise jitter="
    with ppl.Model():
        kernel = 1e14 * gp.cov.ExpQuad(1, ppl.Uniform("ls", 5, 6))
        if kind == "marginal":
            process = gp.Marginal(cov_func=kernel)
            process.marginal_likelihood("y", x, x, 1e-3)
            with pytest.raises(ValueError, match=advice):
                process.predict(NEW, {"ls": 5.5})
        else:
            ppl.Normal(
                "y", gp.Latent(cov_func=kernel).prior("f", x, reparameterize=kind == "latent"), observed=x
            )
        with pytest.raises(ppl.SamplingError, match=advice):
            ppl.sample(progressbar=False)
        with pytest.raises(ValueError, match=advice):
            ppl.sample_prior_predictive(5)


def test_inducing_points_are_the_centres_of_clusters():
    centres = np.array([[1.7e9, 0.0, 1], [1.7e9 + 1e6, 1e-3, 1]])
    points = np.repeat(centres, 50, axis=0) + np.random.default_rng(1).normal(size=(100, 3)) * [1e4, 1e-5, 0]
    found = gp.util.kmeans_inducing_points(2, pd.DataFrame(points), rng=1)
    assert_allclose(found[np.argsort(found[:, 0])], points.reshape(2, 50, 3).mean(axis=1), rtol=1e-9)


def test_the_plot_shades_the_quantiles():
    samples, panel = np.random.default_rng(1).normal(Y, size=(2, 100, 20)), plt.figure().gca()
    assert gp.util.plot_gp_dist(panel, samples, X[:, None], samples_kwargs={"linewidth": 2}) is panel
    plt.close()
    assert len(panel.lines) == 30 and (np.diff(panel.lines[0].get_xdata()) > 0).all()
    widest = panel.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(widest.max(), np.quantile(samples, 0.99, axis=(0, 1)).max())


@pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")
def test_a_long_series_is_declared_and_started_without_its_table_of_pairs():
    """That would take 80 GB."""
    x = np.random.default_rng(1).uniform(0, 1e4, 100_000)
    y = np.where(x < 10, np.nan, np.sin(x))
    with ppl.Model() as model:
        kernel = gp.cov.Matern32(1, ppl.Gamma("ls", 4, 2))
        process = gp.Marginal(cov_func=kernel)
        process.marginal_likelihood("y", x, y, 0.3)
        process.conditional("new", [20.0, 500.0])
        f = gp.Latent(cov_func=kernel).prior("f", x)
        ppl.HurdleGamma(
            "z", 0.5, 2, ppl.math.exp(f + np.where(x < 10, 0, y)), observed=np.nan_to_num(y).clip(0)
        )
        ppl.Normal("masked", ppl.math.switch(x < 10, 0, f * y), observed=x)
    assert_allclose(model.initial_point()["new"], np.sin([20, 500]), atol=0.1)


def test_what_cannot_fit_in_memory_is_refused():
    x = np.random.default_rng(1).uniform(0, 1e4, 1_000_000)
    with ppl.Model():
        kernel = gp.cov.ExpQuad(1, ppl.Gamma("ls", 4, 2))
        process = gp.Marginal(cov_func=kernel)
        process.marginal_likelihood("few", X, Y, 0.3)
        with pytest.raises(MemoryError, match="diag=True"):
            process.predict(x, {"ls": 1.0})
        with pytest.raises(MemoryError, match="basis for X of 'f': lower m"):
            gp.HSGP([10**6], c=2, cov_func=kernel).prior("f", x)
        with pytest.raises(MemoryError, match="the covariance of 'y'.*HSGP"):
            process.marginal_likelihood("y", x, x, 0.3)
            ppl.sample()


def test_a_long_series_is_smoothed_at_all_its_points():
    """A dense conditional would take 20 GB. The draws stray from `predict` by its own deviations."""
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 5e4, 50_000)
    with ppl.Model():
        process = gp.Marginal(cov_func=gp.cov.Matern52(1, ppl.Gamma("ls", 4, 2)) + gp.cov.Constant(1))
        process.marginal_likelihood("y", x, rng.normal(np.sin(x), 0.3), 0.3)
        process.conditional("smooth", x)
        draws = ppl.sample_posterior_predictive([{"ls": 1.5}], var_names="smooth", random_seed=1)
    mean, variance = process.predict(x, {"ls": 1.5}, diag=True)
    standard = (draws.posterior_predictive["smooth"].values.ravel() - mean) / np.sqrt(variance)
    assert_normal(standard[np.argsort(x)[::10]], 0, np.eye(1))
