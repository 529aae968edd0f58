"""Runs one engine in this process, and prints each figure as a line of JSON as soon as it is known."""

import argparse
import functools
import importlib
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ENGINES = ("ppl_logp", "nutpie", "nutpie_low_rank", "pymc")
_LONG_FIT = 20.0
"""A first fit of more seconds than this is not repeated, since loading is a small part of it."""


def _say(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


def _prepare(engine: str, name: str, chains: int = 4) -> tuple[Callable[..., Any], Callable[[], float]]:
    """A function that fits the model, and one that times its gradient."""
    from benchmarks import suite
    from benchmarks.suite.measures import FIT, gradient_seconds

    pm = importlib.import_module("ppl_logp" if engine == "ppl_logp" else "pymc")
    model = suite.build(pm, name)
    if engine in ("ppl_logp", "pymc"):
        options = {"progressbar": False, "compute_convergence_checks": False, "nuts_sampler": "pymc"}
        fit = functools.partial(pm.sample, model=model, **FIT | {"chains": chains}, **options)
        return lambda seed, **more: fit(
            random_seed=seed, **more
        ), lambda: math.nan if model.discrete_value_vars else gradient_seconds(model.value_and_grad())
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    adaptation = "diag" if engine == "nutpie" else "low_rank"
    fit = functools.partial(
        nutpie.sample, compiled, adaptation=adaptation, progress_bar=False, **FIT | {"chains": chains}
    )
    return lambda seed, **more: fit(seed=seed, **more), lambda: _nutpie_gradient_seconds(compiled)


@functools.cache
def _nutpie_loop() -> Any:
    import numba

    @numba.njit
    def loop(callback: Any, q: Any, gradient: Any, logp: Any, data: Any, count: int) -> None:
        for _ in range(count):
            if callback(q.size, q.ctypes, gradient.ctypes, logp.ctypes, data.ctypes.data):
                raise ValueError("The density is not finite where it is to be timed.")

    return loop


def _nutpie_gradient_seconds(compiled: Any) -> float:
    import numpy as np
    from benchmarks.suite.measures import least_seconds, point

    callback, q = compiled.compiled_logp_func.ctypes, point(compiled.n_dim)
    data = compiled.user_data.reshape(1).view(np.uint8)
    return least_seconds(functools.partial(_nutpie_loop(), callback, q, np.empty_like(q), np.empty(1), data))


def race(engine: str, name: str, seeds: int, chains: int, save: Path) -> None:
    import numpy as np
    from benchmarks import suite
    from benchmarks.suite.measures import quality, worst_z

    fit, time_gradient = _prepare(engine, name, chains)

    def timed(seed: int) -> tuple[Any, float]:
        start = time.perf_counter()
        return fit(seed), time.perf_counter() - start

    first, first_seconds = None, 0.0
    if engine == "nutpie_low_rank":  # Its first fit is not reported, so a short one loads what it needs.
        fit(0, draws=2, tune=10)
    else:
        first, first_seconds = timed(1)
        _say(first_fit_at=time.time())
        if seeds:
            _say(gradient_s=time_gradient())
    for seed in range(1, seeds + 1):
        result, seconds = (first, first_seconds) if seed == 1 and first_seconds > _LONG_FIT else timed(seed)
        draws = {key: value.values for key, value in result.posterior.data_vars.items()}
        np.savez(save / f"{name}-{engine}-{seed}.npz", **draws)
        _say(seed=seed, seconds=seconds, worst_z=worst_z(suite.POSTERIORS[name][1], draws), **quality(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("model")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--save", type=Path, default=Path())
    parser.add_argument("--gradient-only", action="store_true")
    args = parser.parse_args()
    if args.gradient_only:
        _say(gradient_s=_prepare(args.engine, args.model)[1]())
    else:
        race(args.engine, args.model, args.seeds, args.chains, args.save)
