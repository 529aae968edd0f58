"""Random walks: running sums of independent steps."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution
from ppl_logp.distributions.constraints import Constraint, integer, real
from ppl_logp.distributions.continuous.normal import Normal
from ppl_logp.distributions.derived.compound import Compound, part_logp
from ppl_logp.distributions.discrete.dirac_delta import among_reals
from ppl_logp.distributions.multivariate.normal import MvNormal, MvStudentT
from ppl_logp.distributions.shapes import broadcast_shapes
from ppl_logp.distributions.timeseries.base import TimeSeries


class RandomWalk(TimeSeries, Compound):
    """A draw from init_dist, followed by steps drawn from innovation_dist. Time precedes the state's axes."""

    init_dist = Component()
    innovation_dist = Component()

    def __init__(self, init_dist: Any, innovation_dist: Any, steps: Any = None) -> None:
        if isinstance(innovation_dist, Distribution) and not innovation_dist.is_discrete:
            init_dist = among_reals(init_dist)
        self.init_dist, self.innovation_dist = init_dist, innovation_dist
        self._set_steps(steps)
        parts = {"init_dist": init_dist, "innovation_dist": innovation_dist}
        if not all(isinstance(part, Distribution) for part in parts.values()):
            raise TypeError(f"init_dist and innovation_dist of {self.label} must each be one distribution")
        if init_dist.event_ndim != innovation_dist.event_ndim or init_dist.dtype != innovation_dist.dtype:
            raise ValueError(
                f"the start of {self.label} and its steps must be alike: "
                "both continuous or both discrete, and both numbers or both vectors"
            )
        broadcast_shapes({name: part.event_shape for name, part in parts.items()}, self.label)
        self.dtype, self.event_ndim = init_dist.dtype, 1 + init_dist.event_ndim

    @property
    def support(self) -> Constraint:
        return integer if self.is_discrete else real

    @property
    def _state_shape(self) -> tuple[Any, ...]:
        return self.innovation_dist.event_shape

    def _logp(self, value: TensorVariable) -> TensorVariable:
        # With time first, the parts' parameters broadcast against the batch axes.
        padded = pt.atleast_Nd(value, n=len(self._implied_batch_shape()) + self.event_ndim)
        series = pt.moveaxis(padded, -self.event_ndim, 0)
        steps = part_logp(self.innovation_dist, series[1:] - series[:-1])
        return self.init_dist.logp(series[0]) + steps.sum(axis=0)

    def _support_point(self) -> Any:
        time = pt.arange(self.event_shape[0], dtype="int64")[:, *[None] * (self.event_ndim - 1)]
        start, step = (
            pt.expand_dims(part.support_point(), -self.event_ndim)
            for part in (self.init_dist, self.innovation_dist)
        )
        return start + time * step

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        axis = len(shape) - self.event_ndim
        state = shape[:axis] + shape[axis + 1 :]
        start = self._first(shape, lambda: np.expand_dims(self.init_dist.draw(rng, state), axis))
        steps = self.innovation_dist.draw(rng, (state[0], shape[axis] - 1, *state[1:]))
        moves = np.concatenate([start, np.moveaxis(steps, 1, axis)], axis)
        if self._known is None:
            return moves.cumsum(axis)
        is_new = np.isnan(self._known)
        last = np.take_along_axis(self._known, (~is_new).sum(axis, keepdims=True) - 1, axis)
        return np.where(
            is_new, np.where(np.isnan(last), 0, last) + np.where(is_new, moves, 0).cumsum(axis), self._known
        )


class GaussianRandomWalk(RandomWalk):
    """A draw from `init_dist`, and then a walk of `steps` steps, each Normal(mu, sigma)."""

    def __init__(self, mu: Any = 0.0, sigma: Any = 1.0, *, init_dist: Any = None, steps: Any = None) -> None:
        if init_dist is None:
            self._warn_of_default_start("Normal.dist(0, 100)")
            init_dist = Normal.dist(0, 100)
        super().__init__(init_dist, self._part(Normal, mu=mu, sigma=sigma), steps)

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.innovation_dist.arguments, "init_dist": self.init_dist}


class _VectorWalk(RandomWalk):
    def _walk(self, step: Distribution, init_dist: Any, steps: Any) -> None:
        if init_dist is None:
            self._warn_of_default_start("MvNormal.dist(0, 100 * identity)")
            init_dist = MvNormal.dist(0, chol=10 * pt.eye(step.event_shape[0]))
        super().__init__(init_dist, step, steps)

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.innovation_dist.arguments, "init_dist": self.init_dist}


class MvGaussianRandomWalk(_VectorWalk):
    """A walk of vectors with MvNormal steps; its shape ends in (time, length of a vector).

    It takes `steps` steps from a draw of `init_dist`. The other arguments are MvNormal's.
    """

    def __init__(
        self,
        mu: Any,
        *,
        cov: Any = None,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
        init_dist: Any = None,
        steps: Any = None,
    ) -> None:
        self._walk(self._part(MvNormal, mu=mu, cov=cov, tau=tau, chol=chol, lower=lower), init_dist, steps)


class MvStudentTRandomWalk(_VectorWalk):
    """A walk of vectors with MvStudentT steps; its shape ends in (time, length of a vector).

    It takes `steps` steps from a draw of `init_dist`. The other arguments are MvStudentT's.
    """

    def __init__(
        self,
        nu: Any,
        mu: Any,
        *,
        scale: Any = None,
        cov: Any = None,
        tau: Any = None,
        chol: Any = None,
        lower: bool = True,
        init_dist: Any = None,
        steps: Any = None,
    ) -> None:
        matrices = {"scale": scale, "cov": cov, "tau": tau, "chol": chol}
        self._walk(self._part(MvStudentT, nu=nu, mu=mu, lower=lower, **matrices), init_dist, steps)
