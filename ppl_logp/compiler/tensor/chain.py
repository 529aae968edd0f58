"""The chain rule, in which an exactly zero factor cancels an infinite or NaN one."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ppl_logp.compiler.tensor.elementwise import f, guard, name_of, select
from ppl_logp.compiler.tensor.finiteness import Finiteness, Level
from ppl_logp.compiler.tensor.node import ChainRule, Node
from ppl_logp.compiler.tensor.views import compact, number_of

__all__ = ["GuardedChainRule"]

_LONG = 64
"""Guards on fewer elements cost too little to risk a second compilation for."""


class GuardedChainRule(ChainRule):
    """Multiplies cotangents by partial derivatives, guarding only the products that can be 0 × ∞.

    A speculative one leaves a guard out of a loop unless the zero and the infinity are both to be expected.
    """

    def __init__(self, finiteness: Finiteness, speculative: bool = False, higher_order: bool = False):
        self.finiteness, self.speculative, self.higher_order = finiteness, speculative, higher_order
        self.unguarded: list[Node] = []
        self._in_loop = False

    def within_loop(self, arguments: Sequence[tuple[Node, Node]]) -> ChainRule:
        inner = GuardedChainRule(self.finiteness.within(arguments), self.speculative, self.higher_order)
        inner.unguarded, inner._in_loop = self.unguarded, True
        return inner

    def is_finite(self, node: Node, *, may_overflow: bool = False) -> bool:
        return self.finiteness.level(node) >= (Level.REGULAR if may_overflow else Level.BOUNDED)

    def accepted_branch(self, node: Node) -> int | None:
        return self.finiteness.accepted_branch(node)

    def clamped(self, cotangent: Node) -> Node:
        if self.finiteness.level(cotangent):
            return cotangent
        return f.max(f.min(cotangent, sys.float_info.max), -sys.float_info.max)

    def finite_part(self, factor: Node) -> Node:
        return factor if self.is_finite(factor) else select(abs(factor) <= sys.float_info.max, factor, 0.0)

    def times(self, cotangent: Node, partial: Node) -> Node:
        is_reciprocal = name_of(partial) == "div" and number_of(partial.args[0]) == 1
        # The derivative of a quotient would not cancel 0 / 0.
        if is_reciprocal and compact(cotangent).size <= partial.size and not self.higher_order:
            product = cotangent / partial.args[1]
        else:
            product = cotangent * partial
        if not self.is_finite(partial):
            product = self._guarded(product, cotangent, partial)
        # A partial that overflowed under a guard is a cotangent at the next order.
        is_safe = self.is_finite(cotangent, may_overflow=not self.higher_order)
        return product if is_safe else self._guarded(product, partial, cotangent)

    def _guarded(self, product: Node, factor: Node, other: Node) -> Node:
        """The product, and zero where `factor` is, whatever `other` is there."""
        known = self.finiteness
        if known.is_nonzero(compact(factor)):
            return product
        is_expected = known.has_zeros(factor) and not known.level(other)
        if self.speculative and not is_expected and (self._in_loop or compact(product).size >= _LONG):
            self.unguarded.append(product)
            return product
        return guard(~f.ne(factor, 0), product)
