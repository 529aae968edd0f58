"""What time series share: their length, their first values, and going on from a known past."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.continuous.uniform import Flat
from ppl_logp.distributions.discrete.dirac_delta import DiracDelta
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.shapes import as_shape, fits_into, format_shape, shape_of
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.messages import warn


class _AfterStart(Transform):
    """Leaves out a series' first `count` values, which always equal `start`."""

    name, ndim_supp = "after_start", 1

    def __init__(self, start: TensorVariable, count: int) -> None:
        self.start, self.count = start, count

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return value[..., self.count :]

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.concatenate([pt.broadcast_to(self.start, (*shape_of(value)[:-1], self.count)), value], -1)

    def unconstrained_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*shape[:-1], None if shape[-1] is None else shape[-1] - self.count)


class TimeSeries(Multivariate):
    """`initial` first values and then `steps` more. The length may come from shape, dims or data instead."""

    initial: int = 1
    steps: Any
    #: Whether the last `initial` values say all that the past does of the future.
    is_markov = True
    #: Whether a parameter has a value for each step.
    varies = False
    _known: np.ndarray | None = None

    def _set_steps(self, steps: Any) -> None:
        lengths = (None,) if steps is None else as_shape(steps, f"steps of {self.label}")
        if len(lengths) != 1:
            raise ValueError(f"steps of {self.label} must be one number, but is {steps!r}")
        (self.steps,) = lengths

    def _vary_over(self, steps: Any, name: str) -> None:
        if isinstance(steps, int) and isinstance(self.steps, int) and steps != self.steps:
            raise ValueError(f"{self.label} takes {self.steps} steps, but {name} has a value for {steps}")
        self.varies, self.steps = True, steps if self.steps is None else self.steps

    def _check_steps(self, given: int, name: str, shape: tuple[int, ...]) -> None:
        if self.varies and given != (steps := shape[-1] - self.initial):
            raise ValueError(f"{self.label} takes {steps} steps, but {name} has a value for {given}")

    def expand(self, shape: Any) -> Self:
        wanted, batch = as_shape(shape, f"shape of {self.label}"), self._implied_batch_shape()
        if not fits_into(batch, wanted[: -self.event_ndim]):
            raise ValueError(
                f"{self.label} has shape {format_shape(wanted)}, but its parameters have the batch shape "
                f"{format_shape(batch)}: they may differ between series, and not over time"
            )
        return super().expand(wanted)

    def _warn_of_default_start(self, default: str) -> None:
        warn(f"{self.label} was given no init_dist, so it starts from {default}")

    @property
    def _state_shape(self) -> tuple[Any, ...]:
        """The shape of the value at one time."""
        return ()

    @property
    def needs_shape(self) -> bool:
        return self.steps is None and self.requested_shape is None

    @property
    def event_shape(self) -> tuple[Any, ...]:
        if self.steps is not None:
            return (self.steps + self.initial, *self._state_shape)
        if self.requested_shape is None:
            raise ValueError(f"{self.label} needs steps=, shape=, dims= or observed= to know its length")
        length = self.requested_shape[-self.event_ndim]
        if isinstance(length, int) and length < self.initial:
            raise ValueError(f"{self.label} needs a length of at least {self.initial}, but has {length}")
        return (length, *self._state_shape)

    def whitening(self) -> Transform | None:
        if self.is_discrete or not isinstance(start := self.fields.get("init_dist"), DiracDelta):
            return None
        return _AfterStart(start.c if self._spare_axes(start) else start.c[..., None], self.initial)

    def transformed_logp(
        self, unconstrained: TensorVariable, transform: Transform | None, *, jacobian: bool = True
    ) -> TensorVariable:
        if not isinstance(transform, _AfterStart):
            return super().transformed_logp(unconstrained, transform, jacobian=jacobian)
        return self.replace(init_dist=Flat.dist()).logp(
            transform.backward(unconstrained), check_support=False
        )

    def after(self, known: np.ndarray) -> Self:
        """A copy whose draws begin with `known`, and go on from where each of its series turns to NaN."""
        continued = self.replace()
        continued._known = known
        return continued

    def _first(self, shape: tuple[int, ...], draw: Callable[[], np.ndarray]) -> np.ndarray:
        """The first values. They are drawn only if some are unknown, since their prior may be improper."""
        if self._known is None:
            return draw()
        known = self._known.take(range(self.initial), axis=len(shape) - self.event_ndim)
        return np.where(np.isnan(known), draw(), known) if np.isnan(known).any() else known

    def _unless_known(self, t: int, drawn: np.ndarray) -> np.ndarray:
        if self._known is None:
            return drawn
        return np.where(np.isnan(self._known[..., t]), drawn, self._known[..., t])
