"""Sums and products that declare any number of inputs, and the one summed graph of a model."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.type import TensorType

__all__ = ["SUMMATIONS", "StableSum", "VariadicProduct", "VariadicSum", "sum_factors"]

SUMMATIONS = ("stable", "flat")


class _Variadic(Op):
    """An elementwise fold over broadcast inputs, from left to right."""

    __props__ = ()
    ufunc: np.ufunc

    def make_node(self, *inputs: Any) -> Apply:
        if not inputs:
            raise TypeError(f"{self} needs at least one input")
        tensors = [pt.as_tensor_variable(x) for x in inputs]
        ndim = max(x.type.ndim for x in tensors)
        tensors = [x if x.type.ndim == ndim else pt.shape_padleft(x, ndim - x.type.ndim) for x in tensors]
        shape = []
        for lengths in zip(*(x.type.shape for x in tensors), strict=True):
            known = set(lengths) - {1, None}
            if len(known) > 1:
                raise ValueError(f"{self} cannot broadcast the shapes {[x.type.shape for x in tensors]}")
            shape.append(known.pop() if known else None if None in lengths else 1)
        dtype = np.result_type(*{x.type.dtype for x in tensors})
        return Apply(self, tensors, [TensorType(dtype.name, shape)()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        first = np.array(inputs[0], dtype=node.outputs[0].type.dtype)
        with np.errstate(all="ignore"):
            output_storage[0][0] = np.asarray(reduce(self.ufunc, inputs[1:], first), dtype=first.dtype)

    def infer_shape(self, *arguments: Any) -> list[tuple[Any, ...]]:
        """The shape to which the inputs broadcast."""
        node, shapes = arguments[-2:]  # PyTensor 3.0 passes the function graph first.
        lengths = [1] * node.outputs[0].type.ndim
        for x, shape in zip(node.inputs[::-1], shapes[::-1], strict=True):
            lengths = [lengths[axis] if one else shape[axis] for axis, one in enumerate(x.type.broadcastable)]
        return [tuple(lengths)]

    def _partials(self, inputs: Sequence[Variable], seed: Variable) -> list[Variable]:
        """`seed` times the derivative in each input."""
        raise NotImplementedError

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        if not outputs[0].type.dtype.startswith("float"):
            return [x.zeros_like(dtype="float64") for x in inputs]
        partials = self._partials(inputs, cotangents[0])
        return [_sum_to(partial, x) for partial, x in zip(partials, inputs, strict=True)]


class VariadicSum(_Variadic):
    """`((a + b) + c) + ...`, elementwise with broadcasting."""

    ufunc = np.add

    def _partials(self, inputs: Sequence[Variable], seed: Variable) -> list[Variable]:
        return [seed] * len(inputs)

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        return [self(*_or_zeros(tangents, inputs))]


class VariadicProduct(_Variadic):
    """`((a * b) * c) * ...`, elementwise with broadcasting."""

    ufunc = np.multiply

    def _partials(self, inputs: Sequence[Variable], seed: Variable) -> list[Variable]:
        # Running products from both ends: linear in the inputs, and no division by a factor that is zero.
        before = accumulate(inputs[:-1], operator.mul, initial=seed)
        after = accumulate(inputs[:0:-1], operator.mul, initial=pt.constant(1, dtype=seed.type.dtype))
        return list(map(operator.mul, before, reversed(list(after))))

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        partials = self._partials(inputs, outputs[0].ones_like())
        return [VariadicSum()(*(p * t for p, t in zip(partials, _or_zeros(tangents, inputs), strict=True)))]


class StableSum(Op):
    """The total of every entry of every input, with an error that does not grow with their number."""

    __props__ = ()

    def make_node(self, *factors: Any) -> Apply:
        return Apply(self, [pt.as_tensor_variable(x) for x in factors], [TensorType("float64", ())()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        terms = np.concatenate([np.zeros(0), *(np.ravel(x) for x in inputs)])
        finite = np.isfinite(terms)
        with np.errstate(all="ignore"):
            try:
                total = math.fsum(terms.tolist()) if finite.all() else terms[~finite].sum()
            except OverflowError:
                total = terms.sum()
        output_storage[0][0] = np.asarray(total, dtype=np.float64)

    def infer_shape(self, *arguments: Any) -> list[tuple[Any, ...]]:
        """The sum is a scalar."""
        return [()]

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        return [pt.second(x, cotangents[0]) if x.type.ndim else cotangents[0] for x in inputs]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        return [self(*_or_zeros(tangents, inputs))]


def sum_factors(factors: Sequence[Variable], summation: str) -> Variable:
    """Add up log-density factors of any shapes: compensated ("stable") or plainly in order ("flat")."""
    if summation not in SUMMATIONS:
        raise ValueError(f"summation must be 'stable' or 'flat', not {summation!r}")
    if not factors:
        return pt.constant(np.float64(0.0))
    tensors = [pt.as_tensor_variable(x).astype("float64") for x in factors]
    if summation == "stable":
        return StableSum()(*tensors)
    return VariadicSum()(*(x.sum() if x.type.ndim else x for x in tensors))


def _or_zeros(tangents: Sequence[Variable], inputs: Sequence[Variable]) -> list[Variable]:
    return [
        x.zeros_like(dtype="float64") if isinstance(t.type, DisconnectedType) else t
        for t, x in zip(tangents, inputs, strict=True)
    ]


def _sum_to(partial: Variable, x: Variable) -> Variable:
    """Undo the broadcasting of `x`."""
    axes = [i for i, one in enumerate(x.type.broadcastable) if one and not partial.type.broadcastable[i]]
    return partial.sum(axis=axes, keepdims=True) if axes else partial
