"""Batches that need no loop over their members, because they are one bigger product or solve."""

import math

from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Scope, is_from_a_library
from ppl_logp.compiler.tensor.node import Node, Shape
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import move_axis, subscript

__all__ = ["as_one"]

_SOLVES = ("Solve", "SolveTriangular", "CholeskySolve")


def as_one(scope: Scope, node: Apply, batch: Shape, args: tuple[Node, ...]) -> Node | None:
    """The result of a Blockwise whose members share one matrix, or None for any other."""
    op, ndim = node.op.core_op, len(batch)
    name = type(op).__name__
    if name not in ("Dot", *_SOLVES) or not is_from_a_library(op):
        return None
    first, second = args
    if name == "Dot" and math.prod(second.shape[:ndim]) == 1:
        rows = reshape(first, (math.prod(first.shape[:-1]), first.shape[-1]))
        return reshape(matmul(rows, subscript(second, *[0] * ndim)), first.shape[:-1] + second.shape[-1:])
    if math.prod(first.shape[:ndim]) != 1:
        return None
    length, *others = move_axis(second, ndim, 0).shape
    columns = reshape(move_axis(second, ndim, 0), (length, math.prod(others)))
    # These handlers take a matrix on the right, whatever the Op declares.
    result = scope.lowering.handlers[name](scope, Apply(op, [], []), subscript(first, *[0] * ndim), columns)
    return move_axis(reshape(result, (result.shape[0], *others)), 0, ndim)
