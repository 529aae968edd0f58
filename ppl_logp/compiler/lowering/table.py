"""Which function lowers which Op."""

from collections.abc import Iterable

from ppl_logp.compiler.lowering import (
    arranging,
    control,
    elementwise,
    indexing,
    linalg,
    products,
    reductions,
    shapes,
)
from ppl_logp.compiler.lowering.fallback import fall_back
from ppl_logp.compiler.lowering.scope import Handler, Lowering
from ppl_logp.compiler.tensor.node import Node

__all__ = ["HANDLERS", "new_lowering"]

HANDLERS: dict[str, Handler] = {
    **arranging.HANDLERS,
    **control.HANDLERS,
    **elementwise.HANDLERS,
    **indexing.HANDLERS,
    **linalg.HANDLERS,
    **products.HANDLERS,
    **reductions.HANDLERS,
    **shapes.HANDLERS,
}
"""By class name, so that no module of PyTensor's is imported for a graph that does not use it."""


def new_lowering(specialisable: Iterable[Node] = ()) -> Lowering:
    return Lowering(HANDLERS, fall_back, frozenset(specialisable))
