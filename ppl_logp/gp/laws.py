"""The distributions of a process at a set of points: a normal and a t that never look at a whole matrix."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import MvNormal, MvStudentT
from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import Condition, positive, real
from ppl_logp.distributions.inputs import as_float, as_tensor
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.shapes import Shape, shape_of
from ppl_logp.gp.rows import at_rows, observed_rows
from ppl_logp.graph.marks import mark_failure, mark_pairwise

#: Gives standard normals of a shape.
NewNoise = Callable[[Shape], TensorVariable]
#: From those and a shape, normal draws about zero. It is pickled with its model.
Draw = Callable[[NewNoise, Shape], TensorVariable]

_ADVICE = (
    "Raise jitter= (1e-6 by default) to about 1e-8 of the kernel's variance or more, or scale the response "
    "so that this variance is near 1. If that does not help, check that the kernel is a valid one"
)


def cholesky(matrix: TensorVariable, name: str) -> TensorVariable:
    """The lower factor of the covariance of the variable `name`. It is NaN where there is none."""
    return _named(as_tensor(pt.linalg.cholesky(matrix, lower=True), name), name)


def _named(factor: TensorVariable, name: str) -> TensorVariable:
    factor.name = f"the covariance of {name!r}"
    return mark_pairwise(factor)


def from_factor(result: TensorVariable, name: str) -> TensorVariable:
    """`result`, which is NaN where the factorisation for `name` fails, and from now on says so."""
    message = f"the covariance of {name!r} is not positive definite. {_ADVICE}"
    return mark_failure(as_tensor(result, name), message)


def correlated(matrix: TensorVariable, noise: TensorVariable, name: str, order: Any = None) -> TensorVariable:
    """Each vector of standard `noise`, times the factor that `matrix` has with its points in `order`."""
    factor, last = cholesky(at_rows(matrix, order, (0, 1)), name), (noise.ndim - 1,)
    noise = at_rows(noise, order, last)
    result = from_factor(pt.dot(factor, noise) if noise.ndim == 1 else pt.dot(noise, factor.T), name)
    return result if order is None else result[..., pt.argsort(order)]


def _by_factor(
    matrix: TensorVariable, name: str, order: Any, new_noise: NewNoise, shape: Shape
) -> TensorVariable:
    return correlated(matrix, new_noise(shape), name, order)


def by_factor(matrix: TensorVariable, name: str, order: Any = None) -> Draw:
    return partial(_by_factor, matrix, name, order)


class _Scattered(Multivariate):
    """What is left to draw once compiled code has made `offset`: nothing, or for a t, one scale."""

    mu = Parameter(real, ndim=1)
    offset = Parameter(real, ndim=1)
    nu = Parameter(positive)

    def __init__(self, mu: Any, offset: Any, nu: Any) -> None:
        self.mu, self.offset = mu, offset
        if nu is not None:
            self.nu = nu

    @property
    def event_shape(self) -> Shape:
        return shape_of(self.mu)[-1:]

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        stretch = 1.0 if self.nu is None else np.sqrt(self.nu / rng.chisquare(self.nu, shape[:-1]))[..., None]
        return np.broadcast_to(self.mu + stretch * self.offset, shape)


class _Process(Multivariate):
    """`mu` has a value for each point. `of` names the variable, and `draw` may be a quicker way to draw."""

    mu: Any
    chol: Any

    def _mark(self, matrix: TensorVariable, of: str, draw: Draw | None) -> None:
        self._of, self._scatter, self.label = of, draw or by_factor(matrix, of), f"{self.name} {of!r}"
        mark_pairwise(matrix)
        _named(self.chol, of)

    @property
    def name(self) -> str:
        return "MvStudentT" if isinstance(self, MvStudentT) else "MvNormal"

    @property
    def event_shape(self) -> Shape:
        return shape_of(self.mu)[-1:]

    def conditions(self) -> dict[str, Condition]:
        phrase = f"its covariance must be positive definite. {_ADVICE}"
        return {phrase if key.startswith("chol ") else key: ok for key, ok in super().conditions().items()}

    def given_noise(self, new_noise: NewNoise) -> _Scattered:
        rest = _Scattered.dist(self.mu, self._scatter(new_noise, self.shape), self.fields.get("nu"))
        rest.label = self.label
        return rest


class ProcessNormal(_Process, MvNormal):
    """A vector of data with gaps has the density of the values that are there."""

    def __init__(self, mu: Any, cov: Any, of: str, draw: Draw | None) -> None:
        super().__init__(mu, cov)
        self._mark(self.cov, of, draw)

    @property
    def integrates_gaps(self) -> bool:
        return self.ndim == 1

    def logp(self, value: Any, *, check_support: bool = True) -> TensorVariable:
        value = as_float(value, f"the value for {self.label}")
        if not self.integrates_gaps or (rows := observed_rows(value)) is None:
            return super().logp(value, check_support=check_support)
        cov = at_rows(self.cov, rows, (0, 1))
        seen = self.replace(mu=self.mu[rows], cov=cov, chol=cholesky(cov, self._of))
        seen.requested_shape = None
        return MvNormal.logp(seen, value[rows], check_support=check_support)


class ProcessStudentT(_Process, MvStudentT):
    def __init__(self, nu: Any, mu: Any, scale: Any, of: str, draw: Draw | None) -> None:
        super().__init__(nu, mu=mu, scale=scale)
        self._mark(self.scale, of, draw)


def declare_normal(
    name: str, mu: Any, cov: Any, draw: Draw | None = None, /, **options: Any
) -> TensorVariable:
    family: Any = ProcessNormal
    return family(name, mu, cov, name, draw, **options)


def declare_t(
    name: str, nu: Any, mu: Any, scale: Any, draw: Draw | None = None, /, **options: Any
) -> TensorVariable:
    family: Any = ProcessStudentT
    return family(name, nu, mu, scale, name, draw, **options)
