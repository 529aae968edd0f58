"""The greatest of independent variables. A least one is the negative of the greatest negative."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Tails
from ppl_logp.distributions.derived.algebra import laws
from ppl_logp.distributions.derived.algebra.arrays import spread
from ppl_logp.distributions.derived.algebra.graphs import Underivable
from ppl_logp.distributions.derived.algebra.numbers import folded, mass_between
from ppl_logp.distributions.derived.algebra.pieces import Law, Piece
from ppl_logp.distributions.shapes import Shape
from ppl_logp.distributions.tails import log_sum
from ppl_logp.ops.special import logaddexp


class Greatest(Piece):
    """The greatest along the negative `axes` of independent elements, which need not be alike."""

    def __init__(self, law: Law, shape: Shape, axes: tuple[int, ...]) -> None:
        laws.require_independent(law, "max or min")
        self.law, self.shape, self.axes = law, shape, axes
        self.take_after(*law)
        if self.is_atomic and not self.is_whole:
            raise Underivable("max and min take continuous variables or whole numbers, and no other masses")
        lower, upper = (x if isinstance(x, float) else folded(self._top(x)) for x in laws.bounds_of(law))
        self.bounds = lower, upper

    def _top(self, x: TensorVariable) -> TensorVariable:
        return spread(x, self.shape).max(axis=self.axes)

    def _against_all(self, value: TensorVariable) -> TensorVariable:
        return pt.expand_dims(pt.atleast_Nd(value, n=len(self.shape) - len(self.axes)), self.axes)

    def _log_sum(self, terms: TensorVariable) -> TensorVariable:
        return log_sum(spread(terms, self.shape), self.axes)  # type: ignore[arg-type]

    def _sum(self, terms: TensorVariable) -> TensorVariable:
        return spread(terms, self.shape).sum(axis=self.axes)

    def logp(self, value: TensorVariable) -> TensorVariable:
        if self.is_whole:
            return mass_between(self.tails(value, False), self.tails(value, True))
        # One element lies at the value, and the others below it.
        x = self._against_all(value)
        density, (below, _) = laws.log_density(self.law, x), laws.log_tails(self.law, x)
        is_possible = (all_below := self._sum(below)) > -np.inf
        ratios = pt.switch(below > -np.inf, density - below, 0.0)
        return pt.switch(is_possible, all_below + self._log_sum(ratios), -np.inf)

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        below, above = laws.log_tails(self.law, self._against_all(value), closed)
        # The masses of a part of a distribution add up to less than one.
        total, log_odds = logaddexp(below, above), above - below
        any_above = self._log_sum(above - total)
        none_above = pt.minimum(-self._sum(pt.softplus(log_odds)), np.array(-1e-300))
        share = pt.switch(any_above < -40, any_above, pt.log1mexp(none_above))
        return self._sum(below), pt.switch(self._sum(total) > -np.inf, self._sum(total) + share, -np.inf)

    def point(self) -> TensorVariable:
        return self._top(laws.point_of(self.law))
