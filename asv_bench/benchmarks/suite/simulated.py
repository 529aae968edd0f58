"""Stand-ins for posteriordb's data sets, with the same names and shapes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

__all__ = ["SIMULATORS"]

Data = dict[str, Any]


def _coins(rng: Generator, logits: np.ndarray) -> np.ndarray:
    return (rng.logistic(size=logits.shape) < logits).astype(int)


def _schools(rng: Generator) -> Data:
    sigma = rng.uniform(9, 18, 8)
    return {"y": rng.normal(rng.normal(5, 4, 8), sigma), "sigma": sigma}


def _radon(rows: int, counties: int, rng: Generator) -> Data:
    county = np.sort(rng.choice(counties, rows, p=rng.dirichlet(np.ones(counties))))
    floor, uranium = (rng.random(rows) < 0.3).astype(int), rng.normal(0, 0.4, counties)[county]
    mu = (
        rng.normal(1.3, 0.5, counties)[county] + rng.normal(-0.6, 0.2, counties)[county] * floor + uranium / 2
    )
    columns = {"county_idx": county + 1, "floor_measure": floor, "log_uppm": uranium}
    return {"J": counties, "log_radon": rng.normal(mu, 0.8), **columns}


def _diamonds(rng: Generator) -> Data:
    x = rng.normal(size=(5000, 24))
    x[:, 1:4] = x[:, :1] + 0.03 * x[:, 1:4]
    return {"X": np.column_stack([np.ones(5000), x]), "Y": rng.normal(8 + x @ rng.normal(0, 0.3, 24), 0.12)}


def _autoregression(rng: Generator) -> Data:
    y = rng.normal(0, 0.15, 200)
    for t in range(5, 200):
        y[t] += y[t - 5 : t] @ [-0.3, 0, 0.1, 0.4, 0.7]
    return {"K": 5, "T": 200, "y": y}


def _wells(rng: Generator) -> Data:
    distance, arsenic = rng.gamma(2, 24, 3020), 0.5 + rng.exponential(1.2, 3020)
    return {"dist": distance, "arsenic": arsenic, "switched": _coins(rng, 0.45 * arsenic - 0.009 * distance)}


def _election(rng: Generator) -> Data:
    rows, counts = 11566, {"age": 4, "edu": 4, "age_edu": 16, "state": 51, "region_full": 5}
    age, edu, state = (rng.integers(0, counts[name], rows) for name in ("age", "edu", "state"))
    levels = {"age": age, "edu": edu, "age_edu": 4 * age + edu, "state": state, "region_full": state % 5}
    black, female = ((rng.random(rows) < share).astype(int) for share in (0.08, 0.57))
    previous = rng.normal(0.54, 0.07, 51)[state]
    logits = (
        4 * previous - 1.8 - 1.7 * black + sum(rng.normal(0, 0.2, counts[k])[v] for k, v in levels.items())
    )
    columns = {"black": black, "female": female, "v_prev_full": previous, "y": _coins(rng, logits)}
    return columns | {k: v + 1 for k, v in levels.items()} | {f"n_{k}": n for k, n in counts.items()}


def _answers(items: int, people: int, rng: Generator) -> Data:
    slope, difficulty = rng.lognormal(0, 0.4, (items, 1)), rng.normal(-0.6, 1.5, (items, 1))
    return {"I": items, "J": people, "y": _coins(rng, slope * (rng.normal(size=people) - difficulty))}


def _sat(rng: Generator) -> Data:
    wide, (item, person) = _answers(32, 600, rng), np.indices((32, 600)).reshape(2, -1)
    return wide | {"ii": item + 1, "jj": person + 1, "y": wide["y"].ravel()}


def _garch(rng: Generator) -> Data:
    shocks, variance = rng.normal(size=200), 0.25
    for t in range(200):
        shocks[t] *= np.sqrt(variance)
        variance = 1.5 + 0.5 * shocks[t] ** 2 + 0.3 * variance
    return {"T": 200, "y": 5 + shocks, "sigma1": 0.5}


def _smooth(rng: Generator) -> Data:
    x = np.linspace(-10, 10, 11)
    return {"N": 11, "x": x, "y": rng.normal(3 + 1.5 * np.sin(x / 4), 1)}


def _kidiq(rng: Generator) -> Data:
    school, iq = (rng.random(434) < 0.8).astype(int), rng.normal(100, 15, 434)
    return {"mom_hs": school, "mom_iq": iq, "kid_score": rng.normal(26 + 6 * school + 0.56 * iq, 18)}


def _mesquite(rng: Generator) -> Data:
    names, size = ("diam1", "diam2", "canopy_height", "total_height", "density"), rng.normal(0, 0.4, 46)
    columns = {name: rng.lognormal(size, 0.2) for name in names}
    return {"N": 46, "group": rng.integers(0, 2, 46), "weight": rng.lognormal(6 + 2 * size, 0.3), **columns}


def _surgical(rng: Generator) -> Data:
    operations = rng.integers(47, 810, 12)
    return {"N": 12, "n": operations, "r": rng.binomial(operations, rng.beta(6, 75, 12))}


def _dugongs(rng: Generator) -> Data:
    age = np.geomspace(1, 31.5, 27)
    return {"x": age, "Y": rng.normal(2.65 - 0.87**age, 0.1)}


def _ovarian(rng: Generator) -> Data:
    x = rng.normal(size=(54, 1536))
    priors = {"scale_icept": 5, "scale_global": 4e-4, "nu_global": 1, "nu_local": 1, "slab_scale": 2}
    return {"d": 1536, "x": x, "y": _coins(rng, 3 * x[:, 0]), "slab_df": 100, **priors}


def _pilots(rng: Generator) -> Data:
    group, scenario = np.indices((5, 8)).reshape(2, -1)
    y = rng.normal(rng.normal(0.44, 0.3, 8)[scenario], 0.2)
    return {"n_groups": 5, "n_scenarios": 8, "group_id": group + 1, "scenario_id": scenario + 1, "y": y}


def _lynx_hare(rng: Generator) -> Data:
    z, path = np.array([34.0, 6.0]), []
    for _ in range(20):
        for _ in range(1000):
            z = z * np.exp(np.array([0.55 - 0.028 * z[1], 0.024 * z[0] - 0.8]) / 1000)
        path.append(z)
    return {"N": 20, "y_init": np.array([30, 4]), "y": rng.lognormal(np.log(path), 0.25)}


def _tracts(rng: Generator) -> Data:
    """A lattice of 17 by 113 areas."""
    areas = np.arange(1921).reshape(17, 113)
    one, other = (np.append(areas[:, across], areas[across]) + 1 for across in (slice(-1), slice(1, None)))
    exposure, field = rng.gamma(4, 1, 1921), np.sin(areas // 113 / 3) * np.cos(areas % 113 / 9)
    y = rng.poisson(exposure * np.exp(field.ravel() + rng.normal(0, 0.3, 1921)))
    return {"N": 1921, "node1": one, "node2": other, "E": exposure, "y": y, "scaling_factor": 0.7}


SIMULATORS: dict[str, Callable[[Generator], Data]] = {
    "eight_schools": _schools,
    "radon_all": functools.partial(_radon, 12573, 386),
    "diamonds": _diamonds,
    "arK": _autoregression,
    "wells_data": _wells,
    "election88": _election,
    "irt_2pl": functools.partial(_answers, 20, 100),
    "low_dim_gauss_mix": lambda rng: {"y": rng.normal(np.where(rng.random(1000) < 0.6, -2.7, 2.9))},
    "gp_pois_regr": _smooth,
    "garch": _garch,
    "radon_mn": functools.partial(_radon, 919, 85),
    "kidiq": _kidiq,
    "mesquite": _mesquite,
    "sat": _sat,
    "surgical_data": _surgical,
    "dugongs_data": _dugongs,
    "ovarian": _ovarian,
    "pilots": _pilots,
    "hmm_example": lambda rng: {"y": rng.normal(3 + 6 * (np.cumsum(rng.random(100) < 0.15) % 2))},
    "traffic_accident_nyc": _tracts,
    "hudson_lynx_hare": _lynx_hare,
}
