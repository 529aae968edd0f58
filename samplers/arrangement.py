"""The shape of a centring map: which coordinates it moves, in what order, and what each may lean on.

Its rows are the *head* (small groups, then coordinates of no group), the *tail* (large groups) and the
coordinates that it leaves alone, scales among them. Every row may lean on the head's earlier runs.
Groups of one size in the tail, such as intercepts and slopes, are *siblings*: their matching elements lean
on each other too. Correlated groups and series are always in the tail.
"""

import itertools
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers.blocks import Block, blocks_of
from ppl_logp.samplers.groups import MOST_STRANDS, Correlation, Group, Noise, check_groups
from ppl_logp.samplers.layout import INDEPENDENT, LANES, SERIES, Array, Indices

RUN_COLUMNS = ["start", "stop", "parents", "first_term", "last_term", "centred"]
RUN_COLUMNS += ["kind", "formula", "strand", "n_strands"]

_LARGEST_HEAD = 160  # Its fit is cubic in this.
_LARGEST_FREE_BLOCK = 64  # More ungrouped coordinates would leave no room in the head for groups.
_SMALL_GROUP = 32  # Up to this size even the largest group is cheap to keep in the head.
_COLOURS = 8  # Blocks are probed in so many sets, which bounds the gradients that a fit takes.
# Operations, in the unit of `Target.cost`, for both passes of the map.
_COST_OF_COUPLING, _COST_OF_ROW, _COST_OF_RUN, _COST_OF_LINK = 0.5, 9.0, 150.0, 25.0
_COST_OF_LEVEL = 50.0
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
    rows: dict[str, Indices]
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
    #: The groups whose formulas the runs number.
    with_formulas: tuple[Group, ...]
    #: The rows and the group of each series.
    series: tuple[tuple[slice, Group], ...]
    #: The noise of each run that has one.
    noises: dict[int, Noise]

    @property
    def correlations(self) -> list[Correlation]:
        return [x.dependence for x in self.with_formulas if isinstance(x.dependence, Correlation)]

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
            + sum(group.size for _, group in self.series) * _COST_OF_LEVEL
            + sum(2 * group.formula.weighted.cost for group in self.with_formulas if group.formula)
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
    is_control = np.zeros(ndim, dtype=bool)
    for group in groups:
        is_control[group.controls] = True
    movable = [
        group
        for group in groups
        if (len(group.log_scale.rows) or group.dependence)
        and group.size
        and not is_control[group.start : group.start + group.size].any()
    ]
    if not movable:
        return None
    grouped = [block for group in movable for block in blocks_of(group)]
    grouped.sort(key=lambda block: (block.kind == SERIES, block.size))
    is_free = ~is_control
    for block in grouped:
        is_free[block.coordinates] = False
    free, head = _choose_head(grouped, is_free, gradient_cost)
    tail = [block for block in grouped if block not in head]
    n_head = sum(block.size for block in head) + len(free)
    # The free coordinates are one more block, whose scale is constant.
    blocks = [*head, Block.ungrouped(free), *tail]
    starts = np.cumsum([0, *(block.size for block in blocks)]).tolist()
    moved = np.concatenate([block.coordinates for block in blocks])
    with_formulas = list(dict.fromkeys(block.group for block in tail if block.group.formula))
    runs, terms = _runs(blocks, starts, n_head, with_formulas)
    order = np.append(moved, np.setdiff1d(np.arange(ndim), moved, assume_unique=True))
    row_of, rows = np.argsort(order), dict[str, list[Indices]]()
    for group in movable:
        rows.setdefault(group.name, []).append(row_of[group.start : group.start + group.size])
    colours = np.repeat(np.arange(len(tail)) % _COLOURS, [block.size for block in tail])
    noises = [block.group.noise for block in blocks for _ in block.runs]
    links, link_weights = _links(movable)
    return Arrangement(
        order=order,
        n_head=n_head,
        offset=np.concatenate([block.group.location.offset[block.elements] for block in blocks]),
        width=np.exp(np.concatenate([block.group.log_scale.offset[block.elements] for block in blocks])),
        run_of_row=np.repeat(np.arange(len(runs)), runs[:, 1] - runs[:, 0]),
        rows={name: np.concatenate(parts) for name, parts in rows.items()},
        free=slice(n_head - len(free), n_head),
        families=_families([block for block in tail if block.kind != SERIES], n_head),
        colours=np.append(np.full(n_head, -1), colours),
        runs=runs,
        terms=terms,
        links=links,
        link_weights=link_weights,
        with_formulas=tuple(with_formulas),
        noises={index: noise for index, noise in enumerate(noises) if noise},
        series=tuple(
            (slice(start, start + block.size), block.group)
            for block, start in zip(blocks, starts, strict=False)
            if block.kind == SERIES
        ),
    )


def _runs(
    blocks: list[Block], starts: list[int], n_head: int, with_formulas: list[Group]
) -> tuple[Indices, Array]:
    runs: list[tuple[int, ...]] = []
    terms: list[tuple[float, ...]] = []
    formulas = {group: index for index, group in enumerate(with_formulas)}
    for block, start in zip(blocks, starts, strict=False):
        group = block.group
        traits = (group.centred, block.kind, formulas.get(group, -1), block.strand, block.n_strands)
        for size, shared in block.runs:
            runs.append(
                (start, start + size, min(start, n_head), len(terms), len(terms) + len(shared), *traits)
            )
            terms += [(len(runs) - 1, *term) for term in shared]
            start += size
    return np.array(runs, dtype=np.int64), np.array(terms, dtype=np.float64).reshape(-1, 5)


def _choose_head(
    blocks: list[Block], is_free: NDArray[np.bool_], gradient_cost: float
) -> tuple[Indices, list[Block]]:
    """The free coordinates in the head, and which of the blocks, which are sorted by size, join them."""
    n_grouped, largest = sum(block.size for block in blocks), max(block.size for block in blocks)
    budget = max(gradient_cost, _LEAST_BUDGET, 8 * _COST_OF_ROW * n_grouped)

    def affordable(n_head: int, budget: float = budget) -> bool:
        return n_head <= _LARGEST_HEAD and n_head * (n_grouped + n_head) * _COST_OF_COUPLING <= budget

    free = np.flatnonzero(is_free)
    if len(free) > _LARGEST_FREE_BLOCK or not affordable(len(free)):
        free = np.intersect1d(free, np.concatenate([block.group.location.columns for block in blocks]))
        free = free if affordable(len(free)) else free[:0]
    n_head, head = len(free), []
    for block in (block for block in blocks if block.kind == INDEPENDENT):
        if np.any(block.group.location.columns >= block.group.start):
            # A walk's steps share their data, which only the head can express.
            joins = affordable(n_head + block.size, np.inf)
        elif block.size == largest > _SMALL_GROUP:
            # The largest group's elements seldom share data, and then the tail serves nearly as well.
            joins = affordable(n_head + block.size, gradient_cost / 4)
        else:
            joins = affordable(n_head + block.size)
        if not joins:
            break
        head.append(block)
        n_head += block.size
    return free, head


def _families(blocks: list[Block], start: int) -> tuple[tuple[int, int, int], ...]:
    families = []
    for size, same_size in itertools.groupby(blocks, lambda block: block.size):
        groups = [block.group for block in same_size]
        # Where there are too many for one family, each group's own strands still make one.
        for count in [len(groups)] if len(groups) <= MOST_STRANDS else Counter(groups).values():
            if count > 1:
                families.append((start, size, count))
            start += count * size
    return tuple(families)


def _links(groups: list[Group]) -> tuple[Indices, Array]:
    """Locations as stretches that read one column, ordered so that each reads a finished value."""
    tables, weights, n_weights = [], [], 0
    for group in sorted(groups, key=lambda group: group.start):
        location = group.location
        by_column = np.lexsort((location.rows, location.columns))
        table = np.column_stack([location.rows, location.columns, group.bounds])[by_column]
        steps = np.diff(table, axis=0, prepend=-2)
        # Weights of zero bridge short gaps, such as those between the elements of a matrix's column.
        is_first = (steps[:, 0] < 1) | (steps[:, 0] > LANES) | steps[:, 1:].any(axis=1)
        places = np.cumsum(np.where(is_first, 1, steps[:, 0])) - 1
        weights.append(np.bincount(places, location.weights[by_column]))
        firsts = places[is_first]
        starts, sizes = group.start + table[is_first, 0], np.diff(firsts, append=len(weights[-1]))
        tables.append(np.column_stack([starts, sizes, table[is_first, 1:], n_weights + firsts]))
        n_weights += len(weights[-1])
    return np.concatenate(tables).astype(np.int64, order="C"), np.concatenate(weights).astype(np.float64)
