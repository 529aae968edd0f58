"""The base class of families with a scale, which may also be given as a precision."""

from typing import Any

import pytensor.tensor as pt

from ppl_logp.distributions.base import Continuous, Parameter
from ppl_logp.distributions.constraints import positive

__all__ = ["Scaled"]


class Scaled(Continuous):
    """A family whose scale `sigma` is 1 by default, or follows from a precision called `tau` or `lam`."""

    sigma = Parameter(positive, role="scale")
    tau = Parameter(positive)
    lam = Parameter(positive)

    def _set_scale(self, sigma: Any, **precision: Any) -> None:
        (name,) = precision
        chosen = self._choose("sigma", name, "", sigma=sigma, **precision)
        if chosen == name:
            self._derive(sigma=1 / pt.sqrt(getattr(self, name)))
        elif not chosen:
            self.sigma = 1.0
