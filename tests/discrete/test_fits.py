"""Whole fits of models with discrete unknowns, against quadrature and closed forms."""

import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import ppl_logp as pm
from ppl_logp.results.switching import switched_variable
from tests.discrete.judges import all_states, assert_means, on_grid
from tests.model.helpers import fit, norm

pytestmark = pytest.mark.filterwarnings("ignore::ppl_logp.ImputationWarning")
both_ways = pytest.mark.parametrize("marginalize", [True, False], ids=["summed", "stepped"])
Y, LINE = np.array([-0.3, 2.4, 0.9, 1.6]), np.linspace(-7, 7, 281)


def shifted():
    """Each row has the unknown shift, or none."""
    with pm.Model(coords={"row": list("abcd")}) as model:
        y, shift = pm.Data("seen", Y, dims="row"), pm.Normal("shift", 1, 1)
        z = pm.Bernoulli("z", 0.4, dims="row")
        pm.Deterministic("count", z.sum())
        pm.Normal("y", pm.Deterministic("mu", z * shift, dims="row"), 1, observed=y, dims="row")
    return model


def chance(y, shift):
    return special.expit(special.logit(0.4) + norm(y, shift) - norm(y))


def shifted_mean(ys=Y):
    return on_grid(
        lambda b: norm(b, 1) + sum(np.log(0.4 * np.exp(norm(y, b)) + 0.6 * np.exp(norm(y))) for y in ys), LINE
    )


@both_ways
def test_labels_come_back_with_their_dims_and_joint_law(marginalize):
    result = fit(model := shifted(), 2000, marginalize=marginalize, idata_kwargs={"log_likelihood": True})
    draws, mean = result.posterior, shifted_mean()
    assert draws["z"].dtype == np.int64 and draws["z"].dims == ("chain", "draw", "row")
    assert_means(draws["shift"], mean(lambda b: b))
    assert_means(draws["z"], [mean(lambda b, y=y: chance(y, b)) for y in Y])
    assert_means(draws["mu"], [mean(lambda b, y=y: b * chance(y, b)) for y in Y])
    np.testing.assert_array_equal(draws["count"], draws["z"].sum("row"))
    np.testing.assert_allclose(result.log_likelihood["y"], norm(Y, draws["mu"]))
    predicted = pm.sample_posterior_predictive(result, model=model, random_seed=1, progressbar=False)
    assert_means((predicted.posterior_predictive["y"] - draws["mu"]) ** 2, 1)


def test_explain_says_what_is_summed_and_what_is_stepped():
    with shifted():
        x = np.random.default_rng(0).normal(size=(40, 30))
        pm.Normal("w", x @ pm.Bernoulli("included", 0.5, shape=30), observed=np.zeros(40))
        pm.Poisson("alone", 3)
        text = str(pm.explain())
    assert "'z' is summed out" in text and "'alone' is only drawn" in text
    assert "'included' is stepped" in text and "Gibbs" in text


def test_new_rows_get_labels_from_the_prior_and_can_be_classified():
    result = fit(model := shifted(), 1000)
    with model:
        pm.set_data({"seen": [2.4, 5.0]}, coords={"row": ["b", "new"]})
        found = pm.sample_posterior_predictive(result, var_names=["mu"], random_seed=1, progressbar=False)
        table = pm.conditional_probabilities(result)["z"]
    mu = found.posterior_predictive["mu"]
    np.testing.assert_array_equal(mu.sel(row="b"), result.posterior["mu"].sel(row="b"))
    assert_means(mu.sel(row="new") != 0, 0.4)
    assert table.dims == ("chain", "draw", "row", "z_value")
    shifts = result.posterior["shift"].values[..., None]
    np.testing.assert_allclose(table.sel(z_value=1), chance(np.array([2.4, 5.0]), shifts))


def test_probabilities_refuse_what_is_not_discrete():
    result = fit(model := shifted(), 20)
    with pytest.raises(ValueError, match="'shift', which is not a free discrete variable"):
        pm.conditional_probabilities(result, "shift", model=model)
    with pytest.raises(ValueError, match="the draws lack 'shift'"):
        pm.conditional_probabilities(
            result.posterior.to_dataset().drop_vars("shift")
            if hasattr(result, "children")
            else result.posterior.drop_vars("shift"),
            model=model,
        )


def test_the_mode_is_that_of_the_marginal_with_the_likeliest_labels():
    found = pm.find_MAP(model=shifted(), progressbar=False)
    fine = np.linspace(0, 3, 30001)
    logp = norm(fine, 1) + sum(np.log(0.4 * np.exp(norm(y, fine)) + 0.6 * np.exp(norm(y))) for y in Y)
    assert found["shift"] == pytest.approx(fine[logp.argmax()], abs=2e-4)
    np.testing.assert_array_equal(found["z"], chance(Y, found["shift"]) > 0.5)


def test_spike_and_slab_is_stepped_and_has_the_enumerated_posterior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 14))
    y, states = rng.normal(x[:, :2] @ [1.0, 0.4]), all_states(14)
    precision = np.eye(14) + (x.T @ x) * states[:, None] * states[:, :, None]
    slopes = np.linalg.solve(precision, (states * (y @ x))[..., None])[..., 0]
    evidence = 0.5 * (slopes @ (y @ x) - np.linalg.slogdet(precision)[1])
    weights = special.softmax(evidence + stats.bernoulli.logpmf(states, 0.3).sum(axis=1))
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.3, shape=14)
        pm.Normal("y", x @ pm.Deterministic("effect", z * pm.Normal("b", shape=14)), observed=y)
    assert "'z' is stepped" in str(pm.explain(model))
    result = fit(model, 3000)
    assert_means(result.posterior["z"], weights @ states)
    assert_means(result.posterior["effect"], weights @ slopes)
    assert_means(pm.conditional_probabilities(result, model=model)["z"].sel(z_value=1), weights @ states)
    with pytest.raises(ValueError, match="find_MAP needs every discrete variable summed out.*'z'"):
        pm.find_MAP(model=model)


@both_ways
def test_a_model_with_no_continuous_variable(marginalize):
    with pm.Model() as model:
        rain = pm.Bernoulli("rain", 0.2)
        sprinkler = pm.Bernoulli("sprinkler", pt.switch(rain, 0.1, 0.4))
        pm.Bernoulli("wet", pt.as_tensor([[0.05, 0.9], [0.8, 0.99]])[rain, sprinkler], observed=1)
    joint = np.array([[0.8 * 0.6 * 0.05, 0.8 * 0.4 * 0.9], [0.2 * 0.9 * 0.8, 0.2 * 0.1 * 0.99]])
    with warnings.catch_warnings():
        warnings.simplefilter("error", pm.ConvergenceWarning)
        draws = fit(model, 4000, marginalize=marginalize, compute_convergence_checks=True).posterior
    assert set(draws.data_vars) == {"rain", "sprinkler"}
    cell = (2 * draws["rain"] + draws["sprinkler"]).values
    assert_means(cell[..., None] == np.arange(4), joint.ravel() / joint.sum())


def test_counts_with_a_fixed_total_move_in_pairs():
    weights, seen = np.linspace(1, 2, 9) / 13.5, np.arange(9) % 3
    with pm.Model() as model:
        pm.Poisson("y", 0.5 + pm.Multinomial("z", 30, weights) / 4, observed=seen)
    assert "pairs" in str(pm.explain(model))
    draws, counts = fit(model, 3000).posterior["z"], np.arange(31)
    assert (draws.values.sum(axis=-1) == 30).all()
    terms = stats.poisson.pmf(counts, 30 * weights[:, None]) * stats.poisson.pmf(
        seen[:, None], 0.5 + counts / 4
    )

    def total(rows):
        product = [1.0]
        for row in rows:
            product = np.convolve(product, row)
        return product[30]

    means = [total(np.where(np.arange(9)[:, None] == k, counts, 1) * terms) / total(terms) for k in range(9)]
    assert_means(draws, means)


def test_labels_that_a_sort_mixes_get_whole_density_updates():
    states, target = all_states(9, 3), np.linspace(0, 1, 9)
    with pm.Model() as model:
        z = pm.Categorical("z", [0.2, 0.3, 0.5], shape=9)
        pm.Normal("y", pt.sort(z + np.arange(9) / 10), observed=target)
    assert "whole density" in str(pm.explain(model))
    logp = np.log([0.2, 0.3, 0.5])[states].sum(1) + norm(target, np.sort(states + np.arange(9) / 10)).sum(1)
    assert_means(fit(model, 2000).posterior["z"], special.softmax(logp) @ states)


@both_ways
def test_gaps_in_a_discrete_predictor_are_imputed(marginalize):
    with pm.Model() as model:
        x = pm.Bernoulli("x", 0.4, observed=[1, None, 0, None])
        pm.Normal("y", x * pm.Normal("b"), observed=Y)
    draws = fit(model, 2000, marginalize=marginalize).posterior
    mean = on_grid(
        lambda b, u, v: (
            norm(b) + norm(Y[0], b) + norm(Y[1], u * b) + norm(Y[3], v * b) + (u + v) * special.logit(0.4)
        ),
        LINE,
        [0, 1],
        [0, 1],
    )
    assert_means(draws["b"], mean(lambda b, u, v: b))
    assert_means(draws["x_unobserved"], [mean(lambda b, u, v: u), mean(lambda b, u, v: v)])
    assert draws["x"].dtype == np.int64 and (draws["x"].values[..., [0, 2]] == [1, 0]).all()
    np.testing.assert_array_equal(draws["x"].values[..., [1, 3]], draws["x_unobserved"])


WIDE = {
    "large": (lambda mu: {"mu": 1e7 * mu, "alpha": 2.0}, 1e7, 2.0),
    "long in the tail": (lambda mu: {"mu": 30 * mu, "alpha": 0.005}, 30, 0.005),
    "either": (lambda mu: {"mu": 100 * mu, "alpha": 1.0}, 100, 1.0),
}


@pytest.mark.parametrize("name", WIDE)
def test_missing_counts_too_wide_to_sum_come_from_the_generator(name, tmp_path):
    (parameters, size, alpha), rows, seen = WIDE[name], np.array([[1.0], [4.0]]), []
    with pm.Model() as model:
        mu = pm.LogNormal("mu", 0, 0.5) * rows
        y = pm.NegativeBinomial("y", **parameters(mu), observed=[[np.nan, 9, 7], [20, np.nan, np.nan]])
        pm.Deterministic("total", y.sum())
    draws = fit(model, 400, callback=lambda trace, draw: seen.append(draw.point["y_unobserved"])).posterior
    law = stats.nbinom(alpha, alpha / (alpha + size * draws["mu"].values[..., None] * [1, 4, 4]))
    gaps = draws["y_unobserved"].values
    ranks = law.cdf(gaps) - np.random.default_rng(0).random(gaps.shape) * law.pmf(gaps)
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 1e-4
    np.testing.assert_array_equal(draws["total"], gaps.sum(axis=-1) + 36)
    assert {tuple(x) for x in gaps.reshape(-1, 3)} <= {tuple(x) for x in seen}
    fit(model, 15, store=tmp_path / "run")
    np.testing.assert_array_equal(
        fit(model, 30, store=tmp_path / "run").posterior["y_unobserved"], gaps[:, :30]
    )


def test_a_long_response_of_counts_is_stored_only_on_request():
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", 0.7, 5000 * pm.LogNormal("rate"), observed=[np.nan] * 2 + [5000] * 20_000)
    draws = fit(model, 500).posterior
    assert set(draws.data_vars) == {"rate", "y_unobserved"}
    assert_means(draws["y_unobserved"], 0.7 * 5000)
    assert fit(model, 5, var_names=["y"]).posterior["y"].shape == (2, 5, 20_002)


@both_ways
@pytest.mark.parametrize("role", ["mean", "scale", "noise"])
def test_beside_the_transport_map(role, marginalize):
    """A funnel, in which a label shifts the effects, widens them, or widens the noise."""
    y, errors = np.array([2.5, 0.8, -0.3, 0.7, -0.1, 0.1, 1.8, 1.2]), np.linspace(0.8, 1.6, 8)

    def parts(z, tau):
        mean, scale, noise = (z * int(role == name) for name in ("mean", "scale", "noise"))
        return 1.0 * mean, tau * (1 + scale), errors * (1 + noise)

    with pm.Model() as model:
        mean, scale, noise = parts(pm.Bernoulli("z", 0.5), pm.HalfNormal("tau"))
        pm.Normal("y", pm.Normal("theta", mean, scale, shape=8), noise, observed=y)

    def log_joint(z, tau):
        mean, scale, noise = parts(z[..., None], tau[..., None])
        return norm(tau) + norm(y, mean, np.hypot(scale, noise)).sum(axis=-1)

    def first_effect(z, tau):
        mean, scale, noise = parts(z[..., None], tau[..., None])
        return (mean + (y - mean) * scale**2 / (scale**2 + noise**2))[..., 0]

    result, exact = (
        fit(model, 3000, marginalize=marginalize),
        on_grid(log_joint, [0, 1], np.arange(0.005, 6, 0.01)),
    )
    assert_means(result.posterior["z"], exact(lambda z, tau: z))
    assert_means(result.posterior["tau"], exact(lambda z, tau: tau))
    assert_means(result.posterior["tau"] < 0.1, exact(lambda z, tau: tau < 0.1))
    assert_means(result.posterior["theta"][..., 0], exact(first_effect))
    assert result.sample_stats["diverging"].sum() <= 6


@pytest.mark.parametrize("noise", ["normal", "student"])
def test_labels_that_scale_a_group_cross_between_spike_and_slab(noise):
    """Given the coefficients, a label could hardly ever change."""
    y, scales, line = np.array([0.2, 1.0, 1.8, 2.6, 3.5]), np.array([1e-3, 2.0]), np.linspace(-6, 6, 2001)
    with pm.Model() as model:
        b = pm.Normal("b", 0, pt.as_tensor(scales)[pm.Bernoulli("z", 0.5, shape=5)])
        pm.Normal("y", b, observed=y) if noise == "normal" else pm.StudentT("y", 9, b, observed=y)
    assert "'z' is stepped, since it shifts or scales" in str(pm.explain(model))
    errors = stats.norm() if noise == "normal" else stats.t(9)
    evidence = errors.pdf(y[:, None, None] - scales[:, None] * line) @ stats.norm.pdf(line)
    with warnings.catch_warnings():
        warnings.simplefilter("error", pm.ConvergenceWarning)
        result = fit(model, 2000, compute_convergence_checks=True)
    assert_means(result.posterior["z"], evidence[:, 1] / evidence.sum(axis=1))
    assert_means(
        pm.conditional_probabilities(result, model=model)["z"][..., 1], evidence[:, 1] / evidence.sum(axis=1)
    )


@both_ways
def test_a_stored_run_resumes_to_the_same_draws(marginalize, tmp_path):
    options = {"marginalize": marginalize, "tune": 200}
    whole = fit(shifted(), 60, **options)
    fit(shifted(), 25, store=tmp_path / "run", **options)
    resumed = fit(shifted(), 60, store=tmp_path / "run", **options)
    for name, values in whole.posterior.items():
        xr.testing.assert_equal(resumed.posterior[name], values)
    assert pm.load(tmp_path / "run").posterior["z"].dtype == np.int64
    with pytest.raises(pm.StoreError, match="different settings: marginalize"):
        fit(shifted(), 70, store=tmp_path / "run", **options | {"marginalize": not marginalize})


def test_an_executor_gives_the_draws_of_threads():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for marginalize in (True, False):
            here, there = (fit(shifted(), 30, marginalize=marginalize, executor=x) for x in (None, pool))
            xr.testing.assert_equal(here.posterior["mu"], there.posterior["mu"])


def test_many_data_sets():
    sets = [{"seen": Y}, {"seen": Y[:3] + 1, "row": list("xyz")}]
    for data, result in zip(
        sets, pm.sample_many(shifted(), sets, random_seed=1, progressbar=False), strict=True
    ):
        mean = shifted_mean(data["seen"])
        assert_means(result.posterior["z"], [mean(lambda b, y=y: chance(y, b)) for y in data["seen"]])


@both_ways
def test_warm_up_draws_and_a_callback_have_the_labels(marginalize):
    seen = []
    result = fit(
        shifted(),
        20,
        1,
        tune=200,
        marginalize=marginalize,
        discard_tuned_samples=False,
        callback=lambda trace, draw: seen.append(draw.point["z"]),
    )
    both = xr.concat([result.warmup_posterior["z"], result.posterior["z"]], "draw")
    np.testing.assert_array_equal(seen, both[0])
    assert 0 < result.warmup_posterior["z"].mean() < 1


def test_chains_that_differ_by_a_permutation_are_told_to_order():
    y = np.random.default_rng(0).normal(np.repeat([-4, 0, 4], 20), 0.5)
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=60)
        pm.Normal("y", pm.Normal("mu", 0, 5, shape=3)[z], 0.5, observed=y)
    starts = [{"mu": [-4, 0, 4]}, {"mu": [4, -4, 0]}]
    with pytest.warns(pm.ConvergenceWarning) as caught:
        fit(model, 400, initvals=starts, compute_convergence_checks=True)
    assert any("permutation" in (text := str(x.message)) and "by 'mu'" in text for x in caught)


def test_modes_that_are_no_permutation_are_not_called_one():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=2) ** 2, 0.1, observed=[4, 9])
    with pytest.warns(pm.ConvergenceWarning) as caught:
        fit(model, 400, initvals=[{"mu": [2, 3]}, {"mu": [-2, -3]}], compute_convergence_checks=True)
    assert not any("permutation" in str(x.message) for x in caught)


def test_similar_elements_that_nearly_agree_are_not_called_a_permutation():
    draws = np.random.default_rng(0).normal(size=(4, 500, 6)) + 0.4 * np.eye(4)[:, :1, None]
    assert switched_variable({"x": draws}) is None
    assert switched_variable({"a": draws[..., 0], "b": draws[..., 1], "c": draws[..., 2]}) is None


def test_labels_that_never_move_are_warned_of():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5)
        pm.Normal("x", 100 * z)
    with pytest.warns(pm.ConvergenceWarning) as caught:
        fit(model, marginalize=False, reparameterize=False, compute_convergence_checks=True)
    assert any("No chain ever changed 'z'" in str(x.message) for x in caught)


@both_ways
def test_a_possible_state_that_indexes_out_of_range_is_an_error(marginalize):
    with pm.Model() as model, pytest.raises(IndexError):
        pm.Normal("y", pm.Normal("mu", shape=2)[pm.Categorical("z", [0.3, 0.3, 0.4], shape=4)], observed=Y)
        fit(model, marginalize=marginalize)


@both_ways
def test_a_start_that_the_data_rule_out_is_left(marginalize):
    seen = np.array([[9, 14], [0, 1]])
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 3, shape=2)[:, None], pm.Beta("p", 2, 2), observed=seen)
    p, n = np.arange(0.001, 1, 0.002)[:, None, None], np.arange(80)[:, None]
    terms = stats.poisson.pmf(n, 3) * stats.binom.pmf(seen, n[..., None], p[..., None]).prod(axis=-1)
    weights = stats.beta.pdf(p[:, 0, 0], 2, 2) * terms.sum(axis=1).prod(axis=1)
    means = weights @ ((n * terms).sum(axis=1) / terms.sum(axis=1)) / weights.sum()
    assert_means(fit(model, 2000, marginalize=marginalize).posterior["n"], means)


def test_data_that_no_state_explains_are_named():
    with pm.Model() as model, pytest.raises(pm.SamplingError, match="'y'"):
        pm.Binomial("y", pm.DiscreteUniform("n", 0, 5), pm.Beta("p", 2, 2), observed=[3, 9])
        fit(model)


def test_chains_of_unequal_lengths_against_the_forward_algorithm():
    rng, lengths = np.random.default_rng(0), [40, 25, 25, 12]
    ys, moves = [rng.normal(size=n) for n in lengths], np.array([[0.9, 0.1], [0.3, 0.7]])
    with pm.Model() as model:
        mu = pm.Flat("mu", shape=2)
        for k, y in enumerate(ys):
            z = pm.DiscreteMarkovChain(f"z{k}", P=moves, init_dist=pm.Bernoulli.dist(0.2), shape=len(y))
            pm.Normal(f"y{k}", mu[z], observed=y)

    def forward(mu):
        total = 0.0
        for y in ys:
            ahead = np.array([0.8, 0.2])
            for likelihood in np.exp(norm(y[:, None], mu)):
                total += np.log(ahead @ likelihood)
                ahead = (ahead * likelihood / (ahead @ likelihood)) @ moves
        return total

    logp, gradient = model.value_and_grad()(at := np.array([-0.5, 0.7]))
    assert logp == pytest.approx(forward(at), rel=1e-12)
    np.testing.assert_allclose(
        gradient, [(forward(at + h) - forward(at - h)) / 2e-6 for h in 1e-6 * np.eye(2)], 1e-6
    )


def test_the_curvature_of_an_unbounded_sum_is_taken_by_differences():
    """A thinned Poisson count is Poisson."""
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", pt.exp(pm.Flat("a")), shape=3), 0.5, observed=[4, 9, 7])
    found = pm.find_MAP(model=model, return_inferencedata=True, compute_hessian=True, progressbar=False)
    assert found.posterior["a"].item() == pytest.approx(np.log(40 / 3), abs=1e-5)
    assert found.fit["covariance_matrix"].item() == pytest.approx(1 / 20, rel=1e-4)


def test_a_count_too_wide_to_sum_is_named():
    with pm.Model(), pytest.raises(pm.SamplingError, match=r"sum over 'n' .* marginalize=False"):
        pm.Normal("y", pm.NegativeBinomial("n", mu=100, alpha=1e-5) + pm.Normal("a"), 1e6, observed=5e7)
        pm.sample(10, chains=1, progressbar=False)
