"""Each method, with a model that needs it."""

import importlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

import ppl_logp as ppl
from tools.stress import models

SEEDED = {"random_seed": 1, "quiet": True, "cores": 2}
CHAINS = 3

Arrays = dict[str, np.ndarray]


def arrays_of(fit: Any) -> Arrays:
    groups = {name: fit[name] for name in ("posterior", "sample_stats") if name in fit}
    return {f"{group}/{name}": x.values for group in groups for name, x in groups[group].data_vars.items()}


def _sample(model: Any, length: int = 200, has_worker: bool = False, **options: Any) -> Any:
    with ThreadPoolExecutor(1) as pool:
        options |= {"executor": pool} if has_worker else {}
        return ppl.sample(length, tune=length, chains=CHAINS, model=model, **SEEDED, **options)


def _smc(model: Any, length: int = 200) -> Any:
    return ppl.sample_smc(2 * length, chains=2, model=model, **SEEDED)


def _fit(method: str, model: Any, length: int = 200) -> Any:
    return ppl.fit(method=method, model=model, **SEEDED).sample(length)


def _evidence(model: Any, length: int = 200) -> Any:
    fit = _sample(model, length)
    figures = ppl.log_marginal_likelihood(fit, model)._asdict()
    return {"posterior": xr.Dataset(figures), "sample_stats": fit["sample_stats"]}


@dataclass(frozen=True)
class Job:
    declare: Callable[[Any, int], None]
    #: The usual size.
    rows: int
    method: Callable[..., Any] = _sample
    library: str = "ppl_logp"
    needs: str = "ppl_logp"
    #: The powers of the rows with which the job itself grows.
    time_power: int = 1
    memory_power: int = 1

    @property
    def has_store(self) -> bool:
        return getattr(self.method, "func", self.method) is _sample

    def build(self, scale: int = 1) -> Any:
        pm = importlib.import_module(self.library)
        with pm.Model() as model:
            self.declare(pm, scale * self.rows)
        return model


JOBS = {
    "labels": Job(models.labels, 1000),
    "markov_chain": Job(models.markov_chain, 500),
    "gibbs": Job(models.selection, 300),
    "latent_counts": Job(models.latent_counts, 200),
    "stepped_counts": Job(models.latent_counts, 200, partial(_sample, marginalize=False)),
    "map_groups": Job(models.groups, 2000),
    "map_walk": Job(models.walk, 500),
    "gp_series": Job(models.series_process, 300),
    "gp_dense": Job(models.dense_process, 40, time_power=3, memory_power=2),
    "gp_latent": Job(models.latent_process, 100),
    "ode": Job(models.growth, 100),
    "tempering": Job(models.two_modes, 300, partial(_sample, tempering=True)),
    "pymc": Job(models.groups, 2000, library="pymc", needs="pymc"),
    "jax": Job(models.logistic, 2000, partial(_sample, backend="jax"), needs="jax"),
    "smc": Job(models.two_modes, 2000, _smc),
    "advi": Job(models.groups, 2000, partial(_fit, "advi")),
    "fullrank_advi": Job(models.logistic, 5000, partial(_fit, "fullrank_advi")),
    "pathfinder": Job(models.groups, 2000, partial(_fit, "pathfinder")),
    "laplace": Job(models.logistic, 20_000, partial(_fit, "laplace")),
    "minibatch": Job(partial(models.logistic, batch_size=128), 20_000, partial(_fit, "advi")),
    "evidence": Job(models.groups, 1000, _evidence),
}
