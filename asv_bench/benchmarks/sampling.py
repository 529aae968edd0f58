"""Whole fits: 4 chains of 1,000 draws on 2 cores, warm-up and the result included, compilation not."""

import time
from typing import Any

import ppl_logp as ppl

from . import suite
from .suite.measures import FIT, quality

Figures = dict[tuple[str, str], dict[str, float]]


def fit(model: Any, step: str = "NUTS", **options: Any) -> Any:
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    return ppl.sample(model=model, step=getattr(ppl, step)(), random_seed=1, **quiet, **FIT | options)


def measured_fit(model: Any, step: str = "NUTS") -> dict[str, float]:
    fit(model, step, draws=2, tune=2)
    start = time.perf_counter()
    result = fit(model, step)
    return {"seconds": time.perf_counter() - start, **quality(result)}


class Fits:
    params = (suite.TEN, ["NUTS", "HMC"])
    param_names = ("model", "step")

    def setup_cache(self) -> Figures:
        return {
            (name, step): measured_fit(suite.build(ppl, name), step)
            for name in suite.TEN
            for step in self.params[1]
        }

    def track_bulk_ess_per_second(self, figures: Figures, *key: str) -> float:
        return figures[key]["bulk_ess"] / figures[key]["seconds"]

    def track_tail_ess_per_second(self, figures: Figures, *key: str) -> float:
        return figures[key]["tail_ess"] / figures[key]["seconds"]

    def track_gradients_per_effective_draw(self, figures: Figures, *key: str) -> float:
        return figures[key]["gradients"] / figures[key]["bulk_ess"]

    track_bulk_ess_per_second.unit = track_tail_ess_per_second.unit = "ESS/s"
    track_gradients_per_effective_draw.unit = "gradients"


class DiscreteFits:
    params = (suite.DISCRETE,)
    param_names = ("model",)
    unit = "ESS/s"

    def track_bulk_ess_per_second(self, name: str) -> float:
        figures = measured_fit(suite.build(ppl, name))
        return figures["bulk_ess"] / figures["seconds"]


class Data:
    def track_is_simulated(self) -> int:
        """1 where POSTERIORDB is not set, and so every model runs on simulated data."""
        return int("simulated" in suite.source())

    track_is_simulated.unit = "flag"


class Memory:
    params = (suite.TEN,)
    param_names = ("model",)

    def peakmem_fit(self, name: str) -> None:
        fit(suite.build(ppl, name))
