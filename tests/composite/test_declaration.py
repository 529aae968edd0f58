"""Composite families in a model: point keys, shapes, return values, refusals, fits and predictions."""

import pickle

import arviz as az
import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl
from tests.composite.helpers import draw, value_of

pytestmark = pytest.mark.filterwarnings("error")

COORDS = {"row": list("abcde"), "axis": list("xyz"), "lag": [1, 2]}
START = ppl.Normal.dist(0, 1)
SCALES = ppl.Exponential.dist(1)
PATH = np.eye(3, k=1) + np.eye(3, k=-1)


def laplace_logp(x, mu):
    return -abs(x - mu) - np.log(2)


def laplace_random(mu, rng, size):
    return rng.laplace(mu, size=size)


def weights():
    return ppl.Dirichlet("w", np.ones(3), dims="axis")


FREE = [
    (lambda: ppl.MvNormal("x", 0, np.eye(3), dims=("row", "axis")), "x", (5, 3)),
    (lambda: ppl.MvStudentT("x", 3, Sigma=np.eye(3), size=2), "x", (2, 3)),
    (lambda: ppl.MatrixNormal("x", 0, np.eye(5), colchol=np.eye(3), dims=("row", "axis")), "x", (5, 3)),
    (lambda: ppl.Dirichlet("x", np.ones(3), dims=("row", "axis")), "x_simplex__", (5, 2)),
    (lambda: ppl.ZeroSumNormal("x", dims=("row", "axis")), "x_zerosum__", (5, 2)),
    (lambda: ppl.ZeroSumNormal("x", n_zerosum_axes=2, dims=("row", "axis")), "x_zerosum__", (4, 2)),
    (lambda: ppl.LKJCorr("x", 3, 2), "x_cholesky_corr__", (3,)),
    (lambda: ppl.LKJCholeskyCov("x", 2, 3, ppl.Uniform.dist(2, 5)), "x_cholesky-cov-packed__", (6,)),
    (lambda: ppl.ICAR("x", PATH, dims="axis"), "x", (3,)),
    (lambda: ppl.GaussianRandomWalk("x", init_dist=SCALES, dims=("axis", "row")), "x", (3, 5)),
    (lambda: ppl.RandomWalk("x", START, ppl.StudentT.dist(3), steps=4), "x", (5,)),
    (lambda: ppl.AR("x", ppl.Normal("rho", 0, 0.3, dims="lag"), init_dist=START, dims="row"), "x", (5,)),
    (lambda: ppl.GARCH11("x", 1, 0.2, [0.1, 0.2, 0.3], 1, dims=("axis", "row")), "x", (3, 5)),
    (lambda: ppl.NormalMixture("x", weights(), ppl.Normal("mu", dims="axis"), dims="row"), "x", (5,)),
    (lambda: ppl.Mixture("x", weights(), [SCALES, SCALES, ppl.Gamma.dist(2, 1)]), "x_log__", ()),
    (lambda: ppl.Mixture("x", weights(), ppl.Uniform.dist([0, 1, 2], 4), shape=2), "x_interval__", (2,)),
    (lambda: ppl.Mixture("x", [0.5, 0.5], [START, SCALES]), "x", ()),
    (lambda: ppl.Mixture("x", [0.5, 0.5], ppl.Dirichlet.dist(np.ones((2, 3)))), "x_simplex__", (2,)),
    (
        lambda: ppl.Mixture("x", [0.5, 0.5], [ppl.ZeroSumNormal.dist(s) for s in (1, 2)], shape=3),
        "x_zerosum__",
        (2,),
    ),
    (lambda: ppl.Truncated("x", SCALES, upper=ppl.HalfNormal("top"), dims="row"), "x_interval__", (5,)),
    (lambda: ppl.Truncated("x", START, lower=50), "x_interval__", ()),
    (lambda: ppl.Censored("x", START, 0, 1), "x", ()),
    (lambda: ppl.CustomDist("x", 1, logp=laplace_logp, random=laplace_random, dims="row"), "x", (5,)),
]


@pytest.mark.parametrize(("declare", "key", "shape"), FREE)
def test_a_free_variable(declare, key, shape):
    with ppl.Model(coords=COORDS) as model:
        declare()
    point = model.initial_point()
    assert point[key].shape == shape
    position = np.concatenate([x.ravel() for x in point.values()]) + 0.01
    copy = pickle.loads(pickle.dumps(model))
    got, want = model.value_and_grad()(position), copy.value_and_grad(backend="pytensor")(position)
    assert np.isfinite(got[0]) and got[0] == pytest.approx(want[0], rel=1e-11)
    np.testing.assert_allclose(got[1], want[1], 1e-9, 1e-10, equal_nan=False)
    assert f"~ {model['x'].tag.distribution.name}(" in str(model)
    draws = ppl.draw(model["x"], 4, random_seed=1)
    assert len(draws) == 4 and draws.ndim == model["x"].ndim + 1 and np.isfinite(draws).all()


def test_lkj_cholesky_cov_returns_its_factor_correlations_and_deviations():
    with ppl.Model() as model:
        parts = ppl.LKJCholeskyCov("L", eta=2, n=3, sd_dist=ppl.Exponential.dist(1, shape=3))
        packed = ppl.LKJCholeskyCov("M", eta=2, n=3, sd_dist=SCALES, compute_corr=False)
        ppl.LKJCholeskyCov("N", eta=2, n=3, sd_dist=SCALES, store_in_trace=False)
    assert [x.name for x in model.deterministics] == ["L_corr", "L_stds"] and packed.type.shape == (6,)
    chol, corr, stds = ppl.draw(list(parts), random_seed=1)
    np.testing.assert_allclose(chol @ chol.T, corr * np.outer(stds, stds))
    assert np.all(np.diag(corr) == 1) and np.all(np.triu(chol, 1) == 0)


REFUSED = [
    (lambda: ppl.MvNormal("x", 0), "cov, or tau, or chol"),
    (lambda: ppl.MvNormal("x", 0, np.eye(2), chol=np.eye(2)), "cov and chol"),
    (lambda: ppl.MvNormal("x", 0, [[1, 2], [2, 1]]), "cov must be symmetric and positive definite"),
    (lambda: ppl.MvNormal("x", 0, [[1, 0], [0.5, 1]]), "cov must be symmetric"),
    (lambda: ppl.MvNormal("x", 0, chol=[[1, 0.5], [0, 1]]), "chol must be a .*Cholesky factor"),
    (lambda: ppl.MvNormal("x", 0, np.ones((2, 3))), "cov .* must be square"),
    (lambda: ppl.MvNormal("x", 0, [1, 1]), "cov .* at least 2"),
    (lambda: ppl.MvNormal("x", np.zeros(3), np.eye(2)), r"mu .* ends in \(2,\)"),
    (lambda: ppl.MvNormal("x", 0, np.eye(2), observed=np.zeros((4, 3))), "shape"),
    (lambda: ppl.MvNormal("x", 0, np.eye(2), observed=np.zeros((4, 1))), "shape"),
    (lambda: ppl.MvNormal("x", 0, np.eye(2), dims="axis"), "shape"),
    (lambda: ppl.MvStudentT("x", 3, Sigma=np.eye(2), scale=np.eye(2)), "only one"),
    (lambda: ppl.MatrixNormal("x", np.zeros((3, 2)), np.eye(2), colcov=np.eye(3)), "mu"),
    (lambda: ppl.Dirichlet("x", [1, 0]), "a must be positive"),
    (lambda: ppl.Multinomial("x", 3, [1.5, -0.5]), "p must be"),
    (lambda: ppl.LKJCorr("x", 2.5, 1), "n .* whole number"),
    (lambda: ppl.LKJCholeskyCov("x", 0, 3, SCALES), "eta must be positive"),
    (lambda: ppl.LKJCholeskyCov("x", 1, 3, 1.0), r"sd_dist .* \.dist\(\)"),
    (lambda: ppl.LKJCholeskyCov("x", 1, 3, ppl.Exponential.dist([1, 1])), "sd_dist"),
    (lambda: ppl.ZeroSumNormal("x"), "shape="),
    (lambda: ppl.ZeroSumNormal("x", [1, 2], shape=2), "sigma"),
    (lambda: ppl.ZeroSumNormal("x", shape=0), "length"),
    (lambda: ppl.ICAR("x", np.eye(3, k=1)), "symmetric"),
    (lambda: ppl.ICAR("x", 2 * PATH), "0 and 1"),
    (lambda: ppl.GaussianRandomWalk("x", 0, -1, init_dist=START, steps=2), "sigma must be positive"),
    (lambda: ppl.GaussianRandomWalk("x", init_dist=START, steps=3, shape=3), r"must end in \(4,\)"),
    (lambda: ppl.AR("x", [0.1, 0.2, 0.3], init_dist=START, observed=[1.0, 2.0]), "length"),
    (lambda: ppl.AR("x", [0.1, 0.2], init_dist=START, ar_order=3, steps=2), "rho"),
    (lambda: ppl.GARCH11("x", 1, -0.1, 0.1, 1, steps=2), "alpha_1"),
    (lambda: ppl.Mixture("x", [0.5, 0.6], [START, START]), "w must be probabilities"),
    (lambda: ppl.Mixture("x", [0.5, 0.5], [START] * 3), "2 weights.* 3 components"),
    (lambda: ppl.Mixture("x", [0.5, 0.5], [START, ppl.Poisson.dist(1)]), "all discrete or all continuous"),
    (lambda: ppl.Mixture("x", [0.5, 0.5], [START, ppl.MvNormal.dist(0, np.eye(2))]), "one shape"),
    (lambda: ppl.NormalMixture("x", [0.5, 0.5], [0, 1], [1, -1]), "sigma must be positive"),
    (lambda: ppl.Truncated("x", SCALES, 2, 1), "lower < upper"),
    (lambda: ppl.Truncated("x", SCALES, upper=-1), "nothing between"),
    (lambda: ppl.Truncated("x", ppl.Dirichlet.dist([1, 1]), 0), "univariate"),
    (lambda: ppl.Truncated("x", ppl.Censored.dist(START, 0), 0), "point masses"),
    (lambda: ppl.Censored("x", ppl.Poisson.dist(1), upper=2.5), "upper"),
    (lambda: ppl.ZeroInflatedPoisson("x", 1.5, 1), "psi"),
    (lambda: ppl.HurdleGamma("x", 0.5, alpha=1), "alpha and beta"),
    (lambda: ppl.CustomDist("x", 1, 2, logp=laplace_logp), r"logp .* \(value, param0, param1\)"),
    (lambda: ppl.Censored("x", 1.0, 0), r"dist of .* \.dist\(\)"),
    (lambda: ppl.GaussianRandomWalk("x", 0, np.ones(5), init_dist=START, shape=5), "not over time"),
    (lambda: ppl.CustomDist("x", laplace_logp), "by keyword"),
    (lambda: ppl.CustomDist("x", 1, logp=laplace_logp, signature="(n"), "signature"),
]


@pytest.mark.parametrize(("declare", "reason"), REFUSED)
def test_a_refusal_names_the_variable_and_changes_nothing(declare, reason):
    with ppl.Model(coords=COORDS) as model, pytest.raises((TypeError, ValueError), match=reason) as error:
        declare()
    assert "'x'" in str(error.value) and not model.named_vars


OUTSIDE = [
    (lambda: ppl.Dirichlet("x", [1, 1], observed=[[0.5, 0.5], [0.5, 0.6]]), "sum to 1.* row 1"),
    (lambda: ppl.Multinomial("x", 3, [0.5, 0.5], observed=[[1, 2], [2, 2]]), "sum to n.* row 1"),
    (lambda: ppl.Mixture("x", [0.5, 0.5], [SCALES, SCALES], observed=[1, -1]), "row 1"),
    (lambda: ppl.Truncated("x", SCALES, 1, 2, observed=[1.5, 3]), "row 1"),
    (lambda: ppl.Censored("x", START, upper=1, observed=[1, 2]), "row 1"),
    (lambda: ppl.ZeroInflatedBinomial("x", 0.5, 3, 0.5, observed=[0, 4]), "row 1"),
    (lambda: ppl.Categorical("x", [0.5, 0.5], observed=[1, 2]), "from 0 to 1.* row 1"),
]


@pytest.mark.parametrize(("declare", "reason"), OUTSIDE)
def test_observations_outside_the_support_have_no_density(declare, reason):
    with ppl.Model() as model, pytest.warns(UserWarning, match=f"'x'.*{reason}"):
        declare()
    with pytest.raises(ValueError, match=f"'x'.*{reason}"):
        model.logp()


def test_a_missing_init_dist_warns_and_is_wide():
    with pytest.warns(UserWarning, match="init_dist") as seen:
        walk, process = ppl.GaussianRandomWalk.dist(steps=0), ppl.AR.dist(0.5, steps=0)
    assert {warning.filename for warning in seen} == {__file__}
    assert value_of([walk.logp([3.0]), process.logp([3.0])]) == pytest.approx(stats.norm.logpdf(3, 0, 100))


def test_constant_multinomial_weights_are_rescaled_with_a_warning():
    with pytest.warns(UserWarning, match="rescaled"):
        dist = ppl.Multinomial.dist(2, [1, 3])
    assert ppl.logp(dist, [1, 1]).eval() == pytest.approx(np.log(2 * 0.25 * 0.75))


def test_custom_logp_may_index_sum_and_take_parameters_of_any_shape():
    design, groups, y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 1, 0]), np.array([1, 0, 2, 1])
    table = np.log([0.2, 0.3, 0.5])
    with ppl.Model() as model:
        beta = ppl.Flat("beta", shape=2)
        ppl.CustomDist(
            "y",
            *(design, beta, groups),
            logp=lambda y, design, beta, groups: (design @ beta + beta[groups] + pt.constant(table)[y]).sum(),
            dtype="int64",
            observed=y,
        )
    value, gradient = model.value_and_grad()(np.array([1.0, 0.0]))
    assert value == pytest.approx(14 + table[y].sum()) and gradient.tolist() == [14, 18]


def test_multivariate_custom_dist_takes_its_shape_from_the_signature():
    dist = ppl.CustomDist.dist(
        np.arange(6.0).reshape(2, 3),
        logp=lambda x, mu: laplace_logp(x, mu).sum(axis=-1),
        random=lambda mu, rng, size: np.broadcast_to(mu, (*size, 3)),
        support_point=lambda rv, size, mu: mu + 1,
        signature="(n)->(n)",
        size=(4, 2),
    )
    assert dist.shape == (4, 2, 3) and draw(dist, 5)[4, 3].tolist() == [[0, 1, 2], [3, 4, 5]]
    np.testing.assert_allclose(value_of(dist.logp(dist.support_point())), np.full((4, 2), -3 - 3 * np.log(2)))


def test_custom_dist_starts_inside_its_transform():
    with ppl.Model() as model:
        ppl.CustomDist("x", logp=lambda x: pt.log(x) - x, transform=ppl.distributions.transforms.log, shape=2)
    assert model.initial_point()["x_log__"].tolist() == [0, 0]


def test_a_named_dimension_of_the_wrong_length_is_refused():
    with ppl.Model(coords=COORDS):
        mu = ppl.Normal("mu", dims="row")
        with pytest.raises(ValueError, match=r"mu of MvNormal 'x' must have a shape that ends in \(3,\)"):
            ppl.MvNormal("x", mu, np.eye(3))


@pytest.mark.parametrize("lost", [2.5, np.nan, np.inf, 1e300])
def test_a_discrete_custom_dist_refuses_draws_that_are_not_whole(lost):
    def declared(last):
        return ppl.CustomDist.dist(random=lambda rng, size: [-3.0, last], dtype="int64", shape=2)

    assert draw(declared(7.0), 1).tolist() == [[-3, 7]]
    with pytest.raises(ValueError, match="the variable holds integers"):
        draw(declared(lost), 1)


def test_custom_dist_says_which_function_it_lacks():
    dist = ppl.CustomDist.dist(1, logp=laplace_logp)
    with pytest.raises(NotImplementedError, match="random="):
        draw(dist, 1)
    with pytest.raises(NotImplementedError, match="logcdf="):
        ppl.logp(ppl.Truncated.dist(dist, 0), 1)


OBSERVED = {
    "mixture": (lambda m: ppl.NormalMixture.dist([0.5, 0.5], m[:, None] + [-0.1, 0.1], 0.01), ()),
    "vectors": (lambda m: ppl.MvNormal.dist(m[:, None], 0.01 * np.eye(2)), (2,)),
    "censored": (lambda m: ppl.Censored.dist(ppl.Normal.dist(m, 0.1), lower=0), ()),
    "truncated": (lambda m: ppl.Truncated.dist(ppl.Laplace.dist(m, 0.1), lower=0), ()),
    "hurdle": (lambda m: ppl.HurdleGamma.dist(1, mu=m, sigma=0.1), ()),
}


@pytest.mark.parametrize(("build", "event"), OBSERVED.values(), ids=OBSERVED)
def test_predictions_follow_new_data(build, event):
    with ppl.Model() as model:
        slope = ppl.Uniform("slope", 1.99, 2.01)
        model.register("y", build(slope * ppl.Data("x", [1.0, 2.0])), observed=np.full((2, *event), 3.0))
        ppl.set_data({"x": [3.0, 4.0, 5.0]})
    draws = ppl.draw(model["y"], 400, random_seed=1)
    assert draws.shape == (400, 3, *event)
    np.testing.assert_allclose(draws.reshape(400, 3, -1).mean(axis=(0, 2)), [6, 8, 10], atol=0.05)


def test_sampling_reproduces_known_posteriors():
    counts, y = np.array([3, 0, 9]), np.array([[1.0, 2.0], [0.0, 3.0]])
    cov = np.array([[1, 0.6], [0.6, 2]])
    with ppl.Model():
        ppl.Multinomial("counts", 12, ppl.Dirichlet("p", [1, 0.5, 2]), observed=counts)
        ppl.MvNormal("y", ppl.Flat("mu", shape=2), cov, observed=y)
        _, corr, _ = ppl.LKJCholeskyCov("L", eta=3, n=3, sd_dist=ppl.Gamma.dist(20, 10))
        ppl.Deterministic("r2", corr[2, :2] ** 2)
        ppl.Deterministic("z2", ppl.ZeroSumNormal("z", 2, shape=4) ** 2)
        ppl.Truncated("t", ppl.Exponential.dist(1), upper=1)
        fit = ppl.sample(1000, chains=2, cores=1, random_seed=1, target_accept=0.9, progressbar=False)
    want = {"p": np.array([4, 0.5, 11]) / 15.5, "mu": y.mean(axis=0), "L_stds": 2, "r2": 1 / 8, "z2": 3}
    want["t"] = stats.truncexpon(1).mean()
    errors = az.mcse(fit, var_names=list(want))
    for name, mean in want.items():
        assert np.all(
            abs(fit.posterior[name].mean(("chain", "draw")).values - mean) < 4.5 * errors[name].values
        ), name


@pytest.mark.parametrize("prefix", ["", "inner"])
@pytest.mark.parametrize("taken", ["x_corr", "x_stds"])
@pytest.mark.parametrize("take", [ppl.Normal, lambda name: ppl.Data(f"{name}!", [1.0], dims=name)])
def test_a_covariance_whose_records_have_no_name_leaves_no_trace(prefix, taken, take):
    with ppl.Model(prefix) as model:
        take(model.full_name(taken))
        before = model.named_vars
        with pytest.raises(ValueError, match=f"LKJCholeskyCov 'x' records '{taken}'"):
            ppl.LKJCholeskyCov("x", 2, 3, ppl.Exponential.dist(1))
    assert model.named_vars == before
