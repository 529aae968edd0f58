"""The Cauchy distribution and its positive half."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter
from ppl_logp.distributions.constraints import nonnegative, positive, real
from ppl_logp.distributions.formulas import LOG_2, LOG_PI, log1p_square, log_share, magnitude

__all__ = ["Cauchy", "HalfCauchy"]


class Cauchy(Continuous):
    """Cauchy with centre alpha and scale beta."""

    alpha = Parameter(real, role="location")
    beta = Parameter(positive, role="scale")

    def __init__(self, alpha: Any, beta: Any) -> None:
        self.alpha, self.beta = alpha, beta

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return -log1p_square((value - self.alpha) / self.beta) - (pt.log(self.beta) + LOG_PI)

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return _log_angle_share(self.beta, self.alpha - value)

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return _log_angle_share(self.beta, value - self.alpha)

    def _support_point(self) -> Any:
        return self.alpha

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.alpha + self.beta * rng.standard_cauchy(shape)


class HalfCauchy(Continuous):
    """The absolute value of Cauchy(0, beta)."""

    beta = Parameter(positive, role="scale")
    support = nonnegative

    def __init__(self, beta: Any) -> None:
        self.beta = beta

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return -log1p_square(value / self.beta) - (pt.log(self.beta) + (LOG_PI - LOG_2))

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return log_share(pt.arctan2(value, self.beta), pt.arctan2(self.beta, value))

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return log_share(pt.arctan2(self.beta, value), pt.arctan2(value, self.beta))

    def _support_point(self) -> Any:
        return self.beta

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.beta * np.abs(rng.standard_cauchy(shape))


def _log_angle_share(scale: TensorVariable, offset: TensorVariable) -> TensorVariable:
    """The log of the mass above `offset`."""
    tail = pt.arctan2(scale, magnitude(offset)) / math.pi
    return pt.switch(offset > 0, pt.log(tail), pt.log1p(-tail))
