"""The density as a sum of terms: those that are polynomials in the latent variables, and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.finiteness import Finiteness
from ppl_logp.compiler.tensor.gradient import GuardedChainRule, gradient, pullback
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, Node, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.routine import SEVERAL, Result
from ppl_logp.compiler.tensor.views import broadcast_to, constant, number_of
from ppl_logp.compiler.transport.degrees import (
    LINEAR,
    Degrees,
    accepted_branch,
    multiplicands,
    operands,
    summands,
)


class Polynomial(NamedTuple):
    """The sum of `weight` times a linear node, or times the elementwise product of two."""

    linear: Sequence[Node]
    weight: Node


@dataclass
class Terms:
    polynomials: list[Polynomial]
    #: The linear nodes that the rest of the density reads. Warm-up learns a normal stand-in for each.
    predictors: list[Node]
    #: Whether the polynomials are all that depends on the latent variables.
    is_exact: bool
    _density: Node
    _readers: set[Node]

    def slopes(self) -> tuple[list[Node], list[Node]]:
        """A shift of each predictor, and the slope in it of the terms that are not polynomials."""
        shifts = {x: placeholder(x.shape) for x in self.predictors}

        def visit(old: Node, args: tuple[Node, ...]) -> Node:
            if old in self._readers:
                args = tuple(
                    x + shifts[arg] if arg in shifts else x for arg, x in zip(old.args, args, strict=True)
                )
            return old.with_args(args)

        [shifted] = rebuild([self._density], visit=visit)
        return list(shifts.values()), gradient(shifted, list(shifts.values()))[0]


class _PlainChainRule(GuardedChainRule):
    """For weights that must keep their structure. They are used only where the density is finite."""

    def is_finite(self, node: Node, *, may_overflow: bool = False) -> bool:
        return True

    def clamped(self, cotangent: Node) -> Node:
        return cotangent


def split_terms(density: Node, degrees: Degrees) -> Terms:
    """The *spine* is the nodes that only add up, with weights that read no latent variable."""
    order = [node for node in postorder([density]) if degrees(node) or accepted_branch(node)]
    spine, leaves, below, is_exact = dict[Node, Sequence[int]](), dict[Node, None](), set[Node](), True
    reached = {density}
    for node in reversed(order):
        passed: Sequence[int] = ()
        if node in reached and node not in below and (passed := _passed_on(node, degrees)):
            spine[node] = passed
        elif node in reached and (
            degrees(node) == LINEAR or (node not in below and _is_product(node, degrees))
        ):
            leaves[node] = None
        elif node in reached and degrees(node):
            is_exact = False
        if accepted_branch(node) and degrees(node.args[0]):
            is_exact = False  # Degrees overlook such a test, which truncates the normal.
        if node in spine:
            reached.update(node.args[k] for k in passed)
        elif node.kind != BOOL and (node in below or node in reached):
            below.update(operands(node))
            below.update(node.args)
    products = {x for x in leaves if degrees(x) > LINEAR}
    readers = {x for x in order if degrees(x) > LINEAR and (x.kind == BOOL or x in below or x in reached)}
    linear_solves = {x.args[0] for x in order if isinstance(x.op, Result) and degrees(x) == LINEAR}
    readers -= products.union(spine, linear_solves)
    tests = {x for x in readers if x.kind not in (FLOAT, SEVERAL)}
    predictors = dict.fromkeys(
        x
        for node in order
        if node in readers and node not in tests
        for x in node.args
        if degrees(x) == LINEAR
    )
    weights = _weights(density, spine, list(leaves)[::-1])
    polynomials = [Polynomial(operands(x) if x in products else [x], weight) for x, weight in weights.items()]
    return Terms(polynomials, list(predictors), is_exact, density, readers)


def _passed_on(node: Node, degrees: Degrees) -> Sequence[int]:
    """The arguments to which a node of the spine hands its weight. It stops where a form would be smaller."""
    if degrees(node) == LINEAR and not (isinstance(node.op, Reduce) or node.size == 1):
        return ()
    if added := summands(node):
        return added
    varying = [k for k, x in enumerate(operands(node)) if degrees(x)]
    is_scaled = len(varying) == 1 and varying[0] in multiplicands(node) and operands(node) == node.args
    return varying if is_scaled else ()


def _is_product(node: Node, degrees: Degrees) -> bool:
    is_elementwise = len(multiplicands(node)) == 2 and not isinstance(node.op, MatMul)
    return is_elementwise and all(degrees(x) == LINEAR for x in operands(node))


def _weights(density: Node, spine: dict[Node, Sequence[int]], leaves: Sequence[Node]) -> dict[Node, Node]:
    """The derivative of the density in each leaf, along the spine alone."""
    inputs = {leaf: placeholder(leaf.shape) for leaf in leaves}
    new = dict(inputs)
    for node in reversed(spine):
        args = [
            new.get(x) or placeholder(x.shape) if k in spine[node] and x.kind == FLOAT else x
            for k, x in enumerate(node.args)
        ]
        if (branch := accepted_branch(node)) or name_of(node) in ("surrogate", "stop_gradient"):
            new[node] = broadcast_to(args[branch or -1], node.shape)
        else:
            new[node] = node.with_args(tuple(args))
    if density not in new:
        return {}
    shares = pullback([(new[density], constant(1.0))], list(inputs.values()), _PlainChainRule(Finiteness()))
    return {leaf: x for leaf, x in zip(leaves, shares, strict=True) if x and number_of(x) != 0}
