"""Missing observations: which are imputed or left out, and that nothing reads what stands in their place."""

import functools

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.messages import ImputationWarning, warn
from ppl_logp.model.analysis import op_name
from ppl_logp.model.entries import Completed, Observed, Seen
from ppl_logp.model.observations import NEAR, trial_densities
from ppl_logp.model.registry import Registry

# These take nothing from a NaN that would pass for a value.
_BLIND = ("Shape", "Shape_i", "IsNan")
_WITHOUT_NAN = ("Cast", "EQ", "NEQ", "GT", "GE", "LT", "LE")
_WHEN_IMPUTED = (
    "Gaps are imputed in an array, but not in a Data or an expression, and only under a proper density "
    "with no point mass or joint constraint"
)


def is_imputable(registry: Registry, dist: Distribution, values: np.ndarray, has_transform: bool) -> bool:
    """Whether the gaps could be sampled. A user's formula is tried, as it may be meant for counts."""
    if any(part.is_discrete or part.has_mass_at_lower or part.support.ndim for part in dist._nested()):
        return False
    if dist.is_built_in or (gaps := np.isnan(values)).all():
        return True
    filled, far = np.where(gaps, values[~gaps][0], values), 1e9 * (1 + np.nanmax(abs(values))) + 0.5
    for density in trial_densities(registry, dist, values.shape, NEAR):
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
    gaps = np.isnan(values)
    missing = gaps.any(axis=dist.event_axes_of_value)
    if (partly := missing & ~gaps.all(axis=dist.event_axes_of_value)).any():
        where = describe_rows(partly if partly.ndim else gaps)
        raise ValueError(f"the observations of {label} are only partly missing at {where}. {_WHEN_IMPUTED}")
    return missing


def warn_of_left_out(dist: Distribution, values: np.ndarray, label: str) -> None:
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


def density_at_rows(registry: Registry, entry: Observed | Completed, rows: np.ndarray) -> TensorVariable:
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
    for density in trial_densities(registry, dist, values.shape):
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
            gaps = functools.reduce(np.logical_or, map(np.isnan, evaluate(node.inputs)))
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
