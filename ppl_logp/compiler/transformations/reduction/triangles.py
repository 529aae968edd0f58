"""Orthogonal elimination in NumPy: few rows with the same sum of squares, for any coefficients, as many.

A design is stored with one array row for each of its columns. Its first columns are local: each group has
its own coefficients for them. Groups lie within pools, and each pool has its own scale.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.blas import single_threaded_blas

_CHUNK = 2**19
"""Elements of the design that exist at one time."""
_TINY, _HUGE = 1e-140, 1e140  # Between these, sums of squares neither underflow nor overflow.

_Labelled = tuple[np.ndarray, np.ndarray]
"""Rows or triangles, and the group or pool of each."""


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
    is_one_pool = not pools.any()
    heads: list[_Labelled] = []
    tails: list[_Labelled] = []

    def add(rows: np.ndarray, labels: np.ndarray) -> None:
        heads.append(_eliminate(rows, labels, local))
        tails.append(_compress(rows[local:], pools[labels], is_one_pool))
        if len(tails) > 16 and is_one_pool:
            tails[:] = [_compress(*_as_rows(tails), is_one_pool)]

    for start in range(0, groups.size, step):
        span = slice(start, start + step)
        rows = design(span)
        largest = np.abs(rows).max(axis=1)
        if not ((largest == 0) | ((largest > _TINY) & (largest < _HUGE))).all():
            return None
        add(rows, groups[span])
    head = np.concatenate([triangles for triangles, _ in heads], axis=2)
    if local and head.shape[2] > pools.size:  # Some groups were cut in two.
        add(*_as_rows(heads))
        head, _ = heads[-1]
    tail, _ = _compress(*_as_rows(tails), is_one_pool) if tails[1:] else tails[0]
    return Triangles(head, tail)


def _as_rows(parts: Sequence[_Labelled]) -> _Labelled:
    triangles, labels = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    height, width, _ = triangles.shape
    return triangles.transpose(1, 2, 0).reshape(width, -1).copy(), np.repeat(labels, height)


def _eliminate(rows: np.ndarray, labels: np.ndarray, count: int) -> _Labelled:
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


def _compress(rows: np.ndarray, pools: np.ndarray, is_one_pool: bool) -> _Labelled:
    """Rows in the shared columns alone, as one triangle for each of their pools."""
    width = len(rows)
    if not is_one_pool:
        order = np.argsort(pools, kind="stable")
        return _eliminate(rows[:, order], pools[order], width)
    triangle = np.zeros((width, width, 1))
    # Threads would gain little on a narrow matrix, and their number would change the last digits.
    with single_threaded_blas():
        factor = np.linalg.qr(rows.T, mode="r")
    triangle[: len(factor), :, 0] = factor
    return triangle, pools[:1]
