"""The pointwise log prior at draws that exist already."""

from typing import Any

import pytensor.tensor as pt

from ppl_logp import results
from ppl_logp.messages import refuse_options
from ppl_logp.model import Model, modelcontext
from ppl_logp.model.entries import DeterministicEntry, Entry, Free, Imputed
from ppl_logp.model.registry import Registry
from ppl_logp.predictive.likelihood import over_draws
from ppl_logp.predictive.traces import Trace


def prior_entries(registry: Registry, var_names: Any, scope: str = "") -> list[Entry]:
    chosen = registry.of_kind(Free) if var_names is None else registry.select(var_names, "var_names", scope)
    if not chosen:
        raise ValueError("there is no free variable to compute the prior of")
    for entry in chosen:
        if not isinstance(entry, Free):
            raise ValueError(f"var_names holds {entry.label}, which is not a free variable")
    return list(chosen)


def _pointwise(entry: Any) -> Entry:
    if not isinstance(entry, Imputed):
        density = entry.dist.logp(entry.variable)
    elif entry.whole.is_joint:  # The observed part has the whole density.
        density = pt.zeros_like(entry.variable)
    else:
        density = entry.dist.logp(entry.whole.variable).ravel()[entry.rows]
    return DeterministicEntry(name=entry.name, variable=density, dims=entry.dims[: density.ndim])


def compute_log_prior(
    idata: Any,
    *,
    var_names: Any = None,
    extend_inferencedata: bool = True,
    model: Model | None = None,
    sample_dims: Any = None,
    progressbar: bool = True,
    **unsupported: Any,
) -> Any:
    """Each free variable's log density at each draw, without Jacobians, for ArviZ's prior sensitivity.

    It is added to `idata` as the group `log_prior`, or with `extend_inferencedata=False` returned alone.
    """
    refuse_options(compute_log_prior, unsupported, {})
    model = modelcontext(model, "compute_log_prior")
    registry = model.registry
    terms = [_pointwise(entry) for entry in prior_entries(registry, var_names, model.name)]
    trace = Trace(registry, idata, sample_dims)
    group = trace.as_group(over_draws(registry, trace, terms, progressbar))
    if not extend_inferencedata:
        return group
    results.add_groups(idata, {"log_prior": group})
    return idata
