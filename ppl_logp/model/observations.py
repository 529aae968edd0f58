"""Which observations enter the likelihood: impossible ones are refused, missing ones imputed or left out.

What a formula does not declare is learned by evaluating it at widely spread parameters.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Distribution, RandomWalk
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.constraints import Range
from ppl_logp.distributions.inputs import as_float
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import among, conjuncts, op_name, ordered_nodes
from ppl_logp.messages import ImputationWarning, warn
from ppl_logp.model.entries import Observed, Response, Seen
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import evaluator, start_values

# Far above the rounding of data near 1, and below the slack of a check that probabilities sum to 1.
_NUDGE = 1e-10
# Distances from the start, on the unconstrained scale. At the furthest, 1 + exp(-x) still differs from 1.
_NEAR = (0.7,)
_NEAR_AND_FAR = (0.7, 4.0, 16.0)
# These take nothing from a NaN that would pass for a value.
_BLIND = ("Shape", "Shape_i", "IsNan")
_WITHOUT_NAN = ("Cast", "EQ", "NEQ", "GT", "GE", "LT", "LE")
_WHEN_IMPUTED = (
    "Gaps are imputed in an array, but not in a Data or an expression, and only under a proper density "
    "with no joint constraint, which is continuous or else a built-in discrete one"
)


def find_bad_observations(
    registry: Registry, dist: Distribution, values: np.ndarray, label: str, noun: str = "observation"
) -> str | None:
    """What is wrong with values that no parameters could explain, or that some explain infinitely well."""

    def fault(offending: np.ndarray, wanted: str) -> str:
        rows = describe_rows(offending, values if offending.shape == values.shape else None)
        return f"each {noun} of {label} must be {wanted}, but is not at {rows}"

    if (offending := np.isinf(values)).any():
        return fault(offending, "finite")
    present = ~np.isnan(values)
    if dist.is_discrete and values.dtype.kind == "f" and (offending := values > np.floor(values)).any():
        return fault(offending, "a whole number")
    complete = present.all(axis=dist.event_axes_of_value)
    for test in conjuncts(_is_plainly_inside(dist, values) or dist.in_support(as_float(values, label))):
        inside = registry.analysis.fixed_values([test], label)
        if inside is not None and (offending := ~inside[0] & complete).any():
            return fault(offending, dist.support.description)
    if isinstance(dist, RandomWalk):
        series = np.moveaxis(values, -dist.event_ndim, 0).astype(np.float64)
        steps = "step" if values.ndim == dist.event_ndim else "step (with time as the first axis)"
        start = find_bad_observations(registry, dist.init_dist, series[0, ...], label, "first value")
        return start or find_bad_observations(
            registry, dist.innovation_dist, np.diff(series, axis=0), label, steps
        )
    if not dist.is_discrete and (offending := _singular(registry, dist, values)).any():
        edges = " or ".join(f"{edge:g}" for edge in dist.singular_points if edge in values) or "a tie"
        return fault(offending, f"other than {edges}, where the density can be infinite or is always zero")
    return None


def _is_plainly_inside(dist: Distribution, values: np.ndarray) -> bool:
    """Whether fixed bounds admit every value. NumPy tells that in less time than a graph takes to build."""
    if type(dist).in_support is not Distribution.in_support or type(support := dist.support) is not Range:
        return False
    if isinstance(support.lower, Variable) or isinstance(support.upper, Variable):
        return False
    return bool(np.all(support.check(values.astype(np.float64, copy=False))))


def _singular(registry: Registry, dist: Distribution, values: np.ndarray) -> np.ndarray:
    """The values at which the density is never finite, or can be infinite, though it is finite beside them.

    A Gamma's zero is one: it would pin the chains to a shape of exactly 1. Only the density itself can tell
    whether a bound's mass or another component of a mixture explains such a value, so it is tried out.
    """
    points = dist.singular_points
    has_steps = bool(points) and any(isinstance(part, RandomWalk) for part in dist._nested())
    if not (suspect := np.isin(values, points) | has_steps).any():
        return suspect
    values = np.where(np.isnan(values), np.nanmean(values), values)
    event = values.shape[values.ndim - dist.event_ndim :]
    nudge = _NUDGE * suspect * np.arange(1, np.prod(event) + 1).reshape(event)  # Unequal, to part ties.
    is_infinite = is_finite = is_finite_beside = np.zeros((), bool)
    for density in _trial_densities(registry, dist, values.shape):
        if (here := density(values)) is None:
            continue
        is_finite = is_finite | np.isfinite(here)
        for side in () if np.isfinite(here).all() else (1, -1, np.sign(0.5 - values)):
            if (beside := density(values + side * nudge)) is not None:
                is_finite_beside = is_finite_beside | np.isfinite(beside)
                is_infinite = is_infinite | (np.isfinite(beside) & ~(here < np.inf))
        if is_infinite.any():
            break
    offending = is_infinite if is_infinite.any() else is_finite_beside & ~is_finite
    if offending.shape != values.shape[: offending.ndim]:  # A user's terms need not follow the rows.
        offending = np.asarray(offending.any())
    return suspect & offending[..., *[None] * (values.ndim - offending.ndim)]


def _trial_densities(
    registry: Registry, dist: Distribution, shape: tuple[int, ...], reaches: tuple[float, ...] = _NEAR_AND_FAR
) -> Iterator[Callable[[np.ndarray], np.ndarray | None]]:
    """The log density as a function of a value of `shape`, at four fixed points for each reach.

    The points come in opposite pairs, so that a linear predictor takes both signs. A function gives None
    where a user's code refuses what it is given.
    """
    value, rng = pt.tensor(shape=shape, dtype="float64"), np.random.default_rng(0)
    try:
        outputs, start = registry.in_values([dist.logp(value)]), start_values(registry, random_seed=0)
    except NotImplementedError:  # A model that only simulates needs neither a density nor a start.
        return
    free = among(outputs, start)
    evaluate = evaluator([value, *free], outputs)

    def density(point: list[np.ndarray], values: np.ndarray) -> np.ndarray | None:
        try:
            return evaluate(values, *point)[0]
        except (ArithmeticError, IndexError, ValueError):
            return None

    for reach in reaches:
        for signs in ([1.0], [1.0, -1.0]):
            steps = {x: rng.uniform(0.5, 1, start[x].shape) * rng.choice(signs, start[x].shape) for x in free}
            for scale in (reach, -reach):
                point = [start[x] + scale * steps[x] if x.dtype == "float64" else start[x] for x in free]
                yield partial(density, point)


def is_imputable(registry: Registry, dist: Distribution, values: np.ndarray, has_transform: bool) -> bool:
    """Whether the gaps could be sampled. A user's formula is tried, as it may be meant for counts."""
    if dist.integrates_gaps:
        return False
    parts = dist._nested()
    if any(
        x.support.ndim or (not dist.is_discrete and (x.is_discrete or x.has_mass_at_lower)) for x in parts
    ):
        return False
    if dist.is_discrete:  # A user's formula may not say where its values end.
        return dist.is_built_in
    if dist.is_built_in or (gaps := np.isnan(values)).all():
        return True
    filled, far = np.where(gaps, values[~gaps][0], values), 1e9 * (1 + np.nanmax(abs(values))) + 0.5
    for density in _trial_densities(registry, dist, values.shape, _NEAR):
        # A point mass shows as a jump on both sides of a value.
        for at in (np.where(gaps, 0, values), filled):
            here, below, above = (density(np.nextafter(at, towards)) for towards in (at, -np.inf, np.inf))
            if here is not None and below is not None and above is not None:
                is_flat = np.isclose(below, here, atol=1e-3) | np.isclose(above, here, atol=1e-3)
                if (np.isfinite(here) & ~is_flat).any():
                    return False
        # Unless a transform bounds the gaps, the density must fall off in both tails.
        if has_transform or here is None or not np.isfinite(here).all():
            continue
        for end in (far, -far):
            if (tail := density(np.where(gaps, end, values))) is None or tail.sum() >= here.sum():
                return False
    return True


def _missing_events(dist: Distribution, values: np.ndarray, label: str) -> np.ndarray:
    """Which events are missing. One that is only partly so cannot be left out, and raises."""
    gaps = np.isnan(values) & (not dist.integrates_gaps)
    missing = gaps.any(axis=dist.event_axes_of_value)
    if (partly := missing & ~gaps.all(axis=dist.event_axes_of_value)).any():
        where = describe_rows(partly if partly.ndim else gaps)
        raise ValueError(f"the observations of {label} are only partly missing at {where}. {_WHEN_IMPUTED}")
    return missing


def warn_of_integrated(values: np.ndarray, label: str) -> None:
    if (gaps := np.isnan(values)).any():
        warn(f"{label} is missing at {describe_rows(gaps)}: those are integrated out", ImputationWarning)


def warn_of_left_out(dist: Distribution, values: np.ndarray, label: str) -> None:
    if dist.integrates_gaps:
        warn_of_integrated(values, label)
    if (missing := _missing_events(dist, values, label)).any():
        message = f"{label} is missing at {describe_rows(missing)}: those are left out of the likelihood"
        warn(f"{message}. {_WHEN_IMPUTED}", ImputationWarning)


def rows_in_likelihood(registry: Registry, entry: Observed) -> np.ndarray | None:
    """The flat positions of the events that were observed, or None if all were."""
    if isinstance(entry, Seen):
        return None
    _check_gaps_kept(entry, values := registry.observations(entry))
    missing = _missing_events(entry.dist, values, entry.label)
    return np.flatnonzero(~missing) if missing.any() else None


def density_at_rows(registry: Registry, entry: Response, rows: np.ndarray) -> TensorVariable:
    """The log density of the events at the flat positions `rows`, where the others have gaps."""
    dist, data = entry.dist, entry.data
    if not dist.is_built_in:  # A user's formula may index with the value, so it gets one that was observed.
        values = registry.observations(entry)
        events = values.reshape(-1, *values.shape[values.ndim - dist.event_ndim :])
        filler = events[rows[0]] if len(rows) else np.zeros(())
        if len(rows) and not _rows_stand_alone(registry, dist, values, filler, rows):
            raise ValueError(
                f"{entry.label} is missing at {describe_rows(np.isnan(values))}, and those cannot be left "
                "out: its logp does not give each row a term that depends on that row alone"
            )
        data = pt.switch(pt.isnan(data), np.asarray(filler), data)
    return dist.logp(data).ravel()[rows]


def _rows_stand_alone(
    registry: Registry, dist: Distribution, values: np.ndarray, filler: np.ndarray, rows: np.ndarray
) -> bool:
    gaps, low, high = np.isnan(values), np.nanmin(values), np.nanmax(values)
    for density in _trial_densities(registry, dist, values.shape):
        terms, *others = (density(np.where(gaps, x, values)) for x in (filler, 0, low - 1, low, high + 1))
        if terms is None:
            continue
        if terms.shape != values.shape[: values.ndim - dist.event_ndim]:
            return False
        kept = [x.flat[rows] for x in others if x is not None]
        if not all(np.allclose(x, terms.flat[rows], rtol=1e-9, equal_nan=True) for x in kept):
            return False
    return True


def _check_gaps_kept(entry: Observed, values: np.ndarray) -> None:
    """Refuse a response such as `data > 0` or `data.astype(int)` that makes a value of a NaN."""
    nodes = ordered_nodes([entry.data])
    if any(op_name(node) == "IsNan" for node in nodes):  # The user has seen to them.
        return
    for node in nodes:
        if op_name(node) in _WITHOUT_NAN and np.dtype(node.outputs[0].dtype).kind != "f":
            gaps = reduce(np.logical_or, map(np.isnan, evaluate(node.inputs)))
            if gaps.shape == values.shape and (hidden := gaps & ~np.isnan(values)).any():
                raise ValueError(
                    f"the observations of {entry.label} are missing at {describe_rows(hidden)}, which a cast "
                    "or a comparison hides; keep them as floats, with NaN there"
                )


def check_gaps_unread(registry: Registry, expression: Variable, label: str, nan_ok: bool = False) -> None:
    """Refuse an expression of observations that were left out, unless it may be NaN there and would be."""

    def find() -> dict[Variable, Observed]:
        observed = registry.of_kind(Observed)
        return {x.variable: x for x in observed if rows_in_likelihood(registry, x) is not None}

    if not (sources := dict(registry.cached("left out", find))):
        return
    made_up: set[Variable] = set()
    for node in ordered_nodes([expression]):
        kind = op_name(node)
        if kind not in _BLIND and (read := [x for x in node.inputs if x in sources]):
            # An integer, a comparison or a rank has no NaN, and makes a value up.
            hiding = [x for x in read if x in made_up or x.dtype != "float64" or kind == "SortOp"]
            sources.update(dict.fromkeys(node.outputs, sources[(hiding or read)[0]]))
            made_up.update(node.outputs if hiding else ())
    if expression in sources and (not nan_ok or expression in made_up or expression.dtype != "float64"):
        raise ValueError(
            f"{label} depends on {sources[expression].label}, some of whose values are missing"
            + ("; compute it from the observed array, which is NaN there" if nan_ok else "")
        )
