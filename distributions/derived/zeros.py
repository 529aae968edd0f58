"""Distributions with extra zeros: zero-inflated counts, and hurdles."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Parameter, Tails
from ppl_logp.distributions.constraints import Condition, Constraint, nonnegative, unit_interval
from ppl_logp.distributions.continuous.gamma import Gamma
from ppl_logp.distributions.continuous.lognormal import LogNormal
from ppl_logp.distributions.derived.compound import Compound
from ppl_logp.distributions.discrete.binomial import Bernoulli, Binomial
from ppl_logp.distributions.discrete.negative_binomial import NegativeBinomial
from ppl_logp.distributions.discrete.poisson import Poisson
from ppl_logp.distributions.formulas import capped, log_probabilities
from ppl_logp.distributions.tails import ByTails
from ppl_logp.ops.special import logaddexp


class _WithZeros(Compound, ByTails):
    """Zero with probability 1 - psi, and otherwise a draw that comes from `base`."""

    psi = Parameter(unit_interval)
    base = Component()

    def _set_parts(self, psi: Any, family: type[Distribution], **parameters: Any) -> None:
        self.psi, self.base = psi, self._part(family, **parameters)
        self.dtype = family.dtype

    @property
    def arguments(self) -> dict[str, Any]:
        return {"psi": self.psi, **self.base.arguments}

    @property
    def support(self) -> Constraint:
        return self.base.support

    def _log_tails(self, value: TensorVariable) -> Tails:
        log_psi, log_rest = log_probabilities(self.psi)
        return logaddexp(log_rest, log_psi + self.base.logcdf(value)), log_psi + self.base.logccdf(value)

    def _support_point(self) -> Any:
        return pt.switch(self.psi > 0, self.base.support_point(), 0)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.where(rng.random(shape) < self.psi, self._draw_base(rng, shape), 0)

    def _draw_base(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.base.draw(rng, shape)


class _ZeroInflated(_WithZeros):
    """The base may give zeros too."""

    def _logp(self, value: TensorVariable) -> TensorVariable:
        log_psi, log_rest = log_probabilities(self.psi)
        base_zero = self.base.logp(0.0, check_support=False)
        positive = -self.psi * pt.expm1(base_zero)
        rare = positive < 0.5
        zero = pt.switch(rare, pt.log1p(-positive), logaddexp(log_rest, log_psi + base_zero))
        return pt.switch(value > 0, log_psi + self.base.logp(value, check_support=False), zero)


class _CountHurdle(_WithZeros):
    """The base is truncated to positive counts."""

    def _relations(self) -> dict[str, Condition]:
        return {"mu > 0": self.base.mu > 0}

    def _log_scale(self) -> TensorVariable:
        """The log of the factor by which the base's positive counts are multiplied."""
        return log_probabilities(self.psi)[0] - pt.log1mexp(self.base.logp(0.0, check_support=False))

    def _logp(self, value: TensorVariable) -> TensorVariable:
        positive = self._log_scale() + self.base.logp(value, check_support=False)
        return pt.switch(value > 0, positive, log_probabilities(self.psi)[1])

    def _log_tails(self, value: TensorVariable) -> Tails:
        (log_psi, log_rest), count = log_probabilities(self.psi), pt.maximum(value, 1.0)
        so_far = self.base.logcdf(count)
        positive = so_far + pt.log1mexp(self.base.logp(0.0, check_support=False) - so_far)
        return (
            pt.switch(value > 0, logaddexp(log_rest, self._log_scale() + positive), log_rest),
            pt.switch(value > 0, self._log_scale() + self.base.logccdf(count), log_psi),
        )

    def _support_point(self) -> Any:
        return pt.switch(self.psi > 0, pt.maximum(self.base.support_point(), 1), 0)


class _ContinuousHurdle(_WithZeros):
    """The base has a density on the positive numbers."""

    has_mass_at_lower = True
    support = nonnegative
    singular_points = ()

    def _logp(self, value: TensorVariable) -> TensorVariable:
        log_psi, log_rest = log_probabilities(self.psi)
        density = self.base.logp(pt.switch(value > 0, value, 1.0), check_support=False)
        return pt.switch(value > 0, log_psi + density, log_rest)

    def written_out(self) -> TensorVariable:
        """The same distribution as an expression, in which its point mass shows."""
        return pt.switch(Bernoulli.dist(self.psi, shape=self.shape), self.base.expand(self.shape), 0.0)


class ZeroInflatedPoisson(_ZeroInflated):
    """Poisson(mu) with probability psi, and otherwise zero."""

    def __init__(self, psi: Any, mu: Any) -> None:
        self._set_parts(psi, Poisson, mu=mu)


class ZeroInflatedBinomial(_ZeroInflated):
    """Binomial(n, p) with probability psi, and otherwise zero."""

    def __init__(self, psi: Any, n: Any, p: Any) -> None:
        self._set_parts(psi, Binomial, n=n, p=p)


class ZeroInflatedNegativeBinomial(_ZeroInflated):
    """NegativeBinomial(mu, alpha), or with p and n, with probability psi, and otherwise zero."""

    def __init__(self, psi: Any, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None) -> None:
        self._set_parts(psi, NegativeBinomial, mu=mu, alpha=alpha, p=p, n=n)


class HurdlePoisson(_CountHurdle):
    """A positive Poisson(mu) count with probability psi, and otherwise zero."""

    def __init__(self, psi: Any, mu: Any) -> None:
        self._set_parts(psi, Poisson, mu=mu)

    def _draw_base(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        rest = _time_after_first_event(rng, self.base.mu, shape)
        return 1 + self.base.replace(mu=self.base.mu * rest)._draw(rng, shape)


class HurdleNegativeBinomial(_CountHurdle):
    """A positive NegativeBinomial(mu, alpha) or (p, n) count with probability psi, and otherwise zero."""

    def __init__(self, psi: Any, mu: Any = None, alpha: Any = None, p: Any = None, n: Any = None) -> None:
        self._set_parts(psi, NegativeBinomial, mu=mu, alpha=alpha, p=p, n=n)

    def _draw_base(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # A negative binomial adds up log-series jumps at the events of a Poisson process.
        mu, alpha = self.base.mu, capped(self.base.alpha)
        rest = _time_after_first_event(rng, alpha * np.log1p(mu / alpha), shape)
        first = rng.logseries(np.minimum(mu / (mu + alpha), np.nextafter(1, 0)), shape)
        return first + self.base.replace(mu=mu * rest, alpha=alpha * rest)._draw(rng, shape)


class HurdleGamma(_ContinuousHurdle):
    """Gamma(alpha, beta), or with mu and sigma, with probability psi, and otherwise zero."""

    def __init__(
        self, psi: Any, alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None
    ) -> None:
        self._set_parts(psi, Gamma, alpha=alpha, beta=beta, mu=mu, sigma=sigma)


class HurdleLogNormal(_ContinuousHurdle):
    """LogNormal(mu, sigma), or with the precision tau, with probability psi, and otherwise zero."""

    def __init__(self, psi: Any, mu: Any = 0.0, sigma: Any = None, tau: Any = None) -> None:
        self._set_parts(psi, LogNormal, mu=mu, sigma=sigma, tau=tau)


def _time_after_first_event(rng: np.random.Generator, rate: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """What is left of a unit of time after a Poisson process's first event, given that one falls in it."""
    first = -np.log1p(rng.random(shape) * np.expm1(-rate)) / rate
    return np.maximum(1 - first, np.finfo(float).eps)
