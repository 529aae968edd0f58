"""What reads labels, rewritten in the few kinds of op whose elements can be followed one by one."""

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.discrete.elements import readers_of
from ppl_logp.compiler.discrete.picks import Pick, as_pick, lone_addend
from ppl_logp.compiler.discrete.positions import (
    lookup,
    padded_groups,
    rearranges,
    shrunk,
    sources,
)
from ppl_logp.compiler.lowering.indexing import checked_length
from ppl_logp.compiler.tensor.elementwise import f, name_of, select
from ppl_logp.compiler.tensor.indexing import Scatter, Take, take
from ppl_logp.compiler.tensor.node import Node, rebuild
from ppl_logp.compiler.tensor.products import MatMul, matmul_by_elements
from ppl_logp.compiler.tensor.reductions import Reduce, Total, sum_of
from ppl_logp.compiler.tensor.shaping import Assemble, reshape
from ppl_logp.compiler.tensor.views import (
    broadcast_to,
    compact,
    constant,
    data_of,
    is_data,
    strided,
    subscript,
)

_MOST_ENTRIES = 2**25
"""An op that would take more to spell out element by element stays opaque."""


def in_plain_ops(roots: Sequence[Node], labels: Collection[Node]) -> list[Node]:
    """What reads labels, as maps, reductions and gathers. Zeros in data become choices, which hide a read."""
    dependent, picks = readers_of(labels, roots), dict[Node, Pick]()

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        if old not in dependent or type(node.op) is not type(old.op) or len(node.args) != len(old.args):
            return node
        varies = [x in dependent for x in old.args]
        if pick := as_pick(node, varies, [picks.get(x) for x in node.args]):
            picks[node := take(*pick) if isinstance(node.op, Reduce) else node] = pick
            return node
        if isinstance(node.op, Reduce) and node.op.name == "add":
            return lone_addend(node, labels, picks) or node
        return _plain(node, varies) or node

    return rebuild(roots, visit=visit)


def _plain(node: Node, varies: Sequence[bool]) -> Node | None:
    op = node.op
    if isinstance(op, Total):
        return functools.reduce(operator.add, node.args)
    if name_of(node) == "mul":
        return _sparse_product(*node.args)
    if isinstance(op, MatMul) and node.size * node.args[1].shape[0] <= 8 * _MOST_ENTRIES:
        a, b = node.args
        product = _sparse_product(a if b.ndim == 1 else subscript(a, slice(None), slice(None), None), b)
        return matmul_by_elements(a, b) if product is None else sum_of(product, [1])
    if isinstance(op, Assemble) and node.size * len(node.args) <= max(_MOST_ENTRIES, 8 * node.size):
        return functools.reduce(operator.add, map(functools.partial(_placed, node), node.args, op.places))
    if isinstance(op, Scatter):
        return _segment_sums(node)
    if isinstance(op, Take) and varies[0] and not is_data(node.args[1]):
        return _chosen_rows(node)
    return None


def _sparse_product(a: Node, b: Node) -> Node | None:
    for factor in (a, b):
        if (array := data_of(compact(factor))) is not None and 2 * np.count_nonzero(array) <= array.size:
            return select(array != 0, a * b, constant(0, (a * b).kind))
    return None


def _placed(whole: Node, piece: Node, index: Any) -> Node:
    source = np.full(whole.shape, -1)
    strided(source, piece.shape, index)[...] = np.arange(piece.size).reshape(piece.shape)
    return select(source >= 0, lookup(piece, np.maximum(source, 0)), constant(0, whole.kind))


def _segment_sums(node: Node) -> Node | None:
    (values, indices), (length, *rest) = node.args, node.shape
    rows, zero, trailing = reshape(values, (indices.size, *rest)), constant(0, node.kind), [None] * len(rest)
    if (owners := data_of(indices)) is None:
        if node.size * indices.size > _MOST_ENTRIES:
            return None
        is_own = f.eq(reshape(indices, (indices.size, 1)), np.arange(length))
        spread = subscript(rows, slice(None), None)
        return sum_of(select(subscript(is_own, slice(None), slice(None), *trailing), spread, zero), [0])
    if node.size * np.bincount(owners.ravel()).max() > max(_MOST_ENTRIES, 4 * values.size):
        return None
    members, is_real = padded_groups(owners.ravel(), length)
    return sum_of(select(is_real[..., *trailing], take(rows, constant(members)), zero), [0])


def _chosen_rows(node: Node) -> Node | None:
    """Where the table and the index both read labels: a sum over the rows that each index can name."""
    table, indices = node.args
    options = _possible_values(indices)
    if options is None or len(options) > table.shape[0]:
        options = np.arange(table.shape[0])[:, None]
    if node.size * len(options) > _MOST_ENTRIES:
        return None
    options = np.sort(np.clip(options, 0, table.shape[0] - 1), axis=0)
    is_new = np.diff(options, axis=0, prepend=-1) > 0
    is_chosen = f.eq(options, reshape(indices, (indices.size,))) & shrunk(is_new)
    rows = take(table, constant(options))
    chosen = select(
        subscript(is_chosen, slice(None), slice(None), *[None] * (table.ndim - 1)),
        rows,
        constant(0, node.kind),
    )
    return reshape(sum_of(chosen, [0]), node.shape)


def _possible_values(index: Node) -> np.ndarray | None:
    """A column for each element, or one for all, if it is made of data and of indices that were checked."""
    name, positions = name_of(index), np.arange(index.size)
    if (array := data_of(index)) is not None:
        return shrunk(array.reshape(1, -1))
    if (length := checked_length(index)) is not None:
        return np.arange(length)[:, None]
    if rearranges(index):
        inner = _possible_values(index.args[0])
        return inner if inner is None or inner.shape[1] == 1 else inner[:, sources(index, positions)]
    if name not in ("add", "mul"):
        return None
    a, b = (_possible_values(broadcast_to(x, index.shape)) for x in index.args)
    if a is None or b is None or len(a) * len(b) * max(a.shape[1], b.shape[1]) > _MOST_ENTRIES:
        return None
    return index.op.evaluate(a[:, None], b).reshape(len(a) * len(b), -1)
