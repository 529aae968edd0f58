"""The transform that keeps a vector sorted."""

from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.transforms.base import Transform


@dataclass(frozen=True, repr=False)
class Ordered(Transform):
    """Sorted along the last axis: the smallest element (its log if `positive`), then the logs of the gaps.

    With `ascending=False`, the largest element comes first.
    """

    positive: bool = False
    ascending: bool = True

    name = "ordered"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        x = self._smallest_first(as_float(value))
        first = pt.log(x[..., :1]) if self.positive else x[..., :1]
        return pt.concatenate([first, pt.log(x[..., 1:] - x[..., :-1])], axis=-1)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        u = as_float(value)
        steps = pt.exp(u) if self.positive else pt.concatenate([u[..., :1], pt.exp(u[..., 1:])], axis=-1)
        return self._smallest_first(pt.cumsum(steps, axis=-1))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        u = as_float(value)
        return (u if self.positive else u[..., 1:]).sum(axis=-1)

    def _smallest_first(self, x: TensorVariable) -> TensorVariable:
        return x if self.ascending else x[..., ::-1]


ordered = Ordered()
