"""Real PyMC models: those that libraries build, beside nutpie, and the ten, beside our own classes."""

import argparse
import importlib
import os
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
from benchmarks import suite
from benchmarks.suite import downstream
from benchmarks.suite.measures import FIT, disagreement, quality

from .report import figure, table
from .runner import UNSET

_QUIET = {"progressbar": False, "compute_convergence_checks": False}


def _drop_commas_from_dims(model: Any) -> None:
    """nutpie splits a dim's name at commas, which Bambi's terms have."""
    model.add_coords({dim.replace(",", ""): x for dim, x in model.coords.items() if "," in dim})
    for name, dims in model.named_vars_to_dims.items():
        model.named_vars_to_dims[name] = tuple(dim.replace(",", "") for dim in dims)


def _fit_downstream(engine: str, name: str, seeds: int) -> dict[str, Any]:
    """The first fit runs from the built model to the draws, and the others are scored."""
    warnings.simplefilter("ignore")
    import pymc

    model = suite.build(pymc, name)
    if engine == "nutpie":
        _drop_commas_from_dims(model)
    names, start = [x.name for x in model.free_RVs], time.perf_counter()
    library = importlib.import_module(engine)
    compiled = library.compile_pymc_model(model, var_names=names) if engine == "nutpie" else None

    def fit(seed: int) -> Any:
        if compiled:
            return library.sample(compiled, seed=seed, progress_bar=False, **FIT)
        return library.sample(model=model, var_names=names, random_seed=seed, **FIT, **_QUIET)

    fit(0)
    figures: dict[str, Any] = {"first": time.perf_counter() - start}
    if seeds:
        speeds, results = zip(*(_speed(fit, seed) for seed in range(1, seeds + 1)), strict=True)
        figures["draws"] = {x: results[0].posterior[x].values for x in names}
        figures |= quality(results[0]) | {"speed": statistics.median(speeds)}
    return figures


def _speed(fit: Any, seed: int) -> tuple[float, Any]:
    start = time.perf_counter()
    result = fit(seed)
    seconds = time.perf_counter() - start
    return quality(result)["bulk_ess"] / seconds, result


def _both_front_ends(name: str, seeds: int) -> list[float]:
    """They take turns, so that a drift in the machine's speed reaches both."""
    import pymc

    import ppl_logp

    models = [suite.build(library, name) for library in (pymc, ppl_logp)]
    fits = [lambda k, x=x: ppl_logp.sample(model=x, random_seed=k, **FIT, **_QUIET) for x in models]
    speeds = [[_speed(fit, seed)[0] for fit in fits] for seed in range(seeds + 1)]
    return np.median(speeds[1:], axis=0).tolist()


def _in_new_process(*call: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(*call).result()


def _with_means(head: list[str], rows: dict[str, list[Any]]) -> str:
    ratios = [k for k, title in enumerate(head[1:]) if title == "ratio"]
    means = {k: statistics.geometric_mean(row[k] for row in rows.values()) for k in ratios}
    rows = rows | {"**geometric mean**": [means.get(k, "") for k in range(len(head) - 1)]}
    cells = [
        [x if isinstance(x, str) else figure(x, "×" * (k in ratios)) for k, x in enumerate(row)]
        for row in rows.values()
    ]
    return table(head, ([name, *row] for name, row in zip(rows, cells, strict=True)))


def _downstream_row(name: str, seeds: int) -> list[Any]:
    ours, peer = (_in_new_process(_fit_downstream, x, name, seeds) for x in ("ppl_logp", "nutpie"))
    return [
        *(ours["speed"], peer["speed"], ours["speed"] / peer["speed"]),
        *(ours["first"], peer["first"], peer["first"] / ours["first"]),
        f"{ours['r_hat']:.3f} / {peer['r_hat']:.3f}",
        f"{ours['divergences']} / {peer['divergences']}",
        disagreement(ours["draws"], peer["draws"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m race.from_pymc", description=__doc__)
    parser.add_argument("models", nargs="*", default=[*downstream.MODELS, *suite.TEN])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in UNSET:
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}/pytensor"
        os.environ.update(PPL_LOGP_CACHE_DIR=f"{cache}/ppl_logp", NUMBA_CACHE_DIR=f"{cache}/numba")
        if names := [name for name in args.models if name in downstream.MODELS]:
            for engine in ("ppl_logp", "nutpie"):
                _in_new_process(_fit_downstream, engine, "dugongs", 0)
            head = ["", "ESS/s: ppl_logp", "nutpie", "ratio", "first fit, s: ppl_logp", "nutpie", "ratio"]
            rows = {name: _downstream_row(name, args.seeds) for name in names}
            print(_with_means([*head, "R-hat", "divergences", "z, peer"], rows), end="\n\n", flush=True)
        if names := [name for name in args.models if name not in downstream.MODELS]:
            speeds = {name: _in_new_process(_both_front_ends, name, 3 * args.seeds) for name in names}
            rows = {name: [theirs, own, theirs / own] for name, (theirs, own) in speeds.items()}
            print(_with_means(["ESS/s", "built with pymc", "with ppl_logp", "ratio"], rows))


if __name__ == "__main__":
    main()
