"""Finite mixtures."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Parameter, Tails
from ppl_logp.distributions.constraints import Condition, Constraint, Range, probabilities
from ppl_logp.distributions.continuous.normal import Normal
from ppl_logp.distributions.derived.algebra.distribution import Derived
from ppl_logp.distributions.derived.compound import Compound, draw_rows, part_logp
from ppl_logp.distributions.discrete.categorical import Categorical
from ppl_logp.distributions.discrete.dirac_delta import DiracDelta, among_reals
from ppl_logp.distributions.shapes import static_shape, with_last_lengths
from ppl_logp.distributions.tails import ByTails
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.distributions.transforms.scalar import Interval
from ppl_logp.ops.special import logaddexp

Measure = Callable[[Distribution, TensorVariable], TensorVariable]

_SHORT_LIST = 12
"""A list up to this length keeps the graph by which stored runs know it, which is quadratic in the length."""


def _stack(arrays: list[TensorVariable], axis: int) -> TensorVariable:
    if len(arrays) <= _SHORT_LIST:
        return pt.stack(pt.broadcast_arrays(*arrays), axis=axis)
    widest = reduce(pt.second, arrays)
    return pt.stack([pt.second(widest, x) for x in arrays], axis=axis)


class Mixture(Compound, ByTails):
    """A draw from component k with probability w[..., k].

    `comp_dists` is a list of distributions, or one distribution whose last batch axis lists the components.
    """

    w = Parameter(probabilities)
    comp_dists = Component()

    def __init__(self, w: Any, comp_dists: Any) -> None:
        self.w = w
        self.comp_dists = list(comp_dists) if isinstance(comp_dists, Iterator) else comp_dists
        weights = self.w.type.shape[-1]
        if not self._is_stacked and len(self.comp_dists) == 1 and weights != 1:
            self.comp_dists = self.comp_dists[0]
        if not self._parts:
            raise ValueError(f"{self.label} needs at least one component")
        if not self._is_stacked and not all(part.is_discrete for part in self._parts):
            self.comp_dists = list(map(among_reals, self._parts))
        if len({part.is_discrete for part in self._parts}) > 1:
            raise ValueError(f"the components of {self.label} must be all discrete or all continuous")
        self.dtype, self.event_ndim = self._parts[0].dtype, self._parts[0].event_ndim
        self.has_mass_at_lower = any(part.has_mass_at_lower for part in self._parts)
        self._check_events()
        count = static_shape((1, *self.comp_dists.batch_shape))[-1] if self._is_stacked else len(self._parts)
        if weights is None and count is not None:
            self.w = with_last_lengths(self.w, (count,), f"w of {self.label}")
        elif count not in (None, weights):
            raise ValueError(
                f"{self.label} has {weights} weights along the last axis of w, but {count} components"
            )

    def _check_events(self) -> None:
        shapes = {static_shape(part.event_shape) for part in self._parts if not part.needs_shape}
        if len({part.event_ndim for part in self._parts}) > 1 or any(
            len(set(lengths) - {None}) > 1 for lengths in zip(*shapes, strict=True)
        ):
            raise ValueError(f"the components of {self.label} must all have draws of one shape")

    @property
    def _is_stacked(self) -> bool:
        return isinstance(self.comp_dists, Distribution)

    @property
    def _parts(self) -> tuple[Distribution, ...]:
        return (self.comp_dists,) if self._is_stacked else self.comp_dists

    def _spare_axes(self, part: Distribution) -> int:
        return int(self._is_stacked)

    @property
    def needs_shape(self) -> bool:
        return self.requested_shape is None and all(part.needs_shape for part in self._parts)

    @property
    def event_shape(self) -> tuple[Any, ...]:
        shaped = [part for part in self._parts if not part.needs_shape]
        if not shaped and self.requested_shape is not None:
            return self.requested_shape[-self.event_ndim :]
        return (shaped or self._parts)[0].event_shape

    @property
    def support(self) -> Constraint:
        """For univariate components, the smallest range that holds all of theirs."""
        ranges = [part.support for part in self._parts if isinstance(part.support, Range)]
        if self.event_ndim or len(ranges) < len(self._parts):
            return self._parts[0].support
        lower = self._outermost([each.lower for each in ranges], pt.minimum, pt.min)
        upper = self._outermost([each.upper for each in ranges], pt.maximum, pt.max)
        shared = all(each is ranges[0] for each in ranges)
        description = ranges[0].description if shared else "in the support of some component"
        return Range(description, lower, upper, whole=self.is_discrete)

    def _outermost(self, bounds: list[Any], of_two: Callable[..., Any], along: Callable[..., Any]) -> Any:
        if any(bound is None for bound in bounds):
            return None
        if self._is_stacked and np.ndim(bounds[0]):
            return along(bounds[0], axis=-1)
        if all(isinstance(bound, float) and bound == bounds[0] for bound in bounds):
            return bounds[0]
        return reduce(of_two, [pt.as_tensor(b, dtype="float64") for b in bounds])

    def default_transform(self) -> Transform | None:
        first, *others = transforms = [part.default_transform() for part in self._parts]
        if all(isinstance(each, Interval) for each in transforms) and not self.event_ndim:
            return self.support.default_transform()
        return first if all(other == first for other in others) else None

    def in_support(self, value: TensorVariable) -> Condition:
        inside = [part.in_support(self._against_parts(value)) for part in self._parts]
        if any(ok is True for ok in inside):
            return True
        return inside[0].any(axis=-1) if self._is_stacked else reduce(pt.or_, inside)

    def _against_parts(self, value: TensorVariable) -> TensorVariable:
        return pt.expand_dims(value, -1 - self.event_ndim) if self._is_stacked else value

    def _mix(self, measure: Measure, value: TensorVariable) -> TensorVariable:
        """The log of the weighted sum of exp(measure) over the components."""
        logs = [measure(part, self._against_parts(value)) for part in self._parts]
        if self.w.type.shape[-1] == 2:  # This takes one exponential fewer.
            log_w, is_stacked = pt.log(self.w), self._is_stacked
            terms = ((log_w + logs[0])[..., k] if is_stacked else log_w[..., k] + logs[k] for k in (0, 1))
            return logaddexp(*terms)
        w, axis = self.w, -1
        if len(logs) > _SHORT_LIST:  # Each component fills a row, which takes less code than a column.
            ndim, axis = max(w.ndim - 1, *(x.ndim for x in logs)), 0
            w = pt.moveaxis(pt.atleast_Nd(w, n=ndim + 1), -1, 0)
            logs = [pt.atleast_Nd(x, n=ndim) for x in logs]
        stacked = logs[0] if self._is_stacked else _stack(logs, axis)
        # A component of weight zero must not set the shift, or the others could underflow.
        counted = pt.switch(w > 0, stacked, -np.inf)
        largest = counted.max(axis=axis)
        shift = disconnected_grad(pt.switch(pt.abs(largest) < np.inf, largest, 0.0))
        padded = shift[..., None] if axis else shift
        return pt.log((w * pt.exp(counted - padded)).sum(axis=axis)) + shift

    def _logp(self, value: TensorVariable) -> TensorVariable:
        if any(isinstance(x, Derived) and x.has_mass_at_lower for x in self._parts):
            return Derived.of(self.written_out(), self.label).logp(value)
        atoms = [pt.eq(value, x.c) for x in self._parts if isinstance(x, DiracDelta) and not x.is_discrete]
        if self._is_stacked or not atoms:
            return self._mix(part_logp, value)

        def measure(part: Distribution, x: TensorVariable) -> TensorVariable:
            """Where a point has mass, a density adds none."""
            own = part_logp(part, x)
            return own if part.has_mass_at_lower else pt.switch(reduce(pt.or_, atoms), -np.inf, own)

        return self._mix(measure, value)

    def _log_tails(self, value: TensorVariable) -> Tails:
        below = self._mix(lambda part, x: part.logcdf(x), value)
        return below, self._mix(lambda part, x: part.logccdf(x), value)

    def written_out(self) -> TensorVariable:
        """The same distribution as an expression, in which its point masses show."""
        if self._is_stacked:
            count = self.w.type.shape[-1]
            values = [self.comp_dists.expand((*self.shape, count))[..., k] for k in range(count)]
        else:
            values = [part.expand(self.shape) for part in self._parts]
        label, result = Categorical.dist(self.w, shape=self.shape), values.pop()
        for k, value in enumerate(values):
            result = pt.switch(pt.eq(label, k), value, result)
        return pt.as_tensor(result)

    def _support_point(self) -> Any:
        """The weighted mean of the components' points, or the heaviest one's if the mean falls in a gap."""
        axis, events = -1 - self.event_ndim, (None,) * self.event_ndim
        parts = [p.expand(p.batch_shape + self.event_shape) if p.needs_shape else p for p in self._parts]
        points = [part.support_point() for part in parts]
        stacked = points[0] if self._is_stacked else _stack(points, axis)
        mean = (self.w[..., *events] * stacked).sum(axis=axis)
        mean = pt.round(mean) if self.is_discrete else mean
        is_largest = self.w >= self.w.max(axis=-1, keepdims=True)
        is_first_largest = is_largest & (is_largest.astype("int64").cumsum(axis=-1) < 2)
        heaviest = pt.switch(is_first_largest[..., *events], stacked, 0).sum(axis=axis)
        return pt.switch((self._logp(mean) > -np.inf)[..., *events], mean, heaviest)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        batch, event = shape[: len(shape) - self.event_ndim], shape[len(shape) - self.event_ndim :]
        edges = np.cumsum(self.w, axis=-1)
        chosen = (rng.random((*batch, 1)) * edges[..., -1:] >= edges[..., :-1]).sum(axis=-1)
        if self._is_stacked:
            index = (*np.unravel_index(np.arange(chosen.size), batch), chosen.ravel())
            return draw_rows(self.comp_dists, rng, (*batch, edges.shape[-1]), event, index).reshape(shape)
        draws = np.empty(shape, self.dtype)
        for k, part in enumerate(self._parts):
            if (mask := chosen == k).any():
                draws[mask] = draw_rows(part, rng, batch, event, np.nonzero(mask))
        return draws


class NormalMixture(Mixture):
    """A mixture of normals, with the components along the last axis of w, mu and sigma (or tau)."""

    def __init__(self, w: Any, mu: Any, sigma: Any = None, tau: Any = None) -> None:
        super().__init__(w, self._part(Normal, mu=mu, sigma=sigma, tau=tau))

    @property
    def arguments(self) -> dict[str, Any]:
        return {"w": self.w, **self.comp_dists.arguments}
