"""Successes in independent trials: the Bernoulli and binomial distributions."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Discrete, Parameter, Tails
from ppl_logp.distributions.constraints import (
    Constraint,
    boolean,
    count,
    extended_real,
    integers,
    unit_interval,
)
from ppl_logp.distributions.formulas import either, log_odds, log_probabilities, log_sequence, logit_behind
from ppl_logp.distributions.saddle import LARGE, binomial_saddle, log_choose
from ppl_logp.ops.special import log_betainc_logit


class _Trials(Discrete):
    """A family with a probability of success, given as p or as logit_p."""

    p = Parameter(unit_interval)
    logit_p = Parameter(extended_real)

    def _logit(self) -> TensorVariable | None:
        return logit_behind(self.p) if self.logit_p is None else self.logit_p

    def _probabilities(self) -> tuple[TensorVariable, TensorVariable]:
        """Those of success and of failure."""
        logit = self._logit()
        return (self.p, 1 - self.p) if logit is None else (pt.sigmoid(logit), pt.sigmoid(-logit))

    def _log_probabilities(self) -> tuple[TensorVariable, TensorVariable]:
        return log_probabilities(self._probabilities()[0])

    def _drawn_p(self) -> np.ndarray:
        return self.p if self.logit_p is None else 1 / (1 + np.exp(-self.logit_p))


class Bernoulli(_Trials):
    """1 with probability p, or sigmoid(logit_p), and otherwise 0."""

    support = boolean

    def __init__(self, p: Any = None, logit_p: Any = None) -> None:
        self._choose("p", "logit_p", p=p, logit_p=logit_p)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        if (logit := self._logit()) is None:
            return pt.switch(value > 0, *self._log_probabilities())
        return -pt.softplus((1 - 2 * value) * logit)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        return self._log_probabilities()[::-1]

    def _support_point(self) -> Any:
        return self._probabilities()[0] >= 0.5

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.random(shape) < self._drawn_p()


class Binomial(_Trials):
    """The successes in n trials, each with probability p or sigmoid(logit_p)."""

    n = Parameter(count)

    def __init__(self, n: Any, p: Any = None, logit_p: Any = None) -> None:
        self.n = n
        self._choose("p", "logit_p", p=p, logit_p=logit_p)

    @property
    def support(self) -> Constraint:
        return integers(0.0, self.n, "a whole number from 0 to n")

    def _logp(self, value: TensorVariable) -> TensorVariable:
        failures = self.n - value

        def large() -> TensorVariable:
            p, q = self._probabilities()
            a, b = pt.maximum(value, 1.0), pt.maximum(failures, 1.0)
            return binomial_saddle(a, b, b * p - a * q, *self._log_probabilities())

        def plain() -> TensorVariable:
            return log_choose(self.n, value) + log_sequence(self._probabilities()[0], value, self.n)

        return either((value > LARGE) & (failures > LARGE), large, plain)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        a, b, logit = value + 1, self.n - value, log_odds(self._probabilities()[0])
        return log_betainc_logit(b, a, -logit), log_betainc_logit(a, b, logit)

    def _support_point(self) -> Any:
        return pt.round(self.n * self._probabilities()[0])

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.binomial(self.n.astype(np.int64), self._drawn_p(), shape)
