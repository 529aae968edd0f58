"""Dense linear algebra on JAX's arrays. Each function has the results of its routine's NumPy definition."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

_LARGEST_BLOCK = 128
"""Up to this order, fewer calls save more time than fewer operations do."""
_TAYLOR_TERMS = 19  # The first term left out is under 1e-18, for a norm of at most one.


def solve_triangular(
    matrix: Any, right: Any, lower: bool, unit: bool = False, transposed: bool = False
) -> Any:
    """With `transposed`, `lower` describes the transpose of `matrix`, and that is what is inverted."""
    columns = right.reshape(len(right), -1)
    options = {"lower": lower != transposed, "transpose_a": transposed, "unit_diagonal": unit}
    return lax.linalg.triangular_solve(matrix, columns, left_side=True, **options).reshape(right.shape)


def cholesky(matrix: Any) -> Any:
    """The upper factor, from the upper triangle."""
    upper = lax.linalg.cholesky(matrix.T, symmetrize_input=False).T
    return jnp.where(upper[-1, -1] > 0, upper, math.nan)


def symmetric_solution(upper: Any, target: Any) -> Any:
    """The symmetric S for which `upper @ S` is `target` on and above the diagonal.

    By halves that takes 5 n³ / 6 operations, nearly all in products, where two whole solves take 4 n³.
    """
    if (n := len(upper)) <= _LARGEST_BLOCK:
        middle = jnp.triu(jnp.triu(target) @ upper.T)
        half = solve_triangular(upper, middle + jnp.triu(middle, 1).T, lower=False)
        return solve_triangular(upper, half.T, lower=False)
    k = n // 2
    last = symmetric_solution(upper[k:, k:], target[k:, k:])
    first, beside = first_rows(upper[:k], target[:k], last)
    return jnp.block([[first, beside], [beside.T, last]])


def first_rows(upper: Any, target: Any, last: Any) -> tuple[Any, Any]:
    """Given those rows of both and the block of S after them, its block on the diagonal and the next."""
    k = len(upper)
    beside = solve_triangular(upper[:, :k], target[:, k:] - upper[:, k:] @ last, lower=False)
    return symmetric_solution(upper[:, :k], target[:, :k] - upper[:, k:] @ beside.T), beside


def cholesky_pullback(upper: Any, cotangent: Any) -> Any:
    whole = symmetric_solution(upper, cotangent)
    share = jnp.triu(jnp.where(jnp.eye(len(upper), dtype=bool), 0.5 * whole, whole))
    return jnp.where(jnp.isnan(upper[0, 0]), 0.0, share)


def lu(columns: Any) -> list[Any]:
    packed, pivots, rows = lax.linalg.lu(columns.T)
    swaps = jnp.sum(pivots != jnp.arange(len(pivots)))
    return [packed.T, rows.astype(jnp.int64), 1.0 - 2.0 * (swaps % 2)]


def symmetric_eigen(columns: Any, lower: bool) -> list[Any]:
    is_finite = jnp.isfinite(columns).all()
    safe = jnp.where(is_finite, columns.T, 0.0)
    vectors, values = lax.linalg.eigh(safe, lower=lower, symmetrize_input=False)
    return [jnp.where(is_finite, x, math.nan) for x in (values, vectors.T)]


def exponential(matrix: Any) -> Any:
    """By scaling and squaring. JAX's own gives NaN past a fixed number of squarings."""
    norm, identity = abs(matrix).sum(axis=0).max(), jnp.eye(len(matrix))
    squarings = jnp.where(jnp.isfinite(norm), jnp.maximum(jnp.frexp(norm)[1], 0), 0)
    scaled = jnp.ldexp(matrix, -squarings)
    series = lax.fori_loop(
        0, _TAYLOR_TERMS, lambda k, x: identity + scaled @ x / (_TAYLOR_TERMS - k), identity
    )
    return jnp.where(jnp.isfinite(norm), lax.fori_loop(0, squarings, lambda _, x: x @ x, series), math.nan)


def correlate(signal: Any, kernel: Any) -> Any:
    return lax.conv(signal[None, None], kernel[None, None], (1,) * signal.ndim, "VALID")[0, 0]


def unpack(above: Any, diagonal: Any) -> Any:
    n = len(diagonal)
    row, column = (lax.broadcasted_iota(jnp.int64, (n, n), axis) for axis in (0, 1))
    place = jnp.where(row < column, (row * (2 * n - row - 3) >> 1) + column - 1, 0)
    entries = (
        above.at[place].get(mode="promise_in_bounds", wrap_negative_indices=False) if above.size else 0.0
    )
    return jnp.where(row < column, entries, jnp.where(row == column, diagonal, 0.0))


def places_above(n: int) -> np.ndarray:
    """Those of the entries above the diagonal, in the flattened matrix."""
    return np.ravel_multi_index(np.triu_indices(n, 1), (n, n))
