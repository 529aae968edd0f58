"""Checks that every graph on the way is valid, and names the rule that broke one."""

import contextlib
from collections.abc import Iterable, Mapping

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.type import TensorType

from ppl_logp.compiler.rewrites.canonical import BINARY
from ppl_logp.compiler.rewrites.graph import Graph, UnknownError
from ppl_logp.compiler.rewrites.match import name_of
from ppl_logp.compiler.tensor.interpret import VerificationError
from ppl_logp.graph.dtypes import wide_dtype


def verify_nodes(nodes: Iterable[Apply], culprit: str, *, strict_arity: bool = True) -> None:
    """Check that each node has the arity that its Op declares, and inputs of the rank that it needs."""
    for node in nodes:
        if fault := _node_fault(node, strict_arity):
            raise VerificationError(f"{culprit} left an invalid {node.op}: {fault}")


def verify_replacements(
    graph: Graph, replacements: Mapping[Variable, Variable], culprit: str, *, strict_arity: bool
) -> None:
    """Check the new nodes, and that each replacement has the rank, shape and dtype of what it replaces."""
    new_nodes = graph.new_nodes(replacements.values())
    verify_nodes(new_nodes, culprit, strict_arity=strict_arity)
    for old, new in replacements.items():
        if fault := _replacement_fault(graph, old, new, new_nodes):
            raise VerificationError(f"{culprit} replaced {old.owner.op} wrongly: {fault}")


def _node_fault(node: Apply, strict_arity: bool) -> str | None:
    kind = type(node.op).__name__
    if kind == "Elemwise" and (strict_arity or name_of(node) not in BINARY):
        arity = 2 if name_of(node) in BINARY else node.op.scalar_op.nin
        if arity not in (-1, len(node.inputs)):
            return f"its arity is {arity}, but it has {len(node.inputs)} inputs"
    if kind in ("Elemwise", "VariadicSum", "VariadicProduct"):
        if len({x.type.ndim for x in (*node.inputs, *node.outputs)}) > 1:
            return "its inputs and outputs differ in rank"
        for *lengths, result in zip(*[x.type.shape for x in (*node.inputs, node.outputs[0])], strict=True):
            if len({*lengths, result} - {1, None}) > 1 or (result == 1 and set(lengths) - {1, None}):
                return "the shapes of its inputs do not broadcast to its own"
    if kind == "DimShuffle" and node.op.input_ndim != node.inputs[0].type.ndim:
        return f"it takes an input of rank {node.op.input_ndim}, not {node.inputs[0].type.ndim}"
    return None


def _replacement_fault(graph: Graph, old: Variable, new: Variable, new_nodes: Iterable[Apply]) -> str | None:
    if not isinstance(new.type, TensorType):
        return f"{new.type} is not a tensor"
    if old.type.ndim != new.type.ndim:
        return f"rank {old.type.ndim} became {new.type.ndim}"
    if wide_dtype(old.type.dtype) != wide_dtype(new.type.dtype):
        return f"dtype {old.type.dtype} became {new.type.dtype}"
    if any(None not in (n, m) and n != m for n, m in zip(old.type.shape, new.type.shape, strict=True)):
        return f"shape {old.type.shape} became {new.type.shape}"
    with contextlib.suppress(UnknownError):  # Actual shapes are compared where they can be known.
        before = graph.measure.shape(old)
        try:
            after = graph.measure.shape(new)
        except UnknownError:
            return "the replacement is not a valid expression"
        if before != after:
            return f"shape {before} became {after}"
        for x in (x for node in new_nodes for x in node.outputs if isinstance(x.type, TensorType)):
            actual = graph.measure.shape(x)
            if not x.type.is_super(x.type.clone(shape=actual)):
                return f"{x} is declared with shape {x.type.shape}, but has shape {actual}"
    return None
