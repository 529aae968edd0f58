"""The four methods against closed forms and quadrature."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import integrate, optimize, special, stats

import ppl_logp as ppl

METHODS = ["advi", "fullrank_advi", "pathfinder", "laplace"]
DENSE = METHODS[1:]
distrusted = pytest.mark.filterwarnings("ignore:The approximation cannot be trusted")


def normal_model(mean, root):
    with ppl.Model() as model:
        x = ppl.Flat("x", shape=len(mean))
        white = (x - mean) / root if root.ndim == 1 else np.linalg.inv(root) @ (x - mean)
        ppl.Normal("y", white, observed=np.zeros(len(mean)))
    return model


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ndim", [1, 300])
def test_independent_normals_of_any_scale(method, ndim):
    rng = np.random.default_rng(ndim)
    sd = 10 ** rng.uniform(-8, 8, ndim)
    mean = 1000 * sd * rng.normal(size=ndim)
    approx = ppl.fit(method=method, model=normal_model(mean, sd), random_seed=1)
    assert np.abs((approx.mean.eval() - mean) / sd).max() < 0.02
    np.testing.assert_allclose(approx.std.eval(), sd, rtol=0.02)
    assert approx.pareto_k < 0.5
    assert approx.elbo == pytest.approx(np.log(sd).sum(), abs=0.01)


@pytest.fixture(scope="module")
def correlated():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(20, 20)))[0] * np.geomspace(0.03, 30, 20)
    root = np.linalg.cholesky(axes @ axes.T) * 10 ** rng.uniform(-4, 4, (20, 1))
    mean = 100 * root @ rng.normal(size=20)
    return normal_model(mean, root), mean, root


@pytest.mark.parametrize("method", DENSE)
def test_a_correlated_normal(method, correlated):
    model, mean, root = correlated
    approx, white = ppl.fit(method=method, model=model, random_seed=1), np.linalg.inv(root)
    assert np.abs(white @ (approx.mean.eval() - mean)).max() < 0.02
    np.testing.assert_allclose(white @ approx.cov.eval() @ white.T, np.eye(20), atol=0.02)
    draws = (approx.sample(4000).posterior["x"].values[0] - mean) @ white.T
    np.testing.assert_allclose(draws.T @ draws / 4000, np.eye(20), atol=5 * (2 / 4000) ** 0.5)


def test_mean_field_has_the_conditional_sds_and_warns(correlated):
    model, mean, root = correlated
    with pytest.warns(ppl.ConvergenceWarning) as caught:
        approx = ppl.fit(model=model, random_seed=1)
    conditional = 1 / np.linalg.norm(np.linalg.inv(root), axis=0)
    narrow, distrust = (str(x.message) for x in caught)
    assert f"'x' are up to {max(np.linalg.norm(root, axis=1) / conditional):.1f} times too small" in narrow
    assert f"Pareto k is {approx.pareto_k:.2f}" in distrust
    np.testing.assert_allclose(approx.std.eval(), conditional, rtol=0.02)
    assert np.abs((approx.mean.eval() - mean) / conditional).max() < 0.02
    assert approx.pareto_k > 0.7


@distrusted
@pytest.mark.parametrize("method", ["advi", "fullrank_advi", "laplace"])
def test_each_method_reaches_its_own_optimum_on_a_gamma(method):
    """In log x the mode is log(a / b); the closest normal lies 1 / 2a lower. Both variances are 1 / a."""
    with ppl.Model():
        ppl.Poisson("y", ppl.Gamma("x", 1, 1), observed=[2, 0, 1])
        approx = ppl.fit(method=method, random_seed=1)
    assert approx.mean.eval() == pytest.approx(0 if method == "laplace" else -1 / 8, abs=0.02 * 0.5)
    assert approx.std.eval() == pytest.approx(0.5, rel=0.02)


@distrusted
def test_pathfinder_corrects_the_skew_of_conjugate_posteriors():
    with ppl.Model():
        ppl.Poisson("count", ppl.Gamma("rate", 2, 1), observed=[4, 3, 1])
        ppl.Binomial("heads", 20, ppl.Beta("p", 2, 2), observed=4)
        ppl.Multinomial("sides", 30, ppl.Dirichlet("w", np.ones(3)), observed=[5, 10, 15])
        approx = ppl.fit(method="pathfinder", random_seed=1)
    draws = approx.sample(10_000).posterior
    laws = [(draws["rate"], stats.gamma(10, scale=1 / 4)), (draws["p"], stats.beta(6, 18))]
    for values, law in [*laws, (draws["w"][..., 0], stats.beta(6, 27))]:
        assert abs(values.mean() - law.mean()) < 4.5 * law.std() / 8000**0.5
        assert abs(values.std() / law.std() - 1) < 4.5 / 8000**0.5
    counts = special.gammaln(10) - 10 * np.log(4) - np.log(24 * 6)
    evidence = counts + stats.betabinom(20, 2, 2).logpmf(4) - np.log(special.comb(32, 2))
    assert evidence - 0.15 < approx.elbo < evidence + 0.01


@pytest.fixture(scope="module")
def schools():
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with ppl.Model() as model:
        theta = ppl.Normal("theta", ppl.Normal("mu", 0, 5), ppl.LogNormal("tau", 1, 0.7), shape=8)
        ppl.Normal("y", theta, sigma, observed=y)

    def moments(log_tau):
        prior = 25 + np.exp(2 * log_tau) * np.eye(8)
        gain = np.linalg.solve(prior + np.diag(sigma**2), prior)[:, 0]
        mean, variance = gain @ y, prior[0, 0] - gain @ prior[0]
        weight = stats.multivariate_normal(cov=prior + np.diag(sigma**2)).pdf(y) * stats.norm(1, 0.7).pdf(
            log_tau
        )
        return weight * np.array([1, log_tau, log_tau**2, mean, mean**2 + variance])

    grid = np.linspace(-4, 5, 60)
    sums = integrate.trapezoid([moments(x) for x in grid], grid, axis=0)
    means, squares = sums[[1, 3]] / sums[0], sums[[2, 4]] / sums[0]
    return model, np.log(sums[0]), means, np.sqrt(squares - means**2), lambda x: -np.log(moments(x)[0])


def test_laplace_is_that_of_the_scales_marginal(schools):
    model, *_, loss = schools
    mode = optimize.minimize_scalar(loss, bracket=(0, 2)).x
    sd = ((loss(mode + 1e-3) - 2 * loss(mode) + loss(mode - 1e-3)) / 1e-6) ** -0.5
    draws = np.log(
        ppl.fit(method="laplace", model=model, random_seed=1).sample(40_000).posterior["tau"].values
    )
    assert abs(draws.mean() - mode) < 4.5 * sd / 200 and abs(draws.std() - sd) < 4.5 * sd / 280


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_funnel_is_fitted_in_the_maps_coordinates(method, schools):
    model, evidence, means, sds, _ = schools
    approx = ppl.fit(method=method, model=model, random_seed=1)
    posterior = approx.sample(10_000).posterior
    draws = np.array([np.log(posterior["tau"].values[0]), posterior["theta"].values[0, :, 0]])
    assert np.abs((draws.mean(axis=1) - means) / sds).max() < 0.05
    np.testing.assert_allclose(draws.std(axis=1), sds, rtol=0.05)
    assert approx.elbo == pytest.approx(evidence, abs=0.03)


@distrusted
def test_without_the_map_the_funnel_is_missed(schools):
    model, evidence, _, sds, _ = schools
    approx = ppl.fit(model=model, random_seed=1, reparameterize=False)
    assert approx.std_data["tau_log__"] < 0.6 * sds[0]
    assert approx.elbo < evidence - 0.5


@distrusted
@pytest.mark.parametrize("method", ["advi", "laplace"])
def test_counts_in_groups_learn_a_stand_in(method):
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(2 + 0.3 * rng.normal(size=60)))
    with ppl.Model():
        effect = ppl.Normal("effect", 2, ppl.LogNormal("tau", -1, 0.5), shape=60)
        ppl.Poisson("y", pt.exp(effect), observed=y)
        approx = ppl.fit(method=method, random_seed=1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    grid = np.linspace(-3, 0, 80)
    each = stats.poisson.pmf(y[:, None, None], np.exp(2 + np.exp(grid)[:, None] * nodes)) @ weights
    density = special.softmax(np.log(each).sum(axis=0) + stats.norm(-1, 0.5).logpdf(grid))
    sd = np.sqrt(density @ (grid - density @ grid) ** 2)
    assert abs(approx.mean_data["tau_log__"] - density @ grid) < (0.3 if method == "laplace" else 0.1) * sd
    assert float(approx.std_data["tau_log__"]) == pytest.approx(sd, rel=0.1)


def test_labels_are_summed_out_and_drawn_back():
    y = np.array([-0.3, 1.4, 2.9, 3.2, 0.2, 3.6, 2.7, 3.1])
    with ppl.Model():
        ppl.Normal("y", ppl.Normal("shift", 3, 0.5) * ppl.Bernoulli("z", 0.5, shape=8), observed=y)
        draws = ppl.fit(method="pathfinder", random_seed=1).sample(4000).posterior["z"]
    grid = np.linspace(1, 5, 200)[:, None]
    on, off = stats.norm.pdf(y - grid), stats.norm.pdf(y)
    density = special.softmax(np.log(on + off).sum(axis=1) + stats.norm(3, 0.5).logpdf(grid[:, 0]))
    assert draws.dtype.kind == "i"
    np.testing.assert_allclose(
        draws.values[0].mean(axis=0), density @ (on / (on + off)), atol=4.5 * 0.5 / 4000**0.5
    )


@pytest.fixture(scope="module")
def two_modes():
    with ppl.Model() as model:
        ppl.NormalMixture("x", w=[0.3, 0.7], mu=[-7, 3], sigma=[1, 0.5])
    return model


def test_pathfinder_weighs_two_modes(two_modes):
    draws = ppl.fit(method="pathfinder", model=two_modes, random_seed=1).sample(4000).posterior["x"]
    assert float((draws < 0).mean()) == pytest.approx(0.3, abs=4.5 * (0.21 / 4000) ** 0.5)


def test_one_normal_warns_of_the_other_mode_and_start_chooses(two_modes):
    with pytest.warns(ppl.ConvergenceWarning, match="another mode .* 'x'"):
        assert ppl.fit(model=two_modes, random_seed=1).mean.eval() == pytest.approx(3)
    assert ppl.fit(model=two_modes, random_seed=1, start={"x": -5}).mean.eval() == pytest.approx(-7)


@distrusted
def test_the_elbo_of_an_angle_bounds_its_evidence():
    with ppl.Model():
        ppl.VonMises("angle", 3, 50)
        approx = ppl.fit(method="fullrank_advi", random_seed=1)
    assert -0.1 < approx.elbo < 0.01
    assert np.cos(approx.sample(1000).posterior["angle"] - 3).mean() == pytest.approx(0.99, abs=0.003)


@distrusted
def test_a_mode_on_a_wall():
    with ppl.Model():
        ppl.Uniform("y", 0, ppl.Gamma("top", 2, 1), observed=[1, 2, 3.0])
        with pytest.warns(ppl.ConvergenceWarning, match="did not converge in 'top'"):
            assert ppl.fit(random_seed=1).sample(500).posterior["top"].min() > 3
        draws = ppl.fit(method="pathfinder", random_seed=1).sample(2000).posterior["top"]
    assert float(draws.mean()) == pytest.approx(3 * special.expn(1, 3) / special.expn(2, 3), abs=0.1)


def test_impossible_draws_are_dropped():
    with ppl.Model():
        ppl.Potential("wall", pt.switch(ppl.Normal("x") > -0.5, 0, -np.inf))
        draws = ppl.fit(method="laplace", random_seed=1).sample(2000).posterior["x"].values[0]
    assert stats.kstest(draws, stats.truncnorm(-0.5, np.inf).cdf).pvalue > 1e-4


@distrusted
@pytest.mark.parametrize("method", METHODS)
def test_an_improper_posterior_is_named(method):
    with ppl.Model():
        ppl.Normal("y", ppl.Flat("a") + ppl.Flat("b") + ppl.Normal("c"), observed=1.0)
        with (
            pytest.raises(ValueError, match="'a', 'b'")
            if method == "laplace"
            else pytest.warns(ppl.ConvergenceWarning, match="improper.*'a', 'b'")
        ):
            ppl.fit(method=method, random_seed=1)


@distrusted
def test_advi_says_when_its_draws_are_too_few():
    with ppl.Model():
        ppl.Normal("mild")
        ppl.Gamma("skewed", 0.05, 1, shape=20)  # A few draws carry all of exp(x)'s mean.
        with pytest.warns(ppl.ConvergenceWarning, match="limit of .* draws.* result for 'skewed'. Raise"):
            ppl.fit(random_seed=1)
