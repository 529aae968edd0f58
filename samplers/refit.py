"""The end of a warm-up window: new coordinates and a new metric from its draws.

For a small model one fit takes as long as hundreds of draws, so parts with little to gain are skipped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl_logp.samplers.bends import LEAST_SPREAD, STRAIGHT, Bends
from ppl_logp.samplers.coordinates import Coordinates, Reparameterization, is_rounding
from ppl_logp.samplers.engine import Engine
from ppl_logp.samplers.kernels.fitting import step_cost, steps_per_time
from ppl_logp.samplers.layout import DIAGONAL, Array
from ppl_logp.samplers.metric import Metric, MetricFit, Moments
from ppl_logp.samplers.schedule import FEWEST_STEPS
from ppl_logp.samplers.target import Target

# A fit may cost as much as this many draws, and this many operations however cheap they are.
_BUDGET_IN_DRAWS, _LEAST_BUDGET = 60, 1e6
# A map under which no coordinate spreads further than this is left as it is.
_GOOD_SPREAD = 1.4
# Draws may have missed the neck of a funnel, where a map earns its keep, so it gets the benefit of the doubt.
_HANDICAP_WITHOUT_MAP, _SLIGHT_HANDICAP = 4.0, 1.5
# Learning again seldom gains after the first windows. So a thorough map is kept if an effective draw takes
# fewer steps than this times the window's draws.
_STEPS_FOR_EACH_DRAW = 0.25
# Dearer coordinates are first tried on so many draws, where they must beat the present ones.
_TRIAL_DRAWS = 24
# So many draws show what a map is worth. One that leaves such a mean spread has not removed the trouble.
_TELLING_DRAWS, _POOR_SPREAD = 100, 2.5
# A map's sparse arithmetic takes about so many times as long as a density's vector loops of equal count,
# and longer where it sums over the rows.
_SPARSE_DELAY, _ROWWISE_DELAY = 3.0, 10.0
#: A map that makes a step this many times dearer has to beat the cheaper coordinates, even if it is exact.
DEAR = 10.0
# The Hessian is from differences over this share of a conditional standard deviation.
_PROBE_LENGTH = 1e-3
# A target of up to so many dimensions needs no map if, at so many points of its Laplace approximation, no
# whitened slope strays from a line by more than this variance. A funnel's scale strays by far more.
_MOST_FOR_DENSE, _LAPLACE_POINTS, _NEARLY_LINEAR = 150, 48, 0.3
_FURTHEST = 10.0  # Times the draws' width. A model need not make sense where no chain would go.
# A neck may lie in a heavy tail. So many sds out, each coordinate must keep this share of a normal's pull.
_FAR, _LEAST_PULL = 5.0, 0.25
# A map is as good as linear if, over so many moves of two sds, it mirrors each to within this share of one.
_MIRRORED_MOVES, _MOST_CURVED = 16, 0.1


@dataclass(frozen=True, eq=False)
class Evidence:
    """A window's draws and gradients in the chain's coordinates. The last is its current point."""

    positions: Array
    slopes: Array
    settled: bool
    steps_per_draw: float
    #: The most in any window so far, which is what a correlated metric is saving.
    most_steps_per_draw: float
    #: The held variables at each draw.
    held: Array


class _View:
    """Some draws in one set of coordinates, bent if that helps."""

    def __init__(
        self, coordinates: Coordinates, positions: Array, slopes: Array, settled: bool = True
    ) -> None:
        self.coordinates, self.unbent, self.straight = coordinates, (positions, slopes), positions[-1].copy()
        self.bends, self.moments, self.last = STRAIGHT, Moments((positions, slopes)), self.straight
        if coordinates.source and settled and self.moments.widest > LEAST_SPREAD:
            self.bends = Bends.fitted(positions, slopes)
        if len(self.bends.table):
            bent = self.bends.bend(positions, slopes)
            self.moments, self.last = Moments(bent), bent[0][-1].copy()
        self.widest = self.moments.widest

    def steps_across(self) -> float:
        """Up to a factor, the steps of a path that crosses the widest direction."""
        return self.widest * steps_per_time(self.moments.misfit, self.coordinates.target.ndim)

    def promised_cost(self) -> float:
        """Relative operations per effective draw. A scale that is tied to its group moves by diffusion."""
        source, steps = self.coordinates.source, self.widest * self.steps_across()
        cost = steps * _step_cost(self.coordinates) * (source.handicap if source else _HANDICAP_WITHOUT_MAP)
        return cost if np.isfinite(cost) and np.isfinite(self.moments.mean_force).all() else np.inf


def _step_cost(coordinates: Coordinates) -> float:
    return coordinates.target.cost + step_cost(coordinates.target.ndim)


def is_sound(engine: Engine, coordinates: Coordinates, position: Array) -> bool:
    """Whether rounding leaves the position's density smooth, and equal to that of the model's point."""
    steps = np.outer(np.arange(3), 1e-9 * (1 + np.abs(position)))
    slopes, logps = engine.slopes_at(coordinates.target, position + steps)
    points, [gap] = engine.to_model(coordinates, position[None])
    [expected] = engine.slopes_at(engine.plain.target, points)[1]
    errors = logps - (steps * (slopes + slopes[0])).sum(axis=1) / 2 - gap - expected
    return bool(is_rounding(errors, expected).all())


def refit(engine: Engine, evidence: Evidence, choice: str, maps: Sequence[Reparameterization]) -> float:
    """Set the engine's coordinates and metric, and give the effective draws. An error changes nothing."""
    old, spent = engine.metric, engine.native.counts.gradients
    try:
        view = _best_view(engine, evidence, maps, choice)
        effective, is_same = view.moments.effective_draws, view.coordinates is engine.coordinates
        metric = _fit_metric(engine, view, evidence, effective, old if is_same else None, choice)
    except BaseException:
        engine.native.counts.gradients = spent
        raise
    if not is_same:
        engine.set_coordinates(view.coordinates)
    engine.set_bends(view.bends)
    engine.set_metric(metric if evidence.settled else replace(metric, frequency=0.0))
    engine.move_to(view.last)
    if not (is_same and old.frequency):
        engine.native.tuner.step = 0.5 / max(metric.frequency, 1.0)
    return effective


def _best_view(engine: Engine, evidence: Evidence, maps: Sequence[Reparameterization], choice: str) -> _View:
    """The evidence in the present coordinates or in new ones, whichever promise the cheapest sampling."""
    positions, slopes = engine.bends.straighten(evidence.positions, evidence.slopes)
    best = present = _View(now := engine.coordinates, positions, slopes, evidence.settled)
    if not maps or not evidence.settled:
        return present
    is_plain = not (now.source or len(engine.held))
    may_be_dense = is_plain and choice != "diag" and engine.ndim <= _MOST_FOR_DENSE
    if may_be_dense and _is_nearly_normal(engine, present.moments):
        return present
    is_good = present.widest < _GOOD_SPREAD or evidence.steps_per_draw <= FEWEST_STEPS
    steps_per_effective = evidence.steps_per_draw * len(positions) / max(present.moments.effective_draws, 1.0)
    is_good |= _is_thorough(now) and steps_per_effective < _STEPS_FOR_EACH_DRAW * len(positions)
    is_fixed = now.source is not None and now.source is maps[0] and not now.source.n_numbers
    if now.source and (is_good or is_fixed) and not _is_dear(engine, now):
        return present
    points = engine.to_model(now, positions, evidence.held)[0]
    least = _price(engine, present, points, evidence.held)
    may_wait = len(points) < _TELLING_DRAWS and evidence.steps_per_draw < 3 * FEWEST_STEPS
    # The cheapest comes first, as its promise may spare us compiling the others.
    for source in (*sorted(maps, key=lambda x: x.cost * x.handicap), None):
        cost, handicap = (
            (source.cost, source.handicap) if source else (engine.plain.target.cost, _HANDICAP_WITHOUT_MAP)
        )
        steps = 1.0
        if source and source.n_numbers and best.coordinates.source:  # No learned map is perfect.
            steps = _GOOD_SPREAD * steps_per_time(0.0, best.coordinates.target.ndim)
            if now.source and _is_thorough(now) and cost > now.source.cost:
                if may_wait:  # One excursion into a tail makes a short window look poor.
                    continue
                steps *= _GOOD_SPREAD**2  # Most of what one thorough map leaves, another leaves too.
        if (source is now.source and not len(now.numbers)) or steps * cost * handicap >= least:
            continue
        if source is None:
            coordinates = engine.plain
        elif (numbers := source.learn(np.hstack([points, evidence.held]))) is not None:
            coordinates = source.coordinates(numbers)
        else:
            continue
        if len(points) > 2 * _TRIAL_DRAWS and _step_cost(coordinates) > 2 * _step_cost(now):
            few = slice(None, None, len(points) // _TRIAL_DRAWS)
            trial = _view_in(engine, coordinates, points[few], evidence.held[few].copy())
            if trial.promised_cost() > _View(now, positions[few], slopes[few]).promised_cost():
                continue
        view = _view_in(engine, coordinates, points, evidence.held)
        if may_be_dense and source and _is_nearly_linear(engine, view):
            continue
        cost = _price(engine, view, points, evidence.held)
        if cost < least and is_sound(engine, coordinates, view.straight):
            best, least = view, cost
            if _is_thorough(coordinates) and not _is_thorough(now) and not _is_dear(engine, coordinates):
                break  # Draws that lacked such a map are too poor to tell two of them apart.
    return best


def _is_nearly_normal(engine: Engine, moments: Moments) -> bool:
    """Whether a metric can do all that a map would. The points reach further than a slow chain's draws."""
    if not moments.is_usable:
        return False
    ndim, lengths = len(moments.mean), moments.scale / np.sqrt(moments.spread)

    def slopes(moves: Array) -> Array:
        return engine.slopes_at(engine.plain.target, moments.mean + moves * lengths)[0] * lengths

    near = slopes(_PROBE_LENGTH * np.eye(ndim + 1, ndim))
    hessian = (near[-1] - near[:-1]) / _PROBE_LENGTH
    try:  # Most funnels fail here, in a tenth of the time that the axes take.
        np.linalg.cholesky(hessian := (hessian + hessian.T) / 2)
        values, axes = np.linalg.eigh(hessian)
    except np.linalg.LinAlgError:
        return False
    root = axes / np.sqrt(values) @ axes.T
    if not ((widths := np.linalg.norm(root, axis=0)) < _FURTHEST * moments.spread).all():
        return False
    normals = np.random.default_rng(0).normal(size=(_LAPLACE_POINTS, ndim))
    if not (slopes(normals @ root) @ root + normals).var(axis=0).max() < _NEARLY_LINEAR:
        return False
    ridges = root @ root / widths[:, None] * lengths  # Each coordinate moves by its sd; the others follow.
    return _has_light_tails(engine, engine.plain.target, moments.mean, ridges)


def _is_nearly_linear(engine: Engine, view: _View) -> bool:
    """Whether a dense metric would do what this map does, and for less."""
    coordinates, ndim = view.coordinates, engine.ndim
    if coordinates.target.ndim != ndim or _step_cost(coordinates) < _step_cost(engine.plain) + ndim**2:
        return False
    positions, slopes = view.unbent
    # A chain that hardly moved has slopes that hardly changed.
    centre, widths = positions.mean(axis=0), np.maximum(positions.std(axis=0), 1 / slopes.std(axis=0))
    moves = 2 * widths * np.random.default_rng(0).choice([-1.0, 1.0], (_MIRRORED_MOVES, ndim))
    points = engine.to_model(coordinates, centre + np.vstack([moves, np.zeros(ndim)]))[0]
    errors = (engine.from_model(coordinates, 2 * points[-1] - points[:-1]) - centre + moves) / widths
    if not np.square(errors).mean(axis=0).max() < _MOST_CURVED**2:
        return False
    of_scales = np.delete(np.diag(widths), coordinates.following, axis=0)
    return _has_light_tails(engine, coordinates.target, centre, of_scales)


def _has_light_tails(engine: Engine, target: Target, centre: Array, moves: Array) -> bool:
    """Along each of these moves of one sd, both ways."""
    moves = np.vstack([moves, -moves, np.zeros_like(centre)])
    slopes = engine.slopes_at(target, centre + _FAR * moves)[0]
    return bool((((slopes[-1] - slopes) * moves).sum(axis=1)[:-1] > _LEAST_PULL * _FAR).all())


def _price(engine: Engine, view: _View, points: Array, held: Array) -> float:
    """The view's promise, unless a costly map that is poor or rowwise spares too few steps to repay."""
    excess = _step_cost(view.coordinates) / _step_cost(engine.plain) - 1
    source, is_poor = view.coordinates.source, view.moments.total_spread > _POOR_SPREAD * len(view.last)
    if source and excess > 1 and (is_poor or source.is_rowwise) and len(points) >= _TELLING_DRAWS:
        plain = _view_in(engine, engine.plain, points, held)
        delay = _ROWWISE_DELAY if source.is_rowwise else _SPARSE_DELAY
        if plain.steps_across() < view.steps_across() * (1 + delay * excess):
            return np.inf
    return view.promised_cost()


def _view_in(engine: Engine, coordinates: Coordinates, points: Array, held: Array) -> _View:
    positions = engine.from_model(coordinates, points, held)
    return _View(coordinates, positions, engine.slopes_at(coordinates.target, positions, held)[0])


def _is_thorough(coordinates: Coordinates) -> bool:
    return coordinates.source is not None and coordinates.source.handicap < _SLIGHT_HANDICAP


def _is_dear(engine: Engine, coordinates: Coordinates) -> bool:
    return _step_cost(coordinates) > DEAR * _step_cost(engine.plain)


def _fit_metric(
    engine: Engine, view: _View, evidence: Evidence, effective: float, old: Metric | None, choice: str
) -> Metric:
    """`old` is the metric that the window ran with, unless the coordinates have changed."""
    steps = evidence.most_steps_per_draw if old is None or old.kind != DIAGONAL else evidence.steps_per_draw
    target = view.coordinates.target
    if choice == "auto":
        ran_well = steps <= FEWEST_STEPS and 3 * effective > view.moments.count
        # A map has taken out the correlations that it knows; the next window will show if more is needed.
        is_mapped = view.coordinates.source is not None and view.widest < _GOOD_SPREAD ** (1 if old else 3)
        choice = "diag" if ran_well or is_mapped else choice

    def hessian(lengths: Array) -> Array:
        moves = _PROBE_LENGTH * np.diag(lengths)
        points = view.bends.straighten(*[view.moments.mean + np.concatenate([-moves, moves])] * 2)[0]
        slopes = view.bends.bend(points, engine.slopes_at(target, points)[0])[1]
        return (slopes[: len(moves)] - slopes[len(moves) :]) / (2 * _PROBE_LENGTH * lengths[:, None])

    budget = _BUDGET_IN_DRAWS * steps * _step_cost(view.coordinates) + _LEAST_BUDGET
    # The curvature at one value of the held variables says little of that at the next.
    fit = MetricFit(choice, target.cost, budget, None if len(engine.held) else hessian)
    return fit(view.moments, evidence.settled, old.scale if old else 1.0)
