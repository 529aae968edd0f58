"""Counts over several categories: the multinomial, and its ordinal and Dirichlet forms."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Parameter
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import Constraint, JointConstraint, count, positive, probabilities
from ppl_logp.distributions.context import ModelContext
from ppl_logp.distributions.derived.compound import Compound
from ppl_logp.distributions.discrete.ordinal import OrderedLogistic
from ppl_logp.distributions.formulas import either, weighted
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.multivariate.dirichlet import draw_dirichlet
from ppl_logp.distributions.saddle import LARGE, poisson_saddle
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.messages import warn
from ppl_logp.ops.special import log_beta, log_rising


class _Allocation(Multivariate):
    """n items shared among the categories along the last axis."""

    dtype = "int64"
    n = Parameter(count)

    @property
    def _weights(self) -> TensorVariable:
        """Numbers in proportion to the categories' mean counts: the parameter besides n."""
        (weights,) = (value for name, value in self.fields.items() if name != "n")
        return weights

    @property
    def support(self) -> Constraint:
        return JointConstraint(
            "whole numbers, zero or more, that sum to n along the last axis",
            lambda value: count.check(value).all(axis=-1) & pt.eq(value.sum(axis=-1), self.n),
        )

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return shape_of(self._weights)[-1:]

    def _support_point(self) -> Any:
        # Rounding the running totals keeps the sum at n, and gives nothing to a category of weight zero.
        running = self._weights.cumsum(axis=-1)
        totals = pt.round(self.n[..., None] * (running / running[..., -1:]))
        return pt.concatenate([totals[..., :1], totals[..., 1:] - totals[..., :-1]], axis=-1)

    def _allocate(self, rng: np.random.Generator, p: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return rng.multinomial(self.n.astype(np.int64), p / p.sum(axis=-1, keepdims=True), shape[:-1])


class Multinomial(_Allocation):
    """The counts from n trials, each of which falls in category k with probability p[..., k]."""

    p = Parameter(probabilities)

    def __init__(self, n: Any, p: Any) -> None:
        self.n, self.p = n, p
        known = constant_value(self.p)
        if known is None or not np.all(np.isfinite(known) & (known >= 0)):
            return
        sums = known.sum(axis=-1, keepdims=True)
        if np.all(sums > 0) and not np.all(probabilities.check(known)):
            warn(f"p of {self.label} does not sum to 1, so it is rescaled")
            self.p = known / sums

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return _log_multinomial(value, self.n, self.p, pt.log(self.p))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self._allocate(rng, self.p, shape)


class OrderedMultinomial(_Allocation, Compound):
    """The counts of n draws of OrderedLogistic(eta, cutpoints). `compute_p` records NAME_probs."""

    trial = Component()

    def __init__(self, eta: Any, cutpoints: Any, n: Any, compute_p: bool = True) -> None:
        self.trial, self.n = self._part(OrderedLogistic, eta=eta, cutpoints=cutpoints), n
        self.compute_p = compute_p

    def _declare(self, model: ModelContext, name: str, **options: Any) -> Any:
        if not self.compute_p:
            return super()._declare(model, name, **options)
        self._check_records(model, f"{name}_probs")
        variable, dims = super()._declare(model, name, **options), options["dims"]
        p = self._weights if dims is None else pt.broadcast_to(self._weights, shape_of(variable))
        model.add_deterministic(f"{name}_probs", p, dims)
        return variable

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.trial.arguments, "n": self.n}

    @property
    def _weights(self) -> TensorVariable:
        return pt.exp(self.trial._log_table())

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return (self.trial._count(),)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        log_p = self.trial._log_table()
        return _log_multinomial(value, self.n, pt.exp(log_p), log_p)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        below = 1 / (1 + np.exp(self.trial.eta[..., None] - self.trial.cutpoints))
        return self._allocate(rng, np.diff(below, prepend=0.0, append=1.0), shape)


class DirichletMultinomial(_Allocation):
    """A multinomial of n trials whose probabilities are drawn from Dirichlet(a)."""

    a = Parameter(positive, ndim=1)

    def __init__(self, n: Any, a: Any) -> None:
        self.n, self.a = n, a

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return _log_multisets(self.a, value).sum(axis=-1) - _log_multisets(self.a.sum(axis=-1), self.n)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self._allocate(rng, draw_dirichlet(rng, self.a, shape), shape)


def _log_multinomial(
    value: TensorVariable, n: TensorVariable, p: TensorVariable, log_p: TensorVariable
) -> TensorVariable:
    def large() -> TensorVariable:
        # Independent Poisson counts, given their sum.
        total = pt.maximum(n, 1.0)
        mean, log_mean = total[..., None] * p, pt.log(total)[..., None] + log_p
        parts = pt.switch(value > 0, poisson_saddle(pt.maximum(value, 1.0), mean, log_mean), -mean)
        return parts.sum(axis=-1) - poisson_saddle(total, total, pt.log(total))

    def plain() -> TensorVariable:
        ways = pt.gammaln(n + 1) - pt.gammaln(value + 1).sum(axis=-1)
        return ways + weighted(value, log_p).sum(axis=-1)

    return either(n > LARGE, large, plain)


def _log_multisets(a: TensorVariable, k: TensorVariable) -> TensorVariable:
    """The log of the binomial coefficient (a + k - 1 choose k), which keeps its digits if either is huge."""
    return either(
        k > LARGE,
        lambda: -log_beta(a, k + 1) - pt.log(a + k),
        lambda: log_rising(a, k) - pt.gammaln(k + 1),
    )
