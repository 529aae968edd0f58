"""Censoring: values beyond a bound are recorded at that bound."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import Condition, Constraint, Range, all_of
from ppl_logp.distributions.derived.algebra.distribution import Derived
from ppl_logp.distributions.derived.compound import Bounded


class Censored(Bounded):
    """clip(X, lower, upper) for X drawn from dist: each bound holds all the mass beyond it."""

    has_mass_at_lower = True

    def _relations(self) -> dict[str, Condition]:
        relations = {}
        if self.lower is not None and self.upper is not None:
            relations["lower <= upper"] = self.lower <= self.upper
        for name in ("lower", "upper") if self.is_discrete else ():
            if (bound := self.fields.get(name)) is not None:
                floor = np.floor if isinstance(bound, np.ndarray) else pt.floor
                relations[f"floor({name}) == {name}"] = floor(bound) >= bound
        return relations

    @property
    def support(self) -> Constraint:
        inner = self.base.support
        lower = self.lower if inner.lower is None else self._clip(inner.lower)
        upper = self.upper if inner.upper is None else self._clip(inner.upper)
        description = f"between lower and upper, and {inner.description}"
        return Range(description, lower, upper, whole=self.is_discrete)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        density, at_bounds = self.base.logp(value), []
        if self.lower is not None:
            at_bounds.append(pt.eq(value, self.lower))
            if _may_hold(at_bounds[-1]):
                density = pt.switch(at_bounds[-1], self.base.logcdf(self.lower), density)
        if self.upper is not None:
            at_bounds.append(pt.eq(value, self.upper))
            if _may_hold(at_bounds[-1]):
                density = pt.switch(at_bounds[-1], self._log_from_upper(), density)
        return pt.switch(all_of(at_bounds), 0.0, density) if len(at_bounds) == 2 else density

    def _log_from_upper(self) -> TensorVariable:
        if isinstance(self.base, Derived) and self.base.has_mass_at_lower:  # Some may lie on the bound.
            return self.base.log_at_least(self.upper)
        return self.base.logccdf(self.upper - 1 if self.is_discrete else self.upper)

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        return self.base.logcdf(value)

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        return self.base.logccdf(value)

    def _icdf(self, q: TensorVariable) -> TensorVariable:
        return self._clip(self.base.icdf(q))

    def written_out(self) -> TensorVariable:
        """The same distribution as an expression, in which its point masses show."""
        return self._clip(self.base.expand(self.shape).as_draw())

    def _support_point(self) -> Any:
        return self._clip(self.base.support_point())

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        draws = self.base.draw(rng, shape)
        return draws if self.lower is None and self.upper is None else np.clip(draws, self.lower, self.upper)


def _may_hold(condition: TensorVariable) -> bool:
    known = constant_value(condition)
    return known is None or bool(known.any())
