"""One subject's equations, as graphs of scalars, and what follows from them."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from ppl_logp.compiler.tensor.elementwise import name_of, select
from ppl_logp.compiler.tensor.finiteness import Finiteness, Level
from ppl_logp.compiler.tensor.gradient import GuardedChainRule, pullback
from ppl_logp.compiler.tensor.node import Node, dependents, placeholder, postorder
from ppl_logp.compiler.tensor.views import constant, number_of

Partials: TypeAlias = list[dict[Node, Node]]
"""For each of some outputs, its derivative in each symbol that it reads."""
Affine: TypeAlias = dict[Node | None, Node]
"""The coefficient of each variable, and under None the rest."""

_PRODUCTS = ("add", "sub", "neg", "mul", "div", "square", "select")
"""These keep a factor of their terms."""
_SYMBOLS: dict[tuple[str, int], Node] = {}


def symbols(role: str, count: int) -> tuple[Node, ...]:
    """All systems share them, so that equal equations are equal nodes, and share their code."""
    return tuple(_SYMBOLS.setdefault((role, k), placeholder(())) for k in range(count))


[TIME] = symbols("time", 1)
"""Since the start of the segment."""


@dataclass(frozen=True)
class System:
    """Time is cut into segments. Each starts with the `jumps`, and then follows the `slopes`.

    Both read the states, the time, the subject's `parameters`, and the segment's `values`.
    """

    slopes: tuple[Node, ...]
    jumps: tuple[Node, ...]
    n_parameters: int
    n_values: int

    @property
    def n_states(self) -> int:
        return len(self.slopes)

    @cached_property
    def states(self) -> tuple[Node, ...]:
        return symbols("state", self.n_states)

    @cached_property
    def parameters(self) -> tuple[Node, ...]:
        return symbols("parameter", self.n_parameters)

    @cached_property
    def values(self) -> tuple[Node, ...]:
        return symbols("value", self.n_values)

    @cached_property
    def operations(self) -> int:
        return sum(bool(node.args) for node in postorder(self.slopes))

    @cached_property
    def linear_forms(self) -> list[Affine] | None:
        """Those of the slopes, if they are affine in the states, with coefficients that time leaves alone."""
        if TIME in postorder(self.slopes):
            return None
        forms = affine_forms(self.slopes, self.states)
        return None if None in forms else [form for form in forms if form is not None]

    def are_proportional(self) -> list[bool]:
        """Whether each slope is its own state times a rate that changes, as a population's is.

        Such a state never reaches zero, and may grow back from any size.
        """
        moving, found = {TIME, *self.states, *self.values}, []
        for state, slope in zip(self.states, self.slopes, strict=True):
            multiples = {state}
            for node in postorder([slope]):
                name, own = name_of(node), [x in multiples or number_of(x) == 0 for x in node.args]
                terms = {"div": own[:1], "select": own[1:]}.get(name or "", own)
                if name in _PRODUCTS and (any(terms) if name == "mul" else all(terms)):
                    multiples.add(node)
            [form] = affine_forms([slope], [state]) if slope in multiples else [{}]
            found.append(form is None or not moving.isdisjoint(postorder(form.values())))
        return found

    def partials(self, outputs: Sequence[Node], directions: Sequence[Node]) -> Partials:
        """In the states and in `directions`.

        One that is not finite, as that of sqrt(y) at 0, counts as zero: what it multiplies is zero there.
        """
        finite = dict.fromkeys((TIME, *self.states, *self.parameters, *self.values), Level.BOUNDED)
        wanted, found = list(dict.fromkeys((*self.states, *directions))), []
        for output in outputs:
            chain = GuardedChainRule(Finiteness(output, finite))
            shares = zip(wanted, pullback([(output, constant(1.0))], wanted, chain), strict=True)
            found.append(
                {
                    x: share if chain.is_finite(share, may_overflow=True) else chain.finite_part(share)
                    for x, share in shares
                    if share is not None
                }
            )
        return found

    def with_tangents(self, directions: Sequence[Node]) -> "System":
        """Twice as many symbols of each role: the second half is a change in the first."""
        change: dict[Node, Node] = {}
        for role, own in (("state", self.states), ("parameter", self.parameters), ("value", self.values)):
            change |= zip(own, symbols(role, 2 * len(own))[len(own) :], strict=True)

        def doubled(outputs: tuple[Node, ...]) -> tuple[Node, ...]:
            rows = self.partials(outputs, directions)
            return (*outputs, *(total([share * change[x] for x, share in row.items()]) for row in rows))

        return System(doubled(self.slopes), doubled(self.jumps), 2 * self.n_parameters, 2 * self.n_values)


def total(terms: Sequence[Node]) -> Node:
    return sum(terms, constant(0.0))


def affine_forms(outputs: Sequence[Node], variables: Sequence[Node]) -> list[Affine | None]:
    """Each scalar as a sum of multiples of the variables, or None where it is not one."""
    order = postorder(outputs)
    varying = dependents(order, variables)
    forms: dict[Node, Affine | None] = {x: {x: constant(1.0)} for x in variables}
    for node in order:
        if node not in varying:
            forms[node] = {} if number_of(node) == 0 else {None: node}
        elif node not in forms:
            args = [form for arg in node.args if (form := forms[arg]) is not None]
            forms[node] = _affine(node, args, varying) if len(args) == len(node.args) else None
    return [forms[x] for x in outputs]


def _affine(node: Node, args: Sequence[Affine], varying: Container[Node]) -> Affine | None:
    name, zero = name_of(node), constant(0.0)
    keys = dict.fromkeys(key for form in args for key in form)
    if name in ("add", "sub", "neg", "copy"):
        return {key: node.op.build(*[form.get(key, zero) for form in args]) for key in keys}
    if name == "select" and node.args[0] not in varying:
        keys = dict.fromkeys([*args[1], *args[2]])
        return {key: select(node.args[0], args[1].get(key, zero), args[2].get(key, zero)) for key in keys}
    if name in ("mul", "div") and node.args[1] not in varying:
        return {key: node.op.build(term, node.args[1]) for key, term in args[0].items()}
    if name == "mul" and node.args[0] not in varying:
        return {key: node.args[0] * term for key, term in args[1].items()}
    return None
