"""Reduces a sum of squares of something linear, the heart of a Gaussian density, by QR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.reduction import cost
from ppl_logp.compiler.reduction.algebra import Signed, factors, is_sum, product
from ppl_logp.compiler.reduction.census import Census, Keys
from ppl_logp.compiler.reduction.linear import LinearForm, linear_form
from ppl_logp.compiler.reduction.partition import Partition, partition_by
from ppl_logp.compiler.reduction.rows import array_of, is_block, restrict
from ppl_logp.compiler.reduction.terms import Term
from ppl_logp.compiler.reduction.triangles import Triangles, triangulate
from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, is_data, number_of, subscript

__all__ = ["Reduced", "reduce_squares"]

_MAX_LOCAL = 12
_MAX_CANDIDATES = 8
_GRADIENTS = 2000
"""The cost of preparing is spread over this many gradients, far fewer than a fit takes."""


class Reduced(NamedTuple):
    value: Node
    note: str


@dataclass(frozen=True)
class _Square:
    """`product(outer) * (product(inner) * residual) ** 2`."""

    residual: Node
    inner: list[Signed]
    outer: list[Signed]

    @property
    def scales(self) -> list[Node]:
        return [node for node, _ in self.inner + self.outer]


@dataclass(frozen=True)
class _Layout:
    """`local` coefficients are the same throughout a group. Each of the others gets a column for each value."""

    keys: Keys
    local: list[Node]
    shared: list[Node]
    cost: float


def reduce_squares(term: Term, census: Census, budget: float) -> Reduced | None:
    """The sum of a term over its rows, if it is such a square and then costs less than `budget`."""
    square = None if term.is_guard or term.when.shape else _as_square(term.core, census)
    weights = term.active(term.weight)
    if square is None or not ((weights >= 0).all() or (weights <= 0).all()):
        return None
    form, pool_keys = linear_form(square.residual, census), census.keys(*square.scales)
    if census.partition(pool_keys) is None:
        return None
    layout = min(_layouts(form, pool_keys, census), key=lambda layout: layout.cost, default=None)
    if layout is None or layout.cost >= budget:
        return None
    design = _Design(term, form, layout, pool_keys, census)
    triangles = triangulate(design.rows, design.width, len(design.local), design.groups, design.pools)
    if triangles is None:
        return None
    value = _value(square, design, triangles, -term.scale if (weights < 0).any() else term.scale)
    return Reduced(select(term.when, value, 0.0), design.describe())


def _as_square(core: Node, census: Census) -> _Square | None:
    outer = factors(core)
    for position, (node, power) in enumerate(outer):
        others = outer[:position] + outer[position + 1 :]
        if power < 0 or not node.shape:
            continue
        if name_of(node) == "square":
            root = node.args[0]
        elif (node, 1) in others:
            root = node
            others.remove((node, 1))
        else:
            continue
        inner = [part for part in factors(root) if not is_data(part[0])]
        residual = [part for part in factors(root) if is_data(part[0])]
        linear = [part for part in inner if part[1] > 0 and (is_sum(part[0]) or is_block(part[0]))]
        if linear:
            residual.append(max(linear, key=lambda part: census.keys(part[0]).bit_count()))
            inner.remove(residual[-1])
        if linear or any(part[0].shape for part in residual):
            return _Square(compact(product(residual)), inner, others)
    return None


def _layouts(form: LinearForm, pool_keys: Keys, census: Census) -> Iterator[_Layout]:
    """No groups but the pools; groups for each coefficient and all that it determines; and groups for all."""
    varying = [node for node in form.columns if node.shape]
    keys = list(dict.fromkeys(census.keys(node) for node in varying))
    if any(census.partition(own) is None for own in keys):
        return
    largest = sorted(keys, key=census.count, reverse=True)[:_MAX_CANDIDATES]
    dense = sum(vector.size for _, _, vector in form.blocks) + len(form.columns) - len(varying)
    for chosen in dict.fromkeys([0, *largest, census.keys(*varying)]):
        chosen |= pool_keys
        if census.partition(chosen) is None:
            continue
        groups = census.count(chosen)
        nested = {own for own in keys if census.count(chosen | own) == groups}
        local = [node for node in varying if census.keys(node) in nested]
        shared = [node for node in varying if census.keys(node) not in nested]
        height = len({form.columns[node] for node in local})
        width = dense + sum(census.count(census.keys(node)) for node in shared)
        if height <= _MAX_LOCAL:
            gathers = sum(census.count(census.keys(node)) < groups for node in local)
            each = cost.PRODUCT * height * (height / 2 + width + 2) + cost.GATHER * gathers
            tails = cost.PRODUCT * census.count(pool_keys) * width**2
            preparation = census.rows * (width + height) * (width / 4 + 4 * height + 10) / _GRADIENTS
            yield _Layout(chosen, local, shared, 2 * cost.LOOP + groups * each + tails + preparation)


class _Cells(NamedTuple):
    """A partition of the rows that count, with one original row for each cell."""

    labels: np.ndarray
    members: np.ndarray


class _Design:
    """The columns in their order: local ones, shared ones, and last the offset."""

    def __init__(self, term: Term, form: LinearForm, layout: _Layout, pool_keys: Keys, census: Census):
        self.census, self.blocks = census, form.blocks
        self.active = np.flatnonzero(array_of(term.mask)) if term.mask.shape else None
        groups, pools = self._cells(layout.keys), self._cells(pool_keys)
        self.group_rows, self.pool_rows = groups.members, pools.members
        partition = Partition(groups.labels, groups.members.size)
        self.order = partition.order() if partition.count > 1 else np.arange(groups.labels.size)
        self.groups, self.pools = groups.labels[self.order], pools.labels[partition.members]
        self.is_in_order = partition.count == 1 and self.active is None
        self.root_weight = np.sqrt(np.abs(array_of(term.weight)))

        one = constant(1.0)
        self.offset = form.columns.get(one, constant(0.0))
        self.local: dict[Node, Node] = {}
        """The coefficient of each column, for each group. Coefficients of one column are added up."""
        for node, values in zip(layout.local, restrict(layout.local, groups.members), strict=True):
            self.local[form.columns[node]] = self.local.get(form.columns[node], constant(0.0)) + values
        self.scalars: dict[Node, Node] = {}
        for node, column in form.columns.items():
            if not node.shape and node is not one:
                owner = self.local if column in self.local else self.scalars
                owner[column] = owner.get(column, constant(0.0)) + node
        self.indicators = [(form.columns[node], self._cells(census.keys(node))) for node in layout.shared]
        self.vectors = [subscript(node, None) for node in self.scalars.values()]
        self.vectors += [vector for _, _, vector in form.blocks]
        for node, (_, cells) in zip(layout.shared, self.indicators, strict=True):
            self.vectors.append(broadcast_to(restrict([node], cells.members)[0], cells.members.shape))
        self.width = len(self.local) + sum(vector.size for vector in self.vectors) + 1

    def _cells(self, keys: Keys) -> _Cells:
        partition = self.census.partition(keys)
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
        for column, matrix, vector in self.blocks:
            np.multiply(array_of(matrix)[chosen].T, values(array_of(column)), result[at : at + vector.size])
            at += vector.size
        for column, cells in self.indicators:
            result[at + cells.labels[counted], np.arange(counted.size)] = values(array_of(column))
            at += cells.members.size
        result[at] = values(array_of(self.offset))
        result *= values(self.root_weight)
        return result

    def describe(self) -> str:
        shared = self.width - len(self.local)
        pools = f"{self.pool_rows.size:,} triangles" if self.pool_rows.size > 1 else "a triangle"
        groups = f"{self.group_rows.size:,} groups of {len(self.local)} and " if self.local else ""
        return f"{self.groups.size:,} rows to {groups}{pools} of {shared}"


def _value(square: _Square, design: _Design, triangles: Triangles, scale: Node) -> Node:
    local = list(design.local.values())
    shared = concatenate(design.vectors) if design.vectors else None
    total = constant(0.0)
    if local:
        residuals = []
        for k, row in enumerate(triangles.heads):
            residual = _affine(row[len(local) :], shared)
            for column in range(k, len(local)):
                residual = residual + constant(row[column]) * local[column]
            residuals.append(residual)
        total = _sum_of_squares(square, residuals, design.group_rows)
    height, width, pools = triangles.tails.shape
    tails = _affine(triangles.tails.transpose(1, 0, 2).reshape(width, -1), shared)
    total = total + _sum_of_squares(square, [reshape(tails, (height, pools))], design.pool_rows)
    if shared is None and not local:
        return scale * total
    return _with_overflow(scale, total, [*local, *design.vectors])


def _affine(columns: np.ndarray, coefficients: Node | None) -> Node:
    offset = constant(columns[-1])
    return offset if coefficients is None else matmul(constant(columns[:-1].T), coefficients) + offset


def _sum_of_squares(square: _Square, residuals: Sequence[Node], rows: np.ndarray) -> Node:
    """The last axis of each residual runs over cells, of which `rows` are members."""
    scales = iter(restrict(square.scales, rows))
    inner, outer = (
        product([(next(scales), power) for _, power in part]) for part in (square.inner, square.outer)
    )
    squares = sum((f.square(residual * inner) for residual in residuals), constant(0.0))
    return sum_of(squares * outer) if outer.shape else sum_of(squares) * outer


def _with_overflow(scale: Node, total: Node, coefficients: Sequence[Node]) -> Node:
    """`scale * total`, where infinite coefficients make the total infinite, though R would give NaN."""
    probe = sum((sum_of(f.square(f.stop_gradient(node))) for node in coefficients), constant(0.0))
    overflowed = f.isnan(total) & ~f.isnan(probe)
    sign = number_of(scale)
    if sign is not None and sign < 0:
        return select(overflowed, -np.inf, scale * total)
    return -scale * select(overflowed, -np.inf, -total)
