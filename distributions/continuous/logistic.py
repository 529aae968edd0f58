"""The logistic distribution."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import positive, real
from ppl_logp.distributions.formulas import log_odds


class Logistic(Continuous):
    """Logistic with centre mu and scale s."""

    mu = Parameter(real, role="location", default=0.0)
    s = Parameter(positive, role="scale", default=1.0)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        falling = -pt.abs((value - self.mu) / self.s)
        return falling - 2 * pt.softplus(falling) - pt.log(self.s)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return -pt.softplus((self.mu - value) / self.s), -pt.softplus((value - self.mu) / self.s)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.mu + self.s * log_odds(q)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.logistic(self.mu, self.s, shape)
