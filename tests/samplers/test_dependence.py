"""Correlated effects and series: how they are found, the map's fit to them, and their posteriors."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy.integrate import cumulative_trapezoid

import ppl_logp as ppl
from ppl_logp.blas import single_threaded_blas
from ppl_logp.hierarchy import find_groups
from ppl_logp.inference.mcmc.job import Job, Options
from ppl_logp.inference.starts import find_starts
from ppl_logp.samplers import Chain, Correlation, Noise, Series, Settings
from ppl_logp.samplers.centring import Centring, fit_centring
from ppl_logp.samplers.engine import Engine

from . import targets
from .checks import assert_marginals
from .test_hierarchy import at_random_point, describe

ROWS = np.array([2, 0, 0, 1, 3, 2])
START = ppl.Normal.dist()


def packed_factor():
    return ppl.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=ppl.Exponential.dist(1))[0]


def standard(*shape):
    return ppl.Normal("u", shape=shape)


def scaled_afterwards(spell):
    factor, sd = ppl.LKJCorr("factor", n=3, eta=2), ppl.HalfNormal("sd", shape=3)
    return spell(factor, sd), sd[:, None] * factor


def by_slices(factor, sd):
    effects = standard(4, 3) @ factor.T
    return effects[ROWS, 0] * sd[0] + sd[1] * effects[:, 1][ROWS] + effects[ROWS][:, 2] * sd[2]


def from_covariance():
    rho, sd = ppl.Uniform("rho", -0.4, 1), ppl.HalfNormal("sd", shape=3)
    covariance = pt.outer(sd, sd) * (rho + (1 - rho) * np.eye(3))
    return ppl.MvStudentT("u", 5, mu=0, scale=covariance, shape=(4, 3)), pt.linalg.cholesky(covariance)


# The effects with their factor, whether they are centred, and whether the vectors are interleaved.
CORRELATED = {
    "on the left": (lambda: ((f := packed_factor()) @ standard(3, 4), f), False, False),
    "on the right": (lambda: (standard(4, 3) @ (f := packed_factor()).T, f), False, True),
    "transposed": (lambda: (pt.dot(f := packed_factor(), standard(4, 3).T).T, f), False, True),
    "gathered first": (lambda: (standard(4, 3)[ROWS] @ (f := packed_factor()).T, f), False, True),
    "einsum": (lambda: (pt.einsum("kl,jl->jk", f := packed_factor(), standard(4, 3)), f), False, True),
    "scaled": (lambda: scaled_afterwards(lambda f, sd: sd[:, None] * (f @ standard(3, 4))), False, False),
    "scaled by slices": (lambda: scaled_afterwards(by_slices), False, True),
    "centred": (lambda: (ppl.MvNormal("u", 0, chol=(f := packed_factor()), shape=(4, 3)), f), True, True),
    "from a covariance": (from_covariance, True, True),
}


@pytest.mark.parametrize("spelling", CORRELATED)
def test_the_factor_of_correlated_effects(spelling):
    declare, centred, interleaved = CORRELATED[spelling]
    with ppl.Model() as model:
        effects, factor = declare()
        ppl.Potential("fit", -pt.sum((effects - 1) ** 2))
    [group] = find_groups(model)
    x, [expected] = at_random_point(model, [factor])
    assert (group.name, group.centred, group.dependence.interleaved) == ("u", centred, interleaved)
    np.testing.assert_allclose(group.formula(x), expected.ravel(), atol=1e-12)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: standard(4, 3) @ packed_factor(),
        lambda: standard(4, 3) @ pt.exp(ppl.Normal("weights", shape=(3, 3))),
        lambda: ppl.MvNormal("u", 0, chol=packed_factor()),
        lambda: ppl.MvNormal("u", 0, np.eye(3), shape=(4, 3)),
        lambda: pt.cumsum(standard(50, 2), axis=0),
        lambda: ppl.AR("u", [0.5, 0.2], 1, init_dist=START, shape=50),
    ],
    ids=["upper triangle", "full matrix", "one vector", "fixed", "time first", "two lags"],
)
def test_what_has_no_dependence(declare):
    with ppl.Model() as model:
        ppl.Potential("fit", -pt.sum(declare() ** 2))
    assert not any(group.dependence for group in find_groups(model))


# Given a scale, a constant and a persistence: the levels, how many series, and which of the two they use.
SERIES = {
    "walk": (lambda s, c, p: ppl.GaussianRandomWalk("u", 0, s, init_dist=START, shape=200), 1, ""),
    "drift": (lambda s, c, p: ppl.GaussianRandomWalk("u", c, s, init_dist=START, shape=200), 1, "c"),
    "panel": (lambda s, c, p: ppl.GaussianRandomWalk("u", c, s, init_dist=START, shape=(3, 9)), 3, "c"),
    "AR": (lambda s, c, p: ppl.AR("u", p, s, init_dist=START, shape=9), 1, "p"),
    "AR with a constant": (
        lambda s, c, p: ppl.AR("u", pt.stack([c, p]), s, constant=True, init_dist=START, shape=9),
        1,
        "cp",
    ),
    "sum of steps": (lambda s, c, p: pt.cumsum(c + s * standard(40)), 1, ""),
    "scaled sum": (lambda s, c, p: s * standard(2, 40).cumsum(axis=-1), 2, ""),
}


@pytest.mark.parametrize("spelling", SERIES)
def test_the_recursion_of_a_series(spelling):
    declare, count, used = SERIES[spelling]
    with ppl.Model() as model:
        parts = ppl.HalfNormal("s"), pt.sin(ppl.Normal("c")), ppl.Uniform("p", -1, 1)
        ppl.Potential("fit", -pt.sum(declare(*parts) ** 2))
    groups, (x, (scale, constant, persistence)) = find_groups(model), at_random_point(model, parts)
    assert len(groups) == count and groups[-1].start + groups[-1].size == len(x)
    for group in groups:
        assert isinstance(group.dependence, Series) and group.centred == ("sum" not in spelling)
        expected = constant if "c" in used else 0, persistence if "p" in used else 1
        np.testing.assert_allclose(group.formula(x) if group.formula else (0, 1), expected)
        np.testing.assert_allclose(describe(group, x)[1][1:], scale)


# ---- Models that are normal given one number, `t`, which is uniform on (0, 1)

LENGTH, UNITS = 140, 35
TIMES = np.arange(LENGTH)
UNIT, PREDICTOR = TIMES % UNITS, np.cos(TIMES)
DESIGN = np.kron(np.eye(UNITS)[UNIT], [1, 1]) * np.tile(np.column_stack([TIMES**0, PREDICTOR]), UNITS)


def factor_at(t, stack=np.stack):
    return stack([stack([0.5 + t, 0 * t]), stack([1 - 2 * t, t**2 + 0.1])])


def correlated(centred):
    def declare(t):
        factor, shape = factor_at(t, pt.stack), (UNITS, 2)
        effects = ppl.MvNormal("u", 0, chol=factor, shape=shape) if centred else standard(*shape) @ factor.T
        return effects[UNIT, 0] + effects[UNIT, 1] * PREDICTOR

    return declare, lambda t: DESIGN @ np.kron(np.eye(UNITS), factor_at(t))


def series_loadings(scale, persistence, first):
    """The levels as a matrix times standard normals."""
    powers = np.tril(persistence ** np.abs(TIMES[:, None] - TIMES))
    return powers * np.where(TIMES == 0, first, scale)


NORMAL_GIVEN_T = {
    "centred vectors": correlated(True),
    "standard vectors": correlated(False),
    "walk": (
        lambda t: ppl.GaussianRandomWalk("u", 0, t, init_dist=START, shape=LENGTH),
        lambda t: series_loadings(t, 1.0, 1.0),
    ),
    "walk from a start that is no number": (
        lambda t: ppl.GaussianRandomWalk("u", 0, t, init_dist=ppl.Normal.dist(0, 1 + 0 * t), shape=LENGTH),
        lambda t: series_loadings(t, 1.0, 1.0),
    ),
    "sum of steps": (lambda t: pt.cumsum(t * standard(LENGTH)), lambda t: series_loadings(t, 1.0, t)),
    "AR": (
        lambda t: ppl.AR("u", t, 0.5, init_dist=START, shape=LENGTH),
        lambda t: series_loadings(0.5, t, 1.0),
    ),
}


def normal_model(name):
    declare, loadings = NORMAL_GIVEN_T[name]
    rng = np.random.default_rng(0)
    y = loadings(0.3) @ rng.normal(size=loadings(0.3).shape[1]) + rng.normal(size=LENGTH) + 2
    with ppl.Model() as model:
        levels = declare(ppl.Uniform("t", 0, 1))
        ppl.Normal("y", levels + ppl.Normal("intercept", 0, 3), 1, observed=y)
    return model, y


@pytest.mark.parametrize("name", NORMAL_GIVEN_T)
def test_the_posterior_is_right_and_cheap(name):
    model, y = normal_model(name)
    grid, loadings = np.linspace(1e-6, 1, 301), NORMAL_GIVEN_T[name][1]
    covariances = (loadings(t) @ loadings(t).T + 9 + np.eye(LENGTH) for t in grid)
    with single_threaded_blas():
        logp = np.array([-0.5 * (np.linalg.slogdet(c)[1] + y @ np.linalg.solve(c, y)) for c in covariances])
    mass = cumulative_trapezoid(np.exp(logp - logp.max()), initial=0)
    result = ppl.sample(2500, random_seed=1, model=model, quiet=True, compute_convergence_checks=False)
    assert_marginals(result.posterior["t"].values, lambda t: np.interp(t, grid, mass / mass[-1]))
    assert result.sample_stats["diverging"].mean() < 0.003 and result.sample_stats["n_steps"].mean() < 16


@pytest.mark.parametrize("name", NORMAL_GIVEN_T)
def test_the_fit_whitens_what_is_normal(name):
    model, _ = normal_model(name)
    f, rng = model.value_and_grad(), np.random.default_rng(1)
    target = ppl.samplers.Target(f.ndim, f.address, f.new_workspace, f.cost)
    engine = Engine(target, Settings(hierarchy=find_groups(model)))
    arrangement, x = engine.arrangement, rng.normal(size=(20, f.ndim))
    x[:, arrangement.order[arrangement.n_moved :]] = -0.4
    gradients = np.array([f(point)[1] for point in x])
    plain = engine.pull_back(Centring.non_centred(arrangement), x, gradients)
    with np.errstate(all="ignore"):
        fitted = fit_centring(arrangement, x, *plain, engine.slopes_at)
    positions, slopes = (a[:, : arrangement.n_moved] for a in engine.pull_back(fitted, x, gradients))
    np.testing.assert_allclose(slopes, -positions, atol=1e-4)


@pytest.mark.parametrize("name", ["centred vectors", "AR"])
def test_a_restored_chain_goes_on_alike(name):
    problem, seeds = normal_model(name)[0].to_problem(), [np.random.SeedSequence(0)]
    job = Job(problem, Options(1, 1, 1, Settings(), True, False), seeds, find_starts(problem, seeds))
    chain = job.chain(0)
    (first, stats), (second, _) = (targets.buffers(20, job.recorder.ndim) for _ in range(2))
    chain.advance(first, stats)
    restored = job.restore(chain.state())
    chain.advance(first, stats), restored.advance(second, stats)
    assert restored.adaptation.centring
    np.testing.assert_array_equal(first, second)


def test_a_dependence_that_would_leave_the_vector_is_refused():
    rng, group = np.random.default_rng(0), targets.group("g", 2, 4, True, location=None, scale=1)
    for wrong in (
        replace(group, dependence=Correlation(targets.formula(np.eye(3), [0, 1], rng), 3, True)),
        replace(group, dependence=Correlation(targets.formula(np.eye(3), [0, 1], rng), 2, True)),
        replace(group, dependence=Correlation(targets.formula(np.eye(2), [0, 6], rng), 2, True)),
        replace(group, dependence=Series(targets.formula([1.0], [0, 1], rng))),
        replace(group, noise=Noise(6, 1.0)),
    ):
        with pytest.raises(ValueError, match="noise of group 'g'"):
            Chain(targets.student_t(6, 5.0), Settings(hierarchy=(wrong,)), np.zeros(6), 0)


def test_a_table_of_effects_is_arranged_as_its_columns_would_be():
    with ppl.Model() as model:
        table = ppl.Normal("u", ppl.Normal("m", shape=2), ppl.HalfNormal("s", shape=2), shape=(40, 2))
        ppl.Potential("fit", -pt.sum(table**2))
    arrangement = ppl.samplers.arrangement.arrange(find_groups(model), 84, 100.0)
    assert arrangement.families == ((2, 40, 2),) and (len(arrangement.runs), len(arrangement.links)) == (3, 2)
