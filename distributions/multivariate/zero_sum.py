"""The normal distribution restricted to sums of zero."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import Condition, Constraint, JointConstraint, all_of, positive
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.shapes import as_shape, format_shape, shape_of, static_shape
from ppl_logp.distributions.transforms.base import Transform
from ppl_logp.distributions.transforms.zero_sum import ZeroSumTransform


class ZeroSumNormal(Multivariate):
    """Normal(0, sigma) draws with their means along each of the last n_zerosum_axes axes taken out.

    By default that is one axis. `support_shape` gives their lengths, unless `shape` or `dims` does.
    """

    sigma = Parameter(positive)

    def __init__(self, sigma: Any = 1.0, n_zerosum_axes: Any = None, support_shape: Any = None) -> None:
        axes = 1 if n_zerosum_axes is None else n_zerosum_axes
        self.event_ndim = self._whole_number("n_zerosum_axes", axes, least=1)
        sigma = as_float(sigma, f"sigma of {self.label}")
        shared = min(sigma.ndim, self.event_ndim)
        if any(n != 1 for n in sigma.type.shape[sigma.ndim - shared :]):
            raise ValueError(
                f"sigma of {self.label} must have length 1 along the zero-sum axes, "
                f"but has shape {format_shape(sigma.type.shape)}"
            )
        self.sigma = sigma[..., *[0] * shared] if shared else sigma
        self.support_shape = None
        if support_shape is not None:
            self.support_shape = as_shape(support_shape, f"support_shape of {self.label}")
            if len(self.support_shape) != self.event_ndim:
                raise ValueError(f"support_shape of {self.label} needs one length for each zero-sum axis")

    @property
    def support(self) -> Constraint:
        def test(value: Any) -> Condition:
            slack = 1e-9 * (1 + abs(value).sum(axis=axes, keepdims=True))
            return all_of((abs(value.sum(axis=a, keepdims=True)) <= slack).all(axis=axes) for a in axes)

        axes = self.event_axes_of_value
        description = f"numbers that sum to zero along each of the last {len(axes)} axes"
        return JointConstraint(description, test, len(axes), ZeroSumTransform(axes))

    @property
    def needs_shape(self) -> bool:
        return self.support_shape is None and self.requested_shape is None

    @property
    def event_shape(self) -> tuple[Any, ...]:
        if self.support_shape is not None:
            return self.support_shape
        if self.requested_shape is None:
            raise ValueError(f"{self.label} needs shape=, dims= or support_shape= to know its length")
        if 0 in static_shape(lengths := self.requested_shape[-self.event_ndim :]):
            raise ValueError(f"{self.label} needs a length of at least 1 along each zero-sum axis")
        return lengths

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return self._density(value, [n - 1 for n in shape_of(value)[-self.event_ndim :]])

    def transformed_logp(
        self, unconstrained: TensorVariable, transform: Transform | None, *, jacobian: bool = True
    ) -> TensorVariable:
        if transform != self.default_transform():
            return super().transformed_logp(unconstrained, transform, jacobian=jacobian)
        # The transform keeps lengths and volumes.
        return self._guard(self._density(unconstrained, list(shape_of(unconstrained)[-self.event_ndim :])))

    def _density(self, value: TensorVariable, free_lengths: list[Any]) -> TensorVariable:
        z = value / self.sigma[..., *[None] * self.event_ndim]
        normaliser = as_float(math.prod(free_lengths)) * (pt.log(self.sigma) + HALF_LOG_2PI)
        return -0.5 * pt.square(z).sum(axis=self.event_axes_of_value) - normaliser

    def _support_point(self) -> Any:
        return 0.0

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        draws = rng.normal(0.0, self.sigma[..., *[None] * self.event_ndim], shape)
        for axis in self.event_axes_of_value:
            draws -= draws.mean(axis=axis, keepdims=True)
        return draws
