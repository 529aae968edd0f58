"""Reductions that the rewrites need, and that PyTensor lacks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.basic import expand_dims
from pytensor.tensor.type import TensorType

__all__ = ["LogSumExp", "Peak"]


class _Reduction(Op):
    __props__ = ("axis",)

    def __init__(self, axis: Sequence[int]):
        self.axis = tuple(axis)

    def make_node(self, x: Variable) -> Apply:
        shape = [n for axis, n in enumerate(x.type.shape) if axis not in self.axis]
        return Apply(self, [x], [TensorType("float64", shape).make_variable()])


class Peak(_Reduction):
    """The maximum, which unlike PyTensor's is -inf along an empty axis. It has no gradient."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = np.max(np.asarray(inputs[0], "float64"), self.axis, initial=-np.inf)


class LogSumExp(_Reduction):
    """`log(sum(exp(x), axis))` without overflow. PyTensor 3.0 has no such Op."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = np.logaddexp.reduce(np.asarray(inputs[0], "float64"), self.axis)

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """For a graph that PyTensor has to evaluate, such as one with a mask that depends on variables."""
        total, cotangent = (expand_dims(x, self.axis) for x in (*outputs, *cotangents))
        return [cotangent * (inputs[0] - total).exp()]
