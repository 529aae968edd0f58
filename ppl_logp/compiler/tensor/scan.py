"""Loops that carry state from step to step, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.batching import batch
from ppl_logp.compiler.tensor.gradient import differentiable, pullback
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import (
    BOOL,
    DTYPES,
    ChainRule,
    Node,
    NoDerivativeError,
    dependents,
    placeholder,
    postorder,
    rebuild,
)
from ppl_logp.compiler.tensor.routine import Results, Routine, call, result_of
from ppl_logp.compiler.tensor.views import (
    View,
    broadcast_to,
    full,
    is_data,
)

_SMALL_ROW, _SMALL_BATCH = 16, 2**15
"""Work leaves the loop if one step's values, or those of all steps together, are at most this many."""
_MAX_INTERPRETED = 10_000
"""A scan of data alone runs while compiling, in NumPy, unless it has more operations than this."""


class Carry(NamedTuple):
    state: Node
    """A placeholder for the value before a step."""
    initial: Node
    update: Node


class Rows(NamedTuple):
    row: Node
    """A placeholder for one step's row of `sequence`."""
    sequence: Node


@dataclass(frozen=True)
class Scan(Routine):
    """The body is a graph of its own, on the placeholders `states`, `rows` and `fixed`.

    The arguments are their initial values, sequences and values, in that order. The results are the final
    states, the states before each step, and the outputs of each step. Unused ones cost nothing.

    A `gate` is one of the states or rows. A step where it is false keeps the states, and gives zeros.
    """

    steps: int
    backwards: bool
    states: tuple[Node, ...]
    rows: tuple[Node, ...]
    fixed: tuple[Node, ...]
    updates: tuple[Node, ...]
    outputs: tuple[Node, ...]
    gate: Node | None = None

    def __repr__(self) -> str:
        return f"Scan({self.steps} steps)"

    def results(self) -> Results:
        stacked = [((self.steps, *x.shape), x.kind) for x in (*self.states, *self.outputs)]
        return [*((x.shape, x.kind) for x in self.states), *stacked]

    def split(self, args: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        """Items that line up with the arguments, as those for the states, the rows and the fixed values."""
        first, second = len(self.states), len(self.states) + len(self.rows)
        return args[:first], args[first:second], args[second:]

    def evaluate(self, *arrays: np.ndarray) -> list[np.ndarray]:
        states, sequences, fixed = self.split(arrays)
        count = len(states)
        stacked = [np.zeros(shape, DTYPES[kind]) for shape, kind in self.results()[count:]]
        for step in range(self.steps)[:: -1 if self.backwards else 1]:
            values = [*states, *(sequence[step] for sequence in sequences), *fixed]
            known = dict(zip((*self.states, *self.rows, *self.fixed), values, strict=True))
            if self.gate and not known[self.gate]:
                continue
            results = interpret([*self.updates, *self.states, *self.outputs], known)
            states = results[:count]
            for array, row in zip(stacked, results[count:], strict=True):
                array[step] = row
        return [*states, *stacked]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        """A scan the other way, which recomputes each step from the stored states."""
        count, inputs = len(self.states), (*self.states, *self.rows, *self.fixed)
        _, sequences, values = self.split(node.args)
        active = self._active([x for x, want in zip(inputs, wanted, strict=True) if want])
        rows = [Rows(state, result_of(node, count + k)) for k, state in enumerate(self.states)]
        rows += map(Rows, self.rows, sequences)
        later = {k: placeholder(state.shape) for k, state in enumerate(self.states) if state in active}
        seeds = [(self.updates[k], seed) for k, seed in later.items()]
        for output, stacked in zip((*self.states, *self.outputs), cotangent[count:], strict=True):
            if stacked is not None:
                rows.append(Rows(placeholder(output.shape), stacked))
                seeds.append((output, rows[-1].row))

        # The body is differentiated on its placeholders, since simplifying may look through an argument.
        outer = dict(zip(self.fixed, values, strict=True))
        inner = chain.within_loop([*rows, *outer.items()])
        varying = [x for x in inputs if x in active]
        shares = dict(zip(varying, pullback(seeds, varying, inner), strict=True))
        used = {x: share for x, share in shares.items() if share is not None}
        found = dict(zip(used, rebuild(list(used.values()), outer), strict=True))

        carries = {}
        for k, seed in later.items():
            zeros = full(seed.shape, 0.0)
            carries[self.states[k]] = Carry(seed, cotangent[k] or zeros, found.get(self.states[k], zeros))
        for x in self.fixed:
            if x in found:
                carries[x] = Carry(so_far := placeholder(x.shape), full(x.shape, 0.0), so_far + found[x])
        by_row = [x for x in self.rows if x in found]
        outputs = [found[x] for x in by_row]
        finals, stacks = scan(self.steps, [*carries.values()], rows, outputs, not self.backwards, self.gate)
        results = dict(zip([*carries, *by_row], [*finals, *stacks], strict=True))
        return [results.get(x) for x in inputs]

    def _active(self, sources: list[Node]) -> set[Node]:
        """The body's nodes that carry a derivative in `sources`, at some step."""
        order = postorder([*self.updates, *self.outputs])
        while True:
            active = differentiable(order, sources)
            reached = [state for state, new in zip(self.states, self.updates, strict=True) if new in active]
            if active.issuperset(reached):
                return active
            sources = sources + reached


@dataclass(frozen=True)
class While(Scan):
    """It repeats for as long as its gate, a state, is true, and gives only the final states.

    It has no rows, and no derivative. Its steps, one or none, are what a cost model should expect.
    """

    def __repr__(self) -> str:
        return "a loop of no fixed length"

    def results(self) -> Results:
        return super().results()[: len(self.states)]

    def evaluate(self, *arrays: np.ndarray) -> list[np.ndarray]:
        known = dict(zip((*self.states, *self.fixed), arrays, strict=True))
        while self.gate and known[self.gate]:
            known |= zip(self.states, interpret(self.updates, known), strict=True)
        return [known[state] for state in self.states]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        raise NoDerivativeError("a sum over a count with no upper bound has no second derivative", node)


def captured(body: Sequence[Node], states: Sequence[Node]) -> list[Node]:
    """The outer nodes that a loop's body reads."""
    return _captures(body, dependents(postorder(body), states), {})[1]


def repeat_while(begins: Node, goes_on: Node, carries: Sequence[Carry], is_rare: bool = False) -> list[Node]:
    """The final states. The flag `goes_on` is computed as the updates are, and says whether more follow."""
    carries = [Carry(gate := placeholder((), BOOL), begins, goes_on), *carries]
    states, updates = tuple(x.state for x in carries), [x.update for x in carries]
    inner = {node: placeholder(node.shape, node.kind) for node in captured(updates, states)}
    op = While(
        int(not is_rare), False, states, (), tuple(inner.values()), tuple(rebuild(updates, inner)), (), gate
    )
    return call(op, *(x.initial for x in carries), *inner, fold=False)[1:]


def for_each(number: Node, count: Node, carries: Sequence[Carry], is_rare: bool = False) -> list[Node]:
    """The final states after `count` steps, in which the placeholder `number` runs up from zero."""
    counting = Carry(number, full((), 0, number.kind), number + 1)
    return repeat_while(count > 0, number + 1 < count, [counting, *carries], is_rare)[1:]


def scan(
    steps: int,
    carries: Sequence[Carry],
    sequences: Sequence[Rows],
    outputs: Sequence[Node],
    backwards: bool = False,
    gate: Node | None = None,
) -> tuple[list[Node], list[Node]]:
    """The final states, and each output with a leading axis of steps.

    The updates and outputs may use any outer node. Only what depends on the states has to stay in the loop.
    """
    if not steps:
        return [carry.initial for carry in carries], [full((0, *x.shape), 0, x.kind) for x in outputs]
    states, updates = tuple(carry.state for carry in carries), [carry.update for carry in carries]
    gates = [gate] if gate else []
    order = postorder([*updates, *outputs, *gates])
    varying = dependents(order, [*states, *(each.row for each in sequences)])
    # Nothing leaves a gated loop, since it would then be computed for the skipped steps too.
    stacked = _hoist([node for node in order if node in varying and not gate], varying, sequences, steps)
    inside = [x for x in outputs if x.size and (gate or (x in varying and x not in stacked))]

    rows, fixed = _captures([*updates, *inside, *gates], varying, stacked)
    inner = {node: placeholder(node.shape, node.kind) for node in (*rows, *fixed)}
    inner_rows, inner_fixed = (tuple(inner[node] for node in part) for part in (rows, fixed))
    body, count = tuple(rebuild([*updates, *inside], inner)), len(carries)
    gate = gate and inner.get(gate, gate)
    op = Scan(steps, backwards, states, inner_rows, inner_fixed, body[:count], body[count:], gate)
    args = [*(carry.initial for carry in carries), *(stacked[node] for node in rows), *fixed]
    results = call(op, *args, fold=0 < steps * len(postorder(body)) <= _MAX_INTERPRETED)
    stacked |= zip(inside, results[2 * count :], strict=True)
    return results[:count], [stacked.get(x) or broadcast_to(x, (steps, *x.shape)) for x in outputs]


def for_all_steps(nodes: Sequence[Node], sequences: Sequence[Rows], steps: int) -> list[Node] | None:
    """Each node that depends on the rows with a leading axis of steps, unless one of them needs a loop."""
    order = postorder(nodes)
    varying = dependents(order, [each.row for each in sequences])
    stacked = _hoist([node for node in order if node in varying], varying, sequences, steps)
    needs_loop = any(x in varying and x not in stacked for x in nodes)
    return None if needs_loop else [stacked.get(x, x) for x in nodes]


def _hoist(order: Sequence[Node], varying: set[Node], rows: Sequence[Rows], steps: int) -> dict[Node, Node]:
    """The nodes that depend on the rows alone, each as computed for all steps at once."""
    stacked = dict(rows)
    for node in order:
        if not node.args or not all(arg in stacked or arg not in varying for arg in node.args):
            continue
        # A lookup in a fixed table always leaves, since its gradient would cost the whole table each step.
        is_lookup = isinstance(node.op, Take) and node.args[0] not in varying
        is_small = node.size <= _SMALL_ROW or node.size * steps <= _SMALL_BATCH
        leaves = is_lookup or is_small or isinstance(node.op, View)
        if leaves and (result := batch(node, [stacked.get(arg) for arg in node.args], steps)):
            stacked[node] = result
    return stacked


def _captures(
    roots: Sequence[Node], varying: set[Node], stacked: dict[Node, Node]
) -> tuple[list[Node], list[Node]]:
    """What the body reads from outside: rows of sequences, and fixed values."""
    rows: list[Node] = []
    fixed: list[Node] = []
    seen, stack = set(), list(reversed(roots))
    while stack:
        node = stack.pop()
        if node in seen or is_data(node):
            continue
        seen.add(node)
        if isinstance(node.op, View) or (node in varying and node not in stacked):
            stack.extend(reversed(node.args))
        else:
            (rows if node in varying else fixed).append(node)
    return rows, fixed
