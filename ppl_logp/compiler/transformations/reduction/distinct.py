"""Finds the rows that are equal in the columns on which a row expression depends."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import is_data
from ppl_logp.compiler.transformations.reduction.rows import array_of, is_block, is_gather, is_inner, walk

_SAMPLE_FACTOR = 8
"""A sample of this many times the root of the rows holds about 20 equal pairs if a third of them repeat."""
_CHUNK = 2**16  # Elements hashed at a time, which then stay in the cache.


@dataclass(frozen=True, eq=False)
class Partition:
    """`labels` gives each row's cell, from 0 to `count` - 1. No cell is empty."""

    labels: np.ndarray
    count: int

    @functools.cached_property
    def members(self) -> np.ndarray:
        """One row of each cell."""
        rows = np.empty(self.count, np.int64)
        rows[self.labels] = np.arange(self.labels.size)
        return rows

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=self.count)

    def order(self) -> np.ndarray:
        """The rows, cell by cell."""
        small = self.labels.astype(np.min_scalar_type(self.count))  # NumPy sorts short integers by radix.
        return np.argsort(small, kind="stable")

    def counts(self, flags: np.ndarray) -> np.ndarray:
        """How many rows of each cell are flagged."""
        return np.bincount(self.labels[flags], minlength=self.count)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each cell's sum, with an error that does not grow with the number of rows."""
        return sum(np.bincount(self.labels, part, self.count) for part in _summable_parts(values))  # type: ignore[return-value]


def _summable_parts(values: np.ndarray) -> list[np.ndarray]:
    """Leading digits, which add up without any rounding, and the small rest."""
    bound = 2.0 * values.size * float(max(values.max(), -values.min()))
    if not 0 < bound < 1e300:
        return [values]
    shift = 2.0 ** math.frexp(bound)[1]
    leading = values + shift
    leading -= shift
    return [leading, values - leading]


def accurate_sum(values: np.ndarray) -> float:
    return float(sum(part.sum() for part in _summable_parts(values)))


def _by_codes(codes: np.ndarray, limit: int) -> Partition:
    """The partition by integers from 0 to `limit` - 1, with its cells in their order."""
    if limit > 4 * codes.size + 1024:
        return _by_sorting(codes)
    used = np.zeros(limit, bool)
    used[codes] = True
    count = int(np.count_nonzero(used))
    return Partition(codes if count == limit else (np.cumsum(used) - 1)[codes], count)


def _by_sorting(codes: np.ndarray) -> Partition:
    values, labels = np.unique(codes, return_inverse=True)
    return Partition(labels, values.size)


def _bits(array: np.ndarray) -> np.ndarray:
    """Integers that are equal where the elements are the same, NaN included."""
    return array.view(np.int64) if array.dtype.kind == "f" else array.astype(np.int64, copy=False)


def _hashes(array: np.ndarray, salt: int = 0) -> np.ndarray:
    """A number for each row. Equal rows have equal numbers, and others nearly never."""
    mixed = _bits(array).view(np.uint64).reshape(len(array), -1)
    odd = np.arange(2 * salt + 1, 2 * (salt + mixed.shape[1]), 2, dtype=np.uint64)
    for multiplier in (odd * np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)):
        mixed = (mixed ^ (mixed >> np.uint64(32))) * multiplier
    return mixed.sum(axis=1)


def partition_by(array: np.ndarray) -> Partition:
    """The partition by the values of a vector, or by the rows of a matrix."""
    if array.ndim == 2:
        return _by_matrix(array)
    low, high = array.min().item(), array.max().item()
    if high - low <= 4 * array.size and abs(low) < 2**52:
        whole = array.astype(np.int64, copy=False)
        if array.dtype.kind != "f" or np.array_equal(_bits(whole.astype(np.float64)), _bits(array)):
            return _by_codes(whole - int(low) if low else whole, int(high - low) + 1)
    return _by_sorting(_bits(array))


def _by_matrix(matrix: np.ndarray) -> Partition:
    step = max(1, _CHUNK // matrix.shape[1])
    spans = [slice(start, start + step) for start in range(0, len(matrix), step)]
    found = _by_sorting(np.concatenate([_hashes(matrix[span]) for span in spans]))
    bits = _bits(matrix)
    if all(np.array_equal(bits[span], bits[found.members[found.labels[span]]]) for span in spans):
        return found
    return functools.reduce(_joint, map(partition_by, matrix.T))  # Two different rows had one hash.


def _joint(first: Partition, second: Partition) -> Partition:
    """Rows share a cell if they do in both. The cells are in the order of the first partition's."""
    if first.count == first.labels.size:
        return first
    return _by_codes(first.labels * second.count + second.labels, first.count * second.count)


@functools.lru_cache(maxsize=8)
def _sample(count: int) -> np.ndarray:
    size = min(count, _SAMPLE_FACTOR * math.isqrt(count))
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def _may_repeat(columns: Sequence[np.ndarray]) -> bool:
    """Whether a sample of the rows holds two equal ones. If not, too few are equal to be worth finding."""
    rows = _sample(len(columns[0]))
    hashes, salt = np.zeros(rows.size, np.uint64), 0
    for column in columns:
        hashes += _hashes(column[rows], salt)
        salt += column[0].size
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


Keys = int
"""A set of columns, one bit for each."""

OPAQUE: Keys = 1
"""Stands for any leaf that may differ in every row."""


class DistinctRows:
    """Facts about the row expressions of one sum, each found once."""

    def __init__(self, rows: int):
        self.rows = rows
        self.indices: Keys = 0
        """The columns that gathers use."""
        self._keys: dict[Node, Keys] = {}
        self._columns: dict[Node, Keys] = {}
        self._partitions: dict[Keys, Partition | None] = {}
        self._unrepeated: list[Keys] = []
        """Sets of columns in which hardly any rows repeat."""

    def keys(self, *roots: Node) -> Keys:
        for node in walk(roots, self._keys):
            self._keys[node] = self._own_keys(node)
        return functools.reduce(int.__or__, map(self._keys.__getitem__, roots), 0)

    def _own_keys(self, node: Node) -> Keys:
        if not node.shape:
            return 0
        if is_inner(node):
            return functools.reduce(int.__or__, map(self._keys.__getitem__, node.args))
        if is_gather(node):
            self.indices |= (key := self._key(node.args[1]))
            return key
        if is_block(node):
            return self._key(node.args[0])
        return self._key(node) if is_data(node) else OPAQUE

    def _key(self, column: Node) -> Keys:
        return self._columns.setdefault(column, 2 << len(self._columns))

    def partition(self, keys: Keys) -> Partition | None:
        """The rows that are equal in these columns, or None if hardly any are."""
        if keys not in self._partitions:
            self._partitions[keys] = None if keys & OPAQUE else self._find(keys)
        return self._partitions[keys]

    def _find(self, keys: Keys) -> Partition | None:
        columns = {key: array_of(node) for node, key in self._columns.items() if key & keys}
        if not columns:
            return Partition(np.zeros(self.rows, np.int64), 1)
        if keys & ~self.indices:
            if any(not known & ~keys for known in self._unrepeated):
                return None
            if not _may_repeat(list(columns.values())):
                self._unrepeated.append(keys)
                return None
        if len(columns) == 1:
            return partition_by(columns[keys])
        parts = {key: part for key in columns if (part := self.partition(key))}
        if len(parts) < len(columns):
            return None
        # The index with the most levels leads, so that its gather is in order, or needs no index at all.
        order = sorted(parts, key=lambda key: (not key & self.indices, -parts[key].count))
        return functools.reduce(_joint, map(parts.__getitem__, order))

    def determines(self, keys: Keys, others: Keys) -> bool:
        """Whether rows that are equal in some columns are equal in others too."""
        both = keys | others
        return both == keys or (self.count(both) == self.count(keys) and bool(self.partition(both)))

    def count(self, keys: Keys) -> int:
        """The number of distinct rows."""
        found = self.partition(keys)
        return self.rows if found is None else found.count

    def cells(self, keys: Keys) -> Partition:
        """The partition by columns that are known to have one, as indices always do."""
        found = self.partition(keys)
        assert found is not None
        return found
