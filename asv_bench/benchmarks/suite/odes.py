"""Differential equations: one that is not stiff, one that is, and a batch of subjects.

`race/stan/` has each in Stan. Only the first uses nothing but PyMC's API.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from .data import load_data

__all__ = ["MODELS", "problem"]

Data = dict[str, Any]


def _path(func: Any, y0: Any, times: np.ndarray, p: np.ndarray) -> np.ndarray:
    from scipy.integrate import solve_ivp

    return solve_ivp(
        lambda t, y: func(y, t, p), (0, times[-1]), y0, "LSODA", times, rtol=1e-8, atol=1e-12
    ).y.T


def _hunting(z: Any, t: Any, p: Any) -> list[Any]:
    return [z[0] * (p[0] - p[1] * z[1]), z[1] * (p[3] * z[0] - p[2])]


def predator_prey(pm: Any, d: Data) -> None:
    theta = pm.TruncatedNormal("theta", [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], lower=0)
    first = pm.LogNormal("z_init", np.log(10), 1, shape=2)
    sigma = pm.LogNormal("sigma", -1, 1, shape=2)
    years = np.arange(1.0, d["N"] + 1)
    later = pm.ode.DifferentialEquation(_hunting, years, n_states=2, n_theta=4)(first, theta)
    pm.LogNormal("y", pt.log(pt.vertical_stack(first[None], later)), sigma, observed=[d["y_init"], *d["y"]])


def _hares() -> tuple[Data, Data]:
    d = load_data("hudson_lynx_hare")
    point = {"theta": [0.55, 0.028, 0.8, 0.024], "z_init": [34.0, 6.0], "sigma": [0.25, 0.25]}
    return d | {"ts": np.arange(1.0, d["N"] + 1)}, point


def _robertson(y: Any, t: Any, k: Any) -> list[Any]:
    slow, fast = k[0] * y[0] - k[2] * y[1] * y[2], k[1] * y[1] ** 2
    return [-slow, slow - fast, fast]


def kinetics(pm: Any, d: Data | None) -> None:
    d = d or _reactions()[0]
    rates, sigma = pm.LogNormal("k", np.log(d["typical"]), 0.5), pm.HalfNormal("sigma", 0.2)
    pm.LogNormal("y", pt.log(pm.ode.solve(_robertson, [1, 0, 0], d["ts"], rates)), sigma, observed=d["y"])


def _reactions() -> tuple[Data, Data]:
    rates, times = np.array([0.04, 3e7, 1e4]), np.logspace(-1, 4, 20)
    y = np.random.default_rng(0).lognormal(np.log(_path(_robertson, [1, 0, 0], times, rates)), 0.1)
    return {"N": len(times), "ts": times, "typical": rates, "y": y}, {"k": rates, "sigma": 0.1}


def _saturable(y: Any, t: Any, p: Any) -> list[Any]:
    return [-p[0] * y[0], p[0] * y[0] - p[1] * y[1] / (p[2] + y[1])]


def population(pm: Any, d: Data | None) -> None:
    """An oral dose and saturable elimination, so that the system is not linear."""
    d = d or _subjects()[0]
    mu, omega = pm.Normal("mu", np.log(d["typical"]), 0.5), pm.HalfNormal("omega", 0.3, shape=3)
    theta, sigma = pt.exp(mu + omega * pm.Normal("z", shape=(d["S"], 3))), pm.HalfNormal("sigma", 0.3)
    states = pm.ode.solve(
        _saturable, [d["dose"], 0], d["ts"], theta, subject=np.repeat(range(d["S"]), d["counts"])
    )
    pm.Normal("y", states[:, 1], sigma, observed=d["y"])


def _subjects(count: int = 100) -> tuple[Data, Data]:
    rng, typical = np.random.default_rng(0), np.array([1.0, 1.2, 4.0])
    z, counts = rng.normal(size=(count, 3)), rng.integers(6, 13, count)
    times = [np.sort(24 * rng.uniform(0.1, 1, n) ** 2) for n in counts]
    paths = [_path(_saturable, [10, 0], t, typical * np.exp(0.25 * x)) for t, x in zip(times, z, strict=True)]
    y = rng.normal(np.concatenate(paths)[:, 1], 0.2)
    d = {"S": count, "N": len(y), "counts": counts, "ts": np.concatenate(times), "y": y}
    point = {"mu": np.log(typical), "omega": [0.25] * 3, "z": z, "sigma": 0.2}
    return d | {"typical": typical, "dose": 10.0}, point


def problem(name: str) -> tuple[Data, Data, np.ndarray]:
    """The data, and a point in the bulk of the posterior: by name, and flat and unconstrained."""
    d, point = {"predator_prey": _hares, "kinetics": _reactions, "population": _subjects}[name]()
    return (
        d,
        point,
        np.concatenate([np.ravel(x if k in ("mu", "z") else np.log(x)) for k, x in point.items()]),
    )


MODELS = {
    "predator_prey": (predator_prey, "hudson_lynx_hare-lotka_volterra"),
    "kinetics": (kinetics, ""),
    "population": (population, ""),
}
