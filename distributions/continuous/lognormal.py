"""The log-normal distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import positive, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI, inside
from ppl_logp.distributions.scales import Scaled
from ppl_logp.ops.special import log_ndtr

__all__ = ["LogNormal", "Lognormal"]


class LogNormal(Scaled):
    """exp(Normal(mu, sigma)), or with the precision tau = 1 / sigma^2."""

    mu = Parameter(real)
    support = positive

    def __init__(self, mu: Any = 0.0, sigma: Any = None, tau: Any = None) -> None:
        self.mu = mu
        self._set_scale(sigma, tau=tau)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        log_x = pt.log(value)
        return -0.5 * pt.square((log_x - self.mu) / self.sigma) - (pt.log(self.sigma) + HALF_LOG_2PI) - log_x

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return log_ndtr((pt.log(value) - self.mu) / self.sigma)

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return log_ndtr((self.mu - pt.log(value)) / self.sigma)

    def _support_point(self) -> Any:
        # The mean of a wide one lies far out in its tail, so that starts from the median.
        return pt.exp(self.mu + pt.switch(self.sigma <= 3, 0.5 * self.sigma**2, 0.0))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside(rng.lognormal(self.mu, self.sigma, shape))


Lognormal = LogNormal
