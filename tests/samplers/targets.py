"""Targets with known answers, most of them compiled by Numba so that they need no model and no compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numba
import numpy as np
from numba import types

import ppl_logp as ppl
from ppl_logp.hierarchy import find_groups
from ppl_logp.samplers import STATS, Chain, Group, Settings, Target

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


def _with_groups(model) -> tuple[Target, tuple[Group, ...]]:
    f = model.value_and_grad()
    return Target(f.ndim, f.address, f.new_workspace, f.cost), find_groups(model)


@cache
def funnel(size: int, family: str = "Normal") -> tuple[Target, tuple[Group, ...]]:
    """A standard normal location and log scale, then `size` effects with no data."""
    with ppl.Model() as model:
        getattr(ppl, family)("effects", ppl.Normal("location"), ppl.math.exp(ppl.Normal("scale")), shape=size)
    return _with_groups(model)


SCHOOL_MEANS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools(centred: bool, y=SCHOOL_MEANS, sigma=SCHOOL_ERRORS) -> tuple[Target, tuple[Group, ...]]:
    """mu ~ N(0, 5), log tau with tau ~ HalfCauchy(5), then one effect for each school."""
    with ppl.Model() as model:
        mu, tau = ppl.Normal("mu", 0, 5), ppl.HalfCauchy("tau", 5)
        effects = ppl.Normal("effects", *((mu, tau) if centred else ()), shape=len(y))
        ppl.Normal("y", effects if centred else mu + tau * effects, sigma, observed=y)
    return _with_groups(model)


def schools_log_tau_cdf(y, sigma):
    """With the effects and their mean integrated out in closed form."""
    grid = np.linspace(-12, 7, 4000)
    variances = sigma**2 + np.exp(2 * grid)[:, None]
    precision, pull = 1 / 25 + (1 / variances).sum(axis=1), (y / variances).sum(axis=1)
    evidence = pull**2 / precision - (y**2 / variances + np.log(variances)).sum(axis=1) - np.log(precision)
    logp = evidence / 2 + grid - np.log1p(np.exp(2 * grid) / 25)
    weights = np.exp(logp - logp.max())
    return lambda x: np.interp(x, grid, (np.cumsum(weights) - weights / 2) / weights.sum())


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
