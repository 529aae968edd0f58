"""The shape of a centring map: which coordinates it moves, in what order, and what each may lean on.

Its rows are the *head* (small groups, then coordinates of no group), the *tail* (large groups) and the
coordinates that it leaves alone, scales among them. Every row may lean on the head's earlier runs.
Groups of one size in the tail, such as intercepts and slopes, are *siblings*: their matching elements lean
on each other too.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers.groups import Group, Linear, check_groups
from ppl_logp.samplers.layout import Array

Indices = NDArray[np.int64]

RUN_COLUMNS = ("start", "stop", "parents", "first_term", "last_term", "centred")

_LARGEST_HEAD = 160
_LARGEST_FREE_BLOCK = 64
_SMALL_GROUP = 32
_LARGEST_FAMILY, _COLOURS = 6, 8
# Operations, in the unit of `Target.cost`, for both passes of the map.
_COST_OF_COUPLING, _COST_OF_ROW, _COST_OF_RUN, _COST_OF_LINK = 0.5, 9.0, 150.0, 25.0
# Any target may spend this much on the head; a dearer one may spend as much as on its gradient.
_LEAST_BUDGET = 2000.0


@dataclass(frozen=True, eq=False)
class Arrangement:
    """`order` gives each row's coordinate; `offset`, `width` and `run_of_row` cover the moved rows."""

    order: Indices
    n_head: int
    offset: Array
    width: Array
    run_of_row: Indices
    #: The rows of each group that the map moves, and of the coordinates that belong to no group.
    rows: dict[str, slice]
    free: slice
    #: The start, the size and the count of each set of siblings.
    families: tuple[tuple[int, int, int], ...]
    #: For each moved row, which probe of the tail moves it; -1 in the head.
    colours: Indices
    #: One row per run, of `RUN_COLUMNS`.
    runs: Indices
    #: One row per term: run, column, weight, floor, saturation.
    terms: Array
    #: One row per link: start, size, column, bounds, first weight.
    links: Indices
    link_weights: Array

    @property
    def n_moved(self) -> int:
        return len(self.offset)

    @property
    def most_siblings(self) -> int:
        return max((count - 1 for *_, count in self.families), default=0)

    @property
    def cost(self) -> float:
        coupling = self.n_head * self.n_moved * _COST_OF_COUPLING + len(self.link_weights)
        return (
            coupling
            + self.n_moved * _COST_OF_ROW
            + len(self.runs) * _COST_OF_RUN
            + len(self.links) * _COST_OF_LINK
        )

    def log_scales(self, x: Array) -> Array:
        """The sum of each run's terms, for each row of `x`."""
        runs, columns, weights, floors, saturations = self.terms.T
        values = x[:, columns.astype(np.int64)]
        if floors.any() or saturations.any():
            values = np.logaddexp(np.log(floors), values) - np.logaddexp(0.0, np.log(saturations) + values)
        result = np.zeros((len(self.runs), len(x)))
        np.add.at(result, runs.astype(np.int64), (values * weights).T)
        return result.T


@lru_cache(maxsize=8)
def arrange(groups: tuple[Group, ...], ndim: int, gradient_cost: float) -> Arrangement | None:
    """The arrangement for these groups, or None if the map would move none of them."""
    check_groups(groups, ndim)
    is_scale = np.zeros(ndim, dtype=bool)
    for group in groups:
        is_scale[group.log_scale.columns] = True
    movable = [g for g in groups if len(g.log_scale.rows) and not is_scale[_coordinates(g)].any()]
    if not movable:
        return None
    movable.sort(key=lambda group: group.size)
    is_free = ~is_scale
    for group in movable:
        is_free[_coordinates(group)] = False
    free, n_small = _choose_head(movable, is_free, gradient_cost)
    head, tail = movable[:n_small], movable[n_small:]
    n_grouped = sum(group.size for group in head)
    n_head, tail_sizes = n_grouped + len(free), [group.size for group in tail]
    # The free coordinates are one more block, whose scale is constant.
    blocks = [*head, _constant_group(len(free)), *tail]
    starts = np.cumsum([0, *(block.size for block in blocks)]).tolist()
    moved = np.concatenate([*map(_coordinates, head), free, *map(_coordinates, tail)])
    runs, terms = _runs(blocks, starts, n_head)
    spans = [slice(*span) for span in itertools.pairwise(starts)]
    free_rows = spans.pop(n_small)
    links, link_weights = _links(movable)
    return Arrangement(
        order=np.append(moved, np.setdiff1d(np.arange(ndim), moved, assume_unique=True)),
        n_head=n_head,
        offset=np.concatenate([block.location.offset for block in blocks]),
        width=np.exp(np.concatenate([block.log_scale.offset for block in blocks])),
        run_of_row=np.repeat(np.arange(len(runs)), runs[:, 1] - runs[:, 0]),
        rows={group.name: span for group, span in zip(movable, spans, strict=True)},
        free=free_rows,
        families=_families(tail_sizes, n_head),
        colours=np.append(np.full(n_head, -1), np.repeat(np.arange(len(tail)) % _COLOURS, tail_sizes)),
        runs=runs,
        terms=terms,
        links=links,
        link_weights=link_weights,
    )


def _constant_group(size: int) -> Group:
    indices, numbers = np.zeros(0, dtype=np.int64), np.zeros(0)
    zero = Linear(np.zeros(size), indices, indices, numbers)
    return Group("", 0, False, zero, indices, zero, numbers, numbers)


def _runs(blocks: list[Group], starts: list[int], n_head: int) -> tuple[Indices, Array]:
    runs: list[tuple[int, ...]] = []
    terms: list[tuple[float, ...]] = []
    for block, start in zip(blocks, starts, strict=False):
        for first, last, shared in _split_by_scale(block) if block.size else ():
            rows = (start + first, start + last, min(start + first, n_head))
            runs.append((*rows, len(terms), len(terms) + len(shared), block.centred))
            terms += [(len(runs) - 1, *term) for term in shared]
    return np.array(runs, dtype=np.int64), np.array(terms, dtype=np.float64)


def _coordinates(group: Group) -> Indices:
    return np.arange(group.start, group.start + group.size)


def _choose_head(
    groups: list[Group], is_free: NDArray[np.bool_], gradient_cost: float
) -> tuple[Indices, int]:
    """The free coordinates in the head, and how many of the groups, which are sorted by size, join them."""
    n_grouped = sum(group.size for group in groups)
    budget = max(gradient_cost, _LEAST_BUDGET, 8 * _COST_OF_ROW * n_grouped)

    def affordable(n_head: int, budget: float = budget) -> bool:
        return n_head <= _LARGEST_HEAD and n_head * (n_grouped + n_head) * _COST_OF_COUPLING <= budget

    free = np.flatnonzero(is_free)
    if len(free) > _LARGEST_FREE_BLOCK or not affordable(len(free)):
        free = np.intersect1d(free, np.concatenate([group.location.columns for group in groups]))
        free = free if affordable(len(free)) else free[:0]
    n_head, n_small = len(free), 0
    for group in groups:
        if np.any(group.location.columns >= group.start):
            # A walk's steps share their data, which only the head can express.
            joins = affordable(n_head + group.size, np.inf)
        elif group.size == groups[-1].size > _SMALL_GROUP:
            # The largest group's elements seldom share data, and then the tail serves nearly as well.
            joins = affordable(n_head + group.size, gradient_cost / 4)
        else:
            joins = affordable(n_head + group.size)
        if not joins:
            break
        n_head, n_small = n_head + group.size, n_small + 1
    return free, n_small


def _families(sizes: list[int], start: int) -> tuple[tuple[int, int, int], ...]:
    families = []
    for size, alike in itertools.groupby(sizes):
        count = len(list(alike))
        if 1 < count <= _LARGEST_FAMILY:
            families.append((start, size, count))
        start += count * size
    return tuple(families)


def _split_by_scale(group: Group) -> list[tuple[int, int, list[tuple[float, ...]]]]:
    """Stretches of the group's elements that have the same terms in their log scale, with those terms."""
    scale = group.log_scale
    by_row = np.lexsort((scale.columns, scale.rows))
    table = np.column_stack([scale.columns, scale.weights, group.floor, group.saturation])[by_row]
    bounds = np.searchsorted(scale.rows[by_row], np.arange(group.size + 1))
    counts = np.diff(bounds)
    rows = scale.rows[by_row]
    differs = np.append(True, counts[1:] != counts[:-1])
    # Where the counts agree, a term's twin in the element before lies that many places earlier.
    twins = np.maximum(np.arange(len(table)) - counts[rows], 0)
    differs[rows[(table != table[twins]).any(axis=1)]] = True
    starts = [*np.flatnonzero(differs).tolist(), group.size]
    return [
        (first, last, list(map(tuple, table[bounds[first] : bounds[first + 1]])))
        for first, last in itertools.pairwise(starts)
    ]


def _links(groups: list[Group]) -> tuple[Indices, Array]:
    """Locations as stretches that read one column, ordered so that each reads a finished value."""
    tables, weights, n_weights = [], [], 0
    for group in sorted(groups, key=lambda group: group.start):
        location = group.location
        by_column = np.lexsort((location.rows, location.columns))
        table = np.column_stack([location.rows, location.columns, group.bounds])[by_column]
        firsts = np.flatnonzero((np.diff(table, axis=0, prepend=-2) != (1, 0, 0)).any(axis=1))
        starts, sizes = group.start + table[firsts, 0], np.diff(firsts, append=len(table))
        tables.append(np.column_stack([starts, sizes, table[firsts, 1:], n_weights + firsts]))
        weights.append(location.weights[by_column])
        n_weights += len(table)
    return np.concatenate(tables).astype(np.int64, order="C"), np.concatenate(weights).astype(np.float64)
