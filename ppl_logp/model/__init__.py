"""The model container, and what is declared in it."""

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
    freeze_dims_and_data,
    model_to_graphviz,
    model_to_mermaid,
    model_to_networkx,
    set_data,
)

__all__ = [
    "ConstantData",
    "Data",
    "Deterministic",
    "Model",
    "MutableData",
    "Point",
    "Potential",
    "compile_fn",
    "do",
    "freeze_dims_and_data",
    "model_to_graphviz",
    "model_to_mermaid",
    "model_to_networkx",
    "modelcontext",
    "observe",
    "set_data",
]
