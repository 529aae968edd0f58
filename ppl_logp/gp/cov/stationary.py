"""Kernels that depend on distance alone."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.gp.cov.base import BaseCovariance, Covariance
from ppl_logp.gp.inputs import as_parameter, as_real, count_of, for_each_column
from ppl_logp.model.variable import ModelVariable

_NODES = 128


def root(square: TensorVariable) -> TensorVariable:
    """The square root, with a slope of zero in place of an infinite one at zero."""
    is_zero = pt.eq(square, 0)
    return pt.switch(is_zero, 0.0, pt.sqrt(pt.switch(is_zero, 1.0, square)))


class Constant(BaseCovariance):
    """`c` for every pair of points."""

    def __init__(self, c: Any) -> None:
        self.c = as_parameter(c, "c of the Constant kernel")

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        X, Xs = self._read(X, Xs)
        return self._alloc(self.c, count_of(X), count_of(X if Xs is None else Xs))

    def diag(self, X: Any) -> TensorVariable:
        return self.c * self._ones(X)


class WhiteNoise(BaseCovariance):
    """Independent noise of scale `sigma`, which may have a value for each point. Two sets share none."""

    def __init__(self, sigma: Any) -> None:
        self.sigma = as_parameter(sigma, "sigma of WhiteNoise")

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        X, Xs = self._read(X, Xs)
        if Xs is not None:
            return self._alloc(0.0, count_of(X), count_of(Xs))
        variance = self.diag(X)[:, None] if self.sigma.ndim else pt.square(self.sigma)
        return variance * pt.eye(count_of(X), dtype="float64")

    def diag(self, X: Any) -> TensorVariable:
        ones = self._ones(X)
        if len(lengths := {*self.sigma.type.shape} - {1, None}) and ones.type.shape[0] not in {
            *lengths,
            None,
        }:
            raise ValueError(
                f"the noise's sigma has {lengths.pop()} values, but there are {ones.type.shape[0]} points"
            )
        return pt.square(self.sigma) * ones


class Stationary(Covariance):
    """A function of the distance r, in units of the length scale `ls`, or of its inverse `ls_inv`.

    Either is one number, or has one for each active column. A subclass defines `full_from_distance`.
    """

    def __init__(
        self, input_dim: int, ls: Any = None, ls_inv: Any = None, active_dims: Sequence[int] | None = None
    ) -> None:
        super().__init__(input_dim, active_dims)
        if (ls is None) == (ls_inv is None):
            raise ValueError(f"{self._name} takes exactly one of ls and ls_inv, after input_dim")
        label = f"{'ls_inv' if ls is None else 'ls'} of {self._name}"
        given = as_parameter(ls_inv if ls is None else ls, label, positive=ls is not None)
        given = for_each_column(given, self.n_dims, label)
        self.ls = 1 / given if ls is None else given

    def _scaled_squares(self, tables: Sequence[TensorVariable]) -> TensorVariable:
        """The sum of their squares, each in its own length scale."""
        scaled = (x / (self.ls[k] if self.ls.ndim else self.ls) for k, x in enumerate(tables))
        return reduce(operator.add, map(pt.square, scaled))

    def square_dist(self, X: Any, Xs: Any = None) -> TensorVariable:
        """r squared between the rows of `X` and `Xs`, which hold only the active columns."""
        return self._scaled_squares(self._differences(X, Xs))

    def euclidean_dist(self, X: Any, Xs: Any = None) -> TensorVariable:
        """r between the rows of `X` and `Xs`, which hold only the active columns."""
        if self.ls.ndim:
            return root(self.square_dist(X, Xs))
        tables = self._differences(X, Xs)
        distance = abs(tables[0]) if len(tables) == 1 else root(reduce(operator.add, map(pt.square, tables)))
        return distance / abs(self.ls)

    def full_from_distance(self, dist: Any, squared: bool = False) -> TensorVariable:
        """The covariance at `dist`, which is r, or with `squared` its square."""
        raise NotImplementedError(f"{self._name} must define full_from_distance(self, dist, squared=False)")

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        return self.full_from_distance(self.square_dist(*self._slice(X, Xs)), squared=True)

    def diag(self, X: Any) -> TensorVariable:
        return self._ones(X)

    def _spectrum(self, square: TensorVariable) -> TensorVariable:
        """The power spectral density at length scales of 1, for a frequency of this squared norm."""
        return BaseCovariance.power_spectral_density(self, square)

    def power_spectral_density(self, omega: Any) -> TensorVariable:
        scales = abs(self.ls) * pt.ones([self.n_dims])
        square = pt.square(as_real(omega, "omega").reshape((-1, self.n_dims)) * scales).sum(axis=1)
        return ModelVariable.adopt(pt.prod(scales) * self._spectrum(square))


class OfSquare(Stationary):
    """A kernel whose formula is in r squared."""

    def _of_square(self, square: TensorVariable) -> TensorVariable:
        return pt.exp(-0.5 * square)

    def full_from_distance(self, dist: Any, squared: bool = False) -> TensorVariable:
        dist = as_real(dist, "dist")
        return self._of_square(dist if squared else pt.square(dist))


class _OfDistance(Stationary):
    """A kernel whose formula is in r."""

    def _of_distance(self, r: TensorVariable) -> TensorVariable:
        raise NotImplementedError

    def full_from_distance(self, dist: Any, squared: bool = False) -> TensorVariable:
        dist = as_real(dist, "dist")
        return self._of_distance(root(dist) if squared else dist)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        return self.full_from_distance(self.euclidean_dist(*self._slice(X, Xs)), squared=False)


class ExpQuad(OfSquare):
    """exp(-r² / 2)."""

    def _spectrum(self, square: TensorVariable) -> TensorVariable:
        return (2 * math.pi) ** (self.n_dims / 2) * pt.exp(-0.5 * square)


class RatQuad(OfSquare):
    """(1 + r² / (2 alpha)) ** -alpha: a mixture of ExpQuads, whose inverse squared scale is a Gamma."""

    def __init__(
        self,
        input_dim: int,
        alpha: Any,
        ls: Any = None,
        ls_inv: Any = None,
        active_dims: Sequence[int] | None = None,
    ) -> None:
        super().__init__(input_dim, ls, ls_inv, active_dims)
        self.alpha = as_parameter(alpha, "alpha of RatQuad", positive=True)

    def _of_square(self, square: TensorVariable) -> TensorVariable:
        return pt.exp(-self.alpha * pt.log1p(square / (2 * self.alpha)))

    def _spectrum(self, square: TensorVariable) -> TensorVariable:
        alpha, half, is_zero = self.alpha, self.n_dims / 2, pt.eq(square, 0)
        order, z = alpha - half, pt.sqrt(2 * alpha * pt.switch(is_zero, 1.0, square))
        log_bessel = math.log(2) + order * pt.log(z / 2) + _log_bessel_k(order, z)
        log_integral = pt.switch(is_zero, pt.switch(order > 0, pt.gammaln(order), math.inf), log_bessel)
        return pt.exp(half * pt.log(2 * math.pi * alpha) - pt.gammaln(alpha) + log_integral)


def _log_bessel_k(order: TensorVariable, z: TensorVariable) -> TensorVariable:
    """log K(z), by the trapezoid rule on exp(-z cosh t) cosh(order t). It has a slope in the order, too."""
    end = pt.arcsinh(abs(order) / z) + pt.arccosh(1 + 40 / pt.sqrt(pt.square(z) + pt.square(order)))
    t, log_weights = end[:, None] * np.arange(_NODES) / _NODES, np.log(np.r_[0.25, np.full(_NODES - 1, 0.5)])
    terms = pt.logaddexp(order * t, -order * t) - z[:, None] * pt.cosh(t) + log_weights
    top = terms.max(axis=1)
    return top + pt.log(pt.exp(terms - top[:, None]).sum(axis=1) * end / _NODES)


def _matern_spectrum(nu: float, columns: int, square: TensorVariable) -> TensorVariable:
    power = nu + columns / 2
    at_zero = (2 * math.pi / nu) ** (columns / 2) * math.gamma(power) / math.gamma(nu)
    return at_zero * pt.exp(-power * pt.log1p(square / (2 * nu)))


class Matern52(_OfDistance):
    """(1 + s + s² / 3) exp(-s), where s = √5 r."""

    def _of_distance(self, r: TensorVariable) -> TensorVariable:
        s = math.sqrt(5) * r
        return (1 + s + s * s / 3) * pt.exp(-s)

    def _spectrum(self, square: TensorVariable) -> TensorVariable:
        return _matern_spectrum(2.5, self.n_dims, square)


class Matern32(_OfDistance):
    """(1 + s) exp(-s), where s = √3 r."""

    def _of_distance(self, r: TensorVariable) -> TensorVariable:
        s = math.sqrt(3) * r
        return (1 + s) * pt.exp(-s)

    def _spectrum(self, square: TensorVariable) -> TensorVariable:
        return _matern_spectrum(1.5, self.n_dims, square)


class Matern12(_OfDistance):
    """exp(-r)."""

    def _of_distance(self, r: TensorVariable) -> TensorVariable:
        return pt.exp(-r)


class Exponential(_OfDistance):
    """exp(-r / 2)."""

    def _of_distance(self, r: TensorVariable) -> TensorVariable:
        return pt.exp(-0.5 * r)


class Cosine(_OfDistance):
    """cos(2π r)."""

    def _of_distance(self, r: TensorVariable) -> TensorVariable:
        return pt.cos(2 * math.pi * r)
