"""Cumulative distributions from the masses on either side of a value, and ways to find those masses."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Distribution

__all__ = ["NEGLIGIBLE", "ByTails", "Tails", "gaussian_reach", "log_mean", "log_sum", "summed_tails"]

Tails = tuple[TensorVariable, TensorVariable]

# An integral stops where its integrand has fallen by this many factors of e.
NEGLIGIBLE = 40.0
# Enough quadrature nodes to integrate such a fall to rounding error.
_NODES = 32


class ByTails(Distribution):
    """A family that defines `_log_tails`. The smaller tail sets the digits of both cumulative functions."""

    def _log_tails(self, value: TensorVariable) -> Tails:
        """The logs of the mass up to `value` and of the mass above it. They may share any offset."""
        raise NotImplementedError

    def _logcdf(self, value: TensorVariable) -> TensorVariable:
        below, above = self._log_tails(value)
        return -pt.softplus(above - below)

    def _logccdf(self, value: TensorVariable) -> TensorVariable:
        below, above = self._log_tails(value)
        return -pt.softplus(below - above)


def log_sum(terms: TensorVariable, axis: int) -> TensorVariable:
    """log(sum(exp(terms))), safe without rewriting, which PyTensor 3.0's own is not."""
    peak = terms.max(axis=axis, keepdims=True)
    peak = pt.switch(pt.isinf(peak), 0.0, peak)
    return pt.log(pt.exp(terms - peak).sum(axis=axis)) + peak.squeeze(axis)


def summed_tails(
    dist: Distribution, value: TensorVariable, first: TensorVariable, last: TensorVariable
) -> Tails:
    """The tails of a distribution on the whole numbers from `first` to `last`, by adding up every term."""
    span = pt.concatenate([(last - first).ravel(), np.zeros(1)]).max()
    steps = pt.arange(span.astype("int64") + 1)
    points = first + pt.shape_padright(steps, max(value.ndim, dist.ndim))
    terms = pt.switch(points <= last, dist._logp(pt.minimum(points, last)), -np.inf)
    return (
        log_sum(pt.switch(points <= value, terms, -np.inf), axis=0),
        log_sum(pt.switch(points <= value, -np.inf, terms), axis=0),
    )


def gaussian_reach(distance: TensorVariable) -> TensorVariable:
    """How far beyond `distance` from its peak a unit Gaussian becomes negligible."""
    return 2 * NEGLIGIBLE / (distance + pt.sqrt(pt.square(distance) + 2 * NEGLIGIBLE))


def log_mean(log_f: Callable[[TensorVariable], TensorVariable], length: TensorVariable) -> TensorVariable:
    """The log of the mean of exp(log_f(t)) over [0, length], by Gauss-Legendre quadrature.

    It is exact to rounding for a smooth integrand that falls by little more than `NEGLIGIBLE`.
    `length` must have as many dimensions as any tensor inside `log_f`.
    """
    nodes, weights = (x.reshape(-1, *[1] * length.ndim) for x in _legendre_rule())
    return log_sum(log_f(nodes * length) + np.log(weights), axis=0)


@cache
def _legendre_rule() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return 0.5 * (nodes + 1), 0.5 * weights
