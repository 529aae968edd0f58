"""Takes the states that are affine in themselves out of long scans, whose steps each wait for the last.

Such states run in vectors, and what reads them becomes ordinary loops. An adjoint's states are always affine.
"""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_logp.compiler.emitters.recurrence import Recurrence
from ppl_logp.compiler.tensor.elementwise import f, name_of
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import (
    FLOAT,
    Input,
    Node,
    Shape,
    dependents,
    placeholder,
    postorder,
    rebuild,
)
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce, sum_of
from ppl_logp.compiler.tensor.routine import Result, call
from ppl_logp.compiler.tensor.scan import Carry, Rows, Scan, for_all_steps, scan
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape, assemble
from ppl_logp.compiler.tensor.views import (
    Placement,
    View,
    broadcast_to,
    compact,
    constant,
    full,
    index_of,
    number_of,
    subscript,
)

_MIN_STEPS = 32
"""Fewer do not repay the further loops."""
_MAX_ORDER = 3
"""Composing steps costs the cube of the number of elements in states that read each other."""
_CLAMPS = {"min": sys.float_info.max, "max": -sys.float_info.max}


@dataclass(frozen=True, repr=False)
class AffineScan(Scan):
    """Its states are numbers, and its outputs are their updates. Its final states are not to be used.

    It runs as a `Recurrence`, and again as it is written wherever that doubts its results.
    """

    entries: tuple[Node, ...] = ()
    """The rows and fixed values that are the recurrence's coefficients and terms."""
    is_rooted: bool = False

    @property
    def recurrence(self) -> Recurrence:
        varies = tuple(x in self.rows for x in self.entries)
        return Recurrence(len(self.states), varies, self.backwards, self.is_rooted, self.steps)


def solve_recurrences(outputs: Sequence[Node]) -> list[Node]:
    used: dict[Node, set[int]] = {}
    for node in postorder(outputs):
        if isinstance(node.op, Result) and _is_long_scan(node.args[0]):
            used.setdefault(node.args[0], set()).add(node.op.position)
    new: dict[tuple[Node, int], Node] = {}

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if isinstance(node.op, Scan) and node in used:
            new.update(((node, k), x) for k, x in _Parts(node.op, args, used[node]).results().items())
        if isinstance(node.op, Result) and (result := new.get((node.args[0], node.op.position))):
            return result
        return node.with_args(args)

    return rebuild(outputs, visit=visit) if used else list(outputs)


def _is_long_scan(node: Node) -> bool:
    return isinstance(node.op, Scan) and node.op.steps >= _MIN_STEPS and not node.op.gate


class _Parts:
    """One scan, as its states leave it. Its fixed values stay placeholders until the end."""

    def __init__(self, op: Scan, args: Sequence[Node], used: Collection[int]):
        initial, sequences, self.fixed = op.split(args)
        self.op, self.rows = op, list(map(Rows, op.rows, sequences))
        self.left = {x.state: x for x in map(Carry, op.states, initial, op.updates)}
        count = len(op.states)
        self.kept = {k: x for k, x in enumerate((*op.states, *op.outputs), count) if k in used}
        self.wanted = {k: x for k, x in enumerate(op.states) if k in used}
        self.finals: dict[Node, Node] = {}
        self.settled: dict[Node, Node] = {}
        """The row that stands for each update that has left, so that nothing computes it again."""

    def results(self) -> dict[int, Node]:
        """A node for each result that is used, or for none if no state can leave."""
        op = self.op
        reads = {x: self.left.keys() & postorder([carry.update]) for x, carry in self.left.items()}
        read = {y for x in reads for y in reads[x] if y is not x}.union(postorder(self.kept.values()))
        reach = {x: _reach(x, reads) for x in reads}
        for state in sorted(reach, key=lambda x: len(reach[x])):  # Those that a state reads come before it.
            if group := [carry for x, carry in self.left.items() if x in reach[state]]:
                updates = rebuild([carry.update for carry in group], self.settled)
                group = [carry._replace(update=x) for carry, x in zip(group, updates, strict=True)]
                if (len(group) == 1 and state not in read and self._add_up(*group)) or self._solve(group):
                    self.left = {x: carry for x, carry in self.left.items() if x not in reach[state]}
        if not self.finals:
            return {}
        body = rebuild([*(x.update for x in self.left.values()), *self.kept.values()], self.settled)
        carries = [carry._replace(update=x) for carry, x in zip(self.left.values(), body, strict=False)]
        finals, stacked = scan(op.steps, carries, self.rows, body[len(carries) :], op.backwards)
        self.finals |= zip(self.left, finals, strict=True)
        results = [*(self.finals[x] for x in self.wanted.values()), *stacked]
        results = rebuild(results, dict(zip(op.fixed, self.fixed, strict=True)))
        return dict(zip([*self.wanted, *self.kept], results, strict=True))

    def _add_up(self, carry: Carry) -> bool:
        """A total that no step reads is a sum."""
        state, initial, update = carry
        if name_of(update) not in ("add", "sub") or update.args[0] is not state or state.kind != FLOAT:
            return False
        term = broadcast_to(update.args[1], state.shape)
        stacked = state not in postorder([term]) and for_all_steps([term], self.rows, self.op.steps)
        if not stacked or _are_known(stacked):
            return False
        total = sum_of(broadcast_to(stacked[0], (self.op.steps, *state.shape)), [0])
        self.finals[state] = update.op.build(initial, total)
        return True

    def _solve(self, group: Sequence[Carry]) -> bool:
        if sum(x.state.size for x in group) > _MAX_ORDER or any(x.state.kind != FLOAT for x in group):
            return False
        if not all(x.state.size for x in group):
            return False
        squared = _squared(group)
        entries = _entries([squared] if squared else group)
        if not (entries := entries and for_all_steps(entries, self.rows, self.op.steps)):
            return False
        before, after = self._traces(group, list(map(compact, entries)), is_rooted=bool(squared))
        updates = dict(zip(self.op.states, self.op.updates, strict=True))
        for carry in group:
            shape = (self.op.steps, *carry.state.shape)
            old, new = (
                _joined(shape, [x.pop(0) for _ in range(carry.state.size)], 1) for x in (before, after)
            )
            self.finals[carry.state] = subscript(new, 0 if self.op.backwards else -1)
            self.rows.append(Rows(carry.state, old))
            if carry.update.args and any(x.state in postorder([carry.update]) for x in group):
                self.rows.append(Rows(row := placeholder(carry.state.shape), new))
                self.settled[updates[carry.state]] = row
        return True

    def _traces(self, group: Sequence[Carry], entries: list[Node], is_rooted: bool) -> list[list[Node]]:
        """Each element of the states before each step, and each after it."""
        own = {x.state: [placeholder(()) for _ in range(x.state.size)] for x in group}
        states = tuple(x for each in own.values() for x in each)
        whole = rebuild([x.update for x in group], {x: _joined(x.shape, own[x], 0) for x in own})
        entries = [] if _has_clock(entries, len(states)) else entries
        updates, slots = tuple(_elements(whole)), tuple(placeholder(()) for _ in entries)
        read, pairs = set(postorder(updates)), list(zip(slots, entries, strict=True))
        rows = {row: x for row, x in self.rows if row in read} | {slot: x for slot, x in pairs if x.ndim}
        fixed = {x: x for x in self.op.fixed if x in read} | {slot: x for slot, x in pairs if not x.ndim}
        loop = (self.op.steps, self.op.backwards, states, tuple(rows), tuple(fixed), updates, updates)
        op = AffineScan(*loop, entries=slots, is_rooted=is_rooted) if slots else Scan(*loop)
        results = call(
            op, *_elements([x.initial for x in group]), *rows.values(), *fixed.values(), fold=False
        )
        return [results[k * len(states) : (k + 1) * len(states)] for k in (1, 2)]


def _reach(state: Node, reads: dict[Node, set[Node]]) -> set[Node]:
    """The state, and those that it reads at any distance in time."""
    found, fresh = set[Node](), {state}
    while fresh:
        found |= fresh
        fresh = {y for x in fresh for y in reads[x]} - found
    return found


def _are_known(nodes: Sequence[Node]) -> bool:
    return not any(isinstance(x.op, Input) for x in postorder(nodes))


def _has_clock(entries: Sequence[Node], count: int) -> bool:
    """Whether the data alone move an element, as in `t + dt`. It must keep the rounding of the written steps.

    Ten steps of 0.1 end just short of 1, and that decides `t < 1` at every point of the posterior.
    """
    for k, term in enumerate(entries[-count:]):
        row = list(entries[k * count : (k + 1) * count])
        if _are_known([row.pop(k), term]) and all(number_of(x) == 0 for x in row):
            return True
    return _are_known(entries)


def _elements(nodes: Sequence[Node]) -> list[Node]:
    return [subscript(x, *key) for x in nodes for key in np.ndindex(x.shape)]


def _joined(shape: Shape, elements: Sequence[Node], lead: int) -> Node:
    """The inverse of `_elements`, for elements that have the first `lead` axes."""
    places = [index_of(shape, [*[slice(None)] * lead, *key])[1] for key in np.ndindex(shape[lead:])]
    return assemble(shape, list(map(Placement, elements, places)))


def _squared(group: Sequence[Carry]) -> Carry | None:
    """For a lone number that is a square root, and that only its square feeds: the recurrence of that."""
    state, _, update = group[0]
    if len(group) > 1 or state.size > 1 or name_of(update) != "sqrt":
        return None
    [radicand] = rebuild(update.args, {f.square(state): (square := placeholder(state.shape))})
    return None if state in postorder([radicand]) else Carry(square, f.square(group[0].initial), radicand)


def _entries(group: Sequence[Carry]) -> list[Node] | None:
    """If the states' elements go from x to `A x + b`, the entries of A by rows and then those of b.

    They hold wherever they and the states are finite.
    """
    states, updates = [x.state for x in group], [x.update for x in group]
    count, order = sum(x.size for x in states), postorder(updates)
    varying = dependents(order, states)
    units = np.split(np.eye(count + 1, count), np.cumsum([x.size for x in states]), axis=1)
    # A node's form is its coefficient for each element of the states, and then its term.
    forms = {
        x: [constant(row.reshape(x.shape)) for row in rows] for x, rows in zip(states, units, strict=False)
    }

    def form_of(node: Node) -> list[Node]:
        return forms.get(node) or [*[full(node.shape, 0.0)] * count, node]

    for node in order:
        if node not in varying or not node.args:
            continue
        if equal := [x for x in _equal_if_finite(node) if x in forms or x not in varying]:
            forms[node] = [broadcast_to(x, node.shape) for x in form_of(equal[0])]
            continue
        linear = _linear_positions(node, varying)
        if all(x not in varying or (k in linear and x in forms) for k, x in enumerate(node.args)):
            each = [form_of(x) if k in linear else [x] * (count + 1) for k, x in enumerate(node.args)]
            forms[node] = [
                full(node.shape, 0.0)
                if all(number_of(args[k]) == 0 for k in linear)
                else node.op.build(*args)
                for args in zip(*each, strict=True)
            ]
    if any(x in varying and x not in forms for x in updates):
        return None
    *columns, terms = map(_elements, zip(*map(form_of, updates), strict=True))
    return [*(x for row in zip(*columns, strict=True) for x in row), *terms]


def _equal_if_finite(node: Node) -> Sequence[Node]:
    """Looks through the chain rule's guards and clamps."""
    name = name_of(node)
    if name in _CLAMPS and number_of(node.args[1]) == _CLAMPS[name]:
        return node.args[:1]
    return node.args if name == "surrogate" else []


def _linear_positions(node: Node, varying: Collection[Node]) -> Sequence[int]:
    """Arguments in which the node is linear, all together."""
    op, name = node.op, name_of(node)
    if name == "mul" or isinstance(op, MatMul):
        return [int(node.args[1] in varying)]
    if name == "div" or isinstance(op, Take | Scatter):
        return [0]
    if name == "select":
        return [1, 2]
    is_sum = name in ("add", "sub", "neg", "copy") or (isinstance(op, Reduce) and op.name == "add")
    return range(len(node.args)) if is_sum or isinstance(op, View | Reshape | Assemble) else []
