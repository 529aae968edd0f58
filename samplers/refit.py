"""The end of a warm-up window: a new centring and a new metric from its draws."""

from dataclasses import dataclass, replace

import numpy as np

from ppl_logp.samplers.centring import Centring, fit_centring
from ppl_logp.samplers.curvature import Curvature
from ppl_logp.samplers.engine import Engine, Interrupted
from ppl_logp.samplers.layout import Array
from ppl_logp.samplers.metric import MetricFit
from ppl_logp.samplers.moments import Moments, effective_draws, step_cost, steps_per_time

# A fit may cost as much as this many draws, and this many operations however cheap they are.
_BUDGET_IN_DRAWS, _LEAST_BUDGET = 60, 1e6
# Fewer independent draws than this say little about correlations.
_MIXED = 8
_SERVED = 100
# The draws may have missed the neck of a funnel, where a map earns its keep, so it gets the benefit of doubt.
_HANDICAP_WITHOUT_MAP, _HANDICAP_OF_OLD_MAP = 2.0, 1.05


@dataclass(frozen=True, eq=False)
class _View:
    """The window under one map, with the means taken off."""

    centring: Centring | None
    gradient_cost: float
    draws: Array
    forces: Array
    mean: Array
    last: Array

    @classmethod
    def of(cls, engine: Engine, centring: Centring | None, x: Array, gradients: Array) -> "_View":
        positions, slopes = engine.pull_back(centring, x, gradients)
        cost = engine.target.cost + (engine.arrangement.cost if engine.arrangement and centring else 0.0)
        mean = positions.sum(axis=0) / len(x)
        forces = slopes - slopes.sum(axis=0) / len(x)
        return cls(centring, cost, positions - mean, forces, mean, positions[-1].copy())

    def promised_cost(self) -> float:
        """Operations per effective draw, up to a factor. A scale that is tied to its group moves by diffusion."""
        spread, ndim = Moments.of(self.draws, self.forces).spread, len(self.mean)
        steps = spread.max() * steps_per_time(np.square(spread - 1).sum(), ndim)
        return float(steps * (self.gradient_cost + step_cost(ndim)))


def refit(
    engine: Engine, x: Array, gradients: Array, choice: str, settled: bool, steps_per_draw: float
) -> float:
    """Set the engine's geometry from draws that end at its current point, and return their effective number.

    If it raises `Interrupted`, the engine is as it was.
    """
    old_centring, old_metric, old_position = engine.centring, engine.metric, engine.vectors[0].copy()
    spent = engine.native.counts.gradients
    try:
        view = _best_view(engine, x, gradients) if settled else _View.of(engine, old_centring, x, gradients)
        effective = effective_draws(view.draws)

        def hessian(lengths: Array) -> Array:
            curvature = Curvature(lambda points: engine.slopes_at(view.centring, points), view.mean, lengths)
            return curvature.times(np.eye(engine.ndim))

        draw_cost = steps_per_draw * (view.gradient_cost + float(step_cost(engine.ndim)))
        fit = MetricFit(choice, view.gradient_cost, _BUDGET_IN_DRAWS * draw_cost + _LEAST_BUDGET, hessian)
        same_map = view.centring is old_centring
        fallback = old_metric.scale if same_map else np.ones(engine.ndim)
        metric = fit(view.draws, view.forces, settled and effective >= _MIXED, fallback)
    except Interrupted:
        engine.set_centring(old_centring)
        engine.native.counts.gradients = spent
        raise
    engine.set_centring(view.centring)
    engine.set_metric(metric if settled else replace(metric, frequency=0.0))
    if not engine.move_to(old_position if same_map else view.last):
        # A new map can round the point out of the support.
        engine.set_centring(old_centring)
        engine.set_metric(old_metric)
        engine.move_to(old_position)
    elif not (same_map and old_metric.frequency):
        engine.native.tuner.step = 0.5 / max(metric.frequency, 1.0)
    return effective


def _best_view(engine: Engine, x: Array, gradients: Array) -> _View:
    """The draws under no map, the present one or a new one, whichever promises the cheapest sampling."""
    arrangement, present = engine.arrangement, engine.centring
    best = _View.of(engine, None, x, gradients)
    if arrangement is None:
        return best
    plain = engine.pull_back(Centring.non_centred(arrangement), x, gradients)
    fitted = fit_centring(arrangement, x, *plain, engine.slopes_at)
    # The promise leaves out what a low-rank metric adds, so a map that has served is not dropped lightly.
    least = _HANDICAP_WITHOUT_MAP ** (2 if present and len(x) > _SERVED else 1) * best.promised_cost()
    for centring, handicap in ((present, _HANDICAP_OF_OLD_MAP), (fitted, 1.0)):
        if centring is not None:
            view = _View.of(engine, centring, x, gradients)
            if np.isfinite(view.forces).all() and (cost := handicap * view.promised_cost()) < least:
                best, least = view, cost
    return best
