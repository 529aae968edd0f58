"""Reduces a sum of squares of something linear, the heart of a Gaussian density, by QR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.node import Node, Shape
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.shaping import concatenate, reshape
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, is_data, number_of
from ppl_logp.compiler.transformations.algebra import Signed, factors, is_sum, product, signed_sum
from ppl_logp.compiler.transformations.reduction.design import Design, groupings
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows
from ppl_logp.compiler.transformations.reduction.linear import linear_form
from ppl_logp.compiler.transformations.reduction.origins import moved_to_origin
from ppl_logp.compiler.transformations.reduction.rows import array_of, is_block, restrict
from ppl_logp.compiler.transformations.reduction.terms import WeightedTerm
from ppl_logp.compiler.transformations.reduction.triangles import Triangles, triangulate

__all__ = ["Reduced", "reduce_squares", "with_overflow"]


class Reduced(NamedTuple):
    value: Node
    note: str


class _Square(NamedTuple):
    """`product(factors) * (known * residual) ** 2`, where `known` is data."""

    residual: Node
    known: Node
    factors: list[Signed]


def reduce_squares(term: WeightedTerm, distinct: DistinctRows, budget: float) -> Reduced | None:
    """The sum of a term over its rows, if it is such a square and then costs less than `budget`."""
    square = None if term.is_guard or term.when.shape else _as_square(term.core, distinct)
    if square is None:
        return None
    weights, pool_keys = term.active(term.weight), distinct.keys(*dict(square.factors))
    if not ((weights >= 0).all() or (weights <= 0).all()) or distinct.partition(pool_keys) is None:
        return None
    active = np.flatnonzero(array_of(term.mask)) if term.mask.shape else None
    form = moved_to_origin(linear_form(square.residual, term.mask, distinct), active, distinct)
    grouping = min(groupings(form, pool_keys, distinct), key=lambda each: each.cost, default=None)
    if grouping is None or grouping.cost >= budget:
        return None
    design = Design(form, grouping, compact(f.sqrt(abs(term.weight)) * square.known), active, distinct)
    triangles = triangulate(design.rows, design.width, len(design.local), design.groups, design.pools)
    if triangles is None:
        return None
    value = _value(square, design, triangles, -term.scale if (weights < 0).any() else term.scale)
    return Reduced(select(term.when, value, 0.0), design.describe())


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


def _value(square: _Square, design: Design, triangles: Triangles, scale: Node) -> Node:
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
