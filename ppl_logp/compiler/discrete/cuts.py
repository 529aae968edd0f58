"""Change points: rows that read their labels only by comparing them with data.

Such a row has one value below a threshold and another above it. So the sum over rows, for all states of the
label together, is two running sums. Nothing is subtracted, so an impossible row spoils no other state.
"""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.discrete.elements import Reader, reads_only
from ppl_logp.compiler.discrete.positions import in_operand, rearranges, shrunk, sources
from ppl_logp.compiler.discrete.scopes import Labels
from ppl_logp.compiler.tensor.elementwise import name_of, select
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import BOOL, Node, Shape, placeholder, postorder
from ppl_logp.compiler.tensor.running import running
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import broadcast_to, constant, data_of, row_major, subscript

_MONOTONE = frozenset(["to_float", "copy", "neg", "add", "sub", "mul", "div", "floor", "ceil", "lt", "le"])
"""In one argument while the others are data, and but for a divisor."""
_MOST_PIECES = 16
_MOST_TRIED = 2**24


class _NotCutError(Exception):
    """The rows read a label in some other way."""


class _Comparison(NamedTuple):
    """In each row it is `after` from the state `threshold` of one slot on, and the opposite before."""

    slot: int
    threshold: np.ndarray
    after: np.ndarray
    changes: bool


@dataclass(frozen=True, eq=False)
class Cuts:
    """`edges` has, for each slot, the first state of each piece of each row, and then the end."""

    term: Node
    positions: np.ndarray
    dependent: Collection[Node]
    comparisons: dict[tuple[Node, Node], _Comparison]
    edges: list[np.ndarray]

    def cost(self, rows: int, entries: float) -> float:
        pieces = math.prod(len(x) - 1 for x in self.edges)
        inner = sum((x[-2] - x[1]).clip(0).sum() for x in self.edges) * rows / len(self.positions)
        return pieces * rows + 2 ** len(self.edges) * entries / 2 + inner

    def _values(self, pieces: Sequence[int]) -> Node:
        def compared(node: Node, positions: np.ndarray) -> Node | None:
            if (found := self.comparisons.get((node, constant(positions)))) is None:
                return None
            edges, piece = self.edges[found.slot], pieces[found.slot]
            is_after = found.threshold <= edges[piece] if piece or not found.changes else np.zeros(1, bool)
            return constant(shrunk(is_after == found.after))

        return broadcast_to(
            Reader(self.dependent, compared).read(self.term, self.positions), self.positions.shape
        )

    def table(self, rows: np.ndarray, owners: np.ndarray, axes: np.ndarray, shape: Shape) -> Node:
        """The sum of these rows, with an axis for the owners. Each slot has the one after that in `axes`."""
        strides, size, table = row_major(shape), math.prod(shape), constant(0.0)
        for pieces in itertools.product(*(range(len(x) - 1) for x in self.edges)):
            spans = [x[piece : piece + 2, rows] for x, piece in zip(self.edges, pieces, strict=True)]
            if not (is_used := np.all([start < end for start, end in spans], axis=0)).any():
                continue
            values = take(self._values(pieces), constant(rows))
            places, (start, end) = owners * strides[0], spans[0]
            if 0 < pieces[0] < len(self.edges[0]) - 2:  # Only a lone slot has pieces in the middle.
                each = np.repeat(np.arange(len(rows)), lengths := end - start)
                states = np.arange(len(each)) - (np.cumsum(lengths) - end)[each]
                places = places[each] + states * strides[1 + axes[0]]
                table += reshape(scatter(take(values, constant(each)), constant(places), size), shape)
                continue
            for (start, end), piece, axis in zip(spans, pieces, axes, strict=True):
                places = (
                    places + np.clip(start if piece else end - 1, 0, shape[1 + axis] - 1) * strides[1 + axis]
                )
            sums = reshape(scatter(select(is_used, values, 0.0), constant(places), size), shape)
            for piece, axis in zip(pieces, axes.tolist(), strict=True):
                order = (*[slice(None)] * (1 + axis), slice(None, None, 1 if piece else -1))
                sums = subscript(running("add", subscript(sums, *order), 1 + axis), *order)
            table += sums
        return table


def find_cuts(
    term: Node,
    positions: np.ndarray,
    sizes: np.ndarray,
    dependent: Collection[Node],
    labels: Labels,
    scopes: np.ndarray,
    reader_for: Callable[[Sequence[Node]], Reader],
) -> Cuts | None:
    """`sizes` and `scopes` have a row for each position. A reader is for states of the slots."""
    comparisons = {}

    def note(node: Node, at: np.ndarray) -> Node | None:
        if node in labels.starts or at.ndim > 1:
            raise _NotCutError
        if not _compares_label(node, labels) or not reads_only(node, labels.starts):
            return None

        def value(states: np.ndarray) -> np.ndarray:
            array = data_of(reader_for([constant(states)] * scopes.shape[1]).read(node, at))
            assert array is not None
            return np.broadcast_to(array, positions.shape)

        read = _monotone_label(node, at, dependent, labels)
        if not (slots := [k for k, column in enumerate(scopes.T) if (column == read).all()]):
            raise _NotCutError
        comparisons[node, constant(at)] = _Comparison(slots[0], *_bisect(value, sizes[:, slots[0]]))
        return placeholder(at.shape, BOOL)

    try:
        Reader(dependent, note).read(term, positions)
    except _NotCutError:
        return None
    edges = []
    for slot, size in enumerate(sizes.T):
        own = {
            x.threshold.tobytes(): x.threshold for x in comparisons.values() if x.slot == slot and x.changes
        }
        edges.append(np.sort([0 * size, *own.values(), size], axis=0))
    counts = [len(x) - 1 for x in edges]
    if math.prod(counts) > _MOST_PIECES or (len(counts) > 1 and max(counts) > 2):
        return None
    return Cuts(term, positions, dependent, comparisons, edges)


def _compares_label(node: Node, labels: Labels) -> bool:
    """Whether it is a comparison, and not just one of what other comparisons gave."""
    if name_of(node) not in ("lt", "le"):
        return False
    inner = {x for x in postorder(node.args) if name_of(x) in ("lt", "le")}
    return any(x in labels.starts for x in postorder(node.args, inner))


def _bisect(
    value: Callable[[np.ndarray], np.ndarray], sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Rows that never change take the direction of the others, so that each piece has one formula."""
    low, high = 0 * sizes, sizes - 1
    first, final = value(low), value(high)
    changes = first != final
    after = np.where(changes, final, 2 * final[changes].sum() >= changes.sum())
    while (high - low > 1).any():
        has_changed = value(middle := (low + high) // 2) == final
        low, high = np.where(has_changed, low, middle), np.where(has_changed, middle, high)
    return np.where(changes, high, np.where(final == after, 0, sizes)), shrunk(after), bool(changes.any())


def _monotone_label(
    node: Node, positions: np.ndarray, dependent: Collection[Node], labels: Labels
) -> np.ndarray:
    """The label of which each element is a monotone function: by its form or, near the label, by trial."""
    while node not in labels.starts:
        varying = [k for k, x in enumerate(node.args) if x in dependent]
        if rearranges(node):
            node, positions = node.args[0], sources(node, positions)
        elif name_of(node) in _MONOTONE and len(varying) == 1 and (name_of(node), varying) != ("div", [1]):
            node, positions = node.args[varying[0]], in_operand(node, node.args[varying[0]], positions)
        else:
            return _tried(node, shrunk(positions), dependent, labels)
    return labels.starts[node] + positions


def _tried(node: Node, positions: np.ndarray, dependent: Collection[Node], labels: Labels) -> np.ndarray:
    """For a label that picks from sorted data, as in `years[when]`."""
    distinct, which = np.unique(positions, return_inverse=True)
    read: list[np.ndarray] = []

    def label(x: Node, at: np.ndarray) -> Node | None:
        if x not in labels.starts:
            return None
        read.append(own := labels.starts[x] + at)
        size = labels.sizes[own].max()
        if at.ndim > 2 or not np.array_equal(own, read[0]) or len(distinct) * size > _MOST_TRIED:
            raise _NotCutError
        return constant(
            labels.lower[own] + np.minimum(np.arange(int(size)), labels.sizes[own].astype(int) - 1)
        )

    values = data_of(Reader(dependent, label).read(node, distinct[:, None]))
    if values is None or not read or not values.ndim:
        raise _NotCutError
    steps = np.diff(values.astype(float), axis=-1)
    if not ((steps >= 0).all(axis=-1) | (steps <= 0).all(axis=-1)).all():
        raise _NotCutError
    return np.broadcast_to(read[0][:, 0], distinct.shape)[which.ravel()]
