"""The normal whose covariance is a Kronecker product, plus noise."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import nonnegative, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.multivariate.covariance import (
    as_square,
    cholesky_factor,
    half_log_det,
    positive_definite,
    positive_semidefinite,
    solve_rows,
)
from ppl_logp.distributions.shapes import shape_of, static_shape, with_last_lengths
from ppl_logp.graph.marks import mark_pairwise


class KroneckerNormal(Multivariate):
    """The normal with mean mu and covariance kron(*covs) + sigma^2 I.

    The matrices may come as their lower factors `chols`, or as `evds`: pairs of eigenvalues and eigenvectors.
    """

    mu = Parameter(real, ndim=1)
    sigma = Parameter(nonnegative)

    def __init__(
        self, mu: Any, covs: Any = None, chols: Any = None, evds: Any = None, sigma: Any = None
    ) -> None:
        given = {name: x for name, x in {"covs": covs, "chols": chols, "evds": evds}.items() if x is not None}
        if len(given) != 1:
            found = " and ".join(given) or "none of them"
            raise ValueError(f"{self.label} takes covs, or chols, or evds, but was given {found}")
        ((name, items),) = given.items()
        if isinstance(items, TensorVariable) or not np.iterable(items) or not (items := list(items)):
            raise TypeError(f"{name} of {self.label} must be a list with an item for each axis of the grid")
        self.mu, self.has_factors = pt.atleast_1d(as_float(mu, f"mu of {self.label}")), name == "chols"
        known = 0.0 if sigma is None else constant_value(as_float(sigma, f"sigma of {self.label}"))
        has_noise = known is None or np.ndim(known) or known != 0
        covariance = positive_semidefinite if has_noise else positive_definite
        self.matrix_names = [f"{name}[{k}]" for k in range(len(items))]
        for key, item in zip(self.matrix_names, items, strict=True):
            label = f"{key} of {self.label}"
            matrix = as_square(
                _from_eigenpair(item, label) if name == "evds" else as_float(item, label), label
            )
            self._add(key, Parameter(cholesky_factor if self.has_factors else covariance), matrix)
        if has_noise:
            self.sigma = sigma
        if self.mu.type.shape[-1] != 1:
            self.mu = with_last_lengths(self.mu, static_shape(self.event_shape), f"mu of {self.label}")

    @property
    def _matrices(self) -> list[Any]:
        return [self.fields[name] for name in self.matrix_names]

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return (math.prod(shape_of(x)[-1] for x in self._matrices),)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        (length,), matrices, z = self.event_shape, self._matrices, value - self.mu
        if self.sigma is not None:
            # The compiler finds the product in this, and never forms it.
            covs = [pt.tril(x) @ pt.tril(x).mT for x in matrices] if self.has_factors else matrices
            noise = pt.square(self.sigma)[..., None, None] * pt.eye(length, dtype="float64")
            factor = mark_pairwise(pt.linalg.cholesky(mark_pairwise(reduce(_kronecker, covs) + noise)))
            z, log_volume = solve_rows(factor, z), half_log_det(factor)
        else:
            log_volume = pt.zeros(())
            for matrix in reversed(matrices):
                factor = matrix if self.has_factors else pt.linalg.cholesky(matrix)
                size = shape_of(matrix)[-1]
                rows = z.reshape((*shape_of(z)[:-1], length // size, size))
                rows = solve_rows(factor if factor.ndim == 2 else factor[..., None, :, :], rows)
                z = rows.mT.reshape((*shape_of(rows)[:-2], length))
                log_volume += as_float(length // size) * half_log_det(factor)
        return -0.5 * pt.square(z).sum(axis=-1) - (log_volume + as_float(length) * HALF_LOG_2PI)

    def _support_point(self) -> Any:
        return self.mu

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        z = rng.standard_normal(shape)
        for matrix in reversed(self._matrices):
            root, size = np.tril(matrix) if self.has_factors else self._root(matrix), matrix.shape[-1]
            z = (root @ z.reshape(*shape[:-1], shape[-1] // size, size).mT).reshape(shape)
        return self.mu + z + (0.0 if self.sigma is None else rng.normal(0.0, self.sigma[..., None], shape))

    def _root(self, matrix: np.ndarray) -> np.ndarray:
        """A smooth kernel's matrix is singular to rounding, and has no Cholesky factor."""
        values, vectors = np.linalg.eigh(matrix)
        if (values[..., 0] < -1e-8 * values[..., -1]).any():
            raise ValueError(f"cannot draw from {self.label}: in some draws a matrix is no covariance")
        return vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


def _from_eigenpair(pair: Any, label: str) -> TensorVariable:
    if not isinstance(pair, Sequence) or len(pair) != 2:
        raise TypeError(
            f"{label} must be a pair: the eigenvalues, and a matrix with the eigenvectors as columns"
        )
    values, vectors = pt.atleast_1d(as_float(pair[0], label)), as_square(as_float(pair[1], label), label)
    values = with_last_lengths(values, vectors.type.shape[-1:], f"the eigenvalues in {label}")
    return (vectors * values[..., None, :]) @ vectors.mT


def _kronecker(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    blocks, size = a[..., :, None, :, None] * b[..., None, :, None, :], shape_of(a)[-1] * shape_of(b)[-1]
    return blocks.reshape((*shape_of(blocks)[:-4], size, size))
