"""Kernels that repeat."""

import math
from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.gp.cov.base import Covariance
from ppl_logp.gp.cov.stationary import OfSquare, Stationary
from ppl_logp.gp.inputs import as_parameter, as_real, for_each_column
from ppl_logp.model.variable import ModelVariable


def _as_period(kernel: Covariance, period: Any) -> TensorVariable:
    label = f"period of {type(kernel).__name__}"
    return for_each_column(as_parameter(period, label, positive=True), kernel.n_dims, label)


def _around_the_circle(kernel: Stationary, period: TensorVariable, X: Any, Xs: Any) -> TensorVariable:
    """The kernel, with sin(π d / period) in place of each difference d."""
    tables = kernel._differences(*kernel._slice(X, Xs))
    sines = [pt.sin(x * (math.pi / (period[k] if period.ndim else period))) for k, x in enumerate(tables)]
    return kernel.full_from_distance(kernel._scaled_squares(sines), squared=True)


class Periodic(OfSquare):
    """exp(-sin²(π d / period) / (2 ls²)). Texts that write exp(-2 sin²(...) / ℓ²) have ℓ = 2 ls."""

    def __init__(
        self,
        input_dim: int,
        period: Any,
        ls: Any = None,
        ls_inv: Any = None,
        active_dims: Sequence[int] | None = None,
    ) -> None:
        super().__init__(input_dim, ls, ls_inv, active_dims)
        self.period = _as_period(self, period)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        return _around_the_circle(self, self.period, X, Xs)

    def power_spectral_density_approx(self, J: Any) -> TensorVariable:
        """The coefficients of the kernel's cosine series, at the harmonics `J`."""
        J = as_real(J, "J")
        return ModelVariable.adopt(pt.switch(J > 0, 2.0, 1.0) * pt.ive(J, 0.25 / pt.square(self.ls)))


class WrappedPeriodic(Covariance):
    """The stationary kernel `cov_func`, given a `period` in the way that Periodic is made from ExpQuad."""

    def __init__(self, cov_func: Stationary, period: Any) -> None:
        if not isinstance(cov_func, Stationary):
            raise TypeError(
                "cov_func of WrappedPeriodic must be one stationary kernel, such as Matern52; "
                "multiply by the amplitude afterwards"
            )
        self.input_dim, self.active_dims = cov_func.input_dim, cov_func.active_dims
        self.cov_func, self.period = cov_func, _as_period(self, period)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        return _around_the_circle(self.cov_func, self.period, X, Xs)

    def diag(self, X: Any) -> TensorVariable:
        return self.cov_func(X, diag=True)


class Circular(Covariance):
    """(1 + tau t) (1 - t) ** tau, where t is the distance around a circle, in half periods, and tau >= 4.

    The circle's length is `period`.
    """

    def __init__(
        self, input_dim: int, period: Any, tau: Any = 4, active_dims: Sequence[int] | None = None
    ) -> None:
        super().__init__(input_dim, active_dims)
        self._require_one_column()
        self.c = _as_period(self, period) / 2
        self.tau = as_parameter(tau, "tau of Circular", positive=True)

    def dist(self, X: Any, Xs: Any) -> TensorVariable:
        """The shorter way around, from each row of `X` to each of `Xs`."""
        (table,) = self._differences(X, Xs)
        return abs(table - 2 * self.c * pt.round(table / (2 * self.c)))

    def weinland(self, t: Any) -> TensorVariable:
        """The covariance at the distance `t`."""
        share = as_real(t, "t") / self.c
        is_inside = share < 1  # Opposite points would have the logarithm of zero in their slope.
        inside = (1 + self.tau * share) * pt.switch(is_inside, 1 - share, 1.0) ** self.tau
        return pt.switch(is_inside, inside, 0.0)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        return self.weinland(self.dist(*self._slice(X, Xs)))

    def diag(self, X: Any) -> TensorVariable:
        return self._ones(X)
