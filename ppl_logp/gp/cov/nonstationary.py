"""Kernels that depend on where the points are."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.shapes import shape_of
from ppl_logp.gp.cov.base import BaseCovariance, Covariance, as_kernel
from ppl_logp.gp.inputs import as_parameter, as_real, for_each_column, required

Columns = Sequence[int] | None


class Linear(Covariance):
    """(x - c) · (x' - c)."""

    def __init__(self, input_dim: int, c: Any, active_dims: Columns = None) -> None:
        super().__init__(input_dim, active_dims)
        label = f"c of {self._name}"
        self.c = for_each_column(as_parameter(c, label), self.n_dims, label)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        X, Xs = self._slice(X, Xs)
        return pt.dot(X - self.c, ((X if Xs is None else Xs) - self.c).T)

    def diag(self, X: Any) -> TensorVariable:
        return pt.square(self._slice(X)[0] - self.c).sum(axis=1)


class Polynomial(Linear):
    """((x - c) · (x' - c) + offset) ** d."""

    def __init__(self, input_dim: int, c: Any, d: Any, offset: Any, active_dims: Columns = None) -> None:
        super().__init__(input_dim, c, active_dims)
        self.d, self.offset = as_parameter(d, "d of Polynomial"), as_parameter(offset, "offset of Polynomial")

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        return (super().full(X, Xs) + self.offset) ** self.d

    def diag(self, X: Any) -> TensorVariable:
        return (super().diag(X) + self.offset) ** self.d


class _WithFunction(Covariance):
    """A kernel that calls a user's function, as `function(X, *args)`, on the active columns."""

    def _keep(self, name: str, function: Callable[..., Any], args: Any) -> None:
        if not callable(function):
            raise TypeError(f"{name} of {self._name} must be a function of X, but is {function!r}")
        self._label, self._function, self.args = f"what {name} of {self._name} gives", function, args

    def _apply(self, X: TensorVariable) -> TensorVariable:
        args = () if self.args is None else self.args if isinstance(self.args, tuple) else (self.args,)
        return as_real(self._function(X, *args), self._label)

    def _as_column_and_row(self, X: TensorVariable, Xs: Any) -> tuple[TensorVariable, TensorVariable]:
        first = self._apply(X).ravel()
        return first[:, None], (first if Xs is None else self._apply(Xs).ravel())[None, :]


class WarpedInput(_WithFunction):
    """`cov_func`, on the points that `warp_func(X, *args)` gives."""

    def __init__(
        self,
        input_dim: int,
        cov_func: BaseCovariance,
        warp_func: Callable[..., Any],
        args: Any = None,
        active_dims: Columns = None,
    ) -> None:
        super().__init__(input_dim, active_dims)
        self.cov_func = as_kernel(cov_func, "cov_func of WarpedInput")
        self._keep("warp_func", warp_func, args)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        X, Xs = self._slice(X, Xs)
        return self.cov_func(self._apply(X), None if Xs is None else self._apply(Xs))

    def diag(self, X: Any) -> TensorVariable:
        return self.cov_func(self._apply(self._slice(X)[0]), diag=True)


class ScaledCov(_WithFunction):
    """s(x) cov_func(x, x') s(x'), where s is `scaling_func(X, *args)`."""

    def __init__(
        self,
        input_dim: int,
        cov_func: BaseCovariance,
        scaling_func: Callable[..., Any],
        args: Any = None,
        active_dims: Columns = None,
    ) -> None:
        super().__init__(input_dim, active_dims)
        self.cov_func = as_kernel(cov_func, "cov_func of ScaledCov")
        self._keep("scaling_func", scaling_func, args)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        X, Xs = self._slice(X, Xs)
        column, row = self._as_column_and_row(X, Xs)
        return column * self.cov_func(X, Xs) * row

    def diag(self, X: Any) -> TensorVariable:
        X, _ = self._slice(X)
        return pt.square(self._apply(X).ravel()) * self.cov_func(X, diag=True)


class Gibbs(_WithFunction):
    """An ExpQuad on one column, whose length scale at each point is `lengthscale_func(X, *args)`."""

    def __init__(
        self,
        input_dim: int,
        lengthscale_func: Callable[..., Any],
        args: Any = None,
        active_dims: Columns = None,
    ) -> None:
        super().__init__(input_dim, active_dims)
        self._require_one_column()
        self._keep("lengthscale_func", lengthscale_func, args)

    def square_dist(self, X: Any, Xs: Any = None) -> TensorVariable:
        """The squared differences between the rows of `X` and `Xs`."""
        return pt.square(self._differences(X, Xs)[0])

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        X, Xs = self._slice(X, Xs)
        column, row = self._as_column_and_row(X, Xs)
        total = pt.square(column) + pt.square(row)
        return pt.sqrt(2 * column * row / total) * pt.exp(-self.square_dist(X, Xs) / total)

    def diag(self, X: Any) -> TensorVariable:
        return self._ones(X)


class Coregion(Covariance):
    """B[i, j], for a column that numbers the outputs from zero. B is given, or is W Wᵀ + diag(kappa)."""

    def __init__(
        self, input_dim: int, W: Any = None, kappa: Any = None, B: Any = None, active_dims: Columns = None
    ) -> None:
        super().__init__(input_dim, active_dims)
        self._require_one_column()
        if (W is None) != (kappa is None) or (W is None) == (B is None):
            raise ValueError("Coregion takes both W and kappa, or else B")
        if B is None:
            self.W = as_parameter(W, "W of Coregion", most_ndim=2)
            self.kappa = as_parameter(kappa, "kappa of Coregion")
            loadings = self.W[:, None] if self.W.ndim == 1 else self.W
            B = pt.dot(loadings, loadings.T) + self.kappa * pt.eye(shape_of(loadings)[0], dtype="float64")
        self.B = as_parameter(B, "B of Coregion", most_ndim=2)
        if self.B.ndim != 2 or len(set(self.B.type.shape) - {None}) > 1:
            raise ValueError(f"B of Coregion must be a square matrix, but has shape {self.B.type.shape}")

    def _outputs(self, X: TensorVariable) -> TensorVariable:
        count = self.B.type.shape[0]
        demand = f"column {self.active_dims[0]} of X numbers the outputs of Coregion, so it must be "
        demand += "a whole number from 0" + ("" if count is None else f" to {count - 1}")
        codes = required(X[:, 0], lambda x: pt.eq(x, pt.floor(x)) & (x >= 0) & (x < (count or 2**62)), demand)
        return codes.astype("int64")

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        X, Xs = self._slice(X, Xs)
        rows = self._outputs(X)
        return self.B[rows][:, rows if Xs is None else self._outputs(Xs)]

    def diag(self, X: Any) -> TensorVariable:
        return pt.diagonal(self.B)[self._outputs(self._slice(X)[0])]
