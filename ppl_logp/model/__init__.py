"""The model container, and what is declared in it."""

from ppl_logp.model.core import Model, modelcontext
from ppl_logp.model.declarations import Data, Deterministic, Potential, set_data

__all__ = ["Data", "Deterministic", "Model", "Potential", "modelcontext", "set_data"]
