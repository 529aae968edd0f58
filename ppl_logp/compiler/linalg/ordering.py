"""The order in which to eliminate a sparse symmetric matrix, and the layout of its factor.

Short columns come first, and are worked on many at a time. The rest are gathered into dense *panels*.
"""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.linalg.circuit import panel_cycles

_SHORT, _SHORT_IN_BLOCKS, _MANY_BLOCKS = 5, 16, 16
"""A column is short up to the first length, and up to the second if so many like blocks lie side by side."""
_SLACKS = (1.6, 1.0, None)
"""The first puts groups before their border, and halves a series again and again, which makes long vectors.
The second fills a map in less, and the third a series with a season."""
_LITTLE_FILL = 12
"""Multiplications for each entry, under which no other order is tried."""


class Panel(NamedTuple):
    """Adjacent columns with the same `rows` under them. Those of a fan have no entries among themselves."""

    first: int
    columns: int
    is_fan: bool
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Pattern:
    """Columns are numbered in their order of elimination: `place` gives each original column's number.

    Short columns of one `level` do not wait for each other. `rows` lists each one's `counts` rows, in order.
    """

    place: np.ndarray
    level: np.ndarray
    counts: np.ndarray
    rows: np.ndarray
    panels: list[Panel]


def find_pattern(size: int, rows: np.ndarray, columns: np.ndarray, most_work: float) -> Pattern | None:
    """For a matrix with these entries and their mirror images. None if it takes more multiplications."""
    apart = rows != columns
    keys = np.unique(np.append(rows[apart] * size + columns[apart], columns[apart] * size + rows[apart]))
    ends, others = np.searchsorted(keys, size * np.arange(size + 1)).tolist(), (keys % size).tolist()
    best = None
    for slack in _SLACKS:
        graph = _Graph([set(others[start:end]) for start, end in itertools.pairwise(ends)], most_work)
        if graph.eliminate_all(slack):
            best, most_work = graph, 0.7 * graph.work
            if graph.work < _LITTLE_FILL * len(keys):
                break
    return _laid_out(list(best.done), best.neighbours) if best else None


class _Graph:
    """Elimination by minimum degree. It leaves each column's rows in `neighbours`."""

    def __init__(self, neighbours: list[set[int]], most_work: float) -> None:
        self.neighbours, self._most_work = neighbours, most_work
        self.done, self.work = dict[int, None](), 0.0

    def eliminate_all(self, slack: float | None) -> bool:
        """A round takes the columns that do not touch, up to `slack` times the least degree.

        With no slack, a round follows one front for as long as it lasts.
        """
        neighbours, done = self.neighbours, self.done
        waiting = [(len(near), k) for k, near in enumerate(neighbours)]
        heapq.heapify(waiting)
        while len(done) < len(neighbours) and self.work <= self._most_work:
            touched, most = set[int](), np.inf
            while waiting and waiting[0][0] <= most and self.work <= self._most_work:
                degree, pivot = heapq.heappop(waiting)
                if pivot not in done and pivot not in touched and degree == len(neighbours[pivot]):
                    most = min(most, (slack or 1) * (degree + 1) - 0.5)
                    touched |= (front := self._eliminate(pivot))
                    while slack is None and front and self.work <= self._most_work:
                        front = self._eliminate(min(front, key=lambda k: (len(neighbours[k]), k)))
            for other in touched:
                heapq.heappush(waiting, (len(neighbours[other]), other))
        return self.work <= self._most_work

    def _eliminate(self, pivot: int) -> set[int]:
        """Those of its neighbours that have no other follow at once. It gives the rest."""
        neighbours, near = self.neighbours, self.neighbours[pivot]
        for other in near:
            neighbours[other] |= near
            neighbours[other].difference_update((pivot, other))
        # Short columns wait for their own round, in which many like them go together.
        twins = sorted(x for x in near if _SHORT_IN_BLOCKS < len(neighbours[x]) == len(near) - 1)
        for position, other in enumerate(twins):
            neighbours[other].difference_update(twins[:position])
        front = near.difference(twins)
        for other in front if twins else ():
            neighbours[other].difference_update(twins)
        self.done |= dict.fromkeys([pivot, *twins])
        self.work += ((len(near) + 1) ** 3 - len(front) ** 3) / 6
        return front


def _laid_out(order: list[int], below: list[set[int]]) -> Pattern:
    size, turn = len(order), np.argsort(order).tolist()
    parents, levels = [min(rows, key=turn.__getitem__, default=-1) for rows in below], [0] * (size + 1)
    for column in order:
        levels[parents[column]] = max(levels[parents[column]], levels[column] + 1)
    counts = [len(rows) for rows in below]
    alike, children = Counter(zip(levels, counts, strict=False)), Counter(parents)
    uses, is_long = Counter(itertools.chain.from_iterable(below)), [False] * (size + 1)
    border = {row for row, count in uses.items() if 8 * count > size}
    for column in order:
        count, parent = counts[column], parents[column]
        is_block = counts[parent] == count - 1 or children[parent] >= _MANY_BLOCKS
        # As for nested groups, whose parents differ but whose border is the same.
        is_block = is_block or (count <= _SHORT_IN_BLOCKS and len(below[column] - border) == 1)
        is_many = is_block and alike[levels[column], count] >= _MANY_BLOCKS
        is_long[column] |= count > (_SHORT_IN_BLOCKS if is_many else _SHORT)
        is_long[parent] |= is_long[column]
    short = sorted((k for k in range(size) if not is_long[k]), key=lambda k: (levels[k], counts[k]))
    groups = _panels([k for k in order if is_long[k]], parents, below)
    place = np.argsort([*short, *itertools.chain.from_iterable(columns for columns, *_ in groups)])
    panels = [
        Panel(int(place[columns[0]]), len(columns), is_fan, np.sort(place[list(rows)]))
        for columns, is_fan, rows in groups
    ]
    own, level = (np.array([each[k] for k in short], np.int64) for each in (counts, levels))
    rows = place[np.fromiter(itertools.chain.from_iterable(below[k] for k in short), np.int64, own.sum())]
    return Pattern(
        place, level, own, np.sort(np.repeat(np.arange(len(short)), own) * size + rows) % size, panels
    )


def _panels(
    order: list[int], parents: list[int], below: list[set[int]]
) -> list[tuple[list[int], bool, set[int]]]:
    """A panel joins its parent's wherever the zeros cost less than handing its update on. Leaves may fan."""
    children: dict[int, list[int]] = {k: [] for k in (*order, -1)}
    for column in order:
        children[parents[column]].append(column)
    members = {k: [k] for k in order}  # By the last column of each.

    def cycles(top: int, more: int = 0) -> float:
        return sum(panel_cycles(len(members[top]) + more, len(below[top]) + 1, False))

    def join(top: int, lower: list[int]) -> None:
        for child in sorted(lower, key=lambda child: -len(below[child])):
            if cycles(top, len(members[child])) < cycles(top) + cycles(child):
                members[top] = members.pop(child) + members[top]

    for column in order:
        join(column, [child for child in children[column] if children[child]])
    fans = []
    for top in [k for k in order if k in members and children[k]]:
        leaves = [child for column in members[top] for child in children[column] if not children[child]]
        rows = set[int]().union(*(below[leaf] for leaf in leaves))
        singly = sum(min(cycles(leaf), cycles(top, k + 1) - cycles(top, k)) for k, leaf in enumerate(leaves))
        if len(leaves) > 1 and sum(panel_cycles(len(leaves), len(rows) + 1, True)) < singly:
            fans.append(([members.pop(leaf)[0] for leaf in sorted(leaves)], True, rows))
        else:
            join(top, leaves)
    return fans + [(columns, False, below[top]) for top, columns in members.items()]
