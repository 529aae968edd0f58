"""Computes parts of a row expression once for each of their few distinct rows, and gathers the result."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ppl_logp.compiler.tensor import cost
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant
from ppl_logp.compiler.transformations.algebra import Signed, addends, is_sum, signed_sum
from ppl_logp.compiler.transformations.reduction.distinct import DistinctRows, Keys
from ppl_logp.compiler.transformations.reduction.merge import join_greedily
from ppl_logp.compiler.transformations.reduction.rows import (
    is_block,
    is_gather,
    is_inner,
    restrict,
    row_cost,
    substitute,
    walk,
)

_MAX_ADDENDS, _MAX_NODES = 48, 400
"""The search takes quadratic time, so it leaves longer sums and larger expressions alone."""
_MIN_REUSE = 16
"""Rows for each entry of a table. A longer table would spoil the grouping of the rows that follows."""


def join_gathers(roots: Sequence[Node], rows: int) -> tuple[list[Node], list[int]]:
    """The same row expressions, and the lengths of the tables that they now gather from."""
    joiner = _Joiner(roots, rows)
    if rows < 2 * _MIN_REUSE or len(joiner.order) > _MAX_NODES:
        return list(roots), []
    new: dict[Node, Node] = {}
    for node, clusters in reversed(joiner.plans(roots).items()):
        new[node] = signed_sum(part for cluster in clusters for part in joiner.built(cluster, new))
    return substitute(roots, new), joiner.lengths


class _Cluster(NamedTuple):
    parts: tuple[Signed, ...]
    keys: Keys
    cost: float
    is_table: bool


class _Joiner:
    def __init__(self, roots: Sequence[Node], rows: int):
        self.distinct = DistinctRows(rows)
        self.order = walk(roots)
        uses = Counter([*roots, *(arg for node in self.order if is_inner(node) for arg in node.args)])
        self.shared = {node for node, count in uses.items() if count > 1}
        self.lengths: list[int] = []

    def plans(self, roots: Sequence[Node]) -> dict[Node, list[_Cluster]]:
        """The outermost nodes that are best computed from tables, each with its addends in clusters."""
        plans: dict[Node, list[_Cluster]] = {}
        needed = set(roots)
        for node in reversed(self.order):
            if node not in needed or not is_inner(node):
                continue
            clusters = self._clusters(addends(node, self.shared)) if is_sum(node) else []
            whole = self._cluster([(node, 1)])
            in_parts = sum(cluster.cost for cluster in clusters) or math.inf
            if node.kind == FLOAT and whole.is_table and whole.cost <= in_parts:
                clusters = [whole]
            if any(cluster.is_table for cluster in clusters):
                plans[node] = clusters
            in_rows = [part for cluster in clusters if not cluster.is_table for part, _ in cluster.parts]
            needed.update(in_rows if clusters else node.args)
        return plans

    def built(self, cluster: _Cluster, new: dict[Node, Node]) -> list[Signed]:
        if not cluster.is_table:
            return [(substitute([node], new)[0], sign) for node, sign in cluster.parts]
        cells = self.distinct.cells(cluster.keys)
        [table] = restrict([signed_sum(cluster.parts)], cells.members)
        self.lengths.append(cells.count)
        return [(compact(take(broadcast_to(table, (cells.count,)), constant(cells.labels))), 1)]

    def _cluster(self, parts: Sequence[Signed]) -> _Cluster:
        """The cheaper of computing these addends in each row, and in a table."""
        nodes = [node for node, _ in parts]
        keys, rows = self.distinct.keys(*nodes), self.distinct.rows
        each = row_cost(nodes) + cost.PRODUCT * len(parts)
        in_rows = _Cluster(tuple(parts), keys, rows * each, False)
        # A product with group-level predictors brings groups of its own, by which the rows can be sorted.
        groups = [self.distinct.count(self.distinct.keys(node)) for node in nodes if is_block(node)]
        is_grouped = bool(groups) and self.distinct.count(keys) in groups
        price, reuse = (cost.INDEXED / 2, 4) if is_grouped else (cost.INDEXED, _MIN_REUSE)
        if each <= price + cost.PRODUCT or (entries := self.distinct.count(keys)) * reuse > rows:
            return in_rows
        as_table = cost.table_cost(each, entries, rows, price) + rows * cost.PRODUCT + cost.ROW_LOOP
        return _Cluster(tuple(parts), keys, as_table, True) if as_table < in_rows.cost else in_rows

    def _clusters(self, parts: Sequence[Signed]) -> list[_Cluster]:
        """Clusters for all the addends. Gathers are placed first, from the most levels down."""
        distinct = self.distinct
        if len(parts) > _MAX_ADDENDS:
            return [_Cluster(tuple(parts), 0, row_cost(node for node, _ in parts) * distinct.rows, False)]

        def rank(part: Signed) -> tuple[bool, int]:
            return not any(map(is_gather, walk([part[0]]))), -distinct.count(distinct.keys(part[0]))

        def join(first: _Cluster, second: _Cluster) -> _Cluster | None:
            both = self._cluster(first.parts + second.parts)
            return both if both.is_table else None

        return join_greedily((self._cluster([part]) for part in sorted(parts, key=rank)), join)
