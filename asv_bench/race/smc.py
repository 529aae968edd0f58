"""`sample_smc` against PyMC's: the time to the same accuracy on PyMC's models, with two chains on two cores.

PyMC runs once, with its default of 2,000 particles. Ours runs with 125, 250, ... 2,000, and its time is that
of the fewest that are as accurate. The error is that of `race.approximations`. A time is of a newly built
model, with the disk caches warm. Models with a flat prior are left out, since neither can start from it.
"""

import argparse
import json
import logging
import signal
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from benchmarks import suite
from benchmarks.suite.measures import QUIET, timed, timed_afresh

import ppl_logp as ppl

from .approximations import SAME, judge
from .report import figure, table

OPTIONS = {"chains": 2, "cores": 2, **QUIET}
HEADS = ["", "PyMC, s", "error", "particles", "ours, s", "error", "ratio", "2,000: s", "error", "ratio"]
MODELS = [name for name in suite.TEN if name not in ("wells", "garch")]


def _ours(name: str, error: Callable[[Any], float], draws: int) -> dict[str, float]:
    rows = []
    for seed in (1, 2, 3):
        seconds, fit = timed_afresh(
            partial(ppl.sample_smc, draws, model=suite.build(pm, name), random_seed=seed, **OPTIONS)
        )
        rows.append((seconds, error(fit)))
    seconds, found = np.median(rows, axis=0).tolist()
    return {"draws": draws, "seconds": seconds, "error": found}


def _theirs(name: str, error: Callable[[Any], float], limit: int) -> dict[str, Any]:
    def give_up(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    model = suite.build(pm, name)
    pm.smc.kernels.IMH(draws=10, model=model, random_seed=0)  # It compiles, which warms the disk cache.
    signal.alarm(limit)
    try:
        seconds, fit = timed(partial(pm.sample_smc, model=suite.build(pm, name), random_seed=1, **OPTIONS))
    except TimeoutError:
        return {"seconds": limit, "error": None}
    finally:
        signal.alarm(0)
    return {"seconds": seconds, "error": error(fit)}


def _race(name: str, limit: int, folder: Path) -> list[dict[str, Any]]:
    """Where PyMC is given up, its error is not known, and we get no credit for fewer particles."""
    error = judge(name, folder)
    ppl.sample_smc(50, model=suite.build(pm, name), **OPTIONS)
    theirs, default = _theirs(name, error, limit), _ours(name, error, 2000)
    fewer = (_ours(name, error, draws) for draws in (125, 250, 500, 1000) if theirs["error"])
    return [theirs, next((x for x in fewer if x["error"] <= SAME * theirs["error"]), default), default]


def _report(results: dict[str, Any]) -> str:
    rows, ratios = [], []
    for name, (theirs, same, default) in results.items():
        bound, cells = "" if theirs["error"] else "> ", []
        ratios.append([theirs["seconds"] / x["seconds"] for x in (same, default)])
        for ours, ratio in zip((same, default), ratios[-1], strict=True):
            cells += [figure(ours["seconds"]), figure(ours["error"]), bound + figure(ratio, "×")]
        error = figure(theirs["error"]) if theirs["error"] else "unfinished"
        rows.append([name, bound + figure(theirs["seconds"]), error, f"{same['draws']:,}", *cells])
    first, second = (figure(statistics.geometric_mean(x), "×") for x in zip(*ratios, strict=True))
    return table(HEADS, [*rows, ["geometric mean", *[""] * 5, first, "", "", second]])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m race.smc", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--limit", type=int, default=600, help="seconds, after which PyMC is given up")
    parser.add_argument("--output", type=Path, default=Path("race-results"), help="earlier results stay")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    path = args.output / "smc.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in args.models:
        results[name] = _race(name, args.limit, args.output)
        print(name, *results[name], flush=True)
        path.write_text(json.dumps(results, indent=1))
    path.with_suffix(".md").write_text(_report(results) + "\n")


if __name__ == "__main__":
    main()
