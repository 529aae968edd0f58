"""What time series share: their length, and the distribution of their first values."""

from typing import Any, Self

from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.shapes import as_shape, fits_into, format_shape
from ppl_logp.messages import warn


class TimeSeries(Multivariate):
    """`initial` first values and then `steps` more. The length may come from shape, dims or data instead."""

    initial: int = 1
    steps: Any

    def _set_steps(self, steps: Any) -> None:
        lengths = (None,) if steps is None else as_shape(steps, f"steps of {self.label}")
        if len(lengths) != 1:
            raise ValueError(f"steps of {self.label} must be one number, but is {steps!r}")
        (self.steps,) = lengths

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
