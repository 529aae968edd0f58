"""A covariance matrix as a kernel and a diagonal of noise, with the kernel written in gaps between inputs."""

import contextlib
import functools
import itertools
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.node import FLOAT, Node, rebuild
from ppl_logp.compiler.tensor.views import compact, constant, data_of, is_data, number_of
from ppl_logp.compiler.transformations.covariance.entries import (
    BOTH,
    COLUMN,
    ROW,
    Entries,
    Leaf,
    absorbing_zeros,
)
from ppl_logp.compiler.transformations.covariance.polynomials import (
    NoStructureError,
    Polynomial,
    arithmetic,
    multiplied,
    product_of,
)

ROUNDING = 8 * np.finfo(float).eps
"""Data that agree to this share of their size were computed from the same numbers."""


class Covariance(NamedTuple):
    matrix: Node
    entries: Entries
    kernel: Node
    """A formula."""
    noise: Node
    """What the diagonal has besides: a scalar, or a vector."""

    def dense_cost(self) -> float:
        """Processor cycles for the kernel, its factor and their derivatives."""
        n = self.matrix.shape[0]
        return n**3 / 20 + 6 * n**2


def read_covariance(matrix: Node, keeps_blocks: bool = False) -> Covariance:
    entries = Entries(matrix.shape, keeps_blocks)
    kernel, noise = _split(entries, in_gaps(entries, with_related_data(entries, entries.read(matrix))))
    return Covariance(matrix, entries, kernel, compact(entries.at(noise, *entries.indices)))


def table_of(entries: Entries, leaf: Leaf) -> np.ndarray | None:
    """The matrix of a leaf that reads data at both i and j, unless it is larger than that data."""
    values = data_of(leaf.values)
    if values is None or leaf.offsets is None or values.size < entries.shape[0] * entries.shape[1]:
        return None
    rows, columns = (np.asarray(data_of(x)) for x in leaf.offsets)
    steps = [np.unique(np.diff(x)) for x in (rows, columns)]
    if any(len(step) != 1 for step in steps):
        return values[rows[:, None] + columns]
    strides = [step[0] * values.strides[0] for step in steps]
    return np.lib.stride_tricks.as_strided(values[rows[0] + columns[0] :], entries.shape, strides)


def _diagonal_of(entries: Entries, node: Node) -> Node | None:
    """The diagonal of an identity matrix, or of diagonal data, as a formula."""
    if leaf := entries.leaves.get(node):
        table = table_of(entries, leaf)
        if (
            table is None
            or table[0, 1:].any()
            or np.count_nonzero(table) > np.count_nonzero(table.diagonal())
        ):
            return None
        values = constant(table.diagonal().copy())
        return compact(values) if number_of(values) is not None else entries.symbol(Leaf(ROW, values))
    if name_of(node) == "eq" and all(x in entries.leaves for x in node.args):
        a, b = (entries.leaves[x] for x in node.args)
        if (
            {a.side, b.side} == {ROW, COLUMN}
            and a.values is b.values
            and (labels := data_of(a.values)) is not None
        ):
            is_distinct = (np.diff(np.sort(labels)) > 0).all()
            return constant(True) if is_distinct else None
    return None


def _split(entries: Entries, formula: Node) -> tuple[Node, Node]:
    """The formula off the diagonal, and what the diagonal adds to that."""
    order, zero = entries.varying(formula), constant(0.0)
    diagonals = {x: value for x in order if (value := _diagonal_of(entries, x))}
    off = dict(
        zip(order, rebuild(order, {x: constant(0, x.kind) for x in diagonals}, absorbing_zeros), strict=True)
    )
    on = dict(zip(order, rebuild(order, diagonals), strict=True))
    # Subtracting the two at the end would round a small noise to the kernel's last digits.
    added: dict[Node, Node] = {}
    for node in (x for x in order if off[x] is not on[x]):
        name, parts = name_of(node), [added.get(x, zero) for x in node.args]
        if name in ("add", "sub", "neg"):
            added[node] = node.op.build(*parts)
        elif name in ("mul", "div") and node.args[1] not in added:
            added[node] = node.op.build(parts[0], node.args[1])
        elif name == "mul" and node.args[0] not in added:
            added[node] = node.args[0] * parts[1]
        else:
            added[node] = on[node] - off[node]
    return off.get(formula, formula), added.get(formula, zero)


def with_related_data(entries: Entries, formula: Node) -> Node:
    """The formula, with data that is a multiple of other data, or of its square, written so again."""
    for power in (1, 2):
        leaves = entries.leaves_of(formula)
        data = (x.values for x in leaves.values() if x.side != BOTH and x.values.kind == FLOAT)
        vectors = list(dict.fromkeys(filter(is_data, data)))
        related: dict[Node, tuple[float, Node]] = {}
        for root, vector in itertools.permutations(vectors, 2):
            if root not in related and vector not in related and (ratio := _ratio(vector, root, power)):
                related[vector] = ratio, root
        written = {
            x: related[leaf.values][0] * entries.symbol(Leaf(leaf.side, related[leaf.values][1])) ** power
            for x, leaf in leaves.items()
            if leaf.side != BOTH and leaf.values in related
        }
        [formula] = rebuild([formula], written)
    return formula


def _ratio(vector: Node, root: Node, power: int) -> float | None:
    """The number that takes a power of one vector of data to another, up to rounding."""
    a, b = np.asarray(data_of(vector)), np.asarray(data_of(root))
    for count in (8, len(a)) if a.shape == b.shape else ():  # A few elements settle most pairs.
        powers = b[:count] ** power
        largest = np.argmax(abs(powers))
        ratio = a[largest] / powers[largest]
        if powers.any() and not (abs(a[:count] - ratio * powers) <= ROUNDING * abs(a[:count])).all():
            return None
    return float(ratio) if a.shape == b.shape and np.isfinite(ratio) else None


def in_gaps(entries: Entries, formula: Node) -> Node:
    """Writes what is linear in `x[i] - x[j]` or in its square as such, however it was multiplied out."""
    return rebuild([formula], visit=_Gaps(entries).visit)[0]


class _Gaps:
    def __init__(self, entries: Entries):
        self.entries = entries
        self.polynomial = functools.cache(self._polynomial)

    def _polynomial(self, node: Node) -> Polynomial:
        return arithmetic(node, self.polynomial, self.entries.side) or Polynomial.of(node)

    def visit(self, old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        name = name_of(node)
        with contextlib.suppress(NoStructureError):
            if self.entries.side(node) != BOTH:
                return node
            if name in ("add", "sub"):
                return self._in_gaps(self.polynomial(node))
            # These guard against the rounding of the expanded square.
            if name == "lt" and self._is_above(*args):
                return constant(False)
            if name == "le" and self._is_above(*args[::-1]):
                return constant(True)
            if name == "max":
                return next((a for a, b in (args, args[::-1]) if self._is_above(a, b)), node)
        return node

    def _is_above(self, node: Node, bound: Node) -> bool:
        return number_of(bound) == 0 and self.polynomial(node).is_sum_of_squares()

    def _in_gaps(self, polynomial: Polynomial) -> Node:
        entries = self.entries
        groups = polynomial.collected(entries.side)
        for powers, _ in groups:
            if sum(powers.values()) > 2 or not all(
                entries.side(x) != BOTH or self._is_gap(x) for x in powers
            ):
                raise NoStructureError
        # Multiplying out takes long for a product of wide matrices, which has no squares to complete.
        if any(len(powers) > 1 for powers, _ in groups) and not any(2 in x.values() for x, _ in groups):
            raise NoStructureError
        moved = Polynomial(
            term
            for powers, coefficient in groups
            for term in multiplied(
                [coefficient, *(self._from_column(x) for x, k in powers.items() for _ in range(k))]
            )
        )
        groups = moved.collected(entries.side)
        gaps = [x for powers, _ in groups for x in powers]
        if (
            not all(map(self._is_gap, gaps))
            or len(set(gaps)) < len(gaps)
            or any(len(x) > 1 for x, _ in groups)
        ):
            raise NoStructureError
        # Gaps that share a coefficient are added first, which for data is done once.
        sums: dict[Node, Node] = {}
        for powers, coefficient in groups:
            scale = coefficient.node()
            sums[scale] = sums.get(scale, 0.0) + product_of(powers)
        return sum((scale * total for scale, total in sums.items()), constant(0.0))

    def _is_gap(self, node: Node) -> bool:
        """A table counts, since folding makes one of the gaps between data."""
        return node in self.entries.leaves and self.entries.side(node) == BOTH

    def _from_column(self, node: Node) -> Polynomial:
        """`x[i]` as `x[j]` and a gap."""
        entries = self.entries
        if entries.side(node) != ROW:
            return Polynomial.of(node)
        return Polynomial.of(entries.mirrored(node)) + Polynomial.of(
            entries.symbol(Leaf(BOTH, entries.vector(node)))
        )
