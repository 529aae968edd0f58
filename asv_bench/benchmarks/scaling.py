"""How the work grows with rows, parameters and variables, and what a second thread gains.

`python -m benchmarks.scaling` prints all the figures, without asv.
"""

import json
import os
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import ppl_logp as ppl
from ppl_logp.blas import single_threaded_blas

from .suite.measures import gradient_seconds, least_seconds, timed, timed_afresh
from .trial import cases, shrunk

COLUMNS = 8


def _regression(family: str, rows: int) -> Callable[[], Any]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, COLUMNS))
    y = x @ np.linspace(-1, 1, COLUMNS) + rng.logistic(size=rows)
    y = y > 0 if family == "logistic" else y

    def declare() -> Any:
        with ppl.Model() as model:
            mean = ppl.Normal("intercept") + x @ ppl.Normal("slopes", shape=COLUMNS)
            if family == "logistic":
                ppl.Bernoulli("y", logit_p=mean, observed=y)
            else:
                ppl.Normal("y", mean, ppl.HalfNormal("sigma"), observed=y)
        return model

    return declare


def _hierarchy(groups: int) -> Callable[[], Any]:
    """Ten rows of counts for each group, in random order."""
    rng = np.random.default_rng(0)
    group, x = rng.integers(groups, size=10 * groups), rng.standard_normal(10 * groups)
    y = rng.poisson(np.exp(rng.normal(1, 0.5, groups)[group] + 0.3 * x))

    def declare() -> Any:
        with ppl.Model() as model:
            effect = ppl.Normal("effect", ppl.Normal("mu"), ppl.HalfNormal("tau"), shape=groups)
            ppl.Poisson("y", ppl.math.exp(effect[group] + ppl.Normal("slope") * x), observed=y)
        return model

    return declare


def _scalars(count: int) -> Callable[[], Any]:
    """A model written as a Python loop, with one observation of each variable."""

    def declare() -> Any:
        with ppl.Model() as model:
            mu, tau = ppl.Normal("mu"), ppl.HalfNormal("tau")
            parts = [ppl.Normal(f"x{k}", mu, tau) for k in range(count)]
            ppl.Normal("y", ppl.math.stack(parts), observed=np.cos(np.arange(count)))
        return model

    return declare


def _costs(declare: Callable[[], Any]) -> dict[str, float]:
    """Memory is traced in a pass of its own, which also leaves the machine code ready for the timed one."""
    tracemalloc.start()
    f = declare().value_and_grad()
    held, peak = tracemalloc.get_traced_memory()
    workspace = f.new_workspace()
    chain = tracemalloc.get_traced_memory()[0] - held
    tracemalloc.stop()
    del f, workspace
    declaration, model = timed(declare)
    preparation, f = timed_afresh(model.value_and_grad)
    return {
        "declaration": declaration,
        "preparation": preparation,
        "gradient": gradient_seconds(f),
        "peak_bytes": peak,
        "chain_bytes": chain,
    }


class _Growth:
    timeout = 300

    def track_declaration(self, costs: dict[int, Any], size: int) -> float:
        return costs[size]["declaration"]

    def track_preparation(self, costs: dict[int, Any], size: int) -> float:
        return costs[size]["preparation"]

    def track_gradient(self, costs: dict[int, Any], size: int) -> float:
        return costs[size]["gradient"]

    def track_peak_memory(self, costs: dict[int, Any], size: int) -> float:
        return costs[size]["peak_bytes"]

    def track_memory_of_a_chain(self, costs: dict[int, Any], size: int) -> float:
        return costs[size]["chain_bytes"]

    track_declaration.unit = track_preparation.unit = track_gradient.unit = "seconds"
    track_peak_memory.unit = track_memory_of_a_chain.unit = "bytes"


class Rows(_Growth):
    """A logistic regression."""

    params = (cases([100_000, 1_000_000, 10_000_000]),)
    param_names = ("rows",)

    def setup_cache(self) -> dict[int, Any]:
        return {rows: _costs(_regression("logistic", rows)) for rows in self.params[0]}


class Parameters(_Growth):
    """A hierarchical Poisson regression."""

    params = (cases([1_000, 10_000, 100_000]),)
    param_names = ("parameters",)

    def setup_cache(self) -> dict[int, Any]:
        return {groups: _costs(_hierarchy(groups)) for groups in self.params[0]}


class LargeGradient:
    """The logistic regression. Bandwidth is the best rate at which one thread reads as much as its data."""

    timeout = 300

    def setup_cache(self) -> dict[str, float]:
        model = _regression("logistic", shrunk(1_000_000))()
        f, options = model.value_and_grad(), {"chains": 1, "random_seed": 1, "model": model, "quiet": True}
        fit = partial(ppl.sample, compute_convergence_checks=False, **options)
        fit(1, tune=0)
        one, two = (timed(partial(fit, 100, cores=cores))[0] for cores in (1, 2))
        figures = {"fit_speedup": one / two, "gradient_speedup": gradient_seconds(f) / gradient_seconds(f, 2)}

        rows = shrunk(10_000_000)
        seconds = gradient_seconds(_regression("logistic", rows)().value_and_grad())
        data = np.ones(rows * (COLUMNS + 1))
        with single_threaded_blas():
            reads = (data.max, data.sum, partial(data.dot, data))
            best = min(least_seconds(lambda count, f=f: [f() for _ in range(count)], 5) for f in reads)
        return figures | {"bandwidth_gb_per_s": data.nbytes / best / 1e9, "bandwidth_share": best / seconds}

    def track_two_thread_fit_speedup(self, figures: dict[str, float]) -> float:
        return figures["fit_speedup"]

    def track_two_thread_gradient_speedup(self, figures: dict[str, float]) -> float:
        return figures["gradient_speedup"]

    def track_share_of_memory_bandwidth(self, figures: dict[str, float]) -> float:
        return figures["bandwidth_share"]

    track_two_thread_fit_speedup.unit = track_two_thread_gradient_speedup.unit = "ratio"
    track_share_of_memory_bandwidth.unit = "ratio"


class GaussianRegression:
    """The rows reduce to one triangle, so the gradient should not depend on their number."""

    params = (cases([1_000, 1_000_000]),)
    param_names = ("rows",)
    unit = "seconds"

    def setup_cache(self) -> dict[int, float]:
        return {n: gradient_seconds(_regression("gaussian", n)().value_and_grad()) for n in self.params[0]}

    def track_gradient(self, seconds: dict[int, float], rows: int) -> float:
        return seconds[rows]


class ScalarVariables:
    """From a declared model to machine code, with the disk cache off."""

    params = (cases([100, 1_000]),)
    param_names = ("variables",)
    unit = "seconds"
    timeout = 300

    def setup_cache(self) -> dict[int, float]:
        with mock.patch.dict(os.environ, PPL_LOGP_CACHE_MB="0"):
            _scalars(2)().value_and_grad()
            return {count: timed(_scalars(count)().value_and_grad)[0] for count in self.params[0]}

    def track_compile(self, seconds: dict[int, float], count: int) -> float:
        return seconds[count]


if __name__ == "__main__":
    for kind in (Rows, Parameters, LargeGradient, GaussianRegression, ScalarVariables):
        print(kind.__name__, json.dumps(kind().setup_cache(), indent=1), flush=True)
