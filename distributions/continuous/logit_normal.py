"""The logit-normal distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import open_unit_interval, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI, inside, log_odds, log_probabilities
from ppl_logp.distributions.scales import Scaled
from ppl_logp.ops.special import log_ndtr

__all__ = ["LogitNormal"]


class LogitNormal(Scaled):
    """sigmoid(Normal(mu, sigma)), or with the precision tau = 1 / sigma^2."""

    mu = Parameter(real)
    support = open_unit_interval

    def __init__(self, mu: Any = 0.0, sigma: Any = None, tau: Any = None) -> None:
        self.mu = mu
        self._set_scale(sigma, tau=tau)

    def _standardise(self, value: TensorVariable) -> TensorVariable:
        return (log_odds(value) - self.mu) / self.sigma

    def _logp(self, value: TensorVariable) -> TensorVariable:
        log_x, log_rest = log_probabilities(value)
        return (
            -0.5 * pt.square(self._standardise(value))
            - (pt.log(self.sigma) + HALF_LOG_2PI)
            - (log_x + log_rest)
        )

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return log_ndtr(self._standardise(value))

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return log_ndtr(-self._standardise(value))

    def _support_point(self) -> Any:
        return pt.sigmoid(pt.clip(self.mu, -700.0, 36.0))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside(1 / (1 + np.exp(-rng.normal(self.mu, self.sigma, shape))), 1.0)
