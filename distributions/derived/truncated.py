"""Truncation: a distribution restricted to an interval, and normalised again."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Tails
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import Condition, Range
from ppl_logp.distributions.continuous.normal import Normal
from ppl_logp.distributions.continuous.truncated_normal import TruncatedNormal
from ppl_logp.distributions.derived.algebra.numbers import point_within
from ppl_logp.distributions.derived.algebra.simulation import Simulation
from ppl_logp.distributions.derived.compound import Bounded, draw_rows, has_rows, rows_of
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.shapes import Shape
from ppl_logp.distributions.tails import ByTails
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.distributions.transforms.scalar import Interval
from ppl_logp.graph.evaluation import Evaluator

# Where the log tails at the two bounds differ by less, their difference has lost too many digits.
_NARROW = 1e-4
# Rejection goes on while a round accepts at least this share: the inverse of what inversion costs, in rounds.
_LEAST_YIELD = {"int64": 0.1, "float64": 0.005}
# Likewise where every round draws all the members again.
_LEAST_YIELD_OF_WHOLES = 0.1
# Beyond this, float64 skips whole numbers.
_LARGEST_COUNT = 2.0**53

#: Both log tails, for values of some of the members that are sought.
_Tails = Callable[[np.ndarray, Any], list[np.ndarray]]


class Truncated(Bounded, ByTails):
    """dist, given that it lies between lower and upper (both included).

    `max_n_steps` limits the rounds of rejection in a draw, which matters only if dist has no cdf.
    """

    #: The same distribution as a family of its own, whose formulas are leaner and keep more digits.
    closed_form = Component()

    def __init__(self, dist: Any, lower: Any = None, upper: Any = None, max_n_steps: int = 10_000) -> None:
        super().__init__(dist, lower, upper)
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
        lower = pt.ceil(self.lower) if self.is_discrete and self.lower is not None else self.lower
        upper = pt.floor(self.upper) if self.is_discrete and self.upper is not None else self.upper
        return lower, upper

    @property
    def support(self) -> Range:
        inner, (lower, upper) = self.base.support, self._ends
        lower, upper = _tighter(lower, inner.lower, pt.maximum), _tighter(upper, inner.upper, pt.minimum)
        description = f"between lower and upper, and {inner.description}"
        is_open = inner.open_lower and self.lower is None
        return Range(description, lower, upper, is_open, whole=self.is_discrete)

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
        lower, upper = self.support.lower, self.support.upper
        bounds = -np.inf if lower is None else lower, np.inf if upper is None else upper
        return point_within(self.base.support_point(), bounds, may_touch=self.is_discrete)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Rejection serves most draws. The rest, far in a tail, come from inverting the cdf.

        Without a cdf, rejection goes on for up to `max_n_steps` rounds.
        """
        if self.closed_form is not None:
            return self.closed_form.draw(rng, shape)
        base, rounds = self.base, self.max_n_steps
        lower = np.broadcast_to(-np.inf if self.lower is None else self.lower, shape).ravel()
        upper = np.broadcast_to(np.inf if self.upper is None else self.upper, shape).ravel()
        draws = base.draw(rng, shape).ravel()
        pending = np.flatnonzero((draws < lower) | (draws > upper))
        before, invertible = draws.size, True
        least_yield = _LEAST_YIELD[base.dtype] if has_rows(base) else _LEAST_YIELD_OF_WHOLES
        while pending.size:
            index = np.unravel_index(pending, shape)
            if invertible and (rounds <= 0 or before - pending.size < least_yield * before):
                try:
                    tails = (_tails_of_rows if has_rows(base) else _tails_of_whole)(base, shape, index)
                    draws[pending] = _invert(rng, base, tails, lower[pending], upper[pending])
                    break
                except NotImplementedError:
                    invertible = False
            if rounds <= 0:
                raise ValueError(
                    f"{pending.size} draws of {base.label} keep falling outside the bounds: "
                    "raise max_n_steps, or give the distribution a logcdf"
                )
            before, rounds = pending.size, rounds - 1
            draws[pending] = fresh = draw_rows(base, rng, shape, (), index)
            pending = pending[(fresh < lower[pending]) | (fresh > upper[pending])]
        return draws.reshape(shape)


def _tighter(bound: Any, other: Any, pick: Callable[[Any, Any], TensorVariable]) -> Any:
    if bound is None or other is None:
        return other if bound is None else bound
    return pick(bound, as_float(other))


def _tails_of_rows(dist: Distribution, shape: Shape, index: Any) -> _Tails:
    arrays, x = rows_of(dist, shape, index).inputs, pt.dvector("x")
    inputs = [pt.tensor(dtype=array.dtype.name, shape=(None, *array.shape[1:])) for array in arrays]
    symbolic = dist.with_inputs(inputs)
    reference = Evaluator([x, *inputs], [symbolic.logcdf(x), symbolic.logccdf(x)])
    return lambda values, rows: reference(values, *(array[rows] for array in arrays))


def _tails_of_whole(dist: Distribution, shape: Shape, index: Any) -> _Tails:
    """The same for members that cannot be picked out, so that all are evaluated."""
    symbolic = dist.with_inputs(pt.tensor(dtype=x.dtype.name, shape=x.shape[1:]) for x in dist.inputs)
    x = pt.tensor(dtype="float64", shape=shape[1:])
    simulate = Simulation([x, *symbolic.inputs], [symbolic.logcdf(x), symbolic.logccdf(x)])

    def tails(values: np.ndarray, rows: Any) -> list[np.ndarray]:
        whole, places = np.zeros(shape), tuple(axis[rows] for axis in index)
        whole[places] = values
        return [each[places] for each in simulate(np.random.default_rng(0), [whole, *dist.inputs], shape[0])]

    return tails


def _invert(
    rng: np.random.Generator, members: Distribution, at: _Tails, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Search on the log of the nearer tail, among the counts or among the floats in their order."""

    def value_at(rank: np.ndarray) -> np.ndarray:
        return rank.astype(np.float64) if members.is_discrete else _ranks(rank).view(np.float64)

    def tails(rank: np.ndarray, rows: Any = ...) -> list[np.ndarray]:
        return at(value_at(rank), rows)

    # Each draw lies above `low`, and at or below `high`.
    if members.is_discrete:
        ends = np.clip([np.ceil(lower) - 1, np.floor(upper)], -_LARGEST_COUNT, _LARGEST_COUNT)
        low, high = ends.astype(np.int64)
    else:
        low, high = _ranks(np.nextafter(lower, -np.inf)), _ranks(upper)
    (cdf_low, ccdf_low), (cdf_high, ccdf_high) = tails(low), tails(high)
    from_above = ccdf_low < cdf_high
    if not np.all(np.where(from_above, ccdf_low > ccdf_high, cdf_low < cdf_high)):
        raise ValueError(f"cannot draw from {members.label} within the bounds: it has no mass between them")
    u = rng.random(lower.shape)
    target = np.logaddexp(
        np.log(u) + np.where(from_above, ccdf_high, cdf_low),
        np.log1p(-u) + np.where(from_above, ccdf_low, cdf_high),
    )
    stride = 1
    while (rows := np.flatnonzero(low + 1 < high)).size:
        a, b, above = low[rows], high[rows], from_above[rows]
        probe = (a >> 1) + (b >> 1) + (a & b & 1)
        if members.is_discrete:  # Counts in a tail lie near its bound, so strides grow from there.
            probe = np.where(above, np.minimum(probe, a + stride), np.maximum(probe, b - stride))
            stride = min(2 * stride, int(_LARGEST_COUNT))
        cdf, ccdf = tails(probe, rows)
        reached = np.where(above, ccdf <= target[rows], cdf >= target[rows])
        low[rows], high[rows] = np.where(reached, a, probe), np.where(reached, probe, b)
    return value_at(high)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats with these bits. The map is its own inverse."""
    bits = values.view(np.int64)
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)
