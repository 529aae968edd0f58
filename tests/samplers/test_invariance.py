"""One transition, at a step large enough to matter, leaves exact draws exact."""

import numpy as np
import pytest
from scipy import stats

from ppl_logp.samplers import HMC, NUTS, Settings
from ppl_logp.samplers.bends import Bends
from ppl_logp.samplers.groups import alternatives_in
from ppl_logp.samplers.layout import BEND

from . import targets
from .checks import LARGEST_Z
from .engines import METRIC_KINDS, arbitrary_metric, engine_with_step, one_transition_from_each

DRAWS = 30_000
STEPS = pytest.mark.parametrize(
    "step", [NUTS(), NUTS(max_treedepth=2), HMC()], ids=["nuts", "shallow", "hmc"]
)


def assert_invariant(before: np.ndarray, after: np.ndarray) -> None:
    """Both hold standard normal scores. Differences are paired, which makes the test far sharper."""
    assert (before != after).any(axis=1).mean() > 0.4
    for feature in (lambda z: z, np.square, lambda z: np.square(z).sum(axis=1), lambda z: z[:, 0] * z[:, -1]):
        change = feature(after) - feature(before)
        assert np.abs(change.mean(axis=0) / stats.sem(change)).max() < LARGEST_Z


@STEPS
@pytest.mark.parametrize(("kind", "frequency"), [("diag", 0.0), *((kind, 1.3) for kind in METRIC_KINDS)])
def test_skewed_target(step, kind, frequency):
    rng, shapes = np.random.default_rng(1), np.array([0.6, 1.0, 3.0])
    engine = engine_with_step(targets.log_gamma(shapes), Settings(step=step), 0.7)
    engine.set_metric(arbitrary_metric(kind, 3, frequency, rng)[0])
    starts = np.log(rng.gamma(shapes, size=(DRAWS, 3)))
    ends, report = one_transition_from_each(engine, starts)
    assert report["acceptance_rate"].mean() < 0.92
    assert_invariant(*(stats.norm.ppf(stats.loggamma(shapes).cdf(x)) for x in (starts, ends)))


def assert_funnel_invariant(engine, effects=stats.norm):
    scores = np.random.default_rng(2).normal(size=(DRAWS, 5))
    starts = scores.copy()
    starts[:, 2:] = scores[:, :1] + np.exp(scores[:, 1:2]) * effects.ppf(stats.norm.cdf(scores[:, 2:]))
    ends, report = one_transition_from_each(engine, starts)
    ends[:, 2:] = stats.norm.ppf(effects.cdf((ends[:, 2:] - ends[:, :1]) / np.exp(ends[:, 1:2])))
    assert_invariant(scores, ends)
    return report


@STEPS
@pytest.mark.parametrize(("family", "effects"), [("Normal", stats.norm), ("Logistic", stats.logistic)])
def test_funnel_under_a_poor_map_and_arbitrary_bends(step, family, effects):
    target, groups = targets.funnel(3, family)
    engine, [source] = engine_with_step(target, Settings(step=step), 0.55), alternatives_in(groups)
    engine.set_coordinates(source.coordinates(source.learn(np.random.default_rng(0).normal(1, 2, (3, 5)))))
    engine.set_bends(Bends(np.array([(0, 0.3, 0.6, 1.0), (3, -1.0, -0.4, 2.0)], BEND)))
    assert_funnel_invariant(engine, effects)


@pytest.mark.parametrize("step", [NUTS(), NUTS(max_treedepth=2)], ids=["nuts", "shallow"])
def test_refined_steps_in_a_funnel(step):
    engine = engine_with_step(targets.funnel(3)[0], Settings(step=step), 0.6)
    engine.native.refines = True
    report = assert_funnel_invariant(engine)
    assert (report["n_steps"] >= 2 ** (report["tree_depth"] + 1)).mean() > 0.1
    assert report["diverging"].mean() < 0.002


@pytest.mark.parametrize(("kind", "steps"), [("diag", 1), *((kind, 2) for kind in METRIC_KINDS)])
def test_direct_paths_on_a_skewed_target(kind, steps):
    rng, shapes = np.random.default_rng(1), np.array([0.6, 1.0, 3.0])
    engine = engine_with_step(targets.log_gamma(shapes), Settings(), 0.4 * steps)
    engine.set_metric(arbitrary_metric(kind, 3, 1.3, rng)[0])
    engine.native.direct_steps, engine.native.tree_every = steps, 8
    starts = np.log(rng.gamma(shapes, size=(DRAWS, 3)))
    ends, report = one_transition_from_each(engine, starts)
    assert (report["index_in_trajectory"] == 2 * steps).sum() > 300  # The second chance is tested too.
    assert_invariant(*(stats.norm.ppf(stats.loggamma(shapes).cdf(x)) for x in (starts, ends)))


def test_the_velocity_that_a_direct_path_carries_on_is_an_independent_standard_normal():
    rng, shapes = np.random.default_rng(1), np.array([0.6, 1.0, 3.0])
    engine = engine_with_step(targets.log_gamma(shapes), Settings(), 1.1)
    engine.native.direct_steps, engine.native.tree_every, engine.native.counts.transitions = 2, 2**40, 1
    starts, (ends, report) = np.log(rng.gamma(shapes, size=(DRAWS, 3))), targets.buffers(3, 3)
    after, refused = np.empty((DRAWS, 6)), 0
    for row, start in zip(after, starts, strict=True):
        engine.move_to(start)
        engine.transitions(ends, report, 0)
        row[:3], row[3:], refused = (
            ends[-1],
            engine.carried,
            refused + (report["index_in_trajectory"][-1] == 0),
        )
    assert engine.native.persistence > 0 and refused > DRAWS / 10
    before, after[:, :3] = (stats.norm.ppf(stats.loggamma(shapes).cdf(x)) for x in (starts, after[:, :3]))
    assert_invariant(before, after[:, :3])
    errors = np.hstack([after, (after[:, :, None] * after[:, None] - np.eye(6)).reshape(DRAWS, -1)])
    assert np.abs(errors.mean(axis=0) / stats.sem(errors)).max() < LARGEST_Z


def test_refined_direct_paths_in_a_funnel():
    engine = engine_with_step(targets.funnel(3)[0], Settings(), 0.6)
    engine.native.refines, engine.native.direct_steps, engine.native.tree_every = True, 3, 8
    report = assert_funnel_invariant(engine)
    assert ((report["index_in_trajectory"] == 3) & (report["n_steps"] > 8)).mean() > 0.02


def test_momenta_are_standard_normal_into_the_tails():
    # With no force, one step moves by the step size times the momentum.
    flat = targets.independent_normal(np.zeros(1001), np.inf)
    engine = engine_with_step(flat, Settings(step=HMC(max_steps=1)), 1.0)
    ends, report = one_transition_from_each(engine, np.zeros((2000, 1001)))
    momenta = (ends / report["step_size"][:, None]).ravel()
    edges = np.array([-np.inf, -4.2, -3.9, *np.linspace(-3.6, 3.6, 145), 3.9, 4.2, np.inf])
    expected = len(momenta) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(momenta, edges)[0], expected).pvalue > 1e-5
    assert abs(np.mean(momenta[1:] * momenta[:-1])) * len(momenta) ** 0.5 < LARGEST_Z


def test_uniform_numbers_are_numpys_stream():
    engine = engine_with_step(targets.independent_normal([0.0], 1.0), Settings(), 1.0, seed=5)
    _, report = one_transition_from_each(engine, np.zeros((1, 1)))
    first = np.random.Generator(np.random.SFC64(5)).random()
    assert report["step_size"][0] == pytest.approx(0.9 + 0.2 * first, rel=1e-14)
