"""The Rice distribution."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import nonnegative, positive
from ppl_logp.distributions.tails import ByTails, gaussian_reach, log_mean
from ppl_logp.ops.special import log_i0e


class Rice(ByTails, Continuous):
    """The length of a plane vector with normal noise sigma about one of length nu, or of length b sigma."""

    nu = Parameter(nonnegative)
    b = Parameter(nonnegative)
    sigma = Parameter(positive)
    support = positive

    def __init__(self, nu: Any = None, sigma: Any = None, b: Any = None) -> None:
        chosen = self._choose("nu", "b", nu=nu, b=b)
        self.sigma = 1.0 if sigma is None else sigma
        if chosen == "b":
            self._derive(nu=self.b * self.sigma)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        bessel = _log_bessel(value * (self.nu / self.sigma / self.sigma))
        z = (value - self.nu) / self.sigma
        return bessel - 0.5 * pt.square(z) + pt.log(value) - 2 * pt.log(self.sigma)

    def _log_tails(self, value: TensorVariable) -> Tails:
        x, b, excess = value / self.sigma, self.nu / self.sigma, (value - self.nu) / self.sigma
        # Integrate away from the mode, which is near sqrt(b^2 + 1).
        upward = excess * (x + b) > 1
        direction = pt.switch(upward, pt.ones(()), -1.0)
        reach = gaussian_reach(direction * excess)
        length = pt.switch(upward | (reach < x), reach, x)

        def log_density(step: TensorVariable) -> TensorVariable:
            point = x + direction * step
            return pt.log(point) + _log_bessel(point * b) - step * (direction * excess + 0.5 * step)

        tail = log_mean(log_density, length) + pt.log(length) - 0.5 * pt.square(excess)
        rest = pt.log1mexp(tail)
        return pt.switch(upward, rest, tail), pt.switch(upward, tail, rest)

    def _support_point(self) -> Any:
        return pt.sqrt(pt.square(self.nu) + 0.5 * math.pi * pt.square(self.sigma))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.hypot(rng.normal(self.nu, self.sigma, shape), rng.normal(0.0, self.sigma, shape))


def _log_bessel(x: TensorVariable) -> TensorVariable:
    # log_i0e has a corner at zero; the nudge picks the slope on its right.
    return log_i0e(x + np.array(1e-300))
