"""The hypergeometric distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Discrete, Parameter, Tails
from ppl_logp.distributions.constraints import Condition, Constraint, count, integers
from ppl_logp.distributions.formulas import log_share
from ppl_logp.distributions.saddle import binomial_mass
from ppl_logp.distributions.tails import ByTails, summed_tails


class HyperGeometric(ByTails, Discrete):
    """The marked items among n drawn without replacement from N, of which k are marked."""

    N = Parameter(count)
    k = Parameter(count)
    n = Parameter(count)

    @property
    def support(self) -> Constraint:
        return integers(*self._extremes(), "a whole number from max(0, n + k - N) to min(n, k)")

    def _extremes(self) -> tuple[TensorVariable, TensorVariable]:
        return pt.maximum(self.n + self.k - self.N, 0.0), pt.minimum(self.n, self.k)

    def _relations(self) -> dict[str, Condition]:
        return {"k <= N": self.k <= self.N, "n <= N": self.n <= self.N}

    def _logp(self, value: TensorVariable) -> TensorVariable:
        # Were each item drawn by itself with probability n / N, this would be a ratio of binomial masses.
        N, k, n = self.N, self.k, self.n
        logs = log_share(n, N - n), log_share(N - n, n)
        gap = (k * n - value * N) / pt.maximum(N, 1.0)
        marked = binomial_mass(value, k - value, gap, *logs)
        unmarked = binomial_mass(n - value, N - k - (n - value), -gap, *logs)
        return marked + unmarked - binomial_mass(n, N - n, pt.zeros(()), *logs)

    def _log_tails(self, value: TensorVariable) -> Tails:
        return summed_tails(self, value, *self._extremes())

    def _support_point(self) -> Any:
        return pt.floor((self.n + 1) * (self.k + 1) / (self.N + 2))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        marked, unmarked, drawn = (x.astype(np.int64) for x in (self.k, self.N - self.k, self.n))
        if max(marked.max(initial=0), unmarked.max(initial=0)) >= 10**9:
            raise ValueError(f"cannot draw from {self.label}: k and N - k must each be under a billion")
        return rng.hypergeometric(marked, unmarked, drawn, shape)
