"""The exponentially modified normal distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import positive, real
from ppl_logp.distributions.tails import ByTails, log_mills_drop, log_scaled_tail
from ppl_logp.ops.special import log_ndtr, logaddexp


class ExGaussian(ByTails, Continuous):
    """Normal(mu, sigma) plus an exponential with mean nu."""

    mu = Parameter(real, role="location")
    sigma = Parameter(positive)
    nu = Parameter(positive)

    def __init__(self, mu: Any = 0.0, sigma: Any = 1.0, *, nu: Any) -> None:
        self.mu, self.sigma, self.nu = mu, sigma, nu

    def _log_overshoot(self, value: TensorVariable) -> TensorVariable:
        """The log probability that the sum lies above `value` while its normal part lies below."""
        z, rate = (value - self.mu) / self.sigma, self.sigma / self.nu
        exponent = pt.switch(rate - z > 0, -0.5 * pt.square(z), rate * (0.5 * rate - z))
        return exponent + log_scaled_tail(rate - z)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return self._log_overshoot(value) - pt.log(self.nu)

    def _log_tails(self, value: TensorVariable) -> Tails:
        shortfall = (self.mu - value) / self.sigma
        above = logaddexp(log_ndtr(shortfall), self._log_overshoot(value))
        return log_mills_drop(shortfall, self.sigma / self.nu), above

    def _support_point(self) -> Any:
        return self.mu + self.nu

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.normal(self.mu, self.sigma, shape) + rng.exponential(self.nu, shape)
