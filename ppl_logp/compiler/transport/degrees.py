"""How a node depends on some variables: not at all, linearly, quadratically, or in another way."""

from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from ppl_logp.compiler.linalg.triangular import TriangularSolve
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import FLOAT, Node, postorder
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce, Total
from ppl_logp.compiler.tensor.routine import Result
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.views import View, is_data, number_of

FIXED, LINEAR, QUADRATIC, OTHER = range(4)


def operands(node: Node) -> Sequence[Node]:
    """The arguments, with a solve seen as one node, and a square as a product."""
    if isinstance(node.op, Result) and isinstance(node.args[0].op, TriangularSolve):
        return node.args[0].args
    return node.args * 2 if name_of(node) == "square" else node.args


def accepted_branch(node: Node) -> int | None:
    """For a select whose other branch rejects the point, the argument that it gives."""
    for branch in (1, 2) if name_of(node) == "select" else ():
        if (other := number_of(node.args[3 - branch])) is not None and not other > -np.inf:
            return branch
    return None


def summands(node: Node) -> Sequence[int]:
    """The operands in which the node is linear all together, with data for coefficients."""
    op, name = node.op, name_of(node)
    if node.kind != FLOAT:
        return ()
    if name in ("add", "sub", "neg", "copy", "stop_gradient") or isinstance(
        op, View | Reshape | Total | Assemble
    ):
        return range(len(node.args))
    if isinstance(op, Take | Scatter):
        return (0,) if is_data(node.args[1]) else ()
    if name == "select":
        return (branch,) if (branch := accepted_branch(node)) else (1, 2) if is_data(node.args[0]) else ()
    if name == "surrogate":
        return (1,)
    return (0,) if isinstance(op, Reduce) and op.name == "add" else ()


def multiplicands(node: Node) -> Sequence[int]:
    """The operands in each of which the node is linear, while the other is held."""
    name = name_of(node)
    if name in ("mul", "square") or isinstance(node.op, MatMul):
        return (0, 1)
    if isinstance(node.op, Result) and isinstance(node.args[0].op, TriangularSolve):
        return (1,)
    return (0,) if name == "div" else ()


def degree_of(node: Node, degrees: Sequence[int]) -> int:
    """From those of its operands. A test that can only reject the point does not count."""
    if added := summands(node):
        return max(degrees[k] for k in added)
    multiplied = multiplicands(node)
    if any(degree for k, degree in enumerate(degrees) if k not in multiplied):
        return OTHER
    return min(sum(degrees), OTHER)


class Degrees:
    """In all the `known` inputs together. An `opaque` node counts as nonlinear, if it reads any."""

    def __init__(self, known: Mapping[Node, int], opaque: Container[Node] = ()) -> None:
        self._degrees, self._opaque = dict(known), opaque

    def declare(self, inputs: Iterable[Node]) -> None:
        self._degrees |= dict.fromkeys(inputs, LINEAR)

    def __call__(self, node: Node) -> int:
        if node not in self._degrees:
            for new in postorder([node], self._degrees):
                degree = degree_of(new, [self._degrees[x] for x in operands(new)])
                self._degrees[new] = OTHER if degree and new in self._opaque else degree
        return self._degrees[node]
