"""The uniform distribution on whole numbers."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Discrete, Parameter, Tails
from ppl_logp.distributions.constraints import Condition, Constraint, integer, integers
from ppl_logp.distributions.formulas import log_share


class DiscreteUniform(Discrete):
    """Each whole number from lower to upper, both included, is equally likely."""

    lower = Parameter(integer)
    upper = Parameter(integer)

    @property
    def support(self) -> Constraint:
        return integers(self.lower, self.upper, "a whole number from lower to upper")

    def _relations(self) -> dict[str, Condition]:
        return {"lower <= upper": self.lower <= self.upper}

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return pt.zeros_like(value) - pt.log1p(self.upper - self.lower)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        below, above = value - self.lower + 1, self.upper - value
        return log_share(below, above), log_share(above, below)

    def _support_point(self) -> Any:
        return pt.floor(0.5 * (self.lower + self.upper))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.integers(self.lower.astype(np.int64), self.upper.astype(np.int64), shape, endpoint=True)
