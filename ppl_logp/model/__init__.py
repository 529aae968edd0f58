"""The model container, and what is declared in it."""

from ppl_logp.model.causal import do, observe
from ppl_logp.model.core import Model, modelcontext
from ppl_logp.model.declarations import Data, Deterministic, Potential, model_to_graphviz, set_data

__all__ = [
    "Data",
    "Deterministic",
    "Model",
    "Potential",
    "do",
    "model_to_graphviz",
    "modelcontext",
    "observe",
    "set_data",
]
