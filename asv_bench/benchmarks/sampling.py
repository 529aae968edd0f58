"""Whole fits: 4 chains of 1,000 draws on 2 cores, warm-up and the result included, compilation not."""

import itertools
from typing import Any

import ppl_logp as ppl

from . import suite
from .suite.measures import FIT, QUIET, quality, timed
from .trial import cases

Figures = dict[tuple[str, ...], dict[str, float]]


def fit(model: Any, step: str = "NUTS", **options: Any) -> Any:
    return ppl.sample(model=model, step=getattr(ppl, step)(), random_seed=1, **QUIET, **FIT | options)


def measured_fit(model: Any, step: str = "NUTS", **options: Any) -> dict[str, float]:
    fit(model, step, draws=2, tune=2, **options)
    seconds, result = timed(lambda: fit(model, step, **options))
    return {"seconds": seconds, **quality(result)}


def _measure_each(names: list[str]) -> Figures:
    """It leaves out a model whose library is not installed."""
    figures = {}
    for name in names:
        try:
            model = suite.build(ppl, name)
        except ModuleNotFoundError:
            continue
        figures[name,] = measured_fit(model, var_names=suite.recorded(name, model))
    return figures


class _Efficiency:
    """asv tells caches apart by the line of `setup_cache`, so each subclass has its own."""

    param_names: tuple[str, ...] = ("model",)
    timeout = 1800

    def setup(self, figures: Figures, *key: str) -> None:
        if key not in figures:
            raise NotImplementedError("the model's library is not installed")

    def track_bulk_ess_per_second(self, figures: Figures, *key: str) -> float:
        return figures[key]["bulk_ess"] / figures[key]["seconds"]

    def track_tail_ess_per_second(self, figures: Figures, *key: str) -> float:
        return figures[key]["tail_ess"] / figures[key]["seconds"]

    def track_gradients_per_effective_draw(self, figures: Figures, *key: str) -> float:
        return figures[key]["gradients"] / figures[key]["bulk_ess"]

    track_bulk_ess_per_second.unit = track_tail_ess_per_second.unit = "ESS/s"
    track_gradients_per_effective_draw.unit = "gradients"


class Fits(_Efficiency):
    params = (cases(suite.TEN), ["NUTS", "HMC"])
    param_names = ("model", "step")

    def setup_cache(self) -> Figures:
        keys = itertools.product(*self.params)
        return {(name, step): measured_fit(suite.build(ppl, name), step) for name, step in keys}


class HardFits(_Efficiency):
    params = (cases([*suite.HARD, *suite.PROCESSES]),)

    def setup_cache(self) -> Figures:
        return _measure_each(*self.params)


class DiscreteFits(_Efficiency):
    params = (cases(suite.DISCRETE),)

    def setup_cache(self) -> Figures:
        return _measure_each(*self.params)


class EquationFits(_Efficiency):
    params = (cases(suite.ODES),)

    def setup_cache(self) -> Figures:
        return _measure_each(*self.params)


class DownstreamFits(_Efficiency):
    """They need PyMC, and most need Bambi or pymc-marketing."""

    params = (cases(suite.DOWNSTREAM),)

    def setup_cache(self) -> Figures:
        return _measure_each(*self.params)


class Data:
    def track_is_simulated(self) -> int:
        """1 where POSTERIORDB is not set, and so every model runs on simulated data."""
        return int("simulated" in suite.source())

    track_is_simulated.unit = "flag"


class Memory:
    params = (cases(suite.TEN),)
    param_names = ("model",)

    def peakmem_fit(self, name: str) -> None:
        fit(suite.build(ppl, name))
