"""Each process's density, conditional and draws against dense algebra."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppl_logp as ppl
from ppl_logp import gp
from tests.gp.dense import assert_normal, conditional, matern32

pytestmark = pytest.mark.filterwarnings("error::ppl_logp.FallbackWarning")
RNG = np.random.default_rng(0)
X, NEW, Y, AT = RNG.uniform(0, 8, 9), np.array([0.5, 4.0, 9.0]), RNG.normal(size=9), RNG.normal(size=3)
I9, I3, JITTER = np.eye(9), np.eye(3), 1e-6
K, CROSS, PRIOR = (2 * matern32(a, b) for a, b in ((X, X), (X, NEW), (NEW, NEW)))
POINT = {"variance": 2.0}


def parts():
    return {
        "mean_func": gp.mean.Linear(0.1),
        "cov_func": ppl.Normal("variance", 2, 1e-9) * gp.cov.Matern32(1, 1.5),
    }


def logp(model, name, **values):
    return model.compile_logp(name)({**POINT, "new": AT, **values})


def normal(value, mean, cov):
    return stats.multivariate_normal(mean, cov).logpdf(value)


def drawn(name, count=4000, **values):
    draws = ppl.sample_posterior_predictive([POINT | values] * count, var_names=name, random_seed=1)
    return draws.posterior_predictive[name].values[0]


@pytest.mark.parametrize("pred_noise", [False, True])
def test_marginal(pred_noise):
    old = K + (0.09 + JITTER) * I9
    shift, cov = conditional(old, CROSS, PRIOR + pred_noise * 0.09 * I3, Y - 0.1 * X)
    mean, stable = 0.1 * NEW + shift, cov + (not pred_noise) * JITTER * I3
    with ppl.Model() as model:
        process = gp.Marginal(**parts())
        process.marginal_likelihood("y", X, Y, 0.3)
        process.conditional("new", NEW, pred_noise)
        assert_normal(drawn("new"), mean, stable)
        assert_normal(drawn("y"), 0.1 * X, old)
    assert_allclose(logp(model, "y"), normal(Y, 0.1 * X, old))
    assert_allclose(logp(model, "new"), normal(AT, mean, stable))
    assert_allclose(np.vstack(process.predict(NEW, POINT, pred_noise=pred_noise)), np.vstack([mean, stable]))
    assert_allclose(process.predict(NEW, POINT, True, pred_noise), [mean, np.diag(cov)])


@pytest.mark.parametrize("as_data", [False, True])
@pytest.mark.parametrize("noise", ["number", "vector", "matrix"])
def test_gaps_are_integrated_out(noise, as_data):
    seen, scales = np.isin(np.arange(9), [0, 4], invert=True), np.linspace(0.2, 0.6, 9)
    sigma, added = {
        "number": (0.3, 0.09 * I9),
        "vector": (scales, np.diag(scales**2)),
        "matrix": (
            gp.cov.Constant(0.1) + gp.cov.WhiteNoise(0.3) + np.outer(scales, scales),
            0.1 + 0.09 * I9 + np.outer(scales, scales),
        ),
    }[noise]
    old, y = (K + added + JITTER * I9)[seen][:, seen], np.where(seen, Y, np.nan)
    with ppl.Model() as model, pytest.warns(ppl.ImputationWarning, match="rows 0, 4: those are integrated"):
        process = gp.Marginal(**parts())
        process.marginal_likelihood("y", X, ppl.Data("data", y) if as_data else y, sigma)
    assert [x.name for x in model.free_RVs] == ["variance"]
    assert_allclose(logp(model, "y"), normal(Y[seen], 0.1 * X[seen], old))
    shift, cov = conditional(old, CROSS[seen], PRIOR, (Y - 0.1 * X)[seen])
    assert_allclose(process.predict(NEW, POINT, diag=True), [0.1 * NEW + shift, np.diag(cov)])
    with model:
        assert np.isfinite(drawn("y", 2)).all() and drawn("y", 2).shape == (2, 9)
        if as_data:
            ppl.set_data({"data": Y})
            assert_allclose(logp(model, "y"), normal(Y, 0.1 * X, K + added + JITTER * I9))


def test_the_parts_of_a_sum():
    old = K + matern32(X, X, 5.0) + (0.09 + JITTER) * I9
    with ppl.Model():
        first, second = (
            gp.Marginal(**parts()),
            gp.Marginal(mean_func=gp.mean.Constant(1), cov_func=gp.cov.Matern32(1, 5)),
        )
        whole = first + second
        whole.marginal_likelihood("y", X, Y, 0.3)
    shift, cov = conditional(old, CROSS, PRIOR, Y - 0.1 * X - 1)
    for given in ({"gp": whole}, {"gp": whole, "X": X, "y": Y, "sigma": 0.3}):
        assert_allclose(first.predict(NEW, POINT, True, given=given), [0.1 * NEW + shift, np.diag(cov)])
    means = [part.predict(NEW, POINT, given={"gp": whole})[0] for part in (first, second, whole)]
    assert_allclose(means[0] + means[1], means[2])


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("reparameterize", [True, False])
def test_latent(reparameterize, outputs):
    old, rotated = K + JITTER * I9, np.random.default_rng(1).normal(size=(outputs, 9)).squeeze()
    f = 0.1 * X + rotated @ np.linalg.cholesky(old).T
    shift, cov = conditional(old, CROSS, PRIOR + JITTER * I3, f - 0.1 * X)
    values = {"f_rotated_": rotated} if reparameterize else {"f": f}
    with ppl.Model() as model:
        process = gp.Latent(**parts())
        process.prior("f", X, outputs, reparameterize)
        assert_normal(ppl.draw(process.f, 3000, random_seed=1), 0.1 * X, old)
        process.conditional("new", NEW)
        assert_normal(drawn("new", **values) - shift, 0.1 * NEW, cov)
    at = np.broadcast_to(AT, shift.shape)
    assert_allclose(logp(model, "new", new=at, **values), np.sum(normal(at - shift, 0.1 * NEW, cov)))
    if not reparameterize:
        assert_allclose(logp(model, "f", new=at, f=f), np.sum(normal(f, 0.1 * X, old)))


def test_a_long_unsorted_series_keeps_its_covariance():
    """It is factored in sorted order, so the map from the rotated variables is another root of the matrix."""
    x = np.random.default_rng(2).integers(200, size=310) / 10
    with ppl.Model() as model:
        f = gp.Latent(**parts()).prior("f", x, jitter=1e-3)
    compute = model.compile_fn(f)
    root = np.array([compute({**POINT, "f_rotated_": v}) - 0.1 * x for v in np.eye(310)])
    assert_allclose(root.T @ root, 2 * matern32(x, x) + 1e-3 * np.eye(310), atol=1e-9)


@pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")
@pytest.mark.parametrize("case", ["marginal", "noise", "part", "latent", "latent part", "pickled"])
def test_many_new_points_are_drawn_by_correcting_a_path_of_the_prior(case):
    """Neighbours, far points and a repeated one stand for all."""
    new, shown = np.r_[NEW, X[1], 0.5, np.random.default_rng(3).uniform(-2, 10, 300)], np.r_[:8]
    is_latent, is_part = "latent" in case, "part" in case
    y = Y if is_latent else np.where(np.arange(9) == 2, np.nan, Y)
    with ppl.Model() as model:
        kind = gp.Latent if is_latent else gp.Marginal
        process = kind(**parts())
        whole = process + kind(cov_func=gp.cov.Matern32(1, 5) + 0.5) if is_part else process
        if is_latent:
            whole.prior("f", X, reparameterize=False, jitter=0.01)
        else:
            whole.marginal_likelihood("y", ppl.Data("x", X), y, 0.3, jitter=0.01)
    if case == "pickled":
        model, process, whole = pickle.loads(pickle.dumps((model, process, whole)))
    with model:
        options = {"pred_noise": True} if case == "noise" else {}
        process.conditional("new", new, given={"gp": whole}, jitter=0.01, **options)
        draws = drawn("new", 1500, f=Y)[:, shown]
    seen, at = ~np.isnan(y), new[shown]
    old = K + is_part * (matern32(X, X, 5) + 0.5) + (0.01 if is_latent else 0.1) * I9
    prior = 2 * matern32(at, at) + (0.09 if options else 0.01) * np.eye(8)
    shift, cov = conditional(old[seen][:, seen], 2 * matern32(X[seen], at), prior, (Y - 0.1 * X)[seen])
    assert_normal(draws, 0.1 * at + shift, cov)


def test_student():
    old, residual = K + JITTER * I9, Y - 0.1 * X
    shift, cov = conditional(old, CROSS, PRIOR, residual)
    scale = cov * (5 + residual @ np.linalg.solve(old, residual) - 2) / (5 + 9 - 2) + JITTER * I3
    with ppl.Model() as model:
        process = gp.TP(nu=5, **parts())
        process.prior("f", X, reparameterize=False)
        process.conditional("new", NEW)
        white = np.linalg.solve(np.linalg.cholesky(scale), (drawn("new", f=Y) - 0.1 * NEW - shift).T)
    assert stats.kstest((white**2).mean(axis=0), stats.f(3, 14).cdf).pvalue > 1e-4
    assert_allclose(logp(model, "f", f=Y), stats.multivariate_t(0.1 * X, old, 5).logpdf(Y))
    assert_allclose(logp(model, "new", f=Y), stats.multivariate_t(0.1 * NEW + shift, scale, 14).logpdf(AT))


@pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")
@pytest.mark.parametrize("approx", ["VFE", "FITC", "DTC"])
def test_inducing_points(approx):
    inducing, seen = np.array([1.0, 3.5, 7.0]), np.arange(9) != 2
    x, y, inverse = X[seen], Y[seen], np.linalg.inv(2 * matern32(inducing, inducing) + JITTER * I3)
    low, cross = (4 * matern32(x, inducing) @ inverse @ matern32(inducing, b) for b in (x, NEW))
    old = low + np.diag(0.09 + (approx == "FITC") * (2 - np.diag(low)))
    with ppl.Model() as model:
        process = gp.MarginalApprox(approx, **parts())
        process.marginal_likelihood("y", X, inducing, np.where(seen, Y, np.nan), 0.3)
    penalty = (approx == "VFE") * np.sum(2 - np.diag(low)) / 0.18
    assert_allclose(logp(model, "marginalapprox_loglik_y"), normal(y, 0.1 * x, old) - penalty)
    shift, cov = conditional(old, cross, PRIOR, y - 0.1 * x)
    assert_allclose(process.predict(NEW, POINT, diag=True), [0.1 * NEW + shift, np.diag(cov)])
    with model:
        process.conditional("new", NEW)
        assert_normal(drawn("new"), 0.1 * NEW + shift, cov)


AXES = [np.array([0.0, 1, 3]), np.array([[0.5, 1], [2, 0]]), np.array([1.0, 4])]
OFF_GRID, GRID_Y = RNG.uniform(0, 3, (3, 4)), RNG.normal(size=12)


def on_grid(kind, as_data):
    kernels = [parts()["cov_func"], gp.cov.Matern32(2, 1.5), gp.cov.Matern32(1, 1.5)]
    axes = [ppl.Data(f"axis{k}", x) for k, x in enumerate(AXES)] if as_data else AXES
    return kind(mean_func=gp.mean.Linear([0.1, 0.2, 0.3, 0.4]), cov_funcs=kernels), axes


def product(a, b):
    return 2 * np.prod([matern32(a[:, k], b[:, k]) for k in ([0], [1, 2], [3])], axis=0)


@pytest.mark.parametrize("as_data", [False, True])
def test_on_a_grid(as_data):
    grid = np.array([[a, *b, c] for a in AXES[0] for b in AXES[1] for c in AXES[2]])
    square, cross, prior = product(grid, grid), product(grid, OFF_GRID), product(OFF_GRID, OFF_GRID)
    mean, new_mean = (x @ [0.1, 0.2, 0.3, 0.4] for x in (grid, OFF_GRID))
    with ppl.Model() as model:
        process, axes = on_grid(gp.MarginalKron, as_data)
        process.marginal_likelihood("y", axes, GRID_Y, 0.3)
        process.conditional("new", OFF_GRID, pred_noise=True)
        assert_normal(drawn("y"), mean, old := square + 0.09 * np.eye(12))
    shift, cov = conditional(old, cross, prior + 0.09 * I3, GRID_Y - mean)
    assert_allclose(logp(model, "y"), normal(GRID_Y, mean, old))
    assert_allclose(logp(model, "new"), normal(AT, new_mean + shift, cov))
    assert_allclose(process.predict(OFF_GRID, POINT, True, True), [new_mean + shift, np.diag(cov)])
    with model:
        process.conditional("each", OFF_GRID, pred_noise=True, diag=True)
        assert_normal(drawn("each"), new_mean + shift, np.diag(np.diag(cov)))

    with ppl.Model() as model:
        process, axes = on_grid(gp.LatentKron, as_data)
        f = process.prior("f", axes, jitter=0)
        process.conditional("new", OFF_GRID, jitter=0)
    values = mean + np.linalg.cholesky(square) @ GRID_Y
    assert_allclose(model.compile_fn(f)({**POINT, "new": AT, "f_rotated_": GRID_Y}), values)
    shift, cov = conditional(square, cross, prior, values - mean)
    assert_allclose(logp(model, "new", f_rotated_=GRID_Y), normal(AT, new_mean + shift, cov))
