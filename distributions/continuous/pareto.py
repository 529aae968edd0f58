"""The Pareto distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter
from ppl_logp.distributions.constraints import Constraint, interval, positive
from ppl_logp.distributions.formulas import LOG_2
from ppl_logp.distributions.saddle import by_shape


class Pareto(Continuous):
    """A power law with exponent alpha, from m upward."""

    alpha = Parameter(positive)
    m = Parameter(positive, role="scale")

    @property
    def support(self) -> Constraint:
        return interval(self.m, None, "at least m")

    def _logp(self, value: TensorVariable) -> TensorVariable:
        alpha, log_x = self.alpha, pt.log(value)
        return by_shape(
            alpha,
            value,
            lambda: pt.log(alpha) - log_x + self._logccdf(value),
            lambda: (pt.log(alpha) + alpha * pt.log(self.m)) - (alpha + 1) * log_x,
        )

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        near = pt.log1p((value - self.m) / self.m)
        return -self.alpha * pt.switch(value < 2 * self.m, near, pt.log(value) - pt.log(self.m))

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.m * pt.exp(-pt.log1p(-q) / self.alpha)

    def _support_point(self) -> Any:
        # The median, held where it neither overflows nor rounds to m.
        return self.m * pt.exp(pt.clip(LOG_2 / self.alpha, 1e-15, 50.0))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.m * np.exp(rng.standard_exponential(shape) / self.alpha)
