"""The approximating families: a normal with a scale for each coordinate and stretched axes, and mixtures."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ppl_logp.samplers.layout import Array

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True, eq=False)
class Normal:
    """A draw is a standard normal, stretched along the orthonormal rows of `basis`, and then scaled.

    Every method takes a vector, or rows of them.
    """

    mean: Array
    scale: Array
    basis: Array
    stretch: Array

    @classmethod
    def diagonal(cls, mean: Array, scale: Array) -> Normal:
        return cls(mean, scale, np.zeros((0, len(mean))), np.zeros(0))

    @property
    def ndim(self) -> int:
        return len(self.mean)

    @property
    def log_volume(self) -> float:
        """Minus the log density at the mean."""
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum()) + self.ndim * LOG_ROOT_TWO_PI

    def _stretched(self, rows: Array, power: int = 1) -> Array:
        if not len(self.basis):
            return rows
        along, factors = rows @ self.basis.T, self.stretch**power
        if len(self.basis) == self.ndim:  # Adding to the rows would round a tiny stretch away.
            return (along * factors) @ self.basis
        return rows + (along * (factors - 1)) @ self.basis

    def colour(self, standard: Array) -> Array:
        """The offset from the mean."""
        return self._stretched(standard) * self.scale

    def whiten(self, offsets: Array) -> Array:
        return self._stretched(offsets / self.scale, -1)

    def pull(self, slopes: Array) -> Array:
        """The gradient in the standard normal."""
        return self._stretched(slopes * self.scale)

    def logp(self, positions: Array) -> Array:
        return -0.5 * np.square(self.whiten(positions - self.mean)).sum(axis=-1) - self.log_volume

    def _diagonal(self, power: int) -> Array:
        squares = np.square(self.basis)
        rest = np.maximum(1 - squares.sum(axis=0), 0) * (len(self.basis) < self.ndim)
        return self.stretch**power @ squares + rest

    @property
    def sd(self) -> Array:
        return self.scale * np.sqrt(self._diagonal(2))

    def mean_field(self) -> Normal:
        """The independent normal that is closest in ADVI's sense: it has the conditional sds."""
        return Normal.diagonal(self.mean, self.scale / np.sqrt(self._diagonal(-2)))

    def moved(self, standard: Array) -> Normal:
        return replace(self, mean=self.mean + self.colour(standard))

    def times(self, factor: Array, span: Array | None = None) -> Normal:
        """With the standard normal first multiplied by `factor`, within the orthonormal rows of `span`."""
        if span is None:
            _, stretch, axes = np.linalg.svd(self._stretched(factor.T))
            return replace(self, basis=axes, stretch=stretch)
        both = np.linalg.qr(np.vstack([self.basis, span]).T)[0].T
        inside = both @ span.T
        rows = both + inside @ (factor.T - np.eye(len(span))) @ span
        _, stretch, axes = np.linalg.svd(self._stretched(rows) @ both.T)
        return replace(self, basis=axes @ both, stretch=stretch)


@dataclass(frozen=True, eq=False)
class Mixture:
    parts: tuple[Normal, ...]
    weights: Array

    @classmethod
    def of(cls, normal: Normal) -> Mixture:
        return cls((normal,), np.ones(1))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Positions, and their log density."""
        standard = rng.standard_normal((count, (first := self.parts[0]).ndim))
        if len(self.parts) == 1:
            energy = 0.5 * np.einsum("ij,ij->i", standard, standard)
            return first.mean + first.colour(standard), -energy - first.log_volume
        chosen = rng.choice(len(self.parts), count, p=self.weights)
        for k, part in enumerate(self.parts):
            standard[chosen == k] = part.mean + part.colour(standard[chosen == k])
        each = np.array([part.logp(standard) for part in self.parts]) + np.log(self.weights)[:, None]
        return standard, np.logaddexp.reduce(each)


def matched_draws(rng: np.random.Generator, count: int, ndim: int) -> Array:
    """Standard normals to be used with both signs, whose variances are exactly 1.

    If they are enough, their correlations are exactly 0 too, so that they integrate any quadratic exactly.
    """
    draws = rng.standard_normal((count, ndim))
    if count < 2 * ndim:
        return draws / np.sqrt(np.square(draws).mean(axis=0))
    return draws @ np.linalg.inv(np.linalg.cholesky(draws.T @ draws / count)).T
