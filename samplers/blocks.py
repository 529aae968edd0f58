"""Cuts a group into the blocks of rows that a centring map orders."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from ppl_logp.samplers.groups import MOST_STRANDS, Correlation, Group, Linear, Series
from ppl_logp.samplers.layout import CORRELATED, INDEPENDENT, SERIES, Indices

#: The column, weight, floor and saturation of each term of a log scale.
Terms = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, eq=False)
class Block:
    """Some `elements` of a group. `runs` has the length and the terms of each stretch that shares a scale."""

    group: Group
    elements: Indices
    runs: list[tuple[int, Terms]]
    kind: int = INDEPENDENT
    #: Which element of a correlated group's vectors these are, and of how many.
    strand: int = 0
    n_strands: int = 1

    @classmethod
    def ungrouped(cls, coordinates: Indices) -> Block:
        indices, numbers = np.zeros(0, dtype=np.int64), np.zeros(0)
        zero = Linear(np.zeros(coordinates.max(initial=-1) + 1), indices, indices, numbers)
        group = Group("", 0, False, zero, indices, zero, numbers, numbers)
        return cls(group, coordinates, [(len(coordinates), ())] if len(coordinates) else [])

    @property
    def size(self) -> int:
        return len(self.elements)

    @property
    def coordinates(self) -> Indices:
        return self.group.start + self.elements


def blocks_of(group: Group) -> list[Block]:
    """A table with a scale for each of a few columns gives the blocks that separate variables would."""
    elements, dependence = np.arange(group.size), group.dependence
    if isinstance(dependence, Correlation):
        count = dependence.length
        strands = elements.reshape(-1, count).T if dependence.interleaved else elements.reshape(count, -1)
        return [Block(group, x, [(len(x), ())], CORRELATED, k, count) for k, x in enumerate(strands)]
    by_scale = _elements_by_scale(group)
    if isinstance(dependence, Series):
        return [Block(group, elements, [(group.size, next(iter(by_scale)))], SERIES)]
    sizes = {len(part) for part in by_scale.values()}
    if len(by_scale) <= MOST_STRANDS and len(sizes) == 1 and min(sizes) > 1:
        return [Block(group, part, [(len(part), terms)]) for terms, part in by_scale.items()]
    runs = [(len(part), terms) for terms, part in by_scale.items()]
    return [Block(group, np.concatenate(list(by_scale.values())), runs)]


def _elements_by_scale(group: Group) -> dict[Terms, Indices]:
    scale = group.log_scale
    by_row = np.lexsort((scale.columns, scale.rows))
    table = np.column_stack([scale.columns, scale.weights, group.floor, group.saturation])[by_row]
    rows = scale.rows[by_row]
    bounds = np.searchsorted(rows, np.arange(group.size + 1))
    counts = np.diff(bounds)
    differs = np.append(True, counts[1:] != counts[:-1])
    # Where the counts agree, a term's counterpart in the element before lies that many places earlier.
    earlier = np.maximum(np.arange(len(table)) - counts[rows], 0)
    differs[rows[(table != table[earlier]).any(axis=1)]] = True
    stretches: dict[Terms, list[Indices]] = {}
    for first, last in itertools.pairwise([*np.flatnonzero(differs).tolist(), group.size]):
        terms = tuple(map(tuple, table[bounds[first] : bounds[first + 1]].tolist()))
        stretches.setdefault(terms, []).append(np.arange(first, last))
    return {terms: np.concatenate(parts) for terms, parts in stretches.items()}
