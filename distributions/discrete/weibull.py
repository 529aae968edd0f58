"""The discrete Weibull distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Discrete, Parameter
from ppl_logp.distributions.constraints import count, open_unit_interval, positive
from ppl_logp.distributions.formulas import LOG_2, log_probabilities


class DiscreteWeibull(Discrete):
    """Counts with P(X >= x) = q^(x^beta)."""

    q = Parameter(open_unit_interval)
    beta = Parameter(positive)
    support = count

    def _logp(self, value: TensorVariable) -> TensorVariable:
        log_q, x = log_probabilities(self.q)[0], pt.maximum(value, 1.0)
        power = pt.exp(self.beta * pt.log(x))
        growth = pt.switch(value > 0, power * pt.expm1(self.beta * pt.log1p(1 / x)), 1.0)
        return pt.switch(value > 0, power, 0.0) * log_q + pt.log1mexp(growth * log_q)

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return pt.exp(self.beta * pt.log1p(value)) * log_probabilities(self.q)[0]

    def _support_point(self) -> Any:
        median = pt.ceil((-LOG_2 / pt.log(self.q)) ** (1 / self.beta)) - 1
        return pt.clip(median, 0.0, 2.0**53)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        continuous = (rng.standard_exponential(shape) / -np.log(self.q)) ** (1 / self.beta)
        return self._as_counts(np.floor(continuous))
