"""From a PyTensor graph to the tensor IR, in which every shape is known."""

from ppl_logp.compiler.lowering.callbacks import Evaluation
from ppl_logp.compiler.lowering.deferred import Deferred
from ppl_logp.compiler.lowering.notices import announce
from ppl_logp.compiler.lowering.scope import Check, Lowering, NeedsValuesError
from ppl_logp.compiler.lowering.table import new_lowering

__all__ = ["Check", "Deferred", "Evaluation", "Lowering", "NeedsValuesError", "announce", "new_lowering"]
