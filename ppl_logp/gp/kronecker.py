"""Processes on a grid, with a kernel for each axis."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp import math
from ppl_logp.distributions import Normal
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.gp.base import Unsummed, with_jitter
from ppl_logp.gp.conditioning import Evidence, Moments, gram, solve_lower
from ppl_logp.gp.cov import BaseCovariance, Constant, Kron
from ppl_logp.gp.inputs import Points, as_parameter, as_points, as_response, count_of, in_model
from ppl_logp.gp.latent import rotated, shaped
from ppl_logp.gp.laws import NewNoise, cholesky, declare_conditional, declare_process, from_factor
from ppl_logp.gp.util import JITTER_DEFAULT, replace_with_values
from ppl_logp.model import Model


class _OnGrid(Unsummed):
    """The points are every combination of one row from each of `Xs`, the last varying fastest."""

    cov_func: Kron

    def __init__(self, *, mean_func: Any = None, cov_funcs: Any = None) -> None:
        kernels = Constant(0.0) if cov_funcs is None else cov_funcs
        self.cov_funcs = [kernels] if isinstance(kernels, BaseCovariance) else list(kernels)
        super().__init__(mean_func=mean_func, cov_func=Kron(self.cov_funcs))

    def _axes(self, Xs: Any, name: str) -> list[Points]:
        if not isinstance(Xs, list | tuple) or len(Xs) != len(self.cov_funcs):
            raise ValueError(
                f"Xs of {name!r} must be a list with the points of one axis for each of the "
                f"{len(self.cov_funcs)} cov_funcs"
            )
        return [as_points(X, f"Xs[{k}] of {name!r}", self.cov_func.input_dims[k]) for k, X in enumerate(Xs)]

    def _matrices(self, axes: Sequence[Points]) -> list[TensorVariable]:
        return [kernel(X) for kernel, X in zip(self.cov_funcs, axes, strict=True)]

    def _crosses(self, axes: Sequence[Points], Xnew: Points) -> list[TensorVariable]:
        parts = zip(self.cov_funcs, axes, self.cov_func._split(Xnew), strict=True)
        return [kernel(X, new) for kernel, X, new in parts]


def _grid(axes: Sequence[Points]) -> Points:
    if all(isinstance(X, np.ndarray) for X in axes):
        return math.cartesian(*axes)
    counts = list(map(count_of, axes))
    places = pt.arange(reduce(operator.mul, counts))
    strides = [reduce(operator.mul, counts[k + 1 :], 1) for k in range(len(axes))]
    rows = (pt.as_tensor(X)[places // stride % n] for X, stride, n in zip(axes, strides, counts, strict=True))
    return pt.concatenate(list(rows), axis=1)


def _paired(tables: Sequence[TensorVariable], weights: TensorVariable) -> TensorVariable:
    """For each column: `weights`, dotted with the Kronecker product of that column of every table."""
    *earlier, last = tables
    totals = pt.dot(weights.reshape((-1, shape_of(last)[0])), last)
    for table in reversed(earlier):
        totals = (totals.reshape((-1, *shape_of(table))) * table).sum(axis=1)
    return totals[0]


class LatentKron(_OnGrid):
    """`Latent` on a grid, whose kernel is the product of `cov_funcs`. It factors only each axis's matrix.

    `mean_func` is the mean.
    """

    _kept = ("Xs", "f")

    def _factors(self, axes: Sequence[Points], jitter: Any, name: str) -> list[TensorVariable]:
        matrices = zip(self._matrices(axes), axes, strict=True)
        return [cholesky(with_jitter(matrix, jitter, X), name) for matrix, X in matrices]

    def prior(self, name: str, Xs: Any, jitter: Any = JITTER_DEFAULT, **kwargs: Any) -> TensorVariable:
        """Declare its values on the grid of `Xs`, as a vector. Each axis's matrix gets `jitter`."""
        axes = self._axes(Xs, name)
        mu, factors = self._mean(grid := _grid(axes)), self._factors(axes, jitter, name)
        options = shaped(kwargs, (count_of(grid),), f"the prior {name!r}")
        f = rotated(
            name, axes, Normal, lambda v: mu + from_factor(math.kron_dot(factors, v)[:, 0], name), options
        )
        self._keep(name, None, Xs=axes, f=f)
        return f

    def conditional(
        self, name: str, Xnew: Any, jitter: Any = JITTER_DEFAULT, **kwargs: Any
    ) -> TensorVariable:
        """Declare its values at `Xnew`, which has the columns of all axes and need not be a grid."""
        self._given(None)
        Xnew, factors = self._points(Xnew, f"Xnew of {name!r}"), self._factors(self.Xs, jitter, self._name)
        residual = math.kron_solve_lower(factors, self.f - self._mean(_grid(self.Xs)))
        crosses = list(map(solve_lower, factors, self._crosses(self.Xs, Xnew)))
        mu = self._mean(Xnew) + from_factor(_paired(crosses, residual), self._name)
        cov = self.cov_func(Xnew) - reduce(operator.mul, map(gram, crosses))
        return declare_conditional(name, [mu, with_jitter(cov, jitter, Xnew)], **kwargs)


def _by_eigenvectors(
    matrices: Sequence[TensorVariable], sigma: TensorVariable, new_noise: NewNoise, shape: tuple[Any, ...]
) -> TensorVariable:
    """A draw with the covariance kron(*matrices) + sigma² I."""
    values, vectors = zip(*map(pt.linalg.eigh, matrices), strict=True)
    scales = pt.sqrt(pt.maximum(math.kron_diag(*values), 0.0) + pt.square(sigma))
    rows = (scales * new_noise(shape)).reshape((-1, shape[-1]))
    return math.kron_dot(vectors, rows.T).T.reshape(shape)


class MarginalKron(_OnGrid):
    """`Marginal` on a grid, whose kernel is the product of `cov_funcs`, with one scale for all noise.

    `mean_func` is the mean.
    """

    _kept = ("Xs", "y", "sigma")

    def _covariance(self, axes: Sequence[Points], sigma: TensorVariable) -> TensorVariable:
        count = reduce(operator.mul, map(count_of, axes))
        return math.kronecker(*self._matrices(axes)) + pt.square(sigma) * pt.eye(count, dtype="float64")

    def marginal_likelihood(
        self, name: str, Xs: Any, y: Any, sigma: Any, is_observed: bool = True, **kwargs: Any
    ) -> TensorVariable:
        """Declare the observations `y`, a vector over the grid of `Xs`.

        The other arguments are those of `Marginal.marginal_likelihood`, but `sigma` is one number.
        """
        axes, sigma = self._axes(Xs, name), as_parameter(sigma, f"sigma of {name!r}", most_ndim=0)
        grid, draw = _grid(axes), partial(_by_eigenvectors, self._matrices(axes), sigma)
        y = as_response(y, grid, f"y of {name!r}") if is_observed or y is not None else None
        moments = self._mean(grid), self._covariance(axes, sigma)
        variable = declare_process(name, moments, draw, observed=y if is_observed else None, **kwargs)
        self._keep(name, None, Xs=axes, y=variable if y is None else y, sigma=sigma)
        return variable

    def _moments(self, Xnew: Any, label: str, diag: bool, pred_noise: bool) -> Moments:
        self._given(None)
        Xnew, grid = self._points(Xnew, label), _grid(self.Xs)
        cross = reduce(_by_rows, self._crosses(self.Xs, Xnew))
        prior, old = (self._mean(Xnew), self.cov_func(Xnew, diag=diag)), self._covariance(self.Xs, self.sigma)
        mu, cov = Evidence((self._mean(grid), old), cross, self.y, self._name).update(prior)
        noise = pt.square(self.sigma) if pred_noise else 0.0
        return mu, cov + noise if diag else with_jitter(cov, noise, Xnew)

    def conditional(
        self, name: str, Xnew: Any, pred_noise: bool = False, diag: bool = False, **kwargs: Any
    ) -> TensorVariable:
        """Declare its values at `Xnew`, or with `pred_noise` new observations there.

        With `diag` they are independent, each with its own variance.
        """
        mu, cov = in_model(self._moments(Xnew, f"Xnew of {name!r}", diag, pred_noise))
        if diag:
            family: Any = Normal
            return family(name, mu, pt.sqrt(cov + (0.0 if pred_noise else JITTER_DEFAULT)), **kwargs)
        return declare_conditional(
            name, [mu, cov if pred_noise else with_jitter(cov, JITTER_DEFAULT)], **kwargs
        )

    def predict(
        self,
        Xnew: Any,
        point: Mapping[str, Any] | None = None,
        diag: bool = False,
        pred_noise: bool = False,
        model: Model | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance at `Xnew`. The other arguments are those of `Marginal.predict`."""
        mu, cov = replace_with_values(self._moments(Xnew, "Xnew", diag, pred_noise), point, model)
        return mu, cov


def _by_rows(first: TensorVariable, second: TensorVariable) -> TensorVariable:
    """The Kronecker product of each pair of columns."""
    (rows, columns), (more, _) = shape_of(first), shape_of(second)
    return (first[:, None, :] * second[None, :, :]).reshape((rows * more, columns))
