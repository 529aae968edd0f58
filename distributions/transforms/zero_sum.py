"""The transform for arrays that sum to zero along some axes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.transforms.base import Transform


@dataclass(frozen=True, repr=False, init=False)
class ZeroSumTransform(Transform):
    """Sums of zero along each of `zerosum_axes`, which count from the end. Each loses one element.

    It is the reflection that swaps the all-ones direction with the last coordinate, so it keeps lengths.
    """

    zerosum_axes: tuple[int, ...]

    name = "zerosum"

    def __init__(self, zerosum_axes: Iterable[int]) -> None:
        axes = tuple(sorted(int(axis) for axis in zerosum_axes))
        if not axes or axes[-1] >= 0 or len(set(axes)) < len(axes):
            raise ValueError(f"ZeroSumTransform takes distinct negative axes, such as [-1], not {axes}")
        object.__setattr__(self, "zerosum_axes", axes)
        object.__setattr__(self, "ndim_supp", -axes[0])

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        x = as_float(value)
        for axis in self.zerosum_axes:
            root = pt.sqrt(x.shape[axis].astype("float64"))
            later = (slice(None),) * (-axis - 1)
            x = x[..., :-1, *later] - x[..., -1, None, *later] / (root + 1)
        return x

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        u = as_float(value)
        for axis in self.zerosum_axes:
            root = pt.sqrt(u.shape[axis].astype("float64") + 1)
            last = -u.sum(axis=axis, keepdims=True) / root
            u = pt.concatenate([u + last / (root + 1), last], axis=axis)
        return u

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros_like(as_float(value)).sum(axis=tuple(range(-self.ndim_supp, 0)))

    def unconstrained_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(n - 1 if axis in self.zerosum_axes else n for axis, n in enumerate(shape, -len(shape)))
