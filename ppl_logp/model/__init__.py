"""The model container, and what is declared in it."""

from ppl_logp.model.batches import Minibatch
from ppl_logp.model.causal import do, observe
from ppl_logp.model.core import Model, modelcontext
from ppl_logp.model.declarations import (
    ConstantData,
    Data,
    Deterministic,
    MutableData,
    Point,
    Potential,
    compile_fn,
    model_to_graphviz,
    model_to_mermaid,
    model_to_networkx,
    set_data,
)
from ppl_logp.model.variants import (
    clone_model,
    freeze_dims_and_data,
    prune_vars_detached_from_observed,
    remove_minibatched_nodes,
    remove_value_transforms,
)

__all__ = [
    "ConstantData",
    "Data",
    "Deterministic",
    "Minibatch",
    "Model",
    "MutableData",
    "Point",
    "Potential",
    "clone_model",
    "compile_fn",
    "do",
    "freeze_dims_and_data",
    "model_to_graphviz",
    "model_to_mermaid",
    "model_to_networkx",
    "modelcontext",
    "observe",
    "prune_vars_detached_from_observed",
    "remove_minibatched_nodes",
    "remove_value_transforms",
    "set_data",
]
