"""Which values a prediction takes from earlier draws, and what must be said when their inputs differ."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant

from ppl_logp.distributions.transforms import Ordered, ZeroSumTransform, simplex
from ppl_logp.graph.marks import points_of
from ppl_logp.graph.walk import frontier
from ppl_logp.messages import list_names, warn
from ppl_logp.model.entries import (
    Completed,
    Entry,
    Free,
    Imputed,
    Observed,
    Part,
    PotentialEntry,
    Random,
    Response,
)
from ppl_logp.model.registry import Registry
from ppl_logp.predictive.forecasts import History, history_of, is_tied, up_to_gaps, warn_of_restart
from ppl_logp.predictive.forward import PartlyGiven, ancestry
from ppl_logp.predictive.traces import REDRAW, Trace

Values = dict[Entry, np.ndarray]
#: Whether each named input is as it was in the fit, or None where nothing tells.
Sameness = dict[str, bool | None]
_UNNAMED = "a shared variable"
_USE_CONDITIONAL = "They describe the process only at the old points: predict with its conditional."


def kept_values(
    registry: Registry, trace: Trace, wanted: list[Entry], redrawn: list[Entry], frozen: list[Entry]
) -> tuple[Values, PartlyGiven]:
    """The values that are kept whole, and those kept in part. Warns of each that might surprise."""
    reuse = _Reuse(registry, trace, wanted, redrawn)
    for entry, values in _frozen(registry, trace, frozen, redrawn).items():
        reuse.keep(entry, values)
    graph = ancestry(registry, wanted, reuse.given)
    notes = {x: reuse.decide(x, graph) for x in graph}
    for entry in ancestry(registry, wanted, reuse.given):
        if notes.get(entry):
            warn(f"{entry.label} {notes[entry]}")
    return reuse.given, reuse.partly_given


class _Reuse:
    """Decides for each entry, parents first. A decision gives a note for the user, which may be empty."""

    def __init__(self, registry: Registry, trace: Trace, wanted: list[Entry], redrawn: list[Entry]) -> None:
        self._registry, self._trace, self._wanted, self._redrawn = registry, trace, wanted, redrawn
        self.given: Values = {}
        self.partly_given: dict[Entry, np.ndarray | History] = {}
        #: These need a free variable that the trace does not hold.
        self._lacking: set[Entry] = set()
        #: For each value that is not kept, the inputs that it would pass on.
        self._behind: dict[Entry, Sameness] = {}
        self._replaced = _replaced_names(registry)

    def keep(self, entry: Entry, values: np.ndarray) -> None:
        if isinstance(entry, Random) and (history := up_to_gaps(entry, values)):
            self.partly_given[entry] = history
        elif isinstance(entry, Random) and _has_gaps(entry, values):
            self.partly_given[entry] = values
        else:
            self.given[entry] = values

    def decide(self, entry: Entry, graph: Mapping[Entry, Sequence[Entry]]) -> str:
        registry, trace = self._registry, self._trace
        if entry in self.given:
            own = {entry.name: trace.has_same_data(entry)} if isinstance(entry, Observed) else {}
            self._behind[entry] = own
            return ""
        self._behind[entry] = {entry.name: False}
        if entry in self._redrawn or entry in self.partly_given or _is_only_predicted(registry, entry):
            return ""
        if history := history_of(registry, trace, entry):
            self.partly_given[entry] = history
            has_new = np.isnan(history.past[0]).any()
            return "goes on from its past, and its new series start from their prior" if has_new else ""
        if isinstance(entry, Response):
            warn_of_restart(registry, trace, entry)
            return ""
        parents = graph[entry.whole if isinstance(entry, Imputed) else entry]
        inputs = dict(ChainMap(_same_inputs(registry, trace, entry), *(self._behind[x] for x in parents)))
        if isinstance(entry, Free) and entry in trace:
            return self._from_draws(entry, self._doubt(entry, inputs))
        return self._computed(entry, inputs, isinstance(entry, Free) or not self._lacking.isdisjoint(parents))

    def _doubt(self, entry: Entry, inputs: Sameness) -> str:
        """Why stored values may not suit these inputs."""
        if changed := [name for name, same in inputs.items() if same is False]:
            return f"{list_names(changed)} changed"
        unknown = [name for name, same in inputs.items() if same is None]
        if isinstance(entry, Free):  # Reusing draws under another model's priors is ordinary.
            unknown = [name for name in unknown if name in self._replaced]
        if not unknown or self._trace.is_of_present_model:
            return ""
        return f"the draws come with no record of {list_names(unknown)}, which may have changed"

    def _from_draws(self, entry: Free, doubt: str) -> str:
        if self._trace.fits(entry):
            self.given[entry], self._behind[entry] = self._trace.values(entry), {}
            advice = _USE_CONDITIONAL if points_of(entry.variable) else REDRAW
            return doubt and f"keeps its posterior draws, though {doubt}. {advice}"
        if (matched := _matched_by_label(self._trace, entry)) is None:
            return (
                f"has another shape or other labels than its draws, so it is drawn from its prior. {REDRAW}"
            )
        self.keep(entry, matched)
        if entry in self.given:  # No label is new.
            return doubt and f"keeps its posterior draws, though {doubt}. {REDRAW}"
        return f"keeps its posterior draws at known labels, and is drawn from its prior at new ones. {REDRAW}"

    def _computed(self, entry: Entry, inputs: Sameness, is_lacking: bool) -> str:
        """Or drawn from its prior. Stored values stand in for what cannot be computed from the draws."""
        if is_lacking and all(same is not False for same in inputs.values()) and self._trace.fits(entry):
            self.given[entry], self._behind[entry] = self._trace.values(entry), {}
            return (doubt := self._doubt(entry, inputs)) and (
                f"cannot be computed from the draws, so it keeps its stored values, though {doubt}. "
                "Store the variables behind it, or name it in freeze_vars= if that is meant."
            )
        self._behind[entry] = {name: same for name, same in inputs.items() if not same}
        if is_lacking:
            self._lacking.add(entry)
        is_surprise = isinstance(entry, Free) and entry not in self._wanted
        return f"is not among the draws, so it is drawn from its prior. {REDRAW}" if is_surprise else ""


def _replaced_names(registry: Registry) -> set[str]:
    """Of the data, dimensions and variables that have been given other values since their declaration."""
    names = {name or _UNNAMED for name in registry.analysis.replaced_names()}
    names |= {name for name, dimension in registry.dimensions.items() if dimension.was_relabelled}
    return names | {x.name for x in registry.entries.values() if hasattr(x.variable.tag, "was_replaced")}


def _is_only_predicted(registry: Registry, entry: Entry) -> bool:
    """A conditional that no likelihood reads: a fit cannot have learned more of it than its parents tell."""
    if not (isinstance(entry, Free) and entry.dist.is_prediction):
        return False
    evidence = [x for x in registry.entries.values() if isinstance(x, Response | PotentialEntry)]
    return entry not in ancestry(registry, evidence)


def _same_inputs(registry: Registry, trace: Trace, entry: Entry) -> Sameness:
    """The arrays that `entry` reads directly. A plain one counts too, as the draws may be another model's."""
    dimensions = {dimension.length: name for name, dimension in registry.dimensions.items()}
    reads = entry.reads + points_of(entry.variable) + ([] if entry in trace else entry.lengths)
    is_intervention = hasattr(entry.variable.tag, "was_replaced") and entry.kind != "Data"
    same: Sameness = {entry.name: None} if is_intervention else {}
    for root in frontier(reads, registry.by_variable.__contains__):
        if root in dimensions:
            same[dimensions[root]] = trace.has_same_dimension(dimensions[root])
        elif isinstance(root, SharedVariable):
            data = registry.by_variable.get(root)
            same[root.name or _UNNAMED] = trace.has_same_data(data) if data else None
        elif isinstance(root, Constant) and np.size(root.data) > 1 and not isinstance(entry, Random):
            same[root.name or "an array"] = None
    return same


def _frozen(registry: Registry, trace: Trace, frozen: Sequence[Entry], redrawn: Sequence[Entry]) -> Values:
    """The values of `frozen`, and of each imputed variable that has a part among them. NaN is left open."""

    def values_of(entry: Entry) -> np.ndarray:
        is_open = isinstance(entry, Completed) and entry.keeps_its_name and not trace.fits(entry)
        seen = registry.observations(entry) if isinstance(entry, Observed) or is_open else None  # type: ignore[arg-type]
        if seen is not None and seen.shape == registry.shape(entry):
            seen = seen if np.isnan(seen).any() else seen.astype(entry.variable.dtype)
            return np.broadcast_to(seen, (trace.count, *seen.shape))
        if not trace.fits(entry):
            holders = "its observations" if isinstance(entry, Observed) else "the draws"
            raise ValueError(f"freeze_vars holds {entry.label}, but {holders} do not, with its present shape")
        return trace.values(entry)

    def goes_on(entry: Entry) -> bool:
        """Then its past is kept, frozen or not."""
        has_values = isinstance(entry, Observed) and registry.observations(entry).shape == registry.shape(
            entry
        )
        return not has_values and history_of(registry, trace, entry) is not None

    found = {entry: values_of(entry) for entry in frozen if not goes_on(entry)}
    wholes = {x.whole for x in frozen if isinstance(x, Part)}.difference(frozen)
    for part in registry.entries.values():
        if isinstance(part, Part) and part.whole in wholes:
            whole = found.setdefault(part.whole, np.full((trace.count, *part.whole.data.type.shape), np.nan))
            if part in frozen or (isinstance(part, Imputed) and part in trace and part not in redrawn):
                whole.reshape(trace.count, -1)[:, part.rows] = values_of(part)
    return found


def _has_gaps(entry: Random, values: np.ndarray) -> bool:
    """Whether some of `values` remain to be drawn. Those must not depend on the ones that are kept."""
    transform = entry.transform if isinstance(entry, Free) else None
    gaps = np.isnan(values[:1])
    tied = gaps.ndim - 1 if is_tied(entry.dist) else entry.dist.event_ndim
    axes = tuple(range(-max(tied, transform.ndim_supp if transform else 0), 0))
    if (gaps.any(axis=axes) & ~gaps.all(axis=axes)).any():
        cause = "has new labels" if isinstance(entry, Free) else "is frozen only in part"
        raise ValueError(
            f"{entry.label} {cause} along an axis whose elements depend on each other, so its "
            f"draws cannot be extended. {REDRAW}"
        )
    return bool(gaps.any())


def _matched_by_label(trace: Trace, entry: Free) -> np.ndarray | None:
    if (values := trace.values_by_label(entry)) is None:
        return None
    for step in entry.transform.steps if entry.transform else ():
        for axis, places in trace.moved_labels(entry).items():
            is_symmetric = step == simplex or isinstance(step, ZeroSumTransform)
            keeps_order = isinstance(step, Ordered) and (np.diff(places[places >= 0]) > 0).all()
            if len(entry.dims) - axis <= step.ndim_supp and not (is_symmetric or keeps_order):
                raise ValueError(
                    f"{entry.label} has its labels along {entry.dims[axis]!r} in other places than its draws "
                    f"have, which its {step.name} transform does not allow. {REDRAW}"
                )
    return values
