"""How each free variable reads the flat unconstrained vector."""

import numpy as np

from ppl_logp.hierarchy.forms import Form, Sum
from ppl_logp.problem import JointDensity, Support


class Coordinates:
    """`of` gives each name's coordinates; `bounds`, `floor` and `saturation` are as in `Group`."""

    def __init__(self, density: JointDensity) -> None:
        self.ndim = density.ndim
        self.of = {
            x.name: np.arange(at.start, at.stop).reshape(x.value_shape) for x, at in density.columns.items()
        }
        self.bounds = np.zeros(self.ndim, dtype=np.int64)
        self.floor, self.saturation = np.zeros((2, self.ndim))
        self.forms = {x.name: self._read(x.support, self.of[x.name]) for x in density.free}

    def _read(self, support: Support, own: np.ndarray) -> Form:
        if support.kind == "other" or not own.size:
            return Form()
        if support.kind == "real":
            return Form(linear=Sum.of(own), standard=Sum.of(own))
        if support.kind == "zero_sum":
            # Its elements mix the coordinates along these axes, but a common scale reaches them all.
            axes = support.axes
            return Form(standard=Sum.of(np.pad(own, [(0, 0)] * (own.ndim - axes) + [(0, 1)] * axes, "edge")))
        lower, upper = np.asarray(support.lower), np.asarray(support.upper)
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
