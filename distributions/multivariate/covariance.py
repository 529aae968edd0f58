"""Covariance matrices, held as Cholesky factors: their constraints, and whitening by them."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.constraints import Condition, Constraint
from ppl_logp.distributions.shapes import format_shape, shape_of, with_last_lengths


class _PositiveDefinite(Constraint):
    description = "symmetric and positive definite"
    ndim = 2

    def _is_met(self, matrix: np.ndarray) -> bool:
        return _is_positive_definite(matrix)

    def check(self, value: Any) -> Condition:
        # A density learns this from the factor, which is NaN where the factorisation fails.
        return True

    def admits(self, value: np.ndarray) -> np.ndarray:
        matrices = value.reshape(-1, *value.shape[-2:])
        return np.array([self._is_met(m) for m in matrices], bool).reshape(value.shape[:-2])


class _PositiveSemidefinite(_PositiveDefinite):
    description = "symmetric and positive semidefinite"

    def _is_met(self, matrix: np.ndarray) -> bool:
        return _is_positive_definite(matrix + (1e-8 * np.trace(matrix) + 1e-300) * np.eye(len(matrix)))


def _is_positive_definite(matrix: np.ndarray) -> bool:
    if not np.isfinite(matrix).all():
        return False
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    # The slack admits a matrix that was inverted numerically, or held in single precision.
    scales = np.sqrt(np.diagonal(matrix))
    return bool(np.all(np.abs(matrix - matrix.T) <= 1e-5 * np.outer(scales, scales)))


class _CholeskyFactor(Constraint):
    description = "a Cholesky factor (triangular, with a positive diagonal) of a positive definite matrix"
    ndim = 2

    def check(self, value: Any) -> Condition:
        return (value.diagonal(axis1=-2, axis2=-1) > 0).all(axis=-1)

    def admits(self, value: np.ndarray) -> np.ndarray:
        return super().admits(value) & (np.triu(value, 1) == 0).all(axis=(-2, -1))


positive_definite = _PositiveDefinite()
positive_semidefinite = _PositiveSemidefinite()
cholesky_factor = _CholeskyFactor()


def as_square(matrix: TensorVariable, label: str) -> TensorVariable:
    if matrix.ndim < 2:
        raise ValueError(f"{label} must be a matrix, but has shape {format_shape(matrix.type.shape)}")
    rows, columns = matrix.type.shape[-2:]
    if None not in (rows, columns) and rows != columns:
        raise ValueError(f"{label} must be square, but has shape {format_shape(matrix.type.shape)}")
    return with_last_lengths(matrix, (rows or columns,) * 2, label)


def half_log_det(factor: TensorVariable) -> TensorVariable:
    """Half the log determinant of factor @ factor.T."""
    return pt.log(factor.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)


def solve_rows(factor: TensorVariable, rows: TensorVariable) -> TensorVariable:
    """inverse(factor) @ row, for each vector along the last axis of `rows` and a lower triangular factor."""
    if factor.ndim > 2 or rows.ndim == 1:
        return pt.linalg.solve_triangular(factor, rows, lower=True, b_ndim=1)
    if rows.ndim == 2 and (rows.type.shape[0] or np.inf) <= (rows.type.shape[1] or 0):
        return pt.linalg.solve_triangular(factor, rows.T, lower=True, b_ndim=2).T
    # With many rows, one small inverse leaves a plain product, which is quicker and visibly linear in them.
    identity = pt.eye(shape_of(factor)[-1], dtype="float64")
    return times_rows(pt.linalg.solve_triangular(factor, identity, lower=True, b_ndim=2), rows)


def times_rows(matrix: TensorVariable, rows: TensorVariable) -> TensorVariable:
    """matrix @ row, for each vector along the last axis of `rows`."""
    if matrix.ndim == 2:
        return pt.dot(rows, matrix.T)
    return (matrix * rows[..., None, :]).sum(axis=-1)
