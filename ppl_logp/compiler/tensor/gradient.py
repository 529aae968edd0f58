"""Reverse-mode differentiation, by a chain rule in which an exactly zero factor cancels an infinite one."""

import functools
import itertools
import operator
import sys
from collections.abc import Sequence
from typing import Any

from ppl_logp.compiler.tensor.elementwise import f, guard, name_of, select
from ppl_logp.compiler.tensor.finiteness import Finiteness, Level
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, Op, postorder
from ppl_logp.compiler.tensor.reductions import sum_of, sum_to
from ppl_logp.compiler.tensor.routine import SEVERAL, Routine
from ppl_logp.compiler.tensor.shaping import assemble
from ppl_logp.compiler.tensor.views import Index, Placement, View, compact, constant, full, make, number_of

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


def gradient(density: Node, inputs: Sequence[Node], speculative: bool = False) -> tuple[list[Node], bool]:
    """The gradient of a log density in finite inputs, and whether it has all its guards against 0 × ∞.

    It holds wherever the density is finite and, if guards are missing, it has no NaN.
    """
    chain = GuardedChainRule(Finiteness(density, dict.fromkeys(inputs, Level.BOUNDED)), speculative)
    shares = pullback([(density, constant(1.0))], inputs, chain)
    return [share or full(x.shape, 0.0) for x, share in zip(inputs, shares, strict=True)], not chain.unguarded


def directional_gradient(density: Node, inputs: Sequence[Node], *directions: Sequence[Node]) -> list[Node]:
    """The gradient of the density's derivative along each of some finite directions in turn.

    With one direction that is the Hessian times it. It holds wherever the density is finite and smooth.
    """
    finite = dict.fromkeys(itertools.chain(inputs, *directions), Level.BOUNDED)
    chain = GuardedChainRule(Finiteness(density, finite), higher_order=True)
    shares = pullback([(density, constant(1.0))], inputs, chain)
    for direction in directions:
        shares = pullback([(x, step) for x, step in zip(shares, direction, strict=True) if x], inputs, chain)
    return [share or full(x.shape, 0.0) for x, share in zip(inputs, shares, strict=True)]


def differentiable(order: Sequence[Node], inputs: Sequence[Node]) -> set[Node]:
    """The nodes of a postorder through which a derivative in `inputs` flows."""
    active = {node for node in inputs if node.kind == FLOAT}
    for node in order:
        passes_on = node.kind in (FLOAT, SEVERAL) and name_of(node) != "stop_gradient"
        if passes_on and not active.isdisjoint(node.args):
            active.add(node)
    return active


def pullback(
    seeds: Sequence[tuple[Node, Node]], inputs: Sequence[Node], chain: ChainRule
) -> list[Node | None]:
    """The cotangents of `inputs`, None where zero, given pairs of an output and its cotangent."""
    order = postorder([output for output, _ in seeds], set(inputs))
    active = differentiable(order, inputs)
    shares: dict[Node, list[Any]] = {}
    for output, cotangent in seeds:
        if output in active:
            shares.setdefault(output, []).append(cotangent)
    for node in reversed(order):
        cotangent = _collect(node, shares.pop(node, []))
        if cotangent is None:
            continue
        wanted = [arg in active for arg in node.args]
        results = node.op.pullback(node, cotangent, wanted, chain)
        for arg, want, share in zip(node.args, wanted, results, strict=True):
            if want and share is not None:
                shares.setdefault(arg, []).append(share)
    return [_collect(node, shares.get(node, [])) for node in inputs]


def _without_repeats(values: Node, index: Index) -> Placement:
    return Placement(sum_of(values, View(values.shape, index).repeated_axes, keepdims=True), index)


def _collect(node: Node, shares: list[Any]) -> Any:
    if not shares:
        return None
    if isinstance(node.op, Routine):
        by_position = dict(shares)
        return [by_position.get(position) for position in range(len(node.op.results()))]
    terms = [sum_to(share, node.shape) for share in shares if isinstance(share, Node)]
    if pieces := [_without_repeats(*share) for share in shares if isinstance(share, Placement)]:
        terms.append(assemble(node.shape, pieces))
    # Broadcast terms go first, so that they are added to each other before they meet the long ones.
    terms.sort(key=lambda term: compact(term).size)
    result = functools.reduce(operator.add, terms)
    return None if number_of(result) == 0 else result


class CustomDerivative(Op):
    """Its first argument, as a function of the others. `expand` leaves only that first argument.

    The derivative is a known formula, which is cheaper than going back through the value's steps.
    """

    def shares(self, node: Node, cotangent: Node, chain: ChainRule) -> Sequence[Node | None]:
        """The cotangents of the arguments after the first."""
        raise NotImplementedError

    def build(self, *args: Node) -> Node:
        return make(self, args, args[0].shape, args[0].kind)

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0]

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        return [None, *self.shares(node, cotangent, chain)]
