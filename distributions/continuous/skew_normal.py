"""The skew-normal distribution."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter, Scaled, Tails
from ppl_logp.distributions.constraints import real
from ppl_logp.distributions.formulas import HALF_LOG_2PI, LOG_2, magnitude
from ppl_logp.distributions.tails import ByTails, gaussian_reach, log_erfc, log_mean
from ppl_logp.ops.special import log_ndtr


class SkewNormal(ByTails, Scaled):
    """Density 2 pdf(z) cdf(alpha z) / sigma, with the standard normal pdf and cdf, z = (x - mu) / sigma.

    `tau` is the precision 1 / sigma^2.
    """

    alpha = Parameter(real)
    mu = Parameter(real, role="location")

    def __init__(self, alpha: Any = 1.0, mu: Any = 0.0, sigma: Any = None, tau: Any = None) -> None:
        self.alpha, self.mu = alpha, mu
        self._set_scale(sigma, tau=tau)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        z = (value - self.mu) / self.sigma
        return log_ndtr(self.alpha * z) - 0.5 * pt.square(z) - (pt.log(self.sigma) + (HALF_LOG_2PI - LOG_2))

    def _log_tails(self, value: TensorVariable) -> Tails:
        z = (value - self.mu) / self.sigma
        # Mirrored so that the thin tail is on the left, where it is the integral of the density.
        is_upright = self.alpha > 0
        z, alpha = pt.switch(is_upright, z, -z), magnitude(self.alpha)
        distance = magnitude(z)
        thin = _log_thin_tail(distance, alpha)
        # Tails at -z and z differ by the mass within z of zero, which does not depend on alpha.
        within = pt.erf(distance * math.sqrt(0.5))
        left = pt.switch(z > 0, pt.log(within + pt.exp(thin)), thin)
        beyond = log_erfc(distance)
        right = pt.switch(z > 0, beyond + pt.log1p(-pt.exp(thin - beyond)), pt.log1p(-pt.exp(thin)))
        return pt.switch(is_upright, left, right), pt.switch(is_upright, right, left)

    def _support_point(self) -> Any:
        return self.mu + self.sigma * math.sqrt(2 / math.pi) * pt.sin(pt.arctan(self.alpha))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        folded, free = rng.standard_normal((2, *shape))
        return self.mu + self.sigma * (self.alpha * np.abs(folded) + free) / np.hypot(self.alpha, 1)


def _log_thin_tail(distance: TensorVariable, alpha: TensorVariable) -> TensorVariable:
    """The log of the mass below -distance, where neither argument is negative."""

    def log_density(step: TensorVariable) -> TensorVariable:
        return log_ndtr(-alpha * (distance + step)) - step * (distance + 0.5 * step)

    steepness = pt.sqrt(1 + pt.square(alpha))
    length = gaussian_reach(distance * steepness) / steepness
    return log_mean(log_density, length) + pt.log(length) - 0.5 * pt.square(distance) + (LOG_2 - HALF_LOG_2PI)
