"""The gamma distribution, with its chi-squared case and its inverse."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import nonnegative, positive
from ppl_logp.distributions.formulas import inside, log_power
from ppl_logp.distributions.saddle import by_shape, poisson_saddle
from ppl_logp.ops.special import log_gammainc, log_gammaincc


class Gamma(Continuous):
    """Gamma with shape alpha and rate beta, or with mean mu and standard deviation sigma."""

    alpha = Parameter(positive)
    beta = Parameter(positive)
    mu = Parameter(positive)
    sigma = Parameter(positive)
    support = nonnegative
    edge_powers = ((0.0, "alpha"),)

    def __init__(self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None) -> None:
        if self._choose("alpha beta", "mu sigma", alpha=alpha, beta=beta, mu=mu, sigma=sigma) == "mu sigma":
            ratio = self.mu / self.sigma
            self._derive(alpha=pt.square(ratio), beta=ratio / self.sigma)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        alpha, beta, log_x = self.alpha, self.beta, pt.log(value)

        def large() -> TensorVariable:
            saddle = poisson_saddle(alpha, beta * value, pt.log(beta) + log_x) + pt.log(alpha) - log_x
            return pt.switch(log_x > -np.inf, saddle, -np.inf)

        def plain() -> TensorVariable:
            return (alpha * pt.log(beta) - pt.gammaln(alpha)) + log_power(log_x, alpha - 1) - beta * value

        return by_shape(alpha, value, large, plain)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return log_gammainc(self.alpha, self.beta * value), log_gammaincc(self.alpha, self.beta * value)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return pt.gammaincinv(self.alpha, q) / self.beta

    def _support_point(self) -> Any:
        return self.alpha / self.beta

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside(rng.standard_gamma(self.alpha, shape) / self.beta)


class ChiSquared(Gamma):
    """Chi-squared with nu degrees of freedom: Gamma(nu / 2, 1 / 2)."""

    nu = Parameter(positive)

    def __init__(self, nu: Any) -> None:
        self.nu = nu
        self._derive(alpha=0.5 * self.nu, beta=0.5)


class InverseGamma(Continuous):
    """1 / Gamma(alpha, beta), where beta is 1 by default, or with mean mu and standard deviation sigma."""

    alpha = Parameter(positive)
    beta = Parameter(positive)
    mu = Parameter(positive)
    sigma = Parameter(positive)
    support = positive

    def __init__(self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None) -> None:
        chosen = self._choose("alpha beta", "alpha", "mu sigma", alpha=alpha, beta=beta, mu=mu, sigma=sigma)
        if chosen == "alpha":
            self.beta = 1.0
        elif chosen == "mu sigma":
            ratio = pt.square(self.mu / self.sigma)
            self._derive(alpha=2 + ratio, beta=self.mu * (1 + ratio))

    def _logp(self, value: TensorVariable) -> TensorVariable:
        alpha, beta, log_x = self.alpha, self.beta, pt.log(value)
        return by_shape(
            alpha,
            value,
            lambda: poisson_saddle(alpha, beta / value, pt.log(beta) - log_x) + pt.log(alpha) - log_x,
            lambda: (alpha * pt.log(beta) - pt.gammaln(alpha)) - (alpha + 1) * log_x - beta * (1 / value),
        )

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return log_gammaincc(self.alpha, self.beta / value), log_gammainc(self.alpha, self.beta / value)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.beta / pt.gammainccinv(self.alpha, q)

    def _support_point(self) -> Any:
        # The mean where there is one, else the mode.
        return self.beta / pt.switch(self.alpha > 1, self.alpha - 1, self.alpha + 1)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside(self.beta / rng.standard_gamma(self.alpha, shape))
