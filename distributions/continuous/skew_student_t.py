"""Jones and Faddy's skewed t distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter, Scaled, Tails
from ppl_logp.distributions.constraints import positive, real
from ppl_logp.distributions.formulas import LOG_2, log1p_square
from ppl_logp.distributions.quantiles import beta_logit_quantile, polished
from ppl_logp.distributions.saddle import beta_saddle, by_shape
from ppl_logp.ops.special import log_beta, log_betainc_logit


class SkewStudentT(Scaled):
    """A t distribution whose left tail has 2 a degrees of freedom and whose right tail has 2 b.

    With w = (x - mu) / (sigma sqrt(a + b)), sigmoid(2 arcsinh(w)) follows Beta(a, b). `lam` is 1 / sigma^2.
    """

    a = Parameter(positive)
    b = Parameter(positive)
    mu = Parameter(real, role="location")

    def __init__(self, a: Any, b: Any, *, mu: Any = 0.0, sigma: Any = None, lam: Any = None) -> None:
        self.a, self.b, self.mu = a, b, mu
        self._set_scale(sigma, lam=lam)

    def _width(self) -> TensorVariable:
        return self.sigma * pt.sqrt(self.a + self.b)

    def _logit(self, value: TensorVariable) -> TensorVariable:
        return 2 * pt.arcsinh((value - self.mu) / self._width())

    def _logp(self, value: TensorVariable) -> TensorVariable:
        a, b, logit = self.a, self.b, self._logit(value)

        def large() -> TensorVariable:
            log_p, log_q = -pt.softplus(-logit), -pt.softplus(logit)
            gap = b * pt.sigmoid(logit) - a * pt.sigmoid(-logit)
            return beta_saddle(a, b, gap, log_p, log_q) + 0.5 * (log_p + log_q) + 2 * LOG_2

        def plain() -> TensorVariable:
            spread = log1p_square((value - self.mu) / self._width())
            return 0.5 * (a - b) * logit - 0.5 * (a + b + 1) * spread - ((a + b - 1) * LOG_2 + log_beta(a, b))

        return by_shape(a + b, value, large, plain) - pt.log(self._width())

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        logit = self._logit(value)
        return log_betainc_logit(self.a, self.b, logit), log_betainc_logit(self.b, self.a, -logit)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        logit = beta_logit_quantile(self.a, self.b, q)
        return polished(self, q, self.mu + self._width() * pt.sinh(0.5 * logit))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        logit = np.log(rng.standard_gamma(self.a, shape)) - np.log(rng.standard_gamma(self.b, shape))
        return self.mu + self.sigma * np.sqrt(self.a + self.b) * np.sinh(0.5 * logit)
