"""Ops that read shapes, or move and repeat values."""

import itertools
import math
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from ppl_logp.compiler.linalg.matrices import on_diagonal
from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError, static, static_int
from ppl_logp.compiler.tensor.node import INT, Node, kind_of
from ppl_logp.compiler.tensor.shaping import concatenate, reshape, stack
from ppl_logp.compiler.tensor.views import broadcast_to, constant, diagonal, full, subscript, transpose


def _lengths(lengths: tuple[Node, ...]) -> tuple[int, ...]:
    shape = tuple(map(static_int, lengths))
    if min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} has a negative length")
    return shape


def _reshape(scope: Scope, node: Apply, x: Node, lengths: Node) -> Node:
    shape = static(lengths).ravel().tolist()
    if shape.count(-1) == 1 and (known := -math.prod(shape)) and x.size % known == 0:
        shape[shape.index(-1)] = x.size // known
    return reshape(x, tuple(shape))


def _join_dims(scope: Scope, node: Apply, x: Node) -> Node:
    start, stop = node.op.start_axis, node.op.start_axis + node.op.n_axes
    return reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def _split_dims(scope: Scope, node: Apply, x: Node, lengths: Node) -> Node:
    axis = node.op.axis
    shape = np.array([*x.shape[:axis], *static(lengths).ravel(), *x.shape[axis + 1 :]], "int64")
    return _reshape(scope, node, x, constant(shape))


def _specify_shape(scope: Scope, node: Apply, x: Node, *lengths: Node | None) -> Node:
    expected = tuple(None if n is None else static_int(n) for n in lengths)
    if any(n not in (None, m) for n, m in zip(expected, x.shape, strict=True)):
        raise AssertionError(f"expected shape {expected}, but the shape is {x.shape}")
    return x


def _join(scope: Scope, node: Apply, *args: Node) -> Node:
    # PyTensor 3.0 passes the axis as an input.
    axis, parts = (node.op.axis, args) if hasattr(node.op, "axis") else (static_int(args[0]), args[1:])
    return concatenate(parts, axis % parts[0].ndim)


def _split(scope: Scope, node: Apply, x: Node, *args: Node) -> list[Node]:
    axis = (node.op.axis if len(args) == 1 else static_int(args[0])) % x.ndim
    sizes = static(args[-1]).tolist()
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0 or len(sizes) != len(node.outputs):
        raise ValueError(f"an axis of length {x.shape[axis]} cannot be split into {sizes}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [subscript(x, *[slice(None)] * axis, slice(start, stop)) for start, stop in edges]


def _eye(scope: Scope, node: Apply, *args: Node) -> Node:
    rows, columns = _lengths(args[:2])
    return on_diagonal(rows, columns, static_int(args[2]))


def _view_op(scope: Scope, node: Apply, x: Any) -> Any:
    if type(node.op).__name__ != "ViewOp":
        raise UnsupportedError("it changes the gradient")
    return x


_UNCHANGING = ("ScalarFromTensor", "TensorFromScalar", "DeepCopyOp", "CpuContiguous", "SpecifyAssumptions")

HANDLERS: dict[str, Handler] = {
    "Shape": lambda scope, node, x: constant(x.shape, INT),
    "Shape_i": lambda scope, node, x: constant(x.shape[node.op.i], INT),
    "DimShuffle": lambda scope, node, x: transpose(x, [None if a == "x" else a for a in node.op.new_order]),
    "Reshape": _reshape,
    "JoinDims": _join_dims,
    "SplitDims": _split_dims,
    "SpecifyShape": _specify_shape,
    "Alloc": lambda scope, node, x, *lengths: broadcast_to(x, _lengths(lengths)),
    "AllocEmpty": lambda scope, node, *lengths: full(_lengths(lengths), 0, kind_of(node.op.dtype)),
    "MakeVector": lambda scope, node, *args: stack(args) if args else full((0,), 0),
    "Join": _join,
    "Split": _split,
    "ARange": lambda scope, node, *args: constant(np.arange(*[static(arg).item() for arg in args])),
    "Eye": _eye,
    "ExtractDiag": lambda scope, node, x: diagonal(x, node.op.offset, node.op.axis1, node.op.axis2),
    **dict.fromkeys(_UNCHANGING, lambda scope, node, x: x),
    "ViewOp": _view_op,
}
