"""Makes nodes for rules: in 64 bits on every PyTensor version, and quicker than `pytensor.tensor` does."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant

_PREDICATES = (ps.eq, ps.neq, ps.lt, ps.gt, ps.isinf, ps.and_)
_elemwise, _dimshuffle = functools.cache(Elemwise), functools.lru_cache(maxsize=256)(DimShuffle)


def typed(op: Op, inputs: Sequence[Variable], dtype: str, shape: Sequence[int | None]) -> Variable:
    """The result of `op`, declared to have this type."""
    return Apply(op, inputs, [TensorType(dtype, shape).make_variable()]).outputs[0]


def constant(value: Any) -> Variable:
    array = np.asarray(value)
    return TensorConstant(TensorType(array.dtype.name, array.shape), array)


def broadcast(op: Op, operands: Sequence[Any], dtype: str) -> Variable:
    """An elementwise Op on variables of one rank, and on numbers."""
    ndim = next(x.type.ndim for x in operands if isinstance(x, Variable))
    inputs = [x if isinstance(x, Variable) else constant(np.full((1,) * ndim, float(x))) for x in operands]
    shape = [
        next((n for n in lengths if n not in (1, None)), None if None in lengths else 1)
        for lengths in zip(*[x.type.shape for x in inputs], strict=True)
    ]
    return typed(op, inputs, dtype, shape)


def call(scalar_op: ps.ScalarOp, *operands: Any) -> Variable:
    """A predicate, or else a function that gives floats. Its operands are converted first."""
    if scalar_op in _PREDICATES:
        return broadcast(_elemwise(scalar_op), operands, "bool")
    kept = 1 if scalar_op is ps.switch else 0
    floats = [to_float(x) if isinstance(x, Variable) else x for x in operands[kept:]]
    return broadcast(_elemwise(scalar_op), [*operands[:kept], *floats], "float64")


def fold(scalar_op: ps.ScalarOp, operands: Iterable[Any]) -> Variable:
    """A binary function of any number of operands, from the left."""
    return functools.reduce(functools.partial(call, scalar_op), operands)


def to_float(x: Variable) -> Variable:
    if x.type.dtype.startswith("float"):
        return x
    return typed(_elemwise(ps.convert_to_float64), [x], "float64", x.type.shape)


def identity(x: Variable) -> Variable:
    return typed(_elemwise(ps.identity), [x], x.type.dtype, x.type.shape)


def shuffle(x: Variable, order: Sequence[int | str | None]) -> Variable:
    """`x` with its axes in this order. None or "x" adds an axis of length 1; those left out must have it."""
    axes = tuple("x" if axis is None else axis for axis in order)
    if axes == tuple(range(x.type.ndim)):
        return x
    shape = [1 if axis == "x" else x.type.shape[axis] for axis in axes]
    return typed(_dimshuffle(input_ndim=x.type.ndim, new_order=axes), [x], x.type.dtype, shape)


def declared(x: Variable, shape: Sequence[int]) -> Variable:
    """The new variable `x`, with the shape that it is known to have as part of its type."""
    return typed(x.owner.op, x.owner.inputs, x.type.dtype, shape)


def reshaped(x: Variable, shape: Sequence[int]) -> Variable:
    return typed(Reshape(len(shape)), [x, constant(np.array(shape, "int64"))], x.type.dtype, shape)
