"""The values that each label can take, from the conditions that the density puts on labels and data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ppl_logp.compiler.discrete.elements import readers_of, reads_only
from ppl_logp.compiler.discrete.positions import (
    every_position,
    in_operand,
    in_reduction,
    pick,
    rearranges,
    sources,
)
from ppl_logp.compiler.discrete.terms import Guard
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, Input, Node, postorder
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.routine import Routine
from ppl_logp.compiler.tensor.views import data_of

_Bounds: TypeAlias = tuple[np.ndarray, np.ndarray]

_PASSES = 4
"""A bound passes from one variable to the next in each. One that is left loose only wastes states."""
_LARGEST = 2.0**53
"""A point holds its labels as doubles."""
_SLACK = 1e-9
"""A bound that went through arithmetic is loosened, so that rounding cannot cut a state off."""
_SIZES, _MOST_TRIED = (8, 64, 256, 1024, 4096, 16384), 2**20
"""A count is tried at these, in NumPy, unless a tensor has more elements than this."""
_RISING = frozenset(["copy", "to_float", "add", "max", "min", "floor", "ceil", "rint", "exp"])


@dataclass(frozen=True, eq=False)
class Range:
    """Flat arrays of whole numbers or infinities. `typical` is the size to expect of an unbounded value."""

    lower: np.ndarray
    upper: np.ndarray
    typical: float
    #: The size that the data point to, which the start need not be near.
    suggested: float = 0.0

    @property
    def sizes(self) -> np.ndarray:
        return self.upper - self.lower + 1

    def __getitem__(self, elements: slice) -> "Range":
        return Range(self.lower[elements], self.upper[elements], self.typical, self.suggested)


def find_ranges(guards: Sequence[Guard], typical: Mapping[Node, float]) -> dict[Node, Range]:
    """For each of the variables in `typical`."""
    bounds = {x: (np.full(x.size, -np.inf), np.full(x.size, np.inf)) for x in typical}
    usable = [
        x for x in guards if name_of(x.node) in ("lt", "le", "eq", "ne") and data_of(x.when) is not None
    ]
    dependent = readers_of(typical, [x.node for x in usable])
    usable = [x for x in usable if reads_only(x.node, typical)]
    with np.errstate(all="ignore"):
        for _ in range(_PASSES):
            before = {x: (low.copy(), high.copy()) for x, (low, high) in bounds.items()}
            for guard in usable:
                _Search(bounds, dependent).apply(guard)
            if all(np.array_equal(before[x], bounds[x]) for x in bounds):
                break
    ranges = {}
    for x, (low, high) in bounds.items():
        lower = np.where(low > -_LARGEST, np.minimum(low, _LARGEST), -np.inf)
        upper = np.where(high < _LARGEST, np.maximum(np.maximum(high, lower), -_LARGEST), np.inf)
        ranges[x] = Range(lower, upper, max(typical[x], lower.max(initial=0)))
    return ranges


def with_suggestion(span: Range, count: Node, terms: Sequence[Node]) -> Range:
    """With the size at which these terms peak, if they do, for some plain values of all else."""
    order = postorder(terms)
    if np.isinf(span.lower).any() or any(isinstance(x.op, Routine) or x.size > _MOST_TRIED for x in order):
        return span
    given = {x: np.full(x.shape, x.kind != FLOAT) for x in order if isinstance(x.op, Input)}
    totals = []
    for size in _SIZES:
        values = interpret(terms, given | {count: (span.lower + size).reshape(count.shape)})
        totals.append(sum(x.sum(where=abs(x) < _LARGEST) for x in values))
    peak = int(np.argmax(totals))
    return replace(span, suggested=_SIZES[peak]) if totals[peak] > totals[-1] + 1 else span


class _Search:
    """Interval arithmetic: up from the labels to each side of a comparison, and down again."""

    def __init__(self, labels: Mapping[Node, _Bounds], dependent: set[Node]) -> None:
        self._labels, self._dependent = labels, dependent
        self._known = {x: (low.reshape(x.shape), high.reshape(x.shape)) for x, (low, high) in labels.items()}

    def apply(self, guard: Guard) -> None:
        node, name, when = guard.node, name_of(guard.node), data_of(guard.when)
        assert when is not None
        positions, when = np.broadcast_arrays(guard.positions, when)
        positions = positions[when]
        if not positions.size or name == ("ne" if guard.holds else "eq"):
            return
        small, large = ((x, in_operand(node, x, positions)) for x in node.args[:: 1 if guard.holds else -1])
        is_strict = name == ("lt" if guard.holds else "le")
        for one, other in [(small, large), (large, small)][: 2 if name in ("eq", "ne") else 1]:
            least, most = self._at(*one)[0], self._at(*other)[1]
            self._tighten(*one, -np.inf, np.nextafter(most, -np.inf) if is_strict else most)
            self._tighten(*other, np.nextafter(least, np.inf) if is_strict else least, np.inf)

    def _at(self, node: Node, positions: np.ndarray) -> _Bounds:
        for new in postorder([node], self._known):
            low, high = (np.broadcast_to(x, new.shape or (1,)).reshape(new.shape) for x in self._bounds(new))
            self._known[new] = np.fmax(low, -np.inf), np.fmin(high, np.inf)
        low, high = self._known[node]
        return pick(low, positions), pick(high, positions)

    def _bounds(self, node: Node) -> tuple[np.ndarray | float, np.ndarray | float]:
        op, name, args = node.op, name_of(node), [self._known[x] for x in node.args]
        if (array := data_of(node)) is not None:
            return array, array
        if node.kind == BOOL:
            return 0.0, 1.0
        if rearranges(node):
            positions = sources(node, every_position(node))
            return pick(args[0][0], positions), pick(args[0][1], positions)
        if name in _RISING or (isinstance(op, Reduce) and op.name != "mul"):
            return op.evaluate(*(x[0] for x in args)), op.evaluate(*(x[1] for x in args))
        if name == "to_int":
            return np.trunc(args[0][0]), np.trunc(args[0][1])
        if name in ("neg", "sub"):
            low, high = args[0] if name == "sub" else (0.0, 0.0)
            return low - args[-1][1], high - args[-1][0]
        if name == "mul":
            corners = np.broadcast_arrays(
                *(np.where((a == 0) | (b == 0), 0, a * b) for a in args[0] for b in args[1])
            )
            return np.min(corners, axis=0), np.max(corners, axis=0)
        if name == "select":
            (surely, maybe), first, second = args
            low, high = np.minimum(first[0], second[0]), np.maximum(first[1], second[1])
            choices = [surely > 0, maybe < 1]
            return np.select(choices, [first[0], second[0]], low), np.select(
                choices, [first[1], second[1]], high
            )
        if isinstance(op, Take):
            return args[0][0].min(axis=0), args[0][1].max(axis=0)
        return -np.inf, np.inf

    def _tighten(
        self, node: Node, positions: np.ndarray, low: np.ndarray | float, high: np.ndarray | float
    ) -> None:
        name = name_of(node)
        if node not in self._dependent:
            return
        positions, low, high = np.broadcast_arrays(positions, low, high)
        if node in self._labels:
            np.fmax.at(self._labels[node][0], positions, np.ceil(low))
            np.fmin.at(self._labels[node][1], positions, np.floor(high))
        elif rearranges(node):
            self._tighten(node.args[0], sources(node, positions), low, high)
        elif name in ("copy", "to_float"):
            self._tighten(node.args[0], positions, low, high)
        elif name == "to_int":
            slack = 0 if _is_whole(node.args[0]) else 1
            self._tighten(node.args[0], positions, low - slack, high + slack)
        elif name == "neg":
            self._tighten(node.args[0], positions, -high, -low)
        elif name == "select" and (flags := data_of(node.args[0])) is not None:
            flags = np.broadcast_to(pick(flags, in_operand(node, node.args[0], positions)), positions.shape)
            for arg, at in zip(node.args[1:], (flags, ~flags), strict=True):
                if at.any():
                    self._tighten(arg, in_operand(node, arg, positions[at]), low[at], high[at])
        elif name in ("add", "sub", "mul"):
            self._through_arithmetic(node, positions, low, high)
        elif isinstance(node.op, Reduce) and node.op.name == "add":
            least, most = self._at(node.args[0], inner := in_reduction(node, positions))
            least, most = np.broadcast_to(least, inner.shape), np.broadcast_to(most, inner.shape)
            new = low - (most.sum(axis=0) - most), high - (least.sum(axis=0) - least)
            slack = _SLACK * (1 + np.nan_to_num(abs(np.stack([least, most])), posinf=0).sum(axis=(0, 1)))
            self._tighten(node.args[0], inner, new[0] - slack, new[1] + slack)

    def _through_arithmetic(
        self, node: Node, positions: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        name, operands = name_of(node), [(x, in_operand(node, x, positions)) for x in node.args]
        for k, operand in enumerate(operands):
            least, most = self._at(*operands[1 - k])
            if name == "mul":
                is_usable = (least == most) & (least != 0)
                ends = np.where(is_usable, low / least, -np.inf), np.where(is_usable, high / least, np.inf)
                new = np.minimum(*ends), np.maximum(*ends)
            elif name == "add":
                new = low - most, high - least
            else:
                new = (least - high, most - low) if k else (low + least, high + most)
            slack = _SLACK * (1 + sum(np.where(np.isfinite(x), abs(x), 0) for x in (*new, least, most)))
            self._tighten(*operand, new[0] - slack, new[1] + slack)


def _is_whole(node: Node) -> bool:
    """Whether a cast of the node to integers changes nothing, as when labels fill the gaps in counts."""
    if (array := data_of(node)) is not None:
        return not (array > np.floor(array)).any() if array.dtype.kind == "f" else True
    if rearranges(node):
        return _is_whole(node.args[0])
    name = name_of(node)
    return name == "to_float" or (name == "select" and all(map(_is_whole, node.args[1:])))
