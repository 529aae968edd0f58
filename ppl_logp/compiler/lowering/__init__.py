"""From a PyTensor graph to the tensor IR, in which every shape is known."""

from collections.abc import Iterable

from ppl_logp.compiler.lowering import control, elementwise, indexing, linalg, ode, reductions, shapes
from ppl_logp.compiler.lowering.callbacks import Evaluation
from ppl_logp.compiler.lowering.deferred import Deferred
from ppl_logp.compiler.lowering.fallback import fall_back
from ppl_logp.compiler.lowering.notices import announce
from ppl_logp.compiler.lowering.scope import Check, Handler, Lowering, NeedsValuesError
from ppl_logp.compiler.tensor.node import Node

__all__ = [
    "HANDLERS",
    "Check",
    "Deferred",
    "Evaluation",
    "Lowering",
    "NeedsValuesError",
    "announce",
    "new_lowering",
]


# Which function lowers which Op.
_MODULES = (control, elementwise, indexing, linalg, ode, reductions, shapes)
HANDLERS: dict[str, Handler] = {op: lower for module in _MODULES for op, lower in module.HANDLERS.items()}
"""By class name, so that no module of PyTensor's is imported for a graph that does not use it."""


def new_lowering(specialisable: Iterable[Node] = (), keeps_pairs: bool = False) -> Lowering:
    return Lowering(HANDLERS, fall_back, frozenset(specialisable), keeps_pairs=keeps_pairs)
