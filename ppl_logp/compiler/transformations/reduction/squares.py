"""Reduces a sum of squares of something linear, the heart of a Gaussian density, by QR.

The linear form is laid out as a matrix, its design, with as few columns as its groups allow.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor import cost
from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.node import Node, Shape
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, is_data, number_of, subscript
from ppl_logp.compiler.transformations.algebra import Signed, factors, is_sum, product, signed_sum
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows, Keys, Partition, partition_by
from ppl_logp.compiler.transformations.reduction.linear import LinearForm, LinearReader, moved_to_origin
from ppl_logp.compiler.transformations.reduction.rows import array_of, is_block, restrict
from ppl_logp.compiler.transformations.reduction.terms import WeightedTerm
from ppl_logp.compiler.transformations.reduction.triangles import Triangles, triangulate

_MAX_LOCAL = 12  # A group's triangle is written out, so the code grows with its square.
_MAX_CANDIDATES = 8  # Each takes a partition of the rows for every coefficient.
_GRADIENTS = 2000
"""The cost of preparing is spread over this many gradients, far fewer than a fit takes."""


class _Grouping(NamedTuple):
    """`local` coefficients are the same throughout a group. A `shared` one gets a column for each value.

    Groups lie within pools, which are the rows that have one scale.
    """

    keys: Keys
    pool_keys: Keys
    local: list[Node]
    shared: list[Node]
    cost: float


def _groupings(form: LinearForm, pool_keys: Keys, distinct: DistinctRows) -> Iterator[_Grouping]:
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
            total = 2 * cost.ROW_LOOP + groups * each + tails + preparation
            yield _Grouping(chosen, pool_keys, local, shared, total)


class _Cells(NamedTuple):
    """A partition of the rows that count, with one original row for each cell."""

    labels: np.ndarray
    members: np.ndarray


class _Design:
    """The columns in their order: local ones, shared ones, and last the offset."""

    def __init__(
        self,
        form: LinearForm,
        grouping: _Grouping,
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
        partition = self.distinct.cells(keys)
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


class _Square(NamedTuple):
    """`product(factors) * (known * residual) ** 2`, where `known` is data."""

    residual: Node
    known: Node
    factors: list[Signed]


def reduce_squares(term: WeightedTerm, distinct: DistinctRows, budget: float) -> tuple[Node, str] | None:
    """The sum of a term and a note, if it is such a square and then costs less than `budget`."""
    square = None if term.is_guard or term.when.shape else _as_square(term.core, distinct)
    if square is None:
        return None
    weights, pool_keys = term.active(term.weight), distinct.keys(*dict(square.factors))
    if not ((weights >= 0).all() or (weights <= 0).all()) or distinct.partition(pool_keys) is None:
        return None
    active = np.flatnonzero(array_of(term.mask)) if term.mask.shape else None
    form = LinearReader(term.mask, distinct).read(square.residual, constant(True), blocks=True)
    form = moved_to_origin(form, active, distinct)
    grouping = min(_groupings(form, pool_keys, distinct), key=lambda each: each.cost, default=None)
    if grouping is None or grouping.cost >= budget:
        return None
    design = _Design(form, grouping, compact(f.sqrt(abs(term.weight)) * square.known), active, distinct)
    triangles = triangulate(design.rows, design.width, len(design.local), design.groups, design.pools)
    if triangles is None:
        return None
    value = _value(square, design, triangles, -term.scale if (weights < 0).any() else term.scale)
    return select(term.when, value, 0.0), design.describe()


def _as_square(core: Node, distinct: DistinctRows) -> _Square | None:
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
        known = compact(product(part for part in factors(root) if is_data(part[0])))
        linear = [node for node, power in inner if power > 0 and (is_sum(node) or is_block(node))]
        if linear:
            residual = max(linear, key=lambda node: distinct.keys(node).bit_count())
            inner.remove((residual, 1))
            return _Square(residual, known, inner + inner + others)
        if known.shape:
            return _Square(constant(1.0), known, inner + inner + others)
    return None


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
    # Checking each group's coefficients for NaN would crowd the registers of the hottest loop.
    return with_overflow(scale, total, design.vectors)


def _affine(columns: np.ndarray, coefficients: Node | None) -> Node:
    offset = constant(columns[-1])
    return offset if coefficients is None else matmul(constant(columns[:-1].T), coefficients) + offset


def _sum_of_squares(square: _Square, residuals: Sequence[Node], rows: np.ndarray) -> Node:
    """The last axis of each residual runs over cells, of which `rows` are members."""
    powers = [power for _, power in square.factors]
    scales = list(zip(restrict([node for node, _ in square.factors], rows), powers, strict=True))
    squares = signed_sum((f.square(residual), 1) for residual in residuals)
    squares = broadcast_to(squares, residuals[0].shape)
    inside = sum_of(product([(squares, 1), *(part for part in scales if part[0].shape)]))
    return product([(inside, 1), *(part for part in scales if not part[0].shape)])


def with_overflow(scale: Node, total: Node, coefficients: Sequence[Node]) -> Node:
    """`scale * total`, where a NaN total counts as infinite unless one of `coefficients` is NaN.

    An infinite coefficient makes each row's square infinite, but meets zeros and both signs in R.
    """
    squares: dict[Shape, Node] = {}
    for node in coefficients:
        squares[node.shape] = squares.get(node.shape, constant(0.0)) + f.square(node)
    probe = signed_sum((sum_of(node), 1) for node in squares.values())
    overflowed = f.isnan(total) & ~f.isnan(probe)
    sign = number_of(scale)
    if sign is not None and sign < 0:
        return select(overflowed, -np.inf, scale * total)
    return -scale * select(overflowed, -np.inf, -total)
