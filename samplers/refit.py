"""The end of a warm-up window: a new centring and a new metric from its draws.

For a small model one fit takes as long as a thousand draws, so parts with little to gain are skipped.
"""

from dataclasses import dataclass, replace

import numpy as np

from ppl_logp.samplers.centring import Centring, fit_centring
from ppl_logp.samplers.curvature import Curvature
from ppl_logp.samplers.engine import Engine
from ppl_logp.samplers.layout import DIAGONAL, Array
from ppl_logp.samplers.metric import Metric, MetricFit, Moments, effective_draws, step_cost, steps_per_time
from ppl_logp.samplers.schedule import FEWEST_STEPS

# A fit may cost as much as this many draws, and this many operations however cheap they are.
_BUDGET_IN_DRAWS, _LEAST_BUDGET = 60, 1e6
# A map under which no coordinate spreads further than this is left as it is.
_GOOD_SPREAD = 1.4
# A map whose own rows spread no further than this has all but integrated its groups out.
_EXACT_SPREAD = 1.1
# Draws may have missed the neck of a funnel, where a map earns its keep, so it gets the benefit of the doubt.
# That doubles once it has served for many draws, since a promise leaves out what a low-rank metric adds.
_HANDICAP_WITHOUT_MAP, _MANY_DRAWS = 2.0, 100


@dataclass(frozen=True, eq=False)
class Evidence:
    """A window's draws and gradients in the target's coordinates. The last is the chain's current point."""

    x: Array
    gradients: Array
    settled: bool
    steps_per_draw: float
    #: The most in any window so far, which is what a correlated metric is saving.
    most_steps_per_draw: float


class _View:
    """The evidence under one map, with the means taken off."""

    def __init__(self, engine: Engine, centring: Centring | None, evidence: Evidence) -> None:
        positions, slopes = engine.pull_back(centring, evidence.x, evidence.gradients)
        self.centring, self.last = centring, positions[-1].copy()
        mapped = engine.arrangement if centring else None
        self.gradient_cost = engine.target.cost + (mapped.cost if mapped else 0)
        self.mean = positions.sum(axis=0) / len(positions)
        mean_force = slopes.sum(axis=0) / len(slopes)
        self.draws, self.forces = positions - self.mean, slopes - mean_force
        self.moments = Moments.of(self.draws, self.forces, mean_force)
        self.widest = float(self.moments.spread.max())
        moved = mapped.n_moved if mapped else 0
        self.is_exact = moved > 0 and self.moments.spread[:moved].max() < _EXACT_SPREAD

    def promised_cost(self) -> float:
        """Relative operations per effective draw. A scale that is tied to its group moves by diffusion."""
        ndim = len(self.mean)
        steps = self.widest * steps_per_time(np.square(self.moments.spread - 1).sum(), ndim)
        return steps * (self.gradient_cost + step_cost(ndim)) if np.isfinite(self.forces).all() else np.inf


def refit(engine: Engine, evidence: Evidence, choice: str) -> float:
    """Set the engine's map and metric, and return the effective draws. An exception changes nothing."""
    old_centring, old_metric, old_position = engine.centring, engine.metric, engine.vectors[0].copy()
    spent = engine.native.counts.gradients
    try:
        view = _best_view(engine, evidence)
        effective, same_map = effective_draws(view.draws), view.centring is old_centring
        metric = _fit_metric(engine, view, evidence, effective, old_metric if same_map else None, choice)
    except BaseException:
        engine.set_centring(old_centring)
        engine.native.counts.gradients = spent
        raise
    engine.set_centring(view.centring)
    engine.set_metric(metric if evidence.settled else replace(metric, frequency=0.0))
    if not engine.move_to(old_position if same_map else view.last):
        # A new map can round the point out of the support.
        engine.set_centring(old_centring)
        engine.set_metric(old_metric)
        engine.move_to(old_position)
    elif not (same_map and old_metric.frequency):
        engine.native.tuner.step = 0.5 / max(metric.frequency, 1.0)
    return effective


def _best_view(engine: Engine, evidence: Evidence) -> _View:
    """The evidence under no map, the present one or a new one, whichever promises the cheapest sampling."""
    arrangement, present = engine.arrangement, _View(engine, engine.centring, evidence)
    is_good = present.widest < _GOOD_SPREAD or evidence.steps_per_draw <= FEWEST_STEPS
    if arrangement is None or not evidence.settled or (present.centring and is_good):
        return present
    unmapped = _View(engine, None, evidence) if present.centring else present
    has_served = present.centring is not None and len(evidence.x) > _MANY_DRAWS
    best, least = unmapped, unmapped.promised_cost() * _HANDICAP_WITHOUT_MAP ** (1 + has_served)

    def cost_of(view: _View) -> float:
        # An exact map leaves only what a metric can mend, while a scale without one drags its group along.
        return view.promised_cost() / (unmapped.widest**2 if view.is_exact else 1.0)

    if present.centring and (cost := cost_of(present)) < least:
        best, least = present, cost
    plain = engine.pull_back(Centring.non_centred(arrangement), evidence.x, evidence.gradients)
    if (fitted := fit_centring(arrangement, evidence.x, *plain, engine.slopes_at)) is None:
        return best
    view = _View(engine, fitted, evidence)
    return view if cost_of(view) < least else best


def _fit_metric(
    engine: Engine, view: _View, evidence: Evidence, effective: float, old: Metric | None, choice: str
) -> Metric:
    """`old` is the metric that the window ran with, unless the map has changed."""
    steps = evidence.most_steps_per_draw if old is None or old.kind != DIAGONAL else evidence.steps_per_draw
    if choice == "auto":
        ran_well = steps <= FEWEST_STEPS and 3 * effective > len(view.draws)
        # A map has taken out the correlations that it knows; the next window will show if more is needed.
        is_mapped = view.centring is not None and view.widest < _GOOD_SPREAD ** (1 if old else 3)
        choice = "diag" if ran_well or is_mapped else choice

    def hessian(lengths: Array) -> Array:
        curvature = Curvature(lambda points: engine.slopes_at(view.centring, points), view.mean, lengths)
        return curvature.times(np.eye(engine.ndim))

    budget = _BUDGET_IN_DRAWS * steps * (view.gradient_cost + step_cost(engine.ndim)) + _LEAST_BUDGET
    fit = MetricFit(choice, view.gradient_cost, budget, hessian)
    return fit(view.draws, view.forces, view.moments, evidence.settled, old.scale if old else 1.0)
