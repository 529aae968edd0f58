"""Truncation: a distribution restricted to an interval, and normalised again."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import Condition, Range
from ppl_logp.distributions.continuous.normal import Normal
from ppl_logp.distributions.continuous.truncated_normal import TruncatedNormal
from ppl_logp.distributions.derived.bounded import Bounded
from ppl_logp.distributions.derived.tail_draws import draw_between
from ppl_logp.distributions.parameters import as_float
from ppl_logp.distributions.tails import ByTails, Tails
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.distributions.transforms.scalar import Interval

__all__ = ["Truncated"]

# Where the log tails at the two bounds differ by less, their difference has lost too many digits.
_NARROW = 1e-4


class Truncated(Bounded, ByTails):
    """dist, given that it lies between lower and upper (both included)."""

    #: The same distribution as a family of its own, whose formulas are leaner and keep more digits.
    closed_form = Component()

    def __init__(self, dist: Any, lower: Any = None, upper: Any = None, max_n_steps: int = 10_000) -> None:
        self._set_bounds(dist, lower, upper)
        if dist.has_mass_at_lower:
            raise ValueError(
                f"{self.label} cannot truncate {dist.name}, which mixes a density with point masses"
            )
        self.max_n_steps = max_n_steps
        if type(dist) is Normal:
            bounds = {"lower": self.lower, "upper": self.upper}
            self._derive(closed_form=self._part(TruncatedNormal, mu=dist.mu, sigma=dist.sigma, **bounds))
        support = self.support
        if support.lower is not None and support.upper is not None:
            ok = constant_value(as_float(support.upper) - support.lower)
            if ok is not None and np.any(ok < 0 if self.is_discrete else ok <= 0):
                raise ValueError(
                    f"{self.label} has nothing between its bounds: it needs lower < upper, "
                    f"with some of the support of {dist.name} between them"
                )

    def _relations(self) -> dict[str, Condition]:
        if self.lower is None or self.upper is None:
            return {}
        if self.is_discrete:
            return {"lower <= upper": self.lower <= self.upper}
        return {"lower < upper": self.lower < self.upper}

    @property
    def _ends(self) -> tuple[Any, Any]:
        """The least and greatest values within the bounds."""
        if not self.is_discrete:
            return self.lower, self.upper
        return (
            None if self.lower is None else pt.ceil(self.lower),
            None if self.upper is None else pt.floor(self.upper),
        )

    @property
    def support(self) -> Range:
        inner, (lower, upper) = self.base.support, self._ends
        lower, upper = _tighter(lower, inner.lower, pt.maximum), _tighter(upper, inner.upper, pt.minimum)
        description = f"between lower and upper, and {inner.description}"
        return Range(
            description, lower, upper, inner.open_lower and self.lower is None, whole=self.is_discrete
        )

    def default_transform(self) -> Transform | None:
        if self.is_discrete:
            return None
        support = self.support
        return Interval(-np.inf if support.lower is None else support.lower, support.upper)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        if self.closed_form is not None:
            return self.closed_form._logp(value)
        mass = self._log_mass(*self._ends)
        return pt.switch(mass > -np.inf, self.base.logp(value) - mass, -np.inf)

    def _log_mass(self, lower: Any, upper: Any) -> TensorVariable:
        """The base's log probability of lying between two values, both included, from its nearer tail."""
        base, before = self.base, lower - 1 if self.is_discrete and lower is not None else lower
        if lower is None:
            return as_float(0.0) if upper is None else base.logcdf(upper)
        if upper is None:
            if self._drops_only_the_least(before):
                return pt.log1mexp(base.logp(before))
            return base.logccdf(before)
        above, below = base.logccdf(before), base.logcdf(upper)
        from_above = above < below
        outer = pt.switch(from_above, above, below)
        gap = pt.switch(from_above, base.logccdf(upper), base.logcdf(before)) - outer
        if self.is_discrete:
            return outer + pt.log1mexp(gap)

        # Three-point Gauss-Legendre quadrature, where the density is also nearly constant.
        half = 0.5 * (upper - lower)
        centre = base.logp(lower + half)
        left, right = (base.logp(lower + (1 + sign * math.sqrt(0.6)) * half) - centre for sign in (-1, 1))
        narrow = (gap > -_NARROW) & (pt.abs(left) + pt.abs(right) < 0.01)
        area = pt.switch(narrow, half * (8 + 5 * (pt.exp(left) + pt.exp(right))) / 9, 1.0)
        return pt.switch(narrow, centre + pt.log(area), outer + pt.log1mexp(pt.switch(narrow, -1.0, gap)))

    def _drops_only_the_least(self, before: TensorVariable) -> bool:
        """Whether one count is cut off, as in a zero-truncated model, which then needs no cdf."""
        least = self.base.support.lower
        if not self.is_discrete or least is None:
            return False
        known = constant_value(before - least)
        return known is not None and not known.any()

    def _log_tails(self, value: TensorVariable) -> Tails:
        if self.closed_form is not None:
            return self.closed_form._log_tails(value)
        lower, upper = self._ends
        return self._log_mass(lower, value), self._log_mass(value + 1 if self.is_discrete else value, upper)

    def _support_point(self) -> Any:
        """The base's point if it is inside, else the middle, or one step in from the only bound."""
        support, point = self.support, self.base.support_point()
        lower = as_float(-np.inf if support.lower is None else support.lower)
        upper = as_float(np.inf if support.upper is None else support.upper)
        if self.is_discrete:
            return pt.clip(point, lower, upper)
        step_in = pt.switch(
            pt.isinf(upper),
            lower + pt.maximum(1.0, 1e-6 * abs(lower)),
            upper - pt.maximum(1.0, 1e-6 * abs(upper)),
        )
        fallback = pt.switch(pt.isinf(lower) | pt.isinf(upper), step_in, 0.5 * lower + 0.5 * upper)
        return pt.switch((lower < point) & (point < upper), point, fallback)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.closed_form is not None:
            return self.closed_form.draw(rng, shape)
        lower = -np.inf if self.lower is None else self.lower
        upper = np.inf if self.upper is None else self.upper
        return draw_between(rng, self.base, lower, upper, shape, self.max_n_steps)


def _tighter(bound: Any, other: Any, pick: Callable[[Any, Any], TensorVariable]) -> Any:
    if bound is None or other is None:
        return other if bound is None else bound
    return pick(bound, as_float(other))
