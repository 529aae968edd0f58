"""Processes that are sums of fixed sines and cosines, weighted by the kernel's spectrum."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import Normal
from ppl_logp.distributions.arrays import as_array
from ppl_logp.gp.base import Unsummed
from ppl_logp.gp.bases import (
    HARMONICS,
    LEAST_C,
    RULES,
    approx_hsgp_hyperparams,
    approx_hsgp_periodic_m,
    calc_eigenvalues,
    calc_eigenvectors,
    read_boundaries,
    set_boundary,
)
from ppl_logp.gp.cov import BaseCovariance, Combination, Covariance, ExpQuad, Matern32, Periodic, Stationary
from ppl_logp.gp.cov.stationary import root
from ppl_logp.gp.inputs import Points, as_parameter, as_real, in_model, present_value, required
from ppl_logp.gp.review import Reach, with_reaches
from ppl_logp.messages import refuse_options, suggest, warn
from ppl_logp.model import Deterministic, modelcontext
from ppl_logp.model.start import compute_at, start_values
from ppl_logp.model.variable import ModelVariable
from ppl_logp.results.memory import check_room
from ppl_logp.samplers.settings import checked_count

__all__ = [
    "HSGP", "HSGPPeriodic", "approx_hsgp_hyperparams", "approx_hsgp_periodic_m", "calc_eigenvalues",
    "calc_eigenvectors", "set_boundary",
]  # fmt: skip

_PARAMETRIZATIONS = ("noncentered", "centered")


class _Expansion(Unsummed):
    """Its basis is placed about the first points that it is given, and stays there."""

    _kept = ("_weights",)
    cov_func: Covariance
    n_basis_vectors: int

    def __init__(self, mean_func: Any, cov_func: Covariance) -> None:
        super().__init__(mean_func=mean_func, cov_func=cov_func)
        self._centre: np.ndarray | None = None

    def _place(self, points: np.ndarray, label: str) -> None:
        self._centre = (points.min(axis=0) + points.max(axis=0)) / 2

    def _centred(self, X: Points, label: str) -> TensorVariable:
        """The active columns, about the centre. Random points are placed by their initial values."""
        active, _ = self.cov_func._slice(X)
        if self._centre is None:
            if (points := present_value(active)) is None:
                registry = modelcontext(None, label).registry
                (points,) = compute_at(registry, [active], start_values(registry, random_seed=0))
            if not len(points):
                raise ValueError(f"{label} has no rows")
            self._place(points, label)
        return active - self._centre

    def _basis(self, X: Points, label: str) -> TensorVariable:
        """A column for each coefficient."""
        raise NotImplementedError

    def _declare(self, name: str, X: Any, dims: Any, coefficients: str, axis: Any, is_centred: bool) -> Any:
        modelcontext(None, f"the prior {name!r}").check_new_name(name)
        points, label = self._points(X, f"X of {name!r}"), f"X of {name!r}"
        mu, basis, scales = self._mean(points), self._basis(points, label), self._scales()
        family: Any = Normal
        free = family(coefficients, sigma=scales if is_centred else 1.0, shape=scales.type.shape, dims=axis)
        weights = free if is_centred else scales * free
        self.f = Deterministic(name, mu + pt.dot(basis, weights), dims=dims)
        self._keep(name, X, _weights=weights)
        return self.f

    def _scales(self) -> TensorVariable:
        """The prior scale of each coefficient."""
        raise NotImplementedError

    def conditional(self, name: str, Xnew: Any, dims: Any = None) -> TensorVariable:
        """Record its values at `Xnew`. They follow from the coefficients, so they are a Deterministic."""
        if "_weights" not in vars(self):
            raise ValueError(
                f"this {self._kind} has no coefficients yet: call prior first or, after prior_linearized, "
                "make X a Data and predict with set_data"
            )
        points, label = self._new_points(Xnew, f"Xnew of {name!r}", self), f"Xnew of {name!r}"
        (values,) = in_model([self._mean(points) + pt.dot(self._basis(points, label), self._weights)])
        return Deterministic(name, values, dims=dims)


def _stationary_parts(kernel: BaseCovariance) -> Iterator[Stationary]:
    if isinstance(kernel, Stationary):
        yield kernel
    for part in kernel._kernels if isinstance(kernel, Combination) else ():
        yield from _stationary_parts(part)


class HSGP(_Expansion):
    """A Hilbert space approximation of a stationary process, which costs n times the product of `m`.

    For each active column, `m` has the number of functions, and `L` the half width of the interval on which
    they live. In place of `L`, `c` gives it as a multiple of half the range of the first `X`.

    `boundary` is "dirichlet", which holds the ends at zero, "neumann", which frees them, or one for each end,
    as in "dirichlet-neumann"; a list has one for each column. `parametrization` is "noncentered" or
    "centered". `mean_func` is the mean, and `cov_func` the kernel.
    """

    def __init__(
        self,
        m: Sequence[int],
        L: Sequence[float] | None = None,
        c: float | None = None,
        parametrization: str | None = "noncentered",
        *,
        boundary: str | Sequence[str] = "dirichlet",
        mean_func: Any = None,
        cov_func: Covariance,
    ) -> None:
        super().__init__(mean_func, cov_func)
        columns = getattr(cov_func, "n_dims", 1)
        cov_func.power_spectral_density(np.ones((1, columns)))  # Refuses a kernel that has none.
        if np.shape(m) != (columns,):
            raise ValueError(
                f"m of HSGP must list a count for each of {columns} active column(s), not be {m!r}"
            )
        self._m = [checked_count("m", count, 1) for count in m]
        self.n_basis_vectors, self._boundary = math.prod(self._m), read_boundaries(boundary, columns)
        if (L is None) == (c is None):
            raise ValueError("HSGP takes exactly one of c and L")
        self._L: np.ndarray | None = None
        self._c = c if c is None else self._for_each_column(c, "c", np.ndim(c) == 0)
        if L is not None:
            self.L = L
        elif np.min(np.asarray(c)) < LEAST_C:
            warn(f"c of HSGP is {c}, but below {LEAST_C} the approximation is poor near the ends")
        self._parametrization = (parametrization or "noncentered").lower().replace("-", "")
        if self._parametrization not in _PARAMETRIZATIONS:
            raise ValueError(
                f"parametrization is {parametrization!r}{suggest(parametrization, _PARAMETRIZATIONS)}"
            )

    def _for_each_column(self, value: Any, name: str, is_shared: bool = False) -> np.ndarray:
        values = as_array(present_value(as_real(value, f"{name} of HSGP")), f"{name} of HSGP")
        if not (is_shared or values.shape == (len(self._m),)) or not ((values > 0) & (values < np.inf)).all():
            wanted = "be a positive number" if is_shared else "list a positive number for each active column"
            raise ValueError(f"{name} of HSGP must {wanted}, but is {value!r}")
        return values

    @property
    def _half_widths(self) -> np.ndarray:
        if self._L is None:
            raise RuntimeError("L follows from c and X, so it is known only after prior or prior_linearized")
        return self._L

    @property
    def L(self) -> Any:
        """The half width of the basis's interval for each active column, as a constant tensor."""
        return as_real(self._half_widths, "L")

    @L.setter
    def L(self, value: Any) -> None:
        self._L = self._for_each_column(value, "L")

    def _place(self, points: np.ndarray, label: str) -> None:
        if self._L is None:
            if not np.ptp(points, axis=0).all():
                raise ValueError(f"{label} has one value throughout a column, so c gives no boundary; pass L")
            self._L = set_boundary(points, self._c)
        super()._place(points, label)

    def _basis(self, X: Points, label: str) -> TensorVariable:
        self._centred(X, label)
        centre, L, (active, _) = np.asarray(self._centre), self._half_widths, self.cov_func._slice(X)
        ends = " by ".join(f"[{a:.10g}, {b:.10g}]" for a, b in zip(centre - L, centre + L, strict=True))
        limit = L + 4 * np.spacing(abs(centre) + L)
        demand = f"{label} must be inside the HSGP's boundary, {ends}"
        active = required(active, lambda x: abs(x - centre) <= limit, demand, "; fit with a larger c or L")
        size = (
            8
            * self.n_basis_vectors
            * (len(self._m) + (0 if (now := present_value(active)) is None else len(now)))
        )
        check_room(
            {},
            1,
            f"It is the basis for {label}: lower m, whose product is {self.n_basis_vectors:,}.",
            extra=3 * size,
        )
        eigenvalues = calc_eigenvalues(L, self._m, self._boundary)
        return calc_eigenvectors(active - centre, L, eigenvalues, self._m, self._boundary)

    def _scales(self) -> TensorVariable:
        frequencies = np.sqrt(calc_eigenvalues(self._half_widths, self._m, self._boundary))
        density = pt.specify_shape(self.cov_func.power_spectral_density(frequencies), [self.n_basis_vectors])
        return with_reaches(root(density), list(self._reaches()))

    def _reaches(self) -> Iterator[Reach]:
        """A kernel with no rule of its own gets that of the Matérn 5/2."""
        for kernel in _stationary_parts(self.cov_func):
            kind = "expquad" if isinstance(kernel, ExpQuad) else "matern52"
            rule = RULES["matern32" if isinstance(kernel, Matern32) else kind]
            for k, (m, L) in enumerate(zip(self._m, self._half_widths, strict=True)):
                scale = kernel.ls[k] if kernel.ls.ndim else kernel.ls
                where = f" along column {kernel.active_dims[k]}" if len(self._m) > 1 else ""
                half_range = None if self._c is None else float(L / np.broadcast_to(self._c, len(self._m))[k])
                yield Reach(
                    f"{kernel._name}{where}", scale, m, rule.resolution, float(L), rule.margin, half_range
                )

    def prior_linearized(self, X: Any) -> tuple[TensorVariable, TensorVariable]:
        """The basis `phi` and the scales `sqrt_psd`: for standard normal z, f is `phi @ (sqrt_psd * z)`.

        It declares nothing and leaves out the mean. To predict, make `X` a Data and use `set_data`.
        """
        return self._basis(self._points(X, "X of HSGP"), "X of HSGP"), self._scales()

    def prior(
        self, name: str, X: Any, dims: Any = None, hsgp_coeffs_dims: Any = None, **unsupported: Any
    ) -> TensorVariable:
        """Record its values at the rows of `X`, and declare the coefficients, `name_hsgp_coeffs`.

        `dims` are those of the values, and `hsgp_coeffs_dims` those of the coefficients.
        """
        refuse_options(self.prior, unsupported, {"gp_dims": "it is called dims"}, "HSGP.prior")
        is_centred = self._parametrization == "centered"
        return self._declare(name, X, dims, f"{name}_hsgp_coeffs", hsgp_coeffs_dims, is_centred)


class HSGPPeriodic(_Expansion):
    """A process with a Periodic kernel on one column and the amplitude `scale`, cut off at `m` harmonics.

    `mean_func` is the mean, and `cov_func` the kernel.
    """

    cov_func: Periodic

    def __init__(self, m: int, scale: Any = 1.0, *, mean_func: Any = None, cov_func: Periodic) -> None:
        if not isinstance(cov_func, Periodic):
            raise ValueError(
                "cov_func of HSGPPeriodic must be one Periodic kernel; the amplitude goes in scale="
            )
        super().__init__(mean_func, cov_func)
        cov_func._require_one_column()
        self._m = checked_count("m", m, 1)
        self.scale = as_parameter(1.0 if scale is None else scale, "scale of HSGPPeriodic")
        self.n_basis_vectors = 2 * self._m - 1

    def _waves(self, X: Points, label: str) -> tuple[TensorVariable, TensorVariable]:
        angles = self._centred(X, label) * (2 * math.pi / self.cov_func.period) * np.arange(self._m)
        return ModelVariable.adopt(pt.cos(angles)), ModelVariable.adopt(pt.sin(angles))

    def _amplitudes(self) -> TensorVariable:
        series = self.cov_func.power_spectral_density_approx(np.arange(self._m))
        reach = Reach("Periodic", self.cov_func.ls, self._m, HARMONICS)
        return with_reaches(self.scale * root(series), [reach])

    def _basis(self, X: Points, label: str) -> TensorVariable:
        cosines, sines = self._waves(X, label)
        return pt.concatenate([cosines, sines[:, 1:]], axis=1)

    def _scales(self) -> TensorVariable:
        return self._amplitudes()[np.r_[: self._m, 1 : self._m]]

    def prior_linearized(self, X: Any) -> tuple[tuple[TensorVariable, TensorVariable], TensorVariable]:
        """`(cosines, sines), scales` at `X`, with `m` harmonics from the zeroth. Otherwise as in HSGP."""
        return self._waves(self._points(X, "X of HSGPPeriodic"), "X of HSGPPeriodic"), self._amplitudes()

    def prior(self, name: str, X: Any, dims: Any = None, hsgp_coeffs_dims: Any = None) -> TensorVariable:
        """Record its values at the rows of `X`, and declare the 2m - 1 coefficients, `name_hsgp_coeffs_`.

        `dims` are those of the values, and `hsgp_coeffs_dims` those of the coefficients.
        """
        return self._declare(name, X, dims, f"{name}_hsgp_coeffs_", hsgp_coeffs_dims, is_centred=False)
