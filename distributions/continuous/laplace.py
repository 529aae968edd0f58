"""The Laplace distribution and its asymmetric form."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import open_unit_interval, positive, real
from ppl_logp.distributions.formulas import LOG_2, complement, log1p_square


class Laplace(Continuous):
    """Laplace with centre mu and scale b."""

    mu = Parameter(real, role="location")
    b = Parameter(positive, role="scale")

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return -pt.abs(value - self.mu) / self.b - (pt.log(self.b) + LOG_2)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        kappa = pt.ones(())
        return _log_cdf((value - self.mu) / self.b, kappa), _log_cdf((self.mu - value) / self.b, kappa)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.mu + self.b * pt.switch(q < 0.5, pt.log(2 * q), -pt.log(2 * (1 - q)))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.laplace(self.mu, self.b, shape)


class AsymmetricLaplace(Continuous):
    """Falls at rate b kappa above mu and b / kappa below it. q = kappa^2 / (1 + kappa^2) lies below."""

    kappa = Parameter(positive)
    q = Parameter(open_unit_interval)
    mu = Parameter(real, role="location")
    b = Parameter(positive)

    def __init__(self, kappa: Any = None, mu: Any = None, b: Any = None, q: Any = None) -> None:
        if self._choose("kappa", "q", kappa=kappa, q=q) == "q":
            self._derive(kappa=pt.sqrt(self.q / complement(self.q)))
        self.mu, self.b = mu, b

    def _logp(self, value: TensorVariable) -> TensorVariable:
        residual = value - self.mu
        slope = pt.switch(residual > 0, -self.b * self.kappa, self.b / self.kappa)
        return slope * residual + (pt.log(self.b) - pt.log(self.kappa + 1 / self.kappa))

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        mu, b, kappa = self.mu, self.b, self.kappa
        return _log_cdf((value - mu) * b, kappa), _log_cdf((mu - value) * b, 1 / kappa)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        below = pt.log(q) + log1p_square(1 / self.kappa)
        above = -pt.log1p(-q) - log1p_square(self.kappa)
        return self.mu + pt.switch(above > 0, above / self.kappa, below * self.kappa) / self.b

    def _support_point(self) -> Any:
        return self.mu + (1 / self.kappa - self.kappa) / self.b

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        up, down = rng.standard_exponential((2, *shape))
        return self.mu + (up / self.kappa - down * self.kappa) / self.b


def _log_cdf(z: TensorVariable, kappa: TensorVariable) -> TensorVariable:
    log_above = -kappa * pt.switch(z > 0, z, 0.0) - log1p_square(kappa)
    return pt.switch(z > 0, pt.log1mexp(log_above), z / kappa - log1p_square(1 / kappa))
