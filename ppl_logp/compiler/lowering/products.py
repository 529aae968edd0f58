"""Matrix products."""

from pytensor.graph.basic import Apply

from ppl_logp.compiler.lowering.scope import Handler, Scope, UnsupportedError
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.products import matmul

__all__ = ["HANDLERS"]


def _dot(scope: Scope, node: Apply, a: Node, b: Node) -> Node:
    if not (isinstance(a, Node) and isinstance(b, Node)):
        raise UnsupportedError("an operand is not a dense array of real numbers")
    return matmul(a, b)


HANDLERS: dict[str, Handler] = {"Dot": _dot}
