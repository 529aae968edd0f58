"""Distributions with a doubly exponential left tail: Gumbel's and Moyal's."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import positive, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI, LOG_2, log1mexp_exp
from ppl_logp.distributions.tails import log_erf, log_erfc


class Gumbel(Continuous):
    """The distribution of maxima, with mode mu and scale beta."""

    mu = Parameter(real, role="location")
    beta = Parameter(positive, role="scale")

    def _logp(self, value: TensorVariable) -> TensorVariable:
        shortfall = (self.mu - value) / self.beta
        return shortfall - pt.exp(shortfall) - pt.log(self.beta)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        shortfall = (self.mu - value) / self.beta
        return -pt.exp(shortfall), log1mexp_exp(shortfall)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.mu - self.beta * pt.log(-pt.log(q))

    def _support_point(self) -> Any:
        return self.mu + np.euler_gamma * self.beta

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gumbel(self.mu, self.beta, shape)


class Moyal(Continuous):
    """mu - sigma log(Z^2), where Z is standard normal."""

    mu = Parameter(real, role="location", default=0.0)
    sigma = Parameter(positive, role="scale", default=1.0)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        shortfall = (self.mu - value) / self.sigma
        return 0.5 * (shortfall - pt.exp(shortfall)) - (pt.log(self.sigma) + HALF_LOG_2PI)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        log_z = 0.5 * (self.mu - value) / self.sigma
        far_out = log_z + (LOG_2 - HALF_LOG_2PI)
        above = pt.switch(log_z < -40, far_out, log_erf(pt.exp(pt.maximum(log_z, -41.0))))
        return log_erfc(pt.exp(log_z)), above

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.mu - self.sigma * (LOG_2 + 2 * pt.log(pt.erfcinv(q)))

    def _support_point(self) -> Any:
        return self.mu + (np.euler_gamma + LOG_2) * self.sigma

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.mu - self.sigma * np.log(rng.chisquare(1, shape))
