"""The multivariate normal and Student's t distributions."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import positive, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.multivariate.covariance import (
    as_square,
    cholesky_factor,
    half_log_det,
    positive_definite,
    solve_rows,
    times_rows,
)
from ppl_logp.distributions.shapes import shape_of, with_last_lengths
from ppl_logp.ops.special import log_rising_ratio


class _Elliptical(Multivariate):
    """A family with a centre and a matrix, given as such, as its inverse `tau`, or as its factor `chol`."""

    mu = Parameter(real, ndim=1, role="location")
    cov = Parameter(positive_definite)
    scale = Parameter(positive_definite)
    tau = Parameter(positive_definite)
    chol = Parameter(cholesky_factor)
    tau_chol = Parameter(cholesky_factor)

    def _set_geometry(self, mu: Any, lower: bool, **matrices: Any) -> None:
        self.mu = pt.atleast_1d(as_float(mu, f"mu of {self.label}"))
        name = self._choose(*matrices, **matrices)
        matrix = as_square(self.fields[name], f"{name} of {self.label}")
        if self.mu.type.shape[-1] != 1:
            self.mu = with_last_lengths(self.mu, matrix.type.shape[-1:], f"mu of {self.label}")
            matrix = with_last_lengths(matrix, self.mu.type.shape[-1:] * 2, f"{name} of {self.label}")
        if name == "chol":
            self.chol = matrix if lower else matrix.mT
        else:
            self._derive(**{"tau_chol" if name == "tau" else "chol": pt.linalg.cholesky(matrix, lower=True)})

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return shape_of(self.tau_chol if self.chol is None else self.chol)[-1:]

    def _whiten(self, value: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """The residual in standard units, and the log of the normal density's normalising constant."""
        constant = as_float(self.event_shape[0]) * HALF_LOG_2PI
        if self.chol is None:
            return times_rows(self.tau_chol.mT, value - self.mu), constant - half_log_det(self.tau_chol)
        return solve_rows(self.chol, value - self.mu), constant + half_log_det(self.chol)

    def _correlated_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        factor = np.linalg.inv(self.tau_chol).mT if self.chol is None else np.tril(self.chol)
        noise = rng.standard_normal(shape)
        if factor.shape[-3] == 1:  # Vectors that share a factor take one matrix product.
            return noise @ factor[..., 0, :, :].mT
        return (factor @ noise[..., None])[..., 0]


class MvNormal(_Elliptical):
    """The normal with mean mu and covariance cov, precision tau, or Cholesky factor chol.

    `lower=False` says that chol is the upper factor.
    """

    def __init__(
        self, mu: Any = 0.0, cov: Any = None, *, tau: Any = None, chol: Any = None, lower: bool = True
    ) -> None:
        self._set_geometry(mu, lower, cov=cov, tau=tau, chol=chol)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        z, normaliser = self._whiten(value)
        return -0.5 * pt.square(z).sum(axis=-1) - normaliser

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.mu + self._correlated_noise(rng, shape)


class MvStudentT(_Elliptical):
    """Student's t with nu degrees of freedom, centre mu, and the matrix scale (or Sigma), tau or chol.

    `cov` is one more name for scale. `lower=False` says that chol is the upper factor.
    """

    nu = Parameter(positive)

    def __init__(
        self,
        nu: Any,
        *,
        Sigma: Any = None,
        mu: Any = 0.0,
        scale: Any = None,
        cov: Any = None,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
    ) -> None:
        spellings = [matrix for matrix in (scale, Sigma, cov) if matrix is not None]
        if len(spellings) > 1:
            raise ValueError(f"{self.label} takes only one of scale, Sigma and cov, which mean the same")
        self.nu = nu
        self._set_geometry(mu, lower, scale=spellings[0] if spellings else None, tau=tau, chol=chol)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        z, normaliser = self._whiten(value)
        half_nu, half_length = 0.5 * self.nu, 0.5 * as_float(self.event_shape[0])
        spread = pt.log1p(pt.square(z).sum(axis=-1) / self.nu)
        return (log_rising_ratio(half_nu, half_length) - normaliser) - (half_nu + half_length) * spread

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        stretch = np.sqrt(self.nu / rng.chisquare(self.nu, shape[:-1]))
        return self.mu + stretch[..., None] * self._correlated_noise(rng, shape)
