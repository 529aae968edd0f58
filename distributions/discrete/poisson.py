"""The Poisson distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Discrete, Parameter, Tails
from ppl_logp.distributions.constraints import count, nonnegative
from ppl_logp.distributions.formulas import either, weighted
from ppl_logp.distributions.saddle import LARGE, poisson_saddle
from ppl_logp.ops.special import log_gammainc, log_gammaincc


class Poisson(Discrete):
    """Poisson with mean mu, which may be zero."""

    mu = Parameter(nonnegative)
    support = count

    def _logp(self, value: TensorVariable) -> TensorVariable:
        log_mu = pt.log(self.mu)
        return either(
            value > LARGE,
            lambda: poisson_saddle(pt.maximum(value, 1.0), self.mu, log_mu),
            lambda: weighted(value, log_mu) - self.mu - pt.gammaln(value + 1),
        )

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return log_gammaincc(value + 1, self.mu), log_gammainc(value + 1, self.mu)

    def _support_point(self) -> Any:
        return pt.floor(self.mu)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self._poisson_draws(rng, self.mu, shape)
