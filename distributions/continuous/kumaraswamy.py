"""The Kumaraswamy distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import positive, unit_interval
from ppl_logp.distributions.formulas import inside, log1mexp_exp, log_power, log_probabilities
from ppl_logp.ops.special import log_beta


class Kumaraswamy(Continuous):
    """On the unit interval, with P(X > x) = (1 - x^a)^b."""

    a = Parameter(positive)
    b = Parameter(positive)
    support = unit_interval
    edge_powers = ((0.0, "a"), (1.0, "b"))

    def _log_rest(self, value: TensorVariable) -> TensorVariable:
        """log(1 - x^a)."""
        return pt.log1mexp(self.a * log_probabilities(value)[0])

    def _logp(self, value: TensorVariable) -> TensorVariable:
        log_x = log_probabilities(value)[0]
        powers = log_power(log_x, self.a - 1) + log_power(self._log_rest(value), self.b - 1)
        return powers + (pt.log(self.a) + pt.log(self.b))

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        power, log_rest = self.a * log_probabilities(value)[0], self._log_rest(value)
        below = log1mexp_exp(pt.log(self.b) + pt.switch(power < -40, power, pt.log(-log_rest)))
        return below, self.b * log_rest

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return pt.exp(log1mexp_exp(pt.log(-pt.log1p(-q)) - pt.log(self.b)) / self.a)

    def _support_point(self) -> Any:
        log_average = pt.log(self.b) + log_beta(1 + 1 / self.a, self.b)
        return pt.exp(pt.clip(log_average, -700.0, -1e-15))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return inside((-np.expm1(-rng.standard_exponential(shape) / self.b)) ** (1 / self.a), 1.0)
