"""A derived distribution is a sum of pieces, each of which has only a density or only point masses."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Distribution, Tails
from ppl_logp.distributions.constraints import Range
from ppl_logp.distributions.derived.algebra import numbers
from ppl_logp.distributions.derived.algebra.graphs import Underivable
from ppl_logp.distributions.derived.algebra.numbers import Bound, Bounds, folded, tensor
from ppl_logp.distributions.inputs import as_float


class Piece:
    """A part of a distribution, with a mass of one or less. Values may have more axes than it has."""

    is_atomic = False
    is_whole = False
    event_ndim = 0
    #: The operation that makes its elements depend on each other. Its terms are then conditional ones.
    tied_by: str | None = None
    #: Whether that holds even for elements of different events, as along a series.
    is_serial = False
    #: The distribution whose values lie on a surface, such as a simplex, so that no Jacobian applies.
    surface: str | None = None
    #: Whether one element's bounds depend on the values of others, so that `bounds` is too wide.
    has_moving_bounds = False
    bounds: Bounds = numbers.REAL_LINE

    def logp(self, value: TensorVariable) -> TensorVariable:
        raise NotImplementedError

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        """The logs of the mass below and above `value`. That on it counts as below if `closed`."""
        raise Underivable(f"{self.tied_by} gives a joint distribution, which has no cumulative function")

    def has_mass_at(self, value: TensorVariable) -> TensorVariable:
        return self.logp(value) > -np.inf

    def nearest(self, value: TensorVariable) -> TensorVariable:
        """The point of mass that `value` might be a rounding of."""
        if not self.is_whole:
            raise Underivable(f"the point masses of {self.tied_by} cannot be followed through a function")
        return pt.round(value)

    def point(self) -> TensorVariable:
        """A central value."""
        raise NotImplementedError

    def quantile(self, q: TensorVariable) -> TensorVariable | None:
        """A closed form, if it has all the mass and there is one."""
        return None

    def constrain(self, u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """The value for unconstrained `u`, and the log Jacobian of each element."""
        return numbers.constrain(self.bounds, u)

    def release(self, value: TensorVariable) -> TensorVariable:
        """The inverse of `constrain`."""
        return numbers.release(self.bounds, value)

    def take_after(self, *parts: "Piece") -> None:
        self.is_atomic, self.is_whole = any(x.is_atomic for x in parts), all(x.is_whole for x in parts)
        self.event_ndim = max(x.event_ndim for x in parts)
        self.tied_by = next((x.tied_by for x in parts if x.tied_by), None)
        self.is_serial = any(x.is_serial for x in parts)
        self.surface = next((x.surface for x in parts if x.surface), None)
        self.has_moving_bounds = any(x.has_moving_bounds for x in parts)


Law = list[Piece]


class Leaf(Piece):
    """All of a distribution that is continuous or discrete."""

    def __init__(self, dist: Distribution) -> None:
        self.dist, self.event_ndim = dist, dist.event_ndim
        self.is_atomic = self.is_whole = dist.is_discrete
        self.is_serial = bool(series := getattr(dist, "tied_by", None))
        self.tied_by = series or (dist.label if dist.event_ndim else None)
        self.surface = dist.label if dist.support.ndim and not dist.is_discrete else None
        if isinstance(support := dist.support, Range):
            lower = -math.inf if support.lower is None else support.lower
            self.bounds = folded(lower), folded(math.inf if support.upper is None else support.upper)

    def logp(self, value: TensorVariable) -> TensorVariable:
        terms = self.dist.logp(value)
        if terms.ndim < value.ndim - self.event_ndim:
            raise Underivable(f"the logp of {self.dist.label} must give a term for each value, not their sum")
        return terms

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        if self.tied_by:
            return super().tails(value, closed)
        value = pt.ceil(value) - 1 if self.is_whole and not closed else value
        return self.dist.logcdf(value), self.dist.logccdf(value)

    def point(self) -> TensorVariable:
        return as_float(self.dist.support_point())

    def quantile(self, q: TensorVariable) -> TensorVariable:
        return self.dist.icdf(q)


class Point(Piece):
    """Mass at one value. `log_mass` builds its log, which may need a function that a family lacks."""

    is_atomic = True

    def __init__(self, at: Any, log_mass: Callable[[], Any] = float, is_whole: bool = False) -> None:
        self.is_whole, self.log_mass = is_whole or numbers.is_whole_number(at), log_mass
        self.at, self.bounds = tensor(at), (folded(at), folded(at))

    def logp(self, value: TensorVariable) -> TensorVariable:
        return pt.switch(self.has_mass_at(value), tensor(self.log_mass()), -np.inf)

    def has_mass_at(self, value: TensorVariable) -> TensorVariable:
        """It does not read the mass, so that the compiler can sort observations by it."""
        return pt.eq(value, self.at) if self.is_whole else numbers.is_close(value, self.at)

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        is_below = pt.switch(self.has_mass_at(value), np.array(closed), self.at < value)
        mass = tensor(self.log_mass())
        return pt.switch(is_below, mass, -np.inf), pt.switch(is_below, -np.inf, mass)

    def nearest(self, value: TensorVariable) -> TensorVariable:
        return self.at

    def point(self) -> TensorVariable:
        return self.at


class Wrapper(Piece):
    """A piece on the values of `base`."""

    def __init__(self, base: Piece) -> None:
        self.base, self.bounds = base, base.bounds
        self.take_after(base)

    def nearest(self, value: TensorVariable) -> TensorVariable:
        return self.base.nearest(value)

    def point(self) -> TensorVariable:
        return self.base.point()


class Weighted(Wrapper):
    """`base`, times the probability of something independent of it."""

    def __init__(self, base: Piece, log_weight: Callable[[], Any]) -> None:
        super().__init__(base)
        self.log_weight = log_weight

    def _weigh(self, term: TensorVariable) -> TensorVariable:
        return tensor(self.log_weight()) + term

    def logp(self, value: TensorVariable) -> TensorVariable:
        return self._weigh(self.base.logp(value))

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        below, above = self.base.tails(value, closed)
        return self._weigh(below), self._weigh(above)


class Masked(Weighted):
    """`base` where a condition that is not random holds, and nothing elsewhere."""

    def __init__(self, base: Piece, mask: TensorVariable) -> None:
        super().__init__(base, float)
        self.mask = mask

    def _weigh(self, term: TensorVariable) -> TensorVariable:
        return pt.switch(self.mask, term, -np.inf)


class Restricted(Wrapper):
    """The part of `base` on one side of `cut`, which itself counts as below if `closed`."""

    def __init__(self, base: Piece, cut: Bound, closed: bool, keeps_above: bool) -> None:
        super().__init__(base)
        self.cut, self.closed, self.keeps_above = tensor(cut), closed, keeps_above
        if base.is_whole:
            last_below = pt.floor(self.cut) if closed else pt.ceil(self.cut) - 1
            cut = folded(last_below + int(keeps_above))
        lower, upper = base.bounds
        self.bounds = (
            (numbers.greatest([lower, cut]), upper) if keeps_above else (lower, numbers.least([upper, cut]))
        )

    def _holds(self, value: TensorVariable) -> TensorVariable:
        if self.keeps_above:
            return value > self.cut if self.closed else value >= self.cut
        return value <= self.cut if self.closed else value < self.cut

    def logp(self, value: TensorVariable) -> TensorVariable:
        return pt.switch(self._holds(value), self.base.logp(value), -np.inf)

    @cached_property
    def at_cut(self) -> Tails:
        return self.base.tails(self.cut, self.closed)

    def tails(self, value: TensorVariable, closed: bool) -> Tails:
        here, cut = self.base.tails(value, closed), self.at_cut
        is_inside = value > self.cut if self.keeps_above else value < self.cut
        if self.is_atomic and self.keeps_above == closed != self.closed:  # Mass on the cut is kept.
            is_inside = is_inside | pt.eq(value, self.cut)
        inner = numbers.mass_between(cut, here) if self.keeps_above else numbers.mass_between(here, cut)
        outer = pt.switch(is_inside, here[self.keeps_above], cut[self.keeps_above])
        inner = pt.switch(is_inside, inner, -np.inf)
        return (inner, outer) if self.keeps_above else (outer, inner)

    def point(self) -> TensorVariable:
        return numbers.point_within(self.base.point(), self.bounds, self.is_atomic)
