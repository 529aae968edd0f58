"""Every value is computed as a float64, an int64 or a boolean. This retypes graphs that declare otherwise."""

import functools
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant

from ppl_logp.graph.walk import ordered_nodes

_WIDE = {"f": "float64", "i": "int64", "u": "int64", "b": "bool", "c": "complex128"}
# PyTensor writes the minimum of uint64 with the largest one, and that formula is right modulo 2**64 too.
_WRAPS_HARMLESSLY = 2**64 - 1
# Of booleans, PyTensor declares these to be boolean, where NumPy gives integers.
_COUNTING = (CumOp, ps.Sqr, ps.Pow, ps.IntDiv, ps.Mod)


def require_float64() -> None:
    """PyTensor rounds Python's numbers to `floatX` as an expression is built, before we see them."""
    if pytensor.config.floatX != "float64":
        raise ValueError(
            f"PyTensor's floatX is {pytensor.config.floatX}, which would round the numbers in a model. "
            "Set pytensor.config.floatX = 'float64' before building one, or take floatX out of "
            "PYTENSOR_FLAGS and .pytensorrc."
        )


@functools.lru_cache(maxsize=64)
def wide_dtype(dtype: Any) -> str:
    """The type in which values of `dtype` are computed."""
    return _WIDE[np.dtype(dtype).kind]


def wide_array(value: Any) -> np.ndarray:
    """The value in its wide type, not copied if it has that already."""
    array = np.asarray(value)
    is_suspect = array.dtype == np.uint64 and (array.ndim or array != _WRAPS_HARMLESSLY)
    if is_suspect and array.max(initial=0) >= 2**63:
        raise ValueError(f"{array.max()} is too large for an int64: convert its array to floats")
    return np.asarray(array, wide_dtype(array.dtype))


def _is_narrow(variable: Variable) -> bool:
    return type(variable.type) is TensorType and variable.type.dtype not in (*_WIDE.values(), "complex64")


def widen(variable: Variable) -> Variable:
    """The variable, converted to its wide type."""
    if not _is_narrow(variable):
        return variable
    if isinstance(variable, Constant):
        array = wide_array(variable.data)
        return TensorConstant(TensorType(array.dtype.name, array.shape), array, name=variable.name)
    return pt.cast(variable, wide_dtype(variable.dtype))


def _as_in_numpy(node: Apply, inputs: Sequence[Variable]) -> Variable | None:
    """The node's result, if computing it in the wide form of its declared type would not give NumPy's."""
    if (dtype := getattr(node.outputs[0].type, "dtype", "")) == "float64":
        return None
    op = getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op))
    if dtype == "bool" and isinstance(op, _COUNTING):
        return node.op(*(pt.cast(x, "int64") for x in inputs))
    if dtype in ("uint8", "uint16", "uint32") and isinstance(op, ps.Invert):
        return widen(inputs[0]) ^ np.int64(np.iinfo(dtype).max)
    return None


def wide_outputs(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """The node's outputs in wide types, where `inputs`, which may be wider than its own, replace those."""
    outputs = _wide_outputs(node, inputs)
    for old, new in zip(node.outputs, outputs, strict=True):
        if new is not old and new not in inputs:
            new.name, new.tag.trace = old.name, getattr(old.tag, "trace", [])
    return outputs


def _wide_outputs(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    if (result := _as_in_numpy(node, inputs)) is not None:
        return [result]
    narrow = any(map(_is_narrow, node.outputs))
    if not narrow and all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node.outputs
    if narrow and isinstance(getattr(node.op, "scalar_op", None), ps.Cast):
        return [pt.cast(inputs[0], wide_dtype(node.outputs[0].dtype))]
    if isinstance(node.op, MakeVector):
        return [pt.stack([widen(x) for x in inputs])]
    if not isinstance(node.op, HasInnerGraph):
        try:
            return _remake(node, [widen(x) for x in inputs], narrow)
        except TypeError:
            pass
    # The Op fixes its inputs' types, so it gets what it had, computed as well as possible.
    return node.clone_with_new_inputs(list(map(_typed_as, node.inputs, inputs))).outputs


def _typed_as(old: Variable, new: Variable) -> Variable:
    if new.type == old.type:
        return new
    if old.dtype == "bool" and new.dtype != "bool":
        raise TypeError(
            "PyTensor takes a count of booleans for a boolean, and has no room for the count here: "
            "convert the booleans first, as in flags.astype('int64').cumsum()"
        )
    return old.type.filter_variable(pt.cast(new, old.dtype))


def _remake(node: Apply, inputs: list[Variable], narrow: bool) -> list[Variable]:
    op = node.op
    if narrow and hasattr(op, "acc_dtype"):
        op = op.clone(dtype=wide_dtype(node.outputs[0].dtype), acc_dtype=wide_dtype(node.outputs[0].dtype))
    outputs = op.make_node(*inputs).outputs
    if narrow and any(map(_is_narrow, outputs)):  # exp(flag), for one, is float32
        counted = [pt.cast(x, "int64") if getattr(x, "dtype", None) == "bool" else x for x in inputs]
        outputs = op.make_node(*counted).outputs
    return outputs


def with_numpy_types(
    outputs: Sequence[Variable], inputs: Container[Variable] = (), *, is_body: bool = False
) -> list[Variable]:
    """`outputs`, rebuilt from each node on whose declared type would change its value, and nowhere else.

    The results of an Op's body keep their types, since the Op has declared them.
    """
    new: dict[Variable, Variable] = {}
    for node in ordered_nodes(outputs, inputs):
        if (new and any(x in new for x in node.inputs)) or _as_in_numpy(node, node.inputs) is not None:
            results = wide_outputs(node, [new.get(x, x) for x in node.inputs])
            new |= {x: result for x, result in zip(node.outputs, results, strict=True) if x not in inputs}
    return [_typed_as(x, new.get(x, x)) if is_body else new.get(x, x) for x in outputs]
