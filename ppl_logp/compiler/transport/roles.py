"""Which variables are latent, and which are their scales.

A *group* enters the density linearly, times something that other variables decide, and then in a square or
a likelihood. That is a funnel, whether the factor divides it in its prior or multiplies it afterwards. Its
*neighbours*, such as an intercept, are added to it on the way.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ppl_logp.compiler.linalg.triangular import TriangularSolve
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.node import FLOAT, Node, postorder
from ppl_logp.compiler.tensor.routine import SEVERAL, Result
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.views import compact, is_data
from ppl_logp.compiler.transport.degrees import (
    LINEAR,
    OTHER,
    QUADRATIC,
    degree_of,
    multiplicands,
    operands,
    summands,
)

_MANY_ROWS = 4
"""With this many observations for each coefficient, the scale of the residuals makes no funnel."""
_MOST_LAYERS = 3


class Roles(NamedTuple):
    """The variables that one layer of the map moves, by their positions."""

    groups: tuple[int, ...]
    neighbours: tuple[int, ...]
    #: For each group, the variables that scale it, and whether any does so by dividing it.
    scales: tuple[frozenset[int], ...]
    centred: tuple[bool, ...]


class _Use(NamedTuple):
    """How a node depends on one variable, while the others are held."""

    degree: int
    scales: frozenset[int] = frozenset()
    is_residual: bool = False


_Uses = dict[int, _Use]
_ABSENT = _Use(0)


def find_roles(density: Node, parts: Sequence[Node], held: Sequence[Node] = ()) -> list[Roles]:
    """The layers of the map. A group that is the scale of another comes in a later layer.

    What is `held` is numbered after the parts, and can only be a scale.
    """
    search = _Search([part.size for part in (*parts, *held)])
    uses = {x: {k: _Use(OTHER if x in held else LINEAR)} for k, x in enumerate((*parts, *held)) if x.size}
    search.follow([density], uses)
    sizes, scales = search.sizes, {k: frozenset[int]().union(*each) for k, each in search.scalings.items()}
    layers, taken = list[Roles](), set[int]()

    def precedes(k: int, other: int) -> bool:
        """Of two that multiply each other, the larger goes first."""
        return other in scales[k] and (k not in scales[other] or (sizes[k], k) > (sizes[other], other))

    def is_group(k: int) -> bool:
        """A single number is none, and nor is one that is scaled only where it scales another."""
        own = [x for x in search.scalings[k] if not any(y in scales and precedes(y, k) for y in x)]
        return any(sum(sizes[j] for j in scales if scale in scales[j]) > 1 for each in own for scale in each)

    waiting = list(filter(is_group, sorted(search.leaders.intersection(scales))))
    while len(layers) < _MOST_LAYERS and (
        groups := [k for k in waiting if not any(precedes(x, k) for x in waiting)]
    ):
        fixed = taken.union(waiting, search.transformed, *(scales[k] for k in groups))
        reached = set(groups)
        while more := {k for sum_ in search.sums if sum_ & reached for k in sum_} - reached - fixed:
            reached |= more
        neighbours, own = tuple(sorted(reached.difference(groups))), tuple(scales[k] for k in groups)
        layers.append(Roles(tuple(groups), neighbours, own, tuple(k in search.divided for k in groups)))
        waiting, taken = [k for k in waiting if k not in groups], taken | reached
    return layers


class _Search:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        #: For each variable, the sets of those that scale it on its way to a term.
        self.scalings: dict[int, set[frozenset[int]]] = {}
        #: The sets of variables that are added together, and those that go through a function of their own.
        self.sums: set[frozenset[int]] = set()
        self.transformed: set[int] = set()
        self.divided: set[int] = set()
        #: Those that are the largest of all that some scale applies to. An intercept is not.
        self.leaders: set[int] = set()

    def note(self, uses: _Uses) -> None:
        for k, use in uses.items():
            if use.scales and use.degree < OTHER:
                self.scalings.setdefault(k, set()).add(use.scales)
                if all(self.sizes[j] <= self.sizes[k] for j, x in uses.items() if x.scales >= use.scales):
                    self.leaders.add(k)

    def follow(self, roots: Sequence[Node], given: Mapping[Node, _Uses]) -> list[_Uses]:
        known = dict(given)
        for node in postorder(roots, known):
            if isinstance(node.op, Scan):
                known[node] = self._scan(node.op, [known[arg] for arg in node.args])
            elif isinstance(node.op, Result) and isinstance(node.args[0].op, Scan):
                known[node] = known[node.args[0]]
            else:
                known[node] = self._uses(node, [known[x] for x in operands(node)])
        return [known[root] for root in roots]

    def _uses(self, node: Node, inner: Sequence[_Uses]) -> _Uses:
        added, multiplied, uses = summands(node), multiplicands(node), {}
        for k in set().union(*([inner[position] for position in added] or inner)):
            each = [x.get(k, _ABSENT) for x in inner]
            use = _joined([each[position] for position in added] or each)
            use = use._replace(degree=degree_of(node, [x.degree for x in each]))
            if multiplied and use.degree < OTHER and not use.is_residual:
                use = use._replace(scales=use.scales.union(*(x for x in inner if k not in x)))
                if multiplied != (0, 1) and use.scales and not each[multiplied[0]].scales:
                    self.divided.add(k)
            uses[k] = use
        if multiplied:  # It may be a weight on squares, as in a penalty.
            self.note({k: use for k, use in uses.items() if use.degree == QUADRATIC})
        if name_of(node) in ("add", "sub") and any(map(is_data, node.args)):
            rows = max(compact(x).size for x in node.args if is_data(x))
            if rows > _MANY_ROWS * sum(self.sizes[k] for k, use in uses.items() if use.degree == LINEAR):
                uses = {k: use._replace(is_residual=True) for k, use in uses.items()}
        is_solve = isinstance(node.op, TriangularSolve)  # Its result stands for it.
        for operand, before in zip(operands(node), inner, strict=True):
            bent = {k: x for k, x in before.items() if k in uses and x.degree < uses[k].degree}
            if bent and node.kind in (FLOAT, SEVERAL) and not is_solve and not added:
                self._bend(node, operand, bent)
        return uses

    def _bend(self, node: Node, operand: Node, uses: _Uses) -> None:
        self.note(uses)
        self.sums.add(linear := frozenset(k for k, use in uses.items() if use.degree == LINEAR))
        if len(linear) == 1 and not multiplicands(node) and name_of(node) != "abs":
            self.transformed.update(k for k in linear if operand.size <= self.sizes[k])

    def _scan(self, op: Scan, args: Sequence[_Uses]) -> _Uses:
        given = dict(zip((*op.states, *op.rows, *op.fixed), args, strict=True))
        while True:
            results = self.follow([*op.updates, *op.outputs], given)
            states = {x: _merged([given[x], new]) for x, new in zip(op.states, results, strict=False)}
            if all(given[x] == uses for x, uses in states.items()):
                return _merged([*results, *states.values()])
            given |= states


def _joined(uses: Sequence[_Use]) -> _Use:
    scales = frozenset[int]().union(*(x.scales for x in uses))
    return _Use(max(x.degree for x in uses), scales, any(x.is_residual for x in uses))


def _merged(each: Sequence[_Uses]) -> _Uses:
    return {k: _joined([uses[k] for uses in each if k in uses]) for k in set().union(*each)}
