"""Right-hand sides that switch or pulse: no step passes over one, and the gradient follows it."""

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.ode import solve
from tests.ode.judge import (
    TIGHT,
    check,
    compiled,
    weights,
)


def test_a_short_pulse_in_the_right_hand_side_is_not_stepped_over():
    def func(y, t, p):
        return pt.switch((t > 500) & (t - p[1] < 500), p[0], 0.0) - 1e-3 * y

    def exact(q):
        return np.array([[q[0] * 1e3 * np.expm1(1e-5) * np.exp(-0.5)]])

    check(lambda q: solve(func, [0.0], [1000.0], [q[0], 0.01]), exact, [3.0], 1e-9)


def test_periodic_pulses_and_lookups_by_the_time_are_exact():
    def build(q):
        return solve(
            lambda y, t, p: [q[(t // 7).astype(int)] * (t % 1 < 0.01), pt.floor(t / 7)], [0, 0], [28, 10.5]
        )

    check(
        build,
        lambda q: np.array([[0.07 * q.sum(), 42], [0.07 * q[0] + 0.04 * q[1], 3.5]]),
        [1, 2, 3, 4],
        1e-11,
    )


def test_a_narrow_spike_in_an_interpolated_table_is_not_stepped_over():
    grid, spike = np.linspace(0, 1000, 2001), np.eye(2001)[777]
    check(
        lambda q: solve(lambda y, t, p: p * pt.interp(t, grid, spike), [0.0], [1000.0], q),
        lambda q: 0.5 * q[None],
        [3.0],
    )


@pytest.mark.parametrize(("method", "subjects"), [("explicit", 1), ("implicit", 1), ("auto", 8)])
def test_the_gradient_reaches_a_lag_and_a_threshold(method, subjects):
    times, scales = np.array([0.1, 1.0, 6.0]), np.linspace(1, 1.2, subjects)

    def func(y, t, p):
        """It waits, grows exponentially up to a level, and then linearly."""
        return pt.switch(t < p[0], 0.0, pt.switch(y < p[1], p[2] * y, pt.switch(y >= p[1], 0.1, 7.0)))

    def exact(q):
        lag = q[0] * scales
        reached = lag + np.log(q[1] / q[3]) / q[2]
        return np.stack([q[3] + 0 * lag, q[3] * np.exp(q[2] * (1 - lag)), q[1] + 0.1 * (6 - reached)], 1)[
            ..., None
        ]

    check(
        lambda q: solve(func, q[3:], times, [q[0] * scales, q[1], q[2]], method=method, **TIGHT),
        exact,
        [0.5, 3, 0.8, 1],
        1e-6,
    )


@pytest.mark.parametrize(
    ("is_open", "method", "subjects"),
    [
        (lambda y, t, lag: (t > lag) & (t < lag + 0.1), "auto", 8),
        (lambda y, t, lag: abs(t - lag - 0.05) < 0.05, "implicit", 1),
        (lambda y, t, lag: (y[1] > lag) & (y[1] < lag + 0.1), "explicit", 1),
    ],
)
def test_a_window_with_unknown_ends_is_not_stepped_over(is_open, method, subjects):
    def func(y, t, p):
        return [pt.switch(is_open(y, t, p[0]), p[1], 0.0) - 0.1 * y[0], 1.0]

    def exact(q):
        level = 10 * q[1] * np.expm1(0.01) * np.exp(0.1 * (q[0] * scales - 24))
        return np.stack([level, 24 + 0 * level], -1)[:, None]

    scales = np.linspace(1, 3, subjects)
    check(lambda q: solve(func, [0, 0], [24], [q[0] * scales, q[1]], method=method), exact, [2.2, 100], 1e-4)


# Each is a slope that reads the time since a lag, and its integral from zero.
STAIRS = {
    "sign": (pt.sign, abs),
    "floor": (pt.floor, lambda s: (k := np.floor(s)) * (s - (k + 1) / 2)),
    "ceil": (pt.ceil, lambda s: (k := np.floor(s)) * (s - (k + 1) / 2) + s),
    "round": (pt.round, lambda s: (k := np.round(s)) * (s - k / 2)),
    "whole": (lambda s: s.astype("int64"), lambda s: (k := np.floor(abs(s))) * (abs(s) - (k + 1) / 2)),
    "saw": (lambda s: s % 2, lambda s: 2 * (s // 2) + (s % 2) ** 2 / 2),
    "pulses": (lambda s: s % 2 < 0.5, lambda s: 0.5 * (s // 2) + min(s % 2, 0.5)),
    "pulses from the lag on": (
        lambda s: (s > 0) & (s % 2 < 0.5),
        lambda s: (s > 0) * (0.5 * (s // 2) + min(s % 2, 0.5)),
    ),
    "one switch twice": (lambda s: (s > 0) & (3 * s + 1 > 1), lambda s: max(s, 0)),
    "lookup": (
        lambda s: pt.as_tensor([1.0, 4.0, 2.0])[pt.floor(s).astype("int64") % 3],
        lambda s: 7 * (s // 3) + np.interp(s % 3, range(4), [0, 1, 5, 7]),
    ),
    "interpolation": (
        lambda s: pt.interp(s, [0.0, 0.1, 0.2], [0.0, 1.0, 0.0]),
        lambda s: 0.1 * (s > 0.2),
    ),
}


def test_the_gradient_follows_every_kind_of_switch():
    times, q = [0.7, 1.6, 3.4, 4.1, 5.6], np.array([1.27, 0.8])

    def func(y, t, p):
        return [1.0 * slope((t - p[k]) / p[-1]) for k, (slope, _) in enumerate(STAIRS.values())]

    def exact(q):
        rows = [[area((t - q[0]) / q[1]) - area(-q[0] / q[1]) for _, area in STAIRS.values()] for t in times]
        return q[1] * np.array(rows)

    def build(q):
        return solve(func, np.zeros(len(STAIRS)), times, q, rtol=1e-9, atol=1e-10)

    states, gradient, _ = compiled(build, np.append([q[0]] * len(STAIRS), q[1]))
    by_lag, by_scale = (
        (exact(q + h) - exact(q - h)) / 2e-6 * weights(states.shape) for h in 1e-6 * np.eye(2)
    )
    np.testing.assert_allclose(states, exact(q), atol=1e-6)
    np.testing.assert_allclose(gradient, [*by_lag.sum(axis=0), by_scale.sum()], atol=1e-5)


def test_the_gradient_follows_the_stairs_of_a_state():
    def exact(q):
        """The slope is q[1], twice that from 2 on, and three times from 3 on."""
        return np.array([[3 + 3 * (q[1] * 2.2 - (2 - q[0]) - 0.5)]])

    check(
        lambda q: solve(lambda y, t, p: p[0] * pt.floor(y), q[:1], [2.2], q[1:], **TIGHT),
        exact,
        [1.3, 0.6],
        1e-6,
    )


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        (lambda t: pt.sin(2 * np.pi * t) > 0.95, 50 * np.arccos(0.95) / np.pi),
        (lambda t: pt.exp(-(((t % 5 - 2) / 0.02) ** 2)), 10 * 0.02 * np.sqrt(np.pi)),
        (lambda t: pt.maximum(0, 0.1 - abs(t - 17)), 0.01),
    ],
)
def test_narrow_pulses_in_time_are_found(pulse, area):
    found = ppl.function([], solve(lambda y, t, p: [1.0 * pulse(t)], [0], [50]))()
    np.testing.assert_allclose(found, area, 1e-3)
