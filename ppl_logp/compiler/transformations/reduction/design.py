"""Lays a linear form out as a matrix, with as few columns as its groups allow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor import cost
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import broadcast_to, constant, subscript
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows, Keys
from ppl_logp.compiler.transformations.reduction.linear import LinearForm
from ppl_logp.compiler.transformations.reduction.partition import Partition, partition_by
from ppl_logp.compiler.transformations.reduction.rows import array_of, restrict

__all__ = ["Design", "Grouping", "groupings"]

_MAX_LOCAL = 12  # A group's triangle is written out, so the code grows with its square.
_MAX_CANDIDATES = 8  # Each takes a partition of the rows for every coefficient.
_GRADIENTS = 2000
"""The cost of preparing is spread over this many gradients, far fewer than a fit takes."""


class Grouping(NamedTuple):
    """`local` coefficients are the same throughout a group. A `shared` one gets a column for each value.

    Groups lie within pools, which are the rows that have one scale.
    """

    keys: Keys
    pool_keys: Keys
    local: list[Node]
    shared: list[Node]
    cost: float


def groupings(form: LinearForm, pool_keys: Keys, distinct: DistinctRows) -> Iterator[Grouping]:
    """No groups but the pools; groups for each coefficient and all that it determines; and groups for all."""
    varying = [node for node in form.columns if node.shape]
    keys = list(dict.fromkeys(distinct.keys(node) for node in varying))
    if any(distinct.partition(own) is None for own in keys):
        return
    largest = sorted(keys, key=distinct.count, reverse=True)[:_MAX_CANDIDATES]
    dense = sum(vector.size for vector in form.blocks.values()) + len(form.columns) - len(varying)
    for chosen in dict.fromkeys([0, *largest, distinct.keys(*varying)]):
        chosen |= pool_keys
        if distinct.partition(chosen) is None:
            continue
        groups = distinct.count(chosen)
        nested = {own for own in keys if distinct.determines(chosen, own)}
        local = [node for node in varying if distinct.keys(node) in nested]
        shared = [node for node in varying if distinct.keys(node) not in nested]
        height = len({form.columns[node] for node in local})
        width = dense + sum(distinct.count(distinct.keys(node)) for node in shared)
        if height <= _MAX_LOCAL:
            gathers = sum(distinct.count(distinct.keys(node)) < groups for node in local)
            each = cost.PRODUCT * height * (height / 2 + width + 2) + cost.INDEXED * gathers
            tails = cost.PRODUCT * distinct.count(pool_keys) * width**2
            preparation = distinct.rows * (width + height) * (width / 4 + 4 * height + 10) / _GRADIENTS
            yield Grouping(
                chosen, pool_keys, local, shared, 2 * cost.ROW_LOOP + groups * each + tails + preparation
            )


class _Cells(NamedTuple):
    """A partition of the rows that count, with one original row for each cell."""

    labels: np.ndarray
    members: np.ndarray


class Design:
    """The columns in their order: local ones, shared ones, and last the offset."""

    def __init__(
        self,
        form: LinearForm,
        grouping: Grouping,
        multiplier: Node,
        active: np.ndarray | None,
        distinct: DistinctRows,
    ):
        """`multiplier` scales each row. `active` lists the rows that count, unless all do."""
        self.distinct, self.blocks = distinct, form.blocks
        self.multiplier, self.active = array_of(multiplier), active
        groups, pools = self._cells(grouping.keys), self._cells(grouping.pool_keys)
        self.group_rows, self.pool_rows = groups.members, pools.members
        partition = Partition(groups.labels, groups.members.size)
        self.order = partition.order() if partition.count > 1 else np.arange(groups.labels.size)
        self.groups, self.pools = groups.labels[self.order], pools.labels[partition.members]
        self.is_in_order = partition.count == 1 and self.active is None

        one = constant(1.0)
        self.offset = form.columns.get(one, constant(0.0))
        self.local: dict[Node, Node] = {}
        """The coefficient of each column, for each group. Coefficients of one column are added up."""
        for node, values in zip(grouping.local, restrict(grouping.local, groups.members), strict=True):
            self.local[form.columns[node]] = self.local.get(form.columns[node], constant(0.0)) + values
        self.scalars: dict[Node, Node] = {}
        for node, column in form.columns.items():
            if not node.shape and node is not one:
                owner = self.local if column in self.local else self.scalars
                owner[column] = owner.get(column, constant(0.0)) + node
        self.indicators = [(form.columns[node], self._cells(distinct.keys(node))) for node in grouping.shared]
        self.vectors = [subscript(node, None) for node in self.scalars.values()]
        self.vectors += form.blocks.values()
        for node, (_, cells) in zip(grouping.shared, self.indicators, strict=True):
            self.vectors.append(broadcast_to(restrict([node], cells.members)[0], cells.members.shape))
        self.width = len(self.local) + sum(vector.size for vector in self.vectors) + 1

    def _cells(self, keys: Keys) -> _Cells:
        partition = self.distinct.partition(keys)
        assert partition is not None
        if self.active is None:
            return _Cells(partition.labels, partition.members)
        partition = partition_by(partition.labels[self.active])
        return _Cells(partition.labels, self.active[partition.members])

    def rows(self, span: slice) -> np.ndarray:
        counted = self.order[span]
        chosen = span if self.is_in_order else counted if self.active is None else self.active[counted]

        def values(column: np.ndarray) -> np.ndarray:
            return column[chosen] if column.ndim else column

        result = np.zeros((self.width, counted.size))
        at = 0
        for column in (*self.local, *self.scalars):
            result[at] = values(array_of(column))
            at += 1
        for (column, matrix), vector in self.blocks.items():
            np.multiply(array_of(matrix)[chosen].T, values(array_of(column)), result[at : at + vector.size])
            at += vector.size
        for column, cells in self.indicators:
            result[at + cells.labels[counted], np.arange(counted.size)] = values(array_of(column))
            at += cells.members.size
        result[at] = values(array_of(self.offset))
        result *= values(self.multiplier)
        return result

    def describe(self) -> str:
        shared = self.width - len(self.local)
        pools = f"{self.pool_rows.size:,} triangles" if self.pool_rows.size > 1 else "a triangle"
        groups = f"{self.group_rows.size:,} groups of {len(self.local)} and " if self.local else ""
        return f"{self.groups.size:,} rows to {groups}{pools} of {shared}"
