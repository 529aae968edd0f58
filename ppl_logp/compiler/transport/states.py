"""A linear recursion as equations between its states.

In its shocks, a running sum has a dense precision. In its states the precision is banded. So the states of
each linear scan become inputs, and `reading` solves the equations for the shocks.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.batching import batch
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, Node, Shape, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.routine import Result, result_of
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.shaping import concatenate
from ppl_logp.compiler.tensor.views import broadcast_to, full, number_of, subscript
from ppl_logp.compiler.transport.degrees import LINEAR, QUADRATIC, Degrees


class Inputs(dict[tuple[Node, int], Node]):
    """Placeholders that stay the same from one attempt to the next, so that the nodes on them do too."""

    def of(self, node: Node, position: int, shape: Shape) -> Node:
        return self.setdefault((node, position), placeholder(shape))


class Recursion(NamedTuple):
    """`states` are placeholders for the states after each step, and equal `updates`."""

    scan: Node
    states: Sequence[Node]
    updates: Sequence[Node]


@dataclass
class Unrolled:
    """The density at finite points, with no linear scan left in it."""

    density: Node
    recursions: list[Recursion]
    #: What each result of a scan became, and what each new input is in the original graph.
    results: dict[Node, Node]
    originals: dict[Node, Node]


def unroll(
    density: Node, degrees: Degrees, opaque: Container[Node], inputs: Inputs, given: Mapping[Node, Node]
) -> Unrolled:
    """`given` are other nodes that become placeholders."""
    unrolled = Unrolled(density, [], dict(given), {new: old for old, new in given.items()})
    made = dict[Node, Sequence[Node]]()

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(old.op, Result) and old.args[0] in made:
            return unrolled.results.setdefault(old, made[old.args[0]][old.op.position])
        if (
            isinstance(old.op, Scan)
            and old not in opaque
            and (found := _unrolled(old, args, degrees, inputs))
        ):
            states, updates, made[old] = found
            unrolled.recursions.append(Recursion(old, states, updates))
            for k, state in enumerate(states):
                before, last = result_of(old, len(states) + k), result_of(old, k)
                unrolled.originals[state] = concatenate(
                    [subscript(before, slice(1, None)), subscript(last, None)]
                )
        return _at_finite_points(old.with_args(args), degrees)

    [unrolled.density] = rebuild([density], given, visit)
    return unrolled


def _at_finite_points(node: Node, degrees: Degrees) -> Node:
    """Stable formulas test for infinities, which would hide that they are polynomials."""
    name = name_of(node)
    if node.kind == BOOL and name and LINEAR <= degrees(node.args[0]) <= QUADRATIC:
        if name in ("isnan", "isinf"):
            return full(node.shape, False, BOOL)
        if name == "lt" and number_of(node.args[1]) == np.inf:
            return full(node.shape, True, BOOL)
    return node


def _unrolled(
    scan: Node, args: Sequence[Node], degrees: Degrees, inputs: Inputs
) -> tuple[list[Node], list[Node], list[Node]] | None:
    """The states, their updates and the scan's results, if the states are linear."""
    assert isinstance(op := scan.op, Scan)
    initial, sequences, fixed = op.split(args)
    if (
        op.backwards
        or op.gate
        or max(map(degrees, args)) != LINEAR
        or any(x.kind != FLOAT for x in op.states)
    ):
        return None
    states = [inputs.of(scan, k, (op.steps, *x.shape)) for k, x in enumerate(op.states)]
    degrees.declare(states)
    before = [
        concatenate([subscript(first, None), subscript(after, slice(-1))])
        for first, after in zip(initial, states, strict=True)
    ]
    body = rebuild([*op.updates, *op.outputs], dict(zip(op.fixed, fixed, strict=True)))
    stacked = dict(zip((*op.states, *op.rows), (*before, *sequences), strict=True))
    updates = _for_all_steps(body[: len(states)], stacked, op.steps)
    outputs = _for_all_steps(body[len(states) :], dict(zip(body, states, strict=False)) | stacked, op.steps)
    if updates is None or outputs is None or any(degrees(x) > LINEAR for x in updates):
        return None
    return states, updates, [*(subscript(x, -1) for x in states), *before, *outputs]


def _for_all_steps(nodes: Sequence[Node], known: dict[Node, Node], steps: int) -> list[Node] | None:
    stacked = dict(known)
    for node in postorder(nodes, known):
        if any(arg in stacked for arg in node.args):
            if (new := batch(node, [stacked.get(arg) for arg in node.args], steps)) is None:
                return None
            stacked[node] = new
    return [stacked.get(x) or broadcast_to(x, (steps, *x.shape)) for x in nodes]
