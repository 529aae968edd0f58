"""The other forms that a result can take: plain arrays, other labels, and ArviZ data made from arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl_logp import results
from ppl_logp.messages import suggest
from ppl_logp.model import Model, modelcontext
from ppl_logp.model.data import data_groups
from ppl_logp.model.dimensions import read_labels
from ppl_logp.names import result_name
from ppl_logp.predictive.likelihood import compute_log_likelihood
from ppl_logp.predictive.prior import compute_log_prior
from ppl_logp.results.multitrace import MultiTrace

_KEYS = ("coords", "dims")


def check_labels(idata_kwargs: Mapping[str, Any] | None) -> Mapping[str, Any]:
    for key in (idata_kwargs or {}).keys() - _KEYS:
        raise TypeError(f"idata_kwargs of predictions does not take {key!r}{suggest(key, _KEYS)}")
    return idata_kwargs or {}


def relabelled(
    groups: Mapping[str, Any], coords: Any = None, dims: Any = None, leading: Any = ("chain", "draw")
) -> dict[str, Any]:
    """The groups with `dims` for some variables, and `coords` for some dimensions."""
    labels = {result_name(name): read_labels(name, x) for name, x in (coords or {}).items()}

    def changed(group: Any) -> Any:
        for name, own in (dims or {}).items():
            if (key := result_name(name)) in group.data_vars:
                array, own = group[key], [own] if isinstance(own, str) else list(own)
                axes = [axis for axis in array.dims if axis not in leading]
                if len(own) > len(axes):
                    raise ValueError(f"dims gives {own} to {name!r}, which has {len(axes)} dimension(s)")
                names = {
                    old: result_name(new) for old, new in zip(axes, own, strict=False) if new is not None
                }
                group = group.assign({key: (tuple(names.get(x, x) for x in array.dims), array.data)})
        used = {axis for array in group.data_vars.values() for axis in array.dims}
        group = group.drop_dims(set(group.dims) - used)
        for name in labels.keys() & used:
            if len(labels[name]) != group.sizes[name]:
                raise ValueError(
                    f"coords has {len(labels[name])} labels for {name!r}, of length {group.sizes[name]}"
                )
        return group.assign_coords({name: x for name, x in labels.items() if name in used})

    return {name: changed(group) if labels or dims else group for name, group in groups.items()}


def _from_arrays(model: Model, prior: Mapping[str, Any], predicted: Mapping[str, Any]) -> dict[str, Any]:
    def group_from(arrays: Mapping[str, Any]) -> Any:
        own, sizes = model.named_vars_to_dims, np.shape(next(iter(arrays.values())))[:2]
        for name in (name for name, x in arrays.items() if len(sizes) < 2 or np.shape(x)[:2] != sizes):
            raise ValueError(
                f"the draws of {name!r} need the leading axes that the predictive functions give"
            )
        named = {name: (own.get(name, ()), np.asarray(x)) for name, x in arrays.items()}
        return results.labelled(named, model.registry.labels, results.sample_coords(*sizes))

    observed = {x.name for x in model.observed_RVs}
    parts = {
        "prior": {k: np.asarray(x)[None] for k, x in prior.items() if k not in observed},
        "prior_predictive": {k: np.asarray(x)[None] for k, x in prior.items() if k in observed},
        "posterior_predictive": predicted,
    }
    return {name: group_from(x) for name, x in parts.items() if x} | data_groups(model.registry)


def to_inference_data(
    trace: MultiTrace | None = None,
    *,
    prior: Mapping[str, Any] | None = None,
    posterior_predictive: Mapping[str, Any] | None = None,
    log_likelihood: Any = False,
    log_prior: Any = False,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Any] | None = None,
    model: Model | None = None,
    include_transformed: bool = False,
    save_warmup: bool | None = None,
) -> Any:
    """ArviZ data from what `sample` and the predictive functions give with `return_inferencedata=False`.

    Such a trace holds no warm-up, so there is none for `save_warmup` to save. `prior` and
    `posterior_predictive` are dicts of arrays. `log_likelihood`, `log_prior`, `coords`, `dims` and
    `include_transformed` are as in the `idata_kwargs` of `sample`.
    """
    groups = {}
    if prior or posterior_predictive:
        groups = _from_arrays(
            modelcontext(model, "to_inference_data"), prior or {}, posterior_predictive or {}
        )
    elif trace is None:
        raise ValueError("to_inference_data needs a trace, prior= or posterior_predictive=")
    if trace is not None:
        if not isinstance(trace, MultiTrace) or not trace.labelled:
            raise TypeError(f"trace must come from sample(return_inferencedata=False), but is {trace!r:.80}")
        hidden = [name for name in trace.varnames if name.endswith("__") and not include_transformed]
        groups |= {**trace.labelled, "posterior": trace.labelled["posterior"].drop_vars(hidden)}
    for name, wanted, compute in (
        ("log_likelihood", log_likelihood, compute_log_likelihood),
        ("log_prior", log_prior, compute_log_prior),
    ):
        if wanted:
            names = None if wanted is True else wanted
            groups[name] = compute(trace, var_names=names, extend_inferencedata=False, model=model)
    return results.container(relabelled(groups, coords, dims))
