"""The transform for vectors of probabilities."""

from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.transforms.base import Transform


@dataclass(frozen=True, repr=False)
class Simplex(Transform):
    """Positive numbers that sum to 1 along the last axis: their centred logs, less the last one."""

    name = "simplex"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        logs = pt.log(as_float(value))
        return logs[..., :-1] - logs.mean(axis=-1, keepdims=True)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.special.softmax(_centred_logs(value), axis=-1)

    def log_backward(self, value: TensorVariable) -> TensorVariable:
        """The log of `backward(value)`, which stays finite where a probability underflows."""
        return pt.special.log_softmax(_centred_logs(value), axis=-1)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        logs = self.log_backward(value)
        return logs.sum(axis=-1) + pt.log(logs.shape[-1].astype("float64"))

    def unconstrained_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*shape[:-1], shape[-1] - 1)


def _centred_logs(value: TensorVariable) -> TensorVariable:
    u = as_float(value)
    return pt.concatenate([u, -u.sum(axis=-1, keepdims=True)], axis=-1)


simplex = Simplex()
