"""The log-normal distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.constraints import positive
from ppl_logp.distributions.continuous.normal import OnNormalScale
from ppl_logp.distributions.formulas import inside
from ppl_logp.distributions.quantiles import normal_quantile


class LogNormal(OnNormalScale):
    """exp(Normal(mu, sigma)), or with the precision tau = 1 / sigma^2."""

    support = positive

    def _to_normal(self, value: TensorVariable) -> TensorVariable:
        return pt.log(value)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return super()._logp(value) - pt.log(value)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return pt.exp(self.mu + self.sigma * normal_quantile(q))

    def _support_point(self) -> Any:
        # The mean of a wide one lies far out in its tail, so that starts from the median.
        return pt.exp(self.mu + pt.switch(self.sigma <= 3, 0.5 * self.sigma**2, 0.0))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside(rng.lognormal(self.mu, self.sigma, shape))


Lognormal = LogNormal
