"""The Cauchy distribution and its positive half."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import nonnegative, positive, real
from ppl_logp.distributions.formulas import LOG_2, LOG_PI, log1p_square
from ppl_logp.distributions.tails import ByTails


class Cauchy(ByTails, Continuous):
    """Cauchy with centre alpha and scale beta."""

    alpha = Parameter(real, role="location")
    beta = Parameter(positive, role="scale")

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return -log1p_square((value - self.alpha) / self.beta) - (pt.log(self.beta) + LOG_PI)

    def _log_tails(self, value: TensorVariable) -> Tails:
        return _log_angle(self.beta, self.alpha - value), _log_angle(self.beta, value - self.alpha)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        # In a tail, the angle is measured from the pole, where it keeps its digits.
        tail = pt.sign(q - 0.5) / pt.tan(np.pi * pt.minimum(q, 1 - q))
        return self.alpha + self.beta * pt.switch(pt.abs(q - 0.5) < 0.25, pt.tan(np.pi * (q - 0.5)), tail)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.alpha + self.beta * rng.standard_cauchy(shape)


class HalfCauchy(ByTails, Continuous):
    """The absolute value of Cauchy(0, beta)."""

    beta = Parameter(positive, role="scale")
    support = nonnegative

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return -log1p_square(value / self.beta) - (pt.log(self.beta) + (LOG_PI - LOG_2))

    def _log_tails(self, value: TensorVariable) -> Tails:
        return _log_angle(value, self.beta), _log_angle(self.beta, value)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self.beta * pt.switch(q < 0.5, pt.tan(np.pi / 2 * q), 1 / pt.tan(np.pi / 2 * (1 - q)))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.beta * np.abs(rng.standard_cauchy(shape))


def _log_angle(rise: TensorVariable, run: TensorVariable) -> TensorVariable:
    """log(arctan2(rise, run)). The slope of a tiny angle would underflow before the logarithm restored it."""
    is_tiny = rise < 1e-9 * run
    angle = pt.switch(is_tiny, rise, pt.arctan2(rise, run))
    return pt.log(angle) - pt.log(pt.switch(is_tiny, run, 1.0))
