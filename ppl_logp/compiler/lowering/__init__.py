"""From a PyTensor graph to the tensor IR, in which every shape is known."""

from ppl_logp.compiler.lowering.scope import Check, Lowering, NeedsValuesError
from ppl_logp.compiler.lowering.table import new_lowering

__all__ = ["Check", "Lowering", "NeedsValuesError", "new_lowering"]
