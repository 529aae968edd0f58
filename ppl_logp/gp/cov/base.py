"""What all kernels share, and their sums, products and powers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.gp.inputs import as_parameter, as_points, as_real, count_of, is_single
from ppl_logp.model.variable import ModelVariable


class BaseCovariance:
    """A kernel that takes any number of columns. A subclass defines `full`, and may define `diag`."""

    #: The number of columns that the points must have.
    input_dim: int | None = None
    # So that `array * kernel` comes to `__rmul__` whole.
    __array_ufunc__, __pandas_priority__ = None, 5000

    def __call__(self, X: Any, Xs: Any = None, diag: bool = False) -> TensorVariable:
        """The covariances between the rows of `X` and those of `Xs`, or of `X` itself; or their diagonal."""
        X, Xs = self._read(X, Xs)
        values = self.diag(X) if diag else self.full(X, Xs)
        return ModelVariable.adopt(as_real(values, f"what {self._name} gives"))

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        """The covariances between the rows of `X` and those of `Xs`, which is by default `X`."""
        raise NotImplementedError(f"{self._name} must define full(self, X, Xs=None)")

    def diag(self, X: Any) -> TensorVariable:
        """The variance at each row of `X`."""
        return pt.diagonal(self.full(X))

    def power_spectral_density(self, omega: Any) -> TensorVariable:
        """The kernel's Fourier transform, at each row of the angular frequencies `omega`."""
        raise NotImplementedError(
            f"{self._name} has no power spectral density; ExpQuad, Matern52, Matern32 and RatQuad have, "
            "and so have their multiples and sums"
        )

    def __add__(self, other: Any) -> Add:
        return Add([self, other])

    def __mul__(self, other: Any) -> Prod:
        return Prod([self, other])

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, other: Any) -> Exponentiated:
        return Exponentiated(self, other)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _read(self, X: Any, Xs: Any) -> tuple[Any, Any]:
        others = None if Xs is None else as_points(Xs, f"Xs of {self._name}", self.input_dim)
        return as_points(X, f"X of {self._name}", self.input_dim), others

    @staticmethod
    def _alloc(value: Any, *shape: Any) -> TensorVariable:
        return pt.alloc(as_real(value, "the value"), *shape)

    def _ones(self, X: Any) -> TensorVariable:
        return self._alloc(1.0, count_of(self._read(X, None)[0]))


class Covariance(BaseCovariance):
    """A kernel on points with `input_dim` columns, of which it reads `active_dims`: by default, all."""

    def __init__(self, input_dim: int, active_dims: Sequence[int] | None = None) -> None:
        if not isinstance(input_dim, int | np.integer) or input_dim < 1:
            raise ValueError(
                f"the first argument of {self._name} is input_dim, the number of columns of X, "
                f"but is {input_dim!r}"
            )
        chosen = np.arange(input_dim) if active_dims is None else np.atleast_1d(active_dims)
        is_whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
        if not is_whole or chosen.min() < -input_dim or chosen.max() >= input_dim:
            raise ValueError(
                f"active_dims of {self._name} must list columns from 0 to {input_dim - 1}, "
                f"as input_dim is {input_dim}, but is {active_dims!r}"
            )
        self.input_dim, self.active_dims = int(input_dim), chosen % input_dim

    @property
    def n_dims(self) -> int:
        """The number of columns that it reads."""
        return len(self.active_dims)

    def _slice(self, X: Any, Xs: Any = None) -> tuple[TensorVariable, Any]:
        """The active columns of both, as tensors. None stays None."""

        def active(points: Any) -> TensorVariable:
            is_all = np.array_equal(self.active_dims, np.arange(self.input_dim or 0))
            return as_real(points if is_all else points[:, self.active_dims], f"X of {self._name}")

        X, Xs = self._read(X, Xs)
        return active(X), None if Xs is None else active(Xs)

    def _differences(self, X: Any, Xs: Any) -> list[TensorVariable]:
        """For each active column, a table of differences. They are exact however far from zero the inputs."""
        X, Xs = (pt.as_tensor(x) for x in (X, X if Xs is None else Xs))
        return [X[:, k][:, None] - Xs[:, k][None, :] for k in range(self.n_dims)]

    def _require_one_column(self) -> None:
        if self.n_dims != 1:
            raise ValueError(f"{self._name} reads one column, not {self.n_dims}: pick it with active_dims")


def as_kernel(value: Any, label: str) -> BaseCovariance:
    if not isinstance(value, BaseCovariance):
        raise TypeError(f"{label} must be a kernel, such as gp.cov.ExpQuad(1, ls=1.0), but is {value!r}")
    return value


class _Composite(Covariance):
    """A kernel made of others. It reads the columns that any of them does."""

    def _follow(self, kernels: Sequence[BaseCovariance]) -> None:
        sized = [x for x in kernels if isinstance(x, Covariance) and x.input_dim is not None]
        if len({x.input_dim for x in sized}) > 1:
            listed = ", ".join(f"{x._name} has {x.input_dim}" for x in sized)
            raise ValueError(
                f"kernels that are combined need one input_dim, but {listed}. "
                "input_dim counts all columns, and active_dims picks those that a kernel reads"
            )
        self.input_dim = sized[0].input_dim if sized else None
        self.active_dims = np.array(list(dict.fromkeys(k for x in sized for k in x.active_dims)), int)

    def _combine(self, X: Any, Xs: Any, diag: bool) -> TensorVariable:
        raise NotImplementedError

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        return self._combine(*self._read(X, Xs), diag=False)

    def diag(self, X: Any) -> TensorVariable:
        return self._combine(*self._read(X, None), diag=True)


class Combination(_Composite):
    """The kernels, numbers and matrices in `factor_list`, joined element by element."""

    _join: Any

    def __init__(self, factor_list: Sequence[Any]) -> None:
        self._factor_list: list[Any] = []
        for factor in factor_list:
            if type(factor) is type(self):
                self._factor_list += factor._factor_list
            else:
                self._factor_list.append(factor if isinstance(factor, BaseCovariance) else _as_factor(factor))
        self._follow(self._kernels)

    @property
    def _kernels(self) -> list[BaseCovariance]:
        return [x for x in self._factor_list if isinstance(x, BaseCovariance)]

    def _combine(self, X: Any, Xs: Any, diag: bool) -> TensorVariable:
        def values(factor: Any) -> TensorVariable:
            if isinstance(factor, BaseCovariance):
                return factor(X, Xs, diag)
            return pt.diagonal(factor) if diag and factor.ndim else factor

        return reduce(type(self)._join, map(values, self._factor_list))


def _as_factor(value: Any) -> TensorVariable:
    factor = as_parameter(value, "what is combined with a kernel", most_ndim=2)
    if is_single(factor):
        return factor.squeeze()
    if factor.ndim == 1:
        raise ValueError(
            "a kernel combines with a number or a matrix, but not with a vector; "
            "ScaledCov gives each point an amplitude of its own"
        )
    return factor


class Add(Combination):
    """The sum of the kernels in `factor_list`, which is what `+` gives."""

    _join = operator.add

    def power_spectral_density(self, omega: Any) -> TensorVariable:
        if len(self._kernels) < len(self._factor_list):
            raise ValueError("a kernel plus a constant has no power spectral density; use a Constant mean")
        densities = [x.power_spectral_density(omega) for x in self._kernels]
        if len({tuple(getattr(x, "active_dims", ())) for x in self._kernels}) > 1:
            raise ValueError("a sum has a power spectral density only if its kernels have one active_dims")
        return reduce(operator.add, densities)


class Prod(Combination):
    """The product of the kernels in `factor_list`, which is what `*` gives."""

    _join = operator.mul

    def power_spectral_density(self, omega: Any) -> TensorVariable:
        numbers = [x for x in self._factor_list if not isinstance(x, BaseCovariance)]
        if len(self._kernels) != 1 or any(x.ndim for x in numbers):
            raise NotImplementedError(
                "a product has a power spectral density only for one kernel and numbers"
            )
        return reduce(operator.mul, numbers, self._kernels[0].power_spectral_density(omega))


class Exponentiated(_Composite):
    """Each covariance of `kernel` to one `power`, which is what `**` gives."""

    def __init__(self, kernel: BaseCovariance, power: Any) -> None:
        self.kernel, power = as_kernel(kernel, "the base of a power"), as_real(power, "a kernel's power")
        if not is_single(power):
            raise ValueError("a kernel's power must be one number")
        self.power = power.squeeze()
        self._follow([kernel])

    def _combine(self, X: Any, Xs: Any, diag: bool) -> TensorVariable:
        return self.kernel(X, Xs, diag) ** self.power


class Kron(_Composite):
    """The product of the kernels in `factor_list`, which take the columns in turn.

    On a full grid it is their Kronecker product.
    """

    def __init__(self, factor_list: Sequence[BaseCovariance]) -> None:
        self._factor_list = [as_kernel(x, "each factor of Kron") for x in factor_list]
        self.input_dims = [x.input_dim or 1 for x in self._factor_list]
        super().__init__(sum(self.input_dims))

    def _split(self, X: Any) -> list[Any]:
        ends = np.cumsum(self.input_dims).tolist()
        return [None if X is None else X[:, a:b] for a, b in zip([0, *ends], ends, strict=False)]

    def _combine(self, X: Any, Xs: Any, diag: bool) -> TensorVariable:
        parts = zip(self._factor_list, self._split(X), self._split(Xs), strict=True)
        return reduce(operator.mul, (kernel(x, xs, diag) for kernel, x, xs in parts))
