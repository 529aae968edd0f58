"""SciPy as the judge. A complex step through its solver gives derivatives as exact as its values."""

import numpy as np
import pytensor.tensor as pt
from scipy.integrate import solve_ivp

import ppl_logp as ppl
from ppl_logp.compiler import ValueGradFunction

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def predator_prey(z, t, p):
    return [(p[0] - p[1] * z[1]) * z[0], (-p[2] + p[3] * z[0]) * z[1]]


def saturable(y, t, p):
    return [-p[0] * y[0], p[0] * y[0] - p[1] * y[1] / (p[2] + y[1])]


def first_order(y, t, p):
    return [-p[0] * y[0], p[0] * y[0] - p[1] * y[1]]


def robertson(y, t, k):
    slow, fast = k[0] * y[0] - k[2] * y[1] * y[2], k[1] * y[1] ** 2
    return [-slow, slow - fast, fast]


def path(func, y0, times, p, t0=0.0, events=(), side="after"):
    """`events` are pairs of a time and a function of the states, or None for a mere break."""
    stops = [(t, side == "after", k, None) for k, t in enumerate(times)]
    stops += [(t, 0.5, k, change or (lambda y: y)) for k, (t, change) in enumerate(events)]
    y, now, rows = np.array(y0, complex), t0, {}
    for time, _, k, change in sorted(stops, key=lambda x: x[:3]):
        if time > now:
            inside = (np.nextafter(now, np.inf), np.nextafter(time, -np.inf))

            def slope(t, y, inside=inside):
                return func(y, np.clip(t, *inside), p)

            y, now = solve_ivp(slope, (now, time), y, "DOP853", rtol=1e-12, atol=1e-14).y[:, -1], time
        if change:
            y = np.array(change(y), complex)
        else:
            rows[k] = y
    return np.array([rows[k] for k in range(len(times))])


def weights(shape):
    return np.cos(np.arange(np.prod(shape))).reshape(shape)


def compiled(build, point):
    """The states, the gradient of a weighted sum of them, and the function that gave that."""
    q = pt.tensor("q", shape=point.shape)
    states = ppl.function([q], symbolic := build(q))(point)
    function = ValueGradFunction((symbolic * weights(states.shape)).sum(), [q], [point.shape])
    return states, function(point)[1], function


def check(build, truth, q, rtol=1e-7):
    """`truth` takes a complex q. Errors count beside the largest entry. Gives the compiled function."""
    states, gradient, function = compiled(build, q := np.array(q, float))
    steps = [truth(q + 1e-30j * direction) for direction in np.eye(len(q))]
    slopes = np.array([(x.imag * weights(x.shape)).sum() / 1e-30 for x in steps])
    assert states.shape == steps[0].shape
    np.testing.assert_allclose(states, steps[0].real, rtol, rtol * 0.01 * abs(states).max())
    np.testing.assert_allclose(gradient, slopes, rtol, rtol * 0.1 * abs(slopes).max())
    return function
