"""The factors of the graph, and tables of their sums over the states of a few labels."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ppl_logp.compiler.discrete.cuts import Cuts, find_cuts
from ppl_logp.compiler.discrete.elements import Reader, along_first
from ppl_logp.compiler.discrete.positions import lookup, padded_groups, shrunk
from ppl_logp.compiler.discrete.scopes import Labels
from ppl_logp.compiler.tensor.elementwise import select
from ppl_logp.compiler.tensor.indexing import scatter, take
from ppl_logp.compiler.tensor.node import Node, Shape
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, data_of, row_major

_FEWEST_CUT = 12
"""A label with fewer states costs less in a plain table than in running sums."""


class Factor(Protocol):
    """Rows of log weights. `scopes` has a row of labels for each, whose columns are its *slots*."""

    scopes: np.ndarray

    @property
    def cuts(self) -> Cuts | None: ...

    def at(self, rows: np.ndarray, states: Sequence[Node]) -> Node:
        """For a state of each slot. They broadcast against the rows, and have no more axes."""


class TermRows:
    """Some elements of a term of the density."""

    def __init__(
        self,
        term: Node,
        positions: np.ndarray,
        scopes: np.ndarray,
        labels: Labels,
        dependent: Collection[Node],
    ) -> None:
        self._term, self._positions, self._labels, self._dependent = term, positions, labels, dependent
        self.scopes = scopes

    def at(self, rows: np.ndarray, states: Sequence[Node]) -> Node:
        return self._reader(rows, states).read(self._term, self._positions[rows])

    def _reader(self, rows: np.ndarray, states: Sequence[Node]) -> Reader:
        labels, slots = self._labels, [shrunk(column[rows]) for column in self.scopes.T]

        def label(node: Node, positions: np.ndarray) -> Node | None:
            if node not in labels.starts:
                return None
            # A label outside a row's scope is read only where the data hide it, so any value serves.
            read, value = labels.starts[node] + positions, None
            for slot, state in zip(slots, states, strict=True):
                if (is_own := shrunk(read == slot)).any():
                    own = state + shrunk(labels.lower[slot])
                    value = own if value is None else select(is_own, own, value)
            return constant(shrunk(labels.lower[read])) if value is None else compact(value)

        return Reader(self._dependent, label)

    @cached_property
    def cuts(self) -> Cuts | None:
        sizes, rows = self._labels.sizes[self.scopes], np.arange(len(self.scopes))
        if len(rows) < _FEWEST_CUT or not _FEWEST_CUT <= sizes.min() <= sizes.max() < np.inf:
            return None
        return find_cuts(
            self._term,
            self._positions,
            sizes.astype(np.int64),
            self._dependent,
            self._labels,
            self.scopes,
            lambda states: self._reader(rows, states),
        )


class Message:
    """What is left of some factors once a label is summed out. Its table comes when it is first read."""

    cuts = None

    def __init__(self, scopes: np.ndarray, source: "Source") -> None:
        self.scopes, self._source = scopes, source

    def at(self, rows: np.ndarray, states: Sequence[Node]) -> Node:
        table = self._source.message
        positions = rows * math.prod(table.shape[1:])
        for state, size, stride in zip(states, table.shape[1:], row_major(table.shape[1:]), strict=True):
            array = data_of(state)
            assert array is not None  # A count is summed out before any message could reach it.
            positions = positions + stride * np.minimum(array, size - 1)
        return lookup(table, positions)


class Source(Protocol):
    @property
    def message(self) -> Node: ...


class Share(NamedTuple):
    """Some rows of a factor, each with the flat place of the clique that holds all its labels."""

    factor: Factor
    rows: np.ndarray
    owners: np.ndarray


def all_states(sizes: Sequence[int], leading: int = 1) -> list[Node]:
    """Those of each label along an axis of its own, after some leading axes."""
    return [constant(x[(None,) * leading]) for x in np.indices(tuple(sizes), sparse=True)]


def tabulate(cliques: np.ndarray, states: Sequence[Node], shares: Sequence[Share], cut: bool = False) -> Node:
    """The sum of the shares, for cliques that have their labels along the last axis, or -1 for none.

    The table has the cliques' other axes, then one for each label; it may only broadcast to that. With `cut`
    the states must be all that the labels have.
    """
    *leading, width = cliques.shape
    flat, table = cliques.reshape(-1, width), constant(0.0)
    for factor, rows, owners in shares:
        axes = (factor.scopes[rows][:, :, None] == flat[owners][:, None, :]).argmax(axis=2)
        codes = axes @ width ** np.arange(axes.shape[1])
        for first in np.unique(codes, return_index=True)[1]:
            chosen = codes == codes[first]
            share = Share(factor, rows[chosen], owners[chosen])
            if cut and factor.cuts:
                shape = (len(flat), *(x.size if k in axes[first] else 1 for k, x in enumerate(states)))
                table += factor.cuts.table(share.rows, share.owners, axes[first], shape)
            else:
                table += _summed(share, tuple(leading), width, [states[axis] for axis in axes[first]])
    return compact(table)


def _summed(share: Share, leading: Shape, width: int, states: Sequence[Node]) -> Node:
    (factor, rows, owners), count, trailing = share, math.prod(leading), (1,) * width
    if count * np.bincount(owners).max() <= 2 * len(rows):
        members, is_real = padded_groups(owners, count)
        shape = (len(members), *leading, *trailing)
        is_real = shrunk(np.broadcast_to(is_real, members.shape).reshape(shape))
        values = select(is_real, factor.at(rows[members].reshape(shape), states), 0.0)
        return along_first("add", values, len(members), len(shape))
    own = []
    for x in states:
        each = x.shape[-width:]
        own.append(reshape(x, (1, *each)) if x.size == math.prod(each) else take(x, constant(owners)))
    values = factor.at(rows.reshape(-1, *trailing), own)
    shape = np.broadcast_shapes(values.shape, (len(rows), *trailing))
    return reshape(scatter(broadcast_to(values, shape), constant(owners), count), leading + shape[1:])
