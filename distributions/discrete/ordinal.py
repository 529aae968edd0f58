"""Ordinal outcomes: the number of cutpoints that a noisy latent value lies above."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter, Tails
from ppl_logp.distributions.constraints import Condition, positive, real
from ppl_logp.distributions.context import ModelContext
from ppl_logp.distributions.discrete.categorical import Categories, count_passed
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.distributions.tails import log_scaled_mass
from ppl_logp.ops.special import log_ndtr

# Stands for the outermost cutpoints. Unlike infinity, it leaves every partial derivative finite.
_FAR = 1e100


class _Ordinal(Categories):
    eta = Parameter(real)
    cutpoints = Parameter(real, ndim=1)
    compute_p: bool

    def _relations(self) -> dict[str, Condition]:
        rises = self.cutpoints[..., :-1] <= self.cutpoints[..., 1:]
        return {"cutpoints[i] <= cutpoints[i + 1]": rises.all(axis=-1)}

    def _declare(self, model: ModelContext, name: str, **options: Any) -> Any:
        if not self.compute_p:
            return super()._declare(model, name, **options)
        self._check_records(model, f"{name}_probs")
        variable = super()._declare(model, name, **options)
        model.add_deterministic(f"{name}_probs", pt.exp(self._log_table()))
        return variable

    def _count(self) -> Any:
        return shape_of(self.cutpoints)[-1] + 1

    def _edges(self) -> tuple[TensorVariable, TensorVariable]:
        """The lower and the upper cutpoint of each label."""
        end = pt.full((*shape_of(self.cutpoints)[:-1], 1), np.array(_FAR), dtype="float64")
        return pt.concatenate([-end, self.cutpoints], axis=-1), pt.concatenate([self.cutpoints, end], axis=-1)

    def _log_table(self) -> TensorVariable:
        """The log probability of each label, along a last axis."""
        widened = {name: x[..., None] for name, x in self.fields.items() if name != "cutpoints"}
        return self.replace(**widened)._log_mass(lambda table: table)

    def _log_mass(self, pick: Callable[[TensorVariable], TensorVariable]) -> TensorVariable:
        """The log probability of the labels whose entries `pick` takes from a table."""
        raise NotImplementedError

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return self._log_mass(lambda table: self._pick(table, value))

    def _headroom(self, value: TensorVariable) -> TensorVariable:
        return self._pick(self._edges()[1], value) - self.eta

    def _support_point(self) -> Any:
        return pt.argmax(self._log_table(), axis=-1)


class OrderedLogistic(_Ordinal):
    """The number of the ascending `cutpoints` that lie below a latent Logistic(eta, 1) value.

    `compute_p` records each label's probability as NAME_probs.
    """

    def __init__(self, eta: Any, cutpoints: Any, compute_p: bool = True) -> None:
        self.eta, self.cutpoints, self.compute_p = eta, cutpoints, compute_p

    def _log_mass(self, pick: Callable[[TensorVariable], TensorVariable]) -> TensorVariable:
        # A difference of two sigmoids is this product, in which nothing cancels.
        lower, upper = self._edges()
        width = pick(pt.log1mexp(lower - upper))
        return width - pt.softplus(pick(lower) - self.eta) - pt.softplus(self.eta - pick(upper))

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        headroom = self._headroom(value)
        return -pt.softplus(-headroom), -pt.softplus(headroom)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return count_passed(rng.logistic(self.eta, 1.0, shape), self.cutpoints)


class OrderedProbit(_Ordinal):
    """The number of the ascending `cutpoints` that lie below a latent Normal(eta, sigma) value.

    `compute_p` records each label's probability as NAME_probs.
    """

    sigma = Parameter(positive)

    def __init__(self, eta: Any, cutpoints: Any, sigma: Any = 1.0, compute_p: bool = True) -> None:
        self.eta, self.cutpoints, self.sigma, self.compute_p = eta, cutpoints, sigma, compute_p

    def _log_mass(self, pick: Callable[[TensorVariable], TensorVariable]) -> TensorVariable:
        lower, upper = map(pick, self._edges())
        low, high = (lower - self.eta) / self.sigma, (upper - self.eta) / self.sigma
        nearest = pt.switch(low > 0, low, pt.switch(high < 0, high, 0.0))
        return log_scaled_mass(low, high, (upper - lower) / self.sigma) - 0.5 * pt.square(nearest)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        headroom = self._headroom(value)
        return log_ndtr(headroom / self.sigma), log_ndtr(-headroom / self.sigma)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return count_passed(rng.normal(self.eta, self.sigma, shape), self.cutpoints)
