"""Values and gradients, against closed forms and SciPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import ppl_logp as ppl
from ppl_logp.assembler.cpu import available_cpus
from ppl_logp.compiler import pipeline
from ppl_logp.compiler.tensor.gradient import gradient
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.ode import Doses, Input, Jumps, solve
from tests.ode.judge import (
    TIGHT,
    check,
    compiled,
    first_order,
    path,
    predator_prey,
    robertson,
    saturable,
    weights,
)

TIMES = np.array([3.0, 0.0, 0.4, 7.5, 3.0, 1.7])
"""Unsorted, repeated, and at the start."""
HARES = [33.0, 6.0, 0.55, 0.028, 0.8, 0.024]


@pytest.mark.parametrize("method", ["auto", "explicit", "implicit"])
def test_predator_and_prey(method):
    check(
        lambda q: solve(predator_prey, q[:2], TIMES, q[2:], method=method, **TIGHT),
        lambda q: path(predator_prey, q[:2], TIMES, q[2:]),
        HARES,
    )


@pytest.mark.parametrize("cpu", list(available_cpus())[:-1])
def test_narrower_processors(cpu, monkeypatch):
    monkeypatch.setenv("PPL_LOGP_CPU", cpu)

    def func(y, t, p, exp=pt.exp):
        return [-p[0] * (y[0] - exp(-y[1])), y[0] * y[1] * -p[1]]

    check(
        lambda q: solve(func, [0.0, 1.0], TIMES[[2, 5]], q, **TIGHT),
        lambda q: path(lambda *x: func(*x, np.exp), [0.0, 1.0], TIMES[[2, 5]], q),
        [300.0, 0.7],
    )


def test_an_epidemic_with_a_contact_matrix_that_it_closes_over():
    contacts, times = np.array([[3.0, 1.0, 0.0], [1.0, 2.0, 0.5], [0.0, 0.5, 1.0]]), np.arange(0.0, 60, 20)

    def epidemic(q):
        def func(y, t, p):
            infected = y[:3] * ((q[0] * contacts) @ y[3:])
            return [-infected, infected - p[0] * y[3:]]

        return func

    def start(q):
        return [1 - q[2], 1.0, 1.0, q[2], 0.0, 0.0]

    function = check(
        lambda q: solve(epidemic(q), start(q), times, [q[1]], **TIGHT),
        lambda q: path(lambda *x: np.concatenate(epidemic(q)(*x)), start(q), times, [q[1]]),
        [0.12, 0.2, 1e-3],
    )
    assert "with 4 sensitivities" in function.explain()


def test_robertson_is_found_to_be_stiff():
    k, times = np.array([0.04, 3e7, 1e4]), np.logspace(-3, 6, 10)

    def with_sensitivities(t, z):
        y, s = z[:3], z[3:].reshape(3, 3)
        flows = np.array([[-1, 0, 1], [1, -1, -1], [0, 1, 0]])
        rates = k * [y[0], y[1] ** 2, y[1] * y[2]]
        partials = k[:, None] * [[1, 0, 0], [0, 2 * y[1], 0], [0, y[2], y[1]]]
        return np.append(flows @ rates, flows @ (partials @ s + np.diag(rates)))

    z = solve_ivp(with_sensitivities, (0, 1e6), np.eye(12)[0], "LSODA", times, rtol=1e-11, atol=1e-18).y.T
    # The explicit method would need a billion steps.
    options = {"rtol": 1e-8, "atol": 1e-16, "max_steps": 1000}
    logs, slopes, _ = compiled(
        lambda q: pt.log(solve(robertson, [1, 0, 0], times, pt.exp(q), **options)), np.log(k)
    )
    np.testing.assert_allclose(logs, np.log(z[:, :3]), atol=1e-7)
    relative = z[:, 3:].reshape(-1, 3, 3) / z[:, :3, None]
    np.testing.assert_allclose(slopes, np.einsum("ti,tik->k", weights(logs.shape), relative), atol=1e-6)


def test_a_stiff_system_that_follows_a_forcing_is_right_between_its_own_steps():
    times = np.linspace(0.5, 20, 40)
    check(
        lambda q: solve(lambda y, t, p: -p[0] * (y - p[1] * pt.cos(t)) - p[1] * pt.sin(t), [q[1]], times, q),
        lambda q: q[1] * np.cos(times)[:, None],
        [1e7, 2.0],
        rtol=1e-5,
    )


@pytest.mark.parametrize("is_banded", [True, False])
def test_a_stiff_system_of_many_states_that_needs_pivots(is_banded):
    n = 15
    matrix = np.diag(np.full(n - 1, 3e4), -1) * (np.arange(n) % 3 == 0) - np.diag(np.linspace(1, 9, n) ** 4)
    matrix += np.diag(np.full(n - 1, -0.01), 1) + np.eye(n, k=n - 1) * (not is_banded)
    check(
        lambda q: solve(
            lambda y, t, p: p[0] * (matrix @ y), q[1] * pt.ones(n), TIMES, q[:1], method="implicit"
        ),
        lambda q: np.array([expm(q[0] * t * matrix).sum(axis=1) * q[1] for t in TIMES]),
        [0.7, 2.0],
        rtol=1e-5,
    )


def test_a_system_at_rest_has_the_right_gradient():
    def logistic(q):
        return (q[2] / (1 + (q[2] / q[0] - 1) * np.exp(-q[1] * TIMES)))[:, None]

    check(
        lambda q: solve(lambda y, t, p: p[0] * y * (1 - y / p[1]), q[:1], TIMES, q[1:]),
        logistic,
        [5, 2, 5],
        1e-5,
    )
    check(
        lambda q: solve(predator_prey, q[:2], TIMES, q[2:], **TIGHT),
        lambda q: path(predator_prey, q[:2], TIMES, q[2:], events=[(t, None) for t in np.arange(0, 8, 0.25)]),
        [2.0, 4.0, 2.0, 0.5, 1.0, 0.5],
    )


@pytest.mark.parametrize("n", [2, 7])
def test_a_linear_system_is_exact_at_any_tolerance(n):
    base = np.random.default_rng(0).normal(size=(2, n, n))

    def exact(q):
        whole = np.block([[base[0] * q[0] + base[1], np.ones((n, 1)) * q[1]], [np.zeros(n + 1)]])
        return np.array([expm(whole * t)[:n] @ np.append(np.arange(n) * q[2], 1) for t in TIMES])

    def func(y, t, p):
        return (base[0] * p[0] + base[1]) @ y + p[1]

    function = check(
        lambda q: solve(func, np.arange(n) * q[2], TIMES, q, rtol=0.1), exact, [0.3, 2, 1], 1e-11
    )
    assert "matrix exponential" in function.explain()


@pytest.mark.parametrize("rates", [(1e13, 0.5), (9.0, 8.0), (1e-9, 0.0)])
def test_the_exponential_keeps_slow_rates_and_small_states(rates):
    (a, b), times = rates, TIMES[TIMES > 0]
    states, *_ = compiled(lambda q: solve(first_order, [1.0, 0.0], times, q), np.array(rates))
    np.testing.assert_allclose(states[:, 0], np.exp(-a * times), rtol=1e-12)
    np.testing.assert_allclose(
        states[:, 1], a / (b - a) * np.exp(-b * times) * np.expm1((b - a) * times), 1e-12
    )


@pytest.mark.parametrize("side", ["after", "before"])
def test_repeated_doses_and_an_infusion(side):
    given, times = np.arange(0.0, 96, 12), np.array([0.0, 5, 12, 13, 24, 40, 84, 90])

    def superposed(q):
        since = times[:, None] - given
        has_had = since >= 0 if side == "after" else since > 0
        infused = np.clip(times - 10, 0, 4)
        drip = q[1] / 4 / q[0] * (1 - np.exp(-q[0] * infused)) * np.exp(-q[0] * (times - 10 - infused))
        return ((has_had * q[2:] * np.exp(-q[0] * since)).sum(axis=1) + drip)[:, None]

    def build(q, method):
        doses = [Doses(given, q[2:]), Doses(10.0, q[1], duration=4.0)]
        return solve(
            lambda y, t, p: -p[0] * y,
            [0.0],
            times,
            q[:1],
            doses=doses,
            at_events=side,
            method=method,
            **TIGHT,
        )

    for method in ("auto", "explicit"):
        function = check(lambda q, method=method: build(q, method), superposed, [0.1, 30, *range(1, 9)])
        assert "with 4 sensitivities" in function.explain()


@pytest.mark.parametrize("subjects", [2, 15])
@pytest.mark.parametrize("func", [saturable, first_order])
def test_subjects_with_their_own_parameters_times_and_doses(func, subjects):
    rng = np.random.default_rng(subjects)
    who, dosed = rng.integers(subjects, size=2 * subjects), rng.integers(subjects, size=subjects + 2)
    times, dose_times = rng.uniform(1, 5, len(who)).round(1), rng.uniform(1, 4, len(dosed)).round(1)
    targets, spread, starts = (
        rng.integers(2, size=len(dosed)),
        rng.uniform(0.5, 2, (2, subjects)),
        rng.random(subjects),
    )

    def build(q):
        doses = Doses(dose_times, q[3] * (1 + dosed), state=targets, subject=dosed)
        theta = [q[0] * spread[0], q[1] * spread[1], q[2]]
        return solve(
            func, [q[2] * spread[1], 0.0], times, theta, t0=starts, subject=who, doses=doses, **TIGHT
        )

    def truth(q):
        rows = np.zeros((len(who), 2), complex)
        for s in set(who):
            own = zip(dose_times[dosed == s], targets[dosed == s], strict=True)
            events = [(t, lambda y, i=i, s=s: y + np.eye(2)[i] * q[3] * (1 + s)) for t, i in own]
            p = [q[0] * spread[0, s], q[1] * spread[1, s], q[2]]
            rows[who == s] = path(func, [q[2] * spread[1, s], 0], times[who == s], p, starts[s], events)
        return rows

    assert ("subjects across" in check(build, truth, [0.8, 0.6, 2.0, 1.5]).explain()) == (subjects > 2)


def test_a_subject_does_not_depend_on_its_neighbours_though_they_are_stiff_or_fail():
    rates = pt.tensor(shape=(9,))
    func = lambda y, t, p: [-p[0] * (y[0] - y[1] ** 2), -y[0]]  # noqa: E731
    states = solve(func, [0.0, 1.0], np.linspace(0, 5, 9), {0: rates}, max_steps=500)
    function = ppl.function([rates], [states, pt.grad(states[:2].sum(), rates)])
    mixed = function(np.array([1.0, 1e8, -1e3, np.nan, 3, 1e5, 0, 7, 2]))
    assert np.isnan(mixed[0][2:4, -1]).all() and np.isfinite(mixed[0][4:]).all()
    for k, rate in enumerate([1.0, 1e8]):
        for own, alone in zip(mixed, function(np.full(9, rate)), strict=True):
            np.testing.assert_array_equal(own[k], alone[k])
    np.testing.assert_allclose(mixed[0][1, :, 1], 1 / (1 + np.linspace(0, 5, 9)), 1e-5)


def test_inputs_and_jumps():
    knots, harvests = np.array([-1.0, 1.0, 2.5, 6.0]), np.array([1.7, 4.0])

    def func(y, t, p, step, ramp):
        return [step * y[0] * (1 - y[0] / p[0]) + ramp, t * y[0] - y[1]]

    def harvest(y, t, p, share):
        return [y[0] * (1 - share), y[1] + y[0] * share * t / p[0]]

    def build(q):
        inputs = [Input(knots[::-1], q[1:5][::-1]), Input(knots, q[1:5] ** 2, linear=True)]
        return solve(
            func, [1.0, 0.0], TIMES, q[:1], inputs=inputs, jumps=Jumps(harvests, harvest, q[5:]), **TIGHT
        )

    def truth(q):
        def slope(y, t, p):
            return func(y, t, p, q[np.searchsorted(knots, t)], np.interp(t, knots, q[1:5] ** 2))

        events = [(t, lambda y, t=t, x=x: harvest(y, t, q, x)) for t, x in zip(harvests, q[5:], strict=True)]
        return path(slope, [1.0, 0.0], TIMES, q, events=events + [(t, None) for t in knots])

    check(build, truth, [4.0, 0.5, -0.2, 0.9, 0.3, 0.4, 0.7])


def test_lookups_running_sums_and_a_power_at_zero():
    grid, table = np.linspace(0, 8, 9), np.cos(np.arange(9.0)) + 1.5

    def func(y, t, p, on=pt):
        effect = y[0] ** p[0] / (1 + y[0] ** p[0])
        return on.concatenate([[on.interp(t, grid, table) - y[0]], effect - on.cumsum(y[1:]) * p[1]])

    check(
        lambda q: solve(func, np.zeros(15), TIMES[2:], q, **TIGHT),
        lambda q: path(
            lambda *x: func(*x, np), np.eye(15)[0] * 1e-99, TIMES[2:], q, events=[(t, None) for t in grid]
        ),
        [0.8, 0.3],
        rtol=1e-6,
    )


def test_time_may_run_backwards_and_start_far_from_zero():
    decay = lambda y, t, p: -p[0] * y * t  # noqa: E731
    check(
        lambda q: solve(decay, q[:1], 1 - TIMES / 4, q[1:], t0=1, **TIGHT),
        lambda q: q[0] * np.exp(q[1] * (1 - (1 - TIMES[:, None] / 4) ** 2) / 2),
        [2, 0.5],
    )
    check(
        lambda q: solve(
            lambda y, t, p: -p[0] * y**2, q[:1], 2.0**50 + np.arange(3), q[1:], t0=2.0**50, **TIGHT
        ),
        lambda q: 1 / (1 / q[0] + q[1] * np.arange(3)[:, None]),
        [200, 5],
    )


@pytest.mark.parametrize("func", [saturable, first_order])
def test_second_derivatives(func):
    with ppl.Model() as model:
        q = ppl.Flat("q", shape=4)
        ppl.Potential(
            "p", (solve(func, [q[3], 0], TIMES, q[:3], doses=Doses(1.0, q[3] ** 2), **TIGHT) ** 2).sum()
        )
    point, function = np.array([0.8, 0.6, 2.0, 1.5]), model.value_and_grad()
    differences = [(function(point + x)[1] - function(point - x)[1]) / 2e-4 for x in 1e-4 * np.eye(4)]
    np.testing.assert_allclose(
        model.compile_d2logp(negate_output=False)({"q": point}), differences, 1e-5, 1e-5
    )


@pytest.mark.parametrize("subjects", [1, 8])
def test_the_routines_agree_with_their_definitions(subjects):
    q = pt.tensor(shape=(3,))
    doses = Doses([0.1], q[2] * np.arange(1, subjects + 1)[:, None])
    func = saturable if subjects > 1 else lambda y, t, p: [pt.switch(y[1] < 0.95, -y[0], 0), -p[1] * y[1]]
    total = (solve(func, [1, 1], [0.2], [q[0], q[1], 2.0], doses=doses, rtol=1e-9) ** 2).sum()
    point = np.array([0.8, 0.6, 2.0])
    with pipeline.lowered_density(total, [q], [(3,)], frozenset()) as (density, _):
        nodes = [density.logp, *gradient(density.logp, density.parts)[0]]
    native = pipeline.compile_arrays(density.parts, nodes, [])([point])
    for ours, theirs in zip(native, interpret(nodes, {density.parts[0]: point}), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6)


def test_the_default_tolerance_follows_a_population_through_a_crash():
    p, times = [1.5, 0.1, 0.1, 0.15], np.array([10.0, 40.0, 80.0])

    def logs(u, t, p):
        return [p[0] - p[1] * np.exp(u[1]), p[3] * np.exp(u[0]) - p[2]]

    expected = path(logs, np.log([80.0, 5.0]), times, p).real
    assert expected.min() < -60
    np.testing.assert_allclose(
        np.log(solve(predator_prey, [80.0, 5.0], times, p).eval()), expected, atol=1e-2
    )


def test_the_default_tolerance_follows_the_units_of_the_states():
    unit = 1e-12
    check(
        lambda q: solve(saturable, [0, 0], TIMES, [q[0], q[1] * unit, unit], doses=Doses(0, 5 * unit)) / unit,
        lambda q: path(saturable, [5, 0], TIMES, [*q, 1]),
        [2.0, 1.0],
        rtol=1e-4,
    )


@pytest.mark.parametrize("half", [1e-2, 1e-4])
def test_saturated_elimination_stops_at_zero(half):
    def exact(q):
        """Long after the drug has run out, next to nothing is left."""
        early = 50.0
        for _ in range(20):
            early = 100 - 5 * q[0] - q[1] * np.log(early / 100)
        return np.array([[early], [0], [0]])

    func = lambda y, t, p: -p[0] * y / (p[1] + y)  # noqa: E731
    check(lambda q: solve(func, [100], [5, 20, 100], q), exact, [10, half], 1e-4)


def test_no_saturable_drug_goes_negative():
    theta = np.exp(np.random.default_rng(0).normal([0, 2.3, -5], [1, 0.5, 3], (2000, 3)))
    solution = solve(saturable, [0, 0], [5, 20, 23, 47, 100], theta, doses=Doses([0, 24], 100))
    assert ppl.function([], solution)().min() > -1e-6


def test_a_steeper_saturation_stops_at_zero_too():
    left = ppl.function([], solve(lambda y, t, p: -10 * y**2 / (0.01 + y**2), [100], [100]))()
    # y - 0.01 / y falls by 10 in each unit of time.
    np.testing.assert_allclose(left, np.roots([1, 900.0001, -0.01]).max(), 1e-4)


def test_a_rate_that_is_nan_fails_a_linear_system():
    states = ppl.function([k := pt.vector("k", shape=(2,))], solve(first_order, [1, 0], [1.0], [k, 1.0]))
    np.testing.assert_allclose(states(np.array([np.nan, 2.0]))[:, 0, 0], [np.nan, np.exp(-2)])


def test_states_unpack_into_groups():
    def func(y, t, p):
        young, old = y.reshape((2, 3))
        return [-young, young - 0 * old]

    states = ppl.function([], solve(func, np.arange(6), [1.0]))()
    np.testing.assert_allclose(states[0, :3], np.arange(3) / np.e)
