"""Orthogonal elimination in NumPy: few rows with the same sum of squares, for any coefficients, as many.

A design is stored with one array row for each of its columns. Its first columns are local: each group has
its own coefficients for them. Groups lie within pools, and each pool has its own scale.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_logp.blas import single_threaded_blas

__all__ = ["Triangles", "triangulate"]

_CHUNK = 2**19
"""Elements of the design that exist at one time."""
_TINY, _HUGE = 1e-140, 1e140  # Between these, sums of squares neither underflow nor overflow.


class Triangles(NamedTuple):
    heads: np.ndarray
    """Indexed by row, column and group: one row for each local column, with zeros left of the diagonal."""
    tails: np.ndarray
    """Indexed by row, shared column and pool: what is left of the other rows."""


def triangulate(
    design: Callable[[slice], np.ndarray], width: int, local: int, groups: np.ndarray, pools: np.ndarray
) -> Triangles | None:
    """`design(span)` gives some rows, whose `groups` ascend from 0. `pools` gives each group's pool.

    The result is None for data that is not finite, or whose squares would not be.
    """
    step = max(_CHUNK // width, 4 * width)
    heads, owners = [], []
    tails = _SharedTriangles(width - local, pools)
    for start in range(0, groups.size, step):
        span = slice(start, start + step)
        rows, labels = design(span), groups[span]
        largest = np.abs(rows).max(axis=1)
        if not ((largest == 0) | ((largest > _TINY) & (largest < _HUGE))).all():
            return None
        head, own = _eliminate(rows, labels, local)
        heads.append(head)
        owners.append(own)
        tails.add(rows[local:], labels)
    head = np.concatenate(heads, axis=2)
    if local and head.shape[2] > pools.size:  # Some groups were cut in two.
        rows, labels = _as_rows(head, np.concatenate(owners))
        head, _ = _eliminate(rows, labels, local)
        tails.add(rows[local:], labels)
    return Triangles(head, tails.result())


def _as_rows(triangles: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    height, width, _ = triangles.shape
    return triangles.transpose(1, 2, 0).reshape(width, -1).copy(), np.repeat(labels, height)


def _eliminate(rows: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Modified Gram-Schmidt on the first `count` columns, in place, within each run of equal labels.

    Each step splits a sum of squares exactly, along a unit vector, so dependent columns do no harm.
    Returns the rows of R for each run, and its label.
    """
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    sizes = np.diff(starts, append=labels.size)
    result = np.zeros((count, len(rows), starts.size))
    for k in range(count):
        # Scaling first keeps the squares of a column of rounding errors from underflowing.
        largest = np.maximum.reduceat(np.abs(rows[k]), starts)
        unit = rows[k] / np.repeat(np.where(largest > 0, largest, 1.0), sizes)
        norm = np.sqrt(np.add.reduceat(unit * unit, starts))
        unit /= np.repeat(np.where(largest > 0, norm, 1.0), sizes)
        result[k, k] = norm * largest
        if k + 1 < len(rows):
            rest = rows[k + 1 :]
            result[k, k + 1 :] = np.add.reduceat(rest * unit, starts, axis=1)
            rest -= np.repeat(result[k, k + 1 :], sizes, axis=1) * unit
    return result, labels[starts]


class _SharedTriangles:
    """Rows in the shared columns alone, kept as one triangle for each pool."""

    def __init__(self, width: int, pools: np.ndarray):
        self.width, self.pools, self.count = width, pools, int(pools.max()) + 1
        self.parts: list[tuple[np.ndarray, np.ndarray]] = []

    def _compress(self, rows: np.ndarray, pools: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.count > 1:
            order = np.argsort(pools, kind="stable")
            return _eliminate(rows[:, order], pools[order], self.width)
        triangle = np.zeros((self.width, self.width, 1))
        # Threads would gain little on a narrow matrix, and their number would change the last digits.
        with single_threaded_blas():
            factor = np.linalg.qr(rows.T, mode="r")
        triangle[: len(factor), :, 0] = factor
        return triangle, pools[:1]

    def add(self, rows: np.ndarray, groups: np.ndarray) -> None:
        self.parts.append(self._compress(rows, self.pools[groups]))
        if len(self.parts) > 16 and self.count == 1:
            self.parts = [(self.result(), np.zeros(1, np.int64))]

    def result(self) -> np.ndarray:
        if len(self.parts) == 1:
            return self.parts[0][0]
        triangles, pools = zip(*self.parts, strict=True)
        return self._compress(*_as_rows(np.concatenate(triangles, axis=2), np.concatenate(pools)))[0]
