"""The triangular distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import Condition, Constraint, interval, real
from ppl_logp.distributions.formulas import LOG_2
from ppl_logp.distributions.tails import ByTails


class Triangular(ByTails, Continuous):
    """A density that rises in a straight line from lower to its mode c, and falls to upper."""

    lower = Parameter(real, default=0.0)
    upper = Parameter(real, default=1.0)
    c = Parameter(real, default=0.5)

    @property
    def support(self) -> Constraint:
        return interval(self.lower, self.upper)

    def _relations(self) -> dict[str, Condition]:
        return {
            "lower < upper": self.lower < self.upper,
            "lower <= c <= upper": (self.lower <= self.c) & (self.c <= self.upper),
        }

    def _side(self, value: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        """Whether the density rises at `value`, the distance to that side's end, and that side's width."""
        rises = (value < self.c) | (self.c >= self.upper)
        distance = pt.switch(rises, value - self.lower, self.upper - value)
        return rises, distance, pt.switch(rises, self.c - self.lower, self.upper - self.c)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        _, distance, width = self._side(value)
        return pt.log(distance / width) + (LOG_2 - pt.log(self.upper - self.lower))

    def _log_tails(self, value: TensorVariable) -> Tails:
        rises, distance, width = self._side(value)
        corner = pt.log(distance) + pt.log(distance / width)
        to_mode = pt.switch(rises, self.c - value, value - self.c)
        other_side = pt.switch(rises, self.upper - self.c, self.c - self.lower)
        rest = pt.log(other_side + to_mode * (1 + distance / width))
        return pt.switch(rises, corner, rest), pt.switch(rises, rest, corner)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        width, rise, fall = self.upper - self.lower, self.c - self.lower, self.upper - self.c

        def reach(mass: TensorVariable, rest: TensorVariable, near: Any, far: Any) -> TensorVariable:
            """The distance from one end within which `mass` lies."""
            past_mode = width * (near + mass * far) / (width + pt.sqrt(rest * width * far))
            return pt.switch(mass * width < near, pt.sqrt(mass) * pt.sqrt(width * near), past_mode)

        return pt.switch(
            q < 0.5, self.lower + reach(q, 1 - q, rise, fall), self.upper - reach(1 - q, q, fall, rise)
        )

    def _support_point(self) -> Any:
        return (self.lower + self.upper + self.c) / 3

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.triangular(self.lower, self.c, self.upper, shape)
