"""The Weibull distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import nonnegative, positive
from ppl_logp.distributions.formulas import inside, log1mexp_exp, log_power


class Weibull(Continuous):
    """Weibull with shape alpha and scale beta."""

    alpha = Parameter(positive)
    beta = Parameter(positive, role="scale")
    support = nonnegative
    edge_powers = ((0.0, "alpha"),)

    def _log_hazard(self, value: TensorVariable) -> TensorVariable:
        """The log of the cumulative hazard."""
        return self.alpha * (pt.log(value) - pt.log(self.beta))

    def _logp(self, value: TensorVariable) -> TensorVariable:
        rising = log_power(pt.log(value), self.alpha - 1) - self.alpha * pt.log(self.beta)
        return rising + pt.log(self.alpha) - pt.exp(self._log_hazard(value))

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return log1mexp_exp(self._log_hazard(value)), -pt.exp(self._log_hazard(value))

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.beta * pt.exp(pt.log(-pt.log1p(-q)) / self.alpha)

    def _support_point(self) -> Any:
        # With a small shape the mean lies far out in the tail.
        return self.beta * pt.switch(self.alpha >= 0.2, pt.exp(pt.gammaln(1 + 1 / self.alpha)), 1.0)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside(self.beta * rng.weibull(self.alpha, shape))
