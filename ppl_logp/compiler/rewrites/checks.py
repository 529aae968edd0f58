"""Rules that make the checks and switches in densities cheaper."""

import contextlib

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable

from ppl_logp.compiler.rewrites.build import broadcast, call
from ppl_logp.compiler.rewrites.graph import Graph, UnknownError
from ppl_logp.compiler.rewrites.match import (
    INDEXING,
    argument_of,
    is_elementwise,
    is_float,
    name_of,
    number_of,
)
from ppl_logp.compiler.rewrites.rule import rule


@rule("GE", "LE", valid="Always: such a check fails only at NaN.")
def range_check(graph: Graph, node: Apply) -> Variable | None:
    """`exp(x) >= 0`, `sigmoid(x) >= 0` and `sigmoid(x) <= 1` become `x == x`."""
    # `tensor/bounds.py` knows more links, but comes too late to free an index, and reads no step of a scan.
    low, high = node.inputs if name_of(node) == "LE" else node.inputs[::-1]
    floor, ceiling = number_of(low), number_of(high)
    candidates = []
    if floor is not None and floor <= 0:
        candidates = [argument_of(high, "Exp"), argument_of(high, "Sigmoid")]
    elif ceiling is not None and ceiling >= 1:
        candidates = [argument_of(low, "Sigmoid")]
    return next((call(ps.eq, x, x) for x in candidates if x is not None), None)


def _reads_only_tables(graph: Graph, x: Variable) -> bool:
    """Whether `x` is a short formula in gathers that repeat rows, and so need not be computed in each row."""
    queue = [x]
    for each in queue:
        if each.owner and is_elementwise(each.owner) and len(queue) < 16:
            queue += [y for y in each.owner.inputs if not all(y.type.broadcastable)]
        elif (
            name_of(each.owner) not in INDEXING
            or graph.measure.node(each.owner.inputs[0]).size >= graph.measure.node(each).size
        ):
            return False
    return len(queue) > 1


@rule(
    "Switch", valid="Where nothing else reads the branches, and neither is broadcast or comes from a table."
)
def switch_then_apply(graph: Graph, node: Apply) -> Variable | None:
    """`switch(c, f(a), f(b))` becomes `f(switch(c, a, b))`, which calls `f` once."""
    condition, *branches = node.inputs
    first, second = (x.owner for x in branches)
    if name_of(first) is None or name_of(first) != name_of(second) or first.op != second.op:
        return None
    if type(first.op).__name__ != "Elemwise" or len(first.inputs) != 1 or len(first.outputs) != 1:
        return None
    for x in branches:
        is_whole = x.type.broadcastable == node.outputs[0].type.broadcastable
        is_real = is_float(x) and is_float(x.owner.inputs[0])
        if not (is_whole and is_real and graph.varies(x) and graph.sole_reader(x) is node):
            return None
    with contextlib.suppress(UnknownError):
        if any(_reads_only_tables(graph, x) for x in branches):
            return None
    return broadcast(first.op, [call(ps.switch, condition, *first.inputs, *second.inputs)], "float64")
