"""The Dirichlet distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import JointConstraint, positive, probabilities
from ppl_logp.distributions.formulas import log_power
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.saddle import by_shape, poisson_saddle
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.distributions.transforms.simplex import simplex


class OnSimplex(Multivariate):
    """A family of probabilities along the last axis."""

    support = JointConstraint(probabilities.description, probabilities.check, transform=simplex)
    singular_points = (0.0,)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return self._density(value, pt.log(value))

    def transformed_logp(
        self, unconstrained: TensorVariable, transform: Transform | None, *, jacobian: bool = True
    ) -> TensorVariable:
        if transform != simplex:
            return super().transformed_logp(unconstrained, transform, jacobian=jacobian)
        # Small concentrations put mass on probabilities that underflow, though their logs do not.
        density = self._density(simplex.backward(unconstrained), simplex.log_backward(unconstrained))
        return self._guard(density + simplex.log_jac_det(unconstrained) if jacobian else density)

    def _density(self, x: TensorVariable, log_x: TensorVariable) -> TensorVariable:
        raise NotImplementedError


class Dirichlet(OnSimplex):
    """Probabilities along the last axis, with concentrations a."""

    a = Parameter(positive, ndim=1)

    def __init__(self, a: Any) -> None:
        self.a = a
        if self.a.type.shape[-1] == 0:
            raise ValueError(f"a of {self.label} needs at least one category")

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return shape_of(self.a)[-1:]

    def _density(self, x: TensorVariable, log_x: TensorVariable) -> TensorVariable:
        a, total = self.a, self.a.sum(axis=-1)

        def large() -> TensorVariable:
            # Independent gammas, given their sum.
            scale, log_scale = total[..., None], pt.log(total)[..., None]
            parts = poisson_saddle(a, scale * x, log_scale + log_x) + pt.log(a) - log_x
            whole = poisson_saddle(total, total, pt.log(total)) + pt.log(total)
            return pt.switch((log_x > -np.inf).all(axis=-1), parts.sum(axis=-1) - whole, plain())

        def plain() -> TensorVariable:
            return log_power(log_x, a - 1).sum(axis=-1) + (pt.gammaln(total) - pt.gammaln(a).sum(axis=-1))

        return by_shape(total, x, large, plain)

    def _support_point(self) -> Any:
        return self.a / self.a.sum(axis=-1, keepdims=True)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return draw_dirichlet(rng, self.a, shape)


def draw_dirichlet(rng: np.random.Generator, a: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # Gamma(a) is Gamma(a + 1) U^(1/a). In logs, tiny concentrations cannot make every part zero.
    logs = np.log(rng.standard_gamma(a + 1, shape)) - rng.standard_exponential(shape) / a
    parts = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return parts / parts.sum(axis=-1, keepdims=True)
