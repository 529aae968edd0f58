"""Which function lowers which Op."""

from collections.abc import Iterable

from ppl_logp.compiler.lowering import arranging, control, elementwise, indexing, linalg, reductions, shapes
from ppl_logp.compiler.lowering.fallback import fall_back
from ppl_logp.compiler.lowering.scope import Handler, Lowering
from ppl_logp.compiler.tensor.node import Node

_MODULES = (arranging, control, elementwise, indexing, linalg, reductions, shapes)
HANDLERS: dict[str, Handler] = {op: lower for module in _MODULES for op, lower in module.HANDLERS.items()}
"""By class name, so that no module of PyTensor's is imported for a graph that does not use it."""


def new_lowering(specialisable: Iterable[Node] = ()) -> Lowering:
    return Lowering(HANDLERS, fall_back, frozenset(specialisable))
