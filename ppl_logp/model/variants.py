"""Copies of a model that differ from it in one way. The model itself stays as it is."""

from typing import Any

from ppl_logp.model.batches import read_all_rows
from ppl_logp.model.causal import do
from ppl_logp.model.core import Model, modelcontext


def clone_model(model: Model) -> Model:
    """The same as `model.copy()`."""
    return modelcontext(model, "clone_model").copy()


def freeze_dims_and_data(model: Model, dims: Any = None, data: Any = None) -> Model:
    """A plain copy. Every fit compiles for fixed data anyway, so `dims` and `data` have no effect."""
    return modelcontext(model, "freeze_dims_and_data").copy()


def prune_vars_detached_from_observed(model: Model) -> Model:
    """A copy with only what the observed variables and the Potentials depend on."""
    return do(model, {}, prune_vars=True)


def remove_minibatched_nodes(model: Model) -> Model:
    """A copy in which each Minibatch gives all its rows, for `sample` and for predictions."""
    copy = modelcontext(model, "remove_minibatched_nodes").copy()
    read_all_rows(copy.registry)
    return copy


def remove_value_transforms(model: Model, vars: Any = None) -> Model:
    """A copy in which all free variables, or `vars`, have no transform, and so no Jacobian."""
    model = modelcontext(model, "remove_value_transforms")
    names, copy = {x.name for x in (model.free if vars is None else model._free_entries(vars))}, model.copy()
    for entry in copy.free:
        if entry.name in names:
            entry.transform, entry.value = None, entry.variable
    copy.registry.by_value_name = {entry.value.name: entry for entry in copy.free}
    copy.registry.note_change()
    return copy
