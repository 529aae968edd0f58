"""Shares terms out among loops, and gives each loop one weighted row for each distinct one."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ppl_logp.compiler.tensor import cost
from ppl_logp.compiler.tensor.elementwise import name_of, select
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import compact, constant, is_data
from ppl_logp.compiler.transformations.log_sums import LOGARITHMS
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows, Keys, Partition
from ppl_logp.compiler.transformations.reduction.rows import array_of, restrict, row_cost
from ppl_logp.compiler.transformations.reduction.terms import WeightedTerm

_LOGARITHM = cost.function_cost("log") - cost.LOG_SUM
"""What a weight adds to a logarithm, since rows without weights share the logarithm of their product."""


class RowLoop(NamedTuple):
    terms: tuple[WeightedTerm, ...]
    keys: Keys
    mask: Node
    """The rows in which any of the terms counts."""
    cells: Partition | None
    """None if rows are not merged."""
    length: int
    cost: float


def loop_for(terms: Sequence[WeightedTerm], distinct: DistinctRows, merging: bool) -> RowLoop:
    roots = [root for term in terms for root in term.roots]
    keys, mask = distinct.keys(*roots), constant(False)
    for term in terms:
        mask = compact(mask | term.mask)
    each = row_cost(roots) + cost.PRODUCT * sum(term.mask is not mask for term in terms)
    length = int(np.count_nonzero(array_of(mask))) if mask.shape else distinct.rows
    cells = distinct.partition(keys) if merging else None
    if cells:
        fewer = int(np.count_nonzero(cells.counts(array_of(mask)))) if mask.shape else cells.count
        unweighted = [name_of(term.core) for term in terms if not term.weight.shape]
        logarithms = sum(name in LOGARITHMS for name in unweighted)
        heavier = each + cost.PRODUCT * len(unweighted) + _LOGARITHM * logarithms
        if fewer * heavier < length * each:
            return RowLoop(tuple(terms), keys, mask, cells, fewer, cost.ROW_LOOP + fewer * heavier)
    return RowLoop(tuple(terms), keys, mask, None, length, cost.ROW_LOOP + length * each)


class _Costed(Protocol):
    @property
    def cost(self) -> float: ...


_Item = TypeVar("_Item", bound=_Costed)


def join_greedily(items: Iterable[_Item], join: Callable[[_Item, _Item], _Item | None]) -> list[_Item]:
    """Each item in turn joins the earlier one to which it adds least cost, unless it costs less alone."""
    found: list[_Item] = []
    for item in items:
        options = [(both.cost - x.cost, k, both) for k, x in enumerate(found) if (both := join(x, item))]
        if options and (best := min(options, key=lambda option: option[0]))[0] <= item.cost:
            found[best[1]] = best[2]
        else:
            found.append(item)
    return found


def share_out(terms: Sequence[WeightedTerm], distinct: DistinctRows, merging: bool) -> list[RowLoop]:
    """Loops for all the terms, which are placed from the dearest down."""

    def join(first: RowLoop, second: RowLoop) -> RowLoop | None:
        are_nested = first.keys | second.keys in (first.keys, second.keys)
        if are_nested or not (first.cells or second.cells):
            return loop_for(first.terms + second.terms, distinct, merging)
        return None

    alone = [loop_for([term], distinct, merging) for term in terms]
    return join_greedily(sorted(alone, key=lambda loop: -loop.cost), join)


def summand_of(loop: RowLoop) -> tuple[Node, Node, Node]:
    """A scale for the sum, what each row adds to it, and whether the row passes its guards."""
    cells = loop.cells
    kept: np.ndarray | None = None
    if loop.mask.shape:
        kept = np.flatnonzero(cells.counts(array_of(loop.mask)) if cells else array_of(loop.mask))

    def column(values: np.ndarray) -> Node:
        return compact(constant(values if kept is None or not values.ndim else values[kept]))

    roots = [root for term in loop.terms for root in term.roots]
    rows = kept if cells is None else cells.members if kept is None else cells.members[kept]
    roots = roots if rows is None else restrict(roots, rows)
    by_scale: dict[Node, Node] = {}
    guard, zero = constant(True), constant(0.0)
    for term, core, when in zip(loop.terms, roots[::2], roots[1::2], strict=True):
        mask = array_of(term.mask)
        counts = column(cells.counts(mask) > 0 if cells and mask.ndim else mask) & when
        if term.is_guard:
            guard = guard & (core | ~counts)
            continue
        weight = column(_cell_weights(term, cells) if cells else array_of(term.weight))
        if counts is constant(True) and not (is_data(term.scale) and weight.shape):
            scale, value = term.scale, weight * core
        else:  # A known scale joins the weights, and an infinite one must not meet a row that does not count.
            scaled = (term.scale * weight) * core if is_data(term.scale) else term.scale * (weight * core)
            scale, value = constant(1.0), select(counts, scaled, 0.0)
        by_scale[scale] = by_scale.get(scale, zero) + value
    if len(by_scale) == 1:
        [(scale, summand)] = by_scale.items()
    else:
        scale, summand = constant(1.0), sum((own * value for own, value in by_scale.items()), zero)
    return scale, compact(summand), compact(guard)


def _cell_weights(term: WeightedTerm, cells: Partition) -> np.ndarray:
    weight, mask = array_of(term.weight), array_of(term.mask)
    if weight.ndim:
        return cells.sums(np.where(mask, weight, 0.0) if mask.ndim else weight)
    return weight * (cells.counts(mask) if mask.ndim else cells.sizes)
