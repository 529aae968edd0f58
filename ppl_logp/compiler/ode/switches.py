"""Where a right-hand side jumps: at times that the data fix, or where the states and parameters decide."""

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.ode.schedule import Moments, joined
from ppl_logp.compiler.ode.system import TIME, Partials, System, affine_forms, symbols, total
from ppl_logp.compiler.tensor.elementwise import cast, f, name_of, select
from ppl_logp.compiler.tensor.node import FLOAT, Input, Node, dependents, postorder, rebuild
from ppl_logp.compiler.tensor.views import constant, data_of

_COMPARISONS = ("lt", "le")
_THRESHOLDS = (*_COMPARISONS, "sign", "isnan")
"""The last never changes, but a search by the time asks it."""
_STAIRCASES = ("floor", "ceil", "trunc", "to_int", "rint", "floordiv", "mod")
_MOST_KNOTS = 1_000_000
_SLIVER = 1e-12
"""A knot so near to the end of a segment, as a share of its length, is that end but for rounding."""


def _level(node: Node) -> Node:
    """The node jumps where this is zero or, for a staircase, any whole number."""
    name, args = name_of(node), node.args
    if len(args) == 2:
        return args[0] - args[1] if name in _COMPARISONS else args[0] / args[1]
    return args[0] + 0.5 if name == "rint" else args[0]


class FixedSwitches:
    """Cuts time at each jump that data fix, as in `t > 5`, `t % 24 < 1` or a lookup by `t`.

    Error control alone could step over a short pulse. Between the cuts such a node is constant, so it reads
    the `middle` of the segment instead of the `clock`. That may fix the nodes after it in turn.
    """

    def __init__(self, clock: Node, middle: Node, data: Mapping[Node, np.ndarray], ends: Moments) -> None:
        """`data` are by subject. `ends` hold each subject's first and last time."""
        self.clock, self.middle, self.data = clock, middle, data
        self.knots = ends

    def removed_from(self, slopes: Sequence[Node]) -> list[Node]:
        while fixed := dict(self._fixed(slopes)):
            slopes = rebuild(slopes, fixed)
        return list(slopes)

    def _fixed(self, slopes: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
        timed = dependents(order := postorder(slopes), [self.clock])
        nodes = [x for x in order if x in timed and name_of(x) in (*_THRESHOLDS, *_STAIRCASES)]
        nodes = [x for x in nodes if x.args[0].kind == FLOAT]
        for node, form in zip(nodes, affine_forms(list(map(_level, nodes)), [self.clock]), strict=True):
            if not form or self.clock not in form:
                continue
            line = form[self.clock], form.get(None, constant(0.0))
            read = [x for x in postorder(line) if isinstance(x.op, Input) and x is not self.middle]
            if all(x in self.data for x in read) and self._cut(line, read, name_of(node) in _STAIRCASES):
                args = rebuild(node.args, {self.clock: self.middle})
                is_mod = name_of(node) == "mod"
                yield node, node.args[0] - args[1] * f.floordiv(*args) if is_mod else node.op.build(*args)

    def _cut(self, line: Sequence[Node], read: Sequence[Node], is_staircase: bool) -> bool:
        """Adds the knots of a level with this slope and intercept, unless they are too many."""
        who, when = self.knots.at(np.unique(self.knots.keys, return_index=True)[1])
        rows = np.flatnonzero(who[1:] == who[:-1])
        who, start, stop = who[rows], when[rows], when[rows + 1]
        known = {x: constant(self.data[x][who]) for x in read} | {self.middle: constant((start + stop) / 2)}
        slope, intercept = (np.broadcast_to(np.asarray(data_of(x)), who.shape) for x in rebuild(line, known))
        with np.errstate(all="ignore"):
            low, high = np.sort([slope * start + intercept, slope * stop + intercept], axis=0)
            counts = np.nan_to_num(np.ceil(high) - np.ceil(low)) if is_staircase else np.ones(len(who))
            if counts.sum() + len(who) > _MOST_KNOTS:
                return False
            rows = np.repeat(np.arange(len(who)), counts.astype(np.int64))
            levels = (
                np.ceil(low[rows]) + np.arange(len(rows)) - np.searchsorted(rows, rows) if is_staircase else 0
            )
            roots = (levels - intercept[rows]) / slope[rows]
            share = (roots - start[rows]) / (stop - start)[rows]
        inside = (share > _SLIVER) & (share < 1 - _SLIVER)
        self.knots = joined(self.knots, Moments(who[rows][inside], roots[inside]))
        return True


def earlier_symbols(system: System) -> tuple[Node, ...]:
    """The time and the states at the start of a step. The system's own symbols then stand for its end."""
    return symbols("earlier", 1 + system.n_states)


def leap_of(system: System) -> Node | None:
    """Whether a step may have passed over something narrow, which error control cannot see from its sides."""
    order = postorder(system.slopes)
    then = dict(zip((TIME, *system.states), earlier_symbols(system), strict=True))
    of_states = dependents(order, system.states)
    of_time = set(dependents(order, [TIME])).difference(of_states)

    def has_changed(mark: Node) -> Node:
        return ~f.eq(mark, rebuild([mark], then)[0])

    flags = list(map(has_changed, _marks_in_time([x for x in order if x in of_time])))

    # A band of a state: two of its limits are passed at once.
    limits: dict[Node, dict[Node, Node]] = {}
    for test in (x for x in order if name_of(x) in _COMPARISONS):
        for side, limit in itertools.permutations(test.args):
            if side in of_states:
                limits.setdefault(side, {})[limit] = test
    for tests in (x.values() for x in limits.values() if len(x) > 1):
        flags.append(total([cast(has_changed(x), FLOAT) for x in tests]) > 1.0)

    # The bend of y / (K + y) for a small K: a divisor was much smaller where a state passed through zero.
    divisors = list(dict.fromkeys(x.args[1] for x in order if name_of(x) == "div" and x.args[1] in of_states))
    at_zero = rebuild(divisors, {y: select(y * then[y] < 0.0, 0.0, y) for y in system.states})
    flags += [abs(low) < abs(x) * 0.5 for x, low in zip(divisors, at_zero, strict=True)]
    # And the pole beyond it. Other divisors, such as 1 - exp(-y), tend to vanish with what they divide.
    factors = [x for divisor in divisors for x in _factors(divisor) if x in of_states]
    forms = affine_forms(factors, system.states)
    flags += [has_changed(x < 0.0) for x, form in zip(factors, forms, strict=True) if form]
    return functools.reduce(operator.or_, flags) if flags else None


def _factors(node: Node) -> list[Node]:
    return [x for arg in node.args for x in _factors(arg)] if name_of(node) == "mul" else [node]


def _marks_in_time(timed: Sequence[Node]) -> list[Node]:
    """Nodes that change at the ends of a window, or at the middle of a pulse. `timed` read no state."""
    switches = [x for x in timed if name_of(x) in (*_THRESHOLDS, *_STAIRCASES) and x.args[0].kind == FLOAT]
    marks = [f.floor(_level(x)) if name_of(x) in _STAIRCASES else x for x in switches]
    compared = set(postorder(switches))
    for node in timed:
        name = name_of(node)
        if name in ("abs", "square") and (node in compared or affine_forms(node.args, [TIME])[0]):
            marks.append(node.args[0] < 0.0)
        elif name in ("sin", "cos") and node in compared:
            marks.append(f.floor(node.args[0] / np.pi + (0.5 if name == "sin" else 0.0)))
    return marks


class Crossings(NamedTuple):
    """What a step does to the sensitivities, beyond its slopes, if a switch changes within it.

    The switch comes sooner or later as the directions change, which adds the jump in the slopes times that
    delay. `partials` take the sensitivities at the end of the step to the right ones. They and `occurred`
    read the system's symbols for the end of the step, and `earlier` for the time and states at its start.
    """

    earlier: tuple[Node, ...]
    occurred: Node
    partials: Partials


class _Switch(NamedTuple):
    """Its `nodes` are the comparisons of two sides, or one floor. They read the end of a step."""

    nodes: list[Node]
    level: Node
    #: The nearest switches that the level itself reads.
    inner: list[Node]


class _Passage(NamedTuple):
    """How a step passes a switch, with the inner ones as they are at its end."""

    has_crossed: Node
    was_above: Node
    #: How far into the step.
    share: Node
    #: The values of the switch's nodes at the start of the step, and on the level's two sides.
    before: dict[Node, Node]
    sides: tuple[dict[Node, Node], dict[Node, Node]]


def crossings_of(system: System, directions: Sequence[Node]) -> Crossings | None:
    """Error control shortens a step across a jump, so the crossing is found by linear interpolation."""
    if not directions:
        return None
    slopes, earlier = rebuild(system.slopes, visit=_in_plain_switches), earlier_symbols(system)
    then = dict(zip((TIME, *system.states), earlier, strict=True))
    switches = _switches(slopes, system, directions)
    passages = [_passage(x, then) for x in switches]
    flags, terms = [], [{x: [constant(1.0)]} for x in system.states]
    for k, (switch, passage) in enumerate(zip(switches, passages, strict=True)):
        [row] = system.partials([switch.level], [TIME, *directions])
        if not (read := [x for x in row if x is not TIME]):
            continue
        flags.append(passage.has_crossed)
        moves = [row[y] * slope for y, slope in zip(system.states, slopes, strict=True) if y in row]
        rate = total([row.get(TIME, constant(0.0)), *moves])
        there = {x: old + passage.share * (x - old) for x, old in then.items()}
        there |= _others_at(k, switches, passages)
        (from_above, *above), (from_below, *below) = (
            rebuild([rate, *slopes], there | x) for x in passage.sides
        )
        speed = abs(select(passage.was_above, from_above, from_below))
        for x, slope in zip(read, rebuild([row[x] for x in read], there), strict=True):
            for own, upper, lower in zip(terms, above, below, strict=True):
                if upper is not lower:
                    term = (upper - lower) * slope / speed
                    own.setdefault(x, []).append(
                        select(passage.has_crossed & (abs(term) < np.inf), term, 0.0)
                    )
    if not flags:
        return None
    partials = [{x: total(each) for x, each in row.items()} for row in terms]
    return Crossings(earlier, functools.reduce(operator.or_, flags), partials)


def _in_plain_switches(node: Node, args: tuple[Node, ...]) -> Node:
    """With only comparisons and floors. It may differ at a jump itself."""
    node = node.with_args(args)
    if (name := name_of(node)) not in ("sign", *_STAIRCASES) or node.args[0].kind != FLOAT:
        return node
    if name == "sign":
        return select(node.args[0] < 0.0, -1.0, cast(node.args[0] > 0.0, FLOAT))
    if name_of(node.args[0]) == "floor" and len(node.args) == 1:
        return node
    whole = f.floor(_level(node))
    if name == "mod":
        return node.args[0] - node.args[1] * whole
    if name in ("trunc", "to_int"):
        return cast(select(whole < 0.0, whole + 1.0, whole), node.kind)
    return whole + 1.0 if name == "ceil" else whole


def _switches(slopes: Sequence[Node], system: System, directions: Sequence[Node]) -> list[_Switch]:
    """Those that change with time and depend on a direction."""
    order, found = postorder(slopes), dict[Node | frozenset[Node], _Switch]()
    moving = dependents(order, [TIME, *system.states])
    sensitive = dependents(order, [*system.states, *directions])
    jumping = {x for x in moving if name_of(x) in (*_COMPARISONS, "floor")}
    for node in order:
        if node in jumping and node in sensitive and node.args[0].kind == FLOAT:
            behind = [*node.args, *(arg for x in postorder(node.args, jumping) for arg in x.args)]
            key = node if name_of(node) == "floor" else frozenset(node.args)
            switch = _Switch([], _level(node), [x for x in behind if x in jumping])
            found.setdefault(key, switch).nodes.append(node)
    return list(found.values())


def _passage(switch: _Switch, then: Mapping[Node, Node]) -> _Passage:
    nodes, level, inner = switch
    old_level, *old = rebuild([level, *nodes], {**then, **{x: x for x in inner}})
    first, was = nodes[0], old[0]
    if name_of(first) == "floor":
        # Several small stairs in one step count as one in their middle.
        was_above, threshold = first < was, (first + was + 1.0) * 0.5
        sides = {first: f.max(first, was)}, {first: f.min(first, was)}
    else:
        was_above, threshold, right = ~was, constant(0.0), first.args[1]
        above, below = ({x: constant((x.args[0] is right) == side) for x in nodes} for side in (True, False))
        sides = above, below
    share = (old_level - threshold) / (old_level - level)
    return _Passage(~f.eq(first, was), was_above, share, dict(zip(nodes, old, strict=True)), sides)


def _others_at(k: int, switches: Sequence[_Switch], passages: Sequence[_Passage]) -> dict[Node, Node]:
    """The other switches when one is crossed. Those that coincide take turns, so that their jumps add up."""
    found, share = dict[Node, Node](), passages[k].share
    for i, (switch, other) in enumerate(zip(switches, passages, strict=True)):
        if i != k and (not switch.inner or switch.nodes[0] in switches[k].inner):
            is_first = other.share <= share if i < k else other.share < share
            found |= {x: select(is_first, x, old) for x, old in other.before.items()}
    return found
