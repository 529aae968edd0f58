"""Chains of labels, by the forward algorithm.

A graph that is long and thin is cut into *layers*, each of which shares rows only with the next. The states
of a layer are those of its labels together, so a chain of higher order or a few coupled ones are chains too.
Chains lie side by side in *lanes*.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csgraph

from ppl_logp.compiler.discrete.buckets import Drawn
from ppl_logp.compiler.discrete.choices import IMPOSSIBLE, Noise, floored, largest, last, log_total
from ppl_logp.compiler.discrete.factors import Factor, Share, all_states, tabulate
from ppl_logp.compiler.discrete.scopes import Labels
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import BOOL, INT, Node, placeholder
from ppl_logp.compiler.tensor.reductions import reduce, sum_of
from ppl_logp.compiler.tensor.scan import Carry, Rows, scan
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import broadcast_to, constant, full, row_major, subscript

_ALL = slice(None)
_SHORTEST = 6
_MOST_JOINT_STATES = 32
"""For a layer of several labels."""
_SAFE = 1e-140
"""While every state is at least this likely before its evidence, what underflows is lost in rounding."""


def find_chains(graph: Any, remaining: np.ndarray, labels: Labels) -> Iterator[np.ndarray]:
    """Groups of components that are thin enough, as labels by step, lane and place in the layer, or -1."""
    graph = graph[remaining][:, remaining]
    count, component = csgraph.connected_components(graph, directed=False)

    def layers_from(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth = csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True).astype(np.int64)
        _, first, sizes = np.unique(component * len(depth) + depth, return_index=True, return_counts=True)
        return depth, _greatest(sizes, component[first], count)

    depth, width = layers_from(np.unique(component, return_index=True)[1])
    if width.max() > 1:  # The first label may lie in the middle, but the furthest from it is at an end.
        order = np.lexsort((depth, component))
        other, narrower = layers_from(order[np.cumsum(np.bincount(component)) - 1])
        depth, width = np.where((narrower < width)[component], other, depth), np.minimum(narrower, width)
    states = _greatest(labels.sizes[remaining], component, count)
    length = _greatest(depth + 1, component, count)
    is_thin = (width == 1) | (width * np.log(states) <= np.log(_MOST_JOINT_STATES) + 1e-9)
    is_thin &= length >= _SHORTEST
    for kind in np.unique(np.stack([width, states])[:, is_thin], axis=1).T:
        is_chosen = is_thin & (width == kind[0]) & (states == kind[1])
        lane, start = np.zeros((2, count), np.int64)
        lane[is_chosen], start[is_chosen] = _packed(length[is_chosen])
        members = np.flatnonzero(is_chosen[component])
        steps, lanes = (start[component] + depth)[members], lane[component[members]]
        layer = steps * (lanes.max() + 1) + lanes
        order = np.argsort(layer, kind="stable")
        place = np.arange(len(order)) - np.searchsorted(layer[order], layer[order])
        layers = np.full((steps.max() + 1, lanes.max() + 1, int(kind[0])), -1)
        layers[steps[order], lanes[order], place] = remaining[members[order]]
        yield layers


def _greatest(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    result = np.zeros(count, values.dtype)
    np.maximum.at(result, groups, values)
    return result


def _packed(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A lane and a first step for each chain. Short ones follow each other, so that little is padding."""
    if 2 * lengths.sum() >= len(lengths) * lengths.max():
        return np.arange(len(lengths)), 0 * lengths
    ends = [(0, lane) for lane in range(-(-lengths.sum() // lengths.max()))]
    lanes, starts = np.zeros((2, len(lengths)), np.int64)
    for k in np.argsort(-lengths, kind="stable"):
        starts[k], lanes[k] = ends[0]
        heapq.heapreplace(ends, (starts[k] + lengths[k], lanes[k]))
    return lanes, starts


class Chain:
    """A `Step` that sums whole components out. `live` holds all the rows that read their labels."""

    def __init__(self, layers: np.ndarray, live: Sequence[tuple[Factor, np.ndarray]], labels: Labels) -> None:
        self.summed, (self._steps, self._lanes, self._width) = layers, layers.shape
        self._sizes = np.where(layers < 0, 1, labels.sizes[layers]).astype(np.int64)
        self._each = (int(self._sizes.max()),) * self._width
        self._count = math.prod(self._each)
        layer_of = np.zeros(labels.count, np.int64)
        layer_of[layers[layers >= 0]] = np.nonzero(layers.reshape(-1, self._width) >= 0)[0]
        self._within: list[Share] = []
        self._between: list[Share] = []
        # A step of the scan only multiplies and adds.
        self.cost = self._steps * self._lanes * self._count**2 / 4
        for factor, rows in live:
            own = layer_of[factor.scopes[rows]]
            first, spans = own.min(axis=1), np.ptp(own, axis=1) > 0
            for shares, chosen in ((self._within, ~spans), (self._between, spans)):
                shares += [Share(factor, rows[chosen], first[chosen])] if chosen.any() else []
            self.cost += len(rows) * self._each[0] ** own.shape[1] / 4
        self.route = f"the forward algorithm, over {self._steps:,} steps of {self._count:,} states"

    def _joined(self, table: Node, groups: int) -> Node:
        """With one axis for each layer's labels. Steps and lanes stay broadcast, and so share work."""
        leading = ((1,) * (2 + groups * self._width) + table.shape)[-2 - groups * self._width :][:2]
        return reshape(broadcast_to(table, leading + self._each * groups), leading + (self._count,) * groups)

    @cached_property
    def _evidence(self) -> Node:
        states = all_states(self._each, 2)
        table = tabulate(self.summed, states, self._within)
        for k, state in enumerate(states):
            table = select(state < self._sizes[..., k, *[None] * self._width], table, IMPOSSIBLE)
        return broadcast_to(self._joined(floored(table), 1), (self._steps, self._lanes, self._count))

    @cached_property
    def _moves(self) -> Node:
        """By step, lane, new state and old state."""
        pairs = np.concatenate([self.summed[1:], self.summed[:-1]], axis=2)
        return self._joined(floored(tabulate(pairs, all_states(self._each * 2, 2), self._between)), 2)

    def _row(self, sequence: Node, rows: list[Rows]) -> Node:
        if sequence.shape[0] == 1:
            return subscript(sequence, 0)
        rows.append(Rows(placeholder(sequence.shape[1:], sequence.kind), sequence))
        return rows[-1].row

    def _by_probabilities(self) -> tuple[Node, Node, Node]:
        """The log of each lane's sum, the log weights of the states before each step, and if they hold."""
        tops = largest(self._evidence)
        shifts = f.stop_gradient(reduce("max", self._moves, [2, 3], keepdims=True))
        evidence, rows = f.exp(self._evidence - tops), list[Rows]()
        before, least = placeholder((self._lanes, self._count)), placeholder((self._lanes, self._count))
        moves = self._row(f.exp(self._moves - shifts), rows)
        predicted = sum_of(moves * subscript(before, _ALL, None), [2])
        weights = f.max(predicted, _SAFE / 2) * self._row(subscript(evidence, slice(1, None)), rows)
        scale = f.stop_gradient(sum_of(weights, [1], keepdims=True))
        carries = [
            Carry(before, subscript(evidence, 0), weights * (1 / scale)),
            Carry(least, full(least.shape, 1.0), f.stop_gradient(f.min(least, predicted))),
        ]
        (final, least), (scales, earlier) = scan(self._steps - 1, carries, rows, [scale, before])
        shifts = broadcast_to(subscript(shifts, _ALL, _ALL, 0), scales.shape)
        logs = sum_of(f.stop_gradient(f.log(scales) + shifts), [0, 2]) + sum_of(tops, [0, 2])
        filtered = f.log(concatenate([earlier, subscript(final, None)]))
        return logs + f.log(sum_of(final, [1])), filtered, reduce("min", least) > _SAFE

    def _by_logs(self, is_needed: Node) -> tuple[Node, Node]:
        """The same, at an exponential for each pair of states."""
        before, gate = placeholder((self._lanes, self._count)), placeholder((), BOOL)
        rows = [Rows(gate, broadcast_to(is_needed, (self._steps - 1,)))]
        predicted = log_total(self._row(self._moves, rows) + subscript(before, _ALL, None))
        after = predicted + self._row(subscript(self._evidence, slice(1, None)), rows)
        carry = Carry(before, subscript(self._evidence, 0), after)
        [final], [earlier] = scan(self._steps - 1, [carry], rows, [before], gate=gate)
        return log_total(final), concatenate([earlier, subscript(final, None)])

    @cached_property
    def _filter(self) -> tuple[Node, Node]:
        *quick, is_safe = self._by_probabilities()
        total, filtered = (
            select(is_safe, *both) for both in zip(quick, self._by_logs(~is_safe), strict=True)
        )
        return total, filtered

    @property
    def message(self) -> Node:
        return self._filter[0]

    def draw(self, drawn: Drawn, noise: Noise) -> Node:
        """From the end backwards, each layer given the next."""
        filtered, moves, count = self._filter[1], self._moves, self._count
        uniforms, rows = noise.uniforms((self._steps, self._lanes)), list[Rows]()
        final = noise.choose(subscript(filtered, -1), subscript(uniforms, -1))
        starts = constant(count * np.arange(moves.size // count**2).reshape(moves.shape[:2]))
        later = placeholder((self._lanes,), INT)
        into = take(reshape(moves, (moves.size // count, count)), self._row(starts, rows) + later)
        own = [self._row(subscript(x, slice(-1)), rows) for x in (filtered, uniforms)]
        state = noise.choose(own[0] + into, own[1])
        _, [earlier] = scan(self._steps - 1, [Carry(later, final, state)], rows, [state], backwards=True)
        joint = last(concatenate([earlier, subscript(final, None)]), None)
        return (
            joint
            if self._width == 1
            else f.mod(f.floordiv(joint, np.array(row_major(self._each))), self._each[0])
        )
