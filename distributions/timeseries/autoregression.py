"""The autoregressive process."""

from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Parameter, Scaled
from ppl_logp.distributions.constraints import real
from ppl_logp.distributions.continuous.normal import Normal
from ppl_logp.distributions.derived.compound import Compound
from ppl_logp.distributions.discrete.dirac_delta import among_reals
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.shapes import with_last_lengths
from ppl_logp.distributions.timeseries.base import TimeSeries


class AR(TimeSeries, Compound, Scaled):
    """x[t] = rho[0] x[t-1] + rho[1] x[t-2] + ... + Normal(0, sigma). A constant term comes first in rho.

    `tau` is the precision 1 / sigma^2. The first `ar_order` values come from `init_dist`, and `steps` more
    follow. By default the order is read from the length of rho.
    """

    rho = Parameter(real, ndim=1)
    init_dist = Component()

    def __init__(
        self,
        rho: Any,
        sigma: Any = None,
        tau: Any = None,
        *,
        init_dist: Any = None,
        steps: Any = None,
        constant: bool = False,
        ar_order: Any = None,
    ) -> None:
        label, self.constant = f"rho of {self.label}", bool(constant)
        rho = pt.atleast_1d(as_float(rho, label))
        if ar_order is None:
            if (length := _current_length(rho)) is None:
                raise ValueError(f"{self.label} cannot tell its order from the shape of rho: pass ar_order=")
            ar_order = length - self.constant
        self.initial = self._whole_number("ar_order", ar_order, least=1)
        self.rho = with_last_lengths(rho, (self.initial + self.constant,), label)
        self._set_scale(sigma, tau=tau)
        self._set_steps(steps)
        if init_dist is None:
            self._warn_of_default_start("Normal.dist(0, 100)")
            init_dist = Normal.dist(0, 100)
        self.init_dist = among_reals(init_dist)
        self._check_vector_part("init_dist", self.initial, "first values")

    def _spare_axes(self, part: Distribution) -> int:
        return 1 - part.event_ndim

    def _logp(self, value: TensorVariable) -> TensorVariable:
        order, weights = self.initial, self.rho[..., int(self.constant) :, None]
        terms = [weights[..., lag - 1, :] * value[..., order - lag : -lag] for lag in range(1, order + 1)]
        mean = reduce(pt.add, [self.rho[..., :1], *terms] if self.constant else terms)
        sigma = self.sigma[..., None]
        later = -0.5 * pt.square((value[..., order:] - mean) / sigma) - (pt.log(sigma) + HALF_LOG_2PI)
        first = self.init_dist.logp(value[..., :order])
        return (first if self.init_dist.event_ndim else first.sum(axis=-1)) + later.sum(axis=-1)

    def _support_point(self) -> Any:
        first = self.init_dist.support_point() * np.ones(self.initial)
        return first[..., pt.minimum(pt.arange(self.event_shape[0], dtype="int64"), self.initial - 1)]

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        order, oldest_first = self.initial, self.rho[..., int(self.constant) :][..., ::-1]
        series = rng.normal(self.rho[..., :1] if self.constant else 0.0, self.sigma[..., None], shape)
        series[..., :order] = self._first(shape, lambda: self.init_dist.draw(rng, (*shape[:-1], order)))
        with np.errstate(invalid="ignore"):  # An explosive series may overflow.
            for t in range(order, shape[-1]):
                mean = np.vecdot(series[..., t - order : t], oldest_first)
                series[..., t] = self._unless_known(t, series[..., t] + mean)
        return series


def _current_length(vector: TensorVariable) -> int | None:
    """The length of the last axis, if it is fixed, or is that of Data or of a variable's named dimension."""
    if isinstance(vector, SharedVariable):
        return vector.get_value(borrow=True).shape[-1]
    source = getattr(vector.tag, "distribution", None)
    length = vector.type.shape[-1] if source is None else source.shape[-1]
    if isinstance(length, SharedVariable):
        return int(length.get_value())
    return length if isinstance(length, int) else None
