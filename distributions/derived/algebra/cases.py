"""Splitting an expression into cases: by the outcome of a comparison, or by the value of a small count."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import Elemwise

from ppl_logp.distributions.derived.algebra.graphs import RandomGraph, draws_in
from ppl_logp.distributions.derived.algebra.laws import mass_at, split
from ppl_logp.distributions.derived.algebra.numbers import folded, known, tensor
from ppl_logp.distributions.derived.algebra.pieces import Law
from ppl_logp.distributions.draws import Draw
from ppl_logp.graph.walk import op_name, ordered_nodes

#: For x on the left of each: whether equality counts as below, and whether it holds below.
_ORDERS = {"LT": (False, True), "LE": (True, True), "GT": (True, False), "GE": (False, False)}
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}
COMPARISONS = (*_ORDERS, "EQ", "NEQ")


def outcomes(test: Apply, place: int, law: Law) -> list[tuple[bool, Law]]:
    """The parts of the law of a comparison's random argument, which has that `place`, with its result."""
    name, cut = op_name(test), folded(test.inputs[1 - place])
    if name in _ORDERS:
        closed, holds_below = _ORDERS[_MIRRORED[name] if place else name]
        below, above = split(law, cut, closed)
        return [(holds_below, below), (not holds_below, above)]
    atomic = [piece for piece in law if piece.is_atomic]
    others = [x for x in law if not x.is_atomic] + split(atomic, cut, False)[0] + split(atomic, cut, True)[1]
    return [(name == "EQ", [mass_at(piece, cut) for piece in atomic]), (name != "EQ", others)]


def _is_elementwise(node: Apply, place: int, graph: RandomGraph) -> bool:
    """Whether each element of the result reads one element of that input, and no other reads the same."""
    op, first = node.op, node.inputs[0]
    if not getattr(node.outputs[0], "ndim", 1) and not node.inputs[place].ndim:
        return True
    if isinstance(op, Draw):
        parts = op.family._nested()
        has_core_axes = any(part.event_ndim or x.ndim for part in parts for x, _ in part._parameters())
        return not has_core_axes and all(part.has_rows for part in parts)
    if op_name(node) in ("AdvancedSubtensor", "AdvancedSubtensor1"):
        return place > 0 and len(node.inputs) == 2 and first.ndim == 1 and not graph.sources(first)
    return isinstance(op, Elemwise) or getattr(op, "is_left_expand_dims", False)


def is_pivot(pivot: Variable, output: Variable, graph: RandomGraph) -> bool:
    """Whether `output` depends on the pivot's draws only through it, and element by element."""
    sources, follows = graph.sources(pivot), {pivot}
    for node in ordered_nodes([output], {pivot}):
        if draws_in(node.op) & sources or any(x in sources and x is not pivot for x in node.inputs):
            return False
        if places := [place for place, x in enumerate(node.inputs) if x in follows]:
            if not all(_is_elementwise(node, place, graph) for place in places):
                return False
            follows.update(node.outputs)
    return True


def tests_behind(output: Variable, graph: RandomGraph) -> Iterator[tuple[Apply, int]]:
    """The comparisons of something random with something fixed, the last first, with the former's place."""
    for node in reversed(graph.random_nodes([output])):
        places = [place for place, x in enumerate(node.inputs) if graph.sources(x)]
        if op_name(node) in COMPARISONS and len(places) == 1:
            yield node, places[0]


def constant_like(value: Any, variable: Variable) -> Variable:
    return pt.atleast_Nd(tensor(value).astype(variable.dtype), n=variable.ndim)


def rebuilt(output: Variable, new: dict[Variable, Variable]) -> Variable:
    """`output` with replacements, less the branches and factors that those make idle."""
    for node in ordered_nodes([output], new):
        if any(x in new for x in node.inputs):
            inputs = [new.get(x, x) for x in node.inputs]
            shortcut = _shortcut(node, inputs)
            results = node.op.make_node(*inputs).outputs if shortcut is None else [shortcut]
            new.update(zip(node.outputs, results, strict=True))
    return new.get(output, output)


def _shortcut(node: Apply, inputs: list[Variable]) -> Variable | None:
    name, output = op_name(node), node.outputs[0]
    if name not in ("Switch", "Mul", "AND", "OR") or (name in ("AND", "OR") and output.dtype != "bool"):
        return None
    for place, value in enumerate(map(known, inputs[:1] if name == "Switch" else inputs)):
        if value is None or np.any(value) != np.all(value):
            continue
        if name == "Switch":
            return inputs[1 if np.all(value) else 2].astype(output.dtype)
        if np.all(value) == (name == "OR"):
            return constant_like(name == "OR", output)
        if name != "Mul" and len(inputs) == 2:
            return inputs[1 - place]
    return None
