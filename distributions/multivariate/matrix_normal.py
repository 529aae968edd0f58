"""The matrix normal distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import real
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.multivariate.covariance import (
    as_square,
    cholesky_factor,
    half_log_det,
    positive_definite,
    solve_rows,
)
from ppl_logp.distributions.shapes import fits_into, format_shape, shape_of


class MatrixNormal(Multivariate):
    """A normal matrix with mean mu, one covariance among its rows and another among its columns.

    Those are `rowcov` and `colcov`, or their lower Cholesky factors `rowchol` and `colchol`.
    """

    event_ndim = 2
    mu = Parameter(real, ndim=2, role="location")
    rowcov = Parameter(positive_definite)
    rowchol = Parameter(cholesky_factor)
    colcov = Parameter(positive_definite)
    colchol = Parameter(cholesky_factor)

    def __init__(
        self, mu: Any, rowcov: Any = None, rowchol: Any = None, colcov: Any = None, colchol: Any = None
    ) -> None:
        self.mu = pt.atleast_2d(as_float(mu, f"mu of {self.label}"))
        for side, cov, chol in (("row", rowcov, rowchol), ("col", colcov, colchol)):
            given = {f"{side}cov": cov, f"{side}chol": chol}
            name = self._choose(*given, **given)
            matrix = as_square(self.fields[name], f"{name} of {self.label}")
            if chol is None:
                self._derive(**{f"{side}chol": pt.linalg.cholesky(matrix, lower=True)})
        if not fits_into(shape_of(self.mu)[-2:], self.event_shape):
            raise ValueError(
                f"mu of {self.label} has shape {format_shape(shape_of(self.mu))}, "
                f"but its covariances are those of a matrix of shape {format_shape(self.event_shape)}"
            )

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return (shape_of(self.rowchol)[-1], shape_of(self.colchol)[-1])

    def _logp(self, value: TensorVariable) -> TensorVariable:
        z = value - self.mu
        for factor in (self.colchol, self.rowchol):
            z = solve_rows(factor if factor.ndim == 2 else factor[..., None, :, :], z).mT
        rows, columns = map(as_float, self.event_shape)
        log_volume = columns * half_log_det(self.rowchol) + rows * half_log_det(self.colchol)
        return -0.5 * pt.square(z).sum(axis=(-2, -1)) - (log_volume + rows * columns * HALF_LOG_2PI)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.mu + np.tril(self.rowchol) @ rng.standard_normal(shape) @ np.tril(self.colchol).mT
