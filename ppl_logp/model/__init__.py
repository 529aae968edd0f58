"""The model container, and what is declared in it."""

from ppl_logp.model.core import Model, modelcontext
from ppl_logp.model.declarations import Data, Deterministic, Potential, model_to_graphviz, set_data

__all__ = ["Data", "Deterministic", "Model", "Potential", "model_to_graphviz", "modelcontext", "set_data"]
