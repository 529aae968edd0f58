"""Quantities computed from draws that exist already: the pointwise log likelihood, and Deterministics."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp import results
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.graph.walk import roots_of, substitute
from ppl_logp.messages import ImputationWarning, list_names, refuse_options, warn
from ppl_logp.model import Model, modelcontext
from ppl_logp.model.batches import counts_in
from ppl_logp.model.entries import Completed, DeterministicEntry, Entry, Free, Observed, Seen
from ppl_logp.model.factors import factor_of
from ppl_logp.model.observations import check_gaps_unread, density_at_rows, rows_in_likelihood
from ppl_logp.model.registry import Registry
from ppl_logp.model.validation import check_likelihood, check_shape
from ppl_logp.names import result_name
from ppl_logp.predictive.batches import Batch
from ppl_logp.predictive.traces import Trace
from ppl_logp.progress.ticker import tracked
from ppl_logp.results.memory import allocate, blocks
from ppl_logp.results.multitrace import MultiTrace


def likelihood_entries(registry: Registry, var_names: Any, scope: str = "") -> list[Observed]:
    if not (observed := registry.of_kind(Observed)):
        raise ValueError("the model has no observed variable, so it has no likelihood")
    check_likelihood(registry)
    parts: dict[Entry, Observed] = {x.whole if isinstance(x, Seen) else x: x for x in observed}
    parts |= {x: x for x in observed}
    if not (chosen := observed if var_names is None else registry.select(var_names, "var_names", scope)):
        raise ValueError("var_names is empty, so there is no likelihood to compute")
    for entry in chosen:
        if entry not in parts:
            raise ValueError(f"var_names holds {entry.label}, which is not observed")
        _pointwise(registry, parts[entry])  # So that a fit which asks for it is refused before it starts.
    return [parts[entry] for entry in chosen]


def over_draws(
    registry: Registry, trace: Trace, entries: Sequence[Entry], progressbar: bool
) -> dict[Entry, np.ndarray]:
    """Each entry's expression at each draw, with the observed variables at their observations."""
    bindings = registry.cached("observations bound", lambda: registry.bindings(constrained=True))
    outputs = substitute([entry.variable for entry in entries], bindings)
    values: dict[Variable, np.ndarray] = {}
    for root in roots_of(outputs):
        if isinstance(free := registry.by_variable.get(root), Free):
            if not trace.fits(free):
                lack = "have another shape or other labels" if free in trace else "do not hold it"
                raise ValueError(f"this needs {free.label}, but the draws {lack}")
            values[root] = trace.values(free)
    shapes = dict(zip(entries, registry.analysis.shapes(outputs, entries[0].label), strict=True))
    way_out = "Ask for fewer variables, or thin the draws with .isel(draw=...)."
    arrays = allocate(shapes, (trace.count,), way_out)
    batch = Batch(registry, outputs, frozenset(values))
    for rows in tracked(blocks(trace.count, sum(map(math.prod, shapes.values()))), progressbar):
        for entry, array in zip(entries, batch({x: value[rows] for x, value in values.items()}), strict=True):
            arrays[entry][rows] = array
    return arrays


def _complete_events(registry: Registry, whole: Completed) -> np.ndarray:
    """The flat positions of the events without a gap. The density of any other is that of imputed values."""
    gaps, axes = np.isnan(registry.observations(whole)), whole.dist.event_axes_of_value
    complete = ~gaps.any(axis=axes)
    if (partly := ~complete & ~gaps.all(axis=axes)).any():
        message = f"{whole.label} has no pointwise log likelihood where it is partly imputed"
        if not complete.any():
            raise ValueError(f"{message}, which is everywhere; name only other variables")
        warn(f"{message}, so that leaves out {describe_rows(partly)}", ImputationWarning)
    return np.flatnonzero(complete)


def _pointwise(registry: Registry, entry: Observed) -> tuple[Entry, np.ndarray | None]:
    """The log likelihood as an entry of its own and, if some were left out, the events that it covers."""

    def build() -> tuple[Entry, np.ndarray | None]:
        if isinstance(entry, Seen) and entry.whole.is_joint:
            events = _complete_events(registry, entry.whole)
            factor = density_at_rows(registry, entry.whole, events)
            check_gaps_unread(registry, factor, entry.label)
            rows = events if entry.dist.event_ndim else None  # Single values line up with the observed part.
        elif isinstance(entry, Seen) and entry.whole.keeps_its_name:
            factor = factor_of(registry, entry, jacobian=False)
            return DeterministicEntry(name=entry.whole.name, variable=factor, dims=()), entry.rows
        else:
            factor, rows = factor_of(registry, entry, jacobian=False), rows_in_likelihood(registry, entry)
        dims = entry.dims[: factor.ndim] if rows is None else ()
        return DeterministicEntry(name=entry.name, variable=factor, dims=dims), rows

    return registry.cached(("pointwise", entry), build)


def _with_row_labels(registry: Registry, group: Any, entry: Observed, name: str, rows: np.ndarray) -> Any:
    """Label the rows that remain. They take their dimension's name if they can, so that ArviZ aligns them."""
    axis, dims = f"{result_name(name)}_dim_0", (entry.whole if isinstance(entry, Seen) else entry).dims
    if len(dims) != entry.dist.event_ndim + 1 or dims[0] is None:
        return group.assign_coords({axis: rows})
    own, dim = registry.dimensions[dims[0]].labels, result_name(dims[0])
    group = group.assign_coords({axis: rows if own is None else own[rows]})
    return group if dim in group.dims else group.assign_coords({dim: group[axis]}).swap_dims({axis: dim})


def compute_log_likelihood(
    idata: Any,
    *,
    var_names: Any = None,
    extend_inferencedata: bool = True,
    model: Model | None = None,
    sample_dims: Any = None,
    progressbar: bool = True,
    **unsupported: Any,
) -> Any:
    """The log likelihood of each observation at each draw, in the order of the rows, for `az.loo`.

    It is added to `idata` as the group `log_likelihood`, or with `extend_inferencedata=False` returned alone.
    """
    refuse_options(compute_log_likelihood, unsupported, {})
    model = modelcontext(model, "compute_log_likelihood")
    registry = model.registry
    entries = likelihood_entries(registry, var_names, model.name)
    trace = Trace(registry, idata, sample_dims)
    terms, covered = zip(*(_pointwise(registry, entry) for entry in entries), strict=True)
    if batched := [term.name for term in terms if counts_in([term.variable])]:
        warn(
            f"The log likelihood of {list_names(batched)} covers the rows of one Minibatch, so LOO would "
            "judge those alone. For all rows, pass model=remove_minibatched_nodes(model)"
        )
    group = trace.as_group(over_draws(registry, trace, terms, progressbar))
    for entry, term, rows in zip(entries, terms, covered, strict=True):
        group = group if rows is None else _with_row_labels(registry, group, entry, term.name, rows)
    if not extend_inferencedata:
        return group
    results.add_groups(idata, {"log_likelihood": group})
    return idata


def compute_deterministics(
    dataset: Any,
    *,
    var_names: Any = None,
    model: Model | None = None,
    sample_dims: Any = None,
    merge_dataset: bool = False,
    extend_dataset: bool = False,
    group: str | None = None,
    progressbar: bool = True,
    **unsupported: Any,
) -> Any:
    """A Dataset of Deterministics at the draws in `dataset`, for those that were not stored when sampling.

    Of a whole result it reads `group`: by default the posterior, or else the prior. `extend_dataset` adds
    them to those draws and returns `dataset`; `merge_dataset` returns a new Dataset with both.
    """
    refuse_options(compute_deterministics, unsupported, {})
    found = [
        x for x in ([group] if group else ["posterior", "prior"]) if results.group_of(dataset, x) is not None
    ]
    if group and not found:
        raise ValueError(f"compute_deterministics was given group={group!r}, but no result with such a group")
    model = modelcontext(model, "compute_deterministics")
    registry, kinds = model.registry, DeterministicEntry | Completed
    every = [entry for entry in registry.entries.values() if isinstance(entry, kinds)]
    if not (entries := every if var_names is None else registry.select(var_names, "var_names", model.name)):
        raise ValueError("there is no Deterministic to compute")
    for entry in entries:
        if not isinstance(entry, kinds):
            raise ValueError(f"var_names holds {entry.label}, which is not a Deterministic")
        check_shape(registry, entry)
        check_gaps_unread(registry, entry.variable, entry.label, nan_ok=True)
    trace = Trace(registry, results.group_of(dataset, found[0]) if found else dataset, sample_dims)
    computed = trace.as_group(over_draws(registry, trace, entries, progressbar))
    if not extend_dataset:
        return trace.dataset.assign(computed.data_vars) if merge_dataset else computed
    if isinstance(dataset, list | tuple | dict | MultiTrace):
        raise TypeError(f"extend_dataset needs a result or a Dataset, not a {type(dataset).__name__}")
    (dataset[found[0]] if found else dataset).update(dict(computed.data_vars))
    return dataset
