"""What distributions of vectors and matrices share."""

import operator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Distribution
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.shapes import static_shape, with_last_lengths


class Multivariate(Distribution):
    """A distribution whose draws span the last `event_ndim` axes of a value."""

    event_ndim = 1

    def logp(self, value: Any, *, check_support: bool = True) -> TensorVariable:
        value = as_float(value, f"the value for {self.label}")
        event = (None,) * self.event_ndim if self.needs_shape else static_shape(self.event_shape)
        value = with_last_lengths(value, event, f"the value for {self.label}")
        density = super().logp(value, check_support=check_support)
        if not check_support:
            return density
        return pt.switch(pt.isinf(value).any(axis=self.event_axes_of_value), -np.inf, density)

    def _whole_number(self, name: str, value: Any, least: int) -> int:
        """An argument that fixes a shape, and so must be known at declaration."""
        known = constant_value(value) if isinstance(value, TensorVariable) else value
        try:
            number = operator.index(known)  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(
                f"{name} of {self.label} must be a fixed whole number, but is {value!r}"
            ) from None
        if number < least:
            raise ValueError(f"{name} of {self.label} must be at least {least}, but is {number}")
        return number
