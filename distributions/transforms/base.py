"""Bijections between a variable's support and the unconstrained space that samplers move in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import grad, jacobian
from pytensor.tensor import TensorVariable


class Transform:
    """A bijection. `forward` leaves the support and `backward` returns to it.

    `name` goes into point keys (`sigma_log__`). `ndim_supp` counts the trailing axes of the constrained
    value that are transformed jointly. The methods accept and ignore `*inputs`, as PyMC passes them.
    """

    name: str
    ndim_supp: int = 0

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """From a `value` in the support to the unconstrained one."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """From an unconstrained `value` to the one in the support."""
        raise NotImplementedError(f"{type(self).__name__} does not define backward()")

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """log |det d backward / d value| at an unconstrained value: one number for each joint block."""
        constrained = self.backward(value, *inputs)
        if self.ndim_supp == 0:
            return pt.log(pt.abs(grad(constrained.sum(), value)))
        if value.ndim == 1:
            return pt.linalg.slogdet(jacobian(constrained, value, vectorize=True))[1]
        raise NotImplementedError(f"{type(self).__name__} must define log_jac_det() for batched values")

    def unconstrained_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """The shape of `forward(value)`, given the shape of `value` (integers or scalar tensors)."""
        return shape

    def for_parameters(self, parameters: Sequence[TensorVariable]) -> Transform:
        """This transform as it applies to a distribution with these parameters."""
        return self

    @property
    def inputs(self) -> list[TensorVariable]:
        """The tensors that it reads besides the value, as `Interval` reads its bounds."""
        return []

    @property
    def steps(self) -> list[Transform]:
        """The transforms that it is made of, beginning next to the support."""
        return [self]

    def starts_with(self, other: Transform) -> bool:
        """Whether the steps next to the support are those of `other`, so `backward` stays in its image."""
        return self.steps[: len(other.steps)] == other.steps

    def __repr__(self) -> str:
        return f"<{self.name} transform>"


class ChainedTransform(Transform):
    """The transforms in `transform_list`, which `forward` applies in that order."""

    name = "chain"

    def __init__(self, transform_list: Sequence[Transform]) -> None:
        self.transform_list = tuple(transform_list)
        if not self.transform_list or not all(isinstance(step, Transform) for step in self.transform_list):
            raise TypeError(
                f"ChainedTransform takes a list of one or more transforms, not {transform_list!r}"
            )
        self.ndim_supp = max(step.ndim_supp for step in self.transform_list)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        for step in self.transform_list:
            value = step.forward(value, *inputs)
        return value

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        for step in reversed(self.transform_list):
            value = step.backward(value, *inputs)
        return value

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        terms = []
        for step in reversed(self.transform_list):
            terms.append(step.log_jac_det(value, *inputs))
            value = step.backward(value, *inputs)
        return add_over_common_axes(*terms)

    def unconstrained_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        for step in self.transform_list:
            shape = step.unconstrained_shape(shape)
        return shape

    def for_parameters(self, parameters: Sequence[TensorVariable]) -> Transform:
        return ChainedTransform([step.for_parameters(parameters) for step in self.transform_list])

    @property
    def inputs(self) -> list[TensorVariable]:
        return [x for step in self.transform_list for x in step.inputs]

    @property
    def steps(self) -> list[Transform]:
        return [inner for step in self.transform_list for inner in step.steps]


#: PyMC's short name for it. Pickled models may hold this one.
Chain = ChainedTransform


def add_over_common_axes(*terms: TensorVariable) -> TensorVariable:
    """Add terms that share their leading axes, summing away the trailing axes that only some have."""
    ndim = min(term.ndim for term in terms)
    first, *rest = (t if t.ndim == ndim else t.sum(axis=tuple(range(ndim, t.ndim))) for t in terms)
    return sum(rest, start=first)
