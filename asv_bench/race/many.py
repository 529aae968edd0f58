"""One model on many small data sets: `ppl.sample_many`, or a loop of nutpie's `with_data` and `sample`.

Run it with the Python that has the engine. It prints one line of JSON for each model.
"""

import argparse
import importlib
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

FIT = {"draws": 1000, "chains": 4, "cores": 2}
GROUPS = 5

Dataset = dict[str, np.ndarray]


def simulate(model: str, rng: np.random.Generator) -> Dataset:
    rows = rng.integers(20, 200)
    x, slope = rng.normal(size=rows), rng.normal()
    if model == "linear":
        return {"x": x, "y": rng.normal(1 + slope * x, 0.5)}
    if model == "logistic":
        return {"x": x, "y": rng.binomial(1, 1 / (1 + np.exp(-slope * x)))}
    group = rng.integers(GROUPS, size=rows)
    rate = np.exp(rng.normal(1, 0.5, GROUPS)[group] + 0.3 * slope * x)
    return {"x": x, "group": group, "y": rng.poisson(rate)}


def build(pm: Any, model: str, first: Dataset) -> Any:
    with pm.Model() as built:
        data = {name: pm.Data(name, values) for name, values in first.items()}
        mean = pm.Normal("intercept", 0, 2) + pm.Normal("slope", 0, 2) * data["x"]
        response = {"observed": data["y"], "shape": data["x"].shape}
        if model == "linear":
            pm.Normal("response", mean, pm.HalfNormal("sigma", 1), **response)
        elif model == "logistic":
            pm.Bernoulli("response", logit_p=mean, **response)
        else:
            effect = pm.HalfNormal("tau", 1) * pm.Normal("z", 0, 1, shape=GROUPS)
            pm.Poisson("response", pm.math.exp(mean + effect[data["group"]]), **response)
    return built


def fitter(engine: str, model: str, first: Dataset) -> Callable[[list[Dataset]], list[Any]]:
    pm = importlib.import_module("ppl_logp" if engine == "ppl_logp" else "pymc")
    built = build(pm, model, first)
    if engine == "ppl_logp":
        quiet = {"progressbar": False, "compute_convergence_checks": False}
        return lambda datasets: pm.sample_many(built, datasets, random_seed=1, **FIT, **quiet)
    import nutpie

    compiled = nutpie.compile_pymc_model(built)
    return lambda datasets: [
        nutpie.sample(compiled.with_data(**data), seed=seed, progress_bar=False, **FIT)
        for seed, data in enumerate(datasets, 1)
    ]


def race(engine: str, model: str, count: int) -> dict[str, Any]:
    """`seconds` leaves out `setup_seconds`: building the model, compiling it, and one fit of other data."""
    import arviz

    rng = np.random.default_rng(0)
    first, *datasets = (simulate(model, rng) for _ in range(count + 1))
    start = time.perf_counter()
    fit = fitter(engine, model, first)
    fit([first])
    ready = time.perf_counter()
    fits = fit(datasets)
    seconds = time.perf_counter() - ready
    sizes = [min(float(x.min()) for x in arviz.ess(each).data_vars.values()) for each in fits[:20]]
    return {
        "engine": engine,
        "model": model,
        "setup_seconds": round(ready - start, 3),
        "seconds": round(seconds, 3),
        "median_ess": round(np.median(sizes)),
        "mean_slope": round(np.mean([float(each.posterior["slope"].mean()) for each in fits]), 4),
    }


if __name__ == "__main__":
    models = ["linear", "logistic", "grouped_counts"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=("ppl_logp", "nutpie"))
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--count", type=int, default=200)
    args = parser.parse_args()
    for name in args.models:
        print(json.dumps(race(args.engine, name, args.count)), flush=True)
