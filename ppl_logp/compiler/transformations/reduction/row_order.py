"""Arranges the rows of a loop so that its gathers and scatter-adds cost least.

Rows sorted by group make segment sums. Better still is a grid in which each column holds rows of one group:
vectors then run across the columns, and a group's values are read once for a whole column.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor import cost
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.transformations.reduction.distinct import OPAQUE, DistinctRows, Keys, Partition
from ppl_logp.compiler.transformations.reduction.rows import is_block, is_gather, row_cost, walk

_HEIGHTS = (4, 16, 64)
"""Few choices, so that similar data gives the same program."""
_MAX_GRID_BLOCK = 32
"""In a grid, a product with a data matrix is written out column by column."""
_MAX_INDICES = 6
"""Each pair of indices is tried, at the price of a partition of the rows."""
_IN_GRID, _GRID_ROW = 0.4, 20.0
"""Cycles for each table in each place of a grid, and for starting each of its rows."""
_MIN_SAVING = 1500.0
"""A smaller gain would not repay compiling a longer program, which other data sets could not share."""
_LOW, _MAX_WRITTEN_OUT = range(5, 13), 250.0
"""So low a grid, if it is wide, has its rows written out. More arithmetic would not fit one loop."""
_ALL = np.array(True)


class LoopRows(NamedTuple):
    """One loop."""

    rows: np.ndarray
    """The row for each place: a vector, or a matrix for a grid."""
    is_used: np.ndarray
    """Whether each place counts, or one flag for all."""


class RowOrder(NamedTuple):
    parts: list[LoopRows]
    note: str


class _Option(NamedTuple):
    cost: float
    build: Callable[[], RowOrder]


def best_order(roots: Sequence[Node], rows: int) -> RowOrder | None:
    """None if the present order is about as good as any."""
    search = _OrderSearch(roots, rows)
    if not search.tables or search.distinct.keys(*roots) & OPAQUE:
        return None
    best = min(search.options(), key=lambda option: option.cost)
    return best.build() if best.cost < search.present_cost - _MIN_SAVING else None


def padding(roots: Sequence[Node], rows: int) -> LoopRows | None:
    """Whole vectors for a short loop over the values of data, since short lengths are written into code."""
    if not 5 <= rows < 16 or any(map(is_gather, walk(roots))) or DistinctRows(rows).keys(*roots) & OPAQUE:
        return None
    places = np.arange(_padded(rows))
    return LoopRows(np.minimum(places, rows - 1), places < rows)


def _padded(length: int) -> int:
    """The elements that a loop of this length pays for, in vectors of eight."""
    return length + -length % 8


class _OrderSearch:
    def __init__(self, roots: Sequence[Node], rows: int):
        self.distinct, self.rows = DistinctRows(rows), rows
        order = walk(roots)
        gathers = [node for node in order if is_gather(node)]
        self.tables = Counter(map(self.distinct.keys, gathers))
        self.arithmetic = row_cost(roots) - cost.INDEXED * len(gathers)
        indexed = sum(cost.indexed_cost(node.args[1]) for node in gathers)
        self.present_cost = rows * (self.arithmetic + indexed)
        self.allows_grid = all(node.args[1].size <= _MAX_GRID_BLOCK for node in order if is_block(node))

    def options(self) -> Iterator[_Option]:
        indices = [keys for keys, _ in self.tables.most_common(_MAX_INDICES)]
        for position, keys in enumerate(indices):
            yield self._sorted(keys)
            if self.allows_grid:
                yield from self._grids(keys)
                for other in indices[:position]:
                    if self.distinct.count(keys | other) == self.rows:
                        yield self._crossed(keys, other)
                    elif self.distinct.count(keys | other) > max(map(self.distinct.count, (keys, other))):
                        yield from self._grids(keys | other)

    def _within(self, *choices: Keys) -> int:
        """How many gathers read one value throughout each group of one of the choices."""
        determines = self.distinct.determines
        return sum(n for own, n in self.tables.items() if any(determines(keys, own) for keys in choices))

    def _place_cost(self, within: int) -> float:
        return self.arithmetic + _IN_GRID * within + cost.INDEXED * (self.tables.total() - within)

    def _sorted(self, keys: Keys) -> _Option:
        groups = self.distinct.cells(keys)
        saving = self.tables[keys] * (cost.INDEXED - cost.sorted_cost(self.rows, groups.count))
        total = self.rows * (self._place_cost(0) - saving)
        return _Option(total, lambda: RowOrder([LoopRows(groups.order(), _ALL)], f"{groups.count:,} runs"))

    def _grids(self, keys: Keys) -> Iterator[_Option]:
        groups, within = self.distinct.cells(keys), self._within(keys)
        usual = int(np.bincount(groups.sizes).argmax())
        for height in dict.fromkeys([*_HEIGHTS, usual]):
            counts = groups.sizes // height
            columns = int(counts.sum())
            is_too_long = (
                height in _LOW and columns >= 8 * height and height * self.arithmetic > _MAX_WRITTEN_OUT
            )
            if height > 1 and columns > 1 and not is_too_long:
                # One column for each level of an index needs no gather at all.
                gathered = within - self.tables[keys] * bool((counts == 1).all())
                total = height * (_padded(columns) * self._place_cost(within) + _GRID_ROW)
                total += columns * gathered * cost.INDEXED + cost.ROW_LOOP
                total += (self.rows - columns * height) * self._place_cost(0)
                yield _Option(total, functools.partial(_grid, groups, height))

    def _crossed(self, first: Keys, second: Keys) -> _Option:
        down, across = sorted(map(self.distinct.cells, (first, second)), key=lambda groups: groups.count)
        each = self._place_cost(self._within(first, second))
        total = down.count * (_padded(across.count) * each + _GRID_ROW)
        return _Option(total, functools.partial(_cross_table, down, across))


def _grid(groups: Partition, height: int) -> RowOrder:
    """Each group fills as many columns as it can. The rows that are left over get a loop of their own."""
    order, ends = groups.order(), np.cumsum(groups.sizes)
    fits = np.arange(order.size) < np.repeat(ends - groups.sizes % height, groups.sizes)
    grid, rest = order[fits].reshape(-1, height).T, np.sort(order[~fits])
    beside = f", and {rest.size:,} beside it" if rest.size else ""
    note = f"a grid of {height:,} x {grid.shape[1]:,}{beside}"
    return RowOrder([LoopRows(np.ascontiguousarray(rows), _ALL) for rows in (grid, rest) if rows.size], note)


def _cross_table(down: Partition, across: Partition) -> RowOrder:
    """No two rows have the same pair of groups. An empty place repeats a row of its column."""
    grid = np.full((down.count, across.count), -1)
    grid[down.labels, across.labels] = np.arange(down.labels.size)
    part = LoopRows(np.where(grid >= 0, grid, across.members), grid >= 0)
    return RowOrder([part], f"a grid of {down.count:,} x {across.count:,}")
