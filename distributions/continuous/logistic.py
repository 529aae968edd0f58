"""The logistic distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter
from ppl_logp.distributions.constraints import positive, real


class Logistic(Continuous):
    """Logistic with centre mu and scale s."""

    mu = Parameter(real, role="location")
    s = Parameter(positive, role="scale")

    def __init__(self, mu: Any = 0.0, s: Any = 1.0) -> None:
        self.mu, self.s = mu, s

    def _logp(self, value: TensorVariable) -> TensorVariable:
        falling = -pt.abs((value - self.mu) / self.s)
        return falling - 2 * pt.softplus(falling) - pt.log(self.s)

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return -pt.softplus((self.mu - value) / self.s)

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return -pt.softplus((value - self.mu) / self.s)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.logistic(self.mu, self.s, shape)
