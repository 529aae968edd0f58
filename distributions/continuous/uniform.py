"""Constant densities: on an interval, and the improper ones on a line and a half-line."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import Condition, Constraint, interval, positive, real
from ppl_logp.distributions.formulas import LOG_2, log_share


class Uniform(Continuous):
    """Uniform between lower and upper."""

    lower = Parameter(real, default=0.0)
    upper = Parameter(real, default=1.0)

    @property
    def support(self) -> Constraint:
        return interval(self.lower, self.upper)

    def _relations(self) -> dict[str, Condition]:
        return {"lower < upper": self.lower < self.upper}

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return pt.zeros_like(value) - pt.log(self.upper - self.lower)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        below, above = value - self.lower, self.upper - value
        return log_share(below, above), log_share(above, below)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        width = self.upper - self.lower
        return pt.switch(q < 0.5, self.lower + q * width, self.upper - (1 - q) * width)

    def _support_point(self) -> Any:
        return 0.5 * self.lower + 0.5 * self.upper

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(self.lower, self.upper, shape)


class _Improper(Continuous):
    is_improper = True

    def __init__(self) -> None:
        """It has no parameters."""

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return pt.zeros_like(value)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        raise NotImplementedError(f"{self.label} is improper, so it has no quantiles")

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError(f"cannot draw from {self.label}, which is improper; give it a proper prior")


class Flat(_Improper):
    """A log density of zero on the whole line. Half of its mass lies below any finite value."""

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return pt.full_like(value, -LOG_2)

    def _support_point(self) -> Any:
        return 0.0


class HalfFlat(_Improper):
    """A log density of zero on the positive numbers. All of its mass lies above any finite value."""

    support = positive

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return pt.full_like(value, -np.inf)

    def _support_point(self) -> Any:
        return 1.0
