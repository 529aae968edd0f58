"""Which columns a row expression depends on, and how many distinct rows they have."""

from __future__ import annotations

import functools

import numpy as np

from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.views import is_data
from ppl_logp.compiler.transformations.reduction.partition import Partition, joint, may_repeat, partition_by
from ppl_logp.compiler.transformations.reduction.rows import array_of, is_block, is_gather, is_inner, walk

__all__ = ["OPAQUE", "DistinctRows", "Keys"]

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
            if not may_repeat(list(columns.values())):
                self._unrepeated.append(keys)
                return None
        if len(columns) == 1:
            return partition_by(columns[keys])
        parts = {key: part for key in columns if (part := self.partition(key))}
        if len(parts) < len(columns):
            return None
        # The index with the most levels leads, so that its gather is in order, or needs no index at all.
        order = sorted(parts, key=lambda key: (not key & self.indices, -parts[key].count))
        return functools.reduce(joint, map(parts.__getitem__, order))

    def determines(self, keys: Keys, others: Keys) -> bool:
        """Whether rows that are equal in some columns are equal in others too."""
        return not others & ~keys or (
            self.count(keys | others) == self.count(keys) and bool(self.partition(keys | others))
        )

    def count(self, keys: Keys) -> int:
        """The number of distinct rows."""
        if not keys:
            return 1
        found = self.partition(keys)
        return self.rows if found is None else found.count
