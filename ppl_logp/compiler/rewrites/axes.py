"""For each family of Ops, which axes of the inputs run along which axes of the result."""

from typing import TypeAlias

from pytensor.graph.basic import Apply

from ppl_logp.compiler.rewrites.match import name_of, reduced_axes

__all__ = ["ALONG_AXES", "REDUCTIONS", "Follows", "follows", "is_elementwise", "is_matrix_product"]

Follows: TypeAlias = list[tuple[int | None, ...]]
"""For each leading input and each of its axes: the result's axis, or None if the Op reads all along it."""

REDUCTIONS = ("Sum", "Prod", "ProdWithoutZeros", "Max", "Min", "All", "Any", "Argmax", "LogSumExp", "Peak")
ALONG_AXES = ("Softmax", "LogSoftmax", "CumOp")
_ELEMENTWISE = frozenset(["Elemwise", "VariadicSum", "VariadicProduct", "ZeroGrad", "DisconnectedGrad"])


def is_elementwise(node: Apply) -> bool:
    return type(node.op).__name__ in _ELEMENTWISE and name_of(node) is not None and len(node.outputs) == 1


def is_matrix_product(node: Apply) -> bool:
    name = name_of(node)
    return name == "Dot" or (name == "Blockwise" and type(node.op.core_op).__name__ == "Dot")


def follows(node: Apply) -> Follows:
    """The inputs that it leaves out, such as lengths and conditions, follow no axis."""
    name, ndim = name_of(node), node.outputs[0].type.ndim
    if is_elementwise(node) or name in ("Alloc", "SpecifyShape", "CheckAndRaise", "Assert"):
        operands = node.inputs if is_elementwise(node) else node.inputs[:1]
        return [tuple(range(ndim - x.type.ndim, ndim)) for x in operands]
    own = range(node.inputs[0].type.ndim)
    if name in REDUCTIONS:
        kept = [axis for axis in own if axis not in reduced_axes(node)]
        return [tuple(kept.index(axis) if axis in kept else None for axis in own)]
    if name in ALONG_AXES:
        return [tuple(None if axis in reduced_axes(node) else axis for axis in own)]
    if name == "DimShuffle":
        order = node.op.new_order
        return [tuple(order.index(axis) if axis in order else None for axis in own)]
    if is_matrix_product(node) and all(x.type.ndim == ndim >= 2 for x in node.inputs):
        batch = range(ndim - 2)
        return [(*batch, ndim - 2, None), (*batch, None, ndim - 1)]
    if name == "Blockwise":
        count = node.op.batch_ndim(node)
        return [(*range(count), *[None] * (x.type.ndim - count)) for x in node.inputs]
    return []
