"""The one conversion of user input into a float64, int64 or bool tensor."""

from abc import ABC
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Cast
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant, TensorVariable

from ppl_logp.distributions.arrays import as_array, library_of
from ppl_logp.distributions.placeholders import holds_placeholders, tensor_behind
from ppl_logp.distributions.shapes import describe_tensor
from ppl_logp.messages import warn

__all__ = ["as_tensor"]

_WIDER = {
    **dict.fromkeys(("float16", "float32"), "float64"),
    **dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64"), "int64"),
}

# Each variable met so far -> its wide twin, or None if it needs none. Walks stop here, so that
# building a model costs time in proportion to its size.
_adopted: WeakKeyDictionary[Variable, Variable | None] = WeakKeyDictionary()


def as_tensor(value: Any, label: str) -> TensorVariable:
    """Convert a literal, list, array, data frame, column or expression. `label` names it in errors.

    The result shares no memory with the user's arrays, and none of the arithmetic behind it is
    narrower than 64 bits. Missing values become NaN.
    """
    if holds_placeholders(value):
        value = tensor_behind(value)
    if isinstance(value, Variable):
        return _widen(_adopt(pt.as_tensor_variable(value)))
    if _holds_variables(value):
        if not isinstance(value, np.ndarray):
            return pt.stack([as_tensor(item, label) for item in value])
        if _looks_looped(value):
            warn(
                f"{label} is a NumPy array that has {describe_tensor(value.flat[0])}, whole, in each "
                "element. np.dot, np.multiply and the like take a variable for one number: "
                "use operators or ppl.math instead."
            )
        return as_tensor(value.tolist(), label)
    return _constant(as_array(value, label))


def _looks_looped(array: np.ndarray) -> bool:
    """Whether every element is one operation on one variable that has axes, as NumPy's own loops give."""
    if array.size < 2 or not all(isinstance(x, TensorVariable) and x.ndim and x.owner for x in array.flat):
        return False
    first, last = array.flat[0], array.flat[-1]
    is_alike = first.owner.op == last.owner.op and describe_tensor(first) == describe_tensor(last)
    return is_alike and isinstance(first.owner.op, Elemwise) and not first.name


def _holds_variables(value: Any) -> bool:
    if holds_placeholders(value):
        return True
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(isinstance(item, Variable) for item in value.flat)
    return isinstance(value, list | tuple) and any(
        isinstance(item, Variable) or _holds_variables(item) for item in value
    )


def _constant(array: np.ndarray, name: str | None = None) -> TensorConstant:
    constant = TensorConstant(TensorType(array.dtype.name, array.shape), array, name=name)
    _adopted[constant] = None
    return constant


def _is_narrow(variable: Variable) -> bool:
    return type(variable.type) is TensorType and variable.type.dtype in _WIDER


def _widen(variable: Variable) -> Variable:
    if not _is_narrow(variable):
        return variable
    if isinstance(variable, Constant):
        return _constant(variable.data.astype(_WIDER[variable.dtype]), variable.name)
    return pt.cast(variable, _WIDER[variable.dtype])


def _twin(variable: Variable) -> Variable:
    twin = _adopted[variable]
    return variable if twin is None else twin


def _take_copy(root: Variable) -> None:
    if isinstance(root, TensorConstant):
        root.data = np.array(root.data, order="C") if type(root.type) is TensorType else root.data.copy()


def _copy_inner_arrays(node: Apply) -> None:
    """The body of a scan holds the arrays that it closes over."""
    if isinstance(node.op, HasInnerGraph):
        for variable in ancestors(node.op.inner_outputs):
            _take_copy(variable)
            if variable.owner is not None:
                _copy_inner_arrays(variable.owner)


def _adopt(root: Variable) -> Variable:
    """Give an expression its own copy of each array, and redo its narrow arithmetic in 64 bits.

    PyTensor wraps an array without copying it, and version 3.0 types `5.0` as float32 and `5` as int8.
    """
    pending = [root]
    while pending:
        variable = pending[-1]
        node = variable.owner
        if variable in _adopted:
            pending.pop()
        elif node is None:
            _take_copy(variable)
            _adopted[variable] = None
        elif unseen := [x for x in node.inputs if x not in _adopted]:
            pending += unseen
        else:
            _copy_inner_arrays(node)
            for old, new in zip(node.outputs, _wide_outputs(node), strict=True):
                _adopted[old] = None if new is old else new
                if new not in _adopted:
                    new.name, new.tag.trace = old.name, getattr(old.tag, "trace", [])
                    _adopted[new] = None
    return _twin(root)


def _wide_outputs(node: Apply) -> list[Variable]:
    inputs = [_twin(x) for x in node.inputs]
    narrow = any(map(_is_narrow, node.outputs))
    if not narrow and all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node.outputs
    if narrow and isinstance(getattr(node.op, "scalar_op", None), Cast):
        return [pt.cast(inputs[0], _WIDER[node.outputs[0].dtype])]
    if isinstance(node.op, MakeVector):
        return [pt.stack([_widen(x) for x in inputs])]
    if not isinstance(node.op, HasInnerGraph):
        try:
            return _remake(node, [_widen(x) for x in inputs], narrow)
        except TypeError:
            pass
    # The Op fixes its inputs' types, so it gets what it had, computed as well as possible.
    typed = [
        new if new.type == old.type else old.type.filter_variable(pt.cast(new, old.dtype))
        for new, old in zip(inputs, node.inputs, strict=True)
    ]
    return node.clone_with_new_inputs(typed).outputs


def _remake(node: Apply, inputs: list[Variable], narrow: bool) -> list[Variable]:
    op = node.op
    if narrow and hasattr(op, "acc_dtype"):
        op = op.clone(dtype=_WIDER[node.outputs[0].dtype], acc_dtype=_WIDER[node.outputs[0].dtype])
    outputs = op.make_node(*inputs).outputs
    if narrow and any(map(_is_narrow, outputs)):  # exp(flag), for one, is float32
        counted = [pt.cast(x, "int64") if getattr(x, "dtype", None) == "bool" else x for x in inputs]
        outputs = op.make_node(*counted).outputs
    return outputs


class _ForeignArray(ABC):  # noqa: B024
    """Every pandas, polars and xarray container, recognised without importing those libraries."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return hasattr(kind, "__array__") and any(
            library_of(base) in ("pandas", "polars", "xarray") for base in kind.__mro__
        )


@pt._as_tensor_variable.register(_ForeignArray)
@pt._as_tensor_variable.register(np.ma.MaskedArray)
def _convert_operand(value: Any, name: str | None, ndim: int | None, **options: Any) -> TensorVariable:
    """Let `slope * frame["x"]` and `effect[frame["code"]]` work. PyTensor alone refuses these types."""
    column = getattr(value, "name", None)
    if name is None and isinstance(column, str) and column:
        name = column
    try:
        if _holds_variables(value):
            return as_tensor(value, "An operand")
        array = as_array(value, f"The column {name!r}" if name else "An operand")
    except TypeError as error:
        # Operators answer a TypeError by trying the other operand, which would bury the message.
        raise ValueError(str(error)) from None
    return pt.constant(array, name=name, ndim=ndim, dtype=options.get("dtype"))


_convert_plain_array = pt._as_tensor_variable.dispatch(np.ndarray)


@pt._as_tensor_variable.register(np.ndarray)
def _convert_array(value: np.ndarray, name: str | None, ndim: int | None, **options: Any) -> TensorVariable:
    """Step in for the dtypes that PyTensor refuses, after which NumPy would operate row by row."""
    kind = value.dtype
    if kind.kind == "c" or (kind.kind in "biuf" and kind.isnative and kind.itemsize <= 8):
        return _convert_plain_array(value, name, ndim, **options)
    return _convert_operand(value, name, ndim, **options)


# Without this, `series * expression` multiplies the expression by each row in turn.
TensorVariable.__pandas_priority__ = 5000
