"""Values whose derivative is a known formula, which is cheaper than going back through their steps."""

from collections.abc import Sequence
from typing import Any

from ppl_logp.compiler.tensor.node import ChainRule, Node, Op
from ppl_logp.compiler.tensor.views import make


class CustomDerivative(Op):
    """Its first argument, as a function of the others. `expand` leaves only that first argument."""

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node | None]:
        """The cotangents of the arguments after the first."""
        raise NotImplementedError

    def build(self, *args: Node) -> Node:
        return make(self, args, args[0].shape, args[0].kind)

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0]

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        return [None, *self.shares(node, cotangent, chain)]
