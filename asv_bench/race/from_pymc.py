"""The ten models built with PyMC's classes, beside the same models built with ours. We fit both."""

import argparse
import statistics
from typing import Any

import numpy as np
import pymc
from benchmarks import suite
from benchmarks.suite.measures import FIT, QUIET, quality, timed

import ppl_logp

from .report import figure, table


def _speed(model: Any, seed: int) -> float:
    seconds, result = timed(lambda: ppl_logp.sample(model=model, random_seed=seed, **QUIET, **FIT))
    return quality(result)["bulk_ess"] / seconds


def _both_front_ends(name: str, seeds: int) -> list[float]:
    """They take turns, so that a drift in the machine's speed reaches both."""
    models = [suite.build(library, name) for library in (pymc, ppl_logp)]
    speeds = [[_speed(model, seed) for model in models] for seed in range(seeds + 1)]
    return np.median(speeds[1:], axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m race.from_pymc", description=__doc__)
    parser.add_argument("models", nargs="*", default=suite.TEN)
    parser.add_argument("--seeds", type=int, default=9)
    args = parser.parse_args()
    speeds = {name: _both_front_ends(name, args.seeds) for name in args.models}
    rows = [[name, figure(a), figure(b), figure(a / b, "×")] for name, (a, b) in speeds.items()]
    mean = figure(statistics.geometric_mean(a / b for a, b in speeds.values()), "×")
    print(
        table(
            ["ESS/s", "built with pymc", "with ppl_logp", "ratio"],
            [*rows, ["**geometric mean**", "", "", mean]],
        )
    )


if __name__ == "__main__":
    main()
