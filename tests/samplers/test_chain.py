"""Advancing in pieces, saving, stopping and refusing bad input."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest

import ppl_logp as ppl
from ppl_logp.samplers import HMC, NUTS, STATS, Chain, Settings, Target
from ppl_logp.samplers.warmup import Refuge

from . import targets
from .targets import buffers

DRAWS = 60
SCHOOLS = targets.schools(True)


def case(name: str):
    if name == "dense":
        return targets.normal([5.0, 0, -5], [[1, 0.99, 0], [0.99, 1, 0], [0, 0, 9]]), Settings()
    if name == "low_rank":
        return targets.log_gamma(np.linspace(1, 9, 11)), Settings(metric="low_rank", tune=150)
    target, hierarchy = targets.funnel(5, "Logistic") if name == "learned" else SCHOOLS
    return target, Settings(step=HMC() if name == "hmc" else NUTS(), hierarchy=hierarchy)


CASES = pytest.mark.parametrize("name", ["dense", "low_rank", "centring", "learned", "hmc"])


def new_chain(name: str, seed: int = 7) -> Chain:
    target, settings = case(name)
    return Chain(target, settings, np.linspace(-1, 1, target.ndim), seed)


def assert_same_as_one_piece(name, chain, positions, stats):
    whole, (expected, expected_stats) = new_chain(name), buffers(*positions.shape)
    whole.advance(expected, expected_stats)
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_array_equal(stats, expected_stats)
    assert chain.progress == whole.progress


@CASES
@pytest.mark.parametrize("piece", [1, 37])
def test_draws_survive_any_cuts_and_restores(name, piece):
    chain, (target, settings) = new_chain(name), case(name)
    (positions, stats), written = buffers(DRAWS, target.ndim), 0
    while written < DRAWS:
        written += chain.advance(positions[written:], stats[written:], max_gradients=piece)
        state = chain.state()
        assert all(array.dtype.kind in "biuf" and array.ndim for array in state.values())
        chain = Chain.restore(target, pickle.loads(pickle.dumps(settings)) if piece > 1 else settings, state)
    assert_same_as_one_piece(name, chain, positions, stats)


@pytest.mark.parametrize(("log_width", "is_moved"), [(0.0, True), (-300.0, False)])
def test_a_stranded_chain_starts_again_at_a_refuge_with_mass(log_width, is_moved):
    with ppl.Model() as model:
        x = ppl.Flat("x")
        ppl.Potential("wells", ppl.math.logaddexp(-0.5 * x**2, -200 - 0.5 * (x - 60) ** 2))
    density = model.value_and_grad()
    target = Target(1, density.address, density.new_workspace, density.cost)
    chain = Chain(target, Settings(), [60.0], 1, refuge=Refuge(np.zeros(1), 0.0, log_width))
    (positions, stats), written = buffers(DRAWS, 1), 0
    while written < DRAWS:
        written += chain.advance(positions[written:], stats[written:], max_gradients=20)
        chain = Chain.restore(target, Settings(), chain.state())
    assert np.abs(positions - (0 if is_moved else 60)).max() < 5


@CASES
def test_interruptions_leave_no_trace(name):
    chain = new_chain(name)
    (positions, stats), written, done = buffers(3000, case(name)[0].ndim), 0, threading.Event()

    def pester():
        while not done.wait(1e-4):
            chain.interrupt()

    thread = threading.Thread(target=pester)
    chain.interrupt()
    assert chain.advance(positions, stats) == 0 and chain.interrupted
    thread.start()
    try:
        while written < len(stats):
            chain.resume()
            written += chain.advance(positions[written:], stats[written:])
    finally:
        done.set()
        thread.join()
    assert_same_as_one_piece(name, chain, positions, stats)


def test_seeds_differ():
    first, second = (buffers(5, 3) for _ in range(2))
    new_chain("dense", 1).advance(*first), new_chain("dense", 2).advance(*second)
    assert not np.isin(first[0], second[0]).any()


@CASES
@pytest.mark.parametrize("tune", [0, 1, 2, 5, 11, 24, 25, 47, 100, 333, 1000])
def test_a_number_of_warmup_draws_is_obeyed(name, tune):
    target, settings = case(name)
    chain = Chain(target, replace(settings, tune=tune), np.zeros(target.ndim), 0)
    assert chain.progress.expected_warmup_draws == tune
    assert chain.advance(*buffers(3, target.ndim)) == 3
    assert (chain.progress.warmup_draws, chain.progress.draws, chain.progress.tuning) == (tune, 3, False)


def test_every_gradient_is_counted():
    target, log = targets.logged_log_gamma(np.linspace(1, 3, 4), room=50_000)
    chain, (positions, stats) = Chain(target, Settings(), np.zeros(4), 0), buffers(50, 4)
    chain.advance(positions, stats, max_gradients=40_000)
    assert chain.progress.gradients == log[0] == chain.progress.warmup_gradients + stats["n_steps"].sum()


def test_stats_describe_the_draws():
    shapes = np.array([1.0, 2.0])
    run = targets.sample(targets.log_gamma(shapes), Settings(step=NUTS(max_treedepth=2), target_accept=0.99))
    x, stats = run.positions, run.stats
    np.testing.assert_allclose(stats["lp"], (shapes * x - np.exp(x)).sum(axis=-1), atol=1e-12)
    assert (stats["energy"] >= -stats["lp"]).all() and stats["n_steps"].max() == 3
    assert (
        stats["reached_max_treedepth"].any()
        and (stats["tree_depth"][stats["reached_max_treedepth"]] == 2).all()
    )


def test_the_running_count_of_divergences_and_the_tuned_step():
    stats = targets.sample(targets.half_normal(-np.inf), start=1.5).stats
    assert stats["diverging"].any()
    np.testing.assert_array_equal(stats["divergences"], stats["diverging"].cumsum(axis=-1))
    assert not np.ptp(stats["step_size_bar"], axis=-1).any()
    np.testing.assert_allclose((stats["step_size"] / stats["step_size_bar"]).mean(), 1, atol=0.02)


class FailingWorkspace(targets.Parameters):
    def raise_if_failed(self) -> None:
        raise ZeroDivisionError("inside the density")


def test_an_exception_behind_a_nan_is_raised():
    target = targets.half_normal(np.nan)
    failing = replace(target, new_workspace=lambda: FailingWorkspace(target.new_workspace().values))
    chain = Chain(failing, Settings(), [1.0], 0)
    with pytest.raises(ZeroDivisionError, match="inside the density"):
        chain.advance(*buffers(100, 1))


@pytest.mark.parametrize("metric", ["auto", "dense", "low_rank"])
@pytest.mark.parametrize("sd", [[np.inf], [np.inf, 1.0, np.inf], [1e-150, 1e150]], ids=str)
def test_improper_and_extreme_targets_end_with_finite_draws(sd, metric):
    target = targets.independent_normal(0.0, sd)
    settings = Settings(step=NUTS(max_treedepth=4), metric=metric)
    chain, (positions, stats) = Chain(target, settings, np.zeros(len(sd)), 0), buffers(20, len(sd))
    assert chain.advance(positions, stats) == 20 and np.isfinite(positions).all()


@pytest.mark.parametrize("start", [[-1.0], [np.nan], [np.inf], [1.0, 1.0], 1.0])
def test_bad_starts_are_refused(start):
    with pytest.raises(ValueError, match="start"):
        Chain(targets.half_normal(-np.inf), Settings(), start, 0)


def test_a_huge_dense_metric_is_refused():
    with pytest.raises(ValueError, match="low_rank"):
        Chain(targets.student_t(5000, 4.0), Settings(metric="dense"), np.zeros(5000), 0)


@pytest.mark.parametrize(
    "positions",
    [
        np.zeros((4, 3)),
        np.zeros((5, 2)),
        np.zeros((5, 3), np.float32),
        np.zeros((3, 5)).T,
        np.broadcast_to(0.0, (5, 3)),
    ],
)
def test_bad_buffers_are_refused(positions):
    with pytest.raises(ValueError, match="positions must be"):
        new_chain("dense").advance(positions, np.zeros(5, STATS))
    with pytest.raises(ValueError, match="stats must be"):
        new_chain("dense").advance(np.zeros((5, 3)), np.zeros(10, STATS)[::2])


def test_damaged_states_are_refused_or_warm_up_again():
    chain, (target, settings) = new_chain("learned"), case("learned")
    while not chain.adaptation.centring:
        chain.advance(*buffers(1, target.ndim), max_gradients=100)
    chain.advance(*buffers(1, target.ndim), max_gradients=20)
    state = chain.state()
    for name, array in state.items():
        with pytest.raises(ValueError, match="cannot restore"):
            Chain.restore(target, settings, {k: v for k, v in state.items() if k != name})
        damaged = state | {name: np.zeros(array.size + 500)}
        if name in ("point", "density", "map_numbers"):
            assert Chain.restore(target, settings, damaged).progress.warmup_draws == 0
        else:
            with pytest.raises(ValueError, match="cannot restore"):
                Chain.restore(target, settings, damaged)
    with pytest.raises(ValueError, match="shape"):
        Chain.restore(targets.student_t(4, 3.0), Settings(), state)


def test_a_chain_whose_map_is_gone_warms_up_again_and_keeps_its_count():
    chain, (target, _) = new_chain("centring"), case("centring")
    chain.advance(*buffers(DRAWS, target.ndim))
    restored = Chain.restore(target, Settings(), chain.state())
    assert restored.progress.tuning and restored.progress.draws == DRAWS
    np.testing.assert_array_equal(restored.position, chain.position)
    restored = Chain.restore(target, Settings(), restored.state())
    assert restored.advance(*buffers(5, target.ndim)) == 5 and restored.progress.draws == DRAWS + 5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NUTS(max_treedepth=0), "max_treedepth"),
        (lambda: NUTS(max_treedepth=2.5), "max_treedepth"),
        (lambda: HMC(path_length=np.inf), "path_length"),
        (lambda: HMC(max_steps=True), "max_steps"),
        (lambda: Settings(target_accept=1.0), "target_accept"),
        (lambda: Settings(step=NUTS(target_accept=0.9), target_accept=0.95), "twice"),
        (lambda: Settings(tune=-1), "tune"),
        (lambda: Settings(metric="full"), "metric"),
        (lambda: Settings(step="nuts"), "step"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
