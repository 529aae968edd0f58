"""The normal distribution, cut off at one end or both."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter, Scaled, Tails
from ppl_logp.distributions.constraints import Condition, Constraint, extended_real, interval, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.tails import ByTails, log_scaled_mass, log_scaled_tail


class TruncatedNormal(ByTails, Scaled):
    """Normal(mu, sigma) between lower and upper, either of which may be None or infinite.

    Everything is measured from the mode, so that nothing large cancels when the interval is far from mu.
    `tau` is the precision 1 / sigma^2.
    """

    mu = Parameter(real)
    lower = Parameter(extended_real)
    upper = Parameter(extended_real)

    def __init__(
        self, mu: Any = 0.0, sigma: Any = None, *, tau: Any = None, lower: Any = None, upper: Any = None
    ) -> None:
        self.mu = mu
        self._set_scale(sigma, tau=tau)
        self._choose("lower upper", "lower", "upper", "", lower=lower, upper=upper)

    @property
    def support(self) -> Constraint:
        return interval(self.lower, self.upper)

    def _relations(self) -> dict[str, Condition]:
        if self.lower is None and self.upper is None:
            return {}
        lower, upper = self._bounds()
        return {"lower < upper": lower < upper}

    def _bounds(self) -> tuple[Any, Any]:
        return -np.inf if self.lower is None else self.lower, np.inf if self.upper is None else self.upper

    def _mode(self, lower: Any, upper: Any) -> TensorVariable:
        mode = self.mu if lower is None else pt.switch(self.mu < lower, lower, self.mu)
        return mode if upper is None else pt.switch(self.mu > upper, upper, mode)

    def _log_height(self, x: TensorVariable) -> TensorVariable:
        """The log density at x, less that at the mode."""
        mode = self._mode(self.lower, self.upper)
        distance = (x - mode) / self.sigma
        return -distance * (0.5 * distance + (mode - self.mu) / self.sigma)

    def _log_mass(self, lower: Any, upper: Any) -> TensorVariable:
        """The normal's mass between two bounds, scaled by the height of its highest point there."""
        mu, sigma = self.mu, self.sigma
        if lower is None:
            return pt.zeros_like(mu) if upper is None else log_scaled_tail((mu - upper) / sigma)
        if upper is None:
            return log_scaled_tail((lower - mu) / sigma)
        return log_scaled_mass((lower - mu) / sigma, (upper - mu) / sigma, (upper - lower) / sigma)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        normaliser = self._log_mass(self.lower, self.upper) + pt.log(self.sigma) + HALF_LOG_2PI
        return self._log_height(value) - normaliser

    def _log_tails(self, value: TensorVariable) -> Tails:
        sides = (self.lower, value), (value, self.upper)
        below, above = (self._log_mass(*ends) + self._log_height(self._mode(*ends)) for ends in sides)
        return below, above

    def _support_point(self) -> Any:
        lower, upper = self._bounds()
        middle = 0.5 * lower + 0.5 * upper
        one_sided = pt.switch(pt.isinf(lower), pt.switch(pt.isinf(upper), self.mu, upper - 1), lower + 1)
        return pt.switch(pt.isinf(lower) | pt.isinf(upper), one_sided, middle)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        from scipy.special import log_ndtr, ndtri_exp

        lower, upper = self._bounds()
        # Inversion keeps its digits in the lower tail, so an interval above mu is mirrored.
        scale = np.where(upper - self.mu > self.mu - lower, -self.sigma, self.sigma)
        ends = log_ndtr((lower - self.mu) / scale), log_ndtr((upper - self.mu) / scale)
        share = rng.random(shape)
        z = ndtri_exp(np.logaddexp(ends[0] + np.log(share), ends[1] + np.log1p(-share)))
        return np.clip(self.mu + scale * z, lower, upper)
