"""Which labels each element of a tensor reads: the factor graph, found from the shapes and the data."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ppl_logp.compiler.discrete.elements import is_opaque
from ppl_logp.compiler.discrete.positions import (
    every_position,
    in_gather,
    in_operand,
    in_reduction,
    rearranges,
    sources,
)
from ppl_logp.compiler.discrete.ranges import Range
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import Node, postorder
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.views import data_of

_MOST_READS = 2**26
_FEW_STATES = 8


class TooCostlyError(Exception):
    """A route is not worth taking, on account of these variables."""

    def __init__(self, variables: Iterable[Node], reason: str) -> None:
        super().__init__(reason)
        self.variables = set(variables)


class Labels:
    """The elements of some discrete variables, numbered in turn.

    `sizes` is the number of states of each, which is infinite for a count. It is rounded up to few distinct
    numbers, so that labels can share loops: the density itself rejects the extra states.
    """

    def __init__(self, ranges: Mapping[Node, Range], is_brief: bool = False) -> None:
        self.ranges, self.is_brief, sizes = ranges, is_brief, [x.size for x in ranges]
        self.starts = dict(zip(ranges, itertools.accumulate(sizes, initial=0), strict=False))
        self.count, self._owners = sum(sizes), np.repeat(np.arange(len(sizes)), sizes)
        if endless := [x for x, own in ranges.items() if np.isinf(own.lower).any()]:
            raise TooCostlyError(endless, "it has no least value")
        self.lower = np.concatenate([[], *(x.lower for x in ranges.values())]).astype(np.int64)
        self.sizes = np.concatenate([[], *(_rounded(x.sizes) for x in ranges.values())])
        self.typical = np.repeat([x.typical for x in ranges.values()], sizes)
        self.suggested = np.repeat([x.suggested for x in ranges.values()], sizes)

    def variables(self, labels: np.ndarray) -> list[Node]:
        nodes = list(self.ranges)
        return [nodes[k] for k in np.unique(self._owners[labels])]

    def under(self, node: Node) -> list[Node]:
        return [x for x in postorder([node]) if x in self.ranges]


def _rounded(sizes: np.ndarray) -> np.ndarray:
    most = sizes[np.isfinite(sizes)].max(initial=1)
    rounded = np.where(2 * sizes >= most, most, np.maximum(2 ** np.ceil(np.log2(sizes)), _FEW_STATES))
    return np.where(np.isfinite(sizes), np.minimum(rounded, most), np.inf)


def widths(scopes: Any) -> np.ndarray:
    return np.diff(scopes.indptr)


def find_scopes(
    roots: Sequence[Node], starts: Mapping[Node, int], dependent: Collection[Node], widest: float = np.inf
) -> dict[Node, Any]:
    """For each dependent node, a sparse matrix of flags with a row for each element and a column a label."""
    count, found = sum(x.size for x in starts), dict[Node, Any]()

    def refuse(node: Node, reason: str) -> TooCostlyError:
        return TooCostlyError((x for x in postorder([node]) if x in starts), reason)

    def gathered(node: Node, arg: Node, positions: np.ndarray) -> Any:
        rows, scopes = np.broadcast_to(positions, node.shape or (1,)).ravel(), found[arg]
        if widths(scopes)[rows].sum() > _MOST_READS:
            raise refuse(node, "too many rows read too many of its elements")
        return scopes if np.array_equal(rows, np.arange(arg.size)) else scopes[rows]

    def of_map(node: Node, positions: np.ndarray) -> Any:
        each = {}
        flags = data_of(node.args[0]) if name_of(node) == "select" else None
        for k, arg in enumerate(node.args):
            if arg in dependent:
                is_whole = arg.size == node.size
                scopes = found[arg] if is_whole else gathered(node, arg, in_operand(node, arg, positions))
                if flags is not None:
                    is_read = np.broadcast_to(flags if k == 1 else ~flags, node.shape).ravel()
                    scopes = sparse.diags_array(is_read, dtype=bool, format="csr") @ scopes
                each[id(scopes)] = scopes
        first, *others = each.values()
        return sum(others, first)

    for node in postorder(roots):
        if node not in dependent:
            continue
        if is_opaque(node, dependent):
            raise refuse(node, "it passes through an operation that mixes its elements")
        positions = every_position(node)
        if node in starts:
            scopes = _ones(starts[node] + positions.reshape(-1, 1), count)
        elif rearranges(node):
            scopes = gathered(node, node.args[0], sources(node, positions))
        elif isinstance(node.op, Take):
            scopes = gathered(node, node.args[1], in_gather(node, positions)[0])
        elif isinstance(node.op, Reduce):
            scopes = _ones(in_reduction(node, positions.ravel()).T, node.args[0].size) @ found[node.args[0]]
        else:
            scopes = of_map(node, positions)
        if (width := widths(scopes).max()) > widest:
            raise refuse(node, f"one row reads {width:,} labels")
        scopes.sort_indices()
        found[node] = scopes
    return found


def _ones(columns: np.ndarray, count: int) -> Any:
    rows, width = columns.shape
    parts = np.ones(columns.size, bool), columns.ravel(), width * np.arange(rows + 1)
    return sparse.csr_array(parts, shape=(rows, count))
