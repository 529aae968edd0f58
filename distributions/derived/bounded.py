"""The base class of distributions that confine another between two bounds."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Parameter
from ppl_logp.distributions.constants import constant_value
from ppl_logp.distributions.constraints import extended_real
from ppl_logp.distributions.derived.compound import Compound
from ppl_logp.distributions.parameters import as_float

__all__ = ["Bounded"]


class Bounded(Compound):
    """A univariate `base` with bounds. A bound that is one infinity, on its own side, reads as None."""

    base = Component()
    lower = Parameter(extended_real)
    upper = Parameter(extended_real)

    def _set_bounds(self, base: Any, lower: Any, upper: Any) -> None:
        if not isinstance(base, Distribution):
            raise TypeError(
                f"dist of {self.label} must be made with .dist(), as in Normal.dist(0, 1), but is {base!r}"
            )
        if base.event_ndim:
            raise ValueError(f"{self.label} takes a univariate distribution, and {base.name} is not one")
        self.base, self.dtype = base, base.dtype
        for name, bound, absent in (("lower", lower, -np.inf), ("upper", upper, np.inf)):
            if bound is not None:
                known = constant_value(as_float(bound, f"{name} of {self.label}"))
                if known is None or known.ndim or known != absent:
                    setattr(self, name, bound)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dist" if name == "base" else name: value for name, value in super().arguments.items()}

    def _clip(self, value: Any) -> TensorVariable:
        value = value if self.lower is None else pt.maximum(value, self.lower)
        return value if self.upper is None else pt.minimum(value, self.upper)
