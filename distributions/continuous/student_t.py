"""Student's t distribution and its positive half."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter, Scaled, Tails
from ppl_logp.distributions.constraints import nonnegative, positive_or_infinite, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI, LOG_2, capped, log1p_square
from ppl_logp.distributions.quantiles import beta_logit_quantile, polished
from ppl_logp.ops.special import log_betainc_logit, log_rising_ratio


class StudentT(Scaled):
    """Student's t with nu degrees of freedom, centre mu and scale sigma, or precision lam = 1 / sigma^2."""

    nu = Parameter(positive_or_infinite)
    mu = Parameter(real, role="location")

    def __init__(self, nu: Any, mu: Any = 0.0, *, sigma: Any = None, lam: Any = None) -> None:
        self.nu, self.mu = nu, mu
        self._set_scale(sigma, lam=lam)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return _log_density(capped(self.nu), value - self.mu, self.sigma)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        nu = capped(self.nu)
        return _log_cdf(nu, (value - self.mu) / self.sigma), _log_cdf(nu, (self.mu - value) / self.sigma)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        distance = _rough_distance(self.nu, 2 * pt.minimum(q, 1 - q))
        return polished(self, q, self.mu + self.sigma * pt.sign(q - 0.5) * distance)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.mu + self.sigma * rng.standard_t(capped(self.nu), shape)


class HalfStudentT(Scaled):
    """The absolute value of StudentT(nu, 0, sigma), or with the precision lam = 1 / sigma^2."""

    nu = Parameter(positive_or_infinite)
    support = nonnegative

    def __init__(self, nu: Any, sigma: Any = None, lam: Any = None) -> None:
        self.nu = nu
        self._set_scale(sigma, lam=lam)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return _log_density(capped(self.nu), value, self.sigma) + LOG_2

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        nu, z = capped(self.nu), value / self.sigma
        return log_betainc_logit(0.5, 0.5 * nu, 2 * pt.log(z) - pt.log(nu)), _log_both_tails(nu, z)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        line = 0.5 * q * pt.exp(-_log_peak(capped(self.nu)))
        return polished(self, q, self.sigma * pt.switch(q < 1e-6, line, _rough_distance(self.nu, 1 - q)))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.sigma * np.abs(rng.standard_t(capped(self.nu), shape))


def _log_peak(nu: TensorVariable) -> TensorVariable:
    return log_rising_ratio(0.5 * nu, 0.5) - HALF_LOG_2PI


def _log_density(nu: TensorVariable, residual: TensorVariable, sigma: TensorVariable) -> TensorVariable:
    return (_log_peak(nu) - pt.log(sigma)) - 0.5 * (nu + 1) * log1p_square(residual / (sigma * pt.sqrt(nu)))


def _log_both_tails(nu: TensorVariable, distance: TensorVariable) -> TensorVariable:
    return log_betainc_logit(0.5 * nu, 0.5, pt.log(nu) - 2 * pt.log(distance))


def _rough_distance(nu: TensorVariable, both_tails: TensorVariable) -> TensorVariable:
    nu = pt.minimum(nu, 1e8)  # Beyond this the beta's quantile rounds to one.
    return pt.sqrt(nu) * pt.exp(-0.5 * beta_logit_quantile(0.5 * nu, 0.5, both_tails))


def _log_cdf(nu: TensorVariable, z: TensorVariable) -> TensorVariable:
    # The tails' formula has no slope at the centre, where a straight line is exact to rounding.
    central = pt.square(z) * (1 + 1 / nu) < 1e-16
    line = pt.log1p(2 * pt.exp(_log_peak(nu)) * pt.switch(central, z, 0.0)) - LOG_2
    tail = _log_both_tails(nu, pt.switch(central, 1.0, pt.abs(z))) - LOG_2
    return pt.switch(central, line, pt.switch(z < 0, tail, pt.log1p(-pt.exp(tail))))
