"""`fit` against `pymc.fit` and pymc-extras' Pathfinder: the time to the same accuracy on PyMC's models.

Run it with a Python that has ppl_logp, PyMC and pymc-extras. The error is the root mean square, over the
elements of the free variables, of the mean's error in sds and of the log ratio of the sds, against 40,000
draws of NUTS. Each time is of a newly built model, through to its draws, with the disk caches warm.
"""

import argparse
import json
import logging
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from benchmarks import suite
from benchmarks.suite.measures import timed, timed_afresh

import ppl_logp as ppl

from .report import figure, table

DRAWS = 1000
# An error counts as the same within this factor. It is from so many draws, which are not timed.
SAME, JUDGED_DRAWS = 1.2, 4000
HEADS = {
    "advi": [
        "",
        "ours, s",
        "refit, s",
        "error",
        "k",
        "pymc.fit, s",
        "steps",
        "error",
        "ratio",
        "ratio, compiled",
    ],
    "pathfinder": ["", "ours, s", "refit, s", "error", "k", "pymc-extras, s", "error", "ratio"],
}


def _flat(model: Any, result: Any) -> np.ndarray:
    arrays = [result.posterior[x.name].values for x in model.free_RVs]
    return np.hstack([x.reshape(x.shape[0] * x.shape[1], -1) for x in arrays])


def judge(name: str, folder: Path) -> Callable[[Any], float]:
    model, path = suite.build(pm, name), folder / f"{name}-moments.npy"
    if not path.exists():
        options = {"var_names": model.free_RVs, "quiet": True, "compute_convergence_checks": False}
        truth = _flat(model, ppl.sample(10_000, model=model, random_seed=0, **options))
        np.save(path, [truth.mean(axis=0), truth.std(axis=0)])
    mean, sd = np.load(path)

    def error(result: Any) -> float:
        draws = _flat(model, result)
        errors = [(draws.mean(axis=0) - mean) / sd, np.log(draws.std(axis=0) / sd)]
        return float(np.sqrt(np.square(errors).mean()))

    return error


def _ours(name: str, method: str, error: Callable[[Any], float]) -> dict[str, float]:
    def run(model: Any, seed: int) -> Any:
        approx = ppl.fit(method=method, model=model, random_seed=seed, quiet=True)
        approx.sample(DRAWS)
        return approx

    run(suite.build(pm, name), 0)
    rows = []
    for seed in (1, 2, 3):
        fit = partial(run, suite.build(pm, name), seed)
        (first, approx), (again, _) = timed_afresh(fit), timed(fit)
        rows.append((first, again, error(approx.sample(JUDGED_DRAWS)), approx.pareto_k))
    return dict(zip(("seconds", "refit", "error", "k"), map(float, np.median(rows, axis=0)), strict=True))


def _their_advi(name: str, error: Callable[[Any], float], wanted: float, most: int) -> dict[str, Any]:
    """It is stopped at the first checkpoint that is as accurate, which no user could know."""
    model, marks, checkpoints = (
        suite.build(pm, name),
        [],
        {1, *np.geomspace(1000, most, 16).round().astype(int)},
    )

    def mark(approx: Any, _: Any, step: int) -> None:
        if step in checkpoints:
            marks.append((step, time.perf_counter() - start, [x.get_value() for x in approx.params]))

    start = time.perf_counter()
    approx = pm.fit(most, model=model, progressbar=False, random_seed=1, callbacks=[mark])
    first_draws, draws = (timed(partial(approx.sample, DRAWS))[0] for _ in range(2))
    for step, seconds, values in marks[1:]:
        for parameter, value in zip(approx.params, values, strict=True):
            parameter.set_value(value)
        found = {"steps": step, "seconds": seconds + first_draws, "refit": seconds - marks[0][1] + draws}
        found["error"] = error(approx.sample(JUDGED_DRAWS))
        if found["error"] <= SAME * wanted:
            break
    return found


def _their_pathfinder(name: str, error: Callable[[Any], float]) -> dict[str, Any]:
    from pymc_extras import fit_pathfinder

    run = partial(fit_pathfinder, suite.build(pm, name), num_draws=DRAWS, random_seed=1, progressbar=False)
    try:
        seconds, result = timed(run)
    except ValueError as failure:
        return {"failure": str(failure)}
    return {"seconds": seconds, "error": error(result)}


def _report(method: str, results: dict[str, Any]) -> str:
    rows, ratios = [], []
    for name, (ours, theirs) in results.items():
        if "failure" in theirs:
            rows.append([name, *map(figure, ours.values()), theirs["failure"], "", ""])
            continue
        ratios.append([theirs[key] / ours[key] for key in ("seconds", "refit") if key in theirs])
        bound = "> " * (theirs["error"] > SAME * ours["error"])
        cells = [
            *map(figure, ours.values()),
            *(figure(theirs[k]) for k in ("seconds", "steps", "error") if k in theirs),
        ]
        rows.append([name, *cells, *(bound + figure(x, "×") for x in ratios[-1])])
    means = [figure(statistics.geometric_mean(x), "×") for x in zip(*ratios, strict=True)]
    return table(
        HEADS[method], [*rows, ["geometric mean", *[""] * (len(HEADS[method]) - 1 - len(means)), *means]]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m race.approximations", description=__doc__)
    parser.add_argument("method", choices=list(HEADS))
    parser.add_argument("models", nargs="*", default=suite.TEN)
    parser.add_argument("--steps", type=int, default=30_000, help="after which pymc.fit is given up")
    parser.add_argument(
        "--output", type=Path, default=Path("race-results"), help="earlier models' results stay"
    )
    parser.add_argument("--warm", action="store_true", help="the peer's disk caches are filled already")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    path = args.output / f"{args.method}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in args.models:
        ours = _ours(name, args.method, error := judge(name, args.output))
        is_advi, is_cold = args.method == "advi", not args.warm or name == args.models[0]
        for steps in [2000] * is_cold + [args.steps]:
            theirs = (
                _their_advi(name, error, ours["error"], steps) if is_advi else _their_pathfinder(name, error)
            )
        results[name] = ours, theirs
        print(name, ours, theirs, flush=True)
        path.write_text(json.dumps(results, indent=1))
    path.with_suffix(".md").write_text(_report(args.method, results) + "\n")


if __name__ == "__main__":
    main()
