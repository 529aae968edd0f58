"""Writing a circuit. A value on the tape is an array of cell numbers, and becomes a node on demand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from ppl_logp.compiler.linalg import circuit
from ppl_logp.compiler.linalg.circuit import ALONG, CELLS, DOT, FIXED, LEARNED, LISTED, SCALED, SLACK
from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.node import FLOAT, Node, placeholder
from ppl_logp.compiler.tensor.routine import call
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import constant, full, subscript

Cells: TypeAlias = np.ndarray
ONE = 0
"""The cell that holds one."""

_SHORTEST_RUN = 4
# Processor cycles: to start an instruction, for each element of one, and to clear a cell.
_START, _IN_RUN, _IN_LIST, _DIVISION, _CLEAR = 9.0, 0.25, 1.6, 1.5, 0.12


@dataclass(frozen=True, eq=False)
class Steps:
    """`c += a * b` for each element, or a function of `a`. Those of one `stage` may run in any order.

    They are sorted by stage. `a` counts from the start of `weights`, if there are any.
    """

    c: Cells
    a: Cells
    b: Cells
    stage: np.ndarray | int = 0
    is_active: bool = True
    function: int | None = None
    space: int = CELLS
    weights: np.ndarray | None = None

    def only(self, kept: np.ndarray) -> Steps:
        return self if kept.all() else replace(self, c=self.c[kept], a=self.a[kept], b=self.b[kept])

    @cached_property
    def instructions(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of a stage, a kind, a count and a first step; and the steps that lists hold, in order."""
        if self.function is None and np.ndim(self.stage) == 0 and 0 < len(self.c) < _SHORTEST_RUN:
            return np.array([[self.stage, LISTED, len(self.c), 0]]), np.arange(len(self.c))
        stage = np.broadcast_to(self.stage, self.c.shape)
        links = _links(self.c, self.b)
        links[1:][(_steps(self.a) != 1) | (stage[1:] != stage[:-1])] = -1
        if self.function is not None:
            first = np.flatnonzero(links != ALONG)
            return _rows(stage[first], self.function, _lengths(first, len(links)), first), first[:0]
        first, end, is_listed = _runs(links)
        listed = np.flatnonzero(is_listed)
        starts = _changes(stage[listed])
        counts = _lengths(starts, len(listed))
        # Neighbours often share a cell, and would wait for each other. So each 64 are dealt out in eights.
        place = np.arange(len(listed)) - np.repeat(starts, counts)
        listed = listed[np.argsort((np.arange(len(listed)) - place % 64) * 8 + place % 8, kind="stable")]
        runs = _rows(stage[first], links[end - 1], end - first, first)
        return np.concatenate([runs, _rows(stage[listed[starts]], LISTED, counts, starts)]), listed


class PanelStep(NamedTuple):
    """An instruction on a panel. `starts` are the cells that end its head."""

    kind: int
    columns: int
    outer: int
    is_fan: bool
    starts: Sequence[int]
    listed: Cells

    def words(self, number: np.ndarray) -> np.ndarray:
        inner = 0 if self.is_fan else self.columns
        sizes = [self.columns, inner, self.outer, circuit.panel_width(inner + self.outer)]
        return np.concatenate([sizes, number[self.starts], number[self.listed]])

    def cycles(self) -> tuple[float, float]:
        if self.kind == circuit.PANEL:
            return circuit.panel_cycles(self.columns, self.outer, self.is_fan)
        cycles = (
            30
            + 1.5 * self.outer
            + self.columns * (30 + 0.15 * (self.outer + self.columns * (not self.is_fan)))
        )
        return cycles, cycles


class _Panels(NamedTuple):
    steps: Sequence[PanelStep]
    written: Cells
    read: Cells
    is_active: bool


def _rows(*columns: np.ndarray | int) -> np.ndarray:
    """The first column is a vector, and the others broadcast to it."""
    rows = np.empty((np.size(columns[0]), len(columns)), np.int64)
    for k, column in enumerate(columns):
        rows[:, k] = column
    return rows


def _steps(x: np.ndarray) -> np.ndarray:
    """As `np.diff`, whose checks take longer than a small circuit's arithmetic."""
    return x[1:] - x[:-1]


def _lengths(starts: np.ndarray, end: int) -> np.ndarray:
    return _steps(np.concatenate([starts, [end]]))


def _changes(x: np.ndarray) -> np.ndarray:
    """The first position of each stretch of equal values."""
    is_first = np.ones(len(x), bool)
    is_first[1:] = x[1:] != x[:-1]
    return is_first.nonzero()[0]


class Tape:
    """`learned` is a placeholder for weights that are given at run time, once some step needs them."""

    def __init__(self) -> None:
        self.size = 1
        self.learned: Node | None = None
        self._inputs: dict[Node, Cells] = {}
        self._blocks: list[list[Steps] | _Panels] = []
        self._aligned: list[int] = []
        # Pairs of cells, sorted, with one that no search can pass; and the product of each.
        self._pairs, self._products = np.array([2**62]), np.array([ONE])

    def new(self, count: int) -> Cells:
        """Cells that start at zero."""
        self.size += int(count)
        return np.arange(self.size - count, self.size)

    def aligned(self, count: int) -> Cells:
        """New cells, of which the first starts a cache line."""
        self._aligned.append(self.size + 1)
        return self.new(count + 2)[1:-1]

    def input(self, node: Node) -> Cells:
        if node not in self._inputs:
            # Inputs move to the front of a circuit, so a gap keeps any run from passing their ends.
            self._inputs[node] = self.new(node.size + 2)[1:-1].reshape(node.shape)
        return self._inputs[node]

    def record(self, *steps: Steps) -> None:
        """Steps whose stages interleave. They run after all earlier ones, and all of them or none."""
        self._blocks.append(list(steps))

    def record_panels(self, steps: Sequence[PanelStep], written: Cells, read: Cells, is_active: bool) -> None:
        listed = [x.listed for x in steps]
        written = np.concatenate([written, *listed]) if steps[0].kind == circuit.PANEL else written
        self._blocks.append(_Panels(steps, written, np.concatenate([read, *listed]), is_active))

    # Arithmetic

    def add_products(self, target: Cells, a: Cells | int, b: Cells | int, is_active: bool = True) -> Cells:
        c, a, b = (x.ravel() for x in np.broadcast_arrays(target, a, b))
        self.record(Steps(c, a, b, is_active=is_active))
        return target

    def product(self, a: Cells, b: Cells | int, is_active: bool = True) -> Cells:
        """Of vectors, in new adjacent cells. Unlike those of `times`, they may still be added to."""
        return self.add_products(self.new(np.broadcast(a, b).size), a, b, is_active)

    def add_multiples(self, target: Cells, weights: np.ndarray | float, b: Cells | int) -> Cells:
        c, weights, b = (x.ravel() for x in np.broadcast_arrays(target, weights, b))
        order = _in_runs(c, b)
        self.record(Steps(c[order], np.arange(len(c)), b[order], space=FIXED, weights=weights[order]))
        return target

    def add_learned_multiples(self, c: Cells, b: Cells) -> np.ndarray:
        """Once for each tape. It gives the step that each element of `learned` is the weight of."""
        order, self.learned = _in_runs(c, b), placeholder((len(c) + SLACK,))
        self.record(Steps(c[order], np.arange(len(c)), b[order], space=LEARNED))
        return order

    def times(self, a: Cells | int, b: Cells | int) -> Cells:
        """Each distinct product is computed once."""
        high, low = np.maximum(a, b), np.minimum(a, b)
        result, is_new = np.array(high), low != ONE
        if is_new.any():
            pairs, which = np.unique(low[is_new] << 32 | high[is_new], return_inverse=True)
            places = np.searchsorted(self._pairs, pairs)
            cells, lacks = self._products[places], self._pairs[places] != pairs
            cells[lacks] = self.add_products(
                self.new(lacks.sum()), pairs[lacks] & 2**32 - 1, pairs[lacks] >> 32
            )
            self._pairs = np.insert(self._pairs, places[lacks], pairs[lacks])
            self._products = np.insert(self._products, places[lacks], cells[lacks])
            result[is_new] = cells[which]
        return result

    def apply(self, function: int, a: Cells) -> Cells:
        """`circuit.RECIPROCAL` or `circuit.ROOT`, of a vector."""
        c = self.new(len(a))
        self.record(Steps(c, a, a, function=function))
        return c

    # Nodes

    def nodes(self, *values: Cells) -> list[Node]:
        """One circuit for all these values, with only the steps that they need."""
        wanted, size = np.concatenate([np.ravel(x) for x in values]), self.size
        copy = Steps(size + np.arange(len(wanted)), wanted, np.full(len(wanted), ONE))
        is_live = np.append(np.zeros(size, bool), np.ones(len(wanted), bool))
        is_live[wanted], blocks = True, list[list[Steps] | _Panels]([[copy]])
        for block in reversed(self._blocks):
            if isinstance(block, _Panels):
                if is_live[block.written].any():
                    is_live[block.written] = is_live[block.read] = True
                    blocks.append(block)
            elif any(is_live[steps.c].any() for steps in block):
                kept = [block[0].only(is_live[block[0].c])] if np.ndim(block[0].stage) == 0 else list(block)
                for steps in kept:
                    is_live[steps.c] = is_live[steps.b] = is_live[
                        steps.a if steps.space == CELLS else ONE
                    ] = True
                blocks.append(kept)
        inputs = {node: cells.ravel() for node, cells in self._inputs.items() if is_live[cells].any()}
        first = np.concatenate([[ONE], *inputs.values()])
        is_live[first] = False
        order, number = np.append(first, np.flatnonzero(is_live)), np.zeros(len(is_live), np.int64)
        number[order] = np.arange(len(order))
        for start in self._aligned:
            if is_live[start]:
                number[start:] += is_live[start:] * (-number[start] % circuit.PANEL_LANES)
        sizes = (int(number[-1]) + 1, len(first) - 1, len(wanted))
        table, fixed, cycles = _table(blocks[::-1], number, sizes)
        routine = circuit.Circuit(*sizes, *cycles)
        flat = [reshape(cast(node, FLOAT), (node.size,)) for node in inputs] or [full((1,), 0.0)]
        uses_learned = any(x.space == LEARNED for block in blocks if isinstance(block, list) for x in block)
        learned = self.learned if self.learned and uses_learned else fixed
        outputs, _ = call(routine, table, concatenate(flat), fixed, learned, fold=False)
        ends = np.cumsum([np.size(x) for x in values]).tolist()
        return [
            reshape(subscript(outputs, slice(end - np.size(x), end)), np.shape(x))
            for x, end in zip(values, ends, strict=True)
        ]


def _links(c: Cells, b: Cells) -> np.ndarray:
    """The kind of run in which each step could go on from the one before, or -1."""
    links, dc, db = np.full(len(c), -1, np.int8), _steps(c), _steps(b)
    for kind, (along_c, along_b) in {ALONG: (1, 1), SCALED: (1, 0), DOT: (0, 1)}.items():
        links[1:][(dc == along_c) & (db == along_b)] = kind
    return links


def _runs(links: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first step and the end of each, and whether a step is in none."""
    changes = _changes(links)
    lengths = _lengths(changes, len(links))
    is_run = (links[changes] >= 0) & (lengths >= _SHORTEST_RUN - 1)
    first, end = changes[is_run] - 1, (changes + lengths)[is_run]
    first[1:] = np.maximum(first[1:], end[:-1])
    depth = np.bincount(first, minlength=len(links) + 1) - np.bincount(end, minlength=len(links) + 1)
    return first, end, np.cumsum(depth[:-1]) == 0


def _in_runs(c: Cells, b: Cells) -> np.ndarray:
    """An order for weighted steps. Each sorting keeps the runs that it makes, and hands the rest on."""
    left, done = np.arange(len(c)), []
    for key in (b, c, b - c) if len(c) >= _SHORTEST_RUN else ():
        if not len(left):
            break
        left = left[np.lexsort((b[left], c[left], key[left]))]
        is_listed = _runs(_links(c[left], b[left]))[2]
        done.append(left[~is_listed])
        left = left[is_listed]
    return np.concatenate([*done, left[np.argsort(c[left], kind="stable")]])


def _together(words: np.ndarray) -> np.ndarray:
    """How many instructions, from each on, add to the same run. None reads it, so it can wait for all."""
    alike = words[:, [0, 1, 2, 5]]
    goes_on = (alike[1:] == alike[:-1]).all(axis=1) & np.isin(words[1:, 0], (ALONG, SCALED))
    ends, each = np.flatnonzero(np.append(~goes_on, True)), np.arange(len(words))
    return ends[np.searchsorted(ends, each)] + 1 - each


def _table(
    blocks: Sequence[list[Steps] | _Panels], number: np.ndarray, sizes: tuple[int, int, int]
) -> tuple[Node, Node, tuple[float, float]]:
    """The table and the fixed weights, with cells under their new `number`; and the cycles each way."""
    parts, triples, weights, n_listed, n_weights = [], [], [], 0, 0
    in_panels = np.zeros(2)
    for block in blocks:
        own = []
        if isinstance(block, _Panels):
            for step in block.steps:
                parts.append(np.array([[step.kind, 0, n_listed, 0, 0, CELLS, block.is_active]]))
                triples.append(step.words(number).astype(np.int32))
                n_listed += len(triples[-1])
                in_panels += np.multiply(step.cycles(), [1, block.is_active])
            continue
        for steps in block:
            rows, listed = steps.instructions
            stage, kind, count, first = rows.T
            offset = n_weights * (steps.space == FIXED)

            def operands(at: np.ndarray, steps: Steps = steps, offset: int = offset) -> list[np.ndarray]:
                a = number[steps.a[at]] if steps.space == CELLS else steps.a[at] + offset
                return [number[steps.c[at]], a, number[steps.b[at]]]

            c, a, b = operands(first)
            c = np.where(kind == LISTED, n_listed + 3 * first, c)
            own.append(_rows(stage, kind, count, c, a, b, steps.space, steps.is_active))
            triples.append(_rows(*operands(listed)).astype(np.int32).ravel())
            n_listed += 3 * len(listed)
            if steps.weights is not None:
                weights.append(steps.weights)
                n_weights += len(steps.weights)
        joined = np.concatenate(own)
        parts.append(joined[np.lexsort(joined.T[3::-1]), 1:])
    words = np.concatenate(parts)
    packed = np.concatenate([*triples, np.zeros(n_listed % 2, np.int32)]).view(np.int64)
    kind, count, *_, space, is_active = words.T
    each = _START + count * np.select([kind == LISTED, kind > LISTED], [_IN_LIST, _DIVISION], _IN_RUN)
    backward = each * is_active * np.where(space == CELLS, 2, 1)
    cycles = (
        float(each.sum() + in_panels[0] + _CLEAR * sizes[0]),
        float(backward.sum() + in_panels[1] + _CLEAR * sizes[0]),
    )
    table = np.concatenate([[len(words), *sizes], np.column_stack([words, _together(words)]).ravel(), packed])
    # The slack differs from any weights, so that the array is not folded into one repeated number.
    return constant(table), constant(np.concatenate([*weights, np.arange(SLACK, dtype=float)])), cycles
