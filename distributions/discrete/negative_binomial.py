"""Failures before successes: the negative binomial and geometric distributions."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Discrete, Parameter, Tails
from ppl_logp.distributions.constants import argument_of
from ppl_logp.distributions.constraints import (
    count,
    integers,
    nonnegative,
    nonzero_probability,
    positive,
    positive_or_infinite,
)
from ppl_logp.distributions.formulas import (
    capped,
    complement,
    either,
    log_probabilities,
    log_sequence,
    weighted,
)
from ppl_logp.distributions.saddle import LARGE, binomial_saddle
from ppl_logp.ops.special import log_betainc_logit, log_rising_ratio


class NegativeBinomial(Discrete):
    """Counts with mean mu and variance mu + mu^2 / alpha, or failures before success n, at rate p."""

    mu = Parameter(nonnegative)
    alpha = Parameter(positive_or_infinite)
    p = Parameter(nonzero_probability)
    n = Parameter(positive)
    support = count

    def __init__(self, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None) -> None:
        self._choose("mu alpha", "p n", "mu n", "p alpha", mu=mu, alpha=alpha, p=p, n=n)
        if alpha is None:
            self._derive(alpha=self.n)
        if mu is None:
            self._derive(mu=self.alpha * complement(self.p) / self.p)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        mu, alpha = self.mu, capped(self.alpha)
        eta = argument_of(mu, ps.Exp)
        log_p = -pt.log1p(mu / alpha) if eta is None else -pt.softplus(eta - pt.log(alpha))

        def large() -> TensorVariable:
            k = pt.maximum(value, 1.0)
            gap = (k - mu) * (alpha / (alpha + mu))
            return binomial_saddle(alpha, k, gap, log_p, -pt.log1p(alpha / mu)) - pt.log1p(k / alpha)

        def plain() -> TensorVariable:
            ways = log_rising_ratio(alpha, value) - pt.gammaln(value + 1)
            return ways + weighted(value, pt.log(mu)) + (alpha + value) * log_p

        return either(value > LARGE, large, plain)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        alpha = capped(self.alpha)
        below = log_betainc_logit(alpha, value + 1, pt.log(alpha) - pt.log(self.mu))
        return below, log_betainc_logit(value + 1, alpha, pt.log(self.mu) - pt.log(alpha))

    def _support_point(self) -> Any:
        return pt.floor(self.mu)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        alpha = capped(self.alpha)
        return self._poisson_draws(rng, self.mu * (rng.standard_gamma(alpha, shape) / alpha), shape)


class Geometric(Discrete):
    """The number of the trial that first succeeds, from 1 upward, where each does with probability p."""

    p = Parameter(nonzero_probability)
    support = integers(1.0, None, "a whole number, 1 or more")

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return log_sequence(self.p, 1.0, value)

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return value * log_probabilities(self.p)[1]

    def _support_point(self) -> Any:
        return pt.round(1 / self.p)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self._as_counts(1 + np.floor(rng.standard_exponential(shape) / -np.log1p(-self.p)))
