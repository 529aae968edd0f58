"""The exponential distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import nonnegative, positive
from ppl_logp.distributions.formulas import log1mexp_exp


class Exponential(Continuous):
    """Exponential with rate lam, 1 by default, or with scale = 1 / lam."""

    lam = Parameter(positive)
    scale = Parameter(positive, role="scale")
    support = nonnegative

    def __init__(self, lam: Any = None, *, scale: Any = None) -> None:
        chosen = self._choose("lam", "scale", "", lam=lam, scale=scale)
        if chosen == "scale":
            self._derive(lam=1 / self.scale)
        elif not chosen:
            self.lam = 1.0

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return pt.log(self.lam) - self.lam * value

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return log1mexp_exp(pt.log(self.lam) + pt.log(value)), -self.lam * value

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return -pt.log1p(-q) / self.lam

    def _support_point(self) -> Any:
        return 1 / self.lam

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_exponential(shape) / self.lam
