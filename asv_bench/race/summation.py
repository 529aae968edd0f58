"""Compares the stable sum with the flat add: time, error, and what each does to sampling."""

import argparse
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats
from benchmarks import suite
from benchmarks.suite.measures import FIT, QUIET, gradient_seconds, quality, timed

import ppl_logp as ppl

from .report import figure, table

SUMMATIONS = ("stable", "flat")


def huge_logp(summation: str) -> Any:
    """A hierarchy of 100 scalars, declared after a term of -1e14, at which doubles are 1/64 apart.

    That is the size of the log density of some billions of rows, or of a likelihood left unnormalised.
    """
    with ppl.Model(summation=summation) as model:
        mu = ppl.Normal("mu")
        ppl.Potential("offset", -1e14 + mu)
        for k, y in enumerate(np.random.default_rng(0).normal(0, 1.4, 100)):
            ppl.Normal(f"y{k}", ppl.Normal(f"effect{k}", mu), observed=y)
    return model


MODELS: dict[str, Callable[[str], Any]] = {
    "radon": lambda summation: suite.build(ppl, "radon", summation=summation),
    "huge logp": huge_logp,
}


def _error(model: Any, seed: int) -> float:
    """The distance from the exact sum of the factors' elements, averaged over points."""
    f, start = model.value_and_grad(), model.initial_point()
    factors = ppl.function(model.value_vars, list(model.logp(sum=False)))
    ends, errors = np.cumsum([x.size for x in start.values()]), []
    for q in np.random.default_rng(seed).normal(0, 0.3, (20, f.ndim)):
        parts = [
            x.reshape(like.shape) for x, like in zip(np.split(q, ends[:-1]), start.values(), strict=True)
        ]
        errors.append(abs(math.fsum([*np.concatenate(factors(*parts), axis=None), -f(q)[0]])))
    return float(np.mean(errors))


def _measure(model: Any, seed: int) -> dict[str, float]:
    seconds, result = timed(lambda: ppl.sample(model=model, random_seed=seed, **QUIET, **FIT))
    figures = quality(result)
    return {
        "gradient, ns": gradient_seconds(model.value_and_grad()) * 1e9,
        "error of the logp": _error(model, seed),
        "ESS per 1,000 gradients": 1000 * figures["bulk_ess"] / figures["gradients"],
        "ESS/s": figures["bulk_ess"] / seconds,
    }


def _interval(values: np.ndarray) -> str:
    """The geometric mean, with its 95% interval."""
    logs = np.log(values)
    margin = scipy.stats.t.ppf(0.975, len(logs) - 1) * scipy.stats.sem(logs)
    middle, low, high = (figure(math.exp(logs.mean() + k * margin)) for k in (0, -1, 1))
    return f"{middle} ({low} to {high})"


def compare(name: str, seeds: int) -> str:
    models = [MODELS[name](summation) for summation in SUMMATIONS]
    # The two take turns, so that a drift in the machine's speed falls on both. The first turn compiles.
    runs = [[_measure(model, seed) for model in models] for seed in range(seeds + 1)][1:]
    rows = []
    for key in runs[0][0]:
        stable, flat = np.array([[each[key] for each in pair] for pair in runs]).T
        rows.append([key, _interval(stable), _interval(flat), _interval(stable / flat)])
    return table([name, *SUMMATIONS, "stable / flat"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m race.summation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds
    print(f"On {suite.source()}.")
    for name in MODELS:
        print("\n" + compare(name, seeds), flush=True)
