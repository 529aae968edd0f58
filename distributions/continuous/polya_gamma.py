"""The Pólya-gamma distribution.

Its series cancels for a large value or a large h, so the density and the cdf come from inverting the Laplace
transform cosh(sqrt(s / 2)) ** -h. The path is a parabola through the saddle point, around the first pole.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Continuous, Parameter, Tails
from ppl_logp.distributions.constraints import positive, real
from ppl_logp.distributions.formulas import LOG_2, inside
from ppl_logp.distributions.tails import NEGLIGIBLE

# The transform's first pole is at minus this.
_POLE = math.pi**2 / 2
_NODES = 32
# A bound on `_jump_density(x) / x`, whose peak is near x = 0.16.
_JUMP_BOUND = 6.4
# An exact draw takes about h jumps. Above this h, a series of `_TERMS` gammas takes over.
_MOST_JUMPS, _TERMS = 200, 40


class PolyaGamma(Continuous):
    """The sum over k = 1, 2, ... of independent Gamma(h, 2 pi^2 (k - 1/2)^2 + z^2 / 2) variables."""

    h = Parameter(positive, default=1.0)
    z = Parameter(real, default=0.0)
    support = positive

    def _log_tilt(self, value: TensorVariable) -> TensorVariable:
        """The log of the density over that at z = 0."""
        size = pt.abs(self.z)
        return self.h * (0.5 * size + pt.softplus(-size) - LOG_2) - 0.5 * pt.square(self.z) * value

    def _held_off_zero(self, value: TensorVariable, power: float) -> tuple[TensorVariable, TensorVariable]:
        """A value that the path can serve, and the log of x^power exp(-h^2 / 8x) from there on."""
        least = disconnected_grad(1e-9 * self.h * pt.minimum(self.h, 1.0))
        x = pt.switch(value < least, least, value)
        beyond = power * pt.log(value / least) - 0.125 * pt.square(self.h) * (1 / value - 1 / least)
        return x, pt.switch(value < least, beyond, 0.0)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        x, beyond = self._held_off_zero(value, -1.5)
        path = _path(x, self.h)
        total = (path.real - path.u * path.imaginary).sum(axis=0)
        return (path.log_scale + pt.log(total) + beyond) + self._log_tilt(value)

    def _log_cdfs(self, value: TensorVariable) -> Tails:
        x, beyond = self._held_off_zero(pt.broadcast_arrays(value, self.z)[0], 0.5)
        path, pole = _path(x, self.h), _POLE + 0.5 * pt.square(self.z)
        # Dividing the transform by s adds a pole, and the path gives the tail on its own side of that.
        u, gap = path.u, 1 - pole / path.vertex
        across, up = gap - pt.square(u), 2 * u
        terms = path.real * (across + u * up) + path.imaginary * (up - u * across)
        total = (terms / (pt.square(across) + pt.square(up))).sum(axis=0) / path.vertex
        is_below, log_scale = gap > 0, path.log_scale + self._log_tilt(x)
        side = pt.switch(is_below, 1.0, -1.0)
        # What the midpoint rule misses of a pole near the path is known exactly.
        distance = side * (1 - pt.sqrt(pole / path.vertex))
        missed = pt.exp(-pt.softplus(2 * math.pi * distance / path.step) - log_scale)
        is_near = log_scale - pt.log(path.vertex * path.step) > -NEGLIGIBLE
        tail = log_scale + pt.log(side * total + pt.switch(is_near, missed, 0.0)) + beyond
        return pt.switch(is_below, tail, pt.log1mexp(tail)), pt.switch(is_below, pt.log1mexp(tail), tail)

    def _support_point(self) -> Any:
        size = pt.maximum(pt.abs(self.z), 1e-8)
        return self.h * pt.tanh(0.5 * size) / (2 * size)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        h, z = np.broadcast_to(self.h, shape), np.broadcast_to(np.abs(self.z), shape)
        draws, is_large = np.empty(shape), h > _MOST_JUMPS
        draws[is_large] = _by_series(rng, h[is_large], z[is_large])
        draws[~is_large] = _by_jumps(rng, h[~is_large], z[~is_large])
        return inside(draws)


class _Path(NamedTuple):
    """s = vertex (1 + iu)^2 - _POLE, with the nodes u along a first axis, and the integrand at those."""

    u: TensorVariable
    step: TensorVariable
    vertex: TensorVariable
    #: The log of a common factor, which includes the rule's weight.
    log_scale: TensorVariable
    real: TensorVariable
    imaginary: TensorVariable


def _path(x: TensorVariable, h: TensorVariable) -> _Path:
    # The integral is the same along any path, so none of its derivatives goes through the choice of one.
    vertex = disconnected_grad(pt.maximum(_saddle(h / x), 3 / x))
    step = disconnected_grad(pt.sqrt(NEGLIGIBLE / (vertex * x)) / _NODES)
    u = (np.arange(_NODES) + 0.5).reshape(-1, *[1] * step.ndim) * step
    across, up = 0.5 * vertex * (1 - pt.square(u)), vertex * u

    # w = sqrt(s / 2), and then d = w - i pi / 2 as a quotient, which keeps its digits beside the pole.
    shifted = across - 0.5 * _POLE
    larger = pt.sqrt(0.5 * (pt.sqrt(pt.square(shifted) + pt.square(up)) + pt.abs(shifted)))
    a, b = (pt.switch(side, larger, 0.5 * up / larger) for side in (shifted > 0, shifted <= 0))
    above = b + 0.5 * math.pi
    d = (up * a - across * above) / (pt.square(a) + pt.square(above))
    # 2 cosh(w) = exp(w) (1 - exp(-2 (a + i d)))
    decay = pt.exp(-2 * a)
    along, aside = 2 * decay * pt.square(pt.sin(d)) - pt.expm1(-2 * a), decay * pt.sin(2 * d)
    log_size = 2 * across * x - h * (a + 0.5 * pt.log(pt.square(along) + pt.square(aside)) - LOG_2)
    angle = 2 * up * x - h * (b + pt.arctan2(aside, along))

    peak = disconnected_grad(log_size.max(axis=0))
    size, log_scale = pt.exp(log_size - peak), peak - _POLE * x + pt.log(2 / math.pi * vertex * step)
    return _Path(u, step, vertex, log_scale, size * pt.cos(angle), size * pt.sin(angle))


def _saddle(rate: TensorVariable) -> TensorVariable:
    """The _POLE + z^2 / 2, with z real or imaginary, at which the mean is h / rate."""

    def guess(rate: TensorVariable) -> TensorVariable:
        return rate * (1 + rate / 8)

    vertex = guess(rate)
    for _ in range(6):
        w = pt.maximum(pt.sqrt(0.5 * pt.abs(vertex - _POLE)), 1e-6)
        cotangent = pt.switch(vertex > _POLE, 1 / pt.tanh(w), pt.tan(vertex / (math.pi + 2 * w)))
        vertex = vertex * (guess(rate) / guess(4 * w * cotangent))
    return vertex


def _jump_density(x: np.ndarray) -> np.ndarray:
    """The Lévy density over that of an inverse Gaussian with the same exponential tail, less one."""
    near = np.expm1(_POLE * x) + 2 * sum((-1) ** n * np.exp(_POLE * x - 0.5 * n * n / x) for n in (1, 2, 3))
    far = np.sqrt(8 * np.pi * x) * sum(np.exp(-4 * _POLE * k * (k + 1) * x) for k in (0, 1, 2)) - 1
    return np.where(x < 0.16, near, far)


def _by_jumps(rng: np.random.Generator, h: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Exact: an inverse Gaussian, plus the finitely many jumps that it lacks, found by thinning."""
    rate = _POLE + 0.5 * z * z
    draws = _inverse_gaussian(rng, h / np.sqrt(8 * rate), 0.25 * h * h)
    counts = rng.poisson(_JUMP_BOUND * h / np.sqrt(8 * rate))
    for done in range(counts.max(initial=0)):
        rows = np.flatnonzero(counts > done)
        jumps = 0.5 * np.square(rng.standard_normal(len(rows))) / rate[rows]
        draws[rows] += jumps * (_JUMP_BOUND * jumps * rng.random(len(rows)) < _jump_density(jumps))
    return draws


def _by_series(rng: np.random.Generator, h: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The first terms of the sum, and for the rest an inverse Gaussian of the same mean and variance."""
    z = np.maximum(z, 1e-8)
    mean, small = np.tanh(z / 2) / (2 * z), np.polyval([1 / 362880, 1 / 5040, 1 / 120, 1 / 6], z * z)
    flatness = 1 / np.cosh(z / 2) ** 2
    variance = np.where(z < 0.1, small * flatness, (4 * mean - flatness) / (z * z)) / 4
    draws = np.zeros(h.shape)
    for k in range(_TERMS):
        scale = 1 / (_POLE * (2 * k + 1) ** 2 + 0.5 * z * z)
        draws += scale * rng.standard_gamma(h)
        mean, variance = mean - scale, variance - scale * scale
    return draws + _inverse_gaussian(rng, h * mean, h * h * mean**3 / variance)


def _inverse_gaussian(rng: np.random.Generator, mean: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """NumPy's own loses its digits where the shape is far below the mean."""
    spread = 0.5 * np.square(rng.standard_normal(mean.shape)) * mean / shape
    ratio = 1 + spread + np.sqrt(spread * (2 + spread))
    return mean * np.where(rng.random(mean.shape) * (1 + ratio) < ratio, 1 / ratio, ratio)
