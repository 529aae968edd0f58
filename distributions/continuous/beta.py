"""The beta distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import open_unit_interval, positive, unit_interval
from ppl_logp.distributions.formulas import complement, inside, log_odds, log_power, log_probabilities
from ppl_logp.distributions.quantiles import polished
from ppl_logp.distributions.saddle import beta_saddle, by_shape, favours_speed
from ppl_logp.ops.special import log_beta, log_betainc_logit


class Beta(Continuous):
    """Beta(alpha, beta), or with mean mu and either standard deviation sigma or size nu = alpha + beta."""

    alpha = Parameter(positive)
    beta = Parameter(positive)
    mu = Parameter(open_unit_interval)
    sigma = Parameter(positive)
    nu = Parameter(positive)
    support = unit_interval
    edge_powers = ((0.0, "alpha"), (1.0, "beta"))

    def __init__(
        self, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None, nu: Any = None
    ) -> None:
        chosen = self._choose(
            "alpha beta", "mu sigma", "mu nu", alpha=alpha, beta=beta, mu=mu, sigma=sigma, nu=nu
        )
        if chosen != "alpha beta":
            rest = complement(self.mu)
            size = self.nu if chosen == "mu nu" else self.mu * rest / pt.square(self.sigma) - 1
            self._derive(alpha=self.mu * size, beta=rest * size)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        a, b, (log_x, log_rest) = self.alpha, self.beta, log_probabilities(value)

        def large() -> TensorVariable:
            saddle = beta_saddle(a, b, b * value - a * complement(value), log_x, log_rest)
            log_edges = log_x + log_rest
            return pt.switch(log_edges > -np.inf, saddle - log_edges, -np.inf)

        def plain() -> TensorVariable:
            powers = log_power(log_x, a - 1) + log_power(log_rest, b - 1)
            if self.nu is not None and favours_speed(a, value):  # In a regression, all rows share nu.
                return powers - pt.gammaln(a) - pt.gammaln(b) + pt.gammaln(self.nu)
            return powers - log_beta(a, b)

        return by_shape(pt.minimum(a, b), value, large, plain)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        a, b, logit = self.alpha, self.beta, log_odds(value)
        return log_betainc_logit(a, b, logit), log_betainc_logit(b, a, -logit)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return polished(self, q, pt.betaincinv(self.alpha, self.beta, q))

    def _support_point(self) -> Any:
        return pt.minimum(self.alpha / (self.alpha + self.beta), np.nextafter(1.0, 0.0))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside(rng.beta(self.alpha, self.beta, shape), 1.0)
