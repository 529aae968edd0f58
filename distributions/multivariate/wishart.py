"""The Wishart distribution of positive definite matrices."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import Condition, JointConstraint, positive
from ppl_logp.distributions.context import current_model
from ppl_logp.distributions.formulas import HALF_LOG_2PI, LOG_2, inside
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.multivariate.covariance import (
    as_square,
    cholesky_factor,
    half_log_det,
    positive_definite,
    solve_rows,
)
from ppl_logp.distributions.saddle import by_shape, poisson_saddle
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.distributions.transforms.cholesky import CholeskyCovTransform


def _is_covariance(value: Any) -> Condition:
    diagonal = value.diagonal(axis1=-2, axis2=-1)
    is_even = pt.square(value - value.mT) <= 1e-10 * diagonal[..., None] * diagonal[..., None, :]
    return is_even.all(axis=(-2, -1)) & cholesky_factor.check(pt.linalg.cholesky(value))


class Wishart(Multivariate):
    """The sum of nu outer products of Normal(0, V) vectors. `scale_chol` is V's factor."""

    event_ndim = 2
    nu = Parameter(positive)
    V = Parameter(positive_definite)
    scale_chol = Parameter(cholesky_factor)
    support = JointConstraint(positive_definite.description, _is_covariance, 2, CholeskyCovTransform())

    def __init__(self, nu: Any, V: Any = None, *, scale_chol: Any = None) -> None:
        self.nu = nu
        name = self._choose("V", "scale_chol", V=V, scale_chol=scale_chol)
        matrix = as_square(self.fields[name], f"{name} of {self.label}")
        if name == "V":
            self._derive(scale_chol=pt.linalg.cholesky(matrix))
        else:
            self.scale_chol = matrix

    def _relations(self) -> dict[str, Condition]:
        return {"nu > the number of rows - 1": self.nu > self.event_shape[0] - 1}

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return shape_of(self.scale_chol)[-1:] * 2

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return self._density(pt.linalg.cholesky(value))

    def transformed_logp(
        self, unconstrained: TensorVariable, transform: Transform | None, *, jacobian: bool = True
    ) -> TensorVariable:
        if not isinstance(transform, CholeskyCovTransform):
            return super().transformed_logp(unconstrained, transform, jacobian=jacobian)
        density = self._density(transform.factor(unconstrained))
        return self._guard(density + transform.log_jac_det(unconstrained) if jacobian else density)

    def _density(self, factor: TensorVariable) -> TensorVariable:
        """Bartlett: in units of V, the factor has chi variables on its diagonal and normal ones below."""
        scale, n = self.scale_chol, as_float(self.event_shape[0])
        index = pt.arange(self.event_shape[0], dtype="float64")
        columns = solve_rows(scale if scale.ndim == 2 else scale[..., None, :, :], factor.mT)
        own, unit = (x.diagonal(axis1=-2, axis2=-1) for x in (factor, scale))
        half, log_half = 0.5 * pt.square(own / unit), 2 * (pt.log(own) - pt.log(unit)) - LOG_2
        shapes = 0.5 * (self.nu[..., None] - index)
        gammas = by_shape(
            shapes,
            half,
            lambda: poisson_saddle(shapes, half, log_half) + pt.log(shapes),
            lambda: shapes * log_half - half - pt.gammaln(shapes),
        )
        normals = -0.5 * pt.square(pt.triu(columns, 1)).sum(axis=(-2, -1))
        jacobian = (index * (log_half + LOG_2)).sum(axis=-1) / 2 - (n + 1) * half_log_det(factor)
        return gammas.sum(axis=-1) + normals + jacobian - n * (n - 1) / 2 * HALF_LOG_2PI

    def _support_point(self) -> Any:
        scale = pt.tril(self.scale_chol)
        return self.nu[..., None, None] * (scale @ scale.mT)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        index, factor = np.arange(shape[-1]), np.tril(rng.standard_normal(shape), -1)
        factor[..., index, index] = np.sqrt(inside(rng.chisquare(self.nu[..., None] - index, shape[:-1])))
        factor = np.tril(self.scale_chol) @ factor
        return factor @ factor.mT


def WishartBartlett(
    name: str, S: Any, nu: Any, is_cholesky: bool = False, return_cholesky: bool = False, initval: Any = None
) -> Any:
    """Declare a Wishart with scale S, or with the factor S if `is_cholesky`.

    With `return_cholesky`, `name` is its lower factor, and the matrix is called _NAME_wishart. `initval` is a
    matrix, or a factor if `is_cholesky`. `nu` is the degrees of freedom.
    """
    family: Any = Wishart
    if is_cholesky and initval is not None and not isinstance(initval, str):
        factor = as_float(initval, f"initval of WishartBartlett {name!r}")
        initval = factor @ factor.mT
    options = {"nu": nu, "scale_chol" if is_cholesky else "V": S, "initval": initval}
    if not return_cholesky:
        return family(name, **options)
    model = current_model(f"WishartBartlett {name!r}", "")
    model.check_new_name(name)
    return model.add_deterministic(name, pt.linalg.cholesky(family(f"_{name}_wishart", **options)))
