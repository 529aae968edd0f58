"""Missing observations: which are imputed or left out, and that nothing reads what stands in their place."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.model.checks import nested
from ppl_logp.model.entries import Completed, Observed, Seen
from ppl_logp.model.probing import trial_densities
from ppl_logp.model.registry import Registry

__all__ = [
    "check_gaps_unread",
    "density_at_rows",
    "is_imputable",
    "left_out_message",
    "rows_in_likelihood",
]


def is_imputable(dist: Distribution) -> bool:
    """Whether a gap could be sampled, which takes a gradient, and freedom from the values beside it."""
    return not any(part.is_discrete or part.has_mass_at_lower or part.support.ndim for part in nested(dist))


def _missing_events(dist: Distribution, values: np.ndarray, label: str) -> np.ndarray:
    """Which events are missing. One that is only partly so cannot be left out, and raises."""
    gaps = np.isnan(values)
    missing = gaps.any(axis=dist.event_axes_of_value)
    if (partly := missing & ~gaps.all(axis=dist.event_axes_of_value)).any():
        where = describe_rows(partly if partly.ndim else gaps)
        raise ValueError(
            f"the observations of {label} are only partly missing at {where}, so they cannot be left out. "
            + _why_not_imputed(dist)
        )
    return missing


def _why_not_imputed(dist: Distribution) -> str:
    if is_imputable(dist):
        return "Gaps are imputed in an array, but not in a Data or an expression"
    return "Values that are discrete, have a point mass or obey a joint constraint are not imputed"


def left_out_message(dist: Distribution, values: np.ndarray, label: str) -> str | None:
    if not (missing := _missing_events(dist, values, label)).any():
        return None
    where = describe_rows(missing)
    return f"{label} is missing at {where}: those are left out of the likelihood. {_why_not_imputed(dist)}"


def rows_in_likelihood(registry: Registry, entry: Observed) -> np.ndarray | None:
    """The flat positions of the events that were observed, or None if all were."""
    if isinstance(entry, Seen):
        return None
    missing = _missing_events(entry.dist, registry.observations(entry), entry.label)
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
        if terms.shape != values.shape[: values.ndim - dist.event_ndim]:
            if terms.ndim or not np.isnan(terms):
                return False
        elif any(x.ndim and not np.allclose(x.flat[rows], terms.flat[rows], 1e-9, 0, True) for x in others):
            return False
    return True


def check_gaps_unread(registry: Registry, expression: Variable, label: str, nan_ok: bool = False) -> None:
    """Refuse an expression of observations that were left out, unless it may be NaN there and would be."""

    def find() -> dict[Variable, Observed]:
        observed = registry.of_kind(Observed)
        return {x.variable: x for x in observed if rows_in_likelihood(registry, x) is not None}

    if not (sources := dict(registry.cached("left out", find))):
        return
    made_up = set()
    for node in ordered_nodes([expression]):
        kind = type(getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op))).__name__
        if kind not in ("Shape", "Shape_i", "IsNan") and (read := [x for x in node.inputs if x in sources]):
            # An integer, a comparison or a rank has no NaN, and makes a value up.
            hiding = [x for x in read if x in made_up or x.dtype != "float64" or kind == "SortOp"]
            sources.update(dict.fromkeys(node.outputs, sources[(hiding or read)[0]]))
            made_up.update(node.outputs if hiding else ())
    if expression in sources and (not nan_ok or expression in made_up or expression.dtype != "float64"):
        raise ValueError(
            f"{label} depends on {sources[expression].label}, some of whose values are missing"
            + ("; compute it from the observed array, which is NaN there" if nan_ok else "")
        )
