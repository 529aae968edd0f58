"""The Wald, or inverse Gaussian, distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import Constraint, Range, nonnegative, positive
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.tails import ByTails, log_mills_drop, log_scaled_tail
from ppl_logp.distributions.transforms.scalar import log
from ppl_logp.ops.special import log_ndtr, logaddexp


class Wald(ByTails, Continuous):
    """Inverse Gaussian with two of mean mu, precision lam and shape phi = lam / mu, shifted by alpha."""

    mu = Parameter(positive)
    lam = Parameter(positive)
    phi = Parameter(positive)
    alpha = Parameter(nonnegative)

    def __init__(self, mu: Any = None, lam: Any = None, phi: Any = None, alpha: Any = 0.0) -> None:
        chosen = self._choose("mu lam", "mu phi", "lam phi", "mu", mu=mu, lam=lam, phi=phi)
        if chosen == "mu":
            self.lam = 1.0
        elif chosen == "mu phi":
            self._derive(lam=self.mu * self.phi)
        elif chosen == "lam phi":
            self._derive(mu=self.lam / self.phi)
        self.alpha = alpha

    @property
    def support(self) -> Constraint:
        return Range("above alpha", self.alpha, open_lower=True, transform=log)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        x = value - self.alpha
        residual = (x - self.mu) / self.mu * (1 / pt.sqrt(x))
        normaliser = 0.5 * pt.log(self.lam) - HALF_LOG_2PI
        density = -0.5 * self.lam * pt.square(residual) + normaliser - 1.5 * pt.log(x)
        # The log transform does not keep a free variable above alpha.
        return pt.switch(x > 0, density, -np.inf)

    def _log_tails(self, value: TensorVariable) -> Tails:
        x = value - self.alpha
        root = pt.sqrt(self.lam) / pt.sqrt(x)
        z = root * ((x - self.mu) / self.mu)
        reflected = log_scaled_tail(root * (x / self.mu + 1)) - 0.5 * pt.square(z)
        return logaddexp(log_ndtr(z), reflected), log_mills_drop(z, 2 * root)

    def _support_point(self) -> Any:
        return self.alpha + self.mu

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # The two roots of the chi-squared statistic are mu * ratio and mu / ratio; this form does not cancel.
        half = 0.5 * self.mu / self.lam * rng.chisquare(1, shape)
        ratio = 1 + half + np.sqrt(half) * np.sqrt(half + 2)
        return self.alpha + self.mu * np.where(rng.random(shape) * (1 + ratio) < 1, ratio, 1 / ratio)
