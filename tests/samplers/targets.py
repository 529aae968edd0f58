"""Targets with known answers, compiled by Numba so that these tests need no model and no compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numba
import numpy as np
from numba import types

from ppl_logp.samplers import STATS, Chain, Formula, Group, Linear, Settings, Target

_DOUBLES = types.CPointer(types.float64)


@dataclass
class Parameters:
    """A workspace that holds the dimension and then the density's own numbers."""

    values: np.ndarray

    @property
    def address(self) -> int:
        return self.values.ctypes.data

    def raise_if_failed(self) -> None:
        pass


@cache
def _compiled(density: Callable):
    return numba.cfunc(types.float64(_DOUBLES, _DOUBLES, _DOUBLES), error_model="numpy")(density)


def target(density: Callable, ndim: int, *parameters, cost: float = 100.0) -> Target:
    values = np.concatenate([[ndim], *map(np.ravel, parameters)]).astype(float)
    return Target(ndim, _compiled(density).address, lambda: Parameters(values), cost)


def _independent(x, gradient, p):
    n, logp = int(p[0]), 0.0
    for i in range(n):
        z = (x[i] - p[1 + i]) * p[1 + n + i]
        gradient[i] = -z * p[1 + n + i]
        logp -= 0.5 * z * z
    return logp


def independent_normal(mean, sd) -> Target:
    mean, sd = np.broadcast_arrays(mean, sd)
    return target(_independent, len(mean), mean, 1 / sd, cost=3.0 * len(mean))


def _correlated(x, gradient, p):
    n, logp = int(p[0]), 0.0
    for i in range(n):
        slope = 0.0
        for j in range(n):
            slope -= p[1 + n + i * n + j] * (x[j] - p[1 + j])
        gradient[i] = slope
        logp += 0.5 * slope * (x[i] - p[1 + i])
    return logp


def normal(mean, covariance) -> Target:
    return target(_correlated, len(mean), mean, np.linalg.inv(covariance), cost=3.0 * len(mean) ** 2)


def _log_gamma(x, gradient, p):
    logp = 0.0
    for i in range(int(p[0])):
        gradient[i] = p[1 + i] - np.exp(x[i])
        logp += p[1 + i] * x[i] - np.exp(x[i])
    return logp


def log_gamma(shapes) -> Target:
    """The logarithms of independent gamma variables, which are skewed."""
    return target(_log_gamma, len(shapes), shapes)


def _logged_log_gamma(x, gradient, p):
    n, logp = int(p[0]), 0.0
    for i in range(n):
        gradient[i] = p[1 + i] - np.exp(x[i])
        logp += p[1 + i] * x[i] - np.exp(x[i])
        p[n + 2 + int(p[n + 1]) * n + i] = x[i]
    p[n + 1] += 1
    return logp


def logged_log_gamma(shapes, room: int) -> tuple[Target, np.ndarray]:
    """Also an array that holds the number of calls, then their points. The caller must reset it in time."""
    logged = target(_logged_log_gamma, len(shapes), shapes, np.zeros(1 + room * len(shapes)))
    return logged, logged.new_workspace().values[1 + len(shapes) :]


def _student_t(x, gradient, p):
    logp, nu = 0.0, p[1]
    for i in range(int(p[0])):
        gradient[i] = -(nu + 1) * x[i] / (nu + x[i] * x[i])
        logp -= 0.5 * (nu + 1) * np.log1p(x[i] * x[i] / nu)
    return logp


def student_t(ndim: int, nu: float) -> Target:
    return target(_student_t, ndim, nu)


def _walled(x, gradient, p):
    gradient[0] = -x[0]
    return -0.5 * x[0] * x[0] if x[0] > 0 else p[1]


def half_normal(outside: float) -> Target:
    """A standard normal on the positive side, whose log density is `outside` on the other."""
    return target(_walled, 1, outside)


def _funnel(x, gradient, p):
    logp = -0.5 * (x[0] * x[0] + x[1] * x[1])
    gradient[0], gradient[1] = -x[0], -x[1]
    scale = np.exp(p[1] * x[1])
    for i in range(2, int(p[0])):
        z = (x[i] - p[1] * x[0]) / scale
        logp -= 0.5 * z * z + p[1] * x[1]
        gradient[0] += p[1] * z / scale
        gradient[1] += p[1] * (z * z - 1)
        gradient[i] = -z / scale
    return logp


def funnel(size: int, centred: bool) -> tuple[Target, tuple[Group, ...]]:
    """A standard normal location and log scale, then `size` effects with no data."""
    effects = group("effects", 2, size, centred, location=0 if centred else None, scale=1)
    return target(_funnel, size + 2, centred), (effects,)


def _schools(x, gradient, p):
    n, centred = int(p[0]) - 2, p[1] > 0
    mu, tau = x[0], np.exp(x[1])
    logp = -0.02 * mu * mu - np.log1p(tau * tau / 25) + x[1]
    gradient[0], gradient[1] = -0.04 * mu, 1 - 2 * tau * tau / (25 + tau * tau)
    for i in range(n):
        z = (x[2 + i] - mu) / tau if centred else x[2 + i]
        error = p[2 + i] - mu - tau * z
        pull = error / p[2 + n + i] ** 2
        logp -= 0.5 * (z * z + error * pull)
        if centred:
            logp -= x[1]
            gradient[0] += z / tau
            gradient[1] += z * z - 1
            gradient[2 + i] = pull - z / tau
        else:
            gradient[0] += pull
            gradient[1] += pull * tau * z
            gradient[2 + i] = pull * tau - z
    return logp


SCHOOL_MEANS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools(centred: bool, y=SCHOOL_MEANS, sigma=SCHOOL_ERRORS) -> tuple[Target, tuple[Group, ...]]:
    """mu ~ N(0, 5), log tau with tau ~ HalfCauchy(5), then one effect for each school."""
    size = len(y)
    effects = group("effects", 2, size, centred, location=0 if centred else None, scale=1)
    return target(_schools, size + 2, centred, y, sigma, cost=15.0 * size), (effects,)


def schools_log_tau_cdf(y, sigma):
    """With the effects and their mean integrated out in closed form."""
    grid = np.linspace(-12, 7, 4000)
    variances = sigma**2 + np.exp(2 * grid)[:, None]
    precision, pull = 1 / 25 + (1 / variances).sum(axis=1), (y / variances).sum(axis=1)
    evidence = pull**2 / precision - (y**2 / variances + np.log(variances)).sum(axis=1) - np.log(precision)
    logp = evidence / 2 + grid - np.log1p(np.exp(2 * grid) / 25)
    weights = np.exp(logp - logp.max())
    return lambda x: np.interp(x, grid, (np.cumsum(weights) - weights / 2) / weights.sum())


def reading(size: int, column) -> Linear:
    """Each element is one coordinate, or zero if `column` is None."""
    rows = np.arange(0 if column is None else size)
    columns = np.zeros_like(rows) + (0 if column is None else column)
    return Linear(np.zeros(size), rows, columns, np.ones(len(rows)))


def group(name: str, start: int, size: int, centred: bool, *, location, scale) -> Group:
    mean = reading(size, location)
    return Group(name, start, centred, mean, 0 * mean.rows, reading(size, scale), *np.zeros((2, size)))


def _exponentials(x, gradient, p):
    logp, size = 0.0, int(p[0]) - 2
    gradient[0] = gradient[1] = 0.0
    for i in range(size):
        value = p[1 + i] * np.exp(p[1 + size + i] * x[0] + p[1 + 2 * size + i] * x[1])
        gradient[0] += x[2 + i] * value * p[1 + size + i]
        gradient[1] += x[2 + i] * value * p[1 + 2 * size + i]
        gradient[2 + i] = value
        logp += x[2 + i] * value
    return logp


def formula(values, columns, rng) -> Formula:
    """These values where both `columns` are zero, each times the exponential of some mix of the two."""
    size = np.size(values)
    return Formula(
        np.array(columns), target(_exponentials, 2 + size, values, 0.2 * rng.normal(size=2 * size))
    )


def buffers(draws: int, ndim: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((draws, ndim)), np.zeros(draws, dtype=STATS)


@dataclass
class Run:
    chains: list[Chain]
    positions: np.ndarray
    stats: np.ndarray


def sample(
    target: Target, settings: Settings | None = None, *, draws=1000, chains=4, seed=0, start=0.0
) -> Run:
    run = Run([], np.zeros((chains, draws, target.ndim)), np.zeros((chains, draws), dtype=STATS))
    for index, child in enumerate(np.random.SeedSequence(seed).spawn(chains)):
        jitter = np.random.default_rng(child).uniform(-1, 1, target.ndim)
        run.chains.append(Chain(target, settings or Settings(), start + jitter, child))
        assert run.chains[-1].advance(run.positions[index], run.stats[index]) == draws
    return run
