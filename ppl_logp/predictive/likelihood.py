"""Quantities computed from draws that exist already: the pointwise log likelihood, and Deterministics."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp import results
from ppl_logp.graph.walk import frontier, substitute
from ppl_logp.messages import refuse_options
from ppl_logp.model import Model, modelcontext
from ppl_logp.model.entries import Completed, DeterministicEntry, Entry, Free, Observed, Seen
from ppl_logp.model.factors import factor_of, rows_in_likelihood
from ppl_logp.model.registry import Registry
from ppl_logp.model.validation import check_likelihood, check_shape
from ppl_logp.names import result_name
from ppl_logp.predictive.batches import Batch
from ppl_logp.predictive.traces import Trace
from ppl_logp.progress.ticker import tracked
from ppl_logp.results.memory import allocate, blocks

__all__ = ["compute_deterministics", "compute_log_likelihood", "likelihood_entries"]


def likelihood_entries(registry: Registry, var_names: Any) -> list[Observed]:
    observed = registry.of_kind(Observed)
    if not observed:
        raise ValueError("the model has no observed variable, so it has no likelihood")
    if var_names is None:
        return observed
    parts: dict[Entry, Observed] = {x.whole if isinstance(x, Seen) else x: x for x in observed}
    parts |= {x: x for x in observed}
    if not (chosen := registry.select(var_names, "var_names")):
        raise ValueError("var_names is empty, so there is no likelihood to compute")
    for entry in chosen:
        if entry not in parts:
            raise ValueError(f"var_names holds {entry.label}, which is not observed")
    return [parts[entry] for entry in chosen]


def _over_draws(
    registry: Registry, trace: Trace, entries: Sequence[Entry], progressbar: bool
) -> dict[Entry, np.ndarray]:
    """Each entry's expression at each draw, with the observed variables at their observations."""
    bindings = registry.cached("observations bound", lambda: registry.bindings(constrained=True))
    outputs = substitute([entry.variable for entry in entries], bindings)
    values: dict[Variable, np.ndarray] = {}
    for root in frontier(outputs, lambda _: False):
        if isinstance(free := registry.by_variable.get(root), Free):
            if not trace.fits(free):
                lack = "have another shape or other labels" if free in trace else "do not hold it"
                raise ValueError(f"this needs {free.label}, but the draws {lack}")
            values[root] = trace.values(free)
    shapes = dict(zip(entries, registry.analysis.shapes(outputs, entries[0].label), strict=True))
    arrays = allocate(
        shapes, (trace.count,), "Ask for fewer variables, or thin the draws with .isel(draw=...)."
    )
    batch = Batch(registry, outputs, frozenset(values))
    for rows in tracked(blocks(trace.count, sum(map(math.prod, shapes.values()))), progressbar):
        for entry, array in zip(entries, batch({x: value[rows] for x, value in values.items()}), strict=True):
            arrays[entry][rows] = array
    return arrays


def _pointwise(registry: Registry, entry: Observed) -> Entry:
    """The entry's log likelihood as an entry of its own, with the dims that are left of it."""
    factor = factor_of(registry, entry, jacobian=False)
    is_whole = rows_in_likelihood(registry, entry) is None
    return DeterministicEntry(
        name=entry.name, variable=factor, dims=entry.dims[: factor.ndim] if is_whole else ()
    )


def _row_labels(registry: Registry, entries: Sequence[Observed]) -> Mapping[str, Any]:
    """Where rows were left out, the labels or positions of those that remain."""
    labels = {}
    for entry in entries:
        if (rows := rows_in_likelihood(registry, entry)) is not None:
            dim = entry.dims[0] if len(entry.dims) == entry.dist.event_ndim + 1 else None
            own = None if dim is None else registry.dimensions[dim].labels
            labels[f"{result_name(entry.name)}_dim_0"] = rows if own is None else own[rows]
    return labels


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
    registry = modelcontext(model, "compute_log_likelihood").registry
    entries = likelihood_entries(registry, var_names)
    trace = Trace(registry, idata, sample_dims)
    check_likelihood(registry)
    terms = [registry.cached(("pointwise", x), partial(_pointwise, registry, x)) for x in entries]
    group = trace.as_group(_over_draws(registry, trace, terms, progressbar))
    group = group.assign_coords(_row_labels(registry, entries))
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
    progressbar: bool = True,
    **unsupported: Any,
) -> Any:
    """A Dataset of Deterministics at the draws in `dataset`, for those that were not stored when sampling."""
    refuse_options(compute_deterministics, unsupported, {})
    registry = modelcontext(model, "compute_deterministics").registry
    kinds = DeterministicEntry | Completed
    everything = [entry for entry in registry.entries.values() if isinstance(entry, kinds)]
    if not (entries := everything if var_names is None else registry.select(var_names, "var_names")):
        raise ValueError("there is no Deterministic to compute")
    for entry in entries:
        if not isinstance(entry, kinds):
            raise ValueError(f"var_names holds {entry.label}, which is not a Deterministic")
        check_shape(registry, entry)
    trace = Trace(registry, dataset, sample_dims)
    group = trace.as_group(_over_draws(registry, trace, entries, progressbar))
    return trace.dataset.assign(group.data_vars) if merge_dataset else group
