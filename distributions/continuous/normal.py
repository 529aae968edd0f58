"""The normal distribution and its positive half."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter, Scaled, Tails
from ppl_logp.distributions.constraints import nonnegative, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI, LOG_2
from ppl_logp.distributions.quantiles import half_normal_quantile, normal_quantile
from ppl_logp.distributions.tails import log_erf, log_erfc
from ppl_logp.ops.special import log_ndtr


class OnNormalScale(Scaled):
    """A family that an increasing function takes to Normal(mu, sigma)."""

    mu = Parameter(real)

    def __init__(self, mu: Any = 0.0, sigma: Any = None, tau: Any = None) -> None:
        self.mu = mu
        self._set_scale(sigma, tau=tau)

    def _to_normal(self, value: TensorVariable) -> TensorVariable:
        return value

    def _logp(self, value: TensorVariable) -> TensorVariable:
        """Without the function's slope, which a subclass adds."""
        z = (self._to_normal(value) - self.mu) / self.sigma
        return -0.5 * pt.square(z) - (pt.log(self.sigma) + HALF_LOG_2PI)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        x = self._to_normal(value)
        return log_ndtr((x - self.mu) / self.sigma), log_ndtr((self.mu - x) / self.sigma)


class Normal(OnNormalScale):
    """Normal(mu=0, sigma=1), or with the precision tau = 1 / sigma^2."""

    mu = Parameter(real, role="location")

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.mu + self.sigma * normal_quantile(q)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.normal(self.mu, self.sigma, shape)


class HalfNormal(Scaled):
    """The absolute value of Normal(0, sigma), or with the precision tau = 1 / sigma^2."""

    support = nonnegative

    def __init__(self, sigma: Any = None, tau: Any = None) -> None:
        self._set_scale(sigma, tau=tau)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return -0.5 * pt.square(value / self.sigma) - (pt.log(self.sigma) + (HALF_LOG_2PI - LOG_2))

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return log_erf(value / self.sigma), log_erfc(value / self.sigma)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.sigma * half_normal_quantile(q)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.abs(rng.normal(0.0, self.sigma, shape))
