"""Finds the sums over rows in a log density, and replaces each by the cheapest exact form."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.broadcasts import is_large_broadcast
from ppl_logp.compiler.tensor.cost import graph_cost
from ppl_logp.compiler.tensor.elementwise import select
from ppl_logp.compiler.tensor.node import Node, Shape, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import Reduce, all_of, sum_of, total
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, is_data
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows
from ppl_logp.compiler.transformations.reduction.flatten import flatten
from ppl_logp.compiler.transformations.reduction.gathers import join_gathers
from ppl_logp.compiler.transformations.reduction.merge import RowLoop, loop_for, share_out, summand_of
from ppl_logp.compiler.transformations.reduction.responses import rearranges, reduce_responses
from ppl_logp.compiler.transformations.reduction.row_order import best_order, padding
from ppl_logp.compiler.transformations.reduction.rows import restrict
from ppl_logp.compiler.transformations.reduction.sparsity import gather_sparse_products
from ppl_logp.compiler.transformations.reduction.squares import reduce_squares
from ppl_logp.compiler.transformations.reduction.terms import WeightedTerm, split

PHASE = "data_reduction"
RULES = (
    "sparse_products",
    "split_sums",
    "gaussian_qr",
    "sufficient_statistics",
    "merge_rows",
    "joint_gathers",
    "sort_rows",
)
NAMES = frozenset([PHASE, *RULES])
"""What `exclude` may hold."""

_STATISTICS = "sufficient_statistics"
_MIN_ROWS, _MIN_COST = 17, 100.0
"""A smaller sum, such as a prior's, would gain little, and would no longer share its loop with others."""
_MAX_SHARE = 0.93
"""A sum stays as it was written unless its cost falls below this share, since estimates are rough."""


class Reduction(NamedTuple):
    density: Node
    notes: list[str]
    """Lines for `explain()`."""


def reduce_data(density: Node, exclude: Container[str] = ()) -> Reduction:
    """The same function of the same inputs, with less work for each evaluation."""
    rules = frozenset(() if PHASE in exclude else [name for name in RULES if name not in exclude])
    notes: list[str] = []
    computed: set[Node] = set()
    """What earlier sums need anyway, and later ones therefore get for nothing."""

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        if not isinstance(op := node.op, Reduce) or node.size != 1 or not rearranges(node):
            return node
        rows, before = node, graph_cost(node, computed)
        while rearranges(rows):
            rows = rows.args[0]
        if rows.size >= _MIN_ROWS and before >= _MIN_COST and not is_large_broadcast(rows):
            reducer = _SumReducer(rows, rules, op.compensated)
            value = reducer.run()
            if reducer.notes and graph_cost(value, computed) < _MAX_SHARE * before:
                notes.extend([f"  sum over {rows.size:,} rows:", *(f"    {note}" for note in reducer.notes)])
                node = broadcast_to(value, node.shape)
        computed.update(postorder([node], computed))
        return node

    if rules:
        with np.errstate(all="ignore"):
            [density] = rebuild([density], visit=visit)
    return Reduction(density, ["Data reduction:", *notes] if notes else ["Data reduction: none"])


class _SumReducer:
    def __init__(self, rows: Node, rules: frozenset[str], compensated: bool):
        self.rows, self.rules, self.compensated = rows, rules, compensated
        self.distinct = DistinctRows(rows.size)
        self.values: list[Node] = []
        self.guard = constant(True)
        self.notes: list[str] = []

    def run(self) -> Node:
        merging = "merge_rows" in self.rules
        summand = self.rows
        if "gaussian_qr" in self.rules:
            summand, notes = reduce_responses(summand)
            self.notes += [f"gaussian_qr: {note}" for note in notes]
        summand = flatten(summand)
        if "sparse_products" in self.rules:
            summand, notes = gather_sparse_products(summand)
            self.notes += [f"sparse_products: {note}" for note in notes]
        terms = split(summand, self.distinct, self.rules)
        self._add_uniform([term for term in terms if term.is_uniform])
        rest = [term for term in terms if not term.is_uniform and not self._add_squares(term, merging)]
        for loop in share_out(rest, self.distinct, merging):
            self._add_loop(loop)
        value = total(self.values) if self.compensated else sum(self.values, constant(0.0))
        return select(self.guard, value, -np.inf)

    def _add_uniform(self, terms: list[WeightedTerm]) -> None:
        for term in terms:
            if term.is_guard:
                self.guard &= term.uniform_value(self.distinct.rows)
            else:
                self.values.append(term.uniform_value(self.distinct.rows))
        if count := sum(not term.is_guard for term in terms):
            has_totals = any(term.weight.shape and not is_data(term.scale * term.core) for term in terms)
            rule = _STATISTICS if has_totals and _STATISTICS in self.rules else "split_sums"
            self.notes.append(f"{rule}: {count} {'term needs' if count == 1 else 'terms need'} no loop")

    def _add_squares(self, term: WeightedTerm, merging: bool) -> bool:
        if "gaussian_qr" not in self.rules:
            return False
        if reduced := reduce_squares(term, self.distinct, loop_for([term], self.distinct, merging).cost):
            self.values.append(reduced[0])
            self.notes.append(f"gaussian_qr: {reduced[1]}")
        return reduced is not None

    def _add_loop(self, loop: RowLoop) -> None:
        scale, *roots = summand_of(loop)
        if loop.cells:
            has_statistics = any(term.weight.shape or term.mask is not loop.mask for term in loop.terms)
            rule = _STATISTICS if has_statistics and _STATISTICS in self.rules else "merge_rows"
            self.notes.append(f"{rule}: {loop.length:,} distinct rows")
        elif loop.mask.shape:
            self.notes.append(f"split_sums: a branch on data takes {loop.length:,} rows")
        if "joint_gathers" in self.rules:
            roots, lengths = join_gathers(roots, loop.length)
            self.notes += [f"joint_gathers: {loop.length:,} rows read a table of {n:,}" for n in lengths]
        parts = [part] if (part := padding(roots, loop.length)) else []
        if "sort_rows" in self.rules and (order := best_order(roots, loop.length)):
            parts = order.parts
            self.notes.append(f"sort_rows: {loop.length:,} rows in {order.note}")
        if not parts:
            self._add_rows(scale, roots[0], roots[1], (loop.length,))
        for rows, is_used in parts:
            summand, guard = restrict(roots, rows, is_used)
            self._add_rows(scale, select(is_used, summand, 0.0), guard | ~is_used, rows.shape)

    def _add_rows(self, scale: Node, summand: Node, guard: Node, shape: Shape) -> None:
        self.values.append(scale * sum_of(broadcast_to(summand, shape), compensated=self.compensated))
        self.guard &= all_of(compact(guard))
