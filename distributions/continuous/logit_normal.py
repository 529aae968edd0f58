"""The logit-normal distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.constraints import open_unit_interval
from ppl_logp.distributions.continuous.normal import OnNormalScale
from ppl_logp.distributions.formulas import inside, log_odds, log_probabilities
from ppl_logp.distributions.quantiles import normal_quantile
from ppl_logp.ops.special import log_ndtr


class LogitNormal(OnNormalScale):
    """sigmoid(Normal(mu, sigma)), or with the precision tau = 1 / sigma^2."""

    support = open_unit_interval

    def _to_normal(self, value: TensorVariable) -> TensorVariable:
        return log_odds(value)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return super()._logp(value) - pt.add(*log_probabilities(value))

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return log_ndtr(-((log_odds(value) - self.mu) / self.sigma))

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return pt.sigmoid(self.mu + self.sigma * normal_quantile(q))

    def _support_point(self) -> Any:
        return pt.sigmoid(pt.clip(self.mu, -700.0, 36.0))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside(1 / (1 + np.exp(-rng.normal(self.mu, self.sigma, shape))), 1.0)
