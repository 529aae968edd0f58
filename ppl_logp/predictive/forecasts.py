"""Series that go on from their draws, or from their observations, into later labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.derived.algebra.distribution import Derived
from ppl_logp.distributions.derived.algebra.graphs import RandomGraph
from ppl_logp.distributions.timeseries.base import TimeSeries
from ppl_logp.messages import warn
from ppl_logp.model.constrained import is_constrained
from ppl_logp.model.dimensions import label_codes, read_labels
from ppl_logp.model.entries import Entry, Observed, Part, Random, Response
from ppl_logp.model.registry import Registry
from ppl_logp.predictive.traces import REDRAW, Trace

# Steps of one length may differ by this factor, as months do, and days when the clocks change.
_EVEN = 1.15


@dataclass(frozen=True, eq=False)
class History:
    """The past of a batch of series, for each draw or once for all. A series that is all NaN is new.

    The last `kept` times are the first of the prediction, and any earlier ones only lead up to it.
    """

    past: np.ndarray
    kept: int

    def draw(
        self,
        dist: Any,
        rng: np.random.Generator,
        inputs: Sequence[np.ndarray],
        rows: np.ndarray,
        shape: tuple[int, ...],
    ) -> np.ndarray:
        axis, past = len(shape) - dist.event_ndim, self.past[rows % len(self.past)]
        future = np.full((*shape[:axis], shape[axis] - self.kept, *shape[axis + 1 :]), np.nan)
        known = np.concatenate([past, future], axis)
        drawn = dist.after(known).random(rng, inputs, known.shape)
        if not (hidden := past.shape[axis] - self.kept):
            return drawn
        drawn, is_new = drawn.take(range(hidden, known.shape[axis]), axis), np.isnan(past.take([0], axis))
        return np.where(is_new, dist.random(rng, inputs, shape), drawn) if is_new.any() else drawn


def is_series(entry: Entry) -> bool:
    return isinstance(entry, Random) and isinstance(entry.dist, TimeSeries) and not isinstance(entry, Part)


def is_tied(dist: Distribution) -> bool:
    """Whether its elements depend on each other though they count as separate events, as a scan's do."""
    return isinstance(dist, Derived) and dist.tied_by is not None


def _holds_series(dist: Distribution) -> bool:
    if isinstance(dist, Derived):
        draws = RandomGraph().sources(dist.template)
        return is_tied(dist) or any(_holds_series(draw.family) for draw in draws)
    return any(isinstance(part, TimeSeries) for part in dist._nested())


def warn_of_restart(registry: Registry, trace: Trace, entry: Response) -> None:
    """An observed series that is longer or later than in the fit, and does not go on, is no forecast."""
    dist, seen = entry.dist, trace.observations
    if entry not in seen or not _holds_series(dist):
        return
    if isinstance(dist, TimeSeries):
        axis = len(registry.shape(entry)) - dist.event_ndim
        if (entry.dims and entry.dims[axis]) or seen.shape_of(entry)[axis:] >= registry.shape(entry)[axis:]:
            return
        advice = "name its time dimension in dims="
    elif seen.fits(entry):
        return
    else:
        advice = "use a time-series family"
    warn(f"{entry.label} is drawn afresh from its start. To go on from the fitted observations, {advice}")


def up_to_gaps(entry: Random, values: np.ndarray) -> History | None:
    """A history, if `entry` is a series whose only gaps are at its end."""
    if not is_series(entry) or is_constrained(entry):
        return None
    axis, gaps = values.ndim - entry.dist.event_ndim, np.isnan(values[:1])
    has_ended = np.logical_or.accumulate(gaps.any(tuple(range(axis + 1, gaps.ndim)), keepdims=True), axis)
    return History(values, values.shape[axis]) if gaps.any() and (gaps == has_ended).all() else None


def history_of(registry: Registry, trace: Trace, entry: Entry) -> History | None:
    """That of a series whose time axis has new labels. Raises if those do not continue the old ones."""
    if not (isinstance(entry, Random) and isinstance(dist := entry.dist, TimeSeries) and is_series(entry)):
        return None
    axis = len(entry.dims) - dist.event_ndim
    if axis < 0 or (dim := entry.dims[axis]) is None:
        return None
    dimension, source = registry.dimensions[dim], trace if entry in trace else trace.observations
    if entry not in source or (old := source.labels_along(entry, axis)) is None:
        if isinstance(entry, Response) and dimension.was_relabelled:
            warn(f"{entry.label} is drawn afresh: with no record of its old labels, it cannot be continued")
        return None
    if dimension.labels is None:
        old = np.arange(len(old))
    now = np.arange(dimension.size) if dimension.labels is None else dimension.labels
    before, after = label_codes(old, now := _without_rounding(now, np.asarray(old)))
    if (is_old := np.isin(after, before)).all() or len(old) < dist.initial:
        return None
    if (past := source.values_by_label(entry, but=axis)) is None:
        return None
    kept = int(is_old.argmin())
    if isinstance(entry, Observed) and _has_other_values(registry, entry, past[0], axis, kept):
        if dimension.labels is None:  # Positions say nothing, so this is another series.
            return None
        warn(f"{entry.label} continues from the observations that were fitted, and not from its present ones")

    fault = _misplaced(before, after, kept, now) or _out_of_step(
        read_labels(dim, old), now, kept, dist.varies
    )
    if not fault and dist.varies and kept < dist.initial:
        fault = (
            f"its parameters change with each step, so they must begin with the last {dist.initial} of those"
        )
    if fault:
        raise ValueError(
            f"{entry.label} has new labels along {dim!r} that do not continue the fitted ones: "
            f"{fault}. {REDRAW}"
        )
    if is_constrained(entry):
        raise ValueError(f"{entry.label} has new labels, but its transform keeps it from going on. {REDRAW}")
    if dist.is_markov:
        past = past[*[slice(None)] * (axis + 1), -max(kept, dist.initial) :]
    if up_to_gaps(entry, past) is None and np.isnan(past[:1]).any():
        raise ValueError(f"{entry.label} has new labels within its state, which has no past there. {REDRAW}")
    return History(past, kept)


def _without_rounding(now: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The times of two grids, as `linspace` makes them, may differ in their last digits."""
    if now.dtype != np.float64 or old.dtype.kind not in "if" or not len(old):
        return now
    ordered, slack = np.sort(old), 4 * np.spacing(abs(old).max())
    nearest = ordered[np.searchsorted(ordered, now - slack).clip(max=len(old) - 1)]
    return np.where(abs(nearest - now) <= slack, nearest, now)


def _has_other_values(registry: Registry, entry: Observed, past: np.ndarray, axis: int, kept: int) -> bool:
    """Whether the present observations are no filler, and differ from the past."""
    present, past = (np.moveaxis(x, axis, 0) for x in (registry.observations(entry), past))
    if len(np.unique(present)) <= 1 or len(present) != registry.shape(entry)[axis]:
        return False
    present, past = present[:kept], past[len(past) - kept :]
    return present.shape == past.shape and bool((abs(present - past.astype(float)) > 0).any())


def _misplaced(before: np.ndarray, after: np.ndarray, kept: int, labels: np.ndarray) -> str | None:
    """What is wrong, unless the codes `after` are the last `kept` of `before`, and then new ones."""
    if (is_old := np.isin(after[kept:], before)).any():
        return f"the new label {labels[kept]} comes before the old label {labels[kept + is_old.argmax()]}"
    if kept and not np.array_equal(after[:kept], before[-kept:]):
        return "the old labels that are kept must be the last ones, in their order"
    return None


def _out_of_step(old: np.ndarray, now: np.ndarray, kept: int, may_be_uneven: bool) -> str | None:
    """What is wrong, unless numbers or dates keep their direction, and their spacing if that was even."""
    before, after = _as_times(old), _as_times(now[kept:])
    is_alike = before is not None and after is not None and before.dtype.kind == after.dtype.kind
    steps = np.diff(np.concatenate([before, after])).astype(float) if is_alike else np.zeros(1)
    steps *= np.sign(steps[0]) if len(old) > 1 else 1
    earlier, later = steps[: len(old) - 1], steps[len(old) - 1 :]
    unlinked = None if kept else f"nothing shows that {now[0]} follows {old[-1]}, so keep that label first"
    if not is_alike or not (earlier > 0).all():
        return unlinked
    is_wrong, why = ~(later > 0), "does not come after"
    if not (is_wrong.any() or may_be_uneven) and len(earlier) and earlier.max() < _EVEN * earlier.min():
        is_wrong = (later > _EVEN * earlier.min()) | (later * _EVEN < earlier.max())
        why = "is not one step after"
    elif unlinked and len(earlier) and later[0] > 2 * earlier.max():
        return unlinked
    place, labels = int(is_wrong.argmax()), [old[-1], *now[kept:]]
    return f"{labels[place + 1]} {why} {labels[place]}" if is_wrong.any() else None


def _as_times(labels: np.ndarray) -> np.ndarray | None:
    """Labels that have an order and a spacing: numbers, durations, and dates, even as text."""
    if labels.dtype.kind in "iuf":
        return labels.astype(float)
    with suppress(ValueError):
        if labels.dtype.kind in "mMU":
            return labels.astype("datetime64") if labels.dtype.kind == "U" else labels
    return None
