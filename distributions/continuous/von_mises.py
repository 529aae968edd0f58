"""The von Mises distribution of angles."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import angle, positive, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.tails import NEGLIGIBLE, ByTails, log_mean
from ppl_logp.ops.special import log_i0e


class VonMises(ByTails, Continuous):
    """Angles in [-pi, pi] with mode mu and concentration kappa. Its cumulative distribution starts at -pi."""

    mu = Parameter(real, default=0.0)
    kappa = Parameter(positive, default=1.0)
    support = angle

    def _mode(self) -> TensorVariable:
        return self.mu - 2 * math.pi * pt.round(self.mu / (2 * math.pi))

    def _logp(self, value: TensorVariable) -> TensorVariable:
        # sin((value - mu) / 2), spelled so that the sines of data are taken once.
        x, mu = 0.5 * value, 0.5 * self.mu
        half_chord = pt.sin(x) * pt.cos(mu) - pt.cos(x) * pt.sin(mu)
        return -2 * self.kappa * pt.square(half_chord) - (log_i0e(self.kappa) + 2 * HALF_LOG_2PI)

    def _log_tails(self, value: TensorVariable) -> Tails:
        return self._log_arc(-math.pi, value), self._log_arc(value, math.pi)

    def _log_arc(self, start: Any, stop: Any) -> TensorVariable:
        """The log of the integral of exp(kappa (cos(x - mu) - 1)), in up to four monotone pieces."""
        mode, kappa = self._mode(), self.kappa
        turns = np.arange(-2.0, 2.0).reshape(-1, *[1] * max(np.ndim(start), np.ndim(stop), self.ndim))
        first, last = mode + turns * math.pi, mode + (turns + 1) * math.pi
        left, right = (pt.switch(x < first, first, pt.switch(x < last, x, last)) for x in (start, stop))
        # Each piece is integrated from its high end, at this distance from a mode, until it is negligible.
        near = pt.switch(turns % 2 == 0, left - first, last - right)
        depth = pt.square(pt.sin(0.5 * near))
        floor = depth + 0.5 * NEGLIGIBLE / kappa
        reach = 2 * pt.arcsin(pt.sqrt(pt.minimum(floor, 0.999))) - near
        length = pt.switch((floor < 0.999) & (reach < right - left), reach, right - left)
        mean = log_mean(lambda t: -2 * kappa * pt.sin(0.5 * t) * pt.sin(near + 0.5 * t), length)
        heights = mean - 2 * kappa * depth
        # Lengths stay outside the logarithm, since an empty piece may be about to grow.
        peak = pt.switch(length > 0, heights, -np.inf).max(axis=0)
        return pt.log((length * pt.exp(pt.minimum(heights - peak, 2 * NEGLIGIBLE))).sum(axis=0)) + peak

    def _support_point(self) -> Any:
        return self._mode()

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.vonmises(self.mu, self.kappa, shape)
