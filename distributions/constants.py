"""Reading the value of an expression that is fixed at declaration."""

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.subtensor import Subtensor

__all__ = ["constant_value"]

_CHEAP_OPS = (Alloc, CAReduce, DimShuffle, Elemwise, Join, MakeVector, Subtensor)
# Enough for any change of parameterisation, and it keeps a declaration's cost independent of the model's size.
_MOST_NODES = 24


def constant_value(tensor: TensorVariable) -> np.ndarray | None:
    """The value of a constant or of a short expression in constants, else None."""
    pending, nodes = [tensor], []
    while pending:
        variable = pending.pop()
        if isinstance(variable, Constant):
            continue
        node = variable.owner
        if node is None or not isinstance(node.op, _CHEAP_OPS) or len(nodes) + len(pending) > _MOST_NODES:
            return None
        nodes.append(node)
        pending.extend(node.inputs)

    values = {}
    with np.errstate(all="ignore"):
        for node in reversed(nodes):
            storage = [[None] for _ in node.outputs]
            node.op.perform(
                node, [x.data if isinstance(x, Constant) else values[x] for x in node.inputs], storage
            )
            values.update(zip(node.outputs, (cell[0] for cell in storage), strict=True))
    return np.asarray(values[tensor] if nodes else tensor.data)
