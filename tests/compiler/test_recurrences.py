"""Affine states leave their scan and run in vectors, with the results of the loop as it is written."""

import mpmath
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from ppl_logp.compiler import ValueGradFunction
from tests.compiler.compare import assert_same_gradient, normal
from tests.fuzz.seeds import check_seeds
from tests.fuzz.steps import affine_recurrence

ZERO = np.float64(0)


def scan(step, sequences, start, *fixed):
    return pytensor.scan(step, sequences, start, list(fixed), return_updates=False)


def smoothing(x, a):
    return scan(lambda x, h, a: h + a * (x - h), [x], [a * 2], a)


def varying(x, a):
    return scan(lambda x, h, a: (pt.sin(x) * h - a) / (1 + a), [x], [a], a)


def restarts(x, a):
    return scan(lambda x, h, a: pt.switch(x > 0.5, x, a * h + x), [x], [a], a)


def rooted(x, a):
    return scan(lambda x, s, a: pt.sqrt(0.1 + x**2 + a * s**2), [x], [-a], a)


def two_taps(x, a):
    start = {"initial": pt.stack([a, a**2]), "taps": [-2, -1]}
    return scan(lambda x, far, near, a: x + a * near - 0.3 * far, [x], [start], a)


def vector_state(x, a):
    matrix = pt.stack([[a, 0.2], [-0.4, a**2], [0.1, 0.3]]) @ np.array([[1, 0, 0.5], [0, 1, -0.5]])
    return scan(lambda x, h, m: m @ h * pt.cos(x) + x, [x], [pt.ones(3) * a], matrix)


def errors_then_variances(x, a):
    def step(x, error, variance, a):
        error, variance = x - a * error, 0.1 + 0.2 * error**2 + a * variance
        return error, variance, pt.log(variance) + error**2 / variance

    return scan(step, [x], [a, a**2, None], a)[2]


def chosen_arm(x, a):
    arms = pt.constant(np.random.default_rng(0).integers(2, size=100))[: x.shape[0]]
    return scan(lambda k, x, q, a: pt.set_subtensor(q[k], q[k] + a * (x - q[k])), [arms, x], [pt.ones(2)], a)


def last_only(x, a):
    return smoothing(x, a)[-1]


AFFINE = [smoothing, varying, restarts, rooted, two_taps, vector_state, errors_then_variances, chosen_arm]


@pytest.mark.parametrize("build", [*AFFINE, last_only, lambda x, a: pt.cumsum(x * a)])
def test_affine_states_need_no_loop(build):
    explained = assert_same_gradient(build, normal(37), 0.6).explain()
    assert "affine recurrence" in explained
    assert "scan " not in explained


def test_every_length_on_every_target_by_one_program(cpu):
    functions = [assert_same_gradient(varying, normal(steps), 0.6) for steps in (33, 39, 40)]
    assert len({f.address for f in functions}) == 1


def test_only_the_nonlinear_state_stays():
    def build(x, a):
        return scan(lambda x, u, v, a: (a * u + x, pt.tanh(v + u)), [x], [a, a], a)[1]

    explained = assert_same_gradient(build, normal(40), 0.6).explain()
    assert explained.count("affine recurrence") == 3
    assert explained.count("scan ") == 1


def test_random_recurrences():
    assert np.mean(check_seeds(range(3), [affine_recurrence]).unjudged["gradients"]) < 0.5


def by_hand(step, start, *sequences):
    states = [start]
    with np.errstate(all="ignore"):
        for row in zip(*sequences, strict=True):
            states.append(step(*row, states[-1]))
    return np.array(states[1:])


def value_of(cost, step, start, *sequences):
    inputs = [pt.dscalar(), *(pt.dvector() for _ in sequences)]
    logp = cost(scan(step, inputs[1:], inputs[:1]))
    f = ValueGradFunction(logp, inputs, [(), *(x.shape for x in sequences)])
    assert "affine recurrence" in f.explain()
    return f(np.hstack([start, *sequences]))[0]


def with_entries(array, start, *entries):
    array[start : start + len(entries)] = entries
    return array


@pytest.mark.parametrize(
    ("start", "coefficients", "terms"),
    [
        (1e300, with_entries(np.full(40, 1.5), 0, 1e-200, 1e-200, 1e200), np.zeros(40)),
        (1e-300, with_entries(np.full(40, 1.5), 0, 1e200, 1e200, 1e-200), np.zeros(40)),
        (0.0, np.full(40, 1e60), with_entries(np.zeros(40), 39, 2.0)),
        (1.0, np.full(40, 0.5), with_entries(np.ones(40), 36, -np.inf)),
        (1.0, with_entries(np.full(40, 0.5), 9, 0.0), with_entries(np.ones(40), 3, np.inf)),
    ],
    ids=["underflow", "overflow", "zero times overflow", "infinite term", "zero times infinity"],
)
def test_extreme_coefficients(start, coefficients, terms):
    arguments = (lambda a, b, h: a * h + b, start, coefficients, terms)
    np.testing.assert_allclose(value_of(lambda h: h[-1], *arguments), by_hand(*arguments)[-1], rtol=1e-13)


def test_a_restart_forgets_a_nan():
    terms = with_entries(np.full(40, 0.25), 3, np.nan, 0.25, 2.0)
    value = value_of(lambda h: h[-1], lambda x, h: pt.switch(x > 1, x, 0.9 * h + x), 1.0, terms)
    assert value == pytest.approx(by_hand(lambda x, h: 0.9 * h + x, 2.0, terms[6:])[-1], rel=1e-13)


def test_a_negative_square_spoils_every_later_root():
    terms = with_entries(np.linspace(1, 2, 40), 5, -3.0)
    assert np.isnan(value_of(lambda s: s[-1], lambda x, s: pt.sqrt(x + 0.5 * s**2), 1.0, terms))


def test_a_series_that_levels_off_never_falls():
    """Its differences may be the means of counts."""
    rates = np.random.default_rng(0).uniform(0.3, 0.9, 100)
    assert value_of(lambda h: pt.diff(h).min(), lambda r, h: h + r * (0.7 - h), 0.0, rates) == 0


def steps_of(step, start, a):
    return pytensor.scan(step, [], start, [a], n_steps=50, return_updates=False)


def dose_until_one(a):
    def step(t, level, a):
        return t + 0.1, level + 0.1 * (pt.switch(t < 1, 1, 0) - a * level)

    return steps_of(step, [ZERO, ZERO], a)[1]


def clock_in_a_vector(a):
    def step(both, a):
        return pt.stack([both[0] + 0.1, a * both[1] + both[0]])

    states = steps_of(step, [pt.stack([np.float64(0), a])], a)
    return pt.floor(states[:, 0]) * states[:, 1]


def clock_of_a_clock(a):
    def step(t, since_onset, h, a):
        return t + 0.1, since_onset + pt.switch(t < 0.05, ZERO, 0.1), a * h + 1

    _, since_onset, level = steps_of(step, [ZERO, ZERO, a], a)
    return pt.floor(since_onset) * level


def last_time(a):
    t, level = steps_of(lambda t, h, a: (t + 0.1, a * h + 1), [ZERO, a], a)
    return pt.floor(t[-1]) * level


@pytest.mark.parametrize("build", [dose_until_one, clock_in_a_vector, clock_of_a_clock, last_time])
def test_a_clock_keeps_its_rounding(build):
    assert_same_gradient(build, 0.6)


def test_few_digits_are_lost_near_a_triple_unit_root(cpu):
    weights, shocks = -np.poly([0.999] * 3)[:0:-1], normal(1000)
    lags, x = pt.dvector(), pt.dvector()
    start = {"initial": lags, "taps": [-3, -2, -1]}
    series = scan(lambda x, *old: x + sum(w * h for w, h in zip(weights, old, strict=True)), [x], [start])
    f = ValueGradFunction(series[-1], [lags, x], [(3,), shocks.shape])
    assert "affine recurrence of order 3" in f.explain()
    with mpmath.workdps(40):
        exact = [1, 2, 4]
        for shock in shocks:
            exact.append(mpmath.fdot(weights, exact[-3:]) + shock)
    assert f(np.hstack([exact[:3], shocks]))[0] == pytest.approx(float(exact[-1]), rel=1e-9)
