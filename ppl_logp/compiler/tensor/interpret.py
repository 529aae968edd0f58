"""The executable definition of the tensor IR, and its verifier. Together they locate a faulty pass."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.elementwise import Map, broadcast_shapes, definition
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import DTYPES, INT, Node, Shape, postorder
from ppl_logp.compiler.tensor.shaping import Assemble
from ppl_logp.compiler.tensor.trace import is_tracing
from ppl_logp.compiler.tensor.views import Index, View, data_of


class VerificationError(AssertionError):
    """The compiler made something invalid. This is a fault of ours, never of the model."""


def is_verifying() -> bool:
    """Whether every stage's verifier is to run. What is traced has been verified, and would be pinned."""
    return os.environ.get("PPL_LOGP_VERIFY", "0") not in ("", "0") and not is_tracing()


def interpret(outputs: Sequence[Node], values: Mapping[Node, Any]) -> list[np.ndarray]:
    """Evaluate nodes with NumPy, given the values of their inputs."""
    known = {node: np.asarray(value, DTYPES[node.kind]) for node, value in values.items()}
    with np.errstate(all="ignore"):
        for node in postorder(outputs, known):
            value = node.op.evaluate(*[known[arg] for arg in node.args])
            known[node] = np.asarray(value, DTYPES[node.kind]) if node.kind in DTYPES else value
    return [known[node] for node in outputs]


def _stays_inside(index: Index, driver: Shape, target: Shape) -> bool:
    ends = [start + step * (driver[axis] - 1) if axis >= 0 else start for start, axis, step in index]
    return len(index) == len(target) and all(
        0 <= position.start < n and 0 <= end < n for position, end, n in zip(index, ends, target, strict=True)
    )


def _is_valid(node: Node) -> bool:
    op, args = node.op, node.args
    if isinstance(op, Map):
        operands = args[1:] if op.name == "select" else args
        return (
            len(args) == definition(op.name).arity
            and len({arg.kind for arg in operands}) == 1
            and node.shape == broadcast_shapes([arg.shape for arg in args])
        )
    if isinstance(op, View):
        return node.kind == args[0].kind and _stays_inside(op.index, node.shape, args[0].shape)
    if isinstance(op, Assemble):
        return all(
            arg.kind == node.kind and _stays_inside(index, arg.shape, node.shape)
            for arg, index in zip(args, op.places, strict=True)
        )
    if isinstance(op, Take | Scatter):
        table, rows = (args[0], node) if isinstance(op, Take) else (node, args[0])
        indices = data_of(args[1])
        in_range = indices is None or 0 <= indices.min() <= indices.max() < table.shape[0]
        return in_range and args[1].kind == INT and rows.shape == args[1].shape + table.shape[1:]
    return True


def verify_graph(outputs: Sequence[Node], stage: str) -> None:
    for node in postorder(outputs):
        if not _is_valid(node):
            raise VerificationError(f"{stage} left an invalid node: {node} of {node.args}")
