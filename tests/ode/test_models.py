"""Equations in models: fits, predictions, failures, Ctrl-C and errors."""

import math
import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy.integrate import trapezoid

import ppl_logp as ppl
from ppl_logp.ode import DifferentialEquation, Doses, Input, Jumps, solve
from ppl_logp.problem.fingerprint import fingerprint
from ppl_logp.samplers import STATS, Chain, Settings, Target
from tests.ode.judge import first_order, path, predator_prey

FIT = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
TIMES, SEEN = np.array([0.5, 1.0, 2.0, 4.0]), np.array([0.7, 0.45, 0.35, 0.2])


def second_order(y, t, p):
    return -p[0] * y**2


def decay_model(func=second_order, **options):
    with ppl.Model() as model:
        times, rate = ppl.Data("times", TIMES), ppl.LogNormal("rate")
        states = ppl.Deterministic("states", solve(func, [1.0], times, [rate], **options))
        ppl.Normal("y", states[:, 0], 0.1, observed=SEEN, shape=times.shape)
    return model


def test_a_fit_matches_quadrature_and_predicts_at_new_times():
    model, grid = decay_model(), np.linspace(-3, 3, 601)
    fit = ppl.sample(model=model, **FIT)
    density = np.exp(
        -(grid**2) / 2 - ((1 / (1 + np.exp(grid)[:, None] * TIMES) - SEEN) ** 2).sum(axis=1) / 0.02
    )
    rates = fit.posterior["rate"].values
    error = float(ppl.mcse(np.log(fit.posterior["rate"].to_dataset()))["rate"])
    assert abs(np.log(rates).mean() - trapezoid(grid * density) / trapezoid(density)) < 4 * error
    assert "failed_solves" not in fit.sample_stats.attrs
    ppl.set_data({"times": (later := np.array([9.0, 0.0, 6.0]))}, model=model)
    new = ppl.sample_posterior_predictive(fit, model, var_names=["states"], progressbar=False)
    states = new.posterior_predictive["states"].values[..., 0]
    np.testing.assert_allclose(states, 1 / (1 + rates[..., None] * later), 2e-5)


def test_the_class_takes_the_arguments_of_pymcs():
    system = DifferentialEquation(func=predator_prey, times=list(TIMES), n_states=2, n_theta=4, t0=0.25)
    q = np.array([3.0, 1.0, 0.5, 0.3, 0.8, 0.2])
    states, slopes = ppl.function([], list(system(y0=[3, 1], theta=q[2:], return_sens=True)))()
    steps = [path(predator_prey, x[:2], TIMES, x[2:], 0.25) for x in q + 1e-30j * np.eye(6)]
    np.testing.assert_allclose(states, steps[0].real, 1e-5)
    np.testing.assert_allclose(slopes, np.stack(steps, -1).imag / 1e-30, 1e-5, 1e-5)
    with pytest.raises(
        ValueError, match=r"theta must have a shape that ends in \(4,\), but has shape \(3,\)"
    ):
        system([3, 1], q[3:])


def test_a_model_pickles_has_a_fingerprint_and_runs_on_the_reference():
    model, q = decay_model(), np.array([0.3])
    expected = model.value_and_grad()(q)
    for other in (
        pickle.loads(pickle.dumps(model)).value_and_grad(),
        model.value_and_grad(backend="pytensor"),
    ):
        np.testing.assert_allclose(np.hstack(other(q)), np.hstack(expected), 1e-5)
    models = model, decay_model(), decay_model(lambda y, t, p: -p[0] * y**3), decay_model(rtol=1e-7)
    first, *others = (fingerprint(x.to_problem()) for x in models)
    assert [x == first for x in others] == [True, False, False]


def test_a_solve_of_data_alone_is_done_once():
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("a") * solve(second_order, [1.0], TIMES, [2.0])[:, 0], observed=SEEN)
    function = model.value_and_grad()
    assert "differential" not in function.explain()
    assert function(np.zeros(1))[1] == pytest.approx(SEEN @ (1 / (1 + 2 * TIMES)), rel=1e-5)


def test_containers_and_shapes():
    frame = pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": [0.5, 0.25, 0.1]})
    named = lambda y, t, p: first_order(y, t, [p["a"], p["b"]])  # noqa: E731
    each = np.array([path(first_order, [1, 0], [1, 2], row).real for row in frame.values])
    batches = [
        solve(first_order, (1, 0), pd.Series([1, 2], dtype="int8"), frame),
        solve(first_order, [[1, 0]] * 3, np.tile([1, 2], (3, 1)), frame.values.tolist()),
        solve(named, np.zeros(2, "float32"), range(1, 3), dict(frame.items()), doses=Doses(0, np.ones(3))),
    ]
    rows = solve(first_order, [1, 0], [2, 1], frame, subject=pd.Series([2.0, 0.0]))
    *batches, rows, none = ppl.function([], [*batches, rows, solve(first_order, [1, 0], [], [1, 2])])()
    np.testing.assert_allclose(batches, [each] * 3, 1e-9)
    np.testing.assert_allclose(rows, each[[2, 0], [1, 0]], 1e-9)
    assert none.shape == (0, 2)


def growth_model(**options):
    """The state is infinite by the last time, if the rate is above 1."""
    with ppl.Model() as model:
        states = solve(lambda y, t, p: p[0] * y**2, [1.0], [1.0], [ppl.Normal("rate")], **options)
        ppl.Potential("blind", pt.switch(states > 0, 0.0, -1.0))
    return model


def test_a_failure_is_a_rejection_even_if_the_density_hides_its_nan():
    assert [growth_model().value_and_grad()(np.array([x]))[0] > -np.inf for x in (0.99, 1.01)] == [
        True,
        False,
    ]
    assert growth_model(max_steps=5).value_and_grad()(np.array([0.99]))[0] == -np.inf


def test_failures_after_warm_up_are_counted_and_reported(tmp_path):
    model, counts = growth_model(), []
    for store in (None, tmp_path / "run"):
        with pytest.warns(ppl.ConvergenceWarning, match=r"could not be solved at \d+ points after warm-up"):
            fit = ppl.sample(100, tune=100, model=model, store=store, compute_convergence_checks=False, **FIT)
        assert fit.posterior["rate"].max() < 1.0001
        counts.append([fit.sample_stats.attrs[name] for name in ("failed_solves", "warmup_failed_solves")])
    assert counts[0] == counts[1] and min(counts[0]) > 0
    with pytest.warns(ppl.ConvergenceWarning, match="could not be solved"):
        ppl.sample(50, model=model, tempering=True, compute_convergence_checks=False, **FIT | {"chains": 1})


def test_a_start_that_cannot_be_solved_says_so():
    with pytest.raises(ppl.SamplingError, match="a differential equation could not be solved"):
        ppl.sample(model=decay_model(lambda y, t, p: p[0] * pt.log(-y)), **FIT)


def endless_model():
    """Where x is above 0.5, a solve takes hours."""
    with ppl.Model() as model:
        speed = pt.switch(ppl.Normal("x") > 0.5, 1e9, 1.0)
        func = lambda y, t, p: [p[0] * y[1], -p[0] * y[0]]  # noqa: E731
        ppl.Potential("p", 0 * solve(func, [1, 0], [100], [speed], method="explicit", max_steps=10**15).sum())
    return model


def test_ctrl_c_ends_a_long_solve():
    function = endless_model().value_and_grad()
    expected = function(np.zeros(1))[0]
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        function(np.ones(1))
    assert function(np.zeros(1))[0] == expected


def test_a_chain_stops_inside_a_long_solve():
    function = endless_model().value_and_grad()
    chain = Chain(Target(1, function.address, function.new_workspace, function.cost), Settings(), [0.0], 0)
    threading.Timer(0.2, chain.interrupt).start()
    assert chain.advance(np.empty((10, 1)), np.empty(10, STATS)) == 0
    assert chain.progress.warmup_failed_solves == 0


def filled(y, t, p):
    slopes = np.zeros(2)
    slopes[0] = -y[0]
    return slopes


ERRORS = [
    ({"func": lambda y, t, p: [y[0]]}, "one number for each of the 2 states, but gives 1"),
    ({"func": lambda y, t, p: pt.repeat(y, 2)}, "one number for each of the 2 states, but gives 4"),
    ({"func": lambda y, t, p: pt.outer(y, y)}, "must return a vector or a list"),
    ({"func": lambda y, t, p: None}, "must return a vector or a list"),
    ({"func": lambda y, t, p: y if y[0] > 0 else -y}, "branches in Python on a state"),
    ({"func": lambda y, t, p: y if y[0] == 0 else -y}, "branches in Python on a state"),
    ({"func": lambda y, t, p: y if pt.exp(t) else -y}, "branches in Python on a state"),
    ({"func": lambda y, t, p: [max(y[0], 0), 1]}, "branches in Python on a state"),
    ({"func": lambda y, t, p: [math.exp(y[0]), 1]}, "needs a number where it has a symbol"),
    ({"func": filled}, "needs a number where it has a symbol"),
    ({"func": lambda y, t, p: pt.sort(y)}, "but not this, of the states, the time or theta: sort"),
    ({"func": lambda y, t, p: y * p[2]}, "out of"),
    ({"func": lambda y, t, p: y * (y[0] * np.arange(40_000.0)).sum()}, "may have 30,000 scalar operations"),
    ({"times": [1, np.nan]}, "times must be finite, but is nan at position 1"),
    ({"times": [1, -1]}, "times cannot be before t0, but is -1"),
    ({"times": [[1, 2], [3]]}, "times is ragged"),
    ({"times": "rate"}, r"times \('rate'\) of a differential equation must be numbers or Data"),
    ({"subject": [0, 1, 2]}, r"times has shape \(4,\), subject has shape \(3,\)"),
    ({"subject": [0, 1, 2, 3], "theta": np.ones((3, 2))}, "number of a subject, from 0 to 2, but is 3"),
    ({"subject": [0, 1, -1, 0.5]}, "number of a subject"),
    ({"y0": np.ones((4, 2)), "theta": np.ones((3, 2))}, "number of subjects: y0 has 4, theta has 3"),
    ({"doses": Doses([1], 1, state=2)}, r"doses\[0\].state must be the number of a state, from 0 to 1"),
    ({"doses": Doses([-1], 1)}, r"doses\[0\].times cannot be before t0"),
    ({"doses": Doses([1], 1, duration=-1)}, "duration must be 0 or more"),
    ({"doses": [(1, 100)]}, "doses must be a ppl.ode.Doses"),
    ({"jumps": Jumps([1], lambda y, t, p: y[0])}, r"jumps\[0\] must give one number for each"),
    ({"func": lambda y, t, p, u: u * y, "inputs": Input([1, 2], [3, 4])}, "must begin at t0 or before"),
    ({"doses": Doses([0, 1], [1, np.nan])}, r"doses\[0\].amounts must be finite, but is nan at position 1"),
    ({"func": lambda y, t, p, u: u * y, "inputs": Input([0, 2], [3, np.nan])}, "values must be finite"),
    ({"func": lambda y, t, p: y * p["k"], "theta": pd.Series({"k": 1.0})}, "p is a vector, and has no entry"),
    ({"rtol": 0}, "rtol must be a number from"),
    ({"atol": [1, 1, 1]}, "atol must be one number, or one for each of the 2 states"),
    ({"atol": 0}, "atol must be positive"),
    ({"max_steps": 0.5}, "max_steps must be a whole number"),
    ({"method": "implict"}, "did you mean 'implicit'"),
]


@pytest.mark.parametrize(("changes", "message"), ERRORS)
def test_errors_come_at_the_call(changes, message):
    with ppl.Model():
        rate = ppl.HalfNormal("rate")
        changes = {"times": rate} if changes.get("times") == "rate" else changes
        with pytest.raises((ValueError, TypeError, IndexError), match=message):
            solve(**{"func": first_order, "y0": [1, 0], "times": TIMES, "theta": [rate, 1]} | changes)
