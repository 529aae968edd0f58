"""Moves a gather that repeats rows toward the outputs: `f(a[i], b[i])` becomes `f(a, b)[i]`."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor import cost
from ppl_logp.compiler.tensor.elementwise import Map, f, name_of, select
from ppl_logp.compiler.tensor.indexing import Take, take
from ppl_logp.compiler.tensor.node import FLOAT, Node, Shape, postorder, rebuild
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.routine import Result
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.shaping import Reshape, reshape
from ppl_logp.compiler.tensor.trace import one_step
from ppl_logp.compiler.tensor.views import (
    Step,
    View,
    constant,
    data_of,
    is_data,
    move_axis,
    subscript,
    transpose,
)

RULES = _ELEMENTWISE, _REDUCTION = ("sink_elementwise", "sink_reduction")
_RULE_OF = {Map: _ELEMENTWISE, Reduce: _REDUCTION, MatMul: _REDUCTION, Result: _REDUCTION, Scan: _REDUCTION}


class _Gathered(NamedTuple):
    """A node that is rows of a table of `entries`. Its axes from `start` on are those of `indices`."""

    indices: Node
    entries: int
    start: int

    def table_shape(self, shape: Shape) -> Shape:
        block = (self.entries, *[1] * (self.indices.ndim - 1))
        return (*shape[: self.start], *block, *shape[self.start + len(block) :])

    def rows_of(self, table: Node) -> Node:
        start, ndim = self.start, self.indices.ndim
        squeezed = subscript(table, *[slice(None)] * (start + 1), *[0] * (ndim - 1))
        rows = take(move_axis(squeezed, start, 0), self.indices)
        return transpose(rows, [*range(ndim, ndim + start), *range(ndim), *range(ndim + start, rows.ndim)])


def sink_gathers(outputs: Sequence[Node], exclude: Container[str]) -> tuple[list[Node], dict[str, int]]:
    """The same values, and how many nodes each rule moved into a table."""
    sinker = _Sinker(outputs, exclude)
    sunk = sinker.cheaper_as_tables()
    tables: dict[Node, Node] = {}

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if node in sinker.tabulated:
            tables[node] = sinker.table(node, args, tables)
        return sinker.gathered[node].rows_of(tables[node]) if node in sunk else node.with_args(args)

    fired = Counter(filter(None, (_RULE_OF.get(type(node.op)) for node in sinker.tabulated)))
    return rebuild(outputs, visit=visit) if sunk else list(outputs), dict(sorted(fired.items()))


class _Sinker:
    def __init__(self, outputs: Sequence[Node], exclude: Container[str]):
        self.gathered: dict[Node, _Gathered] = {}
        self.sources: dict[Node, dict[int, Node]] = {}
        """Those arguments of a gathered node that run along its rows, by position; data as its table."""
        self.in_rows, self.tabulated = set(outputs), set[Node]()
        for node in postorder(outputs):
            if isinstance(node.op, Take) and node.args[0].shape[0] < node.args[1].size:
                table, indices = node.args
                long = [axis for axis, n in enumerate(indices.shape) if n > 1]
                squeezed = reshape(indices, indices.shape[long[0] : long[-1] + 1])
                self.gathered[node] = _Gathered(squeezed, table.shape[0], long[0])
                self.sources[node] = {}
            elif (first := next(filter(self.gathered.get, node.args), None)) is not None:
                rule, own = _RULE_OF.get(type(node.op)), self.gathered[first]
                # Only an elementwise gradient is safe from the entries that unknown indices leave out.
                if rule not in exclude and (rule != _REDUCTION or is_data(own.indices)):
                    any(self._follow(node, own._replace(start=start)) for start in range(max(node.ndim, 1)))
            self.in_rows.update(x for k, x in enumerate(node.args) if k not in self.sources.get(node, ()))

    def _follow(self, node: Node, rows: _Gathered) -> bool:
        sources = {}
        for k, start in _row_axes(node, rows.start, rows.indices.shape).items():
            arg, own = node.args[k], rows._replace(start=start)
            if (source := arg if self.gathered.get(arg) == own else _table_of_data(arg, own)) is None:
                return False
            sources[k] = source
        if any(map(self.gathered.get, sources.values())):
            self.gathered[node], self.sources[node] = rows, sources
        return node in self.gathered

    def _inner(self, node: Node) -> list[Node]:
        return list(filter(self.gathered.get, self.sources[node].values()))

    def cheaper_as_tables(self) -> set[Node]:
        """The outermost nodes that cost least if they are computed for each entry, and then gathered."""
        readers = Counter(arg for node in self.gathered for arg in self._inner(node))
        work: dict[Node, float] = {}
        best: dict[Node, float] = {}
        pays = set()
        for node, (indices, entries, _) in self.gathered.items():
            # What something else needs in rows is free. The readers of anything else share its cost.
            own = [arg for arg in self._inner(node) if arg not in self.in_rows]
            # Data reduction can sort known indices into runs.
            price = cost.sorted_cost(indices.size, entries) if is_data(indices) else cost.INDEXED
            best[node] = cost.node_cost(node, price) + sum(best[arg] / readers[arg] for arg in own)
            work[node] = cost.node_cost(node) if self.sources[node] else 0.0
            work[node] += sum(work[arg] / readers[arg] for arg in own)
            as_table = cost.table_cost(work[node] / indices.size, entries, node.size, price)
            if isinstance(node.op, Map | Reduce | MatMul | Result) and as_table < best[node]:
                best[node] = as_table
                pays.add(node)
                readers.subtract(own)
        for node in reversed(self.gathered):
            if node in self.in_rows and node in pays:
                self.tabulated.add(node)
            elif node in self.in_rows:
                self.in_rows.update(self._inner(node))
            if node in self.tabulated:
                self.tabulated.update(self._inner(node))
        return self.in_rows & pays

    @functools.cached_property
    def _nonlinear(self) -> set[Node]:
        """The indices into tables in which an entry that no row selects could spoil the gradient."""
        nodes = (x for x in self.tabulated if type(x.op) in _RULE_OF)
        return {self.gathered[x].indices for x in nodes if name_of(x) not in ("add", "sub", "neg")}

    def table(self, node: Node, args: Sequence[Node], tables: dict[Node, Node]) -> Node:
        op, rows = node.op, self.gathered[node]
        if isinstance(op, Take):
            table = _without_unread(*args) if rows.indices in self._nonlinear else args[0]
            return reshape(table, rows.table_shape(node.shape))
        if isinstance(op, View | Reshape):
            op = dataclasses.replace(op, shape=rows.table_shape(node.shape))
        elif isinstance(op, Scan):
            op = dataclasses.replace(op, steps=rows.entries)
        new = {k: tables.get(source, source) for k, source in self.sources[node].items()}
        return op.build(*[new.get(k, arg) for k, arg in enumerate(args)])


def _row_axes(node: Node, start: int, block: Shape) -> dict[int, int]:
    """If each row of the node comes from the same row of some arguments: where their rows' axes start."""
    op, args, stop = node.op, node.args, start + len(block)
    if isinstance(op, Scan):
        return dict.fromkeys(range(len(op.rows)), 0) if not op.states and block == (op.steps,) else {}
    if node.shape[start:stop] != block:
        return {}
    if isinstance(op, Map):
        padded = [(1,) * (node.ndim - arg.ndim) + arg.shape for arg in args]
        return {k: start - node.ndim + x.ndim for k, x in enumerate(args) if max(padded[k][start:stop]) > 1}
    if isinstance(op, View):
        driven = [k for k, position in enumerate(op.index) if start <= position.axis < stop]
        whole = tuple(Step(0, axis, 1) for axis in range(start, stop))
        is_whole = len(driven) == len(block) and op.index[driven[0] :][: len(block)] == whole
        return {0: driven[0]} if is_whole else {}
    if isinstance(op, MatMul):
        return {start: start} if len(block) == 1 else {}
    if isinstance(op, Reshape):
        return {0: start} if args[0].shape[:stop] == node.shape[:stop] else {}
    return {0: start} if isinstance(op, Reduce | Result) else {}


def _table_of_data(node: Node, rows: _Gathered) -> Node | None:
    """The table that data could have been gathered from. Lowering folds such a gather, as NumPy would."""
    values, indices, start = data_of(node), data_of(rows.indices), rows.start
    if values is None or indices is None or start < 0 or node.shape[start:][: indices.ndim] != indices.shape:
        return None
    table = _ungathered(values, indices, start, rows.entries)
    return None if table is None else constant(table.reshape(rows.table_shape(node.shape)))


@one_step
def _ungathered(values: np.ndarray, indices: np.ndarray, start: int, entries: int) -> np.ndarray | None:
    flat = values.reshape(*values.shape[:start], indices.size, *values.shape[start + indices.ndim :])
    members, indices = np.zeros(entries, np.int64), indices.ravel()
    members[indices] = np.arange(indices.size)
    table = flat.take(members, start)
    for count in (64, indices.size):  # The first rows settle it for nearly all data.
        first_rows = flat[(*[slice(None)] * start, slice(count))]
        if not np.array_equal(table.take(indices[:count], start), first_rows):
            return None
    return table


@one_step
def _reads(indices: np.ndarray, shape: Shape) -> np.ndarray:
    is_read = np.zeros(shape, bool)
    is_read[indices] = True
    return is_read


def _without_unread(table: Node, indices: Node) -> Node:
    """The table, with the first row's entry in place of each that no row selects, which may hold anything."""
    if (known := data_of(indices)) is None or table.kind != FLOAT:
        return table
    is_read = _reads(known, table.shape[:1] + (1,) * (table.ndim - 1))
    return (
        table if is_read.all() else select(is_read, table, f.stop_gradient(subscript(table, known.item(0))))
    )
