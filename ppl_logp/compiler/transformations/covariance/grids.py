"""Finds a kernel that is a product of kernels, each along one axis of a complete grid."""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.linalg.kronecker import Kronecker
from ppl_logp.compiler.linalg.spectral import SymmetricEigen
from ppl_logp.compiler.tensor.elementwise import Map, f, name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import FLOAT, Node
from ppl_logp.compiler.tensor.views import broadcast_to, compact, constant, data_of
from ppl_logp.compiler.transformations.covariance.entries import Entries, Leaf
from ppl_logp.compiler.transformations.covariance.kernels import Covariance, read_covariance, table_of
from ppl_logp.compiler.transformations.covariance.polynomials import NoStructureError

_MAX_PARTS = 32
"""A shared part is opened once for each use, which could take exponential time."""


class _Axis(NamedTuple):
    kernel: Node
    labels: np.ndarray
    """Each row's point on the axis, counted from zero."""

    @property
    def length(self) -> int:
        return int(self.labels.max()) + 1


def as_grid(covariance: Covariance) -> Kronecker:
    _, entries, kernel, noise = covariance
    if noise.ndim or sum(map(bool, map(entries.side, _factors(entries, kernel)))) < 2:
        raise NoStructureError
    with contextlib.suppress(NoStructureError):
        return _from_factors(covariance)
    # The inputs do not show the axes of a `kron` where they repeat.
    return _from_factors(read_covariance(covariance.matrix, keeps_blocks=True))


def _from_factors(covariance: Covariance) -> Kronecker:
    _, entries, kernel, noise = covariance
    n, factors = entries.shape[0], _factors(entries, kernel)
    labels = functools.cache(functools.partial(_labels, entries))
    axes: list[_Axis] = []
    for factor in filter(entries.side, factors):
        axes.append(_Axis(factor, _joined(n, map(labels, entries.leaves_of(factor).values()))))
        while pair := next(
            (
                pair
                for pair in itertools.combinations(range(len(axes)), 2)
                if not _are_crossed(*(axes[k] for k in pair))
            ),
            None,
        ):
            b, a = axes.pop(pair[1]), axes[pair[0]]
            axes[pair[0]] = _Axis(a.kernel * b.kernel, _joined(n, [a.labels, b.labels]))
    cells = _joined(n, [axis.labels for axis in axes])
    counts = np.bincount(cells)
    if noise.ndim or len(counts) != math.prod(axis.length for axis in axes) or np.ptp(counts):
        raise NoStructureError
    if (repeats := counts[0]) > 1:  # Replicates of each cell are an axis along which the kernel is constant.
        axes.append(_Axis(constant(1.0), np.argsort(np.argsort(cells, kind="stable")) % repeats))
        cells = cells * repeats + axes[-1].labels
    if sum(SymmetricEigen(axis.length, True).cost() for axis in axes) > 2 * covariance.dense_cost():
        raise NoStructureError
    matrices = []
    for axis in axes:
        rows = np.unique(axis.labels, return_index=True)[1]
        matrix = entries.at(axis.kernel, constant(rows[:, None]), constant(rows))
        matrices.append(broadcast_to(matrix, (len(rows), len(rows))) * 1.0)
    matrices[0] = functools.reduce(operator.mul, (x for x in factors if not entries.side(x)), matrices[0])
    return Kronecker(matrices, noise, cells)


def _factors(entries: Entries, node: Node) -> list[Node]:
    name = name_of(node) if entries.side(node) and node.kind == FLOAT else None
    if name in ("mul", "div"):
        a, b = (_factors(entries, arg) for arg in node.args)
        return _few(a + [x if name == "mul" else 1 / x for x in b])
    if name == "square":
        return list(map(f.square, _factors(entries, node.args[0])))
    return list(map(f.exp, _addends(entries, node.args[0]))) if name == "exp" else [node]


def _addends(entries: Entries, node: Node) -> list[Node]:
    name, args = name_of(node) if entries.side(node) else None, node.args
    if name in ("add", "sub"):
        a, b = (_addends(entries, arg) for arg in args)
        return _few(a + [x if name == "add" else -x for x in b])
    if name == "neg" or (name in ("mul", "div") and not entries.side(args[1])):
        return [node.op.build(x, *args[1:]) for x in _addends(entries, args[0])]
    if name == "mul" and not entries.side(args[0]):
        return [args[0] * x for x in _addends(entries, args[1])]
    return [node]


def _few(parts: list[Node]) -> list[Node]:
    if len(parts) > _MAX_PARTS:
        raise NoStructureError
    return parts


def _joined(n: int, columns: Iterable[np.ndarray]) -> np.ndarray:
    """Labels that are equal for two rows only where each of the columns is."""
    labels = np.zeros(n, int)
    for column in columns:
        labels = np.unique(labels * n + np.unique(column, return_inverse=True)[1], return_inverse=True)[1]
    return labels


def _are_crossed(a: _Axis, b: _Axis) -> bool:
    """Whether each has several points, and every pair of them occurs."""
    pairs = a.length * b.length
    if min(a.length, b.length) == 1 or pairs > len(a.labels):
        return False
    return bool(np.bincount(a.labels * b.length + b.labels, minlength=pairs).all())


def _labels(entries: Entries, leaf: Leaf) -> np.ndarray:
    """Equal for the rows that a leaf cannot tell apart."""
    n = entries.shape[0]
    if (table := table_of(entries, leaf)) is not None:
        seen: dict[bytes, int] = {}
        return np.array(
            [
                seen.setdefault(a.tobytes() + b.tobytes(), len(seen))
                for a, b in zip(table, table.T, strict=True)
            ]
        )
    columns, stack, visited = [], list(leaf.offsets or [leaf.values]), set()
    while stack:
        if (node := compact(stack.pop())).size == 1 or node in visited:
            continue
        visited.add(node)
        if (values := data_of(node)) is not None:
            columns.append(values)
        elif isinstance(node.op, Map | Take):
            stack += node.args[isinstance(node.op, Take) :]
        else:
            return np.arange(n)
    return _joined(n, columns)
