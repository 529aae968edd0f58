"""The beta-binomial distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Discrete, Parameter, Tails
from ppl_logp.distributions.constraints import Constraint, count, integers, positive
from ppl_logp.distributions.formulas import either, log_share
from ppl_logp.distributions.saddle import LARGE, beta_saddle, binomial_mass, log_choose
from ppl_logp.distributions.tails import ByTails, summed_tails
from ppl_logp.ops.special import log_rising


class BetaBinomial(ByTails, Discrete):
    """The successes in n trials whose shared probability follows Beta(alpha, beta)."""

    alpha = Parameter(positive)
    beta = Parameter(positive)
    n = Parameter(count)

    @property
    def support(self) -> Constraint:
        return integers(0.0, self.n, "a whole number from 0 to n")

    def _logp(self, value: TensorVariable) -> TensorVariable:
        a, b, n, failures = self.alpha, self.beta, self.n, self.n - value

        def large() -> TensorVariable:
            # Likelihood times prior over posterior, all taken at the posterior's mean.
            hits, misses = a + value, b + failures
            logs = log_share(hits, misses), log_share(misses, hits)
            gap = (failures * a - value * b) / (hits + misses)
            joint = binomial_mass(value, failures, gap, *logs) + beta_saddle(a, b, -gap, *logs)
            return joint - beta_saddle(hits, misses, pt.zeros(()), *logs)

        def plain() -> TensorVariable:
            ways = log_choose(n, value)
            return ways + log_rising(a, value) + log_rising(b, failures) - log_rising(a + b, n)

        return either(n > 0.1 * LARGE, large, plain)

    def _log_tails(self, value: TensorVariable) -> Tails:
        return summed_tails(self, value, pt.zeros(()), self.n)

    def _support_point(self) -> Any:
        return pt.round(self.n * (self.alpha / (self.alpha + self.beta)))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.binomial(self.n.astype(np.int64), rng.beta(self.alpha, self.beta, shape))
