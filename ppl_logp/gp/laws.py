"""The distributions of a process at a set of points: a normal and a t that never look at a whole matrix."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions import MvNormal, MvStudentT, Normal
from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import Condition, positive, real
from ppl_logp.distributions.inputs import as_float, as_tensor
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.multivariate.covariance import solve_rows
from ppl_logp.distributions.shapes import Shape, shape_of
from ppl_logp.distributions.transforms import Transform
from ppl_logp.gp.inputs import in_model
from ppl_logp.gp.rows import at_rows, observed_rows
from ppl_logp.graph.marks import mark_failure, mark_pairwise
from ppl_logp.messages import suggest

#: Gives standard normals of a shape.
NewNoise = Callable[[Shape], TensorVariable]
#: From those and a shape, normal draws about zero. It is pickled with its model.
Draw = Callable[[NewNoise, Shape], TensorVariable]

_OPTIONS = ("dims", "shape", "size", "initval", "observed", "transform", "default_transform")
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


class _Whitening(Transform):
    """From a process's values to independent standard ones."""

    name, ndim_supp = "whitened", 1

    def __init__(self, law: "_Process") -> None:
        self.law = law

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return solve_rows(self.law.chol, value - self.law.mu)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return self.law.mu + correlated(self.law.matrix, value, self.law.of)


class _Process(Multivariate):
    """`mu` has a value for each point. `of` names the variable, and `draw` is how to draw it."""

    mu: Any
    chol: Any

    def _describe(self, of: str, draw: Draw | None, is_prediction: bool) -> None:
        self.of, self.label, self.is_prediction = of, f"{self.name} {of!r}", is_prediction
        self._scatter = draw or by_factor(self.matrix, of)
        mark_pairwise(self.matrix)
        _named(self.chol, of)

    @property
    def matrix(self) -> TensorVariable:
        return self.fields["scale" if "nu" in self.fields else "cov"]

    @property
    def name(self) -> str:
        return "MvStudentT" if isinstance(self, MvStudentT) else "MvNormal"

    @property
    def event_shape(self) -> Shape:
        return shape_of(self.mu)[-1:]

    def conditions(self) -> dict[str, Condition]:
        phrase = f"its covariance must be positive definite. {_ADVICE}"
        return {phrase if key.startswith("chol ") else key: ok for key, ok in super().conditions().items()}

    def whitening(self) -> Transform | None:
        return _Whitening(self) if self.is_prediction else None

    def transformed_logp(
        self, unconstrained: TensorVariable, transform: Transform | None, *, jacobian: bool = True
    ) -> TensorVariable:
        """Whitened, even a mode takes the Jacobian: a prediction's volume says nothing of its parents."""
        if not isinstance(transform, _Whitening):
            return super().transformed_logp(unconstrained, transform, jacobian=jacobian)
        if "nu" not in self.fields:
            return Normal.dist().logp(unconstrained).sum(axis=-1)
        return MvStudentT.dist(self.fields["nu"], chol=pt.eye(*self.event_shape)).logp(unconstrained)

    def given_noise(self, new_noise: NewNoise) -> _Scattered:
        rest = _Scattered.dist(self.mu, self._scatter(new_noise, self.shape), self.fields.get("nu"))
        rest.label = self.label
        return rest


class ProcessNormal(_Process, MvNormal):
    """A vector of data with gaps has the density of the values that are there."""

    def __init__(self, mu: Any, cov: Any, of: str, draw: Draw | None, is_prediction: bool) -> None:
        super().__init__(mu, cov)
        self._describe(of, draw, is_prediction)

    @property
    def integrates_gaps(self) -> bool:
        return self.ndim == 1

    def logp(self, value: Any, *, check_support: bool = True) -> TensorVariable:
        value = as_float(value, f"the value for {self.label}")
        if not self.integrates_gaps or (rows := observed_rows(value)) is None:
            return super().logp(value, check_support=check_support)
        cov = at_rows(self.cov, rows, (0, 1))
        seen = self.replace(mu=self.mu[rows], cov=cov, chol=cholesky(cov, self.of))
        seen.requested_shape = None
        return MvNormal.logp(seen, value[rows], check_support=check_support)


class ProcessStudentT(_Process, MvStudentT):
    def __init__(self, nu: Any, mu: Any, scale: Any, of: str, draw: Draw | None, is_prediction: bool) -> None:
        super().__init__(nu, mu=mu, scale=scale)
        self._describe(of, draw, is_prediction)


def checked_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """What a process passes on to its variable."""
    for key in options.keys() - _OPTIONS:
        raise TypeError(f"the process {name!r} has no argument {key!r}{suggest(key, _OPTIONS)}")
    return options


def _declare(
    name: str, parameters: Sequence[Any], draw: Draw | None, is_prediction: bool, options: Any
) -> Any:
    family: Any = ProcessNormal if len(parameters) == 2 else ProcessStudentT
    return family(name, *parameters, name, draw, is_prediction, **checked_options(name, options))


def declare_process(name: str, parameters: Sequence[Any], draw: Draw, /, **options: Any) -> TensorVariable:
    """A normal with `parameters` (mu, cov), or a t with (nu, mu, scale)."""
    return _declare(name, parameters, draw, False, options)


def declare_conditional(
    name: str, parameters: Sequence[Any], draw: Draw | None = None, /, **options: Any
) -> TensorVariable:
    """As `declare_process`, for values at new points."""
    return _declare(name, in_model(parameters), draw, True, options)
