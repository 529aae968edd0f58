"""The chain rule, in which an exactly zero factor cancels an infinite or NaN one."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ppl_logp.compiler.tensor.elementwise import Map, cast, definition, f, name_of, select
from ppl_logp.compiler.tensor.finiteness import Finiteness, Level
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.reductions import sum_of, sum_to
from ppl_logp.compiler.tensor.shaping import Piece
from ppl_logp.compiler.tensor.views import View, broadcast_to, compact, constant, number_of

__all__ = ["Chain", "NoDerivativeError"]

_LONG = 64


class NoDerivativeError(ValueError):
    """A gradient was needed through something that has none."""

    def __init__(self, message: str, node: Node):
        super().__init__(message)
        self.node = node


class Chain:
    """Multiplies cotangents by partial derivatives, guarding only the products that can be 0 × ∞.

    A hopeful chain leaves a guard out of a loop unless the zero and the infinity are both to be expected.
    """

    def __init__(self, finiteness: Finiteness, hopeful: bool = False):
        self.finiteness, self.hopeful = finiteness, hopeful
        self.unguarded: list[Node] = []
        self._in_loop = False

    def within_loop(self, arguments: Sequence[tuple[Node, Node]]) -> Chain:
        """The chain for a scan's body, given pairs of a placeholder and the node that it stands for."""
        inner = Chain(self.finiteness.within(arguments), self.hopeful)
        inner.unguarded, inner._in_loop = self.unguarded, True
        return inner

    def is_bounded(self, node: Node) -> bool:
        return self.finiteness.level(node) == Level.BOUNDED

    def clamped(self, cotangent: Node) -> Node:
        """The cotangent with infinities made finite, for sums of products that cannot guard each term."""
        if self.finiteness.level(cotangent):
            return cotangent
        return f.max(f.min(cotangent, sys.float_info.max), -sys.float_info.max)

    def finite_part(self, factor: Node) -> Node:
        """A matrix factor with zeros for its infinite and NaN entries, which meet only zero cotangents."""
        return factor if self.is_bounded(factor) else select(abs(factor) <= sys.float_info.max, factor, 0.0)

    def times(self, cotangent: Node, partial: Node) -> Node:
        """`cotangent * partial`, and zero wherever either is."""
        known = self.finiteness
        is_reciprocal = name_of(partial) == "div" and number_of(partial.args[0]) == 1
        if is_reciprocal and compact(cotangent).size <= partial.size:
            product = cotangent / partial.args[1]
        else:
            product = cotangent * partial
        if not self.is_bounded(partial):
            product = self._guarded(product, cotangent, partial)
        return product if known.level(cotangent) else self._guarded(product, partial, cotangent)

    def _guarded(self, product: Node, factor: Node, other: Node) -> Node:
        """The product, and zero where `factor` is, whatever `other` is there."""
        known = self.finiteness
        if known.is_nonzero(compact(factor)):
            return product
        is_expected = known.has_zeros(factor) and not known.level(other)
        if self.hopeful and not is_expected and (self._in_loop or compact(product).size >= _LONG):
            self.unguarded.append(product)
            return product
        return select(f.ne(factor, 0), product, 0.0)

    def through_view(self, cotangent: Node, op: View) -> Piece:
        return Piece(sum_of(cotangent, op.repeated_axes, keepdims=True), op.index)

    def through_map(self, node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
        assert isinstance(node.op, Map)
        shares: list[Node | None]
        if node.op.name == "select":
            shares = self._through_select(node, cotangent)
        elif node.op.name == "div":
            # Dividing last keeps the quotient's square, which may overflow, out of it.
            scaled = self.times(cotangent, 1 / node.args[1])
            shares = [scaled, -self.times(scaled, node) if wanted[1] else None]
        else:
            partials = definition(node.op.name).partials(f, node, *node.args)
            shares = [
                self._share(node, cotangent, partial, position) if wanted[position] else None
                for position, partial in enumerate(partials)
            ]
        return [
            sum_to(broadcast_to(share, node.shape), arg.shape) if want and share is not None else None
            for share, arg, want in zip(shares, node.args, wanted, strict=True)
        ]

    def _share(self, node: Node, cotangent: Node, partial: Any, position: int) -> Node | None:
        if partial is None:
            raise NoDerivativeError(f"{name_of(node)} has no derivative in its argument {position + 1}", node)
        partial = cast(partial, FLOAT) if isinstance(partial, Node) else constant(partial, FLOAT)
        return None if number_of(partial) == 0 else self.times(cotangent, partial)

    def _through_select(self, node: Node, cotangent: Node) -> list[Node | None]:
        accepted = self.finiteness.accepted_branch(node)
        if accepted is not None:  # The gradient of a rejected point is never used.
            return [cotangent if position == accepted else None for position in range(3)]
        condition = node.args[0]
        return [None, select(condition, cotangent, 0.0), select(condition, 0.0, cotangent)]
