"""The weights of a truncated Dirichlet process."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import positive
from ppl_logp.distributions.formulas import inside
from ppl_logp.distributions.multivariate.dirichlet import OnSimplex
from ppl_logp.ops.special import logaddexp


class StickBreakingWeights(OnSimplex):
    """K + 1 weights. Each of the first K is a Beta(1, alpha) share of what the earlier ones left."""

    alpha = Parameter(positive)

    def __init__(self, alpha: Any, K: Any) -> None:
        self.alpha, self.K = alpha, self._whole_number("K", K, least=1)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "K": pt.constant(self.K)}

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return (self.K + 1,)

    def _density(self, x: TensorVariable, log_x: TensorVariable) -> TensorVariable:
        # The log of what is left before each break, by sums over spans that double.
        left, span = log_x[..., 1:], 1
        while span < self.K:
            left = pt.concatenate(
                [logaddexp(left[..., :-span], left[..., span:]), left[..., -span:]], axis=-1
            )
            span *= 2
        density = self.K * pt.log(self.alpha) + self.alpha * log_x[..., -1] - left.sum(axis=-1)
        return pt.switch(log_x[..., -1] > -np.inf, density, -np.inf)

    def _weights(self, log_kept: Any, library: Any) -> Any:
        """From the log of the share that each break leaves."""
        log_left = log_kept.cumsum(axis=-1)
        taken = library.exp(log_left - log_kept) * -library.expm1(log_kept)
        return library.concatenate([taken, library.exp(log_left[..., -1:])], axis=-1)

    def _support_point(self) -> Any:
        """The mean, but that the last weight stays clear of underflow."""
        log_kept = -pt.minimum(pt.log1p(1 / self.alpha), 600 / self.K)
        return self._weights(log_kept[..., None] * np.ones(self.K), pt)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        log_kept = -rng.standard_exponential((*shape[:-1], self.K)) / self.alpha[..., None]
        return inside(self._weights(log_kept, np))
