"""Transforms that act on each element by itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.transforms.base import Transform


@dataclass(frozen=True, repr=False)
class _Stateless(Transform):
    """All instances of such a class are equal, so they stay equal across pickling."""


class Log(_Stateless):
    """(0, inf) to the real line."""

    name = "log"

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.log(as_float(value))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.exp(as_float(value))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return as_float(value)


class LogExpM1(_Stateless):
    """(0, inf) to the real line, by the inverse of softplus: like log near zero and linear far from it."""

    name = "log_exp_m1"

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        value = as_float(value)
        return value + pt.log1mexp(-value)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.softplus(as_float(value))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return -pt.softplus(-as_float(value))


class LogOdds(_Stateless):
    """(0, 1) to the real line."""

    name = "logodds"

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        value = as_float(value)
        return pt.log(value) - pt.log1p(-value)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.sigmoid(as_float(value))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return _log_sigmoid_slope(as_float(value))


class Circular(_Stateless):
    """Angles: the sampler moves on the real line, and `backward` wraps its position into [-pi, pi]."""

    name = "circular"

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return as_float(value)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        value = as_float(value)
        return pt.arctan2(pt.sin(value), pt.cos(value))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros_like(as_float(value))


class Interval(Transform):
    """(lower, upper) to the real line. A bound may be None, infinite in places, or depend on variables.

    `bounds_fn(rng, size, *parameters)` gives the bounds from the distribution's parameters instead; the first
    two arguments are None and exist for functions written for PyMC.
    """

    name = "interval"

    def __init__(
        self, lower: Any = None, upper: Any = None, *, bounds_fn: Callable[..., tuple[Any, Any]] | None = None
    ) -> None:
        if (bounds_fn is None) == (lower is None and upper is None):
            raise ValueError("Interval takes either a lower or upper bound (or both), or bounds_fn")
        self.lower = None if lower is None else as_float(lower, "the lower bound of Interval")
        self.upper = None if upper is None else as_float(upper, "the upper bound of Interval")
        self.bounds_fn = bounds_fn
        low, high = (None if b is None else constant_value(b) for b in (self.lower, self.upper))
        if low is not None and high is not None and not np.all(low < high):
            raise ValueError(f"Interval needs lower < upper, but lower is {low} and upper is {high}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Interval) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        bounds = (b.signature() if isinstance(b, pt.TensorConstant) else b for b in (self.lower, self.upper))
        return (*bounds, self.bounds_fn)

    def for_parameters(self, parameters: Sequence[TensorVariable]) -> Transform:
        return self if self.bounds_fn is None else Interval(*self.bounds_fn(None, None, *parameters))

    @property
    def inputs(self) -> list[TensorVariable]:
        return [bound for bound in (self.lower, self.upper) if bound is not None]

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        x = as_float(value)
        return self._by_finite_bounds(
            both=lambda a, b: pt.log(x - a) - pt.log(b - x),
            only_lower=lambda a: pt.log(x - a),
            only_upper=lambda b: pt.log(b - x),
            neither=x,
        )

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        u = as_float(value)

        def between(a: TensorVariable, b: TensorVariable) -> TensorVariable:
            # Measured from the nearer bound, the result keeps its digits there and never rounds past it.
            if (start := constant_value(a)) is not None and start.ndim == 0 and start == 0:
                return b * pt.sigmoid(u)
            gap = (b - a) * pt.sigmoid(pt.switch(u < 0, u, -u))
            return pt.switch(u < 0, a + gap, b - gap)

        return self._by_finite_bounds(between, lambda a: a + pt.exp(u), lambda b: b - pt.exp(u), u)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        u = as_float(value)
        return self._by_finite_bounds(
            # Bounds that cross leave no interval to land in.
            both=lambda a, b: pt.switch(a < b, pt.log(b - a), -np.inf) + _log_sigmoid_slope(u),
            only_lower=lambda a: u,
            only_upper=lambda b: u,
            neither=pt.zeros_like(u),
        )

    def _by_finite_bounds(
        self,
        both: Callable[[TensorVariable, TensorVariable], TensorVariable],
        only_lower: Callable[[TensorVariable], TensorVariable],
        only_upper: Callable[[TensorVariable], TensorVariable],
        neither: TensorVariable,
    ) -> TensorVariable:
        if self.bounds_fn is not None:
            raise ValueError("an Interval with bounds_fn has no bounds until a variable is declared with it")
        a, b = self.lower, self.upper
        return _if_finite(
            a,
            lambda: _if_finite(b, lambda: both(a, b), lambda: only_lower(a)),
            lambda: _if_finite(b, lambda: only_upper(b), lambda: neither),
        )


def _if_finite(
    bound: TensorVariable | None, then: Callable[[], TensorVariable], otherwise: Callable[[], TensorVariable]
) -> TensorVariable:
    """A switch on whether `bound` is finite, which builds one branch where that is known already."""
    if bound is None:
        return otherwise()
    if (known := constant_value(bound)) is not None:
        if np.isfinite(known).all():
            return then()
        if np.isinf(known).all():
            return otherwise()
    return pt.switch(pt.isinf(bound), otherwise(), then())


def _log_sigmoid_slope(u: TensorVariable) -> TensorVariable:
    return -pt.softplus(-u) - pt.softplus(u)


log = Log()
log_exp_m1 = LogExpM1()
logodds = LogOdds()
circular = Circular()
