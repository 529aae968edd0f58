"""Transforms for covariance matrices and for the Cholesky factors of covariances and correlations."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.distributions.transforms.base import Transform


def packed_diagonal(n: int) -> np.ndarray:
    """Where the diagonal lies among the entries of a lower triangle, listed row by row."""
    return np.cumsum(np.arange(1, n + 1)) - 1


def layout_of_covariance(n: int) -> np.ndarray:
    """Which packed element each entry reads, or -1."""
    positions = np.full((n, n), -1)
    positions[np.tril_indices(n)] = np.arange(n * (n + 1) // 2)
    return positions


def layout_of_correlations(n: int) -> np.ndarray:
    """Which unconstrained element each entry reads, or -1. The order spirals, so that points are PyMC's."""
    side = n - 1
    order = np.arange(n * side // 2)
    positions = np.full((n, n), -1)
    positions[1:, :-1] = np.concatenate([order[side:], order[::-1]]).reshape(side, side)
    return np.where(np.tri(n, k=-1, dtype=bool), positions, -1)


def unpack(packed: TensorVariable, n: int) -> TensorVariable:
    """The lower triangular matrices whose entries, row by row, lie along the last axis."""
    return _arrange(packed, layout_of_covariance(n))


def row_squares(entries: TensorVariable, rows: np.ndarray, n: int) -> TensorVariable:
    """The sum of squares in each of n rows, given the row of each entry along the last axis."""
    totals = pt.zeros((*shape_of(entries)[:-1], n), "float64")
    return totals[..., rows].inc(pt.square(entries))


def _arrange(entries: TensorVariable, positions: np.ndarray) -> TensorVariable:
    """entries[..., positions], with zero where a position is negative."""
    return pt.switch(positions >= 0, entries[..., np.maximum(positions, 0)], 0.0)


@dataclass(frozen=True, repr=False)
class CholeskyCovPacked(Transform):
    """The packed Cholesky factor of an n by n covariance: the log is taken of its diagonal entries."""

    n: int

    name = "cholesky-cov-packed"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        diagonal = as_float(value)[..., packed_diagonal(self.n)]
        return pt.set_subtensor(diagonal, pt.log(diagonal))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        diagonal = as_float(value)[..., packed_diagonal(self.n)]
        return pt.set_subtensor(diagonal, pt.exp(diagonal))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return as_float(value)[..., packed_diagonal(self.n)].sum(axis=-1)


@dataclass(frozen=True, repr=False)
class CholeskyCovTransform(Transform):
    """An n by n positive definite matrix: its packed Cholesky factor, with the log of the diagonal.

    Without `n`, the size follows the value.
    """

    n: int | None = field(default=None, compare=False)

    name = "cholesky-cov"
    ndim_supp = 2

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        factor = pt.linalg.cholesky(as_float(value))
        rows, columns = pt.tril_indices(self.n or shape_of(factor)[-1])
        packed = factor[..., rows, columns]
        return pt.switch(rows > columns, packed, pt.log(packed))

    def _rows(self, value: TensorVariable) -> TensorVariable:
        length = shape_of(value)[-1]
        n = math.isqrt(2 * length) if isinstance(length, int) else pt.sqrt(2 * length).astype("int64")
        return pt.arange(self.n or n, dtype="int64")

    def factor(self, value: TensorVariable) -> TensorVariable:
        """The lower Cholesky factor of `backward(value)`."""
        columns = self._rows(value := as_float(value))
        rows = columns[:, None]
        entries = value[..., rows * (rows + 1) // 2 + pt.minimum(rows, columns)]
        return pt.switch(rows > columns, entries, pt.switch(rows < columns, 0.0, pt.exp(entries)))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        factor = self.factor(value)
        return factor @ factor.mT

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        rows = self._rows(value := as_float(value))
        log_diagonal = value[..., rows * (rows + 3) // 2]
        return (log_diagonal * (rows[::-1] + 2) + np.log(2)).sum(axis=-1)

    def unconstrained_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        n = self.n or shape[-1]
        return (*shape[:-2], n * (n + 1) // 2)


@dataclass(frozen=True, repr=False)
class CholeskyCorrTransform(Transform):
    """The Cholesky factor of an n by n correlation: each lower entry, over its row's diagonal one."""

    n: int

    name = "cholesky_corr"
    ndim_supp = 2

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        factor, (rows, columns) = as_float(value), self._places()
        return factor[..., rows, columns] / factor[..., rows, rows]

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        rows = _arrange(as_float(value), layout_of_correlations(self.n)) + np.eye(self.n)
        return rows / pt.sqrt(pt.square(rows).sum(axis=-1, keepdims=True))

    def log_diagonal(self, value: TensorVariable) -> TensorVariable:
        """The log of the diagonal of `backward(value)`, which keeps its digits at tiny correlations."""
        return -0.5 * pt.log1p(row_squares(as_float(value), self._places()[0], self.n))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return (self.log_diagonal(value) * (np.arange(self.n) + 2.0)).sum(axis=-1)

    def unconstrained_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*shape[:-2], self.n * (self.n - 1) // 2)

    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each unconstrained element."""
        positions = layout_of_correlations(self.n)
        rows, columns = np.nonzero(positions >= 0)
        order = np.argsort(positions[rows, columns])
        return rows[order], columns[order]
