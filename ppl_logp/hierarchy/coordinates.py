"""How each free variable reads the flat unconstrained vector."""

import math

import numpy as np

from ppl_logp.distributions import transforms
from ppl_logp.hierarchy.forms import Form, Sum
from ppl_logp.model.core import Model
from ppl_logp.model.entries import Free, Imputed
from ppl_logp.model.survey import Survey

__all__ = ["Coordinates"]


class Coordinates:
    """`of` gives each variable's coordinates; `bounds`, `floor` and `saturation` are as in `Group`."""

    def __init__(self, model: Model) -> None:
        self.of: dict[Free, np.ndarray] = {}
        self.ndim = 0
        self._survey = model.registry.survey
        for entry, shape in zip(model.free, model.value_shapes(), strict=True):
            self.of[entry] = self.ndim + np.arange(math.prod(shape)).reshape(shape)
            self.ndim += math.prod(shape)
        self.bounds = np.zeros(self.ndim, dtype=np.int64)
        self.floor, self.saturation = np.zeros((2, self.ndim))
        self.forms = {entry: self._read(entry, np.asarray(own)) for entry, own in self.of.items()}

    def _read(self, entry: Free, own: np.ndarray) -> Form:
        transform = entry.transform
        if isinstance(entry, Imputed) or not own.size:
            return Form()
        if transform is None:
            return Form(linear=Sum.of(own), standard=Sum.of(own))
        if isinstance(transform, transforms.ZeroSumTransform):
            # Its elements mix the coordinates along these axes, but a common scale reaches them all.
            axes = entry.dist.event_ndim
            return Form(standard=Sum.of(np.pad(own, [(0, 0)] * (own.ndim - axes) + [(0, 1)] * axes, "edge")))
        if (interval := _interval(transform, self._survey, entry.label)) is None:
            return Form()
        lower, upper = interval
        if np.isfinite(lower).all() and np.isfinite(upper).all():
            self.bounds[own], linear, unit = 2, Sum.of(own, upper - lower, lower), upper
        elif np.isfinite(lower).all() and np.isinf(upper).all():
            self.bounds[own], linear, unit = 1, Sum.of(own, 1.0, lower), np.ones(())
        else:
            return Form()
        if (lower < 0).any():
            return Form(linear)
        self.floor[own], self.saturation[own] = lower / unit, self.bounds[own] - 1
        return Form(linear, Sum.of(own, 1.0, np.log(unit)))


def _interval(
    transform: transforms.Transform, survey: Survey, label: str
) -> tuple[np.ndarray, np.ndarray] | None:
    """The transform's bounds, if it is a logarithm or a logit and they depend only on data."""
    if transform in (transforms.log, transforms.logodds):
        return np.zeros(()), np.array(np.inf if transform == transforms.log else 1.0)
    if not isinstance(transform, transforms.Interval) or transform.lower is None:
        return None
    bounds = [transform.lower] if transform.upper is None else [transform.lower, transform.upper]
    if (values := survey.fixed_values(bounds, label)) is None:
        return None
    return values[0], np.array(np.inf) if transform.upper is None else values[1]
